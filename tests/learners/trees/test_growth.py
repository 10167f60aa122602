"""The kernels against scikit-learn's trees, and against the general path in NumPy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal

from tercet import DecisionTreeClassifier, DecisionTreeRegressor
from tercet.core.arrays import aligned_zeros
from tercet.core.kernel import kernel
from tercet.learners.trees.lane_sort import sort_lanes
from tercet.objectives import ErrorRate, GainRatio, Gini, InformationGain
from tercet.objectives.criteria import Criterion


def rows(n_rows, n_columns, seed=0, gaps=0.0):
    """Columns with 3 to `n_rows` distinct values, all of which float32 holds exactly."""
    generator = np.random.default_rng(seed)
    steps = np.resize([4096, 1, 64, 8, 1024], n_columns)
    X = np.round(generator.normal(size=(n_rows, n_columns)) * steps) / steps
    signal = X[:, 0] + np.sin(3 * X[:, -1]) + X[:, n_columns // 2] + generator.normal(size=n_rows)
    X[generator.random(X.shape) < gaps] = np.nan
    return X, signal, generator.uniform(0.2, 3, n_rows)


def classes(signal, count):
    return np.searchsorted(np.quantile(signal, np.arange(1, count) / count), signal)


def outputs(tree, X):
    return tree.predict_proba(X) if hasattr(tree, "classes_") else tree.predict(X)


@kernel
def sort(keys, count):
    sort_lanes(keys, count)


def test_the_network_sorts_any_length():
    for count in [*range(1, 70), 127, 128, 129, 513, 1100, 4099]:
        lists = np.random.default_rng(count).random((count, 8))
        keys = aligned_zeros(8 * (count + 9), np.float64)
        keys[: lists.size] = lists.ravel()
        sort(keys, count)
        assert_array_equal(keys[: lists.size].reshape(-1, 8), np.sort(lists, axis=0))


@pytest.mark.parametrize("shape", [(6000, 1), (5000, 3), (3000, 11), (400, 300)])
@pytest.mark.parametrize("weighting", ["none", "whole", "real"])
@pytest.mark.parametrize(
    ("criterion", "n_classes"),
    [("gini", 2), ("gini", 5), ("entropy", 3), ("squared_error", 0), ("poisson", 0)],
)
def test_trees_are_scikit_learns(shape, weighting, criterion, n_classes):
    X, y, weights = rows(*shape)
    weights = {"none": None, "whole": np.floor(weights), "real": weights}[weighting]
    y = classes(y, n_classes) if n_classes else np.exp(y / 3)
    name = "DecisionTreeClassifier" if n_classes else "DecisionTreeRegressor"
    options = {"criterion": criterion, "max_depth": 3, "min_samples_leaf": 30, "random_state": 0}
    ours = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**options)
    theirs = getattr(sklearn.tree, name)(**options).fit(X, y, weights)
    assert_allclose(outputs(ours.fit(X, y, weights), X), outputs(theirs, X), atol=1e-9)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    assert_allclose(np.sort(ours.tree_.impurity), np.sort(theirs.tree_.impurity), atol=1e-9)
    assert sorted(ours.tree_.n_node_samples) == sorted(theirs.tree_.n_node_samples)


@pytest.mark.parametrize(
    "limit",
    [
        {"min_samples_leaf": 0.02},
        {"min_samples_split": 90},
        {"min_weight_fraction_leaf": 0.01},
        {"max_leaf_nodes": 37},
        {"min_impurity_decrease": 0.004},
        {"ccp_alpha": 0.005},
        {"monotonic_cst": [1, 0, -1, 0, 0], "min_samples_leaf": 20},
    ],
    ids=str,
)
@pytest.mark.parametrize("gaps", [0.0, 0.1])
def test_limits_mean_what_they_do_in_scikit_learn(limit, gaps):
    X, y, weights = rows(1500, 5, gaps=0 if "monotonic_cst" in limit else gaps)
    ours = DecisionTreeRegressor(**limit).fit(X, y, weights)
    theirs = sklearn.tree.DecisionTreeRegressor(**limit).fit(X, y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_several_outputs(criterion):
    X, signal, weights = rows(2000, 4)
    options = {"criterion": criterion, "max_depth": 4, "min_impurity_decrease": 0.01}
    if criterion == "squared_error":
        Y, ours = np.c_[signal, X[:, 1] + signal], DecisionTreeRegressor(**options)
    else:
        Y = np.c_[classes(signal, 3), classes(X[:, 1] + signal, 2)]
        ours = DecisionTreeClassifier(**options)
    theirs = getattr(sklearn.tree, type(ours).__name__)(**options).fit(X, Y, weights)
    assert_allclose(ours.fit(X, Y, weights).predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)


@dataclass(frozen=True)
class Unknown(Criterion):
    """Hides a criterion from the kernels, so that the tree grows by `GreedySearch` in NumPy."""

    inner: Criterion

    def impurity(self, counts):
        return self.inner.impurity(counts)

    def gain(self, left, right):
        return self.inner.gain(left, right)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("criterion", [Gini(), InformationGain(), GainRatio(), "costs"], ids=str)
@pytest.mark.parametrize("limit", [{"max_depth": 3}, {"max_leaf_nodes": 5}], ids=str)
def test_the_kernels_grow_the_tree_of_the_general_path(criterion, n_classes, limit):
    X, signal, weights = rows(900, 4, seed=n_classes, gaps=0.05)
    levels = np.random.default_rng(1).integers(7, size=len(X))
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.array([*"abcdef", None])[levels])
    y = classes(signal + 2 * np.cos(2.0 * levels), n_classes)
    if criterion == "costs":
        criterion = ErrorRate(np.array([[0, 1, 2], [3, 0, 1], [2, 1, 0]])[:n_classes, :n_classes])
    fast, general = (
        DecisionTreeClassifier(objective=objective, min_samples_leaf=25, ccp_alpha=1e-9, **limit)
        for objective in (criterion, Unknown(criterion))
    )
    fast.fit(frame, y, weights), general.fit(frame, y, weights)
    assert fast.feature_importances_[-1] > 0
    assert_allclose(fast.predict_proba(frame), general.predict_proba(frame), atol=1e-12)
    assert fast.objective_value_ == pytest.approx(general.objective_value_)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_any_two_distinct_values_can_be_split(splitter):
    tiny, huge = 5e-324, np.finfo(float).max
    values = [-np.inf, -huge, -tiny, 0, tiny, 1, np.nextafter(1, 2), 1e9, 1e9 + 1e-6, huge, np.inf]
    X = np.array([*values, np.nan])[:, None]
    y = np.arange(len(X)) ** 2.0
    assert_array_equal(DecisionTreeRegressor(splitter=splitter).fit(X, y).predict(X), y)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-200), (0, 1e200)])
def test_the_size_of_targets_and_weights_does_not_matter(shift, scale):
    X, y, weights = rows(500, 3)
    y = np.round(y * 64) / 64
    expected = DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, y, weights)
    found = DecisionTreeRegressor(max_depth=4, random_state=0)
    found.fit(X, y * scale + shift, weights * scale)
    assert_allclose((found.predict(X) - shift) / scale, expected.predict(X), atol=1e-6)
    assert_allclose(found.feature_importances_, expected.feature_importances_)


@pytest.mark.parametrize("n_classes", [2, 6])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_a_full_tree_learns_every_row(n_classes, splitter):
    X, signal, _ = rows(70_000, 3)
    X[:, 2] = np.random.default_rng(1).permutation(len(X)) / 3  # ranks of three bytes
    y = classes(signal, n_classes)
    assert DecisionTreeClassifier(splitter=splitter, max_features=2).fit(X, y).score(X, y) == 1


def test_a_split_that_gains_nothing_is_still_made():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert DecisionTreeClassifier().fit(X, y).score(X, y) == 1
