"""Numbers as people write them: 1.234,5 and $1,234.50 and (12) and 12 kg."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from tercet.tables.words import is_missing, is_repetitive

_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[$€£¥₹₩₽₺₪₫฿₱₦]|(?:USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL|Rs\.?|kr\.?)(?= ))"
)
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?(?P<currency>{_CURRENCY})? ?(?P<inner>[-+(])?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,]|[ '](?=[0-9]{3}))*)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<after>-)?(?P<gap> )?"
    rf"(?P<unit>{_CURRENCY}|[%‰]|°? ?[^\W\d_]{{1,12}}[23]?(?:/\w{{1,4}})?|°)?"
    r"(?P<close>\))?"
)
# Thousands come in threes, all with one mark, or in India in twos before the last three.
_THREES = r"(?: [0-9]{3})+|(?:'[0-9]{3})+"
_GROUPED = {
    ".": re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{_THREES}|(?:,[0-9]{{3}})+|(?:,[0-9]{{2}})+,[0-9]{{3}}))"
        r"(?:\.[0-9]*)?"
    ),
    ",": re.compile(rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{_THREES}|(?:\.[0-9]{{3}})+))(?:,[0-9]+)?"),
}
_TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
# Other letters that touch a number make a code of it, as in 3A or 2nd.
_UNITS = re.compile(
    r"[kmμ]?g|lbs?|oz|[kcmμ]?m[23]?|ft|mi|[md]l|ms|sec|min|hrs?|yrs?|[kMG]?(?:Wh?|Hz)|[kKMGT]B"
    r"|km/h|mph|bpm|mmHg|[^\x00-\x7f].*|[%$]"
)
_MULTIPLIERS = frozenset({"k", "K", "M", "B", "bn", "mn", "thousand", "million", "billion", "万"})


class Written(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma."""

    with_point: float | None
    with_comma: float | None
    unit: str


def number_in(cell: str) -> Written | None:
    """Read one tidy cell.

    >>> number_in("($1,200)")
    Written(with_point=-1200.0, with_comma=-1.2, unit='$')
    >>> number_in("1.234,5 kg")
    Written(with_point=None, with_comma=1234.5, unit='kg')
    """
    if len(cell) > 64:
        return None
    if cell.isascii() and cell.isdecimal():
        return Written(float(cell), float(cell), "")
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).translate(_TYPOGRAPHY)
    if not (match := _NUMBER.fullmatch(cell)):
        return None
    opened, sign, currency, inner, digits, exponent, after, gap, unit, closed = match.groups("")
    signs = opened + sign + inner + after
    if len(signs) > 1 or (signs == "(") != bool(closed) or (currency and unit):
        return None
    if unit and not gap and not _UNITS.fullmatch(unit):
        return None
    values = []
    for mark, other in (".,", ",."):
        value = math.nan
        if _GROUPED[mark].fullmatch(digits):
            bare = digits.replace(other, "").replace(" ", "").replace("'", "").replace(mark, ".")
            value = float(("-" if signs in ("-", "(") else "") + bare + exponent)
        values.append(value if math.isfinite(value) else None)
    return None if values == [None, None] else Written(values[0], values[1], currency or unit)


@dataclass(frozen=True)
class Readings:
    """A column under each of two conventions, such as the decimal marks or the day orders."""

    first: pl.Series
    second: pl.Series

    def votes(self) -> tuple[int, int]:
        """Count the cells that only the first convention can read, and only the second."""
        if self.first is self.second:
            return 0, 0
        both = int((self.first.is_not_null() & self.second.is_not_null()).sum())
        return self.first.count() - both, self.second.count() - both

    def doubtful_row(self) -> int | None:
        """Return the first row that both can read, with different results."""
        if self.first is self.second:
            return None
        rows = (self.first != self.second).arg_true()
        return int(rows[0]) if len(rows) else None

    def filled(self, values: pl.Series) -> "Readings":
        """Take from `values` the cells that neither convention can read."""
        return Readings(self.first.fill_null(values), self.second.fill_null(values))

    def settled(self, first: bool) -> pl.Series:
        """Read by one convention, and by the other where only that makes sense."""
        chosen, other = (self.first, self.second) if first else (self.second, self.first)
        return chosen if chosen is other else chosen.fill_null(other)


def numbers_in(cells: pl.Series) -> tuple[Readings, set[str]]:
    """Read tidy cells with a decimal point and with a decimal comma. Return their units too."""
    if is_repetitive(cells):
        distinct = cells.unique()
        readings, found_units = numbers_in(distinct)
        at = cells.replace_strict(distinct, pl.int_range(len(distinct), eager=True))
        return Readings(readings.first.gather(at), readings.second.gather(at)), found_units
    # Polars reads the bare numbers and those in the first cell's unit, and Python the rest.
    first = next(filter(None, map(number_in, cells.drop_nulls().head(20))), None)
    bare, units = cells, set()
    if first and first.unit:
        units.add(first.unit)
        if re.fullmatch(_CURRENCY, first.unit):
            bare = bare.str.strip_prefix(first.unit)
        bare = bare.str.strip_suffix(first.unit).str.strip_chars(" ")
    point, comma = (_with_mark(bare, mark, other) for mark, other in (".,", ",."))
    rest = cells.filter(point.is_null() & comma.is_null()).drop_nulls().unique().to_list()
    read = {cell: found for cell in rest if not is_missing(cell) and (found := number_in(cell))}
    units |= {found.unit for found in read.values() if found.unit}
    if read:
        with_point, with_comma, _ = zip(*read.values(), strict=True)
        point, comma = (
            known.fill_null(
                cells.replace_strict(list(read), pl.Series(more, dtype=pl.Float64), default=None)
            )
            for known, more in ((point, with_point), (comma, with_comma))
        )
    if (
        units & _MULTIPLIERS
        and (cells.str.contains("[0-9]$") & (point.fill_null(comma) != 0)).any()
    ):
        units.add("")  # beside 5 k, a bare 5 is in another unit
    return Readings(point, comma), units


def _with_mark(cells: pl.Series, mark: str, other: str) -> pl.Series:
    fits = cells.str.contains(f"^[-+]?{_GROUPED[mark].pattern}(?:[eE][-+]?[0-9]+)?$")
    digits = cells.set(~fits.fill_null(True), None).str.replace_many(
        [other, " ", "'", mark], ["", "", "", "."]
    )
    return finite(digits.cast(pl.Float64, strict=False))


def finite(numbers: pl.Series) -> pl.Series:
    """Make NaN and the infinities missing."""
    if math.isfinite(numbers.sum()):
        return numbers
    return numbers.set(~numbers.is_finite().fill_null(True), None)
