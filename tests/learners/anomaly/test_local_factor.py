import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.utils.estimator_checks import check_outliers_fit_predict

from tercet import LocalOutlierFactor


def cloud(n_rows=300, seed=0):
    return np.random.default_rng(seed).standard_t(4, size=(n_rows, 3))


@pytest.mark.parametrize(
    "settings",
    [{}, {"n_neighbors": 3}, {"p": 1}, {"metric": "cosine"}, {"contamination": 0.1}],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_agrees_with_scikit_learn(settings, form):
    X, new = form(cloud()), form(cloud(50, seed=1))
    ours, theirs = LocalOutlierFactor(**settings), neighbors.LocalOutlierFactor(**settings)
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-6)
    assert_array_equal(ours.kneighbors()[1], theirs.kneighbors()[1])
    ours.novelty = theirs.novelty = True
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-6)
    assert_array_equal(ours.predict(new), theirs.predict(new))


def test_a_few_copies_count_as_they_do_in_scikit_learn():
    X = cloud(100).repeat(3, axis=0)
    theirs = neighbors.LocalOutlierFactor().fit(X).negative_outlier_factor_
    assert_allclose(LocalOutlierFactor().fit(X).negative_outlier_factor_, theirs, rtol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_many_copies_make_no_outliers_of_their_neighbors(metric):
    X = np.random.default_rng(0).normal(size=(500, 2))
    X = np.r_[X, X[:4].repeat(200, axis=0), [[7, 7], [-8, 5]]]
    model = LocalOutlierFactor(metric=metric).fit(cdist(X, X) if metric == "precomputed" else X)
    factors = -model.negative_outlier_factor_
    assert set(factors.argsort()[-2:]) == {len(X) - 2, len(X) - 1}
    assert_allclose(factors[500:-2], 1)
    assert np.mean(factors[:500] > 1.5) < 0.06


def test_one_row_stands_out_from_rows_that_are_all_alike():
    X = np.r_[np.ones((99, 2)), [[1, 2]]]
    assert LocalOutlierFactor().fit_predict(X).tolist() == [1] * 99 + [-1]
    assert LocalOutlierFactor(novelty=True).fit(X[:99]).predict(X[98:]).tolist() == [1, -1]


def test_tiny_units_change_nothing():
    small, plain = (LocalOutlierFactor().fit(cloud() * unit) for unit in (1e-12, 1))
    assert_allclose(small.negative_outlier_factor_, plain.negative_outlier_factor_)


def test_novelty_chooses_the_methods():
    assert not hasattr(LocalOutlierFactor(), "predict")
    assert not hasattr(LocalOutlierFactor(), "score_samples")
    assert not hasattr(LocalOutlierFactor(novelty=True), "fit_predict")
    check_outliers_fit_predict("LocalOutlierFactor", LocalOutlierFactor())


def test_few_rows_have_fewer_neighbors():
    with pytest.warns(UserWarning, match="4 are used"):
        assert LocalOutlierFactor().fit(cloud(5)).n_neighbors_ == 4


def test_the_search_that_wins_a_trial_finds_the_same_rows():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(20_000, 2)) @ generator.normal(size=(2, 12))
    tried, scanned = (LocalOutlierFactor(algorithm=name).fit(X) for name in ("auto", "brute"))
    assert_array_equal(tried.negative_outlier_factor_, scanned.negative_outlier_factor_)


def test_a_sparse_graph_gives_the_same_factors():
    X = cloud()
    graph = neighbors.KNeighborsTransformer(n_neighbors=20).fit_transform(X)
    found = LocalOutlierFactor(metric="precomputed").fit(graph).negative_outlier_factor_
    assert_allclose(found, LocalOutlierFactor().fit(X).negative_outlier_factor_)


def test_copies_in_a_sparse_graph_make_no_outliers():
    X = np.r_[np.zeros((30, 3)), cloud()]
    graph = neighbors.KNeighborsTransformer(n_neighbors=20).fit_transform(X)
    factors = LocalOutlierFactor(metric="precomputed").fit(graph).negative_outlier_factor_
    assert factors[np.linalg.norm(X, axis=1) < 1].min() > -1.5


def test_a_row_that_shares_no_value_with_others_is_refused():
    with pytest.raises(ValueError, match="Row 10 has under 3"):
        LocalOutlierFactor(3, metric="nan_euclidean").fit(np.r_[cloud(10), [[np.nan] * 3]])
