"""The estimators that search, vote and average over nearest neighbours."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.labels import distinct_labels
from tercet.learners.neighbors.base import NeighborLearner
from tercet.learners.supervised import (
    ProbabilisticClassifier,
    Regressor,
    Supervised,
)
from tercet.representations.neighbors.instances import StoredInstances
from tercet.representations.neighbors.search import NeighborSearch, Ragged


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
    def _search(self) -> NeighborSearch:
        if "search_" not in vars(self):
            check_is_fitted(self, "search_")
        return self.search_

    def _within(self, X: Any, radius: Any, nearest_first: bool) -> Ragged:
        queries, radius = self._queries(X), self.radius if radius is None else radius
        if np.ndim(radius) == 0:
            check_number("radius", radius, "[0, inf]")
        with as_data_errors():
            radius = np.asarray(radius, np.float64)
        if radius.shape not in ((), queries.shape[:1]) or not np.all(radius >= 0):
            raise ParameterError("radius must be a number of 0 or more, or one for each query.")
        with threads(self.n_jobs):
            distances, rows, starts = self._search.within(queries, radius, nearest_first)
        if X is not None:
            return Ragged(distances, rows, starts)
        others = np.flatnonzero(rows != np.arange(len(starts) - 1).repeat(np.diff(starts)))
        return Ragged(distances[others], rows[others], np.searchsorted(others, starts))

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return an array of distances and one of row numbers for each query, the rim included.

        `radius` may have a number for each query. Rows come in their order, or with `sort_results`
        nearest first.
        """
        distances, rows, starts = self._within(X, radius, sort_results)
        runs = list(map(slice, starts[:-1].tolist(), starts[1:].tolist()))

        def by_query(values: Array) -> Array:
            return np.fromiter(map(values.__getitem__, runs), object, len(runs))

        return (by_query(distances), by_query(rows)) if return_distance else by_query(rows)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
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
        outputs = np.broadcast_to(np.arange(len(targets)), values.shape)
        self._store(rows, len(targets), outputs, values, targets[0].weights)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's predicted value. With no X, that of each training row's others."""
        scores = self._scores(X)
        return scores if self.outputs_2d_ else scores[:, 0]
