"""Rules for acting: a table, a network or a linear model, between two spaces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array
from tercet.core.errors import DataError
from tercet.representations.network import Network
from tercet.representations.spaces import Space
from tercet.representations.uncertain_hyperplane import UncertainHyperplane


@dataclass(frozen=True, eq=False)
class Features:
    """Turns cells into a model's inputs: first the sizes, standardized, then a flag for each level.

    A standardized size stays within `reach` of 0. A choice that is out of range sets no flag.
    """

    space: Space
    center: Vector
    factors: Vector
    reach: float

    def __post_init__(self) -> None:
        for name in ("center", "factors"):
            expect_array(name, getattr(self, name), np.float64, np.sum(self.space.levels == 0))

    @classmethod
    def plain(cls, space: Space, reach: float) -> Self:
        n_sizes = len(space.levels) - len(space.choices)
        return cls(space, np.zeros(n_sizes), np.ones(n_sizes), reach)

    @property
    def width(self) -> int:
        return len(self.center) + int(self.space.levels.sum())

    def sizes(self, cells: Array) -> Array:
        return cells[:, self.space.levels == 0] if len(self.space.choices) else cells

    def __call__(self, cells: Array, dtype: Any = np.float64) -> Array:
        sizes = self.sizes(cells) - self.center
        sizes *= self.factors
        sizes = np.maximum(np.minimum(sizes, self.reach, out=sizes), -self.reach, dtype=dtype)
        if not len(at := self.space.choices):
            return sizes
        inputs, levels = np.zeros((len(cells), self.width), dtype), self.space.levels[at]
        inputs[:, : len(self.center)] = sizes
        codes = cells[:, at] - self.space.low[at]
        rows, columns = np.nonzero((codes >= 0) & (codes < levels))
        starts = len(self.center) + levels.cumsum() - levels
        inputs[rows, starts[columns] + codes[rows, columns].astype(np.int64)] = 1
        return inputs


class Policy:
    """Scores rows of observed cells, and acts on the scores.

    They hold a score for each level of an action's choices and one for each of its sizes, in the
    order of its cells. A bounded size runs from its low to its high as the score runs from -1 to 1.
    """

    actions: Space

    @property
    def observations(self) -> Space:
        raise NotImplementedError

    def scores(self, cells: Array) -> Matrix:
        raise NotImplementedError

    def decide(self, cells: Array) -> list[Any]:
        """Return the best action for each row."""
        scores, levels = self.scores(cells), self.actions.levels.tolist()
        if len(levels) == 1 and levels[0]:
            return self.actions_for(scores.argmax(axis=1)[:, None])
        ends = np.maximum(levels, 1).cumsum().tolist()
        picks = [
            scores[:, end - count : end].argmax(axis=1) if count else scores[:, end - 1]
            for count, end in zip(levels, ends, strict=True)
        ]
        return self.actions_for(np.array(picks).T)

    def actions_for(self, picks: Array) -> list[Any]:
        """Turn each cell's level, counted from 0, or its size's score into actions."""
        space = self.actions
        if len(space.choices) == len(space.low):
            return space.values(picks + space.low)
        origins, units = self._origins_and_units
        return space.values(np.minimum(np.maximum(origins + units * picks, space.low), space.high))

    @cached_property
    def _origins_and_units(self) -> tuple[Vector, Vector]:
        low, high, is_choice = self.actions.low, self.actions.high, self.actions.levels > 0
        # Many environments write "no bound" as the largest float32.
        is_ranged = ~is_choice & (high - low < 1e30)
        halves = np.where(is_ranged, (high - low) / 2, 0.0)
        origins = np.where(is_choice | is_ranged, low + halves, np.clip(0, low, high))
        return origins, np.where(is_ranged, halves, 1.0)


def n_scores(actions: Space) -> int:
    """Count the scores that decide an action."""
    return int(np.maximum(actions.levels, 1).sum())


@dataclass(frozen=True, eq=False)
class TablePolicy(Policy):
    """The value of each action in each state of a finite space."""

    states: Space
    actions: Space
    action_values: Matrix

    def __post_init__(self) -> None:
        shape = int(self.states.n_values), n_scores(self.actions)
        expect_array("action_values", self.action_values, np.float64, *shape)

    @property
    def observations(self) -> Space:
        return self.states

    def scores(self, cells: Array) -> Matrix:
        return self.action_values[state_numbers(self.states, cells)]


def state_numbers(states: Space, cells: Array) -> Indices:
    if np.any((cells < states.low) | (cells > states.high)):
        raise DataError(f"An observation lies outside {states}.")
    return np.asarray((cells - states.low) @ states.strides, np.int64)


@dataclass(frozen=True, eq=False)
class NetworkPolicy(Policy):
    """A network's scores. Any beyond those that decide an action are for its learner."""

    features: Features
    actions: Space
    network: Network

    def __post_init__(self) -> None:
        network, n_wanted = self.network, n_scores(self.actions)
        if network.n_features != self.features.width or network.n_outputs < n_wanted:
            raise ValueError("The network does not fit the spaces.")

    @property
    def observations(self) -> Space:
        return self.features.space

    def scores(self, cells: Array) -> Matrix:
        return self.network.scores(self.features(cells, np.float32))


@dataclass(frozen=True, eq=False)
class LinearPolicy(Policy):
    """A posterior over each action's mean reward, which is linear in the features."""

    features: Features
    actions: Space
    posterior: UncertainHyperplane

    def __post_init__(self) -> None:
        shape = self.posterior.n_outputs, self.posterior.n_features
        if shape != (n_scores(self.actions), self.features.width):
            raise ValueError("The posterior does not fit the spaces.")

    @property
    def observations(self) -> Space:
        return self.features.space

    def scores(self, cells: Array) -> Matrix:
        return self.posterior.scores(self.inputs(cells))

    def inputs(self, cells: Array) -> Matrix:
        """Return the features, with a missing size at its centre."""
        inputs = self.features(cells)
        inputs[np.isnan(inputs)] = 0
        return inputs
