"""The Hessian of a linear model's objective, in whichever form an optimizer can afford."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.sharded import Call, Sharded
from tercet.learners.linear.curvature import Curvature
from tercet.learners.linear.design import SparseDesign
from tercet.learners.linear.examples import Examples
from tercet.optimizers import Newton, QuasiNewton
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
    """M (the parts' `Curvature`) M + diag(ridge), for the multipliers M."""

    def __init__(
        self,
        examples: Examples,
        parts: Sharded[Curvature],
        multipliers: Vector,
        ridge: Vector,
        is_softmax: bool,
        known: Mapping[Callable[..., Any], Any],
    ) -> None:
        self._known = known  # the sums that `foreseen` asked for
        self._examples, self._parts, self._is_softmax = examples, parts, is_softmax
        self._multipliers, self._ridge = multipliers, ridge
        self._n_outputs, self._size = examples.n_outputs, examples.n_outputs * len(multipliers)
        # A user's loss of several scores gives only the diagonal of each row's Hessian.
        self._is_known = self._n_outputs == 1 or is_softmax

    @property
    def is_cheap(self) -> bool:
        """Say whether the exact matrix costs about an iteration or less."""
        return self._examples.n_rows < 1000 and self._is_affordable(1.5)

    def foreseen(self, optimizer: Any) -> Call[Any] | None:
        """Return the sum that an optimizer is likely to want after each sweep."""
        if type(optimizer) is Newton and self._is_affordable(_MOST_EXACT_COST):
            return Call(Curvature.matrix, (None, None))
        if type(optimizer) is QuasiNewton and self._examples.is_dense:
            return Call(Curvature.influence, (self._examples.spread.squares,))
        return None

    def times(self, vector: Vector) -> Vector:
        parameters = vector.reshape(self._n_outputs, -1)
        product = self._parts.sum(Curvature.times, parameters * self._multipliers)
        return (product * self._multipliers + self._ridge * parameters).ravel()

    def inverse(self) -> Preconditioner | None:
        if not self._is_affordable(_MOST_EXACT_COST):
            return None
        return inverse_of(self.gauged(self.matrix()))

    def rough_inverse(self) -> Preconditioner:
        """Invert the diagonal, once the columns are centred under the rows' curvatures."""
        total, (means, squares) = self._parts.sum(Curvature.diagonal)
        multipliers, ridge = self._multipliers, self._ridge
        corner = total * multipliers[-1] ** 2 + ridge[-1] or 1.0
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
        examples, width = self._examples, len(self._multipliers)
        sizes = [self._size, width][not self._is_known : min(self._n_outputs, 2)]
        for size in sizes:
            # As many rows as a part of the budget pays for, within the bounds of a fair sample.
            per_row = self._building(1, size) - self._building(0, size)
            n_picks = int(budget * min(0.4 * self._iteration / per_row, max(8 * width, 250)))
            n_picks = max(n_picks, 6 * width)
            if not examples.is_dense or examples.n_rows < 1.5 * n_picks:
                n_picks = examples.n_rows
            cost = self._building(n_picks, size) / self._iteration
            if size > _MOST_PARAMETERS or cost > budget:
                continue
            draw = None
            if n_picks < examples.n_rows:
                squares = examples.spread.squares
                if (influence := self._known.get(Curvature.influence)) is None:
                    influence = self._parts.sum(Curvature.influence, squares)
                draw = squares, influence / n_picks
            if is_whole := size == self._size:
                matrix = self.gauged(self.matrix(None, draw))
            else:
                matrix = self._scaled(self._parts.sum(Curvature.mean_matrix, draw), slice(None))
            if draw:  # it may lack the one row that tells two columns apart
                matrix.reshape(-1)[:: size + 1] *= 1 + 0.03 / examples.n_rows
            inverse = inverse_of(matrix) if is_whole else _for_each_output(matrix)
            return Offer(inverse, is_whole), cost
        return Offer(self.rough_inverse(), False), _DIAGONAL_COST

    def restricted(self, chosen: Indices) -> Matrix | Columns:
        if self._is_known and len(chosen) <= _MOST_PARAMETERS and self._repays_matrix(chosen):
            return self.matrix(chosen)
        self._examples.whole(
            f"CoordinateDescent on {len(chosen):,} coefficients at once",
            "Strengthen the penalty, or give ProximalGradient() to LinearClassifier or "
            "LinearRegressor.",
        )
        return self._parts.sum(Curvature.columns, chosen, self._multipliers, self._ridge)

    def matrix(
        self, chosen: Indices | None = None, draw: tuple[Vector, float] | None = None
    ) -> Matrix:
        """Write out the part for the chosen parameters, from all rows or from a sample."""
        matrix = self._known.get(Curvature.matrix) if chosen is None and draw is None else None
        if matrix is None:
            matrix = self._parts.sum(Curvature.matrix, chosen, draw)
        if chosen is None and self._n_outputs == 1:
            return self._scaled(matrix, slice(None))
        chosen = np.arange(self._size) if chosen is None else chosen
        return self._scaled(matrix, chosen % len(self._multipliers))

    def gauged(self, matrix: Matrix) -> Matrix:
        """Give curvature to adding the same to every class's score, which changes nothing."""
        if self._is_softmax:
            blocks = matrix.reshape(self._n_outputs, -1, self._n_outputs, len(self._multipliers))
            at = np.arange(len(self._multipliers))
            blocks[:, at, :, at] += matrix.diagonal().mean() / self._n_outputs
        return matrix

    def _repays_matrix(self, chosen: Indices) -> bool:
        if (here := self._examples.here) is None:  # a matrix is a sum, and columns are not
            return True
        if not isinstance(design := here.design, SparseDesign):
            return len(chosen) <= 4 * design.n_rows * self._n_outputs
        return self._n_outputs == 1 and len(chosen) ** 2 <= max(design.counts[chosen].sum(), 100**2)

    def _scaled(self, matrix: Matrix, columns: Indices | slice) -> Matrix:
        multipliers = self._multipliers[columns]
        matrix = matrix * multipliers
        matrix *= multipliers[:, None]
        matrix.reshape(-1)[:: len(matrix) + 1] += self._ridge[columns]
        return matrix

    @property
    def _iteration(self) -> float:
        sweep = self._examples.sweep_nanoseconds(self._n_outputs)
        return sweep + _ITERATION_NANOSECONDS + 15 * self._size

    def _building(self, n_rows: int, size: int) -> float:
        """Return the nanoseconds to write out and factor a matrix for so many parameters."""
        factoring = 0.012 * size**3 + 4 * size**2
        if size == len(self._multipliers):
            return factoring + self._examples.gram_nanoseconds(n_rows, size)
        return factoring + n_rows * size * (1.5 + 0.015 * size)

    def _is_affordable(self, n_iterations: float) -> bool:
        return (
            self._is_known
            and self._size <= _MOST_PARAMETERS
            and self._building(self._examples.n_rows, self._size) <= n_iterations * self._iteration
        )


def _for_each_output(matrix: Matrix) -> Preconditioner:
    inverse = inverse_of(matrix)
    return lambda vector: inverse(vector.reshape(-1, len(matrix)).T).T.ravel()
