"""What a grid's rows and cells look like, before any column has a type."""

import polars as pl

from tercet.tables.dates import is_date
from tercet.tables.numbers import number_in
from tercet.tables.words import is_missing, tidy_cell

Row = list[str]


def tidy_rows(cells: pl.DataFrame) -> list[Row]:
    return [[tidy_cell(cell) for cell in row] for row in cells.rows()]


def n_filled(row: Row) -> int:
    return len(row) - row.count("")


def is_value(cell: str) -> bool:
    if cell.removeprefix("-").replace(".", "", 1).isdecimal() or cell.lower() in ("true", "false"):
        return True
    return bool(number_in(cell) or is_date(cell))


def is_word(cell: str) -> bool:
    return bool(cell) and not is_missing(cell) and not is_value(cell)


def blank_rows(cells: pl.DataFrame) -> pl.Series:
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
