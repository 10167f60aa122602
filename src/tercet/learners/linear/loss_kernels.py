"""The commonest losses, fused: values, gradients and curvatures of 32 rows at once."""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import exp_of_negative, maximum, to_float
from tercet.core.simd import (
    Lanes,
    absolute,
    lane,
    load,
    multiply_add,
    reinterpret,
    select,
    splat,
    store,
)

GROUP = 32
GIVEN, SQUARED_ERROR, LOG_LOSS, SQUARED_HINGE, QUADRATIC = range(5)

_ATANH_SERIES = tuple(2 / power for power in range(31, 0, -2))
_ONE_BITS, _FRACTION_BITS = np.float64(1).view(np.uint64), np.uint64(2**52 - 1)


class Fused(NamedTuple):
    """What `derive` reads. The arrays run on with zeros to a whole number of groups of rows.

    `bends` is (outputs, rows): each score's weighted second derivative or, under a softmax, its
    probability. A loss writes it, and QUADRATIC reads it to multiply by that Hessian.
    """

    kind: int
    y: Vector
    weights: Vector
    bends: Matrix


@inlined
def _log_of_one_plus(values: Lanes) -> Lanes:
    """Return log(1 + x) for x in [0, 1], as 2 atanh(x / (2 + x))."""
    ratio = values / (values + 2.0)
    square, series = ratio * ratio, splat(0.0, GROUP)
    for coefficient in _ATANH_SERIES:
        series = multiply_add(series, square, coefficient)
    return series * ratio


@kernel
def derive(loss: Fused, scores: Matrix, start: int, stop: int) -> float:
    """Turn scores[output, row - start] into weighted gradients, and return the summed loss."""
    n_outputs, step, bend_step = len(scores), scores.shape[1], loss.bends.shape[1]
    totals = splat(0.0, GROUP)
    for row in range(start, stop, GROUP):
        at, weight = row - start, load(loss.weights, row, GROUP)
        if loss.kind == QUADRATIC:
            mean, is_softmax = splat(0.0, GROUP), len(loss.y) > 0
            for output in range(n_outputs if is_softmax else 0):
                probability = load(loss.bends, output * bend_step + row, GROUP)
                mean += probability * load(scores, output * step + at, GROUP)
            for output in range(n_outputs):
                bend = load(loss.bends, output * bend_step + row, GROUP)
                bend = bend * weight if is_softmax else bend
                move = load(scores, output * step + at, GROUP) - mean
                store(scores, output * step + at, bend * move)
            continue
        y, score = load(loss.y, row, GROUP), load(scores, at, GROUP)
        if loss.kind == SQUARED_ERROR:
            totals += weight * (score - y) * (score - y) * 0.5
            store(scores, at, weight * (score - y))
        elif loss.kind == SQUARED_HINGE:
            sign = y * 2.0 - 1.0
            shortfall = maximum(1.0 - sign * score, 0.0)
            totals += weight * shortfall * shortfall
            store(scores, at, weight * sign * shortfall * -2.0)
            store(loss.bends, row, select(shortfall > 0.0, weight * 2.0, 0.0))
        elif n_outputs == 1:
            sign = y * 2.0 - 1.0
            margin = sign * score
            odds = exp_of_negative(0.0 - absolute(margin))
            likelier = 1.0 / (odds + 1.0)
            totals += weight * (_log_of_one_plus(odds) + select(margin > 0.0, 0.0, 0.0 - margin))
            store(scores, at, weight * sign * likelier * select(margin > 0.0, 0.0 - odds, -1.0))
            store(loss.bends, row, weight * odds * likelier * likelier)
        else:
            highest, own, normalizer = score, score, splat(0.0, GROUP)
            for output in range(1, n_outputs):
                score = load(scores, output * step + at, GROUP)
                highest, own = maximum(highest, score), select(y == float(output), score, own)
            for output in range(n_outputs):
                # The floor keeps the products of small probabilities from turning subnormal.
                shifted = maximum(load(scores, output * step + at, GROUP) - highest, -100.0)
                odds = exp_of_negative(shifted)
                normalizer += odds
                store(scores, output * step + at, odds)
            bits = reinterpret(normalizer, np.uint64)
            fraction = reinterpret(bits & _FRACTION_BITS | _ONE_BITS, np.float64) - 1.0
            exponent = to_float(bits >> 52) - 1023.0
            totals += weight * (
                _log_of_one_plus(fraction) + exponent * math.log(2) + (highest - own)
            )
            inverse = 1.0 / normalizer
            for output in range(n_outputs):
                probability = load(scores, output * step + at, GROUP) * inverse
                store(loss.bends, output * bend_step + row, probability)
                excess = select(y == float(output), probability - 1.0, probability)
                store(scores, output * step + at, weight * excess)
    total = 0.0
    for index in range(GROUP):
        total += lane(totals, index)
    return total
