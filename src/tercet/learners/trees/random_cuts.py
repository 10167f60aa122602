"""One random cut for each lane, as extremely randomized trees draw them."""

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined
from tercet.core.lane_math import maximum, minimum
from tercet.core.random import random_fraction
from tercet.core.simd import load, mask_to_bits, reinterpret, select, splat, store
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
def cut_at_random(
    recipe: Recipe,
    table: Table,
    rows: Array,
    search: Search,
    scratch: Scratch,
    n_lanes: int,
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
    for lane in range(n_lanes):
        feature = signed(columns[lane])
        scratch.thresholds[lane] = random_fraction(seed, -1 - feature)
        if table.is_categorical[columns[lane]]:
            for index in range(search.n_rows):
                bit = category_bit(values[index * LANES + lane])
                values[index * LANES + lane] = level_value(seed, feature, bit)
    low, high = splat(np.inf, LANES), splat(-np.inf, LANES)
    for index in range(search.n_rows):
        value = load(values, index * LANES, LANES)
        low, high = minimum(value, low), maximum(value, high)  # in this order, NaN loses
    share = load(scratch.thresholds, 0, LANES)
    threshold = low + (high * share - low * share)
    threshold = select((low <= threshold) & (threshold < high), threshold, low)
    gaps_left = ((reinterpret(share * 2.0**30 + 2.0**52, np.uint64) & 1) == 1) & (low < high)
    gap_value = select(gaps_left, splat(-np.inf, LANES), np.nan)
    store(scratch.thresholds, 0, select(low == high, np.inf, threshold))
    count, zero, one = splat(np.int32(0), LANES), splat(0.0, LANES), splat(0.0, LANES)
    amounts = scratch.amounts
    for index in range(search.n_rows):
        value = load(values, index * LANES, LANES)
        goes_left = select(value == value, value, gap_value) <= threshold
        count += select(goes_left, splat(np.int32(1), LANES), 0)
        on_left, amount = select(goes_left, splat(1.0, LANES), 0.0), amounts[0, index]
        if search.n_channels == 2:  # sums in registers do not wait for memory
            second = amount * scratch.channels[index] if recipe.n_classes else amounts[1, index]
            zero += on_left * (amount - second if recipe.n_classes else amount)
            one += on_left * second
            continue
        for other in range(len(amounts)):
            at = (scratch.channels[index] + other) * LANES
            store(
                scratch.cells, at, load(scratch.cells, at, LANES) + on_left * amounts[other, index]
            )
    if search.n_channels == 2:
        store(scratch.cells, 0, zero)
        store(scratch.cells, LANES, one)
    store(scratch.counts, 0, count)
    return mask_to_bits(gaps_left)  # type: ignore[no-any-return]
