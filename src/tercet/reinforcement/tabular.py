"""Temporal-difference learning of a table of action values."""

import random
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tercet.core.arrays import Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.reinforcement.base import Agent, new_seed
from tercet.reinforcement.environments import Environments
from tercet.representations.policies import Policy, TablePolicy, state_numbers
from tercet.representations.spaces import Space

_MOST_ENTRIES = 2**25
_ROUND_STEPS = 1000
# The rate after n visits is (H + 1) / (H + n), as in Jin and others (2018). H is so many episodes.
_HORIZONS = 1.5
_HOPE_MARGIN = 1.5


class _Tabular(Agent):
    _is_on_policy: ClassVar[bool]
    representation_: TablePolicy

    def __init__(
        self,
        discount: float = 0.99,
        *,
        learning_rate: float | None = None,
        epsilon: float | None = None,
        exploration: float = 0.05,
        random_state: Any = None,
    ) -> None:
        self.discount = discount
        self.learning_rate = learning_rate
        self.epsilon = epsilon
        self.exploration = exploration
        self.random_state = random_state

    @property
    def action_values_(self) -> Matrix:
        """Return the table, in which an action that was never tried has the value -inf."""
        return self.representation_.action_values

    def _check(self) -> None:
        check_number("discount", self.discount, "[0, 1]")
        check_number("exploration", self.exploration, "[0, 1]")
        for name, allowed in ("learning_rate", "(0, 1]"), ("epsilon", "[0, 1]"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), allowed)

    def _learn(
        self, environments: Environments, steps: int, generator: np.random.Generator
    ) -> Iterator[Policy]:
        n_actions, states = environments.expect_discrete_actions(self), environments.observations
        if states.n_values * n_actions > _MOST_ENTRIES:
            space = environments.observation_space
            raise ParameterError(
                f"{type(self).__name__} keeps a table of at most {_MOST_ENTRIES:,} values, and the "
                f"observation space {type(space).__name__} ({space!r:.100}) has too many states "
                "for that. DeepQNetwork and ProximalPolicyOptimization take it."
            )
        environments.read = _numbering(states)
        environments.reset(new_seed(generator))
        table = _Table(n_actions, random.Random(new_seed(generator)))
        round_steps = max(_ROUND_STEPS, int(states.n_values * n_actions) // 20)
        picks, streaks = list(map(table.pick, environments.now)), [0.0] * environments.count
        while (n_done := environments.n_steps) < steps:
            table.epsilon = self.epsilon or 0.0
            if self.epsilon is None and table.is_random:
                table.epsilon = self.exploration * (1 - n_done / steps) ** 3
            # Hopes are raised only while there is time left to see through them.
            may_hope = self.epsilon is None and n_done < steps / 3
            end = min(steps, n_done + round_steps)
            self._walk(environments, table, picks, streaks, end, may_hope)
            yield TablePolicy(states, environments.actions, table.written(int(states.n_values)))

    def _walk(
        self,
        environments: Environments,
        table: "_Table",
        picks: list[int],
        streaks: list[float],
        end: int,
        may_hope: bool,
    ) -> None:
        """Take steps up to `end`. Each copy has its next action, and its run of recent rewards."""
        discount, rate, first = self.discount, self.learning_rate, int(environments.actions.low[0])
        length = (environments.n_steps + 1) / (environments.n_episodes + 1)
        horizon = _HORIZONS * min(length, 1 / (1 - discount + 1e-9))
        while environments.n_steps < end:
            states = environments.now.copy()
            steps = environments.step([first + pick for pick in picks] if first else picks)
            for at, (reached, target, is_terminal, has_ended, is_real) in enumerate(steps):
                if is_real:
                    streaks[at] = target + discount * max(streaks[at], 0.0)
                    if may_hope and streaks[at] > table.hope:
                        table.clear()
                        table.hope = _HOPE_MARGIN * streaks[at]
                    values, visits, outcomes = table[states[at]]
                    taken = picks[at]
                    if visits[taken] and outcomes[taken] != (reached, target):
                        table.is_random = True
                    visits[taken], outcomes[taken] = visits[taken] + 1, (reached, target)
                    # An episode that was only cut off would have gone on from where it was.
                    if not is_terminal:
                        ahead, picks[at] = table[reached][0], table.pick(reached)
                        value = ahead[picks[at]] if self._is_on_policy else max(ahead)
                        target += discount * value
                    is_noisy = table.is_random or table.epsilon
                    share = rate or ((horizon + 1) / (horizon + visits[taken]) if is_noisy else 1)
                    values[taken] += share * (target - values[taken])
                if has_ended:
                    picks[at] = table.pick(environments.now[at])
                    streaks[at] *= not is_terminal


class QLearning(_Tabular):
    """Moves Q(s, a) toward r + discount * max Q(s', .) after each step. Watkins (1989).

    Observations must be finitely many, and actions `Discrete`. By default it explores by optimism:
    values start above the best run of rewards met, so every action is tried until it disappoints.
    Random actions and a falling rate come in only once one action has had two different outcomes.

    Parameters
    ----------
    discount : What a reward one step later is worth.
    learning_rate : The share of the way that a value moves. By default it falls with its visits.
    epsilon : Explore as in the textbook: values start at 0, and this share of actions is random.
    exploration : With no `epsilon`, the share of random actions at first. It is 0 at the last step.
    """

    _is_on_policy = False


class Sarsa(_Tabular):
    """Moves Q(s, a) toward r + discount * Q(s', a') after each step. Rummery and Niranjan (1994).

    It learns the values of its own exploring, so under a fixed `epsilon` it keeps away from danger.
    `QLearning` describes the parameters.
    """

    _is_on_policy = True


_Row: TypeAlias = tuple[list[float], list[int], list[Any]]


class _Table(dict[int, _Row]):
    """Each visited state's values, visits and latest outcomes. Lists beat arrays one by one."""

    def __init__(self, n_actions: int, generator: random.Random) -> None:
        self._n_actions, self._generator = n_actions, generator
        self.hope, self.epsilon, self.is_random = 0.0, 0.0, False

    def __missing__(self, state: int) -> _Row:
        count = self._n_actions
        return self.setdefault(state, ([self.hope] * count, [0] * count, [None] * count))

    def pick(self, state: int) -> int:
        if self._generator.random() < self.epsilon:
            return self._generator.randrange(self._n_actions)
        values = self[state][0]
        best = max(values)
        if values.count(best) == 1:
            return values.index(best)
        return self._generator.choice([at for at, value in enumerate(values) if value == best])

    def written(self, n_states: int) -> Matrix:
        table = np.full((n_states, self._n_actions), -np.inf)
        values, visits, _ = zip(*self.values(), strict=True)
        table[list(self)] = np.where(visits, values, -np.inf)
        return table


def _numbering(states: Space) -> Callable[[Any], int]:
    if getattr(states, "shape", None) != ():
        return lambda value: int(state_numbers(states, states.cells(value)[None])[0])
    first, count = int(states.low[0]), int(states.n_values)

    def number(value: Any) -> int:
        if not 0 <= (state := int(value) - first) < count:
            raise DataError(f"An observation lies outside {states}.")
        return state

    return number
