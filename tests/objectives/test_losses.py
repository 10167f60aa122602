from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, minimize_scalar
from scipy.special import rel_entr, softmax

from tercet import ParameterError
from tercet import objectives as o
from tercet.optimizers.line_search import best_constant

REGRESSION = [
    o.SquaredError(),
    o.AbsoluteError(),
    o.Huber(0.7),
    o.Quantile(0.8),
    o.EpsilonInsensitive(0.3),
    o.Poisson(),
]
CLASSIFICATION = [o.LogLoss(), o.KLDivergence(), o.Hinge(), o.SquaredHinge()]
COSTS = o.CostMatrix([[0, 1, 4], [2, 0, 1], [9, 3, 0]])


def cases():
    generator = np.random.default_rng(0)
    for loss in REGRESSION:
        yield loss, generator.gamma(2, size=50), generator.normal(1, 2, size=50)
    for loss in *CLASSIFICATION, o.CostMatrix([[0, 1], [5, 0]]):
        yield loss, generator.integers(2, size=50) * 1.0, generator.normal(0, 2, size=50)
    for loss in *CLASSIFICATION, COSTS:
        yield loss, generator.integers(3, size=50) * 1.0, generator.normal(0, 2, size=(50, 3))
    yield o.KLDivergence(), generator.dirichlet([1] * 3, 50), generator.normal(size=(50, 3))
    yield o.KLDivergence(), generator.random(50), generator.normal(size=50)


def each_case(method):
    chosen = [case for case in cases() if hasattr(case[0], method)]
    ids = [type(case[0]).__name__ for case in chosen]
    return pytest.mark.parametrize(("loss", "y", "score"), chosen, ids=ids)


def slope(function, score, direction):
    return (function(score + 1e-6 * direction) - function(score - 1e-6 * direction)) / 2e-6


def directions(score):
    return [1.0] if score.ndim == 1 else np.eye(score.shape[1])


@each_case("gradient")
def test_gradient_is_the_slope_of_the_value(loss, y, score):
    slopes = [slope(partial(loss.value, y), score, way) for way in directions(score)]
    assert_allclose(loss.gradient(y, score).T, np.squeeze(slopes), atol=1e-6)


@each_case("hessian")
def test_hessian_is_the_slope_of_the_gradient(loss, y, score):
    slopes = sum(slope(partial(loss.gradient, y), score, way) * way for way in directions(score))
    assert_allclose(loss.hessian(y, score), slopes, atol=1e-6)


@each_case("kinks")
def test_kinks_describe_the_loss(loss, y, score):
    y, score = (y, score) if score.ndim == 1 else (y % 2, score[:, 0])
    low, high, below, above = loss.kinks(y)
    pieces = below * np.maximum(low - score, 0) + above * np.maximum(score - high, 0)
    assert_allclose(pieces, loss.value(y, score))


@each_case("best_constant")
def test_no_constant_beats_the_best(loss, y, score):
    weights, n_outputs = np.linspace(0.1, 2, len(y)), score[0].size

    def total(constant):
        return weights @ loss.value(y, np.zeros_like(score) + constant)

    found = total(best_constant(loss, y, weights, n_outputs))
    assert found <= minimize(total, np.zeros(n_outputs)).fun + 1e-9


def test_kl_divergence_is_relative_entropy():
    generator = np.random.default_rng(0)
    y, score = generator.dirichlet([1] * 4, 9), generator.normal(size=(9, 4))
    assert_allclose(o.KLDivergence().value(y, score), rel_entr(y, softmax(score, 1)).sum(axis=1))


def test_the_cost_loss_is_least_at_the_cheapest_decision():
    classes = np.arange(3.0)
    for shares in np.random.default_rng(0).dirichlet([1] * 3, 20):
        best = minimize(
            lambda score, p: p @ COSTS.value(classes, np.tile(score, (3, 1))),
            np.zeros(3),
            (shares,),
        )
        assert best.x.argmax() == COSTS.decide(shares) == np.argmin(shares @ COSTS.costs)


def test_utilities_are_negative_costs():
    gains = o.CostMatrix.of_utilities([[0, -1], [0, 4]])
    assert_array_equal(gains.decide([[0.81, 0.19], [0.79, 0.21]]), [0, 1])


@pytest.mark.parametrize("costs", [[[0, 1]], [[0, 1], [1]], [[0, np.nan], [1, 0]], "ab"], ids=str)
def test_a_cost_matrix_is_square_and_finite(costs):
    with pytest.raises(ParameterError, match="square table"):
        o.CostMatrix(costs)


@pytest.mark.parametrize("penalty", [o.L1(0.4), o.L2(0.4), o.ElasticNetPenalty(0.4, 0.3)], ids=repr)
@pytest.mark.parametrize("at", [-2.0, 0.1, 0.9])
def test_penalty_gradients_and_proximal_steps(penalty, at):
    point = np.array([at])
    assert_allclose(penalty.gradient(point), slope(penalty.value, point, 1.0), atol=1e-7)
    best = minimize_scalar(lambda v: penalty.value(np.array([v])) + (v - at) ** 2 / 3)
    assert_allclose(penalty.proximal(point, 1.5), best.x, atol=1e-6)


def test_losses_and_penalties_add():
    objective = o.L1(0.1) + o.Hinge() + o.L2(0.2)
    assert repr(objective) == "Hinge() + L1(strength=0.1) + L2(strength=0.2)"
    with pytest.raises(ParameterError, match="must be a loss"):
        o.Objective.of(o.L1())
