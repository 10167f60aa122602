"""How many rounds to boost for: a set number, or until validation rows stop gaining."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.deadline import time_is_up
from tercet.learners.boosting.booster import Booster
from tercet.objectives import Loss
from tercet.representations.trees import TreeEnsemble
from tercet.tables.features import Target

StopReason = Literal["n_estimators", "validation", "deadline"]


@dataclass(frozen=True)
class Validation:
    design: Array
    target: Target
    loss: Loss
    patience: int  # rounds without a new best loss


@dataclass(frozen=True)
class Boosted:
    trees: TreeEnsemble
    gain_by_feature: Vector
    validation_curve: Array  # (checks, 2): the rounds done, and the mean loss then
    stop_reason: StopReason


def boost(booster: Booster, most_rounds: int, validation: Validation | None) -> Boosted:
    """Grow trees, and keep those up to the round of least validation loss."""
    parts: list[TreeEnsemble] = []
    curve: list[tuple[int, float]] = []
    scores: Array | float = 0.0
    done = best_rounds = n_kept = 0
    best_loss, gains, reason = np.inf, booster.gain_by_feature, "n_estimators"
    while done < most_rounds and reason == "n_estimators":
        step = min(booster.rounds_per_call, most_rounds - done)
        if validation:  # the loss changes ever more slowly, so it is checked ever less often
            step = min(step, validation.patience, 1 + done // 4, 10 + done // 16)
        parts.append(booster.grow(step))
        done += step
        if validation:
            scores = scores + parts[-1].scores(validation.design)
            curve.append((done, _mean_loss(validation, np.asarray(scores))))
        if not validation or not n_kept or curve[-1][1] < best_loss:
            best_loss = curve[-1][1] if curve else np.inf
            best_rounds, n_kept, gains = done, len(parts), booster.gain_by_feature.copy()
        if validation and done - best_rounds >= validation.patience:
            reason = "validation"
        elif done < most_rounds and time_is_up():
            reason = "deadline"
    trees = TreeEnsemble.sum_of(parts[:n_kept])
    return Boosted(trees, gains, np.array(curve).reshape(-1, 2), reason)  # type: ignore[arg-type]


def _mean_loss(validation: Validation, scores: Array) -> float:
    target = validation.target
    losses = validation.loss.value(target.y, scores[:, 0] if scores.shape[1] == 1 else scores)
    return float(np.average(losses, weights=target.weights))
