"""Graphs of similar rows, and labels spreading along them. Zhou and others (2004)."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.kernel import kernel
from tercet.core.lane_math import total
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.core.simd import absolute, load, multiply_add, splat, store
from tercet.learners.neighbors.estimators import NearestNeighbors
from tercet.optimizers.base import Stop
from tercet.representations.neighbors.search import NeighborSearch

_LANES = 8
# The farthest of a row's neighbours has the weight exp(-4), as in Calder and others (2020).
_FALL_OFF = 4.0
# A row's scores can be trusted once they are this many times their latest change.
_SETTLED = 10


class Graph(NamedTuple):
    """The `links` D^-1/2 W D^-1/2, sparse or dense, among the rows that `search` holds.

    W is the weights of the edges, and D their sum at each row.
    """

    links: Any
    search: NeighborSearch
    is_symmetric: bool = False


class Spread(NamedTuple):
    shares: Matrix  # (rows, classes)
    stop: Stop
    n_iterations: int


def neighbor_graph(finder: NearestNeighbors) -> Graph:
    """Join each row to its nearest, by a Gaussian weight on the scale of their own distances."""
    n_rows = finder.n_samples_fit_
    distances, neighbors = finder.kneighbors(n_neighbors=min(finder.n_neighbors, n_rows - 1))
    scales = np.where(distances[:, -1:] > 0, distances[:, -1:], 1)
    weights = np.exp(-_FALL_OFF * (distances / scales) ** 2).ravel()
    starts = np.arange(n_rows + 1) * neighbors.shape[1]
    own = sparse.csr_array((weights, neighbors.ravel(), starts), (n_rows, n_rows))
    return Graph(normalized(own + own.T), finder.search_, is_symmetric=True)


def normalized(weights: Any) -> Any:
    """Drop each row's edge to itself, and divide the others by the roots of their ends' degrees."""
    if is_sparse := not isinstance(weights, np.ndarray):
        weights = sparse.csr_array(weights - sparse.diags_array(weights.diagonal()))
    else:
        np.fill_diagonal(weights, 0)
    degrees = weights.sum(axis=0)
    factors = np.where(degrees > 0, degrees, 1) ** -0.5
    if is_sparse:
        weights.data *= factors[weights.indices] * factors.repeat(np.diff(weights.indptr))
    else:
        weights *= factors
        weights *= factors[:, None]
    return weights


def spread(
    graph: Graph,
    codes: Indices,
    n_classes: int,
    alpha: float | None = None,
    max_iter: int = 1000,
    tol: float = 1e-3,
) -> Spread:
    """Solve F = alpha links F + (1 - alpha) Y, where Y marks the class of each code but -1.

    A row that no label reaches takes the shares of the nearest row that one does.
    """
    labelled = np.flatnonzero(codes >= 0)
    if alpha is None:  # a walk goes on for about as many steps as there are rows to a label
        alpha = min(max(1 - len(labelled) / len(codes), 0.2), 0.95)
    scores, older = np.zeros((2, len(codes), n_classes + -n_classes % _LANES))
    scores[labelled, codes[labelled]] = 1
    sources, changes = (1 - alpha) * scores, scores.sum(axis=1)
    # With real eigenvalues, the limit of Chebyshev's weights cuts the steps to their square root.
    boost = 2 / (1 + math.sqrt(1 - alpha**2)) if graph.is_symmetric else 1.0
    step, done = _stepper(graph.links, alpha, sources, changes), 0
    stop: Stop = "converged"
    while changes.sum() >= tol and stop == "converged":
        step(scores, older, boost if done else 1.0)
        scores, older, done = older, scores, done + 1
        if changes.sum() >= tol:
            stop = "iterations" if done >= max_iter else "deadline" if time_is_up() else stop
    shares = np.maximum(scores[:, :n_classes], 0)
    sums = shares.sum(axis=1)
    is_reached = (sums > _SETTLED * graph.is_symmetric * changes) | ((codes >= 0) & (sums > 0))
    shares[is_reached] /= sums[is_reached, None]
    return Spread(shares[_nearest_reached(graph, is_reached)], stop, done)


def _stepper(links: Any, alpha: float, sources: Matrix, changes: Vector) -> Any:
    """Return the function that writes the next scores over the older ones."""
    if isinstance(links, np.ndarray):

        def dense_step(scores: Matrix, older: Matrix, _boost: float) -> None:
            with single_threaded_blas():
                parts = map_shards(lambda rows: links[rows] @ scores, len(links), len(links))
            older[:] = alpha * np.vstack(parts) + sources
            changes[:] = np.abs(older - scores).sum(axis=1)

        return dense_step
    edges = links.indptr.astype(np.int64), links.indices.astype(np.uint32), alpha * links.data
    nanoseconds = (4 + links.nnz / len(sources)) * sources.shape[1] / _LANES

    def sparse_step(scores: Matrix, older: Matrix, boost: float) -> None:
        arguments: Any = *edges, sources, boost, scores, older, changes
        map_shards(lambda rows: _step(rows.start, rows.stop, *arguments), len(scores), nanoseconds)

    return sparse_step


@kernel
def _step(
    start: int,
    stop: int,
    starts: Indices,
    columns: Array,
    weights: Vector,
    sources: Matrix,
    boost: float,
    scores: Matrix,
    older: Matrix,
    changes: Vector,
) -> None:
    width = scores.shape[1]
    for row in range(start, stop):
        moved = splat(0.0, _LANES)
        for first in range(0, width, _LANES):
            at = row * width + first
            sums = load(sources, at, _LANES)
            for edge in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                other = load(scores, np.int64(columns[edge]) * width + first, _LANES)
                sums = multiply_add(other, weights[edge], sums)
            sums = sums * boost + load(older, at, _LANES) * (1 - boost)
            store(older, at, sums)
            moved += absolute(sums - load(scores, at, _LANES))
        changes[row] = total(moved)


def _nearest_reached(graph: Graph, is_reached: Mask) -> Indices:
    """Go along the edges where there is a way, and else straight across."""
    nearest = np.where(is_reached, np.arange(len(is_reached)), -1)
    if graph.is_symmetric and not is_reached.all():
        found: Any = dijkstra(
            graph.links,
            indices=np.flatnonzero(is_reached),
            return_predecessors=True,
            unweighted=True,
            min_only=True,
        )
        nearest = found[2].astype(np.int64)
    if len(apart := np.flatnonzero(nearest < 0)):
        joined, rows = np.flatnonzero(nearest >= 0), graph.search.stored
        others = NeighborSearch.of(rows[joined], graph.search.metric)
        nearest[apart] = nearest[joined[others.nearest(rows[apart], 1)[1][:, 0]]]
    return nearest
