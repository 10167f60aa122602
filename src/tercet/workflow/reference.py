"""Summing up held-out predictions, and estimating a score where there are no labels."""

from collections.abc import Sequence

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.model.model import Head
from tercet.model.profile import LEAST_ROWS, N_BINS
from tercet.model.reference import Reference, outputs_of, slice_means
from tercet.tables.features import Target
from tercet.tables.schema import Values
from tercet.workflow.scoring import Predictions, metric_named

_MOST_ERRORS, _MOST_LEARNED_ROWS = 100, 500
_MOST_DRAWS, _MOST_DRAWN_CELLS = 20_000, 2_000_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def reference_of(
    head: Head,
    held_out: Predictions,
    importances: Sequence[float] | Vector = (),
    n_scored: int | None = None,
    learned: Values | None = None,
) -> Reference:
    """`importances` has one for each column, or none. `n_scored` counts the test rows, if any.

    `learned` has the held-out rows' inputs, if the head has since learned from them.
    """
    task, n_rows = head.task, len(held_out.y)
    errors = np.zeros(0)
    if task.kind == "regression":
        usual = np.average(held_out.y, weights=held_out.weights, keepdims=True)
        spreads, deviation = np.array([held_out.y.std()]), np.abs(held_out.y - usual).mean()
        errors = _usual_errors(head, held_out)
    else:
        usual = np.bincount(held_out.y.astype(np.int64), minlength=len(task.classes)) / n_rows
        variances = outputs_of(task, (usual * (1 - usual))[None])[0]
        spreads, deviation = np.sqrt(variances), 2 * variances.sum()
    target = Target(held_out.y, len(task.classes), held_out.weights)
    trivial = Predictions.of(task, target, np.tile(usual, (n_rows, 1)), head.decision)
    outputs, n_slices = outputs_of(task, held_out.expected), _n_slices(n_rows, N_BINS)
    learned_levels = None
    if learned is not None:
        step = n_rows // _MOST_LEARNED_ROWS + 1
        again = head.blend.expected(learned[np.argsort(outputs.max(axis=1))[step // 2 :: step]])
        learned_levels = slice_means(np.sort(outputs_of(task, again), axis=0), n_slices)
    gains = np.nan_to_num(np.array(importances, np.float64), posinf=0).clip(0)
    return Reference(
        importances=gains / gains.sum() if gains.any() else np.zeros(0),
        n_rows=n_rows,
        levels=slice_means(np.sort(outputs, axis=0), n_slices),
        spreads=spreads,
        deviation=float(deviation),
        errors=errors,
        estimate=estimated_score(head, errors, held_out.expected, held_out.weights),
        baseline=metric_named(head.metric)(trivial),
        n_scored=n_scored or n_rows,
        learned_levels=learned_levels,
    )


def estimated_score(head: Head, errors: Vector, expected: Matrix, weights: Vector) -> float:
    """Score the answers against labels drawn as the model says that they are distributed.

    This is the score to expect if the probabilities, or the intervals, still hold. The draws are a
    golden-ratio lattice over the sorted rows, which is far steadier than random ones.
    """
    task = head.task
    n_draws = min(_MOST_DRAWS, _MOST_DRAWN_CELLS // expected.shape[1])
    order = np.argsort(outputs_of(task, expected).max(axis=1))
    totals, steps = np.cumsum(weights[order]), np.arange(n_draws) + 0.5
    drawn = expected[order[np.searchsorted(totals, steps / n_draws * totals[-1])]]
    chances = steps * _GOLDEN_RATIO % 1
    if task.kind == "regression":
        error = errors[(chances * len(errors)).astype(np.int64)]
        y = drawn[:, 0] + error * _widths(head, drawn[:, 0])
        y = y if head.bands is None else np.maximum(y, head.bands.least)
    else:
        y = np.sum(np.cumsum(drawn[:, :-1], axis=1) <= chances[:, None], axis=1)
    imagined = Predictions.of(task, Target(y, len(task.classes)), drawn, head.decision)
    return metric_named(head.metric)(imagined)


def _usual_errors(head: Head, held_out: Predictions) -> Vector:
    """Let each slice of the errors' root mean square stand for it, so that a long tail counts."""
    widths = _widths(head, held_out.decided)
    errors = np.sort((held_out.y - held_out.decided) / np.where(widths > 0, widths, np.inf))
    both = np.column_stack([errors, errors**2])
    means, squares = slice_means(both, _n_slices(len(errors), _MOST_ERRORS)).T
    return np.asarray(np.copysign(np.sqrt(squares.clip(0)), means))


def _widths(head: Head, numbers: Vector) -> Vector:
    if head.bands is None:
        return np.ones(len(numbers))
    widths = np.ptp(head.bands.reaches, axis=1)
    return np.asarray(widths[np.searchsorted(head.bands.edges, numbers)])


def _n_slices(n_rows: int, most: int) -> int:
    return max(1, min(most, n_rows // LEAST_ROWS))
