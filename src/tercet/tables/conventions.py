"""Typing a whole table, whose columns share a decimal mark and an order of day and month."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from tercet.core.errors import DataError, counted, listing
from tercet.core.pool import parallel_map
from tercet.tables.column_types import Draft, Earlier
from tercet.tables.dates import dates_if_midnight
from tercet.tables.notes import Tally, tally
from tercet.tables.numbers import numbers_in
from tercet.tables.options import ReadOptions, Spelling

# The first use of threads costs an import, which only a large table repays.
_CELLS_WORTH_THREADS = 2_000_000


class Typed(NamedTuple):
    frame: pl.DataFrame
    decimal: str | None
    day_first: bool | None
    units: dict[str, str]


def typed_table(
    original: pl.DataFrame,
    kinds: Mapping[str, str],
    options: ReadOptions,
    separator: str | None,
    notes: list[str],
    trained: Spelling | None = None,
    earlier: Earlier | None = None,
) -> Typed:
    """Type each column as `kinds` says, or else by its cells.

    A doubt is settled by the option, else by the column's other cells, else by the other columns,
    else by the `earlier` batches, else by the training file, if this is a table to predict on.
    """
    before = earlier or Earlier()
    drafts = parallel_map(
        lambda column: Draft(column, kinds.get(column.name), trained, before),
        original.get_columns(),
        float("inf") if original.height * original.width > _CELLS_WORTH_THREADS else 0,
    )
    notes += [note for draft in drafts for note in draft.notes]
    same_dialect = trained and separator in (None, trained.separator)
    remembered = before.decimal or (trained.decimal if trained and same_dialect else None)
    decimal = _settle_numbers(drafts, options.decimal, separator, remembered)
    if decimal == "," and not options.decimal and not trained:
        notes.append("Read numbers with a decimal comma (--decimal).")
    order = trained.day_first if trained and before.day_first is None else before.day_first
    day_first = _settle_dates(drafts, options.day_first, order, notes)
    notes += _summary(drafts)
    frame = pl.DataFrame({draft.name: draft.values for draft in drafts})
    typed = Typed(frame, decimal, day_first, {d.name: d.unit for d in drafts if d.unit})
    if earlier is not None:
        _add_batch(earlier, typed, drafts)
    return typed


def _add_batch(earlier: Earlier, typed: Typed, drafts: list[Draft]) -> None:
    """Remember what a batch shows, and refuse it if that means that earlier ones were misread."""
    rows = f"From row {earlier.n_rows + 1:,} on"
    for matter, part, what, advice in (
        ("decimal", "numbers", "decimal mark", "--decimal . or --decimal ,"),
        ("day_first", "dates", "order of day and month", "--day-first or --month-first."),
    ):
        if (shown := getattr(typed, matter)) is None:
            continue
        if matter in earlier.relied_on and shown != getattr(earlier, matter):
            raise DataError(
                f"{rows}, the {part} show another {what} than the earlier rows were read with. "
                f"Give {advice}"
            )
        setattr(earlier, matter, shown)
        readings = filter(None, (getattr(draft, part) for draft in drafts))
        if any(each.doubtful_row() is not None for each in readings):
            earlier.relied_on.add(matter)
    for name, unit in typed.units.items():
        if (first := earlier.units.setdefault(name, unit)) != unit:
            raise DataError(f"{rows}, {name!r} is in {unit} and not {first}. Write it all in one.")
    earlier.surplus.update({draft.name: draft.values.count() - draft.n_strays for draft in drafts})
    earlier.n_rows += typed.frame.height


def _settle_numbers(
    drafts: list[Draft], given: str | None, separator: str | None, remembered: str | None
) -> str | None:
    """Choose each column's reading, and return the table's decimal mark if anything shows it."""
    proven = {draft.name: "," for draft in drafts if draft.plain and draft.plain.mark == ","}
    for draft in drafts:
        if draft.numbers and (votes := draft.numbers.votes())[0] != votes[1]:
            proven[draft.name] = "." if votes[0] > votes[1] else ","
    points_may_group = separator == ";" or "," in (given, remembered, *proven.values())
    has_tabs = separator in ("\t", "|")  # which, unlike the others, say nothing of the mark
    for draft in drafts:
        if draft.plain and draft.plain.mark == ".":
            is_open = (points_may_group or has_tabs) and draft.plain.could_be_thousands()
            if is_open and (points_may_group or _look_grouped(draft.plain.cells)):
                draft.values, draft.numbers = draft.plain.cells, numbers_in(draft.plain.cells)[0]
            else:
                proven[draft.name] = "."
    marks = set(proven.values())
    decimal = given or (marks.pop() if len(marks) == 1 else remembered)
    for draft in drafts:
        if not draft.numbers:
            continue
        cells, mark = draft.values, given or proven.get(draft.name) or decimal
        if mark is None and (row := draft.numbers.doubtful_row()) is not None:
            decimal = mark = _likely_mark(draft, row, separator)
        draft.values = numbers = draft.numbers.settled(mark != ",")
        is_whole = numbers.count() and ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
        if is_whole and not cells.str.contains(f"[{mark or '.'}][0-9]").any():
            draft.values = numbers.cast(pl.Int64)
    return decimal


def _likely_mark(draft: Draft, row: int, separator: str | None) -> str:
    """Decide about 1,234 where no cell of the file proves either reading."""
    cells, cell, unit = draft.values, draft.values[row], draft.unit
    if separator == "," or unit in ("$", "£"):
        return "."
    if _look_grouped(cells):
        return "." if "," in cell else ","
    if "," not in cell and separator != ";":
        return "."
    raise DataError(
        f"In column {cells.name!r}, {cell!r} (row {draft.first_row + row:,}) could have decimals "
        f"or thousands. Give the decimal mark: --decimal . or --decimal ,"
    )


def _look_grouped(cells: pl.Series) -> bool:
    """A program that keeps the last zero of the decimal 1,200 would not write a bare 950."""
    is_bare, ends_in_zero = r"^\D*[1-9][0-9]{0,2}\D*$", r"[.,][0-9]{2}0"
    return cells.str.contains(is_bare).any() and cells.str.contains(ends_in_zero).any()


def _settle_dates(
    drafts: list[Draft], given: bool | None, remembered: bool | None, notes: list[str]
) -> bool | None:
    """Choose the day order likewise. Here there is no likelier one to fall back on."""
    dated = [(draft, draft.dates, *draft.dates.votes()) for draft in drafts if draft.dates]
    shown = {days > months for _, _, days, months in dated if days or months}
    shared = given if given is not None else remembered if not shown else None
    if shared is None and len(shown) == 1:
        shared = shown.pop()
    for draft, readings, days, months in dated:
        day_first, row = shared, readings.doubtful_row()
        if given is None and (days or months):
            day_first = None if days and months else bool(days)
        if day_first is None and row is not None:
            cause = "dates in both orders" if days else "no day past 12"
            raise DataError(
                f"Column {draft.name!r} has {cause}, so {draft.values[row]!r} (row "
                f"{draft.first_row + row:,}) could have the day or the month first. "
                f"Give --day-first or --month-first."
            )
        if day_first is not None and (against := months if day_first else days):
            form = "In {name!r}, read {count} the other way round, as only that fits."
            notes.append(tally(against, "date", form, name=draft.name))
        draft.values = dates_if_midnight(readings.settled(day_first is not False))
    return shared


def _summary(drafts: list[Draft]) -> list[str]:
    notes = []
    if codes := [draft.name for draft in drafts if draft.holds_codes]:
        notes.append(
            f"Kept {listing(codes)} as codes, for their leading zeros or their length "
            f"(--type COLUMN=number)."
        )
    if units := [f"{draft.unit} in {draft.name!r}" for draft in drafts if draft.unit]:
        notes.append(f"Took the unit off the numbers: {_some(units)}.")
    gaps = Counter(
        {
            (draft.name, word): count
            for draft in drafts
            if draft.gaps is not None and len(draft.gaps)
            for word, count in draft.gaps.alias("word").value_counts().rows()
        }
    )
    return [*notes, Tally("gaps", gaps, _gaps_note)] if gaps else notes


def _gaps_note(gaps: Counter[tuple[str, str]]) -> str:
    by_column = Counter[str]()
    for (name, _), count in gaps.items():
        by_column[name] += count
    places = [f"{count:,} in {name!r}" for name, count in by_column.items()]
    where = f": {_some(places)}" if len(by_column) > 1 else f" of {min(by_column)!r}"
    words = listing(sorted({word for _, word in gaps}))
    return f"Read {words} as missing in {counted(gaps.total(), 'cell')}{where}."


def _some(phrases: list[str], most: int = 8) -> str:
    rest = f" and {counted(len(phrases) - most, 'more column')}" if len(phrases) > most else ""
    return ", ".join(phrases[:most]) + rest
