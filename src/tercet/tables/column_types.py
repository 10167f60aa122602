"""Giving one column its type. A column of text becomes what nearly all of its cells are."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from tercet.core.errors import DataError, counted, listing
from tercet.tables.dates import MOMENT, date_from_number, dates_if_midnight, dates_in, is_date
from tercet.tables.limits import LONGEST_CELL
from tercet.tables.notes import tally
from tercet.tables.numbers import Readings, finite, number_in, numbers_in
from tercet.tables.options import Spelling
from tercet.tables.plain_numbers import PlainNumbers, plain_numbers
from tercet.tables.schema import level_name
from tercet.tables.words import MISSING_WORDS, TRUTH, by_distinct, is_missing, is_repetitive, tidy

_SAMPLE = 16
_MOST_STRAYS = 0.05  # of a column's cells, for it still to be numbers or dates
_FEW_LEVELS = 10
_CODE = r"^[A-Za-z]+[-.]?[0-9][-.\w]*$|^[0-9]+[-.]?[A-Za-z][-.\w]*$"
_DATE_NAME = re.compile(
    r"(?i:(?<![a-z])(?:date(?:time)?|datum|fecha|when|dob)|_at)$|^(?i:date)[\W_]|[a-z]Date$"
)


@dataclass
class Earlier:
    """What a table's earlier batches have shown."""

    n_rows: int = 0
    surplus: Counter[str] = field(default_factory=Counter)  # cells read, less those unreadable
    units: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None
    day_first: bool | None = None
    relied_on: set[str] = field(default_factory=set)  # which of those two has settled a doubt


