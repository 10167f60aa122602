"""Losses for classes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError
from tercet.objectives.base import Kinks
from tercet.objectives.links import invert_link


@dataclass(frozen=True)
class LogLoss:
    """The negative log-likelihood of the true class: -log softmax(score)[y].

    With two classes there is one score, the log odds of the second.

    >>> LogLoss().value(np.array([1.0]), np.array([0.0])).round(4).tolist()
    [0.6931]
    """

    link: ClassVar[str] = "logit"

    def value(self, y: Vector, score: Array) -> Vector:
        if score.ndim == 1:
            return np.asarray(np.log1p(np.exp(-np.abs(score))) + np.maximum(score, 0) - y * score)
        shifted = score - score.max(axis=1, keepdims=True)
        own = shifted[np.arange(len(y)), y.astype(np.int64)]
        return np.asarray(np.log(np.exp(shifted).sum(axis=1)) - own)

    def gradient(self, y: Vector, score: Array) -> Array:
        if score.ndim == 1:
            return invert_link(self.link, score[:, None])[:, 1] - y
        gradient = invert_link(self.link, score)
        gradient[np.arange(len(y)), y.astype(np.int64)] -= 1
        return gradient

    def hessian(self, y: Vector, score: Array) -> Array:
        probabilities = invert_link(self.link, score.reshape(len(y), -1))
        if score.ndim == 1:
            return probabilities[:, 0] * probabilities[:, 1]
        return probabilities * (1 - probabilities)

    def best_constant(self, y: Vector, weights: Vector | None, n_outputs: int) -> Vector:
        counts = np.bincount(y.astype(np.int64), weights, max(2, n_outputs))
        return _logits(counts, n_outputs)


@dataclass(frozen=True)
class KLDivergence:
    """sum_k y_k log(y_k / softmax(score)_k), for soft labels. Kullback and Leibler (1951).

    `y` is a probability for each row and class. It may also be the second of two classes'
    probability, or a class position, for which this is `LogLoss`.

    >>> KLDivergence().value(np.array([[0.5, 0.5], [0.0, 1.0]]), np.zeros(2)).round(4).tolist()
    [0.0, 0.6931]
    """

    link: ClassVar[str] = "logit"

    def value(self, y: Array, score: Array) -> Vector:
        shares = _shares(y, 1 if score.ndim == 1 else score.shape[1])
        own_logs = np.log(shares, out=np.zeros_like(shares), where=shares > 0)
        return np.asarray((shares * (own_logs - log_softmax(score))).sum(axis=1))

    def gradient(self, y: Array, score: Array) -> Array:
        columns = score.reshape(len(y), -1)
        excess = invert_link(self.link, columns) - _shares(y, columns.shape[1])
        return excess[:, 1] if score.ndim == 1 else excess

    def hessian(self, y: Array, score: Array) -> Array:
        return LogLoss().hessian(y, score)

    def check_target(self, y: Array) -> None:
        if y.ndim == 2 and not (np.all(y >= 0) and np.allclose(y.sum(axis=1), 1, atol=1e-5)):
            raise DataError("Soft labels must be probabilities: 0 or more, and 1 in sum by row.")

    def best_constant(self, y: Array, weights: Vector | None, n_outputs: int) -> Vector:
        return _logits(np.average(_shares(y, n_outputs), 0, weights), n_outputs)


@dataclass(frozen=True)
class Hinge:
    """max(0, 1 - t s), where t is 1 for the class and -1 for the rest. Cortes and Vapnik (1995).

    With more than two classes it is summed over them, each against the rest.

    >>> Hinge().value(np.array([1.0, 0.0]), np.array([2.0, 0.5])).tolist()
    [0.0, 1.5]
    """

    link: ClassVar[str] = "margin"

    def value(self, y: Vector, score: Array) -> Vector:
        return _by_row(np.maximum(1 - _signs(y, score) * score, 0))

    def gradient(self, y: Vector, score: Array) -> Array:
        signs = _signs(y, score)
        return np.where(signs * score < 1, -signs, 0.0)

    def kinks(self, y: Vector) -> Kinks:
        return Kinks(2 * y - 1, 2 * y - 1, y, 1 - y)


@dataclass(frozen=True)
class SquaredHinge:
    """max(0, 1 - t s)^2, the square of `Hinge`, which is smooth."""

    link: ClassVar[str] = "margin"
    is_strictly_convex: ClassVar[bool] = False

    def value(self, y: Vector, score: Array) -> Vector:
        return _by_row(np.maximum(1 - _signs(y, score) * score, 0) ** 2)

    def gradient(self, y: Vector, score: Array) -> Array:
        signs = _signs(y, score)
        return np.asarray(-2 * signs * np.maximum(1 - signs * score, 0))

    def hessian(self, y: Vector, score: Array) -> Array:
        return np.where(_signs(y, score) * score < 1, 2.0, 0.0)

    def best_constant(self, y: Vector, weights: Vector | None, n_outputs: int) -> Vector:
        counts = np.bincount(y.astype(np.int64), weights, max(2, n_outputs))
        return np.asarray(2 * counts[-n_outputs:] / counts.sum() - 1)


def log_softmax(score: Array) -> Matrix:
    """Return each class's log probability. One score a row is the second class's log odds."""
    logits = np.column_stack([np.zeros_like(score), score]) if score.ndim == 1 else score
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def _logits(counts: Array, n_outputs: int) -> Vector:
    log_shares: Vector = np.log(np.maximum(counts / counts.sum(), 1e-12))
    return np.diff(log_shares) if n_outputs == 1 else log_shares - log_shares.mean()


def _shares(y: Array, n_outputs: int) -> Matrix:
    if y.ndim == 2:
        return y
    if n_outputs == 1:
        return np.column_stack([1 - y, y])
    return np.asarray(y[:, None] == np.arange(n_outputs), np.float64)


def _signs(y: Vector, score: Array) -> Array:
    return 2 * (y if score.ndim == 1 else _shares(y, score.shape[1])) - 1


def _by_row(losses: Array) -> Vector:
    return losses if losses.ndim == 1 else losses.sum(axis=1)
