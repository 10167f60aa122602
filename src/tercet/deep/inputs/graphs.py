"""A graph as sparse matrices, cut down to what some nodes' answers depend on."""

import sys
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tercet.core.arrays import Indices
from tercet.core.errors import DataError


def adjacency_of(graph: Any, n_nodes: int | None) -> Any:
    """Return the symmetric matrix of the edges' weights, with a loop of weight 1 at each node."""
    networkx = sys.modules.get("networkx")
    if networkx and isinstance(graph, networkx.Graph):
        order = range(len(graph)) if set(graph) == set(range(len(graph))) else list(graph)
        graph = networkx.to_scipy_sparse_array(graph, list(order))
    matrix: Any = graph if sparse.issparse(graph) else _from_edges(graph, n_nodes)
    matrix = sparse.csr_array(matrix)
    if matrix.shape != (n_nodes or matrix.shape[0],) * 2:
        raise DataError(f"The graph's matrix has shape {matrix.shape}, for {n_nodes:,} nodes.")
    if not np.all((matrix.data >= 0) & (matrix.data < np.inf)):
        raise DataError("The edges' weights must be finite and not negative.")
    matrix = matrix.astype(np.float32)
    return (
        matrix.maximum(matrix.T)
        .maximum(sparse.eye_array(matrix.shape[0], dtype=np.float32))
        .tocsr()
    )


def _from_edges(graph: Any, n_nodes: int | None) -> Any:
    try:
        edges = np.asarray(graph.to_numpy() if hasattr(graph, "to_numpy") else graph, np.float64)
    except (TypeError, ValueError):
        edges = np.zeros((1, 0))
    edges = edges.reshape(0, 2) if edges.shape == (0,) else edges
    edges = edges.T if edges.ndim == 2 and len(edges) == 2 and edges.shape[1] > 3 else edges
    if edges.ndim != 2 or edges.shape[1] not in (2, 3):
        raise DataError(
            "graph must be a SciPy matrix, a NetworkX graph, or a list of edges (source, target) "
            "or (source, target, weight) that names each node by its row in X."
        )
    ends = edges[:, :2]
    if not np.all((ends >= 0) & (ends < (n_nodes or 2**31)) & (ends == np.rint(ends))):
        raise DataError("An edge names a node that is no row of X. The rows count from 0.")
    first = np.unique(ends @ [2.0**26, 1] if ends.max(initial=0) < 2**26 else ends, True, axis=0)[1]
    weights = edges[first, 2] if edges.shape[1] == 3 else np.ones(len(first))
    shape = (n_nodes or int(ends.max(initial=0)) + 1,) * 2
    return sparse.csr_array((weights, tuple(ends[first].astype(np.int64).T)), shape)


class SparseMatrix:
    """A matrix's entries row by row, on a device. The same by column serves the way back."""

    def __init__(self, matrix: Any, device: torch.device) -> None:
        self._matrix, self._device, self.shape = matrix, device, matrix.shape
        self.starts, self.columns = self._indices(matrix.indptr), self._indices(matrix.indices)
        self.values = torch.tensor(matrix.data, dtype=torch.float32, device=device)

    @cached_property
    def rows(self) -> Tensor:
        return self._indices(np.repeat(np.arange(self.shape[0]), np.diff(self._matrix.indptr)))

    @cached_property
    def transposed(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the transpose's starts and columns, and where each of its entries is here."""
        parts = np.arange(self._matrix.nnz), self._matrix.indices, self._matrix.indptr
        flipped = sparse.csr_array(parts, self.shape).tocsc()
        return (
            self._indices(flipped.indptr),
            self._indices(flipped.indices),
            self._indices(flipped.data),
        )

    def _indices(self, indices: Any) -> Tensor:
        return torch.tensor(indices, dtype=torch.int64, device=self._device)


class Block(NamedTuple):
    """A layer's edges: a row for each node that it answers, and a column for each that it reads."""

    edges: SparseMatrix
    own: Tensor  # each answered node's place among those read


class Neighborhood:
    """The blocks that lead to some nodes, and the features of the nodes that the first reads."""

    def __init__(self, features: Any, adjacency: Any, nodes: Indices, depth: int) -> None:
        self._steps, self._on_device = [], dict[torch.device, Any]()
        for _ in range(depth):
            edges, is_read = adjacency[nodes], np.zeros(adjacency.shape[0], np.bool_)
            is_read[edges.indices] = True
            places = np.cumsum(is_read) - 1
            shape = len(nodes), places[-1] + 1
            edges = sparse.csr_array((edges.data, places[edges.indices], edges.indptr), shape)
            self._steps.append((edges, places[nodes]))
            nodes = np.flatnonzero(is_read)
        self._features = features[nodes]

    def to(self, device: torch.device) -> tuple[SparseMatrix | Tensor, list[Block]]:
        if device not in self._on_device:
            features = self._features
            self._on_device[device] = (
                SparseMatrix(features, device)
                if sparse.issparse(features)
                else torch.tensor(features, device=device),
                [
                    Block(SparseMatrix(edges, device), torch.tensor(own, device=device))
                    for edges, own in reversed(self._steps)
                ],
            )
        return self._on_device[device]  # type: ignore[no-any-return]


class Nodes:
    """Indexing gives the nodes' neighbourhood. The last two are kept for the next epoch."""

    def __init__(self, features: Any, adjacency: Any, depth: int) -> None:
        # Each edge is divided by the root of the degrees at its two ends.
        scale = sparse.diags_array(adjacency.sum(axis=1) ** -0.5)
        self._adjacency = (scale @ adjacency @ scale).tocsr()
        self._features, self._depth, self._kept = features, depth, dict[bytes, Neighborhood]()

    def __len__(self) -> int:
        return int(self._adjacency.shape[0])

    def __getitem__(self, nodes: Indices) -> Neighborhood:
        if (key := nodes.tobytes()) not in self._kept:
            found = Neighborhood(self._features, self._adjacency, nodes, self._depth)
            self._kept = dict([*self._kept.items()][-1:]) | {key: found}
        return self._kept[key]
