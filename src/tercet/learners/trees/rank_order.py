"""Put a node's rows in order of rank in each lane, for columns with many distinct values."""

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined, subkernel
from tercet.core.simd import Lanes, convert, load, mask_to_bits, reinterpret, store
from tercet.learners.trees.lane_sort import sort_lanes
from tercet.learners.trees.state import (
    KEY_MARK,
    LANES,
    MOST_DIGIT_BITS,
    POSITION_BITS,
    Recipe,
    Scratch,
    Search,
    signed,
    unsigned,
)


@inlined
def _bit_length(number: int) -> int:
    return int(signed(reinterpret(float(number), np.uint64) >> unsigned(52))) - 1022


@subkernel
def _radix_pass(
    words: Array, tallies: Array, source: int, target: int, count: int, shift: int, bits: int
) -> None:
    """Move `count` words from one offset to another, in stable order of one digit."""
    mask, start = unsigned((1 << bits) - 1), target
    for digit in range(1 << bits):
        tallies[digit] = 0
    for index in range(count):
        tallies[(words[unsigned(source + index)] >> unsigned(shift)) & mask] += 1
    for digit in range(1 << bits):
        tallies[digit], start = start, start + tallies[digit]
    for index in range(count):
        word = words[unsigned(source + index)]
        digit = (word >> unsigned(shift)) & mask
        words[unsigned(tallies[digit])] = word
        tallies[digit] += 1


@inlined
def sort_by_rank(
    search: Search, scratch: Scratch, n_lanes: int, low: Lanes, n_places: int, shift: np.uint64
) -> None:
    """Fill `keys` with the ranks in `picked`, less `low`, above the payloads, and sort them.

    The network costs about 0.45 log2(n)^2 cycles a row, however few lanes are in use. A radix sort
    costs the same for each row of each lane, so it wins on large nodes and on few lanes.
    """
    keys, words, n_rows = scratch.keys, scratch.words, search.n_rows
    masks = load(scratch.masks, 0, LANES)
    for index in range(n_rows):
        ranks = convert((load(scratch.picked, index * LANES, LANES) & masks) - low, np.uint64)
        key = (ranks << shift) | (scratch.payloads[index] | KEY_MARK)
        store(keys, index * LANES, reinterpret(key, np.float64))
    row_bits, rank_bits, n_passes = _bit_length(n_rows), _bit_length(n_places - 1), 1
    while n_passes * min(row_bits, MOST_DIGIT_BITS) < rank_bits:
        n_passes += 1
    if n_rows < 64 or 0.45 * row_bits * row_bits < n_lanes * (3 + 5 * n_passes):
        sort_lanes(keys, n_rows)
        return
    bits, length = (rank_bits + n_passes - 1) // n_passes, n_rows | 8
    for index in range(n_rows):
        for lane in range(LANES):
            if lane == n_lanes:
                break
            words[unsigned((lane + 1) * length + index)] = reinterpret(
                keys[index * LANES + lane], np.uint64
            )
    for lane in range(n_lanes):  # an odd number of passes leaves each lane one slot lower
        source, target = (lane + 1) * length, lane * length if n_passes & 1 else 0
        for step in range(n_passes):
            _radix_pass(
                words, scratch.tallies, source, target, n_rows, signed(shift) + step * bits, bits
            )
            source, target = target, source
    for index in range(n_rows):
        for lane in range(LANES):
            if lane == n_lanes:
                break
            word = words[unsigned((lane + 1 - (n_passes & 1)) * length + index)]
            keys[index * LANES + lane] = reinterpret(word, np.float64)


@inlined
def spread_sorted(
    recipe: Recipe, search: Search, scratch: Scratch, n_lanes: int, first: int, count: int
) -> None:
    """Fill a cell for each of `count` sorted rows, whose keys hold their positions."""
    keys, stride = scratch.keys, search.n_channels * LANES
    for place in range(count):
        at = (first + place) * LANES
        key = reinterpret(load(keys, at, LANES), np.uint64)
        following = reinterpret(load(keys, at + LANES, LANES), np.uint64)
        is_cut = mask_to_bits(((key ^ following) >> POSITION_BITS) != 0) & unsigned(2**n_lanes - 1)
        scratch.allowed[place] = is_cut if first + place + 1 >= recipe.least_rows else unsigned(0)
        for lane in range(LANES):
            if lane == n_lanes:
                break
            index = np.uint32(reinterpret(keys[unsigned(at + lane)], np.uint64))
            cell = place * stride + scratch.channels[index] * LANES + lane
            scratch.cells[unsigned(cell)] = scratch.amounts[0, index]
    for other in range(1, len(scratch.amounts)):
        for place in range(count):
            for lane in range(n_lanes):
                index = np.uint32(
                    reinterpret(keys[unsigned((first + place) * LANES + lane)], np.uint64)
                )
                cell = place * stride + other * LANES + lane
                scratch.cells[unsigned(cell)] = scratch.amounts[other, index]
