"""Bin edges from a sample of the rows. It is drawn by row number, so no sharding changes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Vector
from tercet.core.exact_sums import grid_for, on_grid
from tercet.core.pool import parallel_map
from tercet.learners.blocks import Block, Blocks
from tercet.learners.boosting.binning import (
    Bins,
    count_levels,
    in_order,
    no_edges,
    place_edges,
    sampled_rows,
)
from tercet.learners.boosting.subsets import first_rows, is_here

# The summaries of a few columns are merged at a time. A round of tasks is worth more of them.
_CELLS_HERE, _CELLS_OF_A_ROUND = 2**20, 2**22

Summary = tuple[Array, Vector | None]


@dataclass(frozen=True, eq=False)
class _Drawn:
    """The sample's part in one block."""

    design: Array
    rows: Indices | slice
    y: Vector
    weights: Vector | None
    n_levels: Indices  # of each category, in the whole block


class Sample:
    def __init__(
        self, blocks: Blocks, heaviest: float | None, is_categorical: Mask, seed: int
    ) -> None:
        rows, firsts = sampled_rows(blocks.n_rows, seed), first_rows(blocks.sizes)
        parts = np.split(rows, np.searchsorted(rows, firsts[1:]))
        own_rows = [part - first for part, first in zip(parts, firsts, strict=True)]
        grid = grid_for(len(rows) * heaviest) if heaviest else None
        here = is_here(blocks)
        self._drawn = blocks.shards.derive(_draw, is_categorical, grid, here, each=own_rows)
        self._is_categorical, self._n_rows = is_categorical, len(rows)
        self._columns_at_once = (_CELLS_HERE if here else _CELLS_OF_A_ROUND) // len(rows)

    def target(self) -> Summary:
        ys, weights = zip(*self._drawn.map(_target), strict=True)
        return np.concatenate(ys), None if weights[0] is None else np.concatenate(weights)

    def bins(self, max_bins: int) -> Bins:
        """Merge each number column's sorted values from all shards, and cut them."""
        edges, n_bins = (
            no_edges(len(self._is_categorical)),
            np.zeros(len(self._is_categorical), int),
        )
        numbers = np.flatnonzero(~self._is_categorical).tolist()

        def cut(column: tuple[Any, ...]) -> None:
            feature, *summaries = column
            n_bins[feature] = place_edges(*_merged(summaries), edges[feature, :max_bins])

        for start in range(0, len(numbers) or 1, self._columns_at_once):
            features = numbers[start : start + self._columns_at_once]
            n_levels, by_shard = zip(*self._drawn.map(_summaries, features), strict=True)
            n_bins[self._is_categorical] = np.max(n_levels, axis=0)
            columns = list(zip(features, *by_shard, strict=True))
            parallel_map(cut, columns, 4 * self._n_rows * len(features))
        return Bins.of(edges, n_bins, self._is_categorical)


def _draw(
    block: Block, rows: Indices, is_categorical: Mask, grid: float | None, is_in_memory: bool
) -> _Drawn:
    design, weights = block.values.matrix, block.target.weights
    n_levels = np.array([count_levels(design[:, at]) for at in np.flatnonzero(is_categorical)], int)
    own = None
    if grid is not None:  # a weight that the grid rounds to 0 must still fill a bin
        own = np.ones(len(rows)) if weights is None else weights[rows]
        own = np.maximum(on_grid(own, grid), np.spacing(grid))
    if is_in_memory:
        return _Drawn(design, rows, block.target.y[rows], own, n_levels)
    return _Drawn(design[rows], slice(None), block.target.y[rows], own, n_levels)


def _target(drawn: _Drawn) -> Summary:
    return drawn.y, drawn.weights


def _summaries(drawn: _Drawn, features: list[int]) -> tuple[Indices, list[Summary]]:
    def summary(feature: int) -> Summary:
        return in_order(drawn.design[:, feature][drawn.rows], drawn.weights)

    return drawn.n_levels, parallel_map(summary, features, 8 * len(drawn.y) * len(features))


def _merged(summaries: list[Summary]) -> Summary:
    if len(summaries) == 1:
        return summaries[0]
    values, weights = zip(*summaries, strict=True)
    return in_order(np.concatenate(values), None if weights[0] is None else np.concatenate(weights))
