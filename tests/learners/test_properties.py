"""The properties that every exported estimator keeps. A new estimator is found by itself."""

import inspect
import multiprocessing
import pickle
import tomllib
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import has_fit_parameter

import tercet
from tercet.core.pool import threads

TOLERANCE = 1e-6

# Each family's properties.toml has a table for an estimator that needs one. `settings` holds
# constructor arguments. Any other key names a test here or a scikit-learn check that cannot apply
# to the method by its definition, and gives the reason.
NOTES = {
    name: notes
    for file in Path(__file__).parent.glob("*/properties.toml")
    for name, notes in tomllib.loads(file.read_text(encoding="utf-8")).items()
}


def exported_estimators():
    for name in tercet.__all__:
        kind = getattr(tercet, name)
        if inspect.isclass(kind) and issubclass(kind, BaseEstimator):
            estimator = kind(**NOTES.get(name, {}).get("settings", {}))
            if "random_state" in estimator.get_params():
                estimator.set_params(random_state=0)
            if get_tags(estimator).input_tags.two_d_array:  # the others take sequences or graphs
                yield estimator


ESTIMATORS = list(exported_estimators())


def name_of(estimator):
    return type(estimator).__name__


@pytest.fixture(params=ESTIMATORS, ids=name_of)
def estimator(request):
    if reason := NOTES.get(name_of(request.param), {}).get(request.function.__name__):
        pytest.skip(reason)
    return clone(request.param)


def problem(estimator, n_rows=300, n_classes=3, seed=0):
    """Columns on a grid of 1/64, so that adding 1e9 or rounding to float32 loses nothing."""
    generator = np.random.default_rng(seed)
    X = np.round(generator.normal(size=(n_rows, 5)) * 64) / 64
    y = X[:, 0] - 2 * X[:, 1] + X[:, 2] * X[:, 3] + generator.normal(size=n_rows)
    if is_classifier(estimator):
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return allowed(estimator, X), y


def allowed(estimator, X):
    return np.clip(X + 3, 0, None) if get_tags(estimator).input_tags.positive_only else X


def outputs(estimator, X):
    for method in ("predict_proba", "decision_function", "predict", "transform", "score_samples"):
        if hasattr(estimator, method):
            return getattr(estimator, method)(X)
    if hasattr(estimator, "kneighbors"):
        return estimator.kneighbors(X)[0]
    pytest.skip("says nothing of new rows")


def fit_outputs(estimator, X, y):
    if hasattr(estimator, "fit_predict") and not hasattr(estimator, "predict"):
        return clone(estimator).fit_predict(X)
    return outputs(clone(estimator).fit(X, y), X)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)


def inapplicable_checks(estimator):
    notes = NOTES.get(name_of(estimator), {})
    return {name: reason for name, reason in notes.items() if name.startswith("check_")}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=inapplicable_checks)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_shifting_a_column_changes_nothing(estimator):
    X, y = problem(estimator)
    assert_close(
        fit_outputs(estimator, X + np.array([1e9, 0, 0, 0, 0]), y), fit_outputs(estimator, X, y)
    )


@pytest.mark.parametrize("factor", [1e-8, 1e8])
def test_scaling_a_column_changes_nothing(estimator, factor):
    X, y = problem(estimator)
    scaled = fit_outputs(estimator, X * [factor, 1, 1, 1, 1], y)
    assert_close(scaled, fit_outputs(estimator, X, y))


def test_float32_is_summed_in_float64(estimator):
    X, y = problem(estimator)
    X += 4096
    assert_close(fit_outputs(estimator, X.astype(np.float32), y), fit_outputs(estimator, X, y))


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_columns_match_by_name(estimator, library):
    X, y = problem(estimator)
    names = ["größe", "价格 [¥]", '{"a": 1}', "^.*$", " "]
    columns = dict(zip(names, X.T, strict=True))
    estimator.fit(library.DataFrame(columns), y)
    shuffled = library.DataFrame({"extra": y, **dict(reversed(columns.items()))})
    assert_close(outputs(estimator, shuffled), fit_outputs(estimator, X, y))
    assert_close(outputs(estimator, shuffled.head(2)), outputs(estimator, X)[:2])
    del columns["größe"]
    with pytest.raises(tercet.DataError, match="größe"):
        outputs(estimator, library.DataFrame(columns))


