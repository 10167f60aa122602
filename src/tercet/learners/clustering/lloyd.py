"""Lloyd's algorithm (1982) as sums over shards, which measures only rows that could have moved."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError
from tercet.core.pool import parallel_map
from tercet.core.shards import even_shards
from tercet.learners.clustering import lloyd_kernels as kernels
from tercet.learners.clustering.lloyd_kernels import NO_CLUSTER, SQUARES, WEIGHT
from tercet.optimizers.base import Stop
from tercet.representations.centers import (
    Centers,
    Rows,
    panel_for,
    part_of,
    row_nanoseconds,
    rows_of,
)
from tercet.representations.gaps import amid
from tercet.representations.hyperplane_kernels import Compressed


@dataclass(frozen=True, eq=False)
class Partition:
    """Where a search for centres ended, and why."""

    centers: Centers
    labels: Array
    inertia: float
    n_filled: int  # the clusters that have rows
    n_iterations: int
    stop: Stop


def points_at(X: Any, picks: Indices) -> Matrix:
    """Return some dense or sparse rows as centres."""
    return kernel_array(X[picks] if isinstance(X, np.ndarray) else X[picks].toarray())


class Shard:
    """Some rows, their clusters, and those clusters' sums. It needs no other shard's rows."""

    def __init__(self, rows: Rows, weights: Vector, origin: Vector, sums: Matrix) -> None:
        self._rows, self._weights, self._origin, self._sums = rows, weights, origin, sums
        self.labels = np.empty(len(weights), np.int32)
        # A row keeps its label for certain until its cluster's drift reaches its limit.
        self._limits = np.empty(len(weights))
        if isinstance(rows, Compressed):
            self._due = np.empty(kernels.list_length(len(weights)), np.int64)
        else:
            size = kernels.list_length(min(2048, max(256, 2**16 // rows.shape[1])))
            lists = np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size)
            self._work = panel_for(rows), *lists

    def clear(self) -> None:
        self.labels.fill(NO_CLUSTER)
        self._limits.fill(-np.inf)
        self._sums.fill(0)

    def assign(self, centers: Centers, drifts: Vector) -> int:
        """Give each row to its nearest centre, and return how many had to be measured."""
        rows, labels, limits = self._rows, self.labels, self._limits
        if not isinstance(rows, Compressed):
            state = labels, limits, self._weights, self._origin, self._sums
            return kernels.assign_dense(rows, centers.screen, drifts, *state, self._work)
        due = self._due[: kernels.list_due(labels, limits, drifts, 0, self._due)[0]]
        found, margins = centers.rank(rows, due)
        n_moved = kernels.relabel(due, len(due), found, margins, drifts, labels, limits)
        kernels.transfer_sparse(rows, due[:n_moved], found, labels, self._weights, self._sums)
        return len(due)

    def squares(self, centers: Centers) -> Vector:
        return centers.own_squares(self._rows, self.labels)


class Assignment:
    """Dense or CSR rows in shards, each row in the cluster of its nearest centre."""

    def __init__(self, X: Any, weights: Vector, n_clusters: int) -> None:
        (n_rows, width), rows = X.shape, rows_of(X)
        self._X, self._weights = X, weights
        self._row_nanoseconds = row_nanoseconds(X, n_clusters)
        self.origin = amid(X) if isinstance(X, np.ndarray) else np.zeros(width)
        self.sums = np.empty((n_clusters, kernels.line_length(width)))
        # Most passes measure a small share of the rows, so there are fewer shards than one needs.
        cuts = even_shards(n_rows, n_rows * self._row_nanoseconds / 2, self.sums.size)
        self._by_shard = aligned_zeros((len(cuts), *self.sums.shape), np.float64)
        self._shards = [
            Shard(part_of(rows, cut), weights[cut], self.origin, sums)
            for cut, sums in zip(cuts, self._by_shard, strict=True)
        ]
        self._peaks, self._moves = np.empty((n_clusters, 2)), np.empty(n_clusters)
        self._drifts = np.empty(1 + n_clusters)  # the first is that of rows with no cluster

    @property
    def labels(self) -> Array:
        return np.concatenate([shard.labels for shard in self._shards])

    def start(self, centers: Centers) -> None:
        """Assign every row afresh."""
        for shard in self._shards:
            shard.clear()
        self._peaks.fill(0)
        self._drifts.fill(0)
        self._n_measured = len(self._weights)
        self._assign(centers)

    def _assign(self, centers: Centers) -> None:
        nanoseconds = len(self._weights) + 0.7 * self._n_measured * self._row_nanoseconds
        self._n_measured = sum(
            parallel_map(lambda part: part.assign(centers, self._drifts), self._shards, nanoseconds)
        )
        self._state = kernels.add_shards(self._by_shard, self.sums, self._peaks)
        if self._state == kernels.HAS_CANCELLED:
            self.start(centers)

    def squares(self, centers: Centers) -> Vector:
        """Return each row's squared distance from its own centre."""
        nanoseconds = len(self._weights) * self._row_nanoseconds
        return np.concatenate(
            parallel_map(lambda shard: shard.squares(centers), self._shards, nanoseconds)
        )

    def inertia(self, centers: Centers) -> float:
        inertia = float(np.einsum("i,i", self.squares(centers), self._weights))
        if not math.isfinite(inertia):
            raise DataError(
                "The distances between rows are too large for float64. Scale them down."
            )
        return inertia

    def mean_variance(self) -> float:
        """Return the mean of the columns' variances, which sets the scale of a tolerance."""
        sums = self.sums.sum(axis=0) / self.sums[:, WEIGHT].sum()
        mean, mean_square = sums[: len(self.origin)], sums[SQUARES:WEIGHT].sum()
        if np.square(mean).sum() > 0.999_999 * mean_square > 0:  # sparse rows far from the origin
            center = Centers((self.origin + mean)[None])
            squares = center.own_squares(rows_of(self._X), np.zeros_like(self.labels))
            return float(np.average(squares, weights=self._weights)) / len(mean)
        return float(mean_square - np.square(mean).sum()) / len(mean)

    def descend(self, centers: Centers, max_iter: int, tol: float) -> Partition:
        """Move the centres until their squared moves add up to `tol` times the mean variance."""
        self.start(centers)
        with np.errstate(all="ignore"):
            least_move = tol * self.mean_variance()
        stop: Stop = "iterations"
        n_iterations = 0
        while stop == "iterations" and n_iterations < max_iter:
            if self._state == kernels.HAS_EMPTY:
                self._fill_empty_clusters(centers)
            points = np.empty_like(centers.points)
            move = kernels.move_centers(
                self.sums, self.origin, centers.points, points, self._moves, self._drifts
            )
            centers, n_iterations = Centers(points), n_iterations + 1
            self._assign(centers)
            if not move > least_move:
                stop = "converged"
            elif time_is_up():
                stop = "deadline"
        n_filled = int(np.count_nonzero(self.sums[:, WEIGHT]))
        return Partition(centers, self.labels, self.inertia(centers), n_filled, n_iterations, stop)

    def _fill_empty_clusters(self, centers: Centers) -> None:
        """For this one move, give each empty cluster a row that is farthest from its centre."""
        empty, labels = np.flatnonzero(self.sums[:, WEIGHT] <= 0), self.labels
        squares = self.squares(centers) * (self._weights > 0)
        rounding = 1e-28 * np.square([centers.points, centers.points - self.origin]).sum((0, 2))
        far = np.flatnonzero(squares > rounding[labels])
        far = far[np.argsort(-squares[far], kind="stable")[: len(empty)]]
        for cluster, row, point in zip(empty, far, points_at(self._X, far), strict=False):
            for receiver, weight in (
                (cluster, self._weights[row]),
                (labels[row], -self._weights[row]),
            ):
                self.sums[receiver, : len(point)] += weight * (point - self.origin)
                self.sums[receiver, WEIGHT] += weight
