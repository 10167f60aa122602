"""A network's forward pass, which prediction and training share.

All arrays are flat float32, and a `plan` has a row for each layer of units that says where things
lie. A row of units ends in a constant 1, so a layer's biases are the last row of its weights.
"""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.core.lane_math import maximum, total
from tercet.core.simd import (
    Lanes,
    absolute,
    gather,
    load,
    multiply_add,
    prefetch,
    reinterpret,
    select,
    splat,
    store,
)
from tercet.optimizers.updates import LANES
from tercet.representations.matrix_product import ONE, OVERWRITE, ZERO, Block, multiply

ACTIVATIONS = ("identity", "relu", "logistic", "tanh", "silu")
_RELU, _LOGISTIC, _TANH, _SILU = 1, 2, 3, 4

EMBEDDING_WIDTH = 4
# Rows go through all the layers in blocks of this many, which stay in the cache.
BLOCK_ROWS = 48

# The columns of a plan. Layer 0 is the input, and the weights of any other are those into it.
SIZE, UNITS_AT, UNITS_STRIDE, WEIGHTS_AT, WEIGHTS_STRIDE = range(5)

_LANE_NUMBERS = np.arange(LANES)
_ROUNDER = 1.5 * 2.0**23
_EXP_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


class Net(NamedTuple):
    plan: Indices
    weights: Array
    activation: int
    table: Array  # (knots, embedded columns * EMBEDDING_WIDTH, padded)
    n_embedded: int


class Rows(NamedTuple):
    """Dense rows of `width` values with the embedded columns first, or CSR rows if `width` is 0."""

    values: Array
    width: int
    columns: Array
    starts: Indices


@inlined
def exp_of_negative(values: Lanes) -> Lanes:
    """Return exp(x) for float32 x <= 0, with a floor at exp(-40) that keeps products normal."""
    values = maximum(values, -40.0)
    shifted = multiply_add(values, 1 / math.log(2), _ROUNDER)
    rest = multiply_add(shifted - _ROUNDER, -math.log(2), values)
    series = splat(np.float32(0), LANES)
    for coefficient in _EXP_SERIES:
        series = multiply_add(series, rest, coefficient)
    power_of_two = reinterpret(shifted, np.uint32) << 23
    return reinterpret(reinterpret(series, np.uint32) + power_of_two, np.float32)


@inlined
def units_of(plan: Indices, units: Array, layer: int, slot: int) -> Block:
    stride = plan[layer, UNITS_STRIDE]
    return Block(units, plan[layer, UNITS_AT] + slot * stride, stride)


@inlined
def weights_of(plan: Indices, weights: Array, layer: int, row: int) -> Block:
    stride = plan[layer, WEIGHTS_STRIDE]
    return Block(weights, plan[layer, WEIGHTS_AT] + row * stride, stride)


@inlined
def add_multiple(
    source: Array, source_at: int, factor: float, target: Array, target_at: int, count: int
) -> None:
    for offset in range(0, count, LANES):
        old = load(target, target_at + offset, LANES)
        new = multiply_add(load(source, source_at + offset, LANES), factor, old)
        store(target, target_at + offset, new)


@inlined
def knot_below(table: Array, position: np.float32, column: int) -> tuple[int, np.float32]:
    """Return where a column's vector at the knot below a position lies, and how far past it is."""
    knot = max(0, min(int(position), len(table) - 2))
    return knot * table.shape[1] + column * EMBEDDING_WIDTH, position - np.float32(knot)


@inlined
def _read_dense(net: Net, rows: Rows, row: int, units: Array, at: int) -> None:
    start = row * rows.width
    for column in range(net.n_embedded):
        place, beyond = knot_below(net.table, rows.values[np.uint64(start + column)], column)
        low = load(net.table, place, EMBEDDING_WIDTH)
        high = load(net.table, place + net.table.shape[1], EMBEDDING_WIDTH)
        store(units, at + column * EMBEDDING_WIDTH, multiply_add(high - low, beyond, low))
    at += net.n_embedded * (EMBEDDING_WIDTH - 1)
    for column in range(net.n_embedded, rows.width):
        units[np.uint64(at + column)] = rows.values[np.uint64(start + column)]
    units[np.uint64(at + rows.width)] = 1


@inlined
def _read_sparse(net: Net, rows: Rows, row: int, units: Array, at: int) -> None:
    """Fill the first layer's sums straight from the row's entries."""
    size, biases = net.plan[1, SIZE], weights_of(net.plan, net.weights, 1, net.plan[0, SIZE])
    for offset in range(0, size, LANES):
        store(units, at + offset, load(net.weights, biases.start + offset, LANES))
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        weights = weights_of(net.plan, net.weights, 1, ZERO + rows.columns[entry])
        add_multiple(net.weights, weights.start, rows.values[entry], units, at, size)


@inlined
def _activated(activation: int, sums: Lanes) -> tuple[Lanes, Lanes]:
    """Return the units' values and slopes."""
    ones = splat(np.float32(1), LANES)
    if activation == _RELU:
        return maximum(sums, 0.0), select(sums > 0.0, ones, 0.0)
    if activation < _LOGISTIC:
        return sums, ones
    odds = exp_of_negative(absolute(sums) * (-2.0 if activation == _TANH else -1.0))
    larger = ones / (odds + 1.0)
    smaller = odds * larger
    if activation == _TANH:
        return select(sums > 0.0, larger - smaller, smaller - larger), larger * smaller * 4.0
    sigmoid = select(sums > 0.0, larger, smaller)
    if activation == _SILU:
        return sums * sigmoid, multiply_add(sums, larger * smaller, sigmoid)
    return sigmoid, larger * smaller


