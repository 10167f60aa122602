"""Sums of bumps over the leaves of a k-d tree, which pass over the boxes that cannot matter.

A query's sum is held as a peak and a total: sum = exp(peak) * total, so it never underflows.
"""

import math
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import exp_of_negative, total
from tercet.core.simd import (
    Lanes,
    load,
    mask_to_bits,
    multiply_add,
    select,
    splat,
    square_root,
    store,
)
from tercet.core.wide_lanes import highest
from tercet.representations.neighbors.tree import LEAF, child_bounds, leaf_keys, push_children

SHAPES = ("gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine")
_GAUSSIAN, _EXPONENTIAL, _TOPHAT, _EPANECHNIKOV, _LINEAR, _COSINE = range(6)
# sin(pi x / 2) / x, as a series in x^2.
_SINE_SERIES = tuple(
    (-1) ** term * (math.pi / 2) ** (2 * term + 1) / math.factorial(2 * term + 1)
    for term in range(10, -1, -1)
)


class Recipe(NamedTuple):
    shape: int
    bandwidth: float
    power: float  # a key is a squared distance if this is 2, and otherwise a distance
    least_key: float  # rows at this key or nearer are left out
    rtol: float
    atol: float  # in units of a bump's height


class Sums(NamedTuple):
    peaks: Vector
    totals: Matrix  # (queries, LEAF): a part of the total in each lane


@inlined
def _add_bumps(recipe: Recipe, keys: Lanes, weights: Lanes, sums: Sums, query: int) -> None:
    is_squared, shape = recipe.power == 2, recipe.shape
    reach = recipe.bandwidth * recipe.bandwidth if is_squared else recipe.bandwidth
    is_counted = (keys > recipe.least_key) & (weights > 0.0)
    ratios, totals = keys * (1 / reach), load(sums.totals, query * LEAF, LEAF)
    if shape in (_GAUSSIAN, _EPANECHNIKOV):
        ratios = ratios if is_squared else ratios * ratios
    elif is_squared and shape != _TOPHAT:
        ratios = square_root(ratios)
    if shape <= _EXPONENTIAL:
        exponents = select(is_counted, ratios * (-0.5 if shape == _GAUSSIAN else -1.0), -np.inf)
        if mask_to_bits(exponents > sums.peaks[query]):
            peak = highest(exponents)
            totals *= math.exp(sums.peaks[query] - peak)
            sums.peaks[query] = peak
        exponents -= sums.peaks[query]
        # Lower terms are lost in the sum, and their products would be slow subnormal numbers.
        heights = select(exponents > -600.0, exp_of_negative(exponents), 0.0)
    else:
        heights = splat(1.0, LEAF) if shape == _TOPHAT else 1.0 - ratios
        if shape == _COSINE:
            series = splat(0.0, LEAF)
            for coefficient in _SINE_SERIES:
                series = multiply_add(series, heights * heights, coefficient)
            heights *= series
        heights = select(is_counted & (keys < reach) & (heights > 0.0), heights, 0.0)
    store(sums.totals, query * LEAF, multiply_add(heights, weights, totals))


@inlined
def _farthest_key(recipe: Recipe, sums: Sums, query: int) -> float:
    """Return the key beyond which all the rows together stay within the tolerance."""
    ratio = 1.0
    if recipe.shape <= _EXPONENTIAL:
        so_far = 0.0
        for at in range(0, LEAF, 8):
            so_far += total(load(sums.totals, query * LEAF + at, 8))
        allowed = max(sums.peaks[query] + math.log(recipe.rtol * so_far), math.log(recipe.atol))
        ratio = max(-allowed, 0.0)
        ratio = math.sqrt(2 * ratio) if recipe.shape == _GAUSSIAN else ratio
    distance = ratio * recipe.bandwidth
    return distance * distance if recipe.power == 2 else distance


@kernel
def add_tree(
    recipe: Recipe,
    queries: Matrix,
    roots: Indices,
    leaves: Array,
    children: Indices,
    boxes: Array,
    weights: Vector,
    bounds: Vector,
    nodes: Indices,
    sums: Sums,
) -> None:
    """Add the bumps under each root, whose rows stay in the cache while all queries pass."""
    for root in roots:
        for query in range(len(queries)):
            n_waiting, bounds[0], nodes[0], farthest, is_stale = 1, 0.0, root, np.inf, True
            while n_waiting:
                n_waiting -= 1
                node = nodes[n_waiting]
                if node >= len(leaves) and is_stale:
                    farthest, is_stale = _farthest_key(recipe, sums, query), False
                if bounds[n_waiting] > farthest:
                    continue
                if node < len(leaves):
                    keys = leaf_keys(queries, query, recipe.power, leaves, node)
                    _add_bumps(recipe, keys, load(weights, node * LEAF, LEAF), sums, query)
                    is_stale = True
                    continue
                node -= len(leaves)
                least = child_bounds(queries, query, recipe.power, boxes, node)
                n_waiting = push_children(least, farthest, children[node], bounds, nodes, n_waiting)


@kernel
def add_measured(recipe: Recipe, distances: Matrix, weights: Vector, sums: Sums) -> None:
    for query in range(len(distances)):
        for at in range(0, len(weights), LEAF):
            keys = load(distances, query * len(weights) + at, LEAF)
            _add_bumps(recipe, keys, load(weights, at, LEAF), sums, query)
