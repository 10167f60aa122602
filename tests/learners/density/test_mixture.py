import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

import tercet
from tercet import BayesClassifier, DataError, GaussianMixture, KernelDensity, ParameterError

TYPES = ["full", "tied", "diag", "spherical"]
ATTRIBUTES = "weights_ means_ covariances_ precisions_ precisions_cholesky_ n_iter_"


def blobs(n_rows=900, width=5):
    generator = np.random.default_rng(0)
    labels, noise = generator.integers(3, size=n_rows), generator.normal(size=(n_rows, width))
    shapes = np.eye(width) + generator.normal(size=(3, width, width)) / width
    centers = generator.normal(size=(3, width)) * 4 / width**0.5
    return centers[labels] + np.einsum("nij,nj->ni", shapes[labels], noise)


def assert_same(ours, theirs):
    for name in ATTRIBUTES.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("shape", [(900, 1), (901, 5), (1500, 16), (30_000, 19)], ids=str)
def test_a_seed_gives_scikit_learns_mixture(kind, shape):
    X, settings = blobs(*shape), {"covariance_type": kind, "random_state": 0}
    ours, theirs = (of(3, **settings).fit(X) for of in (GaussianMixture, mixture.GaussianMixture))
    assert_same(ours, theirs)
    assert_allclose(ours.lower_bounds_, theirs.lower_bounds_)
    for method in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        assert_allclose(getattr(ours, method)(X[:333]), getattr(theirs, method)(X[:333]), atol=1e-9)


@pytest.mark.parametrize("start", ["k-means++", "random", "random_from_data"])
def test_other_starts_reach_the_same_optimum(start):
    X, settings = blobs(), {"tol": 1e-8, "max_iter": 500, "random_state": 4}
    ours = GaussianMixture(3, init_params=start, n_init=3, **settings).fit(X)
    assert ours.score(X) == pytest.approx(mixture.GaussianMixture(3, **settings).fit(X).score(X))


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("parts", ["weights means precisions", "means", "precisions"])
def test_given_starts(kind, parts):
    X = blobs()
    donor = mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(X[:100])
    settings = {f"{part}_init": getattr(donor, f"{part}_") for part in parts.split()}
    settings |= {"covariance_type": kind, "random_state": 1}
    assert_same(
        GaussianMixture(3, **settings).fit(X), mixture.GaussianMixture(3, **settings).fit(X)
    )


def test_warm_steps_add_up_to_one_fit():
    X, stepped = blobs(), GaussianMixture(3, max_iter=1, warm_start=True, random_state=0)
    whole = GaussianMixture(3, random_state=0).fit(X)
    for _ in range(whole.n_iter_ - 1):
        with pytest.warns(ConvergenceWarning):
            stepped.fit(X)
    assert stepped.fit(X).converged_
    assert_allclose(stepped.means_, whole.means_)


@pytest.mark.parametrize("kind", TYPES)
def test_clusters_far_from_each_other_and_from_zero_keep_their_digits(kind):
    near = np.round(blobs(400, 3) * 1024) / 1024
    X = np.vstack([near + 1e9, near - 1e9])
    alone = GaussianMixture(covariance_type=kind).fit(near)
    both = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    assert_allclose(both.score_samples(X[:400]), alone.score_samples(near) - np.log(2), atol=1e-5)


@pytest.mark.parametrize("kind", TYPES)
def test_samples_refit_to_the_same_mixture(kind):
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(blobs())
    rows, labels = model.sample(30_000)
    assert_allclose(np.bincount(labels) / len(rows), model.weights_, atol=0.01)
    first = GaussianMixture(covariance_type=kind).fit(rows[labels == 0])
    assert_allclose(first.means_[0], model.means_[0], atol=0.06)
    expected = model.covariances_ if kind == "tied" else model.covariances_[:1]
    assert_allclose(first.covariances_, expected, atol=0.1)


def test_collinear_columns_of_any_size_fit_and_no_spread_at_all_is_named():
    X = blobs()[:, [0, 0, 1]] * 1e8
    assert np.isfinite(GaussianMixture(2, random_state=0).fit(X).score(X))
    with pytest.raises(DataError, match="reg_covar"):
        GaussianMixture(reg_covar=0).fit(np.ones((5, 2)))


@pytest.mark.parametrize(
    "settings",
    [
        {"covariance_type": "diagonal"},
        {"weights_init": [0.5]},
        {"precisions_init": -np.eye(5)[None]},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ParameterError, match=next(iter(settings))):
        GaussianMixture(**settings).fit(blobs())


@pytest.mark.parametrize(
    "density", [GaussianMixture(4, random_state=0), KernelDensity(bandwidth="cv")]
)
def test_as_the_density_of_a_class(density, tmp_path):
    X = np.random.default_rng(0).uniform(-1, 1, (1200, 2))
    y, weights = X[:, 0] * X[:, 1] > 0, np.arange(900) % 3
    model = BayesClassifier(density).fit(X[:900], y[:900], weights)
    assert model.score(X[900:], y[900:]) > 0.9
    tercet.save(model, tmp_path / "model")
    assert_array_equal(tercet.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
    rows, labels = model.sample(500, random_state=0)
    assert np.mean((rows[:, 0] * rows[:, 1] > 0) == labels) > 0.8
