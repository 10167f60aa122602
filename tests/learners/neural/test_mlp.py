import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import tercet
from tercet import DataError, MLPClassifier, MLPRegressor, ParameterError
from tercet.core.deadline import clock, deadline
from tercet.objectives import L1, L2, Hinge, KLDivergence, LogLoss, Quantile, SquaredError
from tercet.optimizers import Adam, ConjugateGradient, GradientDescent, QuasiNewton

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(450, 6))
Y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.3 * GENERATOR.normal(size=450)
TARGETS = {
    "number": Y,
    "numbers": np.c_[Y, X[:, 0]],
    "binary": Y > 0,
    "classes": np.array(["low", "middle", "high"])[np.digitize(Y, [-1, 1])],
    "labels": (X[:, :3] > 0).astype(int),
}


def both(target, **settings):
    name = "MLPRegressor" if target.startswith("number") else "MLPClassifier"
    return [
        getattr(module, name)(random_state=3, **settings) for module in (tercet, neural_network)
    ]


def outputs(model, rows=X):
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "settings",
    [
        {"hidden_layer_sizes": (20, 9), "alpha": 1.0},
        {"activation": "tanh", "batch_size": 64, "shuffle": False, "beta_1": 0.5},
        {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.1},
        {"solver": "sgd", "activation": "logistic", "nesterovs_momentum": False},
    ],
)
def test_a_seed_gives_the_network_of_scikit_learn(target, settings):
    ours, theirs = (m.fit(X, TARGETS[target]) for m in both(target, max_iter=8, **settings))
    assert_allclose(outputs(ours), outputs(theirs), atol=1e-4)
    assert ours.predict(X).shape == theirs.predict(X).shape
    for name in ("coefs_", "intercepts_"):
        for mine, other in zip(getattr(ours, name), getattr(theirs, name), strict=True):
            assert_allclose(mine, other, atol=1e-4)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(theirs, name)
    # scikit-learn reports the mean over several numbers, although it descends on their sum.
    if target != "numbers":
        assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"solver": "sgd", "learning_rate": "adaptive"}])
def test_it_stops_where_scikit_learn_does(settings):
    models = both("binary", activation="tanh", tol=0.003, n_iter_no_change=3, **settings)
    ours, theirs = (model.fit(X, Y > 0) for model in models)
    assert ours.n_iter_ == theirs.n_iter_ < 200


def test_the_poisson_loss_is_that_of_scikit_learn():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    ours, theirs = (m.fit(X, counts) for m in both("number", loss="poisson", max_iter=8))
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-4)


@pytest.mark.parametrize("optimizer", [QuasiNewton(), ConjugateGradient()])
def test_without_hidden_layers_it_is_logistic_regression(optimizer):
    y, weights = TARGETS["classes"], np.arange(450) % 3
    ours = MLPClassifier((), alpha=2.0, optimizer=optimizer, random_state=0).fit(X, y, weights)
    theirs = linear_model.LogisticRegression(C=0.5, tol=1e-9).fit(X, y, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)


def test_in_whole_batches_weights_are_copies():
    copies = np.arange(450) % 3
    network = MLPRegressor(batch_size=1000, alpha=5.0, max_iter=20, random_state=0)
    expected = network.fit(X.repeat(copies, axis=0), Y.repeat(copies)).predict(X)
    assert_allclose(network.fit(X, Y, copies).predict(X), expected, atol=1e-4)


def test_weights_count_in_batches_of_one_row():
    network = MLPRegressor(hidden_layer_sizes=(), batch_size=1, max_iter=30, random_state=0)
    network.fit(np.zeros((200, 1)), np.arange(200) % 2, 1 + 8 * (np.arange(200) % 2))
    assert network.predict([[0.0]])[0] == pytest.approx(0.9, abs=0.03)


def test_sparse_rows_give_the_dense_network():
    rows = X * (X > 0.5)
    network = MLPClassifier(max_iter=10, random_state=0)
    expected = network.fit(rows, Y > 0).predict_proba(rows)
    sparse = scipy.sparse.csc_matrix(rows)
    assert_allclose(network.fit(sparse, Y > 0).predict_proba(sparse), expected, atol=1e-5)


class OwnSquares:
    def value(self, y, score):
        return (y - score) ** 2 / 2

    def gradient(self, y, score):
        return score - y


class OwnLogLoss(LogLoss):
    pass


@pytest.mark.parametrize(
    ("network", "own", "target"),
    [
        (MLPRegressor(), OwnSquares(), Y),
        (MLPRegressor(standardize_target=True, n_knots=8), OwnSquares(), 50 * TARGETS["numbers"]),
        (MLPClassifier(dropout=0.2), OwnLogLoss(), TARGETS["classes"]),
    ],
)
def test_a_loss_in_numpy_gives_what_the_fused_one_does(network, own, target):
    fused = outputs(network.set_params(max_iter=5, random_state=0).fit(X, target))
    general = outputs(network.set_params(objective=own).fit(X, target))
    assert_allclose(general, fused, atol=1e-4 * np.abs(fused).max())


