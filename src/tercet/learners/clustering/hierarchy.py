"""Hierarchical clustering, from single rows upward."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from tercet.core.arrays import Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator
from tercet.learners.blocks import refuse_shards
from tercet.learners.clustering.chain import LINKAGES, Merges
from tercet.learners.clustering.linkage import cut, linkage_matrix, merges_of
from tercet.learners.clustering.structured import edges_of, merges_along
from tercet.learners.unsupervised import check_choice, expect_rows
from tercet.representations.neighbors.distance import Distance


class AgglomerativeClustering(ClusterMixin, Estimator):  # type: ignore[misc]
    """Merges the two nearest clusters again and again, and cuts the tree that this makes.

    Two clusters are as far apart as their nearest rows ("single"), their farthest ("complete"), the
    mean of all pairs ("average"), or the root of twice the variance that merging adds ("ward").
    `linkage_matrix_` is the whole tree in SciPy's form. With `connectivity`, a graph on the rows,
    only clusters that an edge joins may merge.

    >>> model = AgglomerativeClustering(linkage="single").fit([[0.0], [1.0], [5.0]])
    >>> model.labels_.tolist(), model.linkage_matrix_.tolist()
    ([0, 0, 1], [[0.0, 1.0, 1.0, 2.0], [2.0, 3.0, 4.0, 3.0]])
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree, and cut it into `n_clusters` or below `distance_threshold`."""
        check_choice("linkage", self.linkage, LINKAGES)
        refuse_shards(X, type(self).__name__, "Use KMeans, or fit a sample.")
        metric = Distance(self.metric)
        if self.linkage == "ward" and self.metric not in ("euclidean", "l2"):
            raise ParameterError(f"Ward's linkage needs Euclidean distances, not {self.metric!r}.")
        with threads(self.n_jobs):
            rows = kernel_array(self._learn_columns(X).matrix)
            expect_rows(len(rows), 2, "a hierarchy")
            self._check_cut(self.n_clusters, self.distance_threshold, len(rows))
            metric.check_rows(rows)
            if self.metric == "precomputed" and len(rows) != rows.shape[1]:
                raise DataError(f"Precomputed distances must be square, got shape {rows.shape}.")
            self.linkage_matrix_ = linkage_matrix(self._merges(rows, metric), len(rows))
        self.n_leaves_ = len(rows)
        self.labels_ = self.cut(self.n_clusters, distance_threshold=self.distance_threshold)
        self.n_clusters_ = int(self.labels_.max()) + 1
        return self

    def _merges(self, rows: Matrix, metric: Distance) -> Merges:
        self.n_connected_components_ = 1
        if self.connectivity is None:
            return merges_of(rows, self.linkage, metric)
        graph = self.connectivity(rows) if callable(self.connectivity) else self.connectivity
        if np.shape(graph) != (len(rows), len(rows)):
            raise ParameterError(
                f"connectivity must have a row and a column for each of the {len(rows):,} rows, "
                f"got shape {np.shape(graph)}."
            )
        edges, self.n_connected_components_ = edges_of(graph, rows, metric)
        if (n_parts := self.n_connected_components_) > 1:
            message = f"connectivity is in {n_parts} parts, which their nearest rows now bridge."
            warnings.warn(message, UserWarning, stacklevel=3)
        return merges_along(edges, rows, self.linkage, metric)

    def cut(self, n_clusters: int | None = None, *, distance_threshold: Any = None) -> Indices:
        """Return the rows' labels under another cut of the same tree."""
        self._check_cut(n_clusters, distance_threshold, self.n_leaves_)
        count = n_clusters or 1 + int(np.count_nonzero(self.distances_ >= distance_threshold))
        return cut(self.children_, count)

    @staticmethod
    def _check_cut(n_clusters: int | None, distance_threshold: float | None, n_rows: int) -> None:
        if (n_clusters is None) == (distance_threshold is None):
            raise ParameterError(
                "Set one of n_clusters and distance_threshold, and the other to None."
            )
        if n_clusters is None:
            check_number("distance_threshold", distance_threshold, "[0, inf]")
        else:
            check_number("n_clusters", n_clusters, "[1, inf)", whole=True)
            expect_rows(n_rows, n_clusters, f"n_clusters={n_clusters}")

    @property
    def children_(self) -> Indices:
        """The two clusters of each merge. Merge i makes the cluster `n_leaves_` + i."""
        return self.linkage_matrix_[:, :2].astype(np.int64)

    @property
    def distances_(self) -> Vector:
        """The height of each merge."""
        return self.linkage_matrix_[:, 2]
