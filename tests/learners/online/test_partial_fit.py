"""Linear models, naive Bayes and networks that learn in parts, and test-then-train evaluation."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import SGDClassifier

import tercet
from tercet import LinearClassifier, LinearRegressor, objectives
from tercet.objectives import L1, L2, Hinge, LogLoss, SquaredError, SquaredHinge
from tercet.optimizers import Adam, GradientDescent, Newton

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(20_000, 9))
AMOUNT = X @ np.linspace(-1, 1, 9) + 3 + GENERATOR.normal(size=len(X))
PAIR, TRIO = (AMOUNT > 3.5).astype(int), np.digitize(AMOUNT, [2, 4])


def in_parts(model, X, y, edges=()):
    options = {"classes": np.unique(y)} if is_classifier(model) else {}
    for start, stop in zip((0, *edges), (*edges, len(y)), strict=True):
        model.partial_fit(X[start:stop], y[start:stop], **options)
    return model


def scorer(model):
    return getattr(model, "predict_proba", None) or getattr(
        model, "decision_function", model.predict
    )


@pytest.mark.parametrize("as_input", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("objective", "y"),
    [
        (LogLoss(), PAIR),
        (LogLoss() + L2(0.05), TRIO),
        (Hinge() + L2(0.01), PAIR),
        (SquaredHinge() + L2(0.01), TRIO),
        (SquaredError(), AMOUNT),
        (SquaredError() + L1(0.3), AMOUNT),
        (objectives.Quantile(0.9), AMOUNT),
        (objectives.Poisson(), np.random.default_rng(1).poisson(np.exp(X[:, 0] / 2)) * 1.0),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else repr(value),
)
def test_one_pass_comes_near_the_batch_optimum(objective, y, as_input):
    kind = LinearRegressor if y.dtype == float else LinearClassifier
    online = in_parts(kind(objective), as_input(X), y)
    batch, whole = kind(objective).fit(X[:5000], y[:5000]), objectives.Objective.of(objective)

    def value(model):
        own = np.squeeze(model.representation_.scores(X))
        penalty = sum(part.value(model.coef_) for part in whole.penalties)
        return whole.loss.value(y * 1.0, own).mean() + penalty

    assert value(online) < value(batch) + 0.015


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LinearClassifier(), TRIO),
        (LinearClassifier(Hinge(), Adam()), PAIR),
        (LinearRegressor(objectives.Huber()), AMOUNT),
        (LinearRegressor(optimizer=GradientDescent(0.001)), np.c_[AMOUNT, X[:, 0]]),
        (tercet.GaussianNB(), TRIO),
        (tercet.MultinomialNB(), TRIO),
        (tercet.BernoulliNB(binarize=1.0), TRIO),
        (tercet.CategoricalNB(), PAIR),
        (tercet.MLPClassifier(8, random_state=0), TRIO),
        (
            tercet.MLPRegressor(hidden_layer_sizes=8, solver="sgd", dropout=0.1, random_state=0),
            AMOUNT,
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_reloaded_model_goes_on_exactly(model, y, tmp_path):
    rows, y = np.abs(X[:900]), y[:900]
    live = in_parts(clone(model), rows[:500], y[:500])
    tercet.save(live, tmp_path / "model")
    both = live, tercet.load(tmp_path / "model")
    first, second = (scorer(in_parts(each, rows[500:], y[500:]))(rows) for each in both)
    assert_array_equal(first, second)


@pytest.mark.parametrize("as_input", [np.asarray, sparse.csr_array])
def test_how_the_rows_are_cut_changes_nothing(as_input):
    whole, cut = (
        in_parts(LinearClassifier(), as_input(X[:999]), TRIO[:999], edges)
        for edges in ((), (1, 2, 500))
    )
    assert_array_equal(whole.coef_, cut.coef_)


@pytest.mark.parametrize(("shift", "factor"), [(1e6, 1), (0, 1e-8), (0, 1e8)])
def test_units_of_the_columns_and_the_target_do_not_matter(shift, factor):
    plain = in_parts(LinearRegressor(), X[:2000], AMOUNT[:2000]).predict(X[:50])
    moved = in_parts(LinearRegressor(), X[:2000] * factor + shift, AMOUNT[:2000] * factor + shift)
    assert_allclose((moved.predict(X[:50] * factor + shift) - shift) / factor, plain, atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "y"), [(LogLoss(), TRIO), (LogLoss(), PAIR), (Hinge(), TRIO), (SquaredHinge(), PAIR)]
)
def test_a_fused_loss_is_the_objective_that_it_stands_for(loss, y):
    @dataclass(frozen=True)
    class Own(type(loss)):
        pass

    fused, general = (in_parts(LinearClassifier(each), X[:300], y[:300]) for each in (loss, Own()))
    assert_allclose(fused.coef_, general.coef_, atol=1e-10)


def test_a_change_late_in_a_long_stream_is_still_followed():
    x = np.random.default_rng(0).normal(size=(1_000_000, 1))
    y = x[:, 0] + (np.arange(len(x)) >= 997_000)
    noisy = y + np.random.default_rng(1).normal(size=len(x))
    assert abs(LinearRegressor().partial_fit(x, noisy).intercept_ - 1) < 0.1


def test_plain_descent_on_sparse_rows_is_that_of_scikit_learn():
    ours = LinearClassifier(LogLoss(), GradientDescent(0.05, momentum=0), fit_intercept=False)
    peer = SGDClassifier(
        "log_loss",
        penalty=None,
        learning_rate="constant",
        eta0=0.05,
        shuffle=False,
        fit_intercept=False,
    )
    rows = sparse.csr_array(X[:500] * (X[:500] > 0))
    ours, peer = (in_parts(model, rows, PAIR[:500]) for model in (ours, peer))
    assert_allclose(ours.coef_, peer.coef_, atol=1e-10)


@pytest.mark.parametrize("as_input", [np.asarray, sparse.csr_array])
def test_partial_fit_goes_on_from_a_fit(as_input):
    model = LinearRegressor().fit(as_input(X[:5000] * 10 + 7), AMOUNT[:5000])
    before = model.predict(X[:100] * 10 + 7)
    model.partial_fit(as_input(X[5000:5003] * 10 + 7), AMOUNT[5000:5003])
    assert 0 < np.abs(model.predict(X[:100] * 10 + 7) - before).max() < 0.3


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (LinearClassifier(optimizer=Newton()), "AdaGrad"),
        (LinearClassifier(optimizer=Adam(schedule="cosine")), "constant rate"),
        (LinearClassifier(LogLoss() + objectives.NonNegative()), "L1 or L2"),
        (LinearClassifier(class_weight="balanced"), "dict"),
    ],
)
def test_what_cannot_learn_row_by_row_is_refused(model, words):
    with pytest.raises(tercet.ParameterError, match=words):
        in_parts(model, X[:50], PAIR[:50])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LinearClassifier(), TRIO),
        (LinearClassifier(Hinge()), PAIR),
        (LinearRegressor(), AMOUNT),
        (tercet.GaussianNB(), TRIO),
        (tercet.BernoulliNB(), PAIR),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("n_fitted", [0, 30])
def test_prequential_is_predicting_and_then_learning_each_row(model, y, n_fitted):
    model = in_parts(clone(model), X[-n_fitted:], y[-n_fitted:]) if n_fitted else clone(model)
    found = tercet.prequential(model, X[:80], y[:80])
    options = {"classes": np.unique(y)} if is_classifier(model) else {}
    for at in range(80):
        if at > 10 and is_classifier(model):
            assert model.predict(X[[at]])[0] == found.predictions[at]
        if at > 10 and (found.probabilities is not None or not is_classifier(model)):
            kept = found.predictions if found.probabilities is None else found.probabilities
            assert_allclose(scorer(model)(X[[at]])[0], kept[at], atol=1e-8)
        model.partial_fit(X[[at]], y[[at]], **options)
    assert_allclose(scorer(found.estimator)(X[:9]), scorer(model)(X[:9]), atol=1e-8)


def test_prequential_scores_by_hand():
    y = np.array([1.0, 3, 2, 6])
    found = tercet.prequential(LinearRegressor(), np.zeros((4, 1)), y)
    assert_allclose(found.baseline, np.sqrt((4 + 0 + 16) / 3))
    assert_allclose(found.persistence, np.sqrt((4 + 1 + 16) / 3))
    squares = (found.predictions - y) ** 2
    assert_allclose(found.running(2)[-1], np.sqrt(squares[-2:].mean()))
    peer = tercet.prequential(SGDClassifier(random_state=0), X[:3000], PAIR[:3000], batch_size=100)
    assert peer.score > peer.baseline + 0.1
    with pytest.raises(tercet.ParameterError, match="no partial_fit"):
        tercet.prequential(tercet.Ridge(), X, AMOUNT)
