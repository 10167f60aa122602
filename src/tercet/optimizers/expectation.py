"""Expectation maximization, for models with hidden variables. Dempster, Laird and Rubin (1977)."""

from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.deadline import time_is_up
from tercet.optimizers.base import Stop, check_limits

Parameters = TypeVar("Parameters")
Statistics = TypeVar("Statistics")


class LatentProblem(Protocol[Parameters, Statistics]):
    def expect(self, parameters: Parameters) -> tuple[float, Statistics]:
        """Return the mean log likelihood, with any log prior, and the expected sums."""

    def maximize(self, statistics: Statistics) -> Parameters: ...


@dataclass(frozen=True, eq=False)
class Ascent(Generic[Parameters]):
    """Where EM ended, and why. `history` is the likelihood that each iteration started from."""

    solution: Parameters
    stop: Stop
    history: Vector

    @property
    def n_iterations(self) -> int:
        return len(self.history)


@dataclass(frozen=True)
class ExpectationMaximization:
    """Stops when an iteration changes the mean log likelihood by less than `tol`."""

    max_iter: int = 100
    tol: float = 1e-3

    def __post_init__(self) -> None:
        check_limits(self.max_iter, self.tol)

    def ascend(
        self, problem: LatentProblem[Parameters, Statistics], start: Parameters
    ) -> Ascent[Parameters]:
        parameters, history = start, list[float]()
        stop: Stop = "iterations"
        for _ in range(self.max_iter):
            likelihood, statistics = problem.expect(parameters)
            parameters = problem.maximize(statistics)
            history.append(likelihood)
            if len(history) > 1 and abs(history[-1] - history[-2]) < self.tol:
                stop = "converged"
                break
            if time_is_up():
                stop = "deadline"
                break
        return Ascent(parameters, stop, np.array(history))
