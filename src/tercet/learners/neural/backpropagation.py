"""Training steps in one kernel: forward, loss, backward, and the optimizer's update.

A step has two phases, which a team of threads shares. The first is split by the batch's rows, and
ends with each unit's error. The second is split by rows of weights, and each of those sums over
the whole batch in order. So no sum is ever split, and the number of threads changes nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.core.simd import absolute, lane, load, multiply_add, select, splat, store
from tercet.core.team import DISMISSED, Board, claim, finish, next_ticket, post, wait_until_finished
from tercet.optimizers.updates import LANES, Descent, Rule, descend
from tercet.representations.matrix_product import ONE, OVERWRITE, TILE_ROWS, ZERO, Block, multiply
from tercet.representations.network_kernels import (
    BLOCK_ROWS,
    EMBEDDING_WIDTH,
    SIZE,
    UNITS_STRIDE,
    Net,
    Rows,
    add_multiple,
    exp_of_negative,
    forward,
    knot_below,
    units_of,
    weights_of,
)

# What the first phase does: all with a built-in loss, or one half around a loss in Python.
SQUARED, LOGISTIC, SOFTMAX, ONLY_FORWARD, ONLY_BACKWARD = range(5)
WEIGHT_BLOCK_ROWS = 24
# Scales that learn fast soon mute the columns that do not matter.
_SCALE_PACE = 10
# The average reaches back over about a twelfth of the steps so far.
_AVERAGE_DECAY = 12


class Examples(NamedTuple):
    rows: Rows
    targets: Array  # (rows, outputs) float32, or one column of classes under SOFTMAX
    weights: Array  # float32, with a mean of 1


class Work(NamedTuple):
    units: Array
    errors: Array  # laid out as the units are: first their slopes, then the loss's derivatives
    transposed: Array  # the weights without biases, a row for each unit that they lead into
    transposed_at: Indices
    noise: Array
    losses: Vector  # summed over the steps, for each slot of a batch
    penalties: Array  # likewise, for each layer and block of weights
    average: Array  # of the parameters over the recent steps, unless it is empty
    gradient_sum: Vector  # if not empty, steps add their gradients here and update nothing


class Curves(NamedTuple):
    """The embedding's table is start * (1 + scales) + basis @ coefficients.

    The coefficients, and then the one row of scales, follow the weights among the parameters.
    """

    start: Array
    basis: Array  # flat (knots, n_functions)
    n_functions: int
    at: int
    table_gradient: Array
    pace: float  # of the coefficients, as a multiple of the learning rate


class Steps(NamedTuple):
    """Step s takes the rows order[bounds[s] : bounds[s + 1]], at the learning rate rates[s]."""

    order: Indices
    bounds: Indices
    rates: Vector
    noise_starts: Array
    n_done: int
    mode: int
    rule: Rule
    alpha: float  # the L2 penalty on a batch's summed loss; the next two are on its mean
    l2: float
    l1: float


@inlined
def _output_errors(
    mode: int, examples: Examples, row: int, work: Work, at: int, size: int, scale: float
) -> float:
    """Write the loss's derivatives for one row, times `scale`, and return the loss."""
    units, errors, loss = work.units, work.errors, 0.0
    if mode == SOFTMAX:
        highest, normalizer = units[at], 0.0
        for output in range(at, at + size):
            highest = max(highest, units[np.uint64(output)])
        own = at + int(examples.targets[row, 0])
        loss = float(highest - units[own])
        for output in range(at, at + size, LANES):
            store(units, output, exp_of_negative(load(units, output, LANES) - highest))
        for output in range(at, at + size):
            normalizer += units[np.uint64(output)]
        factor = np.float32(scale / normalizer)
        for output in range(at, at + size):
            errors[np.uint64(output)] = units[np.uint64(output)] * factor
        errors[own] -= scale
        return loss + math.log(normalizer)
    for output in range(size):
        score, target = np.float64(units[at + output]), examples.targets[row, output]
        if mode == SQUARED:
            error = score - target
            loss += error * error / 2
        else:
            odds = math.exp(max(-abs(score), -40.0))
            error = (1.0 if score > 0 else odds) / (1 + odds) - target
            loss += math.log(1 + odds) + max(score, 0.0) - target * score
        errors[at + output] = error * scale
    return loss


