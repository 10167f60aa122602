"""A shard's labelled rows as numbers, each dealt to training, validation or the test."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.errors import DataError, listing
from tercet.model.task import Task
from tercet.tables.features import Target
from tercet.tables.frames import distinct_cells, values_of
from tercet.tables.notes import tally
from tercet.tables.schema import Schema, Values, level_name
from tercet.tables.splits import Splitter, drawn_fractions
from tercet.workflow.examples import Examples
from tercet.workflow.labelled import targets_of
from tercet.workflow.row_checks import row_hashes
from tercet.workflow.row_roles import NO_TARGET, weights_of
from tercet.workflow.sharded.source import Notes, Shard

TRAIN, VALIDATION, TEST = 0, 1, 2
PART_NAMES = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
N_BLOCKS = 40


@dataclass(frozen=True, eq=False)
class Rows:
    """`order` decides every split: it is a time, or a fraction that belongs to the row's kin."""

    values: Values
    ys: Matrix  # a column for each target
    weights: Vector | None
    numbers: Indices
    order: Vector
    parts: Array
    first_row: int = 0
    notes: Notes = field(default_factory=Notes)  # on the rows that were left out

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Mask | Indices) -> "Rows":
        weights = None if self.weights is None else self.weights[rows]
        arrays = self.numbers[rows], self.order[rows], self.parts[rows]
        return Rows(self.values[rows], self.ys[rows], weights, *arrays, self.first_row, self.notes)

    def __sizeof__(self) -> int:
        """Dask spills by this."""
        return self.values.matrix.nbytes + self.ys.nbytes + 25 * len(self)

    def part(self, part: int) -> "Rows":
        return self[self.parts == part]

    def target(self, at: int, task: Task) -> Target:
        return Target(np.ascontiguousarray(self.ys[:, at]), len(task.classes), self.weights)

    @classmethod
    def joined(cls, every: Sequence["Rows"]) -> "Rows":
        values = Values(every[0].values.schema, np.concatenate([e.values.matrix for e in every]))
        columns = [
            None if arrays[0] is None else np.concatenate(arrays)
            for arrays in zip(
                *((e.ys, e.weights, e.numbers, e.order, e.parts) for e in every), strict=True
            )
        ]
        return cls(values, *columns)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Labeller:
    """Turns typed rows into `Rows`. As it stands by default, they are all test rows.

    A row's kin are those of its `group`. With none, they are those with its inputs, unless
    `common` is None or holds their hash: many rows have such inputs, and will again.
    """

    schema: Schema
    tasks: Sequence[Task]
    weight: str | None = None
    group: str | None = None
    time_column: str | None = None
    split_column: str | None = None
    mean_weight: float = 1.0
    seed: int = 0
    common: Array | None = None
    cuts: tuple[float, float] = (-np.inf, -np.inf)  # the orders that training and validation end at
    kept: list[int] | None = None  # the inputs to learn from, if not all
    knows_labels: bool = False  # so that any other is a word for a gap

    def __call__(self, shard: Shard) -> Rows:
        try:
            return self.rows(shard.table.frame, shard.numbers, shard.first_row)
        except DataError as error:
            raise DataError(f"In {shard.table.name}: {error}") from None

    def rows(self, frame: pl.DataFrame, numbers: Indices, first_row: int = 0) -> Rows:
        ys = np.column_stack([targets_of(frame[task.target], task) for task in self.tasks])
        reasons = {NO_TARGET: np.isnan(ys).any(axis=1)}
        for task, y in zip(self.tasks, ys.T, strict=True):
            if task.labels and self.knows_labels:
                reasons[NO_TARGET] |= y < 0
            elif task.labels and (is_new := y < 0).any():
                labels = listing(frame[task.target].filter(is_new).unique().sort(), 3)
                reasons[f"a class that the model does not know ({labels})"] = is_new
        weights = None
        if self.weight is not None:
            weights_of(frame[self.weight])  # which refuses those that cannot be weights
            weights = frame[self.weight].cast(pl.Float64).to_numpy() / self.mean_weight
            reasons["a weight of 0"] = weights == 0
        values = values_of(frame, self.schema)
        order = self._order(frame, values, numbers)
        reasons["no time"] = np.isnan(order)
        is_usable, notes = np.ones(len(frame), np.bool_), []
        for reason, is_lacking in reasons.items():
            if count := int(np.count_nonzero(is_lacking & is_usable)):
                form, topic = "Left out {count} with {reason}.", reason.partition("(")[0]
                notes.append(tally(count, "row", form, reason=reason, name=topic))
            is_usable &= ~is_lacking
        if self.kept is not None and len(self.kept) < len(self.schema.columns):
            values = values.select(self.kept)
        parts = self._parts(frame, order)
        return Rows(values, ys, weights, numbers, order, parts, first_row, Notes(notes))[is_usable]

    def examples(self, rows: Rows) -> list[Examples]:
        """Return each target's examples, for rows that are few enough to be in one place."""
        times = None if self.time_column is None else rows.order
        kin = np.unique(rows.order, return_inverse=True)[1]
        groups = kin if times is None and len(kin) > kin.max(initial=0) + 1 else None
        targets = [rows.target(at, task) for at, task in enumerate(self.tasks)]
        return [
            Examples(
                task,
                rows.values,
                target,
                Splitter(target.y, self.seed, groups, target.n_classes > 0, times),
                rows.numbers,
            )
            for task, target in zip(self.tasks, targets, strict=True)
        ]

    def _order(self, frame: pl.DataFrame, values: Values, numbers: Indices) -> Vector:
        if self.time_column in frame.columns:
            name = str(self.time_column)
            cells = (
                frame[name].cast(pl.Datetime("us"))
                if frame[name].dtype.is_temporal()
                else frame[name]
            )
            return cells.to_physical().cast(pl.Float64).to_numpy()
        if self.time_column is not None:
            return numbers.astype(np.float64)
        keys = numbers.astype(np.uint64)
        if self.group in frame.columns:
            keys = cell_keys(frame[str(self.group)], keys)
        elif self.common is not None:
            hashes = row_hashes(values.matrix)
            keys = np.where(np.isin(hashes, self.common), keys, hashes)
        return drawn_fractions(keys, self.seed)

    def _parts(self, frame: pl.DataFrame, order: Vector) -> Array:
        parts = np.searchsorted(self.cuts, order).astype(np.int8)
        if self.split_column is None:
            return parts
        names = frame[self.split_column].cast(pl.String).str.to_lowercase()
        given = names.replace_strict(PART_NAMES, return_dtype=pl.Int8).to_numpy()
        return np.where(given == TRAIN, parts, given)


def cell_keys(cells: pl.Series, of_gaps: Array) -> Array:
    """Hash each cell, alike on any machine."""
    distinct, codes = distinct_cells(cells)
    digests = (hashlib.blake2b(str(level_name(c)).encode(), digest_size=8) for c in distinct)
    keys = np.frombuffer(b"".join(each.digest() for each in digests), "<u8")
    return np.where(codes >= 0, keys[codes], of_gaps)
