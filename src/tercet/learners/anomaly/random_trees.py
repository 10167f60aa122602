"""Growing isolation trees: small samples, cut at random until each row is alone."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.random import random_fraction
from tercet.learners.trees.training import made_dense
from tercet.representations.tree_kernels import MISSING_LEFT, MISSING_RIGHT
from tercet.representations.trees import TreeEnsemble

# The cuts of this many nodes at the top of each tree are spread evenly over the trees.
_SPREAD_NODES = 15
_MOST_DEPTH = 64


class Draws(NamedTuple):
    """What is drawn for each tree before it grows."""

    rows: Indices  # (trees, sample size)
    columns: Indices  # (trees, columns that a tree may cut)
    top_cuts: Matrix  # (trees, _SPREAD_NODES) fractions, each of which picks a column and a place
    seeds: Array  # (trees,) uint64


class Grown(NamedTuple):
    n_splits: Indices
    feature: Array
    rule: Array
    threshold: Vector
    children: Array
    depths: Vector
    cover: Vector


@dataclass(frozen=True, eq=False)
class Planting:
    """The rows, and how each tree draws from them.

    Each tree alone is as random as those of Liu, Ting and Zhou (2008). Together they cover the
    columns and the places to cut more evenly, as a Latin hypercube, so the forest varies less.
    """

    design: Any  # dense, or sparse in CSR form
    n_units: int  # a row of weight w is as w units, laid end to end
    weight_ends: Vector | None  # in units
    sample_size: int
    n_columns: int
    bootstrap: bool

    def trees(self, draws: Draws) -> TreeEnsemble:
        """Grow trees whose leaves hold (path length - expected length) / expected length."""
        if isinstance(self.design, np.ndarray):
            return self._grown(self.design, draws)
        return TreeEnsemble.sum_of([self._of_sparse(draws, at) for at in range(len(draws.rows))])

    def _of_sparse(self, draws: Draws, at: int) -> TreeEnsemble:
        """Make one tree's rows dense, in those of its columns where they have an entry."""
        sample = self.design[draws.rows[at]]
        columns = np.intersect1d(sample.indices, draws.columns[at])
        columns = columns if len(columns) else draws.columns[at, :1]
        rows, places = (np.arange(count)[None] for count in (self.sample_size, len(columns)))
        own = Draws(rows, places, draws.top_cuts[at : at + 1], draws.seeds[at : at + 1])
        tree = self._grown(made_dense(sample[:, columns], "Each tree's sample"), own)
        return replace(tree, feature=columns[tree.feature].astype(np.int32))

    def _grown(self, design: Matrix, draws: Draws) -> TreeEnsemble:
        n_trees, room = len(draws.rows), draws.rows.size
        grown = Grown(
            np.empty(n_trees, np.int64),
            np.empty(room, np.int32),
            np.empty(room, np.uint8),
            np.empty(room),
            np.empty((room, 2), np.int32),
            np.empty(room),
            np.empty(room),
        )
        most_depth = math.ceil(math.log2(self.sample_size))
        waiting = np.empty((_MOST_DEPTH + 1, 6), np.int64)
        count = _grow(design, draws, most_depth, np.empty(self.sample_size), waiting, grown)
        cover = grown.cover[: count + n_trees].copy()
        expected = expected_depths(self.sample_size)
        lengths = grown.depths[: count + n_trees] + expected[cover.astype(np.int64)]
        feature, rule, threshold, children = (part[:count].copy() for part in grown[1:5])
        return TreeEnsemble(
            self.design.shape[1],
            np.zeros(1),
            grown.n_splits,
            np.zeros(n_trees, np.int64),
            feature,
            rule,
            threshold,
            np.zeros(count, np.uint64),
            children,
            (lengths / expected[-1] - 1)[:, None],
            cover,
        )

    def draws(self, n_trees: int, generator: np.random.Generator) -> Draws:
        columns = np.tile(np.arange(self.design.shape[1]), (n_trees, 1))
        if self.n_columns < self.design.shape[1]:
            columns = generator.permuted(columns, axis=1)[:, : self.n_columns].copy()
        strata = generator.permuted(np.arange(n_trees)[:, None].repeat(_SPREAD_NODES, 1), axis=0)
        top_cuts = np.ascontiguousarray((strata + generator.random(strata.shape)) / n_trees)
        seeds = generator.integers(2**64, size=n_trees, dtype=np.uint64)
        return Draws(self._rows(n_trees, generator), columns, top_cuts, seeds)

    def _rows(self, n_trees: int, generator: np.random.Generator) -> Indices:
        fractions = generator.random((n_trees, self.sample_size))
        if self.bootstrap:
            units = (fractions * self.n_units).astype(np.int64)
        else:  # one unit from each of as many stretches, which start at a random unit
            ends = np.arange(self.sample_size + 1) * self.n_units // self.sample_size
            units = (fractions * np.diff(ends)).astype(np.int64) + ends[:-1]
            units += generator.integers(self.n_units, size=(n_trees, 1))
            units -= self.n_units * (units >= self.n_units)
        if self.weight_ends is None:
            return units
        return np.searchsorted(self.weight_ends, units + 1 - generator.random((n_trees, 1)))


