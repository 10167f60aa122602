"""The top of a grid: titles, group names, the header and a row of units."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise

from tercet.core.errors import DataError, counted, listing
from tercet.tables.delimited import Grid
from tercet.tables.grid_rows import Row, blank_rows, is_value, is_word, n_filled, tidy_rows
from tercet.tables.numbers import number_in
from tercet.tables.options import Spelling
from tercet.tables.words import folded, is_missing

_TOP_ROWS, _MOST_CELLS = 60, 2000


@dataclass(frozen=True)
class Top:
    """What the first rows show. `header` is the row of names, as it was written."""

    header: tuple[str | None, ...] | None
    start: int
    width: int | None
    valued: list[bool]


def top_of(
    grid: Grid,
    header: bool | None,
    notes: list[str],
    names: Collection[str],
    trained: Spelling | None,
) -> tuple[Grid, Top]:
    cells = grid.cells
    top = tidy_rows(cells.head(max(12, min(_TOP_ROWS, _MOST_CELLS // max(cells.width, 1)))))
    if not any(map(any, top)):
        first = blank_rows(cells).not_().arg_true()
        if first.is_empty():
            raise DataError("It is empty.")
        rest = Grid(cells[first[0] :], grid.separator)
        return top_of(rest, header, notes, names, trained)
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
    return grid, Top(cells.row(at) if header else None, start, width, valued)


def _valued_columns(top: list[Row]) -> list[bool]:
    """Tell which columns hold numbers, dates or booleans, going by the last few of the top rows."""
    widest = max(map(n_filled, top))
    first = next(at for at, row in enumerate(top) if 2 * n_filled(row) > widest)
    valued = []
    for column in zip(*(top[first + 1 :] or top)[::-1], strict=True):
        sample = list(islice((cell for cell in column if cell and not is_missing(cell)), 7))
        valued.append(2 * sum(map(is_value, sample)) >= len(sample) > 0)
    return valued


def _row_with(names: Collection[str], top: list[Row]) -> int | None:
    wanted = set(map(folded, names))
    for at, row in enumerate(top if wanted else ()):
        if 2 * len(wanted.intersection(map(folded, row))) > len(wanted):
            return at
    return None


def _first_row(top: list[Row], valued: list[bool]) -> int:
    """Pass over titles, export details and group names."""
    counts = list(map(n_filled, top))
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
    return not any(map(is_word, cells)) and (n_filled(row) > 1 or any(map(is_value, cells)))


def _is_header(rows: list[Row], valued: list[bool]) -> bool | None:
    """Tell whether the first row names the columns. Return None if nothing shows."""
    first, below = rows[0], [row for row in rows[1:] if row != rows[0]]
    cells = [cell for cell, has_values in zip(first, valued, strict=True) if has_values]
    cells = cells if len(cells) <= 200 else cells[:100] + cells[-100:]
    values = [cell for cell in cells if is_value(cell)]
    if n_words := sum(map(is_word, cells)):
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
    return False if 2 * recurring >= n_filled(first) else None


def _counts_up(row: Row) -> bool:
    """Tell whether the row's numbers are 0, 1, 2 and so on, or years in order."""
    cells = list(filter(is_value, row))
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 7 for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = {after - before for before, after in pairwise(numbers)}
    if 1900 <= numbers[0] <= numbers[-1] <= 2100:
        return steps in ({1}, {5}, {10})
    return steps == {1} and numbers[0] <= 1 and len(numbers) > 2 + numbers[0]


def _is_units(row: Row, valued: list[bool]) -> bool:
    cells = [cell for cell, has_values in zip(row, valued, strict=True) if has_values and cell]
    if any(map(is_value, cells)):
        return False
    n_words = sum(map(is_word, cells))
    return n_words >= (1 if len(cells) == n_filled(row) else 2)
