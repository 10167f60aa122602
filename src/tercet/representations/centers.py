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
from tercet.core.errors import DataError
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
_FEW_ROWS = 4
_LANES = lane_count(np.float32)


def rows_of(design: Any) -> Rows:
    """Return dense or sparse rows as the kernels take them, with no copy if they are already."""
    if isinstance(design, np.ndarray):
        return dense_rows(design)
    return Compressed.of(without_repeats(design.tocsr()))


def row_nanoseconds(design: Any, n_centers: int) -> float:
    """Estimate how long it takes to find one row's nearest centre."""
    if isinstance(design, np.ndarray):
        return float(4 + (design.shape[1] + 5) * (0.3 + n_centers / 100))
    return float(20 + n_centers + design.nnz / max(1, design.shape[0]) * (1 + n_centers / 8))


def panel_for(rows: Array) -> Array:
    """Return the work array of `rank_dense`."""
    return aligned_zeros((2, rows.shape[1], _LANES), np.float32)


def screen_room(count: int, width: int) -> tuple[Vector, Array, Array]:
    count += -count % TILE
    return np.empty(width), np.empty((count, width), np.float32), np.empty(count, np.float32)


def screen_of(points: Matrix, room: tuple[Vector, Array, Array]) -> center_kernels.Screen:
    return points, *room, center_kernels.round_centers(points, *room)


def _expect_finite(are_finite: bool) -> None:
    if not are_finite:
        raise DataError(
            "X holds NaN or infinity, or its distances are too large for float64. Fill its gaps, "
            "or scale it down."
        )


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
        rows, labels = rows_of(design), np.empty(design.shape[0], np.int32)
        if len(labels) <= _FEW_ROWS and isinstance(rows, np.ndarray):
            _expect_finite(center_kernels.label_few(rows, kernel_array(self.points), labels))
        else:
            nanoseconds = row_nanoseconds(design, self.n_outputs)
            map_shards(lambda at: self._label(rows, at, labels[at]), len(labels), nanoseconds)
        return labels

    def nearest_squares(self, design: Any) -> tuple[Array, Vector]:
        """Return `nearest`, and the squared distances. Rows are read from memory only once."""
        rows, n_rows = rows_of(design), design.shape[0]
        labels, own = np.empty(n_rows, np.int32), np.empty(n_rows)

        def measure(shard: slice) -> None:
            if isinstance(rows, Compressed):
                chosen = np.arange(shard.start, shard.stop)
                own[shard] = self.rank_sparse(rows, chosen, labels[shard])[1]
            else:
                self._label(rows, shard, labels[shard])
                center_kernels.own_dense(rows[shard], self.screen[0], labels[shard], own[shard])

        map_shards(measure, n_rows, row_nanoseconds(design, self.n_outputs), 4096)
        return labels, own

    def own_squares(self, design: Any, labels: Array) -> Vector:
        """Return the squared distances of rows whose nearest centres are known."""
        if not isinstance(design, np.ndarray):
            return self.nearest_squares(design)[1]
        rows, points, own = dense_rows(design), kernel_array(self.points), np.empty(len(labels))
        map_shards(
            lambda at: center_kernels.own_dense(rows[at], points, labels[at], own[at]),
            len(own),
            row_nanoseconds(design, 0),
            2**15,
        )
        return own

    def rank_sparse(
        self, rows: Compressed, chosen: Indices, labels: Array
    ) -> tuple[Vector, Vector]:
        """Write the chosen rows' labels. Return their margins, and their squared distances."""
        margins, own = np.empty((2, len(chosen)))
        for at, squares in self._measured(rows, chosen):
            center_kernels.rank_measured(squares, self.n_outputs, labels[at], margins[at], own[at])
        return margins, own

    def _label(self, rows: Rows, shard: slice, labels: Array) -> None:
        chosen = np.arange(shard.start, shard.stop)
        if isinstance(rows, Compressed):
            self.rank_sparse(rows, chosen, labels)
        else:
            work = panel_for(rows), labels, np.empty(len(labels))
            _expect_finite(center_kernels.rank_dense(rows, chosen, len(labels), self.screen, *work))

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
        return screen_of(kernel_array(self.points), screen_room(*self.points.shape))

    @cached_property
    def _panels(self) -> Array:
        return panels_of(self.points)

    @cached_property
    def _by_column(self) -> tuple[Matrix, Matrix, Vector]:
        count = self.n_outputs + -self.n_outputs % 8
        by_column, lengths = aligned_zeros((self.n_features, count), np.float64), np.zeros(count)
        center_kernels.transpose_centers(kernel_array(self.points), by_column, lengths)
        return kernel_array(self.points), by_column, lengths
