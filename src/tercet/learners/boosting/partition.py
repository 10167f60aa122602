"""Sending a shard's rows down a split.

Rows never move. Each carries the number of its leaf, and a split relabels 64 rows at a time with a
few vector instructions. A pass over all rows costs less that way than shuffling one leaf's indices.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined, int64, subkernel
from tercet.core.simd import (
    bits_to_mask,
    convert,
    count_ones,
    load,
    lowest_one,
    mask_to_bits,
    select,
    store,
)
from tercet.learners.boosting.binning import WORD_ROWS
from tercet.learners.boosting.state import LISTED_ROWS, Rows
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_RIGHT

_ONE = np.uint64(1)


@inlined
def _in_set(bins: Array, first: int, categories: np.uint64) -> np.uint64:
    members = np.uint64(0)
    for offset in range(0, WORD_ROWS, 8):
        bits = categories >> convert(load(bins, first + offset, 8), np.uint64)
        members |= mask_to_bits((bits & 1) != 0) << np.uint64(offset)
    return members


@subkernel
def split_rows(
    rows: Rows, bins: Array, split: Any, leaf: int, new_leaf: int, start: int, stop: int, tally: Any
) -> None:
    """Move the rows that go right from `leaf` to `new_leaf`, and note both sides' rows."""
    is_set, categories = split.rule == CATEGORY_SET, split.categories
    # Taking 1 from a byte wraps the missing bin round to 255, past every threshold.
    shift = np.uint8(split.rule == MISSING_RIGHT)
    last_left = np.uint8(split.bin - shift)
    n_left = n_right = 0
    for word in range(np.uint64(start // WORD_ROWS), np.uint64(stop // WORD_ROWS)):
        first = int64(word) * WORD_ROWS
        leaves = load(rows.leaf_of, first, WORD_ROWS)
        here = mask_to_bits(leaves == leaf)
        if is_set:
            right = here & _in_set(bins, first, categories)
        else:
            right = here & mask_to_bits(load(bins, first, WORD_ROWS) - shift > last_left)
        store(rows.leaf_of, first, select(bits_to_mask(right, WORD_ROWS), new_leaf, leaves))
        left, right = here & ~right & rows.in_bag[word], right & rows.in_bag[word]
        rows.sides[0, word], rows.sides[1, word] = left, right
        n_left += count_ones(left)
        n_right += count_ones(right)
    tally.n_left, tally.n_right = n_left, n_right


@subkernel
def gather_side(
    members: Array, packed: Array, share: float, start: int, stop: int, listed: Array, terms: Array
) -> tuple[int, int]:
    """List a set that holds this `share` of the rows, and their packed derivatives.

    Return how many rows are listed, and the row to go on from, as the list may fill up.
    """
    word, end = np.uint64(start // WORD_ROWS), np.uint64(0)
    # A loop that ends with a word's bits would be mispredicted for every word. So each word lists
    # as many rows as most words hold, and the next word writes over the surplus.
    usual = share * WORD_ROWS
    batch = 4 * int((usual + 1.5 * np.sqrt(usual)) / 4 + 1) if usual < 40 else WORD_ROWS
    while word < np.uint64(stop // WORD_ROWS) and end < np.uint64(LISTED_ROWS):
        bits, first, at = members[word], word * np.uint64(WORD_ROWS), end
        word += _ONE
        end += np.uint64(count_ones(bits))
        goal = max(end, at + np.uint64(batch))
        while at < goal:
            for _ in range(4):
                listed[at] = first + lowest_one(bits)
                bits &= bits - _ONE
                at += _ONE
    for place in range(end):
        terms[place] = packed[listed[place]]
    return int64(end), int64(word) * WORD_ROWS
