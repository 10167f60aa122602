"""A set of Gaussians: the classes of a generative classifier, or the components of a mixture."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    aligned_zeros,
    expect_array,
    kernel_array,
)
from tercet.core.kernel import inlined, kernel
from tercet.core.lane_math import minimum
from tercet.core.pool import map_shards
from tercet.core.simd import Lanes, lane, load, multiply_add, prefetch, splat, store
from tercet.representations.base import expect_width
from tercet.representations.tiles import as_each_row, load_some, load_tile, row_totals

_ROWS = 16
_CACHE_BYTES = 2**19


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Scores a row by its log density under each Gaussian.

    `whiteners[k] @ (x - means[k])` is standard normal under Gaussian k. A whitener is the inverse
    of the covariance's lower Cholesky factor, or for independent columns only its diagonal.

    >>> Gaussians.of(np.zeros((1, 1)), np.ones((1, 1))).scores(np.array([[2.0]])).round(3).tolist()
    [[-2.919]]
    """

    means: Matrix  # (gaussians, features)
    whiteners: Array  # (gaussians, features), or lower triangles (gaussians, features, features)

    def __post_init__(self) -> None:
        expect_array("means", self.means, np.float64, None, None)
        more = () if self.is_diagonal else (self.n_features,)
        expect_array("whiteners", self.whiteners, np.float64, *self.means.shape, *more)
        if not self.means.size:
            raise ValueError("means must not be empty.")

    @classmethod
    def of(cls, means: Matrix, covariances: Array) -> Self:
        """Build them from positive variances, or from positive definite covariance matrices."""
        if covariances.ndim == 2:
            return cls(kernel_array(means), kernel_array(covariances**-0.5))
        return cls(kernel_array(means), kernel_array(list(map(whitener_of, covariances))))

    @property
    def is_diagonal(self) -> bool:
        return np.ndim(self.whiteners) == 2

    @property
    def n_features(self) -> int:
        return int(self.means.shape[1])

    @property
    def n_outputs(self) -> int:
        return len(self.means)

    @property
    def n_parameters(self) -> int:
        spreads = (
            self.means.size if self.is_diagonal else self.means.size * (self.n_features + 1) // 2
        )
        return self.means.size + spreads

    @cached_property
    def log_peaks(self) -> Vector:
        """Return each Gaussian's log density at its mean."""
        diagonals = self.whiteners if self.is_diagonal else self.whiteners.diagonal(0, 1, 2)
        return np.asarray(
            np.log(diagonals).sum(axis=1) - self.n_features * math.log(2 * math.pi) / 2
        )

    def scores(self, design: Matrix) -> Matrix:
        expect_width(design, self.n_features)
        scores = np.empty((len(design), self.n_outputs))
        whiteners = kernel_array(self.whiteners)
        arrays = kernel_array(self.means), whiteners, kernel_array(self.log_peaks)
        n_blocks = 1 if whiteners.nbytes < _CACHE_BYTES else 8
        allocate = aligned_zeros if len(design) > _ROWS else np.empty

        def score(shard: slice) -> None:
            if self.is_diagonal:
                _independent_log_densities(kernel_array(design[shard]), *arrays, scores[shard])
                return
            work = allocate((n_blocks + 1, self.n_features, _ROWS), np.float64)
            _log_densities(kernel_array(design[shard]), *arrays, work, scores[shard])

        if len(design) <= _ROWS:
            score(slice(None))
        else:
            map_shards(score, len(design), self.n_parameters / 30 + self.n_features / 2 + 2)
        return scores

    def draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        """Draw a row from each of the Gaussians that `which` names."""
        rows = generator.standard_normal((len(which), self.n_features))
        for index in np.unique(which):
            whitener, noise = self.whiteners[index], rows[which == index]
            spread = noise / whitener if self.is_diagonal else np.linalg.solve(whitener, noise.T).T
            rows[which == index] = self.means[index] + spread
        return rows


