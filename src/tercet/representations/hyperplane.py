"""Linear scores: one hyperplane for each output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Matrix, Vector, expect_array, kernel_array
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards
from tercet.core.simd import multiply_add, splat, store
from tercet.representations.base import expect_width
from tercet.representations.tiles import as_each_row, load_some, load_tile, row_totals


@dataclass(frozen=True, eq=False)
class Hyperplane:
    """scores = (x - center) @ coefficients.T + intercepts.

    With the centre near the rows, a column that is far from 0 loses none of its digits.

    >>> Hyperplane.of([[2.0, -1.0]], [0.5]).scores(np.array([[1.0, 1.0]])).tolist()
    [[1.5]]
    """

    coefficients: Matrix  # (outputs, features)
    intercepts: Vector  # the scores at the centre
    center: Vector

    def __post_init__(self) -> None:
        expect_array("coefficients", self.coefficients, np.float64, None, None)
        expect_array("intercepts", self.intercepts, np.float64, self.n_outputs)
        expect_array("center", self.center, np.float64, self.n_features)

    @classmethod
    def of(
        cls, coefficients: ArrayLike, intercepts: ArrayLike, center: ArrayLike | None = None
    ) -> Self:
        """Build one from arrays of any type and layout. The centre is the origin by default."""
        slopes = kernel_array(np.atleast_2d(coefficients))
        center = np.zeros(slopes.shape[1]) if center is None else center
        return cls(slopes, kernel_array(np.atleast_1d(intercepts)), kernel_array(center))

    @property
    def n_features(self) -> int:
        return int(self.coefficients.shape[1])

    @property
    def n_outputs(self) -> int:
        return len(self.coefficients)

    @property
    def n_parameters(self) -> int:
        return int(np.count_nonzero(self.coefficients)) + self.n_outputs

    @cached_property
    def origin_intercepts(self) -> Vector:
        """Return the b in scores = x @ coefficients.T + b."""
        return np.asarray(self.intercepts - np.einsum("ij,j->i", self.coefficients, self.center))

    @cached_property
    def _arrays(self) -> tuple[Array, ...]:
        return tuple(map(kernel_array, (self.center, self.coefficients, self.intercepts)))

    @cached_property
    def _by_feature(self) -> Matrix:
        return kernel_array(self.coefficients.T)

    def scores(self, design: Any) -> Matrix:
        """Score rows that are dense, or sparse in CSR form."""
        expect_width(design, len(self.center))
        n_rows, n_outputs = design.shape[0], len(self.intercepts)
        if not isinstance(design, np.ndarray):
            return np.asarray(design @ self._by_feature + self.origin_intercepts)
        if n_rows <= 64:
            return self._dense_scores(design)
        scores = np.empty((n_rows, n_outputs))

        def score(shard: slice) -> None:
            scores[shard] = self._dense_scores(design[shard])

        map_shards(score, n_rows, 1 + len(self.center) * (0.15 + 0.03 * n_outputs), 32768)
        return scores

    def _dense_scores(self, design: Array) -> Matrix:
        n_rows = len(design)
        scores = np.empty((len(self.intercepts), (n_rows + 7) & -8))
        score_dense(dense_rows(design), 0, n_rows, *self._arrays, scores)
        return scores[:, :n_rows].T


def dense_rows(rows: Array) -> Array:
    """Return rows as the kernels take them. They read float32 as it is, and sum in float64."""
    return kernel_array(rows, np.float32 if rows.dtype == np.float32 else np.float64)


@kernel
def score_dense(
    rows: Array,
    start: int,
    stop: int,
    center: Vector,
    coefficients: Matrix,
    intercepts: Vector,
    scores: Matrix,
) -> None:
    """Write scores[output, row - start], in whole groups of 8 rows."""
    width = rows.shape[1]
    for row in range(start, stop, 8):
        for output in range(len(coefficients)):
            sums = splat(0.0, 64)
            for column in range(0, width, 8):
                middle = as_each_row(load_some(center, column, width - column))
                slopes = load_some(coefficients, output * width + column, width - column)
                sums = multiply_add(
                    load_tile(rows, row, column) - middle, as_each_row(slopes), sums
                )
            at = output * scores.shape[1] + row - start
            store(scores, at, row_totals(sums) + intercepts[output])
