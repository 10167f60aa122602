"""What forests and bagging share: drawing each member's rows, and scoring those it left out."""

import numbers
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import r2_score

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.errors import counted
from tercet.core.kernel import kernel
from tercet.core.parameters import check_number
from tercet.core.random import random_fraction

# Beyond this, one binomial draw for each row is quicker than drawing the rows one by one.
_MOST_DRAWS_FOR_A_ROW = 8


def member_seeds(seed: int, count: int) -> Indices:
    """Return a seed for each member. A larger count only adds to the list."""
    return np.random.default_rng(seed).integers(2**31 - 1, size=count)


def count_or_share(name: str, value: Any, whole: float, least: int = 1) -> float:
    """Read a parameter that is a count if it is an integer, and else a share of the whole."""
    is_count = isinstance(value, numbers.Integral)
    check_number(name, value, f"[{least}, 1e18]" if is_count else "(0, 1]")
    return float(value if is_count else value * whole)


def sample_size(max_samples: float | None, weights: Vector) -> int:
    """A share is of the total weight, which counts as no less than the number of rows."""
    n_rows = int(np.count_nonzero(weights))
    if max_samples is None:
        return n_rows
    return max(1, int(count_or_share("max_samples", max_samples, max(weights.sum(), n_rows))))


class Bootstrap:
    """Draws `size` rows with replacement, with chances in proportion to their weights."""

    def __init__(self, weights: Vector, size: int) -> None:
        self._size, self._n_rows = size, len(weights)
        self._ends, self._guide = np.empty(0), np.empty(0, np.int64)
        if weights.min() < weights.max():  # the guide table of Chen and Asau (1974)
            ends = np.cumsum(weights)
            self._ends = ends / ends[-1] * len(weights)
            self._guide = np.searchsorted(self._ends, np.arange(len(weights)), side="right")

    def counts(self, seed: int) -> Vector:
        """Return how many times each row is drawn."""
        counts = np.zeros(self._n_rows)
        if self._size <= _MOST_DRAWS_FOR_A_ROW * self._n_rows:
            _draw(np.uint64(seed), self._size, self._ends, self._guide, counts)
            return counts
        chances = np.diff(self._ends, prepend=0) if len(self._ends) else counts + 1
        return counts + np.random.default_rng(seed).multinomial(self._size, chances / chances.sum())


@kernel
def _draw(seed: np.uint64, size: int, ends: Vector, guide: Indices, counts: Vector) -> None:
    last = np.nextafter(len(counts), 0.0)
    for draw in range(size):
        # Trees key their own draws by the seed and a small position, so these start far away.
        point = min(random_fraction(seed, draw + 2**62) * len(counts), last)
        row = np.uint64(np.int64(point))
        if len(ends):
            row = np.uint64(guide[row])
            while ends[row] <= point:
                row += np.uint64(1)
        counts[row] += 1.0


class OutOfBag:
    """Each row's mean prediction by the members that did not learn from it."""

    def __init__(self, n_rows: int, width: int) -> None:
        self._sums, self._counts = np.zeros((n_rows, width)), np.zeros(n_rows)

    def add(self, predictions: Matrix, is_left_out: Mask) -> None:
        self._sums += predictions * is_left_out[:, None]
        self._counts += is_left_out

    def means(self) -> Matrix:
        """A row that every member drew gets NaN, and is left out of the score."""
        with np.errstate(invalid="ignore"):
            return self._sums / self._counts[:, None]

    def score(self, ensemble: Any, y: Any, predicted: Array, weights: Vector) -> float:
        if n_unscored := np.count_nonzero(self._counts == 0):
            warnings.warn(
                f"{counted(int(n_unscored), 'row')} had no out-of-bag prediction, and the score "
                "leaves them out. Raise n_estimators.",
                stacklevel=4,
            )
        rows = (self._counts > 0) & (weights > 0)
        true, predicted = np.asarray(y).reshape(predicted.shape)[rows], predicted[rows]
        if callable(ensemble.oob_score):
            return float(ensemble.oob_score(true, predicted))
        if not rows.any():
            return float("nan")
        if is_classifier(ensemble):
            is_right = (true == predicted).reshape(len(true), -1).all(axis=1)
            return float(np.average(is_right, weights=weights[rows]))
        return float(r2_score(true, predicted, sample_weight=weights[rows]))
