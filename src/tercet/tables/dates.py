"""Dates and times as people write them. A time keeps its own clock: its zone is left off."""

import datetime
import re
from itertools import product

import polars as pl

from tercet.tables.numbers import Readings
from tercet.tables.schema import moment_of
from tercet.tables.words import by_distinct, is_repetitive

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
)
_MONTHS = {
    spelt: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for spelt in (name, name[:3], name[:4])
    if spelt != "jui"
}
_TIME = re.compile(
    r"(?:^|,? +(?:at )?|(?<=\d)t)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt|[a-z]{1,2}[sd]?t)? ?(?:[-+]\d\d(?::?\d\d)?)?$"
)
_TWO_DIGITS = re.compile(r"\d\d")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?", r"(?P<month>[^\W\d]{3,10})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_EITHER_ORDER = re.compile(rf"(?P<day>\d\d?)([-/])(?P<month>\d\d?)\2{_YEAR}")
_FORMS = (
    re.compile(r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)"),
    re.compile(r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]"),
    re.compile(r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)"),
    re.compile(r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)"),
    # With a short year, only dd.mm.yy: 1.2.10 is a version.
    re.compile(r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4}|(?<=\d\d\.\d\d\.)\d\d)"),
    re.compile(rf"{_WEEKDAY}{_DAY}(?: de |[-/ ])?{_MONTH}(?: de |[-/ ]|, )?{_YEAR}"),
    re.compile(rf"{_WEEKDAY}{_MONTH}[-/ ]{_DAY}(?:[-/ ]|, ?){_YEAR}"),
    re.compile(rf"{_MONTH}[- ](?P<year>\d{{4}})"),
)
# Polars is quickest with a fixed number of decimals.
_CLOCKS = ["", " %H:%M", " %I:%M:%S %p", " %I:%M %p"] + [
    f"{gap}%H:%M:%S{decimals}{zone}"
    for decimals, gap, zone in product(("", ".%3f", ".%6f", "%.f"), " T", ("", "Z"))
]
_CALENDARS = ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%m-%Y", "%m-%d-%Y")
_OFFSET = r"(:[0-9]{2}(?:\.[0-9]+)?)[-+][0-9]{2}:[0-9]{2}$"
_WORTH_A_FORMAT = 500  # rows
MOMENT = pl.Datetime("us")


def date_in(cell: str, day_first: bool) -> datetime.datetime | None:
    """Read one tidy cell. A time alone falls on 1 January 1970.

    >>> str(date_in("3/4/24 1:05 PM", day_first=True)), str(date_in("Mar 4th, 2024", True))
    ('2024-04-03 13:05:00', '2024-03-04 00:00:00')
    """
    if not 4 <= len(cell) <= 64 or not _TWO_DIGITS.search(cell):
        return None
    text, clock = " ".join(cell.lower().split()), (0, 0, 0, 0)
    if time := _TIME.search(text):
        hour, minute, second, fraction, half = time.groups("")
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        clock = (hours, int(minute), int(second or 0), int(fraction.ljust(6, "0")[:6]))
        text = text[: time.start()] or "1970-01-01"
    either = _EITHER_ORDER.fullmatch(text)
    match = either or next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not match:
        return None
    year, month, day = match["year"], match["month"], match.groupdict().get("day", "1")
    if either and not day_first:
        month, day = day, month
    century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000  # as strptime has it
    month_number = int(month) if month.isdecimal() else _MONTHS.get(month, 0)
    try:
        return datetime.datetime(century + int(year), month_number, int(day), *clock)
    except ValueError:
        return None


def is_date(cell: str) -> bool:
    return bool(date_in(cell, True) or date_in(cell, False))


def dates_in(cells: pl.Series) -> Readings:
    """Read tidy cells with the day first, and with the month first."""
    if cells.drop_nulls().head(1).str.contains(_OFFSET).any():
        cells = cells.str.replace(_OFFSET, "${1}")
    if layout := _shared_layout(cells):
        return _read_with_layout(cells, layout)
    return _read_each(cells)


def _read_each(cells: pl.Series) -> Readings:
    first = by_distinct(cells, lambda cell: date_in(cell, True), MOMENT)
    if not cells.str.contains(r"^\d\d?[-/]").any():
        return Readings(first, first)
    return Readings(first, by_distinct(cells, lambda cell: date_in(cell, False), MOMENT))


def _shared_layout(cells: pl.Series) -> str | None:
    """Find a format in which Polars can read a long column, by trying each on its first cell."""
    if cells.count() < _WORTH_A_FORMAT:
        return None
    cell = cells.drop_nulls().head(1)
    meant = {date_in(cell[0], True), date_in(cell[0], False)} - {None}
    day = cell.str.extract(r"^([-/.0-9]+)")
    calendars = [layout for layout in _CALENDARS if _parsed(day, layout).count()]
    layouts = map("".join, product(calendars, _CLOCKS))
    return next((layout for layout in layouts if _parsed(cell, layout)[0] in meant), None)


def _parsed(cells: pl.Series, layout: str) -> pl.Series:
    cache = is_repetitive(cells)
    moments = cells.str.to_datetime(layout, time_unit="us", strict=False, cache=cache)
    return moments if moments.dtype == MOMENT else moments.dt.replace_time_zone(None)


def _read_with_layout(cells: pl.Series, layout: str) -> Readings:
    if layout[2:5] in ("/%m", "/%d", "-%m", "-%d") and layout[1] != "Y":
        first = _parsed(cells, f"%d{layout[2]}%m{layout[5:]}")
        second = _parsed(cells, f"%m{layout[2]}%d{layout[5:]}")
    else:
        first = second = _parsed(cells, layout)
    # %Y would take the 24 of 1/2/24 for a year of the first century.
    known = (first.fill_null(second) >= datetime.datetime(1000, 1, 1)).fill_null(False)
    if known.sum() == cells.count():
        return Readings(first, second)
    rest = _read_each(cells.set(known, None))
    return Readings(first.zip_with(known, rest.first), second.zip_with(known, rest.second))


def dates_if_midnight(moments: pl.Series) -> pl.Series:
    has_times = (moments.to_physical() % 86_400_000_000).cast(pl.Boolean).any()
    return moments if has_times else moments.cast(pl.Date)


def date_from_number(number: float) -> datetime.datetime | None:
    """Read a year, a spreadsheet's day count, 20240131, or seconds or milliseconds since 1970."""
    if 1000 <= number < 3000 and number % 1 == 0:
        return datetime.datetime(int(number), 1, 1)
    if 3000 <= number < 100_000:
        return datetime.datetime(1899, 12, 30) + datetime.timedelta(seconds=round(number * 86400))
    if 1e7 <= number < 3e7:
        digits = str(int(number))
        return date_in(f"{digits[:4]}-{digits[4:6]}-{digits[6:]}", True)
    if 1e8 <= number < 1e13:
        seconds = number if number < 1e10 else number / 1000
        return moment_of(seconds)
    return None
