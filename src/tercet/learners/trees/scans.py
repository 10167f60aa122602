"""Move rows from right to left one place at a time, and keep each lane's best cut.

With S_c the sum of channel c and W the weight, a split of (S, W) into (L, W_L) and (R, W_R) gains

- SQUARES: sum_c (L_c - W_L S_c / W)^2 W / (W_L W_R);
- LOGS: sum_c L_c log(L_c / W_L) + R_c log(R_c / W_R) - S_c log(S_c / W);
- GAIN_RATIO: LOGS times W, over -W_L log(W_L / W) - W_R log(W_R / W);
- COSTS: the cost of the cheapest prediction for S, less those for L and for R.
"""

import math

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.kernel import inlined
from tercet.core.lane_math import largest, maximum, minimum, to_float
from tercet.core.simd import (
    Lanes,
    bits_to_mask,
    load,
    lowest_one,
    mask_to_bits,
    reinterpret,
    select,
    splat,
    store,
)
from tercet.learners.trees.state import (
    COSTS,
    GAIN_RATIO,
    LANES,
    SQUARES,
    TARGET_BITS,
    WEIGHT_BITS,
    Recipe,
    Scratch,
    Search,
)

_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.uint64)
_ONE_BITS = np.float64(1).view(np.uint64)
_ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))


