"""The fixed table of what a model file may hold.

A file names a kind but not its module, so a class may move. Its name and fields are the format.
"""

import contextlib
import importlib
from typing import Any

from tercet.core.extras import needing

_RECORDS_BY_MODULE = {
    "core.model_file": "Sealed",
    "deep.checkpoints": "Checkpoint",
    "deep.inputs.images": "ImageInput",
    "deep.inputs.tables": "TableInput",
    "deep.inputs.texts": "TextInput Vocabulary",
    "deep.pretrained": "PretrainedLayout",
    "deep.transcription": "SpeechLayout",
    "deep.translation": "TranslatorLayout",
    "deep.weights": "Weights",
    "deep.whisper": "WhisperLayout",
    "learners.graphical.coding": "Coding",
    "learners.linear.inference": "Information",
    "learners.online.committee": "Committee Drift",
    "learners.online.growing_tree": "GrowingTree TreeSettings",
    "learners.online.moving_plane": "MovingPlane",
    "model.blend": "Blend Member",
    "model.exploration": "Oddity",
    "model.model": "Head Model Roles",
    "model.profile": "Profile",
    "model.reference": "Reference",
    "model.results": "Score Trial",
    "model.task": "Bands Decision Task",
    "reinforcement.arms": "ArmSums",
    "reinforcement.bandit": "ContextualBandit",
    "reinforcement.curve": "RewardCurve",
    "reinforcement.deep_q": "DeepQNetwork",
    "reinforcement.planning": "PolicyIteration ValueIteration",
    "reinforcement.policy_search": "PolicySearch",
    "reinforcement.proximal_policy": "ProximalPolicyOptimization",
    "reinforcement.tabular": "QLearning Sarsa",
    "representations.bayes_tree": "BayesTree LeafStatistics",
    "representations.bumps": "Bumps",
    "representations.calibration": (
        "Calibrated IsotonicCalibrator SigmoidCalibrator TemperatureCalibrator"
    ),
    "representations.centers": "Centers",
    "representations.database": "Facts",
    "representations.gaussians": "Gaussians",
    "representations.graphical.factors": "FactorGraph",
    "representations.graphical.model": "ClassPosterior GraphicalModel",
    "representations.graphical.variables": "Binning Variable",
    "representations.hyperplane": "Hyperplane",
    "representations.kernel_average": "KernelAverage",
    "representations.kernel_expansion": "KernelExpansion KernelFunction OneVersusOne",
    "representations.log_density": "LogDensity",
    "representations.logic": "LogicProgram",
    "representations.mixture": "Mixture",
    "representations.neighbor_map": "NeighborMap",
    "representations.neighbors.distance": "Distance",
    "representations.neighbors.instances": "StoredInstances",
    "representations.neighbors.search": "NeighborSearch",
    "representations.network": "Embedding Network",
    "representations.outliers": "Isolation LocalDensity",
    "representations.policies": "Features LinearPolicy NetworkPolicy TablePolicy",
    "representations.polynomial": "Polynomial",
    "representations.posterior": "Bernoullis Categoricals Densities Posterior",
    "representations.restoration": "MixtureFilter Restoration Subspace",
    "representations.rules": "RuleList",
    "representations.sequences.chain": "Chain",
    "representations.sequences.markov": "Grams",
    "representations.sequences.models": "FeatureChain HiddenChain Mixtures Symbols",
    "representations.spaces": "ArraySpace JointSpace",
    "representations.sparse_rows": "SparseRows",
    "representations.trees": "TreeEnsemble",
    "representations.uncertain_hyperplane": "UncertainHyperplane",
    "tables.encoding": "Encoding",
    "tables.options": "Spelling",
    "tables.rebuilding": "TableForm",
    "tables.schema": "Column NumberedColumns Schema",
    "workflow.candidates": "Candidate",
    "workflow.journal": "Attempt",
    "workflow.online.design": "SparseColumns",
    "workflow.online.session": "StreamRecipe",
    "workflow.recipe": "TableRecipe",
    "workflow.settings": "Settings",
}
KINDS = {name: module for module, names in _RECORDS_BY_MODULE.items() for name in names.split()}
# The exported classes are kinds too. Listing them imports none of them.
KINDS |= {
    name: package
    for package in ("", "deep", "objectives", "optimizers")
    for name in importlib.import_module(f"tercet.{package}".rstrip(".")).__all__
    if name[0].isupper()
}


def class_of(kind: str) -> Any:
    with needing("deep") if KINDS[kind].startswith("deep") else contextlib.nullcontext():
        return getattr(importlib.import_module(f"tercet.{KINDS[kind]}".rstrip(".")), kind)
