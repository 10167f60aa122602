"""A candidate: a learner on a design. Fitting one gives a member of a blend."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from tercet.core.arrays import Vector
from tercet.model.blend import Member
from tercet.workflow.designs import Designs, View
from tercet.workflow.examples import Examples

# A first guess, which the blend's weights correct.
_LOG_ODDS_AT_MARGIN = 3.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """`seconds` estimates one fit on one core, to its last round.

    `variants` are parameters to try in order, while they do better or cost next to nothing.
    `rounds` names the parameter that validation rows choose; such a learner's fits on the folds
    are worth keeping.
    """

    name: str
    estimator: Any
    view: View
    seconds: float
    variants: tuple[Mapping[str, Any], ...] = field(default=({},))
    rounds: str | None = None
    target_scale: Literal["own", "standard", "log"] = "own"
    operands: tuple[str, ...] = ()
    most_parameters: float = np.inf  # a later variant with more is no better


@dataclass(frozen=True, eq=False)
class Fit:
    member: Member
    estimator: Any


def fit_candidate(
    candidate: Candidate,
    parameters: Mapping[str, Any],
    designs: Designs,
    seed: int,
    held_out: Examples | None = None,
) -> Fit:
    estimator = clone(candidate.estimator).set_params(**parameters)
    if hasattr(estimator, "random_state"):
        estimator.random_state = seed
    design, target = designs.get(candidate.view, candidate.operands), designs.examples.target
    y = _unbent(candidate, target.y)
    offset, scale = 0.0, 1.0
    if candidate.target_scale != "own":
        offset, scale = float(y.mean()), float(y.std()) or 1.0
    options: dict[str, Any] = {}
    if target.weights is not None and has_fit_parameter(estimator, "sample_weight"):
        options["sample_weight"] = target.weights
    if candidate.rounds and held_out is not None:
        options["X_val"] = design.of(held_out.values)
        options["y_val"] = (_unbent(candidate, held_out.target.y) - offset) / scale
        options["sample_weight_val"] = held_out.target.weights
    estimator.fit(design.values, (y - offset) / scale, **options)
    own = getattr(estimator, "encoding_", None)
    encoding = design.encoding if own is None else design.encoding.then(own)
    parts = candidate.name, encoding, estimator.representation_
    if candidate.target_scale == "log":
        return Fit(Member(*parts, "log", 1.0, offset, scale, float(y.max())), estimator)
    scale = _LOG_ODDS_AT_MARGIN if estimator.link_ == "margin" else scale
    member = Member(*parts, estimator.link_, 1.0, offset, scale)
    return Fit(member, estimator)


def _unbent(candidate: Candidate, y: Vector) -> Vector:
    return np.log(y) if candidate.target_scale == "log" else y
