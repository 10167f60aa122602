"""Searching sparse rows through an inverted index.

A key is the two rows' own keys from the origin, less their overlap. That difference can lose its
digits, so it only says which rows could be near, and those are measured entry by entry.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.simd import load, lowest_one, mask_to_bits, splat, store
from tercet.representations.neighbors.found import Found, offer
from tercet.representations.sparse_rows import SparseRows

Arrays = tuple[Indices, Indices, Vector]


class SparseScan:
    """Euclidean or Manhattan search."""

    def __init__(self, rows: SparseRows, power: float) -> None:
        self._rows, self._power, self._inverted = rows.arrays, power, rows.transposed.arrays
        self._slack = (rows.n_columns + 16) * 2.0**-51
        self._sizes = np.append(self._own_keys(rows), np.full(-len(rows) % 16, np.nan))
        self.query_nanoseconds = 2000 + rows.typical_products() + 0.3 * len(rows)

    def _own_keys(self, rows: SparseRows) -> Vector:
        return rows.row_sums(np.abs(rows.entries) ** self._power) * (1 - self._slack)

    def search(self, queries: SparseRows, found: Found) -> None:
        stored = self._rows, self._inverted, self._sizes, self._power == 2
        overlaps = np.zeros(len(self._sizes))
        _search(queries.arrays, self._own_keys(queries), *stored, overlaps, found)


@inlined
def _exact_key(queries: Arrays, query: int, stored: Arrays, row: Any, is_squared: bool) -> float:
    (starts, columns, entries), (other_starts, other_columns, other_entries) = queries, stored
    own, end = np.uint64(starts[query]), np.uint64(starts[query + 1])
    other, other_end, key = np.uint64(other_starts[row]), np.uint64(other_starts[row + 1]), 0.0
    while (own < end) & (other < other_end):
        has_own, has_other = (
            columns[own] <= other_columns[other],
            columns[own] >= other_columns[other],
        )
        gap = entries[own] * has_own - other_entries[other] * has_other
        key += gap * gap if is_squared else abs(gap)
        own, other = own + np.uint64(has_own), other + np.uint64(has_other)
    for at in range(own, end):
        key += entries[at] ** 2 if is_squared else abs(entries[at])
    for at in range(other, other_end):
        key += other_entries[at] ** 2 if is_squared else abs(other_entries[at])
    return key


@kernel
def _search(
    queries: Arrays,
    own_sizes: Vector,
    stored: Arrays,
    inverted: Arrays,
    sizes: Vector,
    is_squared: bool,
    overlaps: Vector,
    found: Found,
) -> None:
    (starts, columns, entries), (list_starts, list_rows, list_entries) = queries, inverted
    n_rows = len(stored[0]) - 1
    for query in range(len(own_sizes)):
        for own in range(starts[query], starts[query + 1]):
            column, entry = columns[own], entries[own]
            for at in range(np.uint64(list_starts[column]), np.uint64(list_starts[column + 1])):
                other = list_entries[at]
                overlaps[np.uint64(list_rows[at])] += (
                    2 * entry * other
                    if is_squared
                    else abs(entry) + abs(other) - abs(entry - other)
                )
        for start in range(0, len(sizes), 16):
            least = load(sizes, start, 16) - load(overlaps, start, 16) + own_sizes[query]
            store(overlaps, start, splat(0.0, 16))
            bits = mask_to_bits(least > found.keys[query, 0]) ^ np.uint64(0xFFFF)
            while bits:
                row = start + np.int64(lowest_one(bits))
                bits &= bits - np.uint64(1)
                if row < n_rows:
                    offer(found, query, _exact_key(queries, query, stored, row, is_squared), row)
