"""An objective on rows as a problem for the optimizers, in units that suit them all."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.learners.linear.curvature import PartLoss
from tercet.learners.linear.examples import Examples
from tercet.learners.linear.hessian import LinearHessian
from tercet.learners.linear.row_losses import is_softmax
from tercet.objectives import AbsoluteError, EpsilonInsensitive, Huber, Quantile, SquaredError
from tercet.objectives.base import Kinks, Loss, Objective, Penalty, link_of
from tercet.objectives.penalties import NonNegative, split_penalties
from tercet.optimizers.base import Corners, Offer, Proximable
from tercet.optimizers.line_search import best_constant
from tercet.representations.hyperplane import Hyperplane

_OF_RESIDUALS = (SquaredError, AbsoluteError, Huber, Quantile, EpsilonInsensitive)
# A preconditioner is stale once the rows' curvatures have changed by this share.
_STALE = 0.2


class LinearProblem:
    """The smooth part of the objective, as a function of standardized coefficients.

    The parameters are (outputs, columns + 1), flattened. Each column is centred and scaled, and so
    are the scores and the value, which lets one tolerance or learning rate serve all data.
    """

    def __init__(self, examples: Examples, objective: Objective, optimizer: Any = None) -> None:
        self.examples = examples = examples.centered()
        intercept, n_outputs, loss = examples.intercept, examples.n_outputs, objective.loss
        self.n_rows, self.n_outputs = examples.n_rows, n_outputs
        self.is_quadratic = type(loss) is SquaredError
        (y, shares), constant = examples.targets(), np.zeros(n_outputs)
        if intercept.is_free:
            constant = best_constant(loss, y, shares, n_outputs)
        self._offset = 0.0
        if type(loss) in _OF_RESIDUALS:  # a target that is far from 0 keeps its digits
            y, self._offset, constant = y - constant[0], constant[0], np.zeros(1)
        score_unit, self.value_unit = _units(loss, y, shares, constant[0])
        self._score_unit, self._loss = score_unit, loss
        self._parts = examples.parts.view(PartLoss, loss, self._offset, self.value_unit, n_outputs)

        l1, l2, others = split_penalties(objective)
        self._smooth = [part for part in others if hasattr(part, "gradient")]
        self._cornered = [part for part in others if part not in (*self._smooth, NonNegative())]
        squares = np.append(examples.spread.squares, float(intercept.is_fitted))
        exposure = np.ones_like(squares)
        exposure[-1] = 1 / intercept.scaling if intercept.scaling else 0.0
        ridge = l2 / self.value_unit * exposure**2
        sizes = np.sqrt(squares / score_unit**2 + ridge)
        if self._cornered:  # its proximal step takes one length for all coefficients
            sizes[:-1] = sizes[:-1].max()
        # A constant column, and an intercept that is not wanted, stay at 0.
        self.multipliers = np.divide(1, sizes, out=np.zeros_like(sizes), where=squares > 0)
        self._ridge = ridge * self.multipliers**2
        rising = np.tile(l1 / self.value_unit * exposure * self.multipliers, n_outputs)
        self.corners = Corners(rising, rising)
        if NonNegative() in others:
            self.corners = Corners(rising, np.where(np.tile(exposure, n_outputs), np.inf, 0.0))
        self.start = np.zeros(len(rising))
        self.start[len(squares) - 1 :: len(squares)] = constant * sizes[-1]
        self._evaluated: Vector | None = None
        self._offer: Offer | None = None
        self._bends_then, self._n_offers = np.empty(0), 0
        self._paid_at = self._expires_at = 0.0
        self._ahead = None if examples.here else self.hessian(self.start).foreseen(optimizer)

    def value_and_gradient(
        self, parameters: Vector, rows: Indices | None = None
    ) -> tuple[float, Vector]:
        standard = parameters.reshape(self.n_outputs, -1)
        coefficients = standard * self.multipliers
        if rows is None:
            is_watched = self._n_offers > 0 or self._evaluated is None  # by `preconditioner`
            stride = (1 + self.n_rows // 2048 | 1) * is_watched
            sums = self._parts.sum(PartLoss.sweep, coefficients, stride, self._ahead)
            value, gradient, self._bends, foreseen = sums
            self._known = {self._ahead.function: foreseen} if self._ahead else {}
            self._evaluated, self._coefficients = parameters, coefficients
        else:
            self.examples.whole("A mini-batch", "Leave batch_size at None.")
            value, gradient = self._parts.sum(PartLoss.estimate, coefficients, rows)
        for penalty in self._smooth:
            slopes: Any = self._as_given(coefficients)
            value += penalty.value(slopes) / self.value_unit
            gradient[:, :-1] += penalty.gradient(slopes) / self.value_unit
        shrinkage = self._ridge * standard
        value += float(shrinkage.ravel() @ parameters) / 2
        shrinkage += gradient * self.multipliers
        return value, shrinkage.ravel()

    def hessian(self, parameters: Vector) -> LinearHessian:
        if parameters is self._evaluated:
            coefficients, known = self._coefficients, self._known
        else:
            coefficients, known = parameters.reshape(self.n_outputs, -1) * self.multipliers, {}
        parts = self._parts.view(PartLoss.curvature, coefficients)
        is_tied = is_softmax(self._loss, self.n_outputs)
        return LinearHessian(self.examples, parts, self.multipliers, self._ridge, is_tied, known)

    def preconditioner(self, parameters: Vector) -> Offer:
        """Return the last one again, until it has both gone stale and paid for itself.

        Easy problems are done before a costly one would pay. So none may cost more than half the
        iterations so far, or a few at first.
        """
        self._n_offers += 1
        count, last = self._n_offers, self._offer
        may_improve = last is None or (
            count >= 32 and count & (count - 1) == 0 and not last.is_close
        )
        if last and not may_improve and (count < self._paid_at or self.is_quadratic):
            return last
        if parameters is not self._evaluated or not self._bends:
            self.value_and_gradient(parameters)
        hessian, bends = self.hessian(parameters), np.concatenate(self._bends, axis=1)
        # A change in the few rows that have some rare column shows only in slow progress.
        is_due = may_improve or hessian.is_cheap or count >= self._expires_at
        if last and not is_due and np.abs(bends - self._bends_then).sum() <= _STALE * bends.sum():
            return last
        self._offer, cost = hessian.offer(max(count / 2, 8))
        self._bends_then, self._paid_at = bends, count + cost / 4
        self._expires_at = count + 6 + 2 * cost
        return self._offer

    @property
    def penalty(self) -> Proximable:
        """Return the part of the objective that is not smooth."""
        return _Rescaled(self, self._cornered[0]) if self._cornered else self.corners

    def pieces(self) -> tuple[Any, Kinks]:
        """Write out a piecewise-linear loss, and the design whose product gives its scores."""
        rows, y, _ = self.examples.whole("LinearProgram")
        low, high, below, above = self._loss.kinks(y - self._offset)  # type: ignore[attr-defined]
        unit, design = self._score_unit, rows.explicit()
        weights = rows.shares[: self.n_rows] / self.value_unit * unit
        kinks = Kinks(low / unit, high / unit, below * weights, above * weights)
        return design * (self.multipliers / unit), kinks

    def hyperplane(self, parameters: Vector) -> Hyperplane:
        coefficients = parameters.reshape(self.n_outputs, -1) * self.multipliers
        intercepts = coefficients[:, -1] + self._offset
        return self.examples.hyperplane(coefficients[:, :-1], intercepts)

    def parameters_of(self, plane: Hyperplane) -> Vector:
        at_center = plane.scores(self.examples.center[None])[0] - self._offset
        coefficients = np.column_stack([plane.coefficients, at_center])
        where = self.multipliers > 0
        parameters = np.divide(
            coefficients, self.multipliers, 0 * coefficients, where=where
        ).ravel()
        return np.where((parameters < 0) & np.isinf(self.corners.falling), 0.0, parameters)

    def _as_given(self, coefficients: Matrix) -> Array:
        return coefficients[0, :-1] if self.n_outputs == 1 else coefficients[:, :-1]


@dataclass(frozen=True)
class _Rescaled:
    """A user's penalty on coefficients, as one on a problem's parameters."""

    problem: LinearProblem
    penalty: Penalty

    def value(self, parameters: Vector) -> float:
        problem = self.problem
        coefficients = parameters.reshape(problem.n_outputs, -1) * problem.multipliers
        return self.penalty.value(problem._as_given(coefficients)) / problem.value_unit

    def proximal(self, parameters: Vector, step: float) -> Vector:
        problem, moved = self.problem, parameters.reshape(self.problem.n_outputs, -1).copy()
        factor = problem.multipliers[:-1].max() or 1.0
        slopes, step = problem._as_given(moved) * factor, step * factor**2 / problem.value_unit
        moved[:, :-1] = self.penalty.proximal(slopes, step) / factor  # type: ignore[attr-defined]
        return moved.ravel()


@dataclass(frozen=True)
class WithSubgradients:
    """The whole objective, for an optimizer that steps over corners as if they were not there."""

    problem: LinearProblem

    @property
    def n_rows(self) -> int:
        return self.problem.n_rows

    def value_and_gradient(
        self, parameters: Vector, rows: Indices | None = None
    ) -> tuple[float, Vector]:
        value, gradient = self.problem.value_and_gradient(parameters, rows)
        slopes = self.problem.corners.rising * np.sign(parameters)
        return value + float(slopes @ parameters), gradient + slopes


def _units(loss: Loss, y: Array, shares: Vector, constant: float) -> tuple[float, float]:
    """Return a typical change of the scores, and about twice what that does to the mean loss."""
    if (link := link_of(loss)) != "identity":
        return 1.0, float(shares @ np.abs(y)) or 1.0 if link == "log" else 1.0
    if type(loss) is SquaredError:
        variance = float(shares @ (y * y)) or 1.0
        return math.sqrt(variance), variance
    distances = np.abs(y - constant)
    middle = np.quantile(distances, 0.5 + 1e-9, weights=shares, method="inverted_cdf")
    spread = float(middle) or float(shares @ distances) or 1.0
    slope = float(shares @ np.abs(loss.gradient(y, np.full_like(y, constant))))
    return spread, spread * slope if 0 < slope < math.inf else spread
