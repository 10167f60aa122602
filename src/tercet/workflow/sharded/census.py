"""Labelled shards, kept on the workers, with their counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.sharded import Sharded, added
from tercet.model.task import Task
from tercet.workflow.repeats import example_hashes
from tercet.workflow.sharded.rows import PART_NAMES, TRAIN, Rows
from tercet.workflow.sharded.source import Notes


class Census(NamedTuple):
    sizes: Indices  # of each part
    classes: tuple[Array, ...]  # for each target, each class's weight in training
    n_gaps: Indices
    digest: int
    notes: Notes


@dataclass(frozen=True, eq=False)
class Counted:
    """`sizes` has a row for each shard, and a column for each part."""

    shards: Sharded[Rows]
    sizes: Indices
    census: Census

    @classmethod
    def of(cls, shards: Sharded[Rows], tasks: Sequence[Task]) -> "Counted":
        every = shards.map(_census, tasks)
        return cls(shards, np.array([each.sizes for each in every]), added(*every))

    def n_rows(self, part: int) -> int:
        return int(self.census.sizes[part])

    def part(self, part: int) -> tuple[Sharded[Rows], list[int]]:
        """Return the shards that have rows of a part, with only those, and their sizes."""
        positions = np.flatnonzero(self.sizes[:, part])
        shards = self.shards.select(positions.tolist()).view(Rows.part, part)
        return shards, self.sizes[positions, part].tolist()

    def n_copies(self, hashes: Array) -> Indices:
        """Count the training rows that have each of some sorted, distinct `example_hashes`."""
        return self.part(TRAIN)[0].sum(_n_copies, hashes)


def hashes_of(rows: Rows) -> Array:
    return example_hashes(rows.values, list(rows.ys.T))


def _census(rows: Rows, tasks: Sequence[Task]) -> Census:
    weights = (rows.parts == TRAIN) * (1.0 if rows.weights is None else rows.weights)
    classes = tuple(
        np.bincount(y.astype(np.int64), weights, len(task.classes)) if task.labels else np.zeros(0)
        for task, y in zip(tasks, rows.ys.T, strict=True)
    )
    sizes, n_gaps = np.bincount(rows.parts, None, len(PART_NAMES)), np.isnan(rows.values.matrix)
    return Census(sizes, classes, n_gaps.sum(axis=0), int(hashes_of(rows).sum()), rows.notes)


def _n_copies(rows: Rows, hashes: Array) -> Indices:
    own = np.sort(hashes_of(rows))
    return np.searchsorted(own, hashes, "right") - np.searchsorted(own, hashes)
