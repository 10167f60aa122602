"""The directions in which rows vary most, by five routes, and how many of them stand out."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.sparse.linalg import LinearOperator, eigsh

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.pool import map_shards
from tercet.core.shards import sum_of_shards
from tercet.learners.embedding.centered import (
    Centered,
    deviations_times,
    mean_and_covariance,
    transposed_deviations_times,
)
from tercet.learners.weighted_rows import WeightedRows

# Products of rows square their condition, so a variance this far below the largest is mostly noise.
_LOST = 1e-10
# Shards with fewer rows than columns send sums as large as themselves. Up to here those are small.
_MOST_SUMMED_WIDTH = 4096


class Axes(NamedTuple):
    directions: Matrix  # orthonormal rows, of falling variance
    variances: Vector  # mean squares along them
    total: float  # the variance along all directions together
    mean: Vector

    @classmethod
    def of(cls, centered: Centered, directions: Matrix, variances: Vector) -> "Axes":
        return cls(directions, variances, float(centered.variances.sum()), centered.mean)


def _goes_by_rows(rows: WeightedRows) -> bool:
    """Say whether the rows are fewer than the columns, and in one place."""
    return rows.n_rows < rows.width and rows.whole is not None


def _expect_small_sums(rows: WeightedRows) -> None:
    if rows.whole is None and rows.width > max(rows.n_rows, _MOST_SUMMED_WIDTH):
        raise ParameterError(
            f"An exact PCA of {rows.width:,} columns and fewer rows would gather the shards. Ask "
            "for a few components with svd_solver='randomized', or give the rows in memory."
        )


def _leading(products: Matrix, count: int) -> tuple[Vector, Matrix]:
    """Return the largest eigenvalues of a symmetric matrix, and their vectors as columns."""
    size = len(products)
    if size > 64 and count < size / 6:
        few = size - count, size - 1
        values, vectors = linalg.eigh(products.T, subset_by_index=few, check_finite=False)
    if not (size > 64 and count < size / 6 and len(values) == count):  # ties can defeat a subset
        values, vectors = np.linalg.eigh(products)
    return np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count]


def exactly(rows: WeightedRows, count: int) -> Axes:
    """Take the quickest route that is right to rounding."""
    return _by_row_products(rows, count) if _goes_by_rows(rows) else by_covariance(rows, count)


def by_covariance(rows: WeightedRows, count: int) -> Axes:
    """Decompose the covariance, unless columns of very different scales would lose their digits."""
    _expect_small_sums(rows)
    mean, covariance = mean_and_covariance(rows)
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
        if smallest < _LOST * values[0] and rows.is_dense:
            return by_decomposition(rows, count)
    return Axes(directions, values, float(variances.sum()), mean)


def _by_row_products(rows: WeightedRows, count: int) -> Axes:
    """Decompose the products of each two rows, which are fewer than the columns."""
    centered, n_rows = Centered.of(rows), rows.n_rows
    tall, n_varying = centered.matrix().T, min(count, n_rows - 1)
    products = sum_of_shards(
        lambda at: tall[at].T @ tall[at], len(tall), tall.size * n_rows / 30, n_rows**2
    )
    values, vectors = _leading(products, n_varying)
    if not values[-1] > 1e4 * _LOST * values[0]:
        return by_decomposition(rows, count)
    vectors, directions = vectors / np.sqrt(values), np.zeros((len(tall), count))

    def fill(shard: slice) -> None:
        directions[shard, :n_varying] = tall[shard] @ vectors

    map_shards(fill, len(tall), vectors.size / 30)
    if count > n_varying:  # centred rows span one direction fewer than their number
        least_used = np.einsum("ij,ij->i", directions, directions).argmin()
        rest = (np.arange(len(tall)) == least_used) - directions @ directions[least_used]
        directions[:, -1], values = rest / np.linalg.norm(rest), np.append(values, 0)
    return Axes.of(centered, directions.T, values)


def by_decomposition(rows: WeightedRows, count: int) -> Axes:
    """Take the singular values of the rows. Those of many rows are those of their QR triangle."""
    _expect_small_sums(rows)
    centered = Centered.of(rows)
    if _goes_by_rows(rows):
        left, values, _ = linalg.svd(centered.matrix().T, False, check_finite=False)
        return Axes.of(centered, left.T[:count], values[:count] ** 2)
    # With the large columns first, small singular values keep their digits.
    order = np.argsort(-centered.variances, kind="stable")
    _, values, right = linalg.svd(centered.triangle(order), False, check_finite=False)
    return Axes.of(centered, right[:count, np.argsort(order)], values[:count] ** 2)


def by_random_range(
    rows: WeightedRows, count: int, size: int, n_iterations: int, generator: np.random.RandomState
) -> Axes:
    """Search the span of `size` random directions. Halko, Martinsson and Tropp (2011)."""
    centered, probes = Centered.of(rows), generator.normal(size=(rows.width, size))
    for _ in range(n_iterations + 1):
        probes = _orthonormal(centered.spread(probes))
    return _best_within(centered, probes, count)


def _orthonormal(columns: Matrix) -> Matrix:
    return np.asarray(linalg.qr(columns, mode="economic", check_finite=False)[0])


def _best_within(centered: Centered, span: Matrix, count: int) -> Axes:
    """Turn orthonormal columns to the rows' axes. Each variance is then that along its axis."""
    _, values, turn = linalg.svd(centered.triangle(span), False, check_finite=False)
    return Axes.of(centered, turn[:count] @ span.T, values[:count] ** 2)


def by_lanczos(
    rows: WeightedRows, count: int, tol: float, generator: np.random.RandomState
) -> Axes:
    """Iterate with the covariance, or with the rows' products if those are fewer."""
    centered = Centered.of(rows)
    if not centered.variances.any():
        raise DataError("The rows are all alike, so they have no principal axes.")
    product, size = centered.spread, rows.width
    if is_by_rows := _goes_by_rows(rows):
        whole, size = rows.expect_whole("This solver"), rows.n_rows
        X, mean = centered.center.removed(whole.X)
        transposed, roots = X.T, np.sqrt(whole.weights / rows.total)

        def transposed_times(right: Array) -> Array:
            return transposed_deviations_times(transposed, mean, (right.T * roots).T)

        def product(right: Array) -> Array:
            return roots * deviations_times(X, mean, transposed_times(right))

    operator = LinearOperator((size, size), product, dtype=np.float64)
    vectors = eigsh(operator, count, tol=tol**2, v0=generator.uniform(-1, 1, size))[1][:, ::-1]
    span = _orthonormal(transposed_times(vectors) if is_by_rows else vectors)
    return _best_within(centered, span, count)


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
