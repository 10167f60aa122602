"""What a search has found so far, and the one distance that every search ranks by.

A key is the distance before its root is taken. Of two equal keys, the lower row number is nearer.
"""

from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import total
from tercet.core.simd import absolute, load, splat

# Up to this many features, a key is summed in their order, as the tree sums it.
MOST_TREE_FEATURES = 16
_NO_ROW = np.iinfo(np.int64).max
_NO_HITS = np.empty(0), np.empty(0, np.int64), np.empty(0, np.uint16)


class Found(NamedTuple):
    """For each query, a heap of its nearest rows with the farthest on top.

    In a radius search the heap holds only the radius, and rows within it go to the list of hits.
    `n_hits` counts on past the end of that list.
    """

    keys: Matrix
    rows: Indices
    hit_keys: Vector
    hit_rows: Indices
    hit_queries: Array
    n_hits: Indices

    @classmethod
    def nothing(cls, n_queries: int, count: int, limit: Any = np.inf, room: int = 0) -> "Found":
        """`limit` is the largest key to take, or a column with one for each query."""
        keys, rows = np.empty((n_queries, count)), np.empty((n_queries, count), np.int64)
        keys[:] = limit
        rows.fill(_NO_ROW)
        hits: Any = [np.empty(room, each.dtype) for each in _NO_HITS] if room else _NO_HITS
        return cls(keys, rows, hits[0], hits[1], hits[2], np.zeros(1, np.int64))


@inlined
def is_nearer(key: float, row: int, other_key: float, other_row: int) -> bool:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@inlined
def _replace_top(keys: Matrix, rows: Indices, query: int, size: int, key: float, row: int) -> None:
    heap, at, one = np.uint64(query), np.uint64(0), np.uint64(1)
    child, last = one, np.uint64(size) - one
    while child <= last:
        other = min(child + one, last)
        is_lesser = is_nearer(
            keys[heap, child], rows[heap, child], keys[heap, other], rows[heap, other]
        )
        child += np.uint64(is_lesser)
        if not is_nearer(key, row, keys[heap, child], rows[heap, child]):
            break
        keys[heap, at], rows[heap, at] = keys[heap, child], rows[heap, child]
        at, child = child, child + child + one
    keys[heap, at], rows[heap, at] = key, row


@inlined
def offer(found: Found, query: int, key: float, row: Any) -> None:
    if not is_nearer(key, row, found.keys[query, 0], found.rows[query, 0]):
        return
    if len(found.hit_keys) == 0:
        _replace_top(found.keys, found.rows, query, found.keys.shape[1], key, row)
        return
    at = min(found.n_hits[0], len(found.hit_keys) - 1)
    found.hit_keys[at], found.hit_rows[at], found.hit_queries[at] = key, row, query
    found.n_hits[0] += 1


@kernel
def sort_heaps(keys: Matrix, rows: Indices) -> bool:
    """Put the nearest first, and say whether every heap was full."""
    are_full = True
    for query in range(len(keys)):
        are_full &= rows[query, 0] != _NO_ROW
        for last in range(keys.shape[1] - 1, 0, -1):
            key, row = keys[query, last], rows[query, last]
            keys[query, last], rows[query, last] = keys[query, 0], rows[query, 0]
            _replace_top(keys, rows, query, last, key, row)
    return are_full


@kernel
def offer_all(keys: Matrix, found: Found) -> None:
    """Search a matrix that holds the key of each query and stored row."""
    for query in range(len(keys)):
        for row in range(keys.shape[1]):
            offer(found, query, keys[query, row], row)


@kernel
def offer_listed(starts: Indices, rows: Indices, keys: Vector, found: Found) -> None:
    """Search a sparse matrix that holds the keys of some stored rows for each query."""
    for query in range(len(starts) - 1):
        for at in range(starts[query], starts[query + 1]):
            offer(found, query, keys[at], rows[at])


@inlined
def exact_key(queries: Matrix, query: int, stored: Matrix, row: int, is_squared: bool) -> float:
    """Return the sum of the squared, or else the absolute, differences."""
    width, key, whole = stored.shape[1], 0.0, 0
    if width > MOST_TREE_FEATURES:
        sums, whole = splat(0.0, 8), width - width % 8
        for at in range(0, whole, 8):
            gaps = load(queries, query * width + at, 8) - load(stored, row * width + at, 8)
            sums += gaps * gaps if is_squared else absolute(gaps)
        key = total(sums)
    for feature in range(np.uint64(whole), np.uint64(width)):
        gap = queries[np.uint64(query), feature] - stored[np.uint64(row), feature]
        key += gap * gap if is_squared else abs(gap)
    return key
