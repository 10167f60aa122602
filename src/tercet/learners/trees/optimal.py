"""The best tree of a small depth, as a problem for `BranchAndBound`.

Adding rows never lowers the loss of the best tree. So a range of cuts costs at least the best tree
on the rows that all of them send left, plus the best tree on the rows that all of them send right.
A range is halved until that bound rules it out (as in Brita, van der Linden and Demirović, 2025).
A category's levels are likewise placed left or right one at a time. Each subtree is the same
problem one level down, and the kernels solve the last level outright.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.learners.trees.grower import Grower
from tercet.learners.trees.pruning import prune
from tercet.learners.trees.search import Cut, Plan, plan_of
from tercet.learners.trees.state import TIE
from tercet.learners.trees.training import Training
from tercet.optimizers.discrete import BranchAndBound, Candidate, SearchOutcome

_TO_THE_END = BranchAndBound(time_limit=None)  # the outermost search's deadline still holds


class _Range(NamedTuple):
    """The cuts after `ranks[start:stop]`, and the least that their two subtrees can cost."""

    cut: Cut
    ranks: Indices
    start: int
    stop: int
    left_bound: float
    right_bound: float


class _Levels(NamedTuple):
    """The cuts that send some levels left and some right, whatever they do with the others."""

    cut: Cut
    left: tuple[int, ...]
    right: tuple[int, ...]
    undecided: tuple[int, ...]


_State: TypeAlias = Plan | _Range | _Levels | None


def best_plan(
    training: Training, weights: Vector, leaf_price: float, seed: int, optimizer: BranchAndBound
) -> SearchOutcome[Plan]:
    """Search for the tree of least loss plus `leaf_price` for each leaf."""
    table, unavoidable = training.table, 0.0
    if table.costs.size:  # a row with a negative cost would break the bounds
        least = table.costs.min(axis=1)
        unavoidable = float(weights @ least[table.labels])
        training = replace(training, table=table._replace(costs=table.costs - least[:, None]))
    trees = _Subproblems(Grower(training), weights, leaf_price, seed)
    depth, rows = training.recipe.max_depth, np.flatnonzero(weights)
    found = trees.solve(rows, depth, trees.has_limits, optimizer)
    return replace(found, cost=found.cost + unavoidable, bound=found.bound + unavoidable)


class _Subproblems:
    """What the searches for all the subtrees of one fit share."""

    def __init__(self, grower: Grower, weights: Vector, leaf_price: float, seed: int) -> None:
        self.table, recipe = grower.training.table, grower.training.recipe
        self._grower, self._weights, self._seed = grower, weights, seed
        self.leaf_price = leaf_price
        self._least_weight = recipe.least_weight_share * float(weights.sum())
        self.has_limits = bool(self._least_weight) or recipe.least_rows_to_split > 2
        self._has_one_order = recipe.n_classes == 2 or len(self.table.targets) == 1
        root = grower.grow(weights, seed, recipe._replace(max_depth=0)).nodes[0]
        self.tolerance = 10 * TIE * abs(float(root["loss"]))

    def solve(
        self, rows: Indices, depth: int, is_limited: bool, optimizer: BranchAndBound
    ) -> SearchOutcome[Any]:
        """Search for the best plan, with or without the limits on the size of a node."""
        problem = _Problem(self, rows, depth, is_limited)
        incumbent = self.greedy(rows, depth, is_limited)
        if problem.features:
            return optimizer.search(problem, incumbent)
        return SearchOutcome(incumbent.state, incumbent.cost, incumbent.cost, "converged", 0)

    def greedy(self, rows: Indices, depth: int, is_limited: bool) -> Candidate[_State]:
        if not len(rows):
            return Candidate({}, self.leaf_price)
        weights = np.zeros(len(self._weights))
        weights[rows] = self._weights[rows]
        share = self._least_weight and self._least_weight / float(weights.sum())
        recipe = self._grower.training.recipe._replace(max_depth=depth, least_weight_share=share)
        if self.has_limits and not is_limited:
            recipe = recipe._replace(least_rows=1, least_rows_to_split=2, least_weight_share=0.0)
        tree = self._grower.grow(weights, self._seed, recipe)
        cost = prune(tree, self.leaf_price)
        return Candidate(plan_of(tree), cost)

    def open_features(self, n_rows: int, depth: int, is_limited: bool) -> list[int]:
        """Return the features whose cuts need a search, beyond what `greedy` finds."""
        least = self._grower.training.recipe.least_rows_to_split if is_limited else 2
        if depth == 0 or n_rows < least:
            return []
        if depth > 1:
            return list(range(len(self.table.is_categorical)))
        if self._has_one_order and not is_limited:
            return []
        return list(np.flatnonzero(self.table.is_categorical).tolist())

    def may_be_leaf(self, rows: Indices) -> bool:
        is_heavy = self._weights[rows].sum() >= self._least_weight * (1 - 1e-14)
        return bool(is_heavy and len(rows) >= self._grower.training.recipe.least_rows)


class _Problem:
    """The best tree on some rows. The start is None, and an answer is a plan."""

    def __init__(self, trees: _Subproblems, rows: Indices, depth: int, is_limited: bool) -> None:
        self._trees, self._rows, self._depth, self._is_limited = trees, rows, depth, is_limited
        self.features = trees.open_features(len(rows), depth, is_limited)

    def start(self) -> Candidate[_State]:
        return self._open(None, 2 * self._trees.leaf_price)

    def expand(
        self, state: _State, ceiling: float, most: int | None
    ) -> Iterator[Candidate[_State]]:
        if isinstance(state, _Range):
            yield from self._halve(state, ceiling)
        elif isinstance(state, _Levels):
            yield from self._place_level(state, ceiling)
        else:
            table, price = self._trees.table, self._trees.leaf_price
            for feature in self.features:
                for column in range(*table.first_column[feature : feature + 2]):
                    cut = Cut(feature, column)
                    ranks, counts = np.unique(
                        table.ranks_of(self._rows, column), return_counts=True
                    )
                    if len(ranks) > 1 and table.is_categorical[feature]:
                        first, *rest = ranks[np.argsort(-counts, kind="stable")].tolist()
                        levels = _Levels(cut, (first,), (), tuple(rest))
                        yield from self._place_level(levels, ceiling)
                    elif len(ranks) > 1:
                        whole = _Range(cut, ranks, 0, len(ranks) - 1, price, price)
                        yield from self._halve(whole, ceiling)

    def _halve(self, cuts: _Range, ceiling: float) -> Iterator[Candidate[_State]]:
        middle = (cuts.start + cuts.stop) // 2
        cut = cuts.cut._replace(rank=int(cuts.ranks[middle]))
        goes_right = cut.goes_right(self._trees.table, self._rows)
        left, right = self._best(self._rows[~goes_right]), self._best(self._rows[goes_right])
        yield from self._answer(cut, left, right, ceiling)
        lower = cuts._replace(stop=middle, right_bound=right.bound)
        upper = cuts._replace(start=middle + 1, left_bound=left.bound)
        for half in (lower, upper):
            if half.start < half.stop:
                yield self._open(half, half.left_bound + half.right_bound, left.cost + right.cost)

    def _place_level(self, cuts: _Levels, ceiling: float) -> Iterator[Candidate[_State]]:
        ranks, level = self._trees.table.ranks_of(self._rows, cuts.cut.column), cuts.undecided[:1]
        for left_levels, right_levels in (
            (cuts.left + level, cuts.right),
            (cuts.left, cuts.right + level),
        ):
            left = self._best(self._rows[np.isin(ranks, left_levels)])
            right = self._best(self._rows[np.isin(ranks, right_levels)])
            if rest := cuts.undecided[1:]:
                yield self._open(
                    _Levels(cuts.cut, left_levels, right_levels, rest), left.bound + right.bound
                )
            elif right_levels:
                cut = cuts.cut._replace(categories=sum(1 << at for at in right_levels))
                yield from self._answer(cut, left, right, ceiling)

    def _best(self, rows: Indices, is_limited: bool = False) -> SearchOutcome[Plan]:
        """Solve a side. Without the limits on a node's size, its cost bounds any larger side."""
        return self._trees.solve(rows, self._depth - 1, is_limited, _TO_THE_END)

    def _answer(
        self, cut: Cut, left: SearchOutcome[Plan], right: SearchOutcome[Plan], ceiling: float
    ) -> Iterator[Candidate[_State]]:
        ceiling -= self._trees.tolerance
        if self._is_limited and left.cost + right.cost < ceiling:
            goes_right = cut.goes_right(self._trees.table, self._rows)
            sides = self._rows[~goes_right], self._rows[goes_right]
            if not all(map(self._trees.may_be_leaf, sides)):
                return
            left, right = (self._best(side, is_limited=True) for side in sides)
        if (cost := left.cost + right.cost) < ceiling:
            plan = {1: cut}
            for side, below in enumerate((left.best, right.best), start=1):
                plan |= {node + (side << node.bit_length() - 1): at for node, at in below.items()}
            yield Candidate(plan, cost, bound=math.inf)

    def _open(
        self, state: _State, bound: float, priority: float | None = None
    ) -> Candidate[_State]:
        """What cannot do better than rounding error is ruled out."""
        priority = bound if priority is None else priority
        return Candidate(state, math.inf, bound + self._trees.tolerance, priority)
