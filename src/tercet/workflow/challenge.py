"""A challenger against the current model, on recent rows that neither has learned from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Matrix
from tercet.core.errors import DataError, counted
from tercet.model.model import Head, Model
from tercet.model.reference import outputs_of
from tercet.model.results import Score
from tercet.tables.splits import Split, Splitter
from tercet.workflow.scoring import Predictions, gain_over, metric_named

LEAST_NEW_ROWS = 30
_HELD_SHARE, _MOST_HELD_ROWS = 1 / 3, 20_000
_MOST_TURNS_OF_SORTED = 5
_SURE_Z = 3.0


@dataclass(frozen=True)
class Comparison:
    """One target's metric for both models. `gain` is positive where the challenger is better."""

    target: str
    n_rows: int
    current: float
    challenger: float
    gain: Score
    doubt: str | None  # why these labels cannot be trusted to decide


@dataclass(frozen=True, eq=False)
class Challenge:
    model: Model  # which has gone on to learn from the compared rows as well
    comparisons: list[Comparison]


def recent_split(splitter: Splitter) -> Split:
    """Hold out the latest of the new rows: by time, or else by their order."""
    n_rows, times = len(splitter.strata), splitter.times
    if n_rows < LEAST_NEW_ROWS:
        raise DataError(
            f"An update needs {LEAST_NEW_ROWS} labelled rows that the model has not learned from, "
            f"and this has {counted(n_rows, 'such row')}."
        )
    if times is None or np.ptp(times) == 0:
        steps = np.diff(splitter.strata)
        # The end of a file that is sorted by its target is not recent, just one-sided.
        is_sorted = min(np.sum(steps > 0), np.sum(steps < 0)) <= _MOST_TURNS_OF_SORTED
        times = None if is_sorted else np.arange(float(n_rows))
    share = min(_HELD_SHARE, _MOST_HELD_ROWS / n_rows)
    split = replace(splitter, times=times).hold_out(share)
    if not (len(split.train) and len(split.held_out)):
        raise DataError("The new rows are of too few groups to learn from some and test on others.")
    return split


def compare(head: Head, expected: Matrix, challenger: Predictions, blocks: Indices) -> Comparison:
    """`expected` is from the current model's `head`. A challenger may have more classes, last."""
    decided: Any = head.decision(head.task, expected) if head.task.labels else expected[:, 0]
    widened = np.pad(expected, ((0, 0), (0, challenger.expected.shape[1] - expected.shape[1])))
    current, metric = (
        replace(challenger, expected=widened, decided=decided),
        metric_named(head.metric),
    )
    gain = gain_over(current, challenger, metric, blocks)
    scores = metric(current), metric(challenger)
    return Comparison(head.task.target, len(expected), *scores, gain, _doubt(current, challenger))


def _doubt(current: Predictions, challenger: Predictions) -> str | None:
    """Look for labels on which a challenger would win without being the better model."""
    target = current.task.target
    if np.ptp(current.y) == 0:
        return f"The compared rows all have the same {target!r}, so they cannot judge a model."
    (agreement, promised), (other, _) = _agreement(current), _agreement(challenger)
    if max(abs(agreement), other) < min(_SURE_Z, promised - _SURE_Z):
        return (
            f"The new labels of {target!r} bear no relation to either model's answers. "
            "Check that they belong to these rows."
        )
    return None


def _agreement(found: Predictions) -> tuple[float, float]:
    """Return the covariance of answers and labels, and the one that calibrated answers would have.

    Both count in the standard errors of labels that have nothing to do with the answers.
    """
    task = found.task
    truth = found.y[:, None] == np.arange(len(task.classes)) if task.labels else found.y[:, None]
    answers, truth = (
        outputs_of(task, each - each.mean(axis=0)) for each in (found.expected, truth)
    )
    error = np.sqrt(np.sum((answers.T @ answers) * (truth.T @ truth)) / len(truth))
    if not error > 0:
        return 0.0, 0.0
    return float(np.sum(answers * truth) / error), float(np.sum(answers**2) / error)
