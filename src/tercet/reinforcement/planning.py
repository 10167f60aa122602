"""Dynamic programming, where the environment's rules are known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.linalg import spsolve

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import as_data_errors
from tercet.optimizers.base import Stop
from tercet.reinforcement.base import Agent
from tercet.reinforcement.curve import RewardCurve
from tercet.reinforcement.environments import gymnasium, opened
from tercet.representations.policies import TablePolicy
from tercet.representations.spaces import Space, one_choice


@dataclass(frozen=True, eq=False)
class DecisionProcess:
    """A finite Markov decision process. Build one with `of_arrays` or `of_environment`.

    Row s * n_actions + a of `transitions` holds the chances of going on to each state. What it
    lacks of 1 is the chance that the episode ends.
    """

    transitions: Any
    rewards: Matrix  # (states, actions), expected
    starts: Vector
    states: Space
    actions: Space

    @classmethod
    def of_arrays(cls, transitions: Any, rewards: ArrayLike, starts: Any = None) -> Self:
        """Take chances as (states, actions, states), or sparse as (states * actions, states).

        Rewards are (states, actions) or (states, actions, states). Starts are even by default.
        """
        with as_data_errors():
            gains = np.asarray(rewards, np.float64)
            if not sparse.issparse(transitions):
                transitions = np.asarray(transitions, np.float64)
        n_states, n_actions = (*gains.shape, 0, 0)[:2]
        flat, full = (n_states * n_actions, n_states), (n_states, n_actions, n_states)
        if not gains.size or gains.shape not in (full, full[:2]):
            raise DataError(f"rewards must be (states, actions[, states]), got {gains.shape}.")
        if transitions.shape not in (flat, full):
            raise DataError(f"transitions must have shape {full}, got {transitions.shape}.")
        chances = sparse.csr_array(transitions.reshape(flat), dtype=np.float64)
        if not (np.all(chances.data >= 0) and np.all(chances.sum(axis=1) <= 1 + 1e-6)):
            raise DataError("Transition chances must be 0 or more, and at most 1 in sum by action.")
        if gains.ndim == 3:
            gains = chances.multiply(gains.reshape(flat)).sum(axis=1).reshape(full[:2])
        first = np.ones(n_states) if starts is None else np.asarray(starts, np.float64)
        if first.shape != (n_states,) or not (np.all(first >= 0) and 0 < first.sum() < np.inf):
            raise DataError(f"starts must hold a chance for each of the {n_states} states.")
        if not np.isfinite(gains).all():
            raise DataError("rewards must be finite.")
        return cls(chances, gains, first / first.sum(), one_choice(n_states), one_choice(n_actions))

    @classmethod
    def of_environment(cls, env: Any) -> Self:
        """Read the table `P` that Gymnasium's grid worlds have."""
        with opened(env) as environments:
            env, states, actions = (
                environments.first,
                environments.observations,
                environments.actions,
            )
        library, table = gymnasium(), getattr(env.unwrapped, "P", None)
        if table is None or not all(len(s.choices) == len(s.low) == 1 for s in (states, actions)):
            raise ParameterError(
                f"Planning needs Discrete spaces and a table P[state][action] of (chance, next "
                f"state, reward, terminated). {env} has the observation space "
                f"{type(environments.observation_space).__name__}"
                f"{' and no table' * (table is None)}. Give a DecisionProcess, or use QLearning."
            )
        inner = env
        while isinstance(inner, library.Wrapper):
            changers = library.ObservationWrapper, library.ActionWrapper, library.RewardWrapper
            if isinstance(inner, changers):
                raise ParameterError(f"The table P does not allow for {type(inner).__name__}.")
            inner = inner.env
        shape, first = (int(states.n_values), int(actions.n_values)), int(states.low[0])
        entries = [
            (row, chance, reached - first, reward, not is_terminal)
            for row, (state, action) in enumerate(np.ndindex(shape))
            for chance, reached, reward, is_terminal in table[first + state][
                int(actions.low[0]) + action
            ]
        ]
        rows, chances, columns, rewards, goes_on = map(np.array, zip(*entries, strict=True))
        size = shape[0] * shape[1]
        transitions = sparse.csr_array((chances * goes_on, (rows, columns)), (size, shape[0]))
        expected = np.bincount(rows, chances * rewards, size).reshape(shape)
        starts = getattr(env.unwrapped, "initial_state_distrib", None)
        checked = cls.of_arrays(transitions, expected, starts)
        return cls(checked.transitions, checked.rewards, checked.starts, states, actions)

    def action_values(self, values: Vector, discount: float) -> Matrix:
        """Look one step ahead, to states that are worth `values`."""
        ahead = (self.transitions @ values).reshape(self.rewards.shape)
        return np.asarray(self.rewards + discount * ahead)

    def values(self, choices: Indices, discount: float) -> Vector:
        """Solve for what each state is worth, if state s always takes action choices[s]."""
        rows = np.arange(len(choices)) * self.rewards.shape[1] + choices
        system = sparse.eye_array(len(rows)) - discount * self.transitions[rows]
        return np.atleast_1d(spsolve(system.tocsc(), self.rewards.ravel()[rows]))

    def expected_return(self, agent: Agent, discount: float) -> float:
        """Return exactly what an agent's discounted rewards sum to, on average from the start."""
        check_number("discount", discount, "[0, 1)")
        observations = self.states.values(self.states.low + np.arange(len(self.starts))[:, None])
        choices = np.array(agent.predict(observations)) - int(self.actions.low[0])
        return float(self.starts @ self.values(choices, discount))


