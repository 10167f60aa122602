import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

import tercet
from tercet import DataError, KMeans, MiniBatchKMeans, ParameterError
from tercet.core.deadline import deadline
from tercet.core.pool import threads
from tercet.learners.clustering import seeding
from tercet.representations.centers import Centers


def blobs(n_rows=1500, width=7, count=6, spread=1.5, seed=0):
    generator = np.random.default_rng(seed)
    centers = generator.normal(size=(count, width)) * spread
    return centers[generator.integers(count, size=n_rows)] + generator.normal(size=(n_rows, width))


def assert_same(ours, theirs):
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)


@pytest.mark.parametrize(("width", "count"), [(1, 3), (2, 1), (3, 40), (8, 6), (21, 13), (130, 7)])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_seed_gives_scikit_learns_clusters(width, count, init):
    X, settings = blobs(width=width), {"init": init, "n_init": 2, "random_state": 1}
    ours, theirs = KMeans(count, **settings).fit(X), cluster.KMeans(count, **settings).fit(X)
    assert_same(ours, theirs)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.transform(X[:70]), cdist(X[:70], ours.cluster_centers_))
    assert ours.score(X[:99]) == pytest.approx(theirs.score(X[:99]))


def test_many_shards_with_weights_agree_on_any_threads():
    X, weights = blobs(60_000, 12), np.random.default_rng(0).exponential(size=60_000)
    settings = {"init": X[:30], "tol": 0, "max_iter": 25}
    with pytest.warns(ConvergenceWarning):
        one, many = (KMeans(30, n_jobs=n, **settings).fit(X, None, weights) for n in (1, 3))
    assert_same(one, cluster.KMeans(30, **settings).fit(X, None, weights))
    assert_array_equal(one.cluster_centers_, many.cluster_centers_)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_sparse_rows_give_the_dense_clusters(kind, offset):
    X = np.maximum(np.round(blobs(width=11) * 2**20) / 2**20, 0)
    dense = kind(9, random_state=0).fit(X)
    X[:, 0] += offset
    found = kind(9, random_state=0).fit(sparse.csr_array(X))
    assert_array_equal(found.labels_, dense.labels_)
    assert found.inertia_ == pytest.approx(dense.inertia_, rel=1e-6)
    assert_allclose(found.transform(sparse.coo_array(X)), cdist(X, found.cluster_centers_))


@pytest.mark.parametrize("scale", [1e-100, 1e-20, 1, 1e18, 1e100])
def test_scale_changes_nothing(scale):
    X = blobs()
    expected = KMeans(5, random_state=0).fit_predict(X)
    assert_array_equal(KMeans(5, random_state=0).fit_predict(X * scale), expected)


def test_fine_clusters_far_apart_are_all_found():
    truth = np.arange(600) % 6
    X = np.c_[truth // 3 * 1e9 + truth % 3 * 20, truth * 0] + blobs(600, 2, spread=0)
    found = KMeans(6, random_state=0, tol=0).fit_predict(X)
    assert tercet.metrics.adjusted_rand_score(truth, found) == 1


def test_near_ties_are_settled_in_float64():
    generator = np.random.default_rng(0)
    points = generator.normal(size=(9, 20))
    X = (points[3] + points[7]) / 2 + generator.normal(size=(500, 20)) * 1e-9
    assert_array_equal(Centers(points).nearest(X), cdist(X, points).argmin(axis=1))
    assert Centers(np.array([[2.0], [0.0], [0.0]])).nearest(np.array([[1.0], [0]])).tolist() == [
        0,
        1,
    ]


def test_an_outlier_that_leaves_a_cluster_leaves_no_rounding_behind():
    X = np.vstack([blobs(300, 2), [[1e15, 0]]])
    model = KMeans(3, init=[[0, 0], [1, 1], [-1e3, 0]], tol=0).fit(X)
    means = [X[model.labels_ == label].mean(axis=0) for label in range(3)]
    assert_allclose(model.cluster_centers_, means, atol=1e-12)


def test_an_empty_cluster_takes_the_farthest_row():
    X = blobs()
    init = np.vstack([X[:4], np.full(7, 100)])
    assert_same(KMeans(5, init=init).fit(X), cluster.KMeans(5, init=init).fit(X))


def test_too_few_distinct_rows_are_reported():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)"):
        model = KMeans(5, random_state=0).fit(blobs(3).repeat(40, axis=0))
    assert model.inertia_ < 1e-20


