"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the draws that scikit-learn makes.

A row's cost is its weight times its squared distance from the nearest seed. A few candidates are
drawn in proportion to it, and the one that lowers the total cost most becomes the next seed.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros
from tercet.core.kernel import kernel
from tercet.core.lane_math import minimum, total
from tercet.core.pool import parallel_map
from tercet.core.shards import even_shards
from tercet.core.simd import convert, load, splat, store
from tercet.core.wide_lanes import count_lanes, lane_count, load_wide
from tercet.learners.clustering.lloyd import points_at
from tercet.representations.centers import Centers
from tercet.representations.gaps import amid, tile_squared_gaps
from tercet.representations.hyperplane_kernels import dense_rows
from tercet.representations.panels import TILE, tile_rows
from tercet.representations.sparse_rows import SparseRows, sparse_products
from tercet.representations.transposing import fill_panel

# Costs are summed by blocks of this many rows, so that a draw reads only one block.
_BLOCK = 256
_LANES = lane_count(np.float32)

# Takes the candidates and the last winner's place. Writes each one's costs, and their block sums.
Trial = Callable[[Indices, int], None]


def draw_rows(cumulative_weights: Vector, fractions: Array) -> Indices:
    """Turn uniform fractions into rows, each as likely as its weight."""
    return np.asarray(cumulative_weights.searchsorted(fractions * cumulative_weights[-1], "right"))


