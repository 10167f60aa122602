"""The Hessian of a linear model's objective, in whichever form an optimizer can afford."""

from functools import cached_property

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.learners.linear.design import DenseDesign, Design, SparseDesign, added, over_shards
from tercet.learners.linear.row_losses import NOTHING, RowLoss
from tercet.optimizers.base import Columns, Offer, Preconditioner
from tercet.optimizers.newton import inverse_of

# What an iteration costs in Python, beside its sweep.
_ITERATION_NANOSECONDS = 50_000
_MOST_PARAMETERS = 4000
# Beyond the cost of this many iterations, conjugate gradients solve sooner than the matrix does.
_MOST_EXACT_COST = 100
# The diagonal takes one sweep. It counts as more, since a fresh one gains little on a stale one.
_DIAGONAL_COST = 16.0


class LinearHessian:
    """M Z' C Z M + diag(ridge), for centred rows Z, the loss's curvatures C and multipliers M."""

    def __init__(self, design: Design, loss: RowLoss, multipliers: Vector, ridge: Vector) -> None:
        self._design, self._loss = design, loss.quadratic()
        self._multipliers, self._ridge = multipliers, ridge
        self._weights, self.bends = self._loss.fused.weights, self._loss.fused.bends
        self._n_outputs, self._size = len(self.bends), len(self.bends) * len(multipliers)
        # A user's loss of several scores gives only the diagonal of each row's Hessian.
        self._is_known = self._n_outputs == 1 or loss.is_softmax

    @property
    def is_cheap(self) -> bool:
        """Say whether the exact matrix costs about an iteration or less."""
        return self._design.n_rows < 1000 and self._is_affordable(self._design.n_rows, 1.5)

    def times(self, vector: Vector) -> Vector:
        parameters = vector.reshape(self._n_outputs, -1)
        product = self._design.sweep(parameters * self._multipliers, self._loss)[1]
        return (product * self._multipliers + self._ridge * parameters).ravel()

    def inverse(self) -> Preconditioner | None:
        if not self._is_affordable(self._design.n_rows, _MOST_EXACT_COST):
            return None
        return inverse_of(self.gauged(self.matrix()))

    def rough_inverse(self) -> Preconditioner:
        """Invert the diagonal, once the columns are centred under the rows' curvatures."""
        curvatures = self._row_curvatures
        means, squares = self._design.moments(curvatures)
        multipliers, ridge = self._multipliers, self._ridge
        corner = curvatures.sum() * multipliers[-1] ** 2 + ridge[-1] or 1.0
        shifts = np.append(means * multipliers[:-1] * (multipliers[-1] / corner), 0.0)
        diagonal = np.append(squares * multipliers[:-1] ** 2, corner)
        diagonal = np.maximum(diagonal - shifts**2 * corner, 1e-12 * diagonal)
        diagonal[:-1] += ridge[:-1]
        reciprocals = 1 / np.where(diagonal > 0, diagonal, 1.0)

        def solve(vector: Vector) -> Vector:
            parts = vector.reshape(self._n_outputs, -1)
            solved = (parts - parts[:, -1:] * shifts) * reciprocals
            solved[:, -1] -= solved @ shifts
            return np.asarray(solved.ravel())

        return solve

    def offer(self, budget: float) -> tuple[Offer, float]:
        """Return the best inverse that costs no more than so many iterations, and its cost.

        That is the whole matrix, or one matrix that serves each output, or else the diagonal.
        """
        design, width = self._design, len(self._multipliers)
        sizes = [self._size, width][not self._is_known : min(self._n_outputs, 2)]
        for size in sizes:
            # As many rows as a part of the budget pays for, within the bounds of a fair sample.
            per_row = self._building(1, size) - self._building(0, size)
            n_picks = int(budget * min(0.4 * self._iteration / per_row, max(8 * width, 250)))
            n_picks = max(n_picks, 6 * width)
            if not isinstance(design, DenseDesign) or design.n_rows < 1.5 * n_picks:
                n_picks = design.n_rows
            cost = self._building(n_picks, size) / self._iteration
            if size > _MOST_PARAMETERS or cost > budget:
                continue
            picks, gains = self._sample(n_picks)
            if is_whole := size == self._size:
                matrix = self.gauged(self.matrix(None, picks, gains))
            else:
                gram = design.gram(self._row_curvatures[picks] * gains, picks)
                matrix = self._scaled(gram, slice(None))
            if n_picks < design.n_rows:  # it may lack the one row that tells two columns apart
                matrix.reshape(-1)[:: size + 1] *= 1 + 0.03 / design.n_rows
            return Offer(
                inverse_of(matrix) if is_whole else _for_each_output(matrix), is_whole
            ), cost
        return Offer(self.rough_inverse(), False), _DIAGONAL_COST

    def _sample(self, n_picks: int) -> tuple[Indices, Vector | float]:
        """Take rows by chance, in proportion to their part in the Hessian, and 1 / chance."""
        design = self._design
        if n_picks >= design.n_rows or not isinstance(design, DenseDesign):
            return np.arange(design.n_rows), 1.0
        curvatures, prominence = self._row_curvatures, design.prominence
        least, picks = float(curvatures @ prominence) / n_picks, np.empty(len(curvatures), np.int64)
        picks = picks[: _draw(curvatures, prominence, least, picks)]
        return picks, np.maximum(least / (curvatures[picks] * prominence[picks]), 1.0)

    def restricted(self, chosen: Indices) -> Matrix | Columns:
        design = self._design
        if isinstance(design, SparseDesign):
            n_entries = design.counts[chosen].sum() if self._n_outputs == 1 else 0
            is_small = (
                len(chosen) ** 2 <= max(n_entries, 100**2 * (self._n_outputs == 1))
                and len(chosen) <= _MOST_PARAMETERS
            )
        else:
            is_small = len(chosen) <= min(_MOST_PARAMETERS, 4 * design.n_rows * self._n_outputs)
        if is_small and self._is_known:
            return self.matrix(chosen)
        outputs, columns = np.divmod(chosen, len(self._multipliers))
        by_column, places = design.by_column(columns)
        is_softmax = self._loss.is_softmax
        return Columns(
            *by_column,
            places,
            outputs,
            self._multipliers[columns],
            self._ridge[columns],
            self.bends * self._weights if is_softmax else self.bends,
            self.bends if is_softmax else NOTHING,
        )

    def matrix(
        self,
        chosen: Indices | None = None,
        picks: Indices | None = None,
        gains: Vector | float = 1.0,
    ) -> Matrix:
        """Write out the part for the chosen parameters, from all rows or from a sample."""
        design, width = self._design, len(self._multipliers)
        picks = np.arange(design.n_rows) if picks is None else picks
        if chosen is None and self._n_outputs == 1:
            return self._scaled(design.gram(self.bends[0][picks] * gains, picks), slice(None))
        chosen = np.arange(self._size) if chosen is None else chosen
        columns = chosen % width
        if self._loss.is_softmax:
            matrix = self._softmax_gram(chosen, picks, self._weights[picks] * gains)
        else:
            own = columns[columns < width - 1]
            matrix = design.gram(self.bends[0][picks] * gains, picks, own)
            matrix = np.ascontiguousarray(matrix[: len(columns), : len(columns)])
        return self._scaled(matrix, columns)

    def _scaled(self, matrix: Matrix, columns: Indices | slice) -> Matrix:
        multipliers = self._multipliers[columns]
        matrix *= multipliers
        matrix *= multipliers[:, None]
        matrix.reshape(-1)[:: len(matrix) + 1] += self._ridge[columns]
        return matrix

    def _softmax_gram(self, chosen: Indices, picks: Indices, weights: Vector) -> Matrix:
        """Sum w (diag(p) - p p') kron z z' over the picked rows."""
        outputs, columns = np.divmod(chosen, len(self._multipliers))
        distinct, places = np.unique(columns, return_inverse=True)
        chunk = max(256, 2**17 // len(chosen))

        def add_up(shard: slice) -> Matrix:
            tied = np.zeros((len(chosen),) * 2)
            for first in range(shard.start, shard.stop, chunk):
                part = slice(first, min(first + chunk, shard.stop))
                rows = self._design.explicit(picks[part])[:, distinct]
                rows = (rows if isinstance(rows, np.ndarray) else rows.toarray()).T
                rows = np.multiply(rows, np.sqrt(weights[part]), order="C")
                spread = rows[places]
                spread *= self.bends.take(picks[part], axis=1)[outputs]
                tied -= spread @ spread.T
            return tied

        work = self._design.gram_nanoseconds(len(picks), len(chosen))
        matrix = added(over_shards(add_up, len(picks), work, len(chosen) ** 2))
        starts = np.searchsorted(outputs, np.arange(self._n_outputs + 1)).tolist()
        for bends, start, stop in zip(self.bends, starts, starts[1:], strict=False):
            own = columns[start:stop]
            block = self._design.gram(
                weights * bends[picks], picks, own[own < len(self._ridge) - 1]
            )
            matrix[start:stop, start:stop] += block[: len(own), : len(own)]
        return matrix

    def gauged(self, matrix: Matrix) -> Matrix:
        """Give curvature to adding the same to every class's score, which changes nothing."""
        if self._loss.is_softmax:
            blocks = matrix.reshape(self._n_outputs, -1, self._n_outputs, len(self._multipliers))
            at = np.arange(len(self._multipliers))
            blocks[:, at, :, at] += matrix.diagonal().mean() / self._n_outputs
        return matrix

    @cached_property
    def _row_curvatures(self) -> Vector:
        """Return each row's weighted curvature, as a mean over the outputs."""
        bends = self.bends
        if self._loss.is_softmax:
            untied = np.maximum(1 - np.einsum("ij,ij->j", bends, bends), 1e-12)
            return np.asarray(untied * self._weights / len(bends))
        curvatures: Vector = bends[0] if len(bends) == 1 else bends.mean(axis=0)
        return curvatures if curvatures[:64].any() or curvatures.any() else 1e-3 * self._weights

    @property
    def _iteration(self) -> float:
        sweep = self._design.sweep_nanoseconds(self._n_outputs)
        return sweep + _ITERATION_NANOSECONDS + 15 * self._size

    def _building(self, n_rows: int, size: int) -> float:
        """Return the nanoseconds to write out and factor a matrix for so many parameters."""
        factoring = 0.012 * size**3 + 4 * size**2
        if size == len(self._multipliers):
            return factoring + self._design.gram_nanoseconds(n_rows, size)
        return factoring + n_rows * size * (1.5 + 0.015 * size)

    def _is_affordable(self, n_rows: int, n_iterations: float) -> bool:
        return (
            self._is_known
            and self._size <= _MOST_PARAMETERS
            and self._building(n_rows, self._size) <= n_iterations * self._iteration
        )


def _for_each_output(matrix: Matrix) -> Preconditioner:
    inverse = inverse_of(matrix)
    return lambda vector: inverse(vector.reshape(-1, len(matrix)).T).T.ravel()


@kernel
def _draw(curvatures: Vector, prominence: Vector, least: float, picks: Indices) -> int:
    count = 0
    for row in range(len(picks)):
        # Multiples of the golden ratio spread evenly, and follow no period in the rows.
        draw = (row * 2654435769 & 0xFFFFFFFF) * 2.0**-32
        picks[count] = row
        count += curvatures[row] * prominence[row] > least * draw
    return count
