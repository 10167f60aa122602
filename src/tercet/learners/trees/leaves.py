"""Visiting a new leaf: its weight, loss and values, and then its best split."""

import math

import numpy as np

from tercet.core.kernel import inlined
from tercet.core.simd import reinterpret
from tercet.learners.trees.medians import describe_by_medians
from tercet.learners.trees.splitting import find_split
from tercet.learners.trees.state import (
    COSTS,
    LANES,
    LEAF,
    LOGS,
    SQUARES,
    TARGET_BITS,
    TIE,
    WEIGHT_BITS,
    Growth,
    Medians,
    Recipe,
    Scratch,
    Search,
    Sparse,
    Table,
    signed,
    unsigned,
)

_CHUNK_CELLS = 2048
_HALF_RANGE = 2.0 ** (TARGET_BITS - 1)


@inlined
def _describe_classes(
    recipe: Recipe, table: Table, growth: Growth, scratch: Scratch, index: int
) -> tuple[int, bool]:
    """Set a node's weight, loss and values. Return its number of channels, and if it is pure."""
    node, values, totals = growth.nodes[index], growth.values, scratch.totals
    n_rows, n_classes, labels = node.stop - node.start, recipe.n_classes, scratch.channels
    amounts, tallies, start = scratch.amounts, scratch.tallies, signed(node.start)
    for label in range(n_classes):
        values[index, label] = tallies[label] = 0
    if growth.progress[0].has_whole_weights:  # integer sums are several times quicker
        for at in range(n_rows):
            scratch.payloads[at] = growth.items[growth.rows[unsigned(start + at)]]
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
        if recipe.criterion != LOGS:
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
def visit(
    recipe: Recipe,
    table: Table,
    growth: Growth,
    scratch: Scratch,
    sparse: Sparse | None,
    medians: Medians | None,
    index: int,
) -> int:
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
        if medians is not None:
            describe_by_medians(table, growth, medians, index)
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
        is_logs = recipe.criterion == LOGS
        scale = scratch.totals[1] + node.weight if is_logs else node.loss / gain_unit
        if recipe.criterion == SQUARES:
            centre = table.targets[0, growth.rows[unsigned(node.start)]]
    if not is_packed:
        for at in range(n_rows):
            scratch.payloads[at] = at
    elif recipe.n_classes > 2 and not recipe.is_random:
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
    n_tried = find_split(recipe, table, growth.rows, search, scratch, sparse, medians, node)
    if node.gain + search.tolerance * gain_unit >= recipe.least_gain * root_weight:
        at = progress.n_waiting  # with a limit on the leaves, the best gain is taken first
        while recipe.max_leaves and at and growth.nodes[growth.waiting[at - 1]].gain >= node.gain:
            growth.waiting[at] = growth.waiting[at - 1]
            at -= 1
        growth.waiting[at], progress.n_waiting = index, progress.n_waiting + 1
    return int(n_rows * n_tried * (8 + n_channels) // 8)
