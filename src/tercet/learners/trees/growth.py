"""The greedy growth of one tree, in a kernel that can stop and go on."""

import math

import numpy as np

from tercet.core.kernel import inlined, kernel
from tercet.core.random import random_bits
from tercet.core.simd import prefetch, reinterpret
from tercet.learners.trees.ranks import word_at
from tercet.learners.trees.splitting import find_split
from tercet.learners.trees.state import (
    COSTS,
    LANES,
    LEAF,
    SQUARES,
    TARGET_BITS,
    WEIGHT_BITS,
    Growth,
    Recipe,
    Record,
    Scratch,
    Search,
    Table,
    signed,
    unsigned,
)
from tercet.representations.tree_kernels import (
    CATEGORY_SET,
    MISSING_LEFT,
    MISSING_RIGHT,
    category_bit,
)

# A threshold stands a hair above the midpoint, so that rounding never decides for a value on it.
MIDWAY = 0.5 + 2.0**-21
# Gains within this share of the node's scale are ties, and a lighter side is rounding error.
TIE = 1e-11

_CHUNK_CELLS = 2048
_HALF_RANGE = 2.0 ** (TARGET_BITS - 1)
_ONE = np.uint64(1)
_LEFT, _RIGHT = (
    np.uint64(2**61),
    np.uint64(2**61 + 1),
)  # far from the positions of a node's own draws


@inlined
def _describe_classes(
    recipe: Recipe, table: Table, growth: Growth, scratch: Scratch, index: int
) -> tuple[int, bool]:
    """Set a node's weight, loss and values. Return its number of channels, and if it is pure."""
    node, values, totals = growth.nodes[index], growth.values, scratch.totals
    n_rows, n_classes, labels = node.stop - node.start, recipe.n_classes, scratch.channels
    amounts, tallies = scratch.amounts, scratch.tallies
    for label in range(n_classes):
        values[index, label] = tallies[label] = 0
    if growth.progress[0].has_whole_weights:  # integer sums are several times quicker
        for at in range(n_rows):
            scratch.payloads[at] = growth.items[growth.rows[unsigned(node.start + at)]]
        total = of_second = 0
        for at in range(n_rows):
            item = signed(scratch.payloads[at])
            labels[at], copies = item >> WEIGHT_BITS, item & (2**WEIGHT_BITS - 1)
            amounts[0, at] = np.int32(copies)
            total, of_second = total + copies, of_second + (copies if item != copies else 0)
        if n_classes == 2:
            tallies[0], tallies[1] = total - of_second, of_second
        else:
            for at in range(n_rows):
                tallies[labels[at]] += signed(scratch.payloads[at]) & (2**WEIGHT_BITS - 1)
        for label in range(n_classes):
            values[index, label] = tallies[label]
    else:
        for at in range(n_rows):
            row = growth.rows[unsigned(node.start + at)]
            labels[at], amounts[0, at] = table.labels[row], growth.weights[row]
            values[index, labels[at]] += amounts[0, at]
    keeps_all = recipe.criterion == COSTS or n_classes == 2
    n_channels, n_present, weight = 0, 0, 0.0
    for label in range(n_classes):
        count = values[index, label]
        scratch.channel_of_class[label], totals[unsigned(n_channels)] = n_channels, count
        n_channels, n_present = n_channels + (keeps_all | (count > 0)), n_present + (count > 0)
        weight += count
    node.weight, node.loss = weight, 0.0
    for label in range(n_classes):
        values[index, label] /= weight
    if recipe.criterion == COSTS:
        node.loss = np.inf
        for predicted in range(n_classes):
            cost = 0.0
            for label in range(n_classes):
                cost += totals[label] * table.costs[label, predicted]
            node.loss = min(node.loss, cost)
    elif n_present > 1:
        for channel in range(n_channels):
            share = totals[channel] / weight
            surprise = 1 - share if recipe.criterion == SQUARES else -math.log(max(share, 1e-300))
            node.loss += totals[channel] * surprise
    if n_present > 1 and n_channels < n_classes:
        for at in range(n_rows):
            labels[at] = scratch.channel_of_class[labels[at]]
    return n_channels, n_present == 1


