"""Sums of packed derivatives by bin, for one block of columns at a time.

A block's histogram is at most 16 KB, so it stays in the first-level cache while it is built,
subtracted and scanned.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined, int64, subkernel
from tercet.core.simd import load, prefetch, splat, store
from tercet.learners.boosting.binning import BLOCK_COLUMNS

# Enough rows to cover the wait for main memory.
LOOK_AHEAD = 128
_CACHED_ROWS = 2**16


@inlined
def span(block: Any) -> slice:
    """Return a block's part of a whole histogram."""
    return slice(block.offset, block.offset + BLOCK_COLUMNS * block.n_bins)


@inlined
def _add_rows(
    histogram: Array, words: Array, listed: Array, terms: Array, n_rows: int, n_columns: int
) -> None:
    for at in range(np.uint64(n_rows)):
        prefetch(words, listed[at + np.uint64(LOOK_AHEAD)])
        word, packed = words[listed[at]], terms[at]
        for place in range(BLOCK_COLUMNS):
            if place < n_columns:
                found = (word >> np.uint64(8 * place)) & np.uint64(255)
                histogram[found * np.uint64(BLOCK_COLUMNS) + np.uint64(place)] += packed


@subkernel
def accumulate(
    histogram: Array, words: Array, listed: Array, terms: Array, n_rows: int, n_columns: int
) -> None:
    """Add the packed `terms` of the first `n_rows` listed rows to a block's histogram."""
    for at in range(min(n_rows, LOOK_AHEAD) if len(words) > _CACHED_ROWS else 0):
        prefetch(words, listed[at])
    if n_columns == BLOCK_COLUMNS:  # a copy of the loop without the test for each column
        _add_rows(histogram, words, listed, terms, n_rows, int64(BLOCK_COLUMNS))
    else:
        _add_rows(histogram, words, listed, terms, n_rows, n_columns)


@inlined
def clear(histogram: Array) -> None:
    for at in range(0, len(histogram), BLOCK_COLUMNS):
        store(histogram, at, splat(np.uint64(0), BLOCK_COLUMNS))


@inlined
def add(histogram: Array, other: Array) -> None:
    for at in range(0, len(histogram), BLOCK_COLUMNS):
        store(histogram, at, load(histogram, at, BLOCK_COLUMNS) + load(other, at, BLOCK_COLUMNS))


@inlined
def subtract(histogram: Array, other: Array) -> None:
    for at in range(0, len(histogram), BLOCK_COLUMNS):
        store(histogram, at, load(histogram, at, BLOCK_COLUMNS) - load(other, at, BLOCK_COLUMNS))
