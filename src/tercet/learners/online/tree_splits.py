"""Deciding from a leaf's statistics whether to split it, and where."""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, subkernel
from tercet.core.lane_math import exp_of_negative, maximum, minimum
from tercet.core.simd import Lanes, absolute, lane, load, select, splat, store
from tercet.learners.trees.scans import quick_log
from tercet.representations.bayes_tree import MEAN, ORIGIN, SLOTS, SQUARES, WEIGHT, LeafArrays
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_LEFT, MISSING_RIGHT

N_CUTS = 16
_LEAST_SIDE = 0.01  # of a leaf's weight
DEPTH, WAITED = range(2)
LOWEST, HIGHEST = range(2)
# Abramowitz and Stegun (1964), 7.1.26: erfc to within 1.5e-7.
_ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class GrowthRules(NamedTuple):
    is_gini: bool
    grace_period: float
    surprise: float  # log(1 / delta)
    tau: float
    most_depth: int
    most_leaves: int
    first_lead: float  # infinite if the kind of leaf is fixed


class Branches(NamedTuple):
    """The splits as `TreeEnsemble` has them, and what a leaf needs only in order to be split."""

    feature: Array
    rule: Array
    threshold: Vector
    categories: Array
    children: Array
    marks: Matrix
    ranges: Array
    n_splits: Indices


class SplitWork(NamedTuple):
    lefts: Matrix  # (classes, SLOTS) the weight on the left of each cut being tried
    best_left: Vector
    gains: Vector
    fractions: Vector
    order: Indices
    shares: Vector


def split_work_for(n_classes: int) -> SplitWork:
    fractions, order = np.arange(1, N_CUTS + 1) / N_CUTS, np.zeros(SLOTS, np.int64)
    lefts, best_left = np.zeros((n_classes, SLOTS)), np.zeros(n_classes)
    return SplitWork(lefts, best_left, np.zeros(SLOTS), fractions, order, np.zeros(SLOTS))


@subkernel
def _best_cut(is_gini: bool, seen: Matrix, leaf: int, work: SplitWork, count: int) -> int:
    """Write the first `count` cuts' gains, as `Criterion.gain` has them, and return the best."""
    weight, whole = 0.0, 0.0
    for label in range(seen.shape[1]):
        own = seen[leaf, label]
        weight, whole = weight + own, whole + own * (own if is_gini or own <= 0 else math.log(own))
    whole = whole / weight if is_gini else whole - weight * math.log(weight)
    for first in range(0, count, N_CUTS):
        n_left = on_left = on_right = splat(0.0, N_CUTS)
        for label in range(seen.shape[1]):
            if seen[leaf, label] > 0:
                left = load(work.lefts, label * SLOTS + first, N_CUTS)
                right = maximum(seen[leaf, label] - left, 0.0)
                n_left += left
                on_left += left * (left if is_gini else quick_log(left))
                on_right += right * (right if is_gini else quick_log(right))
        n_right = weight - n_left
        if is_gini:
            gains = (on_left / n_left + on_right / n_right - whole) / weight
        else:
            gains = (
                on_left
                + on_right
                - n_left * quick_log(n_left)
                - n_right * quick_log(n_right)
                - whole
            )
            gains /= weight * math.log(2)
        store(
            work.gains, first, select(minimum(n_left, n_right) > _LEAST_SIDE * weight, gains, 0.0)
        )
    best = 0
    for cut in range(1, count):
        best = cut if work.gains[np.uint64(cut)] > work.gains[np.uint64(best)] + 1e-12 else best
    return best


@inlined
def _keep(seen: Matrix, leaf: int, work: SplitWork, cut: int) -> bool:
    """Take this cut as the best so far. Return whether its right side is the heavier."""
    excess = 0.0
    for label in range(seen.shape[1]):
        work.best_left[label] = work.lefts[label, cut]
        excess += seen[leaf, label] - 2 * work.lefts[label, cut]
    return excess > 0


@inlined
def _share_below(deviations: Lanes) -> Lanes:
    """Return the normal distribution function, at deviations in units of sqrt(2 variance)."""
    ratio, series = 1.0 / (absolute(deviations) * 0.3275911 + 1.0), splat(0.0, N_CUTS)
    for coefficient in _ERFC_SERIES:
        series = (series + coefficient) * ratio
    tail = series * exp_of_negative(maximum(0.0 - deviations * deviations, -100.0)) * 0.5
    return select(deviations > 0.0, 1.0 - tail, tail)


