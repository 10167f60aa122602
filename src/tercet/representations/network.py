"""A feed-forward neural network, with optional piecewise-linear embeddings of its inputs."""

import itertools
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    aligned_zeros,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.errors import DataError
from tercet.core.pool import map_shards
from tercet.optimizers.updates import LANES, padded
from tercet.representations.base import expect_width
from tercet.representations.network_kernels import (
    ACTIVATIONS,
    BLOCK_ROWS,
    EMBEDDING_WIDTH,
    WEIGHTS_AT,
    WEIGHTS_STRIDE,
    Net,
    Rows,
    locate,
    score_rows,
)

NO_NOISE = np.empty(0, np.float32), np.empty((0, 0), np.int32)
_NOT_SPARSE = np.empty(0, np.int32), np.empty(0, np.int64)
_SHARD_ROWS = 2048
_IN_ORDER = np.arange(_SHARD_ROWS)


@dataclass(frozen=True, eq=False)
class Embedding:
    """Maps each of some columns to a short vector, along a broken line through its knots.

    The line is flat beyond the outer knots. The vectors come first in the result, and then the
    other columns as they are. Gorishniy, Rubachev and Babenko (2022).
    """

    columns: Indices
    knots: Matrix  # (columns, knots), rising
    vectors: Array  # (knots, columns, EMBEDDING_WIDTH), float32

    def __post_init__(self) -> None:
        expect_array("columns", self.columns, np.int64, None)
        expect_array("knots", self.knots, np.float64, len(self.columns), None)
        expect_array("vectors", self.vectors, np.float32, *self.knots.shape[::-1], EMBEDDING_WIDTH)
        if len(self.vectors) < 2 or not len(self.columns) or np.any(np.diff(self.columns) <= 0):
            raise ValueError("An embedding needs two knots, and columns in rising order.")


class Layout(NamedTuple):
    """Where a network's weights and units lie in the kernels' flat arrays."""

    plan: Indices
    n_weights: int
    n_units: int

    def matrices(self, weights: Array) -> list[Array]:
        """Return a view of each layer's weights."""
        views = []
        for (n_inputs, *_), layer in itertools.pairwise(self.plan.tolist()):
            start, stride = layer[WEIGHTS_AT], layer[WEIGHTS_STRIDE]
            whole = weights[start : start + (n_inputs + 1) * stride]
            views.append(whole.reshape(-1, stride)[:, : layer[0]])
        return views