def plus_plus(X: Any, weights: Vector, count: int, generator: np.random.RandomState) -> Indices:
    """Return the numbers of `count` dense or CSR rows that lie well apart."""
    first = draw_rows(weights.cumsum(), generator.random_sample(1))
    fractions = generator.random_sample((count - 1, 2 + int(math.log(count))))
    if count == 1:
        return first
    n_blocks = -(-len(weights) // _BLOCK)
    shape, sums = (fractions.shape[1], n_blocks * _BLOCK), np.empty((fractions.shape[1], n_blocks))
    if isinstance(X, np.ndarray):
        costs, origin = aligned_zeros(shape, np.float32), amid(X)
        trial = _rounded_trial(dense_rows(X), weights / weights.max(), origin, costs, sums)
    else:
        costs, origin = np.zeros(shape), np.zeros(X.shape[1])
        trial = _sparse_trial(SparseRows.of(X), weights / weights.max(), costs, sums)
    seeds, cost = _choose(trial, first, fractions, costs, sums)
    # Those quick trials have served if their rounding is small beside the rows' distances.
    reach = np.square(points_at(X, seeds) - origin).sum(axis=1).max()
    if 1e-25 < reach < 1e25 and 1e-10 * reach < cost * weights.max() / weights.sum() < np.inf:
        return seeds
    costs = np.zeros(shape)
    return _choose(_exact_trial(X, weights, costs, sums), first, fractions, costs, sums)[0]


def _choose(
    trial: Trial, candidates: Indices, fractions: Matrix, costs: Array, sums: Matrix
) -> tuple[Indices, float]:
    seeds, winner = np.empty(len(fractions) + 1, np.int64), 0
    costs[0] = np.inf
    for step in range(len(seeds)):
        trial(candidates, winner)
        drawn = np.empty(fractions.shape[1], np.int64)
        winner = _draw(costs, sums, len(candidates), fractions[step % len(fractions)], drawn)
        seeds[step], candidates = candidates[winner], drawn
    return seeds, float(sums[winner].sum())


def _record(squares: Matrix, weights: Vector, winner: int, costs: Matrix, sums: Matrix) -> None:
    before, costs[:, len(weights) :] = costs[winner, : len(weights)].copy(), 0
    squares *= weights
    np.minimum(squares, before, out=costs[: len(squares), : len(weights)])
    np.einsum("ijk->ij", costs.reshape(*sums.shape, _BLOCK), out=sums)


def _exact_trial(X: Any, weights: Vector, costs: Matrix, sums: Matrix) -> Trial:
    def trial(candidates: Indices, winner: int) -> None:
        with np.errstate(all="ignore"):
            squares = np.square(Centers(points_at(X, candidates)).distances(X).T)
            _record(squares, weights, winner, costs, sums)

    return trial


def _sparse_trial(rows: SparseRows, weights: Vector, costs: Matrix, sums: Matrix) -> Trial:
    """A candidate meets only the rows that share a column with it."""
    lengths, places = rows.row_sums(rows.entries**2), np.arange(len(costs))

    def trial(candidates: Indices, winner: int) -> None:
        squares = np.empty((len(candidates), len(rows)))
        sparse_products(rows.arrays, candidates, rows.transposed.arrays, squares, places)
        squares *= -2
        squares += lengths
        squares += lengths[candidates, None]
        _record(np.abs(squares, out=squares), weights, winner, costs, sums)

    return trial


def _rounded_trial(
    rows: Array, weights: Vector, origin: Vector, costs: Array, sums: Matrix
) -> Trial:
    panels = aligned_zeros((costs.shape[1] // _LANES, rows.shape[1], _LANES), np.float32)
    shares, places = np.zeros(costs.shape[1], np.float32), np.arange(len(costs))
    shares[: len(rows)] = weights
    nanoseconds, every = len(rows) * (1 + rows.shape[1] / 8), np.arange(len(rows))
    cuts = even_shards(sums.shape[1], nanoseconds, 0)
    parallel_map(
        lambda cut: _round(rows, every, origin, cut.start, cut.stop, panels), cuts, 4 * nanoseconds
    )

    def trial(candidates: Indices, winner: int) -> None:
        points = np.ascontiguousarray(panels[candidates // _LANES, :, candidates % _LANES])
        given = panels, shares, points, places[: len(points)], winner, costs, sums
        parallel_map(lambda cut: _try(*given, cut.start, cut.stop), cuts, nanoseconds)

    return trial


@kernel
def _round(rows: Array, every: Indices, origin: Vector, low: int, high: int, panels: Array) -> None:
    for start in range(low * _BLOCK, high * _BLOCK, count_lanes(panels)):
        fill_panel(rows, every, start, len(rows), origin, panels, start // count_lanes(panels))


@kernel
def _try(
    panels: Array,
    weights: Array,
    points: Array,
    places: Indices,
    winner: int,
    costs: Array,
    sums: Matrix,
    low: int,
    high: int,
) -> None:
    stride = costs.shape[1]
    for block in range(low, high):
        for row in range(block * _BLOCK, (block + 1) * _BLOCK, count_lanes(panels)):
            before = load_wide(costs, winner * stride + row)
            for start in range(0, len(points), TILE):
                tile = tile_rows(places, start)
                squares = tile_squared_gaps(points, tile, panels, row // count_lanes(panels), True)
                for member in range(TILE):
                    after = minimum(squares[member] * load_wide(weights, row), before)
                    store(costs, np.int64(tile[member]) * stride + row, after)
        for place in range(len(points)):
            eight = splat(0.0, 8)
            for at in range(
                place * stride + block * _BLOCK, place * stride + (block + 1) * _BLOCK, 32
            ):
                halves = load(costs, at, 8) + load(costs, at + 8, 8)
                eight += convert(
                    halves + (load(costs, at + 16, 8) + load(costs, at + 24, 8)), np.float64
                )
            sums[place, block] = total(eight)


@kernel
def _draw(costs: Array, sums: Matrix, n_tried: int, fractions: Vector, drawn: Indices) -> int:
    """Return the best candidate's place, and draw the next ones by the costs that it leaves."""
    winner, least = 0, np.inf
    for place in range(n_tried):
        cost = 0.0
        for block in range(np.uint64(sums.shape[1])):
            cost += sums[place, block]
        if cost < least:
            winner, least = place, cost
    for at in range(len(drawn)):
        left, block, drawn[at] = fractions[at] * least, 0, 0
        while block < sums.shape[1] - 1 and left > sums[winner, block]:
            left, block = left - sums[winner, block], block + 1
        for row in range(block * _BLOCK, (block + 1) * _BLOCK):
            if 0 < costs[winner, row] < np.inf:
                left, drawn[at] = left - costs[winner, row], row
                if left <= 0:
                    break
    return winner
