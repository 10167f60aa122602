"""Linear scores: one hyperplane for each output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Matrix, Vector, expect_array, kernel_array
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width
from tercet.representations.hyperplane_kernels import (
    Compressed,
    dense_rows,
    in_eights,
    score_by_column,
    score_dense,
    score_sparse,
)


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
    def _arrays(self) -> tuple[Vector, Matrix, Vector]:
        parts = self.center, self.coefficients, self.intercepts
        return kernel_array(parts[0]), kernel_array(parts[1]), kernel_array(parts[2])

    @cached_property
    def _by_feature(self) -> Matrix:
        return in_eights(np.column_stack([self.coefficients, self.origin_intercepts]))

    def scores(self, design: Any) -> Matrix:
        """Score rows that are dense, or sparse in CSR form."""
        expect_width(design, len(self.center))
        n_rows, n_outputs = design.shape[0], len(self.intercepts)
        is_dense = isinstance(design, np.ndarray)
        rows: Any = design if is_dense else Compressed.of(design.tocsr())
        if n_rows <= 64:
            scores = np.empty((n_outputs, (n_rows + 7) & -8))
            self._score(rows, 0, n_rows, scores)
            return scores[:, :n_rows].T
        scores = np.empty(((n_rows + 7) & -8, n_outputs))

        def score(shard: slice) -> None:
            part = scores[shard.start : (shard.stop + 7) & -8].T
            by_output = part if n_outputs == 1 else np.empty(part.shape)
            self._score(rows, shard.start, shard.stop, by_output)
            if n_outputs > 1:
                part[:] = by_output

        per_row = len(self.center) if is_dense else 5 * len(rows.values) / n_rows + 20
        map_shards(score, n_rows, n_outputs + per_row * (0.12 + 0.03 * n_outputs), 32768)
        return scores[:n_rows]

    def _score(self, rows: Array | Compressed, start: int, stop: int, scores: Matrix) -> None:
        if isinstance(rows, Compressed):
            score_sparse(rows, start, stop, self._by_feature, scores)
        elif len(rows) > 64 and rows.flags.fnc and rows.flags.aligned and rows.dtype.char in "df":
            center, coefficients, intercepts = self._arrays
            scores[:] = intercepts[:, None]
            score_by_column(rows.T, start, center, coefficients, scores)
        else:
            score_dense(dense_rows(rows[start:stop]), 0, stop - start, *self._arrays, scores)
