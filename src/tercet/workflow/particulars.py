"""The columns that are particular to a row or a person: identifiers and free text."""

from collections.abc import Collection, Mapping

import polars as pl

from tercet.tables.frames import text_columns
from tercet.tables.words import find_column
from tercet.workflow.row_checks import is_named_like_identifier, name_parts, useless_columns

IDENTIFIER, FREE_TEXT = "identifier", "free text"

_PERSONAL_WORDS = {"name", "surname", "firstname", "lastname", "username", "email", "mail", "phone"}
_PERSONAL_WORDS |= {"mobile", "address", "street", "ssn", "passport", "iban", "account", "card"}
_PERSONAL_WORDS |= {"user", "customer", "client", "patient", "member", "employee", "ip"}
_CONTACT = r"\S@\S+\.\w|://|^\+?(?:[0-9][-. ()]{0,2}){9,}$"
_FEW_VALUES = 50
_MOST_LEVELS = 1000


def particular_columns(
    frame: pl.DataFrame, types: Mapping[str, str], keep: Collection[str] = ()
) -> dict[str, str]:
    """Map each such column to IDENTIFIER or FREE_TEXT. In doubt, a column is one of them."""
    told = {find_column(name, frame.columns): kind for name, kind in types.items()}
    texts = {*text_columns(frame), *(name for name, kind in told.items() if kind == "text")}
    numbering, found = set(useless_columns(frame, [])), {}
    for cells in frame:
        known = cells.drop_nulls()
        if cells.name in keep or known.is_empty():
            continue
        if cells.name in texts or _reads_as_prose(known):
            found[cells.name] = FREE_TEXT
        elif (cells.name in numbering and known.n_unique() > 1) or _identifies(known):
            found[cells.name] = IDENTIFIER
    return found


def _reads_as_prose(known: pl.Series) -> bool:
    """Remarks are long and often said once, even in a column that is mostly empty."""
    if known.dtype != pl.String:
        return False
    is_long = known.unique().str.count_matches(r"\S+").to_numpy().mean() >= 4
    return bool(is_long and known.is_unique().sum() >= known.n_unique() / 4)


def _identifies(known: pl.Series) -> bool:
    n_distinct, name = known.n_unique(), known.name
    is_varied = n_distinct > min(_FEW_VALUES, max(len(known) / 4, 2))
    is_named = is_named_like_identifier(name) or bool(_PERSONAL_WORDS & set(name_parts(name)[-1:]))
    if known.dtype == pl.String:
        is_scattered = n_distinct > min(_MOST_LEVELS, max(len(known) / 2, 5))
        return is_scattered or (is_named and is_varied) or bool(known.str.contains(_CONTACT).any())
    if not known.dtype.is_numeric() or (known != known.round()).any():
        return False
    # Numbers of accounts and telephones have many digits, and all as many.
    low, high = (len(str(int(end))) for end in (known.abs().min(), known.abs().max()))  # type: ignore[arg-type]
    return is_varied and (is_named or low == high >= 9)
