"""A file or a frame as a typed table, with a note of everything that was decided on the way."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from tercet.core.errors import DataError
from tercet.tables.conventions import typed_table
from tercet.tables.delimited import Grid
from tercet.tables.frames import is_frame
from tercet.tables.layout import distinct_names, table_in
from tercet.tables.matching import as_trained, columns_by_name, columns_by_position, in_trained_unit
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.schema import Column, Schema
from tercet.tables.sources import columns_of, contents_of
from tercet.tables.words import find_column, tidy_cell

_DEFAULTS = ReadOptions()


class TableWarning(UserWarning):
    """Something that `read_table` guessed, left out or read as missing."""


@dataclass(frozen=True, eq=False)
class Table:
    """`frame` holds typed columns, and `original` the same rows as the user wrote them."""

    name: str
    original: pl.DataFrame
    frame: pl.DataFrame
    notes: list[str]
    spelling: Spelling


def read_table(path: Any, **options: Any) -> pl.DataFrame:
    """Read CSV, TSV, Excel, Parquet or JSON Lines, as people save them, into a typed frame.

    The options are `sheet`, `encoding`, `separator`, `header`, `decimal`, `day_first` and `types`.
    What was guessed, left out or read as missing is told in one `TableWarning`.

    >>> read_table(pl.DataFrame({"price": [" 1,200.50", "3"], "due": ["31/01/2024", None]})).rows()
    [(1200.5, datetime.date(2024, 1, 31)), (3.0, None)]
    """
    table = load_table(path, ReadOptions(**options))
    if table.notes:
        warnings.warn(f"{table.name}: {' '.join(table.notes)}", TableWarning, stacklevel=2)
    return table.frame


def load_table(source: Any, options: ReadOptions = _DEFAULTS) -> Table:
    """Read a path, "-" for standard input, or a pandas or Polars frame, and type its columns."""
    notes: list[str] = []
    with _named_in_errors(source) as name:
        original, written = _rows_of(source, options, notes)
        if original.is_empty():
            raise DataError("It has no rows of data.")
        kinds = {find_column(name, original.columns): kind for name, kind in options.types.items()}
        typed = typed_table(original, kinds, options, written.separator, notes)
    spelling = replace(
        written,
        columns=tuple(original.columns),
        decimal=typed.decimal,
        day_first=typed.day_first,
        units=tuple(typed.units.items()),
        fractions=tuple(column.name for column in typed.frame if _holds_fractions(column)),
        booleans=tuple(column.name for column in typed.frame if column.dtype == pl.Boolean),
    )
    return Table(name, original, typed.frame, notes, spelling)


def load_matching(
    source: Any,
    schema: Schema,
    spelling: Spelling,
    options: ReadOptions = _DEFAULTS,
    optional: Sequence[Column] = (),
) -> Table:
    """Read a table as the training table was read, whatever its own cells suggest.

    The frame has the schema's columns, then those of `optional` (the target first) that are there.
    """
    notes: list[str] = []
    columns = {column.name: column for column in (*optional, *schema.columns)}
    extra = [column.name for column in optional if column.name not in schema.names]
    with _named_in_errors(source) as name:
        original, written = _rows_of(source, options, notes, schema.names, spelling)
        if not written.header or not (
            spelling.header or set(schema.names) <= set(original.columns)
        ):
            sources = columns_by_position(original.columns, schema.names, extra, spelling)
            if written.header or spelling.header:
                notes.append("Took the columns to be in the order of the training file.")
        else:
            sources = columns_by_name(original.columns, schema.names, extra)
        picked = pl.DataFrame({name: original[found] for name, found in sources.items()})
        kinds = {name: columns[name].kind for name in sources}
        typed = typed_table(picked, kinds, options, written.separator, notes, spelling)
        matched = {
            cells.name: as_trained(cells, columns[cells.name].levels, notes)
            if kinds[cells.name] == "category"
            else in_trained_unit(cells, typed.units.get(cells.name), spelling, notes)
            for cells in typed.frame
        }
    return Table(name, original, pl.DataFrame(matched), notes, spelling)


@contextlib.contextmanager
def _named_in_errors(source: Any) -> Iterator[str]:
    if isinstance(source, str | os.PathLike):
        name = "standard input" if str(source) == "-" else os.fspath(source)
    elif is_frame(source) or isinstance(source, pl.LazyFrame):
        name = "the frame"
    else:
        raise DataError(
            f"A table is a path, or a pandas or Polars frame, not a {type(source).__name__}."
        )
    try:
        yield name
    except DataError as error:
        raise DataError(f"Cannot read {name}. {error}") from None


def _rows_of(
    source: Any,
    options: ReadOptions,
    notes: list[str],
    names: Sequence[str] = (),
    trained: Spelling | None = None,
) -> tuple[pl.DataFrame, Spelling]:
    """Return the data rows, and the header, encoding and separator that they came with."""
    encoding = None
    if isinstance(source, str | os.PathLike):
        remembered = trained.encoding if trained else None
        source, encoding = contents_of(os.fspath(source), options, remembered, notes)
    if isinstance(source, Grid):
        rows, has_header = table_in(source, options.header, notes, names, trained)
        return rows, Spelling(has_header, encoding=encoding, separator=source.separator)
    found, columns = columns_of(source.collect() if isinstance(source, pl.LazyFrame) else source)
    found = distinct_names([" ".join(tidy_cell(name).splitlines()) for name in found], notes)
    return pl.DataFrame(dict(zip(found, columns, strict=True))), Spelling(encoding=encoding)


def _holds_fractions(column: pl.Series) -> bool:
    if column.dtype != pl.Float64 or not column.count():
        return False
    if any(abs(value or 0) > 1 for value in column.head(30).to_list()):
        return False
    return bool(column.min() >= -1 and column.max() <= 1)  # type: ignore[operator]
