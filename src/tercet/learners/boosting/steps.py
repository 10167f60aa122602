"""One member's share of each step of growing a tree.

A member owns a shard of the rows, and every n-th block of columns. A large leaf's histogram is a
sum over shards. For a small leaf that sum would cost more than the rows, so each member builds
its own blocks from all the leaf's rows.
"""

from tercet.core import team
from tercet.core.arrays import Array
from tercet.core.kernel import inlined, int64, subkernel
from tercet.learners.boosting import histograms
from tercet.learners.boosting.binning import WORD_ROWS
from tercet.learners.boosting.gradients import add_leaf_values, begin_tree, derive
from tercet.learners.boosting.histograms import span
from tercet.learners.boosting.partition import gather_side, split_rows
from tercet.learners.boosting.split_search import search_block
from tercet.learners.boosting.state import LISTED_ROWS, BinnedTable, Rows, Settings, Workspace

DERIVE, BEGIN, SPLIT, GATHER, SEARCH, ADD = range(6)

# `gather_side` writes past the end of its list, and `accumulate` reads past it.
GATHER_SLACK = 2 * WORD_ROWS + histograms.LOOK_AHEAD
# Adding up one bin of a block's partial histograms costs about as much as this many updates.
_MERGE_COST = 24


@subkernel
def run_step(
    table: BinnedTable,
    rows: Rows,
    work: Workspace,
    settings: Settings,
    board: team.Board,
    member: int,
) -> None:
    """Leader: have the job's step done. Helper: take a share of each step, until dismissed."""
    ticket = team.next_ticket(board, int64(0)) if member else team.post(board)
    while ticket != team.DISMISSED:
        for share in range(member, member + 1 if member else len(board)):
            if share == 0 or team.claim(board, share, ticket):
                _do_share(table, rows, work, settings, share)
                if share:
                    team.finish(board, share, ticket)
        if not member:
            team.wait_until_finished(board, ticket)
            return
        ticket = team.next_ticket(board, ticket)


@inlined
def builds_by_shards(table: BinnedTable, work: Workspace, n_rows: int) -> bool:
    n_members, n_blocks = len(work.tallies), len(table.blocks)
    busiest_share = ((n_blocks + n_members - 1) // n_members) / n_blocks
    updates_saved = n_rows * (len(table.by_column) * (busiest_share - 1 / n_members) + 2)
    return n_rows >= LISTED_ROWS or (
        n_members > 1 and updates_saved > _MERGE_COST * work.pool.shape[1] / 8
    )


@inlined
def _do_share(
    table: BinnedTable, rows: Rows, work: Workspace, settings: Settings, member: int
) -> None:
    job, tally = work.job[0], work.tallies[member]
    start, stop = work.shard_starts[member], work.shard_starts[member + 1]
    if job.step == DERIVE:
        derive(rows, settings, work.magnitudes, job.tree, start, stop)
    elif job.step == BEGIN:
        begin_tree(rows, settings, work.scales[0], job.tree, start, stop, tally)
    elif job.step == SPLIT:
        split = work.best[job.leaf]
        bins = table.by_column[split.column]
        split_rows(rows, bins, split, job.leaf, job.new_leaf, start, stop, tally)
    elif job.step == GATHER:
        _gather(table, rows, work, member, start, stop)
    elif job.step == SEARCH:
        _search(table, rows, work, settings, member)
    else:
        scores = rows.scores[job.tree % len(rows.scores)]
        add_leaf_values(scores, rows.leaf_of, work.leaf_values, start, stop)


@inlined
def _gather(
    table: BinnedTable, rows: Rows, work: Workspace, member: int, start: int, stop: int
) -> None:
    job, tally = work.job[0], work.tallies[member]
    members, listed = rows.sides[job.side], rows.gathered_rows[member]
    terms = rows.gathered_packed[member]
    share = (tally.n_right if job.side else tally.n_left) / max(stop - start, 1)
    built = work.partials[member - 1] if member else work.pool[work.leaves[job.built].histogram]
    is_first = True
    while is_first or start < stop:
        n_rows, start = gather_side(members, rows.packed, share, start, stop, listed, terms)
        for index in range(len(table.blocks) * job.by_shards):
            block = table.blocks[index]
            part: Array = built[span(block)]
            if is_first:
                histograms.clear(part)
            words = table.by_block[index]
            histograms.accumulate(part, words, listed, terms, n_rows, block.n_columns)
        tally.n_gathered, is_first = n_rows, False


@inlined
def _search(
    table: BinnedTable, rows: Rows, work: Workspace, settings: Settings, member: int
) -> None:
    job, n_members = work.job[0], len(work.tallies)
    work.found[member, 0].gain = work.found[member, 1].gain = 0.0
    for index in range(member, len(table.blocks), n_members):
        block, words = table.blocks[index], table.by_block[index]
        built = work.pool[work.leaves[job.built].histogram, span(block)]
        if job.by_shards:
            for other in range(n_members - 1):
                histograms.add(built, work.partials[other, span(block)])
        else:
            histograms.clear(built)
            for shard in range(n_members):
                listed, terms = rows.gathered_rows[shard], rows.gathered_packed[shard]
                n_rows = work.tallies[shard].n_gathered
                histograms.accumulate(built, words, listed, terms, n_rows, block.n_columns)
        for child in range(2 if job.derived >= 0 else 1):
            leaf = work.leaves[job.derived if child else job.built]
            part = work.pool[leaf.histogram, span(block)]
            if child:
                histograms.subtract(part, built)
            searched = work.searched[child, index]
            if searched:
                scales, scratch, found = work.scales[0], work.scratch[member], work.found[member]
                search_block(
                    part, block, searched, leaf, work.rules, scales, settings, scratch, found[child]
                )
