"""What each kind of mistake costs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.objectives.classification import log_softmax


@dataclass(frozen=True)
class CostMatrix:
    """`costs[i][j]` is the cost of deciding on class j when the truth is class i. Elkan (2001).

    Classes are in sorted order. `decide` turns any model's probabilities into decisions:

    >>> CostMatrix([[0, 1], [9, 0]]).decide([[0.95, 0.05], [0.8, 0.2]]).tolist()
    [0, 1]

    It is also a convex loss, -sum_j saving[y, j] log softmax(score)_j, where a decision's saving
    is what it costs less than the worst. At its minimum the highest score is the decision of least
    expected cost. Those scores are not the classes' log odds. A black-box optimizer needs no such
    stand-in, and minimizes the mean cost itself.
    """

    costs: Any
    link: ClassVar[str] = "margin"

    def __post_init__(self) -> None:
        object.__setattr__(self, "costs", tuple(map(tuple, _square(self.costs).tolist())))

    @classmethod
    def of_utilities(cls, utilities: ArrayLike) -> Self:
        """Take what each decision gains, in place of what it costs."""
        return cls(0.0 - _square(utilities))

    @cached_property
    def matrix(self) -> Matrix:
        return np.array(self.costs)

    def expected_costs(self, probabilities: ArrayLike) -> Matrix:
        """Return each decision's expected cost, given each row's class probabilities."""
        probabilities = np.asarray(probabilities, np.float64)
        self.expect_classes(probabilities.shape[-1])
        return np.asarray(probabilities @ self.matrix)

    def decide(self, probabilities: ArrayLike) -> Indices:
        """Return the class position of least expected cost for each row, the first in a tie."""
        return np.asarray(self.expected_costs(probabilities).argmin(axis=-1))

    def expect_classes(self, n_classes: int) -> None:
        if n_classes != len(self.costs):
            raise ParameterError(
                f"The cost matrix is for {len(self.costs)} classes, but there are {n_classes}."
            )

    def of_confusion(self, confusion: Array) -> Array:
        self.expect_classes(confusion.shape[-1])
        return np.asarray((confusion * self.matrix).sum(axis=(-2, -1)))

    def value(self, y: Vector, score: Array) -> Vector:
        return np.asarray(-(self._savings(y, score) * log_softmax(score)).sum(axis=1))

    def gradient(self, y: Vector, score: Array) -> Array:
        savings = self._savings(y, score)
        excess = savings.sum(axis=1, keepdims=True) * np.exp(log_softmax(score)) - savings
        return np.asarray(excess[:, 1] if score.ndim == 1 else excess)

    def _savings(self, y: Vector, score: Array) -> Matrix:
        self.expect_classes(2 if score.ndim == 1 else score.shape[1])
        savings: Matrix = self.matrix.max(axis=1, keepdims=True) - self.matrix
        return savings[y.astype(np.int64)]


def _square(values: Any) -> Matrix:
    try:
        matrix = np.array(values, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not 2 <= len(matrix) == matrix.shape[1] or not np.isfinite(matrix).all():
        raise ParameterError(
            "A cost or utility matrix is a square table of finite numbers, with a row for each "
            f"true class and a column for each decision; got {values!r}."
        )
    return matrix
