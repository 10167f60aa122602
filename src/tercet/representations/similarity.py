"""Kernel functions of support vector machines, computed a tile at a time from products.

`function` is the array [kind, gamma, coef0, degree]. Everything works in float32 or float64.
"""

import math

import numpy as np
from numba import extending

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.core.lane_math import exp_of_negative, maximum, minimum, total
from tercet.core.simd import (
    Lanes,
    absolute,
    convert,
    load,
    multiply_add,
    reinterpret,
    select,
    splat,
    store,
)
from tercet.optimizers.wide_lanes import INLINED, count_lanes, load_wide
from tercet.representations.panels import TILE, Six, panels_in_cache, tile_products, tile_rows

KINDS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
_LINEAR, _POLY, _RBF, _SIGMOID = range(4)
# A tile's similarities to this many columns stay in the first-level cache.
STRIP = 512

_ROUNDER = 1.5 * 2.0**23
# 2^x on [-1/2, 1/2] as 1 + x p(x), where p interpolates at Chebyshev's nodes.
_NODES = np.cos(np.pi * (np.arange(6) + 0.5) / 6) / 2
_EXP2_SERIES = tuple(np.polyfit(_NODES, (2**_NODES - 1) / _NODES, 5).round(12).tolist())


def _exp(values: Lanes) -> Lanes:
    """In a kernel, return exp(x) for x <= 0. Its floor keeps products from going subnormal."""
    raise NotImplementedError


def _exp_by_type(values):  # type: ignore[no-untyped-def]
    def in_float32(values):  # type: ignore[no-untyped-def]
        powers = maximum(values * (1 / math.log(2)), -100.0)
        shifted = powers + _ROUNDER
        rest = powers - (shifted - _ROUNDER)
        series = multiply_add(rest, _EXP2_SERIES[0], _EXP2_SERIES[1])
        for term in range(2, 6):
            series = multiply_add(series, rest, _EXP2_SERIES[term])
        bits = reinterpret(multiply_add(series, rest, 1.0), np.uint32)
        return reinterpret(bits + (reinterpret(shifted, np.uint32) << 23), np.float32)

    if values.dtype.bitwidth == 32:
        return in_float32
    return lambda values: exp_of_negative(maximum(values, -600.0))


extending.overload(_exp, jit_options=INLINED)(_exp_by_type)


@subkernel
def _transform(
    function: Vector, values: Array, at: int, own_length: float, lengths: Array, low: int, high: int
) -> None:
    """Turn one row's products with columns `low` to `high`, from `at` on, into similarities."""
    kind, gamma, coef0, degree = function[0], function[1], function[2], int(function[3])
    step, shift = count_lanes(values), at - low
    if kind == _RBF:
        for column in range(low, high, step):
            both = load_wide(lengths, column) + own_length
            nearness = multiply_add(load_wide(values, shift + column), 2.0, 0.0 - both)
            store(values, shift + column, _exp(minimum(nearness, 0.0) * gamma))
    elif kind == _POLY:
        for column in range(low, high, step):
            base = multiply_add(load_wide(values, shift + column), gamma, coef0)
            power, exponent = base * 0.0 + 1.0, degree
            while exponent:
                if exponent & 1:
                    power *= base
                base, exponent = base * base, exponent >> 1
            store(values, shift + column, power)
    elif kind == _SIGMOID:
        for column in range(low, high, step):
            slope = multiply_add(load_wide(values, shift + column), gamma, coef0)
            decay = _exp(absolute(slope) * -2.0)
            signed = select(slope < 0.0, decay - 1.0, 1.0 - decay)
            store(values, shift + column, signed / (1.0 + decay))


@kernel
def transform_products(
    function: Vector, values: Array, places: Indices, own_lengths: Array, lengths: Array
) -> None:
    """Turn the products in values[places] into similarities, given the squared lengths."""
    for at in range(len(places)):
        start = places[at] * values.shape[1]
        _transform(function, values, start, own_lengths[at], lengths, np.int64(0), len(lengths))


@inlined
def _store_products(
    rows: Array, tile: Six, panels: Array, low: int, high: int, values: Array, starts: Six
) -> None:
    zeros = load_wide(panels, 0) * 0.0
    for panel in range(low, high):
        products = tile_products(rows, tile, panels, panel, zeros)
        for member in range(TILE):
            store(values, starts[member] + (panel - low) * count_lanes(values), products[member])


