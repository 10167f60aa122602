"""Reading a folder as one table, or one piece of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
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


def in_order_of(batch: Batch, name: str, columns: Sequence[str], first: str) -> Batch:
    """Give a file's rows the columns of the folder's `first` file, or say how the two differ."""
    original, written = batch
    if original.columns == list(columns):
        return batch
    if not written.header and original.width == len(columns):
        return Batch(original.rename(dict(zip(original.columns, columns, strict=True))), written)
    spelt = {folded(own): own for own in original.columns if own not in columns}
    sources = {
        wanted: wanted if wanted in original.columns else spelt.pop(folded(wanted), None)
        for wanted in columns
    }
    lacks = [wanted for wanted, own in sources.items() if own is None]
    spare = [own for own in original.columns if own not in sources.values()]
    if lacks or spare:
        one, other, names = (name, first, lacks) if lacks else (first, name, spare)
        raise DataError(
            f"{one} lacks {counted(len(names), 'column')} that {other} has: {listing(names)}. "
            "All the files of a folder must have the same columns."
        )
    return Batch(pl.DataFrame({new: original[str(own)] for new, own in sources.items()}), written)


class FolderReader(Reader):
    """Reads a folder's files one after another, as one table."""

    def whole(self, names: Sequence[str] = (), trained: Spelling | None = None) -> Batch:
        batches, n_rows = list[Batch](), 0
        for batch in self._each(names, trained, is_whole=True):
            batches.append(batch)
            with self._named_in_errors():
                check_size(0, n_rows := n_rows + batch.original.height, batch.original.width)
        by_separator = {batch.written.separator: batch for batch in batches}
        if len(by_separator) > 1 and self._options.decimal is None:
            self._expect_one_decimal_mark(list(by_separator.values()))
        try:
            rows = pl.concat([batch.original for batch in batches], how="vertical_relaxed")
        except pl.exceptions.PolarsError as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"The files of {self.name} differ in a type: {reason}.") from None
        written = next(
            batch.written for batch in batches if batch.written.separator or batches[-1] is batch
        )
        encodings = filter(None, (batch.written.encoding for batch in batches))
        header = batches[0].written.header
        return Batch(rows, replace(written, header=header, encoding=next(encodings, None)))

    def batches(
        self, names: Sequence[str] = (), trained: Spelling | None = None, *_: Any, **__: Any
    ) -> Iterator[Batch]:
        return self._each(names, trained, is_whole=False)

    def _each(
        self, names: Sequence[str], trained: Spelling | None, is_whole: bool
    ) -> Iterator[Batch]:
        first: tuple[TableFile, Batch] | None = None
        encoding = None
        for file in files_in(self._source, self.notes):
            reader = PieceReader(Piece(file), self._options, encoding)
            wanted = names or (
                first[1].original.columns if first and first[1].written.header else ()
            )
            batches = (
                [reader.whole(wanted, trained)] if is_whole else reader.batches(wanted, trained)
            )
            for original, written in batches:
                if original.height:
                    first = first or (file, Batch(original.clear(), written))
                    encoding, (model, form) = encoding or written.encoding, first
                    found = Batch(original, written)
                    found = in_order_of(found, file.name, form.original.columns, model.name)
                    yield Batch(found.original, replace(written, header=form.written.header))
            self.notes[:] = merged(self.notes + reader.notes)
        if first is None:
            raise DataError(f"Cannot read {self.name}. It has no rows of data.")

    def _expect_one_decimal_mark(self, batches: list[Batch]) -> None:
        """Joined, 1.234 from a file with decimal commas could not be told from the others'."""
        marks = {
            Reader(self._source, self._options).typed(each).spelling.decimal for each in batches
        }
        if {".", ","} <= marks:
            raise DataError(
                f"Some files of {self.name} have decimal commas, and others points. Write them "
                "all in one way."
            )
