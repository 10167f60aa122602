"""Searching every stored row in float32, and measuring in float64 only those that could be near.

Rounding moves a float32 key by less than `slack` times the sum of the two rows' own keys from the
centre (Higham, 2002, section 3.1). A row is passed over only if its key, less that much, is still
beyond the farthest neighbour so far. So the result is that of measuring every row in float64.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.kernel import inlined, int64, kernel
from tercet.core.lane_math import maximum, total
from tercet.core.pool import map_shards
from tercet.core.simd import (
    Lanes,
    absolute,
    convert,
    load,
    lowest_one,
    mask_to_bits,
    prefetch,
    select,
    splat,
    store,
)
from tercet.core.wide_lanes import count_lanes, highest, lane_count, load_wide, padded
from tercet.representations.neighbors.found import Found, exact_key, offer
from tercet.representations.panels import TILE, Six, panels_in_cache, tile_products, tile_rows

# Scaled rows are of about unit size. These leave float32 room to overflow and underflow.
_HUGE, _TINY = 1e30, 1e-30
# A tile's scores for this many rows stay in the first-level cache.
_STRIP = 544
_SEEDS_PER_NEIGHBOR, _MOST_SEED_CELLS = 420, 2**19
# The centre, the scale, whether keys are squared, and the slack.
Rounding: TypeAlias = tuple[Vector, float, bool, float]


class Scan:
    """Euclidean or Manhattan search, for rows of many features."""

    def __init__(self, rows: Matrix, power: float) -> None:
        self._rows, (n_rows, width) = kernel_array(rows), rows.shape
        sample = np.sort(rows[:: n_rows // 32 + 1], axis=0)
        center = sample[len(sample) // 2].copy()
        size = float(np.maximum(sample[-1] - center, center - sample[0]).max())
        scale, slack = 1 / size if 1e-100 < size < 1e100 else 1.0, (width + 16) * 2.0**-23
        self._rounding: Rounding = center, scale, bool(power == 2), slack
        self._unit = (1 + slack) * (scale**2 / 2 if power == 2 else scale)
        # Rows that come in order would each be nearer than the last, and each be measured.
        stride = int(n_rows * 0.618) + 1
        while math.gcd(stride, n_rows) > 1:
            stride += 1
        self._order = np.arange(n_rows) * stride % n_rows
        self._initial = np.empty(padded(n_rows, np.float32), np.float32)
        self._initial[n_rows:] = np.nan  # which reaches no bar
        lanes = lane_count(np.float32)
        self._panels = aligned_zeros((len(self._initial) // lanes, width, lanes), np.float32)

        def lay_out(shard: slice) -> None:
            into = np.empty((1, width), np.float32), self._panels, self._initial
            _lay_out(self._rows, self._rounding, self._order, shard.start, shard.stop, *into)

        map_shards(lay_out, n_rows, 10 + 2 * width)
        self.query_nanoseconds = 700 + n_rows * (0.03 + 0.008 * width * (3 / power))

    def search(self, queries: Matrix, found: Found) -> None:
        n_queries, width = queries.shape
        scaled, offsets = np.empty((n_queries, width), np.float32), np.empty(n_queries)
        _scale(queries, self._rounding, scaled, offsets)
        wanted = min(_SEEDS_PER_NEIGHBOR * found.keys.shape[1], _MOST_SEED_CELLS // width)
        length = padded(min(max(wanted, _STRIP), len(self._rows)), np.float32)
        allocate = aligned_zeros if n_queries > TILE else np.empty  # aligning takes a moment
        stored = self._rows, self._order, self._panels, self._initial, self._rounding[2], self._unit
        work = allocate((TILE, length), np.float32), np.empty(length, np.int64)
        _scan(queries, scaled, offsets, np.arange(n_queries), *stored, *work, found)


@inlined
def _scale_row(rows: Matrix, row: int, rounding: Rounding, scaled: Array, line: int) -> float:
    """Round a row into scaled[line], and return its share of the lower bound on a key.

    The bound is the two rows' shares, less their product or plus their absolute differences.
    """
    (center, scale, is_squared, slack), width = rounding, rows.shape[1]
    whole, sums = width - width % 8, splat(0.0, 8)
    for at in range(0, whole, 8):
        values = (load(rows, row * width + at, 8) - load(center, at, 8)) * scale
        store(scaled, line * width + at, convert(values, np.float32))
        sums += values * values if is_squared else absolute(values)
    size = total(sums)
    for at in range(whole, width):
        value = (rows[row, at] - center[at]) * scale
        scaled[line, at] = value
        size += value * value if is_squared else abs(value)
    if size < _HUGE:
        return (size * (1 - slack) / 2 if is_squared else -size * slack) - _TINY
    for at in range(width):
        scaled[line, at] = 0.0
    return -np.inf  # such a row is always measured


@kernel
def _scale(rows: Matrix, rounding: Rounding, scaled: Array, offsets: Vector) -> None:
    for row in range(len(rows)):
        offsets[row] = _scale_row(rows, row, rounding, scaled, row)


@kernel
def _lay_out(
    rows: Matrix,
    rounding: Rounding,
    order: Indices,
    start: int,
    stop: int,
    scaled: Array,
    panels: Array,
    initial: Array,
) -> None:
    """Round the rows order[start:stop] straight into their panels."""
    width, lanes = rows.shape[1], count_lanes(panels)
    for place in range(start, stop):
        upcoming = order[min(place + 8, stop - 1)] * width
        for feature in range(0, min(width, 64) + 7, 8):
            prefetch(rows, upcoming + feature)
        initial[place] = -_scale_row(rows, order[place], rounding, scaled, int64(0))
        panel, own = np.uint64(place // lanes), np.uint64(place % lanes)
        for at in range(np.uint64(width)):
            panels[panel, at, own] = scaled[0, at]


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


@inlined
def _likely_bars(strip: Array, start: int, n_panels: int, count: int) -> Any:
    """Return a score that `count` rows probably reach, and a lower one that they surely do.

    Both come from each lane's best in some groups of panels.
    """
    width = count_lanes(strip)
    n_groups = min(n_panels, 1 + count // (width // 2))
    rank, mean, least = -(-count // n_groups), 0.0, np.inf
    for group in range(n_groups):
        best = load_wide(strip, start + group * width)
        for panel in range(group + n_groups, n_panels, n_groups):
            best = maximum(load_wide(strip, start + panel * width), best)
        for _ in range(rank - 1):
            best = select(best == highest(best), -np.inf, best)
        mean, least = mean + highest(best) / n_groups, min(least, highest(best))
    return np.float32(mean), np.float32(least)


@inlined
def _list_reaching(strip: Array, start: int, length: int, bar: Any, places: Indices) -> int:
    """List the places whose scores reach the bar, and strike those out."""
    count = 0
    for at in range(0, length, count_lanes(strip)):
        bits = mask_to_bits(load_wide(strip, start + at) >= bar)
        while bits:
            places[count], count = at + np.int64(lowest_one(bits)), count + 1
            bits &= bits - np.uint64(1)
    for at in range(count):
        strip.flat[start + places[at]] = np.nan
    return count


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
    strip: Array,
    places: Indices,
    found: Found,
) -> None:
    """A row is measured if its score reaches the query's bar, which rises as the search goes on.

    The first strip of rows is long and its likeliest are measured first, so the bar starts high.
    """
    width, stride, n_features = count_lanes(panels), strip.shape[1], stored.shape[1]
    low, high = 0, min(stride // width, len(panels))
    while low < len(panels):
        is_seeding = low == 0 and len(found.hit_keys) == 0
        for start in range(0, len(queries), TILE):
            tile = tile_rows(every_query, start)
            for panel in range(low, high):
                own = load_wide(initial, panel * width)
                if is_squared:
                    scores = tile_products(scaled, tile, panels, panel, own)
                else:
                    scores = _tile_differences(scaled, tile, panels, panel, own)
                for member in range(TILE):
                    store(strip, member * stride + (panel - low) * width, scores[member])
            for query in range(start, min(start + TILE, len(queries))):
                line, likely, sure = (query - start) * stride, np.float32(0), np.float32(0)
                if is_seeding:
                    likely, sure = _likely_bars(strip, line, high, found.keys.shape[1])
                for guess in range(2 * is_seeding, -1, -1):
                    bar = np.float32(offsets[query] - unit * found.keys[query, 0])
                    if guess == 1 and bar > -np.inf:  # the first guess filled the heap
                        continue
                    if guess:
                        bar = likely if guess == 2 else sure
                    count = _list_reaching(strip, line, (high - low) * width, bar, places)
                    for at in range(count):
                        places[at] = order[low * width + places[at]]
                        for feature in range(0, min(n_features, 64), 8):
                            prefetch(stored, places[at] * n_features + feature)
                    for at in range(count):
                        key = exact_key(queries, query, stored, places[at], is_squared)
                        offer(found, query, key, places[at])
        step = min(panels_in_cache(panels), _STRIP // width)
        low, high = high, min(high + step, len(panels))
