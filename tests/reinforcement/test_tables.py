import itertools

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from tercet import DataError, ParameterError
from tercet.reinforcement import DecisionProcess, PolicyIteration, QLearning, Sarsa, ValueIteration

planners = pytest.mark.parametrize("kind", [ValueIteration, PolicyIteration])


@planners
@pytest.mark.parametrize("is_sparse", [False, True])
def test_planning_equals_the_best_of_all_policies(kind, is_sparse):
    generator = np.random.default_rng(0)
    chances = generator.dirichlet(np.full(6, 0.3), (5, 3))[:, :, :5]
    rewards, states = generator.normal(size=(5, 3, 5)), np.arange(5)
    expected = (chances * rewards).sum(axis=2)
    values = [
        np.linalg.solve(np.eye(5) - 0.95 * chances[states, policy], expected[states, policy])
        for policy in itertools.product(range(3), repeat=5)
    ]
    given = sparse.coo_array(chances.reshape(15, 5)) if is_sparse else chances
    planner = kind(0.95).fit(DecisionProcess.of_arrays(given, rewards))
    assert_allclose(planner.values_, np.max(values, axis=0), atol=1e-8)
    assert planner.reward_curve_.rewards[-1] == pytest.approx(planner.values_.mean())


@planners
def test_planning_on_gymnasiums_tables(kind):
    cliff = kind().fit("CliffWalking-v1")
    assert cliff.values_[36] == pytest.approx(-(1 - 0.99**13) / 0.01)
    assert cliff.evaluate("CliffWalking-v1", 2).tolist() == [-13, -13]
    # The best chance of ever reaching the goal from the start is 14 / 17.
    assert kind(1 - 1e-8).fit("FrozenLake-v1").values_[0] == pytest.approx(14 / 17, abs=1e-5)


def test_faults_in_a_model_are_named():
    with pytest.warns(ConvergenceWarning):
        ValueIteration().fit("FrozenLake-v1", 3)
    with pytest.raises(ParameterError, match="does not allow for TransformReward"):
        ValueIteration().fit(
            gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs)
        )
    with pytest.raises(DataError, match="at most 1 in sum"):
        DecisionProcess.of_arrays(np.ones((2, 1, 2)), np.ones((2, 1)))
    with pytest.raises(DataError, match=r"shape \(3, 2, 3\), got \(2, 3, 3\)"):
        DecisionProcess.of_arrays(np.ones((2, 3, 3)) / 3, np.ones((3, 2)))


@pytest.mark.parametrize("kind", [QLearning, Sarsa])
@pytest.mark.parametrize(
    ("name", "steps"), [("CliffWalking-v1", 10_000), ("FrozenLake-v1", 100_000)]
)
def test_learning_reaches_the_planned_optimum(kind, name, steps):
    process, agent = DecisionProcess.of_environment(name), kind(random_state=0).fit(name, steps)
    optimum = ValueIteration().fit(process).values_ @ process.starts
    assert process.expected_return(agent, 0.99) == pytest.approx(optimum)


def test_sarsa_keeps_away_from_the_cliff_that_q_learning_walks_along():
    """Sutton and Barto's example 6.6."""
    bold, careful = (
        kind(1.0, learning_rate=0.2, epsilon=0.1, random_state=0).fit("CliffWalking-v1", 30_000)
        for kind in (QLearning, Sarsa)
    )
    assert bold.evaluate("CliffWalking-v1", 1)[0] == -13 > careful.evaluate("CliffWalking-v1", 1)[0]
    rewards = [agent.reward_curve_.rewards[-300:].mean() for agent in (bold, careful)]
    assert rewards[1] > rewards[0] + 10


def test_a_tuple_of_observations():
    agent = QLearning(1.0, random_state=0).fit("Blackjack-v1", 10_000)
    assert (agent.act((20, 10, 0)), agent.act((10, 10, 0))) == (0, 1)
