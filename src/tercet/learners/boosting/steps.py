"""One member's share of each step of growing a tree.

A member owns a shard of the rows, and every n-th block of columns. A large leaf's histogram is a
sum over shards. For a small leaf that sum would cost more than the rows, so each member builds
its own blocks from all the leaf's rows.
"""

from typing import Any

from tercet.core.arrays import Array
from tercet.core.kernel import inlined, int64, subkernel
from tercet.learners.boosting import histograms
from tercet.learners.boosting.binning import BLOCK_COLUMNS, WORD_ROWS, BinnedTable
from tercet.learners.boosting.gradients import add_leaf_values, begin_tree, derive
from tercet.learners.boosting.partition import gather_side, split_rows
from tercet.learners.boosting.split_search import search_block
from tercet.learners.boosting.state import Rows, Settings, Workspace

DERIVE, BEGIN, SPLIT, GATHER, SEARCH, ADD = range(6)

# `gather_side` writes past the end of its list, and `accumulate` reads past it.
GATHER_SLACK = 2 * WORD_ROWS


@inlined
def _span(block: Any) -> slice:
    return slice(block.offset, block.offset + BLOCK_COLUMNS * block.n_bins)


@inlined
def _room(work: Workspace, member: int) -> int:
    return int(work.shard_starts[member] + GATHER_SLACK * member)


@subkernel
def do_share(
    table: BinnedTable, rows: Rows, work: Workspace, settings: Settings, member: int
) -> None:
    job, tally = work.job[0], work.tallies[member]
    start, stop = work.shard_starts[member], work.shard_starts[member + 1]
    if job.step == DERIVE:
        derive(rows, settings, work.magnitudes, job.seed, start, stop)
    elif job.step == BEGIN:
        begin_tree(rows, settings, work.scales[0], job.output, job.seed, start, stop, tally)
    elif job.step == SPLIT:
        split = work.best[job.leaf]
        bins = table.by_column[split.column]
        split_rows(rows, bins, split, job.leaf, job.new_leaf, start, stop, tally)
    elif job.step == GATHER:
        tally.n_gathered = tally.n_right if job.side else tally.n_left
        gather_side(rows, job.side, tally.n_gathered, start, stop, _room(work, member))
        if job.by_shards:
            built = work.pool[work.leaves[job.built].histogram]
            histogram = work.partials[member - 1] if member else built
            for index in range(len(table.blocks)):
                part = histogram[_span(table.blocks[index])]
                _build(part, table, index, rows, work, member, member + 1)
    elif job.step == SEARCH:
        _search(table, rows, work, settings, member)
    else:
        add_leaf_values(rows.scores[job.output], rows.leaf_of, work.leaf_values, start, stop)


@inlined
def _build(
    part: Array,
    table: BinnedTable,
    index: int,
    rows: Rows,
    work: Workspace,
    first_shard: int,
    stop_shard: int,
) -> None:
    histograms.clear(part)
    words, n_columns = table.by_block[index], table.blocks[index].n_columns
    for shard in range(first_shard, stop_shard):
        room = _room(work, shard)
        stop = room + work.tallies[shard].n_gathered
        histograms.accumulate(part, words, n_columns, rows, room, stop)


@inlined
def _search(
    table: BinnedTable, rows: Rows, work: Workspace, settings: Settings, member: int
) -> None:
    job, n_members = work.job[0], len(work.tallies)
    work.found[member, 0].gain = work.found[member, 1].gain = 0.0
    for index in range(member, len(table.blocks), n_members):
        block = table.blocks[index]
        built = work.pool[work.leaves[job.built].histogram, _span(block)]
        if job.by_shards:
            for other in range(n_members - 1):
                histograms.add(built, work.partials[other, _span(block)])
        else:
            _build(built, table, index, rows, work, int64(0), n_members)
        for child in range(2 if job.derived >= 0 else 1):
            leaf = work.leaves[job.derived if child else job.built]
            part = work.pool[leaf.histogram, _span(block)]
            if child:
                histograms.subtract(part, built)
            searched = work.searched[child, index]
            if searched:
                scales, scratch, found = work.scales[0], work.scratch[member], work.found[member]
                search_block(
                    part, block, searched, leaf, work.rules, scales, settings, scratch, found[child]
                )
