"""The totals and footnotes below a table."""

import re
from typing import NamedTuple

import polars as pl

from tercet.core.errors import counted, listing
from tercet.tables.grid_rows import Row, is_word, n_filled, tidy_rows
from tercet.tables.numbers import number_in, numbers_in
from tercet.tables.words import is_missing, tidy

_BOTTOM_ROWS = 12
_TOTAL = re.compile(
    r"(?:grand |sub-?|overall )?(?:totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*|average"
    r"|mean|итого|всего|合計|合计|总计|합계)(?:\W.{0,20})?",
    re.IGNORECASE,
)
_FOOTNOTE = re.compile(
    r"```|[*#©]|\(?\d+ (?:rows?|records?)|(?:sources?|notes?)\W|(?:generated|exported|printed) ",
    re.IGNORECASE,
)


class Sampled(NamedTuple):
    """The first `n_kept` rows at hand stand for the `n_rows` of earlier batches."""

    n_kept: int
    n_rows: int


def start_of_footer(
    body: pl.DataFrame, valued: list[bool], sampled: Sampled, notes: list[str]
) -> int:
    """Find where totals and footnotes begin."""
    end = body.height
    dropped: list[str] = []
    for at in reversed(range(max(body.height - _BOTTOM_ROWS, sampled.n_kept, 1), body.height)):
        row = tidy_rows(body[at])[0]
        if not any(row):
            continue
        if not (_is_footnote(row, valued) or _is_total(row, body[:at], valued, sampled)):
            break
        end = at
        dropped.insert(0, next(filter(None, row)))
    if dropped:
        count = counted(len(dropped), "row")
        notes.append(f"Left out {count} of totals or remarks at the end: {listing(dropped, 3)}.")
    return end


def _is_footnote(row: Row, valued: list[bool]) -> bool:
    if len(row) < 2 or not row[0] or n_filled(row) > 1 or is_missing(row[0]):
        return False
    return bool(_FOOTNOTE.match(row[0])) or (valued[0] and " " in row[0] and is_word(row[0]))


def _is_total(row: Row, above: pl.DataFrame, valued: list[bool], sampled: Sampled) -> bool:
    """A row of totals has such a label and gaps where the text was, or else it adds up."""
    words = [at for at, cell in enumerate(row) if is_word(cell)]
    if len(words) > 1 or len(row) < 2 or above.height < 2:
        return False
    numbers = (at for at, cell in enumerate(row) if number_in(cell))
    if not words:
        enough = above.height >= 4 and ("" in row or above.height >= 10) and n_filled(row) > 1
        sums = (_adds_up(cell, above[:, at], sampled) for at, cell in enumerate(row) if cell)
        return enough and _stands_out(row, above) and all(sums)
    label = row[words[0]]
    if not _TOTAL.fullmatch(label) or (above[:, words[0]] == label).any():
        return False
    has_gaps = any(not cell and not values for cell, values in zip(row, valued, strict=True))
    is_out_of_place = valued[words[0]] or (has_gaps and row[0] == label)
    return is_out_of_place or any(_adds_up(row[at], above[:, at], sampled) for at in numbers)


def _stands_out(row: Row, above: pl.DataFrame) -> bool:
    """Tell whether a row is large enough to be a sum, which is quicker than adding up."""
    for column in zip(row, *tidy_rows(above[:20, :8]), strict=False):
        numbers = filter(None, map(number_in, column))
        sizes = [abs(found.with_point or found.with_comma or 0) for found in numbers]
        if column[0] and (not sizes or sizes[0] < max(sizes)):
            return False
    return True


def _adds_up(cell: str, above: pl.Series, sampled: Sampled) -> bool:
    """Where most rows are no longer at hand, a sum need only be of the size that the rest imply."""
    if not (written := number_in(cell)):
        return False
    readings, _ = numbers_in(tidy(above))
    n_kept, n_lost = sampled.n_kept, sampled.n_rows - sampled.n_kept
    slack = max(1e-4, n_lost / (n_lost + len(above)) / 2)

    def sum_of(column: pl.Series) -> float:
        return float(column.sum()) + n_lost * float(column[:n_kept].sum()) / max(n_kept, 1)

    return any(
        total and (column != 0).sum() > 1 and abs(sum_of(column) - total) <= slack * abs(total)
        for total, column in zip(written, (readings.first, readings.second), strict=False)
        if isinstance(total, float)
    )
