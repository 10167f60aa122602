"""Calibrators, from scores to probabilities."""

import numpy as np

from tercet.deploy.export.graph import Tensor, joined, last_at_most
from tercet.deploy.export.scores import inverse_link, scores_of
from tercet.representations.calibration import (
    LEAST_PROBABILITY,
    Calibrated,
    Calibrator,
    IsotonicCalibrator,
    SigmoidCalibrator,
)


@scores_of.register
def _calibrated(calibrated: Calibrated, design: Tensor) -> Tensor:
    return probabilities_of(calibrated.calibrator, scores_of(calibrated.inner, design))


def log_odds(probabilities: Tensor, width: int, floor: float) -> Tensor:
    """Return the logs of several classes' probabilities, or the log odds of one."""
    logs = (probabilities + floor).op("Log")
    return logs - (1 - probabilities + floor).op("Log") if width == 1 else logs


def probabilities_of(calibrator: Calibrator, scores: Tensor) -> Tensor:
    width = calibrator.n_outputs
    if isinstance(calibrator, IsotonicCalibrator):
        return _isotonic(calibrator, scores)
    if isinstance(calibrator, SigmoidCalibrator):
        logits = scores * calibrator.slopes + calibrator.intercepts
        if width > 1:  # the log of each sigmoid
            logits = logits.at_most(0) - (1 + logits.op("Abs").op("Neg").op("Exp")).op("Log")
        return inverse_link("logit", logits, width)
    if calibrator.takes_probabilities:
        scores = log_odds(scores, width, LEAST_PROBABILITY)
    return inverse_link("logit", scores / calibrator.temperature, width)


def _isotonic(curves: IsotonicCalibrator, scores: Tensor) -> Tensor:
    ends = np.cumsum(curves.n_knots)
    below = last_at_most(scores, curves.knots, ends - curves.n_knots, curves.n_knots)
    above = (below + 1).at_most(ends - 1)
    low, high = below.look_up(curves.knots), above.look_up(curves.knots)
    beyond = ((scores > low) & (scores < high)).where((scores - low) / (high - low), 0)
    start = below.look_up(curves.heights)
    shares = start + (above.look_up(curves.heights) - start) * beyond
    if curves.n_outputs == 1:
        return joined([1 - shares, shares])
    total = shares.sum(axis=1, keeps_axis=True)
    return total.equals(0).where(1 / curves.n_outputs, shares / total)
