"""A sum of decision trees: the one representation for a tree, a forest and a booster."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    aligned_zeros,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.pool import map_shards, parallel_map, thread_count
from tercet.representations import tree_kernels
from tercet.representations.base import expect_width
from tercet.representations.tree_kernels import CATEGORY_SET, NODE, TEST, TILE_ROWS, TREE
from tercet.representations.tree_pieces import cut

# Below this many rows, walking each row down each tree is quicker than filling a tile.
_FEW_ROWS = 8
# A walk has at least this many pairs of a row and a tree under way, and about this many cells.
_LEAST_PAIRS, _WALKED_CELLS = 512, 2**17
_MOST_SHARD_NANOSECONDS = 100_000_000
_MOST_DENSE_CELLS = 2**20
# Up to this many splits a tree, on average, sweeping its pieces is quicker than walking it.
_MOST_CUT = 130
_NO_LEAVES = np.empty((0, 0), np.int64)


@dataclass(frozen=True, eq=False)
class TreeEnsemble:
    """score(x) = base + the sum, over the trees, of the values at the leaf that x reaches.

    The splits of all trees lie end to end, and so do the leaves; a tree has one more leaf than it
    has splits. `rule` says how a split reads its feature:

    - MISSING_LEFT, MISSING_RIGHT: x <= threshold goes left, and NaN goes as named.
    - CATEGORY_SET: x is a code, and goes right if bit x + 1 of `categories` is set. Bit 0 stands
      for NaN and for any code outside 0 to 62.
    """

    n_features: int
    base: Vector  # (outputs,)
    n_splits: Indices  # (trees,)
    first_output: Indices  # (trees,) a tree adds to `width` outputs, from this one on
    feature: Array  # (splits,) int32
    rule: Array  # (splits,) uint8
    threshold: Vector  # (splits,)
    categories: Array  # (splits,) uint64
    children: Array  # (splits, 2) int32: a later split of the same tree, or ~leaf within the tree
    values: Matrix  # (leaves, width)
    cover: Vector  # (leaves,) how much of the training data reached each leaf

    def __post_init__(self) -> None:
        expect_array("base", self.base, np.float64, None)
        expect_array("n_splits", self.n_splits, np.int64, None)
        expect_array("feature", self.feature, np.int32, None)
        trees, splits = len(self.n_splits), len(self.feature)
        expect_within("n_splits", self.n_splits, 0, splits + 1)
        expect_array("first_output", self.first_output, np.int64, trees)
        expect_array("rule", self.rule, np.uint8, int(self.n_splits.sum()))
        expect_array("rule", self.rule, np.uint8, splits)
        expect_array("threshold", self.threshold, np.float64, splits)
        expect_array("categories", self.categories, np.uint64, splits)
        expect_array("children", self.children, np.int32, splits, 2)
        expect_array("values", self.values, np.float64, splits + trees, None)
        expect_array("cover", self.cover, np.float64, splits + trees)
        expect_within("feature", self.feature, 0, self.n_features)
        expect_within("rule", self.rule, 0, CATEGORY_SET + 1)
        if (
            np.isnan(self.threshold) & (self.rule != CATEGORY_SET)
        ).any() or splits + trees >= 2**31:
            raise ValueError("A threshold is not a number, or there are too many leaves.")
        spare_outputs = len(self.base) - self.values.shape[1]
        expect_within("first_output", self.first_output, 0, spare_outputs + 1)
        seen = np.zeros(2 * splits + 1, np.bool_)
        if not tree_kernels.are_trees(self.n_splits, self.children, seen):
            raise ValueError("children does not describe trees.")

    @property
    def n_trees(self) -> int:
        return len(self.n_splits)

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def n_parameters(self) -> int:
        return len(self.feature) + self.values.size

    def scores(self, design: Matrix) -> Matrix:
        expect_width(design, self.n_features)
        if hasattr(design, "tocsr"):
            return self._of_sparse(design, TreeEnsemble.scores)
        scores = np.empty((len(design), len(self.base)))
        if len(design) < _FEW_ROWS:
            self._walk(design, scores, _NO_LEAVES)
        elif (sweeping_form := self._sweeping_form) is None:
            self._walk_in_shards(design, scores, _NO_LEAVES)
        else:

            def sweep_shard(shard: slice) -> None:
                rows = kernel_array(design[shard])
                tile = aligned_zeros((len(sweeping_form[0]), TILE_ROWS), np.float64)
                sums = aligned_zeros((len(self.base), TILE_ROWS), np.float64)
                tree_kernels.sweep(rows, *sweeping_form, self.base, tile, sums, scores[shard])

            map_shards(sweep_shard, len(design), 2 * self.n_trees + self.n_features + 1)
        return scores

    def leaves(self, design: Matrix) -> Indices:
        """Return the leaf that each row reaches in each tree, counted within the tree."""
        expect_width(design, self.n_features)
        if hasattr(design, "tocsr"):
            return self._of_sparse(design, TreeEnsemble.leaves)
        leaves = np.empty((len(design), self.n_trees), np.int64)
        self._walk_in_shards(design, np.empty((0, 0)), leaves)
        return leaves

    def first(self, n_trees: int) -> Self:
        """Return the ensemble of the first `n_trees` trees."""
        return self.between(0, n_trees)

    def between(self, start: int, stop: int) -> Self:
        """Return the ensemble of the trees from `start` up to `stop`, with the same base."""
        splits = slice(int(self.n_splits[:start].sum()), int(self.n_splits[:stop].sum()))
        trees, leaves = slice(start, stop), slice(splits.start + start, splits.stop + stop)
        spans = {"n_splits": trees, "first_output": trees, "values": leaves, "cover": leaves}
        cut = {name: getattr(self, name)[spans.get(name, splits)] for name in _TREE_FIELDS}
        return replace(self, **cut)

    @classmethod
    def sum_of(cls, parts: Sequence[Self]) -> Self:
        """Return the ensemble whose scores are the sum of the parts' scores."""
        joined = {name: np.concatenate([getattr(p, name) for p in parts]) for name in _TREE_FIELDS}
        return cls(parts[0].n_features, np.sum([part.base for part in parts], axis=0), **joined)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _of_sparse(self, design: Any, answer: Callable[[Self, Matrix], Array]) -> Array:
        """Make a few rows dense at a time, in only the columns that the trees read."""
        used, narrowed = self._narrowed
        rows, size = design.tocsr()[:, used], max(_FEW_ROWS, _MOST_DENSE_CELLS // len(used))
        answer(narrowed, np.zeros((_FEW_ROWS, len(used))))  # so that no thread builds its forms

        def answer_shard(start: int) -> Array:
            return answer(narrowed, rows[start : start + size].toarray())

        return np.vstack(parallel_map(answer_shard, range(0, max(rows.shape[0], 1), size)))

    @cached_property
    def _narrowed(self) -> tuple[Indices, Self]:
        used, places = np.unique(np.append(self.feature, 0), return_inverse=True)
        return used, replace(self, n_features=len(used), feature=places[:-1].astype(np.int32))

    def _walk_in_shards(self, design: Matrix, scores: Matrix, leaves: Indices) -> None:
        _ = self._linked_form  # built once, and not by each thread
        row_nanoseconds = 15 * self.n_trees + self.n_features + 1
        nanoseconds = row_nanoseconds * len(design)
        # Each shard reads all the trees from memory, so there are as few as the cache allows.
        most_rows = max(_WALKED_CELLS // (self.n_features + self.n_outputs + 1), _LEAST_PAIRS)
        most_rows = min(most_rows, 8192, 64 + _MOST_SHARD_NANOSECONDS // row_nanoseconds)
        n_threads = thread_count(nanoseconds)
        n_shards = n_threads * math.ceil(len(design) / (n_threads * most_rows))
        size = math.ceil(len(design) / n_shards) if n_shards else 1

        def walk_shard(start: int) -> None:
            shard = slice(start, start + size)
            self._walk(design[shard], scores[shard], leaves[shard])

        parallel_map(walk_shard, range(0, len(design), size), nanoseconds)

    def _walk(self, design: Matrix, scores: Matrix, leaves: Indices) -> None:
        size = max(_LEAST_PAIRS, 1 << (len(design) - 1).bit_length())
        pairs, ends = np.empty(size, np.uint64), np.empty(size, np.int32)
        tree_kernels.walk(kernel_array(design), *self._linked_form, pairs, ends, scores, leaves)

    def _in_pieces(self) -> Self | None:
        """Return the same function as a sum of trees that are small enough to sweep."""
        n_splits, children = (
            kernel_array(self.n_splits, np.int64),
            kernel_array(self.children, np.int32),
        )
        if self.values.shape[1] > 1 or not (
            pieces := cut(n_splits, children, tree_kernels.MOST_SWEPT_LEAVES - 1)
        ):
            return None
        tests = "feature", "rule", "threshold", "categories"
        return replace(
            self,
            n_splits=pieces.n_splits,
            first_output=self.first_output[pieces.tree],
            children=pieces.children,
            values=np.append(self.values, 0)[pieces.leaf, None],
            cover=np.append(self.cover, 0)[pieces.leaf],
            **{name: getattr(self, name)[pieces.split] for name in tests},
        )

    def _records(self, is_global: bool) -> tuple[Array, Array, Matrix]:
        trees = np.zeros(self.n_trees, TREE)
        trees["first_split"] = np.cumsum(self.n_splits) - self.n_splits
        trees["n_splits"], trees["first_output"] = self.n_splits, self.first_output
        nodes = np.empty(len(self.feature), NODE)
        parts = self.feature, self.rule, self.threshold, self.categories, self.children
        feature, rule, threshold, sets, children = (
            kernel_array(each, each.dtype) for each in parts
        )
        tree_kernels.link_nodes(trees, feature, rule, threshold, sets, children, is_global, nodes)
        return trees, nodes, kernel_array(self.values)

    @cached_property
    def _walking_form(self) -> tuple[Array, Array, Matrix]:
        return self._records(is_global=False)

    @cached_property
    def _linked_form(self) -> tuple[Array, Array, Matrix, Vector, bool]:
        has_sets = bool((self.rule == CATEGORY_SET).any())
        return *self._records(is_global=True), kernel_array(self.base), has_sets

    @cached_property
    def _sweeping_form(self) -> tuple[Indices, Array, Array, Matrix] | None:
        if self.n_splits.max(initial=0) >= tree_kernels.MOST_SWEPT_LEAVES:
            pieces = self._in_pieces() if len(self.feature) <= _MOST_CUT * self.n_trees else None
            return pieces._sweeping_form if pieces else None
        trees, nodes, values = self._walking_form
        tests, ordered_values = np.empty(len(nodes), TEST), np.empty_like(values)
        readings, tile_row = np.unique(3 * nodes["feature"] + self.rule, return_inverse=True)
        trees, spans = trees.copy(), np.empty((tree_kernels.MOST_SWEPT_LEAVES, 2), np.int64)
        tree_kernels.order_for_sweep(trees, nodes, tile_row, values, spans, tests, ordered_values)
        return readings.astype(np.int64), trees, tests, ordered_values


_TREE_FIELDS = [field.name for field in fields(TreeEnsemble)][2:]
