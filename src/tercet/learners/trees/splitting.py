"""Find a node's best split. A block of candidates is tried in one of three ways.

A column with few distinct values is summed by rank. Any other is sorted. Both are exact, and give
the same cut. Extremely randomized trees draw one cut for each column. Medians are always sorted.
"""

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined
from tercet.core.lane_math import largest, maximum, minimum
from tercet.core.random import random_bits
from tercet.core.simd import Lanes, lane, load, mask_to_bits, reinterpret, splat
from tercet.learners.trees.medians import place_rows, scan_medians
from tercet.learners.trees.random_cuts import cut_at_random, level_value
from tercet.learners.trees.rank_order import sort_by_rank, spread_sorted
from tercet.learners.trees.rank_sums import allow_by_counts, order_levels, sum_by_rank
from tercet.learners.trees.scans import best_lane, restart, scan_cells, scan_keys
from tercet.learners.trees.sparse_columns import try_sparse
from tercet.learners.trees.state import (
    KEY_MARK,
    LANES,
    POSITION_BITS,
    TARGET_BITS,
    WEIGHT_BITS,
    Medians,
    Recipe,
    Record,
    Scratch,
    Search,
    Sparse,
    Table,
    signed,
    unsigned,
    word_at,
)
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_LEFT, MISSING_RIGHT

_SUMMED, _SORTED = 0, 1
_ONE = np.uint64(1)
_FEW_PLACES = 16


@inlined
def _pick_ranks(
    table: Table, rows: Array, search: Search, scratch: Scratch, n_lanes: int
) -> tuple[Lanes, Lanes]:
    """Copy out the words that hold the lanes' ranks, and return each lane's least and greatest."""
    picked, stride = scratch.picked, unsigned(table.row_stride)
    for index in range(search.n_rows):
        start = rows[unsigned(search.start + index)] * stride
        for at in range(LANES):
            if at == n_lanes:
                break
            picked[index * LANES + at] = word_at(table.ranks, start + scratch.columns[at])
    masks = load(scratch.masks, 0, LANES)
    low, high = masks, masks ^ masks
    for index in range(search.n_rows):
        ranks = load(picked, index * LANES, LANES) & masks
        low, high = minimum(low, ranks), maximum(high, ranks)
    return low, high


@inlined
def _most_summed(search: Search) -> int:
    """Return the number of ranks up to which summing beats sorting."""
    return min(2 * search.n_rows, search.most_places)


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
    # In a small node a second block costs more than it saves.
    most_summed = _most_summed(search) if search.n_rows >= 32 else 0
    n_features, bits = len(features), random_bits(seed, unsigned(first))
    # With all the features, the order only settles ties: a random start and direction will do.
    takes_all, step = recipe.max_features == n_features, 1 if seed & _ONE else n_features - 1
    feature = signed(((seed >> unsigned(32)) * unsigned(n_features)) >> unsigned(32))
    feature = (feature + first * step) % n_features if takes_all and first else feature
    for turn in range(first, stop):
        if takes_all:
            feature += step - (n_features if feature + step >= n_features else 0)
        else:
            bits = random_bits(seed, unsigned(turn))
            other = unsigned(turn) + (
                ((bits >> unsigned(32)) * unsigned(n_features - turn)) >> unsigned(32)
            )
            feature = features[other]
            features[other], features[unsigned(turn)] = features[unsigned(turn)], feature
            scratch.swaps[unsigned(turn)] = other
        column, channel = table.first_column[unsigned(feature)], 1
        n_tries = table.first_column[unsigned(feature + 1)] - column
        is_categorical = table.is_categorical[unsigned(feature)]
        if recipe.is_random:
            column, n_tries = feature, 1
        elif is_categorical and search.n_channels > 2:
            # No one order is best. A forest draws one; a tree of all the features tries them all.
            channel = 0 if recipe.n_classes else 1
            n_tries = search.n_channels - channel
            if not takes_all:
                channel, n_tries = channel + signed(np.uint32(bits)) % n_tries, 1
        is_summed = (
            recipe.is_random | is_categorical | (table.n_ranks[unsigned(column)] <= most_summed)
        )
        for attempt in range(n_tries):
            way, at = (_SUMMED, n_summed) if is_summed else (_SORTED, n_sorted)
            candidate = scratch.candidates[unsigned(way), unsigned(at)]
            candidate.feature, candidate.turn = feature, n_summed + n_sorted
            candidate.column = column if is_categorical else column + attempt
            candidate.channel = channel + attempt
            n_summed, n_sorted = n_summed + is_summed, n_sorted + (not is_summed)
    return n_summed, n_sorted


@inlined
def _empty_cells(search: Search, scratch: Scratch, n_places: int) -> None:
    for cell in range(n_places * LANES):
        scratch.counts[cell] = 0
    for cell in range(n_places * LANES * search.n_channels):
        scratch.cells[cell] = 0.0


