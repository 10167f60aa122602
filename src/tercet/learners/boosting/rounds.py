"""How many rounds to boost for: a set number, or until validation rows stop gaining."""

import contextlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.deadline import time_is_up
from tercet.learners.blocks import Blocks
from tercet.learners.boosting.booster import Booster, FusedBooster
from tercet.learners.boosting.plan import Plan
from tercet.learners.boosting.portion import binned
from tercet.learners.boosting.sharded import ShardedBooster
from tercet.learners.boosting.subsets import is_here
from tercet.learners.boosting.validation import Validation
from tercet.representations.trees import TreeEnsemble

StopReason = Literal["n_estimators", "validation", "deadline"]

# A smaller gain in the validation loss is only the rounding of its sum.
_LEAST_GAIN = 1e-12


@dataclass(frozen=True)
class Boosted:
    trees: TreeEnsemble
    gain_by_feature: Vector
    validation_curve: Array  # (checks, 2): the rounds done, and the mean loss then
    stop_reason: StopReason


def boost(
    training: Blocks, plan: Plan, most_rounds: int, held_out: Blocks | None, patience: int
) -> Boosted:
    """Grow trees until `patience` rounds bring no new least held-out loss, and keep the best."""
    shards = binned(training, plan.bins)
    with contextlib.ExitStack() as stack:
        booster: Booster = (
            FusedBooster(shards.map(lambda part: part), plan)
            if is_here(training)
            else stack.enter_context(ShardedBooster(shards, plan))
        )
        if held_out:
            validation = stack.enter_context(Validation(held_out, plan))
            return _boost_while_it_gains(booster, most_rounds, validation, patience)
        trees = _grown(booster, most_rounds)
        is_whole = trees.n_trees == most_rounds * trees.n_outputs
        reason: StopReason = "n_estimators" if is_whole else "deadline"
        return Boosted(trees, booster.gain_by_feature, np.empty((0, 2)), reason)


def _grown(booster: Booster, n_rounds: int) -> TreeEnsemble:
    """Run this many rounds, or fewer if time runs out."""
    parts: list[TreeEnsemble] = []
    for done in range(0, n_rounds, booster.rounds_per_call):
        if parts and time_is_up():
            break
        parts.append(booster.grow(min(booster.rounds_per_call, n_rounds - done)))
    return TreeEnsemble.sum_of(parts) if len(parts) > 1 else parts[0]


def _boost_while_it_gains(
    booster: Booster, most_rounds: int, validation: Validation, patience: int
) -> Boosted:
    parts: list[TreeEnsemble] = []
    curve: list[tuple[int, float]] = []
    done = best_rounds = n_kept = 0
    best_loss, gains = np.inf, booster.gain_by_feature
    reason: StopReason = "n_estimators"
    while done < most_rounds and reason == "n_estimators":
        # The loss changes ever more slowly, so it is checked ever less often.
        step = min(most_rounds - done, patience, 1 + done // 4, 10 + done // 16)
        parts.append(_grown(booster, step))
        done += parts[-1].n_trees // parts[-1].n_outputs
        curve.append((done, loss := validation.loss_after(parts[-1])))
        if not n_kept or loss + _LEAST_GAIN * abs(loss) < best_loss:
            best_loss, best_rounds, n_kept = loss, done, len(parts)
            gains = booster.gain_by_feature.copy()
        if done - best_rounds >= patience:
            reason = "validation"
        elif done < most_rounds and time_is_up():
            reason = "deadline"
    return Boosted(TreeEnsemble.sum_of(parts[:n_kept]), gains, np.array(curve), reason)
