"""The training rows as bins, and every condition that could narrow a rule on them."""

from typing import NamedTuple, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.learners.boosting.binning import MOST_BINS, bin_table
from tercet.representations.rules import Comparison

# Only the commonest levels of a category can be named in a rule.
MOST_LEVELS = 2000
# Bin 0 is a missing value. Bin 1 of a category holds the levels that cannot be named.
_FIRST_LEVEL = 2
# Neighbouring thresholds are nearly the same condition, so naming one is charged less than in full.
_SHARE_OF_BITS = 0.75


class Condition(NamedTuple):
    column: int
    comparison: int
    bin: int


Rule: TypeAlias = tuple[Condition, ...]


class BinnedRows:
    """Rows and their weights. Sets of rows are masks, or sorted positions."""

    def __init__(self, design: Array, is_category: Mask, weights: Vector) -> None:
        self.weights, self.is_category = weights, is_category
        self.by_column = np.empty(design.shape[::-1], np.uint16)
        if len(numbers := np.flatnonzero(~is_category)):
            columns = design[:, numbers] if is_category.any() else design
            uneven = None if np.all(weights == 1) else weights
            table = bin_table(columns, uneven, is_category[numbers], MOST_BINS, seed=0)
            self.by_column[numbers[table.feature]] = table.by_column[:, : len(design)]
        for column in np.flatnonzero(is_category).tolist():
            self._bin_levels(column, design[:, column])
        n_bins = self.by_column.max(axis=1).astype(np.int64) + 1
        self._starts = np.append(0, np.cumsum(n_bins))
        self._by_row = np.ascontiguousarray(self.by_column.T)
        self._histogram = np.empty((self._starts[-1], 2))
        self._found = np.empty((2 * self._starts[-1], 3), np.int64)
        self._kept = np.empty((2 * self._starts[-1], 2))
        # The bits that name a condition: its column, then one of the column's bins.
        self.bits = (_SHARE_OF_BITS * np.log2(len(n_bins) * np.maximum(n_bins - 1, 2))).tolist()

    def __len__(self) -> int:
        return len(self.weights)

    def meets(self, condition: Condition, rows: Indices | None = None) -> Mask:
        """Say which rows meet a condition: all of them, or those given."""
        column, comparison, at = condition
        bins = self.by_column[column] if rows is None else self.by_column[column].take(rows)
        if comparison == Comparison.AT_MOST:
            return np.asarray(bins - np.uint16(1) < at)  # bin 0 wraps round to the top
        if comparison == Comparison.DIFFERS:
            return np.asarray(bins != at)
        return np.asarray(bins == at if comparison in _EQUALITIES else bins > at)

    def covered(self, rule: Rule) -> Mask:
        mask = np.ones(len(self), np.bool_)
        for condition in rule:
            mask &= self.meets(condition)
        return mask

    def counts(self, rows: Indices, is_positive: Mask) -> tuple[float, float]:
        """Return the weight of the rows of other classes, and of the rule's own."""
        return _weigh(rows, is_positive, self.weights)

    def narrowings(
        self, rows: Indices, is_positive: Mask, least_weight: float
    ) -> tuple[Indices, Matrix]:
        """Return the conditions that raise precision on these rows, and the counts each keeps.

        Both arrays are overwritten by the next call.
        """
        _fill_histogram(
            rows, is_positive, self.weights, self._by_row, self._starts, self._histogram
        )
        count = _list_conditions(
            self._histogram, self._starts, self.is_category, least_weight, self._found, self._kept
        )
        return self._found[:count], self._kept[:count]

    def ranges(self, column: int, values: Array) -> tuple[Vector, Vector]:
        """Return the least and the greatest of a column's values in each bin."""
        least = np.full(self._starts[column + 1] - self._starts[column], np.inf)
        most, bins = -least, self.by_column[column].astype(np.int64)
        with np.errstate(invalid="ignore"):
            np.minimum.at(least, bins, kernel_array(values))
            np.maximum.at(most, bins, kernel_array(values))
        return least, most

    def _bin_levels(self, column: int, codes: Array) -> None:
        places = np.nan_to_num(codes + _FIRST_LEVEL).astype(np.int64)
        weight = np.bincount(places, self.weights, _FIRST_LEVEL)[_FIRST_LEVEL:]
        named = np.argsort(-weight, kind="stable")[: min(MOST_LEVELS, np.count_nonzero(weight))]
        bin_of = np.minimum(np.arange(len(weight) + _FIRST_LEVEL), 1)
        bin_of[named + _FIRST_LEVEL] = np.arange(len(named)) + _FIRST_LEVEL
        self.by_column[column] = bin_of[places]


