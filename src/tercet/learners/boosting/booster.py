"""A booster between rounds: the training rows' scores, and the space to grow more trees in."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Mask, Matrix, Vector, aligned_zeros
from tercet.core.errors import DataError
from tercet.core.pool import thread_count
from tercet.core.team import run_team
from tercet.learners.boosting import state
from tercet.learners.boosting.binning import (
    BLOCK_COLUMNS,
    WORD_ROWS,
    BinnedTable,
    bin_table,
    histogram_size,
)
from tercet.learners.boosting.fixed_point import SCALES, divide_bits
from tercet.learners.boosting.growth import grow_rounds
from tercet.learners.boosting.split_search import SCRATCH_SIZE
from tercet.learners.boosting.steps import GATHER_SLACK
from tercet.objectives import LogLoss, Loss, SquaredError
from tercet.objectives.base import has_curvature, link_of
from tercet.optimizers.line_search import best_constant, best_steps
from tercet.representations.trees import TreeEnsemble

# Only these exact types: a subclass may have changed the formula.
_FUSED_LOSSES: dict[type, int] = {SquaredError: state.SQUARED_ERROR, LogLoss: state.LOG_LOSS}

_MOST_POOL_BYTES = 2**28
_MOST_CALL_NANOSECONDS = 2e8
# A member's share of a split must outweigh the three meetings that the split takes.
_LEAST_SHARE_NANOSECONDS = 2000
# Where a loss is nearly flat, Newton's step is far too long. A score of 10 is odds of 22,000.
_LONGEST_LINKED_STEP = 10.0


@dataclass(frozen=True)
class TreeRecipe:
    """How each tree is grown. The estimators document the fields."""

    learning_rate: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    max_bins: int
    l2_regularization: float
    subsample: float
    max_features: float
    max_thresholds: int | None
    is_categorical: Mask
    monotone_signs: Vector
    seed: int


class Booster:
    """Grows trees that lower `loss` on the given rows, whose weights must all be positive."""

    def __init__(
        self,
        design: Array,
        target: Vector,
        weights: Vector | None,
        n_outputs: int,
        loss: Loss,
        recipe: TreeRecipe,
    ) -> None:
        self._loss, self._n_rows = loss, len(design)
        if weights is not None and weights.mean() < 1:
            weights = weights / weights.mean()  # or the penalty would drown weights that sum to 1
        self.base = best_constant(loss, target, weights, n_outputs)
        self.gain_by_feature = np.zeros(design.shape[1])
        self._rounds_done = 0
        self._table = bin_table(
            design, weights, recipe.is_categorical, recipe.max_bins, recipe.seed
        )
        self._settings = _settings(design.shape, weights, loss, recipe)
        self._rows = _rows(self._table, target, weights, self.base, self._settings)
        room = int(self._settings.total_copies) // recipe.min_samples_leaf
        limits = (recipe.max_leaf_nodes or room, 2 ** min(self._settings.max_depth, 16))
        n_leaves = max(1, min(room, len(design), *limits))
        # From profiles: updates, relabelling and scans.
        tree_nanoseconds = self._n_rows * (
            design.shape[1] * 0.2 * math.log2(n_leaves + 1) + 4 + n_leaves / 25
        ) + 0.8 * n_leaves * histogram_size(self._table)
        n_members = min(thread_count(), int(tree_nanoseconds / n_leaves / _LEAST_SHARE_NANOSECONDS))
        self._work = _workspace(self._table, n_outputs, n_leaves, max(n_members, 1), recipe)
        self.rounds_per_call = max(1, int(_MOST_CALL_NANOSECONDS / (tree_nanoseconds * n_outputs)))

    def grow(self, n_rounds: int) -> TreeEnsemble:
        """Run more rounds, and return their trees alone. The first call's carry the base score."""
        n_trees, n_leaves = n_rounds * len(self.base), len(self._work.leaves)
        grown = state.Grown(
            np.empty((n_trees, n_leaves - 1), state.SPLIT),
            np.empty((n_trees, n_leaves)),
            np.empty((n_trees, n_leaves)),
            np.empty(n_trees, np.int64),
        )
        base = self.base * (self._rounds_done == 0)
        if self._settings.loss != state.GIVEN:
            self._call_kernel(grown)
            return self._to_ensemble(grown, base)
        for first in range(0, n_trees, len(base)):
            one_round = state.Grown._make(part[first : first + len(base)] for part in grown)
            self._write_derivatives()
            self._call_kernel(one_round)
            if not self._settings.adds_scores:
                self._search_leaf_values(one_round.values[0, : one_round.n_splits[0] + 1])
        return self._to_ensemble(grown, base)

    def _call_kernel(self, grown: state.Grown) -> None:
        arguments = (self._table, self._rows, self._work, self._settings, grown, self._rounds_done)
        if not run_team(partial(grow_rounds, *arguments), len(self._work.tallies)):
            raise DataError(
                f"The derivatives of {self._loss!r} are NaN or beyond 1e38 on this data. "
                "Rescale the target, or lower learning_rate."
            )
        self._rounds_done += len(grown.n_splits) // len(self.base)

    def _current(self) -> tuple[Vector, Matrix]:
        scores = self._rows.scores[:, : self._n_rows]
        return self._rows.target[: self._n_rows], scores[0] if len(scores) == 1 else scores.T

    def _write_derivatives(self) -> None:
        loss: Any = self._loss
        self._rows.gradients[:, : self._n_rows] = loss.gradient(*self._current()).T
        if len(self._rows.hessians):
            n_outputs = len(self.base)
            crowding = n_outputs / (n_outputs - 1) if n_outputs > 1 else 1.0  # as in the kernel
            hessians = np.maximum(loss.hessian(*self._current()).T, 0)
            self._rows.hessians[:, : self._n_rows] = crowding * hessians

    def _search_leaf_values(self, values: Vector) -> None:
        """Replace the mean gradients in a tree's leaves by the steps that minimize the loss."""
        rows, (target, scores) = self._rows, self._current()
        leaf_of = rows.leaf_of[: self._n_rows].astype(np.int64)
        in_bag = np.unpackbits(rows.in_bag.view(np.uint8), count=self._n_rows, bitorder="little")
        weights = np.where(in_bag, rows.weights[: self._n_rows] if len(rows.weights) else 1.0, 0.0)
        if self._settings.is_monotone:  # one step for the whole tree keeps the leaves in order
            together = np.zeros_like(leaf_of)
            step = best_steps(self._loss, target, scores, weights, together, 1, values[leaf_of])
            values *= np.maximum(step, 0)
        else:
            values[:] = best_steps(self._loss, target, scores, weights, leaf_of, len(values))
        values *= self._settings.learning_rate
        scores += values[leaf_of]

    def _to_ensemble(self, grown: state.Grown, base: Vector) -> TreeEnsemble:
        is_used = np.arange(grown.values.shape[1]) <= grown.n_splits[:, None]
        splits = grown.splits[is_used[:, 1:]]
        feature = self._table.feature[splits["column"]]
        self.gain_by_feature += np.bincount(feature, splits["gain"], len(self.gain_by_feature))
        return TreeEnsemble(
            n_features=len(self._table.feature),
            base=base,
            n_splits=grown.n_splits,
            first_output=np.arange(len(grown.n_splits)) % len(base),
            feature=feature.astype(np.int32),
            rule=splits["rule"].astype(np.uint8),
            threshold=self._table.edges[splits["column"], splits["bin"]],
            categories=splits["categories"].copy(),
            children=np.column_stack([splits["left"], splits["right"]]).astype(np.int32),
            values=grown.values[is_used].reshape(-1, 1),
            cover=grown.cover[is_used],
        )


