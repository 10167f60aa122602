"""The training rows of a linear model, dense or sparse, and the sums that fits take over them.

Every sum is over rows that have `center` taken off and a 1 put at the end for the intercept. It is
taken over shards that depend on the data alone, so the number of threads changes no digit.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros
from tercet.core.errors import DataError
from tercet.core.pool import map_shards
from tercet.learners.linear import dense_kernels, sparse_kernels
from tercet.learners.linear.dense_kernels import PANEL
from tercet.learners.linear.loss_kernels import GROUP
from tercet.learners.linear.row_losses import NOTHING, RowLoss, padded
from tercet.learners.linear.work import Extent, added, over_shards
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.hyperplane_kernels import (
    Compressed,
    dense_rows,
    in_eights,
    score_dense,
    score_sparse,
)
from tercet.representations.posterior import without_repeats


def expect_finite(sums: Array) -> None:
    if not np.isfinite(sums).all():
        raise DataError(
            "Input X contains NaN, infinity or a value too large to square. A linear model needs "
            "a number in every cell: fill or drop the others, or use tercet.train, which does."
        )


class Spread(NamedTuple):
    """Each column's weighted mean and mean square, about the centre."""

    means: Vector
    squares: Vector

    def about_means(self) -> "Spread":
        return Spread(np.zeros_like(self.means), np.maximum(self.squares - self.means**2, 0))


def _shares(n_rows: int, weights: Vector | None, total: float) -> Vector:
    return padded(1 / total if weights is None else weights / total, n_rows)


class Design(Extent, ABC):
    """Rows, and each one's share of the total weight, which is `padded`."""

    def __init__(self, rows: Any, shares: Vector, center: Vector) -> None:
        self.rows, self.shares, self.center = rows, shares, center
        self.n_rows, self.n_columns = rows.shape
        self.n_entries = rows.size

    @staticmethod
    def of(rows: Any, weights: Vector | None, may_shift: bool) -> "Design":
        """Take rows of positive weight. With a free intercept, the centre is put among them."""
        n_rows = rows.shape[0]
        shares = _shares(n_rows, weights, n_rows if weights is None else weights.sum())
        if not isinstance(rows, np.ndarray):
            return SparseDesign.of_csr(rows, shares, may_shift)
        center = rows[0].astype(np.float64) if may_shift else np.zeros(rows.shape[1])
        return DenseDesign(rows, shares, center)

    @staticmethod
    def about(center: Vector, rows: Any, weights: Vector | None, total: float) -> "Design":
        """Take some of the rows, given the centre and the total weight of all."""
        shares = _shares(rows.shape[0], weights, total)
        if isinstance(rows, np.ndarray):
            return DenseDesign(rows, shares, center)
        return SparseDesign(_less(without_repeats(rows), center), shares, center)

    def part(self, picks: Indices) -> Self:
        """Return some of the rows, about the same centre."""
        shares = self.shares[picks]
        return type(self)(self.rows[picks], padded(shares / shares.sum()), self.center)

    @cached_property
    def spread(self) -> Spread:
        spread = self.moments(self.shares)
        expect_finite(spread.squares)
        return spread

    def centered(self) -> Self:
        """Return the design about its mean, if that keeps its zeros."""
        if not (self.is_dense and self.spread.means.any()):
            return self
        design = self.moved(self.center + self.spread.means)
        design.spread = self.spread.about_means()
        return design

    def moved(self, center: Vector) -> Self:
        raise NotImplementedError

    def scores(self, coefficients: Matrix) -> Matrix:
        """Return the scores (rows, outputs) for coefficients of shape (outputs, columns + 1)."""
        center = self.center if self.is_dense else None
        return Hyperplane.of(coefficients[:, :-1], coefficients[:, -1], center).scores(self.rows)

    def gram(
        self,
        weights: Vector,
        picks: Indices | None = None,
        columns: Indices | None = None,
        extras: Matrix = NOTHING,
    ) -> Matrix:
        """Sum weights[i] z z' for z = (the sorted `columns` of row picks[i], 1, its extras)."""
        picks = np.arange(self.n_rows) if picks is None else picks
        columns = np.arange(self.n_columns) if columns is None else columns
        return self._gram(weights, picks, columns, extras, len(columns) + 1 + extras.shape[1])

    @abstractmethod
    def _gram(
        self, weights: Vector, picks: Indices, columns: Indices, extras: Matrix, size: int
    ) -> Matrix: ...

    @abstractmethod
    def sweep(self, coefficients: Matrix, loss: RowLoss) -> tuple[float, Matrix]:
        """Return a loss and its gradient, for coefficients of shape (outputs, columns + 1)."""

    @abstractmethod
    def moments(self, weights: Vector) -> Spread: ...

    @abstractmethod
    def by_column(self, columns: Indices) -> tuple[Compressed, Indices]:
        """Return a CSC matrix, and where in it each of these columns is."""

    @abstractmethod
    def explicit(self, picks: Indices | slice = slice(None)) -> Any:
        """Write out the centred rows with their ones."""