@kernel
def fill_similarities(
    function: Vector,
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
    width, stride = panels.shape[2], values.shape[1]
    step = min(panels_in_cache(panels), STRIP // width)
    for low in range(first_panel, last_panel, step):
        high = min(low + step, last_panel)
        for start in range(0, len(chosen), TILE):
            tile, lines = tile_rows(chosen, start), tile_rows(places, start)
            starts = _starts(lines, stride, low * width)
            _store_products(rows, tile, panels, low, high, values, starts)
            for member in range(min(TILE, len(chosen) - start)):
                own = row_lengths[tile[member]]
                _transform(
                    function, values, starts[member], own, lengths, low * width, high * width
                )


@inlined
def _starts(lines: Six, stride: int, offset: int) -> Six:
    return (
        np.int64(lines[0]) * stride + offset,
        np.int64(lines[1]) * stride + offset,
        np.int64(lines[2]) * stride + offset,
        np.int64(lines[3]) * stride + offset,
        np.int64(lines[4]) * stride + offset,
        np.int64(lines[5]) * stride + offset,
    )


@inlined
def _eight(values: Array, at: int) -> Lanes:
    return convert(load(values, at, 8), np.float64)


@subkernel
def _add_weighted(
    values: Array,
    starts: Six,
    low: int,
    high: int,
    terms: tuple[Matrix, Indices, Indices],
    sums: Matrix,
    first_row: int,
) -> None:
    """Add a tile's similarities to columns `low` to `high`, times their coefficients, to sums."""
    coefficients, bounds, outputs = terms
    for group in range(len(outputs)):
        begin, end = max(low, bounds[group]), min(high, bounds[group + 1])
        if begin >= end:
            continue
        whole = end - (end - begin) % 8
        for term in range(len(coefficients)):
            a = b = c = d = e = f = splat(0.0, 8)
            for column in range(begin, whole, 8):
                factors, at = (
                    load(coefficients, term * coefficients.shape[1] + column, 8),
                    column - low,
                )
                a = multiply_add(_eight(values, starts[0] + at), factors, a)
                b = multiply_add(_eight(values, starts[1] + at), factors, b)
                c = multiply_add(_eight(values, starts[2] + at), factors, c)
                d = multiply_add(_eight(values, starts[3] + at), factors, d)
                e = multiply_add(_eight(values, starts[4] + at), factors, e)
                f = multiply_add(_eight(values, starts[5] + at), factors, f)
            found = (total(a), total(b), total(c), total(d), total(e), total(f))
            for member in range(min(TILE, len(sums) - first_row)):
                result = found[member]
                for column in range(whole, end):
                    result += (
                        coefficients[term, column] * values.flat[starts[member] + column - low]
                    )
                sums[first_row + member, outputs[group, term]] += result


@kernel
def add_weighted(values: Matrix, terms: tuple[Matrix, Indices, Indices], sums: Matrix) -> None:
    """Add up similarities that are already at hand, as `add_expansion` does."""
    for start in range(0, len(sums), TILE):
        last = len(sums) - 1 - start
        lines = (0, min(1, last), min(2, last), min(3, last), min(4, last), min(5, last))
        starts = _starts(lines, values.shape[1], start * values.shape[1])
        _add_weighted(values, starts, np.int64(0), values.shape[1], terms, sums, start)


@kernel
def add_expansion(
    function: Vector,
    rows: Array,
    row_lengths: Array,
    chosen: Indices,
    panels: Array,
    lengths: Array,
    terms: tuple[Matrix, Indices, Indices],
    strip: Array,
    sums: Matrix,
) -> None:
    """Add the chosen rows' similarities to the panels' rows, times their coefficients, to sums.

    `terms` is as in `KernelExpansion`, and `strip` is work space of shape (TILE, STRIP).
    """
    width, starts = panels.shape[2], _starts((0, 1, 2, 3, 4, 5), STRIP, 0)
    step = min(panels_in_cache(panels), STRIP // width)
    for low in range(0, len(panels), step):
        high = min(low + step, len(panels))
        for start in range(0, len(chosen), TILE):
            tile = tile_rows(chosen, start)
            _store_products(rows, tile, panels, low, high, strip, starts)
            for member in range(min(TILE, len(chosen) - start)):
                own = row_lengths[tile[member]]
                _transform(function, strip, starts[member], own, lengths, low * width, high * width)
            _add_weighted(strip, starts, low * width, high * width, terms, sums, start)
