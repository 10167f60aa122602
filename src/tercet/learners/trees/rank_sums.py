"""Fill the cells by rank, for columns that have few distinct values in the node."""

import numpy as np

from tercet.core.kernel import inlined
from tercet.core.lane_math import minimum
from tercet.core.simd import Lanes, lane, load, mask_to_bits, splat, store
from tercet.learners.trees.state import LANES, Recipe, Scratch, Search, unsigned

_ONE = np.uint64(1)
_BANKS = 4


@inlined
def sum_by_rank(
    recipe: Recipe, search: Search, scratch: Scratch, n_lanes: int, low: Lanes, n_places: int
) -> None:
    """Add each row to the cell of its rank in `picked`, less `low`."""
    cells, picked, stride = scratch.cells, scratch.picked, search.n_channels * LANES
    # An addition must wait for the last one to its cell, so a long run takes turns among banks.
    size = n_places * stride
    has_banks = search.n_rows * LANES > 4 * size + 128 and _BANKS * size <= len(cells)
    bank_size = size if has_banks else 0
    masks, starts = load(scratch.masks, 0, LANES), load(scratch.lane_numbers, 0, LANES)
    for index in range(search.n_rows):
        places = (load(picked, index * LANES, LANES) & masks) - low
        offset = scratch.channels[index] * LANES + (index & (_BANKS - 1)) * bank_size
        store(picked, index * LANES, places * stride + starts + offset)
        if recipe.least_rows > 1:
            for at in range(LANES):
                if at == n_lanes:
                    break
                scratch.counts[unsigned(lane(places, at) * LANES + at)] += 1
    for index in range(search.n_rows):
        amount = scratch.amounts[0, index]
        if recipe.n_classes:
            for at in range(LANES):
                if at == n_lanes:
                    break
                cells[picked[index * LANES + at]] += amount
        else:
            second = scratch.amounts[1, index]
            for at in range(LANES):
                if at == n_lanes:
                    break
                cell = picked[index * LANES + at]
                cells[cell] += amount
                cells[cell + unsigned(LANES)] += second
    for other in range(2, len(scratch.amounts)):
        for index in range(search.n_rows):
            for at in range(n_lanes):
                cell = picked[index * LANES + at] + unsigned(other * LANES)
                cells[cell] += scratch.amounts[other, index]
    for at in range(0, bank_size, LANES):
        total = load(cells, at, LANES)
        for bank in range(1, _BANKS):
            total += load(cells, at + bank * size, LANES)
            store(cells, at + bank * size, splat(0.0, LANES))
        store(cells, at, total)


@inlined
def order_levels(
    recipe: Recipe, search: Search, scratch: Scratch, at_lane: int, n_levels: int, channel: int
) -> None:
    """Put a category's cells in order of a channel's mean, from the first place on.

    For two classes or one number, the best set of levels is a run of this order (Fisher, 1958).
    """
    cells, sums, n_channels, found = scratch.cells, scratch.level_sums, search.n_channels, 0
    for level in range(n_levels):
        at = level * n_channels * LANES + at_lane
        weight = 0.0
        for index in range(n_channels if recipe.n_classes else 1):
            weight += cells[unsigned(at + index * LANES)]
        if weight > 0:
            for index in range(n_channels):
                sums[level, index] = cells[unsigned(at + index * LANES)]
                cells[unsigned(at + index * LANES)] = 0.0
            mean, place = sums[level, unsigned(channel)] / weight, unsigned(found)
            sums[level, unsigned(n_channels)] = mean
            sums[level, unsigned(n_channels + 1)] = scratch.counts[
                unsigned(level * LANES + at_lane)
            ]
            scratch.counts[unsigned(level * LANES + at_lane)] = 0.0
            while (
                place > 0
                and sums[scratch.levels[at_lane, place - _ONE], unsigned(n_channels)] > mean
            ):
                scratch.levels[at_lane, place] = scratch.levels[at_lane, place - _ONE]
                place -= _ONE
            scratch.levels[at_lane, place], found = level, found + 1
    for index in range(found):
        level = scratch.levels[at_lane, index]
        scratch.counts[unsigned(index * LANES + at_lane)] = sums[level, unsigned(n_channels + 1)]
        for other in range(n_channels):
            cells[unsigned((index * n_channels + other) * LANES + at_lane)] = sums[level, other]


@inlined
def allow_by_counts(recipe: Recipe, search: Search, scratch: Scratch, n_places: int) -> None:
    count = splat(np.int32(0), LANES)
    for place in range(n_places):
        scratch.allowed[place] = 2**LANES - 1
    if recipe.least_rows > 1:
        for place in range(n_places):
            count += load(scratch.counts, place * LANES, LANES)
            store(scratch.counts, place * LANES, splat(np.int32(0), LANES))
            is_allowed = minimum(count, search.n_rows - count) >= recipe.least_rows
            scratch.allowed[place] = mask_to_bits(is_allowed)
