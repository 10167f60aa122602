import numpy as np
import pytest

gymnasium = pytest.importorskip("gymnasium")
spaces = gymnasium.spaces


class Patience(gymnasium.Env):
    """Action 0 pays 1 and the episode is cut off. Action 1 pays 3 and ends it.

    At a discount of 0.9, action 0 is worth 10, or only 1 to an agent that takes a cut for an end.
    Every episode starts in state 0, and reaches state 1 only as its last observation.
    """

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return (1, 3.0, True, False, {}) if action else (0, 1.0, False, True, {})


class Echo(gymnasium.Env):
    """One step, which costs the action's distance from a function of the observation."""

    def __init__(self, observation_space, action_space, answer, scale=1.0):
        self.observation_space, self.action_space = observation_space, action_space
        self.answer, self.scale = answer, scale

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.shown = self.observation_space.sample()
        return self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        given, right = (
            spaces.flatten(self.action_space, own) * 1.0
            for own in (action, self.answer(self.shown))
        )
        return self.shown, -self.scale * float(np.abs(given - right).sum()), True, False, {}


@pytest.fixture
def patience():
    return Patience


@pytest.fixture
def echo():
    return Echo
