"""Sums by class over the rows of one table or shard, taken on all threads."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.kernel import inlined, kernel
from tercet.core.shards import sum_of_shards
from tercet.representations.hyperplane_kernels import Compressed, dense_rows, entries_of
from tercet.representations.posterior import without_repeats
from tercet.tables.features import Target

# What is summed, of each value less its class's centre.
_VALUE, _SQUARE, _COUNT, _IS_POSITIVE = range(4)
_BLOCK_CELLS = 2**16


@dataclass(frozen=True, eq=False)
class Labelled:
    """Dense or CSR rows, with each one's class position and weight."""

    rows: Any
    labels: Indices
    weights: Vector
    n_classes: int

    @classmethod
    def of(cls, rows: Any, target: Target) -> Self:
        weights = np.ones(len(target.y)) if target.weights is None else target.weights
        rows = dense_rows(rows) if isinstance(rows, np.ndarray) else rows
        return cls(rows, target.y.astype(np.int64), weights, target.n_classes)

    @functools.cached_property
    def counts(self) -> Vector:
        return np.asarray(np.bincount(self.labels, self.weights, self.n_classes), np.float64)

    def members(self) -> list[Indices]:
        """Return the rows of each class."""
        order = np.argsort(self.labels.astype(np.min_scalar_type(self.n_classes)), kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.labels, None, self.n_classes))[:-1])

    def totals(self, threshold: float | None = None) -> Matrix:
        """Sum each column by class, or with a threshold count the values above it.

        A negative value makes its sum NaN, which spares the caller a pass to look for one.
        """
        kind = _COUNT if threshold is None else _IS_POSITIVE
        if isinstance(self.rows, np.ndarray):
            return self._dense_sums(np.full(self._shape, float(threshold or 0)), kind)
        rows = self.rows if threshold is None else without_repeats(self.rows)
        arguments = Compressed.of(rows), self.labels, self.weights, float(threshold or 0), kind
        return self._summed(_add_sparse, arguments, self._shape, rows.nnz)

    def examples(self) -> Matrix:
        """Return a row of each class that has weight, or else the first row."""
        examples = np.zeros(self.n_classes, np.int64)
        _find_examples(self.labels, self.weights, examples)
        return kernel_array(self.rows[examples])

    def sums_about(self, origins: Matrix) -> Matrix:
        return self._dense_sums(origins, _VALUE)

    def squared_deviations(self, means: Matrix) -> Matrix:
        return self._dense_sums(means, _SQUARE)

    def highest(self) -> Vector:
        """Return each column's highest value in the rows that have weight, or 0 if that is more."""
        highest = np.zeros(self.rows.shape[1])
        _raise_to_highest(self.rows, self.weights, highest)
        return highest

    def code_counts(self, starts: Indices) -> Matrix:
        """Count the codes of each column by class. Column j's codes start at row starts[j]."""
        arguments = self.rows, self.labels, self.weights, starts
        return self._summed(_add_codes, arguments, (starts[-1], self.n_classes), self.rows.size)

    def scatter(self, centers: Matrix, picks: Indices) -> Matrix:
        """Sum weight * d d' over some rows, where d is a row less its class's centre."""
        width = self.rows.shape[1]
        block_rows = max(_BLOCK_CELLS // width, 2 * width)

        def scatter_of(shard: slice) -> Matrix:
            own = picks[shard]
            starts = range(0, max(1, len(own)), block_rows)
            blocks = (self.deviations(centers, own[at : at + block_rows]) for at in starts)
            with np.errstate(over="ignore", invalid="ignore"):
                return functools.reduce(operator.iadd, (block.T @ block for block in blocks))

        return sum_of_shards(
            scatter_of, len(picks), len(picks) * width * (1 + width / 60), width**2
        )

    def deviations(self, centers: Matrix, picks: Indices) -> Matrix:
        """Return some rows less their classes' centres, times the roots of their weights."""
        deviations = np.empty((len(picks), self.rows.shape[1]))
        _deviate(self.rows, self.labels, self.weights, centers, picks, deviations)
        return deviations

    @property
    def _shape(self) -> tuple[int, int]:
        return self.n_classes, self.rows.shape[1]

    def _dense_sums(self, centers: Matrix, kind: int) -> Matrix:
        arguments = self.rows, self.labels, self.weights, centers, kind
        return self._summed(_add_dense, arguments, self._shape, self.rows.size / 2)

    def _summed(
        self,
        add: Callable[..., None],
        arguments: tuple[Any, ...],
        shape: tuple[int, int],
        nanoseconds: float,
    ) -> Matrix:
        def sums_of(shard: slice) -> Matrix:
            sums = np.zeros(shape)
            add(*arguments, shard.start, shard.stop, sums)
            return sums

        n_rows = len(self.labels)
        return sum_of_shards(sums_of, n_rows, nanoseconds + 3 * n_rows, shape[0] * shape[1])


@kernel
def _find_examples(labels: Indices, weights: Vector, examples: Indices) -> None:
    for row in range(len(labels)):
        if weights[row] > 0:
            examples[np.uint64(labels[row])] = row


@kernel
def _raise_to_highest(rows: Array, weights: Vector, highest: Vector) -> None:
    for row in range(len(rows)):
        for column in range(np.uint64(rows.shape[1] if weights[row] else 0)):
            value = rows[row, column]
            highest[column] = value if value > highest[column] else highest[column]


@inlined
def _term(value: float, kind: int) -> float:
    if kind == _IS_POSITIVE:
        return 1.0 if value > 0 else 0.0
    if kind == _COUNT:
        return value if value >= 0 else np.nan
    return value * value if kind == _SQUARE else value


@kernel
def _add_dense(
    rows: Array,
    labels: Indices,
    weights: Vector,
    centers: Matrix,
    kind: int,
    start: int,
    stop: int,
    sums: Matrix,
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        label, weight = np.uint64(labels[row]), weights[row]
        for column in range(np.uint64(rows.shape[1] if weight else 0)):
            value = rows[row, column] - centers[label, column]
            sums[label, column] += weight * _term(value, kind)


@kernel
def _add_sparse(
    rows: Compressed,
    labels: Indices,
    weights: Vector,
    threshold: float,
    kind: int,
    start: int,
    stop: int,
    sums: Matrix,
) -> None:
    for row in range(start, stop):
        label, weight = np.uint64(labels[row]), weights[row]
        for entry in entries_of(rows, row):
            term = _term(rows.values[entry] - threshold, kind)
            sums[label, rows.indices[entry]] += weight * term


@kernel
def _add_codes(
    rows: Array,
    labels: Indices,
    weights: Vector,
    starts: Indices,
    start: int,
    stop: int,
    sums: Matrix,
) -> None:
    for row in range(np.uint64(start), np.uint64(stop)):
        label, weight = np.uint64(labels[row]), weights[row]
        for column in range(np.uint64(rows.shape[1] if weight else 0)):
            sums[np.uint64(starts[column] + int(rows[row, column])), label] += weight


@kernel
def _deviate(
    rows: Array, labels: Indices, weights: Vector, centers: Matrix, picks: Indices, out: Matrix
) -> None:
    for index in range(len(picks)):
        row = np.uint64(picks[index])
        label, root = np.uint64(labels[row]), np.sqrt(weights[row])
        for column in range(np.uint64(rows.shape[1])):
            out[index, column] = (rows[row, column] - centers[label, column]) * root
