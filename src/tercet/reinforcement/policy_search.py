"""Search for a policy's weights by their rewards alone."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.learners.neural.initial import hidden_sizes
from tercet.optimizers import EvolutionStrategy
from tercet.optimizers.black_box import BlackBox
from tercet.reinforcement.base import MOST_EPISODE_STEPS, Agent, new_seed
from tercet.reinforcement.environments import Environments
from tercet.reinforcement.networks import Standardizer, experience, plain_network
from tercet.representations.policies import NetworkPolicy, Policy, n_scores

_SURVEY_STEPS = 1000
# The best of a generation was in part lucky, so it plays this many times as often for the title.
_TITLE_FACTOR = 5


class PolicySearch(Agent):
    """A black-box optimizer tries whole policies, each for a few episodes.

    It needs no values and no gradients, so late or rare rewards are no harder than others. It
    suits policies of up to some hundreds of weights. The candidates of a generation play the same
    episodes, and its best replaces the agent's policy only if it also wins on new ones.

    Parameters
    ----------
    hidden_layer_sizes, activation : Of the policy's network. The default policy is linear.
    optimizer : `EvolutionStrategy()`, the default, or `GeneticAlgorithm()`. The agent seeds it.
    n_episodes : The episodes that each candidate plays.
    max_episode_steps : An episode is cut off after so many steps.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (),
        *,
        activation: str = "tanh",
        optimizer: BlackBox | None = None,
        n_episodes: int = 1,
        max_episode_steps: int = MOST_EPISODE_STEPS,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.optimizer = optimizer
        self.n_episodes = n_episodes
        self.max_episode_steps = max_episode_steps
        self.random_state = random_state

    def _check(self) -> None:
        for name in ("n_episodes", "max_episode_steps"):
            check_number(name, getattr(self, name), "[1, inf)", whole=True)
        if not isinstance(self.optimizer, BlackBox | None):
            raise ParameterError(
                f"PolicySearch cannot use {self.optimizer!r}. "
                "Use EvolutionStrategy() or GeneticAlgorithm()."
            )

    def _learn(
        self, environments: Environments, steps: int, generator: np.random.Generator
    ) -> Iterator[Policy]:
        hidden, standardizer = (
            hidden_sizes(self.hidden_layer_sizes, self.activation),
            Standardizer(environments),
        )
        sizes = [standardizer.features.width, *hidden, n_scores(environments.actions)]
        shapes = [(n_inputs + 1, n_units) for n_inputs, n_units in itertools.pairwise(sizes)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])

        def policy_of(genes: Array) -> Policy:
            parts = zip(np.split(genes, ends[:-1]), shapes, strict=True)
            layers = [
                (part / shape[0] ** 0.5).reshape(shape).astype(np.float32) for part, shape in parts
            ]
            network = plain_network(layers, self.activation)
            return NetworkPolicy(standardizer.features, environments.actions, network)

        def reward_of(policy: Policy, seed: int, factor: int = 1) -> float:
            played = environments.play(
                policy, factor * self.n_episodes, seed, self.max_episode_steps
            )
            return float(played[0].mean())

        def at_random(cells: Array, _: int) -> list[Any]:
            return policy_of(generator.normal(size=ends[-1])).decide(cells)

        optimizer = replace(self.optimizer or EvolutionStrategy(), random_state=new_seed(generator))
        search = optimizer.with_defaults(population_size=16).start(np.zeros(ends[-1]))
        environments.reset(new_seed(generator))
        survey = experience(environments, min(_SURVEY_STEPS, steps // 10 + 1), at_random)
        standardizer.see(survey.before[survey.real])
        champion = policy_of(np.zeros(ends[-1]))
        yield champion
        while not search.stop and environments.n_steps < steps:
            seed, policies, rewards = new_seed(generator), list(map(policy_of, search.ask())), []
            for policy in policies:
                rewards.append(reward_of(policy, seed) if environments.n_steps < steps else -np.inf)
            search.tell(np.negative(rewards))
            challenger, seed = policies[np.argmax(rewards)], new_seed(generator)
            if reward_of(challenger, seed, _TITLE_FACTOR) > reward_of(
                champion, seed, _TITLE_FACTOR
            ):
                champion = challenger
            yield champion
