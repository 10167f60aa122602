"""What optimizers share: the forms of problem that they take, and the outcome they return."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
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


class Offer(NamedTuple):
    """A problem's guess at its inverse Hessian. A close one makes older knowledge worthless."""

    inverse: Preconditioner
    is_close: bool


class Columns(NamedTuple):
    """Part of a linear model's Hessian, left as the sparse columns that it is made of.

    Its parameter i is column `columns[i]` times `multipliers[i]`, in the score `outputs[i]`. A
    row's Hessian in its scores is diag(c) - c p', where p is empty unless a softmax ties them.
    """

    starts: Indices
    rows: Array
    values: Vector
    columns: Indices
    outputs: Indices
    multipliers: Vector
    ridge: Vector  # what the penalty adds to the diagonal
    curvatures: Matrix  # c, as (outputs, rows)
    probabilities: Matrix  # p


class Hessian(Protocol):
    """A Hessian that may be too large to write down."""

    def times(self, vector: Vector) -> Vector: ...

    def inverse(self) -> Preconditioner | None:
        """Return the exact inverse, or None if that would take too long."""

    def rough_inverse(self) -> Preconditioner: ...

    def restricted(self, chosen: Indices) -> Matrix | Columns:
        """Return the part for some of the parameters."""


class CurvedProblem(SmoothProblem, Protocol):
    def hessian(self, parameters: Vector) -> Matrix | Hessian: ...


class Corners(NamedTuple):
    """The penalty rising * |w|. Its slope below 0, `falling`, is the same or else infinite."""

    rising: Vector
    falling: Vector

    def value(self, parameters: Vector) -> float:
        return float(self.rising @ np.abs(parameters))

    def proximal(self, parameters: Vector, step: float) -> Vector:
        held = np.minimum(np.maximum(parameters, -step * self.falling), step * self.rising)
        return parameters - held


class Proximable(Protocol):
    def value(self, parameters: Vector) -> float: ...

    def proximal(self, parameters: Vector, step: float) -> Vector: ...


def check_limits(max_iter: int, tol: float, **counts: int) -> None:
    for name, count in {"max_iter": max_iter, **counts}.items():
        if not (isinstance(count, numbers.Integral) and count >= 1):
            raise ParameterError(f"{name} must be a whole number, 1 or more, got {count!r}.")
    if not (isinstance(tol, numbers.Real) and float(tol) >= 0):
        raise ParameterError(f"tol must be a number, 0 or more, got {tol!r}.")
