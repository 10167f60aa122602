"""`tree_`, against scikit-learn's own and in the hands of its readers."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.inspection import partial_dependence

import tercet

GENERATOR = np.random.default_rng(0)
X = np.round(GENERATOR.normal(size=(600, 4)) * 64) / 4
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] / 16 + 8 * GENERATOR.normal(size=600)
LABELS = np.digitize(SIGNAL, [-8, 8])


@pytest.mark.parametrize(
    ("task", "y", "options"),
    [
        ("Classifier", LABELS, {}),
        ("Classifier", np.c_[LABELS, X[:, 3] > 0], {}),
        ("Regressor", SIGNAL, {"monotonic_cst": [1, 0, 0, 0]}),
        ("Regressor", np.c_[SIGNAL, X[:, 3]], {}),
    ],
)
def test_nodes_and_exports_are_scikit_learns(task, y, options):
    ours, theirs = (
        getattr(home, f"DecisionTree{task}")(max_depth=3, min_samples_leaf=30, **options).fit(X, y)
        for home in (tercet, sklearn.tree)
    )
    for name in ("children_left", "children_right", "feature", "threshold", "impurity", "value"):
        assert_allclose(getattr(ours.tree_, name), getattr(theirs.tree_, name), atol=1e-9)
    assert_array_equal(ours.tree_.n_node_samples, theirs.tree_.n_node_samples)
    assert_array_equal(ours.apply(X), theirs.apply(X))
    assert_allclose(*(each.tree_.compute_feature_importances(False) for each in (ours, theirs)))
    if y.ndim == 1:
        assert (
            len({sklearn.tree.export_graphviz(each, proportion=True) for each in (ours, theirs)})
            == 1
        )
        assert sklearn.tree.export_text(ours) == sklearn.tree.export_text(theirs)


@pytest.mark.parametrize("kind", [tercet.RandomForestRegressor, tercet.ExtraTreesRegressor])
def test_a_forests_tree_is_the_fit_to_its_sample(kind, tmp_path):
    forest = kind(2, max_depth=4, bootstrap=True, max_samples=1.5, warm_start=True, random_state=0)
    forest.fit(X, SIGNAL).set_params(n_estimators=4).fit(X, SIGNAL)
    tercet.save(forest, tmp_path / "forest.tercet")
    forest = tercet.load(tmp_path / "forest.tercet")
    assert len(forest) == 4
    for tree, rows in zip(forest, forest.estimators_samples_, strict=True):
        again = clone(tree).fit(X[rows], SIGNAL[rows])
        assert (len(rows), len(set(rows))) == (900, tree.tree_.n_node_samples[0])
        assert_allclose(tree.tree_.value, again.tree_.value)
        assert_allclose(tree.tree_.impurity, again.tree_.impurity, atol=1e-9)
    assert_allclose(
        forest.feature_importances_, np.mean([t.feature_importances_ for t in forest], 0)
    )


def test_partial_dependence_is_scikit_learns_and_reads_categories():
    ours, theirs = (
        partial_dependence(
            home.DecisionTreeRegressor(max_depth=3, min_samples_leaf=30).fit(X, SIGNAL), X, [0, 1]
        )
        for home in (tercet, sklearn.tree)
    )
    assert_allclose(ours.average, theirs.average)
    frame = pd.DataFrame({"x": X[:, 0], "letter": np.resize(list("abc"), 600)})
    tree = tercet.DecisionTreeRegressor().fit(frame, frame["letter"].map({"a": 1, "b": 7, "c": 2}))
    found = partial_dependence(tree, frame, ["letter"], categorical_features=["letter"])
    assert_allclose(found.average, [[1, 7, 2]])
    assert np.isnan(tree.tree_.threshold[0])  # so that no reader takes a set for a number


def test_an_isolation_forests_trees_give_its_scores():
    forest = tercet.IsolationForest(n_estimators=5, max_samples=64, max_features=2, random_state=0)
    forest.fit(X)
    parts = list(zip(forest, forest.estimators_features_, forest.estimators_samples_, strict=True))
    lengths = np.mean([tree.predict(X[:, columns]) for tree, columns, _ in parts], axis=0)
    expected = 2 * (np.log(63) + np.euler_gamma - 63 / 64)
    assert_allclose(forest.score_samples(X), -(2 ** (-lengths / expected)))
    for tree, columns, rows in parts:
        passed = tree.decision_path(X[rows][:, columns]).toarray().sum(axis=0)
        assert_array_equal(passed, tree.tree_.n_node_samples)
