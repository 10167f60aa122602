import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import decomposition

from tercet import PCA, DataError, ParameterError

ATTRIBUTES = (
    "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_ "
    "noise_variance_ n_components_"
)


def rows(n_rows=400, width=12, rank=4):
    generator = np.random.default_rng(0)
    signal = generator.normal(size=(n_rows, rank)) @ generator.normal(size=(rank, width))
    return signal + 0.3 * generator.normal(size=(n_rows, width)) + 2


def assert_same(ours, theirs):
    for name in ATTRIBUTES.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8, err_msg=name)


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack"])
@pytest.mark.parametrize("shape", [(400, 12), (30, 90), (300, 100), (20_000, 17)], ids=str)
@pytest.mark.parametrize("whiten", [False, True])
def test_each_solver_agrees_with_scikit_learns(solver, shape, whiten):
    X, settings = rows(*shape), {"svd_solver": solver, "whiten": whiten, "random_state": 0}
    ours, theirs = PCA(6, **settings).fit(X), decomposition.PCA(6, **settings).fit(X)
    if solver == "covariance_eigh" and shape[0] < shape[1]:  # theirs averages in null directions
        theirs.noise_variance_ *= (shape[1] - 6) / (shape[0] - 6)
    assert_same(ours, theirs)
    assert_allclose(coordinates := ours.transform(X), theirs.transform(X), atol=1e-7)
    assert_allclose(*(of.inverse_transform(coordinates) for of in (ours, theirs)), atol=1e-8)


@pytest.mark.parametrize("shape", [(400, 12), (30, 90), (300, 100), (20_000, 17)], ids=str)
def test_a_random_range_finds_the_signal_and_reports_its_own_variances(shape):
    X, settings = rows(*shape), {"svd_solver": "randomized", "random_state": 0}
    ours, theirs = PCA(6, **settings).fit(X), decomposition.PCA(6, **settings).fit(X)
    assert_allclose(ours.components_[:4], PCA(4).fit(X).components_, atol=1e-9)
    assert_allclose(np.cov(ours.transform(X).T), np.diag(ours.explained_variance_), atol=1e-9)
    assert ours.explained_variance_.sum() > 0.9999 * theirs.explained_variance_.sum()


def test_all_components_of_wide_rows():
    X = rows(30, 90)
    ours, theirs = PCA().fit(X), decomposition.PCA().fit(X)
    assert_allclose(ours.components_[:-1], theirs.components_[:-1], atol=1e-9)
    assert_allclose(ours.explained_variance_, theirs.explained_variance_, atol=1e-10)
    assert_allclose(ours.components_ @ ours.components_.T, np.eye(30), atol=1e-10)


def test_no_components_are_a_sphere():
    X = rows()
    model, sphere = PCA(0).fit(X), stats.multivariate_normal(X.mean(0), X.var(0, ddof=1).mean())
    assert_allclose(model.score_samples(X), sphere.logpdf(X))
    assert_allclose(model.inverse_transform(model.transform(X[:2])), [X.mean(axis=0)] * 2)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_float32_stays_float32(form):
    X, model = form(rows().astype(np.float32)), PCA(3)
    found = model.fit_transform(X), model.transform(X), model.components_, model.mean_
    assert {part.dtype.name for part in found} == {"float32"}


@pytest.mark.parametrize("choice", [None, 0.5, 0.99, "mle"])
@pytest.mark.parametrize("rank", [1, 4, 9])
def test_the_number_of_components_is_chosen_as_in_scikit_learn(choice, rank):
    X = rows(rank=rank)
    assert_same(PCA(choice).fit(X), decomposition.PCA(choice).fit(X))


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh", "randomized", "full"])
@pytest.mark.parametrize(("shape", "count"), [((200, 9), 3), ((200, 9), None), ((15, 40), 3)])
def test_sparse_rows_give_the_dense_result(solver, shape, count):
    X, settings = np.maximum(rows(*shape) - 3, 0), {"svd_solver": solver, "random_state": 0}
    weights = np.arange(len(X)) % 4
    ours = PCA(count, **settings).fit(sparse.csc_array(X), sample_weight=weights)
    assert_same(ours, PCA(count, **settings).fit(X, sample_weight=weights))
    assert_allclose(ours.transform(sparse.csr_array(X)), ours.transform(X), atol=1e-10)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("count", [4, 12])
def test_the_probabilistic_model(whiten, count):
    X = rows()
    ours = PCA(count, whiten=whiten).fit(X)
    covariance = decomposition.PCA(count).fit(X).get_covariance()
    assert_allclose(ours.get_covariance(), covariance)
    assert_allclose(ours.get_precision(), np.linalg.inv(covariance))
    assert_allclose(
        ours.score_samples(X), stats.multivariate_normal(X.mean(0), covariance).logpdf(X)
    )


def test_a_huge_column_does_not_drown_the_others():
    X = rows(width=5)
    rest = (
        X[:, 1:]
        - np.c_[np.ones(len(X)), X[:, 0]]
        @ np.linalg.lstsq(np.c_[np.ones(len(X)), X[:, 0]], X[:, 1:])[0]
    )
    found = PCA().fit(np.c_[X[:, 1:], X[:, 0] * 1e9 + 1e12]).explained_variance_
    assert_allclose(found[1:], np.linalg.eigvalsh(np.cov(rest.T))[::-1], rtol=1e-6)


@pytest.mark.parametrize("shape", [(10, 30), (50, 6)])
def test_all_components_restore_rows_of_low_rank(shape):
    X = rows(*shape)[:, np.arange(shape[1]) % 3]
    model = PCA(whiten=True).fit(X)
    assert_allclose(model.components_ @ model.components_.T, np.eye(min(shape)), atol=1e-10)
    assert_allclose(model.inverse_transform(model.transform(X)), X)


def test_shares_as_weights_are_no_weights():
    X = rows()
    assert_same(PCA().fit(X, sample_weight=np.full(len(X), 1 / len(X))), PCA().fit(X))


@pytest.mark.parametrize("count", [-1, 13, 1.5, "most"])
def test_impossible_counts_are_refused(count):
    with pytest.raises(ParameterError, match="n_components"):
        PCA(count).fit(rows())


@pytest.mark.parametrize(("n_rows", "count"), [(1, 3), (101, 11), (101, 50)])
def test_each_route_of_transform_is_the_product_and_refuses_gaps(n_rows, count):
    model, X = PCA(count).fit(rows(width=61)), np.asfortranarray(rows(n_rows, 61))
    assert_allclose(model.transform(X), (X - model.mean_) @ model.components_.T, atol=1e-12)
    for value, words in (np.nan, "NaN"), (np.inf, "infinity"):
        X[-1, -1] = value
        with pytest.raises(DataError, match=words):
            model.transform(X)
