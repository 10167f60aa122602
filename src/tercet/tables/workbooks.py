"""A sheet of a workbook as a grid of text."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import polars as pl

from tercet.core.errors import DataError, counted, listing, suggestion
from tercet.tables.delimited import Grid
from tercet.tables.limits import check_size, memory
from tercet.tables.streams import ZIP, ZIP_ERRORS, damage_reported

_BYTES_PER_SHEET_CELL = 64  # in the two readings of a sheet, whether it is filled or not
_COVER_SHEET_CELLS = 200  # a first sheet this small, before a much larger one, only introduces it


def read_sheet(data: bytes, wanted: str | int | None, notes: list[str]) -> Grid:
    import fastexcel

    with damage_reported("Excel", fastexcel.FastExcelError, *ZIP_ERRORS):
        n_errors = 0
        for xml in _sheets_as_xml(data):
            _check_extent(xml)
            n_errors += xml.count(b' t="e"')  # such as #DIV/0!, which fastexcel gives as empty
        book = fastexcel.read_excel(data)
        names = book.sheet_names
        if wanted is None:
            sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
            shown = (sheet for sheet in sheets if sheet.visible == "visible" and sheet.height)
            if (sheet := next(shown, None)) is None:
                raise DataError("It is empty.")
            if (size := _area(sheet)) < _COVER_SHEET_CELLS:
                sheet = next((other for other in shown if _area(other) > 5 * size), sheet)
            if len(names) > 1:
                notes.append(f"Read the sheet {sheet.name!r} of {listing(names)} (--sheet).")
        else:
            known = {str(at): name for at, name in enumerate(names, 1)}
            known |= {name.casefold(): name for name in names}
            if (name := known.get(str(wanted).casefold())) is None:
                raise DataError(f"There is no sheet {wanted!r}. {suggestion(str(wanted), names)}")
            sheet = book.load_sheet(name, header_row=None, dtypes="string")
        check_size(0, sheet.height, sheet.width)
        text = sheet.to_polars()
        numbers = book.load_sheet(sheet.name, header_row=None, dtypes="float").to_polars()
        if any(column.has_nulls() for column in text) and n_errors:
            count = counted(n_errors, "cell")
            notes.append(f"The workbook has {count} with an error such as #N/A, read as missing.")
    # As text, a number comes rounded. Where that changed it, it is written out again in full.
    columns = {}
    for at, (cells, exact) in enumerate(zip(text, numbers, strict=True)):
        rounded = (cells.cast(pl.Float64, strict=False) != exact).fill_null(False)
        columns[str(at)] = exact.cast(pl.String).zip_with(rounded, cells)
    return Grid(pl.DataFrame(columns), has_blank_lines=len(columns) > 1)


def _area(sheet: Any) -> int:
    return int(sheet.height * sheet.width)


def _sheets_as_xml(data: bytes) -> Iterator[bytes]:
    if data.startswith(ZIP):
        archive = zipfile.ZipFile(io.BytesIO(data))
        names = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        yield from map(archive.read, names)


def _check_extent(xml: bytes) -> None:
    """For one stray cell far from the rest, fastexcel would ask for terabytes and abort."""
    if not re.search(rb' r="[A-Za-z](?:[A-Za-z]|[0-9]{7})', xml):
        return
    places = (rb' r="([A-Za-z]+)[0-9]+"[^>/]*>', rb' r="[A-Za-z]+([0-9]+)"[^>/]*>')
    column, row = (
        max(set(re.findall(place, xml)), key=lambda text: (len(text), text), default=b"0")[:12]
        for place in places
    )
    width = sum(letter % 32 * 26**power for power, letter in enumerate(reversed(column)))
    if _BYTES_PER_SHEET_CELL * width * int(row) > memory():
        raise DataError(
            f"It has cells as far out as column {column.decode()} and row {int(row):,}, and that "
            "range does not fit in memory. Delete any stray ones, or save the table as CSV."
        )
