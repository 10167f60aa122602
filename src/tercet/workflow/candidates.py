"""A candidate: a learner on a design. Fitting one gives a member of a blend."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from tercet.core.arrays import Vector
from tercet.model.blend import Member
from tercet.tables.features import Target
from tercet.tables.schema import Values
from tercet.workflow.designs import Design, Designs, View
from tercet.workflow.examples import Examples

# A first guess, which the blend's weights correct.
_LOG_ODDS_AT_MARGIN = 3.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """`seconds` estimates one fit on one core, to its last round.

    `variants` are parameters to try in order, while they do better or cost next to nothing.
    `rounds` names the parameter that validation rows choose; such a learner's fits on the folds
    are worth keeping. A `teacher` first labels the first `n_unlabelled` rows that have no target,
    from the design or, if `teaches_unscaled`, from the table's own numbers.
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
    teacher: Any = None
    n_unlabelled: int = 0
    teaches_unscaled: bool = False

    @property
    def is_network(self) -> bool:
        return self.rounds == "max_iter"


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
    rows, unlabelled = design.values, designs.examples.unlabelled
    if candidate.teacher is not None and unlabelled is not None:
        rows, target = _taught(candidate, design, designs.examples, unlabelled)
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
    estimator.fit(rows, (y - offset) / scale, **options)
    own = getattr(estimator, "encoding_", None)
    encoding = design.encoding if own is None else design.encoding.then(own)
    parts = candidate.name, encoding, estimator.representation_
    if candidate.target_scale == "log":
        return Fit(Member(*parts, "log", 1.0, offset, scale, float(y.max())), estimator)
    scale = _LOG_ODDS_AT_MARGIN if estimator.link_ == "margin" else scale
    member = Member(*parts, estimator.link_, 1.0, offset, scale)
    return Fit(member, estimator)


def _taught(
    candidate: Candidate, design: Design, examples: Examples, unlabelled: Values
) -> tuple[Values, Target]:
    """Add to a design the unlabelled rows to which the teacher gives a class."""
    rows, target, more = design.values, examples.target, unlabelled[: candidate.n_unlabelled]
    seen = matrix = np.concatenate([rows.matrix, design.of(more).matrix])
    if candidate.teaches_unscaled:
        seen = np.concatenate([examples.values.matrix, more.matrix])
        seen = np.where(np.isfinite(seen), seen, examples.values.matrix.mean(axis=0))
    codes = np.append(target.y.astype(np.int64), np.full(len(more), -1))
    y = np.append(target.y, clone(candidate.teacher).fit(seen, codes).transduction_[len(rows) :])
    weights = None if target.weights is None else np.append(target.weights, np.ones(len(more)))
    return Values(rows.schema, matrix[y >= 0]), Target(y, target.n_classes, weights)[y >= 0]


def _unbent(candidate: Candidate, y: Vector) -> Vector:
    return np.log(y) if candidate.target_scale == "log" else y