class Draft:
    """A column typed as far as it can be without the others, as `kind` says or else by its cells.

    `values` is the result, unless `numbers` or `dates` holds two readings of the text in `values`.
    `trained` is the spelling of the training file, if this column is one to predict on.
    """

    def __init__(
        self, column: pl.Series, kind: str | None, trained: Spelling | None, earlier: Earlier
    ) -> None:
        self.first_row, self._surplus = earlier.n_rows + 1, earlier.surplus[column.name]
        self.n_strays = 0
        self.name, self.kind, self.trained, self.values = column.name, kind, trained, column
        self.plain: PlainNumbers | None = None
        self.numbers: Readings | None = None
        self.dates: Readings | None = None
        self.unit: str | None = None
        self.gaps: pl.Series | None = None  # the words that were read as missing
        self.holds_codes = False
        self.notes: list[str] = []
        if column.dtype != pl.String:
            self._read_typed(_standard(column))
        elif kind in (None, "number") and (plain := plain_numbers(column)):
            self._read_plain_numbers(plain)
        else:
            self._read_text(column)

    def _read_typed(self, column: pl.Series) -> None:
        self.values = finite(column) if column.dtype == pl.Float64 else column
        if self.values is not column:
            self.gaps = column.filter(column.is_infinite()).cast(pl.String)
        held = "category" if column.dtype == pl.String else "number"
        held = "date" if column.dtype.is_temporal() else held
        self.kind = self.kind or ("date" if _are_day_counts(self.values) else held)
        if self.kind != held or held == "category":
            self._read_text(_as_text(self.values))

    def _read_text(self, column: pl.Series) -> None:
        variety = column.unique() if is_repetitive(column) else column  # each cell at least once
        if (variety.str.len_bytes() > LONGEST_CELL).any():
            row = (column.str.len_bytes() > LONGEST_CELL).arg_true()[0]
            raise DataError(
                f"Column {self.name!r} has a cell of {len(column[row].encode()):,} bytes in row "
                f"{self.first_row + row:,}, and the limit is {LONGEST_CELL:,}."
            )
        self.values = cells = tidy(column, variety)
        if cells is not column:
            variety = cells if variety is column else tidy(variety)
        if self.kind in ("category", "text"):
            return
        sample = _sample(cells, variety)
        if self.kind == "date" or (self.kind is None and _mostly(sample, is_date)):
            self._read_dates(cells)
        elif self.kind == "number" or _mostly(sample, number_in):
            if cells is not column and (plain := plain_numbers(cells)):
                self._read_plain_numbers(plain)
            elif self.kind is None and len(codes := _codes_in(variety)) >= 3:
                self.notes.append(
                    f"Read {self.name!r} as categories, for codes such as {min(codes)!r}."
                )
            else:
                self._read_numbers(cells)
        elif not sample and variety.drop_nulls().n_unique() <= 1:
            self._read_numbers(cells)
        elif all(cell.lower() in TRUTH for cell in sample):
            self._read_booleans(cells, variety)

    def _read_plain_numbers(self, plain: PlainNumbers) -> None:
        if self.kind is None and _are_day_counts(plain.numbers):
            self.kind = "date"
            self._read_text(plain.cells)
        elif self.kind is None and plain.are_codes():
            self.values, self.holds_codes = tidy(plain.cells), True
        else:
            self.values, self.gaps, self.plain = plain.numbers, plain.gaps, plain

    def _read_numbers(self, cells: pl.Series) -> None:
        readings, units = numbers_in(cells)
        if self.kind and (not self.trained or self.name in self.trained.booleans):
            readings = readings.filled(by_distinct(cells, _truth_number, pl.Float64))
        if len(units) > 1:
            shown = listing(sorted(unit or "none" for unit in units))
            fault = f"Column {self.name!r} has numbers in different units ({shown})"
            if self.kind:
                raise DataError(f"{fault}. Write them all in one.")
            self.notes.append(f"{fault}, and is read as text.")
        elif self._accepts(cells, readings.settled(True), "number"):
            self.numbers, self.unit = readings, min(units, default=None)

    def _read_dates(self, cells: pl.Series) -> None:
        readings = dates_in(cells)
        if self.kind and readings.settled(True).count() < cells.count():
            counts = by_distinct(cells.cast(pl.Float64, strict=False), date_from_number, MOMENT)
            if counts.count():
                readings, row = readings.filled(counts), counts.is_not_null().arg_true()[0]
                form = "Read {count} in {name!r} as dates: {cell} is {date}."
                example = {"cell": cells[row], "date": dates_if_midnight(counts)[row]}
                self.notes.append(tally(counts.count(), "number", form, name=self.name, **example))
        if self._accepts(cells, readings.settled(True), "date"):
            self.dates = readings

    def _accepts(self, cells: pl.Series, values: pl.Series, kind: str) -> bool:
        """Decide whether the cells that could not be read may become missing, and count them."""
        if values.count() == cells.count():
            return True
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        unread = cells.gather(rows)
        is_gap = unread.str.to_lowercase().is_in(MISSING_WORDS)
        if len(strays := unread.filter(~is_gap)):
            name, examples = self.name, listing(strays.unique(maintain_order=True).head(3))
            nouns = f"cell that is not a {kind}", f"cells that are not {kind}s"
            where = f"({examples}; first in row {self.first_row + rows.filter(~is_gap)[0]:,})"
            what, self.n_strays = f"{counted(len(strays), *nouns)} {where}", len(strays)
            is_most = len(strays) > self._surplus + values.count()
            if self.kind and is_most and (self.trained or not values.count()):
                raise DataError(f"Column {name!r} should hold {kind}s, but has {what}.")
            if not self.kind and not _are_slips(strays, values):
                if values.count() >= len(strays):
                    self.notes.append(
                        f"Read {name!r} as text, because it has {what}. "
                        f"--type {name}={kind} reads those as missing."
                    )
                return False
            form = "In {name!r}, read as missing {count} {where}."
            self.notes.append(tally(len(strays), nouns, form, name=name, where=where))
        self.gaps = unread.filter(is_gap)
        return True

    def _read_booleans(self, cells: pl.Series, variety: pl.Series) -> None:
        """Make true and false Boolean. Other words stay, since they may be labels to give back."""
        spelt = [cell for cell in variety.unique().drop_nulls() if not is_missing(cell)]
        words = {cell.lower() for cell in spelt}
        letters = {word for word in words if len(word) == 1}
        if not words <= TRUTH.keys() or not (letters <= {"y", "n"} or letters <= {"t", "f"}):
            return
        if words <= {"true", "false"}:
            truths = {cell: TRUTH[cell.lower()] for cell in spelt}
            self.values = cells.replace_strict(truths, default=None)
            if self.values.count() < cells.count():
                self.gaps = cells.filter(self.values.is_null()).drop_nulls()
        elif len(spelt) > len({TRUTH[word] for word in words}):
            counts = {cell: int((cells == cell).sum()) for cell in sorted(spelt)}
            usual = {TRUTH[cell.lower()]: cell for cell in sorted(counts, key=counts.__getitem__)}
            others = {c: usual[TRUTH[c.lower()]] for c in counts if c not in usual.values()}
            self.values, count = cells.replace(others), sum(counts[cell] for cell in others)
            self.notes.append(
                f"In {self.name!r}, read {counted(count, 'cell')} ({listing(others)}) as "
                f"{' or '.join(map(repr, sorted(set(others.values()))))}."
            )