def whitener_of(covariance: Matrix) -> Matrix:
    """Invert the lower Cholesky factor. Raise LinAlgError if there is none."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    factor, failure = dpotrf(covariance, lower=True, clean=True)
    if failure:
        raise np.linalg.LinAlgError("A covariance matrix is not positive definite.")
    return np.asarray(dtrtri(factor, lower=True, overwrite_c=True)[0])


@inlined
def _whitened_squares(whiteners: Array, which: int, work: Array, deviations_at: int) -> Lanes:
    """Sum the squares of a triangle's products with the deviations, four of its rows at a time."""
    width, squares = whiteners.shape[1], splat(0.0, _ROWS)
    for top in range(0, width, 4):
        second, third = min(top + 1, width - 1), min(top + 2, width - 1)
        fourth = min(top + 3, width - 1)
        sum_1 = sum_2 = sum_3 = sum_4 = splat(0.0, _ROWS)
        for column in range(fourth + 1):
            deviations, at = load(work, deviations_at + column * _ROWS, _ROWS), np.uint64(column)
            sum_1 = multiply_add(deviations, whiteners[which, top, at], sum_1)
            sum_2 = multiply_add(deviations, whiteners[which, second, at], sum_2)
            sum_3 = multiply_add(deviations, whiteners[which, third, at], sum_3)
            sum_4 = multiply_add(deviations, whiteners[which, fourth, at], sum_4)
        squares = multiply_add(sum_1, sum_1, squares)
        if second > top:
            squares = multiply_add(sum_2, sum_2, squares)
        if third > second:
            squares = multiply_add(sum_3, sum_3, squares)
        if fourth > third:
            squares = multiply_add(sum_4, sum_4, squares)
    return squares


@inlined
def _log_density(log_peak: float, squares: Lanes) -> Lanes:
    """A row that was infinitely far from every Gaussian would have no posterior."""
    return log_peak - minimum(squares, 1e300) * 0.5


@kernel
def _independent_log_densities(
    rows: Matrix, means: Matrix, whiteners: Matrix, log_peaks: Vector, scores: Matrix
) -> None:
    width = rows.shape[1]
    for top in range(0, len(rows), 8):
        for which in range(len(means)):
            squares = splat(0.0, 64)
            for column in range(0, width, 8):
                at, left = which * width + column, width - column
                tile = load_tile(rows, top, column) - as_each_row(load_some(means, at, left))
                tile *= as_each_row(load_some(whiteners, at, left))
                squares = multiply_add(tile, tile, squares)
                prefetch(rows, (top + 8 + which % 8) * width + column)
            found = _log_density(log_peaks[which], row_totals(squares))
            for index in range(8):  # past the end, the tile repeats the last row
                scores[np.uint64(min(top + index, len(rows) - 1)), which] = lane(found, index)


@kernel
def _log_densities(
    rows: Matrix, means: Matrix, whiteners: Array, log_peaks: Vector, work: Array, scores: Matrix
) -> None:
    """Each lane holds a row. `work` holds blocks of rows transposed, and last their deviations.

    A whitener meets several blocks in turn, while it is in the cache.
    """
    width, n_blocks = rows.shape[1], len(work) - 1
    deviations_at = n_blocks * width * _ROWS
    for first in range(0, len(rows), n_blocks * _ROWS):
        n_used = min(n_blocks, (len(rows) - first + _ROWS - 1) // _ROWS)
        for block in range(n_used):
            for index in range(_ROWS):
                row = np.uint64(min(first + block * _ROWS + index, len(rows) - 1))
                for column in range(np.uint64(width)):
                    work[block, column, index] = rows[row, column]
        for which in range(len(means)):
            for block in range(n_used):
                top = first + block * _ROWS
                for column in range(width):
                    values = load(work, (block * width + column) * _ROWS, _ROWS)
                    deviations = values - means[which, np.uint64(column)]
                    store(work, deviations_at + column * _ROWS, deviations)
                squares = _whitened_squares(whiteners, which, work, deviations_at)
                store(work, deviations_at, _log_density(log_peaks[which], squares))
                for index in range(min(_ROWS, len(rows) - top)):
                    scores[np.uint64(top + index), which] = work[n_blocks, 0, np.uint64(index)]
