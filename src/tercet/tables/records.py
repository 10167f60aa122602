"""Records of Python or JSON values as `Values`: in microseconds, where a frame takes milliseconds.

A cell is read as it would be in a file. Typed cells and known levels need no import of Polars.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tercet.core.arrays import Matrix
from tercet.core.errors import DataError, suggestion
from tercet.tables.frames import values_of_cells
from tercet.tables.options import Spelling
from tercet.tables.schema import Column, Schema, Values

if TYPE_CHECKING:
    from tercet.tables.cells import CellReader

_LARGEST_WHOLE = 2**63


class RecordError(DataError):
    """A fault in one field of one record. `record` counts from 0."""

    def __init__(self, message: str, record: int | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.record, self.field = record, field


class _Field:
    """Reads one column's cells: the usual ones at once, and the others through a `CellReader`."""

    def __init__(self, column: Column, spelling: Spelling) -> None:
        self._column, self._spelling = column, spelling
        self._codes = {level: float(code) for code, level in enumerate(column.levels)}

    @cached_property
    def reader(self) -> "CellReader":
        from tercet.tables.cells import CellReader

        return CellReader(self._column, self._spelling)

    def number(self, cell: Any) -> float:
        if type(cell) is float or (type(cell) is int and -_LARGEST_WHOLE < cell < _LARGEST_WHOLE):
            return cell
        if type(cell) is str and cell.isascii():
            digits = cell.removeprefix("-").replace(".", "", self._spelling.decimal == ".")
            if digits.isdecimal():
                return float(cell)
        return math.nan if cell is None else self.reader.number(cell)

    def category(self, cell: Any) -> float:
        if type(cell) is str and cell in self._codes:
            return self._codes[cell]
        return math.nan if cell is None else self.reader.category(cell)

    def date(self, cell: Any) -> float:
        return math.nan if cell is None else self.reader.date(cell)

    def text(self, cell: Any) -> float:
        """Only check the cell. A text's number is its place among the documents."""
        self.reader.text(cell)
        return math.nan


class RecordReader:
    """Reads records as the training table was read. Unlike a file, they may hold no stray cell.

    >>> schema = Schema((Column("price", "number"), Column("size", "category", ("L", "S"))))
    >>> rows = [{"price": "$1,200.50", "size": "s"}, {"Price": "n/a", "Size": "XL"}]
    >>> RecordReader(schema, Spelling()).values(rows).matrix.tolist()
    [[1200.5, 1.0], [nan, -1.0]]
    """

    def __init__(self, schema: Schema, spelling: Spelling) -> None:
        self._schema, self._spelling = schema, spelling
        self._fields = [_Field(column, spelling) for column in schema.columns]
        self._readers: list[Callable[[Any], float]] = [
            getattr(field, column.kind)
            for field, column in zip(self._fields, schema.columns, strict=True)
        ]
        self._texts = [at for at, column in enumerate(schema.columns) if column.kind == "text"]

    def values(self, records: Sequence[Any]) -> Values:
        return self.values_of_rows(self.rows(records))

    def rows(self, records: Sequence[Any]) -> list[list[Any]]:
        """Return each record's cells, in the schema's order."""
        rows, keys = [], self._schema.names
        for at, record in enumerate(records):
            if type(record) is not dict and not isinstance(record, Mapping):
                raise RecordError(f"Record {at} is not an object of names and values.", at)
            try:
                rows.append([record[key] for key in keys])
            except KeyError:
                cells = dict(flattened(record))
                rows.append([cells[key] for key in self._keys_in(cells, at)])
        return rows

    def values_of_rows(self, rows: Sequence[Sequence[Any]]) -> Values:
        shape = len(rows), len(self._readers)
        try:
            numbers = [list(map(operator.call, self._readers, row)) for row in rows]
        except DataError:
            raise self._first_fault(rows) from None
        matrix = np.array(numbers, np.float64).reshape(shape)
        if np.isinf(matrix).any():  # in doubt, or truly infinite
            self._settle(matrix, rows)
        if not self._texts:
            return Values(self._schema, matrix)
        texts = values_of_cells(
            [[self._fields[at].reader.text(row[at]) for at in self._texts] for row in rows],
            Schema(tuple(self._schema.columns[at] for at in self._texts)),
        )
        matrix[:, self._texts] = texts.matrix
        return Values(self._schema, matrix, texts.documents)

    def _settle(self, matrix: Matrix, rows: Sequence[Sequence[Any]]) -> None:
        from tercet.tables.cells import settle

        doubts = np.argwhere(np.isinf(matrix)).tolist()
        try:
            settle(matrix, rows, self._schema, self._spelling)
        except DataError as error:
            named = [(at, self._schema.names[column]) for at, column in doubts]
            at, name = next((each for each in named if repr(each[1]) in str(error)), (None, None))
            raise RecordError(str(error), at, name) from None

    def _keys_in(self, cells: dict[str, Any], at: int) -> list[str]:
        from tercet.tables.matching import columns_by_name

        names = self._schema.names
        found = columns_by_name(list(cells), (), names)
        if missing := [name for name in names if name not in found]:
            hint = suggestion(missing[0], cells.keys() - found.values())
            more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
            advice = hint if hint.startswith("Did") else "Give null for an unknown value."
            message = f"Record {at} lacks the field {missing[0]!r}{more}. {advice}"
            raise RecordError(message, at, missing[0])
        return list(found.values())

    def _first_fault(self, rows: Sequence[Sequence[Any]]) -> RecordError:
        for at, row in enumerate(rows):
            for name, read, cell in zip(self._schema.names, self._readers, row, strict=True):
                try:
                    read(cell)
                except DataError as error:
                    return RecordError(f"Record {at}: {error}", at, name)
        raise AssertionError("A cell was refused only once.")


def flattened(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Name the parts of nested records as in "address.city"."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