@inlined
def _multiply_by_column(inputs: Block, weights: Block, out: Block, count: int, size: int) -> None:
    """Do as `multiply` for one unit, which would fill one lane: spread its inputs over them all."""
    for first in range(0, size, LANES):
        places = load(_LANE_NUMBERS, 0, LANES) + first
        rows = select(places < size, places, 0)
        column = gather(weights.values, rows * weights.stride + weights.start)
        for index in range(count):
            values = load(inputs.values, inputs.start + index * inputs.stride + first, LANES)
            at = out.start + index * out.stride
            sums = load(out.values, at, LANES) if first else splat(np.float32(0), LANES)
            store(out.values, at, multiply_add(select(places < size, values, 0.0), column, sums))
    for at in range(out.start, out.start + count * out.stride, out.stride):
        out.values[np.uint64(at)] = total(load(out.values, at, 8) + load(out.values, at + 8, 8))


@subkernel
def forward(
    net: Net,
    rows: Rows,
    order: Indices,
    span: tuple[int, int, int],
    units: Array,
    slopes: Array,
    noise: Array,
    noise_starts: Array,
) -> None:
    """Take some rows through the network, and keep each hidden unit's value and slope.

    `span` is the first place in `order`, the number of rows, and the first slot for them in
    `units`. For dropout, hidden units are multiplied by a stretch of `noise`, unless that is empty.
    """
    plan, (first, count, slot), last = net.plan, span, len(net.plan) - 1
    read = units_of(plan, units, ZERO if rows.width else ONE, slot)
    for index in range(count):
        if rows.width:
            upcoming = order[first + min(index + 2, count - 1)] * rows.width
            for at in range(upcoming, upcoming + rows.width + LANES - 1, LANES):
                prefetch(rows.values, at)
            _read_dense(net, rows, order[first + index], units, read.start + index * read.stride)
        else:
            _read_sparse(net, rows, order[first + index], units, read.start + index * read.stride)
    for layer in range(1, last + 1):
        size, out = plan[layer, SIZE], units_of(plan, units, layer, slot)
        if layer > 1 or rows.width:
            inputs = units_of(plan, units, layer - 1, slot)
            weights = weights_of(plan, net.weights, layer, ZERO)
            shape = count, plan[layer - 1, SIZE] + 1, size
            if size == 1 and layer == last:
                _multiply_by_column(inputs, weights, out, count, shape[1])
            else:
                multiply(inputs, ONE, weights, out, shape, OVERWRITE)
        for index in range(count if layer < last else 0):
            at, noise_at = out.start + index * out.stride, 0
            if len(noise):
                noise_at = noise_starts[first + index, layer - 1]
            for offset in range(0, size, LANES):
                values, slope = _activated(net.activation, load(units, at + offset, LANES))
                if len(noise):
                    kept = load(noise, noise_at + offset, LANES)
                    values, slope = values * kept, slope * kept
                store(units, at + offset, values)
                store(slopes, at + offset, slope)
            units[np.uint64(at + size)] = 1


@kernel
def score_rows(
    plan: Indices,
    weights: Array,
    activation: int,
    table: Array,
    n_embedded: int,
    values: Array,
    width: int,
    columns: Array,
    starts: Indices,
    order: Indices,
    units: Array,
    slopes: Array,
    no_noise: Array,
    no_noise_starts: Array,
    output_map: Matrix,
    scores: Matrix,
) -> None:
    """Score the rows. The tuples come apart, because Numba is slow to take them from Python."""
    net = Net(plan, weights, activation, table, n_embedded)
    rows = Rows(values, width, columns, starts)
    outputs = units_of(plan, units, len(plan) - 1, ZERO)
    for first in range(0, len(scores), BLOCK_ROWS):
        count = min(BLOCK_ROWS, len(scores) - first)
        forward(net, rows, order, (first, count, ZERO), units, slopes, no_noise, no_noise_starts)
        for index in range(count):
            for output in range(scores.shape[1]):
                value = units[np.uint64(outputs.start + index * outputs.stride + output)]
                scores[first + index, output] = (
                    output_map[0, output] + output_map[1, output] * value
                )


@kernel
def locate(design: Matrix, order: Indices, knots: Matrix, positions: Array) -> None:
    """Reorder the columns, and turn the first ones into positions among their knots."""
    n_embedded, n_knots = knots.shape
    for row in range(len(design)):
        for place in range(len(order)):
            value = design[row, np.uint64(order[place])]
            if place < n_embedded:
                below, left = np.uint64(0), np.uint64(n_knots - 1)
                while left > np.uint64(1):
                    half = left >> np.uint64(1)
                    below += half * np.uint64(knots[place, below + half] <= value)
                    left -= half
                low, high = knots[place, below], knots[place, below + np.uint64(1)]
                beyond = (value - low) / (high - low) if low < value < high else value >= high
                value = np.int64(below) + beyond
            positions[np.uint64(row * len(order) + place)] = value
