"""Measures of a clustering: against known groups, and by how far apart its clusters lie."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.core.simd import load, multiply_add, splat, square_root, store
from tercet.metrics.inputs import aligned

_LANES = 16
_MOST_FUSED_COLUMNS = 200
_EUCLIDEAN = ("euclidean", "l2")
_BLOCK_CELLS = 2**21
_SCIPY_NAMES = {"manhattan": "cityblock", "l1": "cityblock"}


def _codes(labels: Array) -> Indices:
    if labels.ndim != 1:
        raise DataError(f"Expected one label for each row, got shape {labels.shape}.")
    return np.unique(labels, return_inverse=True)[1]


def adjusted_rand_score(
    labels_true: ArrayLike, labels_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """How far two clusterings agree on pairs of rows: 1 at best, and 0 by chance.

    Hubert and Arabie (1985). A weight counts as that many rows.

    >>> round(adjusted_rand_score([0, 0, 1, 2], ["b", "b", "a", "a"]), 3)
    0.571
    """
    truth, guess, weights = aligned(labels_true, labels_pred, sample_weight)
    first, second = _codes(truth), _codes(guess)
    cells = _codes(first * (second.max() + 1) + second)
    # A row is no pair with itself, but it is with its copies.
    alone = float((weights * np.minimum(weights, 1)).sum())
    in_first, in_second, in_both, in_all = (
        float(np.square(np.bincount(codes, weights)).sum()) - alone
        for codes in (first, second, cells, np.zeros_like(cells))
    )
    if in_first == in_second == in_both:
        return 1.0
    chance = in_first * in_second / in_all
    return (in_both - chance) / ((in_first + in_second) / 2 - chance)


def silhouette_samples(
    X: Any,
    labels: ArrayLike,
    *,
    metric: Any = "euclidean",
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> Vector:
    """Each row's (b - a) / max(a, b), or 0 if it is alone in its cluster. Rousseeuw (1987).

    a is its mean distance from the rest of its cluster, and b that from the nearest other cluster.
    `metric` and `options` are as in SciPy's `cdist`, or X holds "precomputed" distances.

    >>> silhouette_samples([[0.0], [1.0], [5.0]], ["a", "a", "b"]).tolist()
    [0.8, 0.75, 0.0]
    """
    labels, _, weights = aligned(labels, labels, sample_weight)
    codes = _codes(labels)
    rows, sizes = _checked_rows(X, len(codes), metric), np.bincount(codes, weights)
    if not 2 <= np.count_nonzero(sizes) < max(len(codes), weights.sum()):
        raise DataError(
            f"Number of labels is {np.count_nonzero(sizes)}. A silhouette needs at least 2 "
            "clusters, and fewer clusters than rows."
        )
    sums_of, nanoseconds, n_cells = _cluster_sums(rows, codes, weights, metric, options)

    def silhouettes(shard: slice) -> Vector:
        sums, own = sums_of(shard), (np.arange(shard.stop - shard.start), codes[shard])
        others = sizes[codes[shard]] - np.minimum(weights[shard], 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            within, means = sums[own] / others, sums / sizes
            means[own] = np.inf
            between = np.fmin.reduce(means, axis=1)
            scores = np.nan_to_num((between - within) / np.maximum(within, between))
        return np.where(others > 0, scores, 0)

    with single_threaded_blas():
        return np.concatenate(
            map_shards(silhouettes, len(codes), nanoseconds, _BLOCK_CELLS // n_cells)
        )


def silhouette_score(
    X: Any,
    labels: ArrayLike,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    sample_weight: ArrayLike | None = None,
    **options: Any,
) -> float:
    """The mean of `silhouette_samples`, within a random sample of rows if `sample_size` is given.

    >>> round(silhouette_score([[0.0], [1.0], [5.0], [6.0]], [0, 0, 1, 1]), 3)
    0.798
    """
    labels, _, weights = aligned(labels, labels, sample_weight)
    if sample_size is not None:
        if not (isinstance(sample_size, int | np.integer) and sample_size > 0):
            raise ParameterError(
                f"sample_size must be a whole number above 0, got {sample_size!r}."
            )
        is_stream = isinstance(random_state, np.random.RandomState)
        generator = random_state if is_stream else np.random.RandomState(random_state)
        picks = generator.permutation(len(labels))[:sample_size]
        X, labels, weights = (
            _checked_rows(X, len(labels), metric)[picks],
            labels[picks],
            weights[picks],
        )
        X = X[:, picks] if metric == "precomputed" else X
    scores = silhouette_samples(X, labels, metric=metric, sample_weight=weights, **options)
    return float(np.average(scores, weights=weights))


def _checked_rows(X: Any, n_rows: int, metric: Any) -> Any:
    is_sparse = hasattr(X, "tocsr")
    try:
        rows = X.tocsr().astype(np.float64) if is_sparse else np.asarray(X, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"X must hold only numbers: {error}.") from None
    if rows.ndim != 2 or rows.shape[0] != n_rows or not rows.shape[1]:
        raise DataError(f"X must have a row for each of {n_rows} labels, got shape {rows.shape}.")
    if not -1e150 < rows.min() <= rows.max() < 1e150:
        raise DataError("X must not hold NaN, infinity or numbers whose squares are infinite.")
    if metric == "precomputed" and (
        rows.shape[1] != n_rows or np.abs(rows.diagonal()).max() > 1e-6 * rows.max()
    ):
        raise DataError("Precomputed distances must be a square matrix with 0 on its diagonal.")
    return rows


def _cluster_sums(
    rows: Any, codes: Indices, weights: Vector, metric: Any, options: dict[str, Any]
) -> tuple[Callable[[slice], Matrix], float, int]:
    """Return what sums some rows' distances from each cluster, and one row's time and cells."""
    order = np.argsort(codes, kind="stable")
    starts = np.append(0, np.bincount(codes).cumsum())
    is_narrow = isinstance(rows, np.ndarray) and rows.shape[1] <= _MOST_FUSED_COLUMNS
    if is_narrow and metric in _EUCLIDEAN and not options:
        ordered = kernel_array(rows[order]), weights[order], starts

        def fused(shard: slice) -> Matrix:
            queries = kernel_array(rows[shard])
            sums = np.empty((len(starts) - 1, len(queries) + -len(queries) % _LANES))
            _sum_distances(
                *ordered, queries, aligned_zeros((rows.shape[1], _LANES), np.float64), sums
            )
            return sums[:, : len(queries)].T

        return fused, len(rows) * (0.2 + rows.shape[1] / 40), len(starts)
    distances_of = _distances_from(rows, metric, options)

    def summed(shard: slice) -> Matrix:
        distances = distances_of(shard)
        distances[np.arange(len(distances)), np.arange(shard.start, shard.stop)] = 0
        ordered = distances.take(order, axis=1, mode="clip")
        return np.add.reduceat(np.multiply(ordered, weights[order], out=ordered), starts[:-1], 1)

    return summed, len(codes) * (5 + rows.shape[1] / 40), len(codes)


def _distances_from(rows: Any, metric: Any, options: dict[str, Any]) -> Callable[[slice], Matrix]:
    from scipy.spatial.distance import cdist

    if isinstance(rows, np.ndarray):
        if metric == "precomputed":
            return lambda shard: rows[shard].copy()
        if options or metric not in (*_EUCLIDEAN, "cosine"):
            name: Any = _SCIPY_NAMES.get(metric, metric)
            return lambda shard: cdist(rows[shard], rows, name, **options)
        rows = rows if metric == "cosine" else rows - rows.mean(axis=0)
        squares, columns = np.vecdot(rows, rows), rows.T
    elif metric in (*_EUCLIDEAN, "cosine"):
        squares, columns = np.asarray(rows.multiply(rows).sum(axis=1)).ravel(), rows.T.tocsr()
    else:
        raise ParameterError(f"Sparse rows take the Euclidean and cosine metrics, not {metric!r}.")
    lengths = np.sqrt(squares) + (squares == 0)

    def from_products(shard: slice) -> Any:
        products = rows[shard] @ columns
        products = products if isinstance(products, np.ndarray) else products.toarray()
        if metric == "cosine":
            return np.maximum(1 - products / lengths / lengths[shard, None], 0)
        products *= -2
        products += squares
        products += squares[shard, None]
        return np.sqrt(np.abs(products, out=products), out=products)

    return from_products


@kernel
def _sum_distances(
    rows: Matrix, weights: Vector, starts: Indices, queries: Matrix, panel: Matrix, sums: Matrix
) -> None:
    """Each lane holds a query, which meets four rows at a time. The rows are in clusters' order."""
    for first in range(0, len(queries), _LANES):
        for place in range(_LANES):
            for column in range(len(panel)):
                panel[column, place] = queries[min(first + place, len(queries) - 1), column]
        for cluster in range(len(sums)):
            total, last = splat(0.0, _LANES), starts[cluster + 1] - 1
            for row in range(starts[cluster], last + 1, 4):
                a, b = np.uint64(row), np.uint64(min(row + 1, last))
                c, d = np.uint64(min(row + 2, last)), np.uint64(min(row + 3, last))
                to_a = to_b = to_c = to_d = splat(0.0, _LANES)
                for column in range(np.uint64(len(panel))):
                    values = load(panel, column * np.uint64(_LANES), _LANES)
                    gap_a, gap_b = values - rows[a, column], values - rows[b, column]
                    gap_c, gap_d = values - rows[c, column], values - rows[d, column]
                    to_a, to_b = multiply_add(gap_a, gap_a, to_a), multiply_add(gap_b, gap_b, to_b)
                    to_c, to_d = multiply_add(gap_c, gap_c, to_c), multiply_add(gap_d, gap_d, to_d)
                total += square_root(to_a) * weights[a] + square_root(to_b) * (weights[b] * (b > a))
                total += square_root(to_c) * (weights[c] * (c > b))
                total += square_root(to_d) * (weights[d] * (d > c))
            store(sums, cluster * sums.shape[1] + first, total)