_EQUALITIES = (Comparison.EQUALS, Comparison.IS_MISSING)


@kernel
def _weigh(rows: Indices, is_positive: Mask, weights: Vector) -> tuple[float, float]:
    negative, positive = 0.0, 0.0
    for row in rows:
        own = weights[np.uint64(row)] * is_positive[np.uint64(row)]
        negative, positive = negative + (weights[np.uint64(row)] - own), positive + own
    return negative, positive


@kernel
def _fill_histogram(
    rows: Indices,
    is_positive: Mask,
    weights: Vector,
    by_row: Array,
    starts: Indices,
    histogram: Matrix,
) -> None:
    for at in range(len(histogram)):
        histogram[at, 0] = histogram[at, 1] = 0.0
    for signed_row in rows:
        row = np.uint64(signed_row)
        side, weight = np.uint64(is_positive[row]), weights[row]
        for column in range(by_row.shape[1]):
            histogram[np.uint64(starts[column] + by_row[row, column]), side] += weight


@kernel
def _list_conditions(
    histogram: Matrix,
    starts: Indices,
    is_category: Mask,
    least_weight: float,
    found: Indices,
    kept: Matrix,
) -> int:
    count = 0
    for column in range(len(is_category)):
        start, end = starts[column], starts[column + 1]
        negative, positive = 0.0, 0.0
        for at in range(start + 1, end):
            negative, positive = negative + histogram[at, 0], positive + histogram[at, 1]
        gaps = histogram[start, 0], histogram[start, 1]
        # The margin keeps rounding from passing a condition that changes nothing.
        odds = (positive + gaps[1]) / (negative + gaps[0]) * (1 + 1e-9)
        lists = found, kept, column, odds, least_weight
        count = _offer(lists, count, Comparison.IS_MISSING.value, 0, gaps[0], gaps[1])
        count = _offer(lists, count, Comparison.IS_KNOWN.value, 0, negative, positive)
        if is_category[column]:
            # The first of equal gains wins, and "is" reads better than "is not".
            for comparison in (Comparison.EQUALS.value, Comparison.DIFFERS.value):
                for at in range(start + _FIRST_LEVEL, end):
                    others, own = histogram[at, 0], histogram[at, 1]
                    if others + own > 0:
                        if comparison == Comparison.DIFFERS.value:
                            others, own = negative + gaps[0] - others, positive + gaps[1] - own
                        count = _offer(lists, count, comparison, at - start, others, own)
            continue
        others, own, last = 0.0, 0.0, start
        for at in range(start + 1, end):
            if histogram[at, 0] + histogram[at, 1] == 0:
                continue
            # A cut is wasted unless it keeps a positive on one side and drops a negative beside it.
            cut = (last + at - 1) // 2 - start
            if last > start and histogram[last, 1] > 0 and histogram[at, 0] > 0:
                count = _offer(lists, count, Comparison.AT_MOST.value, cut, others, own)
            if last > start and histogram[last, 0] > 0 and histogram[at, 1] > 0:
                above = negative - others, positive - own
                count = _offer(lists, count, Comparison.ABOVE.value, cut, above[0], above[1])
            others, own, last = others + histogram[at, 0], own + histogram[at, 1], at
    return count


@inlined
def _offer(
    lists: tuple[Indices, Matrix, int, float, float],
    count: int,
    comparison: int,
    at: int,
    negative: float,
    positive: float,
) -> int:
    found, kept, column, least_odds, least_weight = lists
    found[count, 0], found[count, 1], found[count, 2] = column, comparison, at
    kept[count, 0], kept[count, 1] = max(negative, 0.0), positive
    return count + int((positive > least_odds * negative) & (negative + positive >= least_weight))
