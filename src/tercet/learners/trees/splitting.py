"""Find a node's best split. A block of candidates is tried in one of three ways.

A column with few distinct values is summed by rank. Any other is sorted. Both are exact, and give
the same cut. Extremely randomized trees draw one cut for each column.
"""

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined
from tercet.core.lane_math import maximum, minimum
from tercet.core.random import random_bits, random_fraction
from tercet.core.simd import load, mask_to_bits, reinterpret, select, splat, store
from tercet.learners.trees.lane_sort import sort_lanes
from tercet.learners.trees.scans import restart, scan_cells, scan_keys
from tercet.learners.trees.state import (
    KEY_MARK,
    LANES,
    POSITION_BITS,
    TARGET_BITS,
    WEIGHT_BITS,
    Recipe,
    Scratch,
    Search,
    Table,
)
from tercet.representations.tree_kernels import (
    CATEGORY_SET,
    MISSING_LEFT,
    MISSING_RIGHT,
    category_bit,
)

_SUMMED, _SORTED = 0, 1
_ALL_LANES = 2**LANES - 1
_ONE = np.uint64(1)
# Sorted rows go through this many cells at a time, so that they stay in the first cache.
_CHUNK_CELLS = 2048
_at = np.uint64


@inlined
def _n_amounts(recipe: Recipe, search: Search) -> int:
    return 1 if recipe.n_classes else search.n_channels


@inlined
def _order_levels(
    recipe: Recipe, search: Search, scratch: Scratch, lane: int, n_levels: int, channel: int
) -> int:
    """Put a category's cells in order of a channel's mean, and return how many levels are here.

    For two classes or one number, the best set of levels is a run of this order (Fisher, 1958).
    """
    cells, sums, n_channels, found = scratch.cells, scratch.level_sums, search.n_channels, 0
    for level in range(n_levels):
        at = level * n_channels * LANES + lane
        weight = 0.0
        for index in range(n_channels if recipe.n_classes else 1):
            weight += cells[_at(at + index * LANES)]
        if weight > 0:
            for index in range(n_channels):
                sums[level, index] = cells[_at(at + index * LANES)]
                cells[_at(at + index * LANES)] = 0.0
            mean, place = sums[level, _at(channel)] / weight, _at(found)
            sums[level, _at(n_channels)] = mean
            sums[level, _at(n_channels + 1)] = scratch.counts[_at(level * LANES + lane)]
            scratch.counts[_at(level * LANES + lane)] = 0.0
            while place > 0 and sums[scratch.levels[lane, place - _ONE], _at(n_channels)] > mean:
                scratch.levels[lane, place] = scratch.levels[lane, place - _ONE]
                place -= _ONE
            scratch.levels[lane, place], found = level, found + 1
    for index in range(found):
        level = scratch.levels[lane, index]
        scratch.counts[_at(index * LANES + lane)] = sums[level, _at(n_channels + 1)]
        for other in range(n_channels):
            cells[_at((index * n_channels + other) * LANES + lane)] = sums[level, other]
    return found


@inlined
def _allow_by_counts(recipe: Recipe, search: Search, scratch: Scratch, n_places: int) -> None:
    count = splat(0.0, LANES)
    for place in range(n_places):
        scratch.allowed[place] = _ALL_LANES
    if recipe.least_rows > 1:
        for place in range(n_places):
            count += load(scratch.counts, place * LANES, LANES)
            store(scratch.counts, place * LANES, splat(0.0, LANES))
            is_allowed = minimum(count, search.n_rows - count) >= recipe.least_rows
            scratch.allowed[place] = mask_to_bits(is_allowed)


@inlined
def _sum_by_rank(
    recipe: Recipe, table: Table, rows: Array, search: Search, scratch: Scratch, n_lanes: int
) -> None:
    ranks, columns, cells = table.ranks, scratch.columns, scratch.cells
    stride, n_amounts = _at(search.n_channels * LANES), _n_amounts(recipe, search)
    for index in range(search.n_rows):
        row, amount = rows[_at(search.start + index)], scratch.amounts[0, index]
        if n_amounts == 1:
            offset = _at(scratch.channels[index] * LANES)
            for lane in range(LANES):
                if lane == n_lanes:
                    break
                cells[ranks[row, columns[lane]] * stride + offset + _at(lane)] += amount
        else:
            second = scratch.amounts[1, index]
            for lane in range(LANES):
                if lane == n_lanes:
                    break
                at = ranks[row, columns[lane]] * stride + _at(lane)
                cells[at] += amount
                cells[at + _at(LANES)] += second
            for other in range(2, n_amounts):
                for lane in range(n_lanes):
                    at = ranks[row, columns[lane]] * stride + _at(other * LANES + lane)
                    cells[at] += scratch.amounts[other, index]
        if recipe.least_rows > 1:
            for lane in range(LANES):
                if lane == n_lanes:
                    break
                scratch.counts[_at(ranks[row, columns[lane]] * LANES + lane)] += 1.0


