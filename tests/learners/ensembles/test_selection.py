import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import GroupKFold, ShuffleSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import tercet
from tercet import FeatureSelector, LinearRegression, RuleSetClassifier
from tercet.core.deadline import deadline
from tercet.optimizers import (
    BeamSearch,
    BranchAndBound,
    EvolutionStrategy,
    GeneticAlgorithm,
    GreedySearch,
)


def correlated(seed, n_rows=60, n_columns=9):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, n_columns)) @ generator.normal(size=(n_columns,) * 2)
    slopes = generator.normal(size=n_columns) * (generator.random(n_columns) < 0.6)
    return X, X @ slopes + 2 * generator.normal(size=n_rows)


def unexplained(X, Y, columns):
    design = np.c_[np.ones(len(X)), X[:, list(columns)]]
    residuals = Y - design @ np.linalg.lstsq(design, Y, rcond=1e-9)[0]
    return (residuals**2).sum() / ((Y - Y.mean(axis=0)) ** 2).sum()


def exact(size="auto", **limits):
    return FeatureSelector(n_features_to_select=size, optimizer=BranchAndBound(**limits))


@pytest.mark.parametrize("seed", range(6))
def test_branch_and_bound_equals_exhaustive_search(seed):
    X, y = correlated(seed)
    if seed % 2:
        X[:, 3], X[:, 5], X[:, 6] = X[:, 0] - 2 * X[:, 1], X[:, 2], 7.0
    criteria = []
    for size in range(1, 10):
        least = min(unexplained(X, y, c) for c in itertools.combinations(range(9), size))
        selector = exact(size).fit(X, y)
        assert selector.is_proved_
        assert selector.support_.sum() == size
        assert unexplained(X, y, selector.selected_) == pytest.approx(least)
        assert selector.score_ == selector.score_bound_ == pytest.approx(1 - least)
        criteria.append(60 * np.log(least) + size * np.log(9**2))
    assert exact().fit(X, y).n_features_to_select_ == 1 + np.argmin(criteria)


def test_exact_search_finds_what_forward_and_beam_search_miss():
    generator = np.random.default_rng(0)
    y, hidden = generator.normal(size=(2, 200))
    X = np.c_[y[:, None] + generator.normal(size=(200, 12)), 30 * hidden + y, 30 * hidden]
    assert FeatureSelector(n_features_to_select=2).fit(X, y).score_ < 0.8
    assert exact(2).fit(X, y).get_support(indices=True).tolist() == [12, 13]
    wide_beam = FeatureSelector(n_features_to_select=2, optimizer=BeamSearch(14)).fit(X, y)
    assert wide_beam.get_support(indices=True).tolist() == [12, 13]
    assert not wide_beam.is_proved_


def test_a_search_cut_short_gives_a_subset_and_a_sound_bound():
    X, y = correlated(0, 100, 20)
    best, short = exact(8).fit(X, y), exact(8, max_steps=3).fit(X, y)
    assert (short.stop_reason_, short.is_proved_) == ("iterations", False)
    assert short.score_ <= best.score_ + 1e-12 <= short.score_bound_
    for estimator, optimizer in (None, BranchAndBound()), (linear_model.Ridge(), GreedySearch()):
        with deadline(0):
            late = FeatureSelector(estimator, n_features_to_select=8, optimizer=optimizer).fit(X, y)
        assert (late.stop_reason_, late.support_.sum()) == ("deadline", 8)


@pytest.mark.parametrize(
    ("estimator", "scoring", "cv"),
    [
        (linear_model.LinearRegression(), None, 5),
        (
            LinearRegression(),
            "neg_mean_squared_error",
            ShuffleSplit(3, train_size=30, random_state=0),
        ),
        (linear_model.Ridge(30), "neg_mean_absolute_error", 3),
        (GaussianNB(), "neg_log_loss", 3),
    ],
)
def test_forward_selection_is_scikit_learns(estimator, scoring, cv):
    X, y = correlated(1, n_columns=7)
    y = y > 0 if isinstance(estimator, GaussianNB) else y
    settings = {"n_features_to_select": 3, "scoring": scoring, "cv": cv}
    ours = FeatureSelector(estimator, **settings).fit(X, y)
    assert_array_equal(
        ours.support_, SequentialFeatureSelector(estimator, **settings).fit(X, y).support_
    )
    scores = cross_val_score(estimator, ours.transform(X), y, scoring=scoring, cv=cv)
    assert ours.score_ == pytest.approx(scores.mean())


