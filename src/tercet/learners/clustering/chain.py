"""Linkage on a matrix of distances, by following nearest neighbours until two are each other's.

This is the chain of Murtagh (1983). A merge changes one column of every row, and columns are slow
to write. So a row catches up with the merges that it has missed only when it is read. A narrow
point's row is not even measured until then, and takes the line of a cluster that is gone.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.core.lane_math import maximum, minimum
from tercet.core.simd import (
    Lanes,
    lane,
    lowest_one,
    mask_to_bits,
    prefetch,
    splat,
    square_root,
    store,
)
from tercet.core.wide_lanes import count_lanes, highest, load_wide
from tercet.representations.gaps import panels_of

LINKAGES = ("ward", "complete", "average", "single")
_WARD, _COMPLETE, _AVERAGE, _SINGLE = range(4)
_CELLS_FOR_A_CALL = 2**25
# The columns of so small a matrix are quicker to read than to work out again.
_CACHED_CELLS = 2**22


class Merges(NamedTuple):
    """Each merge names one row from each of its two clusters."""

    pairs: Indices
    heights: Vector


class _State(NamedTuple):
    sizes: Vector  # of the cluster in each row's place, or 0
    n_seen: Indices  # how many merges each row has caught up with
    lines: Indices  # which line of the matrix holds each row, or -1
    spare: Indices  # a stack of unused lines, whose height is last
    chain: Indices  # a stack of rows, whose height is last
    pairs: Indices  # the place that is given up, and the place that the new cluster takes
    pair_sizes: Matrix
    heights: Vector
    reads_columns: bool


def merges_of_matrix(distances: Matrix, linkage: str) -> Merges:
    """Use up a symmetric matrix whose rows are padded to whole wide loads. Ties go as in SciPy."""
    distances[:, len(distances) :] = np.inf
    np.fill_diagonal(distances, np.inf)
    return _merges(distances, np.empty((0, 0, 0)), linkage)


def merges_of_points(points: Matrix, linkage: str) -> Merges:
    """Link by Euclidean distance. Most of the matrix is never touched, and so takes no memory."""
    panels = panels_of(points)
    return _merges(np.empty((len(points), len(panels) * panels.shape[2])), panels, linkage)


def _merges(distances: Matrix, panels: Array, linkage: str) -> Merges:
    count, kind = len(distances), LINKAGES.index(linkage)
    lines = np.full(count, -1) if len(panels) else np.arange(count)
    spare = np.append(np.arange(count)[::-1], count if len(panels) else 0)
    places = np.zeros(count, np.int64), lines, spare, np.zeros(count + 1, np.int64)
    log = np.empty((count - 1, 2), np.int64), np.empty((count - 1, 2)), np.empty(count - 1)
    state = _State(np.ones(distances.shape[1]), *places, *log, distances.size <= _CACHED_CELLS)
    step = _CELLS_FOR_A_CALL // count + 1
    for first in range(0, count - 1, step):
        _merge_some(distances, panels, kind, state, first, min(first + step, count - 1))
    return Merges(state.pairs, state.heights)


@inlined
def _joined(
    kind: int, to_first: Lanes, to_second: Lanes, own: Lanes, state: _State, merge: int
) -> Lanes:
    """Return clusters' distances from two that merge. Lance and Williams (1967)."""
    if kind == _COMPLETE:
        return maximum(to_first, to_second)
    if kind == _SINGLE:
        return minimum(to_first, to_second)
    first, second = state.pair_sizes[merge, 0], state.pair_sizes[merge, 1]
    if kind == _AVERAGE:
        return (to_first * first + to_second * second) / (first + second)
    share, height = 1.0 / (own + (first + second)), state.heights[merge]
    apart = (own + first) * share * to_first * to_first
    apart += (own + second) * share * to_second * to_second
    return square_root(maximum(apart - own * share * height * height, 0.0))


