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
SAMPLE_ROWS = 131_072

# A block is up to 8 columns of one kind. Its histogram interleaves them: 8 sums for each bin.
BLOCK = np.dtype(
    [(name, "i8") for name in ("first_column", "n_columns", "n_bins", "offset", "is_categorical")]
)


class Bins(NamedTuple):
    """How a design's features are cut, and their order as columns of a binned table."""

    blocks: Array  # (blocks,) BLOCK
    feature: Indices  # (columns,) each column's position in the design matrix
    edges: Matrix  # (columns, 256) where bins 0 to 255 end; infinite past the last bin

    @classmethod
    def of(cls, edges: Matrix, n_bins: Indices, is_categorical: Mask) -> "Bins":
        # A block is scanned for as many bins as its largest column has, so like goes with like.
        order = np.lexsort((-n_bins, is_categorical))
        return cls(_plan_blocks(n_bins[order], int(np.sum(~is_categorical))), order, edges[order])

    @property
    def histogram_size(self) -> int:
        return BLOCK_COLUMNS * int(self.blocks["n_bins"].sum())

    def of_rows(self, design: Array) -> Array:
        """Return the bins (columns, rows), padded to a whole number of 64-row words."""
        n_rows, n_features = design.shape
        by_column = aligned_zeros((n_features, -(-n_rows // WORD_ROWS) * WORD_ROWS), np.uint8)

        def bin_shard(shard: slice) -> None:
            _bin_rows(kernel_array(design[shard]), shard.start, self, by_column)

        map_shards(bin_shard, n_rows, 3 * n_features, most_rows=2**19 // n_features)
        return by_column

    def by_block(self, by_column: Array) -> Array:
        """Return the bins (blocks, rows) as uint64, with a byte for each of a block's columns."""
        by_block = aligned_zeros((len(self.blocks), by_column.shape[1]), np.uint64)
        cells = by_block.view(np.uint8).reshape(len(self.blocks), -1, BLOCK_COLUMNS)
        spans = self.blocks[["first_column", "n_columns"]].tolist()

        def interleave(shard: slice) -> None:
            for own, (first, n_columns) in zip(cells, spans, strict=True):
                for place in range(n_columns):
                    own[shard, place] = by_column[first + place, shard]

        map_shards(interleave, by_column.shape[1], len(by_column) / 2, most_rows=2**16)
        return by_block

    def restored(self, by_column: Array) -> Matrix:
        """Return a design that every split between bins sends as it would the real one."""
        is_categorical = np.repeat(self.blocks["is_categorical"], self.blocks["n_columns"])
        values = np.where(is_categorical[:, None], np.arange(-1, MOST_BINS), self.edges)
        values[:, 0] = np.nan
        design = np.empty(by_column.shape[::-1])
        for feature, own, bins in zip(self.feature, values, by_column, strict=True):
            design[:, feature] = own.take(bins)
        return design


class Binned(NamedTuple):
    feature: Indices
    by_column: Array


def bin_table(
    design: Array, weights: Vector | None, is_categorical: Mask, max_bins: int, seed: int
) -> Binned:
    """Find the edges of a table in memory, and bin it."""
    sample, edges = sampled_rows(len(design), seed), no_edges(design.shape[1])
    sample_weights = None if weights is None else weights[sample]

    def count_bins(feature: int) -> int:
        if is_categorical[feature]:
            return count_levels(design[:, feature])
        return find_edges(design[sample, feature], sample_weights, edges[feature, :max_bins])

    n_bins = parallel_map(count_bins, range(len(edges)), 10 * len(sample) * len(edges))
    bins = Bins.of(edges, np.array(n_bins), is_categorical)
    return Binned(bins.feature, bins.of_rows(design))


def sampled_rows(n_rows: int, seed: int) -> Indices:
    """Take one row from each of many equal stretches, which covers a sorted table evenly."""
    if n_rows <= SAMPLE_ROWS:
        return np.arange(n_rows)
    places = np.arange(SAMPLE_ROWS) + np.random.default_rng(seed).random(SAMPLE_ROWS)
    return np.minimum(places * (n_rows / SAMPLE_ROWS), n_rows - 1).astype(np.int64)


def no_edges(n_features: int) -> Matrix:
    edges = np.full((n_features, MOST_BINS + 1), np.inf)
    edges[:, 0] = -np.inf
    return edges


def count_levels(codes: Array) -> int:
    """Return the number of bins of a category, that of missing values included."""
    return int(np.fmax.reduce(codes, initial=0)) + 2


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
    """Fill in a number column's edges from the second on, and return its bins + 1."""
    return place_edges(*in_order(column, weights), edges)


def in_order(column: Array, weights: Vector | None) -> tuple[Array, Vector | None]:
    if weights is None:
        return np.sort(column), None
    order = np.argsort(column)
    return column[order], weights[order]


def place_edges(values: Array, weights: Vector | None, edges: Vector) -> int:
    """Do as `find_edges`, for values that are `in_order`."""
    weights = np.empty(0) if weights is None else kernel_array(weights)
    return _place_edges(kernel_array(values), weights, edges)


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
def _bin_rows(rows: Matrix, start: int, bins: Bins, by_column: Array) -> None:
    for first in range(0, len(rows), WORD_ROWS):
        tile = rows[first : first + WORD_ROWS]
        for block in bins.blocks:
            for column in range(block.first_column, block.first_column + block.n_columns):
                feature, edges = np.uint64(bins.feature[column]), bins.edges[column]
                found = by_column[column, start + first :]
                for row in range(len(tile)):
                    value = tile[row, feature]
                    if block.is_categorical:
                        found[row] = category_bit(value)
                    else:
                        below = np.uint64(0)  # a binary search with no branch
                        for step in (128, 64, 32, 16, 8, 4, 2, 1):
                            below += np.uint64(step * (edges[below + np.uint64(step)] < value))
                        found[row] = below + np.uint64(not np.isnan(value))
