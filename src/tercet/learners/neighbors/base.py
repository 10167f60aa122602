"""What the learners on neighbours share: the metric, the search, and questions about it."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator, as_csr
from tercet.representations.neighbors.distance import Distance, checked_distances
from tercet.representations.neighbors.search import NeighborSearch, Ragged

_BY_TREE = {"auto": None, "kd_tree": True, "ball_tree": True, "brute": False}


class NeighborLearner(Estimator):
    """
    The search is exact. Of rows at the same distance, the earlier training row is the nearer.

    Parameters
    ----------
    n_neighbors : How many rows to find for each query.
    metric, p, metric_params : The distance: "minkowski" of power p, "euclidean", "manhattan",
        "chebyshev", "cosine", "haversine", "nan_euclidean" for rows with gaps, another of SciPy's,
        a function, or "precomputed". Of a sparse matrix of distances, only stored entries count.
    algorithm : "kd_tree" or "ball_tree" for the tree, if there are at most 16 features, "brute"
        for the scan, or "auto". It changes only the time taken. `leaf_size` changes nothing.
    n_jobs : The number of threads, by default one for each core.
    """

    _takes_sparse = True

    @property
    def _takes_missing(self) -> bool:  # type: ignore[override]
        return bool(self.metric == "nan_euclidean")

    @property
    def _search(self) -> NeighborSearch:
        if "representation_" not in vars(self):
            check_is_fitted(self, "representation_")
        return self.representation_.search  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = not self._takes_missing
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
        self.distances_ = None
        if self.metric == "precomputed":
            checked_distances(rows if isinstance(rows, np.ndarray) else rows.data)
            self.distances_ = rows.copy()
        return NeighborSearch.of(rows, metric, _BY_TREE[self.algorithm])

    def _checked(self, X: Any) -> Array:
        if self.metric == "precomputed" and getattr(X, "format", None) in ("bsr", "dia", "dok"):
            raise DataError(
                f"A sparse {X.format!r} matrix cannot tell a distance of 0 from none. Give CSR."
            )
        rows = super()._checked(X)
        if self._takes_missing and (sparse.issparse(rows) or np.isinf(rows).any()):
            raise DataError("The metric 'nan_euclidean' takes dense rows with no infinity.")
        return rows

    @property
    def effective_metric_(self) -> Any:
        """Return the metric, by its own name if `p` gives it one."""
        metric = self._search.metric
        names = {1.0: "manhattan", 2.0: "euclidean", np.inf: "chebyshev"}
        is_plain = metric.name == "minkowski" and not metric.options
        return names.get(metric.p, "minkowski") if is_plain else metric.name

    @property
    def effective_metric_params_(self) -> dict[str, Any]:
        """Return the parameters of `effective_metric_`."""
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
            nearest = self._search.nearest_others if X is None else self._search.nearest
            distances, rows = nearest(queries, count)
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
        return as_csr((entries, found.rows, found.starts), shape)