def test_moments_and_refits_agree_with_weights_groups_and_repeated_columns():
    X, y = correlated(2, n_columns=5)
    X, weights, groups = np.c_[X, X[:, 0]] + 1e4, np.arange(60) % 4, np.arange(60) // 6
    fused, general = (
        FeatureSelector(estimator, cv=GroupKFold(3))
        for estimator in (LinearRegression(), linear_model.Ridge(1e-6))
    )
    for size in (3, 6):
        for selector in fused, general:
            selector.set_params(n_features_to_select=size).fit(X, y, weights, groups)
        assert fused.score_ == pytest.approx(general.score_, abs=1e-5)


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_auto_finds_the_few_true_columns(estimator):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(80, 300 if estimator is None else 6))
    y = 3 * X[:, 4] - 2 * X[:, 1] + generator.normal(size=80)
    selected = FeatureSelector(estimator).fit(X, y).selected_.tolist()
    assert selected[:2] == [4, 1]
    assert len(selected) <= 4  # by luck, either criterion lets in a column or two


def test_shifts_scales_and_sparseness_change_no_choice():
    X, y = correlated(3)
    X = np.round(X * 64) / 64 * (X > 0)
    expected = exact(4).fit(X, y).support_
    for changed in X + 1e9, X * np.logspace(-8, 8, 9), X.astype(np.float32), sparse.csr_array(X):
        assert_array_equal(exact(4).fit(changed, y).support_, expected)


def test_text_labels_are_fitted_as_flags():
    X, y = correlated(4)
    labels = np.array(["b", "c", "a"])[np.searchsorted(np.quantile(y, [0.3, 0.6]), y)]
    flags = (labels[:, None] == ["a", "b", "c"]) * 1.0
    least = min(unexplained(X, flags, c) for c in itertools.combinations(range(9), 3))
    assert exact(3).fit(X, labels).score_ == pytest.approx(1 - least)


def test_frames_keep_their_names_text_and_gaps(tmp_path):
    generator = np.random.default_rng(0)
    X = pd.DataFrame(generator.normal(size=(300, 3)), columns=["a", "b", "c"])
    X["town"], X.loc[::7, "b"] = generator.choice(["Oslo", "Lima"], 300), np.nan
    y = (X["town"] == "Oslo") & (X["b"] > -1)
    pipeline = make_pipeline(FeatureSelector(RuleSetClassifier()), RuleSetClassifier()).fit(X, y)
    assert pipeline[0].get_feature_names_out().tolist() == ["b", "town"]
    assert pipeline.score(X[["town", "c", "b", "a"]], y) == 1
    tercet.save(pipeline[0], tmp_path / "selector.tercet")
    assert tercet.load(tmp_path / "selector.tercet").transform(X).equals(X[["b", "town"]])
    with pytest.raises(tercet.DataError, match="'town' holds text"):
        FeatureSelector().fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": GaussianNB(), "optimizer": BranchAndBound()}, "no sound bound"),
        ({"optimizer": "forward"}, r"GreedySearch\(\) or BeamSearch\(\) or BranchAndBound"),
        ({"n_features_to_select": 10}, r"in \[1, 9\]"),
        ({"n_features_to_select": "best"}, "auto"),
        ({"scoring": "r2"}, "needs an estimator"),
        ({"estimator": linear_model.Ridge(), "scoring": "r3"}, "r3"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(tercet.ParameterError, match=message):
        FeatureSelector(**settings).fit(*correlated(0))


@pytest.mark.parametrize("optimizer", [GeneticAlgorithm(), EvolutionStrategy()], ids=type)
@pytest.mark.parametrize("size", ["auto", 4])
def test_evolution_finds_the_best_subsets_that_forward_selection_misses(optimizer, size):
    n_missed = 0
    for seed in range(6):
        X, y = correlated(seed, n_columns=12)
        best, forward = exact(size).fit(X, y), FeatureSelector(n_features_to_select=size).fit(X, y)
        selector = FeatureSelector(n_features_to_select=size, optimizer=optimizer).fit(X, y)
        assert_array_equal(selector.support_, best.support_)
        assert selector.score_ == pytest.approx(best.score_)
        n_missed += not np.array_equal(forward.support_, best.support_)
    assert n_missed


def test_evolution_with_an_estimator():
    X, y = correlated(1, n_columns=5)
    y, subsets = y > 0, [c for k in range(1, 6) for c in itertools.combinations(range(5), k)]
    selector = FeatureSelector(GaussianNB(), optimizer=GeneticAlgorithm(), cv=2).fit(X, y)
    best = max(cross_val_score(GaussianNB(), X[:, c], y, cv=2).mean() for c in subsets)
    assert selector.score_ == pytest.approx(best)
