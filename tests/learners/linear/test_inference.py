import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.optimize import minimize
from scipy.special import expit, softmax
from sklearn.exceptions import ConvergenceWarning

import tercet
from tercet import BayesianLinearRegression, BayesianLogisticRegression
from tercet.objectives import Poisson


def assert_agree(summary, result):
    def flat(values):
        return np.asarray(values).T.ravel()

    assert_allclose(summary.estimates, flat(result.params), 1e-6)
    assert_allclose(summary.standard_errors, flat(result.bse), 1e-4)
    assert_allclose(summary.p_values, flat(result.pvalues), 1e-3, 1e-12)
    assert_allclose(summary.intervals, result.conf_int(0.1).reshape(-1, 2), 1e-4, 1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("kind", ["OLS", "Logit", "MNLogit", "Poisson"])
def test_summaries_agree_with_statsmodels(table, form, has_intercept, kind):
    X, y = table(n_classes={"OLS": 0, "Logit": 2, "MNLogit": 3, "Poisson": 6}[kind])
    X[:, 0] += 3
    model = {"OLS": tercet.LinearRegression(), "Poisson": tercet.LinearRegressor(Poisson())}.get(
        kind, tercet.LogisticRegression(C=np.inf)
    )
    summary = model.set_params(fit_intercept=has_intercept).fit(form(X), y).summary(0.9)
    theirs = getattr(sm, kind)(y, sm.add_constant(X) if has_intercept else X)
    assert_agree(summary, theirs.fit(disp=False))


def test_whole_weights_are_copies_and_others_are_precisions(table):
    X, y = table()
    counts, design = np.arange(len(y)) % 4, sm.add_constant(X)
    summary = tercet.LinearRegression().fit(X, y, counts).summary(0.9)
    assert_agree(summary, sm.OLS(y.repeat(counts), design.repeat(counts, axis=0)).fit())
    summary = tercet.LinearRegression().fit(X, y, counts + 0.5).summary(0.9)
    assert_agree(summary, sm.WLS(y, design, counts + 0.5).fit())


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("is_complete", [True, False])
def test_separable_classes_get_no_standard_errors(table, n_classes, is_complete):
    X, y = table(n_classes=n_classes)
    telltale = (y == 1) * (is_complete | (np.arange(len(y)) < 10))
    with pytest.warns(ConvergenceWarning, match="separable"):
        summary = tercet.LogisticRegression(C=np.inf).fit(np.c_[X, telltale], y).summary()
    assert summary.p_values is None
    assert "separable" in str(summary)


@pytest.mark.parametrize("model", [tercet.LinearRegression(), tercet.LogisticRegression(C=np.inf)])
@pytest.mark.parametrize("extra", ["sum", "constant"])
def test_collinear_columns_get_no_standard_errors(table, model, extra):
    X, y = table(n_classes=2)
    column = X[:, 0] + X[:, 1] if extra == "sum" else np.full(len(y), 0.1)
    assert "collinear" in model.fit(np.c_[X, column], y).summary().withheld


def test_a_penalized_fit_gets_no_standard_errors(table):
    assert "unpenalized" in tercet.Ridge().fit(*table()).summary().withheld


@pytest.mark.parametrize("shape", [(40, 4), (12, 30)], ids=str)
def test_the_linear_posterior_is_the_closed_form(table, shape):
    X, y = table(*shape)
    model = tercet.BayesianLinearRegression(2.0, 0.5).fit(X, y)
    design = np.c_[X, np.ones(len(y))]
    covariance = np.linalg.inv(np.diag([2.0] * shape[1] + [0]) + 0.5 * design.T @ design)
    assert_allclose([*model.coef_, model.intercept_], 0.5 * covariance @ design.T @ y)
    assert_allclose(model.coef_covariance_, covariance[:-1, :-1], atol=1e-12)
    variances = 2 + np.sum(design @ covariance * design, axis=1)
    assert_allclose(model.predict(X, return_std=True)[1], np.sqrt(variances))
    draws = np.column_stack(model.sample_posterior(4000, random_state=0))
    assert_allclose(np.cov(draws.T), covariance, atol=0.1 * covariance.max())


def test_the_precisions_maximize_the_evidence(table):
    X, y = table(60)

    def log_evidence(log_precisions):
        prior, noise = np.exp(log_precisions)
        return stats.multivariate_normal(cov=X @ X.T / prior + np.eye(len(y)) / noise).logpdf(y)

    best = minimize(lambda at: -log_evidence(at), [0, 0])
    model = tercet.BayesianLinearRegression(fit_intercept=False).fit(X, y)
    assert_allclose([model.prior_precision_, model.noise_precision_], np.exp(best.x), 1e-3)
    assert model.log_evidence_ == pytest.approx(-best.fun)


def test_the_logistic_posterior_is_close_to_quadrature(table):
    X, y = table(80, n_classes=2)
    x = X[:, 1:2]
    model = tercet.BayesianLogisticRegression(1.0).fit(x, y)
    slopes, intercepts = (axis.ravel() for axis in np.mgrid[-4:4:0.02, -2:2:0.02])
    probabilities = expit(x * slopes + intercepts)
    logs = np.log(np.where(y[:, None], probabilities, 1 - probabilities) + 1e-300).sum(axis=0)
    posterior = softmax(logs - slopes**2 / 2)
    assert_allclose(model.predict_proba(x)[:, 1], probabilities @ posterior, atol=0.015)
    variance = posterior @ slopes**2 - (posterior @ slopes) ** 2
    assert model.coef_covariance_[0, 0] == pytest.approx(variance, rel=0.1)


def test_class_probabilities_are_close_to_their_mean_over_the_posterior(table):
    X, y = table(100, n_classes=3)
    model = tercet.BayesianLogisticRegression().fit(X, y)
    slopes, intercepts = model.sample_posterior(3000, random_state=0)
    logits = slopes @ X.T + intercepts[:, :, None]
    assert_allclose(model.score_distribution(X)[1], logits.std(axis=0).T, rtol=0.06)
    assert np.abs(model.predict_proba(X) - softmax(logits, axis=1).mean(axis=0).T).mean() < 0.01


def test_the_evidence_finds_the_prior_that_made_the_data():
    generator = np.random.default_rng(0)
    X, truth = generator.normal(size=(3000, 80)), generator.normal(0, 0.2, 80)
    model = tercet.BayesianLogisticRegression().fit(X, generator.random(3000) < expit(X @ truth))
    assert model.prior_precision_ == pytest.approx(1 / np.mean(truth**2), rel=0.2)


def test_sparse_rows_with_a_full_column_get_the_uncertainty_of_dense_ones():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(40, 4)) * (generator.random((40, 4)) < [1, 1, 0.5, 0.5])
    signal, rows = X @ [1, -1, 2, 0] + generator.normal(size=40), sparse.csr_array(X)
    for kind, y, answer in [
        (BayesianLogisticRegression, signal > 0, lambda model: model.score_distribution(X)),
        (BayesianLinearRegression, signal, lambda model: model.predict(X, return_std=True)),
    ]:
        assert_allclose(answer(kind().fit(rows, y)), answer(kind().fit(X, y)), atol=1e-6)
