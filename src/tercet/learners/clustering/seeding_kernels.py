"""Rows' costs under each candidate for the next seed, in float32, and draws by those costs."""

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.lane_math import minimum, total
from tercet.core.simd import convert, load, splat, store
from tercet.core.wide_lanes import count_lanes, load_wide
from tercet.representations.gaps import tile_squared_gaps
from tercet.representations.panels import TILE, tile_rows
from tercet.representations.transposing import fill_panel

# Costs are summed by blocks of this many rows, so that a draw reads only one block.
BLOCK = 256


@kernel
def round_rows(
    rows: Array, every: Indices, origin: Vector, low: int, high: int, panels: Array
) -> None:
    for start in range(low * BLOCK, high * BLOCK, count_lanes(panels)):
        fill_panel(rows, every, start, len(rows), origin, panels, start // count_lanes(panels))


@kernel
def try_points(
    panels: Array,
    weights: Array,
    points: Array,
    places: Indices,
    winner: int,
    costs: Array,
    sums: Matrix,
    low: int,
    high: int,
) -> None:
    """Write each point's costs for the blocks from `low` to `high`, over the last winner's."""
    stride = costs.shape[1]
    for block in range(low, high):
        for row in range(block * BLOCK, (block + 1) * BLOCK, count_lanes(panels)):
            before = load_wide(costs, winner * stride + row)
            for start in range(0, len(points), TILE):
                tile = tile_rows(places, start)
                squares = tile_squared_gaps(points, tile, panels, row // count_lanes(panels), True)
                for member in range(TILE):
                    after = minimum(squares[member] * load_wide(weights, row), before)
                    store(costs, np.int64(tile[member]) * stride + row, after)
        for place in range(len(points)):
            eight = splat(0.0, 8)
            for at in range(
                place * stride + block * BLOCK, place * stride + (block + 1) * BLOCK, 32
            ):
                halves = load(costs, at, 8) + load(costs, at + 8, 8)
                eight += convert(
                    halves + (load(costs, at + 16, 8) + load(costs, at + 24, 8)), np.float64
                )
            sums[place, block] = total(eight)


@kernel
def draw(costs: Array, sums: Matrix, winner: int, amounts: Vector, picks: Indices) -> None:
    """Write the row at which the running total of the winner's costs reaches each amount."""
    for at in range(len(picks)):
        left, block, picks[at] = amounts[at], 0, 0
        while block < sums.shape[1] - 1 and left > sums[winner, block]:
            left, block = left - sums[winner, block], block + 1
        for row in range(block * BLOCK, (block + 1) * BLOCK):
            if 0 < costs[winner, row] < np.inf:
                left, picks[at] = left - costs[winner, row], row
                if left <= 0:
                    break
