"""Searching every stored row in float32, and measuring in float64 only those that could be near.

Rounding moves a float32 key by less than `slack` times the sum of the two rows' own keys from the
centre (Higham, 2002, section 3.1). A row is passed over only if its key, less that much, is still
beyond the farthest neighbour so far. So the result is that of measuring every row in float64.
"""

import math

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import total
from tercet.core.simd import (
    Lanes,
    absolute,
    convert,
    load,
    lowest_one,
    mask_to_bits,
    splat,
    store,
)
from tercet.optimizers.wide_lanes import count_lanes, load_wide, padded
from tercet.representations.neighbors.found import Found, exact_key, offer
from tercet.representations.panels import TILE, Six, pack, panels_in_cache, tile_products, tile_rows

# Scaled rows are of about unit size. These leave float32 room to overflow and underflow.
_HUGE, _TINY = 1e30, 1e-30


class Scan:
    """Euclidean or Manhattan search, for rows of many features."""

    def __init__(self, rows: Matrix, power: float) -> None:
        self._rows, self._is_squared = kernel_array(rows), power == 2
        sample = np.sort(rows[:: len(rows) // 32 + 1], axis=0)
        self._center = sample[len(sample) // 2].copy()
        size = float(np.abs(sample - self._center).max())
        self._scale = 1 / size if 1e-100 < size < 1e100 else 1.0
        self._slack = (rows.shape[1] + 16) * 2.0**-23
        # Rows that come in order would each be nearer than the last, and each be measured.
        stride = int(len(rows) * 0.618) + 1
        while math.gcd(stride, len(rows)) > 1:
            stride += 1
        self._order = np.arange(len(rows)) * stride % len(rows)
        scaled, offsets = self._scaled(self._rows)
        self._panels = pack(scaled, self._order)
        self._initial = aligned_zeros(padded(len(rows), np.float32), np.float32)
        self._initial[: len(rows)] = -offsets[self._order]
        self.query_nanoseconds = 2000 + len(rows) * (0.03 + 0.008 * rows.shape[1] * (3 / power))

    def _scaled(self, rows: Matrix) -> tuple[Array, Vector]:
        scaled, offsets = np.empty(rows.shape, np.float32), np.empty(len(rows))
        _scale(rows, self._center, self._scale, self._is_squared, self._slack, scaled, offsets)
        return scaled, offsets

    def search(self, queries: Matrix, found: Found) -> None:
        unit = (1 + self._slack) * (self._scale**2 / 2 if self._is_squared else self._scale)
        stored = self._rows, self._order, self._panels, self._initial, self._is_squared, unit
        bars = np.empty(len(queries), np.float32)
        _scan(queries, *self._scaled(queries), np.arange(len(queries)), *stored, bars, found)


@kernel
def _scale(
    rows: Matrix,
    center: Vector,
    scale: float,
    is_squared: bool,
    slack: float,
    scaled: Array,
    offsets: Vector,
) -> None:
    """Round the rows, and find each one's share of the lower bound on a key.

    The bound is the two rows' offsets, less their product or plus their absolute differences.
    """
    width = rows.shape[1]
    whole = width - width % 8
    for row in range(len(rows)):
        sums = splat(0.0, 8)
        for at in range(0, whole, 8):
            values = (load(rows, row * width + at, 8) - load(center, at, 8)) * scale
            store(scaled, row * width + at, convert(values, np.float32))
            sums += values * values if is_squared else absolute(values)
        size = total(sums)
        for at in range(whole, width):
            value = (rows[row, at] - center[at]) * scale
            scaled[row, at] = value
            size += value * value if is_squared else abs(value)
        offsets[row] = (size * (1 - slack) / 2 if is_squared else -size * slack) - _TINY
        if not size < _HUGE:  # such a row is always measured
            offsets[row] = -np.inf
            for at in range(width):
                scaled[row, at] = 0.0


@inlined
def _tile_differences(rows: Array, tile: Six, panels: Array, panel: int, initial: Lanes) -> Six:
    """Return, for each row of the tile, `initial` less its Manhattan distances to the panel's."""
    a = b = c = d = e = f = initial
    at = panel * panels.shape[1] * panels.shape[2]
    for feature in range(np.uint64(panels.shape[1])):
        values = load_wide(panels, at)
        a -= absolute(values - rows[tile[0], feature])
        b -= absolute(values - rows[tile[1], feature])
        c -= absolute(values - rows[tile[2], feature])
        d -= absolute(values - rows[tile[3], feature])
        e -= absolute(values - rows[tile[4], feature])
        f -= absolute(values - rows[tile[5], feature])
        at += count_lanes(panels)
    return a, b, c, d, e, f


@kernel
def _scan(
    queries: Matrix,
    scaled: Array,
    offsets: Vector,
    every_query: Indices,
    stored: Matrix,
    order: Indices,
    panels: Array,
    initial: Array,
    is_squared: bool,
    unit: float,
    bars: Array,
    found: Found,
) -> None:
    """A row is measured if its score reaches the query's bar, which rises as the search goes on."""
    for query in range(len(queries)):
        bars[query] = offsets[query] - unit * found.keys[query, 0]
    width, step = count_lanes(panels), panels_in_cache(panels)
    for low in range(0, len(panels), step):
        for start in range(0, len(queries), TILE):
            tile = tile_rows(every_query, start)
            for panel in range(low, min(low + step, len(panels))):
                own = load_wide(initial, panel * width)
                if is_squared:
                    a, b, c, d, e, f = tile_products(scaled, tile, panels, panel, own)
                else:
                    a, b, c, d, e, f = _tile_differences(scaled, tile, panels, panel, own)
                masks = (
                    mask_to_bits(a >= bars[tile[0]]),
                    mask_to_bits(b >= bars[tile[1]]),
                    mask_to_bits(c >= bars[tile[2]]),
                    mask_to_bits(d >= bars[tile[3]]),
                    mask_to_bits(e >= bars[tile[4]]),
                    mask_to_bits(f >= bars[tile[5]]),
                )
                if not masks[0] | masks[1] | masks[2] | masks[3] | masks[4] | masks[5]:
                    continue
                for query in range(start, min(start + TILE, len(queries))):
                    bits = masks[query - start]
                    while bits:
                        at = panel * width + np.int64(lowest_one(bits))
                        bits &= bits - np.uint64(1)
                        if at < len(order):
                            key = exact_key(queries, query, stored, order[at], is_squared)
                            offer(found, query, key, order[at])
                            bars[query] = offsets[query] - unit * found.keys[query, 0]
