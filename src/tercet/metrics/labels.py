"""Measures of predicted labels. A matrix of 0 and 1 holds several labels for each row."""

from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.metrics.inputs import aligned, expect_same_shape, positions_in, positive_label

Average = Literal["binary", "macro", "micro", "weighted"] | None


def _labels(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Vector]:
    truth, guess, weights = aligned(y_true, y_pred, sample_weight)
    expect_same_shape(truth, guess)
    if (truth.dtype.kind == "U") != (guess.dtype.kind == "U"):
        raise DataError("One of y_true and y_pred is text and the other is not, so none can match.")
    if any(part.dtype.kind == "f" and np.any(part != part.round()) for part in (truth, guess)):
        raise DataError("This measure compares labels, but got fractions such as probabilities.")
    return truth, guess, weights


def accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The share of rows that are right; with several labels, right in all (subset accuracy).

    >>> accuracy_score(["a", "b", "b"], ["a", "b", "a"], sample_weight=[1, 2, 1])
    0.75
    """
    truth, guess, weights = _labels(y_true, y_pred, sample_weight)
    return float(np.average((truth == guess).reshape(len(truth), -1).all(axis=1), weights=weights))


def error_rate(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """1 - accuracy."""
    return 1 - accuracy_score(y_true, y_pred, sample_weight=sample_weight)


def hamming_loss(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The share of all single labels that are wrong."""
    truth, guess, weights = _labels(y_true, y_pred, sample_weight)
    return float(np.mean(np.average(truth != guess, axis=0, weights=weights)))


def confusion_matrix(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> Array:
    """Count the rows of each true label (down) that got each predicted label (across)."""
    truth, guess, weights = _labels(y_true, y_pred, sample_weight)
    if truth.ndim > 1:
        raise DataError("A confusion matrix needs one label for each row.")
    known = np.union1d(truth, guess) if labels is None else np.asarray(labels)
    size = len(known) + 1
    cells = positions_in(known, truth) * size + positions_in(known, guess)
    counts = np.bincount(cells, None if sample_weight is None else weights, size**2)
    return counts.reshape(size, size)[:-1, :-1]


def _tallies(truth: Array, guess: Array, weights: Vector, labels: Array) -> Array:
    """Return each label's weight of right predictions, of predictions, and of true rows."""
    if truth.ndim > 1:
        if not np.isin([truth, guess], (0, 1)).all():
            raise DataError("Several labels for each row must be given as a matrix of 0 and 1.")
        return np.array([weights @ part for part in (truth * guess, guess, truth)])[:, labels]
    actual, predicted = positions_in(labels, truth), positions_in(labels, guess)
    parts = (actual, weights * (truth == guess)), (predicted, weights), (actual, weights)
    return np.array([np.bincount(at, each, len(labels) + 1)[:-1] for at, each in parts])


def balanced_accuracy_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean recall of the classes in y_true."""
    truth, guess, weights = _labels(y_true, y_pred, sample_weight)
    right, _, actual = _tallies(truth, guess, weights, np.unique(truth))
    return float(np.mean(right[actual > 0] / actual[actual > 0]))


def _f_measure(name: str, recall_share: float, meaning: str) -> Any:
    """Make the weighted harmonic mean of precision and recall, which has both as its ends."""

    def measure(
        y_true: ArrayLike,
        y_pred: ArrayLike,
        *,
        labels: ArrayLike | None = None,
        pos_label: object = 1,
        average: Average = "binary",
        sample_weight: ArrayLike | None = None,
        zero_division: float = 0.0,
    ) -> Any:
        if average not in ("binary", "macro", "micro", "weighted", None):
            raise ParameterError(
                f"average must be 'binary', 'macro', 'micro', 'weighted' or None, got {average!r}."
            )
        truth, guess, weights = _labels(y_true, y_pred, sample_weight)
        known = np.arange(truth.shape[1]) if truth.ndim > 1 else np.union1d(truth, guess)
        if average == "binary" and (len(known) > 2 or truth.ndim > 1):
            raise DataError("There are more than two labels, so pass average='macro' or 'micro'.")
        if average == "binary":
            known = known[known == positive_label(pos_label, known)]
            if not len(known):
                return zero_division
        elif labels is not None:
            known = np.asarray(labels)
        tallies = _tallies(truth, guess, weights, known)
        right, predicted, actual = tallies.sum(1, keepdims=True) if average == "micro" else tallies
        chances = recall_share * actual + (1 - recall_share) * predicted
        each = np.divide(
            right, chances, np.full(len(right), zero_division, float), where=chances > 0
        )
        if average is None:
            return each
        is_weighted = average == "weighted" and actual.any()
        return float(np.average(each, weights=actual if is_weighted else None))

    measure.__name__ = measure.__qualname__ = name
    measure.__doc__ = f"""{meaning}

    `average` is "binary" (for `pos_label`), "macro" (the mean over the labels), "weighted" (by
    their true rows), "micro" (of the pooled counts), or None (an array). 0 / 0 is `zero_division`.
    """
    return measure


precision_score = _f_measure("precision_score", 0, "The share of a label's predictions that hold.")
recall_score = _f_measure("recall_score", 1, "The share of a label's rows that are found.")
f1_score = _f_measure("f1_score", 0.5, "The harmonic mean of precision and recall.")
