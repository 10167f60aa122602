"""Penalties on coefficients. An intercept is never penalized."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError
from tercet.objectives.base import Objective, Penalty


@dataclass(frozen=True)
class NormPenalty(Penalty):
    """l1 * ||w||_1 + l2 * ||w||^2 / 2: the form that every optimizer's fast path knows."""

    strength: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.strength < np.inf:
            raise ParameterError(f"strength must be 0 or more, got {self.strength}.")

    @property
    def l1(self) -> float:
        return 0.0

    @property
    def l2(self) -> float:
        return self.strength - self.l1

    def value(self, coefficients: Array) -> float:
        sizes = np.abs(coefficients, dtype=np.float64)
        return float(self.l1 * sizes.sum() + self.l2 * np.square(sizes).sum() / 2)

    def gradient(self, coefficients: Array) -> Array:
        """Return the gradient, in which the slope of |w| at 0 counts as 0."""
        return np.asarray(self.l1 * np.sign(coefficients) + self.l2 * coefficients)

    def proximal(self, coefficients: Array, step: float) -> Array:
        return soft_threshold(coefficients, step * self.l1) / (1 + step * self.l2)


@dataclass(frozen=True)
class L2(NormPenalty):
    """strength * ||w||^2 / 2. Over n rows, a Gaussian prior of variance 1 / (n strength)."""


@dataclass(frozen=True)
class L1(NormPenalty):
    """strength * ||w||_1. Over n rows, a Laplace prior of scale 1 / (n strength).

    >>> L1(0.5).proximal(np.array([2.0, 0.25]), step=1.0).tolist()
    [1.5, 0.0]
    """

    @property
    def l1(self) -> float:
        return self.strength


@dataclass(frozen=True)
class ElasticNetPenalty(NormPenalty):
    """L1(strength * l1_ratio) plus L2(strength * (1 - l1_ratio)). Zou and Hastie (2005)."""

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.l1_ratio <= 1:
            raise ParameterError(f"l1_ratio must lie between 0 and 1, got {self.l1_ratio}.")

    @property
    def l1(self) -> float:
        return self.strength * self.l1_ratio


@dataclass(frozen=True)
class NonNegative(Penalty):
    """The constraint that no coefficient is below 0."""

    def value(self, coefficients: Array) -> float:
        return np.inf if np.any(coefficients < 0) else 0.0

    def proximal(self, coefficients: Array, step: float) -> Array:
        return np.asarray(np.maximum(coefficients, 0))


def split_penalties(objective: Objective) -> tuple[float, float, list[Penalty]]:
    """Return the total L1 strength, the total L2 strength, and the penalties of other forms."""
    norms = [part for part in objective.penalties if isinstance(part, NormPenalty)]
    others = [part for part in objective.penalties if not isinstance(part, NormPenalty)]
    return float(sum(part.l1 for part in norms)), float(sum(part.l2 for part in norms)), others


def is_smooth(objective: Objective) -> bool:
    l1, _, others = split_penalties(objective)
    has_kinks = l1 > 0 or hasattr(objective.loss, "kinks")
    return not has_kinks and all(hasattr(part, "gradient") for part in others)


def is_separable(objective: Objective) -> bool:
    """Say whether the penalties are all of the kinds here, which weigh each coefficient alone."""
    return all(isinstance(part, NormPenalty | NonNegative) for part in objective.penalties)


def soft_threshold(values: Array, amounts: Array | float) -> Array:
    """Move each value toward 0 by an amount, and stop at 0."""
    return np.asarray(values - np.minimum(np.maximum(values, -amounts), amounts))
