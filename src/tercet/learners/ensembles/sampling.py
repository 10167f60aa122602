"""What forests and bagging share: drawing each member's rows, and scoring those it left out."""

import numbers
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import r2_score

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, expect_array
from tercet.core.errors import ParameterError, counted
from tercet.core.kernel import kernel
from tercet.core.parameters import check_number
from tercet.core.random import random_fraction
from tercet.representations.trees import TreeEnsemble

# Beyond this, one binomial draw for each row is quicker than drawing the rows one by one.
_MOST_DRAWS_FOR_A_ROW = 8


def member_seeds(seed: int, count: int) -> Indices:
    """Return a seed for each member. A larger count only adds to the list."""
    return np.random.default_rng(seed).integers(2**31 - 1, size=count)


def equal_shares(count: int) -> Vector:
    """Return equal shares whose running sums are exact, so that no probability passes 1."""
    return np.diff(np.round(np.arange(count + 1) / count * 2**53)) / 2**53


def averaged(trees: TreeEnsemble) -> TreeEnsemble:
    """Turn a sum of trees into their mean."""
    shares = equal_shares(trees.n_trees).repeat(trees.n_splits + 1)
    return replace(trees, values=trees.values * shares[:, None])


def count_or_share(name: str, value: Any, whole: float, least: int = 1) -> float:
    """Read a parameter that is a count if it is an integer, and else a share of the whole."""
    is_count = isinstance(value, numbers.Integral)
    check_number(name, value, f"[{least}, 1e18]" if is_count else "(0, 1]")
    return float(value if is_count else value * whole)


@dataclass(frozen=True, eq=False)
class RowSampler:
    """Draws `size` rows: by their weights with replacement, or else evenly from those with any."""

    n_rows: int
    size: int
    replaces: bool
    weights: Vector | None  # None if they are all alike

    def __post_init__(self) -> None:
        if self.weights is not None:
            expect_array("weights", self.weights, np.float64, self.n_rows)
            if not (self.weights.min() >= 0 and 0 < self.weights.sum() < np.inf):
                raise ValueError("weights must be finite, not negative, and not all 0.")

    @classmethod
    def of(cls, weights: Vector, max_samples: float | None, replaces: bool) -> Self:
        """A share is of the total weight, which counts as no less than the number of rows."""
        size = n_rows = int(np.count_nonzero(weights))
        if max_samples is not None:
            is_count = isinstance(max_samples, numbers.Integral)
            check_number("max_samples", max_samples, "[1, 1e18]" if is_count else "(0, 1e6]")
            whole = max(weights.sum(), n_rows) if replaces else n_rows
            size = max(1, int(max_samples if is_count else max_samples * whole))
        if size > n_rows and not replaces:
            raise ParameterError(f"max_samples is {size:,}, but there are {n_rows:,} rows.")
        return cls(len(weights), size, replaces, weights.copy() if np.ptp(weights) else None)

    def counts(self, seed: int) -> Vector:
        """Return how many times each row is drawn."""
        counts = np.zeros(self.n_rows)
        if not self.replaces:
            rows = self.n_rows if self.weights is None else np.flatnonzero(self.weights)
            counts[np.random.default_rng(seed).permutation(rows)[: self.size]] = 1
        elif self.size <= _MOST_DRAWS_FOR_A_ROW * self.n_rows:
            _draw(np.uint64(seed), self.size, *self._guide_table, counts)
        else:
            chances = counts + 1 if self.weights is None else self.weights
            counts += np.random.default_rng(seed).multinomial(self.size, chances / chances.sum())
        return counts

    def rows(self, seed: int) -> Array:
        """Return the rows drawn, in order, each as often as it was."""
        return np.arange(self.n_rows, dtype=np.int32).repeat(self.counts(seed).astype(np.int64))

    @cached_property
    def _guide_table(self) -> tuple[Vector, Indices]:
        """Chen and Asau (1974)."""
        if self.weights is None:
            return np.empty(0), np.empty(0, np.int64)
        ends = np.cumsum(self.weights)
        ends = ends / ends[-1] * self.n_rows
        return ends, np.searchsorted(ends, np.arange(self.n_rows), side="right")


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
