"""The record of how well an agent did as it learned."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Indices, Vector, expect_array


@dataclass(frozen=True, eq=False)
class RewardCurve:
    """Each training episode's total reward, and the number of steps taken when it ended."""

    steps: Indices
    rewards: Vector

    def __post_init__(self) -> None:
        expect_array("steps", self.steps, np.int64, None)
        expect_array("rewards", self.rewards, np.float64, len(self.steps))

    def __len__(self) -> int:
        return len(self.steps)
