"""A linear model's loop: score a row, then take one step on its gradient.

Dense columns are standardized by their running moments, and sparse ones are measured by their
largest value so far (Ross, Mineiro and Langford, 2013). The parameters are the standardized
coefficients (outputs, width), among which is the intercept, and then the sparse ones (columns,
outputs) in their own units.
"""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import inlined, int64, kernel, subkernel
from tercet.core.lane_math import maximum, minimum, total
from tercet.core.simd import load, select, splat, square_root, store
from tercet.learners.online.moments import add_values
from tercet.optimizers.updates import Descent, Rule, descend
from tercet.representations.bayes_tree import LANES, numbers_at
from tercet.representations.hyperplane_kernels import Compressed, entries_of

# Around any other loss, Python calls the kernel twice a row: to score it, and then to step.
SQUARED_ERROR, LOG_LOSS, HINGE, SQUARED_HINGE, ONLY_SCORE, ONLY_STEP = range(6)
# The rows of `columns`, of `outputs` and of `work`.
WEIGHT, MEAN, SQUARES, INVERSE_SCALE, CONSTANT, IS_READ = range(6)
GRADIENT_SQUARES, UNEXPLAINED = 3, 4
_STANDARDIZED, _RATES, GRADIENTS = range(1, 4)  # after the row's values
# Old gradients fade, so that steps stop shrinking and a long stream can still be followed.
_MEMORY = 1 - 1 / 30_000


class StepRules(NamedTuple):
    loss: int
    has_intercept: bool
    follows_target: bool  # whether scores are in the target's unit
    is_adaptive: bool  # AdaGrad, or else `rule`
    rate: float
    l1: float
    l2: float
    reach: float  # standardized values are clipped here
    head_start: float  # the weight of the rows of an earlier batch fit


class PlaneArrays(NamedTuple):
    places: Indices  # of the dense columns in a row, padded as `columns` is
    columns: Matrix
    outputs: Matrix
    sizes: Vector
    descent: Descent
    n_steps: Indices


@inlined
def _score(
    rules: StepRules,
    plane: PlaneArrays,
    sparse: Compressed,
    row: int,
    work: Matrix,
    scores: Matrix,
    to: int,
) -> None:
    columns, parameters = plane.columns, plane.descent.parameters
    width, n_outputs, step = columns.shape[1], plane.outputs.shape[1], work.shape[1]
    for at in range(0, width, LANES):
        values = load(work, at, LANES)
        center = load(columns, MEAN * width + at, LANES) * np.float64(rules.has_intercept)
        scaled = (values - center) * load(columns, INVERSE_SCALE * width + at, LANES)
        scaled = select(values == values, maximum(minimum(scaled, rules.reach), -rules.reach), 0.0)
        store(work, _STANDARDIZED * step + at, scaled + load(columns, CONSTANT * width + at, LANES))
    for output in range(n_outputs):
        sums = splat(0.0, LANES)
        for at in range(0, width, LANES):
            slopes = load(parameters, output * width + at, LANES)
            sums += slopes * load(work, _STANDARDIZED * step + at, LANES)
        score = total(sums)
        if rules.follows_target and rules.has_intercept:
            score += plane.outputs[MEAN, np.uint64(output)]
        for entry in entries_of(sparse, row):
            score += parameters[_place(plane, sparse, entry, output)] * sparse.values[entry]
        scores[np.uint64(to), np.uint64(output)] = score


@inlined
def _place(plane: PlaneArrays, sparse: Compressed, entry: int, output: int) -> np.uint64:
    column = plane.columns.shape[1] + np.int64(sparse.indices[entry])
    return np.uint64(column * plane.outputs.shape[1] + output)


