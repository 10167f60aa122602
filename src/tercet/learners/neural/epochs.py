"""The loop over epochs: shuffling, schedules, validation, and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tercet.core.arrays import Indices, Matrix
from tercet.core.deadline import clock, seconds_left
from tercet.learners.neural.trainer import Trainer
from tercet.optimizers.base import Stop
from tercet.optimizers.first_order import FirstOrder
from tercet.optimizers.schedules import ANNEALED
from tercet.representations.network_kernels import Rows

# Under the "adaptive" schedule, each plateau divides the rate by 5 until it is this small.
_RATE_CUT = 5
_LEAST_RATE = 1e-6
# A loss that has risen by this many times its first value has blown up, although it is finite.
_MOST_RISE = 100


@dataclass(frozen=True)
class Validation:
    """Held-out rows, and the function of their scores that is to be highest."""

    rows: Rows
    n_rows: int
    score: Callable[[Matrix], float]


@dataclass(frozen=True)
class Regimen:
    optimizer: FirstOrder
    bounds: Indices  # of the batches, within an epoch's order of the rows
    n_epochs: int
    shuffles: bool
    tol: float
    patience: float
    is_verbose: bool


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    validation_scores: list[float] = field(default_factory=list)
    stop: Stop = "iterations"
    best_epoch: int = 0
    has_diverged: bool = False


def run_epochs(
    trainer: Trainer,
    regimen: Regimen,
    validation: Validation | None,
    generator: np.random.RandomState,
) -> History:
    """Train, and leave the trainer at the last epoch, or at the best one if there is validation."""
    optimizer, history, n_epochs = regimen.optimizer, History(), regimen.n_epochs
    order, parameters, rule = (
        np.arange(regimen.bounds[-1]),
        trainer.descent.parameters,
        optimizer.rule,
    )
    is_adaptive, is_annealed = optimizer.schedule == "adaptive", optimizer.schedule in ANNEALED
    kept = safe = parameters.copy()
    first_loss = math.inf
    if n_epochs > 1:
        first_loss = trainer.mean_loss_and_gradient(order[:: len(regimen.bounds) - 1])[0]
    ceiling = first_loss + _MOST_RISE * (1 + abs(first_loss))
    best, idle, cut, epoch, began = -math.inf, 0, 1.0, 0, clock.now()
    while epoch < n_epochs:
        if regimen.shuffles:
            generator.shuffle(order)
        rates = cut * optimizer.rates(epoch, len(regimen.bounds) - 1, n_epochs)
        before = parameters.copy() if is_adaptive else safe
        loss = trainer.descend(order, regimen.bounds, rates, rule)
        epoch += 1
        history.has_diverged = not math.isfinite(loss) or (is_adaptive and loss > ceiling)
        if history.has_diverged:
            if not is_adaptive or seconds_left() <= 0:
                break
            for memory in trainer.descent:
                memory.fill(0)
            trainer.result[:], trainer.n_steps_done, cut = safe, 0, cut / _RATE_CUT
            trainer.move_to(safe)
            continue
        history.losses.append(loss)
        score, safe = -loss, before
        if validation:
            score = validation.score(trainer.scores(validation.rows, validation.n_rows))
            history.validation_scores.append(score)
        if regimen.is_verbose:
            held_out = f", validation score = {score:.6f}" if validation else ""
            print(f"Iteration {epoch}, loss = {loss:.8f}{held_out}")
        idle = 0 if score >= best + regimen.tol else idle + 1
        if score > best:
            history.best_epoch = len(history.losses)
            best, kept = score, trainer.result.copy() if validation else kept
        if idle > regimen.patience:
            if not is_adaptive or cut * optimizer.learning_rate <= _LEAST_RATE:
                history.stop = "converged"
                break
            idle, cut = 0, cut / _RATE_CUT
        if (left := seconds_left()) <= 0:
            history.stop = "deadline"
            break
        if is_annealed and left < math.inf:
            # An annealed fit gains most at its end, so hurry the schedule and do not cut it off.
            affordable = int(left * epoch / max(clock.now() - began, 1e-6))
            n_epochs = min(regimen.n_epochs, epoch + max(1, affordable))
    else:
        history.stop = "converged" if is_annealed else "iterations"
    if validation and best > -math.inf:
        history.has_diverged = False
    elif history.losses and history.losses[-1] > ceiling:
        history.stop = "stalled"
    trainer.move_to(kept if validation and best > -math.inf else trainer.result)
    return history
