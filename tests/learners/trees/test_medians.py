import itertools

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose

from tercet import DecisionTreeRegressor, ExtraTreesRegressor


def tree(**options):
    return DecisionTreeRegressor(criterion="absolute_error", random_state=0, **options)


def rows(seed, n_rows=150):
    generator = np.random.default_rng(seed)
    X = np.round(generator.normal(size=(n_rows, 10)) * np.resize([1, 8, 512], 10))
    return (
        X,
        X[:, 0] + X[:, 1] / 8 + generator.standard_cauchy(n_rows),
        generator.lognormal(size=n_rows),
    )


def least_loss(y, weights):
    return min((np.abs(y - middle) @ weights for middle in y), default=0.0)


@pytest.mark.parametrize("seed", range(3))
def test_a_stump_is_the_best_of_all_cuts_and_sides_for_gaps(seed):
    X, y, weights = rows(seed, 60)
    X[::7, :2] = np.nan
    sides = (
        (column <= cut) | (np.isnan(column) & gaps_left)
        for column in X.T
        for cut, gaps_left in itertools.product(np.unique(column), (False, True))
    )
    best = min(sum(least_loss(y[own], weights[own]) for own in (left, ~left)) for left in sides)
    stump = tree(max_depth=1).fit(X, y, weights)
    assert np.abs(stump.predict(X) - y) @ weights == pytest.approx(best)
    assert stump.objective_value_ == pytest.approx(best / weights.sum())


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_trees_are_scikit_learns(n_outputs):
    X, y, weights = rows(0, 400)
    y = np.c_[y, y * X[:, 3]] if n_outputs == 2 else y
    options = {"max_depth": 3, "min_samples_leaf": 20}
    theirs = sklearn.tree.DecisionTreeRegressor(criterion="absolute_error", **options)
    ours, theirs = (each.fit(X, y, weights).tree_ for each in (tree(**options), theirs))
    assert_allclose(ours.value, theirs.value)
    assert_allclose(ours.impurity, theirs.impurity)


def test_a_set_of_levels_is_split_off():
    letters = np.resize(list("abcdefg"), 210)
    y = 9 * np.isin(letters, list("adg")) + np.random.default_rng(0).normal(size=210)
    frame = pd.DataFrame({"letter": letters, "other": np.arange(210.0)})
    found = tree(max_depth=1).fit(frame, y).predict(frame)
    assert_allclose(found, np.where(y > 4.5, np.median(y[y > 4.5]), np.median(y[y < 4.5])))


def test_random_cuts_give_medians_and_keep_constraints():
    X, y, _ = rows(1, 500)
    one = tree(splitter="random", max_depth=4).fit(X, y)
    leaves = one.apply(X)
    assert_allclose(one.predict(X), pd.Series(y).groupby(leaves).transform("median"))
    forest = ExtraTreesRegressor(
        10, criterion="absolute_error", monotonic_cst={0: 1}, min_samples_leaf=5, random_state=0
    ).fit(X, y)
    rises = forest.predict(X + np.eye(10)[0]) - forest.predict(X)
    assert rises.min() >= -1e-12
    assert rises.mean() > 0.2
