"""The Hessian of a linear model's objective, in whichever form an optimizer can afford."""

import functools
from functools import cached_property

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.learners.linear.design import Design, SparseDesign, added, over_shards
from tercet.learners.linear.row_losses import NOTHING, RowLoss
from tercet.optimizers.base import Columns, Preconditioner
from tercet.optimizers.newton import inverse_of

# A matrix is worth building if it costs fewer sweeps than this, the number that it usually saves.
_SWEEPS_SAVED = 60
# What an iteration costs in Python, beside its sweep.
ITERATION_NANOSECONDS = 50_000
_MOST_PARAMETERS = 4000


class LinearHessian:
    """M Z' C Z M + diag(ridge), for centred rows Z, the loss's curvatures C and multipliers M."""

    def __init__(self, design: Design, loss: RowLoss, multipliers: Vector, ridge: Vector) -> None:
        self._design, self._loss = design, loss.quadratic()
        self._multipliers, self._ridge = multipliers, ridge
        self._weights, self.bends = self._loss.fused.weights, self._loss.fused.bends
        self._n_outputs, self._size = len(self.bends), len(self.bends) * len(multipliers)

    @property
    def is_cheap(self) -> bool:
        """Say whether the exact matrix costs about an iteration or less."""
        return self._design.n_rows < 1000 and self._is_affordable(self._design.n_rows, 1.5)

    def times(self, vector: Vector) -> Vector:
        parameters = vector.reshape(self._n_outputs, -1)
        product = self._design.sweep(parameters * self._multipliers, self._loss)[1]
        return (product * self._multipliers + self._ridge * parameters).ravel()

    def inverse(self) -> Preconditioner | None:
        if not self._is_affordable(self._design.n_rows, 5 * _SWEEPS_SAVED):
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
            return solved.ravel()

        return solve

    def sampled_inverse(self) -> tuple[Preconditioner, float]:
        """Return the best inverse that is worth its cost, and that cost in iterations."""
        design = self._design
        n_picks = min(design.n_rows, max(2000, 40 * design.n_columns))
        n_picks = design.n_rows if design.n_rows < 2 * n_picks else n_picks
        if not self._is_affordable(n_picks, _SWEEPS_SAVED):
            return self.rough_inverse(), 1.0
        matrix = self.matrix(n_picks=n_picks)
        if n_picks < design.n_rows:
            # The sample may miss a rare column, or the few large values of a heavy-tailed one.
            diagonal = matrix.reshape(-1)[:: self._size + 1].reshape(self._n_outputs, -1)
            typical = np.append(design.spread.squares, 1.0) * self._multipliers**2
            typical *= self._row_curvatures.sum()
            diagonal += typical / n_picks + np.maximum(0.01 * typical - diagonal, 0)
        return inverse_of(self.gauged(matrix)), self._cost(n_picks)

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
        if is_small and (self._n_outputs == 1 or self._loss.is_softmax):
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

    def matrix(self, chosen: Indices | None = None, n_picks: int | None = None) -> Matrix:
        """Write out the part for the chosen parameters, from all rows or about `n_picks`."""
        design, width = self._design, len(self._multipliers)
        if n_picks is not None and n_picks < design.n_rows:
            # A row is taken with a chance in proportion to its curvature, and stands for the rest.
            curvatures = self._row_curvatures[: design.n_rows]
            least = curvatures.sum() / n_picks
            picks = np.flatnonzero(curvatures > least * _even_draws(design.n_rows))
            gains = np.maximum(least / curvatures[picks], 1.0)
        else:
            picks, gains = np.arange(design.n_rows), np.ones(1)
        columns = np.arange(self._size) % width if chosen is None else chosen % width
        if self._loss.is_softmax:
            every = np.arange(self._size) if chosen is None else chosen
            matrix = self._softmax_gram(every, picks, self._weights[picks] * gains)
        else:
            own = None if chosen is None else columns[columns < width - 1]
            matrix = design.gram(self.bends[0][picks] * gains, picks, own)
            matrix = np.ascontiguousarray(matrix[: len(columns), : len(columns)])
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
            tied, own = np.zeros((len(chosen),) * 2), np.zeros((len(chosen), len(distinct)))
            for first in range(shard.start, shard.stop, chunk):
                part = slice(first, min(first + chunk, shard.stop))
                rows = self._design.explicit(picks[part])[:, distinct]
                rows = (rows if isinstance(rows, np.ndarray) else rows.toarray()).T
                rows = np.multiply(rows, np.sqrt(weights[part]), order="C")
                spread = rows[places]
                spread *= self.bends.take(picks[part], axis=1)[outputs]
                tied -= spread @ spread.T
                own += spread @ rows.T
            tied += own[:, places] * (outputs[:, None] == outputs)
            return tied

        work = self._design.gram_nanoseconds(len(picks), len(chosen))
        return added(over_shards(add_up, len(picks), work, len(chosen) ** 2))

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
        return curvatures if curvatures.any() else 1e-3 * self._weights

    def _cost(self, n_rows: int) -> float:
        design = self._design
        if self._n_outputs == 1:
            building = design.gram_nanoseconds(n_rows, self._size)
        else:
            building = n_rows * self._size * (1.5 + 0.015 * self._size)
        iteration = design.sweep_nanoseconds(self._n_outputs) + ITERATION_NANOSECONDS
        return (building + 0.012 * self._size**3 + 4 * self._size**2) / iteration

    def _is_affordable(self, n_rows: int, n_iterations: float) -> bool:
        is_known = self._n_outputs == 1 or self._loss.is_softmax
        return is_known and self._size <= _MOST_PARAMETERS and self._cost(n_rows) <= n_iterations


@functools.lru_cache(maxsize=1)
def _even_draws(count: int) -> Vector:
    """Return numbers in [0, 1) that fall into step with no period in the rows."""
    turns = np.arange(count, dtype=np.uint32) * np.uint32(2654435769)  # 2^32 / the golden ratio
    return turns * 2.0**-32
