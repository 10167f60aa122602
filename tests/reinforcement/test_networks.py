import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import special, stats

from tercet.optimizers import GeneticAlgorithm
from tercet.reinforcement import DeepQNetwork, PolicySearch, ProximalPolicyOptimization
from tercet.reinforcement.deep_q import _looking_ahead
from tercet.reinforcement.networks import Experience
from tercet.reinforcement.policy_kernels import accumulate, draw_actions, surrogate_slopes

LEVELS = np.array([3, 0, 2])


def distributions(scores):
    log_deviations = -5 + 6 * special.expit(scores[:, 6] + np.log(3))
    choices = (special.log_softmax(scores[:, at], axis=1) for at in (slice(0, 3), slice(4, 6)))
    return *choices, stats.norm(scores[:, 3], np.exp(log_deviations))


def log_chances(scores, picks):
    (first, second, size), rows = distributions(scores), np.arange(len(scores))
    own = first[rows, picks[:, 0].astype(int)] + second[rows, picks[:, 2].astype(int)]
    return own + size.logpdf(picks[:, 1]) + np.log(2 * np.pi) / 2


def drawn(scores):
    picks = np.empty((len(scores), 4))
    draw_actions(scores.ravel(), LEVELS, 5, 0, picks, np.empty(3))
    return picks


def test_draws_follow_the_policy():
    scores = np.tile(np.random.default_rng(0).normal(size=7), (20_000, 1))
    picks, (first, _, size) = drawn(scores), distributions(scores)
    assert_allclose(picks[:, 3], log_chances(scores, picks))
    assert_allclose(np.bincount(picks[:, 0].astype(int)) / 20_000, np.exp(first[0]), atol=0.01)
    assert stats.kstest(size.cdf(picks[:, 1]), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef(picks[:, :3].T) - np.eye(3)).max() < 0.03


def test_the_surrogates_slopes_are_its_derivatives():
    generator = np.random.default_rng(0)
    old, advantages = generator.normal(size=(40, 7)), generator.normal(size=40)
    picks, scores = drawn(old), (old + 0.1 * generator.normal(size=old.shape)).astype(np.float32)

    def losses(scores):
        first, second, size = distributions(scores)
        entropy = size.entropy() - sum((np.exp(own) * own).sum(axis=1) for own in (first, second))
        ratios = np.exp(log_chances(scores, picks) - picks[:, 3])
        return -np.minimum(ratios * advantages, ratios.clip(0.8, 1.2) * advantages) - 0.1 * entropy

    slopes, room = np.empty_like(scores), (np.empty(7), np.empty((2, 7)))
    lesson = LEVELS, np.arange(40), picks, advantages, 0.2, 0.1
    surrogate_slopes(scores.ravel(), slopes.ravel(), 0, 7, *lesson, *room)
    expected = [(losses(scores + step) - losses(scores - step)) / 2e-6 for step in 1e-6 * np.eye(7)]
    assert_allclose(40 * slopes.T, expected, atol=1e-4)


def test_sums_of_rewards_stay_within_a_copy_and_an_episode():
    rewards = np.array([1.0, 10, 2, 20, 4, 40, 8, 80])
    has_ended, is_terminal = np.isin(np.arange(8), [2, 5]), np.arange(8) == 2
    sums = rewards.copy()
    accumulate(sums, has_ended, 2, 0.5)
    assert sums.tolist() == [2, 30, 2, 40, 8, 40, 8, 80]
    rows = np.arange(8)
    seen = Experience(rows, rows + 100, rewards, is_terminal, has_ended, rows)
    stretches = _looking_ahead(seen, rows, 2, 2, 0.5)
    assert stretches.rewards.tolist() == [2, 20, 2, 40, 8, 40, 8, 80]
    assert stretches.discounts.tolist() == [0, 0.25, 0, 0.25, 0.25, 0.5, 0.5, 0.5]
    assert stretches.after.tolist() == [102, 103, 102, 105, 106, 105, 106, 107]


@pytest.mark.parametrize(
    ("agent", "steps"),
    [
        (ProximalPolicyOptimization(), 20_000),
        (DeepQNetwork(), 50_000),
        (PolicySearch(), 30_000),
        (PolicySearch(optimizer=GeneticAlgorithm()), 30_000),
    ],
    ids=lambda part: type(part).__name__,
)
def test_cart_pole_is_solved(agent, steps):
    env = gymnasium.make("CartPole-v1")
    agent.set_params(random_state=0).fit(env, steps)
    assert agent.evaluate(env, 10).mean() >= env.spec.reward_threshold


def test_a_natively_vectorized_environment():
    env = gymnasium.make_vec("CartPole-v1", 16, vectorization_mode="vector_entry_point")
    agent = ProximalPolicyOptimization(random_state=0).fit(env, 20_000)
    assert agent.evaluate(env, 20).mean() >= 475


@pytest.mark.parametrize(
    "agent", [ProximalPolicyOptimization(16, round_steps=256), DeepQNetwork(16)]
)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_units_of_observations_and_rewards_do_not_matter(agent, scale, echo):
    space = spaces.Box(np.array([1e9, 0]), np.array([1e9 + 1, 1e-8]), dtype=np.float64)
    env = echo(space, spaces.Discrete(2), lambda x: int(x[0] - 1e9 > 1e8 * x[1]), scale)
    assert agent.set_params(random_state=0).fit(env, 4000).evaluate(env).mean() > -0.2 * scale


def test_choices_and_bounded_sizes_in_one_action(echo):
    sizes = spaces.Box(100, 300, (1, 2))
    actions = spaces.Dict(size=sizes, picks=spaces.MultiDiscrete([2, 3], start=[0, 5]))

    def answer(seen):
        return {"size": np.float32([[150 + 100 * seen, 300]]), "picks": np.array([seen, 7])}

    class Weighed(echo):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return (
                observation,
                reward + 30 * np.sum(action["picks"] == answer(observation)["picks"]),
                *rest,
            )

    agent = ProximalPolicyOptimization(16, round_steps=256, random_state=0)
    action = agent.fit(Weighed(spaces.Discrete(2), actions, answer), 8000).act(1)
    assert action["picks"].tolist() == [1, 7]
    assert_allclose(action["size"], [[250, 300]], atol=10)
