"""A booster between rounds, and the one whose rows are all in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import DataError
from tercet.core.team import run_team
from tercet.learners.boosting import state
from tercet.learners.boosting.growth import grow_rounds
from tercet.learners.boosting.plan import Plan
from tercet.learners.boosting.portion import BinnedBlock, Portion
from tercet.optimizers.line_search import best_steps
from tercet.representations.trees import TreeEnsemble

_MOST_CALL_NANOSECONDS = 2e8


class Booster(ABC):
    """Grows trees that lower the plan's loss. `rounds_per_call` take a fraction of a second."""

    rounds_per_call = 1

    def __init__(self, plan: Plan) -> None:
        self.plan, self._trees_done = plan, 0
        self.gain_by_feature = np.zeros(len(plan.bins.feature))

    def grow(self, n_rounds: int) -> TreeEnsemble:
        """Run more rounds, and return their trees alone. The first call's carry the base score."""
        n_trees, n_leaves = n_rounds * len(self.plan.base), self.plan.n_leaves
        grown = state.Grown(
            np.empty((n_trees, n_leaves - 1), state.SPLIT),
            np.empty((n_trees, n_leaves)),
            np.empty((n_trees, n_leaves)),
            np.empty(n_trees, np.int64),
        )
        if not self._fill(grown, self._trees_done):
            raise DataError(
                f"The derivatives of {self.plan.loss!r} are NaN or beyond 1e38 on this data. "
                "Rescale the target, or lower learning_rate."
            )
        base = self.plan.base * (self._trees_done == 0)
        self._trees_done += n_trees
        return self._to_ensemble(grown, base)

    @abstractmethod
    def _fill(self, grown: state.Grown, first_tree: int) -> bool:
        """Grow the trees and add them to the rows' scores. Return False if a sum overflowed."""

    def _search_leaf_values(self, values: Vector, total: Callable[..., Any]) -> None:
        """Replace the mean gradients in a tree's leaves by the steps that minimize the loss."""
        if self.plan.settings.is_monotone:  # one step for the whole tree keeps the leaves in order
            values *= np.maximum(best_steps(total), 0)
        else:
            values[:] = best_steps(total)
        values *= self.plan.settings.learning_rate

    def _to_ensemble(self, grown: state.Grown, base: Vector) -> TreeEnsemble:
        is_used, bins = np.arange(grown.values.shape[1]) <= grown.n_splits[:, None], self.plan.bins
        splits = grown.splits[is_used[:, 1:]]
        feature = bins.feature[splits["column"]]
        self.gain_by_feature += np.bincount(feature, splits["gain"], len(self.gain_by_feature))
        return TreeEnsemble(
            n_features=len(bins.feature),
            base=base,
            n_splits=grown.n_splits,
            first_output=np.arange(len(grown.n_splits)) % len(base),
            feature=feature.astype(np.int32),
            rule=splits["rule"].astype(np.uint8),
            threshold=bins.edges[splits["column"], splits["bin"]],
            categories=splits["categories"].copy(),
            children=np.column_stack([splits["left"], splits["right"]]).astype(np.int32),
            values=grown.values[is_used].reshape(-1, 1),
            cover=grown.cover[is_used],
        )


class FusedBooster(Booster):
    """Leads a team of threads through many trees in one kernel call."""

    def __init__(self, parts: list[BinnedBlock], plan: Plan) -> None:
        super().__init__(plan)
        n_pooled = max(2, min(plan.n_leaves, plan.most_histograms))
        self._portion = Portion(parts, plan, plan.n_leaves, n_pooled)
        round_nanoseconds = plan.tree_nanoseconds(len(self._portion.rows.target)) * len(plan.base)
        self.rounds_per_call = max(1, int(_MOST_CALL_NANOSECONDS / round_nanoseconds))

    def _fill(self, grown: state.Grown, first_tree: int) -> bool:
        portion, n_outputs = self._portion, len(self.plan.base)
        if self.plan.settings.loss != state.GIVEN:
            return self._call_kernel(grown, first_tree)
        for first in range(0, len(grown.n_splits), n_outputs):
            one_round = state.Grown._make(part[first : first + n_outputs] for part in grown)
            portion.write_derivatives()
            if not self._call_kernel(one_round, first_tree + first):
                return False
            if not self.plan.settings.adds_scores:
                values = one_round.values[0, : one_round.n_splits[0] + 1]
                portion.aim_lines(np.arange(len(values)), values)
                self._search_leaf_values(values, portion.on_lines)
                portion.rows.scores[0] += values[portion.rows.leaf_of]
        return True

    def _call_kernel(self, grown: state.Grown, first_tree: int) -> bool:
        own = self._portion
        arguments = own.table, own.rows, own.work, self.plan.settings, grown, first_tree
        return run_team(partial(grow_rounds, *arguments), len(own.work.tallies))
