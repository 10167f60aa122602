"""Whole trees in one kernel call: split the leaf that gains most, until none is left to."""

import numpy as np

from tercet.core import team
from tercet.core.arrays import Array
from tercet.core.kernel import int64, kernel, subkernel
from tercet.learners.boosting.leaves import (
    choose_columns,
    choose_scales,
    divide_leaf,
    may_split,
    plant_root,
    record_split,
)
from tercet.learners.boosting.split_search import is_better
from tercet.learners.boosting.state import BinnedTable, Grown, Rows, Settings, Workspace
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


@kernel
def grow_rounds(
    table: BinnedTable,
    rows: Rows,
    work: Workspace,
    settings: Settings,
    grown: Grown,
    first_tree: int,
    board: team.Board,
    member: int,
) -> bool:
    """Fill `grown` with a tree for each output and round. Return False if a sum overflowed."""
    if member:
        run_step(table, rows, work, settings, board, member)
        return True
    job, scales = work.job[0], work.scales[0]
    for tree in range(len(grown.n_splits)):
        job.tree, output = first_tree + tree, tree % len(rows.scores)
        if output == 0:
            job.step = DERIVE
            run_step(table, rows, work, settings, board, member)
        if not choose_scales(scales, work.magnitudes[output], settings):
            return False
        n_splits = _grow_tree(table, rows, work, settings, board, grown.splits[tree])
        grown.n_splits[tree] = n_splits
        for leaf in range(n_splits + 1):
            value = settings.learning_rate * work.leaves[leaf].value
            grown.values[tree, leaf] = work.leaf_values[leaf] = value
            grown.cover[tree, leaf] = work.leaves[leaf].n_rows
        if settings.adds_scores:
            job.step = ADD
            run_step(table, rows, work, settings, board, member)
    return True


@subkernel
def _grow_tree(
    table: BinnedTable,
    rows: Rows,
    work: Workspace,
    settings: Settings,
    board: team.Board,
    splits: Array,
) -> int:
    """Grow one tree into `splits`, and return how many it has."""
    job, leaves, scales, leader = work.job[0], work.leaves, work.scales[0], int64(0)
    job.step = BEGIN
    run_step(table, rows, work, settings, board, leader)
    plant_root(leaves[0], work.tallies, job.tree, scales, settings)
    work.best[0].gain = 0.0
    for histogram in range(len(work.pool_owner)):
        work.pool_owner[histogram] = -1
    left, right, n_splits = int64(0), int64(-1), int64(0)
    while n_splits < len(splits):
        # Build the smaller child's histogram, and subtract it from the parent's for the larger.
        # If the pool has dropped the parent's, build both.
        smaller_side = np.int64(right >= 0 and leaves[right].n_rows < leaves[left].n_rows)
        smaller, larger = (right, left) if smaller_side else (left, right)
        inherits = leaves[left].histogram >= 0 and may_split(leaves[larger], scales, settings)
        _hand_down_histogram(leaves, work.pool_owner, left, larger if inherits else -1)
        for turn in range(1 if inherits or right < 0 else 2):
            job.built, job.side = (larger if turn else smaller), smaller_side ^ turn
            job.derived = larger if inherits else -1
            if inherits or may_split(leaves[job.built], scales, settings):
                _prepare_search(table, work, settings)
                for step in (GATHER, SEARCH):
                    job.step = step
                    run_step(table, rows, work, settings, board, leader)
                _collect_best(work)
        left = int64(0)
        for leaf in range(1, n_splits + 1):
            if work.best[leaf].gain > work.best[left].gain:
                left = leaf
        if work.best[left].gain <= 0:
            break
        right = n_splits + 1
        job.step, job.leaf, job.new_leaf = SPLIT, left, right
        run_step(table, rows, work, settings, board, leader)
        _split_leaf(work, settings, splits, left, right)
        n_splits += 1
    return n_splits


@subkernel
def _hand_down_histogram(leaves: Array, pool_owner: Array, parent: int, heir: int) -> None:
    """Give a leaf's histogram to `heir`, or back to the pool if that is -1."""
    histogram = leaves[parent].histogram
    if histogram >= 0:
        leaves[parent].histogram, pool_owner[histogram] = -1, heir
        if heir >= 0:
            leaves[heir].histogram = histogram


@subkernel
def _prepare_search(table: BinnedTable, work: Workspace, settings: Settings) -> None:
    job = work.job[0]
    # Take a free histogram, or else that of the leaf least likely to be split.
    taken, lowest_gain = 0, np.inf
    for histogram, owner in enumerate(work.pool_owner):
        if owner < 0:
            taken = histogram
            break
        if owner != job.derived and work.best[owner].gain < lowest_gain:
            taken, lowest_gain = histogram, work.best[owner].gain
    if work.pool_owner[taken] >= 0:
        work.leaves[work.pool_owner[taken]].histogram = -1
    work.pool_owner[taken], work.leaves[job.built].histogram = job.built, taken
    job.by_shards = builds_by_shards(table, work, work.leaves[job.built].n_rows)
    for child, index in enumerate((job.built, job.derived)):
        leaf = work.leaves[index]
        is_searched = index >= 0 and may_split(leaf, work.scales[0], settings)
        wanted = settings.columns_per_split * is_searched
        choose_columns(leaf, wanted, table.blocks, work.searched[child])


@subkernel
def _collect_best(work: Workspace) -> None:
    for child, leaf in enumerate((work.job[0].built, work.job[0].derived)):
        if leaf < 0:
            continue
        for found in work.found:
            if is_better(found[child].gain, found[child].column, work.best[leaf]):
                work.best[leaf] = found[child]
        if work.best[leaf].gain <= 0:
            _hand_down_histogram(work.leaves, work.pool_owner, leaf, int64(-1))


@subkernel
def _split_leaf(work: Workspace, settings: Settings, splits: Array, leaf: int, new: int) -> None:
    """Turn a leaf into its own left child, and fill in the right one."""
    work.leaves[new] = work.leaves[leaf]
    left, right, best, scales = work.leaves[leaf], work.leaves[new], work.best[leaf], work.scales[0]
    record_split(splits, new - 1, best, leaf, left.parent, scales)
    divide_leaf(left, right, best, work.rules[0, best.column], work.tallies, scales, settings)
    left.parent, right.parent, right.histogram = 2 * (new - 1), 2 * (new - 1) + 1, -1
    best.gain = work.best[new].gain = 0.0
