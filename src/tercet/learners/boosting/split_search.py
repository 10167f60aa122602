"""The best split in one block's histogram, for its 8 columns at once.

With gradient sum G and hessian sum H, a leaf of value v changes the loss by about
G v + (H + l2) v^2 / 2. The best v is -G / (H + l2), and a leaf's merit is G^2 / (H + l2), twice
what it saves. A split's gain is its two leaves' merit less its parent's.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix
from tercet.core.kernel import inlined, int64, subkernel
from tercet.core.lane_math import maximum, minimum, round_to_integer
from tercet.core.random import random_bits
from tercet.core.simd import (
    Lanes,
    lane,
    load,
    mask_to_bits,
    reinterpret,
    select,
    splat,
    store,
)
from tercet.learners.boosting.binning import BLOCK_COLUMNS
from tercet.learners.boosting.fixed_point import Fields, unpack, with_bias
from tercet.learners.boosting.state import LANE_NUMBERS, Settings
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_LEFT, MISSING_RIGHT

SCRATCH_SIZE = 3 * 64 * BLOCK_COLUMNS
_KEYS, _RANKS = 64 * BLOCK_COLUMNS, 2 * 64 * BLOCK_COLUMNS

# A category's mean gradient is shrunk toward its leaf's, as if by this many average rows.
_CATEGORY_PRIOR_ROWS = 10.0


@inlined
def sums_of(fields: Fields, packed: np.uint64) -> tuple[float, float]:
    gradient, hessian = unpack(fields, with_bias(fields, splat(packed, 1)))
    return lane(gradient, 0), lane(hessian, 0)


@inlined
def _bounded(gradient: Lanes, curvature: Lanes, low: float, high: float) -> tuple[Lanes, Lanes]:
    """Return the best value within bounds, and its merit."""
    value = minimum(maximum((0.0 - gradient) / curvature, low), high)
    return value, (0.0 - value) * (2.0 * gradient + curvature * value)


@subkernel
def _scan(
    histogram: Array,
    first_bin: int,
    leaf: Any,
    first_column: int,
    rules: Matrix,
    scales: Any,
    settings: Settings,
) -> tuple[Lanes, Lanes, Lanes]:
    """Try each run of bins from `first_bin` as the left side, with all other bins on the right.

    Return each column's best gain, the last bin of its run, and the run's packed sums.
    """
    fields, l2 = settings.fields, scales.l2
    least, enough = scales.least_hessian, scales.enough_hessian
    signs = load(rules, first_column, 8)
    # Each column's draws step round a circle, so the thresholds tried are about evenly spread.
    draws = strides = cutoffs = splat(np.uint64(0), 8)
    if settings.draws_thresholds:
        places = load(LANE_NUMBERS, 0, 8) + (first_column + 2)
        draws, strides = random_bits(leaf.seed, places), random_bits(~leaf.seed, places)
        cutoffs = round_to_integer(load(rules, rules.shape[1] + first_column, 8) * 2.0**32)
    gradient, hessian = sums_of(fields, leaf.sums)
    in_units = scales.gradient / scales.hessian
    low, high = leaf.lowest * in_units, leaf.highest * in_units
    own_merit = gradient * gradient / (hessian + l2)
    if settings.is_monotone:
        own_merit = lane(_bounded(splat(gradient, 1), splat(hessian + l2, 1), low, high)[1], 0)
    best_merit = splat(own_merit * (1 + 1e-12), 8)  # a smaller gain is only rounding
    best_at = splat(np.int64(-1), 8)
    left = best_left = with_bias(fields, splat(np.uint64(0), 8))
    both = with_bias(fields, left + leaf.sums)
    for at in range(first_bin * BLOCK_COLUMNS, len(histogram), BLOCK_COLUMNS):
        left += load(histogram, at, 8)
        left_gradient, left_hessian = unpack(fields, left)
        right_gradient, right_hessian = gradient - left_gradient, hessian - left_hessian
        is_allowed = (
            ((left >= fields.enough_rows) | (left_hessian >= enough))
            & ((both - left >= fields.enough_rows) | (right_hessian >= enough))
            & (minimum(left_hessian, right_hessian) >= least)
        )
        if settings.draws_thresholds:
            draws += strides
            is_allowed &= (draws >> 32) < cutoffs
        left_hessian, right_hessian = left_hessian + l2, right_hessian + l2
        if settings.is_monotone:
            left_value, left_merit = _bounded(left_gradient, left_hessian, low, high)
            right_value, right_merit = _bounded(right_gradient, right_hessian, low, high)
            is_allowed &= signs * (right_value - left_value) >= 0
            merit = left_merit + right_merit
        else:
            merit = (
                left_gradient * left_gradient * right_hessian
                + right_gradient * right_gradient * left_hessian
            ) / (left_hessian * right_hessian)
        merit = select(is_allowed, merit, 0.0)
        is_better = merit > best_merit
        best_merit = select(is_better, merit, best_merit)
        best_at, best_left = select(is_better, at, best_at), select(is_better, left, best_left)
    gain = select(best_at >= 0, best_merit - own_merit, 0.0)
    return gain, best_at >> 3, best_left - with_bias(fields, np.uint64(0))


@inlined
def _sort_categories(
    histogram: Array, n_columns: int, leaf: Any, scales: Any, fields: Fields, scratch: Array
) -> None:
    """Copy the bins to `scratch` by mean gradient. The best set is then a run (Fisher, 1958)."""
    gradient, hessian = sums_of(fields, leaf.sums)
    prior = _CATEGORY_PRIOR_ROWS * scales.row_hessian
    for at in range(0, len(histogram), BLOCK_COLUMNS):
        bin_gradient, bin_hessian = unpack(fields, with_bias(fields, load(histogram, at, 8)))
        key = (bin_gradient - bin_hessian * (gradient / hessian)) / (bin_hessian + prior)
        store(scratch, _KEYS + at, reinterpret(key, np.uint64))
        store(scratch, at, splat(np.uint64(0), 8))
    # Counting the smaller keys is quadratic, but has no branch and ranks 8 columns together.
    for at in range(0, len(histogram), BLOCK_COLUMNS):
        key, rank = reinterpret(load(scratch, _KEYS + at, 8), np.float64), splat(np.uint64(0), 8)
        for other in range(0, at, BLOCK_COLUMNS):
            is_before = reinterpret(load(scratch, _KEYS + other, 8), np.float64) <= key
            rank = select(is_before, rank + 1, rank)
        for other in range(at + BLOCK_COLUMNS, len(histogram), BLOCK_COLUMNS):
            is_before = reinterpret(load(scratch, _KEYS + other, 8), np.float64) < key
            rank = select(is_before, rank + 1, rank)
        store(scratch, _RANKS + at, rank)
    for place in range(np.uint64(n_columns)):
        for at in range(place, np.uint64(len(histogram)), np.uint64(BLOCK_COLUMNS)):
            rank = scratch[np.uint64(_RANKS) + at]
            scratch[rank * np.uint64(BLOCK_COLUMNS) + place] = histogram[at]


@inlined
def is_better(gain: float, column: int, rival: Any) -> bool:
    """Break ties by column, so that the order of the search does not matter."""
    return bool(gain > rival.gain or (gain == rival.gain and gain > 0 and column < rival.column))


@subkernel
def search_block(
    histogram: Array,
    block: Any,
    searched: np.uint64,
    leaf: Any,
    rules: Matrix,
    scales: Any,
    settings: Settings,
    scratch: Array,
    best: Any,
) -> None:
    """Replace `best` if one of the block's `searched` columns gives a better split."""
    scanned, rule = histogram, MISSING_LEFT
    if block.is_categorical:
        _sort_categories(histogram, block.n_columns, leaf, scales, settings.fields, scratch)
        scanned, rule = scratch[: len(histogram)], CATEGORY_SET
    has_missing = not block.is_categorical and mask_to_bits(load(histogram, 0, 8) != 0) != 0
    first, place = block.first_column, int64(-1)
    # Bin 0 goes right when the scan starts after it, and left when it starts with it.
    for first_bin in range(np.int64(has_missing), -1, -1):
        gains, bins, left_sums = _scan(scanned, first_bin, leaf, first, rules, scales, settings)
        for index in range(block.n_columns):
            column = first + index
            if (searched >> np.uint64(index)) & 1 and is_better(lane(gains, index), column, best):
                best.gain, best.column, best.bin = lane(gains, index), column, lane(bins, index)
                best.rule = MISSING_RIGHT if first_bin else rule
                best.left_sums, place = lane(left_sums, index), index
    if place >= 0:
        _place_absent_values(histogram, place, leaf, settings.fields, scratch, best)