class DenseDesign(Design):
    is_dense = True
    _lengths: Vector | None = None

    @cached_property
    def _by_row(self) -> Array:
        """Return the rows in C order, which every sum needs but the Gram matrix."""
        given = rows = self.rows
        if not given.flags.c_contiguous:  # a copy by blocks stays in the cache
            rows = np.empty(given.shape, given.dtype)
            map_shards(lambda at: np.copyto(rows[at], given[at]), len(rows), rows.shape[1], 2048)
        return dense_rows(rows)

    def moved(self, center: Vector) -> Self:
        return type(self)(self._by_row, self.shares, center)

    def prominence(self, squares: Vector) -> Vector:
        """Return each row's squared length in standardized columns, a stand-in for leverage."""
        if self._lengths is not None:
            return self._lengths
        rows, lengths = self._by_row, np.zeros(len(self.shares))
        scales = np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)

        def fill(shard: slice) -> None:
            dense_kernels.lengths_dense(rows, shard.start, shard.stop, self.center, scales, lengths)

        over_shards(fill, self.n_rows, 0.2 * self.n_entries, 1)
        self._lengths = lengths
        return lengths

    def sweep(self, coefficients: Matrix, loss: RowLoss) -> tuple[float, Matrix]:
        rows, n_outputs, width = self._by_row, len(coefficients), self.n_columns
        plane = self.center, coefficients, coefficients[:, -1].copy()
        block_rows = GROUP * max(1, min(4, 64 // width))

        def sweep(shard: slice) -> tuple[float, Matrix]:
            start, stop = shard.start, shard.stop
            sums = np.zeros((n_outputs, width + 8))
            if loss.fused.kind:
                block = np.zeros((n_outputs, block_rows))
                arguments = *plane, loss.fused, block, sums
                return dense_kernels.sweep_dense(rows, start, stop, *arguments), sums
            value, size = 0.0, GROUP * max(8, 512 // n_outputs)
            scores = np.zeros((n_outputs, min(size, -(-(stop - start) // GROUP) * GROUP)))
            for first in range(start, stop, size):
                last = min(first + size, stop)
                score_dense(rows, first, last, *plane, scores)
                value += loss.derive(scores, slice(first, last))
                dense_kernels.pull_dense(rows, first, last, self.center, scores, sums)
            return value, sums

        parts = over_shards(
            sweep, self.n_rows, self.sweep_nanoseconds(n_outputs), coefficients.size
        )
        value, sums = parts[0]
        for more_value, more_sums in parts[1:]:
            value += more_value
            sums += more_sums
        return value, sums[:, : width + 1]

    def moments(self, weights: Vector) -> Spread:
        rows = self._by_row

        def add_up(shard: slice) -> Matrix:
            sums = np.zeros((2, self.n_columns + 8))
            dense_kernels.moments_dense(rows, shard.start, shard.stop, self.center, weights, sums)
            return sums

        parts = over_shards(add_up, self.n_rows, 0.15 * self.n_entries, self.n_columns)
        return Spread(*added(parts)[:, : self.n_columns])

    def _gram(
        self, weights: Vector, picks: Indices, columns: Indices, extras: Matrix, size: int
    ) -> Matrix:
        is_by_column = (
            self.rows.flags.fnc and self.rows.flags.aligned and "_by_row" not in vars(self)
        )
        rows, n_panels = self.rows if is_by_column else self._by_row, -(-size // PANEL)
        block_rows = 32 if 48 < size <= 160 else 64 if size <= 400 else 128
        chunk = max(block_rows, 2**34 // size**2)

        def add_up(shard: slice) -> Matrix:
            upper = np.zeros((n_panels * PANEL, n_panels * PANEL))
            panels = aligned_zeros((n_panels, block_rows, PANEL), np.float64)
            for first in range(shard.start, shard.stop, chunk):
                part = slice(first, min(first + chunk, shard.stop))
                dense_kernels.gram_dense(
                    rows,
                    picks[part],
                    weights[part],
                    columns,
                    self.center,
                    extras,
                    panels,
                    upper,
                )
            return upper

        work = self.gram_nanoseconds(len(picks), size)
        gram = np.empty((size, size))
        dense_kernels.mirror(added(over_shards(add_up, len(picks), work, size**2)), gram)
        return gram

    def by_column(self, columns: Indices) -> tuple[Compressed, Indices]:
        distinct, places = np.unique(columns, return_inverse=True)
        own = distinct[distinct < self.n_columns]
        values = np.ones((len(distinct), self.n_rows))
        values[: len(own)] = self.rows.T[own] - self.center[own, None]
        rows = np.tile(np.arange(self.n_rows, dtype=np.uint32), len(distinct))
        return Compressed(np.arange(len(distinct) + 1) * self.n_rows, rows, values.ravel()), places

    def explicit(self, picks: Indices | slice = slice(None)) -> Matrix:
        rows = self.rows[picks]
        explicit = np.ones((len(rows), self.n_columns + 1))
        np.subtract(rows, self.center, out=explicit[:, :-1])
        return explicit


class SparseDesign(Design):
    """Here `rows` are centred already. Only a column with no zeros can be far from 0 for its
    spread, and only such a column is moved.
    """

    is_dense = False

    def __init__(self, rows: Any, shares: Vector, center: Vector) -> None:
        super().__init__(rows, shares, center)
        self._csr = Compressed.of(rows)

    @classmethod
    def of_csr(cls, rows: Any, shares: Vector, may_shift: bool) -> "SparseDesign":
        design = cls(rows, shares, np.zeros(rows.shape[1]))
        sums, has_duplicates = design._census
        if has_duplicates:
            rows = rows.copy()
            rows.sum_duplicates()
            return cls.of_csr(rows, shares, may_shift)
        expect_finite(sums[:, 1])
        if may_shift and (is_full := sums[:, 2] == rows.shape[0]).any():
            center = np.where(is_full, rows[[0]].toarray()[0], 0.0)
            return cls(_less(rows, center), shares, center)
        return design

    @cached_property
    def _census(self) -> tuple[Matrix, bool]:
        return self._column_sums(self.shares)

    @cached_property
    def spread(self) -> Spread:
        expect_finite(self._census[0][:, 1])
        return Spread(*self._census[0].T[:2])

    def _column_sums(self, weights: Vector) -> tuple[Matrix, bool]:
        def add_up(shard: slice) -> tuple[Matrix, bool]:
            sums = np.zeros((self.n_columns, 4))
            arguments = shard.start, shard.stop, weights, sums
            return sums, sparse_kernels.moments_sparse(self._csr, *arguments)

        parts = over_shards(add_up, self.n_rows, self.n_entries, 4 * self.n_columns)
        return added([sums for sums, _ in parts]), any(repeats for _, repeats in parts)

    def moments(self, weights: Vector) -> Spread:
        return Spread(*self._column_sums(weights)[0].T[:2])

    def sweep(self, coefficients: Matrix, loss: RowLoss) -> tuple[float, Matrix]:
        n_outputs = len(coefficients)
        slopes = in_eights(coefficients)

        def sweep(shard: slice) -> tuple[float, Matrix]:
            value, sums, size = 0.0, np.zeros_like(slopes), GROUP * max(8, 1024 // n_outputs)
            for first in range(shard.start, shard.stop, size):
                last = min(first + size, shard.stop)
                scores = np.zeros((n_outputs, -(-(last - first) // GROUP) * GROUP))
                score_sparse(self._csr, first, last, slopes, scores)
                value += loss.derive(scores, slice(first, last))
                sparse_kernels.pull_sparse(self._csr, first, last, in_eights(scores), sums)
            return value, sums

        parts = over_shards(sweep, self.n_rows, self.sweep_nanoseconds(n_outputs), slopes.size)
        return sum(value for value, _ in parts), added([sums for _, sums in parts]).T[:n_outputs]

    def _gram(
        self, weights: Vector, picks: Indices, columns: Indices, extras: Matrix, size: int
    ) -> Matrix:
        places = np.full(self.n_columns, -1)
        places[columns] = np.arange(len(columns))

        def add_up(shard: slice) -> Matrix:
            half = np.zeros((size, size))
            found = Compressed(places, np.empty(size + 1, np.uint32), np.empty(size + 1))
            arguments = picks[shard], weights[shard], places, extras, found, half
            sparse_kernels.gram_sparse(self._csr, *arguments)
            return half

        work = self.gram_nanoseconds(len(picks), size)
        half = added(over_shards(add_up, len(picks), work, size**2))
        return np.asarray(half + half.T)

    @cached_property
    def counts(self) -> Indices:
        """Return the number of entries in each column, and in the intercept's."""
        return np.append(self._census[0][:, 2].astype(np.int64), self.n_rows)

    @cached_property
    def _csc(self) -> Compressed:
        starts = np.append(0, self.counts.cumsum())
        columns = Compressed(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]))
        sparse_kernels.transpose(self._csr, columns, starts.copy())
        return columns

    def by_column(self, columns: Indices) -> tuple[Compressed, Indices]:
        return self._csc, columns

    def explicit(self, picks: Indices | slice = slice(None)) -> Any:
        rows: Any = sparse.csr_array(self.rows[picks])
        return sparse.hstack([rows, sparse.csr_array(np.ones((rows.shape[0], 1)))], "csr")


def _less(rows: Any, center: Vector) -> Any:
    if not center.any():
        return rows
    entries = rows.data - center[rows.indices], rows.indices, rows.indptr
    return sparse.csr_array(entries, rows.shape)
