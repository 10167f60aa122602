"""Rank each column once, so that trees compare small integers and still split exactly."""

from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, parallel_map
from tercet.representations.tree_kernels import category_bit
from tercet.tables.schema import Values

Ranks: TypeAlias = tuple[Array, Indices, Indices]


@dataclass(frozen=True, eq=False, kw_only=True)
class RankedValues(Values):
    """Number columns with their ranks, for many fits to the same rows with different weights."""

    ranks: Ranks

    @classmethod
    def of(cls, values: Values) -> Self:
        matrix = kernel_array(values.matrix)
        return cls(values.schema, matrix, ranks=ranked(matrix, np.zeros(matrix.shape[1], np.bool_)))


def ranked(design: Matrix, is_categorical: Mask) -> Ranks:
    """Return `ranks`, `first_column` and `n_ranks`, as `Table` holds them."""
    n_rows, n_features = design.shape
    by_feature = np.empty((n_features, n_rows), np.uint32)
    n_ranks, has_gaps = np.zeros(n_features, np.int64), np.zeros(n_features, np.bool_)

    def rank_group(first: int) -> None:  # neighbouring features share their cache lines
        group = slice(first, first + 8)
        columns = np.empty(by_feature[group].shape)
        seen = np.empty(n_rows + 64, np.uint32)
        outputs = by_feature[group], n_ranks[group], has_gaps[group]
        _rank_small_integers(design, first, is_categorical[group], columns, seen, *outputs)
        for at in np.flatnonzero(n_ranks[group] == 0):
            feature, column = first + at, columns[at]
            if has_gaps[feature]:  # a NaN would turn off NumPy's vectorized sort
                known = np.flatnonzero(column == column)
                order = known[column[known].argsort()]
            else:
                order = column.argsort()
            n_ranks[feature] = _rank_in_order(column, order, by_feature[feature])

    parallel_map(rank_group, range(0, n_features, 8), 20 * design.size)
    n_columns = 1 + (has_gaps & ~is_categorical)
    first_column = np.append(0, np.cumsum(n_columns))
    ranks = np.empty((n_rows, first_column[-1]), np.uint32)

    def lay_out(shard: slice) -> None:
        _lay_out(by_feature, first_column, n_ranks, shard.start, ranks[shard])

    map_shards(lay_out, n_rows, 2 * n_features)
    return ranks, first_column, kernel_array(n_ranks.repeat(n_columns), np.int64)


@kernel
def _rank_small_integers(
    design: Matrix,
    first: int,
    is_categorical: Mask,
    columns: Matrix,
    seen: Array,
    ranks: Array,
    n_ranks: Indices,
    has_gaps: Mask,
) -> None:
    """Copy some columns out, and rank those that need no sort. The others keep 0 `n_ranks`."""
    for row in range(len(design)):
        for at in range(len(columns)):
            columns[at, row] = design[row, np.uint64(first + at)]
    for at in range(len(columns)):
        low, high, n_gaps, n_fractions = np.inf, -np.inf, 0, 0
        for row in range(len(design)):
            if is_categorical[at]:
                columns[at, row] = category_bit(columns[at, row])
            value = columns[at, row]
            low, high = value if value < low else low, value if value > high else high
            n_gaps += value != value
            n_fractions += value != np.floor(value)
        has_gaps[at], low = n_gaps > 0, 0.0 if is_categorical[at] else low
        if n_fractions or not high - low < len(seen):
            continue
        for slot in range(int(high - low) + 1):
            seen[slot] = is_categorical[at]
        for row in range(len(design)):
            seen[np.uint32(columns[at, row] - low)] = 1
        for slot in range(int(high - low) + 1):
            seen[slot], n_ranks[at] = n_ranks[at], n_ranks[at] + seen[slot]
        for row in range(len(design)):
            ranks[at, row] = seen[np.uint32(columns[at, row] - low)]


@kernel
def _rank_in_order(column: Vector, order: Indices, ranks: Array) -> int:
    """Number the distinct values, then the gaps, which `order` leaves out. Return the count."""
    rank, last = -1, np.nan
    for row in order:
        rank += column[np.uint64(row)] != last
        ranks[np.uint64(row)], last = rank, column[np.uint64(row)]
    if len(order) < len(column):
        rank += 1
        for row in range(len(column)):
            if np.isnan(column[row]):
                ranks[row] = rank
    return rank + 1


@kernel
def _lay_out(
    by_feature: Array, first_column: Indices, n_ranks: Indices, start: int, ranks: Array
) -> None:
    for block in range(0, len(ranks), 64):
        for feature in range(len(by_feature)):
            column = np.uint64(first_column[feature])
            has_two = first_column[feature + 1] - first_column[feature] > 1
            for row in range(block, min(block + 64, len(ranks))):
                rank = by_feature[feature, np.uint64(start + row)]
                ranks[np.uint64(row), column] = rank
                if has_two:
                    gaps_first = rank + 1 if rank + 1 < n_ranks[feature] else 0
                    ranks[np.uint64(row), column + np.uint64(1)] = gaps_first
