"""Measures of predicted numbers. With several columns, each is the mean over the columns."""

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError
from tercet.metrics.inputs import aligned, expect_same_shape


def _numbers(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Array, Array, Vector]:
    truth, guess, weights = aligned(y_true, y_pred, sample_weight)
    expect_same_shape(truth, guess)
    if not {truth.dtype.kind, guess.dtype.kind} <= set("biuf"):
        raise DataError("This measure needs numbers.")
    return truth.astype(float, copy=False), guess.astype(float, copy=False), weights / weights.sum()


def mean_squared_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean of (y - prediction)^2."""
    truth, guess, shares = _numbers(y_true, y_pred, sample_weight)
    return float(np.mean(shares @ (truth - guess) ** 2))


def root_mean_squared_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The square root of the mean squared error, in the target's units.

    >>> root_mean_squared_error([1, 2], [4, 5])
    3.0
    """
    truth, guess, shares = _numbers(y_true, y_pred, sample_weight)
    return float(np.mean(np.sqrt(shares @ (truth - guess) ** 2)))


def mean_absolute_error(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean of |y - prediction|."""
    return 2 * mean_pinball_loss(y_true, y_pred, sample_weight=sample_weight)


def mean_pinball_loss(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    alpha: float = 0.5,
    sample_weight: ArrayLike | None = None,
) -> float:
    """The mean of (y - prediction) (alpha - 1[y < prediction]), for a predicted quantile."""
    truth, guess, shares = _numbers(y_true, y_pred, sample_weight)
    return float(np.mean(shares @ ((truth - guess) * (alpha - (truth < guess)))))


def mean_poisson_deviance(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The mean of 2 (y log(y / prediction) - y + prediction), for counts."""
    truth, guess, shares = _numbers(y_true, y_pred, sample_weight)
    if truth.min() < 0 or guess.min() <= 0:
        raise DataError("Poisson deviance needs y_true of 0 or more, and predictions above 0.")
    log_ratios = np.log(np.where(truth > 0, truth / guess, 1))
    return float(np.mean(2 * shares @ (truth * log_ratios - truth + guess)))


def r2_score(
    y_true: ArrayLike, y_pred: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """The share of the variance that is explained. A constant target scores 1 if met, else 0."""
    truth, guess, shares = _numbers(y_true, y_pred, sample_weight)
    shifted = truth - truth[shares.argmax()]  # so that a constant has a variance of exactly 0
    error, variance = shares @ (truth - guess) ** 2, shares @ (shifted - shares @ shifted) ** 2
    unexplained = np.where(variance > 0, error / np.where(variance > 0, variance, 1), error > 0)
    return float(np.mean(1 - unexplained))
