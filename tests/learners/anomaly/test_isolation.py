import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

from tercet import DataError, IsolationForest, ParameterError
from tercet.core.deadline import deadline
from tercet.representations.contributions import contributions
from tercet.representations.tree_nodes import Nodes


def cloud(n_rows=400, n_columns=4, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_samples": 0.1}, {"max_features": 2}],
    ids=str,
)
def test_scores_tend_to_scikit_learns(settings):
    X = cloud() ** 3
    ours = IsolationForest(n_estimators=4000, random_state=0, **settings).fit(X)
    theirs = ensemble.IsolationForest(n_estimators=400, random_state=0, **settings).fit(X)
    gaps = ours.score_samples(X) - theirs.score_samples(X)
    assert ours.max_samples_ == theirs.max_samples_
    assert abs(gaps.mean()) < 0.004
    assert np.abs(gaps).max() < 0.035


def test_a_bootstrap_repeats_rows_and_scores_much_the_same():
    X = cloud(5000)
    drawn, plain = (
        IsolationForest(n_estimators=1000, bootstrap=flag, random_state=0) for flag in (True, False)
    )
    assert_allclose(drawn.fit(X).score_samples(X), plain.fit(X).score_samples(X), atol=0.03)
    assert drawn.fit(X[:2]).representation_.trees.n_splits.mean() == pytest.approx(0.5, abs=0.05)


def test_three_rows_have_the_depths_that_the_gaps_between_them_imply():
    X = np.array([[0.0], [1.0], [4.0]])
    scores = IsolationForest(n_estimators=1000, random_state=0).fit(X).score_samples(X)
    expected = 2 * (np.log(2) + np.euler_gamma - 2 / 3)
    assert_allclose(scores, -(2 ** -(np.array([1.75, 2, 1.25]) / expected)), atol=1e-3)


def test_each_leaf_holds_the_rows_that_reach_it():
    X = cloud(200).round(1)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    trees = IsolationForest(n_estimators=20, random_state=0).fit(X).representation_.trees
    for index, leaves in enumerate(trees.leaves(X).T):
        tree = trees.between(index, index + 1)
        assert_array_equal(np.bincount(leaves), tree.cover)
        assert Nodes.of(tree).max_depth <= 8


def test_a_gap_is_not_unusual_and_hides_no_other_value():
    X = cloud(2000)
    model = IsolationForest(random_state=0).fit(X)
    gapped = X.copy()
    gapped[:, 0] = np.nan
    assert abs(model.score_samples(gapped).mean() - model.score_samples(X).mean()) < 0.02
    assert model.predict([[np.nan, 5, -5, 5], [np.nan, 0, 0, 0]]).tolist() == [-1, 1]


def test_constant_columns_and_infinite_values_do_no_harm():
    X = np.c_[np.ones((300, 50)), cloud(300, 1)]
    X[:3, -1] = np.inf, -np.inf, 1e308
    scores = IsolationForest(random_state=0).fit(X).score_samples(X)
    assert scores[:3].max() < np.quantile(scores, 0.05)
    assert_array_equal(IsolationForest().fit_predict(np.ones((50, 3))), 1)


def test_contamination_is_the_share_called_outliers():
    X = cloud(1000)
    assert (IsolationForest(contamination=0.03).fit_predict(X) == -1).sum() == 30


def test_rows_are_drawn_by_weight():
    X = np.r_[cloud(500), cloud(500, seed=1) + 9, cloud(500, seed=2) - 9]
    model = IsolationForest(random_state=0).fit(X, sample_weight=np.repeat([0.7, 0.02, 0], 500))
    heavy, light, absent = model.score_samples(X).reshape(3, -1).mean(axis=1)
    assert heavy > light + 0.1
    assert heavy > absent + 0.1
    assert model.representation_.trees.threshold.min() > -5


def test_a_warm_start_keeps_its_trees():
    X = cloud()
    model = IsolationForest(n_estimators=10, warm_start=True, random_state=0).fit(X)
    before = model.representation_.trees
    after = model.set_params(n_estimators=40).fit(X).representation_.trees
    assert after.n_trees == 40
    assert_allclose(4 * (after.first(10).scores(X) - 1), before.scores(X) - 1, atol=1e-12)
    with pytest.raises(ParameterError, match="at least the 40 trees"):
        model.set_params(n_estimators=5).fit(X)


def test_a_deadline_leaves_a_smaller_forest():
    with deadline(0):
        model = IsolationForest(n_estimators=5000).fit(cloud())
    assert 0 < model.representation_.trees.n_trees < 5000
    assert model.predict([[0] * 4, [5] * 4]).tolist() == [1, -1]


def test_contributions_name_the_unusual_column():
    trees = IsolationForest(random_state=0).fit(cloud()).representation_.trees
    values, _ = contributions(trees, 6 * np.eye(4), None)
    assert values[:, :, 0].argmin(axis=1).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "settings",
    [{"n_estimators": 0}, {"max_samples": 1.5}, {"max_features": 0}, {"contamination": 0.7}],
    ids=str,
)
def test_bad_parameters_are_named(settings):
    with pytest.raises(ParameterError, match=next(iter(settings))):
        IsolationForest(**settings).fit(cloud())


def test_one_row_is_refused():
    with pytest.raises(DataError, match="at least 2 rows"):
        IsolationForest().fit([[1.0]])


@pytest.mark.parametrize(("name", "least"), [("cardio", 0.91), ("satimage-2", 0.99)])
def test_real_anomalies_are_found(real_data, name, least):
    X, y = (np.load(real_data / "anomalies" / f"{name}.npz")[part] for part in "Xy")
    models = [IsolationForest(random_state=seed).fit(X) for seed in range(5)]
    assert np.mean([roc_auc_score(y, -model.score_samples(X)) for model in models]) > least
