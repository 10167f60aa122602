"""The booster against a naive twin, scikit-learn, and problems whose answer is known."""

import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from tercet import BoostedTreesClassifier, BoostedTreesRegressor, DataError, ParameterError, metrics
from tercet.core.deadline import deadline
from tercet.core.pool import threads
from tercet.learners.boosting import fixed_point, plan
from tercet.objectives import AbsoluteError, Hinge, Huber, LogLoss, Poisson, Quantile


def problem(n_rows, seed=0, n_columns=4):
    generator = np.random.default_rng(seed)
    X = np.round(generator.normal(size=(n_rows, n_columns)) * 8) / 8
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * generator.normal(size=n_rows)


def naive_tree(X, gradient, hessian, n_leaves, least_rows, l2):
    """Try every threshold and both sides for gaps, best leaf first. Return each row's step."""

    def merit(rows):
        return gradient[rows].sum() ** 2 / (hessian[rows].sum() + l2)

    def best_split(rows):
        found = (0.0, None, None)
        for column in X.T:
            for threshold in np.unique(column[rows & ~np.isnan(column)]):
                for goes_left in (column <= threshold, ~(column > threshold)):
                    left, right = rows & goes_left, rows & ~goes_left
                    gain = merit(left) + merit(right) - merit(rows)
                    if min(left.sum(), right.sum()) >= least_rows and gain > found[0]:
                        found = gain, left, right
        return found

    leaves = [np.ones(len(X), bool)]
    while len(leaves) < n_leaves:
        splits = list(map(best_split, leaves))
        at = int(np.argmax([split[0] for split in splits]))
        leaves[at : at + 1] = splits[at][1:]
    return sum(rows * -gradient[rows].sum() / (hessian[rows].sum() + l2) for rows in leaves)


@pytest.mark.parametrize("kind", [BoostedTreesRegressor, BoostedTreesClassifier])
def test_the_trees_are_those_of_brute_force(kind):
    X, y = problem(400)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    is_binary = kind is BoostedTreesClassifier
    y = 1.0 * (y > 0) if is_binary else y
    scores = np.full(len(y), np.log(y.mean() / (1 - y.mean())) if is_binary else y.mean())
    for _ in range(3):
        fitted = 1 / (1 + np.exp(-scores)) if is_binary else scores
        hessian = fitted * (1 - fitted) if is_binary else np.ones(len(y))
        scores += 0.5 * naive_tree(X, fitted - y, hessian, 6, 15, 2.0)
    model = kind(
        3, learning_rate=0.5, max_leaf_nodes=6, min_samples_leaf=15, l2_regularization=2.0
    ).fit(X, y)
    assert_allclose(model.representation_.scores(X)[:, 0], scores, atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_held_out_loss_is_scikit_learns(n_classes):
    X, y = problem(8000)
    y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    rivals = (
        BoostedTreesClassifier(100),
        HistGradientBoostingClassifier(l2_regularization=1.0, early_stopping=False),
    )
    with threadpool_limits(1):  # the peer's threads spin when other tests have the cores
        ours, theirs = (
            metrics.log_loss(y[4000:], m.fit(X[:4000], y[:4000]).predict_proba(X[4000:]))
            for m in rivals
        )
    assert ours < 1.02 * theirs


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_fused_log_loss_is_the_general_one(n_classes):
    class SameLoss(LogLoss):
        pass

    X, y = problem(1000)
    y = np.searchsorted([0, 1][: n_classes - 1], y)
    fused, general = (
        BoostedTreesClassifier(5, objective=loss).fit(X, y) for loss in (LogLoss(), SameLoss())
    )
    assert_allclose(fused.predict_proba(X), general.predict_proba(X), atol=1e-4)


def test_one_split_finds_the_best_set_of_categories():
    generator = np.random.default_rng(0)
    levels = generator.choice([*"abcdefghij", None], 2000).tolist()
    y = np.array([level in ("a", "d", "j", None) for level in levels], float)
    model = BoostedTreesRegressor(1, learning_rate=1, max_leaf_nodes=2, l2_regularization=0)
    model.fit(pl.DataFrame({"kind": levels}), y)
    assert_allclose(model.predict(pl.DataFrame({"kind": levels})), y, atol=1e-6)
    assert_allclose(model.predict(pl.DataFrame({"kind": ["new"]})), 0, atol=1e-6)


def test_many_categories_are_learned_and_unique_ones_are_not_memorized():
    generator = np.random.default_rng(0)
    shop, effect = generator.integers(500, size=12_000), generator.normal(size=500)
    X = pl.DataFrame({"shop": shop.astype(str), "receipt": np.arange(12_000).astype(str)})
    y = effect[shop] + 0.5 * generator.normal(size=12_000)
    model = BoostedTreesRegressor(100).fit(X[:9000], y[:9000])
    assert metrics.root_mean_squared_error(y[9000:], model.predict(X[9000:])) < 0.56
    assert model.feature_importances_[1] < 0.01


def test_dates_are_split_into_their_parts():
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in range(1000)]
    X, y = pl.DataFrame({"day": days}), np.array([day.weekday() > 4 for day in days])
    assert BoostedTreesClassifier(20).fit(X[:700], y[:700]).score(X[700:], y[700:]) == 1


