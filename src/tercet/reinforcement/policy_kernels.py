"""A stochastic policy's draws and gradients, and the sums of rewards along its steps.

A row of scores is laid out as in `Policy`, and then has one more score for each size, which sets
the deviation of its Gaussian. A choice is drawn from the softmax of its scores.
"""

import math

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.random import random_fraction

# A log deviation runs smoothly between these bounds, and is -0.5 at a score of 0.
_LEAST_LOG, _MOST_LOG, _LOG_ODDS_AT_0 = -5.0, 1.0, math.log(3)


@inlined
def _log_deviation(score: float) -> tuple[float, float]:
    """Return it, and its slope."""
    share, span = 1 / (1 + math.exp(-score - _LOG_ODDS_AT_0)), _MOST_LOG - _LEAST_LOG
    return _LEAST_LOG + span * share, span * share * (1 - share)


@inlined
def _softmax(scores: Array, at: int, count: int, chances: Vector) -> float:
    """Fill in the chances, and return the log of the normalizer."""
    highest, total = np.float64(scores[at]), 0.0
    for level in range(count):
        highest = max(highest, scores[at + level])
    for level in range(count):
        chances[level] = math.exp(scores[at + level] - highest)
        total += chances[level]
    for level in range(count):
        chances[level] /= total
    return float(highest + math.log(total))


@kernel
def draw_actions(
    scores: Vector, levels: Indices, seed: int, first: int, picks: Matrix, chances: Vector
) -> None:
    """Fill rows of `picks` from `first` on: each cell's draw, and last the log chance of them all.

    `scores` is flat, and `chances` is room for the largest choice.
    """
    n_deciding, n_sizes = 0, 0
    for count in levels:
        n_deciding, n_sizes = n_deciding + max(count, 1), n_sizes + (count == 0)
    for index in range(len(scores) // (n_deciding + n_sizes)):
        at, row, log_chance = index * (n_deciding + n_sizes), first + index, 0.0
        spread_at = at + n_deciding
        for cell in range(len(levels)):
            position = 2 * (row * len(levels) + cell)
            fraction, count = random_fraction(np.uint64(seed), position), levels[cell]
            if count:
                log_normalizer, level = _softmax(scores, at, count, chances), 0
                while level < count - 1 and fraction >= chances[level]:
                    fraction, level = fraction - chances[level], level + 1
                picks[row, cell] = level
                log_chance += scores[at + level] - log_normalizer
            else:
                angle = 2 * math.pi * random_fraction(np.uint64(seed), position + 1)
                normal = math.sqrt(-2 * math.log(1 - fraction)) * math.cos(angle)
                log_deviation = _log_deviation(scores[spread_at])[0]
                picks[row, cell] = scores[at] + math.exp(log_deviation) * normal
                log_chance -= normal * normal / 2 + log_deviation
                spread_at += 1
            at += max(count, 1)
        picks[row, len(levels)] = log_chance


@kernel
def surrogate_slopes(
    scores: Array,
    slopes: Array,
    start: int,
    stride: int,
    levels: Indices,
    batch: Indices,
    picks: Matrix,
    advantages: Vector,
    clip_range: float,
    entropy_weight: float,
    chances: Vector,
    work: Matrix,
) -> None:
    """Differentiate the batch's mean of -min(r A, clip(r) A) - entropy_weight * entropy.

    r is an action's chance now over its chance when drawn. Each slot's scores, and its slopes,
    begin at start + slot * stride. `chances` and both rows of `work` are as long as those.
    """
    n_deciding = 0
    for count in levels:
        n_deciding += max(count, 1)
    for slot in range(len(batch)):
        row, first = batch[slot], start + slot * stride
        at, spread_at, log_ratio = 0, n_deciding, -picks[row, len(levels)]
        # Row 0 of `work` takes the slopes of the log chance, and row 1 those of the entropy.
        for cell in range(len(levels)):
            count = levels[cell]
            if count:
                log_normalizer, entropy = _softmax(scores, first + at, count, chances), 0.0
                for level in range(count):
                    entropy -= chances[level] * (scores[first + at + level] - log_normalizer)
                for level in range(count):
                    log_chance = scores[first + at + level] - log_normalizer
                    is_picked = level == picks[row, cell]
                    log_ratio += log_chance if is_picked else 0.0
                    work[0, at + level] = is_picked - chances[level]
                    work[1, at + level] = -chances[level] * (log_chance + entropy)
            else:
                log_deviation, slope = _log_deviation(np.float64(scores[first + spread_at]))
                precision = math.exp(-log_deviation)
                normal = (picks[row, cell] - scores[first + at]) * precision
                log_ratio -= normal * normal / 2 + log_deviation
                work[0, at], work[0, spread_at] = normal * precision, (normal * normal - 1) * slope
                work[1, at], work[1, spread_at] = 0.0, slope
                spread_at += 1
            at += max(count, 1)
        ratio, advantage = math.exp(min(log_ratio, 3.0)), advantages[row]
        is_clipped = ratio > 1 + clip_range if advantage > 0 else ratio < 1 - clip_range
        pull = 0.0 if is_clipped else ratio * advantage
        for output in range(spread_at):
            gain = pull * work[0, output] + entropy_weight * work[1, output]
            slopes[first + output] = -gain / len(batch)


@kernel
def accumulate(terms: Vector, has_ended: Mask, n_copies: int, factor: float) -> None:
    """Add to each term `factor` times the sum at the same copy's next step of the episode."""
    for row in range(len(terms) - n_copies - 1, -1, -1):
        if not has_ended[row]:
            terms[row] += factor * terms[row + n_copies]
