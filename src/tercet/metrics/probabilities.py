"""Measures of probabilities, and of the order that scores put rows in."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, listing
from tercet.metrics.inputs import aligned, positions_in, positive_label

_EPSILON = float(np.finfo(np.float64).eps)


def _by_class(truth: Array, scores: Array, labels: ArrayLike | None) -> tuple[Indices, Matrix]:
    """Return each row's class position, and a column of scores for each class in sorted order."""
    known = np.unique(truth if labels is None else labels)
    if scores.ndim == 1:
        scores = np.column_stack([1 - scores, scores])
    positions = positions_in(known, truth)
    if len(known) != scores.shape[1] or positions.max() == len(known) or truth.ndim > 1:
        raise DataError(
            f"There are scores for {scores.shape[1]} classes, but y_true has "
            f"{listing(np.unique(truth).tolist())}. Pass all the classes as labels."
        )
    return positions, scores.astype(np.float64, copy=False)


def _expect_probabilities(probabilities: Array) -> None:
    if probabilities.min() < 0 or probabilities.max() > 1:
        raise DataError("Probabilities must lie between 0 and 1.")


def log_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean of -log p(true class). A vector holds the probability of the greater label.

    >>> round(log_loss(["no", "yes"], [0.5, 0.5]), 4)
    0.6931
    """
    truth, probabilities, weights = aligned(y_true, y_proba, sample_weight)
    _expect_probabilities(probabilities)
    positions, probabilities = _by_class(truth, probabilities, labels)
    own = np.clip(probabilities[np.arange(len(truth)), positions], _EPSILON, 1 - _EPSILON)
    return float(np.average(-np.log(own), weights=weights))


def brier_score_loss(
    y_true: ArrayLike,
    y_proba: ArrayLike,
    *,
    pos_label: object = None,
    labels: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean squared error of the probabilities: of one class if there are two, else of all."""
    truth, probabilities, weights = aligned(y_true, y_proba, sample_weight)
    _expect_probabilities(probabilities)
    if probabilities.ndim == 1:
        truth, labels = _is_positive(truth, pos_label), [False, True]
    positions, probabilities = _by_class(truth, probabilities, labels)
    errors = probabilities - (positions[:, None] == np.arange(probabilities.shape[1]))
    total = float(np.average(np.sum(errors**2, axis=1), weights=weights))
    return total / 2 if probabilities.shape[1] == 2 else total


def _is_positive(truth: Array, pos_label: object) -> Array:
    known = np.unique(truth)
    if truth.ndim > 1 or (len(known) > 2 and pos_label is None):
        raise DataError("This measure needs two classes, or pos_label for one against the rest.")
    return np.asarray(truth == positive_label(pos_label, known))


def counts_above(
    y_true: ArrayLike, y_score: ArrayLike, pos_label: object, sample_weight: ArrayLike | None
) -> tuple[Vector, Vector, Vector]:
    """Return each distinct score, falling, with the positive and negative weight at or above it."""
    truth, scores, weights = aligned(y_true, y_score, sample_weight)
    if scores.ndim > 1:
        raise DataError(f"Expected one score for each row, got shape {scores.shape}.")
    is_positive, order = _is_positive(truth, pos_label), np.argsort(scores)[::-1]
    order = order[weights[order] > 0]
    is_positive, scores, weights = is_positive[order], scores[order], weights[order]
    last = np.append(np.flatnonzero(scores[1:] != scores[:-1]), len(scores) - 1)
    positives, negatives = np.cumsum(weights * is_positive), np.cumsum(weights * ~is_positive)
    return scores[last].astype(np.float64), positives[last], negatives[last]


def roc_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
    drop_intermediate: bool = True,
) -> tuple[Vector, Vector, Vector]:
    """Return the false and true positive rates of `score >= threshold`, and the thresholds."""
    thresholds, positives, negatives = counts_above(y_true, y_score, pos_label, sample_weight)
    if not (positives[-1] and negatives[-1]):
        raise DataError("The ROC curve needs both positive and negative rows.")
    kept = np.ones(len(thresholds), np.bool_)
    if drop_intermediate:
        kept[1:-1] = (np.diff(positives, 2) != 0) | (np.diff(negatives, 2) != 0)
    rates = [np.append(0, counts[kept] / counts[-1]) for counts in (negatives, positives)]
    return rates[0], rates[1], np.append(np.inf, thresholds[kept])


def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    multi_class: Literal["ovr"] = "ovr",
    sample_weight: ArrayLike | None = None,
) -> float:
    """The chance that a row of the greater label outscores one of the other.

    With a column of scores for each class, it is the mean for each class against the rest.
    """
    if multi_class != "ovr":
        raise DataError(f"multi_class can only be 'ovr', got {multi_class!r}.")
    truth, scores, weights = aligned(y_true, y_score, sample_weight)
    if len(np.unique(truth[weights > 0])) < 2:
        raise DataError("The ROC curve needs both positive and negative rows.")
    positions, scores = _by_class(truth, scores, labels)
    areas = []
    for label in [1] if scores.shape[1] == 2 else np.unique(positions[weights > 0]):
        false, true, _ = roc_curve(positions == label, scores[:, label], sample_weight=weights)
        areas.append(np.trapezoid(true, false))
    return float(np.mean(areas))


def precision_recall_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: object = None,
    sample_weight: ArrayLike | None = None,
) -> tuple[Vector, Vector, Vector]:
    """Return precision, recall and the rising thresholds. A last point has recall 0."""
    thresholds, positives, negatives = counts_above(y_true, y_score, pos_label, sample_weight)
    if not positives[-1]:
        raise DataError("The precision-recall curve needs some positive rows.")
    precision, recall = positives / (positives + negatives), positives / positives[-1]
    return np.append(precision[::-1], 1), np.append(recall[::-1], 0), thresholds[::-1]


def average_precision_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: object = 1,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean, over the positive rows, of the precision at each one's score."""
    precision, recall, _ = precision_recall_curve(
        y_true, y_score, pos_label=pos_label, sample_weight=sample_weight
    )
    return float(-np.diff(recall) @ precision[:-1])
