"""Labelled rows in one table or in shards, and the statistics that add up over them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.sharded import Local, Sharded
from tercet.learners.bayes.statistics import Labelled
from tercet.learners.blocks import Block, Blocks


@dataclass(frozen=True, eq=False)
class Classes:
    """`here` is the only shard, if the rows are an ordinary table."""

    shards: Sharded[Labelled]
    counts: Vector
    n_rows: int
    here: Labelled | None = None

    @classmethod
    def of(cls, rows: Labelled | Blocks) -> Self:
        if isinstance(rows, Labelled):
            return cls(Local([rows]), rows.counts, len(rows.labels), rows)
        shards = rows.shards.view(_labelled)
        return cls(shards, shards.sum(_counts), rows.n_rows)

    def moments(self, with_squares: bool = False) -> "ClassMoments":
        return self.shards.sum(ClassMoments.of, with_squares)


def _labelled(block: Block) -> Labelled:
    return Labelled.of(block.values.matrix, block.target)


def _counts(shard: Labelled) -> Vector:
    return shard.counts


@dataclass(frozen=True, eq=False)
class ClassMoments:
    """Each class's means, as offsets from one of its rows, and its summed squared deviations.

    A column far from 0 thus keeps its digits, and a constant column's mean is exact.
    """

    counts: Vector
    origins: Matrix
    offsets: Matrix
    squares: Matrix

    @classmethod
    def of(cls, shard: Labelled, with_squares: bool) -> "ClassMoments":
        origins, counts = shard.examples(), shard.counts
        offsets = shard.sums_about(origins) / np.where(counts > 0, counts, 1)[:, None]
        squares = shard.squared_deviations(origins + offsets) if with_squares else 0 * offsets
        return cls(counts, origins, offsets, squares)

    @property
    def means(self) -> Matrix:
        return self.origins + self.offsets

    def __add__(self, other: "ClassMoments") -> "ClassMoments":
        """Chan, Golub and LeVeque (1979)."""
        old, counts = self.counts[:, None], self.counts + other.counts
        shares = (other.counts / np.where(counts > 0, counts, 1))[:, None]
        gaps = (other.origins - self.origins) + (other.offsets - self.offsets)
        gaps = np.where(old * shares > 0, gaps, 0.0)
        return ClassMoments(
            counts,
            np.where(old > 0, self.origins, other.origins),
            np.where(old > 0, self.offsets + gaps * shares, other.offsets),
            self.squares + other.squares + gaps**2 * old * shares,
        )
