"""Products of C, the rows less their mean and times the roots of their shares of the weight.

Each is a sum over parts, which copies no more than a block of rows, and keeps sparse rows sparse.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.pool import Result, single_threaded_blas
from tercet.core.shards import sum_of_shards
from tercet.learners.moments import Moments
from tercet.learners.weighted_rows import Part, WeightedRows

_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 2**16, 128


@dataclass(frozen=True, eq=False)
class Centered:
    rows: WeightedRows
    mean: Vector
    variances: Vector

    @classmethod
    def of(cls, rows: WeightedRows) -> "Centered":
        if rows.is_dense:
            moments = rows.parts.sum(_moments, rows.origin, True)
            return cls(rows, moments.means()[0], moments.covariances()[0])
        mean = rows.parts.sum(_sparse_sums) / rows.total
        return cls(rows, mean, rows.parts.sum(_sparse_squares, mean) / rows.total)

    def spread(self, right: Array) -> Array:
        """Return C' C right, which is the covariance times a vector or a matrix."""
        return self.rows.parts.sum(_spread, self.mean, right) / self.rows.total

    def triangle(self, basis: Array) -> Matrix:
        """Return the R of C basis = Q R. The basis may also be an order of the columns."""
        found = self.rows.parts.sum(_triangle, self.mean, basis)
        return np.asarray(found.upper / np.sqrt(self.rows.total))

    def matrix(self) -> Matrix:
        """Return C itself, for rows that are in one place."""
        whole = self.rows.expect_whole("This solver")
        dense = whole.X if self.rows.is_dense else whole.X.toarray()
        deviations = np.subtract(dense, self.mean, order="C")
        deviations *= np.sqrt(whole.weights / self.rows.total)[:, None]
        return np.asarray(deviations)


def mean_and_covariance(rows: WeightedRows) -> tuple[Vector, Matrix]:
    """Take both from one pass over the rows."""
    if rows.is_dense:
        moments = rows.parts.sum(_moments, rows.origin, False)
        return moments.means()[0], moments.covariances()[0]
    sums, products = rows.parts.sum(_sparse_products)
    mean = sums / rows.total
    return mean, products / rows.total - np.outer(mean, mean)


def deviations_times(X: Any, mean: Vector, right: Array) -> Array:
    if isinstance(X, np.ndarray):
        return np.asarray((X - mean) @ right)
    return np.asarray(X @ right - mean @ right)


def transposed_deviations_times(X: Any, mean: Vector, right: Array) -> Array:
    if isinstance(X, np.ndarray):
        return np.asarray((X - mean).T @ right)
    return np.asarray(X.T @ right - np.multiply.outer(mean, right.sum(axis=0)))


def _moments(part: Part, origin: Vector, is_diagonal: bool) -> Moments:
    (n_rows, width), shares = part.X.shape, part.weights[:, None]
    n_sums = 2 * width if is_diagonal else width**2
    return sum_of_shards(
        lambda shard: Moments.of(part.X[shard], shares[shard], origin[None], is_diagonal),
        n_rows,
        n_rows * (2 + width / 4 + n_sums / 80),
        n_sums // 2,
    )


def _sparse_sums(part: Part) -> Vector:
    return np.asarray(part.X.T @ part.weights)


def _sparse_squares(part: Part, mean: Vector) -> Vector:
    X, entry_weights = part.X, part.weights.repeat(np.diff(part.X.indptr))
    stored = np.bincount(X.indices, entry_weights * (X.data - mean[X.indices]) ** 2, len(mean))
    absent = np.maximum(part.weights.sum() - np.bincount(X.indices, entry_weights, len(mean)), 0)
    return np.asarray(stored + absent * mean**2)


def _sparse_products(part: Part) -> tuple[Vector, Matrix]:
    return _sparse_sums(part), (part.X.T @ part.X.multiply(part.weights[:, None])).toarray()


def _spread(part: Part, mean: Vector, right: Array) -> Array:
    X, weights = part.X, part.weights
    if not isinstance(X, np.ndarray):
        weighted = (deviations_times(X, mean, right).T * weights).T
        return transposed_deviations_times(X, mean, weighted)

    def product(block: slice) -> Array:
        deviations = X[block] - mean  # both products read it while it is in the cache
        return np.asarray(((deviations @ right).T * weights[block]) @ deviations)

    return _sum_of_blocks(product, part, len(mean) / 2 + right.size / 15, right.size).T


@dataclass(frozen=True, eq=False)
class _Triangle:
    """Some rows' R. That of two sets of rows is the R of their two triangles."""

    upper: Matrix

    def __add__(self, other: "_Triangle") -> "_Triangle":
        return _Triangle(np.linalg.qr(np.vstack([self.upper, other.upper]), mode="r"))


def _triangle(part: Part, mean: Vector, basis: Array) -> _Triangle:
    X, size = part.X, basis.shape[-1]

    def triangle(block: slice) -> _Triangle:
        if basis.ndim == 1:
            columns = X[block].take(basis, axis=1) - mean[basis]
        else:
            columns = deviations_times(X[block], mean, basis)
        columns *= np.sqrt(part.weights[block, None])
        return _Triangle(np.linalg.qr(columns, mode="r"))

    return _sum_of_blocks(triangle, part, size**2 / 5 + basis.size / 30, size**3 // 20, 16 * size)


def _sum_of_blocks(
    function: Callable[[slice], Result],
    part: Part,
    row_nanoseconds: float,
    n_sums: int,
    least_rows: int = 0,
) -> Result:
    n_rows, width = part.X.shape
    step = max(least_rows, _LEAST_BLOCK_ROWS, _BLOCK_CELLS // width)
    if not isinstance(part.X, np.ndarray):
        step = max(step, 2**14)

    def sum_of(shard: slice) -> Result:
        return functools.reduce(operator.iadd, map(function, _blocks(shard, step)))

    with single_threaded_blas():
        return sum_of_shards(sum_of, n_rows, n_rows * row_nanoseconds, n_sums)


def _blocks(shard: slice, step: int) -> Iterator[slice]:
    return (slice(at, min(at + step, shard.stop)) for at in range(shard.start, shard.stop, step))
