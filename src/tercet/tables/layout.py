"""Finding the table in a grid: its header, and the titles, blank rows and totals around it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

import polars as pl

from tercet.core.errors import DataError, counted, listing
from tercet.tables.dates import is_date
from tercet.tables.delimited import Grid
from tercet.tables.notes import tally
from tercet.tables.numbers import number_in, numbers_in
from tercet.tables.options import Spelling
from tercet.tables.words import folded, is_missing, tidy, tidy_cell

Row = list[str]

_TOP_ROWS, _BOTTOM_ROWS, _MOST_CELLS = 60, 12, 2000
_SAMPLED_ROWS = 100
_TOTAL = re.compile(
    r"(?:grand |sub-?|overall )?(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*|average"
    r"|mean|итого|всего|合計|合计|总计|합계)(?:\W.{0,20})?",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(
    r"```|[*#©]|\(?\d+ (?:rows?|records?)|(?:sources?|notes?)\W|(?:generated|exported|printed) ",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Top:
    """What the first rows show. `header` is the row of names, as it was written."""

    header: tuple[str | None, ...] | None
    start: int
    width: int | None
    valued: list[bool]


class _Sampled(NamedTuple):
    """The first `n_kept` rows at hand stand for the `n_rows` of earlier batches."""

    n_kept: int
    n_rows: int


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
        self._top: _Top | None = None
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
            grid, self._top = _top_of(grid, self._header, notes, self._names, self._trained)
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
        end = _ending(rows, self._top.valued, _Sampled(n_sampled, self._n_rows), notes) - n_sampled
        if end and not is_last and _blank(body[end - 1]).item():
            end -= int(_blank(body[:end]).cum_min(reverse=True).sum())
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
                if count := int(_blank(body[:, [at]]).not_().sum()):
                    form = "Left out {count} in column {name}, which has no name and began empty."
                    self._notes.append(tally(count, "cell", form, name=at + 1))
        body = body[:, list(self._columns)] if len(self._columns) < body.width else body.clone()
        body.columns = list(self._columns.values())
        return body

    def _columns_of(self, body: pl.DataFrame) -> dict[int, str]:
        assert self._top is not None
        if self._top.header is None:
            width, least = body.width, len(self._trained.columns) if self._trained else 1
            while width > least and _blank(body[:, [width - 1]]).all():
                width -= 1
            return {at: str(at) for at in range(width)}
        names = [" ".join(tidy_cell(name).splitlines()) for name in self._top.header]
        kept = [at for at, name in enumerate(names) if name or not _blank(body[:, [at]]).all()]
        return dict(zip(kept, distinct_names([names[at] for at in kept], self._notes), strict=True))


def _top_of(
    grid: Grid,
    header: bool | None,
    notes: list[str],
    names: Collection[str],
    trained: Spelling | None,
) -> tuple[Grid, _Top]:
    cells = grid.cells
    top = _rows(cells.head(max(12, min(_TOP_ROWS, _MOST_CELLS // max(cells.width, 1)))))
    if not any(map(any, top)):
        first = _blank(cells).not_().arg_true()
        if first.is_empty():
            raise DataError("It is empty.")
        rest = Grid(cells[first[0] :], grid.separator)
        return _top_of(rest, header, notes, names, trained)
    valued = _valued_columns(top)
    usually_has_header = trained is None or trained.header
    at = _row_with(names, top) if header is not False and usually_has_header else None
    if at is None:
        at = _first_row(top, valued)
        if header is None:
            header = _is_header(top[at:], valued)
            header = usually_has_header if header is None else header
            if not header and trained is None:
                notes.append("Found no header: the columns are named 0, 1 and so on (--header).")
        if not header:  # a row with gaps is data, and only a lone remark is a title
            at = next(i for i, row in enumerate(top) if i == at or _is_data(row, valued))
    else:
        header = True
    if titles := [next(filter(None, row)) for row in top[:at] if any(row)]:
        notes.append(
            f"Left out {counted(len(titles), 'row')} above the table: {listing(titles, 2)}."
        )
    start = at + bool(header)
    if header and len(top) > start + 1 and _is_units(top[start], valued):
        notes.append(
            f"Left out 1 row of units below the header: {listing(filter(None, top[start]))}."
        )
        start += 1
    width = grid.odd_widths.get(at, grid.usual_width) if header else grid.usual_width
    return grid, _Top(cells.row(at) if header else None, start, width, valued)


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


def _rows(cells: pl.DataFrame) -> list[Row]:
    return [[tidy_cell(cell) for cell in row] for row in cells.rows()]


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _is_value(cell: str) -> bool:
    if cell.removeprefix("-").replace(".", "", 1).isdecimal() or cell.lower() in ("true", "false"):
        return True
    return bool(number_in(cell) or is_date(cell))


def _is_word(cell: str) -> bool:
    return bool(cell) and not is_missing(cell) and not _is_value(cell)


def _valued_columns(top: list[Row]) -> list[bool]:
    """Tell which columns hold numbers, dates or booleans, going by the last few of the top rows."""
    widest = max(map(_filled, top))
    first = next(at for at, row in enumerate(top) if 2 * _filled(row) > widest)
    valued = []
    for column in zip(*(top[first + 1 :] or top)[::-1], strict=True):
        sample = list(islice((cell for cell in column if cell and not is_missing(cell)), 7))
        valued.append(2 * sum(map(_is_value, sample)) >= len(sample) > 0)
    return valued


def _row_with(names: Collection[str], top: list[Row]) -> int | None:
    wanted = set(map(folded, names))
    for at, row in enumerate(top if wanted else ()):
        if 2 * len(wanted.intersection(map(folded, row))) > len(wanted):
            return at
    return None


def _first_row(top: list[Row], valued: list[bool]) -> int:
    """Pass over titles, export details and group names."""
    counts = list(map(_filled, top))
    widest = max(counts)
    full = counts.index(widest)
    for at, row in enumerate(top[:full]):
        lacks_only_index = not row[0] and counts[at] == widest - 1
        is_set_apart = 0 in counts[at:full] and _is_header(top[full:], valued)
        if (2 * counts[at] > widest or lacks_only_index) and counts[at] and not is_set_apart:
            break
    else:
        at = full
    n_names = [len(set(row) - {""}) for row in top[at : at + 3]]
    names_groups = len(n_names) == 3 and n_names[1] == widest > n_names[0]
    return at + 1 if names_groups and _is_header(top[at + 1 :], valued) else at


def _is_data(row: Row, valued: list[bool]) -> bool:
    cells = [cell for cell, has_values in zip(row, valued, strict=True) if has_values]
    return not any(map(_is_word, cells)) and (_filled(row) > 1 or any(map(_is_value, cells)))


def _is_header(rows: list[Row], valued: list[bool]) -> bool | None:
    """Tell whether the first row names the columns. Return None if nothing shows."""
    first, below = rows[0], [row for row in rows[1:] if row != rows[0]]
    cells = [cell for cell, has_values in zip(first, valued, strict=True) if has_values]
    cells = cells if len(cells) <= 200 else cells[:100] + cells[-100:]
    values = [cell for cell in cells if _is_value(cell)]
    if n_words := sum(map(_is_word, cells)):
        # One slip in a row of numbers makes no header, but years or wavelengths come in order.
        numbers = [found.with_point or 0 for found in map(number_in, values) if found]
        is_sorted = len(set(values)) == len(values) and numbers == sorted(numbers)
        return n_words >= len(values) or is_sorted or not below
    if values:
        counts_up = _counts_up(first)
        return counts_up and not any(map(_counts_up, below))
    recurring = sum(
        bool(cell) and any(row[at] == cell for row in below) for at, cell in enumerate(first)
    )
    return False if 2 * recurring >= _filled(first) else None


def _counts_up(row: Row) -> bool:
    """Tell whether the row's numbers are 0, 1, 2 and so on, or years in order."""
    cells = list(filter(_is_value, row))
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 7 for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {after - before for before, after in pairwise(numbers)}
    if 1900 <= numbers[0] <= numbers[-1] <= 2100:
        return steps in ({1}, {5}, {10})
    return steps == {1} and numbers[0] <= 1 and len(numbers) > 2 + numbers[0]


