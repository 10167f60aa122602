"""The absolute error, whose leaves hold weighted medians.

A node's rows form a linked list in order of target. Taking them out in a column's order moves the
median a step or so each time, so every cut's loss is found in one pass for each side. With W and
S the weight and weighted sum of a set, and W' and S' those of its rows before the median m,

    sum_i w_i |y_i - m| = S - 2 S' + m (2 W' - W).
"""

import numpy as np

from tercet.core.kernel import inlined
from tercet.core.simd import reinterpret, splat, store
from tercet.learners.trees.state import (
    LANES,
    POSITION_BITS,
    TIE,
    Growth,
    Medians,
    Recipe,
    Record,
    Scratch,
    Search,
    Table,
    signed,
    unsigned,
)

_BEFORE, _AFTER = 0, 1
_LEFT, _RIGHT = 0, 1


@inlined
def plant_by_target(medians: Medians, growth: Growth) -> None:
    for output in range(len(medians.order)):
        count = 0
        for at in range(len(growth.weights)):
            row = medians.order[output, count] = medians.by_target[output, at]
            count += growth.weights[row] > 0


@inlined
def divide_by_target(medians: Medians, growth: Growth, node: Record, middle: int) -> None:
    """Follow a partition of the node's rows, keeping each side in order of each target."""
    for at in range(node.start, node.stop):
        medians.slots[growth.rows[at]] = at >= middle
    for output in range(len(medians.order)):
        left, n_right = signed(node.start), 0
        for at in range(node.start, node.stop):
            row = medians.order[output, at]
            medians.order[output, left] = growth.spare_rows[n_right] = row
            left, n_right = left + 1 - medians.slots[row], n_right + medians.slots[row]
        for at in range(n_right):
            medians.order[output, middle + at] = growth.spare_rows[at]


@inlined
def median_of(table: Table, growth: Growth, medians: Medians, node: Record, output: int) -> float:
    """Return the weighted median, which is midway between two targets if the weights balance."""
    order, targets, half = medians.order, table.targets, 0.0
    for at in range(node.start, node.stop):
        half += growth.weights[order[output, at]] / 2
    at, weight = signed(node.start), growth.weights[order[output, node.start]]
    while weight < half * (1 - TIE):
        at += 1
        weight += growth.weights[order[output, at]]
    following = at + (weight <= half * (1 + TIE))
    return float(targets[output, order[output, at]] + targets[output, order[output, following]]) / 2


@inlined
def describe_by_medians(table: Table, growth: Growth, medians: Medians, index: int) -> None:
    node = growth.nodes[index]
    node.loss = 0.0
    for at in range(node.start, node.stop):
        medians.positions[growth.rows[at]] = at - node.start
    for output in range(len(table.targets)):
        middle = growth.values[index, output] = median_of(table, growth, medians, node, output)
        for at in range(node.start, node.stop):
            row = growth.rows[at]
            node.loss += growth.weights[row] * abs(table.targets[output, row] - middle)


@inlined
def place_rows(
    recipe: Recipe,
    table: Table,
    search: Search,
    scratch: Scratch,
    first: int,
    n_lanes: int,
    gaps_left: np.uint64,
) -> None:
    """Where the cells gave an order that ranks do not, put each row's place in it in `picked`."""
    for at in range(n_lanes):
        if recipe.is_random:
            scratch.masks[at], gaps_right = 1, not (gaps_left >> unsigned(at)) & unsigned(1)
            for cell in range(at, search.n_rows * LANES, LANES):
                value = scratch.keys[cell]
                scratch.picked[cell] = (
                    gaps_right if np.isnan(value) else value > scratch.thresholds[at]
                )
        elif table.is_categorical[scratch.candidates[0, first + at].feature]:
            for place in range(63, -1, -1):  # backwards, as the end of the list is stale
                scratch.tallies[scratch.levels[at, place]] = place
            for cell in range(at, search.n_rows * LANES, LANES):
                scratch.picked[cell] = scratch.tallies[scratch.picked[cell] & scratch.masks[at]]


