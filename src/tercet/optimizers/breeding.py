"""A genetic algorithm's operators. Each works on a whole generation, one candidate to a row."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from tercet.core.arrays import Array, Indices, Mask, Vector
from tercet.optimizers.genomes import Permutation, Reals

# (the population's costs in rising order, how many parents) -> their positions
Selection: TypeAlias = Callable[[Vector, int, Generator], Indices]
# (first parents, second parents, genome) -> children
Crossover: TypeAlias = Callable[[Array, Array, Any, Generator], Array]
# (children, the chance of each gene, genome) -> changed children
Mutation: TypeAlias = Callable[[Array, float, Any, Generator], Array]


def _tournament(costs: Vector, count: int, generator: Generator) -> Indices:
    """Take the better of two."""
    return np.asarray(generator.integers(len(costs), size=(2, count)).min(axis=0))


def _roulette(costs: Vector, count: int, generator: Generator) -> Indices:
    """Draw in proportion to how far a cost lies below the worst finite one."""
    finite = costs[costs < np.inf]
    fitness = finite[-1] / 2 - finite / 2 if len(finite) else finite
    if not fitness.any():
        return generator.integers(len(finite) or len(costs), size=count)
    fitness /= fitness[0]
    return generator.choice(len(finite), count, p=fitness / fitness.sum())


def _truncation(costs: Vector, count: int, generator: Generator) -> Indices:
    """Draw evenly from the best third."""
    return generator.integers(max(2, len(costs) // 3), size=count)


def _cuts(shape: tuple[int, ...], generator: Generator) -> tuple[Indices, Indices, Indices]:
    """Return all positions, and for each row the first and last of a stretch of 2 or more."""
    one = generator.integers(shape[1], size=(shape[0], 1))
    other = (one + generator.integers(1, max(2, shape[1]), size=one.shape)) % shape[1]
    return np.arange(shape[1]), np.minimum(one, other), np.maximum(one, other)


def _stretches(shape: tuple[int, ...], generator: Generator) -> Mask:
    positions, first, last = _cuts(shape, generator)
    return (first <= positions) & (positions <= last)


def _uniform(first: Array, second: Array, _: Reals, generator: Generator) -> Array:
    return np.where(generator.random(first.shape) < 0.5, first, second)


def _one_point(first: Array, second: Array, genome: Reals, generator: Generator) -> Array:
    cuts = generator.integers(1, max(2, genome.size), size=(len(first), 1))
    return np.where(np.arange(genome.size) < cuts, first, second)


def _two_point(first: Array, second: Array, _: Reals, generator: Generator) -> Array:
    return np.where(_stretches(first.shape, generator), first, second)


def _blend(first: Array, second: Array, genome: Reals, generator: Generator) -> Array:
    """Draw between the parents, or half as far again beyond them. Eshelman and Schaffer (1993).

    A whole gene may name a choice and not an amount, so it comes from one parent or the other.
    """
    shares = generator.uniform(-0.5, 1.5, first.shape)
    shares = np.where(genome.whole, shares > 0.5, shares)
    return genome.nearest(first + shares * (1.0 * second - first))


def _order(first: Array, second: Array, _: Permutation, generator: Generator) -> Array:
    """Keep a stretch of one parent, and fill in the rest in the other's order. Davis (1985)."""
    is_kept, is_taken = _stretches(first.shape, generator), np.empty(first.shape, np.bool_)
    np.put_along_axis(is_taken, first, is_kept, axis=1)
    children = first.copy()
    children[~is_kept] = second[~np.take_along_axis(is_taken, second, axis=1)]
    return children


def _creep(children: Array, rate: float, genome: Reals, generator: Generator) -> Array:
    """Add Gaussian steps of many sizes. A whole gene moves by 1 or more, so a flag flips."""
    rows, genes = np.nonzero(generator.random(children.shape) < rate)
    sizes = 2 * genome.scales[genes] * 1e-4 ** (generator.random(len(genes)) ** 2)
    steps, points = sizes * generator.standard_normal(len(genes)), children.astype(np.float64)
    steps = np.where(genome.whole[genes], np.sign(steps) * np.ceil(np.abs(steps)), steps)
    old = points[rows, genes]
    is_blocked = old == np.where(steps < 0, genome.low[genes], genome.high[genes])
    points[rows, genes] = old + np.where(is_blocked, -steps, steps)
    return genome.nearest(points)


def _reset(children: Array, rate: float, genome: Reals, generator: Generator) -> Array:
    """Draw genes anew."""
    fresh = genome.sample(len(children), generator, children)
    return np.where(generator.random(children.shape) < rate, fresh, children)


def _rearranging(*moves: Callable[[Indices, Indices, Indices, Generator], Indices]) -> Mutation:
    """Make a mutation that applies one of the moves to a stretch, in about rate * size children."""

    def mutate(children: Array, rate: float, genome: Permutation, generator: Generator) -> Array:
        positions, first, last = _cuts(children.shape, generator)
        sources = [move(positions, first, last, generator) for move in moves]
        chosen = np.choose(generator.integers(len(moves), size=first.shape), sources)
        is_hit = generator.random(first.shape) < rate * genome.size
        is_moved = is_hit & (first <= positions) & (positions <= last)
        return np.take_along_axis(children, np.where(is_moved, chosen, positions), axis=1)

    return mutate


def _reverse(positions: Indices, first: Indices, last: Indices, _: Generator) -> Indices:
    return first + last - positions


def _swap_ends(positions: Indices, first: Indices, last: Indices, _: Generator) -> Indices:
    return np.where((positions == first) | (positions == last), first + last - positions, positions)


def _carry(positions: Indices, first: Indices, last: Indices, generator: Generator) -> Indices:
    """Take up to three genes from one end of the stretch to the other."""
    count = generator.choice([-3, -2, -1, -1, 1, 1, 2, 3], size=first.shape)
    return np.asarray(first + (positions - first + count) % (last - first + 1))


# The first of each table is the default.
SELECTIONS: dict[str, Selection] = {
    "tournament": _tournament,
    "roulette": _roulette,
    "truncation": _truncation,
}
NUMBER_CROSSOVERS: dict[str, Crossover] = {
    "blend": _blend,
    "uniform": _uniform,
    "one_point": _one_point,
    "two_point": _two_point,
}
NUMBER_MUTATIONS: dict[str, Mutation] = {"creep": _creep, "reset": _reset}
ORDER_CROSSOVERS: dict[str, Crossover] = {"order": _order}
ORDER_MUTATIONS: dict[str, Mutation] = {
    "any": _rearranging(_reverse, _carry, _swap_ends),
    "inversion": _rearranging(_reverse),
    "insertion": _rearranging(_carry),
    "swap": _rearranging(_swap_ends),
}
