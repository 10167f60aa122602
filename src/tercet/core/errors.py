"""The errors and warnings that a user can cause and mend."""

import difflib
from collections.abc import Iterable


class TercetError(ValueError):
    """A fault in the user's input. The message says what is wrong and what to do."""


class ParameterError(TercetError):
    """An option or a constructor argument that cannot work."""


class DataError(TercetError):
    """A table, an array or a target that cannot be read or learned from."""


class ModelFileError(TercetError):
    """A model that cannot be saved, or a file that cannot be loaded."""


class ClusterError(TercetError):
    """A cluster that cannot be reached, trusted or kept running."""


def suggestion(name: str, known: Iterable[str], most: int = 12) -> str:
    """Return a sentence that names the nearest known name, or else lists the choices."""
    by_folded = {choice.casefold(): choice for choice in known}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"The choices are {listing(by_folded.values(), most)}."


def listing(values: Iterable[object], most: int = 5) -> str:
    """Quote the first few values and count the rest.

    >>> listing("abcd", most=2)
    "'a', 'b' and 2 more"
    """
    quoted = [text if len(text := repr(value)) <= 60 else f"{text[:57]}..." for value in values]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
