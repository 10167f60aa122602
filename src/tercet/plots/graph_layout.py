"""Where to put a graph's boxes, whose sizes are given as rows of a width and a height."""

import itertools

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector

_SWEEPS = 24


def in_layers(
    edges: list[tuple[int, int]], sizes: Matrix, gap: float
) -> tuple[Matrix, list[Matrix]]:
    """Return centres with parents above children, and each edge's route. Sugiyama et al. (1981).

    An edge gets a place of its own in each layer that it passes, so it crosses no box.
    """
    depths, widths, chains = _depths(len(sizes), edges), (sizes[:, 0] + gap / 3).tolist(), []
    for parent, child in edges:
        passed = range(depths[parent] + 1, depths[child])
        chains.append([parent, *range(len(depths), len(depths) + len(passed)), child])
        depths += passed
        widths += [gap / 4] * len(passed)
    links = np.array([pair for chain in chains for pair in itertools.pairwise(chain)], np.int64)
    across = _across(np.array(depths), np.array(widths), links.reshape(-1, 2))
    heights = np.zeros(max(depths) + 1)
    np.maximum.at(heights, depths[: len(sizes)], sizes[:, 1])
    middles = np.cumsum(heights + gap) - heights / 2
    centers, routes = np.column_stack([across, middles[depths]]), []
    for chain in chains:
        sides = [[[0, -heights[depths[at]] / 2], [0, heights[depths[at]] / 2]] for at in chain]
        route = (centers[chain][:, None] + sides).reshape(-1, 2)
        route[0, 1] = centers[chain[0], 1] + sizes[chain[0], 1] / 2
        route[-1, 1] = centers[chain[-1], 1] - sizes[chain[-1], 1] / 2
        # Edges that share a box meet it a little apart, each on the side that it comes from.
        route[:2, 0] += np.tanh(route[2, 0] - route[1, 0]) * sizes[chain[0], 0] / 4
        route[-2:, 0] += np.tanh(route[-3, 0] - route[-2, 0]) * sizes[chain[-1], 0] / 3
        routes.append(route[np.append(True, np.abs(np.diff(route, axis=0)).sum(axis=1) > 1e-9)])
    return centers[: len(sizes)], routes


def _depths(n_nodes: int, edges: list[tuple[int, int]]) -> list[int]:
    """Put children below their parents, with the least length of edges in all."""
    from scipy.optimize import linprog

    rises = np.zeros((len(edges), n_nodes))
    for row, edge in zip(rises, edges, strict=True):
        row[list(edge)] = 1, -1
    # The corners of this program are whole numbers. The small cost lifts each part to the top.
    found = linprog(1e-4 - rises.sum(axis=0), rises, np.full(len(edges), -1.0), method="highs-ds")
    return [round(depth) for depth in np.asarray(found.x).tolist()]


def _across(depths: Indices, widths: Vector, links: Indices) -> Vector:
    """Move each layer's nodes toward their neighbours, and keep the order of fewest crossings."""
    layers = [np.flatnonzero(depths == depth) for depth in range(int(depths.max()) + 1)]
    places, best, fewest = np.zeros(len(depths)), np.zeros(len(depths)), np.inf
    is_beside = depths[links[:, :1]] == depths[links[:, 0]]

    def settle(layer: Indices, pulls: Indices, keeps_order: bool) -> None:
        counts = np.bincount(pulls[:, 1], None, len(places))[layer]
        sums = np.bincount(pulls[:, 1], places[pulls[:, 0]], len(places))[layer]
        wanted = np.where(counts > 0, sums / np.maximum(counts, 1), places[layer])
        order = np.argsort(places[layer] if keeps_order else wanted, kind="stable")
        places[layer[order]] = _spaced(wanted[order], widths[layer[order]])

    for sweep in range(_SWEEPS):
        for layer in layers[:: -1 if sweep % 2 else 1]:
            settle(layer, links[:, ::-1] if sweep % 2 else links, keeps_order=False)
        above, below = (places[links[:, end, None]] - places[links[:, end]] for end in (0, 1))
        if (n_crossings := int(np.sum(is_beside & (above * below < 0)))) < fewest:
            best, fewest = places.copy(), n_crossings
    places[:] = best
    for layer in layers * _SWEEPS:
        settle(layer, np.vstack([links, links[:, ::-1]]), keeps_order=True)
    return places


def _spaced(wanted: Vector, widths: Vector) -> Vector:
    """Return the nearest places, in this order, at which nothing overlaps."""
    from scipy.optimize import isotonic_regression

    packed = np.cumsum(widths) - widths / 2
    return np.asarray(isotonic_regression(wanted - packed).x + packed) if len(wanted) else wanted


def by_distance(edges: list[tuple[int, int]], sizes: Matrix, gap: float) -> Matrix:
    """Return centres about as far apart as they are in steps. Gansner, Koren and North (2004)."""
    from scipy.sparse.csgraph import shortest_path

    count, adjacent = len(sizes), np.zeros((len(sizes), len(sizes)))
    for edge in edges:
        adjacent[edge] = 1
    steps = shortest_path(adjacent, directed=False)
    steps[np.isinf(steps)] = steps[np.isfinite(steps)].max() + 1
    centering = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-centering @ steps**2 @ centering / 2)
    points = np.random.default_rng(0).normal(0, 0.05, (count, 2))
    points += (vectors * np.abs(values) ** 0.5)[:, [-1, -min(2, count)]]
    weights = (steps + np.eye(count)) ** -2
    for _ in range(200):
        offsets = points[:, None] - points
        lengths = np.linalg.norm(offsets, axis=2, keepdims=True) + 1e-9
        wanted = points + offsets * steps[..., None] / lengths
        points = (wanted * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
    clearances = np.abs(points[:, None] - points).max(axis=2)[~np.eye(count, dtype=bool)]
    return np.asarray(points * (sizes.max(axis=0) + gap / 2) / max(clearances.min(initial=1), 0.3))
