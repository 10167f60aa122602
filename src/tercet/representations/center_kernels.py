"""Each row's nearest centre, and its margin: how much farther the second nearest is, at least.

Dense rows are screened by float32 products. Rounding moves a squared distance by less than `slack`
times the sum of the two squared lengths (Higham, 2002, section 3.1). A row whose margin that could
hide is measured again in float64, so the label is always that of measuring in float64.
"""

import math
from typing import TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, int64, kernel
from tercet.core.lane_math import maximum, minimum
from tercet.core.simd import load, multiply_add, prefetch, select, splat, square_root, store
from tercet.core.wide_lanes import count_lanes, load_wide
from tercet.representations.gaps import squared_gap
from tercet.representations.hyperplane_kernels import Compressed, entries_of
from tercet.representations.panels import TILE, tile_products
from tercet.representations.transposing import fill_panel

# Squared lengths between these leave float32 room to overflow and underflow.
_HUGE, _TINY = 1e30, 1e-30
# A squared distance below this share of the squared lengths has lost too many digits in float64.
_CANCELLED = 1e-6

# The centres, and what `round_centers` makes of them.
Screen: TypeAlias = tuple[Matrix, Vector, Array, Array, float]


@kernel
def round_centers(points: Matrix, origin: Vector, rounded: Array, offsets: Array) -> float:
    """Write the centres as float32, with minus half their squared lengths, and return the slack.

    The origin is each column's median in three centres, so one far centre does not move it.
    """
    width, slack = points.shape[1], (points.shape[1] + 16) * 2.0**-23
    for column in range(np.uint64(width)):
        one, two = points[0, column], points[len(points) // 2, column]
        origin[column] = max(min(one, two), min(max(one, two), points[len(points) - 1, column]))
    is_safe = slack < 0.1
    for point in range(len(rounded)):
        real, length = min(point, len(points) - 1), 0.0
        for column in range(np.uint64(width)):
            value = points[real, column] - origin[column]
            rounded[point, column], length = value, length + value * value
        offsets[point] = -length * (1 - slack) / 2 if point == real else -np.inf
        is_safe &= length < _HUGE
    return slack if is_safe else np.nan


@inlined
def _margin(least: float, second: float) -> float:
    return math.sqrt(second) * (1 - 1e-9) - math.sqrt(least)


@inlined
def _two_nearest(rows: Array, row: int, points: Matrix) -> tuple[int, float, float]:
    """Return the nearest centre in float64, and the two least squared distances."""
    nearest, least, runner_up = 0, np.inf, np.inf
    for point in range(len(points)):
        square = squared_gap(rows, row, points, point)
        runner_up = min(runner_up, max(least, square))
        if square < least:
            nearest, least = point, square
    return nearest, least, runner_up


@kernel
def rank_dense(
    rows: Array,
    chosen: Indices,
    count: int,
    screen: Screen,
    panel: Array,
    labels: Array,
    margins: Vector,
) -> bool:
    """Rank chosen[:count], a row in each lane, and say whether their distances are finite.

    `panel` has a place for rows and one for results.
    """
    points, origin, rounded, offsets, slack = screen
    n_lanes, width = count_lanes(panel), rows.shape[1]
    for start in range(0, count, n_lanes):
        fill_panel(rows, chosen, start, count, origin, panel, 0)
        lengths = nearest = zeros = minimum(maximum(load_wide(panel, 0), 0.0), 0.0)
        for feature in range(width):
            values = load_wide(panel, feature * n_lanes)
            lengths = multiply_add(values, values, lengths)
        best = second = zeros - np.inf
        for first in range(np.uint64(0), np.uint64(len(rounded)), np.uint64(TILE)):
            tile = (
                first,
                first + np.uint64(1),
                first + np.uint64(2),
                first + np.uint64(3),
                first + np.uint64(4),
                first + np.uint64(5),
            )
            products = tile_products(rounded, tile, panel, 0, zeros)
            for member in range(TILE):
                scores = products[member] + offsets[tile[member]]
                second = maximum(minimum(scores, best), second)
                nearest = select(scores > best, np.int64(tile[member]), nearest)
                best = maximum(scores, best)
        # The nearest centre's own squared length is at most twice the row's plus twice this.
        at_most = (lengths * (1 + 6 * slack) - best * 2.0 + _TINY) * (1 / (1 - 5 * slack))
        at_least = lengths * (1 - 2 * slack) - second * 2.0 - _TINY
        gaps = square_root(maximum(at_least, 0.0)) - square_root(at_most)
        store(panel, width * n_lanes, select(lengths < _HUGE, gaps, 0.0))
        store(panel, 0, nearest)
        for at in range(np.uint64(min(n_lanes, count - start))):
            place = np.uint64(start) + at
            labels[place], margins[place] = np.int32(panel[0, 0, at]), panel[1, 0, at]
    are_finite = True
    for at in range(count):
        if not margins[at] > 0:
            labels[at], least, runner_up = _two_nearest(rows, chosen[at], points)
            margins[at], are_finite = _margin(least, runner_up), are_finite and least < np.inf
    return are_finite


@kernel
def label_few(rows: Array, points: Matrix, labels: Array) -> bool:
    """Label so few rows that a screen would not pay. Say whether their distances are finite."""
    are_finite = True
    for row in range(len(rows)):
        labels[row], least, _ = _two_nearest(rows, row, points)
        are_finite = are_finite and least < np.inf
    return are_finite


@kernel
def own_dense(rows: Array, points: Matrix, labels: Array, squares: Vector) -> None:
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], 8):
            prefetch(rows, row * rows.shape[1] + column + 512)
        squares[row] = squared_gap(rows, row, points, int64(labels[row]))


