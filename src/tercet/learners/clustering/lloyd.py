"""Lloyd's algorithm (1982) as sums over parts, which measures only rows that could have moved.

A part gets the centres and returns its clusters' sums, so an iteration is one round of messages.
"""

import functools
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
from tercet.representations.centers import (
    Centers,
    panel_for,
    row_nanoseconds,
    screen_of,
    screen_room,
)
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

    def start(self, points: Matrix) -> None:
        """Assign every row afresh."""
        self._peaks.fill(0)
        self._drifts.fill(0)
        self._assign(points, None)

    def _assign(self, points: Matrix, due_share: float | None) -> None:
        given = points, self._drifts.copy(), self._rows.origin, due_share
        sums, n_measured = self._tracked.sum(_assign, *given)
        self._sums, self._due_share = kernel_array(sums), n_measured / self._rows.n_rows
        self._state = kernels.judge_sums(self._sums, self._peaks)
        if self._state == kernels.HAS_CANCELLED:
            self.start(points)

    def inertia(self, centers: Centers) -> float:
        """Take the centres that the rows were last assigned to."""
        return finite_inertia(self._tracked.pairs.sum(_inertia, centers))

    def mean_variance(self) -> float:
        """Return the mean of the columns' variances, which sets the scale of a tolerance."""
        rows, sums = self._rows, self._sums.sum(axis=0) / self._rows.total
        mean, mean_square = sums[: rows.width], sums[SQUARES:WEIGHT].sum()
        squared_mean = np.square(mean).sum()
        if squared_mean > 0.999_999 * mean_square > 0:  # sparse rows far from the origin
            center = Centers((rows.origin + mean)[None])
            return float(rows.parts.sum(inertia_of, center) / rows.total / rows.width)
        return float(mean_square - squared_mean) / len(mean)

    def descend(self, centers: Centers, max_iter: int, tol: float) -> Partition:
        """Move the centres until their squared moves add up to `tol` times the mean variance."""
        points = kernel_array(centers.points)
        self.start(points)
        with np.errstate(all="ignore"):
            least_move = tol * self.mean_variance()
        stop: Stop = "iterations"
        n_iterations = 0
        while stop == "iterations" and n_iterations < max_iter:
            sums = self._refilled(points) if self._state == kernels.HAS_EMPTY else self._sums
            old, points, n_iterations = points, np.empty_like(points), n_iterations + 1
            move = kernels.move_centers(
                sums, self._rows.origin, old, points, self._moves, self._drifts
            )
            self._assign(points, self._due_share)
            if not move > least_move:
                stop = "converged"
            elif time_is_up():
                stop = "deadline"
        n_filled = int(np.count_nonzero(self._sums[:, WEIGHT]))
        return Partition(Centers(points), n_filled, n_iterations, stop)

    def _refilled(self, points: Matrix) -> Matrix:
        """For this one move, give each empty cluster a row that is farthest from its centre."""
        sums, origin = self._sums.copy(), self._rows.origin
        empty = np.flatnonzero(sums[:, WEIGHT] <= 0)
        rounding = 1e-28 * np.square([points, points - origin]).sum((0, 2))
        far = self._tracked.pairs.sum(_farthest, Centers(points), rounding, len(empty))
        far.sort(key=lambda row: -row.square)
        for cluster, row in zip(empty, far, strict=False):
            for receiver, weight in (cluster, row.weight), (row.label, -row.weight):
                sums[receiver, : len(origin)] += weight * (row.point - origin)
                sums[receiver, WEIGHT] += weight
        return sums


def finite_inertia(inertia: float) -> float:
    if not math.isfinite(inertia):
        raise DataError("The distances between rows are too large for float64. Scale them down.")
    return inertia


def inertia_of(part: Part, centers: Centers) -> float:
    return float(np.einsum("i,i", centers.nearest_squares(part.X)[1], part.weights))


