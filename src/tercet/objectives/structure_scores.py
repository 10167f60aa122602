"""How well a set of parents explains a variable. A network's score is the sum over its variables.

`score(counts, n_configurations, n_rows)` takes counts of shape (some, child's states, others) and
returns a score for each of the others. Each (some, other) is one configuration of the parents, of
which that other's family has `n_configurations` in all. Any object with this method is a score.
"""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.errors import ParameterError


@dataclass(frozen=True)
class BIC:
    """The log likelihood, less penalty * log(rows) / 2 for each free parameter. Schwarz (1978).

    >>> BIC().score(np.array([[[4.0], [4.0]]]), np.ones(1), 8).round(3).tolist()
    [-6.585]
    """

    penalty: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.penalty, numbers.Real) and 0 <= self.penalty < math.inf):
            raise ParameterError(f"penalty must be a number of 0 or more, got {self.penalty!r}.")

    def price(self, n_rows: float) -> float:
        """Return what one free parameter costs."""
        return self.penalty * math.log(max(n_rows, 1)) / 2

    def score(self, counts: Array, n_configurations: Array, n_rows: float) -> Vector:
        cost = self.price(n_rows) * len(counts) * (counts.shape[1] - 1)
        cells, totals = counts.reshape(-1, counts.shape[2]), counts.sum(axis=1)
        return np.asarray(_sums_of_x_log_x(cells) - _sums_of_x_log_x(totals) - cost)


@dataclass(frozen=True)
class BDeu:
    """The log marginal likelihood, under a prior worth so many rows spread evenly over each table.

    Buntine (1991); Heckerman, Geiger and Chickering (1995).

    >>> np.exp(BDeu(2).score(np.array([[[1.0], [1.0]]]), np.ones(1), 2)).round(4).tolist()
    [0.1667]
    """

    equivalent_sample_size: float = 1.0

    def __post_init__(self) -> None:
        size = self.equivalent_sample_size
        if not (isinstance(size, numbers.Real) and 0 < size < math.inf):
            raise ParameterError(f"equivalent_sample_size must be above 0, got {size!r}.")

    def score(self, counts: Array, n_configurations: Array, n_rows: float) -> Vector:
        from scipy.special import gammaln

        by_row = self.equivalent_sample_size / n_configurations
        by_cell = by_row / counts.shape[1]
        cells = (gammaln(counts + by_cell) - gammaln(by_cell)).sum(axis=(0, 1))
        rows = (gammaln(counts.sum(axis=1) + by_row) - gammaln(by_row)).sum(axis=0)
        return np.asarray(cells - rows)


def _sums_of_x_log_x(counts: Array) -> Vector:
    terms = np.log(counts + 1e-300)
    terms *= counts
    return np.asarray(terms.sum(axis=0))