@inlined
def _describe_numbers(
    recipe: Recipe, table: Table, growth: Growth, scratch: Scratch, index: int
) -> float:
    """Set a node's weight, loss and values, and return how far its targets lie from the first.

    `amounts` is left with the weights, and with those differences, which keep their digits.
    """
    node, amounts = growth.nodes[index], scratch.amounts
    node.loss, reach = 0.0, 0.0
    for output in range(len(table.targets)):
        centre = table.targets[output, growth.rows[unsigned(node.start)]]
        weight = total = squares = 0.0
        for at in range(node.stop - node.start):
            row = growth.rows[unsigned(node.start + at)]
            copies, offset = growth.weights[row], table.targets[output, row] - centre
            amounts[0, at], amounts[output + 1, at] = copies, offset
            weight, total = weight + copies, total + copies * offset
            squares += copies * offset * offset
            reach = abs(offset) if abs(offset) > reach else reach
        mean = centre + total / weight
        node.weight, growth.values[index, output] = weight, mean
        if recipe.criterion == SQUARES:
            node.loss += max(squares - total * total / weight, 0.0)
            continue
        for at in range(node.stop - node.start):
            target = table.targets[output, growth.rows[unsigned(node.start + at)]]
            amounts[output + 1, at] = target
            if target > 0:
                term = amounts[0, at] * target * math.log(target / mean)
                node.loss += (
                    term if recipe.needs_positive_sums else -amounts[0, at] * math.log(mean)
                )
    return reach


@inlined
def _weigh_targets(recipe: Recipe, scratch: Scratch, n_rows: int, reach: float) -> float:
    """Make the channels of a node of numbers, and return their unit.

    A plain target becomes a whole number of `TARGET_BITS`, whose sums are exact in any order.
    """
    amounts, unit = scratch.amounts, 1.0
    if recipe.is_plain:
        scale = (_HALF_RANGE - 1) / reach
        scale = reinterpret(reinterpret(scale, np.uint64) & unsigned(2047 << 52), np.float64)
        unit = 1 / scale
        for at in range(n_rows):
            whole = signed(amounts[1, at] * scale + (_HALF_RANGE + 0.5))
            scratch.payloads[at] = (whole << WEIGHT_BITS) | signed(min(amounts[0, at], 255.0))
            amounts[1, at] = whole
    for channel in range(1, len(amounts)):
        total = 0.0
        for at in range(n_rows):
            amounts[channel, at] *= amounts[0, at]
            total += amounts[channel, at]
        scratch.totals[channel] = total
    return unit


