from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from tercet import DataError, LinearClassifier, LinearRegressor, ParameterError, optimizers
from tercet import objectives as o
from tercet.learners.linear.fitting import suitable_optimizers

PENALTIES = [o.L2(0.0), o.L2(0.05), o.L1(0.03), o.ElasticNetPenalty(0.05)]
CASES = [
    *((loss, 0) for loss in (o.SquaredError(), o.Huber(), o.Poisson(), o.AbsoluteError())),
    *((loss, 0) for loss in (o.Quantile(0.8), o.EpsilonInsensitive(0.5))),
    *((loss, 2) for loss in (o.LogLoss(), o.Hinge(), o.SquaredHinge())),
    *((loss, 3) for loss in (o.LogLoss(), o.KLDivergence(), o.SquaredHinge())),
    (o.CostMatrix([[0, 1, 4], [2, 0, 1], [9, 3, 0]]), 3),
]


def value_of(model, X, y):
    objective, scores = o.Objective.of(model.objective), model.representation_.scores(X)
    losses = objective.loss.value(y * 1.0, scores[:, 0] if scores.shape[1] == 1 else scores)
    return losses.mean() + sum(penalty.value(model.coef_) for penalty in objective.penalties)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize(("loss", "n_classes"), CASES, ids=lambda case: str(case).split("(")[0])
def test_all_optimizers_reach_the_same_optimum(table, loss, n_classes, penalty):
    X, y = table(120, 4, n_classes)
    y = np.abs(y) if loss == o.Poisson() else y
    learner, objective = LinearClassifier if n_classes else LinearRegressor, loss + penalty
    values = {}
    for name in suitable_optimizers(objective)[:-2]:  # test_direct_search.py has the black boxes
        is_rough = name in ("Adam", "GradientDescent")
        optimizer = getattr(optimizers, name)(**({"max_iter": 1500} if is_rough else {}))
        for form in (np.asarray,) if is_rough else (np.asarray, sparse.csr_array):
            model = learner(objective, optimizer).fit(form(X), y)
            values[name, form.__name__] = value_of(model, X, y)
            assert model.history_.min() == pytest.approx(value_of(model, X, y), rel=1e-4)
    least, has_corners = min(values.values()), penalty.l1 > 0 or hasattr(loss, "kinks")
    tolerances = {"QuadraticProgram": 2e-5} | dict.fromkeys(
        ["Adam", "GradientDescent"], 2e-3 if has_corners else 1e-7
    )
    for (name, form), value in values.items():
        assert value - least <= tolerances.get(name, 1e-9) * max(abs(least), 1), (name, form)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(333, 5), (40, 70)])
@pytest.mark.parametrize(
    ("loss", "n_classes"),
    [(o.SquaredError(), 0), (o.LogLoss(), 2), (o.LogLoss(), 11), (o.SquaredHinge(), 2)],
)
@pytest.mark.parametrize("penalty", [o.L2(0.1), o.ElasticNetPenalty(0.1)], ids=repr)
def test_fused_paths_agree_with_the_general_one(table, form, shape, loss, n_classes, penalty):
    class Unknown(type(loss)):
        """The same loss, which no fast path recognizes."""

    X, y = table(*shape, n_classes)
    weights = np.random.default_rng(0).random(len(y))
    learner = LinearClassifier if n_classes else LinearRegressor
    fused, general = (learner(own + penalty).fit(form(X), y, weights) for own in (loss, Unknown()))
    assert_allclose(fused.coef_, general.coef_, atol=1e-4)
    assert fused.history_[-1] == pytest.approx(general.history_[-1], abs=1e-8)


@dataclass(frozen=True)
class Expectile:
    tau: float = 0.8

    def value(self, y, score):
        return np.abs(self.tau - (y < score)) * (y - score) ** 2

    def gradient(self, y, score):
        return 2 * np.abs(self.tau - (y < score)) * (score - y)


@pytest.mark.parametrize(
    "name", ["QuasiNewton", "ConjugateGradient", "ProximalGradient", "Adam", "GradientDescent"]
)
def test_a_users_loss_needs_only_a_gradient(table, name):
    X, y = table()
    best = minimize(lambda w: Expectile().value(y, X @ w[1:] + w[0]).mean(), np.zeros(7)).x
    model = LinearRegressor(Expectile(), getattr(optimizers, name)()).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], best, atol=1e-4)