@inlined
def _measure(distances: Matrix, line: int, panels: Array, row: int) -> None:
    width, n_lanes = panels.shape[1], count_lanes(panels)
    own, place = np.uint64(row // n_lanes), np.uint64(row % n_lanes)
    for panel in range(len(panels)):
        squares = load_wide(panels, 0) * 0.0
        for column in range(width):
            gaps = load_wide(panels, (panel * width + column) * n_lanes)
            gaps -= panels[own, np.uint64(column), place]
            squares += gaps * gaps
        store(distances, line * distances.shape[1] + panel * n_lanes, square_root(squares))
    for other in range(len(distances), distances.shape[1]):
        distances[line, other] = np.inf
    distances[line, row] = np.inf


@subkernel
def _catch_up(
    distances: Matrix, panels: Array, kind: int, state: _State, row: int, n_merges: int
) -> int:
    """Bring a row up to date, and return its line."""
    if state.lines[row] < 0:
        state.spare[-1] -= 1
        state.lines[row] = state.spare[state.spare[-1]]
        _measure(distances, state.lines[row], panels, row)
    elif n_merges - state.n_seen[row] > len(distances) // 32:  # memory is quickest read in order
        for at in range(0, len(distances), 8):
            prefetch(distances, state.lines[row] * distances.shape[1] + at)
    line, own = np.uint64(state.lines[row]), splat(state.sizes[row], 1)
    for merge in range(np.uint64(state.n_seen[row]), np.uint64(n_merges)):
        gone, kept = np.uint64(state.pairs[merge, 0]), np.uint64(state.pairs[merge, 1])
        if state.reads_columns:  # if that line has been used again, a later merge overwrites this
            joined = distances[np.uint64(state.lines[kept]), np.uint64(row)]
        else:
            to_gone, to_kept = splat(distances[line, gone], 1), splat(distances[line, kept], 1)
            joined = lane(_joined(kind, to_gone, to_kept, own, state, merge), 0)
        distances[line, gone], distances[line, kept] = np.inf, joined
    state.n_seen[row] = n_merges
    return int(state.lines[row])


@inlined
def _nearest(distances: Matrix, line: int) -> int:
    start, stride = line * distances.shape[1], distances.shape[1]
    least = load_wide(distances, start)
    for at in range(start, start + stride, count_lanes(distances)):
        least = minimum(load_wide(distances, at), least)
    lowest = -highest(0.0 - least)
    for at in range(0, stride, count_lanes(distances)):
        bits = mask_to_bits(load_wide(distances, start + at) == lowest)
        if bits:
            return at + int(np.int64(lowest_one(bits)))
    return 0


@kernel
def _merge_some(
    distances: Matrix, panels: Array, kind: int, state: _State, first: int, last: int
) -> None:
    chain, sizes, length = state.chain, state.sizes, state.chain[-1]
    for merge in range(first, last):
        if length == 0:
            chain[0], length = 0, 1
            while sizes[chain[0]] == 0:
                chain[0] += 1
        while True:
            tip, before = chain[length - 1], chain[max(length - 2, 0)]
            line = _catch_up(distances, panels, kind, state, tip, merge)
            nearest = _nearest(distances, line)
            if length > 1 and distances[line, before] <= distances[line, nearest]:
                break
            chain[length], length = nearest, length + 1
        _catch_up(distances, panels, kind, state, before, merge)
        gone, kept, length = min(tip, before), max(tip, before), length - 2
        state.pairs[merge, 0], state.pairs[merge, 1] = gone, kept
        state.pair_sizes[merge, 0], state.pair_sizes[merge, 1] = sizes[gone], sizes[kept]
        state.heights[merge] = distances[line, before]
        old, new, stride = state.lines[gone], state.lines[kept], distances.shape[1]
        for at in range(0, stride, count_lanes(distances)):
            to_gone = load_wide(distances, old * stride + at)
            to_kept = load_wide(distances, new * stride + at)
            joined = _joined(kind, to_gone, to_kept, load_wide(sizes, at), state, merge)
            store(distances, new * stride + at, joined)
        distances[new, gone] = distances[new, kept] = np.inf
        state.spare[state.spare[-1]] = old
        state.spare[-1] += 1
        sizes[gone], sizes[kept], state.n_seen[kept] = 0, sizes[gone] + sizes[kept], merge + 1
    chain[-1] = length
