"""The leader's part in growing trees: split the leaf that gains most, until none is left to."""

import math
from typing import Any

import numpy as np

from tercet.core import team
from tercet.core.kernel import inlined, int64, kernel, subkernel
from tercet.core.random import random_bits, random_fraction
from tercet.learners.boosting.binning import BinnedTable
from tercet.learners.boosting.fixed_point import set_scales
from tercet.learners.boosting.split_search import is_better, sums_of
from tercet.learners.boosting.state import Grown, Rows, Settings, Workspace
from tercet.learners.boosting.steps import ADD, BEGIN, DERIVE, GATHER, SEARCH, SPLIT, do_share

# Adding up one bin of a block's partial histograms costs about as much as this many updates.
_MERGE_COST = 24


@kernel
def grow_rounds(
    table: BinnedTable,
    rows: Rows,
    work: Workspace,
    settings: Settings,
    grown: Grown,
    first_round: int,
    board: team.Board,
    member: int,
) -> bool:
    """Fill `grown` with a tree for each output and round. Return False if a sum overflowed."""
    if member:
        ticket = team.next_ticket(board, int64(0))
        while ticket != team.DISMISSED:
            if team.claim(board, member, ticket):
                do_share(table, rows, work, settings, member)
                team.finish(board, member, ticket)
            ticket = team.next_ticket(board, ticket)
        return True
    job, n_outputs = work.job[0], len(rows.scores)
    for tree in range(len(grown.n_splits)):
        job.output = tree % n_outputs
        job.seed = random_bits(settings.seed, np.uint64(first_round * n_outputs + tree))
        if job.output == 0:
            job.step = DERIVE
            _run_step(table, rows, work, settings, board)
        if not _choose_scales(work, settings):
            return False
        job.seed = random_bits(job.seed, np.uint64(2**63))  # not the draws that chose the rows
        n_splits = _grow_tree(table, rows, work, settings, board, grown.splits[tree])
        grown.n_splits[tree] = n_splits
        for leaf in range(n_splits + 1):
            value = settings.learning_rate * work.leaves[leaf].value
            grown.values[tree, leaf] = work.leaf_values[leaf] = value
            grown.cover[tree, leaf] = work.leaves[leaf].n_rows
        if settings.adds_scores:
            job.step = ADD
            _run_step(table, rows, work, settings, board)
    return True


@subkernel
def _run_step(
    table: BinnedTable, rows: Rows, work: Workspace, settings: Settings, board: team.Board
) -> None:
    ticket = team.post(board)
    for member in range(len(board)):
        if member == 0 or team.claim(board, member, ticket):
            do_share(table, rows, work, settings, member)
            if member:
                team.finish(board, member, ticket)
    team.wait_until_finished(board, ticket)


@inlined
def _choose_scales(work: Workspace, settings: Settings) -> bool:
    gradient = hessian = largest = 0.0
    for chunk in work.magnitudes[work.job[0].output]:
        gradient, hessian = gradient + chunk.gradient_total, hessian + chunk.hessian_total
        largest = max(largest, chunk.largest_hessian)
    copies, least_rows, l2 = settings.total_copies, settings.min_samples_leaf, settings.l2
    set_scales(work.scales[0], settings.fields, gradient, hessian, largest, copies, least_rows, l2)
    return math.isfinite(gradient + hessian)


@inlined
def _grow_tree(
    table: BinnedTable,
    rows: Rows,
    work: Workspace,
    settings: Settings,
    board: team.Board,
    splits: Any,
) -> int:
    """Grow one tree into `splits`, and return how many it has."""
    job, leaves = work.job[0], work.leaves
    job.step = BEGIN
    _run_step(table, rows, work, settings, board)
    _plant_root(work, settings)
    left, right, n_splits = 0, -1, 0
    while n_splits < len(splits):
        # Build the smaller child's histogram, and subtract it from the parent's for the larger.
        # If the pool has dropped the parent's, build both.
        smaller_side = np.int64(right >= 0 and leaves[right].n_rows < leaves[left].n_rows)
        smaller, larger = (right, left) if smaller_side else (left, right)
        inherits = right >= 0 and leaves[left].histogram >= 0 and _may_split(work, settings, larger)
        _hand_down_histogram(work, left, larger if inherits else -1)
        for turn in range(1 if inherits or right < 0 else 2):
            job.built, job.side = (larger if turn else smaller), smaller_side ^ turn
            job.derived = larger if inherits else -1
            if inherits or _may_split(work, settings, job.built):
                _prepare_search(table, work, settings)
                for step in (GATHER, SEARCH):
                    job.step = step
                    _run_step(table, rows, work, settings, board)
                _collect_best(work)
        left = 0
        for leaf in range(1, n_splits + 1):
            if work.best[leaf].gain > work.best[left].gain:
                left = leaf
        if work.best[left].gain <= 0:
            break
        right = n_splits + 1
        job.step, job.leaf, job.new_leaf = SPLIT, left, right
        _run_step(table, rows, work, settings, board)
        _record_split(work, splits, n_splits, left)
        _divide_leaf(work, settings, left, right)
        n_splits += 1
    return n_splits


