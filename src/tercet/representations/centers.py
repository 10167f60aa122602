"""Cluster centres, each of which claims the rows that are nearest to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    aligned_zeros,
    expect_array,
    kernel_array,
)
from tercet.core.pool import map_shards
from tercet.core.wide_lanes import lane_count
from tercet.representations import center_kernels
from tercet.representations.base import expect_width
from tercet.representations.gaps import distances_to, panels_of
from tercet.representations.hyperplane_kernels import Compressed, dense_rows
from tercet.representations.panels import TILE
from tercet.representations.posterior import without_repeats

Rows: TypeAlias = Array | Compressed

_BLOCK_CELLS = 2**16
_LANES = lane_count(np.float32)


def rows_of(design: Any) -> Rows:
    """Return dense or sparse rows as the kernels take them, with no copy if they are already."""
    if isinstance(design, np.ndarray):
        return dense_rows(design)
    return Compressed.of(without_repeats(design.tocsr()))


def part_of(rows: Rows, shard: slice) -> Rows:
    if isinstance(rows, Compressed):
        return rows._replace(starts=rows.starts[shard.start : shard.stop + 1])
    return rows[shard]


def row_nanoseconds(design: Any, n_centers: int) -> float:
    """Estimate how long it takes to find one row's nearest centre."""
    if isinstance(design, np.ndarray):
        return float(4 + (design.shape[1] + 5) * (0.3 + n_centers / 100))
    return float(20 + n_centers + design.nnz / max(1, design.shape[0]) * (1 + n_centers / 8))


def panel_for(rows: Array) -> Array:
    """Return the work array of `rank_dense`."""
    return aligned_zeros((2, rows.shape[1], _LANES), np.float32)


@dataclass(frozen=True, eq=False)
class Centers:
    """Scores a row, dense or CSR, by minus its Euclidean distance from each centre.

    >>> centers = Centers(np.array([[0.0, 0.0], [3.0, 4.0]]))
    >>> centers.scores(np.array([[3.0, 0.0]])).tolist(), centers.nearest(np.array([[3.0, 2.0]]))
    ([[-3.0, -4.0]], array([1], dtype=int32))
    """

    points: Matrix

    def __post_init__(self) -> None:
        expect_array("points", self.points, np.float64, None, None)
        if not self.points.size:
            raise ValueError("points must not be empty.")

    @property
    def n_features(self) -> int:
        return int(self.points.shape[1])

    @property
    def n_outputs(self) -> int:
        return len(self.points)

    @property
    def n_parameters(self) -> int:
        return self.points.size

    @property
    def origin(self) -> Vector:
        """A point amid the centres."""
        return self.screen[1]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is laid out for this processor."""
        return {"points": self.points}

    def scores(self, design: Any) -> Matrix:
        distances = self.distances(design)
        return np.negative(distances, out=distances)

    def distances(self, design: Any) -> Matrix:
        expect_width(design, self.n_features)
        if isinstance(design, np.ndarray):
            return kernel_array(distances_to(design, self._panels)[:, : self.n_outputs])
        rows, distances = rows_of(design), np.empty((design.shape[0], self.n_outputs))

        def measure(shard: slice) -> None:
            for block, squares in self._measured(rows, np.arange(shard.start, shard.stop)):
                np.sqrt(squares[:, : self.n_outputs], out=distances[shard][block])

        map_shards(measure, len(distances), row_nanoseconds(design, self.n_outputs))
        return distances

    def nearest(self, design: Any) -> Array:
        """Return each row's nearest centre. Of two at the same distance, that is the first."""
        expect_width(design, self.n_features)
        rows, n_rows = rows_of(design), design.shape[0]

        def label(shard: slice) -> Array:
            return self.rank(rows, np.arange(shard.start, shard.stop))[0]

        if n_rows <= 64:
            return label(slice(0, n_rows))
        nanoseconds = row_nanoseconds(design, self.n_outputs)
        return np.concatenate(map_shards(label, n_rows, nanoseconds, 2**15))

    def rank(self, rows: Rows, chosen: Indices) -> tuple[Array, Vector]:
        """Return the chosen rows' nearest centres, and how much farther the next are at least."""
        labels, margins = np.empty(len(chosen), np.int32), np.empty(len(chosen))
        if isinstance(rows, Compressed):
            for block, squares in self._measured(rows, chosen):
                center_kernels.rank_measured(squares, self.n_outputs, labels[block], margins[block])
        else:
            center_kernels.rank_dense(
                rows, chosen, len(chosen), self.screen, panel_for(rows), labels, margins
            )
        return labels, margins

    def own_squares(self, design: Any, labels: Array) -> Vector:
        """Return each row's squared distance from the centre that its label names."""
        rows, points, own = rows_of(design), kernel_array(self.points), np.empty(len(labels))

        def measure(shard: slice) -> None:
            if not isinstance(rows, Compressed):
                center_kernels.own_dense(rows[shard], points, labels[shard], own[shard])
                return
            for block, squares in self._measured(rows, np.arange(shard.start, shard.stop)):
                own[shard][block] = squares[np.arange(len(squares)), labels[shard][block]]

        n_measured = self.n_outputs if isinstance(rows, Compressed) else 0
        map_shards(measure, len(labels), row_nanoseconds(design, n_measured), 2**15)
        return own

    def _measured(self, rows: Any, chosen: Indices) -> Iterator[tuple[slice, Matrix]]:
        """Give the squared distances of sparse rows, a block at a time."""
        layouts, dense_row = self._by_column, np.zeros((1, self.n_features))
        step = max(1, _BLOCK_CELLS // self.n_outputs)
        for start in range(0, len(chosen), step):
            some = chosen[start : start + step]
            squares = np.empty((len(some), len(layouts[2])))
            center_kernels.measure_sparse(rows, some, *layouts, dense_row, squares)
            yield slice(start, start + step), squares

    @cached_property
    def screen(self) -> center_kernels.Screen:
        points, count = kernel_array(self.points), self.n_outputs + -self.n_outputs % TILE
        origin, offsets = np.empty(self.n_features), np.empty(count, np.float32)
        rounded = np.empty((count, self.n_features), np.float32)
        slack = center_kernels.round_centers(points, origin, rounded, offsets)
        return points, origin, rounded, offsets, slack

    @cached_property
    def _panels(self) -> Array:
        return panels_of(self.points)

    @cached_property
    def _by_column(self) -> tuple[Matrix, Matrix, Vector]:
        count = self.n_outputs + -self.n_outputs % 8
        by_column, lengths = aligned_zeros((self.n_features, count), np.float64), np.zeros(count)
        center_kernels.transpose_centers(kernel_array(self.points), by_column, lengths)
        return kernel_array(self.points), by_column, lengths
