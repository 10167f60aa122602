"""Fitted maps from scores (rows, n_outputs) to probabilities (rows, n_classes).

One column of scores stands for two classes, and favours the second.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, expect_within
from tercet.objectives.links import invert_link
from tercet.representations.base import Representation, expect_width

LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True, eq=False)
class SigmoidCalibrator:
    """p = 1 / (1 + exp(-slope * score - intercept)) for each class against the rest."""

    slopes: Vector
    intercepts: Vector

    def __post_init__(self) -> None:
        expect_array("slopes", self.slopes, np.float64, None)
        expect_array("intercepts", self.intercepts, np.float64, self.n_outputs)

    @property
    def n_outputs(self) -> int:
        return len(self.slopes)

    @property
    def n_parameters(self) -> int:
        return 2 * self.n_outputs

    def __call__(self, scores: Matrix) -> Matrix:
        expect_width(scores, self.n_outputs)
        logits = scores * self.slopes + self.intercepts
        # The softmax of the logs normalizes the sigmoids even where all of them underflow.
        return invert_link("logit", logits if self.n_outputs == 1 else -np.logaddexp(0, -logits))


@dataclass(frozen=True, eq=False)
class IsotonicCalibrator:
    """A rising, piecewise linear curve for each class against the rest, level beyond its ends."""

    n_knots: Indices  # (outputs,) the curves lie end to end
    knots: Vector
    heights: Vector

    def __post_init__(self) -> None:
        expect_array("n_knots", self.n_knots, np.int64, None)
        expect_within("n_knots", self.n_knots, 1, len(self.knots) + 1)
        expect_array("knots", self.knots, np.float64, int(self.n_knots.sum()))
        expect_array("heights", self.heights, np.float64, len(self.knots))

    @property
    def n_outputs(self) -> int:
        return len(self.n_knots)

    @property
    def n_parameters(self) -> int:
        return 2 * len(self.knots)

    def __call__(self, scores: Matrix) -> Matrix:
        expect_width(scores, self.n_outputs)
        shares, start = np.empty(scores.shape), 0
        for output, count in enumerate(self.n_knots.tolist()):
            curve = slice(start, start := start + count)
            shares[:, output] = np.interp(scores[:, output], self.knots[curve], self.heights[curve])
        if self.n_outputs == 1:
            return np.hstack([1 - shares, shares])
        shares[~shares.any(axis=1)] = 1
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class TemperatureCalibrator:
    """p = softmax(logits / temperature), which keeps the order of a row's classes."""

    n_outputs: int
    temperature: float
    takes_probabilities: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.temperature < np.inf:
            raise ValueError("temperature must be positive.")

    @property
    def n_parameters(self) -> int:
        return 1

    def logits(self, scores: Matrix) -> Matrix:
        if not self.takes_probabilities:
            return scores
        logs = np.log(scores + LEAST_PROBABILITY)
        return logs - np.log(1 - scores + LEAST_PROBABILITY) if self.n_outputs == 1 else logs

    def __call__(self, scores: Matrix) -> Matrix:
        expect_width(scores, self.n_outputs)
        return invert_link("logit", self.logits(scores) / self.temperature)


Calibrator: TypeAlias = SigmoidCalibrator | IsotonicCalibrator | TemperatureCalibrator


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A representation whose scores are another's, as probabilities. Its link is "probability"."""

    inner: Representation
    calibrator: Calibrator

    def __post_init__(self) -> None:
        if self.inner.n_outputs != self.calibrator.n_outputs:
            raise ValueError("The calibrator does not fit the scores.")

    @property
    def n_features(self) -> int:
        return self.inner.n_features

    @property
    def n_outputs(self) -> int:
        return max(2, self.inner.n_outputs)

    @property
    def n_parameters(self) -> int:
        return self.inner.n_parameters + self.calibrator.n_parameters

    @property
    def holds_training_rows(self) -> bool:
        return getattr(self.inner, "holds_training_rows", False)

    def scores(self, design: Matrix) -> Matrix:
        return self.calibrator(self.inner.scores(design))
