"""Optimizers that follow the gradient, over all rows or over shuffled mini-batches."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.optimizers.base import Outcome, SmoothProblem, Stop, check_limits
from tercet.optimizers.schedules import ANNEALED, Schedule, schedule_of
from tercet.optimizers.updates import Rule, at_rest, descend

_MOST_EPOCHS = 10_000
_PLANNED_EPOCHS = 1_000
_PATIENCE = 10


@dataclass(frozen=True)
class FirstOrder(ABC):
    """What `GradientDescent` and `Adam` share.

    Parameters
    ----------
    learning_rate : The size of a step, before the schedule scales it.
    schedule : "adaptive" goes back to the best point and halves the rate after ten epochs without
        a better one. The others are "constant", "invscaling" (1 / sqrt(1 + epoch)), "linear",
        "cosine", "one_cycle", and any function (epochs done, epochs planned) -> factors.
    weight_decay : Each step shrinks the parameters by rate * weight_decay, apart from the gradient
        (Loshchilov and Hutter, 2019).
    batch_size : The rows in a step. None leaves it to the learner: a linear model takes them all.
    max_iter : The most epochs, or passes over the rows. None leaves it to the learner.
    tol : Stop once no entry of the gradient is larger, or the objective has all but ceased to move.
    random_state : The seed of the mini-batches.
    """

    learning_rate: float
    _: KW_ONLY
    schedule: str | Schedule = "adaptive"
    weight_decay: float = 0.0
    batch_size: int | None = None
    max_iter: int | None = None
    tol: float = 1e-7
    random_state: int = 0

    def __post_init__(self) -> None:
        schedule_of(self.schedule)
        self._require("learning_rate", 0 < self.learning_rate < math.inf, "positive")
        self._require("weight_decay", 0 <= self.weight_decay < math.inf, "0 or more")
        max_iter, batch_size = (1 if n is None else n for n in (self.max_iter, self.batch_size))
        check_limits(max_iter, self.tol, batch_size=batch_size)

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ParameterError(f"{name} must be {wanted}, got {getattr(self, name)!r}.")

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    def rates(self, epoch: int, n_steps: int, n_epochs: int) -> Vector:
        """Return the learning rate for each step of an epoch, counting epochs from 0."""
        epochs = epoch + np.arange(n_steps) / n_steps
        factors = schedule_of(self.schedule)(epochs, n_epochs)
        return np.full(n_steps, self.learning_rate * factors, np.float64)

    def minimize(self, problem: SmoothProblem, start: Vector) -> Outcome:
        """Descend from `start`. A subgradient will do where the objective has a kink."""
        is_annealed = self.schedule in ANNEALED
        n_epochs = self.max_iter or (_PLANNED_EPOCHS if is_annealed else _MOST_EPOCHS)
        n_steps = -(-problem.n_rows // (self.batch_size or problem.n_rows))
        generator = np.random.default_rng(self.random_state)
        rule, size = self.rule, len(start)
        descent, step, cut, idle = at_rest(start), 0, 1.0, 0
        point = descent.parameters[:size]
        least, gradient = problem.value_and_gradient(point)
        best, best_gradient = point.copy(), gradient.copy()
        history: list[float] = []
        stop: Stop = "converged" if is_annealed else "iterations"
        for epoch in range(n_epochs):
            order = generator.permutation(problem.n_rows) if n_steps > 1 else None
            batches = [] if order is None else np.array_split(order, n_steps)
            with np.errstate(over="ignore", invalid="ignore"):
                for index, rate in enumerate(cut * self.rates(epoch, n_steps, n_epochs)):
                    if batches:
                        gradient = problem.value_and_gradient(point, batches[index])[1]
                    descent.gradient[:size] = gradient
                    step += 1
                    descend(rule, descent, 0, size, rate, rule.weight_decay, step)
                value, gradient = problem.value_and_gradient(point)
            history.append(value)
            # Decay pulls away from the objective's own minimum, so there the last point stands.
            if value < least or (self.weight_decay and math.isfinite(value)):
                least, best, best_gradient, idle = value, point.copy(), gradient.copy(), 0
            else:
                idle += 1
            has_diverged = not math.isfinite(value)
            if not has_diverged and self._has_settled(history, gradient, idle):
                stop = "converged"
                break
            if self.schedule == "adaptive" and (has_diverged or idle >= _PATIENCE):
                descent, step, cut, idle = at_rest(best), 0, cut / 2, 0
                point, gradient = descent.parameters[:size], best_gradient
            elif has_diverged or time_is_up():
                stop = "stalled" if has_diverged else "deadline"
                break
        if is_annealed and stop == "converged" and self.batch_size is None and not idle:
            stop = "converged" if self._has_settled(history, gradient, _PATIENCE) else "iterations"
        return Outcome(best, stop, len(history), np.array(history))

    def _has_settled(self, history: list[float], gradient: Vector, idle: int) -> bool:
        if np.abs(gradient).max(initial=0.0) <= self.tol:
            return True
        # Noise, kinks and decay keep the gradient large. Slow progress must not pass for this.
        recent = history[-_PATIENCE:]
        is_stuck = idle >= _PATIENCE or (self.weight_decay > 0 and len(recent) == _PATIENCE)
        return is_stuck and max(recent) - min(recent) <= self.tol**1.5 * abs(min(recent))


@dataclass(frozen=True)
class GradientDescent(FirstOrder):
    """v = momentum * v - rate * gradient, then w += v. Polyak (1964).

    With `nesterov` the step looks ahead, in the form of Sutskever and others (2013). `FirstOrder`
    describes the other parameters.

    >>> class Parabola:
    ...     n_rows = 1
    ...     def value_and_gradient(self, w, rows=None):
    ...         return float((w[0] - 3) ** 2), 2 * (w - 3)
    >>> GradientDescent().minimize(Parabola(), np.zeros(1)).solution.round(6).tolist()
    [3.0]
    """

    learning_rate: float = 0.1
    momentum: float = 0.9
    nesterov: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("momentum", 0 <= self.momentum <= 1, "between 0 and 1")

    @property
    def rule(self) -> Rule:
        decay = float(self.weight_decay)
        return Rule(False, bool(self.nesterov), float(self.momentum), 0.0, 0.0, decay)


@dataclass(frozen=True)
class Adam(FirstOrder):
    """Steps of rate * mean(gradient) / sqrt(mean(gradient^2)). Kingma and Ba (2015).

    The two running means forget at the rates 1 - beta_1 and 1 - beta_2. With `weight_decay` this
    is AdamW. `FirstOrder` describes the other parameters.

    >>> Adam(0.01, schedule="linear").rates(epoch=1, n_steps=2, n_epochs=2).tolist()
    [0.005, 0.0025]
    """

    learning_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("beta_1", "beta_2"):
            self._require(name, 0 <= getattr(self, name) < 1, "at least 0 and below 1")
        self._require("epsilon", self.epsilon > 0, "positive")

    @property
    def rule(self) -> Rule:
        constants = self.beta_1, self.beta_2, self.epsilon, self.weight_decay
        return Rule(True, False, *map(float, constants))