def test_a_quantile_is_covered_in_any_unit():
    network = MLPRegressor(objective=Quantile(0.8), standardize_target=True, random_state=0)
    y = 1e9 + 1e-3 * Y
    assert np.mean(y <= network.fit(X, y).predict(X)) == pytest.approx(0.8, abs=0.04)


def test_margins_and_soft_labels():
    margins = MLPClassifier(objective=Hinge(), random_state=0).fit(X, TARGETS["classes"])
    by_log_loss = MLPClassifier(random_state=0).fit(X, TARGETS["classes"])
    assert np.mean(margins.predict(X) == by_log_loss.predict(X)) > 0.85
    assert margins.decision_function(X).shape == (450, 3)
    assert not hasattr(margins, "predict_proba")
    shares = np.exp(X[:, :3]) / np.exp(X[:, :3]).sum(axis=1, keepdims=True)
    soft = MLPClassifier((), solver="lbfgs", objective=KLDivergence(), random_state=0)
    assert_allclose(soft.fit(X, shares).predict_proba(X), shares, atol=0.01)


def test_an_l1_penalty_gives_the_lasso():
    optimizer = Adam(0.05, schedule="linear", batch_size=450, max_iter=800)
    objective = SquaredError() + L1(0.1) + L2(0.1)
    network = MLPRegressor(
        hidden_layer_sizes=(), objective=objective, optimizer=optimizer, n_iter_no_change=800
    )
    expected = linear_model.ElasticNet(0.2).fit(X, Y).coef_
    assert_allclose(network.fit(X, Y).coefs_[0][:, 0], expected, atol=2e-3)


def test_early_stopping_keeps_the_best_epoch():
    y = Y > 0
    network = MLPClassifier(learning_rate_init=0.05, scoring="loss", random_state=0)
    network.fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    assert network.n_iter_ == network.best_epoch_ + 11 == np.argmax(network.validation_scores_) + 12
    kept = log_loss(y[100:], network.predict_proba(X[100:]))
    assert -network.best_validation_score_ == pytest.approx(kept)
    network.set_params(scoring=None).fit(X[:100], y[:100], X_val=X[100:], y_val=y[100:])
    assert network.best_validation_score_ == pytest.approx(network.score(X[100:], y[100:]))
    inner = MLPRegressor(early_stopping=True, learning_rate_init=0.02, random_state=0).fit(X, Y)
    assert inner.t_ == 405 * inner.n_iter_ < 405 * 200
    assert inner.best_validation_score_ > 0.8


def test_averaging_calms_large_steps_and_a_refit_repeats_the_best_epoch():
    network = MLPRegressor(learning_rate_init=0.05, batch_size=8, max_iter=30, random_state=0)
    latest = network.fit(X, Y).score(X, Y)
    assert 1 - network.set_params(average=True).fit(X, Y).score(X, Y) < 0.8 * (1 - latest)
    network.set_params(n_knots=16, n_iter_no_change=30)
    expected = network.fit(X[:100], Y[:100], X_val=X[100:], y_val=Y[100:]).predict(X)
    network.set_params(max_iter=network.best_epoch_).fit(X[:100], Y[:100])
    assert_array_equal(network.predict(X), expected)


def test_dropout_holds_back_overfitting():
    def held_out_loss(dropout):
        network = MLPClassifier((128,), learning_rate_init=0.01, dropout=dropout, random_state=0)
        return log_loss(Y[60:] > 0, network.fit(X[:60], Y[:60] > 0).predict_proba(X[60:]))

    assert held_out_loss(0.8) < 0.85 * held_out_loss(0.0)


@pytest.mark.parametrize("target", ["number", "classes", "labels"])
def test_partial_fit_is_that_of_scikit_learn(target):
    y, models = TARGETS[target], both(target, shuffle=False)
    classes = {"classes": np.unique(y) if y.ndim == 1 else range(3)} if target != "number" else {}
    for rows in slice(0, 1), slice(1, 300), slice(300, 450):
        models = [
            pickle.loads(pickle.dumps(m.partial_fit(X[rows], y[rows], **classes))) for m in models
        ]
    assert_allclose(outputs(models[0]), outputs(models[1]), atol=1e-4)
    assert models[0].t_ == 450


