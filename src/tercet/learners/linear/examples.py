"""A linear model's rows and targets, in one table here or in shards on workers.

A fit reaches them through `parts.sum`, with one code and one sequence of steps for both.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.sharded import Local, Result, Sharded
from tercet.learners.linear.design import Design, Spread
from tercet.learners.linear.targets import TargetSketch
from tercet.learners.linear.work import Extent
from tercet.representations.hyperplane import Hyperplane


@dataclass(frozen=True)
class Intercept:
    """Whether there is one, and if it is penalized like a column that holds `scaling`."""

    is_fitted: bool = True
    scaling: float | None = None

    @property
    def is_free(self) -> bool:
        return self.is_fitted and self.scaling is None


class Training(NamedTuple):
    """Rows in this process, and their targets: class positions, or (rows, targets)."""

    rows: Any
    y: Array
    weights: Vector | None
    n_outputs: int
    scoring_weights: Vector | None = None  # the weights without any `class_weight`
    first_row: int = 0

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    def part(self, picks: Array | slice) -> "Training":
        both = self.weights, self.scoring_weights
        weights, scoring_weights = (None if own is None else own[picks] for own in both)
        return self._replace(
            rows=self.rows[picks], y=self.y[picks], weights=weights, scoring_weights=scoring_weights
        )

    def without_weightless(self) -> "Training":
        return self if self.weights is None or self.weights.all() else self.part(self.weights > 0)


class Part(NamedTuple):
    """Rows of positive weight, with their shares of all parts' weight, about all parts' centre."""

    design: Design
    y: Array
    first_row: int = 0


class Examples(Extent):
    """`center` and `first_y` are origins among the data, from which no sum loses digits."""

    tables: Sharded[Training]
    parts: Sharded[Part]
    intercept: Intercept
    center: Vector
    first_y: Array
    n_outputs: int
    total_weight: float
    here: Part | None = None  # the only part, if the rows are an ordinary table
    _spread: Spread | None = None
    _sketch: TargetSketch | None = None

    @classmethod
    def of(cls, tables: Training | Sharded[Training], intercept: Intercept) -> Self:
        examples = cls()
        examples.intercept = intercept
        if isinstance(tables, Training):
            examples._take_table(tables.without_weightless())
        else:
            examples._take_shards(tables.view(Training.without_weightless))
        return examples

    def _take_table(self, table: Training) -> None:
        design = Design.of(table.rows, table.weights, self.intercept.is_free)
        self.n_rows, self.n_columns = design.n_rows, design.n_columns
        self.n_entries, self.is_dense = design.n_entries, design.is_dense
        self.center, self.first_y = design.center, table.y[0]
        self.n_outputs, self.total_weight = table.n_outputs, table.total_weight
        self.here = Part(design, table.y)
        self.tables, self.parts = _Only([table]), _Only([self.here])

    def _take_shards(self, tables: Sharded[Training]) -> None:
        counts, (self.n_entries, self.total_weight, origin) = tables.sum(_census, self.intercept)
        self.center, self.first_y = origin.center, origin.y
        self.is_dense, self.n_outputs = origin.is_dense, origin.n_outputs
        names, sizes = zip(*counts, strict=True)
        self.n_rows, self.n_columns = sum(sizes), len(self.center)
        firsts = dict(zip(names, itertools.accumulate((0, *sizes)), strict=False))
        moved = {name: first for name, first in firsts.items() if name != first}
        self.tables = tables.select([at for at, size in enumerate(sizes) if size])
        self.parts = self.tables.view(_part, self.center, self.total_weight, moved)

    def whole(self, user: object, advice: str = "") -> Part:
        """Return all the rows, to something that cannot work from sums."""
        if self.here is None:
            raise ParameterError(
                f"{user} needs all the rows in one process, so it cannot fit shards. "
                f"{advice or 'Pass the rows as an array in memory.'}"
            )
        return self.here

    @property
    def spread(self) -> Spread:
        if self._spread is None:
            self._spread = self.here.design.spread if self.here else self._survey()[0]
        return self._spread

    def targets(self) -> tuple[Array, Vector]:
        """Return the values of a single target and their shares, or from shards a sketch."""
        if self.here:
            return self.here.y, self.here.design.shares[: self.n_rows]
        sketch = self._sketch or self._survey()[1]
        return sketch.values, sketch.shares

    def _survey(self) -> tuple[Spread, TargetSketch]:
        """Take both in one round, since a fit that needs one needs the other."""
        spread, self._sketch = self.parts.sum(_surveyed)
        self._spread = self._spread or spread
        return self._spread, self._sketch

    def centered(self) -> Self:
        """Return the rows about their mean, if the intercept is free and no zeros are lost."""
        if not (self.intercept.is_free and self.is_dense and self.spread.means.any()):
            return self
        center = self.center + self.spread.means
        twin = self._with_parts(_moved, center)
        twin.center, twin._spread = center, self.spread.about_means()
        return twin

    def output(self, at: int, is_class: bool = False) -> Self:
        """Return the rows with one of the targets, or with the flag of one class."""
        twin = self._with_parts(_output, at, is_class)
        twin.first_y = np.asarray(self.first_y == at if is_class else self.first_y[at], np.float64)
        twin.n_outputs, twin._sketch = 1, self._sketch if self.n_outputs == 1 else None
        return twin

    def hyperplane(self, slopes: Matrix, intercepts: Vector) -> Hyperplane:
        """Take the scores at `center`. That may be a row's values, which no model should hold."""
        center = self.center
        if not self.is_dense and center.any():
            center = np.where(center != 0, center + self.spread.means, 0.0)
            intercepts = intercepts + slopes @ (center - self.center)
        return Hyperplane.of(slopes, intercepts, center)

    def with_rows(self, change: Callable[[Any], Any]) -> Self:
        tables = self.tables.view(_with_rows, change)
        return self.of(tables.sum(_itself) if self.here else tables, self.intercept)

    def _with_parts(self, function: Callable[..., Part], *shared: Any) -> Self:
        twin = type(self)()
        vars(twin).update(vars(self))
        twin.parts = self.parts.view(function, *shared)
        twin.here = self.here and twin.parts.sum(_itself)
        return twin


