"""What the user says about a file, and what a model remembers of its training file."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tercet.core.errors import ParameterError, suggestion

KINDS = ("number", "category", "date", "text")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. None leaves a matter to be worked out from the file.

    `sheet` is a name, or a position from 1. `types` maps a column to one of `KINDS`.
    """

    sheet: str | int | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    types: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if len(separator.encode()) != 1 or separator in '"\r\n':
                raise ParameterError(
                    f"--separator takes one character, such as ';', or the word tab, "
                    f"not {self.separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise ParameterError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise ParameterError(
                    f"--encoding takes a name such as utf-8 or cp1252, not {self.encoding!r}."
                ) from None
        for name, kind in self.types.items():
            if kind not in KINDS:
                hint = suggestion(str(kind), KINDS)
                raise ParameterError(f"--type {name}={kind} names no kind of column. {hint}")


@dataclass(frozen=True)
class Spelling:
    """How the training file was written, which one row alone may not show."""

    header: bool = True
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    units: tuple[tuple[str, str], ...] = ()  # each column whose numbers had a unit, and the unit
    fractions: tuple[str, ...] = ()  # the columns within [-1, 1], where 12% can only mean 0.12
    booleans: tuple[str, ...] = ()
