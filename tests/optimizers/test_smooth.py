import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from tercet import ParameterError
from tercet.core.deadline import deadline
from tercet.optimizers import ConjugateGradient, QuasiNewton

pytestmark = pytest.mark.parametrize("kind", [QuasiNewton, ConjugateGradient])


class Rosenbrock:
    n_rows = 1

    def value_and_gradient(self, parameters, rows=None):
        return rosen(parameters), rosen_der(parameters)


class WrongGradient(Rosenbrock):
    def value_and_gradient(self, parameters, rows=None):
        return rosen(parameters), -rosen_der(parameters)


def test_finds_the_bottom_of_a_curved_valley(kind):
    outcome = kind(tol=1e-9).minimize(Rosenbrock(), np.zeros(10))
    assert outcome.stop == "converged"
    assert_allclose(outcome.solution, 1, atol=1e-7)
    assert np.all(np.diff(outcome.history) <= 1e-12)


def test_says_why_it_stopped(kind):
    outcome = kind(max_iter=3).minimize(Rosenbrock(), np.zeros(4))
    assert (outcome.stop, outcome.n_iterations) == ("iterations", 3)
    assert kind().minimize(WrongGradient(), np.zeros(4)).stop == "stalled"
    with deadline(0):
        assert kind().minimize(Rosenbrock(), np.zeros(4)).stop == "deadline"


def test_refuses_bad_limits(kind):
    with pytest.raises(ParameterError, match="max_iter"):
        kind(max_iter=0)
