"""Each column's type and the table's spelling, decided once from what every shard shows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tercet.core.errors import DataError
from tercet.tables.folder_reading import Heading
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.reading import Batch, Reader, Table
from tercet.tables.schema import Column, Kind, Schema
from tercet.workflow.sharded.source import Notes, Source, reader_of

# A column that the shards read differently is typed by this many of its cells, and some odd ones.
_JUDGED_CELLS, _ODD_CELLS, _ODD_SHARDS = 20_000, 20, 5


@dataclass(frozen=True)
class Cells:
    """Reads a shard's cells as they were written, under the folder's heading."""

    heading: Heading
    options: ReadOptions

    def read(self, shard: Any) -> tuple[Reader, Batch]:
        reader = reader_of(shard, self.options, self.heading.written.encoding)
        batch = reader.whole(self.heading.names)
        if batch.original.is_empty():
            cells = pl.DataFrame(schema=dict.fromkeys(self.heading.written.columns, pl.String))
        else:
            cells = self.heading.aligned(reader.name, batch)
        return reader, Batch(cells, replace(batch.written, header=True))


@dataclass(frozen=True)
class Form:
    cells: Cells
    spelling: Spelling
    dtypes: dict[str, Any]

    def kind(self, name: str) -> Kind:
        return _kind_of(self.dtypes[name])

    def only(self, names: Collection[str | None]) -> "Form":
        return replace(self, dtypes={n: own for n, own in self.dtypes.items() if n in names})

    def read(self, shard: Any) -> Table:
        reader, batch = self.cells.read(shard)
        schema = Schema(tuple(Column(name, self.kind(name)) for name in self.dtypes))
        table = reader.matched(batch, schema, self.spelling)
        columns = [
            cells.cast(dtype) if dtype == pl.Boolean or not cells.count() else cells
            for cells, dtype in zip(table.frame, self.dtypes.values(), strict=True)
        ]
        return replace(table, frame=pl.DataFrame(columns), notes=reader.notes)  # with their counts


class _Evidence(NamedTuple):
    """`dtypes` has the columns with a value. It is None if the shard alone leaves a doubt."""

    file: str
    n_rows: int
    spelling: Spelling
    dtypes: dict[str, Any] | None
    notes: list[str]


def form_of(source: Source, options: ReadOptions) -> tuple[Form, list[int], list[str]]:
    """Return the form, each shard's number of rows, and the notes on how columns were typed."""
    cells = Cells(heading := _heading(source, options), options)
    every = source.shards.map(_evidence, cells, None)
    spelling = _spelling(every, heading)
    if doubtful := [at for at, each in enumerate(every) if each.dtypes is None]:
        again = source.shards.select(doubtful).map(_evidence, cells, spelling)
        for at, evidence in zip(doubtful, again, strict=True):
            every[at] = evidence
        spelling = _spelling(every, heading)
    dtypes, disputed = {}, []
    for name in spelling.columns:
        shown = [(e.dtypes[name], e.spelling) for e in every if e.dtypes and name in e.dtypes]
        readings = {(_kind_of(t), t == pl.Boolean, dict(own.units).get(name)) for t, own in shown}
        found = {dtype for dtype, _ in shown}
        dtypes[name] = min(found, key=_narrowness, default=pl.Float64)
        disputed += [name] * (len(readings) > 1)
    quoted = list(map(repr, disputed))
    notes = [n for each in every for n in each.notes if not any(name in n for name in quoted)]
    if disputed:
        judged = _judged(source, cells, spelling, every, disputed)
        dtypes |= judged.frame.schema
        units = {n: unit for n, unit in spelling.units if n not in disputed}
        spelling = replace(spelling, units=(*units.items(), *judged.spelling.units))
        notes += judged.notes
    booleans = tuple(name for name, dtype in dtypes.items() if dtype == pl.Boolean)
    form = Form(cells, replace(spelling, booleans=booleans), dtypes)
    return form, [each.n_rows for each in every], Notes(notes).texts()


def _kind_of(dtype: Any) -> Kind:
    return "category" if dtype == pl.String else "date" if dtype.is_temporal() else "number"


def _narrowness(dtype: Any) -> tuple[bool, str]:
    return dtype in (pl.Int64, pl.Date), str(dtype)


def _heading(source: Source, options: ReadOptions) -> Heading:
    for at in range(len(source.shards)):
        if heading := source.shards.select([at]).map(_own_heading, options)[0]:
            return heading
    raise DataError(f"Cannot read {source.name}. It has no rows of data.")


