"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with the draws that scikit-learn makes.

A row's cost is its weight times its squared distance from the nearest seed. A few candidates are
drawn in proportion to it, and the one that lowers the total cost most becomes the next seed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.pool import parallel_map
from tercet.core.shards import even_shards
from tercet.core.tracked import Tracked
from tercet.core.wide_lanes import lane_count
from tercet.learners.clustering import seeding_kernels as kernels
from tercet.learners.clustering.lloyd import Assignment
from tercet.learners.clustering.seeding_kernels import BLOCK
from tercet.learners.weighted_rows import Part, WeightedRows, drawn, points_at, stacked
from tercet.representations.centers import Centers
from tercet.representations.hyperplane_kernels import dense_rows
from tercet.representations.sparse_rows import SparseRows, sparse_products

# Each seed takes a pass over the rows. More rows than this are seeded from a sample.
MOST_SEEDED_ROWS = 2**18
_LEAST_SAMPLED, _SAMPLED_PER_SEED = 2048, 32
_MOST_SAMPLE_STARTS = 5
_LANES = lane_count(np.float32)


def plus_plus(rows: WeightedRows, count: int, generator: np.random.RandomState) -> Centers:
    """Return `count` points that lie well apart, the same ones however the rows are sharded."""
    size = max(_LEAST_SAMPLED, _SAMPLED_PER_SEED * count)
    if rows.n_rows > max(MOST_SEEDED_ROWS, 16 * size) and count > 1:
        return _of_a_sample(rows, count, size, generator)
    first = points_at(rows.sample(generator.random_sample(1))[0], np.arange(1))
    fractions = generator.random_sample((count - 1, 2 + int(math.log(count))))
    if count == 1:
        return Centers(first)
    with np.errstate(over="ignore"):
        seeds, mean_cost = _choose(rows, _Rounded if rows.is_dense else _Sparse, first, fractions)
        reach = np.square(seeds - first * rows.is_dense).sum(axis=1).max()
    # Those quick trials have served if their rounding is small beside the rows' distances.
    if not (1e-25 < reach < 1e25 and 1e-10 * reach < mean_cost < np.inf):
        seeds = _choose(rows, _Exact, first, fractions)[0]
    return Centers(seeds)


