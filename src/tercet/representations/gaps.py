"""Squared Euclidean distances summed from differences, so that no digits cancel."""

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import total
from tercet.core.pool import map_shards
from tercet.core.simd import Lanes, multiply_add, prefetch, splat, square_root, store
from tercet.core.wide_lanes import count_lanes, load_wide
from tercet.representations.panels import TILE, Six, pack, panels_in_cache, tile_rows
from tercet.representations.tiles import load_some

_AHEAD = 32


def amid(rows: Array) -> Vector:
    """Return an origin among the rows that no outlier drags away: the medians of a few of them."""
    sample = np.sort(rows[:: len(rows) // 16 + 1], axis=0)
    return np.array(sample[len(sample) // 2], np.float64)


@inlined
def squared_gap(rows: Array, row: int, points: Matrix, point: int) -> float:
    width, sums = rows.shape[1], splat(0.0, 8)
    for column in range(0, width, 8):
        gaps = load_some(rows, row * width + column, width - column)
        gaps -= load_some(points, point * width + column, width - column)
        sums = multiply_add(gaps, gaps, sums)
    return total(sums)


@inlined
def _plus_square(sums: Lanes, gaps: Lanes, fuses: bool) -> Lanes:
    return multiply_add(gaps, gaps, sums) if fuses else sums + gaps * gaps


@inlined
def tile_squared_gaps(rows: Array, tile: Six, panels: Array, panel: int, fuses: bool) -> Six:
    """Return, for each row of the tile, its squared distances from the panel's rows.

    Without fused multiply-adds they are rounded as SciPy's are, and so have the same ties.
    """
    a = b = c = d = e = f = load_wide(panels, 0) * 0.0
    at = panel * panels.shape[1] * panels.shape[2]
    for feature in range(np.uint64(panels.shape[1])):
        values = load_wide(panels, at)
        prefetch(panels, at + _AHEAD * count_lanes(panels))
        prefetch(panels, at + _AHEAD * count_lanes(panels) + count_lanes(panels) // 2)
        a = _plus_square(a, values - rows[tile[0], feature], fuses)
        b = _plus_square(b, values - rows[tile[1], feature], fuses)
        c = _plus_square(c, values - rows[tile[2], feature], fuses)
        d = _plus_square(d, values - rows[tile[3], feature], fuses)
        e = _plus_square(e, values - rows[tile[4], feature], fuses)
        f = _plus_square(f, values - rows[tile[5], feature], fuses)
        at += count_lanes(panels)
    return a, b, c, d, e, f


def panels_of(points: Array) -> Array:
    return pack(kernel_array(points), np.arange(len(points)))


def distances_to(rows: Array, panels: Array) -> Matrix:
    """Return each row's distance from each of the panels' rows, their padding included."""
    distances = np.empty((len(rows), len(panels) * panels.shape[2]))

    def fill(shard: slice) -> None:
        some = kernel_array(rows[shard])
        _fill_distances(some, np.arange(len(some)), panels, distances[shard])

    map_shards(fill, len(rows), 2 + distances.shape[1] * (1 + rows.shape[1] / 25))
    return distances


@kernel
def _fill_distances(rows: Matrix, every: Indices, panels: Array, distances: Matrix) -> None:
    step, stride = panels_in_cache(panels), distances.shape[1]
    for low in range(0, len(panels), step):
        for start in range(0, len(rows), TILE):
            tile = tile_rows(every, start)
            for panel in range(low, min(low + step, len(panels))):
                squares = tile_squared_gaps(rows, tile, panels, panel, False)
                for member in range(TILE):
                    at = np.int64(tile[member]) * stride + panel * count_lanes(panels)
                    store(distances, at, square_root(squares[member]))
