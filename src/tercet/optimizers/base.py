"""What optimizers share: the smooth problem that most of them take, and the outcome they return."""

from dataclasses import dataclass
from typing import Literal, Protocol

from tercet.core.arrays import Indices, Vector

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
