"""Shared work must give the scores that scikit-learn's search gets from separate fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tercet
from tercet.learners.tuning.trials import Trials
from tercet.objectives import SquaredError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 6)).round(1)
NUMBERS = X[:, 0] - X[:, 1] * X[:, 2] + RANDOM.normal(size=len(X))
TWO, THREE = (NUMBERS > 0).astype(int), np.array(["a", "b", "c"])[np.digitize(NUMBERS, [-0.6, 0.6])]
COLUMNS = np.c_[NUMBERS, X[:, 3] + NUMBERS]
WEIGHTS = RANDOM.integers(0, 4, len(X)) * 0.75
WIDE = np.c_[X, RANDOM.normal(size=(len(X), 200))]
SPARSE = sparse.csr_array(np.where(np.abs(WIDE) > 1, WIDE, 0))
FRAME = pd.DataFrame(np.where(X > 1.7, np.nan, X), columns=list("abcdef")).assign(
    kind=np.array(list("pqrs"))[(NUMBERS + X[:, 4]).astype(int) % 4]
)
ALPHAS, CS = {"alpha": [0.003, 0.1, 30]}, {"C": [0.01, 3, 0.3]}
KS = {"n_neighbors": [1, 4, 17], "weights": ["uniform", "distance"]}
CUTS = {"max_depth": [2, 5, None], "min_samples_split": [2, 15], "ccp_alpha": [0, 0.01]}
SIZES = {"n_estimators": [4, 13], "max_depth": [3, None], "min_samples_split": [2, 9]}
ROUNDS = {"n_estimators": [3, 12], "learning_rate": [0.1, 0.4]}

CASES = {
    "ridge": (tercet.Ridge(), ALPHAS | {"fit_intercept": [True, False]}, X + 3, NUMBERS),
    "ridge, targets": (tercet.Ridge(), ALPHAS, np.c_[X, X[:, 0], X[:, 0] * 0], COLUMNS),
    "ridge, wide": (tercet.Ridge(), {"alpha": np.logspace(-7, 3, 9)}, WIDE + 5, COLUMNS),
    "ridge, sparse": (tercet.Ridge(tol=1e-10), ALPHAS, SPARSE, NUMBERS),
    "ridge, positive": (tercet.Ridge(positive=True, tol=1e-10), ALPHAS, X, NUMBERS),
    "lasso": (tercet.Lasso(tol=1e-10), ALPHAS, X, NUMBERS),
    "lasso, sparse": (tercet.Lasso(tol=1e-10), {"alpha": [0.02, 0.1]}, SPARSE, COLUMNS),
    "elastic net": (tercet.ElasticNet(tol=1e-10), ALPHAS | {"l1_ratio": [0.2, 1]}, X, NUMBERS),
    "logistic": (tercet.LogisticRegression(tol=1e-10), CS | {"l1_ratio": [0, 1]}, X, TWO),
    "logistic, classes": (
        tercet.LogisticRegression(tol=1e-10, class_weight="balanced"),
        *(CS, X, THREE),
    ),
    "linear SVM": (tercet.LinearSVC(tol=1e-10), CS, X, THREE),
    "neighbours": (tercet.KNeighborsClassifier(), KS | {"p": [1, 2]}, X.round(), THREE),
    "neighbours, sparse": (tercet.KNeighborsRegressor(), KS, SPARSE, COLUMNS),
    "tree": (tercet.DecisionTreeClassifier(random_state=0), CUTS, FRAME, THREE),
    "tree, drawn": (tercet.DecisionTreeRegressor(max_features=2, random_state=0), CUTS, X, COLUMNS),
    "tree, monotone": (
        tercet.DecisionTreeRegressor(monotonic_cst=[1, 0, 0, 0, 0, 0], random_state=0),
        *(CUTS, X, NUMBERS),
    ),
    "forest": (tercet.RandomForestClassifier(random_state=0), SIZES, FRAME, TWO),
    "extra trees": (tercet.ExtraTreesRegressor(random_state=0, ccp_alpha=0.01), SIZES, X, NUMBERS),
    "booster": (tercet.BoostedTreesClassifier(subsample=0.8), ROUNDS, FRAME, THREE),
    "booster, numbers": (tercet.BoostedTreesRegressor(), ROUNDS, X, NUMBERS),
}


@pytest.fixture
def separate_fits(monkeypatch):
    """Return a list that gains each model which a search fits by itself."""
    models, alone = [], Trials._alone

    def counted(self, model, *arguments, **options):
        models.append(model)
        return alone(self, model, *arguments, **options)

    monkeypatch.setattr(Trials, "_alone", counted)
    return models


def assert_same_scores(estimator, grid, rows, y, **params):
    scoring = ["r2"]
    if is_classifier(estimator):
        scoring = ["accuracy", "neg_log_loss"][: 1 + hasattr(estimator, "predict_proba")]
    options = {"scoring": scoring, "refit": False, "cv": 2, "return_train_score": True}
    found, expected = (
        kind(estimator, grid, **options).fit(rows, y, **params).cv_results_
        for kind in (tercet.GridSearchCV, model_selection.GridSearchCV)
    )
    for key in (key for key in expected if key.startswith("split")):
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-6, atol=1e-6, err_msg=key)


@pytest.mark.parametrize("params", [{}, {"sample_weight": WEIGHTS}], ids=["plain", "weighted"])
@pytest.mark.parametrize("case", CASES)
def test_shared_scores_are_those_of_separate_fits(case, params, separate_fits):
    assert_same_scores(*CASES[case], **params)
    assert not separate_fits


def test_a_precomputed_matrix_is_cut_both_ways(separate_fits):
    distances = np.abs(X[:, None] - X).sum(axis=2)
    assert_same_scores(tercet.KNeighborsClassifier(metric="precomputed"), KS, distances, TWO)
    assert not separate_fits


class CountingScaler(StandardScaler):
    fits = []  # noqa: RUF012

    def fit(self, X, y=None, sample_weight=None):
        self.fits.append(len(X))
        return super().fit(X, y, sample_weight)


def test_a_pipeline_fits_its_earlier_steps_once_a_fold(separate_fits):
    pipeline = make_pipeline(CountingScaler(), tercet.Ridge())
    grid = {"countingscaler__with_std": [True, False], "ridge__alpha": [1, 10, 100]}
    tercet.GridSearchCV(pipeline, grid, cv=3, refit=False).fit(X, NUMBERS)
    assert len(CountingScaler.fits) == 2 * 3
    params = {"ridge__sample_weight": WEIGHTS, "countingscaler__sample_weight": WEIGHTS[::-1]}
    assert_same_scores(pipeline, grid, X * np.arange(1, 7), NUMBERS, **params)
    assert not separate_fits


def test_training_rows_are_scored_as_the_pipeline_would_score_them():
    """An encoder's `fit_transform` keeps a row's own target out, and its `transform` does not."""
    frame = FRAME.assign(code=[f"c{at % 90}" for at in range(len(X))])
    pipeline = make_pipeline(tercet.TableEncoder(), tercet.Ridge())
    assert_same_scores(pipeline, {"ridge__alpha": [1, 10]}, frame, NUMBERS)


def test_the_last_step_may_itself_be_searched():
    pipeline = make_pipeline(StandardScaler(), tercet.Ridge())
    grid = [
        {"ridge": [tercet.Ridge(), tercet.Lasso(tol=1e-10)], "ridge__alpha": [0.1, 1]},
        {"ridge": [tercet.KNeighborsRegressor()], "standardscaler": ["passthrough", None]},
    ]
    assert_same_scores(pipeline, grid, X, NUMBERS)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (tercet.Ridge(), {"alpha": [0, 1, 2]}),
        (tercet.DecisionTreeRegressor(max_leaf_nodes=9, random_state=0), {"max_depth": [2, 9]}),
        (tercet.DecisionTreeRegressor(random_state=0), {"min_samples_split": [0.2, 5, 9]}),
        (tercet.RandomForestRegressor(5, random_state=0), {"max_features": [1, 1.0]}),
        (tercet.BoostedTreesRegressor(early_stopping=True), {"n_estimators": [5, 90]}),
    ],
)
def test_settings_that_cannot_share_are_fitted_apart(estimator, grid, separate_fits):
    assert_same_scores(estimator, grid, X, NUMBERS)
    assert separate_fits


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (tercet.Ridge(), {"alpha": [1, -1, 2]}),
        (tercet.KNeighborsRegressor(), {"n_neighbors": [1, 500, 2]}),
        (tercet.KNeighborsRegressor(), {"weights": ["uniform", "other", "distance"]}),
        (tercet.RandomForestRegressor(3), {"max_depth": [1, 0, 2]}),
        (tercet.DecisionTreeRegressor(), {"criterion": ["squared_error", "other", SquaredError()]}),
    ],
)
def test_a_bad_setting_fails_alone(estimator, grid):
    with pytest.warns(FitFailedWarning, match="5 fits of 15"):
        search = tercet.GridSearchCV(estimator, grid).fit(X, NUMBERS)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True, False]


def test_a_users_scorer_sees_models_that_were_really_fitted():
    tree, grid = tercet.DecisionTreeRegressor(), {"max_depth": [1, 2, 3]}
    search = tercet.GridSearchCV(tree, grid, scoring=lambda model, X, y: model.get_depth())
    assert search.fit(X, NUMBERS).cv_results_["mean_test_score"].tolist() == [1, 2, 3]


def test_a_subclass_is_fitted_by_its_own_method():
    class Ridge(tercet.Ridge):
        def fit(self, X, y, sample_weight=None):
            return super().fit(X, -y, sample_weight)

    assert tercet.GridSearchCV(Ridge(), ALPHAS).fit(X, NUMBERS).best_score_ < 0


@pytest.mark.parametrize("case", ["logistic", "forest", "neighbours"])
def test_threads_change_no_score(case):
    estimator, grid, rows, y = CASES[case]
    one, three = (
        tercet.GridSearchCV(estimator, grid, scoring="neg_log_loss", n_jobs=count).fit(rows, y)
        for count in (1, 3)
    )
    np.testing.assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (one, three)))