def _standard(column: pl.Series) -> pl.Series:
    """Bring a frame's column to Int64, Float64, Boolean, Date, Datetime or String."""
    dtype = column.dtype
    if dtype.is_integer():
        narrowed = column.cast(pl.Int64, strict=False)
        return narrowed if narrowed.count() == column.count() else column.cast(pl.String)
    if dtype.is_numeric() or dtype == pl.Null:
        return column.cast(pl.Float64)
    if dtype == pl.Datetime:
        return dates_if_midnight(column.dt.replace_time_zone(None).cast(MOMENT))
    if dtype == pl.Time:
        return (column.cast(pl.Int64) // 1000).cast(MOMENT)
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    if dtype in (pl.Boolean, pl.Date):
        return column
    return pl.Series(column.name, map(level_name, column.to_list()), pl.String)


def _as_text(column: pl.Series) -> pl.Series:
    is_exact = column.dtype in (pl.String, pl.Int64, pl.Boolean)
    return column.cast(pl.String) if is_exact else by_distinct(column, level_name, pl.String)


def _truth_number(cell: str) -> float | None:
    truth = TRUTH.get(cell.lower())
    return None if truth is None else float(truth)


def _sample(cells: pl.Series, variety: pl.Series) -> list[str]:
    """Return some cells from all along a column, none of them empty or a word for missing."""

    def spread(cells: pl.Series) -> list[str]:
        rows = range(0, len(cells), max(1, len(cells) // _SAMPLE))
        return [cell for cell in map(cells.item, rows) if cell and not is_missing(cell)]

    if 2 * len(sample := spread(cells)) >= min(_SAMPLE, len(cells)):
        return sample
    rest = variety.filter(~variety.str.to_lowercase().is_in(MISSING_WORDS))
    return spread(rest if variety is cells else rest.sort())


def _mostly(sample: list[str], test: Callable[[str], object]) -> bool:
    passing = set(filter(test, set(sample)))
    return 2 * sum(cell in passing for cell in sample) >= len(sample) > 0


def _are_day_counts(numbers: pl.Series) -> bool:
    """Tell whether a column named as a date holds a spreadsheet's day counts, or 20240131."""
    if not (_DATE_NAME.search(numbers.name) and numbers.dtype.is_numeric() and numbers.count()):
        return False
    if numbers.is_between(10_000, 60_000).all():  # 1927 to 2064
        return True
    return numbers.is_between(19000101, 21001231).all() and all(
        map(date_from_number, numbers.drop_nulls().unique())
    )


def _codes_in(cells: pl.Series) -> list[str]:
    """Return some cells like V57, which show that the numbers beside them are codes too."""
    suspects = cells.filter(cells.str.contains(_CODE)).unique().sort().head(100)
    return [cell for cell in suspects if not number_in(cell)]


def _are_slips(strays: pl.Series, values: pl.Series) -> bool:
    """Tell whether the odd cells are a few slips, and not a level such as "5+" after 1 to 4."""
    if len(strays) > max(1, _MOST_STRAYS * (len(strays) + values.count())) or values.count() < 4:
        return False
    if values.dtype.is_temporal() or strays.n_unique() == len(strays):
        return True
    return values.drop_nulls().n_unique() > _FEW_LEVELS
