"""Reading a folder as one table, or one piece of it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from tercet.core.errors import DataError, counted, listing
from tercet.tables.delimited import Grid
from tercet.tables.folders import TableFile, files_in
from tercet.tables.layout import Layout
from tercet.tables.limits import check_size
from tercet.tables.notes import merged
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.parts import Part
from tercet.tables.pieces import Piece
from tercet.tables.reading import Batch, Reader
from tercet.tables.sources import contents_in
from tercet.tables.streams import all_bytes
from tercet.tables.words import folded

_EMPTY = "It is empty."


class PieceReader(Reader):
    """Reads a piece of a file, with the columns that its folders name. It may have no rows.

    `encoding` is the one that the folder's other files suggest.
    """

    def __init__(self, piece: Piece, options: ReadOptions, encoding: str | None = None) -> None:
        super().__init__(piece.file.path, options)
        self._piece, self._encoding, self.name = piece, encoding, piece.file.name
        self._earlier.n_rows = max(piece.lines_above - (not piece.is_parquet), 0)

    def whole(self, names: Sequence[str] = (), trained: Spelling | None = None) -> Batch:
        try:
            with self._named_in_errors():
                return self._with_constants(self._read(names, trained))
        except DataError as error:
            if not str(error).endswith(_EMPTY):
                raise
        return Batch(pl.DataFrame(), Spelling())

    def batches(
        self, names: Sequence[str] = (), trained: Spelling | None = None, *more: Any, **named: Any
    ) -> Iterator[Batch]:
        try:
            yield from map(self._with_constants, super().batches(names, trained, *more, **named))
        except DataError as error:
            if not str(error).endswith(_EMPTY):
                raise

    def _read(self, names: Sequence[str], trained: Spelling | None) -> Batch:
        piece, options, notes = self._piece, self._options, self.notes
        known = trained.encoding if trained else self._encoding

        def rows(contents: Any, encoding: str | None, notes: list[str]) -> Batch:
            layout = Layout(options.header, notes, names, trained)
            return self._batch(Part(contents, encoding, True), layout)

        if piece.stop is None:
            return rows(*contents_in(all_bytes(piece.file.path), options, known, notes), notes)
        if piece.is_parquet:
            return rows(piece.rows(), None, notes)
        head = piece.text(0, piece.head) if piece.start else b""
        contents, encoding = contents_in(
            head + piece.text(piece.start, piece.stop), options, known, notes
        )
        if isinstance(contents, Grid):
            n_between = piece.lines_above - head.count(b"\n")
            contents = replace(contents, lines_above=contents.lines_above + n_between)
        original, written = rows(contents, encoding, notes)
        if head:
            above = rows(*contents_in(head, options, encoding, []), []).original
            original = original[above.height :]
        return Batch(original, written)

    def _with_constants(self, batch: Batch) -> Batch:
        original, written = batch
        added = [
            pl.repeat(value, original.height, dtype=pl.String, eager=True).alias(name)
            for name, value in dict(self._piece.file.constants).items()
            if name not in original.columns
        ]
        self.implied = [column.name for column in added]
        return Batch(original.hstack(added), written)


@dataclass(frozen=True)
class Heading:
    """The columns of a folder's first file with rows, which all the others must have."""

    file: str
    written: Spelling

    @classmethod
    def of(cls, file: str, batch: Batch) -> "Heading":
        return cls(file, replace(batch.written, columns=tuple(batch.original.columns)))

    @property
    def names(self) -> Sequence[str]:
        """Return the names to look for in another file's header."""
        return self.written.columns if self.written.header else ()

    def aligned(self, file: str, batch: Batch) -> pl.DataFrame:
        """Give another file's rows these columns, or say how the two differ."""
        original, columns = batch.original, self.written.columns
        if tuple(original.columns) == columns:
            return original
        if not batch.written.header and original.width == len(columns):
            return original.rename(dict(zip(original.columns, columns, strict=True)))
        spelt = {folded(own): own for own in original.columns if own not in columns}
        sources = {n: n if n in original.columns else spelt.pop(folded(n), None) for n in columns}
        lacks = [name for name, own in sources.items() if own is None]
        spare = [own for own in original.columns if own not in sources.values()]
        if lacks or spare:
            one, other, names = (file, self.file, lacks) if lacks else (self.file, file, spare)
            raise DataError(
                f"{one} lacks {counted(len(names), 'column')} that {other} has: {listing(names)}. "
                "All the files of a folder must have the same columns."
            )
        return pl.DataFrame({name: original[str(own)] for name, own in sources.items()})


class FolderReader(Reader):
    """Reads a folder's files one after another, as one table."""

    def whole(self, names: Sequence[str] = (), trained: Spelling | None = None) -> Batch:
        files, batches, n_rows = files_in(self._source, self.notes), list[Batch](), 0
        with self._named_in_errors():
            check_size(sum(Path(file.path).stat().st_size for file in files))
        for batch in self._each(files, lambda reader, own: [reader.whole(names or own, trained)]):
            batches.append(batch)
            with self._named_in_errors():
                check_size(0, n_rows := n_rows + batch.original.height, batch.original.width)
        dialects = {batch.written.separator: batch for batch in reversed(batches)}
        if len(dialects) > 1:
            self._expect_one_decimal_mark(list(dialects.values()))
        try:
            rows = pl.concat([batch.original for batch in batches], how="vertical_relaxed")
        except pl.exceptions.PolarsError as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"The files of {self.name} differ in a type: {reason}.") from None
        separator, encoding = (
            next(filter(None, (getattr(batch.written, matter) for batch in batches)), None)
            for matter in ("separator", "encoding")
        )
        return Batch(rows, replace(batches[0].written, separator=separator, encoding=encoding))

    def batches(
        self, names: Sequence[str] = (), trained: Spelling | None = None, *more: Any, **named: Any
    ) -> Iterator[Batch]:
        files = files_in(self._source, self.notes)
        return self._each(files, lambda r, own: r.batches(names or own, trained, *more, **named))

    def _each(
        self, files: list[TableFile], read: Callable[[Reader, Sequence[str]], Iterable[Batch]]
    ) -> Iterator[Batch]:
        heading: Heading | None = None
        encoding = None
        for file in files:
            reader = PieceReader(Piece(file), self._options, encoding)
            for batch in read(reader, heading.names if heading else ()):
                if batch.original.height:
                    heading = heading or Heading.of(file.name, batch)
                    encoding = encoding or batch.written.encoding
                    written = replace(batch.written, header=heading.written.header)
                    yield Batch(heading.aligned(file.name, batch), written)
            self.notes[:] = merged(self.notes + reader.notes)
        if heading is None:
            raise DataError(f"Cannot read {self.name}. It has no rows of data.")

    def _expect_one_decimal_mark(self, batches: list[Batch]) -> None:
        """Joined as text, 1.234 from a file with decimal commas would look like the others'."""
        marks = {
            "."
            if any(dtype.is_float() for dtype in batch.original.dtypes)
            else Reader(self._source, self._options).typed(batch).spelling.decimal
            for batch in batches
        }
        if {".", ","} <= marks:
            raise DataError(
                f"Some files of {self.name} have decimal commas, and others points. Write them "
                "all in one way."
            )