def _of_a_sample(
    rows: WeightedRows, count: int, size: int, generator: np.random.RandomState
) -> Centers:
    """Draw rows by weight, and as many by cost, so that no small, far cluster is missed.

    Weighted by the inverse of their chances, they stand for all the rows (Bachem, Lucic and Krause,
    2017). Their own best centres are a start from which all the rows need few iterations.
    """
    typical = rows.sample(generator.random_sample(size))[0]
    rough = plus_plus(WeightedRows.of(typical), count, generator)
    costly = rows.reweighed(_costs, rough)
    if not 0 < costly.total < np.inf:
        return rough
    both = stacked([typical, costly.sample(generator.random_sample(size))[0]])
    chances = 1 + rough.nearest_squares(both)[1] / (costly.total / rows.total)
    sample = WeightedRows.of(both, 1 / chances)
    assignment, found = Assignment(sample, count), []
    for _ in range(min(_MOST_SAMPLE_STARTS, 1 + rows.n_rows // (32 * size))):
        centers = assignment.descend(plus_plus(sample, count, generator), 30, 1e-4).centers
        found.append((assignment.inertia(centers), centers))
    least = min(inertia for inertia, _ in found)
    # The same clusters in another order must not win by their rounding.
    return next(centers for inertia, centers in found if inertia <= least * (1 + 1e-9))


def _costs(part: Part, seeds: Centers) -> Vector:
    return seeds.nearest_squares(part.X)[1] * part.weights


def _choose(
    rows: WeightedRows, trial: "type[_Trial]", first: Matrix, fractions: Matrix
) -> tuple[Matrix, float]:
    """Return the seeds, and the mean cost that they leave. Each takes two rounds of messages."""
    given = trial.of, first[0], rows.total / rows.n_rows, fractions.shape[1]
    tracked, seeds = Tracked(rows.parts, _Costs.of, *given), []
    candidates, winner = first, 0
    for step in range(len(fractions) + 1):
        by_part = tracked.sum(_try, candidates, winner)
        totals = [sum(costs) for costs in zip(*by_part, strict=True)]
        winner = totals.index(cost := min(totals))
        seeds.append(candidates[winner])
        if step < len(fractions) and 0 < cost < math.inf:
            masses = [costs[winner] for costs in by_part]
            (candidates,) = drawn(tracked.pairs, masses, fractions[step], _by_cost, winner)
    return np.array(seeds), cost / rows.n_rows


class _Costs(NamedTuple):
    """What a part keeps: its rows' costs if each candidate were a seed, and their block sums."""

    trial: "_Trial"
    costs: Array
    sums: Matrix

    @classmethod
    def of(
        cls, part: Part, maker: Callable[..., "_Trial"], origin: Vector, unit: float, count: int
    ) -> "_Costs":
        n_blocks = -(-len(part.weights) // BLOCK)
        trial = maker(part.X, part.weights / unit, kernel_array(origin))
        dtype = np.float32 if isinstance(trial, _Rounded) else np.float64
        costs = aligned_zeros((count, n_blocks * BLOCK), dtype)
        costs[0] = np.inf
        return cls(trial, costs, np.empty((count, n_blocks)))


def _try(part: Part, kept: _Costs, candidates: Matrix, winner: int) -> list[list[float]]:
    """Make the last winner a seed, and return the part's cost with each of the new candidates."""
    kept.trial.run(part.X, candidates, winner, kept.costs, kept.sums)
    return [kept.sums[: len(candidates)].sum(axis=1).tolist()]


def _by_cost(pair: tuple[Part, _Costs], amounts: Vector, winner: int) -> tuple[Matrix]:
    (part, kept), picks = pair, np.empty(len(amounts), np.int64)
    kernels.draw(kept.costs, kept.sums, winner, kernel_array(amounts), picks)
    return (points_at(part.X, picks),)


class _Rounded(NamedTuple):
    """Dense rows less the origin, as float32 panels."""

    panels: Array
    weights: Array
    origin: Vector
    cuts: list[slice]
    nanoseconds: float

    @classmethod
    def of(cls, X: Array, weights: Vector, origin: Vector) -> "_Rounded":
        rows, every, n_blocks = dense_rows(X), np.arange(len(X)), -(-len(X) // BLOCK)
        panels = aligned_zeros((n_blocks * BLOCK // _LANES, rows.shape[1], _LANES), np.float32)
        shares = np.zeros(n_blocks * BLOCK, np.float32)
        shares[: len(rows)], nanoseconds = weights, len(rows) * (1 + rows.shape[1] / 8)
        cuts = even_shards(n_blocks, nanoseconds, 0)
        parallel_map(
            lambda cut: kernels.round_rows(rows, every, origin, cut.start, cut.stop, panels),
            cuts,
            4 * nanoseconds,
        )
        return cls(panels, shares, origin, cuts, nanoseconds)

    def run(self, _: Any, candidates: Matrix, winner: int, costs: Array, sums: Matrix) -> None:
        points = (candidates - self.origin).astype(np.float32)
        given = self.panels, self.weights, points, np.arange(len(points)), winner, costs, sums
        parallel_map(
            lambda cut: kernels.try_points(*given, cut.start, cut.stop), self.cuts, self.nanoseconds
        )


class _Sparse(NamedTuple):
    """A candidate meets only the rows that share a column with it."""

    inverted: tuple[Indices, Indices, Vector]
    lengths: Vector
    weights: Vector

    @classmethod
    def of(cls, X: Any, weights: Vector, _: Vector) -> "_Sparse":
        columns = SparseRows.of(X.T)
        lengths = np.bincount(columns.columns, columns.entries**2, len(weights))
        return cls(columns.arrays, kernel_array(lengths), weights)

    def run(self, _: Any, candidates: Matrix, winner: int, costs: Array, sums: Matrix) -> None:
        (count, width), cells = candidates.shape, np.flatnonzero(candidates != 0)
        starts, places = cells.searchsorted(np.arange(count + 1) * width), np.arange(count)
        own, squares = (
            (starts, cells % width, candidates.take(cells)),
            np.empty((count, len(self.weights))),
        )
        sparse_products(own, places, self.inverted, squares, places)
        squares *= -2
        squares += self.lengths
        squares += np.bincount(cells // width, own[2] ** 2, count)[:, None]
        _record(np.abs(squares, out=squares), self.weights, winner, costs, sums)


class _Exact(NamedTuple):
    weights: Vector

    @classmethod
    def of(cls, _rows: Any, weights: Vector, _origin: Vector) -> "_Exact":
        return cls(weights)

    def run(self, X: Any, candidates: Matrix, winner: int, costs: Array, sums: Matrix) -> None:
        with np.errstate(all="ignore"):
            squares = np.square(Centers(candidates).distances(X).T)
            _record(squares, self.weights, winner, costs, sums)


_Trial = _Rounded | _Sparse | _Exact


def _record(squares: Matrix, weights: Vector, winner: int, costs: Matrix, sums: Matrix) -> None:
    before, costs[:, len(weights) :] = costs[winner, : len(weights)].copy(), 0
    squares *= weights
    np.minimum(squares, before, out=costs[: len(squares), : len(weights)])
    np.einsum("ijk->ij", costs.reshape(*sums.shape, BLOCK), out=sums)
