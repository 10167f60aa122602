"""The Hoeffding tree, against closed forms and the shared criteria."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import tercet
from tercet import HoeffdingTreeClassifier
from tercet.objectives import Gini, InformationGain
from tercet.representations.trees import TreeEnsemble


def mixed(n_rows, seed=0):
    """The class is a function of a number, a category and whether another number is missing."""
    generator = np.random.default_rng(seed)
    size, other = generator.uniform(size=(2, n_rows))
    colour = generator.choice(list("abcdef"), n_rows)
    other[generator.random(n_rows) < 0.2] = np.nan
    y = np.where(np.isnan(other), "gap", np.where(np.isin(colour, list("ace")), "odd", "even"))
    y[size > 0.8] = "large"
    return pl.DataFrame({"size": size, "colour": colour, "other": other}), y


@pytest.mark.parametrize("leaves", ["majority", "naive_bayes", "adaptive"])
@pytest.mark.parametrize("criterion", ["entropy", Gini()])
def test_it_learns_numbers_categories_and_gaps(leaves, criterion):
    tree = HoeffdingTreeClassifier(leaf_prediction=leaves, criterion=criterion).fit(*mixed(30_000))
    assert tree.score(*mixed(2000, seed=1)) > 0.98
    assert isinstance(tree.representation_, TreeEnsemble) == (leaves == "majority")


@pytest.mark.parametrize("leaves", ["majority", "naive_bayes", "adaptive"])
def test_the_loop_answers_as_the_fitted_tree_does(leaves):
    X, y = mixed(1500)
    settings = {"leaf_prediction": leaves, "grace_period": 50, "tau": 0.3}
    found = tercet.prequential(HoeffdingTreeClassifier(**settings), X, y)
    tree, start = HoeffdingTreeClassifier(**settings), 0
    for stop in range(1, 1500, 37):
        tree.partial_fit(X[start:stop], y[start:stop], classes=np.unique(y))
        assert_allclose(tree.predict_proba(X[stop])[0], found.probabilities[stop], atol=1e-12)
        start = stop
    assert tree.get_n_leaves() > 3


@pytest.mark.parametrize("as_input", [lambda X: X, pl.DataFrame.to_pandas, pl.DataFrame.to_numpy])
def test_batches_saving_and_pickling_change_nothing(as_input, tmp_path):
    X, y = mixed(6000)
    whole, tree = HoeffdingTreeClassifier().fit(as_input(X), y), HoeffdingTreeClassifier()
    for start, stop in ((0, 2), (2, 900), (900, 4001), (4001, 6000)):
        tree.partial_fit(as_input(X[start:stop]), y[start:stop], classes=np.unique(y))
        tercet.save(tree, tmp_path / "tree")
        tree = pickle.loads(pickle.dumps(tercet.load(tmp_path / "tree")))
    assert_array_equal(tree.predict_proba(as_input(X)), whole.predict_proba(as_input(X)))


def test_a_leaf_is_naive_bayes_with_shrunken_variances():
    generator = np.random.default_rng(0)
    y = generator.integers(0, 3, 500)
    X = generator.normal(size=(500, 70)) * (1 + y[:, None]) * 1e-6 + 1e-6 * y[:, None]
    tree = HoeffdingTreeClassifier(max_depth=0, leaf_prediction="naive_bayes").fit(X, y)
    rows = X[:20].copy()
    rows[:, ::3] = np.nan
    logs = []
    for own in (X[y == label] for label in range(3)):
        variances = (len(own) * own.var(axis=0) + 0.1 * X.var(axis=0)) / (len(own) + 0.1)
        densities = norm.logpdf(rows, own.mean(axis=0), np.sqrt(variances))
        logs.append(np.log(len(own)) + np.nansum(densities, axis=1))
    odds = np.exp(logs - np.max(logs, axis=0))
    assert_allclose(tree.predict_proba(rows), (odds / odds.sum(axis=0)).T, rtol=1e-8)


@pytest.mark.parametrize("criterion", [Gini(), InformationGain()])
@pytest.mark.parametrize("seed", range(3))
def test_a_set_of_categories_is_the_best_by_the_shared_criterion(criterion, seed):
    generator = np.random.default_rng(seed)
    codes = generator.integers(0, 7, 2000)
    y = generator.random(2000) < generator.random(7)[codes]
    tree = HoeffdingTreeClassifier(
        criterion=criterion, grace_period=2000, leaf_prediction="majority", categorical_features=[0]
    ).fit(codes[:, None], y)
    counts = pd.crosstab(codes, y).to_numpy(float)
    left = (np.arange(1, 127)[:, None] >> np.arange(7) & 1) @ counts
    leaves = tree.representation_.values * tree.representation_.cover[:, None]
    assert_allclose(criterion.gain(*leaves), criterion.gain(left, counts.sum(axis=0) - left).max())


def test_noise_grows_no_tree_and_memory_is_bounded():
    generator = np.random.default_rng(0)
    X = generator.uniform(size=(300_000, 4))
    assert HoeffdingTreeClassifier().fit(X, generator.random(len(X)) < 0.5).get_n_leaves() == 1
    y = X[:, 0] + X[:, 1] > X[:, 2] + X[:, 3]
    free, held = (HoeffdingTreeClassifier(max_size=size).fit(X, y) for size in (100, 0.02))
    assert held.get_n_leaves() < free.get_n_leaves()
    assert held.growth_.leaves.moments.nbytes + held.growth_.ranges.nbytes < 0.02 * 2**20
    assert held.score(X, y) > 0.85
    assert HoeffdingTreeClassifier(max_depth=2).fit(X, y).get_depth() == 2


def test_a_weight_of_zero_is_a_deleted_row():
    X, y = mixed(4000)
    X, kept = X.drop("colour"), np.arange(4000) % 3 > 0
    weighted = HoeffdingTreeClassifier().fit(X, y, kept * 1.0)
    deleted = HoeffdingTreeClassifier().fit(X.filter(kept), y[kept])
    assert_array_equal(weighted.predict_proba(X), deleted.predict_proba(X))


@pytest.mark.parametrize(
    "settings", [{"criterion": "log"}, {"delta": 0}, {"leaf_prediction": "nb"}, {"max_depth": -1}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(tercet.ParameterError, match=f"{min(settings)}|criteria"):
        HoeffdingTreeClassifier(**settings).fit(*mixed(50))
