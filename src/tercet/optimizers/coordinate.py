"""Coordinate descent on local quadratics, over a working set of parameters."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.pool import single_threaded_blas
from tercet.objectives.base import Objective
from tercet.objectives.penalties import is_separable
from tercet.optimizers import sweeps
from tercet.optimizers.base import Columns, Corners, CurvedProblem, Outcome, Stop, check_limits
from tercet.optimizers.descent import ROUNDING
from tercet.optimizers.newton import inverse_of
from tercet.optimizers.sweeps import Model, Workspace

_LEAST_WORKING_SET = 96
_MOST_ROUNDS = 40
_TRAIL = 6


@dataclass(frozen=True)
class CoordinateDescent:
    """Proximal Newton steps, each found one parameter at a time. Friedman and others (2010).

    A step moves only the parameters that are not 0, and those that are furthest from optimal
    (Johnson and Guestrin, 2015). It stops when every parameter has a subgradient within `tol`.
    """

    max_iter: int = 1000
    tol: float = 1e-6

    def __post_init__(self) -> None:
        check_limits(self.max_iter, self.tol)

    @staticmethod
    def takes(objective: Objective) -> bool:
        return hasattr(objective.loss, "hessian") and is_separable(objective)

    def minimize(self, problem: CurvedProblem, start: Vector, penalty: Corners) -> Outcome:
        """Minimize the smooth problem plus the penalty."""
        point, violations = start, np.empty_like(start)
        history: list[float] = []
        stop: Stop = "converged"
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            value, gradient = problem.value_and_gradient(point)
            cost, gain = penalty.value(point), 0.0
            while (
                error := sweeps.violations(point, gradient, *penalty, violations)
            ) > self.tol or (
                # Small slopes can hide a long valley, so the last step must have been small too.
                error > self.tol / 1000 and -gain > self.tol
            ):
                if len(history) >= self.max_iter or (history and time_is_up()):
                    stop = "iterations" if len(history) >= self.max_iter else "deadline"
                    break
                target = self._target(problem, Model(point, gradient, *penalty), violations, error)
                step, new_cost = target - point, penalty.value(target)
                gain = float(gradient @ step) + new_cost - cost
                slack = ROUNDING * (abs(value) + cost + (history or [value])[0])
                for _ in range(50):
                    new_value, new_gradient = problem.value_and_gradient(target)
                    if new_value + new_cost <= value + cost + 1e-4 * gain + abs(slack):
                        break
                    step, gain = step / 2, gain / 2
                    new_cost = penalty.value(target := point + step)
                else:
                    stop = "stalled"
                    break
                point, value, gradient, cost = target, new_value, new_gradient, new_cost
                history.append(value + cost)
                if error < 1e-9 and -gain < 1e-28:  # what is left of the slopes is rounding
                    break
        return Outcome(point, stop, max(1, len(history)), np.array(history or [value + cost]))

    def path(
        self, hessian: Matrix, slope: Vector, penalty: Corners, strengths: Vector
    ) -> tuple[Matrix, Stop]:
        """Minimize w' H w / 2 + slope' w + strength * penalty for each strength, from the last."""
        model = Model(np.zeros_like(slope), slope.copy(), *(side.copy() for side in penalty))
        solutions, workspace = np.empty((len(strengths), len(slope))), Workspace.of(len(slope))
        is_bounded = bool(np.isinf(penalty.falling).any())
        stop: Stop = "converged"
        for index, strength in enumerate(strengths.tolist()):
            np.multiply(penalty.rising, strength, out=model.rising)
            np.multiply(penalty.falling, 1.0 if is_bounded else strength, out=model.falling)
            if not _solve_dense(hessian, model, self.tol / 10, workspace):
                stop = "deadline" if time_is_up() else "iterations"
            solutions[index] = model.point
        return solutions, stop

    def _target(
        self, problem: CurvedProblem, whole: Model, violations: Vector, error: float
    ) -> Vector:
        """Minimize the local quadratic, no more closely than it can be trusted."""
        hessian, target = problem.hessian(whole.point), whole.point.copy()
        is_exact, tol = getattr(problem, "is_quadratic", False), min(self.tol, error)
        if isinstance(hessian, np.ndarray):
            model = whole._replace(point=target, slope=whole.slope.copy())
            _solve_dense(hessian, model, tol / 10, Workspace.of(len(target)))
            return target
        is_free = (target != 0) | (whole.falling == 0)
        wanting = np.flatnonzero((violations > 0) & ~is_free)
        room = max(_LEAST_WORKING_SET, int(np.count_nonzero(is_free)))
        if len(wanting) > room:
            wanting, is_exact = wanting[np.argpartition(violations[wanting], -room)[-room:]], False
        is_free[wanting] = True
        chosen = np.flatnonzero(is_free)
        model, part = Model(*(array[chosen] for array in whole)), hessian.restricted(chosen)
        if isinstance(part, np.ndarray):
            tol = tol / 10 if is_exact or len(chosen) < 100 else error / 20
            _solve_dense(part, model, tol, Workspace.of(len(chosen)))
        else:
            _solve_columns(part, model, max(tol / 3, error * (0.01 if is_exact else 0.1)))
        target[chosen] = model.point
        return target


def _solve_dense(hessian: Matrix, model: Model, tol: float, workspace: Workspace) -> bool:
    for _ in range(_MOST_ROUNDS):
        if sweeps.sweep_dense(hessian, model, tol, workspace) <= tol:
            return True
        if time_is_up():
            break
    return False


def _solve_columns(hessian: Columns, model: Model, tol: float) -> None:
    """Sweep, and every few sweeps leap to where they are heading. Bertrand and Massias (2021)."""
    point, origin, diagonal = model.point, model.point.copy(), np.empty_like(model.point)
    sweeps.column_diagonal(hessian, diagonal)
    # How far each row's scores have moved, and in a last row their mean under any softmax.
    is_tied, (n_outputs, n_rows) = hessian.probabilities.size > 0, hessian.curvatures.shape
    moves, trail = np.zeros((n_outputs + is_tied, n_rows)), np.empty((_TRAIL, len(point)))

    def value(at: Vector, moved: Matrix) -> float:
        step, own = at - origin, moved[:n_outputs]
        bend = np.vdot(hessian.curvatures * own, own - moved[-1] if is_tied else own)
        linear = (model.slope + hessian.ridge * step / 2) @ step
        return float(linear + bend / 2 + model.rising @ np.abs(at))

    for _ in range(_MOST_ROUNDS):
        for count in range(_TRAIL):
            if sweeps.sweep_columns(hessian, model, origin, diagonal, moves, count == 0) <= tol:
                if count == 0:
                    return
                break
            trail[count] = point
        else:
            steps = np.diff(trail, axis=0)
            shares = inverse_of(steps @ steps.T)(np.ones(len(steps)))
            leap = shares @ trail[1:] / shares.sum()
            leap[(leap * point <= 0) & (model.falling > 0)] = 0.0
            leap_moves = moves.copy()
            sweeps.move_columns(hessian, leap - point, leap_moves)
            if value(leap, leap_moves) < value(point, moves):
                point[:], moves = leap, leap_moves
        if time_is_up():
            return