class _Labelling(NamedTuple):
    """What a part keeps between iterations. Each cut is the work of one thread at a time."""

    labels: Array
    limits: Vector  # a row keeps its label for certain until its cluster's drift reaches this
    sums: Array  # each cut's
    cuts: list[slice]
    work: list[Any]
    room: tuple[Vector, Array, Array]  # for the centres' screen
    nanoseconds: float  # to measure every row

    @classmethod
    def of(cls, part: Part, n_clusters: int) -> "_Labelling":
        (n_rows, width), X = part.X.shape, part.X
        nanoseconds, length = n_rows * row_nanoseconds(X, n_clusters), kernels.line_length(width)
        # Most passes measure a small share of the rows, so there are fewer cuts than one needs.
        cuts = even_shards(n_rows, nanoseconds / 2, n_clusters * length)
        sums = aligned_zeros((len(cuts), n_clusters, length), np.float64)
        work = [_work_arrays(X, cut.stop - cut.start) for cut in cuts]
        labels, room = np.empty(n_rows, np.int32), screen_room(n_clusters, width)
        return cls(labels, np.empty(n_rows), sums, cuts, work, room, nanoseconds)


def _work_arrays(X: Any, n_rows: int) -> Any:
    if not isinstance(X, np.ndarray):
        return np.empty(kernels.list_length(n_rows), np.int64)
    size = kernels.list_length(min(2048, max(256, 2**16 // X.shape[1])))
    return panel_for(X), np.empty(size, np.int64), np.empty(size, np.int32), np.empty(size)


def _assign(
    part: Part,
    kept: _Labelling,
    points: Matrix,
    drifts: Vector,
    origin: Vector,
    due_share: float | None,
) -> tuple[Matrix, int]:
    """Give each row to its nearest centre. Return the sums, and how many rows were measured.

    `due_share` is the share that was measured last time, or None to start afresh.
    """
    if due_share is None:
        kept.labels[:], kept.limits[:], kept.sums[:], due_share = NO_CLUSTER, -np.inf, 0, 1.0
    X, weights = part.X, kernel_array(part.weights)
    points, drifts, origin = kernel_array(points), kernel_array(drifts), kernel_array(origin)
    if isinstance(X, np.ndarray):
        rows, screen = dense_rows(X), screen_of(points, kept.room)

        def assign_cut(at: int) -> int:
            cut = kept.cuts[at]
            state = kept.labels[cut], kept.limits[cut], weights[cut], origin, kept.sums[at]
            return kernels.assign_dense(rows[cut], screen, drifts, *state, kept.work[at])

    else:
        given = Compressed.of(X), weights, kept, Centers(points), drifts
        assign_cut = functools.partial(_assign_sparse, *given)
    if len(kept.cuts) == 1:
        return kept.sums[0], assign_cut(0)
    nanoseconds = len(weights) + 0.7 * kept.nanoseconds * due_share
    n_measured = sum(parallel_map(assign_cut, range(len(kept.cuts)), nanoseconds))
    return kept.sums.sum(axis=0), n_measured


def _assign_sparse(
    rows: Compressed, weights: Vector, kept: _Labelling, centers: Centers, drifts: Vector, at: int
) -> int:
    cut, due = kept.cuts[at], kept.work[at]
    some = rows._replace(starts=rows.starts[cut.start : cut.stop + 1])
    labels, limits = kept.labels[cut], kept.limits[cut]
    due = due[: kernels.list_due(labels, limits, drifts, 0, due)[0]]
    found = np.empty(len(due), np.int32)
    margins = centers.rank_sparse(some, due, found)[0]
    n_moved = kernels.relabel(due, len(due), found, margins, drifts, labels, limits)
    kernels.transfer_sparse(some, due[:n_moved], found, labels, weights[cut], kept.sums[at])
    return len(due)


def _labels(pair: tuple[Part, _Labelling]) -> Array:
    return pair[1].labels


def _inertia(pair: tuple[Part, _Labelling], centers: Centers) -> float:
    part, kept = pair
    return float(np.einsum("i,i", centers.own_squares(part.X, kept.labels), part.weights))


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
