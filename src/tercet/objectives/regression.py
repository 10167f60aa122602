"""Losses for numbers. Each is a function of the target y and the raw score s."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import DataError, ParameterError
from tercet.objectives.base import Kinks


@dataclass(frozen=True)
class SquaredError:
    """(y - s)^2 / 2, which the mean minimizes."""

    def value(self, y: Vector, score: Vector) -> Vector:
        return (y - score) ** 2 / 2

    def gradient(self, y: Vector, score: Vector) -> Vector:
        return score - y

    def hessian(self, y: Vector, score: Vector) -> Vector:
        return np.ones_like(score)

    def best_constant(self, y: Vector, weights: Vector | None, n_outputs: int) -> Vector:
        return np.array([np.average(y, weights=weights)])


@dataclass(frozen=True)
class AbsoluteError:
    """|y - s|, which the median minimizes."""

    def value(self, y: Vector, score: Vector) -> Vector:
        return np.abs(y - score)

    def gradient(self, y: Vector, score: Vector) -> Vector:
        return np.sign(score - y)

    def kinks(self, y: Vector) -> Kinks:
        return Kinks(y, y, np.ones_like(y), np.ones_like(y))


@dataclass(frozen=True)
class EpsilonInsensitive:
    """max(0, |y - s| - epsilon), the loss of support vector regression. Vapnik (1995).

    >>> EpsilonInsensitive(0.5).value(np.zeros(2), np.array([0.25, 2.0])).tolist()
    [0.0, 1.5]
    """

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        if not 0 <= self.epsilon < np.inf:
            raise ParameterError(f"epsilon must be 0 or more, got {self.epsilon}.")

    def value(self, y: Vector, score: Vector) -> Vector:
        return np.maximum(np.abs(y - score) - self.epsilon, 0)

    def gradient(self, y: Vector, score: Vector) -> Vector:
        return np.where(np.abs(y - score) > self.epsilon, np.sign(score - y), 0.0)

    def kinks(self, y: Vector) -> Kinks:
        return Kinks(y - self.epsilon, y + self.epsilon, np.ones_like(y), np.ones_like(y))


@dataclass(frozen=True)
class Quantile:
    """The pinball loss (y - s) (quantile - 1[y < s]). Koenker and Bassett (1978)."""

    quantile: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.quantile < 1:
            raise ParameterError(f"quantile must lie between 0 and 1, got {self.quantile}.")

    def value(self, y: Vector, score: Vector) -> Vector:
        return (y - score) * (self.quantile - (y < score))

    def gradient(self, y: Vector, score: Vector) -> Vector:
        return np.where(y == score, 0.0, (y < score) - self.quantile)

    def kinks(self, y: Vector) -> Kinks:
        return Kinks(y, y, np.full_like(y, self.quantile), np.full_like(y, 1 - self.quantile))


@dataclass(frozen=True)
class Huber:
    """Squared error within `delta` of the target, and linear beyond. Huber (1964)."""

    delta: float = 1.0
    is_strictly_convex: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not self.delta > 0:
            raise ParameterError(f"delta must be positive, got {self.delta}.")

    def value(self, y: Vector, score: Vector) -> Vector:
        slope = self.gradient(y, score)
        return slope * (score - y - slope / 2)

    def gradient(self, y: Vector, score: Vector) -> Vector:
        return np.clip(score - y, -self.delta, self.delta)

    def hessian(self, y: Vector, score: Vector) -> Vector:
        return (np.abs(score - y) <= self.delta).astype(np.float64)


@dataclass(frozen=True)
class Poisson:
    """exp(s) - y s, the negative log-likelihood of a count whose mean is exp(s)."""

    link: ClassVar[str] = "log"

    def value(self, y: Vector, score: Vector) -> Vector:
        return np.exp(score) - y * score

    def gradient(self, y: Vector, score: Vector) -> Vector:
        return np.exp(score) - y

    def hessian(self, y: Vector, score: Vector) -> Vector:
        return np.exp(score)

    def check_target(self, y: Vector) -> None:
        if y.min() < 0 or y.max() == 0:
            raise DataError("The Poisson loss needs a target that is never negative and not all 0.")

    def best_constant(self, y: Vector, weights: Vector | None, n_outputs: int) -> Vector:
        return np.log([max(float(np.average(y, weights=weights)), 1e-12)])
