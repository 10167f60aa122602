"""A k-d tree (Bentley, 1975) with three levels folded into one, for rows of few features.

A node has eight children, and one pass over the features bounds the distance to all their boxes.
That bound is summed just as a key is, and rounding keeps order, so it never hides a neighbour.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import maximum
from tercet.core.pool import parallel_map
from tercet.core.random import random_fraction
from tercet.core.simd import (
    Lanes,
    absolute,
    call_llvm,
    instruction,
    lane,
    load,
    lowest_one,
    mask_to_bits,
    splat,
    store,
)
from tercet.representations.neighbors.found import Found, is_nearer, offer

LEAF, _FAN = 32, 8
_SAMPLED_ROWS = 16
# Seven children wait at each level, and 2^63 rows would make 20 levels.
MOST_WAITING = 160


class Tree:
    """Search under a Minkowski distance of any power."""

    def __init__(self, rows: Matrix, power: float) -> None:
        rows, n_leaves = kernel_array(rows), -(-len(rows) // LEAF)
        order, keys = np.arange(len(rows)), np.empty(len(rows))
        # The top of the tree is split first, and its branches are then shared among threads.
        branch = LEAF << max(0, n_leaves.bit_length() - 4)
        _arrange(rows, order, keys, 0, len(rows), branch)

        def arrange_branch(start: int) -> None:
            _arrange(rows, order, keys, start, min(start + branch, len(rows)), LEAF)

        parallel_map(arrange_branch, range(0, len(rows), branch), 40 * len(rows))
        counts = [n_leaves, -(-n_leaves // _FAN)]
        while counts[-1] > 1:
            counts.append(-(-counts[-1] // _FAN))
        # The leaves are numbered first, then each level of nodes. The root is last.
        self.level_starts = starts = np.cumsum([0, *counts])
        self.children = np.concatenate(
            [np.arange(low, high, _FAN) for low, high in pairwise(starts[:-1])]
        )
        self.leaves = aligned_zeros((n_leaves, rows.shape[1], LEAF), np.float64)
        self.boxes = aligned_zeros((len(self.children), rows.shape[1], 2, _FAN), np.float64)
        self.boxes[:] = np.nan  # no comparison with a missing child's bound holds
        self._earliest = np.empty(starts[-1], np.int64)
        self.order, self.power = order, float(power)
        _fill(rows, order, starts, self.leaves, self.boxes, self._earliest)
        self.query_nanoseconds = 300 * 1.4 ** rows.shape[1]

    def search(self, queries: Matrix, found: Found) -> None:
        tree = self.order, self.leaves, self.children, self.boxes, self._earliest
        bounds, nodes = np.empty(MOST_WAITING + LEAF), np.empty(MOST_WAITING, np.int64)
        _search(queries, self.power, *tree, bounds, nodes, found)


@inlined
def _widest_feature(rows: Matrix, order: Indices, start: int, end: int) -> int:
    best, widest, step = 0, -1.0, (end - start) // _SAMPLED_ROWS
    for feature in range(rows.shape[1]):
        total = squares = 0.0
        for at in range(start, start + step * _SAMPLED_ROWS, step):
            gap = rows[np.uint64(order[at]), feature] - rows[np.uint64(order[end - 1]), feature]
            total, squares = total + gap, squares + gap * gap
        if squares - total * total / _SAMPLED_ROWS > widest:
            best, widest = feature, squares - total * total / _SAMPLED_ROWS
    return best if widest > 0 else int(np.uint64(start + end) % np.uint64(1009)) % rows.shape[1]


@inlined
def _select(keys: Vector, order: Indices, low: int, high: int, middle: int) -> None:
    """Put the lesser keys before `middle`, by partitions that do not branch."""
    while high - low > 1:
        pick = low + int(random_fraction(np.uint64(low), high) * (high - low))
        pivot_key, pivot_row, high = keys[pick], order[pick], high - 1
        keys[pick], order[pick] = keys[high], order[high]
        border = np.uint64(low)
        for at in range(np.uint64(low), np.uint64(high)):
            key, row = keys[at], order[at]
            keys[at], order[at] = keys[border], order[border]
            keys[border], order[border] = key, row
            border += np.uint64(is_nearer(key, row, pivot_key, pivot_row))
        keys[high], order[high] = keys[border], order[border]
        keys[border], order[border] = pivot_key, pivot_row
        if np.int64(border) < middle:
            low, high = int(np.int64(border)) + 1, high + 1
        else:
            high = int(np.int64(border))
        if middle in (low, high):
            return


@kernel
def _arrange(rows: Matrix, order: Indices, keys: Vector, low: int, high: int, least: int) -> None:
    """Halve aligned runs of the order by their widest feature, until they are `least` long."""
    half = least
    while 2 * half < high - low:
        half *= 2
    while half >= least:
        for start in range(low, high - half, 2 * half):
            end = min(start + 2 * half, high)
            feature = np.uint64(_widest_feature(rows, order, start, end))
            for at in range(np.uint64(start), np.uint64(end)):
                keys[at] = rows[np.uint64(order[at]), feature]
            _select(keys, order, start, end, start + half)
        half //= 2


@kernel
def _fill(
    rows: Matrix, order: Indices, starts: Indices, leaves: Array, boxes: Array, earliest: Indices
) -> None:
    """Copy the rows into the leaves, and find each child's box and lowest row number."""
    for leaf in range(len(leaves)):
        earliest[leaf] = len(order)
        for at in range(LEAF):
            row = order[min(leaf * LEAF + at, len(order) - 1)]
            earliest[leaf] = min(earliest[leaf], row)
            for feature in range(np.uint64(rows.shape[1])):
                leaves[leaf, feature, at] = rows[np.uint64(row), feature]
    for level in range(len(starts) - 2):
        for child in range(starts[level], starts[level + 1]):
            parent = starts[level + 1] + (child - starts[level]) // _FAN
            slot, node = (child - starts[level]) % _FAN, child - len(leaves)
            earliest[parent] = min(earliest[parent], earliest[child]) if slot else earliest[child]
            for feature in range(rows.shape[1]):
                low, high = np.inf, -np.inf
                for at in range(_FAN if level else LEAF):
                    below = boxes[node, feature, 0, at] if level else leaves[child, feature, at]
                    above = boxes[node, feature, 1, at] if level else below
                    low, high = below if below < low else low, above if above > high else high
                boxes[parent - len(leaves), feature, 0, slot] = low
                boxes[parent - len(leaves), feature, 1, slot] = high


