"""The tables of a pairwise random field as weights, and the losses that learn them."""

import numpy as np
from scipy.special import entr

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.shards import sum_of_shards
from tercet.learners.graphical.parameters import expected_counts, whole_counts
from tercet.representations.graphical.factors import (
    UNKNOWN,
    FactorGraph,
    Factors,
    States,
    cell_of,
    normalize,
    starts_of,
)
from tercet.representations.graphical.model import GraphicalModel
from tercet.representations.graphical.sampling import Incidence, local_logs


def pairwise_graph(sizes: Indices, edges: Indices, is_tied: bool) -> FactorGraph:
    """Return zero tables: first each node's, then each edge's, or one for all the edges."""
    cells, n_states = sizes[edges].prod(axis=1), int(sizes.sum())
    starts = starts_of(cells[:1] if is_tied else cells)
    offsets = np.zeros(len(edges), np.int64) if is_tied else starts[:-1]
    return FactorGraph(
        sizes,
        np.append(np.arange(len(sizes)), len(sizes) + 2 * np.arange(len(edges) + 1)),
        np.append(np.arange(len(sizes)), edges),
        np.append(starts_of(sizes)[:-1], n_states + offsets),
        np.zeros(n_states + starts[-1]),
    )


class FieldLoss:
    """Minus the rows' mean log likelihood, or their mean log pseudolikelihood. Besag (1975).

    Tied, all nodes share one table and all edges one symmetric table.
    """

    def __init__(
        self, model: GraphicalModel, rows: States, weights: Vector, is_tied: bool, is_exact: bool
    ) -> None:
        graph, has_gaps = model.graph, (rows < 0).any(axis=1)
        self._model, self._rows, self._shares = model, rows, weights / weights.sum()
        self._incidence = None if is_exact else Incidence.of(graph)
        self.weight_of_cell = np.arange(len(graph.logs))
        if is_tied:
            size, n_states = graph.sizes[0], graph.sizes.sum()
            cells = np.arange(size**2).reshape(size, size)
            pairs = np.unique(np.minimum(cells, cells.T).ravel(), return_inverse=True)[1]
            self.weight_of_cell = np.append(np.arange(n_states) % size, size + pairs)[
                : len(graph.logs)
            ]
        self._gappy = rows[has_gaps], self._shares[has_gaps]
        self._observed = whole_counts(graph, rows, self._shares)
        # Untied weights keep equal units, in which the gradient never strays along the many
        # directions that change no probability.
        self.curvatures: Vector = np.maximum(np.bincount(self.weight_of_cell, self._observed), 1.0)
        self._bound = None
        if is_tied and not is_exact and len(graph.offsets) > len(graph.sizes):
            self._bound = _PlainPictures(graph, self._observed)

    def __call__(self, weights: Vector) -> tuple[float, Vector]:
        logs = weights[self.weight_of_cell]
        value, slopes = self._likelihood(logs) if self._incidence is None else self._pseudo(logs)
        if self._bound is not None:
            cost, pull = self._bound(logs)
            value, slopes = value + cost, slopes + pull
        return value, np.asarray(np.bincount(self.weight_of_cell, slopes), np.float64)

    def _likelihood(self, logs: Vector) -> tuple[float, Vector]:
        nothing = np.full_like(self._rows[:1], UNKNOWN)
        log_normalizer, expected = expected_counts(self._model, logs, nothing, np.ones(1))
        log_mass, counts = expected_counts(self._model, logs, *self._gappy)
        value = log_normalizer - log_mass - float(self._observed @ logs)
        return value, expected - counts - self._observed

    def _pseudo(self, logs: Vector) -> tuple[float, Vector]:
        graph = self._model.graph
        factors, n_sites = graph.arrays._replace(logs=logs), self._rows.size

        def sums_of(sites: slice) -> Vector:
            sums, work = np.zeros(len(logs) + 1), np.empty(graph.sizes.max())
            data = self._rows, self._shares, sites.start, sites.stop
            _add_pseudolikelihood(factors, self._incidence, *data, work, sums)  # type: ignore[arg-type]
            return sums

        sums = sum_of_shards(sums_of, n_sites, 20 * len(self._rows) * len(graph.scopes), len(logs))
        return float(sums[-1]), sums[:-1]


class _PlainPictures:
    """A cost for tied scores under which a picture of one state would outweigh all the others.

    The pseudolikelihood sees only neighbourhoods, so a few corners can make it favour a state
    without limit. But log Z = mean score + entropy, so no picture scores more than that. A node's
    entropy given one neighbour bounds the field's, and true scores cost nothing.
    """

    def __init__(self, graph: FactorGraph, observed: Vector) -> None:
        self._n_nodes, size = len(graph.sizes), int(graph.sizes[0])
        n_edges, n_states = len(graph.offsets) - self._n_nodes, self._n_nodes * size
        pairs = observed[n_states:].reshape(size, size) / n_edges
        pairs = (pairs + pairs.T) / 2
        alone, linked = entr(pairs.sum(axis=0)).sum(), min(1, n_edges / self._n_nodes)
        self._entropy = alone + linked * (entr(pairs).sum() - 2 * alone)
        plain = np.zeros((size, len(observed)))
        plain[:, :n_states] = np.tile(np.eye(size), self._n_nodes)
        self._diagonal = n_states + np.arange(size) * (size + 1)
        plain[np.arange(size), self._diagonal] = n_edges
        self._lead = (plain - observed) / self._n_nodes
        degrees = np.bincount(graph.scopes)
        self._is_lattice = np.mean(degrees == degrees.max()) > 0.5

    def __call__(self, logs: Vector) -> tuple[float, Vector]:
        excess = np.maximum(self._lead @ logs - self._entropy, 0)
        # On a lattice only the border tells a node's score from its edges', so nodes take it all.
        uneven = self._is_lattice * (logs[self._diagonal] - logs[self._diagonal].mean())
        slopes = excess @ self._lead
        slopes[self._diagonal] += uneven
        return self._n_nodes * float(excess @ excess + uneven @ uneven) / 2, self._n_nodes * slopes


@kernel
def _add_pseudolikelihood(
    factors: Factors,
    incidence: Incidence,
    rows: States,
    shares: Vector,
    first_site: int,
    stop: int,
    logs: Vector,
    sums: Matrix,
) -> None:
    """Add -log p(node | its neighbours) to the last sum, and its slopes to the others."""
    for site in range(first_site, stop):
        row, node = divmod(site, rows.shape[1])
        states, size = rows[row], factors.sizes[node]
        local_logs(factors, incidence, node, states, logs)
        own = logs[states[node]]
        sums[len(sums) - 1] += shares[row] * (normalize(logs, 0, size, 1) - own)
        logs[states[node]] -= 1
        for entry in range(incidence.starts[node], incidence.starts[node + 1]):
            stride = incidence.strides[entry]
            first = cell_of(factors, incidence.factors[entry], states) - states[node] * stride
            for state in range(size):
                sums[np.uint64(first + state * stride)] += shares[row] * logs[np.uint64(state)]
