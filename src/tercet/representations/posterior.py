"""Bayes' rule, and the class-conditional distributions that are not Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import (
    Indices,
    Matrix,
    Vector,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards
from tercet.core.simd import load, splat, store
from tercet.representations.base import Representation, expect_width
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.hyperplane_kernels import Compressed, entries_of


@dataclass(frozen=True, eq=False)
class Posterior:
    """log p(class | x) = log p(class) + log p(x | class), up to a term that the softmax removes.

    `likelihood` scores log p(x | class) for each class. Two classes give one score, the log odds.
    """

    log_priors: Vector
    likelihood: Representation

    def __post_init__(self) -> None:
        expect_array("log_priors", self.log_priors, np.float64, self.likelihood.n_outputs)

    @property
    def n_features(self) -> int:
        return self.likelihood.n_features

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.log_priors) == 2 else len(self.log_priors)

    @property
    def n_parameters(self) -> int:
        return self.likelihood.n_parameters + len(self.log_priors)

    def joint_scores(self, design: Matrix) -> Matrix:
        """Return log p(x, class), with a column for each class."""
        scores = self.likelihood.scores(design)
        scores += self.log_priors
        return scores

    def scores(self, design: Matrix) -> Matrix:
        if len(self.log_priors) != 2:
            return self.joint_scores(design)
        likelihoods = self.likelihood.scores(design)
        log_odds = likelihoods[:, 1] - likelihoods[:, 0]
        log_odds += self.log_priors[1] - self.log_priors[0]
        return log_odds[:, None]

    def simplified(self) -> Representation:
        """Return the same scores as one hyperplane, where the likelihood is linear."""
        linear = self.likelihood
        if not isinstance(linear, Hyperplane):
            return self
        slopes, intercepts = linear.coefficients, linear.intercepts + self.log_priors
        if len(slopes) == 2:
            slopes, intercepts = slopes[1:] - slopes[:1], intercepts[1:] - intercepts[:1]
        return Hyperplane.of(slopes, intercepts, linear.center)


@dataclass(frozen=True, eq=False)
class Bernoullis:
    """Independent flags, x > threshold, whose log likelihood is linear in the flags."""

    threshold: float
    linear: Hyperplane

    def __post_init__(self) -> None:
        if not isinstance(self.linear, Hyperplane) or not self.threshold >= 0:
            raise ValueError("Bernoullis need a hyperplane, and a threshold of 0 or more.")

    @property
    def n_features(self) -> int:
        return self.linear.n_features

    @property
    def n_outputs(self) -> int:
        return self.linear.n_outputs

    @property
    def n_parameters(self) -> int:
        return self.linear.n_parameters

    def scores(self, design: Any) -> Matrix:
        if not isinstance(design, np.ndarray):
            design = without_repeats(design)
            flags = (design.data > self.threshold).astype(np.float64)
            return self.linear.scores(
                type(design)((flags, design.indices, design.indptr), design.shape)
            )

        def score(shard: slice) -> Matrix:
            return self.linear.scores(
                (design[shard] > np.float64(self.threshold)).astype(np.float32)
            )

        most_rows = 2**18 // max(1, self.n_features)
        return np.concatenate(map_shards(score, len(design), 2 + self.n_features / 2, most_rows))


def without_repeats(sparse: Any) -> Any:
    """Return a CSR matrix that lists no cell twice, so that each entry is a cell's whole value."""
    if sparse.has_canonical_format:
        return sparse
    if _has_repeats(Compressed.of(sparse), np.full(sparse.shape[1], -1)):
        sparse = sparse.copy()
        sparse.sum_duplicates()
    return sparse


@kernel
def _has_repeats(rows: Compressed, last_rows: Indices) -> bool:
    """Text vectorizers leave rows unsorted, and sorting them would take longer than the fit."""
    for row in range(len(rows.starts) - 1):
        for entry in entries_of(rows, row):
            if last_rows[rows.indices[entry]] == row:
                return True
            last_rows[rows.indices[entry]] = row
    return False


@dataclass(frozen=True, eq=False)
class Categoricals:
    """Independent columns of codes 0, 1, 2 and so on. A code beyond the table is no evidence."""

    log_probabilities: Matrix  # (the codes of each column in turn, classes)
    starts: Indices  # (columns + 1): where each column's codes begin

    def __post_init__(self) -> None:
        expect_array("log_probabilities", self.log_probabilities, np.float64, None, None)
        expect_array("starts", self.starts, np.int64, None)
        expect_within("starts", self.starts, 0, len(self.log_probabilities) + 1)

    @property
    def n_features(self) -> int:
        return len(self.starts) - 1

    @property
    def n_outputs(self) -> int:
        return int(self.log_probabilities.shape[1])

    @property
    def n_parameters(self) -> int:
        return self.log_probabilities.size

    @cached_property
    def _padded(self) -> Vector:
        return np.append(self.log_probabilities, np.zeros(8))

    def scores(self, design: Matrix) -> Matrix:
        expect_width(design, self.n_features)
        scores = np.empty((len(design), -(-self.n_outputs // 8) * 8))
        tables = kernel_array(self._padded), self.n_outputs, kernel_array(self.starts, np.int64)
        map_shards(
            lambda shard: _look_up(kernel_array(design[shard]), *tables, scores[shard]),
            len(design),
            1 + self.n_features * scores.shape[1] / 8,
        )
        return scores[:, : self.n_outputs]


@kernel
def _look_up(rows: Matrix, table: Vector, n_classes: int, starts: Indices, scores: Matrix) -> None:
    for row in range(len(rows)):
        for first in range(0, n_classes, 8):
            sums = splat(0.0, 8)
            for column in range(rows.shape[1]):
                code, start = rows[row, np.uint64(column)], starts[np.uint64(column)]
                if 0 <= code < starts[np.uint64(column + 1)] - start:
                    sums += load(table, (start + int(code)) * n_classes + first, 8)
            store(scores, row * scores.shape[1] + first, sums)


@dataclass(frozen=True, eq=False)
class Densities:
    """A fitted density estimator for each class: anything with `score_samples`, or None."""

    estimators: tuple[Any, ...]
    n_features: int

    @property
    def n_outputs(self) -> int:
        return len(self.estimators)

    @property
    def n_parameters(self) -> int:
        parts = (getattr(estimator, "representation_", None) for estimator in self.estimators)
        return sum(part.n_parameters for part in parts if part is not None)

    def scores(self, design: Matrix) -> Matrix:
        expect_width(design, self.n_features)
        scores = np.full((len(design), self.n_outputs), -np.inf)
        for index, estimator in enumerate(self.estimators):
            if estimator is not None:
                scores[:, index] = estimator.score_samples(design)
        # Where no class has any density, as beyond a kernel's reach, the priors stand.
        scores[np.isneginf(scores).all(axis=1)] = 0
        return scores
