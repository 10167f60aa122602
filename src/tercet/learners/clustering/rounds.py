"""Ward's and single linkage in memory linear in the rows.

Each round finds the nearest other cluster for many rows at once, on all threads and a tile at a
time, and makes every merge that those answers prove right.
"""

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.pool import map_shards
from tercet.core.simd import lowest_one, mask_to_bits, select
from tercet.core.wide_lanes import count_lanes, highest, load_wide
from tercet.learners.clustering.chain import Merges
from tercet.representations.gaps import panels_of, tile_squared_gaps
from tercet.representations.panels import TILE, panels_in_cache, tile_rows

_UNKNOWN = -1


class _Points:
    """Two points of different `groups` cost their squared distance / the sum of their `inverses`.

    A point whose inverse is NaN is never found.
    """

    def __init__(self, points: Matrix, inverses: Vector) -> None:
        self.points, self.panels = points, panels_of(points)
        self.inverses = np.full(len(self.panels) * self.panels.shape[2], np.nan)
        self.inverses[: len(points)] = inverses
        self.groups = np.arange(len(self.inverses), dtype=np.float64)

    def cheapest(self, queries: Indices) -> tuple[Vector, Indices]:
        """Return each query's least cost, and the point that has it."""
        costs, targets = np.full(len(queries), np.inf), np.zeros(len(queries), np.int64)
        arrays = self.points, self.panels, self.inverses, self.groups
        map_shards(
            lambda at: _search(*arrays, queries[at], costs[at], targets[at]),
            len(queries),
            len(self.points) * (4 + self.points.shape[1]) / 40,
            384,
        )
        return costs, targets


def single_merges(points: Matrix) -> Merges:
    """Return edges that hold a least spanning tree, with squared lengths. Borůvka (1926)."""
    count, edges = len(points), []
    search, groups = _Points(points, np.full(count, 0.5)), np.arange(count)
    # Once a row's target has joined its group, its cost is a lower bound. The last is no row's.
    costs, targets = np.append(np.zeros(count), np.inf), np.arange(count)

    def cheapest_of_each(is_chosen: Mask) -> Indices:
        best = np.full(count, count)
        _find_cheapest(groups, costs, np.flatnonzero(is_chosen), best)
        return best

    # The largest group asks nothing: the others will find it.
    while (is_asked := groups != np.bincount(groups).argmax()).any():
        search.groups[:count] = groups
        for is_probe in True, False:
            is_known = groups[targets] != groups
            is_due = is_asked & ~is_known & (costs[:-1] < costs[cheapest_of_each(is_known)[groups]])
            # One likely row of each group often shows that the others need no search.
            due = cheapest_of_each(is_due) if is_probe else np.flatnonzero(is_due)
            due = due[due < count]
            costs[due], targets[due] = search.cheapest(due)
        rows = cheapest_of_each(is_asked & (groups[targets] != groups))
        rows = rows[rows < count]
        edges.append(Merges(np.column_stack([rows, targets[rows]]), costs[rows]))
        _unite(edges[-1].pairs, groups)
    return joined_merges(edges)


@kernel
def _find_cheapest(groups: Indices, costs: Vector, rows: Indices, best: Indices) -> None:
    for row in rows:
        if costs[row] < costs[best[groups[row]]]:
            best[groups[row]] = row


