"""A loss on the training rows: fused if it is one of the commonest, or else in NumPy."""

from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.learners.linear.loss_kernels import (
    GIVEN,
    GROUP,
    LOG_LOSS,
    QUADRATIC,
    SQUARED_ERROR,
    SQUARED_HINGE,
    Fused,
    derive,
)
from tercet.objectives import Huber, KLDivergence, LogLoss, SquaredError, SquaredHinge
from tercet.objectives.base import Loss
from tercet.objectives.links import invert_link

NOTHING = np.empty((0, 0))
_FUSED = {SquaredError: SQUARED_ERROR, LogLoss: LOG_LOSS, SquaredHinge: SQUARED_HINGE}
# The share that an outlier gets of the weight that reweighted least squares would give it.
_OUTLIER_CURVATURE = 0.05


def is_softmax(loss: Loss, n_outputs: int) -> bool:
    return n_outputs > 1 and type(loss) in (LogLoss, KLDivergence)


def padded(values: Vector | float, size: int | None = None) -> Vector:
    """Return the values, or `size` times one value, and zeros up to a whole group of rows."""
    size = np.size(values) if size is None else size
    longer = np.empty(-(-size // GROUP) * GROUP)
    longer[:size], longer[size:] = values, 0.0
    return longer


class RowLoss:
    """The sum over rows of weight * loss(y, scores). The weights are `padded`."""

    def __init__(self, loss: Loss, y: Array, weights: Vector, n_outputs: int) -> None:
        self.loss, self.y = loss, y
        kind = _FUSED.get(type(loss), GIVEN)
        self.is_softmax = is_softmax(loss, n_outputs)
        # A NumPy loss leaves its scores here, since few optimizers will ask for its curvature.
        bends = weights[None] if kind == SQUARED_ERROR else np.zeros((n_outputs, len(weights)))
        self.fused = Fused(kind, padded(y) if kind else weights, weights, bends)

    def derive(self, scores: Matrix, shard: slice) -> float:
        """Turn scores (outputs, rows) into their weighted gradients, and return the summed loss."""
        if self.fused.kind:
            return derive(self.fused, scores, shard.start, shard.stop)
        y, weights = self.y[shard], self.fused.weights[shard]
        own = scores[:, : len(y)]
        self.fused.bends[:, shard] = own
        given = own[0] if len(own) == 1 else own.T
        values, gradients = self.loss.value(y, given), self.loss.gradient(y, given)
        if np.shape(values) != weights.shape or np.shape(gradients) != given.shape:
            raise ParameterError(
                f"For scores of shape {given.shape}, {self.loss!r} must give a value for each row "
                f"and a gradient for each score, not shapes {np.shape(values)} and "
                f"{np.shape(gradients)}."
            )
        total = float(weights @ values)
        own[:], scores[:, len(y) :] = gradients.T * weights, 0.0
        return total

    def bends(self, rows: slice) -> Matrix:
        """Return some rows' `Fused.bends`, at the scores that were last derived."""
        loss, kept = self.loss, self.fused.bends[:, rows]
        if self.fused.kind or not kept.size:
            return kept
        y, scores = self.y[rows], kept.T
        if self.is_softmax:
            return invert_link("logit", scores).T
        hessian: Any = getattr(loss, "hessian", lambda y, score: np.ones_like(score))
        found = hessian(y, scores[:, 0] if len(kept) == 1 else scores)
        if isinstance(loss, Huber):  # a column that only outliers have would be flat
            distances = np.maximum(np.abs(scores[:, 0] - y), loss.delta)
            found = np.maximum(found, _OUTLIER_CURVATURE * loss.delta / distances)
        return np.atleast_2d(np.maximum(found.T, 0) * self.fused.weights[rows])

    def quadratic(self) -> "RowLoss":
        """Return half of s' H s, for the Hessian at the scores that were last derived."""
        kind, _, weights, bends = self.fused
        if kind == GIVEN:
            bends, rows = np.zeros_like(bends), slice(len(self.y))
            bends[:, rows] = self.bends(rows)
        twin = object.__new__(RowLoss)
        twin.is_softmax = self.is_softmax
        twin.fused = Fused(QUADRATIC, weights[: len(weights) * self.is_softmax], weights, bends)
        return twin
