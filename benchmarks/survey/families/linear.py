import functools

import numpy as np
from sklearn import linear_model, svm
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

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
from tercet.objectives import L2, Hinge, Poisson


def with_skglm(name: str, **parameters: float) -> dict:
    import skglm

    return namesakes(name, **parameters) | {
        "skglm": functools.partial(getattr(skglm, name), **parameters)
    }


def with_newton(name: str, **parameters: str) -> dict:
    """Add the solver that scikit-learn advises for many more rows than columns."""
    makers = namesakes(name, **parameters)
    newton = functools.partial(makers["scikit-learn"], solver="newton-cholesky")
    return makers | {"scikit-learn's Newton": newton}


def counts(n_rows: int, generator: np.random.Generator, is_real: bool) -> Data:
    data = numbers(n_rows, generator, is_real)
    y, y_test = (generator.poisson(np.exp(each.clip(-3, 3) / 2)) for each in (data.y, data.y_test))
    return Data(data.X, y, data.X_test, y_test)


def eight_columns(n_rows: int, generator: np.random.Generator, is_real: bool) -> Data:
    data = numbers(n_rows, generator, is_real)
    return Data(data.X[:, :8].copy(), data.y, data.X_test[:, :8].copy(), data.y_test)


def fit_with_mean_loss(model, data: Data):
    """LIBLINEAR's C is for the summed loss, and Tercet's strength for the mean."""
    if isinstance(model, svm.LinearSVC):
        model.C = 1 / (_HINGE_STRENGTH * len(data.y))
    return model.fit(data.X, data.y)


def probabilities(model, X: np.ndarray) -> np.ndarray:
    return model.predict_proba(X)


_HINGE_STRENGTH = 1e-3
_SMALL = 2000

CASES = [
    Case("LinearRegression", namesakes("LinearRegression"), numbers, (_SMALL, 120_000), rmse),
    Case("Ridge", namesakes("Ridge"), numbers, (_SMALL, 120_000), rmse),
    Case("Lasso", with_skglm("Lasso", alpha=0.01), numbers, (_SMALL, 100_000), rmse),
    Case("ElasticNet", with_skglm("ElasticNet", alpha=0.01), numbers, (_SMALL, 100_000), rmse),
    Case("RidgeCV", namesakes("RidgeCV"), numbers, (_SMALL, 60_000), rmse),
    Case("LassoCV", namesakes("LassoCV"), numbers, (_SMALL, 60_000), rmse),
    Case(
        "PolynomialRegression",
        {
            "Tercet": tercet.PolynomialRegression,
            "scikit-learn": lambda: make_pipeline(
                PolynomialFeatures(include_bias=False), linear_model.LinearRegression()
            ),
        },
        eight_columns,
        (_SMALL, 60_000),
        rmse,
    ),
    Case(
        "LinearRegressor",
        {
            "Tercet": lambda: tercet.LinearRegressor(Poisson() + L2(1e-3)),
            "scikit-learn": lambda: linear_model.PoissonRegressor(
                alpha=1e-3, solver="newton-cholesky"
            ),
        },
        counts,
        (_SMALL, 100_000),
        rmse,
    ),
    Case(
        "BayesianLinearRegression",
        {"Tercet": tercet.BayesianLinearRegression, "scikit-learn": linear_model.BayesianRidge},
        numbers,
        (_SMALL, 60_000),
        rmse,
    ),
    Case(
        "LogisticRegression",
        with_newton("LogisticRegression"),
        two_classes,
        (_SMALL, 120_000),
        cross_entropy,
        probabilities,
    ),
    Case(
        "LogisticRegressionCV",
        with_newton("LogisticRegressionCV", scoring="neg_log_loss"),
        two_classes,
        (_SMALL, 10_000),
        cross_entropy,
        probabilities,
    ),
    Case(
        "BayesianLogisticRegression",
        {"Tercet": tercet.BayesianLogisticRegression},
        two_classes,
        (_SMALL, 60_000),
        cross_entropy,
        probabilities,
    ),
    Case("LinearSVC", namesakes("LinearSVC"), two_classes, (_SMALL, 100_000), error_rate),
    Case(
        "LinearClassifier",
        {
            "Tercet": lambda: tercet.LinearClassifier(Hinge() + L2(_HINGE_STRENGTH)),
            "scikit-learn": lambda: svm.LinearSVC(loss="hinge"),
        },
        two_classes,
        (_SMALL, 30_000),
        error_rate,
        fit=fit_with_mean_loss,
    ),
]
