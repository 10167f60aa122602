"""The training rows' kernel matrix, which is recomputed where that beats reading it from memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.errors import DataError
from tercet.core.kernel import kernel
from tercet.core.pool import Result, parallel_map, thread_count
from tercet.core.wide_lanes import lane_count, padded
from tercet.optimizers.dual import Gram
from tercet.representations import similarity
from tercet.representations.kernel_expansion import KernelFunction, center_for, padded_lengths
from tercet.representations.panels import TILE, pack_with_lengths, squared_lengths, tile_rows
from tercet.representations.sparse_rows import SparseRows, sparse_products

# With more features than this, an entry costs more to compute again than to store.
_MOST_RECOMPUTED_FEATURES = 128
_FEWEST_STORED_ROWS = 64
_ONE_OUTPUT = np.zeros((1, 1), np.int64)


class Grams:
    """Gives the kernel matrix of any of the training rows.

    It is in float32 if its rounding, summed at the rows' `costs`, is well within `tolerance`.
    """

    def __init__(self, function: KernelFunction, X: Any, costs: Vector, tolerance: float) -> None:
        self._function, self._X = function, X
        self._dtype: np.dtype[Any] = np.dtype(np.float64)
        if function.kind == "precomputed":
            return
        is_dense = isinstance(X, np.ndarray)
        if is_dense:
            X = X - center_for(function, X)
        with np.errstate(over="ignore", invalid="ignore"):
            lengths = np.einsum("ij,ij->i", X, X) if is_dense else X.power(2, float).sum(axis=1)
            sizes = _error_sizes(function, np.ravel(lengths))
            rounding = 2.0**-24 * np.linalg.norm(sizes * costs) * X.shape[1] ** 0.25
        if not sizes.max() < 1e300:
            raise DataError("The kernel function overflows on these values. Scale the columns.")
        if rounding < tolerance / 2 and sizes.max() < 1e12 and 1e-20 < lengths.max() < 1e20:
            self._dtype = np.dtype(np.float32)
        self._X = kernel_array(X, self._dtype) if is_dense else X

    def of(self, rows: Indices, cache_bytes: float) -> Gram:
        X, function = self._X, self._function
        is_all = np.array_equal(rows, np.arange(X.shape[0]))
        if function.kind == "precomputed":
            return StoredGram.whole(X if is_all else X[np.ix_(rows, rows)])
        X = X if is_all else X[rows]
        n_stored = int(cache_bytes / (len(rows) * self._dtype.itemsize))
        if not isinstance(X, np.ndarray):
            fill = _sparse_filler(function, SparseRows.of(X), self._dtype)
            return StoredGram(fill, len(rows), max(n_stored, _FEWEST_STORED_ROWS), self._dtype)
        gram = ComputedGram(function, X)
        if X.shape[1] <= _MOST_RECOMPUTED_FEATURES or n_stored < min(len(rows), 1024):
            return gram
        return StoredGram(gram.filler(np.arange(len(rows))), len(rows), n_stored, self._dtype)


def _error_sizes(function: KernelFunction, lengths: Vector) -> Vector:
    """Return the error of each row's similarities, in units of the relative error of a product."""
    if function.kind == "linear":
        return lengths
    reach = abs(function.coef0) * (function.kind != "rbf") + function.gamma * lengths
    return function.degree * reach**function.degree if function.kind == "poly" else 1 + reach


