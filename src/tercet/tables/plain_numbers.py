"""The short way with a column of numbers that a program wrote: one cast, and a few checks."""

import re
from typing import Any, NamedTuple

import polars as pl

from tercet.tables.numbers import finite
from tercet.tables.words import is_missing, tidy, tidy_cell

_FIRST = 16
_WHOLE = re.compile(r"[-+]?[0-9]+")
_WITH_POINT = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WITH_COMMA = re.compile(r"[-+]?[0-9]+(?:,[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_WHOLE_OR_THOUSANDS = r"^[-+]?(?:[0-9]+|[1-9][0-9]{0,2}[.,][0-9]{3})$"


class PlainNumbers(NamedTuple):
    cells: pl.Series
    numbers: pl.Series
    mark: str | None  # the decimal mark, unless all are whole
    gaps: pl.Series | None  # the words that stood for missing values

    def are_codes(self) -> bool:
        """Tell whether whole numbers have leading zeros, or more digits than an integer holds."""
        if self.numbers.dtype == pl.Int64:
            zero_led = self.cells.str.starts_with("0").sum()
            return bool(zero_led and zero_led > (self.numbers == 0).sum())
        largest: Any = self.numbers.max() or 0
        return bool(largest >= 2**63 and not self.cells.str.contains("[.,eE]").any())

    def could_be_thousands(self) -> bool:
        """Tell whether each cell looks like 12 or like 1.234."""
        return all(
            (cells.str.contains(_WHOLE_OR_THOUSANDS) | self.numbers[: len(cells)].is_null()).all()
            for cells in (self.cells[:_FIRST], self.cells)
        )


def plain_numbers(cells: pl.Series) -> PlainNumbers | None:
    """Read a column in which each cell is a bare number or a usual word for a gap."""
    first = [cell for cell in cells[:_FIRST].to_list() if cell is not None and not _is_gap(cell)]
    for mark, form in ((None, _WHOLE), (".", _WITH_POINT), (",", _WITH_COMMA)):
        if not all(map(form.fullmatch, first)):
            continue
        if mark is None:
            numbers = cells.cast(pl.Int64, strict=False)
        elif mark == ".":
            numbers = finite(cells.cast(pl.Float64, strict=False))
        elif _proves_commas(first) and not _has_point(cells):
            with_points = cells.str.replace(",", ".", literal=True)
            numbers = finite(with_points.cast(pl.Float64, strict=False))
        else:
            return None
        gaps = None
        if numbers.null_count() > cells.null_count():
            gaps = cells.filter(numbers.is_null()).drop_nulls()
            words = gaps[:_FIRST].to_list()
            if not numbers.count() or not all(map(_is_gap, words)):
                continue
            if len(gaps) > _FIRST and not all(map(_is_gap, gaps.unique())):
                continue
            gaps = tidy(gaps).drop_nulls()
        if not numbers.count():
            return PlainNumbers(cells, numbers.cast(pl.Float64), None, gaps)
        return PlainNumbers(cells, numbers, mark, gaps)
    return None


def _is_gap(cell: str) -> bool:
    return not cell[-1:].isdigit() and (not (word := tidy_cell(cell)) or is_missing(word))


def _has_point(cells: pl.Series) -> bool:
    """One search of the joined cells takes a third of the time of a search of each."""
    return cells.str.join().str.contains(".", literal=True).any()


def _proves_commas(cells: list[str]) -> bool:
    return any("," in cell and not re.match(_WHOLE_OR_THOUSANDS, cell) for cell in cells)
