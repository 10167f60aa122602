"""A hyperplane over products of the columns."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, expect_within, kernel_array
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width
from tercet.representations.hyperplane import Hyperplane


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Scores that are linear in products of the standardized columns (x - center) / scale.

    Term t is the column `factors[t]` times the earlier term `parents[t]`, or times 1 if that is -1.
    """

    center: Vector
    scale: Vector
    parents: Indices
    factors: Indices
    plane: Hyperplane

    def __post_init__(self) -> None:
        n_terms = self.plane.n_features
        expect_array("center", self.center, np.float64, None)
        expect_array("scale", self.scale, np.float64, self.n_features)
        expect_array("parents", self.parents, np.int64, n_terms)
        expect_array("factors", self.factors, np.int64, n_terms)
        expect_within("parents", self.parents, -1, np.arange(n_terms))
        expect_within("factors", self.factors, 0, self.n_features)

    @property
    def n_features(self) -> int:
        return len(self.center)

    @property
    def n_outputs(self) -> int:
        return self.plane.n_outputs

    @property
    def n_parameters(self) -> int:
        return self.plane.n_parameters

    def terms(self, design: Matrix) -> Matrix:
        columns = kernel_array(((design - self.center) / self.scale).T)
        terms = np.empty((len(self.parents), len(design)))
        recipe = kernel_array(self.parents, np.int64), kernel_array(self.factors, np.int64)
        _multiply(columns, *recipe, terms)
        return terms.T

    def scores(self, design: Matrix) -> Matrix:
        expect_width(design, self.n_features)

        def score(shard: slice) -> Matrix:
            return self.plane.scores(self.terms(design[shard]))

        if len(design) <= 64:
            return score(slice(None))
        most_rows = min(4096, 2**17 // max(1, len(self.parents)))
        return np.concatenate(map_shards(score, len(design), 1 + len(self.parents), most_rows))


@kernel
def _multiply(columns: Matrix, parents: Indices, factors: Indices, terms: Matrix) -> None:
    for term in range(len(terms)):
        parent, factor = parents[term], np.uint64(factors[term])
        for row in range(np.uint64(terms.shape[1])):
            earlier = terms[np.uint64(parent), row] if parent >= 0 else 1.0
            terms[term, row] = earlier * columns[factor, row]