def _is_units(row: Row, valued: list[bool]) -> bool:
    cells = [cell for cell, has_values in zip(row, valued, strict=True) if has_values and cell]
    if any(map(_is_value, cells)):
        return False
    n_words = sum(map(_is_word, cells))
    return n_words >= (1 if len(cells) == _filled(row) else 2)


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


def _ending(body: pl.DataFrame, valued: list[bool], sampled: _Sampled, notes: list[str]) -> int:
    """Find where totals and footnotes begin."""
    end = body.height
    dropped: list[str] = []
    for at in reversed(range(max(body.height - _BOTTOM_ROWS, sampled.n_kept, 1), body.height)):
        row = _rows(body[at])[0]
        if not any(row):
            continue
        if not (_is_footnote(row, valued) or _is_total(row, body[:at], valued, sampled)):
            break
        end = at
        dropped.insert(0, next(filter(None, row)))
    if dropped:
        count = counted(len(dropped), "row")
        notes.append(f"Left out {count} of totals or remarks at the end: {listing(dropped, 3)}.")
    return end


def _is_footnote(row: Row, valued: list[bool]) -> bool:
    if len(row) < 2 or not row[0] or _filled(row) > 1:
        return False
    return bool(_FOOTNOTE.match(row[0])) or (valued[0] and " " in row[0] and _is_word(row[0]))


