"""Forward-backward and Viterbi. Sequences lie end to end, and `is_first` parts them.

The fast passes multiply probabilities, and rescale only when they have grown small. Each can stop
after any step and go on later.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector
from tercet.core.kernel import inlined, int64, kernel
from tercet.core.lane_math import exp_of_negative, maximum
from tercet.core.simd import Lanes, load, mask_to_bits, multiply_add, select, splat, store

LANES = 8
_SMALL = 1e-30
# What underflows in the forward pass is below 1e-307, and counts times the backward message.
_SAFE_BACKWARD = 1e290


class Trellis(NamedTuple):
    """Work space for some steps. Its matrices are (steps, states), with LANES spare cells after.

    A vector that runs past the end of a row meets zeros in the moves, or is written over in time.
    """

    is_first: Mask  # (steps + 1), with the last one set
    forward: Matrix
    shares: Matrix  # each step's exp(score - peak)
    posteriors: Matrix  # over `shares`, LANES cells later: clear of what is still to be read
    scales: Vector  # what the forward message was multiplied by
    logs: Vector  # each step's part of the log normalizer
    carried: Matrix  # (3, padded states): the backward messages of two steps, and one posterior


@inlined
def _exp(values: Lanes) -> Lanes:
    return select(values >= -708.0, exp_of_negative(values), 0.0)


@kernel
def exponentiate(scores: Matrix, shares: Matrix, peaks: Vector) -> None:
    n_states = np.uint64(shares.shape[1])
    for step in range(np.uint64(len(shares))):
        peak = -1e308
        for state in range(n_states):
            peak = scores[step, state] if scores[step, state] > peak else peak
        for state in range(n_states):
            shares[step, state] = scores[step, state] - peak
        peaks[step] = peak
    n_whole = shares.size // 16 * 16
    for at in range(0, n_whole, 16):
        store(shares, at, _exp(load(shares, at, 16)))
    for at in range(n_whole, shares.size):
        store(shares, at, _exp(load(shares, at, 1)))


@inlined
def _product(weights: Matrix, row: int, matrix: Matrix, block: int) -> Lanes:
    """Return some columns of weights[row] @ matrix, in two sums so that neither waits long."""
    n_states, width, at = len(matrix), matrix.shape[1], np.uint64(row)
    even = odd = splat(0.0, LANES)
    for state in range(0, n_states - 1, 2):
        first, second = weights[at, np.uint64(state)], weights[at, np.uint64(state + 1)]
        even = multiply_add(load(matrix, state * width + block, LANES), first, even)
        odd = multiply_add(load(matrix, (state + 1) * width + block, LANES), second, odd)
    if n_states % 2:
        last = weights[at, np.uint64(n_states - 1)]
        odd = multiply_add(load(matrix, (n_states - 1) * width + block, LANES), last, odd)
    return even + odd


@kernel
def forward(start: Vector, moves: Matrix, trellis: Trellis, first: int, stop: int) -> bool:
    """No row of `moves` sums to over 1. Return False if everything underflowed."""
    messages, n_states = trellis.forward, len(moves)
    for step in range(first, stop):
        at, large = np.uint64(step), np.uint64(0)
        for block in range(0, n_states, LANES):
            if trellis.is_first[at]:
                message = load(start, block, LANES)
            else:
                message = _product(messages, step - 1, moves, block)
            message *= load(trellis.shares, step * n_states + block, LANES)
            store(messages, step * n_states + block, message)
            large |= mask_to_bits(message > _SMALL)
        trellis.scales[at] = 1.0
        if not large or trellis.is_first[np.uint64(step + 1)]:
            total = 0.0
            for state in range(np.uint64(n_states)):
                total += messages[at, state]
            if total < 1 / _SAFE_BACKWARD:
                return False
            scale = trellis.scales[at] = 1 / total
            trellis.logs[at] += np.log(total)
            for state in range(np.uint64(n_states)):
                messages[at, state] *= scale
    return True


@kernel
def backward(arrivals: Matrix, trellis: Trellis, first: int, stop: int, pairs: Matrix) -> bool:
    """`arrivals` is the moves transposed. Return False if underflow may have mattered.

    pairs[j, i] gains what, times the move from i to j, is the posterior of that move.
    """
    carried, n_states, width = trellis.carried, len(arrivals), arrivals.shape[1]
    huge = np.uint64(0)
    for step in range(stop - 1, first - 1, -1):
        at, own, after = np.uint64(step), step & 1, 1 - (step & 1)
        for block in range(0, n_states, LANES):
            before = load(trellis.forward, step * n_states + block, LANES)
            later = splat(1.0, LANES)
            if not trellis.is_first[np.uint64(step + 1)]:
                later = _product(carried, after, arrivals, block)
                for state in range(len(pairs)):
                    cell, weight = state * width + block, carried[after, np.uint64(state)]
                    store(pairs, cell, multiply_add(before, weight, load(pairs, cell, LANES)))
            shares = load(trellis.shares, step * n_states + block, LANES) * trellis.scales[at]
            store(carried, own * width + block, later * shares)
            store(carried, 2 * width + block, later * before)
            huge |= mask_to_bits(later * trellis.scales[at] > _SAFE_BACKWARD)
        for state in range(np.uint64(n_states)):
            trellis.posteriors[at, state] = carried[2, state]
    return not huge


@inlined
def _log_product(weights: Matrix, row: int, matrix: Matrix, column: int) -> float:
    peak, total = -np.inf, 0.0
    for state in range(len(matrix)):
        peak = max(peak, weights[row, state] + matrix[state, column])
    for state in range(len(matrix)):
        term = weights[row, state] + matrix[state, column]
        total += 1.0 if term == peak else np.exp(term - peak) if term > peak - 40 else 0.0
    return float(peak + np.log(total))


@kernel
def forward_in_logs(start: Vector, moves: Matrix, trellis: Trellis, first: int, stop: int) -> bool:
    """As `forward`, but all in logs, with raw scores in `shares`. Nothing can underflow."""
    messages = trellis.forward
    for step in range(first, stop):
        total = -np.inf
        for state in range(len(moves)):
            is_first = trellis.is_first[step]
            arriving = start[state] if is_first else _log_product(messages, step - 1, moves, state)
            messages[step, state] = arriving + trellis.shares[step, state]
            total = np.logaddexp(total, messages[step, state])
        trellis.logs[step] = total
        for state in range(len(moves) if total > -np.inf else 0):
            messages[step, state] -= total
    return True


@kernel
def backward_in_logs(
    arrivals: Matrix, trellis: Trellis, first: int, stop: int, pairs: Matrix
) -> bool:
    """As `backward`, but pairs[j, i] gains the posterior of the move itself."""
    messages, shares, carried = trellis.forward, trellis.shares, trellis.carried
    for step in range(stop - 1, first - 1, -1):
        for state in range(len(arrivals)):
            later = 0.0 if trellis.is_first[step + 1] else carried[0, state]
            carried[1, state] = later + shares[step, state] - trellis.logs[step]
            carried[2, state] = np.exp(later + messages[step, state])
        for state in range(len(arrivals)):
            trellis.posteriors[step, state] = carried[2, state]
        for before in range(0 if trellis.is_first[step] else len(arrivals)):
            carried[0, before] = _log_product(carried, int64(1), arrivals, before)
            for state in range(len(pairs)):
                log = messages[step - 1, before] + arrivals[state, before] + carried[1, state]
                pairs[state, before] += np.exp(log) if log > -745 else 0.0
    return True


@kernel
def best_forward(
    start: Vector, moves: Matrix, is_first: Mask, bests: Matrix, carried: Vector
) -> None:
    """Turn each step's scores into those of the best path to each state. Viterbi (1967)."""
    n_states, width = len(moves), moves.shape[1]
    for step in range(np.uint64(len(bests))):
        arriving = start if is_first[step] else carried
        for state in range(np.uint64(n_states)):
            bests[step, state] += arriving[state]
        for block in range(0, width, LANES):
            best = splat(-np.inf, LANES)
            for state in range(n_states):
                moved = load(moves, state * width + block, LANES) + bests[step, np.uint64(state)]
                best = maximum(moved, best)
            store(carried, block, best)


@kernel
def best_backward(arrivals: Matrix, is_first: Mask, bests: Matrix, path: Indices) -> None:
    later = np.uint64(0)
    for step in range(len(bests) - 1, -1, -1):
        is_last, chosen, peak = is_first[step + 1], np.uint64(0), -np.inf
        for state in range(np.uint64(len(arrivals))):
            score = bests[np.uint64(step), state] + (0.0 if is_last else arrivals[later, state])
            chosen, peak = (np.uint64(state), score) if score > peak else (chosen, peak)
        path[step] = later = chosen
