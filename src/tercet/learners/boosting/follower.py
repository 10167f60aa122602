"""A worker's part in a sharded fit: take the steps that it is told to, and answer with sums."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tercet.core import team
from tercet.core.arrays import Array, Vector
from tercet.core.kernel import kernel
from tercet.learners.boosting import state
from tercet.learners.boosting.plan import Plan
from tercet.learners.boosting.portion import BinnedBlock, Portion
from tercet.learners.boosting.state import BinnedTable, Rows, Settings, Workspace
from tercet.learners.boosting.steps import (
    ADD,
    BEGIN,
    DERIVE,
    GATHER,
    SEARCH,
    SPLIT,
    builds_by_shards,
    run_step,
)

Order = tuple[int, ...]  # the fields of an ORDER


class Answer(NamedTuple):
    """Integers, which add up exactly over the workers."""

    tallies: Array  # (orders, 3) uint64: the rows sent left and right, and the root's packed sums
    histograms: Array  # for each order, as many as it built: the left leaf's, then the right's


class Follower(Portion):
    """A leaf whose label is under `plan.most_histograms` keeps its histogram until it is split.

    Then only its smaller child is read from the rows, and that may differ from worker to worker.
    """

    def __init__(self, parts: list[BinnedBlock], plan: Plan, n_labels: int, batch: int) -> None:
        super().__init__(parts, plan, n_labels, 2 * batch)
        self._kept: dict[int, Array] = {}

    def begin(
        self, tree: int, last_values: Vector | None, scales: tuple[float, float]
    ) -> tuple[Array, Answer]:
        """Add the last tree's value for each label, and pack the next one's derivatives.

        Return the derivatives' magnitudes too, which tell if the scales were the right ones.
        """
        settings, output = self.plan.settings, tree % len(self.plan.base)
        if last_values is not None:
            self.work.leaf_values[: len(last_values)] = last_values
            self._follow([_step(ADD, tree - 1)])
        orders = [_step(BEGIN, tree, n_built=1)]
        if output == 0:
            if settings.loss == state.GIVEN:
                self.write_derivatives()
            orders.insert(0, _step(DERIVE, tree))
        self.work.scales["gradient"], self.work.scales["hessian"] = scales
        tallies, histograms = self._follow(orders)
        self._kept = {0: histograms[0].copy()}
        gradient, hessian, largest = self.work.magnitudes[output].view(np.float64).reshape(-1, 3).T
        magnitude = np.array([gradient.sum(), hessian.sum(), largest.max()])
        return magnitude, Answer(tallies[-1:], histograms)

    def split(self, orders: list[Order]) -> Answer:
        """Split a batch of leaves."""
        answer, at = self._follow(orders), 0
        for order, (n_left, n_right, _) in zip(orders, answer.tallies.tolist(), strict=True):
            leaf, new_leaf, n_built = order[2:5]
            parent, built = self._kept.pop(leaf, None), answer.histograms[at : at + n_built]
            at += n_built
            if n_built == 1:
                assert parent is not None
                children = [built[0].copy(), np.subtract(parent, built[0], out=parent)]
                if n_right < n_left:
                    children.reverse()
                    built[0] = parent
                for label, histogram in zip((leaf, new_leaf), children, strict=True):
                    if label < self.plan.most_histograms:
                        self._kept[label] = histogram
        return answer

    def _follow(self, orders: list[Order]) -> Answer:
        records, tallies = np.array(orders, state.ORDER), np.zeros((len(orders), 3), np.uint64)
        arguments = self.table, self.rows, self.work, self.plan.settings, records, tallies
        n_built = team.run_team(partial(_follow_orders, *arguments), len(self.work.tallies))
        return Answer(tallies, self.work.pool[:n_built])


def _step(step: int, tree: int, n_built: int = 0) -> Order:
    return step, tree, 0, 0, n_built, 0, 0, 0, 0


@kernel
def _follow_orders(
    table: BinnedTable,
    rows: Rows,
    work: Workspace,
    settings: Settings,
    orders: Array,
    tallies: Array,
    board: team.Board,
    member: int,
) -> int:
    """Take the steps, with the histograms going to the start of the pool. Return their number."""
    n_built = 0
    if member:
        run_step(table, rows, work, settings, board, member)
        return n_built
    job: Any = work.job[0]
    for index, order in enumerate(orders):
        job.step, job.tree = order.step, order.tree
        job.leaf, job.new_leaf = order.leaf, order.new_leaf
        split = work.best[order.leaf]
        split.column, split.bin = order.column, order.bin
        split.rule, split.categories = order.rule, order.categories
        run_step(table, rows, work, settings, board, member)
        n_left = n_right = 0
        for tally in work.tallies:
            n_left, n_right = n_left + tally.n_left, n_right + tally.n_right
            tallies[index, 2] += tally.sums
        tallies[index, 0], tallies[index, 1] = n_left, n_right
        is_right_only = order.step == SPLIT and order.n_built == 1 and n_right < n_left
        for side in range(is_right_only, is_right_only + order.n_built):
            job.side, job.built, job.derived = side, 0, -1
            job.by_shards = builds_by_shards(table, work, n_right if side else n_left)
            work.leaves[0].histogram, n_built = n_built, n_built + 1
            for step in (GATHER, SEARCH):  # with no column to search, that only completes the sums
                job.step = step
                run_step(table, rows, work, settings, board, member)
    return n_built
