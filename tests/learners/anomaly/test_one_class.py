import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from tercet import OneClassSVM, ParameterError


def cloud(n_rows=700, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, 4)) + 2


@pytest.mark.parametrize(
    "settings",
    [{}, {"nu": 0.03}, {"gamma": 2.0}, {"kernel": "linear"}, {"kernel": "poly", "degree": 2}],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_agrees_with_scikit_learn(settings, form):
    X, new = form(cloud()), form(cloud(50, seed=1))
    ours, theirs = (kind(tol=1e-7, **settings).fit(X) for kind in (OneClassSVM, svm.OneClassSVM))
    close = {"atol": 1e-5 * abs(theirs.offset_[0])}
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), **close)
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), **close)
    assert_allclose(ours.intercept_, theirs.intercept_, **close)
    assert len(set(ours.support_) ^ set(theirs.support_)) <= 2


def test_weights_agree_with_scikit_learn():
    X, weights = cloud(), np.random.default_rng(1).uniform(0.1, 3, 700)
    ours, theirs = (
        kind(gamma=0.2, nu=0.2, tol=1e-7).fit(X, sample_weight=weights)
        for kind in (OneClassSVM, svm.OneClassSVM)
    )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("nu", [0.01, 0.2, 0.9, 1.0])
def test_nu_lies_between_the_shares_of_outliers_and_of_support_vectors(nu):
    X = cloud(3000)
    model = OneClassSVM(nu=nu).fit(X)
    assert np.mean(model.predict(X) == -1) <= nu <= len(model.support_) / len(X)
    assert model.dual_coef_.sum() == pytest.approx(nu * len(X))


def test_a_kernel_may_be_a_function_or_precomputed():
    X = cloud(200)
    expected = OneClassSVM(gamma=0.25, tol=1e-8).fit(X).decision_function(X)
    for kernel, rows in (rbf_kernel, X), ("precomputed", rbf_kernel(X)):
        found = OneClassSVM(kernel=kernel, tol=1e-8).fit(rows).decision_function(rows)
        assert_allclose(found, expected, atol=1e-6)


def test_a_linear_model_has_coefficients():
    model = OneClassSVM(kernel="linear").fit(cloud())
    assert_allclose(model.coef_, model.dual_coef_ @ model.support_vectors_)


def test_faults_are_reported():
    with pytest.raises(ParameterError, match="nu"):
        OneClassSVM(nu=0).fit(cloud())
    with pytest.warns(ConvergenceWarning):
        OneClassSVM(max_iter=1).fit(cloud())
