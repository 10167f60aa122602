"""Text as people type it: stray spaces and quotes, and the words for missing, true and false."""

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
_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{ZERO WIDTH SPACE}\N{IDEOGRAPHIC SPACE}\ufeff"
_QUOTED = r"""^(?:'([^']*)'|=?"([^"]*)")$"""  # ="007" is how exports keep Excel from making it 7


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING_WORDS


def tidy(cells: pl.Series) -> pl.Series:
    """Take spaces and quotes from around each cell, compose its accents, and make "" missing."""
    cell, quoted = pl.first().str.strip_chars(_PADDING), pl.first().str.ends_with
    cells = cells.to_frame().select(cell).to_series()
    lengths = cells.str.len_bytes()
    if lengths.sum() != cells.str.len_chars().sum():
        cells = cells.str.normalize("NFC")
    if cells.to_frame().select((quoted("'") | quoted('"')).any()).item():
        cells = cells.str.replace(_QUOTED, "${1}${2}").str.strip_chars(_PADDING)
        lengths = cells.str.len_bytes()
    return cells.replace("", None) if lengths.min() == 0 else cells


def tidy_cell(cell: str | None) -> str:
    """Do to one cell what `tidy` does to a column. An empty cell is ""."""
    cell = unicodedata.normalize("NFC", (cell or "").strip(_PADDING))
    for start, end in (("'", "'"), ('"', '"'), ('="', '"')):
        inside = cell[len(start) : -1]
        if len(cell) > len(start) and cell.startswith(start) and cell[-1] == end not in inside:
            return inside.strip(_PADDING)
    return cell


def by_distinct(cells: pl.Series, convert: Callable[[Any], Any], dtype: Any) -> pl.Series:
    """Apply a Python function to a column, once for each distinct value that is not missing."""
    distinct = cells.drop_nulls().unique()
    converted = pl.Series([convert(value) for value in distinct.to_list()], dtype=dtype)
    return cells.replace_strict(distinct, converted, default=None, return_dtype=dtype)


def folded(name: str) -> str:
    """Spell a name without regard to case, spacing and the way that accents are stored.

    >>> folded(" Lot_Area ") == folded("LOT  AREA")
    True
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def find_column(name: str, names: Iterable[str]) -> str:
    """Return the column that a user means by a name: itself, or the only one that folds alike."""
    names = list(names)
    alike = [name] if name in names else [n for n in names if folded(n) == folded(str(name))]
    if len(alike) != 1:
        raise DataError(f"There is no column {name!r}. {suggestion(str(name), names)}")
    return alike[0]
