"""The workspace that grows trees from prepared rows."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros
from tercet.core.deadline import time_is_up
from tercet.learners.trees.growth import grow
from tercet.learners.trees.state import (
    CANDIDATE,
    LANES,
    MOST_DIGIT_BITS,
    NODE,
    PROGRESS,
    Growth,
    Medians,
    Recipe,
    Scratch,
    Sparse,
)
from tercet.learners.trees.training import Training

_WORK_BETWEEN_CHECKS = 20_000_000
_MOST_CELLS = 2**17


class Grown(NamedTuple):
    """A tree as NODE records. Nodes below a LEAF have been pruned away."""

    nodes: Array
    values: Matrix


class Grower:
    """One thread's workspace. A tree that it returns is overwritten by the next."""

    def __init__(self, training: Training) -> None:
        self.training, self.is_whole = training, False
        table, recipe = training.table, training.recipe
        n_rows, n_features = training.design.shape
        width = recipe.n_classes or len(table.targets)
        n_channels = recipe.n_classes or width + 1
        n_leaves = min(n_rows, recipe.max_leaves or n_rows, 2 ** min(recipe.max_depth, 30))
        self.growth = Growth(
            np.zeros(1, PROGRESS),
            np.empty(2 * n_leaves, NODE),
            np.empty((2 * n_leaves, width)),
            np.empty(n_leaves + 1, np.int64),
            np.empty(n_rows),
            *np.empty((3, n_rows + 1), np.uint32),
        )
        by_rank = min(int(table.n_ranks.max()) * n_channels * LANES, _MOST_CELLS)
        self._sparse = training.entries and _room_for_entries(training.entries, n_rows)
        self._medians = (
            None if training.by_target is None else _room_for_medians(training.by_target)
        )
        n_places = max(64, len(self._sparse.place_values) if self._sparse else 0)
        n_cells = max(by_rank, n_places * n_channels * LANES, 2**14)
        n_candidates = 2 * n_features + n_channels * int(table.is_categorical.sum())
        self._scratch = Scratch(
            channels=np.zeros(n_rows, np.uint32),
            amounts=np.empty((1 if recipe.n_classes else n_channels, n_rows)),
            payloads=np.empty(n_rows, np.uint64),
            totals=np.zeros(n_channels),
            channel_of_class=np.zeros(n_channels, np.uint32),
            features=np.arange(n_features),
            swaps=np.zeros(n_features, np.int64),
            candidates=np.zeros((2, n_candidates), CANDIDATE),
            columns=np.zeros(LANES, np.uint64),
            masks=np.zeros(LANES, np.uint32),
            lane_numbers=np.arange(LANES, dtype=np.uint32),
            picked=aligned_zeros(n_rows * LANES, np.uint32),
            words=np.empty((LANES + 1) * (n_rows + 8), np.uint64),
            tallies=np.zeros(max(n_channels, 2**MOST_DIGIT_BITS), np.int64),
            keys=aligned_zeros((n_rows + 2 * LANES) * LANES, np.float64),
            cells=aligned_zeros(n_cells, np.float64),
            counts=aligned_zeros(n_cells // 2, np.int32),
            allowed=np.zeros(n_cells // (2 * LANES), np.uint8),
            left=aligned_zeros(n_channels * LANES, np.float64),
            best=aligned_zeros(2 * LANES, np.float64),
            lane_signs=np.zeros(LANES),
            thresholds=np.zeros(LANES),
            levels=np.zeros((LANES, 64), np.uint8),
            level_sums=np.zeros((64, n_channels + 2)),
        )

    def grow(self, weights: Vector, seed: int, recipe: Recipe | None = None) -> Grown:
        """Grow a tree greedily on the rows of weight above 0, until it is whole or time is up."""
        self.growth.weights[:] = weights
        self.growth.progress.fill(0)
        while True:
            self.is_whole = self._run(recipe, seed, _WORK_BETWEEN_CHECKS)
            if self.is_whole or time_is_up():
                return self.tree()

    def split(self, index: int, **fields: Any) -> tuple[int, int]:
        """Split a leaf of the last tree as told, and return its children."""
        node = self.growth.nodes[index]
        for name, value in fields.items():
            node[name] = value
        self.growth.waiting[0], self.growth.progress["n_waiting"] = index, 1
        self._run(self.training.recipe._replace(max_depth=0), 0, _WORK_BETWEEN_CHECKS)
        return node["left"], node["right"]

    def tree(self) -> Grown:
        count = self.growth.progress[0]["n_nodes"]
        return Grown(self.growth.nodes[:count], self.growth.values[:count])

    def _run(self, recipe: Recipe | None, seed: int, work: int) -> bool:
        parts = recipe or self.training.recipe, self.training.table, self.growth, self._scratch
        return grow(*parts, self._sparse, self._medians, np.uint64(seed), work)


def _room_for_entries(entries: tuple[Indices, Array, Vector], n_rows: int) -> Sparse:
    starts, _, values = entries
    n_changes = np.append(0, np.cumsum(np.diff(values, prepend=np.nan) != 0))
    most_values = (
        int(np.diff(n_changes[starts]).max()) + 2
    )  # with 0, and one like the last column's
    room = np.empty(n_rows, np.int32), np.zeros(n_rows), np.empty((most_values, LANES))
    return Sparse(*entries, *room)


def _room_for_medians(by_target: Array) -> Medians:
    n_outputs, n_rows = by_target.shape
    return Medians(
        by_target,
        np.empty((n_outputs, n_rows + 1), np.uint32),
        np.empty(n_rows, np.int32),
        np.empty(n_rows, np.int32),
        np.zeros((n_rows + 2, 2), np.int32),
        np.zeros(n_rows + 2),
        np.zeros(n_rows + 2),
        np.empty(n_rows * LANES),
        np.zeros((2, n_rows * LANES)),
    )


class Growers:
    """Lends out workspaces, so that many trees need only one for each thread."""

    def __init__(self, training: Training) -> None:
        self._training, self._idle = training, list[Grower]()

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Grower]:
        try:
            grower = self._idle.pop()
        except IndexError:
            grower = Grower(self._training)
        yield grower
        self._idle.append(grower)