def test_a_warm_start_goes_on_from_a_saved_network(tmp_path):
    network = MLPRegressor(n_knots=8, max_iter=10, warm_start=True, random_state=0).fit(X, Y)
    tercet.save(network, tmp_path / "network.tercet")
    loaded = tercet.load(tmp_path / "network.tercet")
    assert_array_equal(loaded.predict(X), network.predict(X))
    assert loaded.fit(X, Y).loss_curve_[10] < network.loss_


def test_embeddings_need_no_scaling_and_learn_steps():
    y = np.floor(3 * X[:, 0]) % 2
    settings = {"optimizer": Adam(0.02, schedule="cosine", max_iter=60), "random_state": 0}
    embedded, plain = MLPClassifier(n_knots=64, **settings), MLPClassifier(**settings)
    expected = embedded.fit(X[:350], y[:350]).predict_proba(X[350:])
    assert (
        embedded.score(X[350:], y[350:])
        > plain.fit(X[:350], y[:350]).score(X[350:], y[350:]) + 0.15
    )
    moved = X * [2.0**40, 2.0**-40, 1, 1, 1, 1] + [0, 0, 1e4, 0, 0, 0]
    assert_allclose(
        embedded.fit(moved[:350], y[:350]).predict_proba(moved[350:]), expected, atol=0.01
    )


@pytest.mark.parametrize(
    "settings", [{"dropout": 0.1, "n_knots": 8}, {"solver": "lbfgs"}, {"objective": Hinge()}, {}]
)
def test_a_team_of_threads_gives_the_same_network(settings):
    rows, y = np.tile(X, (6, 8)), np.tile(TARGETS["classes"], 6)
    rows = rows if settings else scipy.sparse.csr_array(rows)
    alone, team = (
        MLPClassifier((300, 200), max_iter=2, random_state=0, n_jobs=n_jobs, **settings).fit(
            rows, y
        )
        for n_jobs in (1, 3)
    )
    assert alone.loss_curve_ == team.loss_curve_
    assert_array_equal(alone.coefs_[0], team.coefs_[0])


def test_it_says_when_it_ran_out_of_epochs_but_not_of_time(recwarn):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        MLPRegressor(max_iter=2).fit(X, Y)
    with deadline(0):
        assert MLPRegressor().fit(X, Y).n_iter_ == 1
    MLPRegressor(optimizer=Adam(schedule="cosine", max_iter=2)).fit(X, Y)
    assert not recwarn.list


def test_a_deadline_hurries_an_annealed_schedule_to_its_end(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(clock, "now", lambda: float(next(ticks)))
    optimizer = Adam(0.05, schedule="linear", max_iter=10_000)
    network = MLPRegressor(optimizer=optimizer, n_iter_no_change=np.inf, random_state=0)
    with deadline(200):
        losses = network.fit(X, Y).loss_curve_
    assert 20 < len(losses) <= 200
    unhurried = network.set_params(optimizer__max_iter=len(losses)).fit(X, Y).loss_
    assert losses[-1] == pytest.approx(unhurried, rel=0.1)


def test_a_rate_that_is_too_high_is_cut_or_reported():
    network = MLPRegressor(optimizer=GradientDescent(10.0), random_state=0)
    assert network.fit(X, Y).score(X, Y) > 0.8
    with pytest.raises(DataError, match="diverged"):
        network.set_params(optimizer__schedule="constant").fit(X, 1e6 * Y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "lbfgs", "dropout": 0.1}, "can: Adam, GradientDescent"),
        ({"solver": "lbfgs", "objective": Hinge()}, "can: Adam, GradientDescent"),
        ({"optimizer": "adam"}, "QuasiNewton"),
        ({"objective": SquaredError()}, "logit"),
        ({"activation": "rel"}, "Did you mean 'relu'"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"dropout": 1}, "dropout"),
        ({"momentum": 2, "solver": "sgd"}, "momentum"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(ParameterError, match=message):
        MLPClassifier(**settings).fit(X, Y > 0)


def test_values_beyond_float32_are_refused():
    with pytest.raises(DataError, match="float32"):
        MLPRegressor().fit(X * 1e40, Y)


def test_weights_can_be_set():
    ours, theirs = (model.fit(X, Y) for model in both("number", max_iter=3))
    ours.coefs_ = theirs.coefs_ = [2 * weights for weights in theirs.coefs_]
    for model in ours, theirs:
        model.intercepts_[0] = np.linspace(-1, 1, 100)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    assert type(pickle.loads(pickle.dumps(ours.coefs_))) is list
    with pytest.raises(ParameterError, match=r"coefs_\[1\] must have the shape \(100, 1\)"):
        ours.coefs_[1] = np.ones(3)
    ours.coefs_ = [0 * weights for weights in ours.coefs_]
    assert np.abs(ours.partial_fit(X, Y).coefs_[0]).max() < 0.01  # it goes on from them
