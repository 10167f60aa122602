"""The representation that is the training set itself."""

from collections.abc import Callable
from dataclasses import dataclass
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
from tercet.core.errors import DataError
from tercet.core.kernel import kernel
from tercet.representations.neighbors.search import NeighborSearch

_MOST_ABSENT_CLASSES = 2**16  # such as those whose rows all weigh nothing


@dataclass(frozen=True, eq=False)
class StoredInstances:
    """score(x) = the weighted mean of the targets of the `n_neighbors` rows nearest to x.

    Row r gives values[r, t] to the output outputs[r, t]: its number to a regressor's output, or 1
    to its class. A row of weight w above 1 fills w of the places, as w copies would. Under the
    "distance" weighting a vote is divided by its distance, and rows at distance 0 vote alone.
    """

    search: NeighborSearch
    n_neighbors: int
    weighting: str | Callable[[Matrix], Any]  # "uniform", "distance", or a function of distances
    n_outputs: int
    outputs: Indices  # (rows, targets)
    values: Matrix  # (rows, targets)
    weights: Vector | None = None

    holds_training_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        expect_array("outputs", self.outputs, np.int64, len(self.search), None)
        expect_array("values", self.values, np.float64, *self.outputs.shape)
        expect_within("outputs", self.outputs, 0, self.n_outputs)
        if self.n_outputs > self.outputs.size + _MOST_ABSENT_CLASSES:
            raise ValueError("There are far more outputs than the rows give.")
        if self.weights is not None:
            expect_array("weights", self.weights, np.float64, len(self.search))

    @property
    def n_features(self) -> int:
        return self.search.n_features

    @property
    def n_parameters(self) -> int:
        return self.search.rows.size + self.values.size

    def scores(self, design: Any) -> Matrix:
        """Score rows that are dense, or sparse in CSR form."""
        count = (
            self.n_neighbors if self.weights is None else min(self.n_neighbors, len(self.search))
        )
        return self.average(*self.search.nearest(design, count))

    def average(self, distances: Matrix, rows: Indices) -> Matrix:
        """Score rows from what `search.nearest` found for them."""
        votes = self._votes(distances)
        if self.weights is not None:
            places = np.maximum(self.weights[rows], 1)
            left = self.n_neighbors - (places.cumsum(axis=1) - places)
            votes = votes * self.weights[rows] * np.clip(left / places, 0, 1)
        scores = np.zeros((len(rows), self.n_outputs))
        _average(
            kernel_array(rows, np.int64),
            kernel_array(votes),
            kernel_array(self.outputs, np.int64),
            kernel_array(self.values),
            scores,
        )
        return scores

    def _votes(self, distances: Matrix) -> Array:
        if callable(self.weighting):
            votes = np.broadcast_to(self.weighting(distances), distances.shape)
            if not (np.isfinite(votes).all() and votes.sum(axis=1).all()):
                raise DataError("The weights function must give finite weights that are not all 0.")
            return votes
        votes = np.ones(distances.shape)
        if self.weighting == "distance":
            np.divide(distances[:, :1], distances, out=votes, where=distances > distances[:, :1])
        return votes


@kernel
def _average(
    rows: Indices, votes: Matrix, outputs: Indices, values: Matrix, scores: Matrix
) -> None:
    for query in range(len(rows)):
        total = 0.0
        for place in range(rows.shape[1]):
            row, vote = rows[query, place], votes[query, place]
            total += vote
            for target in range(values.shape[1]):
                scores[query, outputs[row, target]] += vote * values[row, target]
        for output in range(scores.shape[1]):
            scores[query, output] /= total