@inlined
def _sort_by_rank(
    table: Table, rows: Array, search: Search, scratch: Scratch, n_lanes: int, shift: np.uint64
) -> None:
    ranks, columns, keys = table.ranks, scratch.columns, scratch.keys
    for index in range(search.n_rows):
        row, payload = rows[_at(search.start + index)], scratch.payloads[index] | KEY_MARK
        for lane in range(LANES):
            if lane == n_lanes:
                break
            key = (_at(ranks[row, columns[lane]]) << shift) | payload
            keys[index * LANES + lane] = reinterpret(key, np.float64)
    sort_lanes(keys, search.n_rows)


@inlined
def _spread_sorted(
    recipe: Recipe, search: Search, scratch: Scratch, n_lanes: int, first: int, count: int
) -> None:
    """Fill a cell for each of `count` sorted rows, whose keys hold their positions."""
    keys, stride = scratch.keys, search.n_channels * LANES
    for place in range(count):
        at = (first + place) * LANES
        key = reinterpret(load(keys, at, LANES), np.uint64)
        following = reinterpret(load(keys, at + LANES, LANES), np.uint64)
        is_cut = mask_to_bits(((key ^ following) >> POSITION_BITS) != 0) & _at(2**n_lanes - 1)
        scratch.allowed[place] = is_cut if first + place + 1 >= recipe.least_rows else _at(0)
        for lane in range(LANES):
            if lane == n_lanes:
                break
            index = np.uint32(reinterpret(keys[_at(at + lane)], np.uint64))
            cell = place * stride + scratch.channels[index] * LANES + lane
            scratch.cells[_at(cell)] = scratch.amounts[0, index]
    for other in range(1, _n_amounts(recipe, search)):
        for place in range(count):
            for lane in range(n_lanes):
                index = np.uint32(reinterpret(keys[_at((first + place) * LANES + lane)], np.uint64))
                cell = place * stride + other * LANES + lane
                scratch.cells[_at(cell)] = scratch.amounts[other, index]


@inlined
def _level_value(seed: np.uint64, feature: int, bit: np.uint64) -> float:
    """Give a level a random number, so that a random cut makes a random set of levels."""
    return random_fraction(~seed, 64 * feature + np.int64(bit))


