import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import tercet
from tercet import PCA, GaussianMixture, KMeans, MiniBatchKMeans, ParameterError
from tercet.cluster.shards import OnWorkers
from tercet.core.tracked import Tracked
from tercet.learners.base import Estimator
from tercet.learners.blocks import learn_blocks
from tercet.learners.clustering import seeding
from tests.cluster.test_shards import kill_a_worker

SIZES = (700, 3, 0, 297, 500)


def blobs(n_rows=1500, width=6, count=4):
    """Rows in the order of their clusters, so that no shard is like the whole."""
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(count, width)) * 2
    X = centers[np.arange(n_rows) * count // n_rows] + generator.normal(size=(n_rows, width))
    return np.round(X * 2**20) / 2**20


def uneven(X):
    return da.from_array(X, chunks=(SIZES, *X.shape[1:]))


def weights():
    found = np.random.default_rng(1).integers(4, size=1500) / 2
    found[700:1000] = 0  # two whole shards
    return found


def assert_same(there, here, names, atol=1e-9):
    for name in names.split():
        assert_allclose(getattr(there, name), getattr(here, name), 1e-9, atol, err_msg=name)


@pytest.mark.parametrize(
    ("settings", "offset"),
    [({}, 0), ({}, 1e9), ({"init": "random", "n_init": 2}, 0)],
    ids=["plain", "offset", "random"],
)
def test_kmeans_finds_the_same_clusters_on_workers(client, settings, offset):
    X, (here, there) = blobs() + offset, (KMeans(4, random_state=3, **settings) for _ in "ab")
    here.fit(X, sample_weight=weights())
    there.fit(uneven(X), sample_weight=weights())
    assert_allclose(there.cluster_centers_ - offset, here.cluster_centers_ - offset, atol=1e-6)
    assert_same(there, here, "inertia_ n_iter_")
    assert isinstance(there.labels_, da.Array)
    assert_array_equal(there.labels_.compute(), here.labels_)


def test_an_empty_cluster_takes_the_farthest_row_of_any_shard(client):
    X = blobs()
    init = np.vstack([X[[0, 500, 1400]], np.full((2, 6), 100)])
    here, there = (KMeans(5, init=init, tol=1e-2).fit(rows) for rows in (X, uneven(X)))
    assert_same(there, here, "cluster_centers_ inertia_ n_iter_")


def test_results_for_rows_are_lazy_and_a_model_is_kept_without_them(client, tmp_path):
    frame = pd.DataFrame(blobs(), columns=list("abcdef"))
    parts = dd.from_pandas(frame, npartitions=3)
    here, there = (KMeans(4, random_state=0).fit(rows) for rows in (frame, parts))
    assert_allclose(there.transform(parts[list("fedcba")]).compute(), here.transform(frame))
    assert there.score(parts) == pytest.approx(here.score(frame))
    tercet.save(there, tmp_path / "model")
    for kept in tercet.load(tmp_path / "model"), pickle.loads(pickle.dumps(there)):
        assert not hasattr(kept, "labels_")
        assert_array_equal(kept.predict(frame), here.labels_)


def test_lost_labels_and_bounds_are_made_again(client):
    def count(shard, seen):
        seen.append(shard)
        return sum(seen)

    tracked = Tracked(OnWorkers(client, range(8)).derive(abs), lambda _: [])
    assert [tracked.sum(count) for _ in range(2)] == [28, 56]
    kill_a_worker(client)
    assert tracked.sum(count) == 84


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_mixture_is_the_same_on_workers(client, kind):
    X, settings = blobs() + 1e9, {"covariance_type": kind, "random_state": 0}
    here, there = (GaussianMixture(3, **settings) for _ in "ab")
    here.fit(X, sample_weight=weights())
    there.fit(uneven(X), sample_weight=uneven(weights()))
    assert_same(there, here, "weights_ means_ covariances_ lower_bound_ n_iter_", 1e-6)
    assert there.bic(uneven(X), weights()) == pytest.approx(here.bic(X, weights()))
    for method in "predict", "predict_proba", "score_samples":
        assert_allclose(getattr(there, method)(uneven(X)).compute(), getattr(there, method)(X))


@pytest.mark.parametrize("solver", ["auto", "full", "randomized", "arpack"])
def test_components_are_the_same_on_workers(client, solver):
    X, settings = blobs() + 1e9, {"svd_solver": solver, "whiten": True, "random_state": 0}
    here, there = PCA(3, **settings), PCA(3, **settings)
    coordinates = there.fit_transform(uneven(X), sample_weight=weights())
    assert_allclose(coordinates.compute(), here.fit_transform(X, None, weights()), atol=1e-6)
    assert_same(there, here, "components_ explained_variance_ noise_variance_ mean_ n_samples_")
    if solver == "auto":
        restored = here.inverse_transform(here.transform(X))
        assert_allclose(there.inverse_transform(coordinates).compute(), restored, rtol=1e-14)
        assert there.score(uneven(X)) == pytest.approx(here.score(X))


# The rest use no client. The shards are then in this process, and the code is the same.


@pytest.mark.parametrize("start", ["k-means++", "random", "random_from_data"])
def test_every_start_of_a_mixture_is_keyed_by_row(start):
    X, settings = blobs(), {"init_params": start, "covariance_type": "tied", "random_state": 0}
    here, there = (GaussianMixture(3, **settings).fit(rows) for rows in (X, uneven(X)))
    assert_same(there, here, "weights_ means_ covariances_ n_iter_")


def test_seeds_from_a_sample_are_keyed_by_row(monkeypatch):
    monkeypatch.setattr(seeding, "MOST_SEEDED_ROWS", 0)
    X = blobs(40_000)
    here, there = (KMeans(7, random_state=0).fit(rows) for rows in (X, da.from_array(X, 7000)))
    assert_same(there, here, "cluster_centers_ inertia_ n_iter_")


@pytest.mark.parametrize(
    ("model", "name"), [(KMeans(4, random_state=0), "cluster_centers_"), (PCA(2), "components_")]
)
def test_sparse_shards_and_ready_blocks(model, name):
    X = np.maximum(blobs(), 0)
    expected = getattr(model.fit(X), name)
    model.fit(uneven(X).map_blocks(sparse.csr_array))
    assert_allclose(getattr(model, name), expected, atol=1e-9)
    model.fit(learn_blocks(Estimator(), uneven(X), None, None))
    assert_allclose(getattr(model, name), expected, atol=1e-9)


def test_a_huge_column_and_wide_shards_keep_their_components():
    X = blobs() * [1, 1, 1e9, 1, 1, 1]
    assert_same(PCA().fit(uneven(X)), PCA().fit(X), "explained_variance_")
    X = blobs(30, 90)
    assert_same(PCA(5).fit(da.from_array(X, (7, 90))), PCA(5).fit(X), "components_ noise_variance_")


@pytest.mark.parametrize("kind", [KMeans, PCA])
def test_float32_shards_give_float32(kind):
    X = uneven(blobs().astype(np.float32))
    lazy = kind(2).fit(X).transform(X)
    assert lazy.dtype == lazy.compute().dtype == np.float32


def test_what_would_gather_the_rows_is_refused():
    with pytest.raises(ParameterError, match="A function as init"):
        KMeans(2, init=lambda X, count, random_state: X[:count]).fit(uneven(blobs()))
    with pytest.raises(ParameterError, match="randomized"):
        PCA().fit(da.ones((10, 5000), chunks=(5, 5000)))
    with pytest.raises(ParameterError, match="Use KMeans"):
        MiniBatchKMeans().fit(uneven(blobs()))
