"""The estimators that search, vote and average over nearest neighbours."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator, checked_weights
from tercet.learners.labels import distinct_labels
from tercet.learners.supervised import (
    ProbabilisticClassifier,
    Regressor,
    Supervised,
)
from tercet.representations.neighbors.distance import Distance
from tercet.representations.neighbors.instances import StoredInstances
from tercet.representations.neighbors.search import NeighborSearch, Ragged

_BY_TREE = {"auto": None, "kd_tree": True, "ball_tree": True, "brute": False}


def others_nearest(search: NeighborSearch, own_rows: Any, count: int) -> tuple[Matrix, Indices]:
    """Return `search.nearest` for the stored rows, of which none is its own neighbour."""
    distances, rows = search.nearest(own_rows, count + 1)
    copies = np.flatnonzero(rows[:, 0] != np.arange(len(rows)))  # any other row comes first itself
    is_other = rows[copies] != copies[:, None]
    is_other[is_other.all(axis=1), -1] = False  # earlier copies crowded the row out
    for part in distances, rows:
        part[copies, 1:] = part[copies][is_other].reshape(-1, count)
    return distances[:, 1:].copy(), rows[:, 1:].copy()


class NeighborLearner(Estimator):
    """
    The search is exact. Of rows at the same distance, the earlier training row is the nearer.

    Parameters
    ----------
    n_neighbors : How many rows to find for each query.
    metric, p, metric_params : The distance: "minkowski" of power p, "euclidean", "manhattan",
        "chebyshev", "cosine", "haversine", "precomputed", another of SciPy's, or a function.
    algorithm : "kd_tree" or "ball_tree" for the tree, if there are at most 16 features, "brute"
        for the scan, or "auto". It changes only the time taken. `leaf_size` changes nothing.
    n_jobs : The number of threads, by default one for each core.
    """

    _takes_sparse = True
    _search: NeighborSearch

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    def _learn_search(self, rows: Any) -> NeighborSearch:
        if self.algorithm not in _BY_TREE:
            raise ParameterError(
                f"algorithm must be one of {list(_BY_TREE)}, got {self.algorithm!r}."
            )
        if self.n_neighbors is not None:
            check_number("n_neighbors", self.n_neighbors, "[1, inf)", whole=True)
        options = dict(self.metric_params or {})
        power = options.pop("p", self.p) if self.metric == "minkowski" else 2
        check_number("p", power, "(0, inf]")
        if self.metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise DataError(f"Precomputed matrix must be square, got shape {rows.shape}.")
        metric = Distance(self.metric, float(power), options)
        # Only a query with no X reads these, and a saved representation need not hold them.
        self.distances_ = (
            metric.distances(rows, rows).copy() if self.metric == "precomputed" else None
        )
        return NeighborSearch.of(rows, metric, _BY_TREE[self.algorithm])

    def _checked(self, X: Any) -> Array:
        rows = super()._checked(X)
        if self.metric == "precomputed" and not isinstance(rows, np.ndarray):
            raise DataError("Precomputed distances must be dense, not sparse.")
        return rows

    @property
    def effective_metric_(self) -> Any:
        metric = self._search.metric
        names = {1.0: "manhattan", 2.0: "euclidean", np.inf: "chebyshev"}
        is_plain = metric.name == "minkowski" and not metric.options
        return names.get(metric.p, "minkowski") if is_plain else metric.name

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        metric = self._search.metric
        return metric.options | ({"p": metric.p} if self.effective_metric_ == "minkowski" else {})

    def _queries(self, X: Any) -> Any:
        if X is not None:
            return self._rows(X)
        search = self._search
        return search.stored if self.distances_ is None else self.distances_

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and numbers of the nearest training rows, nearest first.

        With no X, return those of each training row, which is not its own neighbour.
        """
        queries, count = self._queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        check_number("n_neighbors", count, "[1, inf)", whole=True)
        if X is None and count >= len(self._search):
            raise DataError(
                f"Expected n_neighbors < n_samples_fit, but n_neighbors = {count}, "
                f"n_samples_fit = {len(self._search)}."
            )
        with threads(self.n_jobs):
            nearest = others_nearest if X is None else NeighborSearch.nearest
            distances, rows = nearest(self._search, queries, count)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return a sparse matrix with a 1, or the "distance", for each query and neighbour."""
        distances, rows = self.kneighbors(X, n_neighbors)
        starts = np.arange(len(rows) + 1) * rows.shape[1]
        return self._graph(Ragged(distances.ravel(), rows.ravel(), starts), mode)

    def _graph(self, found: Ragged, mode: str) -> Any:
        if mode not in ("connectivity", "distance"):
            raise ParameterError(f"mode must be 'connectivity' or 'distance', got {mode!r}.")
        entries = found.distances if mode == "distance" else np.ones(len(found.rows))
        shape = len(found.starts) - 1, self.n_samples_fit_
        return sparse.csr_matrix((entries, found.rows, found.starts), shape)


class NearestNeighbors(NeighborLearner):
    __doc__ = f"""Finds the training rows nearest to a query, or those within a `radius` of it.

    >>> NearestNeighbors(n_neighbors=2).fit([[0], [5], [6]]).kneighbors([[4]])[1].tolist()
    [[1, 2]]
    {NeighborLearner.__doc__}"""

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows of X."""
        self.search_ = self._learn_search(self._learn_columns(X).matrix)
        self.n_samples_fit_ = len(self.search_)
        return self

    @property
    def _search(self) -> NeighborSearch:  # type: ignore[override]
        check_is_fitted(self, "search_")
        return self.search_

    def _within(self, X: Any, radius: float | None, nearest_first: bool) -> Ragged:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        check_number("radius", radius, "[0, inf]")
        with threads(self.n_jobs):
            distances, rows, starts = self._search.within(queries, float(radius), nearest_first)
        if X is not None:
            return Ragged(distances, rows, starts)
        others = np.flatnonzero(rows != np.arange(len(starts) - 1).repeat(np.diff(starts)))
        return Ragged(distances[others], rows[others], np.searchsorted(others, starts))

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return an array of distances and one of row numbers for each query, the rim included."""
        distances, rows, starts = self._within(X, radius, sort_results)
        runs = list(map(slice, starts[:-1].tolist(), starts[1:].tolist()))

        def by_query(values: Array) -> Array:
            return np.fromiter(map(values.__getitem__, runs), object, len(runs))

        return (by_query(distances), by_query(rows)) if return_distance else by_query(rows)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return a sparse matrix with a 1, or the "distance", for each query and row in reach."""
        return self._graph(self._within(X, radius, sort_results), mode)