@pytest.mark.parametrize("objective", [None, AbsoluteError()])
def test_monotone_constraints_hold_everywhere(objective):
    X, y = problem(2000)
    model = BoostedTreesRegressor(40, monotonic_cst=[1, -1, 0, 0], objective=objective).fit(X, y)
    for column, sign in ((0, 1), (1, -1)):
        grid = np.repeat(X[:50], 40, axis=0)
        grid[:, column] = np.tile(np.linspace(-3, 3, 40), 50)
        steps = sign * np.diff(model.predict(grid).reshape(50, 40))
        assert steps.min() >= -1e-12 < steps.max()


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (AbsoluteError(), np.median),
        (Quantile(0.9), lambda y: np.quantile(y, 0.9)),
        (Poisson(), np.mean),
        (Huber(1e3), np.mean),
    ],
)
def test_each_objective_finds_its_own_center(objective, expected):
    generator = np.random.default_rng(0)
    X = generator.integers(2, size=(4001, 1)).astype(float)
    y = generator.exponential(1 + 4 * X[:, 0])
    model = BoostedTreesRegressor(60, learning_rate=0.3, objective=objective).fit(X, y)
    assert_allclose(
        model.predict([[0], [1]]), [expected(y[X[:, 0] == side]) for side in (0, 1)], rtol=0.01
    )


def test_a_loss_written_in_numpy_works():
    class Quartic:
        def value(self, y, score):
            return (score - y) ** 4

        def gradient(self, y, score):
            return 4 * (score - y) ** 3

    X, y = problem(1000)
    assert BoostedTreesRegressor(objective=Quartic()).fit(X, y).score(X, y) > 0.8


def test_early_stopping_keeps_the_rounds_of_least_validation_loss():
    X, y = problem(1200)
    model = BoostedTreesRegressor(2000, learning_rate=0.3).fit(
        X[:600], y[:600], X_val=X[600:], y_val=y[600:]
    )
    rounds, losses = model.validation_curve_.T
    assert model.stop_reason_ == "validation"
    assert model.n_iter_ == rounds[losses.argmin()]
    assert metrics.mean_squared_error(y[600:], model.predict(X[600:])) == pytest.approx(
        2 * losses.min()
    )
    assert (
        BoostedTreesRegressor(2000, learning_rate=0.3, early_stopping=True).fit(X, y).n_iter_ < 200
    )


def test_limits_and_sampling_are_kept():
    X, y = problem(5000)
    trees = (
        BoostedTreesRegressor(5, max_depth=3, subsample=0.5, min_samples_leaf=100)
        .fit(X, y)
        .representation_
    )
    assert (
        BoostedTreesRegressor(5, max_depth=3, min_samples_leaf=1)
        .fit(X, y)
        .representation_.n_splits.max()
        == 7
    )
    assert trees.cover.min() >= 100
    assert trees.cover.sum() / 5 == pytest.approx(2500, rel=0.03)
    stumps = BoostedTreesRegressor(40, max_leaf_nodes=2, max_features=0.25).fit(X, X[:, 0])
    assert len(set(stumps.representation_.feature)) == 4
    assert len(set(BoostedTreesRegressor(max_bins=4).fit(X[:, :1], y).predict(X[:, :1]))) == 4


