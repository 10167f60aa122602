import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.model_selection import GroupKFold, ShuffleSplit

import tercet

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")
EXACT = {"tol": 1e-11, "max_iter": 100_000}
NEWTON = {"tol": 1e-11, "solver": "newton-cg"}
NAMES = "LinearRegression Ridge Lasso ElasticNet LogisticRegression LinearSVC RidgeCV LassoCV"


def peer(name):
    return getattr(svm if name == "LinearSVC" else linear_model, name)


def assert_same(ours, theirs, *names, atol=1e-6):
    for name in ("coef_", "intercept_", *names):
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-6, atol, err_msg=name)


@pytest.mark.parametrize("name", NAMES.split())
def test_parameters_and_defaults(name):
    ours, theirs = (
        inspect.signature(kind).parameters for kind in (getattr(tercet, name), peer(name))
    )
    assert ours.keys() <= theirs.keys() and theirs.keys() - ours.keys() <= {"n_alphas"}  # noqa: PT018
    changed = [key for key in ours if ours[key].default != theirs[key].default]
    assert set(changed) <= {"penalty", "l1_ratio", "alphas"}  # these differ between its versions


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("shape", [(150, 7), (30, 90), (260, 170)], ids=str)
@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "settings", "n_classes", "exactly"),
    [
        ("Ridge", {"alpha": 3.0}, 0, {}),
        ("Lasso", {"alpha": 0.05}, 0, EXACT),
        ("Lasso", {"alpha": 0.05, "positive": True}, 0, EXACT),
        ("ElasticNet", {"alpha": 0.1, "l1_ratio": 0.1}, 0, EXACT),
        ("LogisticRegression", {"class_weight": "balanced"}, 2, NEWTON),
        ("LogisticRegression", {"C": 0.3, "max_iter": 999}, 4, NEWTON),
        ("LogisticRegression", {"solver": "newton-cg"}, 3, NEWTON),
        ("LogisticRegression", {"solver": "liblinear"}, 2, EXACT),
        ("LinearSVC", {"C": 0.1, "intercept_scaling": 2.0}, 3, EXACT),
        ("LinearSVC", {"C": 0.1, "penalty": "l1"}, 2, {"tol": 1e-9, "max_iter": 100_000}),
    ],
)
def test_the_same_optimum(table, form, shape, has_intercept, name, settings, n_classes, exactly):
    X, y = table(*shape, n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    settings = settings | {"fit_intercept": has_intercept}
    ours = getattr(tercet, name)(**settings, tol=1e-9).fit(form(X), y, weights)
    theirs = peer(name)(**settings | exactly).fit(X, y, weights)
    assert ours.coef_.shape == theirs.coef_.shape
    assert_same(ours, theirs, atol=1e-5)
    by_default = getattr(tercet, name)(**settings).fit(form(X), y, weights)
    assert_same(by_default, theirs, atol=0.02 * np.abs(theirs.coef_).max())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_elastic_net_logistic_regression(table, form, n_classes):
    X, y = table(100, 20, n_classes)
    settings = {"C": 0.2, "l1_ratio": 0.7, "solver": "saga", **EXACT}
    ours = tercet.LogisticRegression(**settings).fit(form(X), y)
    assert_same(ours, linear_model.LogisticRegression(**settings).fit(X, y))


def test_the_hinge_and_the_pinball(table):
    X, y = table()
    settings = {"loss": "hinge", "C": 0.1, "tol": 1e-9, "max_iter": 10**6}
    fits = [kind(**settings).fit(X, y > 1) for kind in (tercet.LinearSVC, svm.LinearSVC)]
    assert_same(*fits, atol=1e-4)
    objective = tercet.objectives.Quantile(0.7) + tercet.objectives.L1(0.03)
    ours = tercet.LinearRegressor(objective).fit(X[1:], y[1:])
    assert_same(ours, linear_model.QuantileRegressor(quantile=0.7, alpha=0.03).fit(X[1:], y[1:]))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(100, 5), (20, 50)], ids=str)
def test_least_squares_is_the_shortest_solution(table, form, shape):
    X, y = table(*shape)
    X = np.c_[X, 10 * X[:, 0], np.eye(3)[np.arange(len(X)) % 3], np.full(len(X), 4.0)]
    ours, theirs = tercet.LinearRegression().fit(form(X), y), peer("LinearRegression")().fit(X, y)
    assert_same(ours, theirs)
    assert ours.rank_ == theirs.rank_


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LinearRegression", {}),
        ("LinearRegression", {"positive": True}),
        ("Ridge", {"alpha": np.array([1.0, 50.0])}),
        ("Lasso", {"alpha": 0.1, **EXACT}),
        ("RidgeCV", {"alphas": [0.1, 30, 1000], "alpha_per_target": True}),
    ],
)
def test_several_targets(table, name, settings):
    X, y = table()
    Y = np.c_[y, table(seed=1)[1]]
    ours, theirs = (kind(**settings).fit(X, Y) for kind in (getattr(tercet, name), peer(name)))
    assert_same(ours, theirs, *["singular_"] * hasattr(theirs, "singular_"))
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "RidgeCV"])
def test_a_target_of_one_column(table, name):
    X, y = table()
    ours, theirs = (kind().fit(X, y[:, None]) for kind in (getattr(tercet, name), peer(name)))
    assert (ours.coef_.shape, ours.predict(X).shape) == (
        theirs.coef_.shape,
        theirs.predict(X).shape,
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(120, 8), (25, 60)], ids=str)
@pytest.mark.parametrize(
    "settings",
    [
        {"store_cv_results": True},
        {"fit_intercept": False},
        {"cv": 4},
        {"scoring": "neg_mean_absolute_error"},
    ],
    ids=str,
)
def test_ridge_cv(table, form, shape, settings):
    X, y = table(*shape)
    weights, alphas = np.random.default_rng(0).uniform(0.5, 2, len(y)), np.logspace(-2, 3, 9)
    ours = tercet.RidgeCV(alphas, **settings).fit(form(X), y, weights)
    theirs = linear_model.RidgeCV(alphas, **settings).fit(X, y, weights)
    assert_same(ours, theirs, "alpha_", "best_score_", *["cv_results_"] * ours.store_cv_results)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(120, 8), (30, 60)], ids=str)
