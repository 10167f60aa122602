"""Penalties on coefficients. An intercept is never penalized."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError
from tercet.objectives.base import Penalty


@dataclass(frozen=True)
class L2(Penalty):
    """strength * ||w||^2 / 2, a Gaussian prior."""

    strength: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.strength < np.inf:
            raise ParameterError(f"strength must be 0 or more, got {self.strength}.")

    def value(self, coefficients: Array) -> float:
        return self.strength * float(np.sum(coefficients**2)) / 2
