"""Some of the rows of a table in blocks: those with weight, and those held out."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Mask
from tercet.core.random import GOLDEN
from tercet.core.sharded import Local
from tercet.learners.blocks import Block, Blocks
from tercet.tables.splits import Split, Splitter

# Up to here it pays to split by the target's value too, and to keep a row's copies together.
_FEW_ROWS = 20_000


def is_here(blocks: Blocks) -> bool:
    return isinstance(blocks.shards, Local)


def only_block(blocks: Blocks) -> Block | None:
    """Return the rows of a table that is in memory and in one piece."""
    return blocks.shards.map(replace)[0] if is_here(blocks) and len(blocks.sizes) == 1 else None


def small_block(blocks: Blocks) -> Block | None:
    return only_block(blocks) if blocks.n_rows <= _FEW_ROWS else None


def first_rows(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes[:-1])]


def changed(blocks: Blocks, change: Callable[..., Block], *shared: Any) -> Blocks:
    """Change each block. Workers do so anew at each use, so as not to store the rows twice."""
    keep = blocks.shards.derive if is_here(blocks) else blocks.shards.view
    return replace(blocks, shards=keep(change, *shared))


def with_weight(blocks: Blocks) -> Blocks:
    return _chosen(blocks, _has_weight)


def hold_out(blocks: Blocks, share: float, seed: int) -> tuple[Blocks, Blocks]:
    """Return the training rows, and about `share` of the rows set aside, which may be none."""
    if not (block := small_block(blocks)):
        return dealt(blocks, share, seed)
    splitter = Splitter(block.target.y, seed, are_classes=blocks.n_classes > 0)
    return on_sides(block, splitter.hold_out(share))


def on_sides(block: Block, split: Split) -> tuple[Blocks, Blocks]:
    train, held_out = (Blocks.of(block.values[rows], block.target[rows]) for rows in split)
    return train, held_out


def dealt(blocks: Blocks, share: float, seed: int) -> tuple[Blocks, Blocks]:
    """Return the training rows, and `share` of each class held out, whatever the sharding.

    The k-th row of a class is held out if k times the golden ratio, from a random start, has a
    fractional part under `share`. That spreads the held-out rows evenly through the table.
    """
    starts, counts = zip(*blocks.shards.map(_class_counts), strict=True)
    earlier = dict(zip(starts, np.cumsum(counts, axis=0) - counts, strict=True))
    phase = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
    train, held_out = (_chosen(blocks, _is_on, side, earlier, phase, share) for side in (0, 1))
    return train, held_out


def _chosen(blocks: Blocks, choose: Callable[..., Mask], *shared: Any) -> Blocks:
    starts, sizes = zip(*blocks.shards.map(_count, choose, shared), strict=True)
    shards = blocks.shards.select([at for at, size in enumerate(sizes) if size])
    left = replace(blocks, shards=shards, sizes=[size for size in sizes if size])
    return changed(left, _cut, choose, shared, dict(zip(starts, first_rows(sizes), strict=True)))


def _count(block: Block, choose: Callable[..., Mask], shared: tuple[Any, ...]) -> tuple[int, int]:
    return block.first_row, int(np.count_nonzero(choose(block, *shared)))


def _cut(
    block: Block, choose: Callable[..., Mask], shared: tuple[Any, ...], firsts: dict[int, int]
) -> Block:
    rows = np.flatnonzero(choose(block, *shared))
    return Block(block.values[rows], block.target[rows], firsts[block.first_row])


def _has_weight(block: Block) -> Mask:
    weights = block.target.weights
    return np.ones(len(block.values), np.bool_) if weights is None else weights > 0


def _classes(block: Block) -> Indices:
    y, n_classes = block.target.y, block.target.n_classes
    return y.astype(np.min_scalar_type(n_classes)) if n_classes else np.zeros(len(y), np.uint8)


def _class_counts(block: Block) -> tuple[int, Indices]:
    return block.first_row, np.bincount(_classes(block), minlength=block.target.n_classes)


def _is_on(
    block: Block, side: int, earlier: dict[int, Indices], phase: np.uint64, share: float
) -> Mask:
    classes, counts = _classes(block), _class_counts(block)[1]
    shifts = earlier[block.first_row] - (np.cumsum(counts) - counts)
    turns = np.empty(len(classes), np.uint64)
    turns[np.argsort(classes, kind="stable")] = np.arange(len(turns)) + np.repeat(shifts, counts)
    # A class's first row is never held out, so that every class can be learned.
    is_held = (turns * GOLDEN + phase < int(share * 2**64)) & (turns > 0)
    return np.asarray(is_held == side)
