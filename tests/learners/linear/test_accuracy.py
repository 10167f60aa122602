"""Digits that survive hard data: NIST's certified problems, offsets, odd storage."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tercet

DEGREES = {"Norris": 1, "Pontius": 2, "NoInt1": 1, "NoInt2": 1, "Filip": 10, "Longley": 1} | {
    f"Wampler{number}": 5 for number in range(1, 6)
}


def nist(folder, name):
    """Return X, y, the certified coefficients and their standard errors."""
    lines = (folder / "nist" / f"{name}.dat").read_text().splitlines()
    certified = [
        line.split()[1:] for line in lines[:60] if re.match(r"\s*B\d+\s+\S+\s+\S+\s*$", line)
    ]
    data = np.loadtxt(lines[60:])
    return data[:, 1:], data[:, 0], *np.array(certified, float).T


@pytest.mark.parametrize("name", DEGREES)
def test_nist_certified_values(real_data, name):
    X, y, coefficients, errors = nist(real_data, name)
    degree, has_intercept = DEGREES[name], not name.startswith("NoInt")
    powers = np.hstack([X**power for power in range(1, degree + 1)])
    fits = [tercet.PolynomialRegression(degree, fit_intercept=has_intercept).fit(X, y)]
    if name != "Filip":  # rounding its powers to float64 leaves only about seven digits
        fits.append(tercet.LinearRegression(fit_intercept=has_intercept).fit(powers, y))
    for fit in fits:
        summary = fit.summary()
        assert_allclose(summary.estimates, coefficients, rtol=1e-5 if name == "Wampler5" else 1e-7)
        assert_allclose(summary.standard_errors, errors, rtol=1e-6, atol=1e-7 * (errors[0] == 0))


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e5, 1e7, 1e10])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_normal_equations_are_used_only_as_far_as_they_are_accurate(condition, form):
    generator = np.random.default_rng(0)
    left, _, right = np.linalg.svd(generator.normal(size=(3000, 8)), full_matrices=False)
    X, truth = left * np.geomspace(1, 1 / condition, 8) @ right, generator.normal(size=8)
    found = tercet.LinearRegression().fit(form(X), X @ truth).coef_
    assert_allclose(found, truth, atol=max(1e-10, 1e-15 * condition))


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "LogisticRegression"])
def test_sparse_rows_in_any_storage(table, name):
    X, y = table(n_classes=2)
    X[:, 0] = np.round(X[:, 0] * 64) / 64
    model = getattr(tercet, name)(**{"alpha": 0.01} if name == "Lasso" else {}, tol=1e-9)
    expected = model.fit(X, y).coef_
    rows = sparse.csr_array(X)
    entries = rows.data.repeat(2) / 2, rows.indices.repeat(2).astype(np.int64), 2 * rows.indptr
    shifted = sparse.csr_array(X + 1e9 * (np.arange(6) == 0))
    unsorted = sparse.csr_array(X[:, ::-1])[:, np.arange(6)[::-1]]
    for stored in sparse.csr_array(entries, X.shape), shifted, unsorted, sparse.csc_matrix(X):
        assert_allclose(model.fit(stored, y).coef_, expected, atol=1e-7)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize("name", ["SquaredError", "Poisson", "AbsoluteError"])
def test_the_targets_unit_does_not_matter(table, factor, name):
    X, y = table(201)
    model = tercet.LinearRegressor(getattr(tercet.objectives, name)())
    expected = model.fit(X, np.abs(y)).predict(X)
    assert_allclose(model.fit(X, np.abs(y) * factor).predict(X) / factor, expected, rtol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(5000, 4), (20, 300)], ids=str)
@pytest.mark.parametrize("name", ["Ridge", "Lasso", "LogisticRegression", "RidgeCV", "LassoCV"])
def test_a_missing_cell_is_refused_wherever_it_is(table, bad, form, shape, name):
    X, y = table(*shape, n_classes=2)
    model = getattr(tercet, name)(**{"alphas": 3} if name == "LassoCV" else {}).fit(form(X), y)
    X[-3, -1] = bad
    for use in model.predict, lambda rows: model.fit(rows, y):
        with pytest.raises(tercet.DataError, match=r"NaN|infinity"):
            use(form(X))


def test_polynomials_in_several_columns(table):
    X = table(n_columns=3)[0] + 5
    model = tercet.PolynomialRegression(3).fit(X, 2 + X[:, 0] * X[:, 2] ** 2 - 3 * X[:, 1])
    summary = model.summary()
    found = {
        term: round(value, 6) for term, value in zip(summary.terms, summary.estimates, strict=True)
    }
    assert {term: value for term, value in found.items() if value} == {
        "intercept": 2,
        "x1": -3,
        "x0 x2^2": 1,
    }
    with pytest.raises(tercet.ParameterError, match="more than 5,000 terms"):
        tercet.PolynomialRegression(50).fit(X, X[:, 0])