class Quartic(o.Penalty):
    def value(self, coefficients):
        return np.sum(coefficients**4)

    def gradient(self, coefficients):
        return 4 * coefficients**3


class Length(o.Penalty):
    def value(self, coefficients):
        return np.linalg.norm(coefficients)

    def proximal(self, coefficients, step):
        return coefficients * max(0, 1 - step / (np.linalg.norm(coefficients) or 1))


@pytest.mark.parametrize("penalty", [Quartic(), Length()])
def test_a_users_penalty(table, penalty):
    X, y = table()
    best = minimize(
        lambda w: np.mean((y - X @ w[1:] - w[0]) ** 2) / 2 + penalty.value(w[1:]), np.ones(7)
    )
    model = LinearRegressor(o.SquaredError() + penalty).fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], best.x, atol=1e-4)


def test_mini_batches_approach_the_optimum(table):
    X, y = table(n_classes=3)
    optimizer = optimizers.Adam(0.05, schedule="linear", batch_size=25, max_iter=150)
    found, best = (LinearClassifier(optimizer=own).fit(X, y) for own in (optimizer, None))
    assert found.history_[-1] == pytest.approx(best.history_[-1], rel=1e-3)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_soft_labels_give_back_the_model_that_made_them(table, n_classes):
    X, _ = table()
    shares = softmax(X @ np.random.default_rng(0).normal(0, 0.4, (6, n_classes)) + 1, axis=1)
    model = LinearClassifier(o.KLDivergence()).fit(X, shares)
    assert_allclose(model.predict_proba(X), shares, atol=1e-6)
    if n_classes == 2:
        assert_allclose(model.fit(X, shares[:, 1]).predict_proba(X), shares, atol=1e-6)
    with pytest.raises(DataError, match="probabilities"):
        model.fit(X, 2 * shares)


def test_a_cost_matrix_lowers_the_cost(table):
    X, y = table(2000, n_classes=2)
    costs = o.CostMatrix([[0, 1], [10, 0]])
    plain, aware = (LinearClassifier(own).fit(X, y) for own in (o.LogLoss(), costs))
    assert costs.matrix[y, aware.predict(X)].mean() < 0.6 * costs.matrix[y, plain.predict(X)].mean()
    assert np.mean(aware.predict(X) == costs.decide(plain.predict_proba(X))) > 0.95
    assert not hasattr(aware, "predict_proba")


@pytest.mark.parametrize("loss", [o.Huber(), o.AbsoluteError(), o.Quantile(0.3)], ids=repr)
def test_the_size_of_an_outlier_does_not_matter_to_a_robust_loss(table, loss):
    X, y = table()
    fits = [LinearRegressor(loss).fit(X, np.append(y[:-1], size)) for size in (1e2, 1e9)]
    assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-4)


def test_a_bad_pairing_lists_the_good_ones(table):
    X, y = table(n_classes=2)
    with pytest.raises(ParameterError, match=r"can: LinearProgram\(\), Adam\(\), GradientDescent"):
        LinearClassifier(o.Hinge() + o.L1(), optimizers.Newton()).fit(X, y)
    with pytest.raises(ParameterError, match="use LinearClassifier"):
        LinearRegressor(o.Hinge()).fit(X, y)
    with pytest.raises(ParameterError, match="use LinearRegressor"):
        LinearClassifier(o.Huber()).fit(X, y)
    assert LinearClassifier.pairings()["Hinge + L2"][0] == "QuadraticProgram"


def test_a_short_fit_warns(table):
    with pytest.warns(ConvergenceWarning, match="ran out of iterations"):
        LinearClassifier(optimizer=optimizers.Newton(max_iter=1)).fit(*table(n_classes=2))


def test_grid_search_reaches_the_penalty(table):
    model = LinearRegressor(o.Huber() + o.L1())
    search = GridSearchCV(model, {"objective__strength": [10.0, 0.01]}, cv=2).fit(*table())
    assert_array_equal(search.best_estimator_.objective.penalties, [o.L1(0.01)])
