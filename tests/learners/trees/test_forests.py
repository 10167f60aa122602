import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification, make_friedman1

import tercet
from tercet import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from tercet.core.deadline import deadline
from tercet.learners.ensembles.sampling import RowSampler

X, Y = make_classification(1600, 10, n_informative=5, n_classes=3, flip_y=0.1, random_state=0)


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_forests_are_like_scikit_learns(family, task):
    rows, y = (X, Y) if task == "Classifier" else make_friedman1(1600, 6, noise=1, random_state=0)
    ours, theirs = (
        getattr(home, family + task)(60, bootstrap=True, oob_score=True, random_state=0).fit(
            rows[:800], y[:800]
        )
        for home in (tercet, sklearn.ensemble)
    )
    assert ours.score(rows[800:], y[800:]) == pytest.approx(
        theirs.score(rows[800:], y[800:]), abs=0.025
    )
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.03)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.025)
    sizes = [np.mean([tree.get_n_leaves() for tree in each.estimators_]) for each in (ours, theirs)]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.03)


def test_a_forest_is_the_mean_of_its_trees_and_no_probability_passes_one():
    forest = RandomForestClassifier(random_state=0).fit(X[:300], Y[:300])
    trees, probabilities = forest.estimators_, forest.predict_proba(X)
    assert_allclose(np.mean([tree.predict_proba(X) for tree in trees], axis=0), probabilities)
    assert_array_equal(forest.apply(X)[:, 7], trees[7].apply(X))
    assert forest.fit(X[:, :1], X[:, 0] > 0).predict_proba(X[:, :1]).max() == 1


def test_out_of_bag_rows_know_nothing_of_their_own_targets():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"x": X[:, 0], "id": generator.integers(900, size=len(X)).astype(str)})
    forest = RandomForestClassifier(40, oob_score=True, random_state=0)
    assert forest.fit(frame, generator.integers(2, size=len(X))).oob_score_ < 0.54
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        forest.set_params(n_estimators=2).fit(X, Y)
    assert np.isnan(forest.oob_decision_function_).any()


@pytest.mark.parametrize("size", [32, 4000])
def test_rows_are_drawn_in_proportion_to_their_weights(size):
    weights = np.array([0, 1, 0, 5, 2, 0.0])
    counts = sum(RowSampler.of(weights, size, True).counts(seed) for seed in range(400))
    assert_allclose(counts / (400 * size), weights / 8, rtol=0.06)


def test_a_warm_start_gives_the_forest_of_one_fit():
    forest = RandomForestRegressor(3, warm_start=True, random_state=0).fit(X, Y)
    whole = RandomForestRegressor(7, random_state=0).fit(X, Y)
    assert_allclose(forest.set_params(n_estimators=7).fit(X, Y).predict(X), whole.predict(X))
    with pytest.raises(tercet.ParameterError, match="same columns"):
        forest.set_params(n_estimators=9).fit(X[:, :4], Y)
    assert_allclose(forest.predict(X), whole.predict(X))


def test_a_deadline_keeps_a_sound_forest():
    with deadline(0):
        forest = RandomForestClassifier().fit(X, Y)
    assert len(forest.estimators_) == 1
    assert_allclose(forest.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    "kind", [RandomForestRegressor, ExtraTreesRegressor, RandomForestClassifier]
)
def test_monotone_constraints_hold_everywhere(kind):
    forest = kind(10, monotonic_cst={0: 1, 1: -1}, random_state=0).fit(X, Y > 0)
    for column, sign in ((0, 1), (1, -1)):
        raised = X + np.eye(10)[column]
        assert (sign * (forest._scores(raised) - forest._scores(X))[:, -1]).min() >= -1e-12


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample"])
def test_class_weights_even_out_the_classes(class_weight):
    forest = RandomForestClassifier(class_weight=class_weight, random_state=0)
    forest.fit(np.zeros((400, 1)), np.arange(400) < 40)
    assert_allclose(forest.predict_proba([[0]]), 0.5, atol=0.02)
