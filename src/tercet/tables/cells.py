"""Reading one cell by the training file's conventions, with the rules that read whole columns."""

import contextlib
import datetime
import decimal
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tercet.core.arrays import Matrix
from tercet.core.errors import DataError, listing
from tercet.tables.conventions import typed_table
from tercet.tables.dates import date_from_number, date_in
from tercet.tables.frames import values_of
from tercet.tables.matching import in_trained_unit, level_finder, stands_for_fraction
from tercet.tables.numbers import number_in
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.schema import UNSEEN, Column, Schema, level_name
from tercet.tables.words import TRUTH, is_missing, tidy_cell

# Stands for a cell that the training file's conventions do not settle. `settle` reads it.
_IN_DOUBT = math.inf
_NUMBERS = (int, float, np.integer, np.floating, np.bool_, decimal.Decimal)
_SCALARS = (str, *_NUMBERS, datetime.date)


class CellReader:
    """The method named for the column's kind returns a cell as `Values` holds it."""

    def __init__(self, column: Column, spelling: Spelling) -> None:
        self._column, self._spelling = column, spelling

    def number(self, cell: Any) -> float:
        if isinstance(cell, _NUMBERS):
            with contextlib.suppress(OverflowError):
                return float(cell)
        text, name, spelling = self.text(cell), self._column.name, self._spelling
        if not text or is_missing(text):
            return math.nan
        if (written := number_in(text)) is None:
            if name in spelling.booleans and text.lower() in TRUTH:
                return float(TRUTH[text.lower()])
            raise self._refusal(cell, "true or false" if name in spelling.booleans else "a number")
        point, comma, unit = written
        is_open = not spelling.decimal and ("," in text or spelling.separator == ";")
        if is_open and point != comma and comma is not None:
            number = _IN_DOUBT
        else:
            number = _by_convention(point, comma, spelling.decimal != ",")
        return number / 100 if unit and stands_for_fraction(name, unit, spelling) else number

    def category(self, cell: Any) -> float:
        if not (text := self.text(cell)) or (isinstance(cell, float) and math.isinf(cell)):
            return math.nan
        if (code := self._column.number_for(text)) != UNSEEN:
            return code
        if level := self._find_level(text):
            return self._column.number_for(level)
        return math.nan if is_missing(text) else UNSEEN

    def date(self, cell: Any) -> float:
        seconds = self._column.number_for
        if isinstance(cell, datetime.date):
            return seconds(cell)
        if not (text := self.text(cell)) or is_missing(text):
            return math.nan
        first = date_in(text, True)
        second = first if text[:4].isdecimal() else date_in(text, False)  # no day is that long
        if first is None and second is None:
            with contextlib.suppress(ValueError):
                first = second = date_from_number(float(text))
            if first is None:
                raise self._refusal(cell, "a date, such as 2024-01-31")
        day_first, month_first = (
            None if each is None else seconds(each) for each in (first, second)
        )
        return _by_convention(day_first, month_first, self._spelling.day_first)

    def text(self, cell: Any) -> str:
        if cell is not None and not isinstance(cell, _SCALARS):
            raise self._refusal(cell, f"one {self._column.kind}")
        return tidy_cell(level_name(cell))

    @cached_property
    def _find_level(self) -> Callable[[str], str | None]:
        return level_finder(self._column.levels)

    def _refusal(self, cell: Any, wanted: str) -> DataError:
        return DataError(f"{self._column.name!r} should hold {wanted}, but has {listing([cell])}.")


def _by_convention(first: float | None, second: float | None, is_first: bool | None) -> float:
    """Choose between a cell's two readings. One that goes against training may speak for others."""
    if is_first is None:
        readings = {first, second} - {None}
        chosen = readings.pop() if len(readings) == 1 else None
    else:
        chosen = first if is_first else second
    return _IN_DOUBT if chosen is None else chosen


def settle(
    matrix: Matrix, rows: Sequence[Sequence[Any]], schema: Schema, spelling: Spelling
) -> None:
    """Read all the numbers and dates that came as text together, as one table, in place."""
    matrix[np.isinf(matrix)] = np.nan
    cells = {
        at: pl.Series(
            [row[at] if isinstance(row[at], str) else None for row in rows], dtype=pl.String
        )
        for at, column in enumerate(schema.columns)
        if column.kind in ("number", "date") and any(isinstance(row[at], str) for row in rows)
    }
    if not cells:
        return
    columns = {at: schema.columns[at] for at in cells}
    frame = pl.DataFrame({column.name: cells[at] for at, column in columns.items()})
    kinds = {column.name: column.kind for column in columns.values()}
    try:
        typed = typed_table(frame, kinds, ReadOptions(), spelling.separator, [], spelling)
    except DataError as error:
        fault, _, option = str(error).partition(" Give ")  # a record has no options
        advice = " Write a date as 2024-01-31, and a number without quotes." if option else ""
        raise DataError(fault + advice) from None
    for at, column in columns.items():
        read = in_trained_unit(typed.frame[column.name], typed.units.get(column.name), spelling, [])
        is_text = cells[at].is_not_null().to_numpy()
        matrix[is_text, at] = values_of(read.to_frame(), Schema((column,))).matrix[is_text, 0]
