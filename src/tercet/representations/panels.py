"""Rows laid out for matrix products that a kernel uses up while they are still in its cache.

A panel holds a few dozen rows, transposed, so that one wide load reads a feature of them all. BLAS
would write every product to memory, though most are looked at once and thrown away.
"""

from typing import Any, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, aligned_zeros
from tercet.core.kernel import inlined, kernel
from tercet.core.simd import Lanes, lane, multiply_add, splat, store
from tercet.core.wide_lanes import count_lanes, lane_count, load_wide

# A tile is this many rows against one panel, which keeps twelve vector registers busy.
TILE = 6
Six: TypeAlias = tuple[Any, ...]

_CACHED_BYTES = 256 * 1024


def pack(rows: Array, chosen: Indices) -> Array:
    """Return the chosen rows as (panels, features, lanes), padded with rows of zeros."""
    width = lane_count(rows.dtype)
    panels = aligned_zeros((-(-len(chosen) // width), rows.shape[1], width), rows.dtype)
    _pack(rows, chosen, panels)
    return panels


@kernel
def _pack(rows: Array, chosen: Indices, panels: Array) -> None:
    width = panels.shape[2]
    for panel in range(len(panels)):
        for block in range(0, rows.shape[1], 64):  # so that the lines being written stay cached
            for at in range(np.uint64(min(width, len(chosen) - panel * width))):
                row = np.uint64(chosen[panel * width + np.int64(at)])
                for feature in range(np.uint64(block), np.uint64(min(block + 64, rows.shape[1]))):
                    panels[panel, feature, at] = rows[row, feature]


def pack_with_lengths(rows: Array, chosen: Indices) -> tuple[Array, Array]:
    """Return the panels, and their rows' squared lengths, rounded as `squared_lengths` does."""
    panels = pack(rows, chosen)
    lengths = np.empty(len(panels) * panels.shape[2], rows.dtype)
    _panel_lengths(panels, lengths)
    return panels, lengths


@kernel
def _panel_lengths(panels: Array, lengths: Array) -> None:
    for panel in range(len(panels)):
        sums = load_wide(panels, 0) * 0.0
        for feature in range(panels.shape[1]):
            values = load_wide(panels, (panel * panels.shape[1] + feature) * count_lanes(panels))
            sums = multiply_add(values, values, sums)
        store(lengths, panel * count_lanes(panels), sums)


def squared_lengths(rows: Array) -> Array:
    """Round as `tile_products` does, so that a row's distance from itself comes to exactly 0."""
    lengths = np.empty(len(rows), rows.dtype)
    _squared_lengths(rows, lengths)
    return lengths


@kernel
def _squared_lengths(rows: Array, lengths: Array) -> None:
    for row in range(len(rows)):
        length = splat(rows[row, 0] * rows[row, 0], 1)
        for feature in range(np.uint64(1), np.uint64(rows.shape[1])):
            length = multiply_add(splat(rows[row, feature], 1), rows[row, feature], length)
        lengths[row] = lane(length, 0)


@inlined
def panels_in_cache(panels: Array) -> int:
    """Return how many panels stay in the second-level cache as tile after tile passes over them."""
    return int(max(1, _CACHED_BYTES // (panels.shape[1] * panels.shape[2] * panels.itemsize)))


@inlined
def tile_rows(chosen: Indices, start: int) -> Six:
    """Return the six row numbers from `start` on. The last one stands in for any past the end."""
    last = len(chosen) - 1
    return (
        np.uint64(chosen[start]),
        np.uint64(chosen[min(start + 1, last)]),
        np.uint64(chosen[min(start + 2, last)]),
        np.uint64(chosen[min(start + 3, last)]),
        np.uint64(chosen[min(start + 4, last)]),
        np.uint64(chosen[min(start + 5, last)]),
    )


@inlined
def tile_products(rows: Array, tile: Six, panels: Array, panel: int, initial: Lanes) -> Six:
    """Return, for each row of the tile, `initial` plus its products with the panel's rows."""
    a = b = c = d = e = f = initial
    at = panel * panels.shape[1] * panels.shape[2]
    for feature in range(np.uint64(panels.shape[1])):
        values = load_wide(panels, at)
        a = multiply_add(values, rows[tile[0], feature], a)
        b = multiply_add(values, rows[tile[1], feature], b)
        c = multiply_add(values, rows[tile[2], feature], c)
        d = multiply_add(values, rows[tile[3], feature], d)
        e = multiply_add(values, rows[tile[4], feature], e)
        f = multiply_add(values, rows[tile[5], feature], f)
        at += count_lanes(panels)
    return a, b, c, d, e, f
