"""Test-then-train evaluation."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import column_or_1d

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.labels import distinct_labels


@dataclass(frozen=True, eq=False)
class Prequential:
    """Each row's answer from before it was learned. `estimator` has learned them all.

    The scores are accuracies, or for numbers root mean squared errors. They leave out the first
    row, of which nothing could be known.
    """

    estimator: Any
    predictions: Array
    probabilities: Matrix | None
    y: Array
    weights: Vector | None

    @property
    def score(self) -> float:
        return self._score(self.predictions)

    @property
    def baseline(self) -> float:
        """The score of the commonest class so far, or of the mean so far."""
        weights = self._weights()
        if not is_classifier(self.estimator):
            means = np.cumsum(weights * self.y) / np.maximum(np.cumsum(weights), 1e-300)
            return self._score(np.roll(means, 1))
        classes, positions = distinct_labels(self.y)
        most, leaders = np.zeros(len(self.y)), np.zeros(len(self.y), np.int64)
        for at in range(len(classes)):
            counts = np.cumsum(weights * (positions == at))
            leaders[counts > most], most = at, np.maximum(counts, most)
        return self._score(np.roll(classes[leaders], 1))

    @property
    def persistence(self) -> float:
        """The score of repeating the row before, which is hard to beat in a time series."""
        return self._score(np.roll(self.y, 1))

    def running(self, window: int = 1000) -> Vector:
        """Return for each row but the first the score over the `window` rows that end with it."""
        check_number("window", window, "[1, inf)", whole=True)
        weights = self._weights()[1:]
        sums = np.cumsum([self._terms(self.predictions) * weights, weights], axis=1)
        sums[:, window:] -= sums[:, :-window].copy()
        with np.errstate(invalid="ignore"):
            return self._finished(np.maximum(sums[0], 0) / sums[1])  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        name = "accuracy" if is_classifier(self.estimator) else "RMSE"
        return (
            f"<{name} {self.score:.4g} over {len(self.y):,} rows; baseline {self.baseline:.4g}, "
            f"previous row {self.persistence:.4g}>"
        )

    def _weights(self) -> Vector:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def _terms(self, answers: Array) -> Array:
        terms = answers == self.y if is_classifier(self.estimator) else (answers - self.y) ** 2
        return np.asarray(terms[1:])

    def _finished(self, means: Any) -> Any:
        return means if is_classifier(self.estimator) else np.sqrt(means)

    def _score(self, answers: Array) -> float:
        weights = None if self.weights is None else self.weights[1:]
        return float(self._finished(np.average(self._terms(answers), weights=weights)))


def prequential(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    classes: Any = None,
    sample_weight: Any = None,
    batch_size: int = 1,
) -> Prequential:
    """Have a copy of an estimator predict each row, and only then learn it. Dawid (1984).

    Any estimator with `partial_fit` will do, and a fitted one goes on from where it is. The
    Hoeffding tree, the linear models and `GaussianNB` run in one compiled loop. For the others a
    larger `batch_size` is quicker: that many rows are predicted, and then learned together.

    >>> from tercet import GaussianNB
    >>> prequential(GaussianNB(), [[0], [9], [1], [8], [2]], list("ababa"))
    <accuracy 0.5 over 5 rows; baseline 0.5, previous row 0>
    """
    if not hasattr(estimator, "partial_fit"):
        raise ParameterError(
            f"{type(estimator).__name__} has no partial_fit. These do: HoeffdingTreeClassifier, "
            "LinearClassifier, LinearRegressor, naive Bayes and the MLPs."
        )
    check_number("batch_size", batch_size, "[1, inf)", whole=True)
    model, has_classes = copy.deepcopy(estimator), is_classifier(estimator)
    with as_data_errors():
        y = y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y)
        y = y if has_classes else y.astype(np.float64)
    if len(y) < 2 or (n_rows := X.shape[0] if hasattr(X, "shape") else len(X)) != len(y):
        raise DataError("X and y must have the same number of rows, and at least 2.")
    weights = checked_weights(sample_weight, n_rows)
    if has_classes and classes is None:
        classes = model.classes_ if hasattr(model, "classes_") else distinct_labels(y)[0]
    has_chances, expected = hasattr(model, "predict_proba"), None
    if batch_size == 1 and hasattr(model, "_test_then_train"):
        expected = model._test_then_train(X, y, classes, weights)
    if expected is None:
        answers, expected = _in_batches(model, X, y, classes, weights, batch_size)
    elif has_classes:
        is_pair = expected.shape[1] == 2  # for which argmax is slow
        best = (expected[:, 1] > expected[:, 0]).view(np.uint8) if is_pair else expected.argmax(1)
        answers = model.classes_.take(best)
    else:
        answers = expected[:, 0]
    return Prequential(model, answers, expected if has_chances else None, y, weights)


def _in_batches(
    model: Any, X: Any, y: Array, classes: Any, weights: Vector | None, size: int
) -> tuple[Array, Matrix]:
    """Until the model has learned something, it answers the first class or 0, at even odds."""
    labels = np.zeros(1) if classes is None else np.unique(classes)
    answers = np.full(len(y), labels[0], labels.dtype)
    chances = np.full((len(y), len(labels)), 1 / len(labels))
    for start in range(0, len(y), size):
        part = slice(start, start + size)
        rows = X.iloc[part] if hasattr(X, "iloc") else X[part]
        if hasattr(model, "n_features_in_"):
            answers[part] = model.predict(rows)
            if hasattr(model, "predict_proba"):
                chances[part] = model.predict_proba(rows)
        options = {} if classes is None else {"classes": classes}
        if weights is None:
            model.partial_fit(rows, y[part], **options)
        elif weights[part].any():
            model.partial_fit(rows, y[part], sample_weight=weights[part], **options)
    return answers, chances
