"""Proximal policy optimization."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.parameters import check_number
from tercet.learners.neural.backpropagation import ONLY_FORWARD, Work
from tercet.learners.neural.initial import hidden_sizes
from tercet.optimizers import Adam
from tercet.reinforcement.base import Agent, new_seed
from tercet.reinforcement.environments import Environments
from tercet.reinforcement.networks import (
    Critic,
    Experience,
    Standardizer,
    Student,
    experience,
    first_order,
    rate_at,
)
from tercet.reinforcement.policy_kernels import accumulate, draw_actions, surrogate_slopes
from tercet.representations.network_kernels import UNITS_AT, UNITS_STRIDE
from tercet.representations.policies import Features, NetworkPolicy, Policy, n_scores

_OPTIMIZER = Adam(2e-3, schedule="linear", batch_size=128)
_NO_TARGETS = np.empty((0, 0), np.float32)


class ProximalPolicyOptimization(Agent):
    """Makes good actions likelier, by a limited factor in each round. Schulman and others (2017).

    Actions may be choices, sizes or both. Observations and values are standardized as it learns.

    Parameters
    ----------
    hidden_layer_sizes, activation : Of the policy's network, and of another that learns values.
    optimizer : `Adam` or `GradientDescent`, whose schedule runs over the steps of the fit. The
        default is `Adam(2e-3, schedule="linear", batch_size=128)`.
    discount : What a reward one step later is worth.
    trace_decay : The lambda of generalized advantage estimation.
    clip_range : An action's chance gains nothing by changing more than this share in one round.
    entropy_weight : The reward for keeping the policy random.
    round_steps, n_epochs : The steps in a round, over all copies, and the passes over them.
    n_copies : How many environments to make, if `fit` is given a name or a function.
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (64, 64),
        *,
        activation: str = "tanh",
        optimizer: Any = None,
        discount: float = 0.99,
        trace_decay: float = 0.9,
        clip_range: float = 0.2,
        entropy_weight: float = 0.0,
        round_steps: int = 1024,
        n_epochs: int = 10,
        n_copies: int = 8,
        random_state: Any = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.optimizer = optimizer
        self.discount = discount
        self.trace_decay = trace_decay
        self.clip_range = clip_range
        self.entropy_weight = entropy_weight
        self.round_steps = round_steps
        self.n_epochs = n_epochs
        self.n_copies = n_copies
        self.random_state = random_state

    def _check(self) -> None:
        for name in ("discount", "trace_decay"):
            check_number(name, getattr(self, name), "[0, 1]")
        check_number("clip_range", self.clip_range, "(0, inf)")
        check_number("entropy_weight", self.entropy_weight, "[0, inf)")
        check_number("round_steps", self.round_steps, "[2, inf)", whole=True)
        for name in ("n_epochs", "n_copies"):
            check_number(name, getattr(self, name), "[1, inf)", whole=True)

    def _learn(
        self, environments: Environments, steps: int, generator: np.random.Generator
    ) -> Iterator[Policy]:
        optimizer, standardizer = (
            first_order(self.optimizer, _OPTIMIZER),
            Standardizer(environments),
        )
        actions, features = environments.actions, standardizer.features
        sizes = [features.width, *hidden_sizes(self.hidden_layer_sizes, self.activation)]
        n_outputs = n_scores(actions) + len(actions.levels) - len(actions.choices)
        actor = _Actor([*sizes, n_outputs], self.activation, optimizer, generator)
        critic = Critic([*sizes, 1], self.activation, optimizer, generator)
        policy = NetworkPolicy(features, actions, actor.network())
        # However many copies there are, each needs a stretch of steps to judge its actions by.
        round_steps = max(self.round_steps, 8 * environments.count)
        environments.reset(new_seed(generator))
        while (n_done := environments.n_steps) < steps:
            # A short last round would be a noisy one, so the one before takes its steps.
            count = steps - n_done if steps - n_done < 2 * round_steps else round_steps
            seen, picks = _explore(environments, policy, count, new_seed(generator))
            features = standardizer.see(seen.before[seen.real])
            inputs = features(seen.before, np.float32)
            advantages, values = self._advantages(
                critic, features, inputs, seen, environments.count
            )
            order = generator.permuted(np.tile(seen.real, (self.n_epochs, 1)), axis=1).ravel()
            rate = rate_at(optimizer, n_done, steps, round_steps)
            critic.learn(inputs, (values + advantages)[:, None], order, rate)
            advantages -= advantages[seen.real].mean()
            advantages /= advantages[seen.real].std() or 1.0
            weights = float(self.clip_range), float(self.entropy_weight)
            actor.improve(inputs, actions.levels, picks, advantages, weights, order, rate)
            policy = NetworkPolicy(features, actions, actor.network())
            yield policy

    def _advantages(
        self, critic: Critic, features: Features, inputs: Array, seen: Experience, n_copies: int
    ) -> tuple[Vector, Vector]:
        """Return how much better than its state's value each step turned out, and those values."""
        network = critic.network()
        values = network.scores(inputs)[:, 0]
        ahead = network.scores(features(seen.after, np.float32))[:, 0]
        # An episode that was only cut off would have gone on, so its last state keeps its value.
        surprises = seen.rewards + self.discount * ahead * ~seen.is_terminal - values
        is_reset = np.ones(len(values), np.bool_)
        is_reset[seen.real] = False
        surprises[is_reset] = 0
        accumulate(surprises, seen.has_ended, n_copies, float(self.discount * self.trace_decay))
        return surprises, values


def _explore(
    environments: Environments, policy: NetworkPolicy, n_steps: int, seed: int
) -> tuple[Experience, Matrix]:
    """Act at random by the policy. Return also what was drawn, as `draw_actions` leaves it."""
    levels, count = policy.actions.levels, environments.count
    # At worst every other step is a reset.
    picks, chances = np.empty((2 * (n_steps + count), len(levels) + 1)), np.empty(levels.max())

    def choose(cells: Array, first: int) -> list[Any]:
        draw_actions(policy.scores(cells).ravel(), levels, seed, first, picks, chances)
        return policy.actions_for(picks[first : first + count, :-1])

    return experience(environments, n_steps, choose), picks


class _Actor(Student):
    """A network whose loss is the clipped surrogate, between the two halves of each step."""

    def improve(
        self,
        inputs: Array,
        levels: Indices,
        picks: Matrix,
        advantages: Vector,
        clip_and_entropy: tuple[float, float],
        order: Indices,
        rate: float,
    ) -> None:
        room = np.empty(self.start.n_outputs), np.empty((2, self.start.n_outputs))
        last = self.layout.plan[-1]
        self._place = int(last[UNITS_AT]), int(last[UNITS_STRIDE]), levels
        self._lesson: tuple[Any, ...] = picks, advantages, *clip_and_entropy, *room
        self.study(inputs, _NO_TARGETS, order, rate)

    def fused_loss(self) -> tuple[int, Array]:
        return ONLY_FORWARD, _NO_TARGETS

    def apply_loss(self, work: Work, batch: Indices) -> None:
        surrogate_slopes(work.units, work.errors, *self._place, batch, *self._lesson)
