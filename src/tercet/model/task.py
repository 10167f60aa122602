"""What is to be predicted, and how a probability or a number becomes an answer."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array
from tercet.objectives.costs import CostMatrix
from tercet.tables.schema import Column, level_name

TaskKind = Literal["binary", "multiclass", "regression"]


def label_key(name: str) -> str:
    """Return what a label is, apart from its case, its spaces and a final full stop.

    >>> label_key(" Not  Spam."), label_key("A"), label_key("a")
    ('not spam', 'A', 'a')
    """
    name = " ".join(name.split())
    return name if len(name) == 1 else name.casefold().removesuffix(".")


@dataclass(frozen=True, eq=False)
class Task:
    """A target column. `classes` holds its labels in their own type, and none for regression."""

    target: str
    kind: TaskKind
    classes: Array
    positive: int = 1  # the position of the class of interest, where there are two
    written: tuple[str, ...] = ()  # the labels as a file spelt them, such as TRUE, if they differ

    def __post_init__(self) -> None:
        least, most = {"binary": (2, 2), "regression": (0, 0)}.get(self.kind, (2, np.inf))
        is_sound = least <= len(self.classes) <= most and self.positive in (0, 1)
        is_sound &= len(self.written) in (0, len(self.classes))
        if self.kind not in get_args(TaskKind) or not is_sound:
            raise ValueError(f"{self.target!r} is not a task of a known kind.")

    @cached_property
    def labels(self) -> list[str]:
        return list(self.written) or self._names

    @cached_property
    def _names(self) -> list[str]:
        return [level_name(label) or "" for label in self.classes.tolist()]

    @cached_property
    def column(self) -> Column:
        if self.kind == "regression":
            return Column(self.target, "number")
        return Column(self.target, "category", tuple(self.labels))

    def position_of(self, label: object) -> int | None:
        """Find a class, even if it is spelt a little otherwise."""
        name = level_name(label) or ""
        return self._positions.get(name, self._positions.get(label_key(name)))

    def __str__(self) -> str:
        if self.kind == "binary":
            return f"binary classification, positive class {self.labels[self.positive]!r}"
        return f"multiclass, {len(self.classes)} classes" if len(self.classes) else "regression"

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: at for names in (self._names, self.labels) for at, name in enumerate(names)}
        return {label_key(label): at for label, at in exact.items()} | exact


@dataclass(frozen=True)
class Decision:
    """The likeliest class, unless there are costs, or a threshold for the positive class."""

    threshold: float | None = None
    costs: CostMatrix | None = None

    def __call__(self, task: Task, probabilities: Matrix) -> Indices:
        if self.costs is not None:
            return self.costs.decide(probabilities)
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=1))
        is_positive = probabilities[:, task.positive] >= self.threshold
        return np.where(is_positive, task.positive, 1 - task.positive)


@dataclass(frozen=True, eq=False)
class Bands:
    """Conformal intervals: how far below and above the truth may lie, by range of prediction."""

    coverage: float
    edges: Vector  # where one range of predictions ends and the next begins
    reaches: Matrix  # (ranges, 2) added to a prediction for the lower and the upper end
    least: float  # 0 for a target that was never negative

    def __post_init__(self) -> None:
        expect_array("edges", self.edges, np.float64, None)
        expect_array("reaches", self.reaches, np.float64, len(self.edges) + 1, 2)

    def __call__(self, predictions: Vector) -> Matrix:
        ends = predictions[:, None] + self.reaches[np.searchsorted(self.edges, predictions)]
        return np.maximum(ends, np.minimum(self.least, predictions[:, None]))
