"""Objectives that depend on all of a classifier's decisions together, and so have no gradient."""

import math
import numbers
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError


@dataclass(frozen=True)
class FScore:
    """1 - F, where F = (1 + beta^2) precision recall / (beta^2 precision + recall).

    The default is F1. With two classes it is that of the second in sorted order, and with more
    their mean.

    >>> float(FScore().of_confusion(np.array([[0.7, 0.1], [0.1, 0.1]])))
    0.5
    """

    beta: float = 1.0
    link: ClassVar[str] = "margin"

    def __post_init__(self) -> None:
        if not (isinstance(self.beta, numbers.Real) and 0 <= self.beta < math.inf):
            raise ParameterError(f"beta must be a number of 0 or more, got {self.beta!r}.")

    def of_confusion(self, confusion: Array) -> Array:
        right = (1 + self.beta**2) * confusion.diagonal(0, -2, -1)
        chances = self.beta**2 * confusion.sum(axis=-1) + confusion.sum(axis=-2)
        each = right / np.where(chances > 0, chances, 1)
        return np.asarray(1 - (each[..., 1] if each.shape[-1] == 2 else each.mean(axis=-1)))
