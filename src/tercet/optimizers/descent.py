"""The loop of every line-search method: choose a direction, step along it, and test for the end."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import idamax

from tercet.core.arrays import Vector
from tercet.core.deadline import time_is_up
from tercet.core.pool import single_threaded_blas
from tercet.optimizers.base import Outcome, SmoothProblem, Stop

_MOST_TRIALS = 40
# Values that differ by less than this share may differ by rounding alone.
ROUNDING = 1e-13


class Point(NamedTuple):
    parameters: Vector
    value: float
    gradient: Vector


class Proposal(NamedTuple):
    """The step to try first, and how far from stationary the current point is."""

    step: Vector
    error: float
    # Whether the step is near Newton's, so that taking it untested at the end gains digits.
    is_trusted: bool = False

    @classmethod
    def like_newtons(cls, step: Vector, point: Point) -> "Proposal":
        gains = step * point.gradient
        return cls(step, math.sqrt(abs(gains[idamax(gains)])), is_trusted=True)


def descend(
    problem: SmoothProblem,
    start: Vector,
    propose: Callable[[Point], Proposal],
    max_iter: int,
    tol: float,
    flatness: float = 0.9,
) -> Outcome:
    """Follow the proposals until one's error is within `tol`."""
    history: list[float] = []
    stop: Stop
    with single_threaded_blas(), np.errstate(over="ignore", invalid="ignore"):
        point = Point(start, *problem.value_and_gradient(start))
        while True:
            step, error, is_trusted = propose(point)
            solution = point.parameters
            if error <= tol:
                stop = "converged"
                if is_trusted and len(history) < max_iter:
                    solution = solution + step
                    history.append(point.value + float(point.gradient @ step) / 2)
                break
            if len(history) >= max_iter or (history and time_is_up()):
                stop = "iterations" if len(history) >= max_iter else "deadline"
                break
            # The first step is the worst guess of length, and a later one builds on it.
            if (
                better := _wolfe_search(problem, point, step, flatness if history else 0.1)
            ) is None:
                # No step helps where the gain on offer is itself lost in rounding.
                is_flat = abs(point.gradient @ step) <= ROUNDING * abs(point.value) < math.inf
                stop = "converged" if is_flat else "stalled"
                break
            point = better
            history.append(point.value)
    return Outcome(solution, stop, len(history), np.array(history))


def _wolfe_search(
    problem: SmoothProblem, origin: Point, step: Vector, flatness: float
) -> Point | None:
    """Find a multiple of the step that lowers the value and flattens the slope.

    These are the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5). If no multiple
    meets both, return the lowest point that met the first.
    """
    first_slope = float(origin.gradient @ step)
    if not first_slope < 0:
        return None
    slack = ROUNDING * abs(origin.value)
    low, high = (0.0, origin.value, first_slope), None  # each is a length, a value and a slope
    length, best = 1.0, None
    for _ in range(_MOST_TRIALS):
        parameters = origin.parameters + (step if length == 1 else length * step)
        value, gradient = problem.value_and_gradient(parameters)
        slope = float(gradient @ step)
        trial = (length, value, slope)
        if not value <= min(origin.value + 1e-4 * length * first_slope, low[1]) + slack:
            high = trial
        elif abs(slope) <= -flatness * first_slope:
            return Point(parameters, value, gradient)
        else:
            if value < origin.value - slack:
                best = Point(parameters, value, gradient)
            if slope * (length - low[0]) > 0:
                high = low
            low = trial
        if best is not None and time_is_up():
            break
        if (
            high is None
        ):  # go well past where a steadily rising slope would be 0: most rise ever less
            length *= min(max(1 + 2.5 * slope / min(first_slope - slope, -1e-300), 1.2), 10)
        elif (length := _cubic_minimum(low, high)) in (low[0], high[0]):
            break
    return best


def _cubic_minimum(low: tuple[float, float, float], high: tuple[float, float, float]) -> float:
    """Return where the cubic through two values and slopes is least, kept away from both ends."""
    (near, near_value, near_slope), (far, far_value, far_slope) = low, high
    width = far - near
    near_slope, far_slope = near_slope * width, far_slope * width
    bend = near_slope + far_slope - 3 * (far_value - near_value)
    discriminant = bend * bend - near_slope * far_slope
    share = 0.1
    if 0 <= discriminant < math.inf:
        root = math.sqrt(discriminant)
        share = 1 - (far_slope + root - bend) / (far_slope - near_slope + 2 * root or math.inf)
    return near + width * min(max(share, 0.05), 0.9)
