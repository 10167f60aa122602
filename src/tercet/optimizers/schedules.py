"""Learning-rate schedules: the share of the full rate to use as the epochs go by."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import ParameterError, suggestion

# A schedule maps the epochs done so far (fractions too), and the number planned, to factors.
Schedule: TypeAlias = Callable[[Vector, int], Vector]

_WARM_UP = 0.1


def _constant(epochs: Vector, _planned: int) -> Vector:
    return np.ones_like(epochs)


def _inverse_root(epochs: Vector, _planned: int) -> Vector:
    return 1 / np.sqrt(1 + epochs)


def _linear(epochs: Vector, planned: int) -> Vector:
    return 1 - epochs / planned


def _cosine(epochs: Vector, planned: int) -> Vector:
    """Loshchilov and Hutter (2017), without restarts."""
    return np.asarray((1 + np.cos(np.pi * epochs / planned)) / 2)


def _one_cycle(epochs: Vector, planned: int) -> Vector:
    """Rise over the first tenth of the epochs, and fall to 0 over the rest."""
    done = epochs / planned
    return np.minimum(0.04 + done / _WARM_UP, (1 - done) / (1 - _WARM_UP))


# Under "adaptive" the loop itself cuts the rate, each time that the objective stops falling.
SCHEDULES: dict[str, Schedule] = {
    "adaptive": _constant,
    "constant": _constant,
    "invscaling": _inverse_root,
    "linear": _linear,
    "cosine": _cosine,
    "one_cycle": _one_cycle,
}
# These reach 0 at the last epoch, so a fit that gets there has finished and not run out of time.
ANNEALED = ("linear", "cosine", "one_cycle")


def schedule_of(schedule: str | Schedule) -> Schedule:
    if callable(schedule):
        return schedule
    if not isinstance(schedule, str) or schedule not in SCHEDULES:
        advice = suggestion(str(schedule), SCHEDULES)
        raise ParameterError(f"There is no learning-rate schedule {schedule!r}. {advice}")
    return SCHEDULES[schedule]
