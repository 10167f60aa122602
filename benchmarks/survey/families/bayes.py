from collections.abc import Callable

import numpy as np

import tercet
from benchmarks.survey.cases import Case, Data, Source, cross_entropy, namesakes, two_classes


def recoded(change: Callable[[np.ndarray], np.ndarray]) -> Source:
    def source(n_rows: int, generator: np.random.Generator, is_real: bool) -> Data:
        data = two_classes(n_rows, generator, is_real)
        return Data(change(data.X), data.y, change(data.X_test), data.y_test)

    return source


def case(name: str, source: Source = two_classes, makers: dict | None = None) -> Case:
    makers, rows = makers or namesakes(name), (2000, 100_000)
    return Case(name, makers, source, rows, cross_entropy, lambda model, X: model.predict_proba(X))


_CODES = recoded(lambda X: np.floor(2 * X.clip(-2, 2) + 4))

CASES = [
    case("GaussianNB"),
    case("MultinomialNB", _CODES),
    case("BernoulliNB"),
    case("CategoricalNB", _CODES, namesakes("CategoricalNB", min_categories=9)),
    case("LinearDiscriminantAnalysis"),
    case("QuadraticDiscriminantAnalysis"),
    case(
        "BayesClassifier",
        makers={"Tercet": lambda: tercet.BayesClassifier(tercet.GaussianMixture(random_state=0))},
    ),
]
