"""The paths that only many rows or columns take: shards, samples, working sets, sparse sweeps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.svm import SVC

import tercet
from tercet.core.deadline import deadline
from tercet.core.pool import threads
from tercet.learners.linear.design import Design
from tercet.objectives import L1, L2, Hinge, Huber, LogLoss, Poisson, SquaredError
from tercet.optimizers import Newton, QuadraticProgram, QuasiNewton


def words(n_rows, n_columns, n_classes):
    generator = np.random.default_rng(0)
    columns = (n_columns ** generator.random(n_rows * 12)).astype(int) - 1
    entries = generator.random(len(columns)), (np.arange(n_rows).repeat(12), columns)
    X = sparse.csr_array(entries, (n_rows, n_columns))
    scores = X @ generator.normal(size=(n_columns, max(n_classes, 1)))
    scores += generator.gumbel(size=scores.shape)
    return X, scores.argmax(axis=1) if n_classes else scores[:, 0]


def worst_subgradient(model, X, y, l1, l2):
    """Work out the optimality conditions from the predictions alone."""
    if hasattr(model, "classes_"):
        excess = (model.predict_proba(X) - np.eye(len(model.classes_))[y])[:, -len(model.coef_) :]
    else:
        excess = (model.predict(X) - y)[:, None]
    slopes = np.atleast_2d(model.coef_)
    gradient = (X.T @ excess).T / len(y) + l2 * slopes + l1 * np.sign(slopes)
    return max((np.abs(gradient) - l1 * (slopes == 0)).max(), np.abs(excess.mean(axis=0)).max())


@pytest.mark.parametrize("n_classes", [0, 2, 9])
@pytest.mark.parametrize(("l1", "l2"), [(0, 1e-3), (1e-3, 1e-4)])
@pytest.mark.parametrize("kind", ["tall", "wide", "text"])
def test_large_fits_are_optimal_and_the_same_on_any_threads(table, kind, l1, l2, n_classes):
    shape = {"tall": (20_001, 21), "wide": (150, 700), "text": (6000, 5000)}[kind]
    X, y = words(*shape, n_classes) if kind == "text" else table(*shape, n_classes)
    l1 *= 30 if kind == "wide" else 1
    learner = tercet.LinearClassifier if n_classes else tercet.LinearRegressor
    objective = (LogLoss() if n_classes else SquaredError()) + L1(l1) + L2(l2)
    alone, shared = (learner(objective, n_jobs=count).fit(X, y) for count in (1, 3))
    assert worst_subgradient(alone, X, y, l1, l2) < 3e-5
    assert_array_equal(alone.coef_, shared.coef_)


def test_newton_without_the_matrix():
    X, y = words(1500, 3000, 3)
    model = tercet.LinearClassifier(LogLoss() + L2(1e-3), Newton()).fit(X, y)
    assert worst_subgradient(model, X, y, 0, 1e-3) < 1e-7


def test_rare_columns_do_not_slow_a_sampled_preconditioner():
    generator = np.random.default_rng(0)
    levels = (30 ** generator.random((20_000, 3)) ** 4).astype(int)
    X = np.hstack([np.eye(30)[column] for column in levels.T])
    y = generator.poisson(np.exp(X @ generator.normal(0, 0.5, 90)))
    quasi, exact = (
        tercet.LinearRegressor(Poisson(), own()).fit(X, y) for own in (QuasiNewton, Newton)
    )
    assert quasi.n_iter_ < 30
    assert_allclose(quasi.predict(X), exact.predict(X), rtol=1e-3)


def test_huber_converges_where_most_rows_are_outliers(table):
    X, y = table(500)
    X = np.c_[X, np.eye(500)[:, :20]]
    robust, median = (
        tercet.LinearRegressor(loss).fit(X, 1e4 * y)
        for loss in (Huber(), tercet.objectives.AbsoluteError())
    )
    assert_allclose(robust.coef_[:6], median.coef_[:6], rtol=1e-3, atol=1)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("width", [1, 7, 15, 16, 49, 170])
def test_the_gram_kernels_against_a_matrix_product(table, form, width):
    X = np.round(table(3001, 170)[0][:, :width] * 8) / 8
    generator = np.random.default_rng(0)
    picks, extras = np.flatnonzero(generator.random(len(X)) < 0.8), generator.normal(size=(3001, 2))
    weights, design = softmax(extras[picks, 0]), Design.of(form(X), None, True)
    for columns in np.arange(width), np.arange(0, width, 3):
        rows = np.c_[(X - design.center)[:, columns], np.ones(len(X)), extras][picks]
        with threads(2):
            found = design.gram(weights, picks, columns, extras)
        assert_allclose(found, rows.T * weights @ rows, atol=1e-11)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_a_deadline_leaves_a_useful_model(table, l1_ratio):
    X, y = table(n_classes=2)
    with deadline(0):
        model = tercet.LogisticRegression(l1_ratio=l1_ratio).fit(X, y)
    assert model.n_iter_[0] == 1
    assert model.score(X, y) > 0.7


@pytest.mark.parametrize("inverse_strength", [0.01, 3.0])
def test_the_hinge_is_optimal_whether_sweeps_finish_it_or_newton(table, inverse_strength):
    X, y = table(300, 60, n_classes=2)
    objective = Hinge() + L2(1 / (300 * inverse_strength))
    ours = tercet.LinearClassifier(objective, QuadraticProgram(tol=1e-9)).fit(X, y)
    theirs = SVC(kernel="linear", C=inverse_strength, tol=1e-8).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)
