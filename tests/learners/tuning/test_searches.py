import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy.stats import loguniform
from sklearn import linear_model, model_selection, neighbors, svm
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.metrics import fbeta_score, get_scorer, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tercet
from tercet import GridSearchCV, ParameterError
from tercet.learners.tuning import scoring
from tercet.objectives import L2, Huber

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(270, 4))
NUMBERS = X[:, 0] + X[:, 1] ** 2 + RANDOM.normal(size=len(X))
TWO, WEIGHTS, GROUPS = (NUMBERS > 1).astype(int), RANDOM.random(len(X)), np.arange(len(X)) % 7
LOGISTIC, RIDGE = linear_model.LogisticRegression(), linear_model.Ridge()
CS, ALPHAS = {"C": [1e-3, 0.03, 1]}, {"alpha": np.logspace(-1, 3, 10)}
DRAWN = {"alpha": loguniform(0.1, 1000)}


def two_measures(model, X, y):
    return {"right": model.score(X, y), "size": np.abs(model.coef_).sum()}


def assert_same_search(name, estimator, space, rows, y, options, params):
    found, expected = (
        getattr(library, name)(estimator, space, **options).fit(rows, y, **params)
        for library in (tercet, model_selection)
    )
    assert list(found.cv_results_) == list(expected.cv_results_)
    for key, column in expected.cv_results_.items():
        if key.startswith("param"):
            assert list(found.cv_results_[key]) == list(column) or column.mask.any()
            assert getattr(found.cv_results_[key], "dtype", 0) == getattr(column, "dtype", 0)
            np.testing.assert_array_equal(*map(np.ma.getmask, (found.cv_results_[key], column)))
        elif not key.endswith("time"):
            np.testing.assert_allclose(found.cv_results_[key], column, atol=1e-12, err_msg=key)
    for attribute in (each for each in dir(expected) if each[0] != "_" == each[-1]):
        assert hasattr(found, attribute) == hasattr(expected, attribute), attribute
        if attribute.startswith(("n_", "m", "best_i", "best_p", "best_s")):
            assert getattr(found, attribute, None) == pytest.approx(
                getattr(expected, attribute, None)
            )
    for method in ("predict", "predict_proba", "decision_function", "transform", "score_samples"):
        assert hasattr(found, method) == hasattr(expected, method)
        if hasattr(found, method):
            np.testing.assert_allclose(*(getattr(each, method)(rows) for each in (found, expected)))
    if found.refit:
        assert found.score(rows, y) == pytest.approx(expected.score(rows, y))


@pytest.mark.parametrize(
    ("estimator", "grid", "rows", "y", "options", "params"),
    [
        (LOGISTIC, CS, X, TWO, {"return_train_score": True}, {}),
        (LOGISTIC, CS, pd.DataFrame(X, columns=list("abcd")), pd.Series(TWO), {}, {}),
        (RIDGE, ALPHAS, pl.DataFrame(X), pl.Series(NUMBERS), {"cv": 2}, {}),
        (RIDGE, ALPHAS, X.tolist(), list(NUMBERS), {"cv": 2}, {"sample_weight": list(WEIGHTS)}),
        (LOGISTIC, CS, X, TWO, {"cv": model_selection.GroupKFold(3)}, {"groups": GROUPS}),
        (LOGISTIC, CS, X, TWO, {"scoring": ["f1", "roc_auc"], "refit": "roc_auc"}, {}),
        (
            LOGISTIC,
            CS,
            X,
            TWO,
            {"scoring": {"f": make_scorer(fbeta_score, beta=2)}, "refit": False},
            {},
        ),
        (LOGISTIC, CS, X, TWO, {"scoring": two_measures, "refit": "size"}, {}),
        (LOGISTIC, CS, X, TWO, {"refit": lambda results: 1}, {}),
        (LOGISTIC, CS, X, TWO, {"refit": False}, {}),
        (svm.SVC(), [{"kernel": ["linear"]}, {"gamma": [1, 2], "C": [0.5]}], X, TWO, {}, {}),
        (svm.SVC(kernel="precomputed"), CS, X @ X.T, TWO, {}, {}),
        (PCA(), {"n_components": range(1, 4)}, X, None, {}, {}),
        (neighbors.KernelDensity(), {"bandwidth": [0.1, 1]}, X, None, {}, {}),
    ],
)
def test_grid_search_is_scikit_learns(estimator, grid, rows, y, options, params):
    assert_same_search("GridSearchCV", estimator, grid, rows, y, options, params)


