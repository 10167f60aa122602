"""What is good: losses, and the penalties that add to them. They see scores, never a model."""

from tercet.objectives.base import Loss, Objective, Penalty
from tercet.objectives.classification import LogLoss
from tercet.objectives.penalties import L2
from tercet.objectives.regression import AbsoluteError, Huber, Poisson, Quantile, SquaredError

__all__ = [
    "L2",
    "AbsoluteError",
    "Huber",
    "LogLoss",
    "Loss",
    "Objective",
    "Penalty",
    "Poisson",
    "Quantile",
    "SquaredError",
]
