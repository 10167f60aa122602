"""One random cut for each lane, as extremely randomized trees draw them."""

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined
from tercet.core.lane_math import maximum, minimum, to_float
from tercet.core.random import random_bits, random_fraction
from tercet.core.simd import Lanes, load, mask_to_bits, select, splat, store
from tercet.learners.trees.state import (
    LANES,
    Recipe,
    Scratch,
    Search,
    Table,
    signed,
    unsigned,
)
from tercet.representations.tree_kernels import category_bit


@inlined
def level_value(seed: np.uint64, feature: int, bit: np.uint64) -> float:
    """Give a level a random number, so that a random cut makes a random set of levels."""
    return random_fraction(~seed, 64 * feature + signed(bit))


@inlined
def draw_thresholds(
    seed: np.uint64, features: Lanes, low: Lanes, high: Lanes
) -> tuple[Lanes, Lanes]:
    """Return a threshold from `low` up to `high`, and whether gaps go to its left.

    Where those are equal, only the gaps can be cut off.
    """
    bits = random_bits(seed, features ^ unsigned(2**64 - 1))
    share = to_float(bits >> 12) * 2.0**-52
    threshold = low + (high * share - low * share)
    threshold = select((low <= threshold) & (threshold < high), threshold, low)
    return select(low == high, np.inf, threshold), ((bits & 1) == 1) & (low < high)


@inlined
def _goes_left(values: Array, index: int, threshold: Lanes, gap_value: Lanes) -> Lanes:
    value = load(values, index * LANES, LANES)
    return select(value == value, value, gap_value) <= threshold


@inlined
def cut_at_random(
    recipe: Recipe,
    table: Table,
    rows: Array,
    search: Search,
    scratch: Scratch,
    n_lanes: int,
    has_sets: bool,
    seed: np.uint64,
) -> np.uint64:
    """Fill one cell, and the thresholds. Return a bit for each lane that sends gaps to the left."""
    values, columns = scratch.keys, scratch.columns
    for index in range(search.n_rows):
        row = rows[unsigned(search.start + index)]
        for lane in range(LANES):
            if lane == n_lanes:
                break
            values[index * LANES + lane] = table.design[row, columns[lane]]
    for lane in range(n_lanes if has_sets else 0):
        feature = signed(columns[lane])
        if table.is_categorical[columns[lane]]:
            for index in range(search.n_rows):
                bit = category_bit(values[index * LANES + lane])
                values[index * LANES + lane] = level_value(seed, feature, bit)
    low, high = splat(np.inf, LANES), splat(-np.inf, LANES)
    for index in range(search.n_rows):
        value = load(values, index * LANES, LANES)
        low, high = minimum(value, low), maximum(value, high)  # in this order, NaN loses
    threshold, gaps_left = draw_thresholds(seed, load(columns, 0, LANES), low, high)
    store(scratch.thresholds, 0, threshold)
    is_used = load(scratch.lane_numbers, 0, LANES) < n_lanes
    threshold = select(is_used, threshold, np.nan)  # which no row is below
    gap_value = select(gaps_left, splat(-np.inf, LANES), np.nan)
    count, amounts, cells = splat(np.int32(0), LANES), scratch.amounts, scratch.cells
    if search.n_channels == 2:  # sums in registers do not wait for memory
        weight = amount = splat(0.0, LANES)
        last = unsigned(len(amounts) - 1)  # 0 for classes, whose channel is then 0 or 1
        for index in range(search.n_rows):
            goes_left = _goes_left(values, index, threshold, gap_value)
            own = amounts[last, index] * np.int32(scratch.channels[index] + last)
            weight = select(goes_left, weight + amounts[0, index], weight)
            amount = select(goes_left, amount + own, amount)
            count = select(goes_left, count + 1, count)
        store(cells, 0, weight - amount if recipe.n_classes else weight)
        store(cells, LANES, amount)
    else:
        for other in range(len(amounts)):
            count = splat(np.int32(0), LANES)
            for index in range(search.n_rows):
                goes_left = _goes_left(values, index, threshold, gap_value)
                at = (scratch.channels[index] + other) * LANES
                sums = load(cells, at, LANES)
                store(cells, at, select(goes_left, sums + amounts[other, index], sums))
                count = select(goes_left, count + 1, count)
    store(scratch.counts, 0, count)
    return mask_to_bits(gaps_left)  # type: ignore[no-any-return]
