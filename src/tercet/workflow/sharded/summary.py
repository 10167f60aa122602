"""What the typed shards add up to, before anything is learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tercet.core.arrays import Indices
from tercet.workflow.sharded.sampling import Drawn, drawn_rows, is_sampled
from tercet.workflow.sharded.source import Notes, Shard
from tercet.workflow.targets import MOST_CLASSES

MOST_LEVELS = 50_000


@dataclass(frozen=True, eq=False)
class Levels:
    """A column's `most` commonest values, with each one's count and how it was first written."""

    frame: pl.DataFrame
    most: int

    @classmethod
    def of(cls, cells: pl.Series, most: int, written: pl.Series | None = None) -> "Levels":
        frame = cells.alias("level").to_frame().with_columns(count=pl.lit(1, pl.Int64))
        frame = frame if written is None else frame.with_columns(written=written)
        return cls._pooled(frame.drop_nulls("level"), most)

    def __add__(self, other: "Levels") -> "Levels":
        return self._pooled(pl.concat([self.frame, other.frame], how="diagonal_relaxed"), self.most)

    @classmethod
    def _pooled(cls, frame: pl.DataFrame, most: int) -> "Levels":
        pooled = frame.group_by("level").agg(pl.sum("count"), pl.exclude("count").first())
        return cls(pooled.top_k(most, by=["count", "level"]).sort("level"), most)


@dataclass(frozen=True, eq=False)
class Extremes:
    """Two rows: each column's least value and its greatest."""

    frame: pl.DataFrame

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Extremes":
        return cls(pl.concat([rows.min(), rows.max()]))

    def __add__(self, other: "Extremes") -> "Extremes":
        return self.of(pl.concat([self.frame, other.frame], how="vertical_relaxed"))


class Summary(NamedTuple):
    sample: Drawn
    levels: tuple[Levels | None, ...]  # of each column that is a category or a target
    extremes: Extremes
    n_gaps: Indices
    weight: float
    n_weighted: int
    notes: Notes

    @property
    def columns(self) -> list[str]:
        return self.extremes.frame.columns

    def levels_of(self, name: str) -> Any:
        found = self.levels[self.columns.index(name)]
        return None if found is None else found.frame


def summarize(
    shard: Shard, targets: Sequence[str], weight: str | None, share: float, seed: int
) -> Summary:
    table, frame = shard.table, shard.table.frame
    levels: list[Levels | None] = []
    for cells in frame:
        if cells.name in targets:
            original = table.original[cells.name]
            written = original if original.dtype == pl.String else None
            levels.append(Levels.of(cells, 2 * MOST_CLASSES, written))
        else:
            levels.append(Levels.of(cells, MOST_LEVELS) if cells.dtype == pl.String else None)
    weights = np.zeros(0)
    if weight is not None:
        weights = frame[weight].cast(pl.Float64, strict=False).to_numpy()
        weights = weights[weights > 0]
    return Summary(
        drawn_rows(shard, is_sampled(shard.numbers, share, seed)),
        tuple(levels),
        Extremes.of(frame),
        np.array(frame.null_count().row(0), np.int64),
        float(weights.sum()),
        len(weights),
        Notes(table.notes, table.name),
    )
