"""Notes whose counts add up when a table is read in batches."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Self

from tercet.core.errors import counted


class Tally(str):
    """A note that `wording` writes from an amount. Notes on one `topic` add their amounts."""

    topic: Hashable
    amount: Any
    wording: Callable[[Any], str]

    def __new__(cls, topic: Hashable, amount: Any, wording: Callable[[Any], str]) -> Self:
        note = super().__new__(cls, wording(amount))
        note.topic, note.amount, note.wording = topic, amount, wording
        return note

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def tally(count: int, noun: str | tuple[str, str], form: str, **parts: Any) -> Tally:
    """Fill in a form's {count} and other parts. Of those, only {name} sets two notes apart."""
    nouns = (noun,) if isinstance(noun, str) else noun
    return Tally(
        (form, nouns, parts.get("name")),
        count,
        lambda total: form.format(count=counted(total, *nouns), **parts),
    )


def merged(notes: Iterable[str]) -> list[str]:
    """Keep the first note on each topic, with the sum of the amounts.

    >>> merged([tally(1, "row", "Lost {count}."), "Hm.", tally(2, "row", "Lost {count}."), "Hm."])
    ['Lost 3 rows.', 'Hm.']
    """
    found: dict[Hashable, str] = {}
    for note in notes:
        topic = note.topic if isinstance(note, Tally) else note
        if isinstance(first := found.get(topic), Tally) and isinstance(note, Tally):
            note = Tally(topic, first.amount + note.amount, first.wording)
        found[topic] = note
    return list(found.values())
