"""Two ways to find each row's leaves. They add the trees in one order, so they agree exactly.

`walk` takes many (row, tree) pairs down one level at a time, and drops those that reach a leaf. No
step waits for another or for a branch, so the processor overlaps their cache misses.

`sweep` is for small trees and many rows: it puts every split's question to 32 rows at once. A row
that answers "right" cannot end in any leaf on the split's left, and the leftmost leaf that survives
all the questions is its own (QuickScorer; Lucchese and others, 2015).
"""

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.simd import gather, load, lowest_one, reinterpret, select, splat, store

MISSING_LEFT, MISSING_RIGHT, CATEGORY_SET = 0, 1, 2
MOST_CATEGORIES = 63
MOST_SWEPT_LEAVES = 64
TILE_ROWS = 32

_ONE, _HALF = np.uint64(1), np.uint64(32)
_ALL_LEAVES = np.uint64(2**64 - 1)

TREE = np.dtype(
    [("first_split", "i8"), ("n_splits", "i8"), ("n_numeric", "i8"), ("first_output", "i8")]
)
# An operand is a threshold's bits, or a set of categories.
NODE = np.dtype([("operand", "u8"), ("children", "i4", 2), ("feature", "u4"), ("rule", "u4")])
TEST = np.dtype([("operand", "u8"), ("spared_leaves", "u8"), ("tile_start", "u8")])


@inlined
def category_bit(code: float) -> np.uint64:
    """Return the position of a category's bit in a set."""
    return np.uint64(np.int64(code) + 1 if 0 <= code < MOST_CATEGORIES else 0)


@kernel
def are_trees(n_splits: Indices, children: Array, seen: Mask) -> bool:
    """Check that each split but the root, and each leaf, is the child of one earlier split."""
    start = 0
    for count in n_splits:
        for node in range(2 * count + 1):
            seen[node] = False
        for split in range(count):
            for side in range(2):
                child = children[start + split, side]
                if not (split < child < count or 0 <= ~child <= count) or seen[count + 1 + child]:
                    return False
                seen[count + 1 + child] = True
        start += count
    return True


@kernel
def link_nodes(
    trees: Array,
    feature: Array,
    rule: Array,
    threshold: Vector,
    categories: Array,
    children: Array,
    is_global: bool,
    nodes: Array,
) -> None:
    """Fill the NODE records. Children are counted within their tree, or over all the trees."""
    for index in range(len(trees)):
        start = trees[index].first_split
        for split in range(start, start + trees[index].n_splits):
            at = np.uint64(split)
            node, bits = nodes[at], reinterpret(threshold[at], np.uint64)
            node.operand = categories[at] if rule[at] == CATEGORY_SET else bits
            node.feature, node.rule = feature[at], rule[at]
            for side in range(2):
                child = children[at, side]
                node.children[side] = child + is_global * (start if child >= 0 else -start - index)


@inlined
def _descend(
    rows: Matrix,
    nodes: Array,
    row_mask: np.uint64,
    is_plain: bool,
    pairs: Array,
    ends: Array,
    count: int,
) -> None:
    """A pair is a split above a slot of `ends`, whose low bits are its row."""
    while count:
        kept = np.uint64(0)
        for index in range(count):
            slot, node = np.uint32(pairs[index]), nodes[pairs[index] >> _HALF]
            value = rows[slot & row_mask, node.feature]
            goes_right = np.uint64(value > reinterpret(node.operand, np.float64))
            if not is_plain:
                goes_right |= np.uint64(np.isnan(value)) & node.rule
                is_in_set = (node.operand >> category_bit(value)) & _ONE
                goes_right ^= (goes_right ^ is_in_set) & (node.rule >> _ONE)
            pairs[index] = (np.uint64(node.children[goes_right]) << _HALF) | slot
        for index in range(count):  # apart, so that no address above waits for a cache miss
            pair, child = pairs[index], np.int64(pairs[index]) >> 32
            ends[np.uint32(pair)], pairs[kept] = child, pair
            kept += np.uint64(child >= 0)
        count = np.int64(kept)  # type: ignore[assignment]


@kernel
def walk(
    rows: Matrix,
    trees: Array,
    nodes: Array,
    values: Matrix,
    base: Vector,
    has_sets: bool,
    pairs: Array,
    ends: Array,
    scores: Matrix,
    leaves: Indices,
) -> None:
    """Fill `leaves` if it has rows, and else `scores`.

    `pairs` (uint64) and `ends` (int32) are scratch. Their length is a power of two, and no less
    than the number of rows.
    """
    n_gaps, row_bits = 0, 0
    for row in range(len(rows)):
        for feature in range(rows.shape[1]):
            n_gaps += np.isnan(rows[row, feature])
    for row in range(len(scores)):
        for output in range(len(base)):
            scores[row, output] = base[output]
    while 1 << row_bits < len(rows):
        row_bits += 1
    group, row_mask = len(pairs) >> row_bits, np.uint64((1 << row_bits) - 1)
    for first in range(0, len(trees), group):
        count, stop = 0, min(first + group, len(trees))
        for index in range(first, stop):
            tree, slots = trees[index], (index - first) << row_bits
            for row in range(len(rows)):
                ends[np.uint64(slots + row)] = ~(tree.first_split + index)
                pairs[np.uint64(count + row)] = (tree.first_split << 32) | (slots + row)
            count += len(rows) if tree.n_splits else 0
        if has_sets or n_gaps:
            _descend(rows, nodes, row_mask, False, pairs, ends, count)
        else:
            _descend(rows, nodes, row_mask, True, pairs, ends, count)
        for index in range(first, stop):
            tree, slots = trees[index], (index - first) << row_bits
            for row in range(len(leaves)):
                leaves[row, index] = ~ends[slots + row] - tree.first_split - index
            _add_leaves(values, ends, slots, tree.first_output, scores)


