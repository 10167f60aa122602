"""k-means: the centres that the rows' squared distances from their nearest one add up least for."""

import copy
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from tercet.core.arrays import Array
from tercet.core.deadline import time_is_up
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.core.sharded import is_dask
from tercet.learners.base import Estimator
from tercet.learners.blocks import blockwise, is_sharded, known_blocks, learn_blocks
from tercet.learners.clustering.lloyd import Assignment, inertia_of
from tercet.learners.clustering.seeding import plus_plus
from tercet.learners.unsupervised import (
    check_choice,
    expect_rows,
    generator_of,
    given_array,
    is_plain,
)
from tercet.learners.weighted_rows import WeightedRows, sum_over_blocks
from tercet.representations.centers import Centers


class CenterClusterer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):  # type: ignore[misc]
    """A subclass finds `representation_`. A row belongs to the cluster of its nearest centre."""

    _takes_sparse = True
    _random_starts: ClassVar[int]
    representation_: Centers

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if name != "_collection"}

    @property
    def cluster_centers_(self) -> Array:
        """The centres, in the training rows' type. `representation_` has them in float64."""
        return self.representation_.points.astype(self.centers_dtype_, copy=False)

    @cluster_centers_.setter
    def cluster_centers_(self, points: Any) -> None:
        self.representation_ = Centers(np.array(points, np.float64, order="C"))
        self.centers_dtype_ = "float64"

    @property
    def labels_(self) -> Any:
        """Each training row's cluster. For a Dask collection it is lazy, and is not saved."""
        if "_collection" in vars(self):
            return copy.copy(self).predict(self._collection)
        if "labels_" not in vars(self):
            raise AttributeError(f"This {type(self).__name__} has no labels_.")
        return vars(self)["labels_"]

    @labels_.setter
    def labels_(self, labels: Array) -> None:
        self.__dict__["labels_"] = labels

    def _forget_labels(self) -> None:
        for name in "labels_", "_collection":
            self.__dict__.pop(name, None)

    @property
    def _n_features_out(self) -> int:
        return self.representation_.n_outputs

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's cluster."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if "labels_" in vars(self) else self.predict(X)

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return each row's nearest centre."""
        rows = X if is_plain(self, X) else self._rows(X)
        if rows.shape[0] == 1:
            return self.representation_.nearest(rows)
        with threads(self.n_jobs):
            return self.representation_.nearest(rows)

    @blockwise
    def transform(self, X: Any) -> Array:
        """Return each row's distance from each centre."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.distances(rows).astype(rows.dtype, copy=False)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the sum of the rows' squared distances from their nearest centres."""
        with threads(self.n_jobs):
            blocks = known_blocks(self, X, None, sample_weight)
            return -sum_over_blocks(blocks, inertia_of, self.representation_)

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
            if self.n_init not in ("auto", 1):
                message = f"init gives the centres, so there is one start and not {self.n_init}."
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            return 1
        if self.n_init != "auto":
            return int(self.n_init)
        return 1 if self.init == "k-means++" else self._random_starts

    def _start(self, rows: WeightedRows, generator: np.random.RandomState) -> Centers:
        init, count = self.init, int(self.n_clusters)
        if isinstance(init, str):
            is_random = init == "random"
            return (
                Centers(rows.distinct_points(count, generator))
                if is_random
                else plus_plus(rows, count, generator)
            )
        if callable(init):
            init = init(rows.expect_whole("A function as init").X, count, random_state=generator)
        init = init.toarray() if hasattr(init, "toarray") else init
        return Centers(given_array("init", init, count, rows.width))


class KMeans(CenterClusterer):
    """Minimizes sum_i weight_i min_k |x_i - center_k|^2 by Lloyd's algorithm, from k-means++.

    Rows are dense or sparse, in memory or in a Dask collection. `algorithm`, `copy_x` and `verbose`
    have no effect: bounds always skip the rows that cannot have changed cluster, and X is never
    changed.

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
        self._forget_labels()
        with threads(self.n_jobs):
            rows = WeightedRows.of_blocks(learn_blocks(self, X, None, sample_weight))
            n_starts, generator = self._checked_starts(rows.n_rows), generator_of(self.random_state)
            assignment, best, least = Assignment(rows, self.n_clusters), None, 0.0
            for _ in range(n_starts):
                found = assignment.descend(self._start(rows, generator), self.max_iter, self.tol)
                inertia = assignment.inertia(found.centers)
                # The same clusters in another order must not win by their rounding.
                if best is None or inertia < least * (1 - 1e-12):
                    best, least = found, inertia
                    if not is_sharded(X):
                        self.labels_ = assignment.labels()
                if time_is_up():
                    break
        assert best is not None
        if is_dask(X):
            self._collection = X
        self.representation_, self.centers_dtype_ = best.centers, rows.given_type
        self.inertia_, self.n_iter_ = least, best.n_iterations
        self._warn_unless_converged(best.stop, "Raise max_iter or tol.")
        if best.n_filled < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({best.n_filled}) found smaller than n_clusters "
                f"({self.n_clusters}). X may have fewer distinct rows than that.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self
