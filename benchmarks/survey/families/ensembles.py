"""Meta-estimators, each over its own library's members."""

import functools

import numpy as np
import polars as pl
from sklearn import model_selection
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.utils.discovery import all_estimators

import tercet
from benchmarks.survey.cases import (
    Case,
    Data,
    cross_entropy,
    error_rate,
    namesakes,
    numbers,
    rmse,
    two_classes,
)
from benchmarks.survey.families.trees import brier

_THEIRS = dict(all_estimators()) | {
    "FeatureSelector": SequentialFeatureSelector,
    "EvolutionarySearchCV": model_selection.RandomizedSearchCV,
    "learning_curve": model_selection.learning_curve,
    "validation_curve": model_selection.validation_curve,
}


def in_each_library(make):
    """Call `make(kind, n_jobs)`, where `kind(name)` is a class of one library.

    scikit-learn runs in one process, and again on a worker process for each core.
    """
    return {
        "Tercet": lambda: make(functools.partial(getattr, tercet), None),
        "scikit-learn": lambda: make(_THEIRS.get, -1),
        "scikit-learn, 1 job": lambda: make(_THEIRS.get, None),
    }


def _stack(task, *others):
    def make(kind, n_jobs):
        members = [(name, kind(name)()) for name in others]
        forest = kind(f"RandomForest{task}")(20, min_samples_leaf=5, random_state=0)
        return kind(f"Stacking{task}")([*members, ("forest", forest)], n_jobs=n_jobs)

    return in_each_library(make)


def _five_labels(n_rows, generator, is_real):
    """Each label is a noisy sum of the target and one column, which X then lacks."""
    data = numbers(n_rows, generator, is_real)
    middle = np.median(data.X[:, :5] + data.y[:, None], axis=0)

    def labelled(X, y):
        return np.ascontiguousarray(X[:, 5:]), (X[:, :5] + y[:, None] > middle).astype(np.int64)

    return Data(*labelled(data.X, data.y), *labelled(data.X_test, data.y_test))


def _selectors(member):
    def make(kind, n_jobs):
        return kind("FeatureSelector")(kind(member)(), n_features_to_select=3, n_jobs=n_jobs)

    return in_each_library(make)


def _twelve_columns(source):
    def narrow(n_rows, generator, is_real):
        data = source(n_rows, generator, is_real)
        return Data(data.X[:, :12].copy(), data.y, data.X_test[:, :12].copy(), data.y_test)

    return narrow


def _line_on_the_output(transformer, data):
    line = LinearRegression().fit(transformer.transform(data.X), data.y)
    predicted = line.predict(transformer.transform(data.X_test))
    return float(root_mean_squared_error(data.y_test, predicted))


def _frames(n_rows, generator, is_real):
    """Eight columns of numbers with gaps, two of 6 levels and two of up to 200."""
    data = two_classes(n_rows, generator, is_real)

    def frame(X):
        numbers = np.where(generator.random((len(X), 8)) < 0.03, np.nan, X[:, :8])
        shares = (np.tanh(X[:, 8:12]) + 1) / 2.001
        levels = (shares * [6, 6, 200, 200]).astype(np.int64)
        text = pl.DataFrame(levels, list("abcd")).select(pl.format("L{}", each) for each in "abcd")
        return pl.DataFrame(numbers).hstack(text)

    return Data(frame(data.X), data.y, frame(data.X_test), data.y_test)


def _their_encoder():
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, slice(0, 8)),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["a", "b"]),
        (make_pipeline(TargetEncoder(), StandardScaler()), ["c", "d"]),
    )


def _logistic_on_the_output(encoder, data):
    model = LogisticRegression().fit(encoder.fit_transform(data.X, data.y), data.y)
    return float(log_loss(data.y_test, model.predict_proba(encoder.transform(data.X_test))))


def _transform(model, X):
    return model.transform(X)


def _bagging(name):
    return in_each_library(lambda kind, n_jobs: kind(name)(random_state=0, n_jobs=n_jobs))


CASES = [
    Case("BaggingClassifier", _bagging("BaggingClassifier"), two_classes, (2000, 4000), brier),
    Case("BaggingRegressor", _bagging("BaggingRegressor"), numbers, (2000, 4000), rmse),
    Case(
        "AdaBoostClassifier",
        namesakes("AdaBoostClassifier", random_state=0),
        two_classes,
        (2000, 6000),
        error_rate,
    ),
    Case(
        "StackingClassifier",
        _stack("Classifier", "LogisticRegression", "GaussianNB"),
        two_classes,
        (1000, 4000),
        cross_entropy,
    ),
    Case("StackingRegressor", _stack("Regressor", "Ridge"), numbers, (700, 1500), rmse),
    Case(
        "ClassifierChain",
        {
            library: functools.partial(lambda chain, link: chain(link()), chain, link)
            for library, chain in namesakes("ClassifierChain").items()
            for link in [namesakes("LogisticRegression")[library]]
        },
        _five_labels,
        (2000, 30_000),
        error_rate,
    ),
    Case(
        "CalibratedClassifierCV",
        in_each_library(lambda kind, n_jobs: kind("CalibratedClassifierCV")(n_jobs=n_jobs)),
        two_classes,
        (2000, 20_000),
        cross_entropy,
    ),
    Case(
        "FeatureSelector",
        _selectors("GaussianNB"),
        _twelve_columns(two_classes),
        (2000, 6000),
        _line_on_the_output,
        _transform,
    ),
    Case(
        "FeatureSelector, least squares",
        _selectors("LinearRegression"),
        _twelve_columns(numbers),
        (2000, 20_000),
        _line_on_the_output,
        _transform,
    ),
    Case(
        "TableEncoder",
        {"Tercet": tercet.TableEncoder, "scikit-learn": _their_encoder},
        _frames,
        (2000, 30_000),
        _logistic_on_the_output,
        _transform,
    ),
]
