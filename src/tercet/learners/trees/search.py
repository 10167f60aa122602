"""Growing a tree as a search problem, for `BeamSearch` and for a user's own criterion.

This is the general path, in NumPy. Under `GreedySearch` it grows the same tree as the kernels.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.learners.trees.grower import Grower, Grown
from tercet.learners.trees.state import LEAF, TIE, Table
from tercet.learners.trees.training import Training
from tercet.objectives.criteria import Criterion
from tercet.optimizers.discrete import Candidate
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT


class Cut(NamedTuple):
    """Ranks up to `rank` in a column go left, or for a category those outside `categories`."""

    feature: int
    column: int
    rank: int = 0
    categories: int = 0

    def goes_right(self, table: Table, rows: Indices) -> Mask:
        ranks = table.ranks_of(rows, self.column)
        if table.is_categorical[self.feature]:
            return np.asarray((np.uint64(self.categories) >> ranks) & np.uint64(1) == 1)
        return np.asarray(ranks > self.rank)


# A tree's cuts by their node. The root is 1, and the children of n are 2n and 2n + 1.
Plan: TypeAlias = Mapping[int, Cut]


def built(plan: Plan, grower: Grower, weights: Vector) -> Grown:
    """Carry out a plan on the rows, which gives it thresholds and values."""
    training = grower.training
    grower.grow(weights, 0, training.recipe._replace(max_depth=0))
    index_of = {1: 0}
    for node, cut in sorted(plan.items()):
        rule = CATEGORY_SET if training.table.is_categorical[cut.feature] else MISSING_RIGHT
        fields = {"feature": cut.feature, "column": cut.column, "cut": cut.rank}
        children = grower.split(index_of[node], rule=rule, categories=cut.categories, **fields)
        index_of[2 * node], index_of[2 * node + 1] = children
    tree = grower.tree()
    if training.recipe.n_classes:  # the kernels may not know the criterion
        impurities = training.criterion.impurity(tree.values)
        tree.nodes["loss"] = impurities * tree.nodes["weight"] / training.loss_unit
    return tree


def plan_of(tree: Grown) -> Plan:
    plan, waiting = {}, [(1, 0)]
    while waiting:
        node, index = waiting.pop()
        record = tree.nodes[index]
        if record["left"] != LEAF:
            names = "feature", "column", "cut", "categories"
            plan[node] = Cut(*(int(record[name]) for name in names))
            waiting += [(2 * node, record["left"]), (2 * node + 1, record["right"])]
    return plan


@dataclass(frozen=True, eq=False)
class _Leaf:
    """A set of rows, which remembers its best cuts for all the trees that share it."""

    problem: "GrowthProblem"
    node: int
    rows: Indices

    @cached_property
    def loss(self) -> float:
        return self.problem.loss(self.rows)

    @cached_property
    def options(self) -> list[tuple[float, Cut]]:
        return self.problem.best_cuts(self)

    def children(self, cut: Cut) -> tuple["_Leaf", "_Leaf"]:
        if cut not in (known := self._children):
            goes_right = cut.goes_right(self.problem.training.table, self.rows)
            left = _Leaf(self.problem, 2 * self.node, self.rows[~goes_right])
            known[cut] = left, _Leaf(self.problem, 2 * self.node + 1, self.rows[goes_right])
        return known[cut]

    @cached_property
    def _children(self) -> dict[Cut, tuple["_Leaf", "_Leaf"]]:
        return {}


class Partial(NamedTuple):
    plan: Plan
    leaves: tuple[_Leaf, ...]


class GrowthProblem:
    """A step splits the leaf that has the best cut, in any one column's best way.

    A tree costs its loss plus `leaf_price` for each leaf. Its promise is its cost less the best
    gain at each of its leaves, so a beam looks one step ahead.
    """

    def __init__(self, training: Training, weights: Vector, leaf_price: float = 0.0) -> None:
        self.training, self._weights, self._leaf_price = training, weights, leaf_price
        self._total_weight = float(weights.sum())

    def start(self) -> Candidate[Partial]:
        return self._candidate({}, (_Leaf(self, 1, np.flatnonzero(self._weights)),))

    def expand(
        self, state: Partial, ceiling: float, most: int | None
    ) -> Iterator[Candidate[Partial]]:
        can_split = [leaf for leaf in state.leaves if leaf.options]
        if can_split and len(state.leaves) != self.training.recipe.max_leaves:
            chosen = max(can_split, key=lambda leaf: leaf.options[0][0])
            others = tuple(leaf for leaf in state.leaves if leaf is not chosen)
            for _, cut in chosen.options[:most]:
                plan = {**state.plan, chosen.node: cut}
                yield self._candidate(plan, others + chosen.children(cut))

    def loss(self, rows: Indices) -> float:
        """Return the impurity of the rows times their weight, in the kernels' unit."""
        criterion, weights = self.training.criterion, self._weights[rows]
        if isinstance(criterion, Criterion):
            impurity = criterion.impurity(self._channels(rows).sum(axis=0))
            return float(impurity * weights.sum() / self.training.loss_unit)
        centred = self._channels(rows)[:, 1:]
        return float((centred**2 / weights[:, None]).sum())

    def best_cuts(self, leaf: _Leaf) -> list[tuple[float, Cut]]:
        """Return each column's best cut and its gain, the best first."""
        table, recipe, rows = self.training.table, self.training.recipe, leaf.rows
        targets = table.labels[None, rows] if recipe.n_classes else table.targets[:, rows]
        is_deep = leaf.node.bit_length() > recipe.max_depth
        if is_deep or len(rows) < recipe.least_rows_to_split or (targets == targets[:, :1]).all():
            return []
        channels, found = np.c_[self._channels(rows), np.ones(len(rows))], []
        for feature, first in enumerate(table.first_column[:-1].tolist()):
            for column in range(first, table.first_column[feature + 1]):
                ranks, places = np.unique(table.ranks_of(rows, column), return_inverse=True)
                sums = np.stack([np.bincount(places, channel) for channel in channels.T], axis=1)
                found += self._best_cut(Cut(feature, column), ranks, sums)
        least_gain = recipe.least_gain * self._total_weight - TIE * leaf.loss
        return sorted((each for each in found if each[0] >= least_gain), key=lambda each: -each[0])

    def _best_cut(self, cut: Cut, ranks: Array, sums: Array) -> list[tuple[float, Cut]]:
        """`sums` has a row for each rank: its channels, and then its number of rows."""
        recipe, weights = self.training.recipe, self._weight(sums[:, :-1])
        is_categorical = self.training.table.is_categorical[cut.feature]
        orders = np.arange(len(ranks))[None]
        if is_categorical:
            orders = np.argsort(sums[:, int(not recipe.n_classes) : -1].T / weights, kind="stable")
        left = sums[orders].cumsum(axis=1)[:, :-1]
        right = sums[orders][:, ::-1].cumsum(axis=1)[:, -2::-1] if len(ranks) > 1 else left
        lighter = np.minimum(self._weight(left[..., :-1]), self._weight(right[..., :-1]))
        is_allowed = np.minimum(left[..., -1], right[..., -1]) >= recipe.least_rows
        is_allowed &= lighter >= max(
            recipe.least_weight_share * self._total_weight * (1 - 1e-14), TIE * weights.sum()
        )
        if not is_allowed.any():
            return []
        gains = np.where(is_allowed, self._gains(left[..., :-1], right[..., :-1]), -np.inf)
        is_best = gains >= gains.max() - TIE * abs(gains.max())
        order, place = np.unravel_index(is_best.argmax(), gains.shape)
        on_right = ranks[orders[order, place + 1 :]].tolist() if is_categorical else []
        chosen = cut._replace(rank=int(ranks[place]), categories=sum(1 << at for at in on_right))
        return [(float(gains[order, place]), chosen)]

    def _channels(self, rows: Indices) -> Matrix:
        table, n_classes = self.training.table, self.training.recipe.n_classes
        weights = self._weights[rows]
        if n_classes:
            return np.asarray((table.labels[rows, None] == np.arange(n_classes)) * weights[:, None])
        targets = table.targets[:, rows].T
        centred = targets - np.average(targets, axis=0, weights=weights)
        return np.asarray(np.c_[weights, centred * weights[:, None]])

    def _weight(self, channels: Array) -> Array:
        return channels.sum(axis=-1) if self.training.recipe.n_classes else channels[..., 0]

    def _gains(self, left: Array, right: Array) -> Array:
        if self.training.recipe.n_classes:
            gains = self.training.criterion.gain(left, right) * self._weight(left + right)
            return np.asarray(gains / self.training.gain_unit)
        return np.asarray(
            sum((side[..., 1:] ** 2).sum(axis=-1) / side[..., 0] for side in (left, right))
        )

    def _candidate(self, plan: Plan, leaves: tuple[_Leaf, ...]) -> Candidate[Partial]:
        cost = sum(leaf.loss + self._leaf_price for leaf in leaves)
        gains = sorted((leaf.options[0][0] for leaf in leaves if leaf.options), reverse=True)
        steps_left = (self.training.recipe.max_leaves or 2 * len(leaves)) - len(leaves)
        return Candidate(Partial(plan, leaves), cost, priority=cost - sum(gains[:steps_left]))
