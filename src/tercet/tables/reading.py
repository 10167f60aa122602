"""A file or a frame as a typed table, with a note of everything that was decided on the way."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import polars as pl

from tercet.core.errors import DataError
from tercet.tables.column_types import Earlier
from tercet.tables.conventions import typed_table
from tercet.tables.delimited import Grid
from tercet.tables.folders import is_folder
from tercet.tables.frames import is_frame
from tercet.tables.layout import Layout, distinct_names
from tercet.tables.matching import as_trained, columns_by_name, columns_by_position, in_trained_unit
from tercet.tables.notes import merged
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.parts import Part, parts_of
from tercet.tables.schema import Column, Schema
from tercet.tables.sources import columns_of, contents_in
from tercet.tables.streams import all_bytes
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


class Batch(NamedTuple):
    """Data rows as the user wrote them, and the header, encoding and separator they came with."""

    original: pl.DataFrame
    written: Spelling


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
    reader = reader_for(source, options)
    return reader.typed(reader.whole())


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
    reader = reader_for(source, options)
    return reader.matched(reader.whole(schema.names, spelling), schema, spelling, optional)


def reader_for(source: Any, options: ReadOptions) -> "Reader":
    if not is_folder(source):
        return Reader(source, options)
    from tercet.tables.folder_reading import FolderReader

    return FolderReader(source, options)


class Reader:
    """Reads one source, whole or in batches. `notes` covers all that has been read so far."""

    def __init__(self, source: Any, options: ReadOptions = _DEFAULTS) -> None:
        if isinstance(source, str | os.PathLike):
            source = os.fspath(source)
            self.name = "standard input" if source == "-" else source
        elif is_frame(source) or isinstance(source, pl.LazyFrame):
            self.name = "the frame"
        else:
            raise DataError(
                f"A table is a path, or a pandas or Polars frame, not a {type(source).__name__}."
            )
        self._source, self._options, self._earlier = source, options, Earlier()
        self.notes: list[str] = []
        self.implied: list[str] = []  # columns that the file's path gives, as year=2024/ does

    def whole(self, names: Sequence[str] = (), trained: Spelling | None = None) -> Batch:
        """Return all the rows. `names` are the columns that a model needs."""
        contents, encoding = self._source, None
        with self._named_in_errors():
            if isinstance(contents, str):
                remembered = trained.encoding if trained else None
                contents, encoding = contents_in(
                    all_bytes(contents), self._options, remembered, self.notes
                )
            layout = Layout(self._options.header, self.notes, names, trained)
            return self._batch(Part(contents, encoding, True), layout)

    def batches(
        self,
        names: Sequence[str] = (),
        trained: Spelling | None = None,
        least_rows: int = 1,
        needs_every_key: bool = True,
    ) -> Iterator[Batch]:
        """Yield the rows in constant memory. From a slow pipe, the first wait for `least_rows`."""
        if not isinstance(self._source, str):
            yield self.whole(names, trained)
            return
        layout = Layout(self._options.header, self.notes, names, trained)
        remembered = trained.encoding if trained else None
        parts = parts_of(
            self._source, self._options, remembered, self.notes, least_rows + 1, needs_every_key
        )
        with self._named_in_errors():
            for at, part in enumerate(parts):
                batch = self._batch(part, layout)
                if batch.original.height or not at:
                    yield batch

    def typed(self, batch: Batch) -> Table:
        """Type each column by its cells."""
        (original, written), options, notes = batch, self._options, self.notes
        with self._named_in_errors():
            if original.is_empty():
                raise DataError("It has no rows of data.")
            kinds = {find_column(n, original.columns): kind for n, kind in options.types.items()}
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
        return Table(self.name, original, typed.frame, list(map(str, notes)), spelling)

    def matched(
        self, batch: Batch, schema: Schema, spelling: Spelling, optional: Sequence[Column] = ()
    ) -> Table:
        """Type the next rows as `load_matching` says."""
        (original, written), notes = batch, self.notes
        columns = {column.name: column for column in (*optional, *schema.columns)}
        extra = [column.name for column in optional if column.name not in schema.names]
        with self._named_in_errors():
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
            typed = typed_table(
                picked, kinds, self._options, written.separator, notes, spelling, self._earlier
            )
            matched = {
                cells.name: as_trained(cells, columns[cells.name].levels, notes)
                if kinds[cells.name] == "category"
                else in_trained_unit(cells, typed.units.get(cells.name), spelling, notes)
                for cells in typed.frame
            }
        notes[:] = merged(notes)
        return Table(self.name, original, pl.DataFrame(matched), list(map(str, notes)), spelling)

    def _batch(self, part: Part, layout: Layout) -> Batch:
        contents: Any = part.contents
        if isinstance(contents, Grid):
            rows = layout.rows(contents, part.is_last)
            return Batch(rows, Spelling(layout.has_header, (), part.encoding, contents.separator))
        names, columns = columns_of(
            contents.collect() if isinstance(contents, pl.LazyFrame) else contents
        )
        names = distinct_names([" ".join(tidy_cell(n).splitlines()) for n in names], self.notes)
        rows = pl.DataFrame(dict(zip(names, columns, strict=True)))
        return Batch(rows, Spelling(encoding=part.encoding))

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            raise DataError(f"Cannot read {self.name}. {error}") from None


def _holds_fractions(column: pl.Series) -> bool:
    if column.dtype != pl.Float64 or not column.count():
        return False
    if any(abs(value or 0) > 1 for value in column.head(30).to_list()):
        return False
    return bool(column.min() >= -1 and column.max() <= 1)  # type: ignore[operator]
