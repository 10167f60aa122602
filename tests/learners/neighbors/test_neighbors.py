import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.metrics import DistanceMetric, pairwise_distances

import tercet
from tercet import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors


def normal(n_rows, n_features, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_features))


def clumps(n_rows, n_features, seed):
    """Far apart and tight, so that float32 cannot tell a clump's rows apart."""
    return 1e-6 * normal(n_rows, n_features, seed) + 1e3 * (np.arange(n_rows) % 3)[:, None]


def wild_cells(n_rows, n_features, seed):
    X = normal(n_rows, n_features, seed)
    X[1::50, 0] *= 1e25
    return X.round()


ROWS = {
    "normal": normal,
    "ties": lambda *shape: normal(*shape).round(),
    "one value": lambda n_rows, n_features, _: np.full((n_rows, n_features), 0.1),
    "far from 0": lambda *shape: normal(*shape) + 1e9,
    "tiny": lambda *shape: normal(*shape) * 1e-120,
    "huge": lambda *shape: normal(*shape) * 1e120,
    "clumps": clumps,
    "wild cells": wild_cells,
}
SEARCHES = [("kd_tree", 1), ("kd_tree", 5), ("brute", 5), ("brute", 43), ("sparse", 5)]


@pytest.mark.parametrize("kind", ROWS)
@pytest.mark.parametrize(("algorithm", "n_features"), SEARCHES)
@pytest.mark.parametrize("metric", ["sqeuclidean", "cityblock"])
def test_every_search_is_exact_and_ties_go_to_the_earlier_row(kind, algorithm, n_features, metric):
    X, queries = ROWS[kind](2500, n_features, 0), ROWS[kind](131, n_features, 1)
    truth = cdist(queries, X, metric)
    model = NearestNeighbors(
        n_neighbors=9, metric=metric, algorithm=algorithm.replace("sparse", "auto")
    )
    model.fit(sparse.csr_array(X) if algorithm == "sparse" else X)
    distances, rows = model.kneighbors(queries)
    assert_array_equal(rows, truth.argsort(axis=1, kind="stable")[:, :9])
    assert_allclose(distances, np.take_along_axis(truth, rows, axis=1), rtol=1e-14)
    radius = np.median(distances[:, -1]) * (1 if kind == "ties" else 1.001)
    found = model.radius_neighbors_graph(queries, radius)
    assert_array_equal(found.toarray(), truth <= radius)


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
@pytest.mark.parametrize("n_rows", [1, 2, 31, 32, 33, 256, 257, 2049])
def test_all_rows_are_found_at_any_size(algorithm, n_rows):
    X, queries = normal(n_rows, 3), normal(7, 3, 1)
    rows = NearestNeighbors(algorithm=algorithm).fit(X).kneighbors(queries, n_rows)[1]
    assert_array_equal(rows, cdist(queries, X).argsort(axis=1))


METRICS = [
    {},
    {"p": 1},
    {"p": 3},
    {"p": np.inf},
    {"metric": "chebyshev"},
    {"metric": "cosine"},
    {"metric": "canberra"},
    {"metric": "correlation"},
    {"metric": "seuclidean", "metric_params": {"V": np.arange(1.0, 21)}},
    {"metric": "minkowski", "metric_params": {"w": np.arange(1.0, 21)}},
    {"metric": "mahalanobis", "metric_params": {"VI": np.eye(20) + 0.5}},
    {"metric": lambda first, second: abs(first - second)[:3].sum()},
    {"metric": "haversine"},
]


