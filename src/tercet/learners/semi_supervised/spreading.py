"""Label spreading."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.neighbors.estimators import NearestNeighbors
from tercet.learners.semi_supervised.graph import Graph, neighbor_graph, normalized, spread
from tercet.learners.semi_supervised.labels import partial_labels
from tercet.learners.supervised import ProbabilisticClassifier
from tercet.representations.kernel_average import KernelAverage, kernel_weights
from tercet.representations.neighbors.instances import StoredInstances

_MOST_DENSE_ROWS = 20_000
_FIXED_GRAPH_ALPHA = 0.2


class LabelSpreading(ProbabilisticClassifier):
    """Each row takes on the labels of similar rows, again and again. Zhou and others (2004).

    A row is unlabelled if its y is -1, missing or empty.

    >>> X = np.r_[np.linspace(0, 1, 20), np.linspace(2, 9, 20)][:, None]
    >>> y = ["low"] + [None] * 38 + ["high"]
    >>> LabelSpreading(n_neighbors=2).fit(X, y).predict([[0.9], [3]]).tolist()
    ['low', 'high']

    Parameters
    ----------
    kernel, gamma : By default each row is joined to its `n_neighbors` nearest, by Gaussian weights
        on the scale of their distances. With a number for `gamma`, "rbf" joins every pair by
        exp(-gamma distance^2). "knn" gives the nearest equal weights. A function of two matrices
        may give any weights.
    alpha : The share of a row's scores that comes from its neighbours. None is the share of rows
        that are unlabelled, between 0.2 and 0.95, on the default graph, and 0.2 on the others.
    max_iter, tol : Stop after so many iterations, or when all scores together change by less.
    n_jobs : The number of threads, by default one for each core. It never changes the model.

    Attributes
    ----------
    transduction_, label_distributions_ : Each training row's label, and its share of each class.
    """

    _takes_sparse = True
    link_ = "probability"

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | None = None,
        n_neighbors: int = 7,
        alpha: float | None = None,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Give a label to every row of X."""
        self._check_parameters()
        rows = self._learn_columns(X).matrix
        self.classes_, codes = partial_labels(self._column(y, rows.shape[0]))
        count, n_classes = min(int(self.n_neighbors), rows.shape[0]), len(self.classes_)
        finder = NearestNeighbors(n_neighbors=count).fit(rows)
        is_default = self.kernel == "rbf" and self.gamma is None
        alpha = self.alpha if is_default else self.alpha or _FIXED_GRAPH_ALPHA
        with threads(self.n_jobs):
            graph = neighbor_graph(finder) if is_default else self._fixed_graph(finder)
            shares, stop, self.n_iter_ = spread(
                graph, codes, n_classes, alpha, self.max_iter, self.tol
            )
        self._warn_unless_converged(stop, "Raise max_iter, or lower alpha.")
        self.label_distributions_, self.transduction_ = shares, self.classes_[shares.argmax(axis=1)]
        weighting = "uniform" if self.kernel == "knn" else "distance"
        outputs = np.tile(np.arange(n_classes), (len(shares), 1))
        stored = StoredInstances(graph.search, count, weighting, n_classes, outputs, shares.copy())
        is_local = is_default or self.kernel == "knn"
        self.representation_ = stored if is_local else KernelAverage(stored, self._pair_kernel)
        return self

    @property
    def X_(self) -> Any:
        """Return the training rows."""
        found: Any = getattr(self.representation_, "nearest", self.representation_)
        return found.search.stored

    @property
    def _pair_kernel(self) -> Any:
        return self.kernel if callable(self.kernel) else float(self.gamma or 0)

    def _fixed_graph(self, finder: NearestNeighbors) -> Graph:
        rows = finder.search_.stored
        if self.kernel == "knn":
            return Graph(normalized(finder.kneighbors_graph(rows)), finder.search_)
        if self.kernel == "rbf" and rows.shape[0] > _MOST_DENSE_ROWS:
            raise DataError(
                f"A number for gamma joins every pair of rows, which takes too much memory beyond "
                f"{_MOST_DENSE_ROWS:,} of them. Leave gamma as None for a sparse graph."
            )
        with single_threaded_blas():
            weights = kernel_weights(self._pair_kernel, rows, rows)
        if callable(self.kernel):
            is_sparse = sparse.issparse(weights)
            weights = weights.astype(np.float64) if is_sparse else np.array(weights, np.float64)
            if (
                weights.shape != (rows.shape[0],) * 2
                or not 0 <= weights.min() <= weights.max() < np.inf
            ):
                raise DataError(
                    "The kernel must give each pair of rows a finite weight, 0 or more."
                )
        return Graph(normalized(weights), finder.search_)

    def _check_parameters(self) -> None:
        if not callable(self.kernel) and self.kernel not in ("rbf", "knn"):
            raise ParameterError(f"kernel must be 'rbf', 'knn' or a function, got {self.kernel!r}.")
        if self.gamma is not None:
            check_number("gamma", self.gamma, "[0, inf)")
        if self.alpha is not None:
            check_number("alpha", self.alpha, "(0, 1)")
        check_number("n_neighbors", self.n_neighbors, "[1, inf)", whole=True)
        check_number("max_iter", self.max_iter, "[1, inf)", whole=True)
        check_number("tol", self.tol, "[0, inf)")
