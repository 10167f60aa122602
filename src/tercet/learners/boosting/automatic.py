"""How a booster tunes itself.

Nothing here tells a row of weight k from k copies of it, or a column from a stretch of it.
"""

import math
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.deadline import deadline, seconds_left
from tercet.core.pool import parallel_map
from tercet.learners.boosting.booster import Booster, TreeRecipe
from tercet.learners.boosting.rounds import Validation, boost
from tercet.objectives import Loss
from tercet.tables.features import Target
from tercet.tables.splits import Split, Splitter

MOST_ROUNDS = 2000
_UNTUNED_ROUNDS = 200
_LEAST_TUNED_ROWS = 60
_MANY_ROWS = 20_000
_FOLDS = 5


def tuned_parameters(n_columns: int, target: Target) -> dict[str, Any]:
    n_rows = max(len(target.y), 0 if target.weights is None else target.weights.sum())
    rate = float(np.clip(0.04 * (n_rows / 5000) ** 0.25 * target.n_outputs**0.2, 0.04, 0.2))
    return {
        "learning_rate": rate,
        "min_samples_leaf": int(np.clip(n_rows / 40, 2, 10)),
        "max_features": float(np.clip(2 / math.sqrt(n_columns), 0.2, 0.75)),
        "max_thresholds": 16,
        "n_iter_no_change": math.ceil(2 / rate),
    }


def best_rounds(
    design: Array, target: Target, loss: Loss, recipe: TreeRecipe, patience: int
) -> int:
    """Find the number of rounds for all the rows, by holding some out."""
    groups = _copies(design, target) if len(design) <= _MANY_ROWS else None
    n_distinct = len(design) if groups is None else groups.max() + 1
    splitter = Splitter(target.y, recipe.seed, groups, target.n_classes > 0)
    folds = splitter.folds(_FOLDS)[: 1 if groups is None else 2]
    if n_distinct < _LEAST_TUNED_ROWS or not folds:
        return _UNTUNED_ROUNDS

    def rounds_on(fold: Split) -> int:
        own, held_out = target[fold.train], target[fold.held_out]
        booster = Booster(design[fold.train], own.y, own.weights, own.n_outputs, loss, recipe)
        validation = Validation(design[fold.held_out], held_out, loss, patience)
        return boost(booster, MOST_ROUNDS, validation).trees.n_trees // own.n_outputs

    with deadline(seconds_left() / 2):
        return math.ceil(1.1 * sum(parallel_map(rounds_on, folds)) / len(folds))


def _copies(design: Array, target: Target) -> Indices:
    """Number the distinct rows by their order, which no shuffle and no stretch changes."""
    keys = np.nan_to_num(np.column_stack([design[:, :32], target.y]), nan=np.inf).T
    order = np.lexsort(keys)
    is_new = np.any(keys[:, order[1:]] != keys[:, order[:-1]], axis=0)
    groups = np.empty(len(order), np.int64)
    groups[order] = np.append(0, np.cumsum(is_new))
    return groups