@inlined
def _cut_at_random(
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
        row = rows[_at(search.start + index)]
        for lane in range(LANES):
            if lane == n_lanes:
                break
            values[index * LANES + lane] = table.design[row, columns[lane]]
    for lane in range(n_lanes):
        feature = np.int64(columns[lane])
        scratch.thresholds[lane] = random_fraction(seed, -1 - feature)
        if table.is_categorical[columns[lane]]:
            for index in range(search.n_rows):
                bit = category_bit(values[index * LANES + lane])
                values[index * LANES + lane] = _level_value(seed, feature, bit)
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
    count = splat(0.0, LANES)
    for index in range(search.n_rows):
        value = load(values, index * LANES, LANES)
        goes_left = select(value == value, value, gap_value) <= threshold
        count += select(goes_left, splat(1.0, LANES), 0.0)
        for other in range(_n_amounts(recipe, search)):
            at = (scratch.channels[index] + other) * LANES
            amount = select(goes_left, splat(scratch.amounts[other, index], LANES), 0.0)
            store(scratch.cells, at, load(scratch.cells, at, LANES) + amount)
    store(scratch.counts, 0, count)
    return mask_to_bits(gaps_left)  # type: ignore[no-any-return]


@inlined
def _draw_candidates(
    recipe: Recipe,
    table: Table,
    search: Search,
    scratch: Scratch,
    seed: np.uint64,
    first: int,
    stop: int,
) -> tuple[int, int]:
    """Draw features `first` to `stop`. Return how many candidates to sum, and how many to sort."""
    features, n_summed, n_sorted = scratch.features, 0, 0
    most_summed = min(2 * search.n_rows, len(scratch.cells) // (LANES * search.n_channels))
    for turn in range(first, stop):
        bits = random_bits(seed, _at(turn))
        other = _at(turn) + (((bits >> _at(32)) * _at(len(features) - turn)) >> _at(32))
        feature = features[other]
        features[other], features[_at(turn)] = features[_at(turn)], feature
        scratch.swaps[_at(turn)] = other
        column, channel = table.first_column[_at(feature)], 1
        n_tries = table.first_column[_at(feature + 1)] - column
        is_categorical = table.is_categorical[_at(feature)]
        if recipe.is_random:
            column, n_tries = feature, 1
        elif is_categorical and search.n_channels > 2:
            # No one order is best. A forest draws one; a tree of all the features tries them all.
            channel = 0 if recipe.n_classes else 1
            n_tries = search.n_channels - channel
            if recipe.max_features < len(features):
                channel, n_tries = channel + np.int64(np.uint32(bits)) % n_tries, 1
        is_summed = recipe.is_random or is_categorical or table.n_ranks[_at(column)] <= most_summed
        for attempt in range(n_tries):
            way, at = (_SUMMED, n_summed) if is_summed else (_SORTED, n_sorted)
            candidate = scratch.candidates[_at(way), _at(at)]
            candidate.feature, candidate.turn = feature, n_summed + n_sorted
            candidate.column = column if is_categorical else column + attempt
            candidate.channel = channel + attempt
            n_summed, n_sorted = n_summed + is_summed, n_sorted + (not is_summed)
    return n_summed, n_sorted


@inlined
def _try_block(
    recipe: Recipe,
    table: Table,
    rows: Array,
    search: Search,
    scratch: Scratch,
    seed: np.uint64,
    way: int,
    first: int,
    n_lanes: int,
    node: Array,
    best_turn: int,
) -> int:
    """Try some candidates, and put a better one in `node`. Of equal gains, the first drawn wins."""
    for lane in range(n_lanes):
        candidate = scratch.candidates[_at(way), _at(first + lane)]
        scratch.columns[lane] = candidate.column
        scratch.lane_signs[lane] = table.signs[_at(candidate.feature)]
    restart(search, scratch)
    shift = _at(WEIGHT_BITS + TARGET_BITS if search.is_packed else POSITION_BITS)
    n_places, gaps_left = 1, _at(0)
    if way == _SORTED:
        _sort_by_rank(table, rows, search, scratch, n_lanes, shift)
        n_places = search.n_rows - recipe.least_rows
    elif recipe.is_random:
        gaps_left = _cut_at_random(recipe, table, rows, search, scratch, n_lanes, seed)
    else:
        _sum_by_rank(recipe, table, rows, search, scratch, n_lanes)
        for lane in range(n_lanes):
            candidate = scratch.candidates[_SUMMED, _at(first + lane)]
            count = table.n_ranks[_at(candidate.column)]
            if table.is_categorical[_at(candidate.feature)]:
                count = _order_levels(recipe, search, scratch, lane, count, candidate.channel)
            n_places = max(n_places, count)
    if way == _SORTED and search.is_packed:
        scan_keys(recipe, search, scratch)
    else:
        chunk = n_places if way == _SUMMED else 1 + _CHUNK_CELLS // (LANES * search.n_channels)
        for place in range(0, n_places, chunk):
            count = min(chunk, n_places - place)
            if way == _SORTED:
                _spread_sorted(recipe, search, scratch, n_lanes, place, count)
            else:
                _allow_by_counts(recipe, search, scratch, count)
            scan_cells(recipe, search, scratch, table.costs, place, count)
    winner = -1
    for lane in range(n_lanes):
        gain, turn = scratch.best[lane], scratch.candidates[_at(way), _at(first + lane)].turn
        margin = -search.tolerance if turn < best_turn else search.tolerance
        if gain > node.gain + margin:
            node.gain, best_turn, winner = gain, turn, lane
    if winner >= 0:
        candidate = scratch.candidates[_at(way), _at(first + winner)]
        node.feature, node.column = candidate.feature, candidate.column
        node.cut, node.categories = np.int64(scratch.best[_at(LANES + winner)]), 0
        node.rule = MISSING_LEFT if (gaps_left >> _at(winner)) & _ONE else MISSING_RIGHT
        node.threshold = scratch.thresholds[_at(winner)]
        if way == _SORTED:
            key = reinterpret(scratch.keys[_at(node.cut * LANES + winner)], np.uint64)
            node.cut = (key ^ KEY_MARK) >> shift
        elif table.is_categorical[_at(node.feature)]:
            node.rule, on_left = CATEGORY_SET, _at(0)
            for place in range(64 if recipe.is_random else node.cut + 1):
                if not recipe.is_random:
                    on_left |= _ONE << _at(scratch.levels[_at(winner), place])
                elif _level_value(seed, node.feature, _at(place)) <= node.threshold:
                    on_left |= _ONE << _at(place)
            node.categories = ~on_left
    return best_turn


@inlined
def find_split(
    recipe: Recipe,
    table: Table,
    rows: Array,
    search: Search,
    scratch: Scratch,
    seed: np.uint64,
    node: Array,
) -> int:
    """Draw features until some can split the node, and return how many were tried.

    `node.gain` is left at minus infinity if none can.
    """
    n_features, n_drawn = len(scratch.features), 0
    # Every split of two rows is as good as any other, so the first that is drawn will do.
    batch = 2 if search.n_rows == 2 and recipe.max_features == n_features else recipe.max_features
    while node.gain == -np.inf and n_drawn < n_features:
        stop, best_turn = min(n_drawn + batch, n_features), -1
        counts = _draw_candidates(recipe, table, search, scratch, seed, n_drawn, stop)
        for way in range(2):
            for first in range(0, counts[way], LANES):
                n_lanes = min(LANES, counts[way] - first)
                best_turn = _try_block(
                    recipe, table, rows, search, scratch, seed, way, first, n_lanes, node, best_turn
                )
        n_drawn = stop
    features = scratch.features
    for turn in range(n_drawn - 1, -1, -1):  # so that a node's draws depend only on its seed
        at, other = _at(turn), _at(scratch.swaps[_at(turn)])
        features[at], features[other] = features[other], features[at]
    node.gain *= search.gain_unit
    return n_drawn
