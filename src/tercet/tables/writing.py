"""Writing a table, whole or not at all, with no text that a spreadsheet would run."""

import gzip
import os
import sys
from pathlib import Path
from typing import IO

import polars as pl

from tercet.core.errors import DataError, ParameterError
from tercet.core.files import replacing
from tercet.tables.layout import distinct_names

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_575, 16_384, 32_767

_FORMULA = r"^(?:[\t\r]|\s*[-=+@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
# A signed number, however it is written, and a lone dash for a gap can run nothing.
_HARMLESS = r"^ *(?:[-+] ?[$€£¥]?[.,]?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)? ?[%$€£¥]?|-+|\+) *$"


def check_destination(path: str | Path | None) -> None:
    """Refuse a path that `write_table` could not write, so that no work is done in vain."""
    if path is None or str(path) == "-":
        return
    path = Path(path).expanduser()
    if path.is_dir():
        raise ParameterError(f"Cannot write {path}: it is a folder. Name a file, such as out.csv.")
    _format_of(path)
    if not path.parent.is_dir():
        raise ParameterError(f"Cannot write {path}: there is no folder {path.parent}.")
    is_device = path.exists() and not path.is_file()
    places = [path] * path.exists() + [path.parent] * (not is_device)
    if not all(os.access(place, os.W_OK) for place in places):
        raise ParameterError(f"Cannot write {path}: permission denied.")


def write_table(frame: pl.DataFrame, path: str | Path | None = None) -> None:
    """Write in the format that the suffix names, or as CSV to standard output for None or "-"."""
    if path is None or str(path) == "-":
        sys.stdout.flush()
        for start in range(0, max(frame.height, 1), 50_000):
            text = _neutralised(frame[start : start + 50_000]).write_csv(include_header=not start)
            if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale
                sys.stdout.buffer.write(text.encode())
            else:
                sys.stdout.write(text)
        sys.stdout.flush()
        return
    check_destination(path)
    path = Path(path).expanduser()
    suffix, is_compressed = _format_of(path)
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            if is_compressed:
                with gzip.GzipFile("", "wb", 4, file, mtime=0) as packed:
                    _write(frame, suffix, packed)  # type: ignore[arg-type]
            else:
                _write(frame, suffix, file)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from None


def _format_of(path: Path) -> tuple[str, bool]:
    name = path.name.lower()
    suffix, is_compressed = Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")
    if suffix in (*_SEPARATORS, *_JSON_LINES):
        return suffix, is_compressed
    if suffix in (".parquet", ".xlsx") and not is_compressed:
        return suffix, False
    if path.exists() and not path.is_file():
        return ".csv", False
    raise ParameterError(
        f"Cannot write {path}: its name must end in .csv, .tsv or .jsonl (each may add .gz), "
        f".parquet or .xlsx."
    )


def _write(frame: pl.DataFrame, suffix: str, file: IO[bytes]) -> None:
    if suffix == ".parquet":
        frame.write_parquet(file)
    elif suffix == ".xlsx":
        _write_sheet(_flat(frame), file)
    elif suffix in _JSON_LINES:
        frame.write_ndjson(file)
    else:
        _neutralised(frame).write_csv(file, separator=_SEPARATORS[suffix])


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Spell as text the columns that a cell cannot hold as they are."""
    columns = []
    for column in frame:
        if column.dtype in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        elif column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            cells = [None if value is None else str(value) for value in column.to_list()]
            column = pl.Series(column.name, cells, pl.String)
        columns.append(column)
    return pl.DataFrame({column.name: column for column in columns})


def _neutralised(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each text cell and name that a spreadsheet would run."""
    frame = _flat(frame)
    names = distinct_names(_as_plain_text(pl.Series(frame.columns, dtype=pl.String)).to_list(), [])
    columns = [_as_plain_text(column) if column.dtype == pl.String else column for column in frame]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _as_plain_text(cells: pl.Series) -> pl.Series:
    risky = cells.str.contains(_FORMULA)
    if risky.any() and (risky := risky & ~cells.str.contains(_HARMLESS)).any():
        return ("'" + cells).zip_with(risky.fill_null(False), cells)
    return cells


def _write_sheet(frame: pl.DataFrame, file: IO[bytes]) -> None:
    """Write text as string cells, which a spreadsheet shows and never runs."""
    import xlsxwriter

    texts = [column for column in frame if column.dtype == pl.String]
    if (
        frame.height > _SHEET_ROWS
        or frame.width > _SHEET_COLUMNS
        or any((column.str.len_chars() > _SHEET_CELL).any() for column in texts)
    ):
        raise DataError(
            f"An Excel sheet holds {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_SHEET_CELL:,} characters a cell, and this table has more. Write CSV or Parquet."
        )
    settings = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    with xlsxwriter.Workbook(file, settings) as book:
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
