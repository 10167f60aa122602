"""Stored neighbours: candidates from matrix products, and then the exact order among those."""

import numpy as np

from tercet.core.arrays import Vector
from tercet.deploy.export.graph import ExportError, Tensor, in_blocks, joined
from tercet.deploy.export.kernels import dense, squared_distances
from tercet.deploy.export.scores import scores_of
from tercet.representations.neighbors.found import MOST_TREE_FEATURES
from tercet.representations.neighbors.instances import StoredInstances

_SPARE_CANDIDATES = 64
_LANES = 8


@scores_of.register
def _instances(stored: StoredInstances, design: Tensor) -> Tensor:
    metric, rows = stored.search.metric, dense(stored.search.rows, "stored rows")
    if metric.power != 2 or metric.name in ("cosine", "haversine") or callable(stored.weighting):
        what = "Your own weights" if callable(stored.weighting) else f"The metric {metric.name!r}"
        raise ExportError(f"{what} cannot be exported. Only Euclidean neighbours can.")
    count = min(stored.n_neighbors, len(rows))
    n_candidates = min(2 * count + _SPARE_CANDIDATES, len(rows))
    targets = np.zeros((len(rows), stored.n_outputs))
    np.add.at(targets, (np.arange(len(rows))[:, None], stored.outputs), stored.values)
    center: Vector = rows.mean(axis=0)
    centred = rows - center
    floor = 1e-6 * float(centred.var(axis=0).sum())

    def average(queries: Tensor) -> Tensor:
        # Rounding to float32 hides the products' noise, so that of equal rows the first are kept.
        rough = squared_distances(queries - center, centred) + floor
        candidates = rough.to(np.float32).least(n_candidates)[1].least(n_candidates)[0]
        gaps = queries.with_axis(1) - candidates.look_up(rows)
        keys, order = _summed(gaps * gaps, n_candidates, rows.shape[1]).least(count)
        nearest = candidates.op("GatherElements", order, axis=1)
        votes = _votes(stored, keys if metric.name == "sqeuclidean" else keys.op("Sqrt"), nearest)
        sums = (votes.with_axis(2) * nearest.look_up(targets)).sum(axis=1)
        return sums / votes.sum(axis=1, keeps_axis=True)

    return in_blocks(design, stored.n_outputs, len(rows), average)


def _summed(squares: Tensor, n_candidates: int, width: int) -> Tensor:
    """Add in the order of `exact_key`: on a grid of values, rounding is what breaks the ties."""

    def in_order(terms: Tensor) -> Tensor:
        return terms.op("CumSum", 2).op("Gather", -1, axis=2)

    if width <= MOST_TREE_FEATURES:
        return in_order(squares)
    whole = width - width % _LANES
    lanes = in_order(squares.span(0, whole, axis=2).rows_of(n_candidates, whole // _LANES, _LANES))
    return in_order(joined([lanes, squares.span(whole, width, axis=2)], axis=2))


def _votes(stored: StoredInstances, distances: Tensor, nearest: Tensor) -> Tensor:
    least = distances.span(0, 1)
    shares = least / distances if stored.weighting == "distance" else 1.0
    votes = (distances > least).where(shares, 1.0)
    if stored.weights is None:
        return votes
    weights = nearest.look_up(stored.weights)
    places = weights.at_least(1)
    left = stored.n_neighbors - (places.op("CumSum", 1) - places)
    return votes * weights * (left / places).at_least(0).at_most(1)
