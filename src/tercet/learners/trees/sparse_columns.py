"""Splitting on sparse columns, in time that grows with their entries and not with their rows.

A column's entries are kept in order of value, so a node needs no sort. Its zeros share one cell,
which gets whatever the entries leave of the node's totals. The tree is that of the dense matrix.
"""

import numpy as np

from tercet.core.kernel import inlined
from tercet.core.simd import load, store
from tercet.learners.trees.random_cuts import draw_thresholds
from tercet.learners.trees.rank_sums import allow_by_counts
from tercet.learners.trees.scans import best_lane, restart, scan_cells
from tercet.learners.trees.state import (
    LANES,
    MOST_ROWS,
    Growth,
    Recipe,
    Record,
    Scratch,
    Search,
    Sparse,
    Table,
    signed,
    unsigned,
)
from tercet.representations.tree_kernels import MISSING_RIGHT


@inlined
def plant_sparse(sparse: Sparse, growth: Growth) -> None:
    for row in range(len(sparse.positions)):
        sparse.positions[row] = MOST_ROWS
    for at in range(growth.nodes[0].stop):
        sparse.positions[growth.rows[at]] = at


@inlined
def _list_entries(
    sparse: Sparse, search: Search, scratch: Scratch, feature: int, lane: int
) -> bool:
    """Put the node's entries in a lane of `picked` and `keys`, and say if the column varies.

    Their count goes in `tallies`, and the column's least and greatest values in `best`.
    """
    count, values = 0, scratch.keys
    for entry in range(sparse.starts[feature], sparse.starts[feature + 1]):
        index = unsigned(sparse.positions[sparse.rows[unsigned(entry)]] - search.start)
        if index < unsigned(search.n_rows):
            at, count = unsigned(count * LANES + lane), count + 1
            scratch.picked[at], values[at] = index, sparse.values[unsigned(entry)]
    if not count:
        return False
    low, high = values[lane], values[(count - 1) * LANES + lane]
    if count < search.n_rows:
        low, high = min(low, 0.0), max(high, 0.0)
    scratch.columns[lane], scratch.tallies[lane] = feature, count
    scratch.best[lane], scratch.best[LANES + lane] = low, high
    return bool(low < high)


@inlined
def _sum_entries(
    recipe: Recipe, sparse: Sparse, search: Search, scratch: Scratch, lane: int
) -> int:
    """Fill a cell for each of a lane's values, or each side of its random cut. Count them."""
    cells, stride, count = scratch.cells, search.n_channels * LANES, scratch.tallies[lane]
    threshold, n_zeros = scratch.thresholds[lane], search.n_rows - count
    place, zero_place, last = -1, -1, np.nan
    for channel in range(search.n_channels):
        is_weight = channel == 0 and not recipe.n_classes
        scratch.left[channel] = search.weight if is_weight else scratch.totals[channel]
    for entry in range(count + 1):
        value = scratch.keys[unsigned(entry * LANES + lane)] if entry < count else np.inf
        if n_zeros and zero_place < 0 and value > 0:
            place = zero_place = int(threshold < 0) if recipe.is_random else place + 1
            sparse.place_values[place, lane] = 0.0
        if entry == count:
            break
        place = int(value > threshold) if recipe.is_random else place + (value != last)
        sparse.place_values[place, lane] = last = value
        index = scratch.picked[unsigned(entry * LANES + lane)]
        for other in range(len(scratch.amounts)):
            channel, amount = scratch.channels[index] + other, scratch.amounts[other, index]
            cells[unsigned(place * stride + channel * LANES + lane)] += amount
            scratch.left[unsigned(channel)] -= amount
        scratch.counts[unsigned(place * LANES + lane)] += recipe.least_rows > 1
    if n_zeros:
        scratch.counts[zero_place * LANES + lane] += n_zeros * (recipe.least_rows > 1)
        for channel in range(search.n_channels):
            cells[unsigned(zero_place * stride + channel * LANES + lane)] += scratch.left[channel]
    return 2 if recipe.is_random else place + 1


@inlined
def try_sparse(
    recipe: Recipe,
    table: Table,
    sparse: Sparse,
    search: Search,
    scratch: Scratch,
    n_candidates: int,
    node: Record,
) -> None:
    """Try the candidates, and put a better one in `node`. Only those that vary take a lane."""
    n_tried = 0
    while n_tried < n_candidates:
        n_lanes = n_places = 0
        while n_lanes < LANES and n_tried < n_candidates:
            feature, n_tried = scratch.candidates[0, n_tried].feature, n_tried + 1
            n_lanes += _list_entries(sparse, search, scratch, feature, n_lanes)
        if recipe.is_random:
            low, high = load(scratch.best, 0, LANES), load(scratch.best, LANES, LANES)
            features = load(scratch.columns, 0, LANES)
            store(scratch.thresholds, 0, draw_thresholds(node.seed, features, low, high)[0])
        for lane in range(n_lanes):
            scratch.lane_signs[lane] = table.signs[scratch.columns[lane]]
            n_places = max(n_places, _sum_entries(recipe, sparse, search, scratch, lane))
        restart(search, scratch)
        allow_by_counts(recipe, search, scratch, n_places)
        scan_cells(recipe, search, scratch, table.costs, signed(0), n_places)
        winner = best_lane(search, scratch)
        if scratch.best[winner] > node.gain + search.tolerance:
            node.gain, node.feature = scratch.best[winner], scratch.columns[winner]
            node.rule, node.categories = MISSING_RIGHT, 0
            node.threshold = sparse.place_values[signed(scratch.best[LANES + winner]), winner]
            if recipe.is_random:
                node.threshold = scratch.thresholds[winner]


@inlined
def partition_sparse(sparse: Sparse, growth: Growth, node: Record) -> int:
    """Put the rows that go left first, and note the values on either side of the cut."""
    rows, spare, column = growth.rows, growth.spare_rows, sparse.column
    first, stop = sparse.starts[node.feature], sparse.starts[node.feature + 1]
    for entry in range(first, stop):
        column[sparse.rows[unsigned(entry)]] = sparse.values[unsigned(entry)]
    middle, n_right, below, above = signed(node.start), 0, -np.inf, np.inf
    for at in range(node.start, node.stop):
        row = rows[unsigned(at)]
        if column[row] > node.threshold:
            spare[unsigned(n_right)], n_right, above = row, n_right + 1, min(above, column[row])
        else:
            rows[unsigned(middle)], sparse.positions[row] = row, middle
            middle, below = middle + 1, max(below, column[row])
    for at in range(n_right):
        rows[unsigned(middle + at)], sparse.positions[spare[at]] = spare[at], middle + at
    for entry in range(first, stop):
        column[sparse.rows[unsigned(entry)]] = 0.0
    node.below, node.above = below, above
    return int(middle)
