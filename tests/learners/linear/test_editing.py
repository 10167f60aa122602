"""Coefficients that the user sets or changes are the ones that predict."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import tercet


@pytest.mark.parametrize("kind", [tercet.Ridge, tercet.Lasso, tercet.LinearRegression])
def test_edits_in_place_and_assignments_take_effect(table, kind, tmp_path):
    X, y = table()
    model = kind().fit(X + 5, y)
    slopes, level = model.coef_, model.intercept_
    for at in range(2):
        slopes[at] = 3.0
        assert_allclose(model.predict(X), X @ slopes + level)
    model.intercept_ = 7.0
    model.coef_ *= 2
    tercet.save(model, tmp_path / "edited.tercet")
    for twin in (pickle.loads(pickle.dumps(model)), tercet.load(tmp_path / "edited.tercet"), model):
        assert_allclose(twin.predict(X), X @ slopes + 7)
    assert "by hand" in model.summary().withheld
    assert_array_equal(model.fit(X, y).coef_, kind().fit(X, y).coef_)


def test_reading_the_coefficients_costs_no_digits(table):
    X, y = table()
    model = tercet.Ridge().fit(X + 1e12, y)
    before = model.predict(X + 1e12)
    assert np.isfinite([*model.coef_, model.intercept_]).all()
    assert_array_equal(model.predict(X + 1e12), before)


def test_a_model_can_be_built_by_hand_and_then_fitted_from_there(table):
    X, y = table(n_classes=2)
    fitted, model = tercet.LogisticRegression().fit(X, y), tercet.LogisticRegression()
    model.intercept_, model.coef_, model.classes_ = fitted.intercept_, fitted.coef_, np.arange(2)
    assert_allclose(model.predict_proba(X)[:, 1], expit(X @ fitted.coef_[0] + fitted.intercept_))
    assert model.set_params(warm_start=True).fit(X, y).n_iter_ == 1 < fitted.n_iter_


@pytest.mark.parametrize("kind", [tercet.LogisticRegression, tercet.LinearSVC])
def test_sparsify_changes_only_the_form(table, kind):
    X, y = table(n_classes=3)
    model = kind().fit(X, y)
    slopes, scores = model.coef_.copy(), model.decision_function(X)
    assert sparse.issparse(model.sparsify().coef_)
    assert_array_equal(model.decision_function(X), scores)
    assert_array_equal(model.densify().coef_, slopes)


@pytest.mark.parametrize("kind", [tercet.BayesianLinearRegression, tercet.LinearRegressor])
def test_other_models_refuse_edits(table, kind):
    model = kind().fit(*table())
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 0
    with pytest.raises(AttributeError):
        model.intercept_ = 0
