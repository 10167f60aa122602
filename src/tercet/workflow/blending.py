"""Weights for the candidates, from their out-of-fold scores.

The loss is convex in the weights, so Newton's method finds the best that are not negative. A greedy
search then drops candidates, one at a time, while they earn less than they cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from tercet.core.arrays import Array, Matrix, Vector
from tercet.objectives.base import has_curvature
from tercet.objectives.links import invert_link
from tercet.tables.features import Target
from tercet.workflow.goal import Goal

# Losses here are sums over the rows in nats, so that these hold for any target and size.
_SPREADING = 3.0  # times half the sum of the squared weights
_CALIBRATION = 3.0  # times half the square of the weights' sum less 1
_LEAST_WORTH = 0.5


@dataclass(frozen=True, eq=False)
class Mix:
    weights: Vector
    bias: Vector
    scores: Matrix
    nats: float


class Mixer:
    """Weighs scores of the same rows. All that it returns have their `nats` in one unit."""

    def __init__(self, goal: Goal, target: Target) -> None:
        self._goal, self._target = goal, target
        self._constant = goal.constant(target)
        self._rows = np.ones(len(target.y)) if target.weights is None else target.weights
        self._unit = 0.0
        self._model: tuple[Matrix, Vector] = np.zeros((0, 0)), np.zeros(0)

    def mix(
        self, scores: Sequence[Matrix], start: Vector | None = None, optimism: Vector | float = 0.0
    ) -> Mix:
        """Find the weights and bias of least loss, if each score is `optimism` nats too good."""
        # Scores count from the best constant. Two last columns move the bias either way.
        stack = np.empty((len(scores) + 2, *scores[0].shape))
        for at, own in enumerate(scores):
            np.subtract(own, self._constant, stack[at])
        shift = (
            self._constant if len(self._constant) > 1 else np.abs(stack[0]).mean(keepdims=True)[0]
        )
        stack[-2], stack[-1] = shift, -shift
        weights = np.append(
            np.full(len(scores), 1 / len(scores)) if start is None else start, [0, 0]
        )
        prior = _SPREADING * np.eye(len(stack))
        prior[:-2, :-2] += _CALIBRATION - _SPREADING / len(scores)
        pull = np.append(np.full(len(scores), _CALIBRATION) - optimism, [0, 0])
        self._unit = self._unit or self._dispersion(
            self._constant + np.tensordot(weights, stack, 1)
        )

        def evaluate(weights: Vector) -> tuple[Matrix, float]:
            blended = self._constant + np.tensordot(weights, stack, 1)
            loss = self._rows @ self._goal.losses(self._target, blended) / self._unit
            return blended, float(loss + weights @ (prior @ weights / 2 - pull))

        blended, nats = evaluate(weights)
        for _ in range(20):
            gradient, curvature = self._derivatives(stack, blended)
            self._model = curvature + prior, curvature @ weights - gradient + pull
            step, before = _least(*self._model)[0] - weights, nats
            for length in (1, 0.4, 0.1, 0.02):
                tried = evaluate(weights + length * step)
                if tried[1] < nats:
                    weights, (blended, nats) = weights + length * step, tried
                    break
            if before - nats < 0.2:
                break
        bias = (1 - weights[:-2].sum()) * self._constant + (weights[-2] - weights[-1]) * shift
        return Mix(weights[:-2], bias, blended, nats)

    def select(
        self, scores: Sequence[Matrix], optimism: Vector, excess: Callable[[list[int]], float]
    ) -> Mix:
        """Mix the candidates that are worth keeping, and whose `excess` together is 1 at most."""
        kept = list(range(len(scores)))
        mix = self.mix(scores, None, optimism)
        while len(kept) > 1:
            matrix, vector = self._model
            least, now = _least(matrix, vector)[1], excess(kept)
            worths = []
            for at in range(len(kept)):
                rest = np.delete(np.arange(len(vector)), at)
                worths.append(_least(matrix[np.ix_(rest, rest)], vector[rest])[1] - least)
            worth = np.array(worths)
            if worth.min() >= _LEAST_WORTH and now <= 1:
                break
            if worth.min() >= _LEAST_WORTH:
                worth /= [
                    max(now - excess(kept[:at] + kept[at + 1 :]), 1e-9) for at in range(len(kept))
                ]
            is_idle = mix.weights == 0
            dropped = is_idle if 0 < is_idle.sum() < len(kept) else worth.argmin()
            kept = np.delete(kept, dropped).tolist()
            start = np.delete(mix.weights, dropped)
            mix = self.mix([scores[at] for at in kept], start, optimism[kept])
        weights = np.zeros(len(scores))
        weights[kept] = mix.weights
        return Mix(weights, mix.bias, mix.scores, mix.nats)

    def _slopes(self, scores: Matrix) -> tuple[Array, Array]:
        """Return the loss's first and second derivatives in a single score."""
        loss: Any = self._goal.loss
        y, score = self._target.y, scores[:, 0]
        gradient = loss.gradient(y, score)
        if has_curvature(loss):
            return gradient, loss.hessian(y, score)
        errors = np.abs(y - score)  # a parabola that lies above the kink, as in reweighted squares
        return gradient, np.abs(gradient) / np.maximum(errors, 0.1 * errors.mean() or 1.0)

    def _dispersion(self, scores: Matrix) -> float:
        """Return the loss that makes one nat, which for squared error is the variance."""
        if self._target.n_classes:
            return 1.0
        gradient, hessian = self._slopes(scores)
        floor = 1e-12 * float(self._rows @ self._slopes(0 * scores + self._constant)[0] ** 2)
        total = max(float(self._rows @ gradient**2), floor)
        return total / float(self._rows @ hessian) if total > 0 and hessian.any() else 1.0

    def _derivatives(self, stack: Array, scores: Matrix) -> tuple[Vector, Matrix]:
        rows = self._rows[:, None] / self._unit
        if scores.shape[1] == 1:
            gradient, hessian = (part[:, None] for part in self._slopes(scores))
            spread = stack
        else:
            gradient = self._goal.loss.gradient(self._target.y, scores)
            hessian = invert_link("logit", scores)
            spread = stack - np.einsum("mik,ik->mi", stack, hessian)[:, :, None]
        roots = (spread * np.sqrt(rows * hessian)).reshape(len(stack), -1)
        return stack.reshape(len(stack), -1) @ (rows * gradient).ravel(), roots @ roots.T


def _least(matrix: Matrix, vector: Vector) -> tuple[Vector, float]:
    """Minimize w' matrix w / 2 - vector' w over w >= 0, and return w and that value."""
    root = cholesky(matrix + 1e-12 * np.trace(matrix) * np.eye(len(matrix)))
    weights = nnls(root, solve_triangular(root, vector, trans="T"), maxiter=1000)[0]
    return weights, float(weights @ (matrix @ weights / 2 - vector))