@pytest.mark.parametrize("cv", [None, ShuffleSplit(3, random_state=0)], ids=["folds", "shuffled"])
def test_lasso_cv(table, form, shape, cv):
    X, y = table(*shape)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    settings = {"alphas": 15, "eps": 0.01, "cv": cv, **EXACT}
    ours = tercet.LassoCV(**settings).fit(form(X), y, weights)
    theirs = linear_model.LassoCV(**settings).fit(X, y, weights)
    assert_same(ours, theirs, "alpha_", "alphas_", "mse_path_")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "balanced_accuracy"])
@pytest.mark.parametrize("refit", [True, False])
def test_logistic_regression_cv(table, n_classes, scoring, refit):
    X, y = table(n_classes=n_classes)
    settings = {"Cs": [0.003, 0.1, 10.0], "cv": 3, "scoring": scoring, "refit": refit, **NEWTON}
    ours = tercet.LogisticRegressionCV(**settings).fit(X, y)
    theirs = linear_model.LogisticRegressionCV(**settings).fit(X, y)
    assert_same(ours, theirs, "C_", atol=1e-5)
    assert_allclose(ours.scores_[1], theirs.scores_[1], atol=1e-6)
    assert_allclose(ours.coefs_paths_[1], theirs.coefs_paths_[1], atol=1e-5)


def test_class_weights_do_not_weigh_the_folds_scores(table):
    X, y = table(n_classes=2)
    settings = {"Cs": [0.01, 1.0], "class_weight": {0: 1, 1: 5}, "scoring": "accuracy", **NEWTON}
    kinds = tercet.LogisticRegressionCV, linear_model.LogisticRegressionCV
    ours, theirs = (kind(**settings).fit(X, y) for kind in kinds)
    assert_allclose(ours.scores_[1], theirs.scores_[1])


def test_groups_reach_the_splitter(table):
    X, y = table()
    groups = np.arange(len(y)) % 7
    by_groups = tercet.LassoCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
    by_rows = tercet.LassoCV(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert_allclose(by_groups.mse_path_, by_rows.mse_path_)


def test_a_warm_start_saves_iterations(table):
    X, y = table(n_classes=3)
    model = tercet.LogisticRegression(warm_start=True).fit(X, y)
    assert model.n_iter_[0] > model.fit(X, y).n_iter_[0] == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("n_columns", [6, 900])
def test_the_dual_gap_bounds_the_distance_to_the_optimum(table, l1_ratio, n_columns):
    X, y = table(60, n_columns)
    rough, exact = (
        tercet.ElasticNet(0.1, l1_ratio=l1_ratio, **limits).fit(X, y)
        for limits in ({"max_iter": 1, "tol": 0.5}, {"tol": 1e-10})
    )
    assert rough.history_[-1] - exact.history_[-1] <= rough.dual_gap_ + 1e-14
    assert 0 <= exact.dual_gap_ < 1e-7


def test_a_target_of_one_column_gets_scikit_learns_shapes(table):
    X, y = table()
    model = tercet.RidgeCV(store_cv_results=True).fit(X, y[:, None])
    shapes = model.coef_.shape, model.intercept_.shape, model.predict(X).shape
    assert (*shapes, model.cv_results_.shape) == ((6,), (1,), (200,), (200, 1, 3))
    assert tercet.Ridge().fit(X, y).solver_ == "cholesky"


@pytest.mark.filterwarnings("ignore:R\\^2 score is not well-defined")
def test_a_fold_of_one_row_does_not_decide_the_strength(table):
    X, y = table()
    rows = np.arange(len(y))
    folds = [(rows[1:], rows[:1]), (rows[:100], rows[100:])]
    assert tercet.RidgeCV([1e6, 1.0], cv=folds).fit(X, y).alpha_ == 1.0


def test_the_brier_score_is_defined_on_a_fold_that_lacks_a_class(table):
    X, y = table(n_classes=3)
    train, held = np.arange(150), 150 + np.flatnonzero(y[150:] == 1)
    model = tercet.LogisticRegressionCV(
        Cs=[1.0], l1_ratios=[0], cv=[(train, held)], scoring="neg_brier_score", refit=False
    ).fit(X, y)
    squares = np.square(model.predict_proba(X[held]) - [0, 1, 0]).sum(axis=1)
    assert_allclose(model.scores_[1], [[[-squares.mean()]]])


@pytest.mark.parametrize("settings", [{"penalty": None, "C": 4}, {"penalty": "l2", "l1_ratio": 1}])
def test_a_setting_that_the_penalty_overrides_is_pointed_out(table, settings):
    with pytest.warns(UserWarning, match="has no effect"):
        tercet.LogisticRegression(**settings).fit(*table(n_classes=2))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", [tercet.Ridge, tercet.Lasso, tercet.LogisticRegression])
def test_a_model_does_not_hold_a_training_row(table, kind, form):
    X, y = table(n_classes=2)
    assert_allclose(kind().fit(form(X + 50), y).representation_.center, X.mean(axis=0) + 50)