def _is_total(row: Row, above: pl.DataFrame, valued: list[bool], sampled: _Sampled) -> bool:
    """A row of totals has such a label and gaps where the text was, or else it adds up."""
    words = [at for at, cell in enumerate(row) if _is_word(cell)]
    if len(words) > 1 or len(row) < 2 or above.height < 2:
        return False
    numbers = (at for at, cell in enumerate(row) if number_in(cell))
    if not words:
        enough = above.height >= 4 and ("" in row or above.height >= 10) and _filled(row) > 1
        sums = (_adds_up(cell, above[:, at], sampled) for at, cell in enumerate(row) if cell)
        return enough and _stands_out(row, above) and all(sums)
    label = row[words[0]]
    if not _TOTAL.fullmatch(label) or (above[:, words[0]] == label).any():
        return False
    has_gaps = any(not cell and not values for cell, values in zip(row, valued, strict=True))
    is_out_of_place = valued[words[0]] or (has_gaps and row[0] == label)
    return is_out_of_place or any(_adds_up(row[at], above[:, at], sampled) for at in numbers)


def _stands_out(row: Row, above: pl.DataFrame) -> bool:
    """Tell whether a row is large enough to be a sum, which is quicker than adding up."""
    for column in zip(row, *_rows(above[:20, :8]), strict=False):
        numbers = filter(None, map(number_in, column))
        sizes = [abs(found.with_point or found.with_comma or 0) for found in numbers]
        if column[0] and (not sizes or sizes[0] < max(sizes)):
            return False
    return True


def _adds_up(cell: str, above: pl.Series, sampled: _Sampled) -> bool:
    """Where most rows are no longer at hand, a sum need only be of the size that the rest imply."""
    if not (written := number_in(cell)):
        return False
    readings, _ = numbers_in(tidy(above))
    n_kept, n_lost = sampled.n_kept, sampled.n_rows - sampled.n_kept
    slack = max(1e-4, n_lost / (n_lost + len(above)) / 2)

    def sum_of(column: pl.Series) -> float:
        return float(column.sum()) + n_lost * float(column[:n_kept].sum()) / max(n_kept, 1)

    return any(
        total and (column != 0).sum() > 1 and abs(sum_of(column) - total) <= slack * abs(total)
        for total, column in zip(written, (readings.first, readings.second), strict=False)
        if isinstance(total, float)
    )


def _check_widths(grid: Grid, width: int | None, start: int, end: int, notes: list[str]) -> None:
    """Refuse a row that overflows the header, as its cells may have shifted. Count short ones."""
    if width is None or grid.usual_width is None or end <= start:
        return
    if grid.cells.width > width and len(
        long := _blank(grid.cells[start:end, width:]).not_().arg_true()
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


def _blank(cells: pl.DataFrame) -> pl.Series:
    """Mark the rows with nothing in them. Most tables show in one column that they have none."""
    first = cells.to_series()
    if not first.has_nulls() and str(first.min()) >= "!":  # no cell starts with a space
        return pl.repeat(False, cells.height, eager=True)
    blank = pl.repeat(True, cells.height, eager=True)
    for column in cells.iter_columns():
        blank &= column.str.strip_chars().fill_null("") == ""
        if not blank.any():
            break
    return blank


def _without_blanks(body: pl.DataFrame, notes: list[str], keep_empty_rows: bool) -> pl.DataFrame:
    blank = _blank(body)
    if not blank.any():
        return body
    if keep_empty_rows:  # but not the run of them that a spreadsheet leaves below its data
        blank = blank.cum_min(reverse=True)
        if blank.sum() < 2:
            return body
    notes.append(tally(int(blank.sum()), "blank row", "Left out {count}."))
    return body.filter(~blank)