def expected_depths(most_rows: int) -> Vector:
    """Return c(n) for n up to `most_rows`: the mean depth at which random cuts part n rows."""
    sizes = np.arange(3, most_rows + 1)
    return np.append([0, 0, 1], 2 * (np.log(sizes - 1) + np.euler_gamma - (sizes - 1) / sizes))


@inlined
def _read_column(
    design: Matrix, rows: Indices, tree: int, start: int, end: int, column: int, values: Vector
) -> tuple[float, float]:
    """Copy out a node's values, and return the least and the greatest of the finite ones."""
    low, high = np.inf, -np.inf
    for at in range(np.uint64(start), np.uint64(end)):
        value = values[at] = design[np.uint64(rows[tree, at]), np.uint64(column)]
        finite = value + (value - value)  # NaN if the value is infinite, and NaN loses below
        low, high = finite if finite < low else low, finite if finite > high else high
    return low, high


@inlined
def _partition(
    rows: Indices, tree: int, start: int, end: int, values: Vector, cut: float, gaps_left: bool
) -> int:
    border = np.uint64(start)
    for at in range(np.uint64(start), np.uint64(end)):
        rows[tree, at], rows[tree, border] = rows[tree, border], rows[tree, at]
        border += np.uint64((values[at] <= cut) | (gaps_left & np.isnan(values[at])))
    return int(np.int64(border))


@inlined
def _wait(waiting: Indices, at: int, node: tuple[int, int, int, int, int, int]) -> None:
    for field in range(6):
        waiting[at, field] = node[field]


@kernel
def _grow(
    design: Matrix, draws: Draws, most_depth: int, values: Vector, waiting: Indices, grown: Grown
) -> int:
    """Grow each tree depth first, and return the number of splits in all.

    A waiting node has a run of rows, a depth, its number in a heap, the slot that its parent keeps
    for it, and the number of columns at the head of the tree's list that may still vary.
    """
    rows, columns, n_splits = draws.rows, draws.columns, 0
    for tree in range(len(rows)):
        first, n_leaves, seed, n_draws, n_waiting = n_splits, 0, draws.seeds[tree], 0, 1
        _wait(waiting, 0, (0, rows.shape[1], 0, 0, -1, columns.shape[1]))
        while n_waiting:
            n_waiting -= 1
            start, end, depth = waiting[n_waiting, 0], waiting[n_waiting, 1], waiting[n_waiting, 2]
            node, slot, n_open = waiting[n_waiting, 3], waiting[n_waiting, 4], waiting[n_waiting, 5]
            low, high, column, place = 0.0, 0.0, 0, 0.0
            is_spread = node < _SPREAD_NODES
            while end - start > 1 and depth < most_depth and n_open and not low < high:
                fraction = (
                    draws.top_cuts[tree, node] if is_spread else random_fraction(seed, n_draws)
                )
                pick, n_draws, is_spread = (
                    min(int(fraction * n_open), n_open - 1),
                    n_draws + 1,
                    False,
                )
                column, place = columns[tree, pick], fraction * n_open - pick
                low, high = _read_column(design, rows, tree, start, end, column, values)
                if not low < high:
                    n_open -= 1
                    columns[tree, pick], columns[tree, n_open] = columns[tree, n_open], column
            if slot >= 0:
                grown.children[slot >> 1, slot & 1] = n_splits - first if low < high else ~n_leaves
            if not low < high:
                leaf, n_leaves = first + tree + n_leaves, n_leaves + 1
                grown.depths[leaf], grown.cover[leaf] = depth, end - start
                continue
            cut = low + (high * place - low * place)
            cut = cut if low <= cut < high else low
            n_left = n_right = 0
            for at in range(np.uint64(start), np.uint64(end)):
                n_left, n_right = n_left + (values[at] <= cut), n_right + (values[at] > cut)
            # A gap goes where a random row of the node would, so it is in itself nothing unusual.
            gaps_left = random_fraction(~seed, n_draws) * (n_left + n_right) < n_left
            border = _partition(rows, tree, start, end, values, cut, gaps_left)
            grown.feature[n_splits], grown.threshold[n_splits] = column, cut
            grown.rule[n_splits] = MISSING_LEFT if gaps_left else MISSING_RIGHT
            slot, n_splits = 2 * n_splits, n_splits + 1
            _wait(waiting, n_waiting, (border, end, depth + 1, 2 * node + 2, slot + 1, n_open))
            _wait(waiting, n_waiting + 1, (start, border, depth + 1, 2 * node + 1, slot, n_open))
            n_waiting += 2
        grown.n_splits[tree] = n_splits - first
    return n_splits
