"""The interface that all agents share."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError, counted
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas
from tercet.learners.base import Estimator
from tercet.reinforcement.curve import RewardCurve
from tercet.reinforcement.environments import Environments, opened
from tercet.representations.policies import Policy
from tercet.representations.spaces import Space

MOST_EPISODE_STEPS = 10_000


class Agent(Estimator):
    """A fit sets `representation_`, the policy, with `reward_curve_` and `n_steps_`."""

    representation_: Policy
    reward_curve_: RewardCurve
    random_state: Any

    def fit(
        self, env: Any, steps: int = 100_000, *, callback: Callable[[Self], Any] | None = None
    ) -> Self:
        """Learn afresh from so many steps of an environment.

        `env` is a Gymnasium environment, a vector environment, a name, or a function that makes
        one. `callback(agent)` is called after each round of learning, and ends it by returning
        True. After Ctrl-C the agent holds what it had learned by then.
        """
        check_number("steps", steps, "[1, inf)", whole=True)
        self._check()
        generator = np.random.default_rng(self._seed())
        with opened(env, getattr(self, "n_copies", 1)) as environments, single_threaded_blas():
            rounds = self._learn(environments, int(steps), generator)
            self._adopt(next(rounds), environments)
            try:
                while not (callback and callback(self)) and not time_is_up():
                    if (policy := next(rounds, None)) is None:
                        break
                    self.representation_ = policy
                    if callback:
                        self._adopt(policy, environments)
            finally:
                self._adopt(self.representation_, environments)
        return self

    def act(self, observation: Any) -> Any:
        """Return the best action for one observation, with no exploration."""
        return self.predict([observation])[0]

    def predict(self, observations: Any) -> list[Any]:
        """Return the best action for each of several observations."""
        return self._policy.decide(self._cells(observations))

    def evaluate(
        self,
        env: Any,
        episodes: int = 100,
        *,
        seed: int = 0,
        max_episode_steps: int = MOST_EPISODE_STEPS,
    ) -> Vector:
        """Play without exploring or learning, and return each episode's total reward.

        The same `seed` gives the same episodes. One that outlasts `max_episode_steps` is cut off.
        """
        check_number("episodes", episodes, "[1, inf)", whole=True)
        check_number("seed", seed, "[0, inf)", whole=True)
        check_number("max_episode_steps", max_episode_steps, "[1, inf)", whole=True)
        policy = self._policy
        with opened(env) as environments:
            _expect_same("observes", policy.observations, environments.observations)
            _expect_same("acts with", policy.actions, environments.actions)
            rewards, n_cut = environments.play(policy, episodes, int(seed), max_episode_steps)
        if n_cut:
            warnings.warn(
                f"{counted(n_cut, 'episode')} had not ended after {max_episode_steps:,} steps and "
                "were cut off there. Raise max_episode_steps if they are meant to last longer.",
                stacklevel=2,
            )
        return rewards

    def _check(self) -> None:
        """Refuse parameters that cannot work."""

    def _learn(
        self, environments: Environments, steps: int, generator: np.random.Generator
    ) -> Iterator[Policy]:
        """Reset the environments, and yield the policy after each round."""
        raise NotImplementedError

    def _adopt(self, policy: Policy, environments: Environments) -> None:
        self.representation_, self.n_steps_ = policy, environments.n_steps
        self.reward_curve_ = environments.curve()

    def _cells(self, observations: Any) -> Matrix:
        return self._policy.observations.checked(observations)

    @property
    def _policy(self) -> Policy:
        if "representation_" not in vars(self):
            check_is_fitted(self, "representation_")
        return self.representation_


def new_seed(generator: np.random.Generator) -> int:
    """Draw a seed for an environment, far from those that `evaluate` uses by default."""
    return int(generator.integers(2**24, 2**30))


def _expect_same(verb: str, own: Space, offered: Space) -> None:
    if not np.array_equal(own.levels, offered.levels):
        raise ParameterError(f"The agent {verb} {own}, but this environment has {offered}.")
