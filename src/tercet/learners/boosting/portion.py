"""The training rows of one process: their bins, their scores, and the space to grow trees in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.errors import DataError
from tercet.core.pool import thread_count
from tercet.core.sharded import Sharded
from tercet.learners.blocks import Block, Blocks
from tercet.learners.boosting import state
from tercet.learners.boosting.binning import WORD_ROWS, Bins
from tercet.learners.boosting.fixed_point import SCALES
from tercet.learners.boosting.plan import Plan
from tercet.learners.boosting.split_search import SCRATCH_SIZE
from tercet.learners.boosting.steps import GATHER_SLACK
from tercet.learners.boosting.subsets import first_rows
from tercet.optimizers.line_search import Lines
from tercet.tables.features import Target

# A member's share of a split must outweigh the three meetings that the split takes.
_LEAST_SHARE_NANOSECONDS = 2000
_MOST_ROWS = 2**32 - 2 * WORD_ROWS  # a leaf's rows are listed as uint32


class BinnedBlock(NamedTuple):
    by_column: Array
    target: Target
    first_row: int


def binned(blocks: Blocks, bins: Bins) -> Sharded[BinnedBlock]:
    return blocks.shards.derive(_binned_block, bins, each=first_rows(blocks.sizes))


def _binned_block(block: Block, first_row: int, bins: Bins) -> BinnedBlock:
    return BinnedBlock(bins.of_rows(block.values.matrix), block.target, first_row)


class Portion:
    """Joins blocks end to end, each padded to whole words. A tree may use `n_labels` leaves."""

    def __init__(self, parts: list[BinnedBlock], plan: Plan, n_labels: int, n_pooled: int) -> None:
        n_padded = sum(part.by_column.shape[1] for part in parts)
        if n_padded > _MOST_ROWS:
            raise DataError(f"One process can boost {_MOST_ROWS:,} rows at most. Add workers.")
        by_column = kernel_array(parts[0].by_column, np.uint8)
        if len(parts) > 1:
            by_column = aligned_zeros((len(by_column), n_padded), np.uint8)
            np.concatenate([part.by_column for part in parts], axis=1, out=by_column)
        self.plan = plan
        self.table = state.BinnedTable(plan.bins.by_block(by_column), by_column, plan.bins.blocks)
        split_nanoseconds = plan.tree_nanoseconds(n_padded) / plan.n_leaves
        n_members = max(1, min(thread_count(), int(split_nanoseconds / _LEAST_SHARE_NANOSECONDS)))
        self.rows = _rows(parts, plan, n_padded, n_members)
        self.work = workspace(plan, n_padded, n_members, n_labels, n_pooled)

    def write_derivatives(self) -> None:
        """Find the derivatives of a loss that the kernels do not know."""
        loss: Any = self.plan.loss
        rows, n_outputs = self.rows, len(self.rows.scores)
        scores: Matrix = rows.scores[0] if n_outputs == 1 else rows.scores.T
        rows.gradients[:] = loss.gradient(rows.target, scores).T
        if len(rows.hessians):
            crowding = n_outputs / (n_outputs - 1) if n_outputs > 1 else 1.0  # as in the kernel
            rows.hessians[:] = crowding * np.maximum(loss.hessian(rows.target, scores).T, 0)

    def aim_lines(self, leaf_by_label: Indices, values: Vector) -> None:
        """Prepare a search for each leaf's step, or under constraints for the whole tree's."""
        rows = self.rows
        in_bag = np.unpackbits(rows.in_bag.view(np.uint8), bitorder="little")
        weights: Array = in_bag * (rows.weights if len(rows.weights) else 1.0)
        scores: Vector = rows.scores[0]
        given, leaves = (self.plan.loss, rows.target, scores), leaf_by_label[rows.leaf_of]
        if self.plan.settings.is_monotone:
            self._lines = Lines(*given, weights, np.zeros_like(leaves), 1, values[leaves])
        else:
            self._lines = Lines(*given, weights, leaves, len(values))

    def on_lines(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return method(self._lines, *arguments)


def _rows(parts: list[BinnedBlock], plan: Plan, n_padded: int, n_members: int) -> state.Rows:
    settings, n_outputs, n_words = plan.settings, len(plan.base), n_padded // WORD_ROWS
    has_hessians = settings.adds_scores and settings.loss != state.SQUARED_ERROR
    room = n_members, min(n_padded, state.LISTED_ROWS) + GATHER_SLACK
    rows = state.Rows(
        present=np.full(n_words, ~np.uint64(0)),
        first_numbers=np.arange(0, n_padded, WORD_ROWS),
        target=aligned_zeros(n_padded, np.float64),
        weights=aligned_zeros(n_padded if plan.weight_unit else 0, np.float64),
        scores=aligned_zeros((n_outputs, n_padded), np.float64),
        gradients=aligned_zeros((n_outputs, n_padded), np.float32),
        hessians=aligned_zeros((n_outputs * has_hessians, n_padded), np.float32),
        packed=aligned_zeros(n_padded, np.uint64),
        in_bag=aligned_zeros(n_words, np.uint64),
        leaf_of=aligned_zeros(n_padded, np.uint16),
        sides=aligned_zeros((2, n_words), np.uint64),
        gathered_rows=aligned_zeros(room, np.uint32),
        gathered_packed=aligned_zeros(room, np.uint64),
    )
    rows.scores[:], start = plan.base[:, None], 0
    for by_column, target, first_row in parts:
        end, stop = start + len(target.y), start + by_column.shape[1]
        # The padding repeats a real target, as a loss may not be defined for others.
        rows.target[start:end], rows.target[end:stop] = target.y, target.y[-1]
        if plan.weight_unit:
            weights = 1.0 if target.weights is None else target.weights
            rows.weights[start:end] = weights / plan.weight_unit
        rows.first_numbers[start // WORD_ROWS : stop // WORD_ROWS] += first_row - start
        rows.present[stop // WORD_ROWS - 1] >>= np.uint64(stop - end)
        start = stop
    return rows


def workspace(
    plan: Plan, n_padded: int, n_members: int, n_leaves: int, n_pooled: int
) -> state.Workspace:
    n_chunks, size = -(-n_padded // state.CHUNK_ROWS), plan.bins.histogram_size
    first_chunks = (np.arange(n_members + 1) * n_chunks + n_members // 2) // n_members
    return state.Workspace(
        job=aligned_zeros(1, state.JOB),
        scales=aligned_zeros(1, SCALES),
        shard_starts=np.minimum(first_chunks * state.CHUNK_ROWS, n_padded),
        tallies=aligned_zeros(n_members, state.TALLY),
        magnitudes=aligned_zeros((len(plan.base), n_chunks), state.MAGNITUDE),
        leaves=aligned_zeros(n_leaves, state.LEAF),
        leaf_values=aligned_zeros(n_leaves, np.float64),
        best=aligned_zeros(n_leaves, state.CANDIDATE),
        found=aligned_zeros((n_members, 2), state.CANDIDATE),
        searched=aligned_zeros((2, len(plan.bins.blocks)), np.uint64),
        rules=kernel_array(plan.rules),
        pool=aligned_zeros((n_pooled, size), np.uint64),
        pool_owner=aligned_zeros(n_pooled, np.int64),
        partials=aligned_zeros((n_members - 1, size), np.uint64),
        scratch=aligned_zeros((n_members, SCRATCH_SIZE), np.uint64),
    )
