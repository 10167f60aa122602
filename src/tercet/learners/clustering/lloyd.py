"""Lloyd's algorithm (1982) as sums over parts, which measures only rows that could have moved.

A part gets the centres and returns its clusters' sums, so an iteration is one round of messages.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError
from tercet.core.pool import parallel_map
from tercet.core.shards import even_shards
from tercet.core.tracked import Tracked
from tercet.learners.clustering import lloyd_kernels as kernels
from tercet.learners.clustering.lloyd_kernels import NO_CLUSTER, SQUARES, WEIGHT
from tercet.learners.weighted_rows import Part, WeightedRows, points_at
from tercet.optimizers.base import Stop
from tercet.representations.centers import Centers, panel_for, part_of, row_nanoseconds
from tercet.representations.hyperplane_kernels import Compressed, dense_rows


@dataclass(frozen=True, eq=False)
class Partition:
    """Where a search for centres ended, and why."""

    centers: Centers
    n_filled: int  # the clusters that have rows
    n_iterations: int
    stop: Stop


class Assignment:
    """Dense or CSR rows, each in the cluster of its nearest centre."""

    def __init__(self, rows: WeightedRows, n_clusters: int) -> None:
        self._rows, self._tracked = rows, Tracked(rows.parts, _Labelling.of, n_clusters)
        self._peaks, self._moves = np.empty((n_clusters, 2)), np.empty(n_clusters)
        self._drifts = np.empty(1 + n_clusters)  # the first is that of rows with no cluster

    def labels(self) -> Array:
        """Gather every row's cluster."""
        return np.concatenate(self._tracked.pairs.map(_labels))

    def start(self, centers: Centers) -> None:
        """Assign every row afresh."""
        self._peaks.fill(0)
        self._drifts.fill(0)
        self._assign(centers, None)

    def _assign(self, centers: Centers, due_share: float | None) -> None:
        given = centers, self._drifts.copy(), self._rows.origin, due_share
        sums, n_measured = self._tracked.sum(_assign, *given)
        self.sums, self._due_share = kernel_array(sums), n_measured / self._rows.n_rows
        self._state = kernels.judge_sums(self.sums, self._peaks)
        if self._state == kernels.HAS_CANCELLED:
            self.start(centers)

    def inertia(self, centers: Centers) -> float:
        return self._tracked.pairs.sum(_inertia, centers)

    def mean_variance(self) -> float:
        """Return the mean of the columns' variances, which sets the scale of a tolerance."""
        rows, sums = self._rows, self.sums.sum(axis=0) / self._rows.total
        mean, mean_square = sums[: rows.width], sums[SQUARES:WEIGHT].sum()
        squared_mean = np.square(mean).sum()
        if squared_mean > 0.999_999 * mean_square > 0:  # sparse rows far from the origin
            center = Centers((rows.origin + mean)[None])
            return float(rows.parts.sum(inertia_of, center) / rows.total / rows.width)
        return float(mean_square - squared_mean) / len(mean)

    def descend(self, centers: Centers, max_iter: int, tol: float) -> Partition:
        """Move the centres until their squared moves add up to `tol` times the mean variance."""
        self.start(centers)
        with np.errstate(all="ignore"):
            least_move = tol * self.mean_variance()
        stop: Stop = "iterations"
        n_iterations = 0
        while stop == "iterations" and n_iterations < max_iter:
            sums = self._refilled(centers) if self._state == kernels.HAS_EMPTY else self.sums
            points = np.empty_like(centers.points)
            move = kernels.move_centers(
                sums, self._rows.origin, centers.points, points, self._moves, self._drifts
            )
            centers, n_iterations = Centers(points), n_iterations + 1
            self._assign(centers, self._due_share)
            if not move > least_move:
                stop = "converged"
            elif time_is_up():
                stop = "deadline"
        return Partition(centers, int(np.count_nonzero(self.sums[:, WEIGHT])), n_iterations, stop)

    def _refilled(self, centers: Centers) -> Matrix:
        """For this one move, give each empty cluster a row that is farthest from its centre."""
        sums, origin = self.sums.copy(), self._rows.origin
        empty = np.flatnonzero(sums[:, WEIGHT] <= 0)
        rounding = 1e-28 * np.square([centers.points, centers.points - origin]).sum((0, 2))
        far = self._tracked.pairs.sum(_farthest, centers, rounding, len(empty))
        far.sort(key=lambda row: -row.square)
        for cluster, row in zip(empty, far, strict=False):
            for receiver, weight in (cluster, row.weight), (row.label, -row.weight):
                sums[receiver, : len(origin)] += weight * (row.point - origin)
                sums[receiver, WEIGHT] += weight
        return sums


def nearest_squares(X: Any, centers: Centers) -> Vector:
    """Return each row's squared distance from its nearest centre."""
    return centers.own_squares(X, centers.nearest(X))


