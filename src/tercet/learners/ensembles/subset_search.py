"""Choosing columns, as problems for the discrete searches and as a black box."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.pool import parallel_map
from tercet.learners.ensembles.subset_scores import (
    EstimatorCosts,
    ResidualCosts,
    Subset,
    SubsetCosts,
)
from tercet.optimizers.black_box import BlackBox
from tercet.optimizers.discrete import Candidate, SearchOutcome
from tercet.optimizers.genomes import Binary, Reals


class Selection(NamedTuple):
    """The columns chosen, in their order, and their cost or else those that may still be added."""

    chosen: Subset
    cost: float = math.inf
    others: Indices = np.empty(0, np.int64)


@dataclass(frozen=True)
class Goal:
    """A subset has `most` columns if `is_fixed`, and else up to that many.

    Each column multiplies the cost by `growth`.
    """

    n_columns: int
    most: int
    is_fixed: bool
    growth: float = 1.0

    @classmethod
    def by_information(cls, n_columns: int, n_rows: float) -> "Goal":
        """Minimize n log(residual) + size log(max(n, columns^2)), with at most n / 2 columns.

        That is the Bayesian information criterion, or where the columns are many the stricter risk
        inflation criterion of Foster and George (1994).
        """
        most = min(n_columns, max(1, int(n_rows / 2)))
        return cls(n_columns, most, False, float(max(n_rows, n_columns**2) ** (1 / n_rows)))

    def admits(self, size: int) -> bool:
        return size == self.most or not self.is_fixed


class ForwardSelection:
    """Adds any one column. With no set size, a column must lower the cost.

    `promising` is the best guess so far, for a search that runs out of time before it has a subset.
    """

    def __init__(self, costs: SubsetCosts, goal: Goal) -> None:
        self._costs, self._goal = costs, goal
        self.promising: Subset = ()

    def start(self) -> Candidate[Selection]:
        return Candidate(Selection(()), math.inf)

    def expand(
        self, state: Selection, ceiling: float, most: int | None
    ) -> Iterator[Candidate[Selection]]:
        goal, size = self._goal, len(state.chosen) + 1
        if size > goal.most:
            return
        others = np.delete(np.arange(goal.n_columns), state.chosen)
        costs = _finite(self._costs.with_each(state.chosen, others)) * goal.growth**size
        order = np.argsort(costs, kind="stable")
        self.promising = (*state.chosen, *others[order].tolist())[
            : goal.most if goal.is_fixed else size
        ]
        for column, cost in zip(others[order[:most]].tolist(), costs[order].tolist(), strict=False):
            if cost < (math.inf if goal.is_fixed else state.cost):
                chosen, total = (*state.chosen, column), cost if goal.admits(size) else math.inf
                yield Candidate(
                    Selection(chosen, cost), total, priority=cost, key=frozenset(chosen)
                )


class BestSubset:
    """Reaches each subset once, the strongest columns first. After Furnival and Wilson (1974).

    Adding a column cannot raise the residual. So the residual with every column still on offer
    bounds that with any of them, and it is highest for the branches that leave out the strongest.
    """

    def __init__(self, costs: ResidualCosts, goal: Goal) -> None:
        self._costs, self._goal = costs, goal

    def start(self) -> Candidate[Selection]:
        return Candidate(Selection((), others=np.arange(self._goal.n_columns)), math.inf, 0.0)

    def expand(
        self, state: Selection, ceiling: float, most: int | None
    ) -> Iterator[Candidate[Selection]]:
        goal, chosen, size = self._goal, state.chosen, len(state.chosen) + 1
        costs = self._costs.with_each(chosen, state.others) * goal.growth**size
        order = np.argsort(costs, kind="stable")
        others, least = state.others[order], float(costs[order[0]])
        if goal.admits(size):
            yield Candidate(Selection((*chosen, int(others[0]))), least, least)
        if size == goal.most:
            return
        bounds = self._costs.with_all_from(chosen, others) * goal.growth ** (size + 1)
        n_more = goal.most - size if goal.is_fixed else 1
        for at, bound in enumerate(bounds[: len(others) - n_more].tolist()):
            if bound >= ceiling:
                return
            branch = Selection((*chosen, int(others[at])), others=others[at + 1 :])
            yield Candidate(branch, math.inf, bound, priority=at)


def evolved(
    optimizer: BlackBox, costs: SubsetCosts, goal: Goal, first: Subset
) -> SearchOutcome[Selection]:
    """Improve on a first subset. Genes are flags, or for a set size marks, whose top count."""
    is_slow, known = isinstance(costs, EstimatorCosts), dict[Subset, float]()

    def subset_of(genes: Array) -> Subset:
        ranked = np.sort(np.argsort(-1.0 * genes, kind="stable")[: goal.most])
        return tuple((ranked if goal.is_fixed else np.flatnonzero(genes)).tolist())

    def cost_of(subset: Subset) -> float:
        if not 0 < len(subset) <= goal.most:
            return math.inf
        cost = _finite(costs.with_each(subset[:-1], np.array(subset[-1:])))[0]
        return float(cost * goal.growth ** len(subset))

    def values(candidates: Array) -> list[float]:
        subsets = list(map(subset_of, candidates))
        new = [subset for subset in dict.fromkeys(subsets) if subset not in known]
        known.update(zip(new, parallel_map(cost_of, new, math.inf if is_slow else 0), strict=True))
        # Of two subsets that cost the same, the smaller wins.
        return [known[own] + abs(known[own]) * 1e-13 * len(own) for own in subsets]

    is_in = np.isin(np.arange(goal.n_columns), first)
    genome = Reals(0, 1, goal.n_columns) if goal.is_fixed else Binary(goal.n_columns)
    budget = min(40 * goal.n_columns, 2000) * (1 if is_slow else 10)
    optimizer = optimizer.with_defaults(max_evaluations=budget, population_size=20)
    start = 0.25 + is_in / 2 if goal.is_fixed else is_in
    found = optimizer.minimize(values, genome, start, vectorized=True)
    best = subset_of(found.solution)
    return SearchOutcome(Selection(best), known[best], -math.inf, found.stop, found.n_iterations)


def _finite(costs: Vector) -> Vector:
    return np.where(np.isfinite(costs), costs, np.inf)
