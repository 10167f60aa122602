"""How good a division of rows is, judged from the weight of each class on each side.

`counts` has the classes on its last axis, so one call judges any number of candidates.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import Array, Matrix
from tercet.objectives.costs import CostMatrix


class Criterion(ABC):
    """A measure of how mixed a set of rows is, and so of what a split gains."""

    @abstractmethod
    def impurity(self, counts: Array) -> Array:
        """Return the impurity for each unit of weight. It is 0 for an empty set."""

    def gain(self, left: Array, right: Array) -> Array:
        """Return the impurity of the whole, less the weighted mean impurity of its two sides."""
        sides = _shares(_side_weights(left, right))
        after = sides[..., 0] * self.impurity(left) + sides[..., 1] * self.impurity(right)
        return np.asarray(self.impurity(left + right) - after)


@dataclass(frozen=True)
class Gini(Criterion):
    """1 - sum_k p_k^2, the chance that two rows drawn at random differ. Breiman and others (1984).

    >>> float(Gini().gain(np.array([4.0, 0.0]), np.array([0.0, 4.0])))
    0.5
    """

    def impurity(self, counts: Array) -> Array:
        shares = _shares(counts)
        return np.asarray((shares * (1 - shares)).sum(axis=-1))


@dataclass(frozen=True)
class InformationGain(Criterion):
    """The fall in entropy, -sum_k p_k log2 p_k. Quinlan (1986).

    >>> float(InformationGain().gain(np.array([4.0, 0.0]), np.array([0.0, 4.0])))
    1.0
    """

    def impurity(self, counts: Array) -> Array:
        return _entropy(counts)


@dataclass(frozen=True)
class GainRatio(Criterion):
    """The information gain, divided by the entropy of the two sides' weights. Quinlan (1993).

    >>> float(GainRatio().gain(np.array([1.0, 0.0]), np.array([0.0, 7.0])))
    1.0
    """

    def impurity(self, counts: Array) -> Array:
        return _entropy(counts)

    def gain(self, left: Array, right: Array) -> Array:
        information = _entropy(_side_weights(left, right))
        return np.asarray(super().gain(left, right) / np.where(information > 0, information, 1))


@dataclass(frozen=True)
class ErrorRate(Criterion):
    """The share of rows outside the commonest class, or the mean cost of the cheapest prediction.

    `costs` is a `CostMatrix` or its table: the cost of predicting class j for a row of class i.
    A linear model takes it as its objective, with a black-box optimizer.

    >>> counts = np.array([3.0, 1.0])
    >>> float(ErrorRate().impurity(counts)), float(ErrorRate([[0, 1], [9, 0]]).impurity(counts))
    (0.25, 0.75)
    """

    costs: Any = None
    link: ClassVar[str] = "margin"

    def __post_init__(self) -> None:
        if not isinstance(self.costs, CostMatrix | None):
            object.__setattr__(self, "costs", CostMatrix(self.costs))

    def cost_matrix(self, n_classes: int) -> Matrix:
        costs: CostMatrix | None = self.costs
        if costs is None:
            return 1 - np.eye(n_classes)
        costs.expect_classes(n_classes)
        return costs.matrix

    def impurity(self, counts: Array) -> Array:
        return np.asarray((_shares(counts) @ self.cost_matrix(counts.shape[-1])).min(axis=-1))

    def of_confusion(self, confusion: Array) -> Array:
        return CostMatrix(self.cost_matrix(confusion.shape[-1])).of_confusion(confusion)


def _side_weights(left: Array, right: Array) -> Array:
    return np.stack(np.broadcast_arrays(left.sum(axis=-1), right.sum(axis=-1)), axis=-1)


def _shares(counts: Array) -> Array:
    total = counts.sum(axis=-1, keepdims=True)
    return np.asarray(counts / np.where(total > 0, total, 1))


def _entropy(counts: Array) -> Array:
    shares = _shares(counts)
    return np.asarray(0.0 - (shares * np.log2(np.where(shares > 0, shares, 1))).sum(axis=-1))
