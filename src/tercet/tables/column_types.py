"""Giving each column its type. A column of text becomes what nearly all of its cells are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tercet.core.errors import DataError, counted, listing
from tercet.tables.dates import MOMENT, date_from_number, dates_in, is_date
from tercet.tables.limits import LONGEST_CELL
from tercet.tables.numbers import Readings, number_in, numbers_in
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.schema import level_name
from tercet.tables.words import MISSING_WORDS, TRUTH, by_distinct, is_missing, tidy, tidy_cell

_SAMPLE = 16
_MOST_STRAYS = 0.05  # of a column's cells, for it still to be numbers or dates
_FEW_LEVELS = 10
_CODE = r"^[A-Za-z]+[-.]?[0-9][-.\w]*$|^[0-9]+[-.]?[A-Za-z][-.\w]*$"


@dataclass
class Typist:
    """Types the columns of one table, which share their decimal mark and their day order.

    `remembered` is the spelling of the training file, if this table is one to predict on.
    """

    options: ReadOptions
    separator: str | None
    notes: list[str]
    remembered: Spelling | None = None
    decimal: str | None = None
    day_first: bool | None = None
    units: dict[str, str] = field(default_factory=dict)
    _typed: dict[str, pl.Series] = field(default_factory=dict)
    _plain_floats: dict[str, pl.Series] = field(default_factory=dict)
    _numbers: dict[str, tuple[pl.Series, Readings]] = field(default_factory=dict)
    _dates: dict[str, tuple[pl.Series, Readings]] = field(default_factory=dict)
    _missing: dict[str, pl.Series] = field(default_factory=dict)
    _codes: list[str] = field(default_factory=list)

    def typed(self, original: pl.DataFrame, kinds: Mapping[str, str]) -> pl.DataFrame:
        """Type each column as `kinds` says, or else by its cells."""
        for column in original:
            kind = kinds.get(column.name)
            if column.dtype == pl.String:
                self._add_text(column, kind)
            else:
                self._add_typed(_standard(column), kind)
        self._settle_numbers()
        self._settle_dates()
        self._write_notes()
        return pl.DataFrame({name: self._typed[name] for name in original.columns})

    def _add_typed(self, column: pl.Series, kind: str | None) -> None:
        name, is_date_type = column.name, column.dtype.is_temporal()
        if column.dtype == pl.Float64 and (infinite := column.is_infinite()).any():
            self._missing[name] = column.filter(infinite).cast(pl.String)
            column = column.set(infinite.fill_null(False), None)
        if kind in ("category", "text"):
            self._typed[name] = tidy(_as_text(column))
        elif kind is not None and (column.dtype == pl.String or is_date_type != (kind == "date")):
            self._add_text(_as_text(column), kind)
        else:
            self._typed[name] = tidy(column) if column.dtype == pl.String else column

    def _add_text(self, column: pl.Series, kind: str | None) -> None:
        name = column.name
        if kind in (None, "number") and self._add_plain_numbers(column, kind):
            return
        lengths = column.str.len_bytes()
        if (longest := lengths.max() or 0) > LONGEST_CELL:  # type: ignore[operator]
            raise DataError(
                f"Column {name!r} has a cell of {longest:,} bytes in row "  # type: ignore[str-bytes-safe]
                f"{(lengths.arg_max() or 0) + 1:,}, and the limit is {LONGEST_CELL:,}."
            )
        self._typed[name] = cells = tidy(column)
        if kind in ("category", "text"):
            return
        sample = _sample(cells)
        if kind == "date" or (kind is None and _mostly(sample, is_date)):
            self._add_dates(cells, kind)
        elif kind == "number" or _mostly(sample, number_in):
            if not self._add_plain_numbers(cells, kind):
                self._add_numbers(cells, kind)
        elif not sample and cells.drop_nulls().n_unique() <= 1:
            self._add_numbers(cells, "number")
        elif all(cell.lower() in TRUTH for cell in sample):
            self._add_booleans(cells)

    def _add_plain_numbers(self, cells: pl.Series, kind: str | None) -> bool:
        """Take the short way, if each cell is a number as a program writes it, or a usual gap."""
        first = cells.head(_SAMPLE)
        for dtype in (pl.Int64, pl.Float64):
            if not _are_gaps(first.filter(first.cast(dtype, strict=False).is_null())):
                continue
            numbers = cells.cast(dtype, strict=False)
            if dtype == pl.Float64 and not numbers.is_finite().all():
                numbers = numbers.set(~numbers.is_finite().fill_null(True), None)
            gaps = None
            if numbers.null_count() > cells.null_count():
                gaps = cells.filter(numbers.is_null()).drop_nulls()
                if numbers.null_count() == len(numbers) or not _are_gaps(gaps):
                    continue
            if kind is None and _are_codes(cells, numbers):
                self._codes.append(cells.name)
                self._typed[cells.name] = tidy(cells)
                return True
            if gaps is not None:
                self._missing[cells.name] = tidy(gaps).drop_nulls()
            if dtype == pl.Float64:
                self._plain_floats[cells.name] = cells
            self._typed[cells.name] = numbers if numbers.count() else numbers.cast(pl.Float64)
            return True
        return False

    def _add_numbers(self, cells: pl.Series, kind: str | None) -> None:
        name = cells.name
        readings, units = numbers_in(cells)
        if kind == "number" and (not self.remembered or name in self.remembered.booleans):
            truths = by_distinct(cells, lambda cell: _truth_number(cell), pl.Float64)
            readings = Readings(readings.first.fill_null(truths), readings.second.fill_null(truths))
        if len(units) > 1:
            fault = f"Column {name!r} has numbers in different units ({listing(sorted(units))})"
            if kind:
                raise DataError(f"{fault}. Write them all in one.")
            self.notes.append(f"{fault}, and is read as text.")
        elif self._accept(cells, readings.settled(True), "number", forced=kind is not None):
            self._numbers[name] = (cells, readings)
            if units:
                self.units[name] = units.pop()

    def _add_dates(self, cells: pl.Series, kind: str | None) -> None:
        readings = dates_in(cells)
        if kind == "date" and readings.settled(True).count() < cells.count():
            counts = by_distinct(cells.cast(pl.Float64, strict=False), date_from_number, MOMENT)
            if counts.count():
                readings = Readings(
                    *(readings.settled(first).fill_null(counts) for first in (1, 0))
                )
                self.notes.append(
                    f"Read {counted(counts.count(), 'number')} in {cells.name!r} as dates: "
                    f"{cells.filter(counts.is_not_null())[0]} is {counts.drop_nulls()[0]}."
                )
        if self._accept(cells, readings.settled(True), "date", forced=kind is not None):
            self._dates[cells.name] = (cells, readings)

    def _accept(self, cells: pl.Series, values: pl.Series, kind: str, forced: bool) -> bool:
        """Decide whether the cells that could not be read may become missing, and count them."""
        name, unread = cells.name, values.is_null() & cells.is_not_null()
        if not unread.any():
            return True
        is_gap = cells.str.to_lowercase().is_in(MISSING_WORDS)
        strays = cells.filter(unread & ~is_gap)
        if len(strays):
            row = (unread & ~is_gap).arg_true()[0] + 1
            what = (
                f"{counted(len(strays), 'cell')} that {'is' if len(strays) == 1 else 'are'} not a "
                f"{kind} ({listing(strays.unique(maintain_order=True), 3)}; first in row {row:,})"
            )
            if forced and len(strays) > values.count() and (self.remembered or not values.count()):
                raise DataError(f"Column {name!r} should hold {kind}s, but has {what}.")
            if not forced and not _are_slips(strays, values):
                if values.count() > len(strays):
                    self.notes.append(
                        f"Read {name!r} as text, because it has {what}. "
                        f"--type {name}={kind} reads those as missing."
                    )
                return False
            self.notes.append(f"In {name!r}, read as missing {what}.")
        self._missing[name] = cells.filter(unread & is_gap)
        return True

    def _add_booleans(self, cells: pl.Series) -> None:
        """Make true and false Boolean. Other words stay, since they may be labels to give back."""
        name, counts = cells.name, cells.drop_nulls().alias("cell").value_counts().rows()
        by_count = [cell for cell, _ in sorted(counts, key=lambda pair: (-pair[1], pair[0]))]
        spelt = [cell for cell in by_count if not is_missing(cell)]
        words = {cell.lower() for cell in spelt}
        letters = {word for word in words if len(word) == 1}
        if not words <= TRUTH.keys() or not (letters <= {"y", "n"} or letters <= {"t", "f"}):
            return
        if words <= {"true", "false"}:
            self._typed[name] = by_distinct(cells, lambda cell: TRUTH.get(cell.lower()), pl.Boolean)
            self._missing[name] = cells.filter(self._typed[name].is_null()).drop_nulls()
            return
        usual = {TRUTH[cell.lower()]: cell for cell in reversed(spelt)}
        if others := {
            cell: usual[TRUTH[cell.lower()]] for cell in spelt if cell not in usual.values()
        }:
            self._typed[name] = cells.replace(others)
            count = counted(int(cells.is_in(list(others)).sum()), "cell")
            self.notes.append(
                f"In {name!r}, read {count} ({listing(others)}) as {listing(usual.values())}."
            )

    def _settle_numbers(self) -> None:
        """Choose the decimal mark: by the option, the column, the file, and the training file."""
        votes = {name: readings.votes() for name, (_, readings) in self._numbers.items()}
        same_dialect = self.remembered and self.separator in (None, self.remembered.separator)
        remembered = self.remembered.decimal if self.remembered and same_dialect else None
        expects_commas = "," in (self.options.decimal, remembered) or self.separator == ";"
        has_commas = any(commas > points for points, commas in votes.values())
        could_be_grouped = expects_commas or (has_commas and self.separator is not None)
        has_points = any(points > commas for points, commas in votes.values())
        for name, cells in self._plain_floats.items():
            if could_be_grouped and _could_be_thousands(cells, self._typed[name]):
                self._numbers[name], votes[name] = (cells, numbers_in(cells)[0]), (0, 0)
            else:
                has_points = True
        shown = None if has_points == has_commas else "." if has_points else ","
        self.decimal = self.options.decimal or shown or remembered
        for name, (cells, readings) in self._numbers.items():
            (points, commas), row = votes[name], readings.doubtful_row()
            own = None if points == commas else "." if points > commas else ","
            mark = self.options.decimal or own or self.decimal
            if mark is None and row is not None:
                self.decimal = mark = self._likely_mark(cells, row)
            numbers = readings.settled(mark != ",")
            is_whole = numbers.count() and ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
            has_decimals = cells.str.contains(f"[{mark or '.'}][0-9]").any()
            self._typed[name] = numbers.cast(pl.Int64) if is_whole and not has_decimals else numbers
        if self.decimal == "," and self._numbers and not self.options.decimal:
            self.notes.append("Read numbers with a decimal comma (--decimal).")

    def _likely_mark(self, cells: pl.Series, row: int) -> str:
        """Decide about 1,234 where no cell of the file proves either reading."""
        cell = cells[row]
        if "," in cell and (self.separator == "," or self.units.get(cells.name) in ("$", "£")):
            return "."
        if "," not in cell and self.separator != ";":
            return "."
        # A program that writes three decimals does not write 950 beside 1,200.
        if (
            cells.str.contains(r"^\D*[1-9][0-9]{0,2}\D*$").any()
            and cells.str.contains(r"[.,][0-9]{2}0").any()
        ):
            return "." if "," in cell else ","
        raise DataError(
            f"In column {cells.name!r}, {cell!r} (row {row + 1:,}) could have decimals or "
            f"thousands. Give the decimal mark: --decimal . or --decimal ,"
        )

    def _settle_dates(self) -> None:
        """Choose the day order in the same way. Here there is no likelier one to fall back on."""
        votes = {name: readings.votes() for name, (_, readings) in self._dates.items()}
        days, months = (sum(vote[side] for vote in votes.values()) for side in (0, 1))
        self.day_first = self.options.day_first
        if self.day_first is None and bool(days) != bool(months):
            self.day_first = bool(days)
        if self.day_first is None and self.remembered and not days:
            self.day_first = self.remembered.day_first
        for name, (cells, readings) in self._dates.items():
            (days, months), row = votes[name], readings.doubtful_row()
            day_first = self.day_first
            if self.options.day_first is None and (days or months):
                day_first = None if days and months else bool(days)
            if day_first is None and row is not None:
                mixed = (
                    "has dates in both orders, so "
                    if days and months
                    else "has no day past 12, so "
                )
                raise DataError(
                    f"Column {name!r} {mixed}{cells[row]!r} (row {row + 1:,}) could have the day "
                    f"or the month first. Give --day-first or --month-first."
                )
            if against := (months if day_first else days) if day_first is not None else 0:
                count = counted(against, "date")
                self.notes.append(
                    f"In {name!r}, read {count} the other way round, as only that fits."
                )
            self._typed[name] = _dates_if_midnight(readings.settled(day_first is not False))

    def _write_notes(self) -> None:
        if self._codes:
            self.notes.append(
                f"Kept {listing(self._codes)} as codes, for their leading zeros or their length "
                f"(--type COLUMN=number)."
            )
        if self.units:
            found = [f"{unit} from {name!r}" for name, unit in self.units.items()]
            self.notes.append(f"Took the unit off the numbers: {_some(found)}.")
        if gaps := {name: cells for name, cells in self._missing.items() if len(cells)}:
            words = sorted({word for cells in gaps.values() for word in cells.unique()})
            places = [f"{len(cells):,} in {name!r}" for name, cells in gaps.items()]
            count = counted(sum(map(len, gaps.values())), "cell")
            self.notes.append(f"Read {listing(words)} as missing in {count}: {_some(places)}.")


def _some(phrases: list[str], most: int = 8) -> str:
    rest = f" and {counted(len(phrases) - most, 'more column')}" if len(phrases) > most else ""
    return ", ".join(phrases[:most]) + rest


def _standard(column: pl.Series) -> pl.Series:
    """Bring a frame's column to Int64, Float64, Boolean, Date, Datetime or String."""
    dtype = column.dtype
    if dtype.is_integer():
        narrowed = column.cast(pl.Int64, strict=False)
        return narrowed if narrowed.count() == column.count() else column.cast(pl.String)
    if dtype.is_numeric() or dtype == pl.Null:
        column = column.cast(pl.Float64)
        return column.fill_nan(None) if column.is_nan().any() else column
    if dtype == pl.Datetime:
        return _dates_if_midnight(column.dt.replace_time_zone(None).cast(MOMENT))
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