class _Only(Local[Any]):
    """The one shard of an ordinary table. Its views are kept, and with them their work arrays."""

    def sum(self, function: Callable[..., Result], *shared: Any) -> Result:
        return function(self._stored[0], *shared)

    def view(self, function: Callable[..., Result], *shared: Any) -> Sharded[Result]:
        return _Only([function(self._stored[0], *shared)])


@dataclass(frozen=True, eq=False)
class _Origin:
    """The first shard's centre and target. A sparse column is moved only if all shards can."""

    center: Vector
    y: Array
    is_dense: bool
    n_outputs: int
    is_empty: bool = False

    def __add__(self, other: "_Origin") -> "_Origin":
        if self.is_empty or other.is_empty:
            return other if self.is_empty else self
        is_dense = self.is_dense and other.is_dense
        center = self.center if is_dense else np.where(other.center != 0, self.center, 0.0)
        return _Origin(center, self.y, is_dense, self.n_outputs)


def _census(table: Training, intercept: Intercept) -> tuple[Any, tuple[int, float, _Origin]]:
    counts = [(table.first_row, len(table.y))]
    if not len(table.y):
        return counts, (0, 0.0, _Origin(np.empty(0), table.y, True, 0, is_empty=True))
    design = Design.of(table.rows, table.weights, intercept.is_free)
    origin = _Origin(design.center, table.y[0], design.is_dense, table.n_outputs)
    return counts, (design.n_entries, table.total_weight, origin)


def _part(table: Training, center: Vector, total: float, firsts: Mapping[int, int]) -> Part:
    design = Design.about(center, table.rows, table.weights, total)
    return Part(design, table.y, firsts.get(table.first_row, table.first_row))


def _itself(shard: Result) -> Result:
    return shard


def _surveyed(part: Part) -> tuple[Spread, TargetSketch]:
    shares = part.design.shares[: len(part.y)].repeat(part.y[0].size)
    return part.design.spread, TargetSketch.of(part.y.ravel(), shares)


def _moved(part: Part, center: Vector) -> Part:
    return Part(part.design.moved(center), part.y, part.first_row)


def _output(part: Part, at: int, is_class: bool) -> Part:
    y = (part.y == at).astype(np.float64) if is_class else np.ascontiguousarray(part.y[:, at])
    return Part(part.design, y, part.first_row)


def _with_rows(table: Training, change: Callable[[Any], Any]) -> Training:
    return table._replace(rows=change(table.rows))
