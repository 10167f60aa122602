"""What the agents on networks share: experience as arrays, and networks that learn from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.learners.neural.initial import random_layers
from tercet.learners.neural.task import Task
from tercet.learners.neural.trainer import Regularization, Trainer
from tercet.objectives import SquaredError
from tercet.optimizers.first_order import FirstOrder
from tercet.reinforcement.environments import Environments, Step
from tercet.representations.network import Network
from tercet.representations.policies import Features

_MOST_FEATURES = 2**15
# An observation this many deviations from the usual ones counts as no stranger than that.
_REACH = 10.0
# Each round's targets have this share in the unit that values are learned in.
_UNIT_PACE = 0.1


class Experience(NamedTuple):
    """Steps in the order taken: copy c's step at time t is row t * n_copies + c."""

    before: Array
    after: Array
    rewards: Vector
    is_terminal: Mask
    has_ended: Mask
    real: Indices  # the rows that were steps, and not resets


def experience(
    environments: Environments, n_steps: int, choose: Callable[[Array, int], Sequence[Any]]
) -> Experience:
    """Take at least so many steps, with the actions of `choose(cells, their first row)`."""
    befores, steps, goal = list[Array](), list[Step](), environments.n_steps + n_steps
    while environments.n_steps < goal:
        befores.append(np.array(environments.now))
        steps += environments.step(choose(befores[-1], len(steps)))
    after, rewards, is_terminal, has_ended, is_real = map(np.array, zip(*steps, strict=True))
    before = np.concatenate(befores)
    for cells in (before, after):
        environments.observations.expect_sound(cells)
    flags = is_terminal.astype(np.bool_), has_ended.astype(np.bool_)
    return Experience(before, after, rewards, *flags, np.flatnonzero(is_real))


class Standardizer:
    """Keeps `features` at the mean and deviation of all the observations so far."""

    def __init__(self, environments: Environments) -> None:
        self.features = Features.plain(environments.observations, _REACH)
        if self.features.width > _MOST_FEATURES:
            raise ParameterError(
                f"The observation space {type(environments.observation_space).__name__} makes "
                f"{self.features.width:,} inputs, and a network takes up to {_MOST_FEATURES:,}. "
                "Shrink it with one of Gymnasium's wrappers."
            )
        self._count, self._squares = 0, np.zeros(len(self.features.center))

    def see(self, cells: Array) -> Features:
        sizes, center = self.features.sizes(cells).astype(np.float64), self.features.center
        if not self._count:  # a constant's deviation then comes out as exactly 0
            center = sizes[0].copy()
        sizes -= center
        self._count += len(sizes)
        shift = sizes.sum(axis=0) / self._count
        self._squares += np.einsum("ij,ij->j", sizes, sizes) - self._count * shift**2
        deviations = np.sqrt(np.maximum(self._squares, 0) / self._count)
        factors = 1 / np.where(deviations > 0, deviations, 1)
        self.features = replace(self.features, center=center + shift, factors=factors)
        return self.features


def first_order(optimizer: Any, default: FirstOrder) -> FirstOrder:
    """Return the optimizer, with the default's batch size if it has none."""
    if optimizer is None:
        return default
    if not isinstance(optimizer, FirstOrder):
        raise ParameterError(
            f"{optimizer!r} cannot train this agent. Adam() and GradientDescent() can, and "
            "PolicySearch takes EvolutionStrategy() and GeneticAlgorithm()."
        )
    return replace(optimizer, batch_size=optimizer.batch_size or default.batch_size)


def plain_network(layers: Sequence[Array], activation: str) -> Network:
    n_outputs = layers[-1].shape[1]
    return Network(tuple(layers), activation, np.array([np.zeros(n_outputs), np.ones(n_outputs)]))


class Student(Trainer):
    """A network that is taught from new rows in each round. Its first scores are all near 0."""

    def __init__(
        self,
        sizes: list[int],
        activation: str,
        optimizer: FirstOrder,
        generator: np.random.Generator,
    ) -> None:
        state = np.random.RandomState(generator.integers(2**31))
        layers = random_layers(sizes, activation, state)
        layers[-1][:] *= 0.01
        for layer in layers:
            layer[-1] = 0
        nothing = Task(np.zeros((1, sizes[-1])), np.ones(1), SquaredError(), sizes[-1], True, False)
        network, design = plain_network(layers, activation), np.zeros((1, sizes[0]))
        super().__init__(
            network, design, nothing, Regularization(), optimizer.batch_size or 1, state
        )
        self._rule = optimizer.rule

    def study(self, inputs: Array, targets: Array, order: Indices, rate: float) -> None:
        """Take a step on each batch of the rows in `order`."""
        self.take_examples(inputs, targets)
        n_batches = -(-len(order) // self.n_slots)
        bounds = np.arange(n_batches + 1) * len(order) // n_batches
        self.descend(order, bounds, np.full(n_batches, rate), self._rule)
        if not np.isfinite(self.descent.parameters).all():
            raise DataError("The network's weights blew up. Lower the optimizer's learning_rate.")


class Critic(Student):
    """Learns values in a unit that follows their size, so the scale of rewards does not matter.

    The last layer makes up for each change of unit (van Hasselt and others, 2016).
    """

    _offset = _unit = 0.0

    def learn(self, inputs: Array, targets: Matrix, order: Indices, rate: float) -> None:
        self._follow(targets)
        standard = kernel_array((targets - self._offset) / self._unit, np.float32)
        self.study(inputs, standard, order, rate)

    def network(self) -> Network:
        network = super().network()
        scales = np.repeat([[self._offset], [self._unit]], network.n_outputs, axis=1)
        return replace(network, output_map=scales)

    def _follow(self, targets: Matrix) -> None:
        pace, shift = _UNIT_PACE if self._unit else 1.0, float(targets.mean()) - self._offset
        variance = (1 - pace) * (self._unit**2 + pace * shift**2) + pace * float(targets.var())
        offset = self._offset + pace * shift
        unit = max(variance**0.5, 1e-3 * abs(offset), 1e-100)
        if self._unit:
            last = self.layout.matrices(self.descent.parameters)[-1]
            last *= self._unit / unit
            last[-1] += (self._offset - offset) / unit
            self.refresh()
        self._offset, self._unit = offset, unit


def rate_at(optimizer: FirstOrder, n_steps: int, n_planned: int, round_steps: int) -> float:
    """Return the learning rate for the round after so many steps. A round is an epoch."""
    return float(optimizer.rates(n_steps // round_steps, 1, -(-n_planned // round_steps))[0])