@instruction
def _raised(_: Any, lanes: Any, power: Any) -> Any:
    def emit(_context: Any, builder: Any, bases: Any, exponents: Any) -> Any:
        return call_llvm(builder, f"llvm.pow.v{lanes.count}f64", bases.type, bases, exponents)

    return lanes, emit


@inlined
def _with_gaps(keys: Lanes, gaps: Lanes, power: Lanes) -> Lanes:
    """Take one feature's absolute differences into the keys."""
    if lane(power, 0) == 2:
        return keys + gaps * gaps
    if lane(power, 0) == 1:
        return keys + gaps
    return maximum(keys, gaps) if lane(power, 0) == np.inf else keys + _raised(gaps, power)


@inlined
def leaf_keys(queries: Matrix, query: int, power: float, leaves: Array, leaf: int) -> Lanes:
    """Return the keys of a leaf's rows. The last leaf is filled up with copies of its last row."""
    keys, width = splat(0.0, LEAF), queries.shape[1]
    for feature in range(width):
        values = load(leaves, (leaf * width + feature) * LEAF, LEAF)
        keys = _with_gaps(keys, absolute(values - queries[query, feature]), splat(power, LEAF))
    return keys


@inlined
def child_bounds(queries: Matrix, query: int, power: float, boxes: Array, node: int) -> Lanes:
    """Return the least key that a row under each child of a node could have."""
    least, width = splat(0.0, _FAN), queries.shape[1]
    for feature in range(width):
        value, at = queries[query, feature], (node * width + feature) * 2 * _FAN
        outside = maximum(load(boxes, at, _FAN) - value, value - load(boxes, at + _FAN, _FAN))
        least = _with_gaps(least, maximum(0.0, outside), splat(power, _FAN))
    return least


@inlined
def push_children(
    least: Lanes, farthest: float, first_child: int, bounds: Vector, nodes: Indices, n_waiting: int
) -> int:
    """Stack the children within reach, and return the stack's height."""
    bits, base = mask_to_bits(least <= farthest), n_waiting
    while bits:  # the nearest child goes on top, and of equals the first
        slot = np.int64(lowest_one(bits))
        bits &= bits - np.uint64(1)
        bound, at = lane(least, slot), n_waiting
        while at > base and bounds[at - 1] <= bound:
            bounds[at], nodes[at] = bounds[at - 1], nodes[at - 1]
            at -= 1
        bounds[at], nodes[at], n_waiting = bound, first_child + slot, n_waiting + 1
    return n_waiting


@kernel
def _search(
    queries: Matrix,
    power: float,
    order: Indices,
    leaves: Array,
    children: Indices,
    boxes: Array,
    earliest: Indices,
    bounds: Vector,
    nodes: Indices,
    found: Found,
) -> None:
    for query in range(len(queries)):
        n_waiting, bounds[0], nodes[0] = 1, 0.0, len(earliest) - 1
        while n_waiting:
            n_waiting -= 1
            node, farthest = nodes[n_waiting], found.keys[query, 0]
            if not is_nearer(bounds[n_waiting], earliest[node], farthest, found.rows[query, 0]):
                continue
            if node < len(leaves):
                keys = leaf_keys(queries, query, power, leaves, node)
                bits = mask_to_bits(keys <= farthest)
                store(bounds, MOST_WAITING, keys)
                while bits:
                    at = int(np.int64(lowest_one(bits)))
                    bits &= bits - np.uint64(1)
                    if node * LEAF + at < len(order):
                        offer(found, query, bounds[MOST_WAITING + at], order[node * LEAF + at])
                continue
            node -= len(leaves)
            least = child_bounds(queries, query, power, boxes, node)
            n_waiting = push_children(least, farthest, children[node], bounds, nodes, n_waiting)
