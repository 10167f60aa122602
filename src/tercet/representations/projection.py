"""A hyperplane whose outputs are new columns for its rows, as principal components are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import total
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.core.simd import Lanes, lane, load, multiply_add, prefetch, splat, store
from tercet.representations.base import expect_width
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.hyperplane_kernels import dense_rows
from tercet.representations.tiles import load_some

# Beyond this many outputs, BLAS is quicker.
_MOST_KERNEL_OUTPUTS = 48
_ROWS = 8


@dataclass(frozen=True, eq=False)
class Projection(Hyperplane):
    """Its scores for dense rows can also be had a whole row at a time, in the rows' type.

    >>> Projection.of([[2.0, -1.0]], [0.5]).applied(np.array([[1.0, 1.0]]))
    (array([[1.5]]), True)
    """

    def applied(self, rows: Array) -> tuple[Array, bool]:
        """Return the scores of float32 or float64 rows, and whether the rows were all finite."""
        (n_rows, width), n_outputs = rows.shape, len(self.intercepts)
        expect_width(rows, len(self.center))
        scores = np.empty((n_rows, n_outputs), rows.dtype)

        def by_kernel(shard: slice) -> bool:
            work = np.empty((_ROWS, width + -width % 8))
            return _project(dense_rows(rows[shard]), *self._in_eights, work, scores[shard])

        def by_blas(shard: slice) -> bool:
            with np.errstate(invalid="ignore"):
                deviations = rows[shard] - self.center
                np.matmul(deviations, self.coefficients.T, out=scores[shard])
                if self.intercepts.any():
                    scores[shard] += self.intercepts
                return bool(np.isfinite(deviations).all())

        if n_rows <= _ROWS:
            return scores, by_kernel(slice(None))
        nanoseconds, most_rows = 2 + width * (20 + n_outputs) / 40, 512 + 2**16 // (width + 1)
        if n_outputs <= _MOST_KERNEL_OUTPUTS:
            return scores, all(map_shards(by_kernel, n_rows, nanoseconds, 4 * most_rows))
        with single_threaded_blas():
            return scores, all(map_shards(by_blas, n_rows, nanoseconds, most_rows))

    @cached_property
    def _in_eights(self) -> tuple[Vector, Matrix, Vector]:
        """The slopes are (features, outputs), with the outputs filled up to a multiple of 8."""
        slopes = np.zeros((self.n_features, self.n_outputs + -self.n_outputs % 8))
        slopes[:, : self.n_outputs] = self.coefficients.T
        return kernel_array(self.center), slopes, kernel_array(self.intercepts)


@inlined
def _write(scores: Array, row: int, first: int, sums: Lanes) -> None:
    if row < len(scores):
        for output in range(8):
            if first + output < scores.shape[1]:
                scores[np.uint64(row), np.uint64(first + output)] = lane(sums, output)


@kernel
def _project(
    rows: Array, center: Vector, slopes: Matrix, intercepts: Vector, work: Matrix, scores: Array
) -> bool:
    """Take 8 rows by 8 outputs at a time. `work` holds those rows less the centre."""
    width, stride, zeros = rows.shape[1], slopes.shape[1], splat(0.0, 8)
    for top in range(0, len(rows), _ROWS):
        for at in range(_ROWS):
            start = min(top + at, len(rows) - 1) * width
            for column in range(0, width, 8):
                prefetch(rows, start + column + 2 * _ROWS * width)
                gaps = load_some(rows, start + column, width - column)
                gaps -= load_some(center, column, width - column)
                store(work, at * work.shape[1] + column, gaps)
                zeros += gaps * 0.0  # NaN for anything but a finite number
        for first in range(0, stride, 8):
            a = b = c = d = e = f = g = h = load_some(intercepts, first, len(intercepts) - first)
            for feature in range(np.uint64(width)):
                eight = load(slopes, np.int64(feature) * stride + first, 8)
                a = multiply_add(eight, work[0, feature], a)
                b = multiply_add(eight, work[1, feature], b)
                c = multiply_add(eight, work[2, feature], c)
                d = multiply_add(eight, work[3, feature], d)
                e = multiply_add(eight, work[4, feature], e)
                f = multiply_add(eight, work[5, feature], f)
                g = multiply_add(eight, work[6, feature], g)
                h = multiply_add(eight, work[7, feature], h)
            tile = a, b, c, d, e, f, g, h
            for at in range(_ROWS):
                _write(scores, top + at, first, tile[at])
    return total(zeros) == 0
