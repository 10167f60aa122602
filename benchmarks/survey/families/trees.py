"""Trees, forests, the isolation forest, rule sets and logic programs."""

import numpy as np
from sklearn.metrics import roc_auc_score

import tercet
from benchmarks import relational
from benchmarks.survey.cases import (
    Case,
    Data,
    error_rate,
    namesakes,
    numbers,
    rmse,
    two_classes,
)
from benchmarks.trees import Ydf


def brier(model, data):
    """A forest's probabilities can be 0, and its error rate is too coarse to compare."""
    return float(np.mean((model.predict_proba(data.X_test)[:, 1] - data.y_test) ** 2))


def _with_outliers(n_rows, generator, is_real):
    """Move a twentieth of the rows in a few columns each. Their label is 1."""
    data, parts = numbers(n_rows, generator, is_real), []
    for X in (data.X, data.X_test):
        is_odd = generator.random(len(X)) < 0.05
        is_moved = is_odd[:, None] & (generator.random(X.shape) < 0.3)
        parts += [X + is_moved * generator.normal(0, 4, X.shape), is_odd]
    return Data(*parts)


class _Ripper:
    def fit(self, X, y):
        import wittgenstein

        self._rules = wittgenstein.RIPPER(random_state=0)
        self._rules.fit(X, y, pos_class=1)
        return self

    def predict(self, X):
        return np.array(self._rules.predict(X), np.int64)


def _few_tested(n_rows, generator, is_real):
    data = two_classes(n_rows, generator, is_real)
    return Data(data.X[:, :12], data.y, data.X_test[:1000, :12], data.y_test[:1000])


def _grandparents(n_rows, generator, _):
    """X is a family of about `n_rows` people. The test examples are from the same family."""
    grandparent = relational.kinship(
        lambda parent, *_: relational.joined(parent, parent), True, n_rows // 12
    )
    world = grandparent(seed := int(generator.integers(10**6)))
    positives, negatives = relational.examples(world, 500, seed + 1)
    truth = np.arange(len(positives + negatives)) < len(positives)
    given = world[0], *relational.examples(world, 60, seed)
    return Data(np.array(world[2][0]), given, positives + negatives, truth)


def _trees(kind, rows, **peers):
    return [
        Case(name, namesakes(name, random_state=0) | peers, source, size, loss)
        for name, source, size, loss in [
            (f"{kind}Classifier", two_classes, rows[0], brier),
            (f"{kind}Regressor", numbers, rows[1], rmse),
        ]
    ]


CASES = [
    *_trees("DecisionTree", [(2000, 20_000), (2000, 20_000)]),
    *_trees("RandomForest", [(2000, 6000), (1000, 1500)], ydf=Ydf),
    *_trees("ExtraTrees", [(2000, 5000), (1000, 1500)]),
    Case(
        "IsolationForest",
        namesakes("IsolationForest", random_state=0),
        _with_outliers,
        (2000, 100_000),
        lambda model, data: 1 / roc_auc_score(data.y_test, -model.score_samples(data.X_test)),
    ),
    Case(
        "RuleSetClassifier",
        {"Tercet": tercet.RuleSetClassifier, "wittgenstein": _Ripper},
        _few_tested,
        (500, 1500),
        error_rate,
    ),
    Case(
        "LogicProgramLearner",
        {"Tercet": tercet.LogicProgramLearner},
        _grandparents,
        (60, 100),
        error_rate,
        fit=lambda model, data: model.fit(*data.y),
    ),
]
