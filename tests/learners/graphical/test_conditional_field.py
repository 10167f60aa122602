"""The conditional random field, against enumeration and logistic regression."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import tercet
from tercet import ConditionalRandomField, DataError, ParameterError
from tercet.core.pool import threads
from tercet.objectives import L1, L2, ElasticNetPenalty, Hinge, LogLoss, NonNegative
from tercet.optimizers import ConjugateGradient, ProximalGradient, QuasiNewton


def tagged(n_sequences, seed=0):
    """Labels tend to repeat, and show through a noisy symbol and a noisy number."""
    generator, X, y = np.random.default_rng(seed), [], []
    for length in generator.integers(1, 6, n_sequences):
        labels = (generator.integers(3) + np.cumsum(generator.random(length) < 0.2)) % 3
        shown = np.where(generator.random(length) < 0.6, labels, generator.integers(5, size=length))
        sizes = labels - 1 + generator.normal(size=length)
        X.append(
            [{f"s{symbol}": 1, "size": size} for symbol, size in zip(shown, sizes, strict=True)]
        )
        y.append(labels.tolist())
    return X, y


def enumerated_loss(weights, moves, X, y):
    total = 0.0
    for tokens, labels in zip(X, y, strict=True):
        scores = np.array(
            [
                [sum(v * weights.get((f, at), 0) for f, v in t.items()) for at in range(3)]
                for t in tokens
            ]
        )
        paths = np.array([*itertools.product(range(3), repeat=len(tokens)), labels])
        logs = scores[np.arange(len(tokens)), paths].sum(1) + moves[
            paths[:, :-1], paths[:, 1:]
        ].sum(1)
        total += logsumexp(logs[:-1]) - logs[-1]
    return total / len(X)


@pytest.mark.parametrize(
    ("penalty", "optimizer"),
    [
        (L2(0.05), QuasiNewton()),
        (L2(0.05), ConjugateGradient()),
        (L1(0.05), ProximalGradient()),
        (ElasticNetPenalty(0.05), ProximalGradient()),
    ],
    ids=repr,
)
def test_the_fit_minimizes_the_enumerated_objective(penalty, optimizer):
    X, y = tagged(25)
    model = ConditionalRandomField(LogLoss() + penalty, optimizer, all_pairs=True).fit(X, y)
    pairs = list(itertools.product(["size", *(f"s{at}" for at in range(5))], range(3)))

    def objective(point):
        weights = dict(zip(pairs, point[9:], strict=True))
        return enumerated_loss(weights, point[:9].reshape(3, 3), X, y) + penalty.value(point)

    best = np.append(model.transitions_, [model.weights_.get(pair, 0) for pair in pairs])
    assert objective(best) == pytest.approx(model.history_[-1])
    assert all(
        objective(best + step) > objective(best)
        for step in np.vstack([np.eye(27), -np.eye(27)]) / 1e3
    )
    assert (len(model.weights_) < len(pairs)) == (penalty.l1 > 0)


def test_sequences_of_one_token_are_logistic_regression():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 4))
    y = (X[:, :3] + generator.normal(size=(200, 3))).argmax(axis=1)
    model = ConditionalRandomField(LogLoss() + L2(1 / 200), QuasiNewton()).fit(
        X[:, None], y[:, None]
    )
    peer = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, y)
    assert_allclose(np.vstack(model.predict_proba(X[:, None])), peer.predict_proba(X), atol=1e-4)


def test_threads_and_files_change_nothing(tmp_path):
    X, y = tagged(8000)
    with threads(1):
        model = ConditionalRandomField().fit(X, y)
    tercet.save(model, tmp_path / "model.tercet")
    copies = tercet.load(tmp_path / "model.tercet"), pickle.loads(pickle.dumps(model))
    for copy in *copies, ConditionalRandomField(n_jobs=3).fit(X, y):
        assert_array_equal(
            np.vstack(copy.predict_proba(X[:50])), np.vstack(model.predict_proba(X[:50]))
        )
    assert model.predict([X[7]]) == model.predict(X)[7:8]
    assert model.score(*tagged(500, seed=1)) > 0.8
    assert model.predict([[], [{"never seen": 1}]])[0] == []


def test_each_form_of_token_gives_its_features():
    y = [["a", "b"]]
    first = {
        "word": "x",
        "last": {"is_upper": True, "size": 2},
        "tags": ["p"],
        "no": None,
        "off": 0,
    }
    found = ConditionalRandomField().fit([[first, {"q"}]], y).weights_
    assert {name for name, _ in found} == {"word=x", "last=is_upper", "last=size", "tags=p", "q"}
    assert found["last=size", "a"] == pytest.approx(2 * found["word=x", "a"], rel=0.02)
    by_words = ConditionalRandomField().fit([["Hi", "there"]], y)
    assert (
        by_words.weights_
        == ConditionalRandomField().fit([tercet.word_features(["Hi", "there"])], y).weights_
    )
    assert ConditionalRandomField(LogLoss() + L1(100)).fit([["Hi", "there"]], y).predict(
        [["x"]]
    ) == [["a"]]
    positive = ConditionalRandomField(LogLoss() + L2(0.1) + NonNegative()).fit(*tagged(30))
    assert min(positive.weights_.values()) > 0


def test_a_search_can_tune_the_penalty():
    grid = {"objective__strength": [1e-2, 1e3]}
    search = GridSearchCV(ConditionalRandomField(LogLoss() + L1()), grid, cv=2).fit(*tagged(100))
    assert search.best_params_ == {"objective__strength": 1e-2}


@pytest.mark.parametrize(
    ("settings", "X", "y", "message"),
    [
        ({}, ["a", "b"], ["x", "y"], "list of sequences"),
        ({}, [["a", "b"]], [["x"]], "2 tokens, but 1 labels"),
        ({}, [["a"]], None, "a list of labels for each"),
        ({}, [["a", "b"]], [["x", None]], "Token 1 has no label"),
        ({}, [[{"size": np.nan}]], [["x"]], "'size' has the value nan"),
        ({"objective": Hinge()}, [["a"]], [["x"]], "is LogLoss"),
        ({"objective": LogLoss() + L1(), "optimizer": QuasiNewton()}, [["a"]], [["x"]], "Proximal"),
    ],
)
def test_faults_are_named(settings, X, y, message):
    with pytest.raises((DataError, ParameterError), match=message):
        ConditionalRandomField(**settings).fit(X, y)


def test_english_is_tagged(real_data):
    folder = real_data / "sequences" / "ud_english_ewt"
    train, test = (
        tercet.read_conll(folder / f"en_ewt-ud-{part}.conllu.gz") for part in ("dev", "test")
    )
    assert (len(test.sentences), sum(map(len, test.sentences))) == (2077, 25_094)
    assert ConditionalRandomField().fit(*train).score(*test) > 0.905