@inlined
def _try_block(
    recipe: Recipe,
    table: Table,
    rows: Array,
    search: Search,
    scratch: Scratch,
    medians: Medians | None,
    block: tuple[int, int, int],
    node: Record,
    best_turn: int,
) -> int:
    """Try some candidates, and put a better one in `node`. Of equal gains, the first drawn wins."""
    for at in range(LANES):
        scratch.masks[at] = 0
    (way, first, n_lanes), has_sets = block, False
    for at in range(n_lanes):
        candidate = scratch.candidates[unsigned(way), unsigned(first + at)]
        column, feature = unsigned(candidate.column), unsigned(candidate.feature)
        scratch.columns[at] = feature if recipe.is_random else table.offsets[column]
        scratch.masks[at], scratch.lane_signs[at] = table.masks[column], table.signs[feature]
        has_sets |= table.is_categorical[feature]
    shift = unsigned(WEIGHT_BITS + TARGET_BITS if search.is_packed else POSITION_BITS)
    n_places, gaps_left, low = 1, unsigned(0), splat(np.uint32(0), LANES)
    if recipe.is_random:
        gaps_left = cut_at_random(
            recipe, table, rows, search, scratch, n_lanes, has_sets, node.seed
        )
    else:
        least, high = _pick_ranks(table, rows, search, scratch, n_lanes)
        if not mask_to_bits(least < high):
            return best_turn
        low = low if has_sets else least
        n_places = signed(largest(high - low)) + 1
    is_sorted = way == _SORTED and n_places > _most_summed(search) - _FEW_PLACES
    if medians is not None:
        is_sorted = not (recipe.is_random or has_sets)
    if not (is_sorted or recipe.is_random):
        sum_by_rank(recipe, search, scratch, n_lanes, low, n_places)
        for at in range(n_lanes if has_sets else 0):
            candidate = scratch.candidates[_SUMMED, unsigned(first + at)]
            if table.is_categorical[unsigned(candidate.feature)]:
                count = min(n_places, table.n_ranks[unsigned(candidate.column)])
                order_levels(recipe, search, scratch, at, count, candidate.channel)
    if medians is not None:  # noqa: SIM102 (Numba prunes only a test that stands alone)
        if not is_sorted:
            _empty_cells(search, scratch, n_places)
            if not recipe.is_random:
                _pick_ranks(table, rows, search, scratch, n_lanes)
            place_rows(recipe, table, search, scratch, first, n_lanes, gaps_left)
            is_sorted, n_places = True, max(n_places, 2)
    if is_sorted:
        sort_by_rank(search, scratch, n_lanes, low, n_places, shift)
        n_places = search.n_rows - recipe.least_rows
    restart(search, scratch)
    if medians is not None:
        scan_medians(recipe, table, search, scratch, medians, n_lanes, node.loss)
    elif is_sorted and search.is_packed:
        scan_keys(recipe, search, scratch)
    else:
        place, chunk = 0, search.chunk if is_sorted else n_places
        while place < n_places:
            count = min(chunk, n_places - place)
            if is_sorted:
                spread_sorted(recipe, search, scratch, n_lanes, place, count)
            else:
                allow_by_counts(recipe, search, scratch, count)
            scan_cells(recipe, search, scratch, table.costs, place, count)
            place += count
    winner = best_lane(search, scratch)
    candidate = scratch.candidates[unsigned(way), unsigned(first + winner)]
    margin = -search.tolerance if candidate.turn < best_turn else search.tolerance
    if scratch.best[unsigned(winner)] > node.gain + margin:
        node.gain, best_turn = scratch.best[unsigned(winner)], candidate.turn
        node.feature, node.column = candidate.feature, candidate.column
        node.cut, node.categories = signed(scratch.best[unsigned(LANES + winner)]), 0
        node.rule = MISSING_LEFT if (gaps_left >> unsigned(winner)) & _ONE else MISSING_RIGHT
        node.threshold = scratch.thresholds[unsigned(winner)]
        if is_sorted:
            key = reinterpret(scratch.keys[unsigned(node.cut * LANES + winner)], np.uint64)
            node.cut = (key ^ KEY_MARK) >> shift
        node.cut += lane(low, winner)
        if table.is_categorical[unsigned(node.feature)]:
            node.rule, on_left = CATEGORY_SET, unsigned(0)
            for place in range(64 if recipe.is_random else node.cut + 1):
                if not recipe.is_random:
                    on_left |= _ONE << unsigned(scratch.levels[unsigned(winner), place])
                elif level_value(node.seed, node.feature, unsigned(place)) <= node.threshold:
                    on_left |= _ONE << unsigned(place)
            node.categories = ~on_left
    return best_turn


@inlined
def find_split(
    recipe: Recipe,
    table: Table,
    rows: Array,
    search: Search,
    scratch: Scratch,
    sparse: Sparse | None,
    medians: Medians | None,
    node: Record,
) -> int:
    """Draw features until some can split the node, and return how many were tried.

    `node.gain` is left at minus infinity if none can.
    """
    n_features, n_drawn = len(scratch.features), 0
    # Every split of two rows is as good as any other, so the first that is drawn will do.
    batch = 2 if search.n_rows == 2 and recipe.max_features == n_features else recipe.max_features
    while node.gain == -np.inf and n_drawn < n_features:
        stop, best_turn = min(n_drawn + batch, n_features), -1
        counts = _draw_candidates(recipe, table, search, scratch, node.seed, n_drawn, stop)
        n_drawn = stop
        if sparse is not None:
            try_sparse(recipe, table, sparse, search, scratch, counts[_SUMMED], node)
            continue
        for way in range(2):
            for first in range(0, counts[way], LANES):
                n_lanes = min(LANES, counts[way] - first)
                block = way, first, n_lanes
                best_turn = _try_block(
                    recipe, table, rows, search, scratch, medians, block, node, best_turn
                )
    features = scratch.features
    # Undo the swaps, so that a node's draws depend only on its seed.
    for turn in range(n_drawn - 1 if recipe.max_features < n_features else -1, -1, -1):
        at, other = unsigned(turn), unsigned(scratch.swaps[unsigned(turn)])
        features[at], features[other] = features[other], features[at]
    node.gain *= search.gain_unit
    return n_drawn
