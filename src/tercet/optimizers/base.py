"""What optimizers share: the smooth problem that most of them take, and the outcome they return."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from tercet.core.arrays import Indices, Vector
from tercet.core.errors import ParameterError

# Multiplies a vector by the inverse of a Hessian, or of something like it.
Preconditioner: TypeAlias = Callable[[Vector], Vector]

# "stalled": no step improved the value, although the tolerance was not met.
Stop = Literal["converged", "iterations", "deadline", "stalled"]


@dataclass(frozen=True, eq=False)
class Outcome:
    """Where a search ended, and why. `history` is the objective's value after each iteration."""

    solution: Vector
    stop: Stop
    n_iterations: int
    history: Vector


class SmoothProblem(Protocol):
    """A mean over rows, plus any smooth penalty, as a function of one vector of parameters."""

    @property
    def n_rows(self) -> int: ...

    def value_and_gradient(
        self, parameters: Vector, rows: Indices | None = None
    ) -> tuple[float, Vector]:
        """Return both over all rows, or an unbiased estimate of both from a mini-batch."""
        ...


def check_limits(max_iter: int, tol: float, **counts: int) -> None:
    for name, count in {"max_iter": max_iter, **counts}.items():
        if not (isinstance(count, numbers.Integral) and count >= 1):
            raise ParameterError(f"{name} must be a whole number, 1 or more, got {count!r}.")
    if not (isinstance(tol, numbers.Real) and float(tol) >= 0):
        raise ParameterError(f"tol must be a number, 0 or more, got {tol!r}.")
