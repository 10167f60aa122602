"""The shape of a loss, a penalty and their sum."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tercet.core.arrays import Array, Vector
from tercet.core.errors import ParameterError


@runtime_checkable
class Loss(Protocol):
    """The cost of each row's raw score. Any object with these two methods is a loss.

    `score` has shape (rows,), or (rows, classes) where there are more than two classes. A class
    target `y` is the class's position, as a float. A loss may also have:

    - `hessian(y, score)`, the second derivative for each score, which allows Newton steps;
    - `link`, the name of the function from a prediction to a score (see `objectives.links`);
    - `check_target(y)`, which refuses a target outside its domain;
    - `best_constant(y, weights, n_outputs)`, where that has a closed form;
    - `kinks(y)`, if it is piecewise linear, which allows linear and quadratic programs.
    """

    def value(self, y: Vector, score: Array) -> Vector: ...

    def gradient(self, y: Vector, score: Array) -> Array: ...


class Measure(Protocol):
    """The cost of a classifier's decisions. It has no gradient, so it needs a black-box search."""

    def of_confusion(self, confusion: Array) -> Array:
        """Map the rows' shares by (..., true class, predicted class) to costs (...)."""


class Kinks(NamedTuple):
    """The loss below * max(0, low - score) + above * max(0, score - high), row by row."""

    low: Vector
    high: Vector
    below: Vector
    above: Vector


def _is_loss(candidate: object) -> bool:
    # isinstance on a protocol takes as long as a small fit's iteration.
    return hasattr(candidate, "value") or hasattr(candidate, "of_confusion")


def has_curvature(loss: Loss) -> bool:
    """Say whether the second derivative is positive everywhere, so that Newton steps are sound."""
    return hasattr(loss, "hessian") and getattr(loss, "is_strictly_convex", True)


def link_of(loss: Loss) -> str:
    return getattr(loss, "link", "identity")


class Penalty(ABC):
    """The cost of a model's coefficients: minus the log of a prior on them.

    A penalty of your own also needs `gradient(coefficients)` if it is smooth, or else
    `proximal(coefficients, step)`, the v that minimizes value(v) + ||v - w||^2 / (2 step).
    """

    @abstractmethod
    def value(self, coefficients: Array) -> float: ...

    def __radd__(self, other: "Loss | Objective") -> "Objective":
        if isinstance(other, Penalty) or not (isinstance(other, Objective) or _is_loss(other)):
            return NotImplemented
        objective = Objective.of(other, needs_gradient=False)
        return Objective(objective.loss, (*objective.penalties, self))

    def __add__(self, other: "Loss | Objective") -> "Objective":
        return self.__radd__(other)


@dataclass(frozen=True, repr=False)
class Objective:
    """The weighted mean of a loss over the rows, plus penalties. Write one as `loss + penalty`."""

    loss: Loss
    penalties: tuple[Penalty, ...] = ()

    @classmethod
    def of(cls, objective: Any, needs_gradient: bool = True) -> "Objective":
        loss = objective.loss if isinstance(objective, Objective) else objective
        is_loss = _is_loss(loss) and not isinstance(loss, type | Penalty)
        if not is_loss or (needs_gradient and not hasattr(loss, "gradient")):
            raise ParameterError(
                "objective must be a loss such as tercet.objectives.SquaredError(), or an object "
                f"with the methods value(y, score) and gradient(y, score); got {objective!r}."
            )
        return objective if isinstance(objective, Objective) else cls(objective)

    def __repr__(self) -> str:
        return " + ".join(map(repr, (self.loss, *self.penalties)))
