"""Fitting a calibrator to scores of rows that the model did not learn from."""

from dataclasses import replace

import numpy as np
from scipy.optimize import brentq, isotonic_regression
from scipy.special import expit

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.objectives.classification import LogLoss
from tercet.representations.calibration import (
    Calibrator,
    IsotonicCalibrator,
    SigmoidCalibrator,
    TemperatureCalibrator,
)
from tercet.tables.features import Target

METHODS = ("sigmoid", "isotonic", "temperature")
# Scores that are perfect, or that tell nothing, would drive the temperature to 0 or infinity.
_MOST_LOG_TEMPERATURE = 10.0
_MOST_STEPS = 100


def check_method(method: object) -> None:
    if method not in METHODS:
        raise ParameterError(f"There is no method {method!r}. {suggestion(str(method), METHODS)}")


def fit_calibrator(method: str, scores: Matrix, target: Target, link: str = "logit") -> Calibrator:
    """Fit the map from scores (rows, n_outputs) to the probability of each class.

    - "sigmoid": a logistic curve, fitted to slightly softened labels. Platt (1999).
    - "isotonic": the best rising curve. It can give exactly 0 and 1. Zadrozny and Elkan (2002).
    - "temperature": one divisor for all logits. Guo and others (2017).

    Pass `link="probability"` if the scores are probabilities, so that temperature takes their logs.

    >>> scores, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), np.array([0.0, 1.0, 0.0, 1.0])
    >>> fit_calibrator("isotonic", scores, Target(y, 2))(np.array([[0.0], [9.0]])).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """
    check_method(method)
    weights = np.ones(len(scores)) if target.weights is None else target.weights
    counts = weights > 0
    scores, y, weights = np.asarray(scores, np.float64)[counts], target.y[counts], weights[counts]
    if not (len(y) and np.isfinite(scores).all()):
        raise DataError("Calibration needs at least one row, and finite scores.")
    n_outputs = scores.shape[1]
    if method == "temperature":
        unscaled = TemperatureCalibrator(n_outputs, 1.0, link == "probability")
        return replace(unscaled, temperature=_temperature(unscaled.logits(scores), y, weights))
    fit_curve = _sigmoid if method == "sigmoid" else _isotonic
    classes = [1] if n_outputs == 1 else range(n_outputs)
    curves = [
        fit_curve(column, (y == label).astype(np.float64), weights)
        for label, column in zip(classes, scores.T, strict=True)
    ]
    first, second = (np.hstack(parts) for parts in zip(*curves, strict=True))
    if method == "sigmoid":
        return SigmoidCalibrator(first, second)
    return IsotonicCalibrator(np.array([len(knots) for knots, _ in curves]), first, second)


def _sigmoid(scores: Vector, flags: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """Return the slope and the intercept."""
    positives, negatives = np.sum(weights * flags), np.sum(weights * (1 - flags))
    soft = np.where(flags, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    shares, loss = weights / weights.sum(), LogLoss()
    center = np.sum(shares * scores)
    spread = np.sum(shares * np.abs(scores - center)) if np.ptp(scores) else np.inf
    standard = (scores - center) / spread
    powers = np.stack([standard * standard, standard, np.ones(len(scores))]) * shares

    def value_at(line: Vector) -> float:
        return float(np.einsum("i,i", shares, loss.value(soft, line[0] * standard + line[1])))

    # Newton's method, with halved steps while it is far from the end (Lin, Lin and Weng, 2007).
    line = np.array([0.0, np.log((positives + 1) / (negatives + 1))])
    for _ in range(_MOST_STEPS):
        chances = expit(line[0] * standard + line[1])
        gradient = np.einsum("ki,i", powers[1:], chances - soft)
        curvatures = np.einsum("ki,i", powers, chances * (1 - chances))
        step = np.linalg.solve(curvatures[[[0, 1], [1, 2]]] + 1e-14 * np.eye(2), gradient)
        if (promise := step @ gradient) > 0.01 * curvatures[2]:
            value = value_at(line)
            while value_at(line - step) > value and step @ gradient > 1e-16:
                step /= 2
        line -= step
        if promise < 1e-12 * curvatures[2]:
            break
    return line[:1] / spread, line[1:] - line[0] * center / spread


def _isotonic(scores: Vector, flags: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """Return the knots and their heights: both ends of each level stretch."""
    distinct, places = np.unique(scores, return_inverse=True)
    totals = np.bincount(places, weights)
    fit = isotonic_regression(np.bincount(places, weights * flags) / totals, weights=totals)
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return distinct[ends], fit.x[ends].clip(0, 1)


def _temperature(logits: Matrix, y: Vector, weights: Vector) -> float:
    """Find where the log loss, which is convex in 1 / temperature, is level."""
    signed = logits[:, 0] if logits.shape[1] == 1 else logits - logits.mean(axis=1, keepdims=True)
    unit = float(np.average(np.abs(signed).reshape(len(y), -1).mean(axis=1), weights=weights))
    if unit == 0:
        return 1.0
    signed, loss = signed / unit, LogLoss()

    def slope(log_temperature: float) -> float:
        gradient = loss.gradient(y, signed * np.exp(-log_temperature))
        return float(np.sum((gradient * signed).T * weights))

    low, high = -_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE
    best = low if slope(low) <= 0 else high if slope(high) >= 0 else brentq(slope, low, high)
    return unit * float(np.exp(best))
