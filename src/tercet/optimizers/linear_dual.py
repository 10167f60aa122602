"""The dual of a linear machine, in which K = XX' is never formed and w = X'b is kept instead.

With r = target - score, a row's loss is the most that b r - epsilon |b| - ridge b^2 / 2 can be
within the row's bounds. What its own b falls short of that is the row's share of the duality gap.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Vector, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.pool import single_threaded_blas
from tercet.optimizers import linear_dual_kernels as kernels
from tercet.optimizers.base import Outcome, Stop
from tercet.optimizers.dual import Dual
from tercet.optimizers.newton import inverse_of

# Newton's method factors a matrix with a row for each column, many times over.
_MOST_NEWTON_COLUMNS = 400
_MOST_NEWTON_STEPS = 1_000
_MOST_SWEEPS = 100_000
_STIFFENING = 4.0


def suits_newton(X: Any) -> bool:
    return bool(X.shape[1] <= min(_MOST_NEWTON_COLUMNS, max(50, X.shape[0])))


@dataclass
class LinearDual:
    """One search. `intercept_penalty` is 0 for a free intercept, and infinite for none."""

    X: Any
    dual: Dual
    intercept_penalty: float = 0.0
    # For the squared hinge, whose bounds then only give each row's side and cost.
    is_squared: bool = False

    def __post_init__(self) -> None:
        self.coefficients = np.zeros(len(self.dual.targets))
        self._costs = self.dual.upper - self.dual.lower
        self._ridges = np.zeros(len(self._costs))
        if self.is_squared:
            self._ridges = 0.5 / self._costs
            lower, upper = (np.where(bound, bound * 1e100, 0.0) for bound in self.dual[1:3])
            self.dual = self.dual._replace(lower=lower, upper=upper)
        self._center, self._level = np.zeros(self.X.shape[1]), 0.0
        if self.intercept_penalty == 0:  # the sum of b is 0, so shifts change only the intercept
            self._level = float(np.average(self.dual.targets, weights=self._costs))
            self.dual = self.dual._replace(targets=self.dual.targets - self._level)
        if isinstance(self.X, np.ndarray):
            if self.intercept_penalty == 0:
                self._center = self.X.mean(axis=0, dtype=np.float64)
            self.X = kernel_array(self.X - self._center if self._center.any() else self.X)
        self._line = np.zeros(self.X.shape[1] + 1)
        self._history: list[float] = []
        # One wild target can make the objective so large that any gap is a small share of it.
        typical = np.median(np.abs(self.dual.targets - np.median(self.dual.targets)))
        self._ceiling = 10 * float(typical * self._costs.sum()) or np.inf

    def run(self, tolerance: float, most_iterations: int | None) -> Outcome:
        """Search until the duality gap is `tolerance` of the objective. Return [w, intercept]."""
        with single_threaded_blas():
            stop = self._search(tolerance, most_iterations)
        weights = self._line[:-1]
        solution = np.append(weights, self._line[-1] + self._level - weights @ self._center)
        return Outcome(solution, stop, len(self._history), np.array(self._history))

    def _search(self, tolerance: float, most_iterations: int | None) -> Stop:
        (n_rows, width), most_sweeps = self.X.shape, most_iterations or _MOST_SWEEPS
        if not suits_newton(self.X):
            return self._sweeps(tolerance, most_sweeps)
        # Sweeps are far quicker on an easy problem, and far slower on a hard one. Unless the rows
        # are narrow, they get about a third of the time that Newton's method would take.
        if width > 50 and n_rows <= 100 * width:
            stop = self._sweeps(tolerance, most_sweeps, 8 + width**2 / n_rows)
            if stop != "iterations":
                return stop
            self._history.clear()
        return self._newton(tolerance, most_iterations or _MOST_NEWTON_STEPS)

    def _value_and_gap(self, residuals: Vector, coefficients: Vector) -> tuple[float, float]:
        loss, gap = kernels.loss_and_gap(residuals, coefficients, *self.dual[1:], self._ridges)
        weights, intercept = self._line[:-1], self._line[-1]
        penalty = weights @ weights + (intercept and self.intercept_penalty * intercept**2)
        return loss + float(penalty) / 2, gap

    def _residuals(self) -> Vector:
        return kernel_array(self.dual.targets - self.X @ self._line[:-1] - self._line[-1])

    def _newton(self, tolerance: float, most_steps: int) -> Stop:
        """Newton's method on an augmented Lagrangian. Niu, Wang, Tang, Wang and Chen (2019).

        Each b is held near its last value by a spring that slackens from round to round. That
        rounds off the loss's corners, and only the rows on a corner enter the Hessian.
        """
        residuals, anchors = self._residuals(), self.coefficients.copy()
        curvatures, changes = np.empty(len(anchors)), np.zeros(len(anchors))
        reach = 1 / (np.average(np.abs(residuals), weights=self._costs) or 1.0)
        n_free = len(self._line) - (self.intercept_penalty == np.inf)
        penalties = np.append(np.ones(len(self._line) - 1), self.intercept_penalty)[:n_free]
        line = self._line[:n_free]

        def respond(step: float) -> tuple[float, float]:
            springs = anchors, self._costs, reach, *self.dual[1:], self._ridges
            return kernels.respond(
                residuals, changes, step, *springs, self.coefficients, curvatures
            )

        respond(0.0)
        while True:
            pull = np.append(self.coefficients @ self.X, self.coefficients.sum())
            descent = pull[:n_free] - penalties * line
            direction = self._newton_direction(curvatures, penalties, descent, reach)
            decrement = float(direction @ descent)
            value, gap = self._value_and_gap(residuals, self.coefficients)
            self._history.append(value)
            changes[:] = self.X @ direction[: self.X.shape[1]] + direction[self.X.shape[1] :].sum()
            is_close = gap + decrement <= tolerance * min(value, self._ceiling) or value == 0
            if is_close and self._settle(curvatures * changes, tolerance):
                return "converged"
            if len(self._history) >= most_steps or time_is_up():
                return "deadline" if time_is_up() else "iterations"
            if decrement < gap / 2 and not is_close:
                anchors[:], reach = self.coefficients, reach * _STIFFENING
                respond(0.0)
                continue
            slope, bend = (penalties * line) @ direction, (penalties * direction) @ direction
            step, low, high = 1.0, 0.0, np.inf
            for _ in range(100):  # the slope along the direction is piecewise linear, and rises
                pulled, stiffness = respond(step)
                excess = slope + step * bend - pulled
                if abs(excess) <= 0.05 * decrement:
                    break
                low, high = (step, high) if excess < 0 else (low, step)
                guess = step - excess / (bend + stiffness) if bend + stiffness else np.inf
                between = min(4 * step, (low + high) / 2) if low else high / 8
                step = guess if low < guess < high else between
            else:
                return "stalled"
            line += step * direction
            residuals -= step * changes

    def _settle(self, shifts: Vector, tolerance: float) -> bool:
        """Take b where the Newton step would, which makes X'b = w, if it stays within bounds."""
        wanted = self.coefficients - shifts
        lower, upper = self.dual.lower, self.dual.upper
        if self.dual.epsilon:  # crossing 0 is like crossing a bound
            lower, upper = lower * (self.coefficients < 0), upper * (self.coefficients > 0)
        allowed = wanted.clip(lower, upper)
        if is_within := bool(np.all(np.abs(wanted - allowed) <= tolerance * self._costs)):
            self.coefficients[:] = allowed
        return is_within

    def _newton_direction(
        self, curvatures: Vector, penalties: Vector, descent: Vector, reach: float
    ) -> Vector:
        cornered = curvatures.nonzero()[0]
        roots = np.sqrt(curvatures[cornered])
        hessian = np.empty((len(self._line),) * 2)
        if isinstance(self.X, np.ndarray):
            rows = self.X.take(cornered, axis=0)
            rows *= roots[:, None]
            hessian[:-1, :-1] = rows.T @ rows
        else:
            rows = self.X[cornered].multiply(roots[:, None]).tocsr()
            hessian[:-1, :-1] = (rows.T @ rows).toarray()
        hessian[-1, :-1] = hessian[:-1, -1] = roots @ rows
        hessian[-1, -1] = roots @ roots or reach * self._costs.mean()
        hessian = hessian[: len(descent), : len(descent)]
        hessian.flat[:: len(descent) + 1] += penalties
        return inverse_of(hessian)(descent)

    def _sweeps(self, tolerance: float, most_sweeps: int, most_rounds: float = np.inf) -> Stop:
        """Coordinate descent with shrinking. Hsieh, Chang, Lin, Keerthi and Sundararajan (2008).

        A free intercept is the multiplier of sum(b) = 0, and is moved after every sweep.
        """
        X, n_rows = self.X, len(self.coefficients)
        rows: tuple[Vector, Array, Array]
        if isinstance(X, np.ndarray):
            rows = X.reshape(-1), np.empty(0, np.uint32), np.arange(n_rows + 1) * X.shape[1]
            lengths = np.einsum("ij,ij->i", X, X)
        else:
            indices = kernel_array(X.indices, np.int32).view(np.uint32)
            rows = kernel_array(X.data), indices, kernel_array(X.indptr, np.int64)
            lengths = kernel_array(X.power(2, np.float64) @ np.ones(X.shape[1]))
        is_free = self.intercept_penalty == 0
        give = (0.1 * lengths.mean() or 1.0) if is_free else 1 / self.intercept_penalty
        state: Any = lengths, *self.dual, self._ridges, self.coefficients, self._line, give, is_free
        order, sweeps, spread = np.arange(n_rows), 0, np.abs(self.dual.targets).mean()
        while True:
            turn: Any = order, np.uint64(sweeps), most_sweeps - sweeps
            sweeps += kernels.sweep(*rows, *state, *turn)
            value, gap = self._value_and_gap(self._residuals(), self.coefficients)
            self._history.append(value)
            gap += is_free * spread * abs(self.coefficients.sum())
            if gap <= tolerance * min(value, self._ceiling):
                return "converged"
            if sweeps >= most_sweeps or len(self._history) >= most_rounds or time_is_up():
                return "deadline" if time_is_up() else "iterations"
