"""The samples that come to the client. Their size has a bound, whatever the table's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices, Mask, Vector
from tercet.core.sharded import Sharded
from tercet.tables.splits import drawn_fractions
from tercet.workflow.sharded.rows import Rows
from tercet.workflow.sharded.source import Notes, Shard

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 2_000_000
_LEAST_SAMPLE_ROWS, _ENOUGH_CLASS_ROWS = 2000, 500

Drawn = list[tuple[pl.DataFrame, Indices]]  # typed rows, with their numbers in the table


def sample_share(n_rows: int, row_width: int) -> float:
    size = max(min(SAMPLE_ROWS, SAMPLE_CELLS // row_width), _LEAST_SAMPLE_ROWS)
    return min(size / max(n_rows, 1), 1.0)


def is_sampled(keys: Array, share: float | Vector, seed: int) -> Mask:
    return drawn_fractions(keys, seed, 1) < share


def drawn_rows(shard: Shard, is_drawn: Mask) -> Drawn:
    rows = shard.table.frame.filter(is_drawn)
    # The strings are copied, as their views would keep all of the shard's text in memory.
    copies = (pl.Series(c.name, c.to_list(), c.dtype) for c in rows if c.dtype == pl.String)
    return [(rows.with_columns(copies), shard.numbers[is_drawn])]


def stacked(drawn: Drawn) -> tuple[pl.DataFrame, Indices]:
    frames, numbers = zip(*drawn, strict=True)
    return pl.concat(frames, how="vertical_relaxed", rechunk=True), np.concatenate(numbers)


def sample_of(shards: Sharded[Rows], share: float, seed: int) -> Rows:
    return Rows.joined(shards.sum(_drawn, share, seed, {}))


def rows_for_all_classes(
    shards: Sharded[Rows], sample: Rows, share: float, seed: int, class_counts: Sequence[Array]
) -> Rows:
    """Add rows of the classes that a sample has few of, and weigh those down to their true share.

    `class_counts` has each target's, in all the shards. They need only be about right.
    """
    enough = min(_ENOUGH_CLASS_ROWS, len(sample) / max(sum(map(len, class_counts)), 1) / 2)
    chances = {
        at: np.clip(enough / counts.clip(1), share, 1)
        for at, counts in enumerate(class_counts)
        if len(counts) and share < 1 and counts.min() * share < enough / 2
    }
    return Rows.joined(shards.sum(_drawn, share, seed, chances)) if chances else sample


def _drawn(rows: Rows, share: float, seed: int, by_class: dict[int, Vector]) -> list[Rows]:
    chances = np.full(len(rows), share)
    for at, own in by_class.items():
        chances = np.maximum(chances, own[rows.ys[:, at].astype(np.int64)])
    if by_class:
        rows = replace(
            rows, weights=share / chances * (1 if rows.weights is None else rows.weights)
        )
    return [replace(rows[is_sampled(rows.numbers, chances, seed)], notes=Notes())]
