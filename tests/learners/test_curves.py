import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import model_selection
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from tercet import (
    BoostedTreesClassifier,
    ParameterError,
    bias_variance,
    learning_curve,
    validation_curve,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(203, 4))
y = (X[:, 0] + RANDOM.normal(size=len(X)) > 0).astype(int)


@pytest.mark.parametrize(
    ("estimator", "rows", "options"),
    [
        (LogisticRegression(), X, {}),
        (LogisticRegression(), pd.DataFrame(X), {"shuffle": True, "random_state": 3, "cv": 3}),
        (Ridge(), pl.DataFrame(X), {"train_sizes": [90, 20], "scoring": "neg_mean_squared_error"}),
        (Ridge(), X, {"params": {"sample_weight": RANDOM.random(len(X))}}),
        (Ridge(), X, {"cv": model_selection.GroupKFold(3), "groups": np.arange(len(X)) % 7}),
        (GaussianNB(), X, {"exploit_incremental_learning": True}),
        (SVC(kernel="precomputed"), X @ X.T, {}),
        (BoostedTreesClassifier(n_estimators=5), X, {"scoring": "neg_log_loss"}),
    ],
)
def test_learning_curve_is_scikit_learns(estimator, rows, options):
    expected = model_selection.learning_curve(estimator, rows, y, **options)
    for found, wanted in zip(learning_curve(estimator, rows, y, **options), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9)


def test_validation_curve_is_scikit_learns():
    options = {"param_name": "n_neighbors", "param_range": [1, 5, 25], "cv": 4}
    expected = model_selection.validation_curve(KNeighborsClassifier(), X, y, **options)
    np.testing.assert_allclose(validation_curve(KNeighborsClassifier(), X, y, **options), expected)


def test_times_come_on_request():
    *_, fitting, scoring = learning_curve(Ridge(), X, y, cv=2, return_times=True)
    assert fitting.shape == scoring.shape == (5, 2)
    assert min(fitting.min(), scoring.min()) > 0


def test_failed_fits_are_counted_or_raised():
    options = {"param_name": "alpha", "param_range": [1, -1]}
    with pytest.warns(FitFailedWarning, match="5 fits of 10"):
        _, held_out = validation_curve(Ridge(), X, y, **options)
    assert np.isnan(held_out).all(axis=1).tolist() == [False, True]
    with pytest.raises(ValueError, match="alpha"):
        validation_curve(Ridge(), X, y, error_score="raise", **options)
    with pytest.raises(ValueError, match="alpha"):
        learning_curve(Ridge(alpha=-1), X, y)
    with pytest.raises(ParameterError, match="from 1 to 162"):
        learning_curve(Ridge(), X, y, train_sizes=[10, 500])


def test_least_squares_has_its_textbook_decomposition():
    """Without an intercept, on Gaussian rows: no bias, and a variance of s^2 p / (n - p - 1)."""
    random = np.random.default_rng(1)
    rows = random.normal(size=(40_000, 5))
    truth = rows.sum(axis=1)
    targets = truth + 2 * random.normal(size=len(rows))
    model, train = LinearRegression(fit_intercept=False), (rows[5000:], targets[5000:])
    clean = bias_variance(model, *train, rows[:5000], truth[:5000], train_size=30, n_rounds=400)
    assert clean.variance == pytest.approx(4 * 5 / (30 - 5 - 1), rel=0.1)
    assert clean.bias == pytest.approx(0, abs=0.02)
    noisy = bias_variance(model, *train, rows[:5000], targets[:5000], train_size=30)
    assert noisy.bias == pytest.approx(4, rel=0.07)
    assert noisy.error == pytest.approx(noisy.bias + noisy.variance)


def test_neighbours_of_pure_noise_have_a_variance_of_one_over_k():
    random = np.random.default_rng(2)
    rows, noise = random.random((20_000, 1)), random.normal(size=20_000)
    parts = bias_variance(KNeighborsRegressor(4), rows, noise, train_size=200)
    assert parts.variance == pytest.approx(1 / 4, rel=0.1)


def test_guessing_has_its_known_decomposition():
    """A guess that is 1 with chance 0.3 is mainly 0, and wrong 2 * 0.3 * 0.7 of the time."""
    labels = np.where(np.arange(6000) % 10 < 3, "yes", "no")
    rows = np.zeros((6000, 1))
    parts = bias_variance(DummyClassifier(strategy="stratified"), rows, labels, rows, labels)
    found = (parts.error, parts.bias, parts.variance, parts.net_variance)
    assert found == pytest.approx((0.42, 0.3, 0.3, 0.12), abs=0.01)


def test_the_decomposition_is_the_same_on_any_threads():
    model = DecisionTreeRegressor(max_features=1)
    assert bias_variance(model, X, y, n_jobs=1) == bias_variance(model, X, y, n_jobs=2)
