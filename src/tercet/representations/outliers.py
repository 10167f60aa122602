"""Scores of how ordinary a row is: by the cuts that isolate it, or by its neighbours' density."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array
from tercet.representations.neighbors.search import NeighborSearch
from tercet.representations.trees import TreeEnsemble


@dataclass(frozen=True, eq=False)
class Isolation:
    """score(x) = -2^-trees(x), where `trees` gives the mean path length over the expected one."""

    trees: TreeEnsemble

    n_outputs: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.trees.n_outputs != 1:
            raise ValueError("The trees must have one output.")

    @property
    def n_features(self) -> int:
        return self.trees.n_features

    @property
    def n_parameters(self) -> int:
        return self.trees.n_parameters

    def scores(self, design: Matrix) -> Matrix:
        return -np.exp2(-self.trees.scores(design))


@dataclass(frozen=True, eq=False)
class LocalDensity:
    """score(x) = minus the mean, over the nearest stored rows r, of reach(x) / reaches[r].

    reach(x) is the mean, over the same rows, of max(distance(x, r), radii[r]).
    """

    search: NeighborSearch
    n_neighbors: int
    radii: Vector
    reaches: Vector

    n_outputs: ClassVar[int] = 1
    holds_training_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        expect_array("radii", self.radii, np.float64, len(self.search))
        expect_array("reaches", self.reaches, np.float64, len(self.search))

    @property
    def n_features(self) -> int:
        return self.search.n_features

    @property
    def n_parameters(self) -> int:
        return self.search.rows.size + 2 * len(self.search)

    @cached_property
    def _densities(self) -> Vector:
        return 1 / self.reaches

    def scores(self, design: Any) -> Matrix:
        """Score rows that are dense, or sparse in CSR form."""
        distances, rows = self.search.nearest(design, self.n_neighbors)
        return self.compared(mean_reaches(distances, rows, self.radii), rows)[:, None]

    def compared(self, reaches: Vector, rows: Indices) -> Vector:
        """Score rows from their own reaches and their nearest stored rows."""
        return np.asarray(-reaches * _row_means(self._densities.take(rows)))


def mean_reaches(distances: Matrix, rows: Indices, radii: Vector) -> Vector:
    return _row_means(np.maximum(distances, radii.take(rows)))


def _row_means(values: Matrix) -> Vector:
    """On short rows this is several times quicker than `mean`."""
    return np.asarray(np.einsum("ij->i", values) / values.shape[1])
