"""k-means: the centres that the rows' squared distances from their nearest one add up least for."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator
from tercet.learners.clustering.lloyd import Assignment, points_at
from tercet.learners.clustering.seeding import plus_plus
from tercet.learners.unsupervised import (
    check_choice,
    expect_rows,
    generator_of,
    given_array,
    row_weights,
)
from tercet.representations.centers import Centers, rows_of


class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """A subclass finds `representation_`. A row belongs to the cluster of its nearest centre."""

    _takes_sparse = True
    _random_starts: ClassVar[int]
    representation_: Centers
    labels_: Array

    @property
    def cluster_centers_(self) -> Matrix:
        return self.representation_.points

    @cluster_centers_.setter
    def cluster_centers_(self, points: Any) -> None:
        self.representation_ = Centers(np.array(points, np.float64, order="C"))

    @property
    def _n_features_out(self) -> int:
        return self.representation_.n_outputs

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's cluster."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if "labels_" in vars(self) else self.predict(X)

    def predict(self, X: Any) -> Array:
        """Return each row's nearest centre."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.nearest(rows)

    def transform(self, X: Any) -> Matrix:
        """Return each row's distance from each centre."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.distances(rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the sum of the rows' squared distances from their nearest centres."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            weights = row_weights(sample_weight, rows.shape[0])
            return -labels_and_inertia(self.representation_, rows, weights)[1]

    def _checked_starts(self, n_rows: int) -> int:
        """Check the parameters, and return how many starts to try."""
        check_number("n_clusters", self.n_clusters, "[1, 16777216]", whole=True)
        check_number("max_iter", self.max_iter, "[1, inf)", whole=True)
        check_number("tol", self.tol, "[0, inf)")
        if self.n_init != "auto":
            check_number('n_init, unless it is "auto",', self.n_init, "[1, inf)", whole=True)
        expect_rows(n_rows, self.n_clusters, f"n_clusters={self.n_clusters}")
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++", "random"))
        elif not callable(self.init):
            return 1
        if self.n_init != "auto":
            return int(self.n_init)
        return 1 if self.init == "k-means++" else self._random_starts

    def _start(self, X: Any, weights: Vector, generator: np.random.RandomState) -> Centers:
        if not isinstance(self.init, str):
            is_function = callable(self.init)
            init = (
                self.init(X, self.n_clusters, random_state=generator) if is_function else self.init
            )
            init = init.toarray() if hasattr(init, "toarray") else init
            return Centers(given_array("init", init, self.n_clusters, X.shape[1]))
        if self.init == "k-means++":
            return Centers(points_at(X, plus_plus(X, weights, self.n_clusters, generator)))
        repeats = bool(np.count_nonzero(weights) < self.n_clusters)
        picks = generator.choice(
            len(weights), int(self.n_clusters), repeats, weights / weights.sum()
        )
        return Centers(points_at(X, picks))


def labels_and_inertia(centers: Centers, X: Any, weights: Vector) -> tuple[Array, float]:
    labels = centers.nearest(X)
    return labels, float(np.einsum("i,i", centers.own_squares(rows_of(X), labels), weights))


class KMeans(CenterClusterer):
    """Minimizes sum_i weight_i min_k |x_i - center_k|^2 by Lloyd's algorithm, from k-means++.

    Rows are dense or sparse. `algorithm`, `copy_x` and `verbose` have no effect: bounds always skip
    the rows that cannot have changed cluster, and X is never changed.

    >>> model = KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> model.cluster_centers_.ravel().tolist(), model.predict([[2.0]]).tolist(), model.inertia_
    ([10.5, 0.5], [1], 1.0)
    """

    _random_starts = 10

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres. Of several starts, the one of least inertia is kept."""
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        with threads(self.n_jobs):
            rows = self._learn_columns(X).matrix
            rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
            n_starts = self._checked_starts(rows.shape[0])
            weights = row_weights(sample_weight, rows.shape[0])
            generator = generator_of(self.random_state)
            assignment, best = Assignment(rows, weights, self.n_clusters), None
            for _ in range(n_starts):
                start = self._start(rows, weights, generator)
                found = assignment.descend(start, self.max_iter, self.tol)
                # The same clusters in another order must not win by their rounding.
                if best is None or found.inertia < best.inertia * (1 - 1e-12):
                    best = found
                if time_is_up():
                    break
        assert best is not None
        self.representation_, self.labels_ = best.centers, best.labels
        self.inertia_, self.n_iter_ = best.inertia, best.n_iterations
        self._warn_unless_converged(best.stop, "Raise max_iter or tol.")
        if best.n_filled < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({best.n_filled}) found smaller than n_clusters "
                f"({self.n_clusters}). X may have fewer distinct rows than that.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self