def _settings(
    shape: tuple[int, ...], weights: Vector | None, loss: Loss, recipe: TreeRecipe
) -> state.Settings:
    n_rows, n_features = shape
    copies = np.ones(1) if weights is None else np.maximum(np.floor(weights), 1)
    total_copies = float(n_rows if weights is None else copies.sum())
    fused = _FUSED_LOSSES.get(type(loss), state.GIVEN)
    takes_newton_steps = has_curvature(loss)
    has_whole_hessians = (fused == state.SQUARED_ERROR or not takes_newton_steps) and (
        weights is None or np.array_equal(weights, copies)
    )
    is_linked = link_of(loss) != "identity"
    return state.Settings(
        loss=fused,
        learning_rate=float(recipe.learning_rate),
        max_depth=int(recipe.max_depth or state.MOST_LEAVES),
        min_samples_leaf=int(recipe.min_samples_leaf),
        l2=float(recipe.l2_regularization),
        longest_step=_LONGEST_LINKED_STEP if is_linked else math.inf,
        subsample=float(recipe.subsample),
        columns_per_split=max(1, math.ceil(recipe.max_features * n_features - 1e-9)),
        is_monotone=bool(recipe.monotone_signs.any()),
        draws_thresholds=recipe.max_thresholds is not None,
        adds_scores=takes_newton_steps,
        seed=np.uint64(recipe.seed),
        n_rows=n_rows,
        total_copies=total_copies,
        most_copies=float(copies.max()),
        fields=divide_bits(total_copies, int(recipe.min_samples_leaf), has_whole_hessians),
    )