@pytest.mark.parametrize(
    ("name", "space", "options"),
    [
        ("RandomizedSearchCV", DRAWN, {"n_iter": 4}),
        ("HalvingGridSearchCV", ALPHAS, {}),
        ("HalvingGridSearchCV", ALPHAS, {"factor": 2, "min_resources": 100}),
        ("HalvingGridSearchCV", ALPHAS, {"min_resources": 90, "aggressive_elimination": True}),
        ("HalvingGridSearchCV", ALPHAS, {"resource": "max_iter", "max_resources": 30}),
        ("HalvingRandomSearchCV", DRAWN, {"min_resources": 25}),
        ("HalvingRandomSearchCV", DRAWN, {"n_candidates": 5, "min_resources": "exhaust"}),
    ],
)
def test_the_other_searches_are_scikit_learns(name, space, options):
    assert_same_search(name, RIDGE, space, X, NUMBERS, options | {"random_state": 1, "cv": 3}, {})


def test_halving_keeps_a_rare_class_in_every_sample():
    rare = (X[:, 0] > np.quantile(X[:, 0], 0.96)).astype(int)
    search = tercet.HalvingRandomSearchCV(
        None, {"C": loguniform(0.1, 10)}, scoring="roc_auc", error_score="raise", random_state=0
    )
    assert np.isfinite(search.fit(X, rare).cv_results_["mean_test_score"]).all()
    assert search.n_resources_[0] == 20


LABELS = {
    "0 and 1": TWO,
    "1 and 2": TWO + 1,
    "text": np.array(["no", "yes"], object)[TWO],
    "three": np.digitize(NUMBERS, [0, 1.5]),
    "several": np.c_[TWO, X[:, 2] > 0],
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("case", [*LABELS, "numbers", "columns"])
def test_quick_measures_are_scikit_learns(case, weights):
    y = LABELS.get(case, np.exp(NUMBERS / 3) if case == "numbers" else np.exp(X[:, :2]))
    kind = tercet.KNeighborsClassifier if case in LABELS else tercet.KNeighborsRegressor
    model, n_defined = kind(9).fit(X, y), 0
    for name in scoring._FOR_ONE_COLUMN:
        if (case in LABELS) == (name == "r2" or "mean" in name):
            continue
        part = scoring.Part(X, y, {"score": {"sample_weight": weights}})
        found = scoring.Scoring(model, name)(model, part, True)["score"]
        try:
            expected = get_scorer(name)(model, X, y, sample_weight=weights)
        except (ValueError, TypeError):
            assert isinstance(found, Exception), name
        else:
            assert found == pytest.approx(expected, rel=1e-9), name
            n_defined += 1
    assert n_defined >= 4


def test_log_loss_is_scored_on_a_fold_that_lacks_a_class():
    rows = np.arange(len(X))
    folds = [(rows, rows[TWO == 1])]
    search = GridSearchCV(None, CS, cv=folds, scoring="neg_log_loss").fit(X, TWO)
    assert search.best_score_ == pytest.approx(search.predict_log_proba(X[TWO == 1])[:, 1].mean())


def test_a_fold_that_fails_for_all_does_not_decide():
    rows = np.arange(len(X))
    folds = [(rows[TWO == 1], rows), (rows[::2], rows[1::2])]
    with pytest.warns(UserWarning, match="finite score"), pytest.warns(FitFailedWarning):
        search = GridSearchCV(None, CS, cv=folds, scoring="neg_log_loss").fit(X, TWO)
    assert search.best_index_ == search.cv_results_["split1_test_score"].argmax() > 0


def test_failures_are_scored_or_raised():
    grid = {"alpha": [-1, 1]}
    with pytest.warns(FitFailedWarning, match="5 fits of 10"):
        search = GridSearchCV(RIDGE, grid, error_score=-9).fit(X, NUMBERS)
    assert search.cv_results_["mean_test_score"][0] == -9
    with pytest.raises(ValueError, match="alpha"):
        GridSearchCV(RIDGE, grid, error_score="raise").fit(X, NUMBERS)
    with pytest.raises(tercet.DataError, match="NaN"):
        GridSearchCV(tercet.Ridge(), ALPHAS).fit(X * np.nan, NUMBERS)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (GridSearchCV(None, CS, scoring="acuracy"), "Did you mean 'accuracy'"),
        (GridSearchCV(None, CS, scoring=["f1", "accuracy"]), "refit must be one of 'f1'"),
        (GridSearchCV(None, CS, scoring=tercet.metrics.f1_score), "make_scorer"),
        (GridSearchCV(None, CS, refit=lambda results: 7), "a row of cv_results_"),
        (GridSearchCV(None, CS, error_score="zero"), "error_score"),
        (GridSearchCV(None, {"C": 1}), "needs to be a list"),
        (GridSearchCV(None, {"c": [1]}), "Did you mean 'C'"),
        (GridSearchCV(None, []), "no settings"),
        (GridSearchCV(None, CS, cv=[]), "no folds"),
        (tercet.HalvingGridSearchCV(None, CS, scoring=["f1"], refit="f1"), "only one measure"),
        (tercet.HalvingGridSearchCV(None, CS, resource="max_iter"), "max_resources"),
        (tercet.HalvingGridSearchCV(None, CS, resource="C", max_resources=9), "both"),
        (tercet.HalvingGridSearchCV(None, CS, factor=1), "factor"),
    ],
)
def test_bad_parameters_are_named(search, message):
    with pytest.raises(ParameterError, match=message):
        search.fit(X, TWO)


