"""The directions in which rows vary most, by five routes. Each product is a sum over shards."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.sparse.linalg import LinearOperator, svds

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError
from tercet.core.pool import map_shards
from tercet.core.shards import sum_of_shards
from tercet.learners.moments import moments_of_all
from tercet.representations.posterior import without_repeats

# Products of rows square their condition, so a variance this far below the largest is mostly noise.
_LOST = 1e-10


class Axes(NamedTuple):
    directions: Matrix  # orthonormal rows, of falling variance
    variances: Vector  # mean squares along them
    total: float  # the variance along all directions together
    mean: Vector


class Centered:
    """Rows less their mean, times the roots of their shares. Sparse rows stay sparse.

    `tall` is that matrix, or its transpose if that has more rows.
    """

    def __init__(self, X: Any, weights: Vector) -> None:
        self.is_wide, shares = X.shape[0] < X.shape[1], weights / weights.sum()
        roots = np.sqrt(shares)
        if isinstance(X, np.ndarray):
            moments = moments_of_all(X, weights, is_diagonal=True)
            self.mean, self.variances = moments.means()[0], moments.covariances()[0]
            matrix: Any = np.empty(X.shape)

            def fill(shard: slice) -> None:
                np.subtract(X[shard], self.mean, out=matrix[shard])
                matrix[shard] *= roots[shard, None]

            map_shards(fill, len(X), X.shape[1], 2**17 // X.shape[1])
        else:
            X = without_repeats(X).astype(np.float64, copy=False)
            self.mean, entry_shares = X.T @ shares, shares.repeat(np.diff(X.indptr))
            stored = entry_shares * (X.data - self.mean[X.indices]) ** 2
            absent = np.maximum(1 - np.bincount(X.indices, entry_shares, X.shape[1]), 0)
            self.variances = np.bincount(X.indices, stored, X.shape[1]) + absent * self.mean**2
            matrix = _centered_operator(X, self.mean, roots)
        self.tall = matrix.T if self.is_wide else matrix

    def times(self, right: Matrix) -> Matrix:
        tall = self.tall
        if not isinstance(tall, np.ndarray):
            return np.asarray(tall @ right)
        product = np.empty((len(tall), right.shape[1]))
        map_shards(
            lambda at: np.matmul(tall[at], right, out=product[at]), len(tall), right.size / 30
        )
        return product

    def transposed_times(self, right: Matrix) -> Matrix:
        tall = self.tall
        if not isinstance(tall, np.ndarray):
            return np.asarray(tall.T @ right)
        n_sums = tall.shape[1] * right.shape[1]
        nanoseconds = len(tall) * n_sums / 30
        return sum_of_shards(lambda at: tall[at].T @ right[at], len(tall), nanoseconds, n_sums)

    def axes(self, left: Any, values: Array, right: Any) -> Axes:
        """Take singular values of `tall`, with their vectors as columns."""
        directions = left.T if self.is_wide else right.T
        return Axes(directions, values**2, float(self.variances.sum()), self.mean)


def _centered_operator(X: Any, mean: Vector, roots: Vector) -> Any:
    transposed = X.T

    def times(right: Array) -> Array:
        return np.asarray(((X @ right - mean @ right).T * roots).T)

    def transposed_times(right: Array) -> Array:
        scaled = (right.T * roots).T
        return np.asarray(transposed @ scaled - np.multiply.outer(mean, scaled.sum(axis=0)))

    return LinearOperator(X.shape, times, transposed_times, times, np.float64, transposed_times)


def _leading(products: Matrix, count: int) -> tuple[Vector, Matrix]:
    """Return the largest eigenvalues of a symmetric matrix, and their vectors as columns."""
    size = len(products)
    if size > 64 and count < size / 6:
        few = size - count, size - 1
        values, vectors = linalg.eigh(products.T, subset_by_index=few, check_finite=False)
    if not (size > 64 and count < size / 6 and len(values) == count):  # ties can defeat a subset
        values, vectors = np.linalg.eigh(products)
    return np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count]


def exactly(X: Array, weights: Vector, count: int) -> Axes:
    """Take the quickest route that is right to rounding."""
    if len(X) >= X.shape[1]:
        return by_covariance(X, weights, count)
    return _by_row_products(Centered(X, weights), count)


def by_covariance(X: Any, weights: Vector, count: int) -> Axes:
    """Decompose the covariance, unless columns of very different scales would lose their digits."""
    if isinstance(X, np.ndarray):
        moments = moments_of_all(X, weights, is_diagonal=False)
        mean, covariance = moments.means()[0], moments.covariances()[0]
    else:
        shares, X = weights / weights.sum(), X.astype(np.float64)
        mean = X.T @ shares
        covariance = (X.T @ X.multiply(shares[:, None])).toarray() - np.outer(mean, mean)
    variances = covariance.diagonal()
    varying, constant = np.flatnonzero(variances > 0), np.flatnonzero(variances <= 0)
    values, directions = np.zeros(count), np.zeros((count, len(mean)))
    if len(constant):  # each is an axis of its own
        covariance = covariance.take(varying, axis=0).take(varying, axis=1)
        last = np.arange(len(varying), count)
        directions[last, constant[: len(last)]] = 1
    if n_found := min(count, len(varying)):
        values[:n_found], vectors = _leading(covariance, n_found)
        directions[:n_found, varying] = vectors.T
        smallest = max(values[n_found - 1], variances[varying].min())
        if smallest < _LOST * values[0] and isinstance(X, np.ndarray):
            return by_decomposition(Centered(X, weights), count)
    return Axes(directions, values, float(variances.sum()), mean)


def _by_row_products(rows: Centered, count: int) -> Axes:
    """Decompose the products of each two rows, which are fewer than the columns."""
    if count < rows.tall.shape[1]:
        values, vectors = _leading(rows.transposed_times(rows.tall), count)
        if values[-1] > 1e4 * _LOST * values[0]:
            return rows.axes(rows.times(vectors / np.sqrt(values)), np.sqrt(values), None)
    return by_decomposition(rows, count)


def by_decomposition(rows: Centered, count: int) -> Axes:
    """Take the singular values of the rows. Those of many rows are those of their QR triangle."""
    tall = rows.tall
    if rows.is_wide:
        left, values, right = linalg.svd(tall, full_matrices=False, check_finite=False)
        return rows.axes(left[:, :count], values[:count], None)
    # With the large columns first, small singular values keep their digits.
    order, width = np.argsort(-rows.variances, kind="stable"), tall.shape[1]

    def triangle_of(shard: slice) -> list[Any]:
        return [np.linalg.qr(tall[shard].take(order, axis=1), mode="r")]

    triangles = sum_of_shards(triangle_of, len(tall), tall.size * width / 5, width**3 // 20)
    triangle = np.linalg.qr(np.vstack(triangles), mode="r") if triangles[1:] else triangles[0]
    _, values, right = linalg.svd(triangle, check_finite=False)
    return rows.axes(None, values[:count], right[:count, np.argsort(order)].T)


def by_random_range(
    rows: Centered, count: int, size: int, n_iterations: int, generator: np.random.RandomState
) -> Axes:
    """Search the span of `size` random directions. Halko, Martinsson and Tropp (2011)."""
    probes = generator.normal(size=(rows.tall.shape[1], size))
    for _ in range(n_iterations):
        probes = _orthonormal(rows.transposed_times(rows.times(probes)))
    span = _orthonormal(rows.times(probes))
    right, values, left = linalg.svd(rows.transposed_times(span), False, check_finite=False)
    lefts = span @ left[:count].T if rows.is_wide else None
    return rows.axes(lefts, values[:count], right[:, :count])


def _orthonormal(columns: Matrix) -> Matrix:
    return np.asarray(linalg.qr(columns, mode="economic", check_finite=False)[0])


def by_lanczos(rows: Centered, count: int, tol: float, generator: np.random.RandomState) -> Axes:
    if not rows.variances.any():
        raise DataError("The rows are all alike, so they have no principal axes.")
    start = generator.uniform(-1, 1, rows.tall.shape[1])
    left, values, right = svds(rows.tall, count, tol=tol, v0=start)
    order = np.argsort(-values)
    return rows.axes(left[:, order], values[order], right[order].T)


def likeliest_rank(variances: Vector, n_rows: float) -> int:
    """Return the number of axes that stand out from even noise, by Minka's evidence (2000)."""
    size = len(variances)
    if size < 2 or not variances[0] > 0:
        return 1
    variances, ranks = variances / variances[0], np.arange(1, size)
    noise = np.maximum(np.cumsum(variances[::-1])[-2::-1] / (size - ranks), 1e-15)
    n_angles, halves = size * ranks - ranks * (ranks + 1) / 2, (size - ranks + 1) / 2
    with np.errstate(all="ignore"):
        logs = np.log(variances[:-1])
        gaps = np.triu(np.log(variances[:-1, None] - variances), 1)
        curvature = (
            np.cumsum(gaps.sum(axis=1) + gaps[:, :-1].sum(axis=0))
            - (ranks - 1) * logs.cumsum()
            + (size - ranks) * np.tril(np.log(1 / noise[:, None] - 1 / variances[:-1])).sum(axis=1)
        )
        evidence = (
            np.cumsum(special.gammaln(halves) - halves * math.log(math.pi) - math.log(2))
            - n_rows / 2 * (logs.cumsum() + (size - ranks) * np.log(noise))
            + (n_angles + ranks) / 2 * math.log(2 * math.pi / n_rows)
            - curvature / 2
        )
    is_possible = np.isfinite(evidence) & (variances[:-1] >= 1e-15)
    return 1 + int(np.where(is_possible, evidence, -np.inf).argmax())
