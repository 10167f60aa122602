"""Gradient steps for a smooth part, and proximal steps for a penalty with corners."""

import math
from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.deadline import time_is_up
from tercet.core.pool import single_threaded_blas
from tercet.objectives.base import Objective
from tercet.objectives.penalties import is_separable, split_penalties
from tercet.optimizers.base import Outcome, Proximable, SmoothProblem, Stop, check_limits
from tercet.optimizers.descent import ROUNDING


@dataclass(frozen=True)
class ProximalGradient:
    """FISTA, restarted whenever its momentum points uphill. Beck and Teboulle (2009).

    The step's length is found by backtracking. It stops when no parameter moves by more than `tol`
    times that length.
    """

    max_iter: int = 10_000
    tol: float = 1e-6

    def __post_init__(self) -> None:
        check_limits(self.max_iter, self.tol)

    @staticmethod
    def takes(objective: Objective) -> bool:
        """Take a smooth loss, and penalties whose sum has a known proximal step."""
        l1, _, others = split_penalties(objective)
        cornered = [part for part in others if not hasattr(part, "gradient")]
        is_known = is_separable(Objective(objective.loss, tuple(cornered))) or (
            len(cornered) == 1 and not l1 and hasattr(cornered[0], "proximal")
        )
        return is_known and not hasattr(objective.loss, "kinks")

    def minimize(self, problem: SmoothProblem, start: Vector, penalty: Proximable) -> Outcome:
        """Minimize the smooth problem plus the penalty."""
        point, ahead, momentum, length = start, start, 1.0, 1.0
        history: list[float] = []
        stop: Stop = "iterations"
        with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
            for _ in range(self.max_iter):
                value, gradient = problem.value_and_gradient(ahead)
                for _ in range(200):
                    new = penalty.proximal(ahead - length * gradient, length)
                    move = new - ahead
                    new_value, new_gradient = problem.value_and_gradient(new)
                    # The gradients still show the curvature where the values are all rounding.
                    if (new_gradient - gradient) @ move * length <= move @ move and (
                        new_value <= value + gradient @ move + move @ move / length
                        or new_value <= value + ROUNDING * abs(value)
                    ):
                        break
                    length /= 2
                else:
                    stop = "stalled"
                    break
                history.append(new_value + penalty.value(new))
                last, point = point, new
                if (is_done := np.abs(move).max() <= self.tol * length) or time_is_up():
                    stop = "converged" if is_done else "deadline"
                    break
                momentum = 1.0 if move @ (point - last) < 0 else momentum
                next_momentum = (1 + math.sqrt(1 + 4 * momentum**2)) / 2
                ahead = point + (momentum - 1) / next_momentum * (point - last)
                momentum, length = next_momentum, length * 1.05
        return Outcome(point, stop, len(history), np.array(history))