@dataclass(frozen=True, eq=False)
class Network:
    """Layers of activation(inputs @ weights + biases), in float32. The last has no activation.

    >>> hidden = np.array([[1, -1], [0, 0]], np.float32)
    >>> total = np.array([[1], [1], [0]], np.float32)
    >>> absolute = Network((hidden, total), "relu", np.array([[0.0], [1.0]]))
    >>> absolute.scores(np.array([[-2.0], [3.0]])).tolist()
    [[2.0], [3.0]]
    """

    layers: tuple[Array, ...]  # each (inputs + 1, units), with the biases as the last row
    activation: str
    output_map: Matrix  # (2, outputs): a score is the first row plus the second times the unit
    embedding: Embedding | None = None

    def __post_init__(self) -> None:
        n_rows = None
        for layer in self.layers:
            expect_array("layers", layer, np.float32, n_rows, None)
            n_rows = layer.shape[1] + 1
        if self.activation not in ACTIVATIONS or not self.layers or min(self.sizes) < 1:
            raise ValueError("A network needs a known activation, and layers that are not empty.")
        expect_array("output_map", self.output_map, np.float64, 2, self.n_outputs)
        if self.embedding is not None:
            if not isinstance(self.embedding, Embedding):
                raise ValueError("embedding must be an Embedding.")
            expect_within("columns", self.embedding.columns, 0, self.n_features)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def sizes(self) -> list[int]:
        """Return the number of units in each layer, from the embedded input to the output."""
        return [len(self.layers[0]) - 1, *(layer.shape[1] for layer in self.layers)]

    @property
    def n_embedded(self) -> int:
        return len(self.embedding.columns) if self.embedding else 0

    @cached_property
    def n_features(self) -> int:
        return len(self.layers[0]) - 1 - self.n_embedded * (EMBEDDING_WIDTH - 1)

    @property
    def n_outputs(self) -> int:
        return int(self.layers[-1].shape[1])

    @cached_property
    def n_parameters(self) -> int:
        n_vectors = self.embedding.vectors.size if self.embedding else 0
        return int(sum(layer.size for layer in self.layers) + n_vectors)

    def layout(self, n_slots: int, is_sparse: bool) -> Layout:
        """Lay out the weights, and the units for `n_slots` rows at a time."""
        plan: list[tuple[int, ...]] = []
        n_weights, n_units, n_inputs = 0, 0, -1
        for size in self.sizes:
            units_stride = 0 if is_sparse and not plan else padded(size + 1)
            # Rows that lie a high power of two apart would all fall in a few sets of the cache.
            stride = padded(size) + LANES * (padded(size) % 256 == 0)
            plan.append((size, n_units, units_stride, n_weights, stride))
            n_weights += (n_inputs + 1) * stride
            n_units, n_inputs = n_units + n_slots * units_stride, size
        return Layout(np.array(plan, np.int64), n_weights, n_units)

    def packed(self, layout: Layout, weights: Array) -> Net:
        """Copy the layers into the flat array `weights`, and return what the kernels take."""
        for view, layer in zip(layout.matrices(weights), self.layers, strict=True):
            view[:] = layer
        vectors = self.embedding.vectors if self.embedding else np.empty((0, 0, 0))
        width = self.n_embedded * EMBEDDING_WIDTH
        table = aligned_zeros((len(vectors), padded(width)), np.float32)
        table[:, :width] = vectors.reshape(len(vectors), width)
        return Net(layout.plan, weights, ACTIVATIONS.index(self.activation), table, self.n_embedded)

    def rows(self, design: Any) -> Rows:
        """Convert a dense or CSR design to what the kernels take."""
        if isinstance(design, np.ndarray) and self.embedding:
            positions = np.empty(design.size, np.float32)
            locate(kernel_array(design), *self._order_and_knots, positions)
            return Rows(positions, design.shape[1], *_NOT_SPARSE)
        if isinstance(design, np.ndarray):
            return Rows(_as_float32(design).reshape(-1), design.shape[1], *_NOT_SPARSE)
        if self.embedding:
            raise DataError("A network with embeddings takes dense rows, not a sparse matrix.")
        expect_within("A sparse matrix", design.indices, 0, design.shape[1])
        columns = kernel_array(design.indices, np.int32)
        return Rows(_as_float32(design.data), 0, columns, kernel_array(design.indptr, np.int64))

    def scores(self, design: Any) -> Matrix:
        expect_width(design, self.n_features)
        is_dense, n_rows = isinstance(design, np.ndarray), design.shape[0]
        scores = np.empty((n_rows, self.n_outputs))
        if n_rows <= BLOCK_ROWS:
            self.score_into(self.rows(design), _IN_ORDER, scores)
        elif is_dense:
            map_shards(
                lambda shard: self.score_into(self.rows(design[shard]), _IN_ORDER, scores[shard]),
                n_rows,
                self.n_parameters / 80 + design.shape[1] + 30,
                _SHARD_ROWS,
            )
        else:
            rows, order = self.rows(design), np.arange(n_rows)
            n_products = self.sizes[1] * (design.nnz / n_rows - self.sizes[0]) + self.n_parameters
            map_shards(
                lambda shard: self.score_into(rows, order[shard], scores[shard]),
                n_rows,
                n_products / 30 + 30,
            )
        return scores

    def score_into(self, rows: Rows, order: Indices, scores: Matrix) -> None:
        """Fill `scores` from the rows at the start of `order`."""
        net, output_map, layouts = self._ready
        layout = layouts[rows.width == 0]
        allocate = aligned_zeros if len(scores) > BLOCK_ROWS else np.empty
        work = allocate(layout.n_units, np.float32), allocate(layout.n_units, np.float32)
        score_rows(layout.plan, *net[1:], *rows, order, *work, *NO_NOISE, output_map, scores)

    @cached_property
    def _ready(self) -> tuple[Net, Matrix, list[Layout]]:
        layouts = [self.layout(BLOCK_ROWS, is_sparse) for is_sparse in (False, True)]
        net = self.packed(layouts[0], aligned_zeros(layouts[0].n_weights, np.float32))
        return net, kernel_array(self.output_map), layouts

    @cached_property
    def _order_and_knots(self) -> tuple[Indices, Matrix]:
        assert self.embedding
        plain = np.delete(np.arange(self.n_features), self.embedding.columns)
        return np.append(self.embedding.columns, plain), kernel_array(self.embedding.knots)


def _as_float32(values: Array) -> Array:
    try:
        with np.errstate(over="raise"):
            return kernel_array(values, np.float32)
    except FloatingPointError:
        raise DataError(
            "A network computes in float32, which holds no value beyond 3e38. Scale the columns."
        ) from None