def _rows(
    table: BinnedTable,
    target: Vector,
    weights: Vector | None,
    base: Vector,
    settings: state.Settings,
) -> state.Rows:
    n_padded = table.by_column.shape[1]
    has_hessians = settings.adds_scores and settings.loss != state.SQUARED_ERROR
    n_gathered = n_padded + GATHER_SLACK * thread_count()
    rows = state.Rows(
        target=aligned_zeros(n_padded, np.float64),
        weights=aligned_zeros(0 if weights is None else n_padded, np.float64),
        scores=aligned_zeros((len(base), n_padded), np.float64),
        gradients=aligned_zeros((len(base), n_padded), np.float32),
        hessians=aligned_zeros((len(base) * has_hessians, n_padded), np.float32),
        packed=aligned_zeros(n_padded, np.uint64),
        in_bag=aligned_zeros(n_padded // WORD_ROWS, np.uint64),
        leaf_of=aligned_zeros(n_padded, np.uint16),
        sides=aligned_zeros((2, n_padded // WORD_ROWS), np.uint64),
        gathered_rows=aligned_zeros(n_gathered, np.uint32),
        gathered_packed=aligned_zeros(n_gathered, np.uint64),
    )
    rows.target[: len(target)], rows.scores[:] = target, base[:, None]
    if weights is not None:
        rows.weights[: len(weights)] = weights
    return rows


def _workspace(
    table: BinnedTable, n_outputs: int, n_leaves: int, n_members: int, recipe: TreeRecipe
) -> state.Workspace:
    n_padded, size = table.by_column.shape[1], histogram_size(table)
    n_chunks = -(-n_padded // state.CHUNK_ROWS)
    shard_starts = np.linspace(0, n_chunks, n_members + 1).round().astype(np.int64)
    n_histograms = max(2, min(n_leaves, _MOST_POOL_BYTES // (8 * size)))
    n_thresholds = np.maximum(np.isfinite(table.edges).sum(axis=1), 1)
    chances = np.minimum((recipe.max_thresholds or np.inf) / n_thresholds, 1)
    return state.Workspace(
        job=aligned_zeros(1, state.JOB),
        scales=aligned_zeros(1, SCALES),
        shard_starts=np.minimum(shard_starts * state.CHUNK_ROWS, n_padded),
        tallies=aligned_zeros(n_members, state.TALLY),
        magnitudes=aligned_zeros((n_outputs, n_chunks), state.MAGNITUDE),
        leaves=aligned_zeros(n_leaves, state.LEAF),
        leaf_values=aligned_zeros(n_leaves, np.float64),
        best=aligned_zeros(n_leaves, state.CANDIDATE),
        found=aligned_zeros((n_members, 2), state.CANDIDATE),
        searched=aligned_zeros((2, len(table.blocks)), np.uint64),
        rules=np.pad([recipe.monotone_signs[table.feature], chances], ((0, 0), (0, BLOCK_COLUMNS))),
        pool=aligned_zeros((n_histograms, size), np.uint64),
        pool_owner=aligned_zeros(n_histograms, np.int64),
        partials=aligned_zeros((n_members - 1, size), np.uint64),
        scratch=aligned_zeros((n_members, SCRATCH_SIZE), np.uint64),
    )
