from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

from tercet import ParameterError
from tercet.core.deadline import deadline
from tercet.objectives import AbsoluteError, LogLoss, SquaredError
from tercet.optimizers import Adam, GradientDescent
from tercet.optimizers.updates import at_rest, descend


@dataclass
class Linear:
    X: np.ndarray
    y: np.ndarray
    loss: object

    @property
    def n_rows(self):
        return len(self.y)

    def value_and_gradient(self, parameters, rows=None):
        X, y = (self.X, self.y) if rows is None else (self.X[rows], self.y[rows])
        scores = X @ parameters
        return self.loss.value(y, scores).mean(), X.T @ self.loss.gradient(y, scores) / len(y)


def linear(loss, scale=1.0):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 5)) + generator.normal(size=(200, 1))
    y = X @ [1, -2, 3, 0, 0.5] + 2 * generator.normal(size=200)
    return Linear(X * scale, (y > 0) * 1.0 if isinstance(loss, LogLoss) else y, loss)


def optimum(problem):
    return minimize(problem.value_and_gradient, np.zeros(5), jac=True, tol=1e-12)


@pytest.mark.parametrize("loss", [SquaredError(), LogLoss()], ids=repr)
@pytest.mark.parametrize(
    "optimizer",
    [
        GradientDescent(),
        GradientDescent(momentum=0),
        GradientDescent(nesterov=False),
        GradientDescent(100.0),
        Adam(),
    ],
)
def test_the_optimum_is_reached(optimizer, loss):
    problem = linear(loss)
    outcome = optimizer.minimize(problem, np.zeros(5))
    assert outcome.stop == "converged"
    assert len(outcome.history) == outcome.n_iterations
    assert_allclose(outcome.solution, optimum(problem).x, atol=1e-4)


@pytest.mark.parametrize("schedule", ["adaptive", "cosine", "linear", "one_cycle"])
@pytest.mark.parametrize("kind", [GradientDescent, Adam])
def test_mini_batches_reach_the_optimum(kind, schedule):
    problem = linear(LogLoss())
    outcome = kind(batch_size=64, schedule=schedule).minimize(problem, np.zeros(5))
    assert outcome.stop == "converged"
    assert outcome.history.min() == pytest.approx(optimum(problem).fun, rel=1e-4)


@pytest.mark.parametrize("optimizer", [GradientDescent(), Adam()])
def test_a_kink_is_no_obstacle(optimizer):
    problem = linear(AbsoluteError())
    outcome = optimizer.minimize(problem, np.zeros(5))
    assert outcome.stop == "converged"
    assert outcome.history.min() <= optimum(problem).fun * (1 + 1e-4)


def test_weight_decay_without_momentum_is_ridge():
    problem = linear(SquaredError())
    X, y = problem.X, problem.y
    ridge = np.linalg.solve(X.T @ X / 200 + 0.5 * np.eye(5), X.T @ y / 200)
    outcome = GradientDescent(momentum=0, weight_decay=0.5).minimize(problem, np.zeros(5))
    assert outcome.stop == "converged"
    assert_allclose(outcome.solution, ridge, atol=1e-5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Adam(0.01), lambda w: AdamOptimizer(w, 0.01)),
        (GradientDescent(0.01), lambda w: SGDOptimizer(w, 0.01)),
        (GradientDescent(0.01, nesterov=False), lambda w: SGDOptimizer(w, 0.01, nesterov=False)),
    ],
)
def test_steps_are_those_of_scikit_learn(ours, theirs):
    gradients = np.random.default_rng(0).normal(size=(20, 37))
    descent, expected = at_rest(np.ones(37)), [np.ones(37)]
    peer = theirs(expected)
    for step, gradient in enumerate(gradients, 1):
        descent.gradient[:37] = gradient
        descend(ours.rule, descent, 0, 37, 0.01, 0.0, step)
        peer.update_params(expected, [gradient])
    assert_allclose(descent.parameters[:37], expected[0], rtol=1e-12)


def test_the_outcome_says_why_it_stopped():
    problem, start = linear(SquaredError()), np.zeros(5)
    assert Adam(max_iter=3).minimize(problem, start).stop == "iterations"
    assert Adam(max_iter=30, schedule="cosine").minimize(problem, start).stop == "iterations"
    diverged = GradientDescent(100.0, schedule="constant").minimize(problem, start)
    assert diverged.stop == "stalled"
    assert np.isfinite(diverged.solution).all()
    with deadline(0):
        assert Adam().minimize(problem, start).stop == "deadline"


def test_a_schedule_may_be_a_function():
    optimizer = Adam(1.0, schedule=lambda epochs, planned: 0.5 ** np.floor(epochs))
    assert optimizer.rates(2, 2, 10).tolist() == [0.25, 0.25]


@pytest.mark.parametrize(
    "settings", [{"learning_rate": 0}, {"schedule": "cosin"}, {"batch_size": 0.5}, {"beta_1": 1}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ParameterError, match=next(iter(settings))):
        Adam(**settings)