@inlined
def _peel(search: Search, scratch: Scratch, medians: Medians, at_lane: int, side: int) -> None:
    """Take rows away until only one is left on this side, and note each cut's loss and median.

    The rows' slots are 1 to n, in order of target.
    """
    links, targets, weights, n_rows = medians.links, medians.targets, medians.weights, search.n_rows
    weight = total = weight_before = total_before = 0.0
    for slot in range(1, n_rows + 1):
        links[slot, _BEFORE], links[slot, _AFTER] = slot - 1, slot + 1
        weight, total = weight + weights[slot], total + weights[slot] * targets[slot]
    middle, last = 1, n_rows
    for step in range(n_rows - 1):
        gone = n_rows - 1 - step if side == _LEFT else step
        key = reinterpret(scratch.keys[unsigned(gone * LANES + at_lane)], np.uint64)
        slot = signed(medians.slots[np.uint32(key)])
        before, after = signed(links[slot, _BEFORE]), signed(links[slot, _AFTER])
        links[before, _AFTER], links[after, _BEFORE] = after, before
        own, amount = weights[slot], weights[slot] * targets[slot]
        weight, total, last = weight - own, total - amount, before if slot == last else last
        weight_before -= own * (slot < middle)
        total_before -= amount * (slot < middle)
        middle = after if slot == middle else middle
        while middle > last or (2 * weight_before > weight and links[middle, _BEFORE]):
            middle = last if middle > last else signed(links[middle, _BEFORE])
            weight_before -= weights[middle]
            total_before -= weights[middle] * targets[middle]
        while middle < last and 2 * (weight_before + weights[middle]) < weight:
            weight_before += weights[middle]
            total_before += weights[middle] * targets[middle]
            middle = signed(links[middle, _AFTER])
        cell = unsigned((gone - 1 if side == _LEFT else gone) * LANES + at_lane)
        loss = total - 2 * total_before + targets[middle] * (2 * weight_before - weight)
        medians.losses[cell] += loss
        other = links[middle, _BEFORE] if 2 * weight_before >= weight * (1 - TIE) else middle
        if 2 * (weight_before + weights[middle]) <= weight * (1 + TIE):
            other = links[middle, _AFTER]
        medians.middles[side, cell] = (targets[middle] + targets[other]) / 2


@inlined
def scan_medians(
    recipe: Recipe,
    table: Table,
    search: Search,
    scratch: Scratch,
    medians: Medians,
    n_lanes: int,
    loss: float,
) -> None:
    """Scan sorted keys that hold their rows' positions, for the cut that lowers `loss` most."""
    n_rows, centre, keys = search.n_rows, 0.0, scratch.keys
    for place in range(n_rows):
        store(medians.losses, place * LANES, splat(0.0, LANES))
    for output in range(len(table.targets)):
        centre = table.targets[output, medians.order[output, search.start + n_rows // 2]]
        for at in range(n_rows):
            row = medians.order[output, search.start + at]
            index = medians.positions[row]
            medians.slots[index], medians.weights[at + 1] = at + 1, scratch.amounts[0, index]
            medians.targets[at + 1] = table.targets[output, row] - centre
        for at in range(n_lanes):
            for side in range(2):
                _peel(search, scratch, medians, at, side)
    for at in range(n_lanes):
        weight, sign = 0.0, scratch.lane_signs[at]
        for place in range(n_rows - recipe.least_rows):
            cell = place * LANES + at
            key = reinterpret(keys[cell], np.uint64)
            weight += scratch.amounts[0, np.uint32(key)]
            left, right = medians.middles[_LEFT, cell], medians.middles[_RIGHT, cell]
            is_within = search.lowest - centre <= min(left, right)
            is_within &= max(left, right) <= search.highest - centre
            if (
                (key ^ reinterpret(keys[cell + LANES], np.uint64)) >> unsigned(POSITION_BITS)
                and place + 1 >= recipe.least_rows
                and min(weight, search.weight - weight) >= search.least_weight
                and (not sign or (is_within and (right - left) * sign >= 0))
                and loss - medians.losses[cell] > scratch.best[at] + search.tolerance
            ):
                scratch.best[at], scratch.best[LANES + at] = loss - medians.losses[cell], place
