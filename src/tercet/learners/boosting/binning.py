"""Columns as bytes. Bin 0 is a missing value, and a number x is in bin 1 + #{edges < x}."""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, parallel_map
from tercet.representations.tree_kernels import category_bit

MOST_BINS = 255
BLOCK_COLUMNS = 8
WORD_ROWS = 64

# The edges of a longer table come from this many rows.
_SAMPLE_ROWS = 131_072

# A block is up to 8 columns of one kind. Its histogram interleaves them: 8 sums for each bin.
BLOCK = np.dtype(
    [(name, "i8") for name in ("first_column", "n_columns", "n_bins", "offset", "is_categorical")]
)


class BinnedTable(NamedTuple):
    """The training rows, padded to a whole number of 64-row words, in the two orders needed."""

    by_block: Array  # (blocks, rows) uint64, a byte for each column: histograms read this
    by_column: Array  # (columns, rows) uint8: splits read this
    blocks: Array  # (blocks,) BLOCK
    feature: Indices  # (columns,) each column's position in the design matrix
    edges: Matrix  # (columns, 256) where bins 0 to 255 end; infinite past the last bin


def bin_table(
    design: Array, weights: Vector | None, is_categorical: Mask, max_bins: int, seed: int
) -> BinnedTable:
    n_rows, n_features = design.shape
    sample: slice | Indices = slice(None)
    if n_rows > _SAMPLE_ROWS:
        # One row from each of many equal stretches, which covers a sorted table evenly.
        places = np.arange(_SAMPLE_ROWS) + np.random.default_rng(seed).random(_SAMPLE_ROWS)
        sample = np.minimum(places * (n_rows / _SAMPLE_ROWS), n_rows - 1).astype(np.int64)
    sample_weights = None if weights is None else weights[sample]
    edges = np.full((n_features, MOST_BINS + 1), np.inf)
    edges[:, 0] = -np.inf

    def count_bins(feature: int) -> int:
        if is_categorical[feature]:
            return int(np.fmax.reduce(design[:, feature], initial=0)) + 2
        return find_edges(design[:, feature][sample], sample_weights, edges[feature, :max_bins])

    sorting_nanoseconds = 10 * min(n_rows, _SAMPLE_ROWS) * n_features
    n_bins = np.array(parallel_map(count_bins, range(n_features), sorting_nanoseconds))
    # A block is scanned for as many bins as its largest column has, so like goes with like.
    order = np.lexsort((-n_bins, is_categorical))
    blocks = _plan_blocks(n_bins[order], int(np.sum(~is_categorical)))
    n_padded = -(-n_rows // WORD_ROWS) * WORD_ROWS
    table = BinnedTable(
        aligned_zeros((len(blocks), n_padded), np.uint64),
        aligned_zeros((n_features, n_padded), np.uint8),
        blocks,
        order,
        edges[order],
    )

    def bin_shard(shard: slice) -> None:
        _bin_rows(kernel_array(design[shard]), shard.start, table)

    map_shards(bin_shard, n_rows, 3 * n_features, most_rows=2**19 // n_features)
    return table


def histogram_size(table: BinnedTable) -> int:
    return BLOCK_COLUMNS * int(table.blocks["n_bins"].sum())


def _plan_blocks(n_bins: Indices, n_numeric: int) -> Array:
    kinds = ((0, n_numeric), (n_numeric, len(n_bins)))
    rows, offset = [], 0
    for is_categorical, (start, stop) in enumerate(kinds):
        for first in range(start, stop, BLOCK_COLUMNS):
            n_columns = min(BLOCK_COLUMNS, stop - first)
            rows.append((first, n_columns, n_bins[first], offset, is_categorical))
            offset += BLOCK_COLUMNS * n_bins[first]
    return np.array(rows, BLOCK)


def find_edges(column: Array, weights: Vector | None, edges: Vector) -> int:
    if weights is None:
        return _place_edges(kernel_array(np.sort(column)), np.empty(0), edges)
    order = np.argsort(column)
    return _place_edges(kernel_array(column[order]), weights[order], edges)


@kernel
def _place_edges(values: Vector, weights: Vector, edges: Vector) -> int:
    """Cut sorted values into at most len(edges) bins of about equal weight; return bins + 1.

    A value that outweighs a fair share gets a bin to itself, and the others share what is left.
    """
    count = len(values)
    while count and np.isnan(values[count - 1]):
        count -= 1
    weight_left, distinct_left = 0.0, 0
    for index in range(count):
        weight_left += weights[index] if len(weights) else 1.0
        distinct_left += index == 0 or values[index] != values[index - 1]
    current, in_bin, index = 1, 0.0, 0
    fair_share = weight_left / len(edges)
    while index < count and current < len(edges):
        first, run = index, 0.0
        while index < count and values[index] == values[first]:
            run += weights[index] if len(weights) else 1.0
            index += 1
        bins_to_spare = distinct_left <= len(edges) - current
        if in_bin > 0 and (in_bin + run / 2 > fair_share or run > fair_share or bins_to_spare):
            below, above = values[first - 1], values[first]
            middle = below / 2 + above / 2
            edges[current] = middle if below <= middle < above else below
            weight_left -= in_bin
            fair_share = weight_left / (len(edges) - current)
            current, in_bin = current + 1, 0.0
        in_bin += run
        distinct_left -= 1
    return current + 1


@kernel
def _bin_rows(rows: Matrix, start: int, table: BinnedTable) -> None:
    for first in range(0, len(rows), WORD_ROWS):
        tile = rows[first : first + WORD_ROWS]
        for index in range(len(table.blocks)):
            block = table.blocks[index]
            words = table.by_block[index, start + first :]
            for place in range(block.n_columns):
                column = block.first_column + place
                feature, edges = np.uint64(table.feature[column]), table.edges[column]
                bins = table.by_column[column, start + first :]
                for row in range(len(tile)):
                    value = tile[row, feature]
                    if block.is_categorical:
                        found = category_bit(value)
                    else:
                        below = np.uint64(0)  # a binary search with no branch
                        for step in (128, 64, 32, 16, 8, 4, 2, 1):
                            below += np.uint64(step * (edges[below + np.uint64(step)] < value))
                        found = below + np.uint64(not np.isnan(value))
                    bins[row] = found
                    words[row] |= found << np.uint64(8 * place)
