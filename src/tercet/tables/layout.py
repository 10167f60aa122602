"""Taking the data rows from a file's grids, and naming their columns."""

from collections.abc import Collection, Sequence

import polars as pl

from tercet.core.errors import DataError, counted, listing
from tercet.tables.delimited import Grid
from tercet.tables.footer import Sampled, start_of_footer
from tercet.tables.grid_rows import blank_rows
from tercet.tables.header import Top, top_of
from tercet.tables.notes import tally
from tercet.tables.options import Spelling
from tercet.tables.words import tidy_cell

_SAMPLED_ROWS = 100


class Layout:
    """Takes the data rows from a file's grids, one after another.

    A table to predict on comes with the `names` that the model needs and the spelling of its
    training file, which decides what one row cannot show.
    """

    def __init__(
        self,
        header: bool | None,
        notes: list[str],
        names: Collection[str],
        trained: Spelling | None,
    ) -> None:
        self._header, self._notes, self._names, self._trained = header, notes, names, trained
        self._top: Top | None = None
        self._columns: dict[int, str] | None = None
        self._has_blank_lines, self._n_rows, self._stride = False, 0, 1
        # Evenly spaced rows of those given out, and rows that wait to show if they end the file.
        self._sample = self._waiting = pl.DataFrame()

    @property
    def has_header(self) -> bool:
        return self._top is not None and self._top.header is not None

    def rows(self, grid: Grid, is_last: bool) -> pl.DataFrame:
        notes, start = self._notes, 0
        if self._top is None:
            grid, self._top = top_of(grid, self._header, notes, self._names, self._trained)
            start, self._waiting = self._top.start, grid.cells.clear()
            self._sample = self._waiting
        top, body = self._top, grid.cells[start:]
        if self._waiting.height or body.width != self._waiting.width:
            body = pl.concat([self._waiting, body], how="diagonal")[:, : self._waiting.width]
        if top.header is not None:
            body = _without_repeats(body, top.header, notes)
        end = self._end_of(body, is_last)
        _check_widths(grid, top.width, start, grid.cells.height - (body.height - end), notes)
        body, self._waiting = body[:end], body[end:]
        if not is_last:
            self._add_to_sample(body)
        self._has_blank_lines |= grid.has_blank_lines
        keeps_empty_rows = self._trained is not None and not self._has_blank_lines
        return self._named(_without_blanks(body, notes, keeps_empty_rows))

    def _end_of(self, body: pl.DataFrame, is_last: bool) -> int:
        """Find where totals and footnotes begin, or before the file's end, any blank rows too."""
        assert self._top is not None
        n_sampled, notes = self._sample.height, self._notes if is_last else []
        rows = pl.concat([self._sample, body], rechunk=False) if n_sampled else body
        end = (
            start_of_footer(rows, self._top.valued, Sampled(n_sampled, self._n_rows), notes)
            - n_sampled
        )
        if end and not is_last and blank_rows(body[end - 1]).item():
            end -= int(blank_rows(body[:end]).cum_min(reverse=True).sum())
        return end

    def _add_to_sample(self, body: pl.DataFrame) -> None:
        start, self._n_rows = self._n_rows, self._n_rows + body.height
        while self._n_rows > self._stride * _SAMPLED_ROWS:
            self._sample, self._stride = self._sample[::2], 2 * self._stride
        if picks := range(-start % self._stride, body.height, self._stride):
            # Copied cell by cell, as a view would keep its whole block in memory.
            picked = pl.DataFrame(list(map(body.row, picks)), body.schema, orient="row")
            self._sample = pl.concat([self._sample, picked], rechunk=True)

    def _named(self, body: pl.DataFrame) -> pl.DataFrame:
        """Name the columns, and drop those that stray separators or a sheet's margins have made."""
        if self._columns is None:
            self._columns = self._columns_of(body)
        else:
            for at in set(range(body.width)) - self._columns.keys():
                if count := int(blank_rows(body[:, [at]]).not_().sum()):
                    form = "Left out {count} in column {name}, which has no name and began empty."
                    self._notes.append(tally(count, "cell", form, name=at + 1))
        body = body[:, list(self._columns)] if len(self._columns) < body.width else body.clone()
        body.columns = list(self._columns.values())
        return body

    def _columns_of(self, body: pl.DataFrame) -> dict[int, str]:
        assert self._top is not None
        if self._top.header is None:
            width, least = body.width, len(self._trained.columns) if self._trained else 1
            while width > least and blank_rows(body[:, [width - 1]]).all():
                width -= 1
            return {at: str(at) for at in range(width)}
        names = [" ".join(tidy_cell(name).splitlines()) for name in self._top.header]
        kept = [at for at, name in enumerate(names) if name or not blank_rows(body[:, [at]]).all()]
        return dict(zip(kept, distinct_names([names[at] for at in kept], self._notes), strict=True))


def distinct_names(names: Sequence[str], notes: list[str]) -> list[str]:
    """Name each column that has no name, or the name of an earlier one."""
    taken, used, result = set(names), set(), []
    for position, name in enumerate(names, 1):
        new = name
        is_pattern = name == "*" or name[:1] + name[-1:] == "^$"  # as Polars would take it
        if not name or name in used or is_pattern:
            new = f"{name or 'column'}_{position}"
            while new in taken:
                new += "_"
        used.add(name)
        result.append(new)
    if changed := [new for new, name in zip(result, names, strict=True) if new != name]:
        count = counted(len(changed), "column")
        notes.append(f"Gave a name to {count} without a usable one: {listing(changed)}.")
    return result


def _without_repeats(
    body: pl.DataFrame, header: tuple[str | None, ...], notes: list[str]
) -> pl.DataFrame:
    """Drop the header where it comes again, as it does in files that were joined end to end."""
    named = [(at, name) for at, name in enumerate(header) if name]
    if len(named) < 2 or not (body[:, named[-1][0]] == named[-1][1]).any():
        return body
    kept = body.filter(~pl.all_horizontal(pl.nth(at).eq_missing(name) for at, name in named))
    if kept.height < body.height:
        notes.append(tally(body.height - kept.height, "repeat", "Left out {count} of the header."))
    return kept


def _check_widths(grid: Grid, width: int | None, start: int, end: int, notes: list[str]) -> None:
    """Refuse a row that overflows the header, as its cells may have shifted. Count short ones."""
    if width is None or grid.usual_width is None or end <= start:
        return
    if grid.cells.width > width and len(
        long := blank_rows(grid.cells[start:end, width:]).not_().arg_true()
    ):
        row = start + long[0]
        found = grid.odd_widths.get(row, grid.usual_width)
        raise DataError(
            f"Row {grid.lines_above + row + 1:,} of the file has {found:,} fields where {width:,} "
            f"are expected. Put quotes around a cell that holds {grid.separator!r}, or give "
            f"--separator."
        )
    full = min(width, grid.usual_width)
    short = [row for row, found in grid.odd_widths.items() if found < full and start <= row < end]
    if short:
        form = "Filled {count} with missing values, first row {row:,} of the file."
        notes.append(tally(len(short), "short row", form, row=grid.lines_above + short[0] + 1))


def _without_blanks(body: pl.DataFrame, notes: list[str], keep_empty_rows: bool) -> pl.DataFrame:
    blank = blank_rows(body)
    if not blank.any():
        return body
    if keep_empty_rows:  # but not the run of them that a spreadsheet leaves below its data
        blank = blank.cum_min(reverse=True)
        if blank.sum() < 2:
            return body
    notes.append(tally(int(blank.sum()), "blank row", "Left out {count}."))
    return body.filter(~blank)
