"""Kernel functions of support vector machines, computed a tile at a time from products.

Everything works in float32 or float64.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numba import extending

from tercet.core.arrays import Array, Indices, Matrix, aligned_zeros, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import maximum, minimum
from tercet.core.simd import (
    Lanes,
    absolute,
    convert,
    multiply_add,
    reinterpret,
    select,
    store,
)
from tercet.core.wide_lanes import INLINED, count_lanes, load_as_many, load_wide
from tercet.representations.panels import TILE, panels_in_cache, tile_products, tile_rows

KINDS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
_LINEAR, _POLY, _RBF, _SIGMOID = range(4)
# A tile's similarities to this many columns stay in the first-level cache.
_STRIP = 512
# This many vectors are summed in the rows' own precision, and those sums in float64.
BATCH = 8 * TILE
# The position in KINDS, gamma, coef0 and the degree.
Function: TypeAlias = tuple[int, float, float, int]


def _exp(values: Lanes) -> Lanes:
    """In a kernel, return exp(x) for x <= 0. Its floor keeps products from going subnormal."""
    raise NotImplementedError


def _exp_by_type(values):  # type: ignore[no-untyped-def]
    """Write it as 2^whole * 2^rest, with only as many terms of the series as the type can show."""
    floats, words, digits, degree, floor = {
        32: (np.float32, np.uint32, 23, 7, -100.0),
        64: (np.float64, np.uint64, 52, 12, -900.0),
    }[values.dtype.bitwidth]
    series = tuple(math.log(2) ** term / math.factorial(term) for term in range(degree, -1, -1))
    rounder = 1.5 * 2.0**digits  # adding it leaves the nearest whole number in the low bits

    def exp(values):  # type: ignore[no-untyped-def]
        powers = maximum(values * (1 / math.log(2)), floor)
        shifted = powers + rounder
        rest = powers - (shifted - rounder)
        result = multiply_add(rest, series[0], series[1])
        for term in range(2, degree + 1):
            result = multiply_add(result, rest, series[term])
        bits = reinterpret(result, words) + (reinterpret(shifted, words) << digits)
        return reinterpret(bits, floats)

    return exp


extending.overload(_exp, jit_options=INLINED)(_exp_by_type)


@inlined
def _similarity(function: Function, products: Lanes, own_length: Any, lengths: Lanes) -> Lanes:
    kind, gamma, coef0, degree = function
    if kind == _RBF:
        nearness = multiply_add(products, 2.0, -own_length - lengths)
        return _exp(minimum(nearness, 0.0) * gamma)
    if kind == _LINEAR:
        return products
    base = multiply_add(products, gamma, coef0)
    if kind == _SIGMOID:
        decay = _exp(absolute(base) * -2.0)
        return select(base < 0.0, decay - 1.0, 1.0 - decay) / (1.0 + decay)
    power = base if degree & 1 else base * 0.0 + 1.0
    while degree > 1:
        base, degree = base * base, degree >> 1
        if degree & 1:
            power *= base
    return power


@inlined
def _transform_run(
    function: Function, values: Array, row: Any, own: Any, lengths: Array, low: int, high: int
) -> None:
    start = np.int64(row) * values.shape[1]
    for column in range(low, high, count_lanes(values)):
        products, others = load_wide(values, start + column), load_wide(lengths, column)
        store(values, start + column, _similarity(function, products, own, others))


@kernel
def transform_products(
    function: Function, values: Array, places: Indices, own_lengths: Array, lengths: Array
) -> None:
    """Turn the products in values[places] into similarities, given the squared lengths."""
    for at in range(len(places)):
        _transform_run(function, values, places[at], own_lengths[at], lengths, 0, len(lengths))


@kernel
def fill_similarities(
    function: Function,
    rows: Array,
    row_lengths: Array,
    chosen: Indices,
    panels: Array,
    lengths: Array,
    first_panel: int,
    last_panel: int,
    values: Array,
    places: Indices,
) -> None:
    """Write the chosen rows' similarities to some panels' rows into values[places]."""
    width, stride = count_lanes(panels), values.shape[1]
    step = min(panels_in_cache(panels), _STRIP // width)
    for low in range(first_panel, last_panel, step):
        high = min(low + step, last_panel)
        for start in range(0, len(chosen), TILE):
            tile, lines = tile_rows(chosen, start), tile_rows(places, start)
            for panel in range(low, high):
                products = tile_products(rows, tile, panels, panel, load_wide(panels, 0) * 0.0)
                for member in range(TILE):
                    at = np.int64(lines[member]) * stride + panel * width
                    store(values, at, products[member])
            for member in range(min(TILE, len(chosen) - start)):
                own, line = row_lengths[tile[member]], lines[member]
                _transform_run(function, values, line, own, lengths, low * width, high * width)


@inlined
def _weighted_sum(batch: Array, count: int, coefficients: Array, term: int, first: int) -> Lanes:
    """Sum two chains side by side, in an order that no other lane affects."""
    width, row, base = count_lanes(batch), np.uint64(term), np.uint64(first)
    even = load_wide(batch, (count - 1) * width) * coefficients[row, base + np.uint64(count - 1)]
    even, odd = even * (count & 1), even * 0.0
    for at in range(0, count - 1, 2):
        place = base + np.uint64(at)
        even = multiply_add(load_wide(batch, at * width), coefficients[row, place], even)
        following = coefficients[row, place + np.uint64(1)]
        odd = multiply_add(load_wide(batch, (at + 1) * width), following, odd)
    return even + odd


def expand(
    function: Function,
    vectors: Array,
    vector_lengths: Array,
    chosen: Indices,
    terms: tuple[Array, Indices, Indices],
    panels: Array,
    lengths: Array,
    n_outputs: int,
) -> Matrix:
    """Return (outputs, padded rows): the panels' rows' weighted similarities to chosen vectors.

    `terms` is as in `KernelExpansion`.
    """
    batch, sums = (
        aligned_zeros((BATCH, panels.shape[2]), panels.dtype),
        np.zeros((n_outputs, len(lengths))),
    )
    chosen = kernel_array(chosen, np.int64)
    _add_expansion(function, vectors, vector_lengths, chosen, terms, panels, lengths, batch, sums)
    return sums


@kernel
def _add_expansion(
    function: Function,
    vectors: Array,
    vector_lengths: Array,
    chosen: Indices,
    terms: tuple[Array, Indices, Indices],
    panels: Array,
    lengths: Array,
    batch: Array,
    sums: Matrix,
) -> None:
    (coefficients, bounds, outputs), width = terms, count_lanes(panels)
    step, zeros = panels_in_cache(panels), load_wide(panels, 0) * 0.0
    for low in range(0, len(panels), step):
        for group in range(len(outputs)):
            for first in range(bounds[group], bounds[group + 1], BATCH):
                count = min(BATCH, bounds[group + 1] - first)
                for panel in range(low, min(low + step, len(panels))):
                    for start in range(0, count, TILE):
                        tile = tile_rows(chosen, first + start)
                        products = tile_products(vectors, tile, panels, panel, zeros)
                        for member in range(TILE):
                            store(batch, (start + member) * width, products[member])
                    others = load_wide(lengths, panel * width)
                    for at in range(count):
                        own = vector_lengths[np.uint64(chosen[np.uint64(first + at)])]
                        found = _similarity(function, load_wide(batch, at * width), own, others)
                        store(batch, at * width, found)
                    for term in range(len(coefficients)):
                        part = _weighted_sum(batch, count, coefficients, term, first)
                        at = outputs[group, term] * sums.shape[1] + panel * width
                        store(sums, at, load_as_many(sums, at, batch) + convert(part, np.float64))
