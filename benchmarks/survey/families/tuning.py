"""The searches and the curves, each over its own library's learners."""

import functools

import numpy as np
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

import tercet
from benchmarks.survey.cases import Case, cross_entropy, error_rate, numbers, rmse, two_classes
from benchmarks.survey.families.ensembles import in_each_library

_STRENGTHS = np.logspace(-3, 2, 10).tolist()
_DEPTHS = {"max_depth": [2, 4, 6, 8, None], "min_samples_split": [2, 20, 100]}


def _search(name, learner, space, **options):
    return in_each_library(
        lambda kind, n_jobs: kind(name)(kind(learner)(), space, n_jobs=n_jobs, **options)
    )


def _study(name, makers, source, rows, loss):
    """A maker gives a function of X and y, and `loss` reads its result."""

    def run(function, data):
        return function(data.X, data.y)

    return Case(name, makers, source, rows, lambda result, _: float(loss(result)), None, run)


def _curve(name, learner, **options):
    return in_each_library(
        lambda kind, n_jobs: functools.partial(
            kind(name), kind(learner)(), n_jobs=n_jobs, **options
        )
    )


def _bootstrap_error(learner, n_jobs, X, y):
    """The same fits and predictions as `bias_variance`, in a loop."""
    cut = len(y) // 3

    def predict(seed):
        rows = np.random.default_rng(seed).integers(cut, len(y), len(y) - cut)
        return clone(learner).fit(X[rows], y[rows]).predict(X[:cut])

    return np.mean((Parallel(n_jobs)(delayed(predict)(seed) for seed in range(50)) - y[:cut]) ** 2)


def _bias_variance(kind, n_jobs):
    learner = kind("DecisionTreeRegressor")(max_depth=6)
    if not isinstance(learner, tercet.DecisionTreeRegressor):
        return functools.partial(_bootstrap_error, learner, n_jobs)

    def error(X, y):
        cut = len(y) // 3
        return tercet.bias_variance(learner, X[cut:], y[cut:], X[:cut], y[:cut]).error

    return error


CASES = [
    Case(
        "GridSearchCV",
        _search("GridSearchCV", "LogisticRegression", {"C": _STRENGTHS}, scoring="neg_log_loss"),
        two_classes,
        (2000, 10_000),
        cross_entropy,
    ),
    Case(
        "RandomizedSearchCV",
        _search("RandomizedSearchCV", "Lasso", {"alpha": loguniform(1e-3, 1)}, random_state=0),
        numbers,
        (2000, 20_000),
        rmse,
    ),
    Case(
        "HalvingGridSearchCV",
        _search("HalvingGridSearchCV", "DecisionTreeClassifier", _DEPTHS, random_state=0),
        two_classes,
        (1000, 3000),
        error_rate,
    ),
    Case(
        "HalvingRandomSearchCV",
        _search(
            "HalvingRandomSearchCV",
            "Ridge",
            {"alpha": loguniform(1e-2, 1e3)},
            n_candidates=18,
            min_resources="exhaust",
            random_state=0,
        ),
        numbers,
        (2000, 20_000),
        rmse,
    ),
    Case(  # against a random search with as many trials
        "EvolutionarySearchCV",
        _search(
            "EvolutionarySearchCV",
            "ElasticNet",
            {"alpha": loguniform(1e-3, 1), "l1_ratio": loguniform(0.05, 1)},
            n_iter=15,
            random_state=0,
        ),
        numbers,
        (2000, 10_000),
        rmse,
    ),
    _study(
        "learning_curve",
        _curve("learning_curve", "LogisticRegression"),
        two_classes,
        (2000, 20_000),
        lambda scores: 1 - scores[2].mean(),
    ),
    _study(
        "validation_curve",
        _curve("validation_curve", "Ridge", param_name="alpha", param_range=_STRENGTHS),
        numbers,
        (2000, 20_000),
        lambda scores: 1 - scores[1].mean(),
    ),
    _study("bias_variance", in_each_library(_bias_variance), numbers, (1000, 3000), float),
]
