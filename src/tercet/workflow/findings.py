"""What the checks found, and every decision that was taken for the user."""

import shlex
from dataclasses import dataclass, field
from typing import Literal

# A "question" is a matter that only the user can settle, and that the score depends on.
Level = Literal["question", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    kind: str
    level: Level
    message: str
    columns: tuple[str, ...] = ()
    scores: dict[str, float] = field(default_factory=dict)


def option(name: str, value: object) -> str:
    """Write an option as it would be typed.

    >>> option("--keep", "Total price")
    "--keep 'Total price'"
    """
    return f"{name} {shlex.quote(str(value))}"