@inlined
def _measure(
    rules: StepRules,
    plane: PlaneArrays,
    y: Matrix,
    scores: Matrix,
    row: int,
    weight: float,
    work: Matrix,
) -> None:
    width, outputs = plane.columns.shape[1], plane.outputs
    for at in range(0, width, LANES):
        means, variances = add_values(plane.columns, at, width, load(work, at, LANES), weight)
        if not rules.has_intercept:
            variances += means * means
        inverse = select(variances > 0.0, 1.0 / square_root(variances), 0.0)
        store(plane.columns, INVERSE_SCALE * width + at, inverse)
    for output in range(np.uint64(outputs.shape[1])):
        before = outputs[WEIGHT, output]
        outputs[WEIGHT, output] += weight
        if rules.follows_target:
            deviation = y[row, output] - outputs[MEAN, output]
            move = deviation * (weight / outputs[WEIGHT, output])
            outputs[MEAN, output] += move
            outputs[SQUARES, output] += deviation * move * before
            error, unit = abs(scores[row, output] - y[row, output]), _unit(rules, plane, output)
            share = error / unit if error < unit else 1.0
            outputs[UNEXPLAINED, output] += (share - outputs[UNEXPLAINED, output]) * (
                weight / (before + weight)
            )


@inlined
def _derive(loss: int, y: Matrix, row: int, n_outputs: int, work: Matrix) -> None:
    """Turn the scores in `work` into the loss's gradients."""
    whole, highest, is_softmax = 0.0, -np.inf, loss == LOG_LOSS and n_outputs > 1
    for output in range(np.uint64(n_outputs * is_softmax)):
        highest = max(highest, work[GRADIENTS, output])
    for output in range(np.uint64(n_outputs * is_softmax)):
        work[GRADIENTS, output] = math.exp(max(work[GRADIENTS, output] - highest, -100.0))
        whole += work[GRADIENTS, output]
    for output in range(np.uint64(n_outputs)):
        score = work[GRADIENTS, output]
        flag = y[row, 0] if n_outputs == 1 else np.float64(y[row, 0] == output)
        if loss == SQUARED_ERROR:
            gradient = score - y[row, output]
        elif loss == LOG_LOSS:
            gradient = (score / whole if is_softmax else 1 / (1 + math.exp(-score))) - flag
        else:
            shortfall = max(1 - (2 * flag - 1) * score, 0.0)
            gradient = (1 - 2 * flag) * (
                np.float64(shortfall > 0) if loss == HINGE else 2 * shortfall
            )
        work[GRADIENTS, output] = gradient


@inlined
def _unit(rules: StepRules, plane: PlaneArrays, output: int) -> float:
    """Return the size of a large change in a score."""
    if not rules.follows_target:
        return 1.0
    at, outputs = np.uint64(output), plane.outputs
    offset = 0.0 if rules.has_intercept else outputs[MEAN, at]
    return math.sqrt(outputs[SQUARES, at] / outputs[WEIGHT, at] + offset * offset)


@inlined
def _adaptive_step(
    rules: StepRules,
    plane: PlaneArrays,
    sparse: Compressed,
    row: int,
    output: int,
    weight: float,
    work: Matrix,
) -> None:
    """AdaGrad (Duchi, Hazan and Singer, 2011), damped so that no row moves its score by a unit."""
    parameters, _, last_steps, histories = plane.descent
    width, step, own = plane.columns.shape[1], work.shape[1], np.uint64(output)
    gradient, unit = weight * work[GRADIENTS, own], _unit(rules, plane, output)
    plane.outputs[GRADIENT_SQUARES, own] += gradient * gradient
    # With a usual row's share to begin with, a rare column takes no full step on a tiny gradient.
    usual = plane.outputs[GRADIENT_SQUARES, own] * (1 + rules.head_start) / plane.n_steps[0]
    if not usual > 0:
        return
    effects = splat(0.0, LANES)
    for at in range(0, width, LANES):
        scaled = load(work, _STANDARDIZED * step + at, LANES)
        history = load(histories, output * width + at, LANES) * _MEMORY
        history += scaled * scaled * gradient**2
        rates = rules.rate / square_root(history + usual)
        store(histories, output * width + at, history)
        store(work, _RATES * step + at, rates)
        effects += rates * scaled * scaled
    # A rare column has few rows in which to undo a step, so its steps shrink with the errors.
    effect, sparse_rate = total(effects), rules.rate * plane.outputs[UNEXPLAINED, own]
    for entry in entries_of(sparse, row):
        if sparse.values[entry] != 0:
            column, place = sparse.indices[entry], _place(plane, sparse, entry, output)
            plane.sizes[column] = max(plane.sizes[column], abs(sparse.values[entry]))
            square = (sparse.values[entry] / plane.sizes[column]) ** 2
            histories[place] = histories[place] * _MEMORY + square * gradient**2
            effect += square * sparse_rate / math.sqrt(histories[place] + usual)
    push, is_penalized = unit * gradient / (1 + abs(gradient) * effect), rules.l1 + rules.l2 > 0
    for at in range(0, width, LANES):
        rates = load(work, _RATES * step + at, LANES)
        slopes = load(parameters, output * width + at, LANES)
        slopes -= rates * push * load(work, _STANDARDIZED * step + at, LANES)
        if is_penalized:  # a proximal step, with the penalty in each column's own unit
            inverse = load(plane.columns, INVERSE_SCALE * width + at, LANES)
            rates *= inverse * (unit * weight)
            slopes -= maximum(minimum(slopes, rates * rules.l1), rates * -rules.l1)
            slopes /= rates * inverse * rules.l2 + 1.0
        store(parameters, output * width + at, slopes)
    for entry in entries_of(sparse, row):
        if sparse.values[entry] != 0:
            column, place = sparse.indices[entry], _place(plane, sparse, entry, output)
            rate = sparse_rate / (math.sqrt(histories[place] + usual) * plane.sizes[column] ** 2)
            slope = parameters[place] - rate * push * sparse.values[entry]
            if is_penalized:  # for all the rows since the column last had a value
                rate *= unit * (plane.outputs[WEIGHT, own] - last_steps[place])
                slope -= max(min(slope, rate * rules.l1), -rate * rules.l1)
                slope /= 1 + rate * rules.l2
                last_steps[place] = plane.outputs[WEIGHT, own]
            parameters[place] = slope