def test_a_small_histogram_pool_and_any_team_give_the_same_trees(monkeypatch):
    X, y = problem(40_000, n_columns=20)
    with threads(1):
        expected = BoostedTreesRegressor(4, max_leaf_nodes=60).fit(X, y).predict(X)
    monkeypatch.setattr(plan, "_MOST_POOL_BYTES", 1)
    with threads(3):
        assert_array_equal(
            BoostedTreesRegressor(4, max_leaf_nodes=60).fit(X, y).predict(X), expected
        )


def test_rare_positives_and_wild_targets_keep_their_precision():
    generator = np.random.default_rng(0)
    X = generator.integers(2, size=(400_000, 1)).astype(float)
    y = generator.random(len(X)) < np.where(X[:, 0], 1e-3, 1e-4)
    found = BoostedTreesClassifier(60, learning_rate=0.3).fit(X, y).predict_proba([[0], [1]])[:, 1]
    assert_allclose(found, [y[X[:, 0] == side].mean() for side in (0, 1)], rtol=0.01)
    X, y = problem(4000)
    X[:30, 3], wild = 9, np.where(np.arange(4000) < 30, 1e9, y)
    assert BoostedTreesRegressor(300, learning_rate=0.3).fit(X, wild).score(X[30:], y[30:]) > 0.9


@pytest.mark.parametrize("kind", [BoostedTreesRegressor, BoostedTreesClassifier])
def test_the_bits_that_each_of_a_billion_rows_gets_are_enough(monkeypatch, kind):
    X, y = problem(10**9 // 2**14 + 50_000)
    is_binary = kind is BoostedTreesClassifier
    y = y > 2 if is_binary else y

    def held_out_loss():
        model = kind(40, learning_rate=0.2).fit(
            X[50_000:], y[50_000:], X_val=X[:50_000], y_val=y[:50_000]
        )
        return model.validation_curve_[:, 1].min()

    usual, full = held_out_loss(), fixed_point.divide_bits(1e9, 20, not is_binary)
    fewer = {name: getattr(full, name) - 14 for name in ("hessian_bits", "gradient_bits")}
    monkeypatch.setattr(plan, "divide_bits", lambda *_: full._replace(**fewer))
    assert usual != held_out_loss() < 1.01 * usual


def test_a_target_beyond_single_precision_is_refused():
    X, y = problem(100)
    with pytest.raises(DataError, match="Rescale"):
        BoostedTreesRegressor(2).fit(X, 1e45 * y)


def test_a_deadline_stops_the_fit_with_what_it_has():
    X, y = problem(500)
    with deadline(0):
        model = BoostedTreesRegressor(10**8).fit(X, y)
    assert model.stop_reason_ == "deadline"
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize(
    "parameters",
    [
        {"learning_rate": 0},
        {"max_bins": 256},
        {"objective": "huber"},
        {"objective": LogLoss()},
        {"objective": Hinge()},
        {"monotonic_cst": [2, 0, 0, 0]},
    ],
    ids=str,
)
def test_a_parameter_that_cannot_work_is_refused(parameters):
    with pytest.raises(ParameterError):
        BoostedTreesRegressor(**parameters).fit(*problem(50))


def test_the_defaults_fit_long_where_there_is_signal_and_stop_where_there_is_none():
    X, y = problem(6000)
    tuned, plain = (
        m.fit(X[:3000], y[:3000]) for m in (BoostedTreesRegressor(), BoostedTreesRegressor(100))
    )
    assert tuned.score(X[3000:], y[3000:]) > plain.score(X[3000:], y[3000:])
    assert BoostedTreesRegressor().fit(X[:3000], y[3000:]).n_iter_ < 20 < 200 < tuned.n_iter_


def test_random_thresholds_spread_the_cuts_that_a_full_search_repeats():
    X = np.arange(200.0)[:, None]
    options = {"learning_rate": 1e-6, "max_leaf_nodes": 2, "min_samples_leaf": 1}
    full, drawn = (
        BoostedTreesRegressor(50, max_thresholds=most, **options).fit(X, X[:, 0])
        for most in (None, 4)
    )
    assert set(full.representation_.threshold) == {99.5}
    assert len(set(drawn.representation_.threshold)) > 20
