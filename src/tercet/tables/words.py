"""Text as people type it: stray spaces and quotes, and the words for missing, true and false."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from tercet.core.errors import DataError, suggestion

# These mean "missing" among numbers and dates. Among categories they are levels like any other.
MISSING_WORDS = frozenset(
    {"na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "none", "nil", "\\n"}
    | {"?", "??", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "(blank)"}
    | {"missing", "unknown", "not available", "not applicable", "n/d", "n.d.", "k.a.", "tbd"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "#nv"}
    | {"inf", "-inf", "+inf", "infinity", "-infinity", "+infinity", "∞", "-∞"}
)
TRUTH = {
    **dict.fromkeys(("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "ja", "oui"), True),
    **dict.fromkeys(("false", "f", "no", "n", "falsch", "faux", "falso", "nein", "non"), False),
}
_FEW, _LEAST_LEVEL_SHARE = 100, 0.05
_NO_BREAK = "\N{NO-BREAK SPACE}"
_PADDING = _NO_BREAK + " \t\r\n\0\N{ZERO WIDTH SPACE}\N{IDEOGRAPHIC SPACE}\ufeff"
_QUOTED = r"""^(?:'([^']*)'|=?"([^"]*)")$"""  # ="007" is how exports keep Excel from making it 7


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_WORDS


def with_rare_gaps(cells: pl.Series) -> pl.Series:
    """Make gaps of the words for missing, where too few cells have them to be a level.

    >>> with_rare_gaps(pl.Series(["a"] * 30 + ["NA"])).null_count()
    1
    """
    if cells.dtype != pl.String:
        return cells
    is_gap = cells.is_in(list(filter(is_missing, cells.drop_nulls().unique()))).fill_null(False)
    return cells.set(is_gap, None) if 0 < is_gap.sum() < _LEAST_LEVEL_SHARE * len(cells) else cells


def is_repetitive(cells: pl.Series) -> bool:
    """Tell whether a column is best handled by way of its distinct values."""
    return (
        len(cells) > 2 * _FEW and cells.head(10 * _FEW).n_unique() < min(len(cells), 10 * _FEW) / 2
    )


def tidy(cells: pl.Series, distinct: pl.Series | None = None) -> pl.Series:
    """Do to a column what `tidy_cell` does to a cell, and make "" missing.

    `distinct` is `cells.unique()`, or `cells` itself, if the caller has already chosen.
    """
    if distinct is None:
        distinct = cells.unique() if is_repetitive(cells) else cells
    if len(distinct) <= 4 * _FEW:
        found = set(distinct.to_list()) - {None}
        changes = {old: new or None for old in found if (new := tidy_cell(old)) != old or not new}
        return cells.replace(changes) if changes else cells
    tidied = distinct.str.strip_chars(_PADDING)
    if tidied.str.len_bytes().sum() != tidied.str.len_chars().sum():
        tidied = tidied.str.normalize("NFC").str.replace_all(_NO_BREAK, " ", literal=True)
    if (tidied.str.ends_with("'") | tidied.str.ends_with('"')).any():
        tidied = tidied.str.replace(_QUOTED, "${1}${2}").str.strip_chars(_PADDING)
    if tidied.str.len_bytes().min() == 0:
        tidied = tidied.replace("", None)
    if tidied.equals(distinct):
        return cells
    return tidied if distinct is cells else cells.replace(distinct, tidied)


def tidy_cell(cell: str | None) -> str:
    """Take spaces and quotes from around a cell, and compose its accents.

    >>> tidy_cell(" 'New York' "), tidy_cell("'tis Bob's'"), tidy_cell(None)
    ('New York', "'tis Bob's'", '')
    """
    cell = (cell or "").strip(_PADDING)
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace(_NO_BREAK, " ")
    if cell.endswith(("'", '"')) and (quoted := re.match(_QUOTED, cell)):
        return "".join(quoted.groups("")).strip(_PADDING)
    return cell


def by_distinct(cells: pl.Series, convert: Callable[[Any], Any], dtype: Any) -> pl.Series:
    """Apply a Python function to a column, once for each distinct value that is not missing."""
    distinct = cells.drop_nulls().unique()
    converted = pl.Series([convert(value) for value in distinct.to_list()], dtype=dtype)
    return cells.replace_strict(distinct, converted, default=None, return_dtype=dtype)


def folded(name: str) -> str:
    """Spell a name without regard to case, spacing and the way that accents are stored.

    >>> folded(" Lot_Area ") == folded("LotArea")
    True
    """
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_column(name: str, names: Iterable[str]) -> str:
    """Return the column that a user means by a name: itself, or the only one that folds alike."""
    names = list(names)
    alike = [name] if name in names else [n for n in names if folded(n) == folded(str(name))]
    if len(alike) != 1:
        raise DataError(f"There is no column {name!r}. {suggestion(str(name), names)}")
    return alike[0]
