"""The checks that need no labels, and so may see every row: constants, identifiers, duplicates."""

import re

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices
from tercet.core.errors import counted, listing
from tercet.core.random import GOLDEN
from tercet.workflow.findings import Finding

# In fewer rows than this, all values may well differ by chance.
_LEAST_IDENTIFIED_ROWS = 20
_NAME_PARTS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IDENTIFIER_WORDS = {"id", "uid", "uuid", "guid", "key", "nbr", "idx", "rowid", "unnamed"}


def name_parts(name: str) -> list[str]:
    """Split a column's name into lower-case words.

    >>> name_parts("customerID"), name_parts("patient_nbr")
    (['customer', 'id'], ['patient', 'nbr'])
    """
    return [part.lower() for part in _NAME_PARTS.findall(name)]


def is_named_like_identifier(name: str) -> bool:
    parts = name_parts(name)
    return bool(_IDENTIFIER_WORDS & set(parts)) or parts[-1:] in (["no"], ["number"], ["index"])


def useless_columns(frame: pl.DataFrame, findings: list[Finding]) -> list[str]:
    """Name the columns with one value, and those that only number or name the rows."""
    n_distinct = dict(zip(frame.columns, frame.select(pl.all().n_unique()).row(0), strict=True))
    n_rows = frame.n_unique() if frame.width and len(frame) <= 100_000 else len(frame)
    n_rows = max(n_rows, len(frame) // 2)  # with few columns, rows are alike without being copies
    constants = [name for name, count in n_distinct.items() if count == 1]
    identifiers = [
        cells.name for cells in frame if _identifies(cells, n_distinct[cells.name], n_rows)
    ]
    if constants:
        message = f"Left out for having one value throughout: {listing(constants, 12)}."
        findings.append(Finding("constant", "note", message, tuple(constants)))
    if identifiers:
        message = (
            f"Left out for only identifying a row: {listing(identifiers, 12)}. "
            "--keep COLUMN keeps one."
        )
        findings.append(Finding("identifier", "warning", message, tuple(identifiers)))
    return constants + identifiers


def _identifies(cells: pl.Series, n_distinct: int, n_distinct_rows: int) -> bool:
    if n_distinct < max(0.98 * n_distinct_rows, 3) or cells.dtype.is_temporal():
        return False
    if cells.dtype.is_float() and not (cells == cells.round()).all():
        return False
    if is_named_like_identifier(cells.name):
        return True
    if n_distinct < _LEAST_IDENTIFIED_ROWS:
        return False
    if not cells.dtype.is_numeric():
        return True
    # A count of the rows: it rises with them, or is a shuffle of 1, 2, 3 and so on.
    numbers = cells.drop_nulls().cast(pl.Float64).to_numpy()
    is_dense = np.ptp(numbers) < 1.1 * len(numbers)
    return bool(is_dense and (numbers.min() in (0, 1) or len(numbers) >= 200))


def cell_codes(frame: pl.DataFrame) -> Array:
    """Return a matrix of integers, which are equal within a column where the cells are."""
    return frame.select(pl.all().hash()).to_numpy()


def row_hashes(cells: Array, generator: np.random.Generator | None = None) -> Array:
    """Hash each row of a matrix; with a generator, after shuffling each column by itself."""
    hashes = np.zeros(len(cells), np.uint64)
    for column in cells.T:
        bits = (
            column
            if column.dtype == np.uint64
            else np.where(np.isnan(column), np.nan, column + 0.0).view(np.uint64)
        )
        hashes = (hashes ^ (generator.permutation(bits) if generator else bits)) * GOLDEN
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _copies(hashes: Array) -> tuple[Indices, int]:
    """Number each row by its first copy. One that is very common is no accident, and will recur."""
    _, first, codes, counts = np.unique(hashes, True, True, True)
    is_common = counts[codes] > max(50, len(hashes) / 100)
    groups = np.where(is_common, np.arange(len(hashes)), first[codes])
    return groups, int(np.count_nonzero(groups != np.arange(len(hashes))))


def duplicate_groups(
    cells: Array, findings: list[Finding], is_text: bool = False
) -> Indices | None:
    """Return a group for each row, shared by its copies, if they are too many to be chance.

    Chance is what the same columns give once each is shuffled apart from the others. It is not
    what makes two free texts alike.
    """
    groups, n_copies = _copies(row_hashes(cells))
    if n_copies == 0:
        return None
    by_chance = _copies(row_hashes(cells, np.random.default_rng(0)))[1]
    if (n_copies <= 2 * by_chance and not is_text) or len(
        cells
    ) - n_copies <= _LEAST_IDENTIFIED_ROWS:
        return None
    message = (
        f"{counted(n_copies, 'row repeats', 'rows repeat')} the inputs of an earlier row "
        f"({n_copies / len(cells):.1%}). These duplicates stay on one side of every split, so the "
        "scores are for rows that the model has not seen."
    )
    findings.append(
        Finding("duplicates", "warning" if n_copies > len(cells) / 100 else "note", message)
    )
    return groups
