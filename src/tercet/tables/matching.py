"""Lining a new table up with the training table: its columns, its levels and its units."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import polars as pl

from tercet.core.errors import DataError, counted, listing, suggestion
from tercet.tables.notes import tally
from tercet.tables.numbers import number_in
from tercet.tables.options import Spelling
from tercet.tables.words import TRUTH, folded, is_missing


def columns_by_name(
    found: Sequence[str], needed: Sequence[str], optional: Sequence[str]
) -> dict[str, str]:
    """Map each wanted name to the table's column of that name, or the only one spelt like it."""
    wanted, present = [*needed, *optional], set(found)
    sources = {name: name for name in wanted if name in present}
    spare = [name for name in found if name not in sources]
    alike = _unique_by(folded, spare)
    for key, name in _unique_by(folded, (name for name in wanted if name not in sources)).items():
        if key in alike:
            sources[name] = alike[key]
    if missing := [name for name in needed if name not in sources]:
        hint = suggestion(missing[0], set(spare) - set(sources.values()))
        raise DataError(
            f"It lacks {counted(len(missing), 'column')} that the model needs: {listing(missing)}. "
            + (hint if hint.startswith("Did") else f"Its columns are {listing(found, 8)}.")
        )
    return {name: sources[name] for name in wanted if name in sources}


def columns_by_position(
    found: Sequence[str], needed: Sequence[str], optional: Sequence[str], spelling: Spelling
) -> dict[str, str]:
    """Take the columns to be those of the training file, with or without the target."""
    trained = list(spelling.columns or needed)
    layouts = [
        trained,
        [name for name in trained if name not in optional[:1]],
        [name for name in trained if name not in optional],
    ]
    left_out = [name for name in trained if name not in set(needed)]
    if len(left_out) == 1 or not spelling.columns:
        layouts.append([name for name in trained if name not in left_out])
    for layout in layouts:
        if len(layout) == len(found) and set(needed) <= set(layout):
            sources = dict(zip(layout, found, strict=True))
            return {name: sources[name] for name in (*needed, *optional) if name in sources}
    raise DataError(
        f"It has {counted(len(found), 'column')} and no header that names them, and the training "
        f"file had {len(trained):,}. Give it the same columns, or a header with {listing(needed)}."
    )


def level_finder(levels: Sequence[str]) -> Callable[[str], str | None]:
    """Return a function that gives the one level that a new value can stand for, or None.

    >>> find = level_finder(["020", "Yes"])
    >>> find("20"), find("YES."), find("no")
    ('020', 'Yes', None)
    """
    tables = [(key, _unique_by(key, levels)) for key in (loosely, _as_number, _as_truth)]
    if len(tables[-1][1]) != len([level for level in levels if not is_missing(level)]):
        tables.pop()  # 1 means yes only where every level is a yes or a no
    return lambda cell: next(
        (known[key(cell)] for key, known in tables if key(cell) in known), None
    )


def as_trained(cells: pl.Series, levels: Sequence[str], notes: list[str]) -> pl.Series:
    """Respell each new value that can only be one of the levels, as "YES." or 7.0 can."""
    new = set(cells.drop_nulls().unique().to_list()).difference(levels)
    if not new or not levels:
        return cells
    find = level_finder(levels)
    renamed: dict[str, str | None] = {cell: found for cell in new if (found := find(cell))}
    gaps = dict.fromkeys(filter(is_missing, new - renamed.keys()))
    for changes in filter(None, (renamed, gaps)):
        count, first = int(cells.is_in(list(changes)).sum()), min(changes)
        how = "missing" if changes is gaps else "spelt in training"
        example = repr(first) if changes is gaps else f"{first!r} as {changes[first]!r}"
        form = f"In {{name!r}}, read {{count}} as {how} ({{example}})."
        notes.append(tally(count, "cell", form, name=cells.name, example=example))
    return cells.replace(renamed | gaps) if renamed or gaps else cells


def in_trained_unit(
    numbers: pl.Series, unit: str | None, spelling: Spelling, notes: list[str]
) -> pl.Series:
    if not stands_for_fraction(numbers.name, unit, spelling):
        return numbers
    notes.append(
        f"Divided the percentages in {numbers.name!r} by 100: training had fractions there."
    )
    return numbers / 100


def stands_for_fraction(name: str, unit: str | None, spelling: Spelling) -> bool:
    """Tell whether a number is a percentage where training had fractions. Refuse other units."""
    trained = dict(spelling.units).get(name)
    if unit and trained and unit.casefold() != trained.casefold():
        raise DataError(f"Column {name!r} is in {unit}, but was in {trained} in training.")
    return unit == "%" and not trained and name in spelling.fractions


def _unique_by(key: Callable[[str], Hashable], names: Iterable[str]) -> dict[Hashable, str]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return {k: group[0] for k, group in groups.items() if len(group) == 1 and k is not None}


def loosely(cell: str) -> str:
    return folded(cell).removesuffix(".").removesuffix(" 00:00:00")


def _as_number(cell: str) -> float | None:
    if cell.isdecimal() and len(cell) < 100:
        return int(cell)  # exactly, for codes longer than a float can hold
    if (written := number_in(cell)) is None or written.unit:
        return None
    return written.with_comma if written.with_point is None else written.with_point


def _as_truth(cell: str) -> bool | None:
    return {"0": False, "1": True}.get(cell, TRUTH.get(cell.lower()))
