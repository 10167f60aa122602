import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist, squareform
from sklearn import cluster
from sklearn.datasets import load_iris
from sklearn.neighbors import kneighbors_graph

from tercet import AgglomerativeClustering, DataError, ParameterError
from tercet.learners.clustering import chain, rounds
from tercet.metrics import adjusted_rand_score

LINKAGES = ["ward", "complete", "average", "single"]


@pytest.fixture(autouse=True)
def _few_rows_are_many(monkeypatch):
    """Let tables of a few hundred rows take the routes of large ones."""
    monkeypatch.setattr("tercet.learners.clustering.linkage._FEW_ROWS", 500)
    monkeypatch.setattr(chain, "_CACHED_CELLS", 650**2)


def rows(n_rows, width):
    generator = np.random.default_rng(0)
    return generator.normal(size=(n_rows, width)) + 4 * generator.integers(3, size=(n_rows, 1))


def tree(X, linkage, **settings):
    return AgglomerativeClustering(linkage=linkage, **settings).fit(X).linkage_matrix_


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("shape", [(2, 1), (37, 3), (700, 1), (1500, 5), (600, 90)], ids=str)
def test_the_tree_is_scipys(linkage, shape):
    X = rows(*shape)
    assert_allclose(tree(X, linkage), hierarchy.linkage(X, linkage), rtol=1e-8)


@pytest.mark.parametrize("linkage", ["ward", "complete", "average"])
def test_ties_fall_as_in_scipy(linkage):
    X = load_iris().data
    assert_allclose(tree(X, linkage), hierarchy.linkage(X, linkage), rtol=1e-12)


def test_on_a_grid_with_copies_each_merge_is_a_least_one():
    X = np.random.default_rng(0).integers(9, size=(900, 3)).astype(float)
    assert_allclose(tree(X, "single")[:, 2], hierarchy.linkage(X, "single")[:, 2])
    centers, sizes = dict(enumerate(X)), dict.fromkeys(range(len(X)), 1)
    for new, (one, other, height, size) in enumerate(tree(X, "ward"), len(X)):
        if new % 50 == 0:
            inverses = 1 / np.array(list(sizes.values()))
            divisors = (inverses + inverses[:, None])[np.triu_indices(len(sizes), 1)]
            costs = 2 * pdist(list(centers.values()), "sqeuclidean") / divisors
            assert height**2 == pytest.approx(costs.min(), abs=1e-9)
        centers[new] = sum(centers.pop(at) * sizes.pop(at) for at in (one, other)) / size
        sizes[new] = size


@pytest.mark.parametrize("linkage", LINKAGES[1:])
@pytest.mark.parametrize("metric", ["cosine", "cityblock", "sqeuclidean", "precomputed"])
def test_other_metrics(linkage, metric):
    X = rows(550, 4)
    distances = pdist(X, "chebyshev" if metric == "precomputed" else metric)
    found = tree(squareform(distances) if metric == "precomputed" else X, linkage, metric=metric)
    expected = hierarchy.linkage(distances, linkage)
    assert_allclose(hierarchy.cophenet(found), hierarchy.cophenet(expected), atol=1e-12)


@pytest.mark.parametrize("linkage", LINKAGES)
def test_an_offset_changes_nothing(linkage):
    X = np.round(rows(800, 4) * 2**20) / 2**20
    assert_allclose(tree(X + 1e9, linkage), tree(X, linkage), rtol=1e-9)


@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize(
    "cut", [{"n_clusters": 7}, {"n_clusters": None, "distance_threshold": 1.0}]
)
def test_labels_are_scikit_learns(linkage, cut):
    X = rows(600, 3)
    ours = AgglomerativeClustering(linkage=linkage, **cut).fit(X)
    theirs = cluster.AgglomerativeClustering(linkage=linkage, **cut).fit(X)
    assert ours.n_clusters_ == theirs.n_clusters_
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    if linkage != "single":
        assert_array_equal(ours.labels_, theirs.labels_)
    assert (ours.cut(1).max(), ours.cut(600).max()) == (0, 599)


@pytest.mark.filterwarnings("ignore:the number of connected components")
@pytest.mark.parametrize("linkage", LINKAGES)
@pytest.mark.parametrize("gap", [0, 30])
def test_a_graph_limits_the_merges(linkage, gap):
    X = rows(200, 2) + gap * (np.arange(200) % 3)[:, None]
    settings = {"connectivity": kneighbors_graph(X, 6), "compute_distances": True}
    with pytest.warns(UserWarning, match="now bridge"):
        ours = AgglomerativeClustering(6, linkage=linkage, **settings).fit(X)
    theirs = cluster.AgglomerativeClustering(6, linkage=linkage, **settings).fit(X)
    assert_allclose(ours.distances_, theirs.distances_)
    assert adjusted_rand_score(ours.labels_, theirs.labels_) == 1
    assert ours.n_connected_components_ == theirs.n_connected_components_


def test_a_hub_costs_few_searches(monkeypatch):
    X, asked = np.diag(np.random.default_rng(0).uniform(1, 9, 600)), []
    search = rounds._Points.cheapest
    monkeypatch.setattr(
        rounds._Points, "cheapest", lambda self, some: asked.append(len(some)) or search(self, some)
    )
    assert_allclose(tree(X, "ward"), hierarchy.linkage(X, "ward"))
    assert sum(asked) < 25 * len(X)


@pytest.mark.parametrize("linkage", ["ward", "single"])
def test_memory_is_linear(linkage):
    X = rows(8000, 3)
    tree(X[:600], linkage)
    tracemalloc.start()
    tree(X, linkage)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(X)


@pytest.mark.parametrize(
    ("X", "settings", "error", "words"),
    [
        (np.zeros((30_001, 1)), {"linkage": "average"}, DataError, "at most 30,000 rows"),
        (np.eye(3), {"metric": "cosine"}, ParameterError, "Euclidean"),
        (np.eye(3), {"distance_threshold": 1}, ParameterError, "Set one of"),
        (np.eye(3), {"n_clusters": 4}, DataError, "at least 4 rows"),
        (np.eye(3), {"connectivity": np.eye(2)}, ParameterError, "connectivity"),
        (np.eye(3) * 1e200, {}, DataError, "too large"),
        (np.eye(3, 2), {"linkage": "single", "metric": "cosine"}, DataError, "row of zeros"),
        (np.eye(3, 2), {"linkage": "single", "metric": "precomputed"}, DataError, "square"),
    ],
)
def test_refusals(X, settings, error, words):
    with pytest.raises(error, match=words):
        AgglomerativeClustering(**settings).fit(X)
