import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_classification

import tercet
from tercet.core.deadline import deadline
from tercet.learners.svm.gram import ComputedGram
from tercet.objectives import (
    L1,
    L2,
    AbsoluteError,
    EpsilonInsensitive,
    Hinge,
    LogLoss,
    Quantile,
    SquaredHinge,
)
from tercet.optimizers import QuadraticProgram
from tercet.optimizers.dual import Dual
from tercet.representations.kernel_expansion import KernelFunction

LOSSES = [Hinge(), SquaredHinge(), EpsilonInsensitive(0.3), AbsoluteError(), Quantile(0.8)]
by_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)


def problem(loss, n_rows, n_features, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, n_features)) * (generator.random((n_rows, n_features)) < 0.6)
    y = X[:, 0] - X[:, 1] + 0.5 + generator.normal(size=n_rows)
    is_margin = isinstance(loss, Hinge | SquaredHinge)
    return X, 1.0 * (y > 0) if is_margin else y, generator.integers(0, 4, n_rows) * 1.0


def value(loss, strength, X, y, weights, line):
    mean = np.average(loss.value(y, X @ line[:-1] + line[-1]), weights=weights)
    return mean + strength * line[:-1] @ line[:-1] / 2


@by_loss
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_newton_steps_and_sweeps_reach_one_minimum(loss, fit_intercept, layout):
    X, y, weights = problem(loss, 200, 6)
    optimizer, objective = QuadraticProgram(tol=1e-9), loss + L2(0.05)
    narrow = optimizer.minimize_linear(objective, layout(X), y, weights, fit_intercept)
    padded = layout(np.c_[X, np.zeros((len(X), 500))])  # too wide for Newton's method
    wide = optimizer.minimize_linear(objective, padded, y, weights, fit_intercept)
    assert narrow.stop == wide.stop == "converged"
    assert_allclose(wide.solution[:6], narrow.solution[:6], atol=2e-4)
    least = value(loss, 0.05, X, y, weights, narrow.solution)
    assert_allclose([narrow.history[-1], wide.history[-1]], least, rtol=1e-8)
    nudges = np.random.default_rng(1).normal(0, 1e-3, (300, 7)) * ([1] * 6 + [fit_intercept])
    assert min(value(loss, 0.05, X, y, weights, narrow.solution + each) for each in nudges) > least


@pytest.mark.parametrize("n_features", [6, 450])
def test_a_penalized_intercept_is_liblinears(n_features):
    X, y, _ = problem(Hinge(), 300, n_features)
    peer = svm.LinearSVC(loss="hinge", intercept_scaling=0.2, tol=1e-9, max_iter=10**6).fit(X, y)
    found = QuadraticProgram(tol=1e-10).minimize_linear(
        Hinge() + L2(1 / 300), X, y, intercept_scaling=0.2
    )
    assert_allclose(found.solution, np.append(peer.coef_, peer.intercept_), atol=1e-4)


@by_loss
@pytest.mark.parametrize("strength", [1e-7, 1e-3, 100])
@pytest.mark.parametrize("tol", [1e-5, 1e-10])
def test_converges_on_badly_scaled_columns(loss, strength, tol):
    for seed in range(5):
        X, y, weights = problem(loss, 400, 5, seed)
        X = np.c_[X * [1e6, 1, 1e-6, 1, 30] + [0, 1e6, 0, 0, 0], X[:, 3]]
        found = QuadraticProgram(tol=tol).minimize_linear(loss + L2(strength), X, y, weights)
        assert found.stop == "converged"


def test_a_wild_target_does_not_end_the_search_early():
    X, y, _ = problem(AbsoluteError(), 300, 4)
    fits = [
        QuadraticProgram().minimize_linear(AbsoluteError() + L2(0.01), X, np.r_[wild, y[1:]])
        for wild in (1e2, 1e9)
    ]
    assert_allclose(fits[0].solution, fits[1].solution, atol=1e-2)


def test_a_start_fixes_the_sum_as_a_one_class_machine_needs():
    X, _ = make_classification(1500, 4, random_state=0)
    zeros, start = np.zeros(len(X)), 1.0 * (np.arange(len(X)) < 150)
    gram = ComputedGram(KernelFunction("rbf", 0.25), X)
    found = QuadraticProgram(tol=1e-7).minimize_dual(Dual(zeros, zeros, zeros + 1), gram, start)
    scores = gram.multiply(*[np.arange(len(X))] * 2, found.solution[:-1]) + found.solution[-1]
    peer = svm.OneClassSVM(nu=0.1, gamma=0.25, tol=1e-7).fit(X)
    assert_allclose(scores, peer.decision_function(X), atol=1e-4)
    assert np.all(np.diff(found.history) <= 0)
    assert_allclose(found.history[-1], found.solution[:-1] @ (scores - found.solution[-1]) / 2)


@pytest.mark.parametrize("n_features", [6, 450])
def test_says_why_it_stopped(n_features):
    X, y, _ = problem(Hinge(), 500, n_features)
    assert QuadraticProgram(2).minimize_linear(Hinge() + L2(1e-3), X, y).stop == "iterations"
    with deadline(0):
        assert QuadraticProgram().minimize_linear(Hinge() + L2(1e-3), X, y).stop == "deadline"


@pytest.mark.parametrize(
    "objective", [Hinge() + L1(1), Hinge() + L2(0), LogLoss() + L2(1)], ids=str
)
def test_an_objective_with_no_such_dual_is_refused(objective):
    with pytest.raises(tercet.ParameterError, match="takes one of Hinge"):
        QuadraticProgram().minimize_linear(objective, np.eye(2), np.array([0.0, 1.0]))