@subkernel
def _try_number(
    is_gini: bool,
    branches: Branches,
    leaves: LeafArrays,
    leaf: int,
    at: int,
    best: float,
    work: SplitWork,
) -> float:
    """Try evenly spaced cuts, taking each class to be normal within its range (Pfahringer, 2008).

    The last cut parts the values from the gaps. Return the best gain, and keep it if above `best`.
    """
    moments, ranges, n_classes = leaves.moments, branches.ranges, leaves.seen.shape[1]
    low, high, has_gaps = np.inf, -np.inf, False
    for label in range(n_classes):
        low = min(low, ranges[leaf, label, LOWEST, at])
        high = max(high, ranges[leaf, label, HIGHEST, at])
        has_gaps |= moments[leaf, label, WEIGHT, at] < leaves.seen[leaf, label]
    if not (low < high or (low == high and has_gaps)):
        return 0.0
    fractions = load(work.fractions, 0, N_CUTS)
    cuts = select(fractions < 1.0, fractions * (high - low) + low, np.inf)
    for label in range(n_classes):
        weight = moments[leaf, label, WEIGHT, at]
        scale = math.sqrt(weight / (2 * moments[leaf, label, SQUARES, at] + 1e-300))
        shares = _share_below((cuts - moments[leaf, label, MEAN, at]) * scale)
        shares = select(cuts < ranges[leaf, label, HIGHEST, at], shares, 1.0)
        left = select(cuts < ranges[leaf, label, LOWEST, at], 0.0, shares * weight)
        store(work.lefts, label * SLOTS, left)
        store(work.lefts, label * SLOTS + N_CUTS, left + (leaves.seen[leaf, label] - weight))
    cut = _best_cut(is_gini, leaves.seen, leaf, work, N_CUTS * (1 + has_gaps))
    if work.gains[cut] > best:
        split, is_right = branches.n_splits[0], _keep(leaves.seen, leaf, work, cut)
        gaps_go_right = cut < N_CUTS if has_gaps else is_right
        branches.feature[split] = leaves.numeric[at]
        branches.rule[split] = MISSING_RIGHT if gaps_go_right else MISSING_LEFT
        branches.threshold[split] = leaves.overall[ORIGIN, at] + lane(cuts, cut % N_CUTS)
    return float(work.gains[cut])


@subkernel
def _try_codes(
    is_gini: bool,
    branches: Branches,
    leaves: LeafArrays,
    leaf: int,
    at: int,
    best: float,
    work: SplitWork,
) -> float:
    """Sort the levels by one class's share and try each first part, which for two is exact."""
    levels, order, shares, n_classes = leaves.levels, work.order, work.shares, leaves.seen.shape[1]
    own_best, heaviest = 0.0, 0.0
    for label in range(n_classes):
        heaviest = max(heaviest, leaves.seen[leaf, label])
    n_tried = 0
    for key in range(n_classes):
        if leaves.seen[leaf, key] < heaviest / 4 or n_tried == (1 if n_classes == 2 else 8):
            continue
        n_tried, count, present = n_tried + 1, 0, np.uint64(0)
        for slot in range(SLOTS):
            weight = 0.0
            for label in range(n_classes):
                weight += levels[leaf, at * SLOTS + slot, label]
            if weight > 0:
                share, place = levels[leaf, at * SLOTS + slot, key] / weight, count
                while place and shares[place - 1] > share:
                    shares[place], order[place] = shares[place - 1], order[place - 1]
                    place -= 1
                shares[place], order[place] = share, slot
                count, present = count + 1, present | (np.uint64(1) << np.uint64(slot))
        if count < 2:
            break
        for label in range(n_classes):
            weight = 0.0
            for place in range(count):
                weight += levels[leaf, at * SLOTS + order[place], label]
                work.lefts[label, place] = weight
        cut = _best_cut(is_gini, leaves.seen, leaf, work, count - 1)
        if work.gains[cut] > max(best, own_best):
            split, on_right = branches.n_splits[0], ~np.uint64(0)
            for place in range(cut + 1):
                on_right ^= np.uint64(1) << np.uint64(order[place])
            # Levels that the leaf has not seen follow the majority.
            is_right = _keep(leaves.seen, leaf, work, cut)
            branches.categories[split] = on_right if is_right else on_right & present
            branches.feature[split], branches.rule[split] = leaves.coded[at], CATEGORY_SET
        own_best = max(own_best, work.gains[cut])
    return own_best


@inlined
def is_worth_splitting(
    rules: GrowthRules, branches: Branches, leaves: LeafArrays, leaf: int, work: SplitWork
) -> bool:
    """Find the best split, and say whether Hoeffding's bound sets it apart from the next best."""
    n_present, weight, inherited = 0, 0.0, 0.0
    for label in range(leaves.seen.shape[1]):
        n_present += leaves.seen[leaf, label] > 0
        weight += leaves.seen[leaf, label]
        inherited += leaves.priors[leaf, label]
    if n_present < 2:
        return False
    best, second, n_numbers = 0.0, 0.0, len(leaves.numeric)
    for at in range(n_numbers + len(leaves.coded)):
        if at < n_numbers:
            gain = _try_number(rules.is_gini, branches, leaves, leaf, at, best, work)
        else:
            gain = _try_codes(rules.is_gini, branches, leaves, leaf, at - n_numbers, best, work)
        best, second = max(best, gain), max(second, min(best, gain))
    span = 1.0 if rules.is_gini else math.log(n_present) / math.log(2)
    bound = span * math.sqrt(rules.surprise / (2 * inherited))
    # A tie is broken only for a gain that is more than noise, or the tree would grow for ever.
    return best - second > bound or (bound < rules.tau and best * weight > rules.surprise / 2)
