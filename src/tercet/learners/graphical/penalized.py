"""Minimizing a log-linear model's mean negative log likelihood, plus penalties on its weights."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.errors import ParameterError
from tercet.objectives import L1, L2, ElasticNetPenalty, LogLoss, NonNegative, Objective
from tercet.objectives.penalties import split_penalties
from tercet.optimizers import ConjugateGradient, ProximalGradient, QuasiNewton
from tercet.optimizers.base import Corners, Outcome

_OPTIMIZERS: tuple[Any, ...] = (QuasiNewton, ConjugateGradient, ProximalGradient)


def log_linear_pairings() -> dict[str, list[str]]:
    penalties = (), (L2(),), (L1(),), (ElasticNetPenalty(),)
    return {
        " + ".join(type(part).__name__ for part in (LogLoss(), *added)): [
            kind.__name__ for kind in _suitable(Objective(LogLoss(), added))
        ]
        for added in penalties
    }


def _suitable(objective: Objective) -> list[Any]:
    return [kind for kind in _OPTIMIZERS if kind.takes(objective)]


def checked_pairing(objective: Any, optimizer: Any, tol: float) -> tuple[Objective, Any]:
    """Return both, with the first optimizer that can fit the objective if none is given."""
    objective = Objective.of(objective)
    if type(objective.loss) is not LogLoss or not (kinds := _suitable(objective)):
        raise ParameterError(
            f"A random field's objective is LogLoss(), with any smooth penalties and L1 or one "
            f"other that has a proximal step; got {objective!r}."
        )
    if optimizer is None:
        return objective, kinds[0](max_iter=10_000, tol=tol)
    if type(optimizer) not in kinds:
        choices = ", ".join(f"{kind.__name__}()" for kind in kinds)
        raise ParameterError(
            f"{optimizer!r} cannot fit {objective!r} to a random field. "
            f"These tercet.optimizers can: {choices}."
        )
    return objective, optimizer


def minimize_penalized(
    loss: Callable[[Vector], tuple[float, Vector]],
    curvatures: Vector,
    objective: Objective,
    optimizer: Any,
) -> Outcome:
    """`curvatures` is a guess at the loss's second derivative in each weight."""
    problem = _Rescaled(loss, curvatures, objective)
    start = np.zeros(len(curvatures))
    extra = (problem.penalty,) if isinstance(optimizer, ProximalGradient) else ()
    outcome: Outcome = optimizer.minimize(problem, start, *extra)
    return replace(outcome, solution=outcome.solution * problem.units)


class _Rescaled:
    """The weights in units that make the objective bend about as much in each."""

    n_rows = 1

    def __init__(
        self,
        loss: Callable[[Vector], tuple[float, Vector]],
        curvatures: Vector,
        objective: Objective,
    ) -> None:
        l1, self._l2, others = split_penalties(objective)
        self._loss, self._smooth = loss, [part for part in others if hasattr(part, "gradient")]
        cornered = [part for part in others if part not in (*self._smooth, NonNegative())]
        # A proximal step of the user's own takes one length for all weights.
        self.units = np.ones(len(curvatures)) if cornered else (curvatures + self._l2) ** -0.5
        rising = l1 * self.units
        falling = np.full(len(rising), np.inf) if NonNegative() in others else rising
        self.penalty: Any = cornered[0] if cornered else Corners(rising, falling)

    def value_and_gradient(
        self, parameters: Vector, rows: Indices | None = None
    ) -> tuple[float, Vector]:
        weights = parameters * self.units
        value, gradient = self._loss(weights)
        gradient += self._l2 * weights
        for penalty in self._smooth:
            value, gradient = value + penalty.value(weights), gradient + penalty.gradient(weights)
        return value + self._l2 * float(weights @ weights) / 2, gradient * self.units
