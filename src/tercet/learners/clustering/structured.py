"""Linkage in which two clusters may merge only if an edge of a graph joins them."""

import heapq
import itertools
import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.learners.clustering.chain import Merges
from tercet.learners.clustering.linkage import measured
from tercet.representations.gaps import amid
from tercet.representations.neighbors.distance import Distance

_BLOCK_CELLS = 2**22
_MOST_PARTS = 500


def edges_of(graph: Any, rows: Matrix, metric: Distance) -> tuple[Indices, int]:
    """Return the edges, with the shortest between each two parts of the graph, and count those."""
    links: Any = abs(sparse.csr_array(graph, dtype=np.float64))
    links = sparse.triu(links + links.T, 1)
    n_parts, parts = connected_components(links, directed=False)
    if n_parts > _MOST_PARTS:
        raise ParameterError(
            f"connectivity falls into {n_parts:,} separate parts, and at most {_MOST_PARTS} can be "
            "bridged. Give each row more neighbours."
        )
    edges = [np.column_stack([links.row, links.col]).astype(np.int64)]
    members = [np.flatnonzero(parts == part) for part in range(n_parts)]
    for some, others in itertools.combinations(members, 2):
        shortest, step = [], _BLOCK_CELLS // len(others) + 1
        for block in np.split(some, range(step, len(some), step)):
            distances = _between(rows, block, others, metric)
            row, column = np.unravel_index(distances.argmin(), distances.shape)
            shortest.append((distances[row, column], block[row], others[column]))
        edges.append(np.array([min(shortest)[1:]]))
    return np.concatenate(edges), n_parts


def _between(rows: Matrix, some: Indices, others: Indices, metric: Distance) -> Matrix:
    if metric.name == "precomputed":
        return rows[np.ix_(some, others)]
    return measured(rows[some], rows[others], metric)


def _lengths(rows: Matrix, edges: Indices, metric: Distance) -> Vector:
    blocks = np.split(edges, range(64, len(edges), 64))
    return np.concatenate(
        [_between(rows, ends[:, 0], ends[:, 1], metric).diagonal() for ends in blocks]
    )


def merges_along(edges: Indices, rows: Matrix, linkage: str, metric: Distance) -> Merges:
    """Return the merges in their order, in which a later one may be lower.

    Other than Ward's, a linkage sees only the distances along edges.
    """
    lengths, count = _lengths(rows, edges, metric), len(rows)
    if linkage == "single":
        order = np.argsort(lengths, kind="stable")
        return Merges(edges[order], lengths[order])
    waiting = list(zip(lengths.tolist(), *edges.T.tolist(), strict=True))
    near: dict[int, dict[int, float]] = {row: {} for row in range(count)}
    for length, one, other in waiting:
        near[one][other] = near[other][one] = length
    heapq.heapify(waiting)
    sizes, members, merges = np.ones(2 * count), list(range(count)), []
    centers = np.vstack([rows - amid(rows)] * 2) if linkage == "ward" else np.empty((2 * count, 0))
    while len(near) > 1:
        height, one, other = heapq.heappop(waiting)
        if one not in near or other not in near:
            continue
        new, firsts, seconds = len(members), near.pop(one), near.pop(other)
        merges.append((members[one], members[other], height))
        members.append(members[one])
        sizes[new] = sizes[one] + sizes[other]
        share = float(sizes[other] / sizes[new])
        centers[new] = centers[one] + share * (centers[other] - centers[one])
        near[new] = {node: far for node, far in (firsts | seconds).items() if node in near}
        if linkage == "ward":
            nodes = list(near[new])
            squares = np.square(centers[nodes] - centers[new]).sum(axis=1)
            doubled = 2 * squares / (1 / sizes[nodes] + 1 / sizes[new])
            near[new] = dict(zip(nodes, map(math.sqrt, doubled.tolist()), strict=True))
        else:
            for node in firsts.keys() & seconds.keys():
                mean = (1 - share) * firsts[node] + share * seconds[node]
                near[new][node] = mean if linkage == "average" else max(firsts[node], seconds[node])
        for node, length in near[new].items():
            near[node].pop(one, None)
            near[node].pop(other, None)
            near[node][new] = length
            heapq.heappush(waiting, (length, node, new))
    table = np.array(merges)
    return Merges(table[:, :2].astype(np.int64), table[:, 2])
