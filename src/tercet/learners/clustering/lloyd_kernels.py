"""The sums of each cluster's rows, kept up to date as rows change clusters.

A cluster's line of `sums` holds its weighted rows less the origin, in whole groups of 8 columns;
then 8 lanes that add up to their weighted squared lengths; then its weight, in 8 more.
"""

import math

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, int64, kernel
from tercet.core.lane_math import total
from tercet.core.simd import (
    Lanes,
    gather,
    load,
    lowest_one,
    mask_to_bits,
    multiply_add,
    splat,
    store,
)
from tercet.representations.center_kernels import Screen, rank_dense
from tercet.representations.gaps import squared_gap
from tercet.representations.hyperplane_kernels import Compressed, entries_of
from tercet.representations.tiles import load_some

SQUARES, WEIGHT = -16, -8
NO_CLUSTER = -1
SOUND, HAS_EMPTY, HAS_CANCELLED = range(3)
_SCANNED = 64


def line_length(n_features: int) -> int:
    return n_features + -n_features % 8 - SQUARES


def list_length(n_rows: int) -> int:
    """Return the room that `list_due` needs to list this many rows."""
    return n_rows + _SCANNED


@kernel
def list_due(
    labels: Array, limits: Vector, drifts: Vector, start: int, due: Indices
) -> tuple[int, int]:
    """List rows whose margin the centres' moves may have used up, until the list is full.

    Return their count, and the row to go on from.
    """
    count = 0
    while start < len(labels) and count + _SCANNED <= len(due):
        bits, n_rows = np.uint64(0), min(_SCANNED, len(labels) - start)
        for at in range(0, n_rows & -8, 8):
            own = gather(drifts, load(labels, start + at, 8) + 1)
            bits |= (mask_to_bits(load(limits, start + at, 8) > own) ^ np.uint64(255)) << np.uint64(
                at
            )
        for at in range(n_rows & -8, n_rows):
            is_due = not limits[start + at] > drifts[labels[start + at] + 1]
            bits |= np.uint64(is_due) << np.uint64(at)
        while bits:
            due[np.uint64(count)], count = start + np.int64(lowest_one(bits)), count + 1
            bits &= bits - np.uint64(1)
        start += _SCANNED
    return count, start


@kernel
def relabel(
    due: Indices,
    n_due: int,
    found: Array,
    margins: Vector,
    drifts: Vector,
    labels: Array,
    limits: Vector,
) -> int:
    """Record a ranking. List the rows that moved in `due`, and their old labels in `found`."""
    count = np.uint64(0)
    for at in range(np.uint64(n_due)):
        row, new = np.uint64(due[at]), found[at]
        old, labels[row] = labels[row], new
        limits[row] = margins[at] + drifts[np.uint64(new + 1)]
        due[count], found[count] = row, old
        count += np.uint64(old != new)
    return int(np.int64(count))


@inlined
def _shift(sums: Matrix, column: int, old: int, new: int, values: Lanes) -> None:
    at = new * sums.shape[1] + column
    store(sums, at, load(sums, at, 8) + values)
    if old != NO_CLUSTER:
        at = old * sums.shape[1] + column
        store(sums, at, load(sums, at, 8) - values)


@kernel
def assign_dense(
    rows: Array,
    screen: Screen,
    drifts: Vector,
    labels: Array,
    limits: Vector,
    weights: Vector,
    origin: Vector,
    sums: Matrix,
    work: tuple[Array, Indices, Array, Vector],
) -> int:
    """Rank and transfer the due rows, as many at a time as stay in the cache, and count them."""
    panel, due, found, margins = work
    width, end, start, n_ranked = rows.shape[1], sums.shape[1], int64(0), 0
    while start < len(labels):
        count, start = list_due(labels, limits, drifts, start, due)
        rank_dense(rows, due, count, screen, panel, found, margins)
        n_ranked += count
        for at in range(relabel(due, count, found, margins, drifts, labels, limits)):
            row, squares = due[at], splat(0.0, 8)
            old, new, weight = found[at], labels[np.uint64(row)], weights[np.uint64(row)]
            for column in range(0, width, 8):
                values = load_some(rows, row * width + column, width - column)
                values -= load_some(origin, column, width - column)
                _shift(sums, column, old, new, values * weight)
                squares = multiply_add(values * weight, values, squares)
            _shift(sums, end + SQUARES, old, new, squares)
            _shift(sums, end + WEIGHT, old, new, splat(weight, 8))
    return n_ranked


@kernel
def transfer_sparse(
    rows: Compressed, movers: Indices, olds: Array, labels: Array, weights: Vector, sums: Matrix
) -> None:
    end = sums.shape[1]
    for at in range(len(movers)):
        row, squares = movers[at], 0.0
        old, new, weight = olds[at], labels[row], weights[row]
        for entry in entries_of(rows, row):
            value = weight * rows.values[entry]
            sums[np.uint64(new), rows.indices[entry]] += value
            if old != NO_CLUSTER:
                sums[np.uint64(old), rows.indices[entry]] -= value
            squares += value * rows.values[entry]
        _shift(sums, end + SQUARES, old, new, splat(squares / 8, 8))
        _shift(sums, end + WEIGHT, old, new, splat(weight, 8))


@kernel
def judge_sums(sums: Matrix, peaks: Matrix) -> int:
    """Say whether the sums can be trusted.

    One that has fallen far below its peak holds the rounding errors of the rows that left it.
    """
    state, end = SOUND, sums.shape[1]
    for cluster in range(len(sums)):
        squares = total(load(sums, (cluster + 1) * end + SQUARES, 8))
        weight = sums[cluster, end + WEIGHT]
        if squares < 1e-8 * peaks[cluster, 0] or weight < 1e-6 * peaks[cluster, 1]:
            state = HAS_CANCELLED
        peaks[cluster, 0] = max(peaks[cluster, 0], squares)
        peaks[cluster, 1] = max(peaks[cluster, 1], weight)
        state = max(state, SOUND if weight > 0 else HAS_EMPTY)
    return state


@kernel
def move_centers(
    sums: Matrix, origin: Vector, old: Matrix, new: Matrix, moves: Vector, drifts: Vector
) -> float:
    """Write the clusters' means, and return the sum of the centres' squared moves.

    A cluster's drift adds up its own centre's moves and the longest of the others'. No row's margin
    can have shrunk by more than that (Hamerly, 2010).
    """
    squared_moves = longest = second = 0.0
    for cluster in range(len(new)):
        weight = sums[cluster, sums.shape[1] + WEIGHT]
        for column in range(np.uint64(new.shape[1])):
            mean = origin[column] + sums[cluster, column] / weight
            new[cluster, column] = mean if weight > 0 else old[cluster, column]
        square = squared_gap(new, cluster, old, cluster)
        squared_moves, moves[cluster] = squared_moves + square, math.sqrt(square) * (1 + 1e-9)
        longest, second = max(longest, moves[cluster]), max(second, min(longest, moves[cluster]))
    for cluster in range(len(new)):
        others = second if moves[cluster] == longest else longest
        # Rounding must never lose a short move that follows a long one.
        drifts[cluster + 1] = (drifts[cluster + 1] + moves[cluster] + others) * (1 + 1e-15)
    return squared_moves
