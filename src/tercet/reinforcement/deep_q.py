"""Q-learning with a network."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.parameters import check_number
from tercet.learners.neural.initial import hidden_sizes
from tercet.optimizers import Adam
from tercet.reinforcement.base import Agent, new_seed
from tercet.reinforcement.environments import Environments
from tercet.reinforcement.networks import (
    Critic,
    Experience,
    Standardizer,
    experience,
    first_order,
    rate_at,
)
from tercet.representations.policies import NetworkPolicy, Policy

_OPTIMIZER = Adam(1e-3, schedule="linear", batch_size=64)


class DeepQNetwork(Agent):
    """Fits Q(s, a) to r + discount * Q'(s', a') on remembered steps. Mnih and others (2015).

    Q' is an older copy of the network, and the present one picks a' (van Hasselt, Guez and Silver,
    2016). Observations and values are standardized as it learns. Actions must be `Discrete`.

    Parameters
    ----------
    hidden_layer_sizes, activation : Of the network.
    optimizer : `Adam` or `GradientDescent`, whose schedule runs over the steps of the fit. The
        default is `Adam(1e-3, schedule="linear", batch_size=64)`.
    discount : What a reward one step later is worth.
    lookahead : The real rewards in a target, before Q' takes over.
    epsilon, exploration_share : The chance of a random action falls from 1 to `epsilon` over this
        share of the steps.
    memory_size : How many of the latest steps are remembered.
    replays : How many remembered steps are learned from for each new one.
    round_steps : The steps, over all copies, between two spells of learning.
    target_interval : The steps between two renewals of Q'.
    n_copies : How many environments to make, if `fit` is given a name or a function.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (64, 64),
        *,
        activation: str = "relu",
        optimizer: Any = None,
        discount: float = 0.99,
        lookahead: int = 5,
        epsilon: float = 0.05,
        exploration_share: float = 0.1,
        memory_size: int = 100_000,
        replays: float = 16,
        round_steps: int = 128,
        target_interval: int = 128,
        n_copies: int = 4,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.optimizer = optimizer
        self.discount = discount
        self.lookahead = lookahead
        self.epsilon = epsilon
        self.exploration_share = exploration_share
        self.memory_size = memory_size
        self.replays = replays
        self.round_steps = round_steps
        self.target_interval = target_interval
        self.n_copies = n_copies
        self.random_state = random_state

    def _check(self) -> None:
        for name in ("discount", "epsilon", "exploration_share"):
            check_number(name, getattr(self, name), "[0, 1]")
        check_number("replays", self.replays, "(0, inf)")
        for name in ("lookahead", "memory_size", "round_steps", "target_interval", "n_copies"):
            check_number(name, getattr(self, name), "[1, inf)", whole=True)

    def _learn(
        self, environments: Environments, steps: int, generator: np.random.Generator
    ) -> Iterator[Policy]:
        n_actions, actions = environments.expect_discrete_actions(self), environments.actions
        optimizer, standardizer = (
            first_order(self.optimizer, _OPTIMIZER),
            Standardizer(environments),
        )
        sizes = [
            standardizer.features.width,
            *hidden_sizes(self.hidden_layer_sizes, self.activation),
        ]
        critic = Critic([*sizes, n_actions], self.activation, optimizer, generator)
        policy = target = NetworkPolicy(standardizer.features, actions, critic.network())
        memory = _Memory(min(self.memory_size, steps + environments.count))
        round_steps = max(self.round_steps, 2 * self.lookahead * environments.count)
        renewed_at = 0
        environments.reset(new_seed(generator))
        while (n_done := environments.n_steps) < steps:
            count = min(round_steps, steps - n_done)
            epsilon = 1 - (1 - self.epsilon) * min(1, n_done / (self.exploration_share * steps + 1))
            seen, picks = _explore(environments, policy, count, epsilon, generator)
            memory.add(
                _looking_ahead(seen, picks, environments.count, self.lookahead, self.discount)
            )
            features = standardizer.see(seen.before[seen.real])
            replayed = memory.sample(int(np.ceil(self.replays * count)), generator)
            inputs, order = features(replayed.before, np.float32), np.arange(len(replayed.picks))
            targets = _targets(replayed, policy, target)
            critic.learn(inputs, targets, order, rate_at(optimizer, n_done, steps, round_steps))
            policy = NetworkPolicy(features, actions, critic.network())
            if environments.n_steps - renewed_at >= self.target_interval:
                target, renewed_at = policy, environments.n_steps
            yield policy


class _Stretches(NamedTuple):
    """Steps, each with the discounted rewards from it up to `after`, and the discount there."""

    before: Array
    picks: Indices
    rewards: Vector
    after: Array
    discounts: Vector


def _explore(
    environments: Environments,
    policy: NetworkPolicy,
    n_steps: int,
    epsilon: float,
    generator: np.random.Generator,
) -> tuple[Experience, Indices]:
    count, size = environments.count, 2 * (n_steps + environments.count)
    picks = generator.integers(policy.network.n_outputs, size=(size, 1))
    is_greedy = generator.random(size) >= epsilon

    def choose(cells: Array, first: int) -> list[Any]:
        rows = slice(first, first + count)
        np.copyto(picks[rows, 0], policy.scores(cells).argmax(axis=1), where=is_greedy[rows])
        return policy.actions_for(picks[rows])

    return experience(environments, n_steps, choose), picks[:, 0]


def _looking_ahead(
    seen: Experience, picks: Indices, n_copies: int, lookahead: int, discount: float
) -> _Stretches:
    """Follow each step for up to `lookahead` steps, within its episode and its round."""
    rows = last = seen.real
    rewards, discounts = seen.rewards[rows], np.full(len(rows), float(discount))
    for _ in range(lookahead - 1):
        goes_on = ~seen.has_ended[last] & (last + n_copies < len(seen.rewards))
        last = last + n_copies * goes_on
        rewards += goes_on * discounts * seen.rewards[last]
        discounts[goes_on] *= discount
    # An episode that was only cut off would have gone on, so its last state keeps its value.
    discounts[seen.is_terminal[last]] = 0
    return _Stretches(seen.before[rows], picks[rows], rewards, seen.after[last], discounts)


def _targets(replayed: _Stretches, policy: NetworkPolicy, target: NetworkPolicy) -> Matrix:
    """Return a target for every action. Those not taken are held to their present values."""
    rows, ahead = np.arange(len(replayed.picks)), policy.scores(replayed.after)
    judged = ahead if target is policy else target.scores(replayed.after)
    targets = policy.scores(replayed.before)
    values = judged[rows, ahead.argmax(axis=1)]
    targets[rows, replayed.picks] = replayed.rewards + replayed.discounts * values
    return targets


class _Memory:
    """A ring of the latest stretches."""

    def __init__(self, size: int) -> None:
        self._size, self._n_added = size, 0
        self._columns: list[Array] = []

    def add(self, new: _Stretches) -> None:
        if not self._columns:
            self._columns = [np.zeros((self._size, *part.shape[1:]), part.dtype) for part in new]
        places = (self._n_added + np.arange(len(new.picks))) % self._size
        for at, part in enumerate(new):
            wide_enough = np.result_type(self._columns[at], part)  # the first may have been ints
            self._columns[at] = self._columns[at].astype(wide_enough, copy=False)
            self._columns[at][places] = part
        self._n_added += len(places)

    def sample(self, count: int, generator: np.random.Generator) -> _Stretches:
        rows = generator.integers(min(self._n_added, self._size), size=count)
        return _Stretches(*(column.take(rows, axis=0) for column in self._columns))
