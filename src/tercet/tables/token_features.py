"""The features of each token of some sequences, as one sparse matrix."""

import functools
import itertools
import numbers
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.errors import DataError
from tercet.representations.graphical.factors import starts_of
from tercet.representations.sparse_rows import SparseRows

_RUNS = re.compile(r"(.)\1+")


def word_features(words: Sequence[str]) -> list[list[str]]:
    """Describe each word of a sentence by itself, its affixes, its shape and its neighbours.

    >>> word_features(["Go"])[0][:6]
    ['bias', 'word=go', 'shape=Xx', 'prefix=g', 'suffix=o', 'last shape=^']
    """
    lowered, shapes = ["^", *map(str.lower, words), "$"], ["^", *map(_shape, words), "$"]
    features = []
    for at in range(1, len(words) + 1):
        word, before, after = lowered[at], lowered[at - 1], lowered[at + 1]
        own = ["bias", "word=" + word, "shape=" + shapes[at]]
        own += ["prefix=" + word[:size] for size in range(1, min(len(word), 4))]
        own += ["suffix=" + word[-size:] for size in range(1, min(len(word), 5))]
        own += ["last shape=" + shapes[at - 1], "last word=" + before, "last suffix=" + before[-2:]]
        own += ["next shape=" + shapes[at + 1], "next word=" + after, "next suffix=" + after[-2:]]
        features.append(own)
    return features


def _shape(word: str) -> str:
    if word.isalpha() and word.islower():
        return "x"
    marks = (
        "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
    )
    return _RUNS.sub(r"\1", "".join(marks))


class Tokens(NamedTuple):
    """Each token's features by name, with all tokens and all sequences laid end to end."""

    names: list[str]
    values: Vector
    counts: Indices  # by token
    lengths: Indices  # by sequence

    def learned_matrix(self) -> tuple[tuple[str, ...], SparseRows]:
        """Return the features in order of appearance, and the matrix that has them as columns."""
        columns: dict[str, int] = defaultdict(itertools.count().__next__)
        found = np.fromiter(map(columns.__getitem__, self.names), np.int64, len(self.names))
        return tuple(columns), SparseRows(len(columns), starts_of(self.counts), found, self.values)


def tokens_of(sequences: Iterable[Any]) -> Tokens:
    """Read tokens that are words, lists of features' names, dicts, or rows of numbers."""
    listed = list(map(_as_tokens, sequences))
    tokens = list(itertools.chain.from_iterable(listed))
    lengths = np.fromiter(map(len, listed), np.int64, len(listed))
    if set(map(type, tokens)) == {list}:  # lists of names need no loop in Python
        names: list[Any] = functools.reduce(operator.iadd, tokens, [])
        if set(map(type, names)) == {str}:
            sizes = np.fromiter(map(len, tokens), np.int64, len(tokens))
            return Tokens(names, np.ones(len(names)), sizes, lengths)
    names, valued, counts = [], dict[int, float](), list[int]()
    for token in tokens:
        before = len(names)
        if type(token) is list and token and type(token[0]) is str:
            names += token
        else:
            _add(token, "", names, valued)
        counts.append(len(names) - before)
    if set(map(type, names)) - {str}:
        raise DataError("A token's list of features must hold only text. Use a dict for numbers.")
    values = np.ones(len(names))
    values[list(valued)] = list(valued.values())
    if (wrong := np.flatnonzero(~np.isfinite(values))).size:
        raise DataError(f"The feature {names[wrong[0]]!r} has the value {values[wrong[0]]}.")
    return Tokens(names, values, np.array(counts, np.int64), lengths)


def _as_tokens(sequence: Any) -> list[Any]:
    if type(sequence) is not list:
        if isinstance(sequence, str | Mapping) or not isinstance(sequence, Iterable):
            raise DataError("X must be a list of sequences, and each of those a list of tokens.")
        sequence = list(sequence)
    are_words = all(map(isinstance, sequence, itertools.repeat(str)))
    return word_features(sequence) if are_words else sequence


def _add(token: Any, prefix: str, names: list[str], valued: dict[int, float]) -> None:
    """Text is a feature of its own, key=text. A number is its key's value. None is no feature."""
    if type(token) is dict or isinstance(token, Mapping):
        pairs: Iterable[tuple[Any, Any]] = token.items()
    elif isinstance(token, str) or not isinstance(token, Iterable):
        raise DataError(
            f"A token must be a word, a dict, a list of features or a row of numbers: {token!r}."
        )
    else:
        items = sorted(token) if isinstance(token, set | frozenset) else token
        pairs = (
            (item, 1) if isinstance(item, str) else (f"x{at}", item)
            for at, item in enumerate(items)
        )
    for key, value in pairs:
        if isinstance(value, str):
            names.append(f"{prefix}{key}={value}")
        elif isinstance(value, int | float | np.bool_ | numbers.Real):
            if value != 1 and value:
                valued[len(names)] = float(value)
            if value:
                names.append(f"{prefix}{key}")
        elif value is not None:
            _add(value, f"{prefix}{key}=", names, valued)