@subkernel
def _find_errors(
    net: Net, examples: Examples, work: Work, steps: Steps, step: int, member: int, n_members: int
) -> None:
    plan, last, first = net.plan, len(net.plan) - 1, steps.bounds[step]
    n_rows = steps.bounds[step + 1] - first
    n_tiles = (n_rows + TILE_ROWS - 1) // TILE_ROWS
    end = min(n_rows, n_tiles * (member + 1) // n_members * TILE_ROWS)
    scale = 1.0 if len(work.gradient_sum) else 1 / n_rows
    for slot in range(n_tiles * member // n_members * TILE_ROWS, end, BLOCK_ROWS):
        count = min(BLOCK_ROWS, end - slot)
        if steps.mode != ONLY_BACKWARD:
            span, rows, starts = (first + slot, count, slot), examples.rows, steps.noise_starts
            forward(net, rows, steps.order, span, work.units, work.errors, work.noise, starts)
        if steps.mode == ONLY_FORWARD:
            continue
        for index in range(slot, slot + count if steps.mode != ONLY_BACKWARD else slot):
            row, at = steps.order[first + index], units_of(plan, work.units, last, index).start
            weight, size = examples.weights[row], plan[last, SIZE]
            loss = _output_errors(steps.mode, examples, row, work, at, size, weight * scale)
            work.losses[index] += weight * loss
        for layer in range(last, 0 if net.n_embedded else 1, -1):
            size = plan[layer - 1, SIZE] if layer > 1 else net.n_embedded * EMBEDDING_WIDTH
            weights = Block(
                work.transposed, work.transposed_at[layer], plan[layer - 1, UNITS_STRIDE]
            )
            above = units_of(plan, work.errors, layer, slot)
            below = units_of(plan, work.errors, layer - 1, slot)
            multiply(above, ONE, weights, below, (count, plan[layer, SIZE], size), layer > 1)


@inlined
def _sparse_gradient(
    net: Net, rows: Rows, work: Work, gradient: Array, steps: Steps, step: int, low: int, high: int
) -> None:
    """Sum the gradient of the first layer's rows of weights from `low` to `high`."""
    plan, first = net.plan, steps.bounds[step]
    size, biases = plan[1, SIZE], weights_of(plan, gradient, 1, plan[0, SIZE])
    for slot in range(steps.bounds[step + 1] - first):
        row, errors_at = steps.order[first + slot], units_of(plan, work.errors, 1, slot).start
        for entry in range(rows.starts[row], rows.starts[row + 1]):
            column = ZERO + rows.columns[entry]
            if low <= column < high:
                at = weights_of(plan, gradient, 1, column).start
                add_multiple(work.errors, errors_at, rows.values[entry], gradient, at, size)
        if low <= plan[0, SIZE] < high:
            add_multiple(work.errors, errors_at, 1.0, gradient, biases.start, size)


@inlined
def _add_penalty(descent: Descent, start: int, stop: int, l2: float, l1: float) -> float:
    """Add the penalties' gradient on some weights, and return their value."""
    values = zeros = splat(np.float32(0), LANES)
    for at in range(start, stop, LANES):
        weights = load(descent.parameters, at, LANES)
        pull = select(weights > 0.0, zeros + l1, select(weights < 0.0, zeros - l1, zeros))
        gradient = multiply_add(weights, l2, load(descent.gradient, at, LANES) + pull)
        store(descent.gradient, at, gradient)
        sizes = absolute(weights)
        values = multiply_add(sizes, multiply_add(sizes, l2 / 2, l1), values)
    total = 0.0
    for index in range(LANES):
        total += lane(values, index)
    return total


@inlined
def _add_to_sum(work: Work, gradient: Array, start: int, stop: int) -> None:
    for at in range(start, stop):
        work.gradient_sum[np.uint64(at)] += gradient[np.uint64(at)]


@inlined
def _average(work: Work, parameters: Array, start: int, stop: int, step: int) -> None:
    """Polynomial-decay averaging (Shamir and Zhang, 2013): its reach grows with the steps taken."""
    share = (_AVERAGE_DECAY + 1) / (_AVERAGE_DECAY + step)
    for at in range(start, stop if len(work.average) else start, LANES):
        old = load(work.average, at, LANES)
        store(work.average, at, multiply_add(load(parameters, at, LANES) - old, share, old))


@inlined
def _transpose(net: Net, work: Work, layer: int, low: int, high: int) -> None:
    plan = net.plan
    n_inputs = plan[layer - 1, SIZE] if layer > 1 else net.n_embedded * EMBEDDING_WIDTH
    weights, stride = weights_of(plan, net.weights, layer, low), plan[layer - 1, UNITS_STRIDE]
    for unit in range(plan[layer, SIZE] if low < n_inputs else 0):
        into, source = work.transposed_at[layer] + unit * stride, weights.start + unit
        for row in range(low, min(high, n_inputs)):
            work.transposed[np.uint64(into + row)] = net.weights[np.uint64(source)]
            source += weights.stride


@subkernel
def _update_weights(
    net: Net,
    rows: Rows,
    work: Work,
    descent: Descent,
    steps: Steps,
    step: int,
    member: int,
    n_members: int,
) -> None:
    plan, gradient = net.plan, descent.gradient
    n_rows, rate = steps.bounds[step + 1] - steps.bounds[step], steps.rates[step]
    l2, number = steps.alpha / n_rows + steps.l2, steps.n_done + step + 1
    for layer in range(1, len(plan)):
        n_inputs, is_sparse = plan[layer - 1, SIZE], layer == 1 and rows.width == 0
        n_blocks = n_inputs // WEIGHT_BLOCK_ROWS + 1
        turn = (member + layer) % n_members  # the odd block must not always fall to one member
        first, last = n_blocks * turn // n_members, n_blocks * (turn + 1) // n_members
        if is_sparse:
            low, high = first * WEIGHT_BLOCK_ROWS, last * WEIGHT_BLOCK_ROWS
            _sparse_gradient(net, rows, work, gradient, steps, step, low, high)
        for block in range(first, last):
            low = block * WEIGHT_BLOCK_ROWS
            high = min(low + WEIGHT_BLOCK_ROWS, n_inputs + 1)
            into = weights_of(plan, gradient, layer, low)
            start, stop = into.start, into.start + (high - low) * into.stride
            if not is_sparse:
                inputs = units_of(plan, work.units, layer - 1, ZERO)
                columns = Block(work.units, inputs.start + low, ONE)
                errors = units_of(plan, work.errors, layer, ZERO)
                shape = high - low, n_rows, plan[layer, SIZE]
                multiply(columns, inputs.stride, errors, into, shape, OVERWRITE)
            if len(work.gradient_sum):
                _add_to_sum(work, gradient, start, stop)
            else:
                biases = stop - into.stride if high > n_inputs else stop
                if l2 or steps.l1:
                    penalty = _add_penalty(descent, start, biases, l2, steps.l1)
                    work.penalties[layer, block] += n_rows * penalty
                descend(steps.rule, descent, start, biases, rate, steps.rule.weight_decay, number)
                if biases < stop:
                    descend(steps.rule, descent, biases, stop, rate, 0.0, number)
                _transpose(net, work, layer, low, high)
                _average(work, descent.parameters, start, stop, number)
            for at in range(start, stop if is_sparse else start):
                gradient[np.uint64(at)] = 0


@subkernel
def _draw_curves(net: Net, curves: Curves) -> None:
    n_knots, stride = net.table.shape
    basis = Block(curves.basis, ZERO, curves.n_functions)
    coefficients = Block(net.weights, curves.at, stride)
    shape = n_knots, curves.n_functions, stride
    drawn = Block(curves.table_gradient, ZERO, stride)
    multiply(basis, ONE, coefficients, drawn, shape, OVERWRITE)
    for column in range(0, stride, LANES):
        scales = load(net.weights, curves.at + curves.n_functions * stride + column, LANES) + 1.0
        for at in range(column, n_knots * stride, stride):
            start = load(curves.start, at, LANES)
            store(net.table, at, multiply_add(start, scales, load(drawn.values, at, LANES)))
            store(curves.table_gradient, at, splat(np.float32(0), LANES))


@subkernel
def _update_curves(
    net: Net, rows: Rows, work: Work, descent: Descent, curves: Curves, steps: Steps, step: int
) -> None:
    (n_knots, stride), first = net.table.shape, steps.bounds[step]
    sums = curves.table_gradient
    for slot in range(steps.bounds[step + 1] - first):
        start = steps.order[first + slot] * rows.width
        errors_at = units_of(net.plan, work.errors, ZERO, slot).start
        for column in range(net.n_embedded):
            low, beyond = knot_below(net.table, rows.values[np.uint64(start + column)], column)
            errors = load(work.errors, errors_at + column * EMBEDDING_WIDTH, EMBEDDING_WIDTH)
            store(sums, low, multiply_add(errors, 1 - beyond, load(sums, low, EMBEDDING_WIDTH)))
            high = low + stride
            store(sums, high, multiply_add(errors, beyond, load(sums, high, EMBEDDING_WIDTH)))
    functions = Block(curves.basis, ZERO, ONE)
    into, shape = Block(descent.gradient, curves.at, stride), (curves.n_functions, n_knots, stride)
    multiply(functions, curves.n_functions, Block(sums, ZERO, stride), into, shape, OVERWRITE)
    scales_at = curves.at + curves.n_functions * stride
    for column in range(0, stride, LANES):
        total = splat(np.float32(0), LANES)
        for at in range(column, n_knots * stride, stride):
            total = multiply_add(load(sums, at, LANES), load(curves.start, at, LANES), total)
        store(descent.gradient, scales_at + column, total)
    rule, rate, number = steps.rule, steps.rates[step], steps.n_done + step + 1
    if len(work.gradient_sum):
        _add_to_sum(work, descent.gradient, curves.at, scales_at + stride)
    else:
        descend(rule, descent, curves.at, scales_at, rate * curves.pace, rule.weight_decay, number)
        descend(rule, descent, scales_at, scales_at + stride, rate * _SCALE_PACE, 0.0, number)
        _average(work, descent.parameters, curves.at, scales_at + stride, number)
    _draw_curves(net, curves)


@kernel
def take_steps(
    board: Board,
    member: int,
    net: Net,
    examples: Examples,
    work: Work,
    descent: Descent,
    curves: Curves,
    steps: Steps,
) -> None:
    """Take part in some steps. Odd tickets are first phases, and even ones second phases.

    With no steps to take, this brings the transposed weights and the embedding's table up to date.
    """
    n_members, ticket = len(board), 0
    if not len(steps.rates):
        for layer in range(1, len(net.plan)):
            for low in range(0, net.plan[layer - 1, SIZE], WEIGHT_BLOCK_ROWS):
                _transpose(net, work, layer, low, low + WEIGHT_BLOCK_ROWS)
        _draw_curves(net, curves)
        return
    while ticket < (1 if steps.mode == ONLY_FORWARD else 2 * len(steps.rates)):
        ticket = next_ticket(board, ticket) if member else post(board)
        if ticket == DISMISSED:
            return
        step = (ticket - 1) // 2
        for share in range(member, member + 1 if member else n_members):
            if share and not claim(board, share, ticket):
                continue
            if ticket % 2:
                _find_errors(net, examples, work, steps, step, share, n_members)
            else:
                _update_weights(net, examples.rows, work, descent, steps, step, share, n_members)
                if net.n_embedded and share == 0:
                    _update_curves(net, examples.rows, work, descent, curves, steps, step)
            if share:
                finish(board, share, ticket)
        if not member:
            wait_until_finished(board, ticket)