@inlined
def _place_absent_values(
    histogram: Array, place: int, leaf: Any, fields: Fields, scratch: Array, best: Any
) -> None:
    """Decide for the bins that hold none of the leaf's rows, which the gain says nothing about."""
    n_bins = len(histogram) // BLOCK_COLUMNS
    right_is_heavier = 2 * sums_of(fields, best.left_sums)[1] < sums_of(fields, leaf.sums)[1]
    best.categories = 0
    if best.rule == CATEGORY_SET:
        for category in range(n_bins):
            at = np.uint64(category * BLOCK_COLUMNS + place)
            is_after = np.int64(scratch[np.uint64(_RANKS) + at]) > best.bin
            goes_right = is_after if histogram[at] else right_is_heavier
            best.categories |= np.uint64(goes_right) << np.uint64(category)
        return
    if histogram[place] == 0:
        best.rule = MISSING_RIGHT if right_is_heavier else MISSING_LEFT
    next_filled = best.bin + 1
    while next_filled < n_bins and histogram[next_filled * BLOCK_COLUMNS + place] == 0:
        next_filled += 1
    if next_filled == n_bins:  # only the missing values go right
        best.bin = n_bins - 1
    elif best.bin > 0:
        best.bin = (best.bin + next_filled - 1) // 2