def _own_heading(shard: Any, options: ReadOptions) -> Heading | None:
    batch = (reader := reader_of(shard, options)).whole()
    return Heading.of(reader.name, batch) if batch.original.height else None


def _evidence(shard: Any, cells: Cells, others: Spelling | None) -> _Evidence:
    """Type a shard by its own cells, and where they leave a doubt by what the `others` showed."""
    reader, batch = cells.read(shard)
    n_rows, n_notes = batch.original.height, len(reader.notes)
    if not n_rows:
        return _Evidence(reader.name, 0, batch.written, {}, [])
    if others is not None:
        is_alike = batch.written.separator in (None, others.separator)
        decimal = cells.options.decimal or (others.decimal if is_alike else None)
        options = replace(cells.options, decimal=decimal, day_first=others.day_first)
        reader, n_notes = reader_of(shard, options), 0
    try:
        table = reader.typed(batch)
    except DataError:
        if others is not None:
            raise
        return _Evidence(reader.name, n_rows, batch.written, None, [])
    dtypes = {column.name: column.dtype for column in table.frame if column.count()}
    return _Evidence(reader.name, n_rows, table.spelling, dtypes, _on_types(reader.notes[n_notes:]))


def _on_types(notes: list[str]) -> list[str]:
    """Leave out the counts, which are taken when the shards are read as it was decided."""
    return [note for note in notes if type(note) is str]


def _spelling(every: Sequence[_Evidence], heading: Heading) -> Spelling:
    read = [each for each in every if each.n_rows]
    separator = next((e.spelling.separator for e in read if e.spelling.separator), None)
    alike = [each for each in read if each.spelling.separator in (None, separator)]
    units = {name: unit for each in reversed(read) for name, unit in each.spelling.units}
    typed = [(each.dtypes, set(each.spelling.fractions)) for each in read if each.dtypes]
    fractions = set().union(*(own for _, own in typed))
    fractions -= {name for dtypes, own in typed for name in dtypes.keys() - own}
    return replace(
        heading.written,
        encoding=next((each.spelling.encoding for each in read if each.spelling.encoding), None),
        separator=separator,
        decimal=_agreed(alike, "decimal", "decimal mark", "--decimal . or --decimal ,"),
        day_first=_agreed(
            read, "day_first", "order of day and month", "--day-first or --month-first."
        ),
        units=tuple(sorted(units.items())),
        fractions=tuple(name for name in heading.written.columns if name in fractions),
    )


def _agreed(every: Sequence[_Evidence], matter: str, what: str, advice: str) -> Any:
    files = {getattr(each.spelling, matter): each.file for each in reversed(every)}
    files.pop(None, None)
    if len(files) > 1:
        where = " and ".join(sorted(set(files.values())))
        raise DataError(f"The rows of {where} do not all have the same {what}. Give {advice}")
    return next(iter(files), None)


def _judged(
    source: Source, cells: Cells, spelling: Spelling, every: list[_Evidence], names: list[str]
) -> Table:
    """Type some columns as one file's would be, by cells from all the shards."""
    step = sum(each.n_rows for each in every) // _JUDGED_CELLS + 1
    # A few cells such as 007 or V57 can make codes of a whole column, so they must not be missed.
    suspects = {
        name: [at for at, e in enumerate(every) if e.dtypes and e.dtypes.get(name) == pl.String]
        for name in names
    }
    own = [
        (int(first) % step, [n for n in names if step > 1 and at in suspects[n][:_ODD_SHARDS]])
        for at, first in enumerate(np.cumsum([0, *(each.n_rows for each in every[:-1])]))
    ]
    drawn = pl.concat(source.shards.map(_some_cells, cells, names, step, each=own))
    types = {name: kind for name, kind in cells.options.types.items() if name in names}
    options = ReadOptions(decimal=spelling.decimal, day_first=spelling.day_first, types=types)
    reader = Reader(source.name, options)
    table = reader.typed(Batch(drawn, spelling))
    return replace(table, notes=_on_types(reader.notes))


def _some_cells(
    shard: Any, own: tuple[int, list[str]], written: Cells, names: list[str], step: int
) -> pl.DataFrame:
    (phase, suspects), cells = own, written.read(shard)[1].original[:, names].cast(pl.String)
    parts = [cells.gather_every(step, -phase % step)]
    for name in suspects:
        is_odd = cells[name].cast(pl.Float64, strict=False).is_null()
        is_odd |= cells[name].str.contains(r"^0[0-9]|^[0-9]{19}")
        parts.append(cells[name].filter(is_odd).unique().sort().head(_ODD_CELLS).to_frame())
    return pl.concat(parts, how="diagonal")