def test_a_row_is_predicted_the_same_in_any_batch(estimator):
    X, y = problem(estimator)
    together = outputs(estimator.fit(X, y), X)
    for size in (1, 7, 33):
        parts = [outputs(estimator, X[start : start + size]) for start in range(0, len(X), size)]
        assert_close(np.concatenate(parts), together)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_weights_are_copies(estimator, n_classes):
    if not has_fit_parameter(estimator, "sample_weight"):
        pytest.skip("takes no weights")
    X, y = problem(estimator, n_classes=n_classes)
    copies = np.random.default_rng(1).integers(0, 4, len(y))
    repeated = clone(estimator).fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert_close(outputs(estimator.fit(X, y, sample_weight=copies), X), outputs(repeated, X))


def test_saved_and_pickled_models_agree_with_the_live_one(estimator, tmp_path):
    X, y = problem(estimator)
    X = pd.DataFrame(X, columns=list("abcde"))
    expected = outputs(estimator.fit(X, y), X)
    tercet.save(estimator, tmp_path / "model.tercet")
    for copy in tercet.load(tmp_path / "model.tercet"), pickle.loads(pickle.dumps(estimator)):
        assert copy.get_params() == estimator.get_params()
        assert_array_equal(outputs(copy, X[list("edcba")]), expected)


@pytest.mark.parametrize(
    "labels", [["no", "yes", "ünsure"], [False, True], [-7, 2**60, 3], [1.0, 2.0]], ids=str
)
@pytest.mark.parametrize(
    "estimator", list(filter(is_classifier, ESTIMATORS)), ids=name_of, indirect=True
)
def test_labels_keep_their_type_and_agree_with_the_probabilities(estimator, labels, tmp_path):
    X, y = problem(estimator, n_classes=len(labels))
    y = np.array(labels)[y]
    tercet.save(estimator.fit(X, y), tmp_path / "model.tercet")
    for model in estimator, tercet.load(tmp_path / "model.tercet"):
        predicted = model.predict(X)
        assert predicted.dtype == y.dtype
        assert np.mean(predicted == y) > 1 / len(labels)
        if hasattr(model, "predict_proba"):
            assert_array_equal(predicted, model.classes_[model.predict_proba(X).argmax(axis=1)])


def test_threads_and_forks_give_the_same_model(estimator):
    X, y = problem(estimator, n_rows=6000)
    with threads(1):
        expected = fit_outputs(estimator, X, y)
    with threads(3):
        assert_array_equal(fit_outputs(estimator, X, y), expected)
    with ThreadPoolExecutor(2) as executor:
        for found in executor.map(fit_outputs, [estimator] * 2, [X] * 2, [y] * 2):
            assert_array_equal(found, expected)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert_array_equal(pool.apply_async(fit_outputs, (estimator, X, y)).get(120), expected)


def test_shuffled_labels_score_at_chance(estimator):
    if not (is_classifier(estimator) or is_regressor(estimator)):
        pytest.skip("predicts no target")
    X, y = problem(estimator, n_rows=2000, n_classes=2)
    y = np.random.default_rng(1).permutation(y)
    score = estimator.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    assert 0.44 < score < 0.56 if is_classifier(estimator) else score < 0.02


AWKWARD = {
    "huge and tiny columns": lambda X, y: (X * [1e8, 1e-8, 1, 1, 1], y),
    "constant column": lambda X, y: (np.c_[X, np.full(len(X), 3.0)], y),
    "only constant columns": lambda X, y: (np.ones_like(X), y),
    "duplicate column": lambda X, y: (np.c_[X, X[:, 0]], y),
    "collinear column": lambda X, y: (np.c_[X, X[:, 0] - 3 * X[:, 1]], y),
    "duplicate rows": lambda X, y: (X[:4].repeat(30, axis=0), y[:120]),
    "all-missing column": lambda X, y: (np.c_[X, np.full(len(X), np.nan)], y),
    "one class or value": lambda X, y: (X, np.ones_like(y)),
    "three rows": lambda X, y: (X[:3], np.array([0, 1, 0])),
    "no rows": lambda X, y: (X[:0], y[:0]),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_gives_a_finite_result_or_a_clear_error(estimator, case):
    X, y = AWKWARD[case](*problem(estimator))
    X = allowed(estimator, X)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found = fit_outputs(estimator, X, y)
    except tercet.TercetError:
        assert case in {"all-missing column", "one class or value", "three rows", "no rows"}
    else:
        assert np.isfinite(found).all()
        if case == "one class or value" and is_regressor(estimator):
            assert_allclose(found, 1, atol=0.11)
