"""Rank each column once, so that trees compare small integers and still split exactly."""

from typing import TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, parallel_map
from tercet.core.simd import reinterpret
from tercet.representations.tree_kernels import category_bit

# The fields of `Table` from `ranks` to `n_ranks`.
Ranks: TypeAlias = tuple[Array, int, Array, Array, Indices, Indices]

# Up to this size a row's ranks lie together, so that one cache line serves several columns.
_MOST_ROW_BYTES = 256


def ranked(design: Matrix, is_categorical: Mask) -> Ranks:
    n_rows, n_features = design.shape
    by_feature = np.empty((n_features, n_rows), np.uint32)
    n_ranks, has_gaps = np.zeros(n_features, np.int64), np.zeros(n_features, np.bool_)
    row_mask = (1 << n_rows.bit_length()) - 1

    def rank_group(first: int) -> None:  # neighbouring features share their cache lines
        group = slice(first, first + 8)
        columns = np.empty(by_feature[group].shape)
        seen = np.empty(n_rows + 64, np.uint32)
        outputs = by_feature[group], n_ranks[group], has_gaps[group]
        _rank_small_integers(design, first, is_categorical[group], columns, seen, *outputs)
        for at in np.flatnonzero(n_ranks[group] == 0):
            feature, column = first + at, columns[at]
            keys = np.empty(n_rows, np.int64)
            order = keys[: _rough_keys(column, row_mask, keys)]
            order.sort()  # several times quicker than argsort
            order &= row_mask
            while not (count := _rank_in_order(column, order, by_feature[feature])):
                order = order[column[order].argsort(kind="stable")]  # quick, as it is nearly sorted
            n_ranks[feature] = count

    parallel_map(rank_group, range(0, n_features, 8), 20 * design.size)
    n_columns = 1 + (has_gaps & ~is_categorical)
    first_column = np.append(0, np.cumsum(n_columns))
    n_ranks = kernel_array(n_ranks.repeat(n_columns), np.int64)
    widths = 1 + np.searchsorted([2**8, 2**16, 2**24], n_ranks)
    masks, stride = ((1 << 8 * widths) - 1).astype(np.uint32), int(widths.sum())
    offsets = np.cumsum(widths) - widths
    if stride > _MOST_ROW_BYTES:  # an odd number of lines between columns spreads them in the cache
        stride = int(widths.max())
        offsets = np.arange(len(widths)) * 64 * ((n_rows * stride + 63) // 64 | 1)
    ranks = np.empty(offsets[-1] + n_rows * stride + 4, np.uint8)

    def lay_out(shard: slice) -> None:
        layout = first_column, n_ranks, offsets, widths, stride
        _lay_out(by_feature, *layout, shard.start, shard.stop, ranks)

    map_shards(lay_out, n_rows, 2 * n_features)
    return ranks, stride, offsets.astype(np.uint64), masks, first_column, n_ranks


def unranked(n_features: int) -> Ranks:
    """Return a stand-in for random cuts and sparse columns, which need no ranks."""
    zeros, columns = np.zeros(n_features, np.int64), np.arange(n_features + 1)
    return np.empty(0, np.uint8), 0, zeros.view(np.uint64), zeros.astype(np.uint32), columns, zeros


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
def _rough_keys(column: Vector, row_mask: int, keys: Indices) -> int:
    """List the known values as integers in the same order, with their rows as their last bits."""
    count = 0
    for row in range(len(column)):
        bits = reinterpret(column[row] + 0.0, np.int64)
        keys[np.uint64(count)] = ((bits ^ ((bits >> 63) & (2**63 - 1))) & ~row_mask) | row
        count += column[row] == column[row]
    return count


@kernel
def _rank_in_order(column: Vector, order: Indices, ranks: Array) -> int:
    """Number the distinct values and then the gaps. Return the count, or 0 if `order` is wrong."""
    rank, last = -1, np.nan
    for row in order:
        if column[np.uint64(row)] < last:
            return 0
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
    by_feature: Array,
    first_column: Indices,
    n_ranks: Indices,
    offsets: Indices,
    widths: Indices,
    stride: int,
    start: int,
    stop: int,
    ranks: Array,
) -> None:
    for block in range(start, stop, 128):
        for feature in range(len(by_feature)):
            for column in range(first_column[feature], first_column[feature + 1]):
                turn, count = column - first_column[feature], n_ranks[column]
                for byte in range(widths[column]):
                    offset = offsets[column] + byte
                    for row in range(block, min(block + 128, stop)):
                        rank = by_feature[feature, np.uint64(row)] + turn  # gaps come round to 0
                        ranks[np.uint64(row * stride + offset)] = (rank < count) * rank >> 8 * byte