def _dates_if_midnight(moments: pl.Series) -> pl.Series:
    has_times = (moments.to_physical() % 86_400_000_000).cast(pl.Boolean).any()
    return moments if has_times else moments.cast(pl.Date)


def _truth_number(cell: str) -> float | None:
    truth = TRUTH.get(cell.lower())
    return None if truth is None else float(truth)


def _sample(cells: pl.Series) -> list[str]:
    """Return some cells from all along a column, none of them a word for missing."""
    for _ in range(2):
        cells = cells.drop_nulls()
        spread = cells.gather_every(max(1, len(cells) // _SAMPLE)).to_list()
        sample = [cell for cell in spread if not is_missing(cell)]
        if 2 * len(sample) >= len(spread):
            break
        cells = cells.filter(~cells.str.to_lowercase().is_in(MISSING_WORDS))
    return sample


def _mostly(sample: list[str], test: Any) -> bool:
    return 2 * sum(bool(test(cell)) for cell in sample) >= len(sample) > 0


def _are_gaps(cells: pl.Series) -> bool:
    if len(cells) > _SAMPLE:
        cells = cells.unique()
    return len(cells) <= _SAMPLE and all(
        not (word := tidy_cell(cell)) or is_missing(word) for cell in cells.to_list()
    )


def _are_codes(cells: pl.Series, numbers: pl.Series) -> bool:
    """Tell whether whole numbers have leading zeros, or more digits than an integer holds."""
    if numbers.dtype == pl.Int64:
        return bool((cells.str.starts_with("0") & (numbers != 0)).any())
    largest: Any = numbers.max()
    return bool(largest and largest >= 2**63 and not cells.str.contains("[.eE]").any())


def _could_be_thousands(cells: pl.Series, numbers: pl.Series) -> bool:
    pattern = r"^[-+]?(?:[0-9]+|[1-9][0-9]{0,2}\.[0-9]{3})$"
    return all(
        (part.str.contains(pattern) | values.is_null()).all()
        for part, values in ((cells.head(_SAMPLE), numbers.head(_SAMPLE)), (cells, numbers))
    )


def _are_slips(strays: pl.Series, values: pl.Series) -> bool:
    """Tell whether the odd cells are a few slips, and not levels such as "5+" or codes like V57."""
    if len(strays) > max(1, _MOST_STRAYS * (len(strays) + values.count())) or values.count() < 4:
        return False
    if values.dtype.is_temporal():
        return True
    distinct = strays.unique()
    if len(distinct) < len(strays) and values.drop_nulls().n_unique() <= _FEW_LEVELS:
        return False
    return distinct.str.contains(_CODE).sum() < 3
