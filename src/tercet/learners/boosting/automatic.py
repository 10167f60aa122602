"""How a booster tunes itself.

Nothing here tells a row of weight k from k copies of it, or a column from a stretch of it.
"""

import math
from typing import Any

import numpy as np

from tercet.core.arrays import Indices
from tercet.core.deadline import deadline, seconds_left
from tercet.core.pool import parallel_map
from tercet.learners.blocks import Block, Blocks
from tercet.learners.boosting.plan import Plan, TreeRecipe
from tercet.learners.boosting.rounds import boost
from tercet.learners.boosting.subsets import dealt, on_sides, small_block
from tercet.learners.boosting.totals import Totals
from tercet.objectives import Loss
from tercet.tables.splits import Splitter

MOST_ROUNDS = 2000
_UNTUNED_ROUNDS = 200
_LEAST_TUNED_ROWS = 60
_FOLDS = 5


def tuned_parameters(blocks: Blocks, totals: Totals) -> dict[str, Any]:
    n_rows, n_columns = max(totals.n_rows, totals.weight), len(blocks.schema.columns)
    rate = float(np.clip(0.04 * (n_rows / 5000) ** 0.25 * blocks.n_outputs**0.2, 0.04, 0.2))
    return {
        "learning_rate": rate,
        "min_samples_leaf": int(np.clip(n_rows / 40, 2, 10)),
        "max_features": float(np.clip(2 / math.sqrt(n_columns), 0.2, 0.75)),
        "max_thresholds": 16,
        "n_iter_no_change": math.ceil(2 / rate),
    }


def best_rounds(blocks: Blocks, loss: Loss, recipe: TreeRecipe, patience: int) -> int:
    """Find the number of rounds for all the rows, by holding some out."""

    def rounds_on(fold: tuple[Blocks, Blocks]) -> int:
        plan = Plan.of(fold[0], Totals.of(fold[0]), loss, recipe)
        return boost(fold[0], plan, MOST_ROUNDS, fold[1], patience).trees.n_trees // len(plan.base)

    if not (folds := _folds(blocks, recipe.seed)):
        return _UNTUNED_ROUNDS
    with deadline(seconds_left() / 2):
        return math.ceil(1.1 * sum(parallel_map(rounds_on, folds)) / len(folds))


def _folds(blocks: Blocks, seed: int) -> list[tuple[Blocks, Blocks]]:
    if blocks.n_rows < _LEAST_TUNED_ROWS:
        return []
    if not (block := small_block(blocks)):
        fold = dealt(blocks, 1 / _FOLDS, seed)
        return [fold] if fold[1].n_rows else []
    if (groups := _copies(block)).max() + 1 < _LEAST_TUNED_ROWS:
        return []
    splitter = Splitter(block.target.y, seed, groups, blocks.n_classes > 0)
    return [on_sides(block, split) for split in splitter.folds(_FOLDS)[:2]]


def _copies(block: Block) -> Indices:
    """Number the distinct rows by their order, which no shuffle and no stretch changes."""
    cells = np.column_stack([block.values.matrix[:, :32], block.target.y])
    keys = np.nan_to_num(cells, nan=np.inf).T
    order = np.lexsort(keys)
    is_new = np.any(keys[:, order[1:]] != keys[:, order[:-1]], axis=0)
    groups = np.empty(len(order), np.int64)
    groups[order] = np.append(0, np.cumsum(is_new))
    return groups
