"""One part's share of a loss and of its derivatives, in the raw units of the centred rows Z."""

from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.sharded import Call
from tercet.learners.linear.design import DenseDesign, Spread
from tercet.learners.linear.examples import Part
from tercet.learners.linear.row_losses import NOTHING, RowLoss, padded
from tercet.learners.linear.work import added, over_shards
from tercet.objectives.base import Loss
from tercet.optimizers.base import Columns


class PartLoss:
    """The loss of the targets less `offset`, divided by `unit`."""

    def __init__(self, part: Part, loss: Loss, offset: float, unit: float, n_outputs: int) -> None:
        self.design, y, self.first_row = part
        weights = self.design.shares if unit == 1 else self.design.shares / unit
        self.loss = RowLoss(loss, y - offset if offset else y, weights, n_outputs)
        self._swept_at: Matrix | None = None

    def sweep(
        self, coefficients: Matrix, stride: int = 0, ahead: Call[Any] | None = None
    ) -> tuple[float, Matrix, list[Matrix], Any]:
        """Return the value and the gradient, and what would else cost shards another round.

        That is the bends of every `stride`-th row, and the result of `ahead` on the `Curvature`.
        """
        value, gradient = self.design.sweep(coefficients, self.loss)
        self._swept_at, bends = coefficients, []
        if stride:
            bends = [self.loss.bends(slice(-self.first_row % stride, self.design.n_rows, stride))]
        return value, gradient, bends, ahead and ahead(Curvature(self))

    def estimate(self, coefficients: Matrix, rows: Indices) -> tuple[float, Matrix]:
        """Estimate the value and the gradient from some rows."""
        loss = self.loss
        weights = padded(loss.fused.weights[rows] * (self.design.n_rows / len(rows)))
        own = RowLoss(loss.loss, loss.y[rows], weights, len(coefficients))
        return self.design.part(rows).sweep(coefficients, own)

    def curvature(self, coefficients: Matrix) -> "Curvature":
        if coefficients is not self._swept_at:
            self.sweep(coefficients)
        return Curvature(self)


class Curvature:
    """Z' C Z, for the loss's curvatures C. Parameters are (outputs, columns + 1), flattened.

    A `draw` is the columns' mean squares and a threshold. A row whose influence is below that is
    taken only by chance, in proportion, and then counts for as much more.
    """

    def __init__(self, swept: PartLoss) -> None:
        self._design, self._first_row = swept.design, swept.first_row
        self._loss = swept.loss.quadratic()
        self._weights, self._bends = self._loss.fused.weights, self._loss.fused.bends

    def times(self, coefficients: Matrix) -> Matrix:
        return self._design.sweep(coefficients, self._loss)[1]

    def diagonal(self) -> tuple[float, Spread]:
        """Return the sums of 1, z and z^2 under the rows' curvatures."""
        return float(self._by_row.sum()), self._design.moments(self._by_row)

    def influence(self, squares: Vector) -> float:
        """Return the sum of each row's curvature times its prominence."""
        return float(self._by_row @ self._prominence(squares))

    def mean_matrix(self, draw: tuple[Vector, float] | None) -> Matrix:
        """Write out one matrix that serves each output."""
        picks, gains = self._drawn(draw)
        return self._design.gram(self._by_row[picks] * gains, picks)

    def matrix(self, chosen: Indices | None, draw: tuple[Vector, float] | None) -> Matrix:
        """Write out the part for the chosen parameters, or for all."""
        design, (picks, gains) = self._design, self._drawn(draw)
        if self._loss.is_softmax:
            every = np.arange(len(self._bends) * (design.n_columns + 1))
            weights = self._weights[picks] * gains
            return self._softmax_gram(every if chosen is None else chosen, picks, weights)
        weights = self._bends[0][picks] * gains
        if chosen is None:
            return design.gram(weights, picks)
        matrix = design.gram(weights, picks, chosen[chosen < design.n_columns])
        return np.ascontiguousarray(matrix[: len(chosen), : len(chosen)])

    def columns(self, chosen: Indices, multipliers: Vector, ridge: Vector) -> Columns:
        outputs, columns = np.divmod(chosen, len(multipliers))
        by_column, places = self._design.by_column(columns)
        is_softmax = self._loss.is_softmax
        return Columns(
            *by_column,
            places,
            outputs,
            multipliers[columns],
            ridge[columns],
            self._bends * self._weights if is_softmax else self._bends,
            self._bends if is_softmax else NOTHING,
        )

    @cached_property
    def _by_row(self) -> Vector:
        """Return each row's weighted curvature, as a mean over the outputs."""
        bends = self._bends
        if self._loss.is_softmax:
            untied = np.maximum(1 - np.einsum("ij,ij->j", bends, bends), 1e-12)
            return np.asarray(untied * self._weights / len(bends))
        return np.asarray(bends[0] if len(bends) == 1 else bends.mean(axis=0))

    def _prominence(self, squares: Vector) -> Vector:
        assert isinstance(self._design, DenseDesign)
        return self._design.prominence(squares)

    def _drawn(self, draw: tuple[Vector, float] | None) -> tuple[Indices, Vector | float]:
        """Return rows, and for each 1 / its chance."""
        if draw is None:
            return np.arange(self._design.n_rows), 1.0
        curvatures, prominence, least = self._by_row, self._prominence(draw[0]), draw[1]
        picks = np.empty(len(curvatures), np.int64)
        picks = picks[: _draw(curvatures, prominence, least, self._first_row % 2**32, picks)]
        return picks, np.maximum(least / (curvatures[picks] * prominence[picks]), 1.0)

    def _softmax_gram(self, chosen: Indices, picks: Indices, weights: Vector) -> Matrix:
        """Sum w (diag(p) - p p') kron z z' over the picked rows."""
        design = self._design
        outputs, columns = np.divmod(chosen, design.n_columns + 1)
        distinct, places = np.unique(columns, return_inverse=True)
        chunk = max(256, 2**17 // len(chosen))

        def add_up(shard: slice) -> Matrix:
            tied = np.zeros((len(chosen),) * 2)
            for first in range(shard.start, shard.stop, chunk):
                part = slice(first, min(first + chunk, shard.stop))
                rows = design.explicit(picks[part])[:, distinct]
                rows = (rows if isinstance(rows, np.ndarray) else rows.toarray()).T
                rows = np.multiply(rows, np.sqrt(weights[part]), order="C")
                spread = rows[places]
                spread *= self._bends.take(picks[part], axis=1)[outputs]
                tied -= spread @ spread.T
            return tied

        work = design.gram_nanoseconds(len(picks), len(chosen))
        matrix = added(over_shards(add_up, len(picks), work, len(chosen) ** 2))
        starts = np.searchsorted(outputs, np.arange(len(self._bends) + 1)).tolist()
        for bends, start, stop in zip(self._bends, starts, starts[1:], strict=False):
            own = columns[start:stop]
            block = design.gram(weights * bends[picks], picks, own[own < design.n_columns])
            matrix[start:stop, start:stop] += block[: len(own), : len(own)]
        return matrix


@kernel
def _draw(
    curvatures: Vector, prominence: Vector, least: float, first_row: int, picks: Indices
) -> int:
    count = 0
    for row in range(len(picks)):
        # Multiples of the golden ratio spread evenly, and follow no period in the rows.
        draw = ((first_row + row) * 2654435769 & 0xFFFFFFFF) * 2.0**-32
        picks[count] = row
        count += curvatures[row] * prominence[row] > least * draw
    return count
