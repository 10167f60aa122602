"""Sums of kernel functions centred on support vectors, and the contest of one class against one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.core.wide_lanes import padded
from tercet.representations import similarity
from tercet.representations.base import Representation, expect_width
from tercet.representations.panels import pack_with_lengths, squared_lengths
from tercet.representations.sparse_rows import SparseRows, sparse_products

SHARPNESS = 3.0


@dataclass(frozen=True)
class KernelFunction:
    """K(x, z) for each `kind`.

    - "linear": x'z
    - "poly": (gamma x'z + coef0)^degree
    - "rbf": exp(-gamma |x - z|^2)
    - "sigmoid": tanh(gamma x'z + coef0)
    - "precomputed": x[z], where x holds a row's similarities and z is a training row's number
    """

    kind: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    def __post_init__(self) -> None:
        if self.kind not in similarity.KINDS or not 0 <= self.degree < 2**31:
            raise ValueError(f"{self!r} is no kernel function.")

    @cached_property
    def code(self) -> similarity.Function:
        kind = similarity.KINDS.index(self.kind)
        return kind, float(self.gamma), float(self.coef0), int(self.degree)


def padded_lengths(lengths: Array) -> Array:
    result = np.zeros(padded(len(lengths), lengths.dtype), lengths.dtype)
    result[: len(lengths)] = lengths
    return result


@dataclass(frozen=True, eq=False)
class KernelExpansion:
    """score(x) = intercept + the sum, over the support vectors v, of coefficient * K(x, v).

    The vectors lie in groups, such as classes. Each has a coefficient for only a few outputs:
    coefficients[t, v] counts toward outputs[g, t] if bounds[g] <= v < bounds[g + 1].
    """

    n_features: int
    function: KernelFunction
    vectors: Array | SparseRows  # (vectors, features), or (vectors,) row numbers if precomputed
    coefficients: Matrix  # (terms, vectors)
    bounds: Indices  # (groups + 1,)
    outputs: Indices  # (groups, terms)
    intercepts: Vector

    holds_training_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        count = len(self.vectors)
        if self.function.kind == "precomputed":
            expect_array("vectors", self.vectors, np.int64, None)
            expect_within("vectors", np.asarray(self.vectors), 0, self.n_features)
        elif not isinstance(self.vectors, SparseRows):
            expect_array("vectors", self.vectors, np.float64, None, self.n_features)
        elif self.vectors.n_columns != self.n_features:
            raise ValueError("The vectors must have a column for each feature.")
        expect_array("intercepts", self.intercepts, np.float64, None)
        expect_array("coefficients", self.coefficients, np.float64, None, count)
        expect_array("outputs", self.outputs, np.int64, None, len(self.coefficients))
        expect_array("bounds", self.bounds, np.int64, len(self.outputs) + 1)
        expect_within("outputs", self.outputs, 0, len(self.intercepts))
        expect_within("bounds", self.bounds, 0, count + 1)
        expect_within("n_features", np.array(self.n_features), 1, math.inf)

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    @property
    def n_parameters(self) -> int:
        return self.vectors.size + self.coefficients.size + self.n_outputs

    @cached_property
    def _dense(self) -> tuple[Vector, tuple[Any, ...]]:
        """Return the centre, and the centred vectors and their terms as a kernel takes them."""
        center = center_for(self.function, np.asarray(self.vectors))
        vectors = np.asarray(self.vectors) - center
        bounds, outputs = kernel_array(self.bounds, np.int64), kernel_array(self.outputs, np.int64)
        terms = kernel_array(self.coefficients), bounds, outputs
        every = np.arange(len(vectors))
        return center, (self.function.code, vectors, squared_lengths(vectors), every, terms)

    @cached_property
    def _sparse_lengths(self) -> Vector:
        assert isinstance(self.vectors, SparseRows)
        return self.vectors.row_sums(self.vectors.entries**2)

    def scores(self, design: Any) -> Matrix:
        """Score rows that are dense, or sparse in CSR form."""
        expect_width(design, self.n_features)
        n_rows, count = design.shape[0], self.coefficients.shape[1]
        if count == 0 or n_rows == 0:
            return np.tile(self.intercepts, (n_rows, 1))
        if isinstance(self.vectors, SparseRows) or self.vectors.ndim == 1:
            with single_threaded_blas():
                parts = map_shards(
                    lambda rows: self._sums_by_row(design[rows]), n_rows, 3 * count, 2**19 // count
                )
        elif n_rows <= 64:
            parts = [self._dense_sums(design)]
        else:
            nanoseconds, _ = count * (0.6 + 0.02 * self.n_features), self._dense
            parts = map_shards(
                lambda rows: self._dense_sums(design[rows]), n_rows, nanoseconds, 512
            )
        return np.add(parts[0] if len(parts) == 1 else np.vstack(parts), self.intercepts, order="C")

    def _dense_sums(self, design: Any) -> Matrix:
        center, expansion = self._dense
        rows = kernel_array(
            (design if isinstance(design, np.ndarray) else design.toarray()) - center
        )
        arguments: Any = *expansion, *pack_with_lengths(rows, np.arange(len(rows))), self.n_outputs
        return similarity.expand(*arguments).T[: len(rows)]

    def _sums_by_row(self, design: Any) -> Matrix:
        if isinstance(self.vectors, SparseRows):
            rows, lengths = SparseRows.of(design), padded_lengths(self._sparse_lengths)
            values, every = np.empty((len(rows), len(lengths))), np.arange(len(rows))
            sparse_products(rows.arrays, every, self.vectors.transposed.arrays, values, every)
            own_lengths = rows.row_sums(rows.entries**2)
            similarity.transform_products(self.function.code, values, every, own_lengths, lengths)
        else:
            values = design[:, self.vectors]
        sums = np.zeros((len(values), self.n_outputs))
        for outputs, low, high in zip(self.outputs, self.bounds, self.bounds[1:], strict=False):
            sums[:, outputs] += values[:, low:high] @ self.coefficients[:, low:high].T
        return sums


def center_for(function: KernelFunction, rows: Array) -> Vector:
    """Return an origin amid the rows if the function allows one, so that products keep digits."""
    if function.kind != "rbf":
        return np.zeros(rows.shape[1])
    return np.asarray(rows.mean(axis=0, dtype=np.float64))


@dataclass(frozen=True, eq=False)
class OneVersusOne:
    """A score for each class, from a margin for each pair: (0, 1), (0, 2), ..., (1, 2), ...

    A margin favours the first of its pair. A class's score is a soft minimum of its margins,
    -log(sum(exp(-3 margin))) / 3, which calibrates far better than its count of wins.
    """

    margins: Representation
    n_outputs: int

    def __post_init__(self) -> None:
        if self.n_outputs < 3 or self.margins.n_outputs != math.comb(self.n_outputs, 2):
            raise ValueError("There must be a margin for each pair of classes.")

    @property
    def n_features(self) -> int:
        return self.margins.n_features

    @property
    def n_parameters(self) -> int:
        return self.margins.n_parameters

    @property
    def holds_training_rows(self) -> bool:
        return getattr(self.margins, "holds_training_rows", False)

    def scores(self, design: Any) -> Matrix:
        def soft_minima(margins: Matrix) -> Matrix:
            minima = np.empty((len(margins), self.n_outputs))
            _soft_minima(margins, minima)
            return minima

        return self._by_block(soft_minima, design)

    def votes(self, design: Any, break_ties: bool) -> Matrix:
        """Count each class's wins, and perhaps add its summed margins, squeezed within a third."""

        def tally(margins: Matrix) -> Matrix:
            wins, sums = np.zeros((2, len(margins), self.n_outputs))
            _tally(margins, wins, sums)
            return np.asarray(wins + sums / (3 * (np.abs(sums) + 1)) if break_ties else wins)

        return self._by_block(tally, design)

    def _by_block(self, function: Callable[[Matrix], Matrix], design: Any) -> Matrix:
        """The margins of many classes would fill the memory if they were all held at once."""
        step = max(1, 2**22 // self.margins.n_outputs)
        if design.shape[0] <= step:
            return function(kernel_array(self.margins.scores(design)))
        blocks = (design[start : start + step] for start in range(0, design.shape[0], step))
        return np.vstack([self._by_block(function, block) for block in blocks])


@kernel
def _tally(margins: Matrix, wins: Matrix, sums: Matrix) -> None:
    for row in range(len(margins)):
        pair = 0
        for own in range(wins.shape[1]):
            for rival in range(own + 1, wins.shape[1]):
                margin, pair = margins[row, pair], pair + 1
                wins[row, own] += margin > 0
                wins[row, rival] += margin <= 0
                sums[row, own] += margin
                sums[row, rival] -= margin


@kernel
def _soft_minima(margins: Matrix, minima: Matrix) -> None:
    count = minima.shape[1]
    for row in range(len(margins)):
        for own in range(count):
            least, total = np.inf, 0.0
            for rival in range(count):
                if rival != own:
                    first, second = min(own, rival), max(own, rival)
                    margin = margins[row, first * (2 * count - first - 3) // 2 + second - 1]
                    margin = margin if own == first else -margin
                    decay = math.exp(-SHARPNESS * abs(margin - least))
                    total = total * decay + 1 if margin < least else total + decay
                    least = min(least, margin)
            minima[row, own] = least - math.log(total) / SHARPNESS