@kernel
def transpose_centers(points: Matrix, by_column: Matrix, lengths: Vector) -> None:
    """Write the centres as columns, the last again as padding, and add their squared lengths."""
    stride = by_column.shape[1]
    for column in range(len(by_column)):
        for point in range(stride):
            by_column[column, point] = points[np.uint64(min(point, len(points) - 1)), column]
    for column in range(len(by_column)):
        for first in range(0, stride, 8):
            values = load(by_column, column * stride + first, 8)
            store(lengths, first, multiply_add(values, values, load(lengths, first, 8)))


@kernel
def measure_sparse(
    rows: Compressed,
    chosen: Indices,
    points: Matrix,
    by_column: Matrix,
    lengths: Vector,
    dense_row: Matrix,
    squares: Matrix,
) -> None:
    """Write the chosen rows' squared distances from all centres, in whole groups of 8."""
    stride, last = np.uint64(by_column.shape[1]), by_column.shape[1] - 8
    for at in range(len(chosen)):
        row, length = chosen[at], 0.0
        for first in range(0, last + 1, 24):
            one, two = np.uint64(first), np.uint64(min(first + 8, last))
            three, length = np.uint64(min(first + 16, last)), 0.0
            sum_1 = sum_2 = sum_3 = splat(0.0, 8)
            for entry in entries_of(rows, row):
                value, line = rows.values[entry], rows.indices[entry] * stride
                sum_1 = multiply_add(load(by_column, line + one, 8), value, sum_1)
                sum_2 = multiply_add(load(by_column, line + two, 8), value, sum_2)
                sum_3 = multiply_add(load(by_column, line + three, 8), value, sum_3)
                length += value * value
            line = np.uint64(at) * stride
            store(squares, line + one, load(lengths, one, 8) + length - sum_1 * 2.0)
            store(squares, line + two, load(lengths, two, 8) + length - sum_2 * 2.0)
            store(squares, line + three, load(lengths, three, 8) + length - sum_3 * 2.0)
        for point in range(len(points)):
            if squares[at, point] < _CANCELLED * (length + lengths[point]):
                for entry in entries_of(rows, row):
                    dense_row[0, rows.indices[entry]] = rows.values[entry]
                squares[at, point] = squared_gap(dense_row, 0, points, point)
                for entry in entries_of(rows, row):
                    dense_row[0, rows.indices[entry]] = 0.0


@kernel
def rank_measured(
    squares: Matrix, n_points: int, labels: Array, margins: Vector, own: Vector
) -> None:
    for row in range(len(squares)):
        nearest, least, runner_up = 0, np.inf, np.inf
        for point in range(n_points):
            square = squares[row, point]
            nearest = point if square < least else nearest
            least, runner_up = min(least, square), min(runner_up, max(least, square))
        labels[row], margins[row], own[row] = nearest, _margin(least, runner_up), least
