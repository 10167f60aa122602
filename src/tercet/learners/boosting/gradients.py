"""The passes over a shard of rows that begin and end a tree."""

from typing import Any

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.kernel import inlined, subkernel
from tercet.core.lane_math import (
    exp_of_negative,
    largest,
    maximum,
    round_to_integer,
    to_float,
    total,
)
from tercet.core.random import random_bits
from tercet.core.simd import (
    Lanes,
    absolute,
    bits_to_mask,
    convert,
    count_ones,
    floor,
    lane,
    load,
    mask_to_bits,
    select,
    splat,
    store,
)
from tercet.learners.boosting.binning import WORD_ROWS
from tercet.learners.boosting.fixed_point import pack
from tercet.learners.boosting.state import (
    CHUNK_ROWS,
    LANE_NUMBERS,
    LOG_LOSS,
    SQUARED_ERROR,
    Rows,
    Settings,
)


@inlined
def tree_seed(settings: Settings, tree: int) -> np.uint64:
    """Return the seed of a tree's rounding and columns, apart from that which drew its rows."""
    return np.uint64(random_bits(random_bits(settings.seed, np.uint64(tree)), np.uint64(2**63)))


@subkernel
def derive(
    rows: Rows, settings: Settings, magnitudes: Array, tree: int, start: int, stop: int
) -> None:
    """Begin a round: draw its rows, find the derivatives, and measure them for the scales."""
    seed = random_bits(settings.seed, np.uint64(tree))
    for first in range(start, stop, CHUNK_ROWS):
        last = min(first + CHUNK_ROWS, stop)
        _draw_rows(rows, settings.subsample, seed, first, last)
        if settings.loss == SQUARED_ERROR:
            for row in range(first, last, 8):
                residual = load(rows.scores, row, 8) - load(rows.target, row, 8)
                store(rows.gradients, row, convert(residual, np.float32))
        elif settings.loss == LOG_LOSS and len(rows.scores) == 1:
            _derive_logistic(rows, first, last)
        elif settings.loss == LOG_LOSS:
            _derive_softmax(rows, first, last)
        for output in range(len(rows.scores)):
            _measure(rows, output, first, last, magnitudes[output, first // CHUNK_ROWS])


@inlined
def _draw_rows(rows: Rows, share: float, seed: np.uint64, start: int, stop: int) -> None:
    cutoff = np.uint64(share * 2.0**53)
    for word in range(start // WORD_ROWS, stop // WORD_ROWS):
        drawn, first = rows.present[word], rows.first_numbers[word]
        if share < 1:
            for offset in range(0, WORD_ROWS, 8):
                draws = random_bits(seed, load(LANE_NUMBERS, 0, 8) + (first + offset)) >> 11
                drawn &= ~(mask_to_bits(draws >= cutoff) << np.uint64(offset))
        rows.in_bag[word] = drawn


@inlined
def _derive_logistic(rows: Rows, start: int, stop: int) -> None:
    for row in range(start, stop, 16):
        score = load(rows.scores, row, 16)
        odds = exp_of_negative(0.0 - absolute(score))
        likelier = 1.0 / (1.0 + odds)
        gradient = select(score > 0, likelier, odds * likelier) - load(rows.target, row, 16)
        store(rows.gradients, row, convert(gradient, np.float32))
        store(rows.hessians, row, convert(odds * likelier * likelier, np.float32))


@inlined
def _derive_softmax(rows: Rows, start: int, stop: int) -> None:
    n_classes, stride = rows.scores.shape
    for row in range(start, stop, 16):
        highest = load(rows.scores, row, 16)
        for output in range(1, n_classes):
            highest = maximum(highest, load(rows.scores, output * stride + row, 16))
        normalizer = splat(0.0, 16)
        for at in range(row, n_classes * stride, stride):
            share = exp_of_negative(maximum(load(rows.scores, at, 16) - highest, -80.0))
            store(rows.hessians, at, convert(share, np.float32))
            normalizer += share
        reciprocal, target = 1.0 / normalizer, load(rows.target, row, 16)
        for output in range(n_classes):
            at = output * stride + row
            probability = convert(load(rows.hessians, at, 16), np.float64) * reciprocal
            gradient = select(target == output, probability - 1.0, probability)
            # K / (K - 1) allows for the other classes' trees moving too (Friedman, 2001).
            hessian = probability * absolute(1.0 - probability) * (n_classes / (n_classes - 1))
            store(rows.gradients, at, convert(gradient, np.float32))
            store(rows.hessians, at, convert(hessian, np.float32))


@inlined
def _load_eight(rows: Rows, output: int, row: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the gradient and hessian of one copy of each row, its copies, and if it is in the bag.

    A row of weight w counts as floor(w) copies, or as one, which share its weight.
    """
    at = output * rows.gradients.shape[1] + row
    gradient = convert(load(rows.gradients, at, 8), np.float64)
    hessian = copies = splat(1.0, 8)
    if len(rows.hessians):
        hessian = convert(load(rows.hessians, at, 8), np.float64)
    if len(rows.weights):
        weight = load(rows.weights, row, 8)
        copies = maximum(floor(weight), 1.0)
        gradient, hessian = gradient * (weight / copies), hessian * (weight / copies)
    word, bit = np.uint64(row) // np.uint64(WORD_ROWS), np.uint64(row) % np.uint64(WORD_ROWS)
    return gradient, hessian, copies, bits_to_mask(rows.in_bag[word] >> bit, 8)


@inlined
def _measure(rows: Rows, output: int, start: int, stop: int, magnitude: Any) -> None:
    gradient_total = hessian_total = largest_hessian = splat(0.0, 8)
    for row in range(start, stop, 8):
        gradient, hessian, copies, is_drawn = _load_eight(rows, output, row)
        gradient_total += select(is_drawn, absolute(gradient) * copies, 0.0)
        hessian_total += select(is_drawn, hessian * copies, 0.0)
        largest_hessian = maximum(largest_hessian, select(is_drawn, hessian, 0.0))
    magnitude.gradient_total, magnitude.hessian_total = total(gradient_total), total(hessian_total)
    magnitude.largest_hessian = largest(largest_hessian)


@subkernel
def begin_tree(
    rows: Rows, settings: Settings, scales: Any, tree: int, start: int, stop: int, tally: Any
) -> None:
    """Pack one output's derivatives, and put every row in the root, as the left side."""
    fields, sums = settings.fields, splat(np.uint64(0), 8)
    output, seed = tree % len(rows.scores), tree_seed(settings, tree)
    gradient_scale, hessian_scale = scales.gradient, scales.hessian
    for row in range(start, stop, 8):
        gradient, hessian, copies, is_drawn = _load_eight(rows, output, row)
        gradient, hessian = gradient * gradient_scale, hessian * hessian_scale
        if fields.rounds_at_random:
            number = rows.first_numbers[np.uint64(row // WORD_ROWS)] + row % WORD_ROWS
            draws = random_bits(seed, load(LANE_NUMBERS, 0, 8) + number)
            gradient = gradient * copies + (to_float(draws >> 32) * 2.0**-32 - 0.5)
            hessian = hessian * copies + (to_float(draws & 0xFFFFFFFF | 1) * 2.0**-32 - 0.5)
            packed = pack(fields, gradient, hessian) + round_to_integer(copies) * fields.one_row
        else:
            packed = pack(fields, gradient, hessian) + fields.one_row
            if len(rows.weights):
                packed *= round_to_integer(copies)
        store(rows.packed, row, packed)
        sums += select(is_drawn, packed, 0)
    n_drawn = 0
    for word in range(start // WORD_ROWS, stop // WORD_ROWS):
        store(rows.leaf_of, word * WORD_ROWS, splat(np.uint16(0), WORD_ROWS))
        rows.sides[0, word] = rows.in_bag[word]
        n_drawn += count_ones(rows.in_bag[word])
    tally.n_left, tally.sums = n_drawn, 0
    for index in range(8):
        tally.sums += lane(sums, index)


@subkernel
def add_leaf_values(scores: Vector, leaf_of: Array, values: Vector, start: int, stop: int) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        scores[row] += values[leaf_of[row]]
