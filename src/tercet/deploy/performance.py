"""How one target's answers are doing: their drift, their estimated score and their measured one."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import counted
from tercet.deploy.drift import prediction_shift, z_for
from tercet.model.model import Head
from tercet.model.reference import outputs_of
from tercet.model.results import Score, figure
from tercet.tables.features import Target
from tercet.tables.splits import Splitter
from tercet.workflow.reference import estimated_score
from tercet.workflow.scoring import Predictions, blocks_of, metric_named, score_of

SHIFT_LIMIT = 0.2
LEAST_LABELS = 10
# A score may lose these shares of its own, and of the baseline's, distance from a perfect one.
_OWN_SHARE, _BASELINE_SHARE = 0.1, 0.02
_MOST_UNKNOWN_SHARE, _LEAST_UNKNOWN = 0.05, 5
_Z_OF_INTERVALS = 1.96


class Alarm(NamedTuple):
    kind: str
    column: str | None
    message: str


@dataclass(frozen=True)
class Outlook:
    """What the answers say with no labels. Without a reference, there is only their mean."""

    mean: float  # of the number, the positive class's probability, or the highest probability
    shift: float | None
    estimate: float | None
    alarms: list[Alarm]


@dataclass(frozen=True)
class Measurement:
    n_labelled: int
    score: Score | None
    mean: float | None  # of the number, the positive class, or the right answers
    coverage: float | None  # of a regression's intervals
    alarms: list[Alarm]


def outlook_of(head: Head, expected: Matrix, weights: Vector, chance: float) -> Outlook:
    reference, target, metric = head.reference, head.task.target, metric_named(head.metric)
    outputs, alarms = outputs_of(head.task, expected), []
    mean = float(np.average(outputs.max(axis=1), weights=weights))
    if reference is None or len(reference.spreads) != outputs.shape[1]:
        return Outlook(mean, None, None, [])
    shift, noise = prediction_shift(reference, outputs, chance)
    if _is_clear(shift, SHIFT_LIMIT, noise):
        message = (
            f"The predictions of {target!r} have drifted: by {shift:.2f} of the target's usual "
            f"deviation, where the limit is {SHIFT_LIMIT}."
        )
        alarms.append(Alarm("predictions", target, message))
    estimate = estimated_score(head, reference.errors, expected, weights)
    if head.scores:
        # An estimate varies less than a measured score does, so the test's interval bounds it.
        reach = _reach(head.scores[0], metric.best == 0)
        noise = reach * math.sqrt(1 + reference.n_scored / len(expected))
        if _has_fallen(head, reference.estimate, estimate, noise, chance, leeway=2):
            message = (
                f"The estimated {metric.title} of {target!r} is {figure(estimate)}, against "
                f"{figure(reference.estimate)} in training: these rows are harder for the model."
            )
            alarms.append(Alarm("estimate", target, message))
    return Outlook(mean, shift, estimate, alarms)


def measurement_of(
    head: Head, expected: Matrix, target: Target, splitter: Splitter, chance: float
) -> Measurement:
    """Score the labelled rows. In `target`, NaN is no label, and -1 a class that is not known."""
    task, metric, alarms = head.task, metric_named(head.metric), []
    is_known = target.y >= (0 if task.labels else -np.inf)
    n_given, rows = np.count_nonzero(~np.isnan(target.y)), np.flatnonzero(is_known)
    # With few rows for each class, training is bound to have missed some classes.
    missed = len(task.classes) / head.reference.n_rows if head.reference else 0
    n_unknown = n_given - len(rows)
    if n_unknown >= max(_LEAST_UNKNOWN, (_MOST_UNKNOWN_SHARE + missed) * n_given):
        message = f"{n_unknown / n_given:.0%} of the labels of {task.target!r} are of new classes."
        alarms.append(Alarm("classes", task.target, message))
    if len(rows) < LEAST_LABELS:
        return Measurement(len(rows), None, None, None, alarms)
    found = Predictions.of(task, target[rows], expected[rows], head.decision)
    score = score_of(found, metric, blocks_of(len(rows), splitter[rows]))
    if head.scores:
        tested = head.scores[0]
        noise = math.hypot(_reach(tested, metric.best == 0), _reach(score, metric.best == 1))
        # A small test can be lucky, and then the model's own estimate is the fairer mark.
        marks = [tested.value, *([head.reference.estimate] if head.reference else [])]
        mark = np.fmin.reduce(marks) if metric.best else np.fmax.reduce(marks)
        if _has_fallen(head, float(mark), score.value, noise, chance):
            message = (
                f"The {metric.title} of {task.target!r} on {counted(len(rows), 'labelled row')} is "
                f"{score}, against {figure(tested.value)} in its test."
            )
            alarms.append(Alarm("performance", task.target, message))
    truth = {"binary": found.y == task.positive, "multiclass": found.y == found.decided}
    mean = float(np.average(truth.get(task.kind, found.y), weights=found.weights))
    coverage = None
    if head.bands is not None:
        lower, upper = head.bands(found.decided).T
        coverage = float(np.average((lower <= found.y) & (found.y <= upper), weights=found.weights))
    return Measurement(len(rows), score, mean, coverage, alarms)


def _reach(score: Score, is_upward: bool) -> float:
    return score.high - score.value if is_upward else score.value - score.low


def _has_fallen(
    head: Head, before: float, now: float, reach: float, chance: float, leeway: float = 1
) -> bool:
    """`reach` is how far a 95% interval of the change goes."""
    metric = metric_named(head.metric)
    limit = _OWN_SHARE * metric.shortfall(before)
    if head.reference is not None and math.isfinite(head.reference.baseline):
        limit += _BASELINE_SHARE * metric.shortfall(head.reference.baseline)
    fall = before - now if metric.best else now - before
    return _is_clear(fall, leeway * limit, reach * z_for(chance) / _Z_OF_INTERVALS)


def _is_clear(change: float, limit: float, noise: float) -> bool:
    """Tell whether a change is past its limit, and surely past half of it."""
    return change > limit and change - noise > limit / 2
