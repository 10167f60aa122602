"""The rows that a model meets after training: a table, or the server's log."""

import os
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tercet.core.errors import DataError
from tercet.deploy.log import is_log, read_log
from tercet.model.model import Model
from tercet.tables.dates import MOMENT
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_matching, load_table
from tercet.tables.schema import Column
from tercet.tables.words import find_column, folded
from tercet.workflow.row_roles import ROW_ORDER

_TYPES: dict[str, Any] = {"number": pl.Float64, "date": MOMENT}


@dataclass(frozen=True, eq=False)
class Rows:
    """`frame` has the model's inputs, and those of its targets, weight and group that are there.

    A column has the same type in the rows of any source.
    """

    name: str
    frame: pl.DataFrame
    original: pl.DataFrame
    options: ReadOptions
    notes: list[str]
    requests: pl.DataFrame | None = None  # of a log: when each row came, and to which model

    def __getitem__(self, rows: pl.Series) -> "Rows":
        requests = None if self.requests is None else self.requests.filter(rows)
        frame, original = self.frame.filter(rows), self.original.filter(rows)
        return replace(self, frame=frame, original=original, requests=requests)

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, (*self.frame.columns, *self.original.columns))

    def times(self, name: str) -> pl.Series:
        """Return any column as dates or numbers, or else the rows' numbers for ROW_ORDER."""
        if name == ROW_ORDER and not self.has(name):
            return pl.int_range(1, len(self.frame) + 1, eager=True).cast(pl.Float64).alias(name)
        if folded(name) in map(folded, self.frame.columns):
            cells = self.frame[find_column(name, self.frame.columns)]
        else:
            written = self.original[find_column(name, self.original.columns)]
            options = ReadOptions(decimal=self.options.decimal, day_first=self.options.day_first)
            cells = load_table(written.to_frame(), options).frame.to_series()
        if cells.dtype.is_temporal():
            return cells.cast(MOMENT)
        return cells.cast(pl.Float64) if cells.dtype.is_numeric() else cells


def read_rows(source: Any, model: Model, options: ReadOptions) -> Rows:
    requests, roles, given = None, model.roles, source
    if is_log(source):
        logged = read_log(source)
        if logged.requests.is_empty():
            raise DataError(f"The log {source} holds no requests yet.")
        requests, given = logged.requests, logged.inputs.hstack(logged.labels)
    others = [head.task.column for head in model.heads]
    others += [Column(roles.weight, "number")] if roles.weight else []
    others += [Column(roles.group, "category")] if roles.group else []
    table = load_matching(given, model.schema, model.spelling, options, others)
    kinds = {column.name: column.kind for column in (*others, *model.schema.columns)}
    frame = pl.DataFrame(
        {cells.name: cells.cast(_TYPES.get(kinds[cells.name], pl.String)) for cells in table.frame}
    )
    if options.day_first is None:
        options = replace(options, day_first=model.spelling.day_first)
    name = table.name if requests is None else os.fspath(source)
    return Rows(name, frame, table.original, options, table.notes, requests)
