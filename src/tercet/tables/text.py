"""Free text as sets of terms: words, pairs of words, and runs of 2 to 4 characters.

A term is known by its hash, so a model holds none of the text that it learned from.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.random import GOLDEN

HASH_BITS = 20
MOST_TERMS = 50_000
_TERMS_PER_CHARACTER = 5
_BATCH_CHARACTERS = 2**20
_SPACE, _ZERO, _NINE, _FIRST_LETTER, _LAST_LETTER = map(ord, " 09az")


class Documents(NamedTuple):
    """Document d holds `terms[starts[d] : starts[d + 1]]`: positions in its column's vocabulary.

    Under a text model, `vectors[d]` is its embedding.
    """

    starts: Indices
    terms: Array  # int32
    vectors: Array = np.zeros((0, 0), np.float32)

    def __add__(self, other: "Documents") -> "Documents":  # type: ignore[override]
        starts = np.concatenate([self.starts, other.starts[1:] + len(self.terms)])
        both = self.vectors, other.vectors
        vectors = np.concatenate([each for each in both if len(each)] or both)
        return Documents(starts, np.concatenate([self.terms, other.terms]), vectors)

    @property
    def n_documents(self) -> int:
        return len(self.starts) - 1


NO_DOCUMENTS = Documents(np.zeros(1, np.int64), np.zeros(0, np.int32))


def vocabulary_of(texts: Sequence[str]) -> Indices:
    """Return the hashes of the commonest terms that two or more of the texts have."""
    n_hashes, counts = 2**HASH_BITS, np.zeros(2**HASH_BITS, np.int64)
    for batch in _batches(texts, np.arange(1, n_hashes + 1, dtype=np.int32), n_hashes):
        counts += np.bincount(batch.terms, minlength=n_hashes)
    shared = np.flatnonzero(counts > 1)
    return np.sort(shared[np.argsort(-counts[shared], kind="stable")[:MOST_TERMS]])


def term_numbers(vocabulary: Indices) -> Array:
    """Return a table from a hash to 1 + its position in the vocabulary, or to 0."""
    numbers = np.zeros(2**HASH_BITS, np.int32)
    numbers[vocabulary] = np.arange(1, len(vocabulary) + 1)
    return numbers


def documents_of(texts: Sequence[str], numbers: Array, n_terms: int) -> Documents:
    batches = [NO_DOCUMENTS, *_batches(texts, numbers, n_terms)]
    lengths = np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)])
    return Documents(np.cumsum(lengths), np.concatenate([batch.terms for batch in batches]))


def _batches(texts: Sequence[str], numbers: Array, n_terms: int) -> Iterator[Documents]:
    padded = [f" {' '.join(text.casefold().split())} " for text in texts]
    ends, first = np.cumsum([0, *map(len, padded)]), 0
    while first < len(padded):
        stop = min(len(padded), int(np.searchsorted(ends, ends[first] + _BATCH_CHARACTERS)))
        encoded = "".join(padded[first:stop]).encode("utf-32-le", "replace")
        characters = kernel_array(np.frombuffer(encoded, np.uint32), np.uint32)
        starts = ends[first : stop + 1] - ends[first]
        terms = np.empty(_TERMS_PER_CHARACTER * len(characters), np.int32)
        _find_terms(characters, starts, numbers, np.zeros(n_terms + 1, np.int32), terms)
        yield Documents(starts, terms[: starts[-1]].copy())
        first = stop


@inlined
def _mixed(state: np.uint64, value: np.uint64) -> np.uint64:
    return ((state ^ (state >> np.uint64(29))) + value) * GOLDEN


@inlined
def _add_term(
    state: np.uint64, document: int, numbers: Array, last_seen: Array, terms: Array, count: int
) -> int:
    number = numbers[state >> np.uint64(64 - HASH_BITS)]
    terms[count], is_new = number - 1, number > 0 and last_seen[number] != document
    last_seen[number] = document
    return count + int(is_new)


@kernel
def _find_terms(
    characters: Array, starts: Indices, numbers: Array, last_seen: Array, terms: Array
) -> None:
    """List each text's known terms once, and make `starts` count terms in place of characters."""
    count, start, blank = 0, 0, np.uint64(0)
    for document in range(1, len(starts)):
        word = last_word = one = two = three = blank
        for at in range(start, starts[document]):
            character = characters[at]
            is_digit = _ZERO <= character <= _NINE
            if is_digit or character > 127 or _FIRST_LETTER <= character <= _LAST_LETTER:
                word = _mixed(word + np.uint64(1), np.uint64(character))
            elif word != blank:
                count = _add_term(word, document, numbers, last_seen, terms, count)
                pair = _mixed(last_word, word)
                count = _add_term(pair, document, numbers, last_seen, terms, count)
                word, last_word = blank, word
            # In runs of characters all digits are alike, so one phone number stands for the rest.
            symbol = np.uint64(_ZERO if is_digit else character)
            four, three, two = _mixed(three, symbol), _mixed(two, symbol), _mixed(one, symbol)
            one = _mixed(np.uint64(_SPACE << 24), symbol)
            for run in (two, three, four):
                count = _add_term(run, document, numbers, last_seen, terms, count)
        start, starts[document] = starts[document], count