@subkernel
def _ruled_step(
    rules: StepRules,
    rule: Rule,
    plane: PlaneArrays,
    sparse: Compressed,
    row: int,
    weight: float,
    work: Matrix,
) -> None:
    parameters, gradients = plane.descent.parameters, plane.descent.gradient
    width, n_outputs, unit = plane.columns.shape[1], plane.outputs.shape[1], 0.0
    for place in range(len(parameters)):
        inverse = plane.columns[INVERSE_SCALE, place % width] if place < n_outputs * width else 1.0
        slope = parameters[place] * inverse
        gradients[place] = weight * inverse * (rules.l1 * np.sign(slope) + rules.l2 * slope)
    for output in range(n_outputs):
        gradient = weight * work[GRADIENTS, output]
        unit += _unit(rules, plane, output) / n_outputs
        for at in range(width):
            gradients[output * width + at] += gradient * work[_STANDARDIZED, at]
        for entry in entries_of(sparse, row):
            gradients[_place(plane, sparse, entry, output)] += gradient * sparse.values[entry]
    rate = rules.rate * (unit if rule.is_adam else 1.0)  # Adam's steps have no unit of their own
    decay = rule.weight_decay * rules.rate / rate if rate else 0.0
    descend(rule, plane.descent, int64(0), len(parameters), rate, decay, plane.n_steps[0])


@kernel
def step_through(
    rules: StepRules,
    rule: Rule,
    plane: PlaneArrays,
    rows: Matrix,
    sparse: Compressed,
    y: Matrix,
    weights: Vector,
    start: int,
    stop: int,
    work: Matrix,
    scores: Matrix,
) -> None:
    """Write each row's scores, then learn from it."""
    n_outputs = plane.outputs.shape[1]
    for row in range(start, stop):
        own = np.uint64(row)
        if rules.loss != ONLY_STEP:
            for at in range(0, len(plane.places) * (rows.shape[1] > 0), LANES):
                values = numbers_at(rows, row, plane.places, at)
                is_read = load(plane.columns, IS_READ * len(plane.places) + at, LANES) > 0.0
                store(work, at, select(is_read, values, np.nan))
            _score(rules, plane, sparse, row, work, scores, row)
            if weights[own] <= 0:
                continue
            # In the scales that take this row in, none of its values is wild.
            _measure(rules, plane, y, scores, row, weights[own], work)
            _score(rules, plane, sparse, row, work, work, int64(GRADIENTS))
            if rules.loss == ONLY_SCORE:
                continue
            _derive(rules.loss, y, row, n_outputs, work)
        plane.n_steps[0] += 1
        if not rules.is_adaptive:
            _ruled_step(rules, rule, plane, sparse, row, weights[own], work)
            continue
        for output in range(n_outputs):
            _adaptive_step(rules, plane, sparse, row, output, weights[own], work)
