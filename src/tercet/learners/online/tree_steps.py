"""A Hoeffding tree's loop: answer for a row, learn from it, and now and then split its leaf."""

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import inlined, int64, kernel, subkernel
from tercet.core.lane_math import maximum, minimum
from tercet.core.simd import load, store
from tercet.learners.online.moments import add_values
from tercet.learners.online.tree_splits import (
    DEPTH,
    HIGHEST,
    LOWEST,
    WAITED,
    Branches,
    GrowthRules,
    SplitWork,
    is_worth_splitting,
)
from tercet.representations.bayes_tree import (
    LANES,
    MEAN,
    ORIGIN,
    SQUARES,
    VARIANCE,
    WEIGHT,
    LeafArrays,
    majority,
    naive_bayes,
    read_numbers,
    slot_of,
)
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT, category_bit

ROWS_AHEAD = 64
# For each row ahead: its node, the place in the flat `children` that led there; and those going on.
_NODE, _PLACE, _MOVING = range(3)


@inlined
def _side(branches: Branches, rows: Matrix, row: np.uint64, split: np.uint64) -> np.uint64:
    value, rule = rows[row, np.uint64(branches.feature[split])], branches.rule[split]
    if rule == CATEGORY_SET:
        return np.uint64((branches.categories[split] >> category_bit(value)) & np.uint64(1))
    is_gap = (value != value) & (rule == MISSING_RIGHT)
    return np.uint64((value > branches.threshold[split]) | is_gap)


@inlined
def _look_ahead(branches: Branches, rows: Matrix, first: int, count: int, ahead: Indices) -> None:
    """Take some rows down the tree a level at a time, so that none waits for a branch's outcome."""
    n_moving = np.uint64(count if branches.n_splits[0] else 0)
    for at in range(count):
        ahead[_NODE, at], ahead[_MOVING, at] = 0 if n_moving else -1, at
    while n_moving:
        n_before, n_moving = n_moving, np.uint64(0)
        for index in range(n_before):
            own = np.uint64(ahead[_MOVING, index])
            split = np.uint64(ahead[_NODE, own])
            side = _side(branches, rows, np.uint64(first) + own, split)
            ahead[_NODE, own] = child = branches.children[split, side]
            ahead[_PLACE, own], ahead[_MOVING, n_moving] = split + split + side, own
            n_moving += np.uint64(child >= 0)


@inlined
def _is_likeliest(chances: Matrix, row: int | np.uint64, label: np.uint64) -> bool:
    is_best = True
    for other in range(np.uint64(chances.shape[1])):
        is_best &= (chances[row, other] < chances[row, label]) | (other == label)
    return is_best


@inlined
def _add_row(
    branches: Branches,
    leaves: LeafArrays,
    leaf: np.uint64,
    label: np.uint64,
    weight: float,
    rows: Matrix,
    row: int,
    work: Vector,
) -> None:
    width, place = leaves.overall.shape[1], np.int64(leaf) * leaves.seen.shape[1] + np.int64(label)
    for at in range(0, width, LANES):
        values, ends = load(work, at, LANES), place * 2 * width + at
        add_values(leaves.moments, place * 3 * width + at, width, values, weight)
        variances = add_values(leaves.overall, at, width, values, weight)[1]
        store(leaves.overall, VARIANCE * width + at, variances)
        store(branches.ranges, ends, minimum(values, load(branches.ranges, ends, LANES)))
        highest = maximum(values, load(branches.ranges, ends + width, LANES))
        store(branches.ranges, ends + width, highest)
    for at in range(len(leaves.coded)):
        slot = slot_of(leaves, rows, row, at)
        leaves.levels[leaf, slot, label] += weight
        leaves.overall_levels[slot] += weight
    leaves.overall_levels[np.uint64(len(leaves.overall_levels) - 1)] += weight
    leaves.priors[leaf, label] += weight
    leaves.seen[leaf, label] += weight
    branches.marks[leaf, WAITED] += weight