class _Voters(NeighborLearner, Supervised):
    representation_: StoredInstances

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _search(self) -> NeighborSearch:  # type: ignore[override]
        check_is_fitted(self, "representation_")
        return self.representation_.search

    def _weighting(self) -> Any:
        check_number("n_neighbors", self.n_neighbors, "[1, inf)", whole=True)
        if not callable(self.weights) and self.weights not in ("uniform", "distance", None):
            raise ParameterError(
                f"weights must be 'uniform', 'distance' or a function, got {self.weights!r}."
            )
        return self.weights or "uniform"

    def _store(
        self, rows: Any, n_outputs: int, outputs: Indices, values: Matrix, weights: Vector | None
    ) -> None:
        self.kept_rows_, n_rows = None, len(values)
        if weights is not None and not weights.all():
            if self.metric == "precomputed":
                raise DataError("With precomputed distances, drop the rows of weight 0 first.")
            kept = self.kept_rows_ = weights.nonzero()[0]
            rows, outputs, values, weights = rows[kept], outputs[kept], values[kept], weights[kept]
        targets = n_outputs, kernel_array(outputs, np.int64), kernel_array(values)
        own_weights = None if weights is None else weights.copy()
        search, self.n_samples_fit_ = self._learn_search(rows), n_rows
        self.representation_ = StoredInstances(
            search, self.n_neighbors, self._weighting(), *targets, own_weights
        )

    def _scores(self, X: Any) -> Matrix:
        """With no X, score each training row by the others."""
        queries, stored = self._queries(X), self.representation_
        if (stored.n_neighbors, stored.weighting) != (self.n_neighbors, self.weights):  # set since
            stored = replace(stored, n_neighbors=self.n_neighbors, weighting=self._weighting())
        if X is None:
            return stored.average(*super().kneighbors())
        if queries.shape[0] == 1:
            return stored.scores(queries)
        with threads(self.n_jobs):
            return stored.scores(queries)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and numbers of the nearest training rows that have any weight."""
        distances, rows = super().kneighbors(X, n_neighbors)
        rows = rows if self.kept_rows_ is None else self.kept_rows_[rows]
        return (distances, rows) if return_distance else rows


def _target_columns(y: Any) -> list[Any]:
    """Return a list of y's columns if it is a table, or else of y alone."""
    if hasattr(y, "toarray"):
        y = y.toarray()
    return list(np.asarray(y).T) if np.asarray(y).ndim == 2 else [y]