@pytest.mark.parametrize("settings", METRICS, ids=range(len(METRICS)))
def test_metrics_agree_with_scikit_learn(settings):
    n_features = 2 if settings.get("metric") == "haversine" else 20
    X, queries = normal(200, n_features), normal(70, n_features, 1)
    ours, theirs = (
        kind(**settings).fit(X) for kind in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    for rows in queries, None:
        for found, expected in zip(ours.kneighbors(rows), theirs.kneighbors(rows), strict=True):
            assert_allclose(found, expected, atol=1e-9)
        radius = ours.kneighbors(rows)[0].mean()
        both = (model.radius_neighbors(rows, radius, sort_results=True) for model in (ours, theirs))
        for found, expected in zip(*both, strict=True):
            assert list(map(len, found)) == list(map(len, expected))
            assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-9)
    assert ours.effective_metric_ == theirs.effective_metric_


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("asked", [np.asarray, sparse.coo_array])
def test_cosine_puts_a_row_of_zeros_at_a_right_angle(stored, asked):
    X = normal(60, 6) * (normal(60, 6, 1) > 0.5)
    assert not X.any(axis=1).all()
    model = NearestNeighbors(n_neighbors=60, metric="cosine").fit(stored(X))
    found = model.kneighbors_graph(asked(X), mode="distance").toarray()
    assert_allclose(found, pairwise_distances(X, X.copy(), "cosine"), atol=1e-12)


def test_a_row_is_not_its_own_neighbour_even_among_copies():
    rows = NearestNeighbors(n_neighbors=2).fit(np.zeros((5, 1))).kneighbors()[1]
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
@pytest.mark.parametrize("n_targets", [None, 3])
@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_predictions_agree_with_scikit_learn(name, weights, n_targets):
    X = normal(300, 4)
    y = (X[:, :n_targets] if n_targets else X[:, 0]).round()
    ours, theirs = (
        getattr(each, name)(6, weights=weights).fit(X, y) for each in (tercet, neighbors)
    )
    for rows in np.vstack([X[:9], normal(90, 4, 1)]), None:
        assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-12)
        if name == "KNeighborsClassifier":
            assert_allclose(
                np.hstack(ours.predict_proba(rows)), np.hstack(theirs.predict_proba(rows))
            )


def test_the_number_of_neighbours_can_change_after_the_fit():
    model = KNeighborsRegressor(1).fit([[0], [1], [5]], [10, 20, 60])
    assert model.set_params(n_neighbors=2).predict([[0]]).tolist() == [15]


def test_precomputed_distances_give_the_same_model():
    X, queries = normal(100, 4), normal(80, 4, 1)
    given = KNeighborsRegressor(metric="precomputed").fit(cdist(X, X), X[:, 0])
    computed = KNeighborsRegressor().fit(X, X[:, 0])
    assert_allclose(given.predict(cdist(queries, X)), computed.predict(queries))
    assert_allclose(given.predict(None), computed.predict(None))


def test_a_weight_fills_places_or_else_shrinks_a_vote():
    X, y = [[0], [1], [2], [3], [4]], [10, 20, 30, 40, 50]
    model = KNeighborsRegressor(3).fit(X, y, sample_weight=[0, 0.5, 5, 1, 1])
    assert_allclose(model.predict([[0]]), (0.5 * 20 + 2 * 30) / 2.5)
    assert model.kneighbors([[0]])[1].tolist() == [[1, 2, 3]]


def test_later_changes_to_the_training_array_change_nothing():
    X = normal(50, 3)
    model, queries = NearestNeighbors(n_neighbors=1).fit(X), X.copy()
    X[:] = 0
    assert_array_equal(model.kneighbors(queries)[1][:, 0], np.arange(50))


def test_a_sparse_search_is_saved(tmp_path):
    X = sparse.random_array((80, 30), density=0.2, rng=0)
    model = NearestNeighbors(metric="cosine").fit(X)
    tercet.save(model, tmp_path / "model")
    assert_array_equal(tercet.load(tmp_path / "model").kneighbors(X), model.kneighbors(X))


