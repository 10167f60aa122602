"""Writing a tree as a sum of smaller ones, which are quicker to score.

A piece is a part of the tree, with the splits on the way to it from the root. Wherever a row leaves
the piece it gets 0, so just one piece gives it a value, and the sum is exact.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.kernel import kernel


class Pieces(NamedTuple):
    """New trees, laid out as in `TreeEnsemble`, and where each part of them comes from."""

    n_splits: Indices
    tree: Indices
    children: Array
    split: Indices
    leaf: Indices  # -1 for a leaf of 0


def cut(n_splits: Indices, children: Array, most_splits: int) -> Pieces | None:
    """Cut trees into pieces of up to `most_splits`, unless one is over a third as deep as that."""
    # A piece that is cut off has at least as many splits of its own as it has on the way to it.
    trees, splits = len(n_splits) + len(children), 2 * len(children)
    room = Pieces(
        np.empty(trees, np.int64),
        np.empty(trees, np.int64),
        np.empty((splits, 2), np.int32),
        np.empty(splits, np.int64),
        np.empty(trees + splits, np.int64),
    )
    depths, sizes, heads, places = np.empty((4, n_splits.max() + 1), np.int64)
    trees, splits = _cut(n_splits, children, most_splits, depths, sizes, heads, places, room)
    lengths = trees, trees, splits, splits, trees + splits
    return Pieces(*(part[:end] for part, end in zip(room, lengths, strict=True))) if trees else None


@kernel
def _cut(
    n_splits: Indices,
    children: Array,
    most_splits: int,
    depths: Indices,
    sizes: Indices,
    heads: Indices,
    places: Indices,
    pieces: Pieces,
) -> tuple[int, int]:
    """Return the numbers of pieces and of their splits, or zeros.

    A split's head is the top split of its part. Its size counts the splits under it in that part,
    and its place is its number in the piece being written, or -1.
    """
    start = n_pieces = n_written = n_leaves = 0
    for tree in range(len(n_splits)):
        count, depths[0] = n_splits[tree], 0
        for split in range(count):
            heads[split] = -1
            for side in range(2):
                depths[max(children[start + split, side], 0)] = depths[split] + 1
                depths[0] = 0
            if 3 * depths[split] >= most_splits - 2:
                return 0, 0
        for split in range(count - 1, -1, -1):
            left, right = children[start + split, 0], children[start + split, 1]
            on_left, on_right = sizes[left] if left > 0 else 0, sizes[right] if right > 0 else 0
            sizes[split] = 1 + on_left + on_right
            if sizes[split] + depths[split] > most_splits:
                larger = left if on_left > on_right else right
                heads[larger], sizes[split] = larger, sizes[split] - sizes[larger]
        heads[0] = 0
        for split in range(count):
            for side in range(2):
                child = children[start + split, side]
                if child > 0 and heads[child] < 0:
                    heads[child] = heads[split]
        for head in range(max(count, 1)):
            if heads[head] != head:
                continue
            size = 0
            for split in range(count - 1, -1, -1):
                is_in = heads[split] == head
                for side in range(2):
                    child = children[start + split, side]
                    is_in |= child > 0 and places[child] >= 0
                places[split], size = size if is_in else -1, size + is_in
            first_leaf = n_leaves
            for split in range(count):
                if places[split] < 0:
                    continue
                for side in range(2):
                    child = children[start + split, side]
                    if child > 0 and places[child] >= 0:
                        pieces.children[n_written, side] = size - 1 - places[child]
                        continue
                    is_own = child < 0 and heads[split] == head
                    pieces.children[n_written, side] = ~(n_leaves - first_leaf)
                    pieces.leaf[n_leaves] = start + tree + ~child if is_own else -1
                    n_leaves += 1
                pieces.split[n_written], n_written = start + split, n_written + 1
            if count == 0:
                pieces.leaf[n_leaves], n_leaves = start + tree, n_leaves + 1
            pieces.n_splits[n_pieces], pieces.tree[n_pieces], n_pieces = size, tree, n_pieces + 1
        start += count
    return n_pieces, n_written
