"""The greedy growth of one tree, in a kernel that can stop and go on.

Its arguments `sparse` and `medians` are None for most trees. Numba then drops the code that reads
them, so only those who need that code wait for it to compile.
"""

import numpy as np

from tercet.core.kernel import inlined, kernel
from tercet.core.random import random_bits
from tercet.core.simd import prefetch
from tercet.learners.trees.leaves import visit
from tercet.learners.trees.medians import divide_by_target, median_of, plant_by_target
from tercet.learners.trees.sparse_columns import partition_sparse, plant_sparse
from tercet.learners.trees.state import (
    WEIGHT_BITS,
    Growth,
    Medians,
    Recipe,
    Record,
    Scratch,
    Sparse,
    Table,
    signed,
    unsigned,
    word_at,
)
from tercet.representations.tree_kernels import (
    CATEGORY_SET,
    MISSING_LEFT,
    MISSING_RIGHT,
    category_bit,
)

# A threshold stands a hair above the midpoint, so that rounding never decides for a value on it.
_MIDWAY = 0.5 + 2.0**-21
_ONE = np.uint64(1)
# These are far from the positions of a node's own draws.
_LEFT, _RIGHT = np.uint64(2**61), np.uint64(2**61 + 1)


@inlined
def _partition(recipe: Recipe, table: Table, growth: Growth, node: Record) -> tuple[int, np.uint64]:
    """Put the rows that go left first, each side in order, and find the two nearest the cut.

    Return where the right side starts, and the bits of the levels seen. Bit 0 is for a gap.
    """
    rows, spare, feature = growth.rows, growth.spare_rows, unsigned(node.feature)
    column = unsigned(node.column)
    offset, stride, mask = table.offsets[column], unsigned(table.row_stride), table.masks[column]
    middle, n_right, seen = unsigned(node.start), unsigned(0), unsigned(0)
    if node.rule == CATEGORY_SET:
        for at in range(node.start, node.stop):
            row = rows[unsigned(at)]
            if recipe.is_random:
                bit = category_bit(table.design[row, feature])
            else:
                bit = unsigned(word_at(table.ranks, row * stride + offset) & mask)
            goes_right, seen = (node.categories >> bit) & _ONE, seen | (_ONE << bit)
            rows[middle], spare[n_right] = row, row
            middle, n_right = middle + _ONE - goes_right, n_right + goes_right
    elif recipe.is_random:
        threshold, gaps_right = node.threshold, unsigned(node.rule == MISSING_RIGHT)
        for at in range(node.start, node.stop):
            row = rows[unsigned(at)]
            value = table.design[row, feature]
            is_gap = unsigned(np.isnan(value))
            goes_right, seen = unsigned(value > threshold) | (is_gap & gaps_right), seen | is_gap
            rows[middle], spare[n_right] = row, row
            middle, n_right = middle + _ONE - goes_right, n_right + goes_right
    else:
        # Counted from the first rank on the right, the left side wraps round to the top.
        first_right = unsigned(node.cut + 1)
        above, below = unsigned(2**64 - 1), unsigned(0)
        for at in range(node.start, node.stop):
            row = rows[unsigned(at)]
            rank = unsigned(word_at(table.ranks, row * stride + offset) & mask)
            key, goes_right = (
                ((rank - first_right) << unsigned(32)) | row,
                unsigned(rank >= first_right),
            )
            above, below = min(above, key), max(below, key)
            rows[middle], spare[n_right] = row, row
            middle, n_right = middle + _ONE - goes_right, n_right + goes_right
        node.nearest_left, node.nearest_right = np.uint32(below), np.uint32(above)
        for row in (node.nearest_left, node.nearest_right):
            prefetch(table.design, unsigned(row) * unsigned(table.design.shape[1]) + feature)
        is_second = node.column > table.first_column[feature]
        node.rule, seen = MISSING_LEFT if is_second else MISSING_RIGHT, unsigned(is_second)
        if node.column + 1 < table.first_column[feature + _ONE]:
            for at in range(signed(n_right)):
                rank = word_at(table.ranks, spare[at] * stride + offset) & mask
                seen |= unsigned(rank == table.n_ranks[column] - 1)
    for at in range(signed(n_right)):
        rows[middle + unsigned(at)] = spare[at]
    return signed(middle), seen