@inlined
def _add_leaves(values: Matrix, ends: Array, slots: int, first_output: int, scores: Matrix) -> None:
    width, stride = values.shape[1], scores.shape[1]
    if width <= 2:
        for row in range(len(scores)):
            at, leaf = row * stride + first_output, ~ends[np.uint64(slots + row)]
            if width == 2:
                store(scores, at, load(scores, at, 2) + load(values, 2 * leaf, 2))
            elif width == 1:
                store(scores, at, load(scores, at, 1) + load(values, leaf, 1))
        return
    for row in range(len(scores)):
        at, leaf = row * stride + first_output, ~ends[np.uint64(slots + row)]
        for output in range(0, width - 7, 8):
            sums = load(scores, at + output, 8) + load(values, leaf * width + output, 8)
            store(scores, at + output, sums)
        for output in range(width & -8, width):
            total = load(scores, at + output, 1) + load(values, leaf * width + output, 1)
            store(scores, at + output, total)


@kernel
def order_for_sweep(
    trees: Array,
    nodes: Array,
    tile_row: Indices,
    values: Matrix,
    spans: Indices,
    tests: Array,
    ordered_values: Matrix,
) -> None:
    """Number each tree's leaves from left to right, and list its numeric tests first.

    `spans` is scratch space, for each split's first leaf and its number of leaves.
    """
    for index in range(len(trees)):
        tree = trees[index]
        start, first_leaf = tree.first_split, tree.first_split + index
        for split in range(tree.n_splits - 1, -1, -1):
            left, right = nodes[start + split].children[0], nodes[start + split].children[1]
            spans[split, 1] = (spans[left, 1] if left > 0 else 1) + (
                spans[right, 1] if right > 0 else 1
            )
        spans[0, 0] = 0
        for output in range(values.shape[1]):  # all that a tree with no split needs
            ordered_values[first_leaf, output] = values[first_leaf, output]
        for split in range(tree.n_splits):
            node = nodes[start + split]
            left_leaves = spans[node.children[0], 1] if node.children[0] > 0 else 1
            for side in range(2):
                child, leftmost = node.children[side], spans[split, 0] + side * left_leaves
                if child > 0:
                    spans[child, 0] = leftmost
                    continue
                for output in range(values.shape[1]):
                    value = values[first_leaf + ~child, output]
                    ordered_values[first_leaf + leftmost, output] = value
            if node.rule == CATEGORY_SET:
                test = tests[start + tree.n_splits - 1 - (split - tree.n_numeric)]
            else:
                test = tests[start + tree.n_numeric]
                tree.n_numeric += 1
            on_left = (_ONE << np.uint64(left_leaves)) - _ONE
            test.spared_leaves = ~(on_left << np.uint64(spans[split, 0]))
            test.operand, test.tile_start = node.operand, tile_row[start + split] * TILE_ROWS


@inlined
def _fill_tile(rows: Matrix, start: int, count: int, readings: Indices, tile: Matrix) -> None:
    """Lay out each feature as its rule reads it, so that a test needs no case for NaN."""
    for reading in range(len(readings)):
        feature, rule = np.uint64(readings[reading] // 3), readings[reading] % 3
        for row in range(count):
            tile[reading, row] = rows[np.uint64(start + row), feature]
        if rule == MISSING_LEFT:
            column = load(tile, reading * TILE_ROWS, TILE_ROWS)
            store(tile, reading * TILE_ROWS, select(column > -np.inf, column, -np.inf))
        elif rule == CATEGORY_SET:
            for row in range(count):
                tile[reading, row] = reinterpret(
                    _ONE << category_bit(tile[reading, row]), np.float64
                )


@kernel
def sweep(
    rows: Matrix,
    readings: Indices,
    trees: Array,
    tests: Array,
    values: Matrix,
    base: Vector,
    tile: Matrix,
    sums: Matrix,
    scores: Matrix,
) -> None:
    """`readings` holds 3 * feature + rule for each row of the scratch array `tile`."""
    width = np.uint64(values.shape[1])
    for start in range(0, len(rows), TILE_ROWS):
        count = min(TILE_ROWS, len(rows) - start)
        _fill_tile(rows, start, count, readings, tile)
        for output in range(len(base)):
            store(sums, output * TILE_ROWS, splat(base[output], TILE_ROWS))
        for index in range(len(trees)):
            tree = trees[index]
            alive = splat(_ALL_LEAVES, TILE_ROWS)
            for position in range(tree.first_split, tree.first_split + tree.n_numeric):
                test = tests[np.uint64(position)]
                column = load(tile, test.tile_start, TILE_ROWS)
                goes_left = column <= reinterpret(test.operand, np.float64)
                alive = select(goes_left, alive, alive & test.spared_leaves)
            for position in range(
                tree.first_split + tree.n_numeric, tree.first_split + tree.n_splits
            ):
                test = tests[np.uint64(position)]
                bits = reinterpret(load(tile, test.tile_start, TILE_ROWS), np.uint64)
                alive = select((bits & test.operand) == 0, alive, alive & test.spared_leaves)
            leaves = (lowest_one(alive) + (tree.first_split + index)) * width
            for output in range(values.shape[1]):
                at = (tree.first_output + output) * TILE_ROWS
                store(sums, at, load(sums, at, TILE_ROWS) + gather(values, leaves + output))
        for row in range(count):
            for output in range(len(base)):
                scores[np.uint64(start + row), output] = sums[output, row]
