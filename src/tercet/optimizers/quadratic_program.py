"""The optimizer of support vector machines, which solves the dual problem."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tercet import objectives
from tercet.core.arrays import Vector, kernel_array
from tercet.core.errors import ParameterError
from tercet.objectives.base import Objective
from tercet.objectives.penalties import split_penalties
from tercet.optimizers.base import Outcome, check_limits
from tercet.optimizers.decomposition import Decomposition
from tercet.optimizers.dual import Dual, Gram
from tercet.optimizers.linear_dual import LinearDual

_LOSSES = ("Hinge", "SquaredHinge", "EpsilonInsensitive", "AbsoluteError", "Quantile")
# A polynomial kernel on unscaled columns can need more steps than anybody would wait for.
_MOST_STEPS = 50_000_000


@dataclass(frozen=True)
class QuadraticProgram:
    """Solves the dual of a piecewise linear loss, or of the squared hinge, plus `L2`.

    With a kernel, an iteration moves one pair of coefficients, and `tol` bounds how far any
    row may break the optimality conditions. For a linear model, an iteration is a Newton step or a
    sweep over the rows, and `tol` bounds the duality gap as a share of the objective.

    >>> from tercet.objectives import L2, Hinge
    >>> X, y = np.array([[1.0], [3.0], [7.0]]), np.array([0.0, 1.0, 1.0])
    >>> outcome = QuadraticProgram().minimize_linear(Hinge() + L2(0.01), X, y)
    >>> outcome.solution.round(3).tolist()
    [1.0, -2.0]
    """

    max_iter: int | None = None
    tol: float = 1e-5
    shrinking: bool = True

    def __post_init__(self) -> None:
        check_limits(1 if self.max_iter is None else self.max_iter, self.tol)

    @staticmethod
    def takes(objective: Objective) -> bool:
        """Say whether the objective has a dual of this form."""
        l1, l2, others = split_penalties(objective)
        is_known = any(type(objective.loss) is getattr(objectives, name) for name in _LOSSES)
        return is_known and l2 > 0 and not (l1 or others)

    def minimize_dual(self, dual: Dual, gram: Gram, start: Vector | None = None) -> Outcome:
        """Return each row's coefficient, then the intercept. Their sum stays that of `start`."""
        most_steps = self.max_iter or _MOST_STEPS + 1000 * len(dual.targets)
        return Decomposition(dual, gram, start).run(self.tol, most_steps, self.shrinking)

    def minimize_linear(
        self,
        objective: Objective,
        X: Any,
        y: Vector,
        weights: Vector | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
    ) -> Outcome:
        """Return the coefficient of each column of X (dense or CSR), then the intercept.

        The intercept is free, or else penalized as if it were a column of `intercept_scaling`.
        """
        if not self.takes(objective):
            raise ParameterError(
                f"QuadraticProgram takes one of {', '.join(_LOSSES)}, plus L2 of a strength "
                f"above 0; got {objective!r}."
            )
        weights = np.ones(len(y)) if weights is None else weights
        _, strength, _ = split_penalties(objective)
        if not weights.all():
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
        dual = dual_of(objective.loss, y, weights / (weights.sum() * strength))
        penalty = 0.0 if intercept_scaling is None else intercept_scaling**-2.0
        is_squared = isinstance(objective.loss, objectives.SquaredHinge)
        search = LinearDual(X, dual, penalty if fit_intercept else math.inf, is_squared)
        outcome = search.run(self.tol, self.max_iter)
        return replace(outcome, history=outcome.history * strength)


def dual_of(loss: objectives.Loss, y: Vector, costs: Vector) -> Dual:
    """Return the dual of sum_i costs_i loss(y_i, score_i) + |w|^2 / 2. Two classes are 0 and 1."""
    if isinstance(loss, objectives.Hinge | objectives.SquaredHinge):
        upper = costs * y
        return Dual(2.0 * y - 1.0, upper - costs, upper)
    if isinstance(loss, objectives.Quantile):
        return Dual(kernel_array(y), (loss.quantile - 1) * costs, loss.quantile * costs)
    return Dual(kernel_array(y), -costs, costs, float(getattr(loss, "epsilon", 0.0)))
