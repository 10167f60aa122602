"""One step of gradient descent or of Adam, for Python's loops and for kernels alike."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tercet.core.arrays import Array, aligned_zeros
from tercet.core.kernel import inlined, kernel
from tercet.core.simd import Lanes, absolute, load, multiply_add, select, square_root, store

LANES = 16
# What decays for ever ends up subnormal, and many processors take 100 cycles over each of those.
_NEGLIGIBLE = 1e-30


class Rule(NamedTuple):
    """An optimizer's constants, as plain data."""

    is_adam: bool
    looks_ahead: bool
    momentum: float
    beta_2: float
    epsilon: float
    weight_decay: float


class Descent(NamedTuple):
    """Parameters, their latest gradient, and what a rule remembers of the earlier ones."""

    parameters: Array
    gradient: Array
    velocity: Array
    mean_square: Array


def padded(count: int) -> int:
    """Round up to whole vectors."""
    return -(-count // LANES) * LANES


def at_rest(parameters: Array, dtype: DTypeLike = np.float64) -> Descent:
    """Start a descent from a copy of the parameters, padded with zeros to whole vectors."""
    descent = Descent(*aligned_zeros((4, padded(len(parameters))), dtype))
    descent.parameters[: len(parameters)] = parameters
    return descent


@inlined
def _flushed(values: Lanes) -> Lanes:
    return select(absolute(values) < _NEGLIGIBLE, 0.0, values)


@kernel
def descend(
    rule: Rule, descent: Descent, start: int, stop: int, rate: float, decay: float, step: int
) -> None:
    """Take step number `step` (from 1) in a span of whole vectors, shrinking it by rate * decay."""
    parameters, gradients, velocities, mean_squares = descent
    kept = 1 - rate * decay
    if rule.is_adam:
        rate *= math.sqrt(1 - rule.beta_2 ** float(step)) / (1 - rule.momentum ** float(step))
    for at in range(start, stop, LANES):
        gradient = load(gradients, at, LANES)
        velocity = load(velocities, at, LANES) * rule.momentum
        if rule.is_adam:
            velocity = multiply_add(gradient, 1 - rule.momentum, velocity)
            mean_square = multiply_add(load(mean_squares, at, LANES), rule.beta_2, _NEGLIGIBLE)
            mean_square = multiply_add(gradient * gradient, 1 - rule.beta_2, mean_square)
            store(mean_squares, at, mean_square)
            change = velocity * -rate / (square_root(mean_square) + rule.epsilon)
        else:
            velocity = change = velocity - gradient * rate
            if rule.looks_ahead:
                change = velocity * rule.momentum - gradient * rate
        store(velocities, at, _flushed(velocity))
        store(parameters, at, _flushed(multiply_add(load(parameters, at, LANES), kept, change)))
