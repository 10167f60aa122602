"""What the known cells of a row say of its gaps, under a Gaussian of known precision matrix."""

import math

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.kernel import int64, kernel, subkernel
from tercet.core.lane_math import total
from tercet.core.simd import load, multiply_add, select, splat, store
from tercet.representations.tiles import load_some

_NO_SHARES = np.empty(0)
_PLACES = np.arange(8)


def _lines(count: int, width: int) -> Matrix:
    return aligned_zeros((count, width + -width % 8 + 8), np.float64)


def complete(
    rows: Matrix, mean: Vector, precision: Matrix, shares: Vector = _NO_SHARES
) -> tuple[Matrix, Vector, Matrix]:
    """Put each gap's conditional mean in the place of its NaN.

    Also return what to add to each filled row's log density to get that of its known cells, and
    the sum of the gaps' conditional covariances, with each row in its share.
    """
    width = len(mean)
    filled, volumes, spread = rows.copy(), np.zeros(len(rows)), np.zeros((width, width))
    lines = _lines(width + 2, width)
    _complete(filled, mean, precision, shares, np.empty(width, np.int64), lines, volumes, spread)
    return filled, volumes, spread


def factor_inverses(loadings: Matrix, whole: Matrix, is_gap: Mask) -> tuple[Array, Vector]:
    """Invert `whole` less the products of each row's gaps' loadings. Give log determinants too."""
    size = len(whole)
    inverses, log_determinants = np.empty((len(is_gap), size, size)), np.empty(len(is_gap))
    lines = _lines(size, size)
    _invert_each(kernel_array(loadings), whole, is_gap, lines, inverses, log_determinants)
    return inverses, log_determinants


@subkernel
def _invert(lines: Matrix, size: int) -> float:
    """Invert the top left corner in place by Gauss-Jordan, and return its log determinant."""
    log_determinant, stride = 0.0, lines.shape[1]
    for line in range(size):  # whole groups of 8 are worked on, so those past the edge must be 0
        store(lines, line * stride + size, splat(0.0, 8))
    places = load(_PLACES, 0, 8)
    for step in range(size):
        pivot, own = lines[step, step], step * stride
        log_determinant += math.log(pivot)
        for at in range(0, size, 8):
            values = select(places == step - at, 1.0, load(lines, own + at, 8))
            store(lines, own + at, values * (1 / pivot))
        for line in range(size):
            factor = -lines[line, step]
            for at in range(0, size if line != step else 0, 8):
                values = select(places == step - at, 0.0, load(lines, line * stride + at, 8))
                store(
                    lines,
                    line * stride + at,
                    multiply_add(load(lines, own + at, 8), factor, values),
                )
    return log_determinant


@kernel
def _invert_each(
    loadings: Matrix,
    whole: Matrix,
    is_gap: Mask,
    lines: Matrix,
    inverses: Array,
    log_determinants: Vector,
) -> None:
    size, stride = len(whole), lines.shape[1]
    for row in range(len(is_gap)):
        for line in range(size):
            for column in range(np.uint64(size)):
                lines[line, column] = whole[line, column]
        for gap in range(len(loadings)):
            for at in range(0, size if is_gap[row, gap] else 0, 8):
                values = 0.0 - load_some(loadings, gap * size + at, size - at)
                for line in range(size):
                    rest = load(lines, line * stride + at, 8)
                    rest = multiply_add(values, loadings[gap, np.uint64(line)], rest)
                    store(lines, line * stride + at, rest)
        log_determinants[row] = _invert(lines, size)
        for line in range(size):
            for column in range(np.uint64(size)):
                inverses[row, line, column] = lines[line, column]


@kernel
def _complete(
    rows: Matrix,
    mean: Vector,
    precision: Matrix,
    shares: Vector,
    gaps: Indices,
    lines: Matrix,
    volumes: Vector,
    spread: Matrix,
) -> None:
    """The gaps' covariance is the inverse of their own part of the precision matrix.

    The last two `lines` hold the known cells' deviations, and their pull on each gap.
    """
    width, stride = len(mean), lines.shape[1]
    for row in range(len(rows)):
        count = 0
        for column in range(np.uint64(width)):
            is_gap = math.isnan(rows[row, column])
            lines[width, column] = 0.0 if is_gap else rows[row, column] - mean[column]
            gaps[np.uint64(count)], count = column, count + is_gap
        for line in range(count):
            pull = splat(0.0, 8)
            for at in range(0, width, 8):
                slopes = load_some(precision, gaps[line] * width + at, width - at)
                pull = multiply_add(slopes, load(lines, width * stride + at, 8), pull)
            lines[width + 1, line] = total(pull)
            for other in range(count):
                lines[line, other] = precision[np.uint64(gaps[line]), np.uint64(gaps[other])]
        volumes[row] = (count * math.log(2 * math.pi) - _invert(lines, int64(count))) / 2
        for line in range(count):
            gap, shift = np.uint64(gaps[line]), 0.0
            for other in range(count):
                shift += lines[line, other] * lines[width + 1, other]
                if len(shares):
                    spread[gap, np.uint64(gaps[other])] += shares[row] * lines[line, other]
            rows[row, gap] = mean[gap] - shift
