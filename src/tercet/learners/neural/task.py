"""What a network is to learn: its targets, and the loss of its scores on them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.objectives.base import Loss, link_of
from tercet.objectives.links import invert_link
from tercet.optimizers.line_search import best_constant


@dataclass(frozen=True, eq=False)
class Task:
    """`y` is as the loss takes it, unless `is_columnwise`: then each column is a target."""

    y: Array
    weights: Vector
    loss: Loss
    n_outputs: int
    is_columnwise: bool
    are_classes: bool

    def __getitem__(self, rows: Indices) -> Self:
        return replace(self, y=self.y[rows], weights=self.weights[rows])

    def values(self, scores: Matrix, rows: Indices | slice = slice(None)) -> Vector:
        """Return each row's loss."""
        values = self.loss.value(*self._arguments(scores, rows))
        return np.reshape(values, (len(scores), -1)).sum(axis=1) if self.is_columnwise else values

    def gradients(self, scores: Matrix, rows: Indices | slice = slice(None)) -> Matrix:
        return np.reshape(self.loss.gradient(*self._arguments(scores, rows)), scores.shape)

    def _arguments(self, scores: Matrix, rows: Indices | slice) -> tuple[Array, Array]:
        if self.is_columnwise:
            return self.y[rows].reshape(-1), scores.reshape(-1)
        return self.y[rows], scores[:, 0] if self.n_outputs == 1 else scores

    def mean_loss(self, scores: Matrix) -> float:
        return self._mean(self.values(scores))

    def usual_score(self, scores: Matrix) -> float:
        """Return the accuracy, or R squared."""
        if not self.are_classes:
            y = self.y.reshape(scores.shape)
            errors = self.weights @ (y - invert_link(link_of(self.loss), scores)) ** 2
            spreads = self.weights @ (y - np.average(y, 0, self.weights)) ** 2
            return float(np.mean(1 - errors / np.where(spreads > 0, spreads, self.weights.sum())))
        if self.is_columnwise:
            return self._mean(((scores > 0) == self.y).all(axis=1))
        chosen = scores[:, 0] > 0 if self.n_outputs == 1 else scores.argmax(axis=1)
        return self._mean(chosen == (self.y if self.y.ndim == 1 else self.y.argmax(axis=1)))

    def _mean(self, values: Array) -> float:
        return float((self.weights * values).sum() / self.weights.sum())

    def best_constants(self) -> Vector:
        if not self.is_columnwise:
            return best_constant(self.loss, self.y, self.weights, self.n_outputs)
        return np.hstack([best_constant(self.loss, y, self.weights, 1) for y in self.y.T])

    def spread(self, deviations: Matrix) -> Vector:
        """Return each column's root mean square, or 1 where that is 0."""
        largest = np.abs(deviations).max(axis=0)
        largest[largest == 0] = 1
        spreads = largest * np.sqrt(np.average((deviations / largest) ** 2, 0, self.weights))
        return np.where(spreads > 0, spreads, 1.0)