@inlined
def quick_log(values: Lanes) -> Lanes:
    """Return log x = e log 2 + 2 atanh((m - 1) / (m + 1)), where x = m 2^e, for x above 1e-300."""
    bits = reinterpret(maximum(values, 1e-300), np.uint64) + (_ONE_BITS - _ROOT_HALF_BITS)
    mantissa = reinterpret((bits & np.uint64(2**52 - 1)) + _ROOT_HALF_BITS, np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return (to_float(bits >> 52) - 1023.0) * math.log(2) + series * ratio


@inlined
def restart(search: Search, scratch: Scratch) -> None:
    for channel in range(search.n_channels):
        store(scratch.left, channel * LANES, splat(0.0, LANES))
    store(scratch.best, 0, splat(-np.inf, LANES))


@inlined
def best_lane(search: Search, scratch: Scratch) -> int:
    """Return the first lane whose gain is as good as any."""
    gains = load(scratch.best, 0, LANES)
    is_best = mask_to_bits(gains >= largest(gains) - search.tolerance)
    return int(np.int64(lowest_one(is_best)) & (LANES - 1))


@inlined
def _squares_gain(search: Search, weight: Lanes, amount: Lanes, mean: float) -> Lanes:
    """The gain of one channel, given its sum and the weight on the left."""
    excess = amount - weight * mean
    return excess * excess * search.weight / (weight * (search.weight - weight))


@inlined
def _is_heavy_enough(search: Search, weight: Lanes) -> Lanes:
    return minimum(weight, search.weight - weight) >= search.least_weight


@inlined
def _where_allowed(search: Search, allowed: int, weight: Lanes, gain: Lanes) -> Lanes:
    return select(bits_to_mask(allowed, LANES) & _is_heavy_enough(search, weight), gain, -np.inf)


@inlined
def _improve(
    search: Search, best: Lanes, places: Lanes, gain: Lanes, place: int
) -> tuple[Lanes, Lanes]:
    """Of cuts that gain the same, the first stays."""
    return maximum(gain, best), select(gain > best + search.tolerance, place, places)


@inlined
def scan_keys(recipe: Recipe, search: Search, scratch: Scratch) -> None:
    """Scan sorted keys that carry their rows' targets and weights."""
    keys, mean = scratch.keys, scratch.totals[1] / search.weight
    weight = amount = places = splat(0.0, LANES)
    best = splat(-np.inf, LANES)
    following = reinterpret(load(keys, 0, LANES), np.uint64)
    for place in range(search.n_rows - recipe.least_rows):
        key, following = following, reinterpret(load(keys, (place + 1) * LANES, LANES), np.uint64)
        copies = to_float(key & (2**WEIGHT_BITS - 1))
        weight += copies
        amount += copies * to_float((key >> WEIGHT_BITS) & (2**TARGET_BITS - 1))
        gain = _squares_gain(search, weight, amount, mean)
        is_cut = ((key ^ following) >> (WEIGHT_BITS + TARGET_BITS)) != 0
        if place + 1 >= recipe.least_rows:
            is_allowed = is_cut & _is_heavy_enough(search, weight)
            best, places = _improve(search, best, places, select(is_allowed, gain, -np.inf), place)
    store(scratch.best, 0, best)
    store(scratch.best, LANES, places)


@inlined
def _take(cells: Vector, at: int) -> Lanes:
    found = load(cells, at, LANES)
    store(cells, at, splat(0.0, LANES))
    return found


@inlined
def _cheapest(costs: Matrix, totals: Vector, left: Vector, whole: float, part: float) -> Lanes:
    """Return the least cost of one prediction for the counts `whole * totals + part * left`."""
    least = splat(np.inf, LANES)
    for predicted in range(len(costs)):
        cost = splat(0.0, LANES)
        for true in range(len(costs)):
            counts = load(left, true * LANES, LANES) * part + whole * totals[true]
            cost += counts * costs[true, predicted]
        least = minimum(least, cost)
    return least


@inlined
def _general_gain(
    recipe: Recipe, search: Search, scratch: Scratch, costs: Matrix, weight: Lanes
) -> Lanes:
    left, totals = scratch.left, scratch.totals
    gain, right_weight = splat(0.0, LANES), search.weight - weight
    first = 0 if recipe.n_classes else 1
    if recipe.criterion == SQUARES:
        share = weight * (1 / search.weight)
        for channel in range(first, search.n_channels):
            excess = load(left, channel * LANES, LANES) - share * totals[np.uint64(channel)]
            gain += excess * excess
        return gain * search.weight / (weight * right_weight)
    if recipe.criterion == COSTS:
        for whole, part, sign in ((1.0, 0.0, 1.0), (0.0, 1.0, -1.0), (1.0, -1.0, -1.0)):
            gain += _cheapest(costs, totals, left, whole, part) * sign
        return gain
    information, on_left, on_right = gain, search.weight / weight, search.weight / right_weight
    for channel in range(first, search.n_channels):
        total, amount = totals[np.uint64(channel)], load(left, channel * LANES, LANES)
        if total > 0:
            rest, scale = maximum(total - amount, 0.0), 1 / total
            gain += amount * quick_log(amount * scale * on_left) + rest * quick_log(
                rest * scale * on_right
            )
            if recipe.needs_positive_sums:
                gain = select(minimum(amount, rest) > 1e-12 * total, gain, -np.inf)
    if recipe.criterion == GAIN_RATIO:
        information = weight * quick_log(on_left) + right_weight * quick_log(on_right)
        return gain * search.weight / information
    return gain


@inlined
def _keeps_order(search: Search, scratch: Scratch, weight: Lanes) -> Lanes:
    amount = load(scratch.left, LANES, LANES)
    left, right = amount / weight, (scratch.totals[1] - amount) / (search.weight - weight)
    is_within = (minimum(left, right) >= search.lowest) & (maximum(left, right) <= search.highest)
    signs = load(scratch.lane_signs, 0, LANES)
    return (signs == 0.0) | (is_within & ((right - left) * signs >= 0.0))


@inlined
def scan_cells(
    recipe: Recipe, search: Search, scratch: Scratch, costs: Matrix, first: int, count: int
) -> None:
    """Go on from place `first` through `count` places of `cells`, and leave them empty."""
    cells, left, n_channels = scratch.cells, scratch.left, search.n_channels
    best, places = load(scratch.best, 0, LANES), load(scratch.best, LANES, LANES)
    if recipe.is_plain and n_channels == 2:  # a loop of its own keeps the sums in registers
        weight, amount = load(left, 0, LANES), load(left, LANES, LANES)
        mean, overlap = scratch.totals[1] / search.weight, 1.0 if recipe.n_classes else 0.0
        for place in range(count):
            zero, one = _take(cells, 2 * place * LANES), _take(cells, (2 * place + 1) * LANES)
            weight, amount = weight + (zero + one * overlap), amount + one
            gain = _squares_gain(search, weight, amount, mean)
            gain = _where_allowed(search, scratch.allowed[place], weight, gain)
            best, places = _improve(search, best, places, gain, first + place)
        store(left, 0, weight)
        store(left, LANES, amount)
    else:
        for place in range(count):
            weight = splat(0.0, LANES)
            for channel in range(n_channels):
                amount = _take(cells, (place * n_channels + channel) * LANES)
                amount += load(left, channel * LANES, LANES)
                store(left, channel * LANES, amount)
                weight += amount
            if not scratch.allowed[place]:
                continue
            weight = weight if recipe.n_classes else load(left, 0, LANES)
            gain = _general_gain(recipe, search, scratch, costs, weight)
            if recipe.is_monotone:
                gain = select(_keeps_order(search, scratch, weight), gain, -np.inf)
            gain = _where_allowed(search, scratch.allowed[place], weight, gain)
            best, places = _improve(search, best, places, gain, first + place)
    store(scratch.best, 0, best)
    store(scratch.best, LANES, places)
