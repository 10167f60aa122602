"""A loss on the training rows. The commonest have a fused twin that runs on 32 rows at once."""

import math
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import ParameterError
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
from tercet.objectives import Huber, KLDivergence, LogLoss, SquaredError, SquaredHinge
from tercet.objectives.base import Loss
from tercet.objectives.links import invert_link

GROUP = 32
GIVEN, SQUARED_ERROR, LOG_LOSS, SQUARED_HINGE, QUADRATIC = range(5)
_FUSED = {SquaredError: SQUARED_ERROR, LogLoss: LOG_LOSS, SquaredHinge: SQUARED_HINGE}
NOTHING = np.empty((0, 0))
# The share that an outlier gets of the weight that reweighted least squares would give it.
_OUTLIER_CURVATURE = 0.05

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


def padded(values: Vector) -> Vector:
    longer = np.empty(-(-len(values) // GROUP) * GROUP)
    longer[: len(values)], longer[len(values) :] = values, 0.0
    return longer


class RowLoss:
    """The sum over rows of weight * loss(y, scores). The weights are `padded`."""

    def __init__(self, loss: Loss, y: Array, weights: Vector, n_outputs: int) -> None:
        self.loss, self.y = loss, y
        kind = _FUSED.get(type(loss), GIVEN)
        self.is_softmax = n_outputs > 1 and type(loss) in (LogLoss, KLDivergence)
        # A NumPy loss leaves its scores here, since few optimizers will ask for its curvature.
        bends = weights[None] if kind == SQUARED_ERROR else np.zeros((n_outputs, len(weights)))
        self.fused = Fused(kind, padded(y) if kind else weights, weights, bends)

    def derive(self, scores: Matrix, shard: slice) -> float:
        """Turn scores (outputs, rows) into their weighted gradients, and return the summed loss."""
        if self.fused.kind:
            return derive(self.fused, scores, shard.start, shard.stop)
        y, weights = self.y[shard], self.fused.weights[shard]
        own = scores[:, : len(y)]
        self.fused.bends[:, shard] = own
        given = own[0] if len(own) == 1 else own.T
        values, gradients = self.loss.value(y, given), self.loss.gradient(y, given)
        if np.shape(values) != weights.shape or np.shape(gradients) != given.shape:
            raise ParameterError(
                f"For scores of shape {given.shape}, {self.loss!r} must give a value for each row "
                f"and a gradient for each score, not shapes {np.shape(values)} and "
                f"{np.shape(gradients)}."
            )
        total = float(weights @ values)
        own[:], scores[:, len(y) :] = gradients.T * weights, 0.0
        return total

    def quadratic(self) -> "RowLoss":
        """Return half of s' H s, for the Hessian at the scores that were last derived."""
        kind, _, weights, bends = self.fused
        if kind == GIVEN:
            n_rows, loss = len(self.y), self.loss
            scores, bends = bends[:, :n_rows].T, np.zeros_like(bends)
            if self.is_softmax:
                bends[:, :n_rows] = invert_link("logit", scores).T
            else:
                hessian: Any = getattr(loss, "hessian", lambda y, score: np.ones_like(score))
                found = hessian(self.y, scores[:, 0] if len(bends) == 1 else scores)
                if isinstance(loss, Huber):  # a column that only outliers have would be flat
                    distances = np.maximum(np.abs(scores[:, 0] - self.y), loss.delta)
                    found = np.maximum(found, _OUTLIER_CURVATURE * loss.delta / distances)
                bends[:, :n_rows] = np.maximum(found.T, 0) * weights[:n_rows]
        twin = object.__new__(RowLoss)
        twin.is_softmax = self.is_softmax
        twin.fused = Fused(QUADRATIC, weights[: len(weights) * self.is_softmax], weights, bends)
        return twin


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
