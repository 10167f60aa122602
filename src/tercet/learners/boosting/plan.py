"""What is settled before the first tree, from all the rows, and is the same in every process."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.core.arrays import Mask, Matrix, Vector
from tercet.learners.blocks import Blocks
from tercet.learners.boosting import state
from tercet.learners.boosting.binning import BLOCK_COLUMNS, Bins
from tercet.learners.boosting.fixed_point import divide_bits
from tercet.learners.boosting.sample import Sample
from tercet.learners.boosting.totals import Totals
from tercet.objectives import LogLoss, Loss, Poisson, SquaredError
from tercet.objectives.base import has_curvature, link_of
from tercet.optimizers.line_search import best_constant

# Only these exact types: a subclass may have changed the formula.
_FUSED_LOSSES: dict[type, int] = {SquaredError: state.SQUARED_ERROR, LogLoss: state.LOG_LOSS}
_CENTERED_ON_THE_MEAN = (SquaredError, Poisson)

# Where a loss is nearly flat, Newton's step is far too long. A score of 10 is odds of 22,000.
_LONGEST_LINKED_STEP = 10.0
_MOST_POOL_BYTES = 2**28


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


@dataclass(frozen=True, eq=False)
class Plan:
    loss: Loss
    base: Vector
    bins: Bins
    settings: state.Settings
    rules: Matrix  # as in `Workspace`
    weight_unit: float | None  # None if there are no weights
    n_leaves: int
    most_histograms: int

    @classmethod
    def of(cls, blocks: Blocks, totals: Totals, loss: Loss, recipe: TreeRecipe) -> Self:
        sample = Sample(blocks, totals.heaviest, recipe.is_categorical, recipe.seed)
        y, weights = totals.summary.y, totals.summary.weights
        if not (blocks.n_classes or type(loss) in _CENTERED_ON_THE_MEAN):
            y, weights = sample.target()
        bins, settings = sample.bins(recipe.max_bins), _settings(totals, loss, recipe)
        n_thresholds = np.maximum(np.isfinite(bins.edges).sum(axis=1), 1)
        rules = np.zeros((2, len(bins.feature) + BLOCK_COLUMNS))
        rules[0, :-BLOCK_COLUMNS] = recipe.monotone_signs[bins.feature]
        rules[1, :-BLOCK_COLUMNS] = np.minimum((recipe.max_thresholds or np.inf) / n_thresholds, 1)
        room = int(totals.copies) // recipe.min_samples_leaf
        limits = (recipe.max_leaf_nodes or room, 2 ** min(settings.max_depth, 16))
        return cls(
            loss=loss,
            base=best_constant(loss, y, weights, blocks.n_outputs),
            bins=bins,
            settings=settings,
            rules=rules,
            weight_unit=totals.unit if totals.heaviest else None,
            n_leaves=max(1, min(room, totals.n_rows, *limits)),
            most_histograms=max(2, _MOST_POOL_BYTES // (8 * bins.histogram_size)),
        )

    def tree_nanoseconds(self, n_rows: int) -> float:
        """Foresee one tree's time, from profiles of its updates, relabelling and scans."""
        n_leaves, n_columns = self.n_leaves, len(self.bins.feature)
        each_row = n_columns * 0.2 * math.log2(n_leaves + 1) + 4 + n_leaves / 25
        return n_rows * each_row + 0.8 * n_leaves * self.bins.histogram_size


def _settings(totals: Totals, loss: Loss, recipe: TreeRecipe) -> state.Settings:
    fused = _FUSED_LOSSES.get(type(loss), state.GIVEN)
    takes_newton_steps = has_curvature(loss)
    has_whole_hessians = totals.has_whole_weights and (
        fused == state.SQUARED_ERROR or not takes_newton_steps
    )
    n_features = len(recipe.is_categorical)
    return state.Settings(
        loss=fused,
        learning_rate=float(recipe.learning_rate),
        max_depth=int(recipe.max_depth or state.MOST_LEAVES),
        min_samples_leaf=int(recipe.min_samples_leaf),
        l2=float(recipe.l2_regularization),
        longest_step=math.inf if link_of(loss) == "identity" else _LONGEST_LINKED_STEP,
        subsample=float(recipe.subsample),
        columns_per_split=max(1, math.ceil(recipe.max_features * n_features - 1e-9)),
        is_monotone=bool(recipe.monotone_signs.any()),
        draws_thresholds=recipe.max_thresholds is not None,
        adds_scores=takes_newton_steps,
        seed=np.uint64(recipe.seed),
        total_copies=totals.copies,
        most_copies=totals.most_copies,
        fields=divide_bits(totals.copies, int(recipe.min_samples_leaf), has_whole_hessians),
    )