@inlined
def _settle(recipe: Recipe, table: Table, growth: Growth, node: Record, seen: np.uint64) -> None:
    """Set a split's threshold, and send what it did not see in training to its heavier side."""
    is_right_heavier = growth.nodes[node.right].weight > growth.nodes[node.left].weight
    if node.rule == CATEGORY_SET:
        node.categories = node.categories | ~seen if is_right_heavier else node.categories & seen
        node.threshold = 0.0
        return
    if not seen:
        node.rule = MISSING_RIGHT if is_right_heavier else MISSING_LEFT
    if not recipe.is_random:
        if len(table.design):
            node.below = table.design[node.nearest_left, unsigned(node.feature)]
            node.above = table.design[node.nearest_right, unsigned(node.feature)]
        low, high = node.below, node.above
        threshold = low + (high * _MIDWAY - low * _MIDWAY)
        node.threshold = threshold if low <= threshold < high else low
        if np.isnan(low) or np.isnan(high):
            node.threshold = np.inf if np.isnan(high) else -np.inf


@inlined
def _bound_children(table: Table, growth: Growth, medians: Medians | None, node: Record) -> None:
    """Keep the subtrees of a constrained split on their own sides of its children's midpoint."""
    middle = 0.0
    for index in range(node.left, node.right + 1):
        child = growth.nodes[index]
        if medians is not None:
            middle += median_of(table, growth, medians, child, signed(0)) / 2
            continue
        weight = total = 0.0
        for at in range(child.start, child.stop):
            row = growth.rows[at]
            target = table.labels[row] if len(table.labels) else table.targets[0, row]
            weight, total = weight + growth.weights[row], total + growth.weights[row] * target
        middle += total / weight / 2
    middle, rises = min(max(middle, node.lowest), node.highest), table.signs[node.feature] > 0
    growth.nodes[node.left if rises else node.right].highest = middle
    growth.nodes[node.right if rises else node.left].lowest = middle


@inlined
def _plant(recipe: Recipe, table: Table, growth: Growth) -> None:
    root, weights, n_rows, n_misfits = growth.nodes[0], growth.weights, 0, 0
    for row in range(len(weights)):
        growth.rows[unsigned(n_rows)] = row
        n_rows += weights[row] > 0
        n_misfits += (weights[row] != np.floor(weights[row])) | (weights[row] >= 2**WEIGHT_BITS)
    root.start, root.stop, root.depth = 0, n_rows, 0
    root.lowest, root.highest = -np.inf, np.inf
    for row in range(len(table.labels)):
        growth.items[row] = (table.labels[row] << WEIGHT_BITS) | np.int32(min(weights[row], 255.0))
    growth.progress[0].has_whole_weights = n_misfits == 0 and recipe.n_classes < 2**23
    growth.progress[0].n_waiting = 0


@kernel
def grow(
    recipe: Recipe,
    table: Table,
    growth: Growth,
    scratch: Scratch,
    sparse: Sparse | None,
    medians: Medians | None,
    seed: np.uint64,
    work: int,
) -> bool:
    """Grow until the tree is whole or about `work` cells have been read. Say if it is whole.

    A tree begins when `n_nodes` is 0. It is a sound tree after every call.
    """
    progress, nodes = growth.progress[0], growth.nodes
    while work > 0:
        parent, seen, n_new = nodes[0], unsigned(0), 1
        if progress.n_nodes == 0:
            _plant(recipe, table, growth)
            parent.seed = random_bits(seed, unsigned(0))
            if sparse is not None:
                plant_sparse(sparse, growth)
            if medians is not None:
                plant_by_target(medians, growth)
        elif progress.n_waiting == 0 or progress.n_nodes == 2 * recipe.max_leaves - 1:
            return True
        else:
            progress.n_waiting -= 1
            parent, n_new = nodes[unsigned(growth.waiting[unsigned(progress.n_waiting)])], 2
            if sparse is not None:
                middle = partition_sparse(sparse, growth, parent)
            else:
                middle, seen = _partition(recipe, table, growth, parent)
            if not parent.start < middle < parent.stop:  # the side's weight was rounding error
                continue
            if medians is not None:
                divide_by_target(medians, growth, parent, middle)
            parent.left, parent.right = progress.n_nodes, progress.n_nodes + 1
            left, right = nodes[unsigned(parent.left)], nodes[unsigned(parent.right)]
            left.start, left.stop = parent.start, middle
            right.start, right.stop = middle, parent.stop
            # Seeds follow the path, so a tree with less depth is this tree cut back.
            left.seed = random_bits(parent.seed, _LEFT)
            right.seed = random_bits(parent.seed, _RIGHT)
            left.depth = right.depth = parent.depth + 1
            left.lowest = right.lowest = parent.lowest
            left.highest = right.highest = parent.highest
            if recipe.is_monotone and table.signs[parent.feature]:
                _bound_children(table, growth, medians, parent)
        for index in range(progress.n_nodes, progress.n_nodes + n_new):
            work -= visit(recipe, table, growth, scratch, sparse, medians, unsigned(index))
        progress.n_nodes += n_new
        if n_new == 2:
            _settle(recipe, table, growth, parent, seen)
    return False
