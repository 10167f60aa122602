"""Losses for classes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tercet.core.arrays import Array, Vector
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
            return np.log1p(np.exp(-np.abs(score))) + np.maximum(score, 0) - y * score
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
        log_shares = np.log(np.maximum(counts / counts.sum(), 1e-12))
        return np.diff(log_shares) if n_outputs == 1 else log_shares - log_shares.mean()