@inlined
def root_of(parents: Indices, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _unite(pairs: Indices, groups: Indices) -> None:
    """Join the pairs' groups. A group is named by one of its rows."""
    for at in range(len(pairs)):
        groups[root_of(groups, pairs[at, 0])] = root_of(groups, pairs[at, 1])
    for row in range(len(groups)):
        groups[row] = root_of(groups, row)


def joined_merges(parts: list[Merges]) -> Merges:
    parts = [Merges(np.empty((0, 2), np.int64), np.empty(0)), *parts]
    return Merges(*map(np.concatenate, zip(*parts, strict=True)))


def ward_merges(points: Matrix, sizes: Vector) -> Merges:
    """Merge clusters that are each other's nearest, at the square of Ward's distance.

    A merged cluster is never nearer to a third than both its parts were. So an answer holds until
    its own target merges, and is a lower bound after that. `points` and `sizes` are used up.
    """
    search, rows, merges = _Points(points, 1 / sizes), np.arange(len(points)), []
    costs, targets = np.zeros(len(rows)), np.full(len(rows), _UNKNOWN)
    due, n_left = rows.copy(), len(rows)
    while n_left > 1:
        costs[due], targets[due] = search.cheapest(due)
        pairs, is_due = np.empty((n_left // 2, 2), np.int64), np.zeros(len(rows), np.bool_)
        arrays = search.points, search.panels, search.inverses, sizes
        pairs = pairs[: _merge_mutual(*arrays, costs, targets, pairs, is_due)]
        merges.append(Merges(rows[pairs], 2 * costs[pairs[:, 0]]))
        n_left -= len(pairs)
        if n_left < 0.9 * len(rows):
            is_left = sizes > 0
            targets = np.append(is_left.cumsum() - 1, _UNKNOWN)[targets[is_left]]
            rows, sizes = rows[is_left], sizes[is_left]
            costs, is_due = costs[is_left], is_due[is_left]
            search = _Points(search.points[is_left], 1 / sizes)
        # Were every open question asked at once, a hub that all rows are near would cost n^3.
        others = np.flatnonzero((targets == _UNKNOWN) & (sizes > 0) & ~is_due)
        if len(others) > (room := len(pairs) + TILE):
            others = others[costs[others].argpartition(room)[:room]]
        is_due[others] = True
        due = np.flatnonzero(is_due)
    return joined_merges(merges)


@kernel
def _search(
    points: Matrix,
    panels: Array,
    inverses: Vector,
    groups: Vector,
    queries: Indices,
    costs: Vector,
    targets: Indices,
) -> None:
    step, last = panels_in_cache(panels), len(queries) - 1
    for low in range(0, len(panels), step):
        for start in range(0, len(queries), TILE):
            tile = tile_rows(queries, start)
            for panel in range(low, min(low + step, len(panels))):
                squares = tile_squared_gaps(points, tile, panels, panel, True)
                first = panel * count_lanes(panels)
                for member in range(TILE):
                    at, row = np.uint64(min(start + member, last)), tile[member]
                    divisors = load_wide(inverses, first) + inverses[row]
                    is_cheaper = squares[member] < divisors * costs[at]
                    is_cheaper &= load_wide(groups, first) != groups[row]
                    if mask_to_bits(is_cheaper):
                        savings = select(is_cheaper, 0.0 - squares[member] / divisors, -np.inf)
                        best = highest(savings)
                        place = np.int64(lowest_one(mask_to_bits(savings == best)))
                        costs[at], targets[at] = 0.0 - best, first + place


@kernel
def _merge_mutual(
    points: Matrix,
    panels: Array,
    inverses: Vector,
    sizes: Vector,
    costs: Vector,
    targets: Indices,
    pairs: Indices,
    is_due: Mask,
) -> int:
    """Merge and count the pairs. Mark the new clusters, and those that another waits for."""
    count = 0
    for kept in range(len(targets)):
        gone = targets[kept]
        if gone == _UNKNOWN or targets[gone] == _UNKNOWN or costs[kept] > costs[gone]:
            continue
        size = sizes[kept] + sizes[gone]
        panel, place = divmod(kept, panels.shape[2])
        for column in range(points.shape[1]):
            points[kept, column] += (
                (points[gone, column] - points[kept, column]) * sizes[gone] / size
            )
            panels[panel, column, place] = points[kept, column]
        sizes[kept], inverses[kept], sizes[gone], inverses[gone] = size, 1 / size, 0, np.nan
        targets[kept] = targets[gone] = _UNKNOWN
        pairs[count, 0], pairs[count, 1], is_due[kept], count = kept, gone, True, count + 1
    for row in range(len(targets)):
        if targets[row] != _UNKNOWN and (is_due[targets[row]] or sizes[targets[row]] == 0):
            targets[row] = _UNKNOWN
    for row in range(len(targets)):
        if targets[row] != _UNKNOWN and targets[targets[row]] == _UNKNOWN:
            is_due[targets[row]] = True
    return count
