from functools import partial

import faiss
import fastcluster
import numpy as np
from scipy.cluster.hierarchy import fcluster
from sklearn.metrics import pairwise_distances_argmin_min

from benchmarks.survey.cases import Case, namesakes, two_classes


class FaissKMeans:
    """Labels its rows, as the others do. With no sample size it learns from all of them."""

    def __init__(self, count, sampled_per_center=10**6):
        self.count, self.sampled = count, sampled_per_center

    def fit(self, X, y):
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": self.sampled}
        self.model, rows = faiss.Kmeans(X.shape[1], self.count, **limits), X.astype(np.float32)
        self.model.train(rows)
        self.cluster_centers_, self.labels_ = self.model.centroids, self.predict(rows)
        return self

    def predict(self, X):
        return self.model.assign(X)[1]


class FastCluster:
    def __init__(self, build, linkage):
        self.build, self.linkage = build, linkage

    def fit(self, X, y):
        tree = self.build(X, self.linkage)
        self.distances_, self.labels_ = tree[:, 2], fcluster(tree, 2, "maxclust")
        return self


def inertia(model, data):
    distances = pairwise_distances_argmin_min(data.X_test, model.cluster_centers_)[1]
    return float(np.square(distances).mean())


def summed_heights(model, data):
    return float(model.distances_.sum())


def centers(name, kind, count, rows, **faiss_settings):
    makers = namesakes(kind, n_clusters=count, random_state=0)
    makers["faiss"] = partial(FaissKMeans, count, **faiss_settings)
    return Case(name, makers, two_classes, rows, inertia)


def hierarchy(name, linkage, rows, *builders):
    makers = namesakes("AgglomerativeClustering", linkage=linkage, compute_distances=True)
    makers |= {f"fastcluster {of.__name__}": partial(FastCluster, of, linkage) for of in builders}
    return Case(name, makers, two_classes, rows, summed_heights, None)


CASES = [
    centers("KMeans", "KMeans", 16, (2000, 100_000)),
    centers("KMeans, 200 clusters", "KMeans", 200, (4000, 30_000)),
    centers("MiniBatchKMeans", "MiniBatchKMeans", 16, (5000, 200_000), sampled_per_center=256),
    hierarchy(
        "AgglomerativeClustering",
        "ward",
        (800, 2500),
        fastcluster.linkage,
        fastcluster.linkage_vector,
    ),
    hierarchy("AgglomerativeClustering, average", "average", (500, 1500), fastcluster.linkage),
]