def test_a_deadline_ends_the_fit_with_consistent_labels():
    X = blobs()
    with deadline(0), threads(1):
        model = KMeans(20, n_init=50, random_state=0).fit(X)
    assert model.n_iter_ == 1
    assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"n_clusters": 30}, DataError, "at least 30 rows"),
        ({"init": "kmeans++"}, ParameterError, "Did you mean"),
        ({"init": np.zeros((2, 7))}, ParameterError, "shape"),
        ({"n_init": 0}, ParameterError, "n_init"),
    ],
)
def test_bad_settings_are_named(settings, error, words):
    with pytest.raises(error, match=words):
        KMeans(**settings).fit(blobs(20))


def test_distances_that_overflow_are_refused():
    with pytest.raises(DataError, match="too large"), np.errstate(all="ignore"):
        KMeans(2, random_state=0).fit(blobs() * 1e200)


@pytest.mark.parametrize(
    "settings",
    [{}, {"batch_size": 100, "n_init": 3}, {"tol": 1e-3}, {"reassignment_ratio": 0.5}],
    ids=str,
)
def test_batches_follow_scikit_learn(settings):
    X, settings = blobs(5000), {"random_state": 2, **settings}
    ours, theirs = MiniBatchKMeans(**settings).fit(X), cluster.MiniBatchKMeans(**settings).fit(X)
    assert_same(ours, theirs)
    assert (ours.n_steps_, ours.n_iter_) == (theirs.n_steps_, theirs.n_iter_)


def test_partial_fit_goes_on_after_saving(tmp_path):
    ours, theirs = MiniBatchKMeans(random_state=0), cluster.MiniBatchKMeans(random_state=0)
    weights = np.random.default_rng(0).exponential(size=300)
    for batch in np.split(blobs(), 5):
        tercet.save(ours.partial_fit(batch, sample_weight=weights), tmp_path / "model")
        ours = tercet.load(tmp_path / "model")
        assert_same(ours, theirs.partial_fit(batch, sample_weight=weights))
    assert ours.partial_fit(batch[:1]).n_steps_ == 6


@pytest.mark.parametrize("shape", [(8, 3), (20, 7)])
def test_partial_fit_refuses_centres_of_another_shape(shape):
    model = MiniBatchKMeans(random_state=0).partial_fit(blobs())
    model.cluster_centers_ = np.zeros(shape)
    with pytest.raises(ValueError, match=r"columns|features|counts_"):
        model.partial_fit(blobs())


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_rows_without_weight_draw_no_centre(kind):
    X, weights = blobs(6000), np.arange(6000) % 2
    X[weights == 0] += 1000
    assert kind(random_state=0).fit(X, sample_weight=weights).cluster_centers_.max() < 10


def test_seeds_from_a_sample_miss_no_small_far_cluster(monkeypatch):
    monkeypatch.setattr(seeding, "MOST_SEEDED_ROWS", 0)
    X = blobs(100_000, 3, count=2, spread=10)
    X[[5, 50_000, 99_999]] = 5000 * np.eye(3)
    assert sorted(np.bincount(KMeans(5, random_state=0).fit_predict(X)))[:3] == [1, 1, 1]


def test_random_starts_repeat_no_row_while_others_have_weight():
    weights = np.r_[1e9, 1, 0, 1e-9, np.zeros(16)]
    model = KMeans(3, init="random", n_init=1, max_iter=1, random_state=0)
    model.fit(X := blobs(20), sample_weight=weights)
    assert_allclose(np.sort(model.cluster_centers_, axis=0), np.sort(X[[0, 1, 3]], axis=0))


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32_stays_float32(kind, form):
    model = kind(3, random_state=0).fit(X := form(blobs().astype(np.float32)))
    assert model.transform(X).dtype == model.cluster_centers_.dtype == np.float32


def test_settings_that_are_passed_over_are_reported():
    with pytest.warns(RuntimeWarning, match="one start"):
        KMeans(2, init=blobs(2), n_init=5).fit(blobs())
    with pytest.warns(RuntimeWarning, match="init_size=3"):
        MiniBatchKMeans(init_size=3).fit(blobs())


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
def test_a_row_at_no_finite_distance_gets_no_cluster(n_rows, value):
    model, X = KMeans(3, random_state=0).fit(blobs()), blobs(n_rows)
    X[-1, -1] = value
    with pytest.raises(DataError, match="NaN or infinity"):
        model.predict(X)
