"""One step of mini-batch k-means, on rows that are picked by number and read where they lie.

A cluster's line of `sums` is laid out as for Lloyd's algorithm, but its squares are the rows'
squared distances from the centre, and dense rows are summed about that centre.
"""

from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.core.lane_math import total
from tercet.core.shards import sum_of_shards
from tercet.core.simd import load, multiply_add, splat, store
from tercet.learners.clustering.lloyd_kernels import SQUARES, WEIGHT, line_length
from tercet.representations.center_kernels import rank_dense
from tercet.representations.centers import Centers, panel_for, row_nanoseconds, rows_of
from tercet.representations.hyperplane_kernels import Compressed, entries_of
from tercet.representations.tiles import load_some


class Batches:
    """Dense or CSR rows, from which each step takes some."""

    def __init__(self, X: Any, n_clusters: int) -> None:
        self.X, self._rows, self._nanoseconds = X, rows_of(X), row_nanoseconds(X, n_clusters)

    def step(
        self, picks: Indices, weights: Vector, centers: Centers, counts: Vector
    ) -> tuple[Matrix, float]:
        """Return the means of the centres' `counts` old rows and the batch's, and count those too.

        Also return the batch's inertia before the move.
        """
        old, nanoseconds = kernel_array(centers.points), len(picks) * self._nanoseconds
        sums = sum_of_shards(
            lambda cut: self._sums(picks[cut], weights[cut], centers),
            len(picks),
            nanoseconds,
            old.size,
        )
        new = np.empty(old.shape)
        return new, _absorb(sums, isinstance(self._rows, Compressed), counts, old, new)

    def _sums(self, picks: Indices, weights: Vector, centers: Centers) -> Matrix:
        rows, (count, width) = self._rows, centers.points.shape
        sums, labels = np.zeros((count, line_length(width))), np.empty(len(picks), np.int32)
        if isinstance(rows, Compressed):
            squares = centers.rank_sparse(rows, picks, labels)[1]
            _add_sparse(rows, picks, labels, weights, squares, sums)
        else:
            screen, margins = centers.screen, np.empty(len(picks))
            rank_dense(rows, picks, len(picks), screen, panel_for(rows), labels, margins)
            _add_dense(rows, picks, labels, weights, screen[0], sums)
        return sums


@kernel
def _add_dense(
    rows: Array, picks: Indices, labels: Array, weights: Vector, points: Matrix, sums: Matrix
) -> None:
    width, end = rows.shape[1], sums.shape[1]
    for at in range(len(picks)):
        row, label, squares = picks[at], labels[at], splat(0.0, 8)
        weight, line = weights[at], label * end
        for column in range(0, width, 8):
            gaps = load_some(rows, row * width + column, width - column)
            gaps -= load_some(points, label * width + column, width - column)
            store(sums, line + column, multiply_add(gaps, weight, load(sums, line + column, 8)))
            squares = multiply_add(gaps * weight, gaps, squares)
        store(sums, line + end + SQUARES, load(sums, line + end + SQUARES, 8) + squares)
        sums[np.uint64(label), np.uint64(end + WEIGHT)] += weight


@kernel
def _add_sparse(
    rows: Compressed, picks: Indices, labels: Array, weights: Vector, squares: Vector, sums: Matrix
) -> None:
    end = sums.shape[1]
    for at in range(len(picks)):
        label, weight = np.uint64(labels[at]), weights[at]
        for entry in entries_of(rows, picks[at]):
            sums[label, rows.indices[entry]] += weight * rows.values[entry]
        sums[label, end + SQUARES] += weight * squares[at]
        sums[label, end + WEIGHT] += weight


@kernel
def _absorb(sums: Matrix, are_about_zero: bool, counts: Vector, old: Matrix, new: Matrix) -> float:
    inertia, end = 0.0, sums.shape[1]
    for cluster in range(len(new)):
        weight = sums[cluster, end + WEIGHT]
        counts[cluster] += weight
        rate, own = 1 / counts[cluster] if weight > 0 else 0.0, weight * are_about_zero
        for column in range(np.uint64(new.shape[1])):
            pull = sums[cluster, column] - own * old[cluster, column]
            new[cluster, column] = old[cluster, column] + rate * pull
        inertia += total(load(sums, (cluster + 1) * end + SQUARES, 8))
    return inertia
