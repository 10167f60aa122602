"""Descent with momentum, and a gain for each parameter that follows the signs of its gradient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Array
from tercet.core.deadline import time_is_up
from tercet.core.kernel import kernel
from tercet.optimizers.base import Outcome, Stop

_GAIN_RISE, _GAIN_FALL, _LEAST_GAIN = np.float32(0.2), np.float32(0.8), np.float32(0.01)
_CENTERING_PERIOD = 10


@dataclass(frozen=True)
class DeltaBarDelta:
    """A gain grows while the gradient keeps its sign, and shrinks when it flips. Jacobs (1988).

    It stops when the gradient's norm is within `tol`, or the value is no lower than `patience`
    iterations before. No parameter moves by more than `longest_step` at once.

    >>> found = DeltaBarDelta(0.1).minimize(lambda w: 2 * (w - 3), np.zeros(1))
    >>> found.solution.round(3).tolist()
    [3.0]
    """

    learning_rate: float
    momentum: float = 0.8
    max_iter: int = 1000
    tol: float = 1e-7
    patience: int = 300
    longest_step: float = 5.0

    def minimize(
        self,
        gradient_at: Callable[[Array], Array],
        start: Array,
        value_at: Callable[[Array], float] | None = None,
    ) -> Outcome:
        """Descend in float32. `history` has the value after each `patience` iterations.

        If the start is a matrix, it is a set of points of which only the differences count. They
        are kept around the origin, where they lose no digits however close they come.
        """
        point: Array = np.array(start, np.float32, order="C")
        velocity, gains = np.zeros(point.size, np.float32), np.ones(point.size, np.float32)
        rate, momentum, longest = map(
            np.float32, (self.learning_rate, self.momentum, self.longest_step)
        )
        history: list[float] = []
        stop: Stop = "iterations"
        done = 0
        while done < self.max_iter and stop == "iterations":
            gradient = gradient_at(point).ravel()
            _step(gradient, rate, momentum, longest, gains, velocity, point.ravel())
            done += 1
            if point.ndim == 2 and done % _CENTERING_PERIOD == 0:
                for axis in point.T:
                    axis -= axis.mean()
            if value_at and done % self.patience == 0:
                history.append(value_at(point))
                stop = "stalled" if len(history) > 1 and history[-1] >= history[-2] else stop
            if np.einsum("i,i", gradient, gradient) <= self.tol**2:
                stop = "converged"
            elif time_is_up():
                stop = "deadline"
        return Outcome(point, stop, done, np.array(history))


@kernel
def _step(
    gradient: Array,
    rate: np.float32,
    momentum: np.float32,
    longest: np.float32,
    gains: Array,
    velocity: Array,
    point: Array,
) -> None:
    for at in range(np.uint64(len(point))):
        is_steady = velocity[at] * gradient[at] < 0
        gain = gains[at] + _GAIN_RISE if is_steady else max(gains[at] * _GAIN_FALL, _LEAST_GAIN)
        step = min(max(momentum * velocity[at] - rate * gain * gradient[at], -longest), longest)
        gains[at], velocity[at] = gain, step
        point[at] += step
