"""A sparse matrix gives the trees of the dense one."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import tercet
from tercet.learners.trees import training


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr(training, "_FEW_CELLS", 0)
    monkeypatch.setattr(training, "_CELLS_FOR_AN_ENTRY", 0)


def table(seed, n_rows=300, n_columns=20):
    """Columns of both signs, from nearly empty to full, with few values and with many."""
    generator = np.random.default_rng(seed)
    X = np.round(generator.normal(size=(n_rows, n_columns)) * np.resize([1, 3, 99], n_columns))
    X *= generator.random(X.shape) < np.resize([0.3, 1, 0.03, 0], n_columns)
    weights = [None, generator.integers(3, size=n_rows), generator.random(n_rows)][seed % 3]
    return X, X[:, 0] + X[:, 1] + X[:, 8] / 30 + generator.normal(size=n_rows), weights


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize(
    "limits",
    [{}, {"min_samples_leaf": 4, "max_features": "sqrt"}, {"ccp_alpha": "cv"}],
    ids=str,
)
def test_a_tree_is_that_of_the_dense_matrix(never_dense, splitter, limits):
    for seed in range(3):
        X, signal, weights = table(seed)
        for task, y, more in [
            ("Classifier", signal > 0, {"monotonic_cst": {0: 1}}),
            ("Classifier", np.digitize(signal, [-3, 0, 3]), {"criterion": "entropy"}),
            ("Regressor", signal, {}),
            ("Regressor", np.c_[signal, X[:, 4]], {}),
        ]:
            options = {"splitter": splitter, "random_state": seed, **limits, **more}
            dense, sparse = (
                getattr(tercet, f"DecisionTree{task}")(**options).fit(rows, y, weights)
                for rows in (X, scipy.sparse.coo_array(X))
            )
            assert_array_equal(sparse.tree_.feature, dense.tree_.feature)
            assert_array_equal(sparse.tree_.threshold, dense.tree_.threshold)
            assert_allclose(sparse.tree_.value, dense.tree_.value)
            assert_array_equal(sparse.apply(scipy.sparse.csc_array(X)), dense.apply(X))


def test_a_forest_is_that_of_the_dense_matrix(never_dense):
    X, y, _ = table(0)
    dense, sparse = (
        tercet.RandomForestRegressor(30, oob_score=True, random_state=0).fit(rows, y)
        for rows in (X, scipy.sparse.csr_matrix(X))
    )
    assert_allclose(sparse.oob_prediction_, dense.oob_prediction_)
    assert_allclose(sparse.predict(scipy.sparse.csr_matrix(X)), dense.predict(X))


def wide():
    X = scipy.sparse.random_array((3000, 100_000), density=1e-4, format="csr", rng=0)
    y = np.arange(3000) % 2
    return scipy.sparse.hstack([X, scipy.sparse.csr_array(y[:, None] * 1.0)], format="csr"), y


def test_a_wide_matrix_is_never_made_dense():
    X, y = wide()
    tree = tercet.DecisionTreeClassifier().fit(X, y)
    tracemalloc.start()
    assert tree.fit(X, y).score(X, y) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # of 2.4 GB
    with pytest.raises(tercet.DataError, match=r"needs dense rows.*2\.2 GiB"):
        tercet.DecisionTreeRegressor(criterion="absolute_error").fit(X, y)


def test_an_isolation_forest_finds_the_full_rows_of_a_wide_matrix():
    ordinary = scipy.sparse.random_array((2000, 3000), density=0.003, rng=0)
    full = scipy.sparse.random_array((10, 3000), density=0.3, rng=1)
    X = scipy.sparse.vstack([ordinary, full], format="csr")
    scores = tercet.IsolationForest(n_estimators=30, random_state=0).fit(X).score_samples(X)
    assert scores[2000:].max() < scores[:2000].min()
