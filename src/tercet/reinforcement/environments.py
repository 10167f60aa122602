"""Gymnasium's environments, single or vector, behind one way of stepping.

Only this module imports Gymnasium, and only when it is given an environment.
"""

import contextlib
import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.extras import needing
from tercet.reinforcement.curve import RewardCurve
from tercet.representations.policies import Policy
from tercet.representations.spaces import ArraySpace, JointSpace, Space

# What a copy reached, its reward, whether that state is terminal, whether the episode ended there
# for any reason, and whether this was a step at all: a vector environment may spend one on a reset.
Step: TypeAlias = tuple[Any, float, bool, bool, bool]


def gymnasium() -> Any:
    with needing("rl"):
        import gymnasium

    return gymnasium


def space_of(space: Any, role: str) -> Space:
    """Describe a Gymnasium space as data."""
    kinds = gymnasium().spaces
    if isinstance(space, kinds.Tuple | kinds.Dict) and len(space):
        keys = tuple(space.keys()) if isinstance(space, kinds.Dict) else None
        parts = space.values() if keys else space
        return JointSpace(tuple(space_of(part, role) for part in parts), keys)
    if isinstance(space, kinds.Box) and space.low.size:
        low, high = space.low, space.high
    elif isinstance(space, kinds.Discrete):
        low, high = space.start, int(space.start) + int(space.n) - 1
    elif isinstance(space, kinds.MultiDiscrete):
        low, high = space.start, space.start + (space.nvec - 1.0)
    elif isinstance(space, kinds.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        raise ParameterError(
            f"The {role} space {type(space).__name__} is not supported ({space!r:.100}). Agents "
            "take Box, Discrete, MultiDiscrete and MultiBinary, and a Tuple or Dict of those."
        )
    bounds = np.array(low, np.float64).ravel(), np.array(high, np.float64).ravel()
    shape = tuple(map(int, space.shape))
    return ArraySpace(*bounds, shape, space.dtype.name, not isinstance(space, kinds.Box))


@contextlib.contextmanager
def opened(env: Any, n_copies: int = 1) -> Iterator["Environments"]:
    """Take an environment, or make and later close `n_copies` from a name or a function."""
    library = gymnasium()
    with contextlib.ExitStack() as made:
        if isinstance(env, library.vector.VectorEnv):
            yield _Vector(env)
            return
        copies = [env]
        if not isinstance(env, library.Env) and (isinstance(env, str) or callable(env)):
            copies = [_made(env, made) for _ in range(n_copies)]
        if not isinstance(copies[0], library.Env):
            raise ParameterError(
                "env must be a Gymnasium environment, a vector environment, a name such as "
                f"'CartPole-v1', or a function that makes an environment. Got {copies[0]!r:.100}."
            )
        is_shared = len(set(map(id, copies))) < len(copies)
        yield _Copies(copies[:1] if is_shared else copies)


def _made(recipe: Any, made: contextlib.ExitStack) -> Any:
    library = gymnasium()
    try:
        env = library.make(recipe) if isinstance(recipe, str) else recipe()
    except library.error.Error as error:
        raise ParameterError(f"Gymnasium cannot make {recipe!r}: {error}") from None
    if isinstance(env, library.Env):
        made.callback(env.close)
    return env


class Environments:
    """Copies of an environment, each of which begins a new episode when its last has ended.

    `now` holds each copy's observation as `read` gives it, which by default is as cells.
    """

    def __init__(self, first: Any, observation_space: Any, action_space: Any, count: int) -> None:
        self.first, self.count, self.n_steps = first, count, 0
        self.observation_space, self.action_space = observation_space, action_space
        self.observations = space_of(observation_space, "observation")
        self.actions = space_of(action_space, "action")
        self.read: Callable[[Any], Any] = self.observations.cells
        self.now: list[Any] = []
        self._totals = [0.0] * count
        self._ends, self._rewards = array("q"), array("d")

    def reset(self, seed: int) -> None:
        self.now = list(map(self.read, self._reset(seed)))
        self._totals = [0.0] * self.count

    def step(self, actions: Sequence[Any]) -> list[Step]:
        raise NotImplementedError

    @property
    def n_episodes(self) -> int:
        return len(self._ends)

    def curve(self) -> RewardCurve:
        return RewardCurve(np.array(self._ends, np.int64), np.array(self._rewards, np.float64))

    def play(self, policy: Policy, n_episodes: int, seed: int, most: int) -> tuple[Vector, int]:
        """Return each episode's total reward, and how many were cut off after `most` steps.

        Each copy counts only its first episode after a reset, or short ones would be favoured.
        """
        rewards, n_cut = list[float](), 0
        while len(rewards) < n_episodes:
            self.reset(seed + len(rewards))
            totals = [0.0] * min(self.count, n_episodes - len(rewards))
            playing = set(range(len(totals)))
            for _ in range(most):
                steps = self.step(policy.decide(np.array(self.now)))
                for at in list(playing):
                    totals[at] += steps[at][1]
                    if steps[at][3]:
                        playing.remove(at)
                if not playing:
                    break
            rewards, n_cut = rewards + totals, n_cut + len(playing)
        return np.array(rewards), n_cut

    def expect_discrete_actions(self, agent: object) -> int:
        """Return the number of actions, or refuse any space but a single choice."""
        if len(self.actions.levels) > 1 or not self.actions.levels[0]:
            raise ParameterError(
                f"{type(agent).__name__} needs a Discrete action space, not "
                f"{type(self.action_space).__name__} ({self.action_space!r:.100}). "
                "ProximalPolicyOptimization and PolicySearch take it."
            )
        return int(self.actions.levels[0])

    def _reset(self, seed: int) -> Sequence[Any]:
        raise NotImplementedError

    def _count(self, at: int, reward: Any, has_ended: bool) -> float:
        number = float(reward)
        if not math.isfinite(number):
            raise DataError(f"The environment gave the reward {number}, which is not finite.")
        self.n_steps += 1
        self._totals[at] += number
        if has_ended:
            self._ends.append(self.n_steps)
            self._rewards.append(self._totals[at])
            self._totals[at] = 0.0
        return number


class _Copies(Environments):
    def __init__(self, copies: list[Any]) -> None:
        first, self._copies = copies[0], copies
        super().__init__(first, first.observation_space, first.action_space, len(copies))

    def _reset(self, seed: int) -> Sequence[Any]:
        return [env.reset(seed=seed + at)[0] for at, env in enumerate(self._copies)]

    def step(self, actions: Sequence[Any]) -> list[Step]:
        steps = []
        for at, env in enumerate(self._copies):
            observation, reward, is_terminal, is_cut, _ = env.step(actions[at])
            reached, has_ended = self.read(observation), is_terminal or is_cut
            self.now[at] = self.read(env.reset()[0]) if has_ended else reached
            reward = self._count(at, reward, has_ended)
            steps.append((reached, reward, is_terminal, has_ended, True))
        return steps


class _Vector(Environments):
    """A vector environment resets a copy in the same step, in the next one, or only when told."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.single_observation_space, env.single_action_space, env.num_envs)
        vector = gymnasium().vector
        self._tools, self._modes = vector.utils, vector.AutoresetMode
        self._mode = self._modes(env.metadata.get("autoreset_mode", self._modes.NEXT_STEP))

    def _reset(self, seed: int) -> Sequence[Any]:
        self._is_resetting = [False] * self.count
        return self._each(self.first.reset(seed=seed)[0])

    def _each(self, observations: Any) -> list[Any]:
        return list(self._tools.iterate(self.first.observation_space, observations))

    def step(self, actions: Sequence[Any]) -> list[Step]:
        empty = self._tools.create_empty_array(self.action_space, self.count)
        batch = self._tools.concatenate(self.action_space, actions, empty)
        observations, rewards, are_terminal, are_cut, details = self.first.step(batch)
        self.now = list(map(self.read, self._each(observations)))
        steps: list[Step] = []
        have_ended = np.logical_or(are_terminal, are_cut)
        for at, has_ended in enumerate(have_ended.tolist()):
            reached = self.now[at]
            if self._is_resetting[at]:
                steps.append((reached, 0.0, True, True, False))
                continue
            if has_ended and self._mode is self._modes.SAME_STEP:
                reached = self.read(details["final_obs"][at])
            reward = self._count(at, rewards[at], has_ended)
            steps.append((reached, reward, bool(are_terminal[at]), has_ended, True))
        if self._mode is self._modes.NEXT_STEP:
            self._is_resetting = have_ended.tolist()
        elif self._mode is self._modes.DISABLED and have_ended.any():
            observations = self.first.reset(options={"reset_mask": have_ended})[0]
            self.now = list(map(self.read, self._each(observations)))
        return steps