@inlined
def _visit(recipe: Recipe, table: Table, growth: Growth, scratch: Scratch, index: int) -> int:
    """Describe a new leaf, and queue it if it has a split. Return the work done."""
    node, progress = growth.nodes[index], growth.progress[0]
    n_rows = signed(node.stop - node.start)
    node.left, node.right, node.gain = LEAF, LEAF, -np.inf
    reach, n_channels = 0.0, len(scratch.amounts)
    if recipe.n_classes:
        n_channels, is_pure = _describe_classes(recipe, table, growth, scratch, index)
    else:
        reach = _describe_numbers(recipe, table, growth, scratch, index)
        is_pure = reach < 1e-280
    if recipe.is_monotone:
        last = unsigned(growth.values.shape[1] - 1)
        growth.values[index, last] = min(max(growth.values[index, last], node.lowest), node.highest)
        if recipe.n_classes:
            growth.values[index, 0] = 1 - growth.values[index, 1]
    if is_pure or node.depth >= recipe.max_depth or n_rows < recipe.least_rows_to_split:
        return int(n_rows)
    is_packed, centre = recipe.may_pack and progress.has_whole_weights and n_channels == 2, 0.0
    if recipe.n_classes:
        gain_unit = 2.0 if recipe.is_plain and n_channels == 2 else 1.0  # the classes gain alike
        scale = node.loss if recipe.criterion == COSTS else node.weight
    else:
        gain_unit = _weigh_targets(recipe, scratch, n_rows, reach) ** 2
        scale = scratch.totals[1] + node.weight
        if recipe.criterion == SQUARES:
            scale, centre = (
                node.loss / gain_unit,
                table.targets[0, growth.rows[unsigned(node.start)]],
            )
    if not is_packed:
        for at in range(n_rows):
            scratch.payloads[at] = at
    elif recipe.n_classes > 2:
        for at in range(n_rows):
            label = signed(scratch.channels[at])
            scratch.payloads[at] = (label << WEIGHT_BITS) | signed(scratch.amounts[0, at])
    root_weight = growth.nodes[0].weight
    search = Search(
        signed(node.start),
        n_rows,
        n_channels,
        signed(len(scratch.cells) / (LANES * n_channels)),
        1 + signed(_CHUNK_CELLS / (LANES * n_channels)),
        is_packed,
        node.weight,
        max(recipe.least_weight_share * root_weight * (1 - 1e-14), TIE * node.weight),
        gain_unit,
        TIE * scale,
        node.lowest - centre,
        node.highest - centre,
    )
    n_tried = find_split(recipe, table, growth.rows, search, scratch, node.seed, node)
    if node.gain + search.tolerance * gain_unit >= recipe.least_gain * root_weight:
        at = progress.n_waiting  # with a limit on the leaves, the best gain is taken first
        while recipe.max_leaves and at and growth.nodes[growth.waiting[at - 1]].gain >= node.gain:
            growth.waiting[at] = growth.waiting[at - 1]
            at -= 1
        growth.waiting[at], progress.n_waiting = index, progress.n_waiting + 1
    return int(n_rows * n_tried * (8 + n_channels) // 8)


@inlined
def _partition(recipe: Recipe, table: Table, growth: Growth, node: Record) -> tuple[int, np.uint64]:
    """Put the rows that go left first, each side in order, and set the threshold between them.

    Return where the right side starts, and the bits of the levels seen. Bit 0 is for a gap.
    """
    rows, spare, feature = growth.rows, growth.spare_rows, unsigned(node.feature)
    column = unsigned(node.column)
    offset, stride, mask = table.offsets[column], unsigned(table.row_stride), table.masks[column]
    middle, n_right, seen = unsigned(node.start), unsigned(0), unsigned(0)
    if recipe.is_random or node.rule == CATEGORY_SET:
        is_set, gaps_right = node.rule == CATEGORY_SET, node.rule == MISSING_RIGHT
        threshold, categories = node.threshold, node.categories
        for at in range(node.start, node.stop):
            row = rows[unsigned(at)]
            if is_set:
                if recipe.is_random:
                    bit = category_bit(table.design[row, feature])
                else:
                    bit = unsigned(word_at(table.ranks, row * stride + offset) & mask)
                goes_right, seen = (categories >> bit) & _ONE, seen | (_ONE << bit)
            else:
                value = table.design[row, feature]
                goes_right = unsigned((value > threshold) | (np.isnan(value) & gaps_right))
                seen |= unsigned(np.isnan(value))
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
        low = table.design[node.nearest_left, unsigned(node.feature)]
        high = table.design[node.nearest_right, unsigned(node.feature)]
        threshold = low + (high * MIDWAY - low * MIDWAY)
        node.threshold = threshold if low <= threshold < high else low
        if np.isnan(low) or np.isnan(high):
            node.threshold = np.inf if np.isnan(high) else -np.inf


@inlined
def _bound_children(table: Table, growth: Growth, node: Record) -> None:
    """Keep the subtrees of a constrained split on their own sides of its children's midpoint."""
    means = 0.0
    for child in (growth.nodes[node.left], growth.nodes[node.right]):
        weight = total = 0.0
        for at in range(child.start, child.stop):
            row = growth.rows[at]
            target = table.labels[row] if len(table.labels) else table.targets[0, row]
            weight, total = weight + growth.weights[row], total + growth.weights[row] * target
        means += total / weight
    rises = table.signs[node.feature] > 0
    growth.nodes[node.left if rises else node.right].highest = means / 2
    growth.nodes[node.right if rises else node.left].lowest = means / 2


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
    recipe: Recipe, table: Table, growth: Growth, scratch: Scratch, seed: np.uint64, work: int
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
        elif progress.n_waiting == 0 or progress.n_nodes == 2 * recipe.max_leaves - 1:
            return True
        else:
            progress.n_waiting -= 1
            parent, n_new = nodes[unsigned(growth.waiting[unsigned(progress.n_waiting)])], 2
            middle, seen = _partition(recipe, table, growth, parent)
            if not parent.start < middle < parent.stop:  # the side's weight was rounding error
                continue
            parent.left, parent.right = progress.n_nodes, progress.n_nodes + 1
            left, right = nodes[unsigned(parent.left)], nodes[unsigned(parent.right)]
            left.start, left.stop, right.start, right.stop = (
                parent.start,
                middle,
                middle,
                parent.stop,
            )
            # Seeds follow the path, so a tree with less depth is this tree cut back.
            left.seed, right.seed = (
                random_bits(parent.seed, _LEFT),
                random_bits(parent.seed, _RIGHT),
            )
            left.depth = right.depth = parent.depth + 1
            left.lowest = right.lowest = parent.lowest
            left.highest = right.highest = parent.highest
            if recipe.is_monotone and table.signs[parent.feature]:
                _bound_children(table, growth, parent)
        for index in range(progress.n_nodes, progress.n_nodes + n_new):
            work -= _visit(recipe, table, growth, scratch, unsigned(index))
        progress.n_nodes += n_new
        if n_new == 2:
            _settle(recipe, table, growth, parent, seen)
    return False
