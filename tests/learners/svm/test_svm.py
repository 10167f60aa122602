from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import laplacian_kernel, pairwise_kernels, rbf_kernel
from sklearn.model_selection import cross_val_score

import tercet
from tercet import SVC, SVR
from tercet.core.deadline import deadline

KERNELS = [
    {"kernel": "rbf"},
    {"kernel": "linear"},
    {"kernel": "poly", "coef0": 1.0},
    {"kernel": "sigmoid", "gamma": 0.002, "coef0": -0.5},
]
by_kernel = pytest.mark.parametrize("settings", KERNELS, ids=lambda each: each["kernel"])


def classes(n_classes=2, n_rows=900, n_features=7):
    return make_classification(
        n_rows, n_features, n_informative=5, n_redundant=0, n_classes=n_classes, random_state=0
    )


@by_kernel
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("shape", ["ovr", "ovo"])
def test_classifier_agrees_with_scikit_learn(settings, n_classes, shape):
    X, y = classes(n_classes)
    settings = {**settings, "tol": 1e-7, "decision_function_shape": shape, "class_weight": {1: 2}}
    ours, theirs = SVC(**settings).fit(X, y), svm.SVC(**settings).fit(X, y)
    assert_allclose(ours.decision_function(X + 0.1), theirs.decision_function(X + 0.1), atol=2e-3)
    assert_array_equal(ours.predict(X + 0.1), theirs.predict(X + 0.1))
    for name in ("support_", "n_support_", "support_vectors_", "class_weight_"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name))
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-3)
    if settings["kernel"] == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
        # Few features leave the dual nearly flat, so only what it sums to is compared.
        assert_allclose(ours.linear_expansion_.scores(X), ours._margins.scores(X), atol=1e-3)
    else:
        assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=0.02)


@by_kernel
@pytest.mark.parametrize("epsilon", [0, 0.5])
def test_weighted_regressor_agrees_with_scikit_learn(settings, epsilon):
    X, y = make_friedman1(900, 6, noise=1, random_state=0)
    weights = np.random.default_rng(0).uniform(0.1, 3, len(y))
    settings = {"gamma": 0.5, **settings, "tol": 1e-7, "epsilon": epsilon}
    ours, theirs = (kind(**settings).fit(X, y, weights) for kind in (SVR, svm.SVR))
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1), atol=2e-3)
    assert_array_equal(ours.support_, theirs.support_)


@pytest.mark.parametrize(
    ("n_features", "settings"),
    [
        (7, {}),
        (7, {"C": 3000}),
        (7, {"gamma": 30}),
        (7, {"shrinking": False}),
        (7, {"kernel": "poly", "C": 10}),
        (150, {}),
        (150, {"cache_size": 13}),
        (450, {"kernel": "linear", "C": 0.01}),
    ],
    ids=str,
)
def test_optimality_conditions_hold_in_float64(n_features, settings):
    X, y = classes(2, 3000, n_features)
    model = SVC(**settings).fit(X, y)
    similarities = pairwise_kernels(
        X, X[model.support_], model.kernel, filter_params=True, gamma=model.gamma_, coef0=0
    )
    scores = similarities @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(X), scores, atol=1e-7)
    sizes, margins = np.zeros(len(y)), (2 * y - 1) * scores
    sizes[model.support_] = model.dual_coef_[0] * (2 * y - 1)[model.support_]
    assert 0 <= sizes.min() <= sizes.max() <= model.C
    assert abs(model.dual_coef_.sum()) < 1e-8 * model.C
    assert margins[sizes < model.C].min() > 1 - 2 * model.tol
    assert margins[sizes > 0].max() < 1 + 2 * model.tol


@by_kernel
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sparse_rows_give_the_dense_model(settings, n_classes, tmp_path):
    X, y = classes(n_classes, 700, 30)
    X[np.abs(X) < 1] = 0
    dense = SVC(**settings, tol=1e-8).fit(X, y)
    tercet.save(
        SVC(**settings, tol=1e-8, cache_size=0.1).fit(sparse.csr_array(X), y), tmp_path / "m"
    )
    expected = dense.decision_function(X + 0.01)
    for model in dense, tercet.load(tmp_path / "m"):
        for rows in X + 0.01, sparse.csc_matrix(X + 0.01):
            assert_allclose(model.decision_function(rows), expected, atol=1e-4)


def test_precomputed_and_callable_kernels():
    X, y = classes(3)
    gram = laplacian_kernel(X)
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(gram, y).decision_function(gram[:50])
    given = SVC(kernel="precomputed", tol=1e-7).fit(gram, y)
    assert_allclose(given.decision_function(gram[:50]), expected, atol=1e-4)
    own = SVC(kernel=laplacian_kernel, tol=1e-7).fit(X, y)
    assert_allclose(own.decision_function(X[:50]), expected, atol=1e-4)
    by_matrix = cross_val_score(SVC(kernel="precomputed"), rbf_kernel(X), y)
    assert_allclose(by_matrix, cross_val_score(SVC(gamma="auto"), X, y), atol=0.01)
    with pytest.raises(tercet.DataError, match="square"):
        given.fit(X, y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 5])