class KNeighborsClassifier(_Voters, ProbabilisticClassifier):
    __doc__ = f"""The vote of the nearest training rows. Fix and Hodges (1951).

    A tied vote goes to the first class. `weights` is "uniform", "distance" for votes of
    1 / distance, or a function of the distances. y may have several columns.

    >>> KNeighborsClassifier(3).fit([[0], [1], [2], [3]], list("aabb")).predict([[1.1]]).tolist()
    ['a']
    {NeighborLearner.__doc__}"""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows and their classes. A row of weight w counts as w copies."""
        rows, columns = self._learn_columns(X).matrix, _target_columns(y)
        self.outputs_2d_, self.link_ = len(columns) > 1, "probability"
        if not self.outputs_2d_:
            target = self._learn_target(y, sample_weight, rows.shape[0])
            n_outputs, outputs = target.n_classes, target.y.astype(np.int64)[:, None]
        else:  # a label that no row has is common here, so a column may be of one class
            columns = [self._column(column, rows.shape[0]) for column in columns]
            classes, places = zip(*map(distinct_labels, columns), strict=True)
            self.classes_: Any = list(classes)
            ends = np.cumsum([0, *map(len, classes)])
            n_outputs, outputs = int(ends[-1]), np.column_stack(places) + ends[:-1]
        weights = checked_weights(sample_weight, rows.shape[0])
        self._store(rows, n_outputs, outputs, np.ones(outputs.shape), weights)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, or a list of those for a y of several columns."""
        shares = self._scores(X)
        if not self.outputs_2d_:
            return shares
        return np.hsplit(shares, np.cumsum([len(classes) for classes in self.classes_[:-1]]))

    def predict(self, X: Any) -> Array:
        """Return the class that wins the vote. With no X, that of each training row's others."""
        if not getattr(self, "outputs_2d_", False):
            return super().predict(X)
        votes = zip(self.classes_, self.predict_proba(X), strict=True)
        return np.column_stack([classes[shares.argmax(axis=1)] for classes, shares in votes])


class KNeighborsRegressor(_Voters, Regressor):
    __doc__ = f"""The mean target of the nearest training rows.

    `weights` is "uniform", "distance" for weights of 1 / distance, or a function of the distances.
    y may have several columns.

    >>> KNeighborsRegressor(2).fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[1.4]]).tolist()
    [0.5]
    {NeighborLearner.__doc__}"""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store the rows and their targets. A row of weight w counts as w copies."""
        rows = self._learn_columns(X).matrix
        targets = [
            self._learn_target(each, sample_weight, rows.shape[0]) for each in _target_columns(y)
        ]
        self.outputs_2d_, self.link_ = np.asarray(y).ndim == 2, "identity"
        values = np.column_stack([target.y for target in targets])
        outputs = np.tile(np.arange(len(targets)), (len(values), 1))
        self._store(rows, len(targets), outputs, values, targets[0].weights)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's predicted value. With no X, that of each training row's others."""
        scores = self._scores(X)
        return scores if self.outputs_2d_ else scores[:, 0]
