"""Rare levels that can only be slips of a common one."""

from collections.abc import Sequence

import numpy as np

from tercet.core.arrays import Vector

_TIMES_AS_COMMON = 20
_MOST_SLIPS = 3
_LEAST_LETTERS = 5


def respellings(levels: Sequence[str], codes: Vector) -> dict[int, int]:
    """Map a level to a far commoner one that differs only in case, or by one slip in a long word.

    A slip is a letter left out or doubled, or two in the wrong order. A changed letter is none,
    since Iceland is no slip for Ireland.

    >>> respellings(["Private", "private", "Privte", "Primate"], np.array([0.0] * 60 + [1, 2, 3]))
    {1: 0, 2: 0}
    """
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(levels))
    meant: dict[str, set[int]] = {}
    for code in np.flatnonzero(counts >= _TIMES_AS_COMMON).tolist():
        for spelling in (_plain(levels[code]), *_slips(_plain(levels[code]))):
            meant.setdefault(spelling, set()).add(code)
    found = {}
    for code, level in enumerate(levels):
        if len(others := meant.get(_plain(level), set()) - {code}) == 1:
            other = min(others)
            is_same = _plain(levels[other]) == _plain(level) and len(level) > 2
            is_rare = counts[code] * _TIMES_AS_COMMON <= counts[other]
            is_slip = _plain(levels[other]) != _plain(level) and counts[code] <= _MOST_SLIPS
            if is_rare and (is_same or is_slip):
                found[code] = other
    return found


def _plain(level: str) -> str:
    return " ".join(level.casefold().split())


def _slips(text: str) -> list[str]:
    """Leave each word's first and last letters alone: there a letter more makes another word."""
    found, start = [], 0
    for word in "".join(c if c.isalpha() else " " for c in text[:200]).split(" "):
        for at in range(start + 1, start + len(word) - 1) if len(word) >= _LEAST_LETTERS else ():
            head, letter, tail = text[:at], text[at], text[at + 1 :]
            found += [head + tail, head + 2 * letter + tail, head + tail[0] + letter + tail[1:]]
        start += len(word) + 1
    return found