def test_probabilities_are_as_good_as_scikit_learns(n_classes):
    X, y = classes(n_classes, 2000)
    ours, theirs = (
        kind(probability=True, random_state=0).fit(X[:1000], y[:1000]) for kind in (SVC, svm.SVC)
    )
    probabilities = ours.predict_proba(X[1000:])
    assert log_loss(y[1000:], probabilities) < 1.03 * log_loss(
        y[1000:], theirs.predict_proba(X[1000:])
    )
    assert_array_equal(ours.predict(X[1000:]), probabilities.argmax(axis=1))
    assert not hasattr(SVC(), "predict_proba")


def test_the_representation_scores_each_class():
    X, y = classes(4)
    model = SVC().fit(X, y)
    scores = model.representation_.scores(X)
    has_winner = scores.max(axis=1) > 0
    assert has_winner.mean() > 0.9
    assert_array_equal(scores.argmax(axis=1)[has_winner], model.predict(X)[has_winner])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_class_of_no_weight_is_never_predicted(kernel):
    X, y = classes(4)
    model = SVC(kernel=kernel, probability=True).fit(X, y, sample_weight=y > 1)
    assert set(model.predict(X)) == {2, 3}


def test_a_target_within_the_tube_needs_no_vectors():
    X, _ = classes()
    model = SVR(epsilon=10).fit(X, np.linspace(4, 6, len(X)))
    assert model.n_support_.tolist() == [0]
    assert_allclose(model.predict(X), 5)


def test_an_early_stop_keeps_a_usable_model():
    X, y = classes(2, 4000)
    with pytest.warns(ConvergenceWarning, match="ran out of iterations"):
        assert SVC(max_iter=50).fit(X, y).n_iter_.tolist() == [50]
    with deadline(0):
        model = SVC().fit(X, y)
    assert model.fit_status_ == 1
    assert model.score(X, y) > 0.6


def test_real_rows_as_they_come(real_data):
    table = np.loadtxt(real_data / "tabular" / "spambase.csv", delimiter=",")
    X, y = table[::2, :-1], table[::2, -1]
    ours, theirs = (kind(C=10).fit(X, y).decision_function(X) for kind in (SVC, svm.SVC))
    assert_allclose(ours, theirs, atol=0.01)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_stored_kernel_matrix_is_the_same_on_any_threads(layout):
    X, y = classes(2, 2500, 150)
    X[np.abs(X) < 1.5] = 0
    one, three = (SVC(n_jobs=n_jobs).fit(layout(X), y) for n_jobs in (1, 3))
    assert_array_equal(one.representation_.coefficients, three.representation_.coefficients)


def test_indices_from_a_file_are_checked():
    expansion = SVC().fit(*classes()).representation_
    for fault in {"bounds": expansion.bounds + 1}, {"outputs": expansion.outputs + 1}:
        with pytest.raises(ValueError, match="out of range"):
            replace(expansion, **fault)


def test_bad_input_is_named():
    X, y = classes()
    with pytest.raises(tercet.ParameterError, match="Did you mean 'rbf'"):
        SVC(kernel="RBF").fit(X, y)
    with pytest.raises(tercet.ParameterError, match="gamma"):
        SVR(gamma="wide").fit(X, y)
    with pytest.raises(tercet.DataError, match="overflows"):
        SVC(kernel="poly", gamma=1, degree=200).fit(X * 100, y)


def test_coefficients_are_sparse_after_a_sparse_fit_and_never_writable():
    X, y = classes(3, 200)
    dense, thin = (SVC(kernel="linear").fit(rows, y) for rows in (X, sparse.csr_array(X)))
    assert_allclose(thin.coef_.toarray(), dense.coef_, atol=0.01)
    assert thin.dual_coef_.toarray().shape == (2, len(thin.support_))
    with pytest.raises(ValueError, match="read-only"):
        dense.coef_[0, 0] = 0


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_infinite_cost_is_a_hard_margin(kernel):
    X = np.random.default_rng(0).normal(size=(200, 3))
    signs = np.sign(X[:, 0] + X[:, 1])
    margins = signs * SVC(C=np.inf, kernel=kernel).fit(X, signs).decision_function(X)
    assert margins.min() == pytest.approx(1, abs=2e-3)


def test_a_kernel_function_may_compare_any_objects():
    def shared_letters(first, second):
        return [[len(set(one) & set(other)) for other in second] for one in first]

    words, y = ["abc", "cab", "bad", "xyz", "yew", "wax"], [0, 0, 0, 1, 1, 1]
    new = ["dab", "zyx"]
    given = SVC(kernel="precomputed").fit(shared_letters(words, words), y)
    found = SVC(kernel=shared_letters).fit(words, y).decision_function(new)
    assert_array_equal(found, given.decision_function(shared_letters(new, words)))
