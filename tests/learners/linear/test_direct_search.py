import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics

import tercet
from tercet import LinearClassifier, LinearRegressor, ParameterError
from tercet import objectives as o
from tercet.optimizers import EvolutionStrategy, GeneticAlgorithm, QuasiNewton

both = pytest.mark.parametrize("optimizer", [EvolutionStrategy(), GeneticAlgorithm()], ids=type)
COSTS = np.array([[0, 1], [4, 0]])
MEASURES = {
    o.ErrorRate(): lambda y, guess: np.mean(y != guess),
    o.FScore(): lambda y, guess: 1 - 2 * (y @ guess) / (y.sum() + guess.sum()),
    o.CostMatrix(COSTS): lambda y, guess: COSTS[y, guess].mean(),
    o.ErrorRate(COSTS): lambda y, guess: COSTS[y, guess].mean(),
}


def with_outliers(n_rows):
    """A few far rows on the wrong side pull a convex loss well off the best line."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, 2))
    y = (X @ [1, 1] + 0.3 * generator.normal(size=n_rows) > 0.7).astype(np.int64)
    X[: n_rows // 20] += [7, 0]
    y[: n_rows // 20] = 0
    return X, y


def every_labelling_by_a_line(X):
    for one, other in itertools.permutations(range(len(X)), 2):
        sides = ((X - X[one]) @ ((X[other] - X[one])[::-1] * [1, -1]) > 0).astype(np.int64)
        for sides[one], sides[other] in itertools.product([0, 1], repeat=2):
            yield sides


@both
@pytest.mark.parametrize("objective", MEASURES, ids=repr)
def test_the_best_of_all_lines_is_found(objective, optimizer):
    (X, y), measure = with_outliers(40), MEASURES[objective]
    model = LinearClassifier(objective, optimizer).fit(X, y)
    least = min(measure(y, guess) for guess in every_labelling_by_a_line(X))
    assert measure(y, model.predict(X)) == pytest.approx(least)
    assert model.history_[-1] == pytest.approx(least)
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("objective", MEASURES, ids=repr)
def test_it_beats_logistic_regression_on_new_rows(objective):
    X, y = with_outliers(4000)
    models = LinearClassifier(objective, EvolutionStrategy()), LinearClassifier()
    found, logistic = (
        MEASURES[objective](y[1::2], model.fit(X[::2], y[::2]).predict(X[1::2])) for model in models
    )
    assert found < 0.7 * logistic


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_several_classes_with_weights(table, form):
    X, y = table(300, 4, 3)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    found, logistic = (
        LinearClassifier(objective).fit(form(X), y, weights) for objective in (o.FScore(2), None)
    )
    own, other = (
        metrics.fbeta_score(y, model.predict(X), beta=2, average="macro", sample_weight=weights)
        for model in (found, logistic)
    )
    assert own == pytest.approx(1 - found.history_[-1])
    assert own > other


def test_units_of_the_columns_change_nothing_and_the_model_is_saved(tmp_path):
    X, y = with_outliers(300)
    X = np.c_[np.round(X * 64) / 64, np.ones(len(X))]
    moved = X * [1, 2.0**-30, 1] + [1e9, 0, 0]
    model = LinearClassifier(o.ErrorRate(), EvolutionStrategy(step_size=1.5))
    expected = model.fit(X, y).predict(X)
    tercet.save(model.fit(moved, y), tmp_path / "model.tercet")
    loaded = tercet.load(tmp_path / "model.tercet")
    assert_array_equal(loaded.predict(moved), expected)
    assert (loaded.optimizer, loaded.coef_[0, 2]) == (model.optimizer, 0)


@pytest.mark.parametrize(
    ("objective", "n_classes"),
    [
        (o.LogLoss() + o.L2(0.05), 3),
        (o.Hinge() + o.L1(0.03), 2),
        (o.Huber() + o.L1(0.03), 0),
        (o.SquaredError() + o.NonNegative(), 0),
    ],
    ids=repr,
)
def test_convex_objectives_reach_their_optimum(table, objective, n_classes):
    X, y = table(120, 3, n_classes)
    learner = LinearClassifier if n_classes else LinearRegressor
    least = learner(objective).fit(X, y).history_.min()
    for optimizer, tolerance in (EvolutionStrategy(), 1e-7), (GeneticAlgorithm(restarts=0), 1e-2):
        found = learner(objective, optimizer).fit(X, y)
        assert found.history_[-1] == pytest.approx(least, rel=tolerance)


def test_a_users_loss_needs_no_gradient(table):
    class Capped:
        def value(self, y, score):
            return np.minimum(np.abs(y - score), 2.0)

    X = table(200, 3)[0][:, :2]
    y = X @ [0.5, -0.25] + 1e6
    y[:10] += 5
    assert_allclose(LinearRegressor(Capped()).fit(X, y).coef_, [0.5, -0.25], atol=1e-5)


def test_pairings(table):
    X, y = table(n_classes=2)
    assert LinearClassifier.pairings()["FScore"] == ["EvolutionStrategy", "GeneticAlgorithm"]
    with pytest.raises(ParameterError, match=r"can: EvolutionStrategy\(\), GeneticAlgorithm\(\)"):
        LinearClassifier(o.ErrorRate(), QuasiNewton()).fit(X, y)
    with pytest.raises(ParameterError, match="use LinearClassifier"):
        LinearRegressor(o.ErrorRate()).fit(X, y)
    with pytest.raises(ParameterError, match="must be a loss"):
        tercet.BoostedTreesClassifier(objective=o.ErrorRate() + o.L2()).fit(X, y)
    with pytest.raises(ParameterError, match="for 3 classes"):
        LinearClassifier(o.ErrorRate(1 - np.eye(3))).fit(X, y)
