"""What `GaussianNB` would have answered for each row, had it been fitted to those before it."""

import math

import numpy as np

from tercet.core.arrays import Matrix, Vector, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.objectives.links import invert_link
from tercet.tables.features import Target

_CELLS_PER_CALL = 2**24


def chances_in_turn(
    rows: Matrix,
    target: Target,
    earlier: tuple[Vector, Matrix, Matrix] | None,
    smoothing: float,
    drowning: float,
) -> Matrix:
    """`earlier` has each class's weight, means and squared deviations so far."""
    n_classes, width = target.n_classes, rows.shape[1]
    # After the classes comes one for all rows together.
    counts, (means, squares) = np.zeros(n_classes + 1), np.zeros((2, n_classes + 1, width))
    if earlier is not None:
        counts[:-1], means[:-1], squares[:-1] = earlier
        counts[-1], origin = counts.sum(), means[counts.argmax()]
        means[-1] = origin + counts[:-1] @ (means[:-1] - origin) / counts[-1]
        squares[-1] = squares.sum(axis=0) + counts[:-1] @ (means[:-1] - means[-1]) ** 2
    weights = np.ones(len(rows)) if target.weights is None else target.weights
    scores, size = np.empty((len(rows), n_classes)), _CELLS_PER_CALL // means.size + 1
    for start in range(0, len(rows), size):
        part = slice(start, start + size)
        given = kernel_array(rows[part]), target.y[part], weights[part]
        _score_then_add(*given, counts, means, squares, float(smoothing), drowning, scores[part])
    return invert_link("logit", scores)


@inlined
def _add(
    rows: Matrix, row: int, weight: float, to: int, counts: Vector, means: Matrix, squares: Matrix
) -> None:
    at = np.uint64(to)
    before, counts[at] = counts[at], counts[at] + weight
    share = weight / counts[at]
    for column in range(np.uint64(rows.shape[1])):
        deviation = rows[row, column] - means[at, column]
        means[at, column] += deviation * share
        squares[at, column] += deviation * deviation * share * before


@kernel
def _score_then_add(
    rows: Matrix,
    y: Vector,
    weights: Vector,
    counts: Vector,
    means: Matrix,
    squares: Matrix,
    smoothing: float,
    drowning: float,
    scores: Matrix,
) -> None:
    every, width = np.uint64(len(counts) - 1), np.uint64(rows.shape[1])
    for row in range(np.uint64(len(rows))):
        largest, least = 0.0, np.inf
        for column in range(width):
            largest = max(largest, squares[every, column])
            least = min(least, squares[every, column] if squares[every, column] > 0 else np.inf)
        has_own_units, per_row = least < drowning * largest, 1 / counts[every]
        for label in range(every):
            product, logs, per_member = 1.0, 0.0, 1 / counts[label]
            for column in range(width):
                own = squares[every, column]
                unit = (own if has_own_units and own > 0 else largest) * per_row if largest else 1.0
                variance = max(squares[label, column] * per_member + smoothing * unit, 1e-32 * unit)
                logs += (rows[row, column] - means[label, column]) ** 2 / variance
                product *= variance / unit
                if not 1e-200 < product < 1e200:
                    product, logs = 1.0, logs + math.log(product)
            # The units are the same for every class, and so drop out.
            score = -min(logs + math.log(product * per_member * per_member), 1e300) / 2
            scores[row, label] = score if counts[label] else -np.inf if counts[every] else 0.0
        if weights[row] > 0:
            _add(rows, row, weights[row], np.int64(y[row]), counts, means, squares)  # type: ignore[arg-type]
            _add(rows, row, weights[row], len(counts) - 1, counts, means, squares)