class _Planner(Agent):
    representation_: TablePolicy

    def __init__(self, discount: float = 0.99, *, tol: float = 1e-10, random_state: Any = None):
        self.discount = discount
        self.tol = tol
        self.random_state = random_state

    def fit(
        self, env: Any, steps: int = 1_000_000, *, callback: Callable[[Self], Any] | None = None
    ) -> Self:
        """Plan for a `DecisionProcess`, or an environment's table `P`, in up to `steps` sweeps.

        The reward curve holds the value of the start after each sweep.
        """
        check_number("steps", steps, "[1, inf)", whole=True)
        check_number("discount (for none, take 0.9999)", self.discount, "[0, 1)")
        check_number("tol", self.tol, "[0, inf)")
        process = env if isinstance(env, DecisionProcess) else DecisionProcess.of_environment(env)
        curve = list[float]()

        def adopt() -> Any:
            self.representation_ = TablePolicy(process.states, process.actions, action_values)
            self.reward_curve_ = RewardCurve(np.arange(1, len(curve) + 1), np.array(curve))
            self.n_steps_ = len(curve)
            return self

        stop: Stop = "converged"
        for action_values, is_settled in self._sweeps(process):
            curve.append(float(process.starts @ action_values.max(axis=1)))
            if (callback and callback(adopt())) or is_settled or time_is_up():
                break
            if len(curve) == steps:
                stop = "iterations"
                break
        self._warn_unless_converged(stop, "Allow more steps.")
        adopt()
        return self

    @property
    def action_values_(self) -> Matrix:
        """Return the expected return of each action (across) in each state (down)."""
        return self.representation_.action_values

    @property
    def values_(self) -> Vector:
        """Return each state's expected return under its best action."""
        return np.asarray(self.action_values_.max(axis=1))

    def _sweeps(self, process: DecisionProcess) -> Iterator[tuple[Matrix, bool]]:
        raise NotImplementedError

    def _slack(self, values: Vector) -> float:
        """Return the change in one sweep that leaves the values within `tol` of their limit."""
        return max(self.tol * (1 - self.discount), 1e-14) * float(np.abs(values).max())


class ValueIteration(_Planner):
    """Repeats V(s) = max_a [r(s, a) + discount * E V(s')] until it holds. Bellman (1957).

    `values_` and `action_values_` end within `tol` of the optimum, as a share of the largest.
    Nothing is random: `random_state` is there for the sake of one interface.

    >>> stay_or_leave = DecisionProcess.of_arrays([[[1.0], [0.0]]], rewards=[[1.0, 5.0]])
    >>> planner = ValueIteration(discount=0.9).fit(stay_or_leave)
    >>> planner.act(0), planner.values_.round(6).tolist()
    (0, [10.0])
    """

    def _sweeps(self, process: DecisionProcess) -> Iterator[tuple[Matrix, bool]]:
        values = np.zeros(len(process.starts))
        while True:
            action_values = process.action_values(values, self.discount)
            # NumPy takes a maximum along a short last axis many times slower than this.
            before, values = values, np.ascontiguousarray(action_values.T).max(axis=0)
            yield action_values, bool(np.abs(values - before).max() <= self._slack(values))


class PolicyIteration(_Planner):
    """Solves for a policy's values exactly, and improves on it until it cannot. Howard (1960).

    It has the parameters and attributes of `ValueIteration`, and takes fewer, dearer sweeps.
    """

    def _sweeps(self, process: DecisionProcess) -> Iterator[tuple[Matrix, bool]]:
        choices, states = process.rewards.argmax(axis=1), np.arange(len(process.starts))
        while True:
            values = process.values(choices, self.discount)
            action_values = process.action_values(values, self.discount)
            best = action_values.argmax(axis=1)
            # An action that wins only by rounding must not come in, or two would take turns.
            gains = action_values[states, best] - action_values[states, choices]
            is_better = gains > self._slack(values)
            choices = np.where(is_better, best, choices)
            yield action_values, not is_better.any()
