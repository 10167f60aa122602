"""What a policy would have earned, estimated from the decisions that another one logged."""

import warnings
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Mask, Vector

_Z = NormalDist().inv_cdf(0.975)
_FEW_ROWS = 30


class Estimate(NamedTuple):
    """A mean reward for each decision, and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


@dataclass(frozen=True)
class OffPolicyValue:
    """Several estimates of one policy's mean reward. `doubly_robust` is the one to report.

    `direct` is the reward model's own guess, and has no interval because its bias is unknown.
    `logged` is what the logging policy earned, and `gain` what this one would earn beyond that.
    `effective_rows` is the number of rows of equal weight that the log is worth for this policy.
    """

    doubly_robust: Estimate
    inverse_propensity: Estimate
    self_normalized: Estimate
    direct: float
    logged: Estimate
    gain: Estimate
    effective_rows: float

    def __str__(self) -> str:
        return (
            f"Mean reward {self.doubly_robust}, against {self.logged} in the log.\n"
            f"Gain {self.gain}, from about {self.effective_rows:,.0f} effective rows."
        )


def estimate(
    agrees: Mask, rewards: Vector, propensities: Vector, guesses: Vector
) -> OffPolicyValue:
    """Weigh the rows where the policy agrees with the log. Dudík, Langford and Li (2011).

    `guesses` are a model's rewards for the policy's actions, and must not have seen their rows.
    """
    weights = agrees / propensities
    robust = guesses + weights * (rewards - guesses)
    effective_rows = float(weights.sum() ** 2 / (weights @ weights)) if agrees.any() else 0.0
    normalized = Estimate(np.nan, np.nan, np.nan)
    if agrees.any():
        ratio = float(weights @ rewards / weights.sum())
        normalized = _mean_of(ratio + weights * (rewards - ratio) / weights.mean())
    # The weights' mean is 1 if the log tried each of the policy's decisions as often as it says.
    is_covered = abs(weights.mean() - 1) <= 4 * weights.std() / len(weights) ** 0.5 + 0.01
    if effective_rows < _FEW_ROWS or not is_covered:
        warnings.warn(
            f"The log says little of this policy: it is worth {effective_rows:,.0f} rows, whose "
            f"weights have the mean {weights.mean():.2f} in place of 1. The logging policy seldom "
            "or never made these decisions, or the propensities are wrong. Trust no interval.",
            stacklevel=3,
        )
    means = _mean_of(robust), _mean_of(weights * rewards), normalized, float(guesses.mean())
    return OffPolicyValue(*means, _mean_of(rewards), _mean_of(robust - rewards), effective_rows)


def _mean_of(terms: Vector) -> Estimate:
    mean, margin = float(terms.mean()), _Z * float(terms.std(ddof=1)) / len(terms) ** 0.5
    return Estimate(mean, mean - margin, mean + margin)
