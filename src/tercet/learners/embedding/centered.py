"""Products of C, the rows less their mean and times the roots of their shares of the weight.

Each is a sum over parts, which copies no more than a block of rows, and keeps sparse rows sparse.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.pool import Result, single_threaded_blas
from tercet.core.shards import sum_of_shards
from tercet.learners.moments import Moments, moments_of_all
from tercet.learners.weighted_rows import Part, WeightedRows

_BLOCK_CELLS, _LEAST_BLOCK_ROWS = 2**16, 256


class Center(NamedTuple):
    """A mean is taken from the products, or if it `is_far` and would drown them, from the rows."""

    mean: Vector
    is_far: bool

    def removed(self, X: Any) -> tuple[Any, Vector]:
        """Return rows, and what is still to be taken from them."""
        if self.is_far:
            return X - self.mean, np.zeros_like(self.mean)
        return X.astype(np.float64, copy=False), self.mean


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

    @functools.cached_property
    def center(self) -> Center:
        is_far = self.rows.is_dense and bool(
            np.any(np.abs(self.mean) > 1e3 * np.sqrt(self.variances))
        )
        return Center(self.mean, is_far)

    def spread(self, right: Array) -> Array:
        """Return C' C right, which is the covariance times a vector or a matrix."""
        return self.rows.parts.sum(_spread, self.center, right) / self.rows.total

    def triangle(self, basis: Array) -> Matrix:
        """Return the R of C basis = Q R. The basis may also be an order of the columns."""
        found = self.rows.parts.sum(_triangle, self.center, basis)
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
    return np.asarray(X @ right - mean @ right)


def transposed_deviations_times(transposed: Any, mean: Vector, right: Array) -> Array:
    return np.asarray(transposed @ right - np.multiply.outer(mean, right.sum(axis=0)))


def _moments(part: Part, origin: Vector, is_diagonal: bool) -> Moments:
    return moments_of_all(part.X, part.weights, is_diagonal, origin)


def _sparse_sums(part: Part) -> Vector:
    return np.asarray(part.X.T @ part.weights)


def _sparse_squares(part: Part, mean: Vector) -> Vector:
    X, entry_weights = part.X, part.weights.repeat(np.diff(part.X.indptr))
    stored = np.bincount(X.indices, entry_weights * (X.data - mean[X.indices]) ** 2, len(mean))
    absent = np.maximum(part.weights.sum() - np.bincount(X.indices, entry_weights, len(mean)), 0)
    return np.asarray(stored + absent * mean**2)


def _sparse_products(part: Part) -> tuple[Vector, Matrix]:
    return _sparse_sums(part), (part.X.T @ part.X.multiply(part.weights[:, None])).toarray()


def _spread(part: Part, center: Center, right: Array) -> Array:
    def product(rows: Any, weights: Vector) -> Array:
        rows, mean = center.removed(rows)  # both products read them while they are in the cache
        weighted = (deviations_times(rows, mean, right).T * weights).T
        return transposed_deviations_times(rows.T, mean, weighted)

    if not isinstance(part.X, np.ndarray):
        return product(part.X, part.weights)
    return _sum_of_blocks(product, part, len(right) / 2 + right.size / 15, right.size)


@dataclass(frozen=True, eq=False)
class _Triangle:
    """Some rows' R. That of two sets of rows is the R of their two triangles."""

    upper: Matrix

    @classmethod
    def of(cls, rows: Matrix) -> "_Triangle":
        return cls(np.asarray(np.linalg.qr(rows, mode="r")))

    def __add__(self, other: "_Triangle") -> "_Triangle":
        return self.of(np.vstack([self.upper, other.upper]))


def _triangle(part: Part, center: Center, basis: Array) -> _Triangle:
    size = basis.shape[-1]

    def triangle(rows: Any, weights: Vector) -> _Triangle:
        if basis.ndim == 1:
            columns = rows.take(basis, axis=1) - center.mean[basis]
        else:
            columns = deviations_times(*center.removed(rows), basis)
        columns *= np.sqrt(weights[:, None])
        return _Triangle.of(columns)

    return _sum_of_blocks(triangle, part, size**2 / 5 + basis.size / 30, size**3 // 20, 16 * size)


def _sum_of_blocks(
    function: Callable[[Any, Vector], Result],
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
        starts = range(shard.start, shard.stop, step)
        blocks = (slice(start, min(start + step, shard.stop)) for start in starts)
        found = (function(part.X[block], part.weights[block]) for block in blocks)
        return functools.reduce(operator.iadd, found)

    with single_threaded_blas():
        return sum_of_shards(sum_of, n_rows, n_rows * row_nanoseconds, n_sums)
