"""The fixed table of what a model file may hold.

A file names a kind but not its module, so a class may move. Its name and fields are the format.
"""

import contextlib
import dataclasses
import importlib
from typing import Any, TypeVar

from tercet.core.errors import ModelFileError, ParameterError, listing
from tercet.core.extras import needing

_Class = TypeVar("_Class", bound=type)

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
    "learners.ensembles.sampling": "RowSampler",
    "learners.graphical.coding": "Coding",
    "learners.linear.inference": "Information",
    "learners.online.committee": "Committee Drift",
    "learners.online.growing_tree": "GrowingTree TreeSettings",
    "learners.online.moving_plane": "MovingPlane",
    "learners.trees.structure": "NodeRecords",
    "model.blend": "Blend Member",
    "model.exploration": "Exploration Oddity",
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
    "representations.projection": "Projection",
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
RECORDS = {name: module for module, names in _RECORDS_BY_MODULE.items() for name in names.split()}
# The exported classes are kinds too. Listing them imports none of them.
KINDS = RECORDS | {
    name: package
    for package in ("", "deep", "objectives", "optimizers")
    for name in importlib.import_module(f"tercet.{package}".rstrip(".")).__all__
    if name[0].isupper()
}
_DECLARED: dict[str, type] = {}


def saveable(kind: _Class) -> _Class:
    """Let a model file hold a dataclass or an estimator of your own.

    The file names the class and holds its fields, but no code. So a program must define or import
    the class before it loads the file.
    """
    if kind.__name__ in KINDS:
        raise ParameterError(f"Tercet has its own {kind.__name__}. Give your class another name.")
    if not (dataclasses.is_dataclass(kind) or hasattr(kind, "get_params")):
        raise ParameterError(f"{kind.__name__} must be a dataclass or an estimator to be saved.")
    _DECLARED[kind.__name__] = kind
    return kind


def is_kind(name: str) -> bool:
    return name in KINDS or name in _DECLARED


def class_of(kind: str) -> Any:
    if kind in _DECLARED:
        return _DECLARED[kind]
    if kind not in KINDS:
        raise ModelFileError(
            f"The model holds an unknown part, {listing([kind])}. If that is a class of your own, "
            "first import the module that marks it with @tercet.saveable."
        )
    with needing("deep") if KINDS[kind].startswith("deep") else contextlib.nullcontext():
        return getattr(importlib.import_module(f"tercet.{KINDS[kind]}".rstrip(".")), kind)
