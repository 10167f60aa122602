"""Writing a table as an Excel workbook of one sheet."""

import contextlib
import io
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from tercet.core.errors import DataError

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_575, 16_384, 32_767


@contextlib.contextmanager
def sheet_writer(file: IO[bytes]) -> Iterator[Callable[[pl.DataFrame], None]]:
    """A column's type in the sheet depends on all of its cells, so the rows wait in memory."""
    frames: list[pl.DataFrame] = []

    def write(frame: pl.DataFrame) -> None:
        frames.append(frame)
        texts = [column for column in frame if column.dtype == pl.String]
        if (
            sum(map(len, frames)) > _SHEET_ROWS
            or frame.width > _SHEET_COLUMNS
            or any((column.str.len_chars() > _SHEET_CELL).any() for column in texts)
        ):
            raise DataError(
                f"An Excel sheet holds {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
                f"{_SHEET_CELL:,} characters a cell, and this table has more. Write CSV or Parquet."
            )

    yield write
    # XlsxWriter tidies up neither its archive nor its temporary files after a failed write.
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _write_sheet(pl.concat(frames, how="vertical_relaxed"), book := io.BytesIO(), scratch)
        except FileCreateError as error:
            raise error.args[0] from None
    file.write(book.getbuffer())


def _write_sheet(frame: pl.DataFrame, file: IO[bytes], scratch: str) -> None:
    """Write text as string cells, which a spreadsheet shows and never runs."""
    settings = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(file, settings | {"tmpdir": scratch}) as book:
        sheet = book.add_worksheet()
        bold = book.add_format({"bold": True})
        for at, name in enumerate(frame.columns):
            sheet.write_string(0, at, name, bold)
        sheet.freeze_panes(1, 0)
        writers, styles, columns = [], [], []
        for at, column in enumerate(frame):
            column = _as_sheet_column(column)
            dtype, shown = column.dtype, None
            if dtype.is_temporal():
                shown = " ".join(
                    ["yyyy-mm-dd"] * (dtype != pl.Time) + ["hh:mm:ss"] * (dtype != pl.Date)
                )
                writers.append(sheet.write_datetime)
            elif dtype == pl.Boolean:
                writers.append(sheet.write_boolean)
            else:
                writers.append(sheet.write_number if dtype.is_numeric() else sheet.write_string)
            styles.append(shown and book.add_format({"num_format": shown}))
            sheet.set_column(at, at, min(40, max(10, len(column.name), len(shown or "")) + 2))
            columns.append(column.alias(str(at)))
        for row, cells in enumerate(pl.DataFrame(columns).iter_rows(), 1):
            for at, cell in enumerate(cells):
                if cell is not None:
                    writers[at](row, at, cell, styles[at])


def _as_sheet_column(column: pl.Series) -> pl.Series:
    """Give numbers that were read as text back as numbers, unless a sheet would lose digits."""
    if column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 1e15).any():
        return column.cast(pl.String)
    if column.dtype == pl.String:
        is_plain = column.str.contains(
            r"^-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][-+][0-9]{1,2})?$"
        )
        return column.cast(pl.Float64) if is_plain.all() else column
    return column.fill_nan(None) if column.dtype.is_float() else column