@inlined
def _take_origins(leaves: LeafArrays, rows: Matrix, row: int) -> bool:
    """Make the row's values the origins of the columns without one. Say if any still lacks one."""
    lacks_one = False
    for at in range(len(leaves.numeric)):
        value = rows[row, np.uint64(leaves.numeric[at])]
        if np.isnan(leaves.overall[ORIGIN, at]) and abs(value) < 1e140:
            leaves.overall[ORIGIN, at] = value
        lacks_one |= np.isnan(leaves.overall[ORIGIN, at])
    return lacks_one


@subkernel
def _split_if_sure(
    rules: GrowthRules,
    branches: Branches,
    leaves: LeafArrays,
    leaf: int,
    place: int,
    work: SplitWork,
) -> bool:
    if not is_worth_splitting(rules, branches, leaves, leaf, work):
        return False
    split, depth = branches.n_splits[0], branches.marks[leaf, DEPTH] + 1
    if split:
        branches.children[place // 2, place % 2] = split
    branches.children[split, 0], branches.children[split, 1] = ~leaf, ~(split + 1)
    branches.n_splits[0] += 1
    for child in (split + 1, leaf):
        branches.marks[child, DEPTH], branches.marks[child, WAITED] = depth, 0.0
        leaves.leads[child] = rules.first_lead
        for label in range(leaves.seen.shape[1]):
            left = work.best_left[label]
            share = left if child == leaf else max(leaves.seen[leaf, label] - left, 0.0)
            leaves.priors[child, label], leaves.seen[child, label] = share, 0.0
            for at in range(leaves.overall.shape[1]):
                # The parent's mean stands until the class's first row comes.
                leaves.moments[child, label, MEAN, at] = leaves.moments[leaf, label, MEAN, at]
                leaves.moments[child, label, WEIGHT, at] = 0.0
                leaves.moments[child, label, SQUARES, at] = 0.0
                branches.ranges[child, label, LOWEST, at] = np.inf
                branches.ranges[child, label, HIGHEST, at] = -np.inf
            for slot in range(leaves.levels.shape[1]):
                leaves.levels[child, slot, label] = 0.0
    return True


@kernel
def learn_rows(
    rules: GrowthRules,
    branches: Branches,
    leaves: LeafArrays,
    rows: Matrix,
    y: Vector,
    weights: Vector,
    start: int,
    stop: int,
    work: Vector,
    split_work: SplitWork,
    ahead: Indices,
    chances: Matrix,
) -> int:
    """Write each row's probabilities, then learn from it. Stop early if the arrays are full."""
    lacks_origin, room, first, n_ahead = True, len(leaves.leads), start, 0
    for row in range(np.uint64(start), np.uint64(stop)):
        if branches.n_splits[0] + 1 == room < rules.most_leaves:
            return int64(row)
        if int64(row) >= first + n_ahead:
            first, n_ahead = int64(row), min(ROWS_AHEAD, stop - int64(row))
            _look_ahead(branches, rows, first, n_ahead, ahead)
        at = np.uint64(int64(row) - first)
        leaf = np.uint64(~ahead[_NODE, at])
        label, weight, lead = np.uint64(y[row]), weights[row], leaves.leads[leaf]
        if lacks_origin and weight > 0:
            lacks_origin = _take_origins(leaves, rows, row)
        read_numbers(leaves, rows, row, work)
        if lead > -np.inf:
            naive_bayes(leaves, leaf, rows, row, work, chances)
            wins = np.int64(_is_likeliest(chances, row, label))
            leaves.leads[leaf] += weight * (wins - _is_likeliest(leaves.priors, leaf, label))
        if lead < 0:
            majority(leaves, leaf, row, chances)
        if weight <= 0:
            continue
        _add_row(branches, leaves, leaf, label, weight, rows, row, work)
        if branches.marks[leaf, WAITED] >= rules.grace_period:
            branches.marks[leaf, WAITED] = 0.0
            has_room = branches.n_splits[0] + 1 < min(room, rules.most_leaves)
            if has_room and branches.marks[leaf, DEPTH] < rules.most_depth:
                place = ahead[_PLACE, at]
                if _split_if_sure(rules, branches, leaves, int64(leaf), place, split_work):
                    n_ahead = 0
    return stop
