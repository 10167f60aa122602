"""What all agents keep."""

import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import tercet
from tercet import DataError, ParameterError
from tercet.core.deadline import deadline
from tercet.core.pool import threads
from tercet.optimizers import Adam, EvolutionStrategy
from tercet.plots import plot_reward_curve
from tercet.reinforcement import (
    ContextualBandit,
    DeepQNetwork,
    PolicyIteration,
    PolicySearch,
    ProximalPolicyOptimization,
    QLearning,
    Sarsa,
    ValueIteration,
)

BY_VALUES = [
    QLearning(0.9),
    Sarsa(0.9),
    DeepQNetwork(16, discount=0.9, optimizer=Adam(0.01), round_steps=32, target_interval=32),
    ProximalPolicyOptimization(
        16, discount=0.9, optimizer=Adam(0.01), round_steps=64, entropy_weight=0.1
    ),
]
LEARNERS = [*BY_VALUES, PolicySearch(), ContextualBandit(), ContextualBandit("thompson")]


def each(agents):
    seeded = [clone(agent).set_params(random_state=0) for agent in agents]
    return pytest.mark.parametrize("agent", seeded, ids=lambda agent: type(agent).__name__)


@each(BY_VALUES)
@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_a_cut_is_not_an_end(agent, patience, mode):
    env = patience() if mode is None else SyncVectorEnv([patience] * 3, autoreset_mode=mode)
    agent = clone(agent).fit(env, 3000)
    assert agent.act(0) == 0
    assert 3000 <= agent.n_steps_ == len(agent.reward_curve_) <= 3002
    assert set(agent.reward_curve_.rewards) == {1, 3}
    assert agent.evaluate(env, 7).tolist() == [1] * 7
    if not isinstance(agent, ProximalPolicyOptimization):
        assert agent.representation_.scores(np.zeros((1, 1)))[0] == pytest.approx([10, 3], abs=1)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_cut_keeps_the_value_of_the_last_state_and_not_of_the_next_start(patience, mode):
    class Onward(patience):
        def step(self, action):
            return 1, 1.0, False, True, {}

    agent = QLearning(epsilon=0.5).fit(SyncVectorEnv([Onward] * 2, autoreset_mode=mode), 200)
    assert agent.action_values_.tolist() == [[1, 1], [-np.inf, -np.inf]]


@each(LEARNERS)
def test_joint_observations_and_actions_that_do_not_start_at_0(agent, echo):
    parts = {"flags": spaces.MultiBinary(2), "pair": spaces.Tuple([spaces.Discrete(2, start=7)])}
    env = echo(spaces.Dict(parts), spaces.Discrete(2, start=-1), lambda seen: seen["pair"][0] - 8)
    agent = clone(agent).fit(env, 3000)
    assert agent.evaluate(env, 30).tolist() == [0] * 30
    assert agent.act({"pair": (7,), "flags": [0, 1]}) == -1
    for wrong in {"pair": (9,), "flags": [0, 1]}, {"pair": (7,)}, [0, 1, 7], None:
        with pytest.raises(DataError, match="observation"):
            agent.act(wrong)


@each([*LEARNERS, ValueIteration(), PolicyIteration()])
def test_seeds_files_and_pickles_give_the_same_agent(agent, tmp_path):
    with threads(1):
        fitted = clone(agent).fit("FrozenLake-v1", 1500)
    tercet.save(fitted, tmp_path / "agent.tercet")
    copies = tercet.load(tmp_path / "agent.tercet"), pickle.loads(pickle.dumps(fitted))
    states = np.arange(16.0)[:, None]
    for copy in *copies, clone(agent).fit("FrozenLake-v1", 1500):
        assert copy.get_params() == fitted.get_params()
        assert_array_equal(
            copy.representation_.scores(states), fitted.representation_.scores(states)
        )
        assert_array_equal(copy.reward_curve_.steps, fitted.reward_curve_.steps)
        assert list(map(copy.act, range(16))) == fitted.predict(range(16))
    assert_array_equal(*(copy.evaluate("FrozenLake-v1", 5) for copy in copies))


