"""How a model and its rivals scored."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Score:
    """A metric's value on held-out rows, with its 95% confidence interval."""

    metric: str
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{figure(self.value)} (95% interval {figure(self.low)} to {figure(self.high)})"


@dataclass(frozen=True)
class Trial:
    """A line of the leaderboard."""

    name: str
    score: float  # by cross-validation
    weight: float  # its share of the model
    n_parameters: int
    fit_seconds: float  # of one fold
    row_microseconds: float  # to predict a row in a batch
    n_folds: int  # fewer than all if it was dropped early


def figure(value: float) -> str:
    """Write a number to four digits, with no exponent unless it is extreme.

    >>> [figure(value) for value in (0.123456, 27826.05, 1.0, 3e-9)]
    ['0.1235', '27,826', '1', '3e-09']
    """
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
