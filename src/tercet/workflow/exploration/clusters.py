"""Find a table's clusters, or that it has none."""

import numpy as np

from tercet.core.arrays import Indices, Matrix
from tercet.core.errors import DataError
from tercet.learners.clustering.kmeans import KMeans
from tercet.representations.centers import Centers
from tercet.workflow.exploration.space import Space
from tercet.workflow.exploration.valleys import LEAST_ROWS, clusters_of_parts

_PART_COUNTS = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 20)
_CELLS_FOR_ALL_STARTS = 10**6


def find_clusters(points: Matrix, space: Space, seed: int) -> tuple[Centers, Indices]:
    """Cut the points into ever more parts, and keep the first cut that shows the most clusters.

    Return its centres, and the cluster of each. A cluster that is not round has several.
    """
    best = Centers(points.mean(axis=0, keepdims=True)), np.zeros(1, np.int64)
    for n_parts in _PART_COUNTS:
        if n_parts * LEAST_ROWS <= len(points):
            means = _k_means(points, n_parts, seed)
            centers = means.cluster_centers_
            clusters = clusters_of_parts(points, centers, means.labels_, space.longest_jump)
            if clusters.max() > best[1].max():
                best = means.representation_, clusters
    return best


def given_clusters(points: Matrix, n_clusters: int, seed: int) -> tuple[Centers, Indices]:
    if n_clusters > (n_distinct := len(np.unique(points, axis=0))):
        raise DataError(f"--clusters {n_clusters} is more than the {n_distinct:,} distinct rows.")
    return _k_means(points, n_clusters, seed).representation_, np.arange(n_clusters)


def _k_means(points: Matrix, n_parts: int, seed: int) -> KMeans:
    n_starts = 6 if points.size < _CELLS_FOR_ALL_STARTS else 2
    return KMeans(n_parts, n_init=n_starts, max_iter=50, random_state=seed).fit(points)
