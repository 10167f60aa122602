"""Shapley values: each feature's part in a row's scores. With a base, they add up to the scores."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.pool import parallel_map
from tercet.representations import contribution_kernels
from tercet.representations.base import Representation, expect_width
from tercet.representations.contribution_kernels import LEVEL, PLACE, TILE_ROWS
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.trees import TreeEnsemble

_CELLS_PER_CALL = 1 << 20
_NANOSECONDS_PER_CALL = 5e7


def contributions(
    representation: Representation, design: Any, background: Any
) -> tuple[Array, Vector]:
    """Return values (rows, n_features, n_outputs) and a base (n_outputs,) that sum to the scores.

    They are exact for trees, which compare a row with their training data, and for a hyperplane,
    which compares it with the rows of `background`. For anything else they are sampled.

    >>> plane = Hyperplane.of([[2.0, -1.0]], [0.5])
    >>> values, base = contributions(plane, np.array([[3.0, 1.0]]), np.array([[1.0, 0.0]]))
    >>> values[0, :, 0].tolist(), base.tolist()
    ([4.0, -1.0], [2.5])
    """
    expect_width(design, representation.n_features)
    if isinstance(representation, TreeEnsemble):
        if representation not in _explainers:
            _explainers[representation] = _TreeExplainer(representation)
        return _explainers[representation].explain(_dense(design))
    if isinstance(representation, Hyperplane):
        typical = _typical_rows(background, representation.n_features).mean(axis=0, keepdims=True)
        values = (_dense(design) - typical)[:, :, None] * representation.coefficients.T
        return values, representation.scores(typical)[0]
    return sampled_contributions(representation.scores, design, background)


def sampled_contributions(
    score_function: Callable[[Matrix], Array],
    rows: Any,
    background: Any,
    seed: int = 0,
    n_orders: int = 16,
) -> tuple[Array, Vector]:
    """Estimate the contributions to any function from rows to scores (rows, n_outputs).

    A walk turns a background row into the row, a feature at a time, and credits each with the
    change in score. Each random order is also walked backwards, which makes the effects of single
    features and of pairs exact. Each background row gets the same number of orders, at least
    `n_orders` in all, so the values always add up. All rows share the orders.
    """
    rows = _dense(rows)
    if rows.ndim != 2:
        raise DataError(f"Expected a matrix of rows, got shape {rows.shape}.")
    if n_orders < 1:
        raise ParameterError(f"n_orders must be at least 1, got {n_orders!r}.")
    n_features = rows.shape[1]
    background = _typical_rows(background, n_features)

    def scores_of(matrix: Matrix) -> Matrix:
        return np.asarray(score_function(matrix), np.float64).reshape(len(matrix), -1)

    origins = np.tile(np.arange(len(background)), -(-n_orders // len(background)))
    turns = np.random.default_rng(seed).permuted(
        np.tile(np.arange(n_features), (len(origins), 1)), axis=1
    )
    # turns[walk, feature] is the step at which that walk changes that feature.
    origins, turns = np.tile(origins, 2), np.concatenate([turns, n_features - 1 - turns])
    first_scores = scores_of(background)
    n_walks, n_outputs = len(origins), first_scores.shape[1]
    n_stops = n_walks * n_features
    stops_per_call = max(1, _CELLS_PER_CALL // max(n_features, 1))
    block = max(1, stops_per_call // max(n_stops, 1))
    values = np.zeros((len(rows), n_features, n_outputs))

    def explain(start: int) -> None:
        some = rows[start : start + block]
        scores = np.empty((len(some), n_stops, n_outputs))
        for first in range(0, n_stops, stops_per_call):
            walk, step = divmod(np.arange(first, min(first + stops_per_call, n_stops)), n_features)
            mixed = np.where(turns[walk] <= step[:, None], some[:, None], background[origins[walk]])
            found = scores_of(mixed.reshape(-1, n_features))
            scores[:, first : first + len(walk)] = found.reshape(len(some), len(walk), n_outputs)
        paths = scores.reshape(len(some), n_walks, n_features, n_outputs)
        for walk_index, origin in enumerate(origins):
            before = np.broadcast_to(first_scores[origin], (len(some), 1, n_outputs))
            changes = np.diff(paths[:, walk_index], axis=1, prepend=before)
            values[start : start + block] += changes[:, turns[walk_index]]

    parallel_map(explain, range(0, len(rows), block))
    return values / n_walks, first_scores.mean(axis=0)


def _dense(rows: Any) -> Matrix:
    return np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, np.float64)


def _typical_rows(background: Any, n_features: int) -> Matrix:
    typical = _dense(background)
    expect_width(typical, n_features)
    if not len(typical):
        raise DataError("The background needs at least one row.")
    return typical


class _TreeExplainer:
    """What TreeSHAP needs of an ensemble, whatever the rows."""

    def __init__(self, ensemble: TreeEnsemble) -> None:
        trees, nodes, values = ensemble._walking_form
        places = np.zeros(len(nodes), PLACE)
        is_live = np.zeros((len(nodes), values.shape[1]), np.bool_)
        leaf_shares, most_features = np.zeros(len(values)), np.zeros(len(trees), np.int64)
        cover = np.maximum(ensemble.cover, 0)
        contribution_kernels.survey(
            trees, nodes, values, cover, places, is_live, leaf_shares, most_features
        )
        self.base = ensemble.base.copy()
        first_outputs = np.repeat(ensemble.first_output, ensemble.n_splits + 1)
        for output, column in enumerate(values.T):
            self.base += np.bincount(first_outputs + output, leaf_shares * column, len(self.base))
        sizes, size_of_tree = np.unique(
            np.maximum(1, (most_features + 1) // 2), return_inverse=True
        )
        quadratures = [np.array(np.polynomial.legendre.leggauss(size)) for size in sizes]
        points, weights = np.hstack([np.empty((2, 0)), *quadratures])
        ends = np.cumsum(sizes)
        rules = kernel_array(np.column_stack([ends - sizes, ends])[size_of_tree], np.int64)
        thresholds = kernel_array(ensemble.threshold)
        self.arrays = (trees, nodes, thresholds, values, places, is_live, rules)
        self.quadrature = ((points + 1) / 2, weights / 2)  # moved from [-1, 1] to [0, 1]
        self.scratch_shape = (places["depth"].max(initial=0) + 2, sizes.max(initial=1), TILE_ROWS)
        self.tile_nanoseconds = 1e4 + 20.0 * np.count_nonzero(is_live) * self.scratch_shape[1]

    def explain(self, design: Matrix) -> tuple[Array, Vector]:
        n_rows, n_features = design.shape
        result = np.empty((n_rows, n_features, len(self.base)))
        n_tiles = -(-n_rows // TILE_ROWS)
        tiles_per_job = min(n_tiles // 8, int(_NANOSECONDS_PER_CALL / self.tile_nanoseconds))
        block = TILE_ROWS * max(1, tiles_per_job)

        def explain_block(first: int) -> None:
            levels = np.zeros(self.scratch_shape[0], LEVEL)
            products, sums = (aligned_zeros(self.scratch_shape, np.float64) for _ in range(2))
            tile = aligned_zeros((n_features, TILE_ROWS), np.float64)
            totals = aligned_zeros((*result.shape[1:], TILE_ROWS), np.float64)
            for start in range(first, min(first + block, n_rows), TILE_ROWS):
                rows = design[start : start + TILE_ROWS]
                tile[:, : len(rows)], totals[:] = rows.T, 0
                contribution_kernels.add_tree_contributions(
                    tile, *self.arrays, *self.quadrature, levels, products, sums, totals
                )
                result[start : start + TILE_ROWS] = totals.transpose(2, 0, 1)[: len(rows)]

        parallel_map(explain_block, range(0, n_rows, block), n_tiles * self.tile_nanoseconds)
        return result, self.base.copy()


_explainers: weakref.WeakKeyDictionary[TreeEnsemble, _TreeExplainer] = weakref.WeakKeyDictionary()