@subkernel
def _set_value(leaf: Any, scales: Any, settings: Settings) -> None:
    gradient, hessian = sums_of(settings.fields, leaf.sums)
    step = -gradient / max(hessian + scales.l2, 1.0) * scales.hessian / scales.gradient
    leaf.value = min(max(step, leaf.lowest), leaf.highest)


@subkernel
def _plant_root(work: Workspace, settings: Settings) -> None:
    root = work.leaves[0]
    root.n_rows, root.sums, root.depth, root.histogram, root.parent = 0, 0, 0, -1, -1
    root.seed = work.job[0].seed
    root.lowest, root.highest = -settings.longest_step, settings.longest_step
    for tally in work.tallies:
        root.n_rows += tally.n_left
        root.sums += tally.sums
    _set_value(root, work.scales[0], settings)
    work.best[0].gain = 0.0
    for histogram in range(len(work.pool_owner)):
        work.pool_owner[histogram] = -1


@subkernel
def _may_split(work: Workspace, settings: Settings, index: int) -> bool:
    leaf = work.leaves[index]
    return bool(
        leaf.depth < settings.max_depth
        and leaf.n_rows > 1
        and leaf.n_rows * settings.most_copies >= 2 * settings.min_samples_leaf
        and sums_of(settings.fields, leaf.sums)[1] >= 2 * work.scales[0].least_hessian
    )


@subkernel
def _hand_down_histogram(work: Workspace, parent: int, heir: int) -> None:
    """Give a leaf's histogram to `heir`, or back to the pool if that is -1."""
    histogram = work.leaves[parent].histogram
    if histogram >= 0:
        work.leaves[parent].histogram, work.pool_owner[histogram] = -1, heir
        if heir >= 0:
            work.leaves[heir].histogram = histogram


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

    n_members, n_blocks, n_columns = len(work.tallies), len(table.blocks), len(table.feature)
    busiest_share = ((n_blocks + n_members - 1) // n_members) / n_blocks
    updates_saved = work.leaves[job.built].n_rows * (
        n_columns * (busiest_share - 1 / n_members) + 2
    )
    job.by_shards = n_members > 1 and updates_saved > _MERGE_COST * work.pool.shape[1] / 8

    for child, leaf in enumerate((job.built, job.derived)):
        wanted = settings.columns_per_split if leaf >= 0 and _may_split(work, settings, leaf) else 0
        seed, unseen = random_bits(work.leaves[leaf].seed, np.uint64(2**62)), n_columns
        for index in range(n_blocks):
            searched = 0
            for place in range(table.blocks[index].n_columns):  # Knuth's selection sampling
                if wanted == unseen or (wanted and random_fraction(seed, unseen) * unseen < wanted):
                    searched, wanted = searched | 1 << place, wanted - 1
                unseen -= 1
            if work.searched[child, index] != searched:  # a write would evict the helpers' copy
                work.searched[child, index] = searched


@subkernel
def _collect_best(work: Workspace) -> None:
    for child, leaf in enumerate((work.job[0].built, work.job[0].derived)):
        if leaf < 0:
            continue
        for found in work.found:
            if is_better(found[child].gain, found[child].column, work.best[leaf]):
                work.best[leaf] = found[child]
        if work.best[leaf].gain <= 0:
            _hand_down_histogram(work, leaf, int64(-1))


@subkernel
def _record_split(work: Workspace, splits: Any, index: int, leaf: int) -> None:
    split, best, scales = splits[index], work.best[leaf], work.scales[0]
    split.column, split.bin, split.rule = best.column, best.bin, best.rule
    split.categories, split.left, split.right = best.categories, ~leaf, ~(index + 1)
    split.gain = best.gain / scales.gradient * scales.hessian / scales.gradient / 2
    parent = work.leaves[leaf].parent
    if parent >= 0 and parent % 2:
        splits[parent // 2].right = index
    elif parent >= 0:
        splits[parent // 2].left = index


@subkernel
def _divide_leaf(work: Workspace, settings: Settings, leaf: int, new_leaf: int) -> None:
    """Turn a leaf into its own left child, and fill in the right one."""
    work.leaves[new_leaf] = work.leaves[leaf]
    left, right, best = work.leaves[leaf], work.leaves[new_leaf], work.best[leaf]
    left.sums, right.sums, right.histogram = best.left_sums, right.sums - best.left_sums, -1
    left.parent, right.parent = 2 * (new_leaf - 1), 2 * (new_leaf - 1) + 1
    left.depth = right.depth = left.depth + 1
    left.seed, right.seed = (
        random_bits(left.seed, np.uint64(1)),
        random_bits(~left.seed, np.uint64(1)),
    )
    left.n_rows = right.n_rows = 0
    for tally in work.tallies:
        left.n_rows += tally.n_left
        right.n_rows += tally.n_right
    _set_value(left, work.scales[0], settings)
    _set_value(right, work.scales[0], settings)
    # Under a monotone split, no descendant of one child may cross over to the other's values.
    middle = (left.value + right.value) / 2
    if work.rules[0, best.column] > 0:
        left.highest = right.lowest = middle
    elif work.rules[0, best.column] < 0:
        left.lowest = right.highest = middle
    best.gain = work.best[new_leaf].gain = 0.0