def _in_parts(work: Callable[[slice], Result], count: int, nanoseconds: float) -> list[Result]:
    """Share out work whose results do not depend on where it is cut."""
    n_parts = min(count, max(thread_count(nanoseconds), math.ceil(nanoseconds / 5e7)))
    if n_parts <= 1:
        return [work(slice(0, count))]
    cuts = [count * part // n_parts for part in range(n_parts + 1)]
    return parallel_map(work, list(map(slice, cuts, cuts[1:])), nanoseconds)


Filler = Callable[[Indices, Array, Indices], None]


class ComputedGram:
    """Computes entries of K as they are needed, and keeps none."""

    most_members = 4096

    def __init__(self, function: KernelFunction, rows: Array) -> None:
        self.dtype = rows.dtype
        self._own = function.code, rows, squared_lengths(rows)
        self._entry_nanoseconds = (0.04 + 0.0025 * rows.shape[1]) * rows.itemsize
        self._room = np.empty(0, rows.dtype)
        self._last_rows: Indices | None = None

    def filler(self, columns: Indices) -> Filler:
        """Return the function that writes K[rows][:, columns] into values[places]."""
        packed = pack_with_lengths(self._own[1], columns)

        def fill(rows: Indices, values: Array, places: Indices) -> None:
            def fill_part(part: slice) -> None:
                similarity.fill_similarities(
                    *self._own, rows, *packed, part.start, part.stop, values, places
                )

            _in_parts(fill_part, len(packed[0]), len(rows) * len(columns) * self._entry_nanoseconds)

        return fill

    def block(self, members: Indices) -> Array:
        shape = len(members), padded(len(members), self.dtype)
        if len(self._room) < shape[0] * shape[1]:
            self._room = aligned_zeros(2 * shape[0] * shape[1], self.dtype)
        block = self._room[: shape[0] * shape[1]].reshape(shape)
        self.filler(members)(members, block, np.arange(len(members)))
        return block

    def multiply(self, rows: Indices, columns: Indices, coefficients: Vector) -> Vector:
        if rows is not self._last_rows:  # the same rows are active for many rounds
            self._last_rows, self._packed = rows, pack_with_lengths(self._own[1], rows)
        (panels, lengths), width = self._packed, lane_count(self.dtype)
        terms = coefficients.astype(self.dtype)[None], np.array([0, len(columns)]), _ONE_OUTPUT

        def sum_part(part: slice) -> Matrix:
            own = panels[part], lengths[part.start * width : part.stop * width]
            return similarity.expand(*self._own, columns, terms, *own, 1)

        nanoseconds = len(rows) * len(columns) * self._entry_nanoseconds
        return np.concatenate(_in_parts(sum_part, len(panels), nanoseconds), axis=1)[0, : len(rows)]


def _sparse_filler(function: KernelFunction, X: SparseRows, dtype: np.dtype[Any]) -> Filler:
    lengths = padded_lengths(X.row_sums(X.entries**2).astype(dtype))
    row_nanoseconds = X.typical_products() + 0.5 * len(X)

    def fill(rows: Indices, values: Array, places: Indices) -> None:
        def fill_part(part: slice) -> None:
            sparse_products(X.arrays, rows[part], X.transposed.arrays, values, places[part])
            own_lengths = lengths[rows[part]]
            similarity.transform_products(function.code, values, places[part], own_lengths, lengths)

        _in_parts(fill_part, len(rows), len(rows) * row_nanoseconds)

    return fill


class StoredGram:
    """Keeps the rows of K that were used last."""

    def __init__(self, fill: Filler, n_rows: int, n_places: int, dtype: np.dtype[Any]) -> None:
        self.dtype, self.most_members, self._fill = dtype, min(n_places, n_rows), fill
        self._values = aligned_zeros((self.most_members, padded(n_rows, dtype)), dtype)
        self._place_of = np.full(n_rows, -1)
        self._row_at = np.full(self.most_members, -1)
        self._last_used = np.zeros(self.most_members, np.int64)

    @classmethod
    def whole(cls, matrix: Array) -> "StoredGram":
        """Hold a matrix that is given, without a copy."""
        gram = cls(lambda *_: None, 1, 1, np.dtype(np.float64))
        gram._values, gram.most_members = kernel_array(matrix), len(matrix)
        gram._place_of, gram._last_used = np.arange(len(matrix)), np.zeros(len(matrix), np.int64)
        return gram

    def _places(self, rows: Indices) -> Indices:
        places, now = self._place_of[rows], self._last_used.max() + 1
        self._last_used[places[places >= 0]] = now
        if len(missing := rows[places < 0]):
            freed = self._last_used.argsort(kind="stable")[: len(missing)]
            evicted = self._row_at[freed]
            self._place_of[evicted[evicted >= 0]] = -1
            self._place_of[missing], self._row_at[freed] = freed, missing
            self._last_used[freed] = now
            self._fill(missing, self._values, freed)
        return self._place_of[rows]

    def block(self, members: Indices) -> Array:
        block = aligned_zeros((len(members), padded(len(members), self.dtype)), self.dtype)
        places = self._places(members)

        def gather(part: slice) -> None:
            _gather(self._values, places[part], members, block[part])

        _in_parts(gather, len(members), 2 * block.size)
        return block

    def multiply(self, rows: Indices, columns: Indices, coefficients: Vector) -> Vector:
        sums = np.zeros(len(self._place_of))
        # What is stored goes first, before it has to make way for the rest.
        order = np.argsort(self._place_of[columns] < 0, kind="stable")
        for start in range(0, len(order), self.most_members):
            some = order[start : start + self.most_members]
            add = partial(self._add, self._places(columns[some]), coefficients[some], sums)
            _in_parts(add, len(sums), 0.15 * len(some) * len(sums))
        return sums[rows]

    def _add(self, places: Indices, factors: Vector, sums: Vector, part: slice) -> None:
        _add_rows(self._values, places, factors, np.uint64(part.start), sums[part])


@kernel
def _gather(values: Array, places: Indices, columns: Indices, block: Array) -> None:
    for at in range(len(places)):
        place = np.uint64(places[at])
        for column in range(np.uint64(len(columns))):
            block[at, column] = values[place, np.uint64(columns[column])]


@kernel
def _add_rows(
    values: Array, places: Indices, factors: Vector, first: np.uint64, sums: Vector
) -> None:
    """Read several rows at once, which keeps more requests to memory in flight."""
    for start in range(0, len(places), TILE):
        (a, b, c, d, e, f), left = tile_rows(places, start), len(places) - start
        shares = (
            factors[start],
            factors[start + 1] if left > 1 else 0.0,
            factors[start + 2] if left > 2 else 0.0,
            factors[start + 3] if left > 3 else 0.0,
            factors[start + 4] if left > 4 else 0.0,
            factors[start + 5] if left > 5 else 0.0,
        )
        for column in range(np.uint64(len(sums))):
            at = first + column
            sums[column] += (
                shares[0] * values[a, at]
                + shares[1] * values[b, at]
                + shares[2] * values[c, at]
                + shares[3] * values[d, at]
                + shares[4] * values[e, at]
                + shares[5] * values[f, at]
            )