def test_a_loaded_agent_acts_where_gymnasium_is_missing(tmp_path):
    agent = ProximalPolicyOptimization(random_state=0).fit("Pendulum-v1", 300)
    tercet.save(agent, tmp_path / "agent.tercet")
    script = (
        "import sys, tercet; sys.modules['gymnasium'] = None\n"
        "agent = tercet.load(sys.argv[1]); print(agent.act([1, 0, 2]), flush=True)\n"
        "agent.evaluate('Pendulum-v1')"
    )
    command = [sys.executable, "-c", script, tmp_path / "agent.tercet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == str(agent.act([1, 0, 2]))
    assert "comes with the extra 'rl'" in done.stderr


@each(LEARNERS)
def test_a_callback_or_a_deadline_ends_the_fit(agent):
    seen = []
    agent = clone(agent).fit(
        "FrozenLake-v1", 10**6, callback=lambda own: seen.append(own.n_steps_) or len(seen) == 2
    )
    assert seen[0] < seen[1] == agent.n_steps_ < 10**4
    with deadline(0):
        assert agent.fit("FrozenLake-v1", 10**6).n_steps_ == seen[0]
    assert agent.fit("FrozenLake-v1", 1).act(0) in range(4)


@each(LEARNERS)
def test_mistakes_are_named(agent, echo, patience):
    with pytest.raises(NotFittedError):
        clone(agent).act(0)
    with pytest.raises(ParameterError, match="observation space Text is not supported"):
        agent.fit(echo(spaces.Text(3), spaces.Discrete(2), len))
    with pytest.raises(ParameterError, match="action space Sequence is not supported"):
        agent.fit(echo(spaces.Discrete(2), spaces.Sequence(spaces.Discrete(2)), len))
    with pytest.raises(ParameterError, match="cannot make 'CartPol-v1'"):
        agent.fit("CartPol-v1")
    with pytest.raises(ParameterError, match="env must be a Gymnasium environment"):
        agent.fit(np.zeros((5, 2)))
    with pytest.raises(DataError, match="reward nan"):
        agent.fit(gymnasium.wrappers.TransformReward(patience(), lambda _: np.nan))
    with pytest.raises(ParameterError, match="observes whole numbers from 0 to 1"):
        clone(agent).fit(patience, 10).evaluate("FrozenLake-v1")


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (QLearning(), "CartPole-v1", "observation space Box"),
        (DeepQNetwork(), "Pendulum-v1", "needs a Discrete action space, not Box"),
        (ContextualBandit(), "Pendulum-v1", "needs a Discrete action space, not Box"),
        (ValueIteration(), "CartPole-v1", "observation space Box and no table"),
        (ValueIteration(discount=1), "FrozenLake-v1", "take 0.9999"),
        (DeepQNetwork(optimizer=EvolutionStrategy()), "CartPole-v1", r"Adam\(\) and Gradient"),
        (PolicySearch(optimizer=Adam()), "CartPole-v1", "Use EvolutionStrategy"),
        (ProximalPolicyOptimization((8, 0)), "CartPole-v1", "hidden_layer_sizes"),
    ],
)
def test_what_an_agent_cannot_do_is_refused(agent, env, message):
    with pytest.raises(ParameterError, match=message):
        agent.fit(env)


def test_an_episode_that_never_ends_is_cut_off():
    agent = QLearning(random_state=0).fit("CliffWalking-v1", 1)
    with pytest.warns(UserWarning, match="had not ended after 50 steps"):
        assert np.all(agent.evaluate("CliffWalking-v1", 2, max_episode_steps=50) <= -50)


def test_the_plot_shows_a_running_mean():
    agent = QLearning(random_state=0).fit("CliffWalking-v1", 5000)
    axes = plot_reward_curve({"$q$": agent}, window=3, threshold=-13)
    steps, means = axes.lines[0].get_data()
    assert_array_equal(steps, agent.reward_curve_.steps)
    assert means[-1] == pytest.approx(agent.reward_curve_.rewards[-3:].mean())
    with pytest.raises(ParameterError, match="Sarsa has no finished episodes"):
        plot_reward_curve([agent, Sarsa()])
