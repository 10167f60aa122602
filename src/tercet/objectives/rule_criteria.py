"""How good it is to narrow a rule, judged from the rows that it keeps and those that it drops.

The last axis of `kept` and `dropped` holds the weight of the other classes, then of the rule's own.
A split criterion such as `Gini` has the same `gain` method, and can stand in for these.
"""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError

_TINY = 1e-300


@dataclass(frozen=True)
class FoilGain:
    """p log2(precision after / precision before), for the weight p of its class that a rule keeps.

    It is the number of bits saved in saying that those rows are of the class. Quinlan (1990).

    >>> float(FoilGain().gain(np.array([0.0, 3.0]), np.array([4.0, 1.0])))
    3.0
    """

    def gain(self, kept: Array, dropped: Array) -> Array:
        before = np.maximum(_precision(kept + dropped), _TINY)
        return np.asarray(kept[..., 1] * np.log2(np.maximum(_precision(kept), _TINY) / before))


@dataclass(frozen=True)
class PrecisionRecall:
    """The rise in (1 + beta^2) precision recall / (beta^2 precision + recall), the F measure.

    A `beta` of 0 is precision alone, and a larger one favours rules that cover more of their class.

    >>> round(float(PrecisionRecall(1).gain(np.array([0.0, 4.0]), np.array([4.0, 0.0]))), 3)
    0.333
    """

    beta: float = 0.5

    def __post_init__(self) -> None:
        if not (isinstance(self.beta, numbers.Real) and 0 <= self.beta < math.inf):
            raise ParameterError(f"beta must be a number of 0 or more, got {self.beta!r}.")

    def gain(self, kept: Array, dropped: Array) -> Array:
        whole = kept + dropped
        return np.asarray(self._measure(kept, whole[..., 1]) - self._measure(whole, whole[..., 1]))

    def _measure(self, counts: Array, wanted: Array) -> Array:
        mean_size = self.beta**2 * wanted + counts[..., 0] + counts[..., 1]
        return np.asarray((1 + self.beta**2) * counts[..., 1] / np.maximum(mean_size, _TINY))


def _precision(counts: Array) -> Array:
    return np.asarray(counts[..., 1] / np.maximum(counts[..., 0] + counts[..., 1], _TINY))