def test_bad_input_is_named():
    X, y = normal(4, 2), [0, 1, 0, 1]
    with pytest.raises(tercet.DataError, match="n_neighbors = 5, n_samples_fit = 4"):
        KNeighborsClassifier().fit(X, y).predict(X)
    with pytest.raises(tercet.ParameterError, match="Did you mean 'euclidean'"):
        NearestNeighbors(metric="euclidian").fit(X)
    with pytest.raises(tercet.ParameterError, match="Sparse rows take"):
        NearestNeighbors(metric="chebyshev").fit(sparse.csr_array(X))
    with pytest.raises(tercet.DataError, match="not numbers"):
        NearestNeighbors(n_neighbors=2, metric="correlation").fit(X).kneighbors([[1, 1]])


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, sparse.lil_array])
def test_a_sparse_graph_of_distances_stands_for_the_rows(form):
    X, new = normal(900, 3).round(1), normal(200, 3, 1)  # copies give stored zeros
    y, finder = X[:, 0] ** 2, NearestNeighbors(n_neighbors=6).fit(X)
    graph, asked = (form(finder.kneighbors_graph(rows, mode="distance")) for rows in (X, new))
    model = KNeighborsRegressor(weights="distance", metric="precomputed").fit(graph, y)
    plain = KNeighborsRegressor(weights="distance").fit(X, y)
    assert_array_equal(model.predict(asked), plain.predict(new))
    assert_array_equal(model.kneighbors()[0], plain.kneighbors()[0])
    with pytest.raises(tercet.DataError, match="at least 7"):
        model.kneighbors(asked, 7)


def test_entries_that_a_graph_lacks_are_out_of_reach():
    graph = sparse.csr_array(([0.0, 2.0, 0.0, 1.0], [0, 2, 1, 1], [0, 2, 3, 4]), (3, 3))
    finder = NearestNeighbors(radius=np.inf, metric="precomputed").fit(graph)
    assert [rows.tolist() for rows in finder.radius_neighbors(graph)[1]] == [[0, 2], [1], [1]]
    for wrong, cause in (-graph, "Negative"), (graph.todok(), "distance of 0"):
        with pytest.raises(tercet.DataError, match=cause):
            finder.radius_neighbors(wrong)


def test_rows_with_gaps_are_compared_on_what_they_share():
    X, new = normal(300, 4), normal(40, 4, 1)
    for rows in X, new:
        rows[np.random.default_rng(0).random(rows.shape) < 0.3] = np.nan
    new[0] = np.nan
    wanted = np.nan_to_num(pairwise_distances(new, X, "nan_euclidean"), nan=np.inf)
    finder = NearestNeighbors(n_neighbors=300, metric="nan_euclidean").fit(X)
    assert_allclose(finder.kneighbors(new)[0], np.sort(wanted), atol=1e-7)
    model = KNeighborsRegressor(weights="distance", metric="nan_euclidean").fit(X, np.arange(300))
    assert np.isfinite(model.predict(new)).all()
    with pytest.raises(tercet.DataError, match="infinity"):
        finder.kneighbors([[np.inf, 0, 0, 0]])


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_each_query_may_have_its_own_radius(algorithm):
    X, new, radii = normal(3000, 3), normal(900, 3, 1), np.linspace(0, 0.6, 900)
    finder = NearestNeighbors(algorithm=algorithm).fit(X)
    found = finder.radius_neighbors(new, radii, return_distance=False)
    for rows, distances, radius in zip(found, cdist(new, X), radii, strict=True):
        assert_array_equal(rows, np.flatnonzero(distances <= radius))
    with pytest.raises(tercet.ParameterError, match="one for each query"):
        finder.radius_neighbors(new, radii[1:])


def test_a_function_gets_sparse_rows_as_they_are():
    X = normal(20, 5).clip(0)
    finder = NearestNeighbors(metric=lambda a, b: abs(a - b).toarray().sum())
    found = finder.fit(sparse.csr_array(X)).kneighbors(sparse.csr_array(X[:4]))[0]
    assert_allclose(found, np.sort(cdist(X[:4], X, "cityblock"))[:, :5])


def test_a_distance_object_of_scikit_learn_serves_as_the_metric():
    X, finder = normal(50, 3), NearestNeighbors(metric=DistanceMetric.get_metric("canberra"))
    assert_allclose(finder.fit(X).kneighbors(X)[0], np.sort(cdist(X, X, "canberra"))[:, :5])


def test_mahalanobis_takes_the_covariance_or_its_inverse():
    X = normal(50, 3) @ normal(3, 3, 1)
    finder = NearestNeighbors(metric="mahalanobis", metric_params={"V": np.cov(X.T)}).fit(X)
    assert_allclose(
        finder.kneighbors(X)[0],
        np.sort(cdist(X, X, "mahalanobis", VI=np.linalg.inv(np.cov(X.T))))[:, :5],
    )