def inertia_of(part: Part, centers: Centers) -> float:
    return float(np.einsum("i,i", nearest_squares(part.X, centers), part.weights))


def sums_and_inertia(part: Part, centers: Centers, origin: Vector) -> tuple[Matrix, float]:
    """Assign rows that are seen only once, such as a batch."""
    kept = _Labelling.of(part, centers.n_outputs)
    sums = _assign(part, kept, centers, np.zeros(1 + centers.n_outputs), origin, None)[0]
    return sums, _inertia((part, kept), centers)


class _Labelling(NamedTuple):
    """What a part keeps between iterations. Each cut is the work of one thread at a time."""

    labels: Array
    limits: Vector  # a row keeps its label for certain until its cluster's drift reaches this
    sums: Array  # each cut's
    cuts: list[slice]
    work: list[Any]
    nanoseconds: float  # to measure every row

    @classmethod
    def of(cls, part: Part, n_clusters: int) -> "_Labelling":
        (n_rows, width), X = part.X.shape, part.X
        nanoseconds, length = n_rows * row_nanoseconds(X, n_clusters), kernels.line_length(width)
        # Most passes measure a small share of the rows, so there are fewer cuts than one needs.
        cuts = even_shards(n_rows, nanoseconds / 2, n_clusters * length)
        sums = aligned_zeros((len(cuts), n_clusters, length), np.float64)
        work = [_work_arrays(X, cut.stop - cut.start) for cut in cuts]
        return cls(np.empty(n_rows, np.int32), np.empty(n_rows), sums, cuts, work, nanoseconds)


def _work_arrays(X: Any, n_rows: int) -> Any:
    if not isinstance(X, np.ndarray):
        return np.empty(kernels.list_length(n_rows), np.int64)
    size = kernels.list_length(min(2048, max(256, 2**16 // X.shape[1])))
    return panel_for(X), np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size)


def _assign(
    part: Part,
    kept: _Labelling,
    centers: Centers,
    drifts: Vector,
    origin: Vector,
    due_share: float | None,
) -> tuple[Matrix, int]:
    """Give each row to its nearest centre. Return the sums, and how many rows were measured.

    `due_share` is the share that was measured last time, or None to start afresh.
    """
    rows = dense_rows(part.X) if isinstance(part.X, np.ndarray) else Compressed.of(part.X)
    weights = kernel_array(part.weights)
    drifts, origin = kernel_array(drifts), kernel_array(origin)

    def assign(at: int) -> int:
        cut, sums, work = kept.cuts[at], kept.sums[at], kept.work[at]
        labels, limits = kept.labels[cut], kept.limits[cut]
        if due_share is None:
            labels[:], limits[:], sums[:] = NO_CLUSTER, -np.inf, 0
        if not isinstance(rows, Compressed):
            state = labels, limits, weights[cut], origin, sums
            return kernels.assign_dense(rows[cut], centers.screen, drifts, *state, work)
        some, due = part_of(rows, cut), work[: kernels.list_due(labels, limits, drifts, 0, work)[0]]
        found, margins = centers.rank(some, due)
        n_moved = kernels.relabel(due, len(due), found, margins, drifts, labels, limits)
        kernels.transfer_sparse(some, due[:n_moved], found, labels, weights[cut], sums)
        return len(due)

    if len(kept.cuts) == 1:
        return kept.sums[0], assign(0)
    nanoseconds = len(weights) + 0.7 * kept.nanoseconds * (1 if due_share is None else due_share)
    n_measured = sum(parallel_map(assign, range(len(kept.cuts)), nanoseconds))
    return kept.sums.sum(axis=0), n_measured


def _labels(pair: tuple[Part, _Labelling]) -> Array:
    return pair[1].labels


def _inertia(pair: tuple[Part, _Labelling], centers: Centers) -> float:
    part, kept = pair
    inertia = float(np.einsum("i,i", centers.own_squares(part.X, kept.labels), part.weights))
    if not math.isfinite(inertia):
        raise DataError("The distances between rows are too large for float64. Scale them down.")
    return inertia


class _FarRow(NamedTuple):
    square: float
    label: int
    weight: float
    point: Vector


def _farthest(
    pair: tuple[Part, _Labelling], centers: Centers, rounding: Vector, count: int
) -> list[_FarRow]:
    X, weights, labels = pair[0].X, pair[0].weights, pair[1].labels
    squares = centers.own_squares(X, labels) * (weights > 0)
    far = np.flatnonzero(squares > rounding[labels])
    if len(far) > count:
        far = far[squares[far] >= np.partition(squares[far], -count)[-count]]
    far = far[np.argsort(-squares[far], kind="stable")[:count]]
    return list(map(_FarRow, squares[far], labels[far], weights[far], points_at(X, far)))