def test_a_measure_that_takes_no_weights_says_so():
    search = GridSearchCV(RIDGE, ALPHAS, scoring=lambda model, X, y: model.score(X, y))
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search.fit(X, NUMBERS, sample_weight=WEIGHTS)


def test_a_search_reaches_into_objectives():
    model = tercet.LinearRegressor(objective=Huber() + L2())
    search = GridSearchCV(model, {"objective__strength": [100.0, 0.01]}).fit(X, NUMBERS)
    assert search.best_estimator_.objective == Huber() + L2(0.01)


def test_a_second_fit_leaves_nothing_of_the_first():
    search = GridSearchCV(RIDGE, ALPHAS)
    with pytest.raises(NotFittedError):
        search.predict(X)
    assert len(search.fit(X, NUMBERS).cv_results_["params"]) == 10
    search.set_params(param_grid={"alpha": [1]}, refit=False).fit(X, NUMBERS)
    assert len(search.cv_results_["params"]) == 1
    assert not hasattr(search, "best_estimator_")


def test_threads_keep_scikit_learns_configuration():
    def is_frame(model, X, y):
        return isinstance(model[0].transform(X), pd.DataFrame)

    pipeline, grid = make_pipeline(StandardScaler(), RIDGE), {"ridge__alpha": [1, 2, 3]}
    with sklearn.config_context(transform_output="pandas"):
        search = GridSearchCV(pipeline, grid, scoring=is_frame, n_jobs=3).fit(X, NUMBERS)
    assert search.cv_results_["mean_test_score"].tolist() == [1, 1, 1]


def test_an_estimator_that_writes_to_its_rows_harms_no_other():
    pipeline = make_pipeline(StandardScaler(copy=False), tercet.Ridge(copy_X=False))
    grid = {"standardscaler__with_std": [True, False], "ridge__alpha": [1, 100]}
    assert_same_search("GridSearchCV", pipeline, grid, X * 9, NUMBERS, {"refit": False}, {})


def test_a_saved_search_keeps_its_results(tmp_path):
    grid = [{"alpha": np.array([1.0, 9.0])}, {"fit_intercept": [False]}]
    search = GridSearchCV(tercet.Ridge(), grid, scoring=["r2"], refit="r2").fit(X, NUMBERS)
    tercet.save(search, tmp_path / "search.tercet")
    loaded = tercet.load(tmp_path / "search.tercet")
    pd.testing.assert_frame_equal(*(pd.DataFrame(each.cv_results_) for each in (loaded, search)))
    assert loaded.score(X, NUMBERS) == search.score(X, NUMBERS)
    with pytest.raises(tercet.ModelFileError, match=r"sklearn.*Ridge"):
        tercet.save(GridSearchCV(RIDGE, ALPHAS).fit(X, NUMBERS), tmp_path / "other.tercet")


def test_verbose_prints_each_fits_score_and_undefined_scores_are_named(capsys):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    search = tercet.GridSearchCV(tercet.Ridge(), {"alpha": [1, 9]}, cv=2, verbose=2)
    score = search.fit(rows, rows[:, 0]).cv_results_["split1_test_score"][1]
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], len(lines)) == ("Trying 2 settings on 2 folds.", 5)
    assert any(line.startswith(f"Fold 2, {{'alpha': 9}}: score={score:.3f} in") for line in lines)
    search.set_params(scoring=lambda model, X, y: np.nan if model.alpha == 1 else 0.5)
    with pytest.warns(UserWarning, match="'test_score' are NaN"):
        assert search.fit(rows, rows[:, 0]).best_params_ == {"alpha": 9}
