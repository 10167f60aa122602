import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import tercet
from tercet import BayesianLinearRegression, DataError
from tercet.reinforcement import ContextualBandit

OFFERS = np.array(["call", "mail", "none"])
ROLES = {"action": "offer", "reward": "gain", "propensity": "chance"}


def mean_rewards(age, is_pro):
    return np.column_stack([(age - 40) / 20 + is_pro, 0.5 - is_pro, 0 * age])


def log_of(n_rows, seed=0):
    """The logging policy favours a call for the old, so the rows' plain means mislead."""
    generator = np.random.default_rng(seed)
    age, is_pro = generator.uniform(18, 70, n_rows), generator.random(n_rows) < 0.4
    chances = np.where(age[:, None] > 50, [0.7, 0.15, 0.15], [0.1, 0.3, 0.6])
    arms = (generator.random((n_rows, 1)) > chances.cumsum(axis=1)[:, :2]).sum(axis=1)
    rows = np.arange(n_rows)
    gains = mean_rewards(age, is_pro)[rows, arms] + generator.normal(size=n_rows)
    plans = np.where(is_pro, "pro", "basic")
    return pl.DataFrame(
        {
            "age": age,
            "plan": plans,
            "offer": OFFERS[arms],
            "gain": gains,
            "chance": chances[rows, arms],
        }
    )


def true_value(decide):
    log = log_of(50_000, 99)
    means = mean_rewards(log["age"].to_numpy(), log["plan"].to_numpy() == "pro")
    return means[np.arange(len(log)), OFFERS.searchsorted(decide(log))].mean()


def test_each_arm_is_a_bayesian_linear_regression():
    generator = np.random.default_rng(0)
    X, arms = generator.normal(size=(60, 3)) * [1, 100, 1e-3] + 5, generator.integers(2, size=60)
    rewards = (X[:, 0] - 5) * arms + generator.normal(size=60)
    bandit = ContextualBandit(prior_rows=4).partial_fit(X[:7], arms[:7], rewards[:7])
    policy = bandit.partial_fit(X[7:], arms[7:], rewards[7:]).representation_
    design, variances = np.c_[(X - X.mean(axis=0)) / X.std(axis=0), np.full(60, 2)], []
    for arm in (0, 1):
        model = BayesianLinearRegression(4.0, 1.0, fit_intercept=False)
        model.fit(design[arms == arm], rewards[arms == arm] - rewards.mean())
        means, deviations = model.predict(design, return_std=True)
        assert_allclose(bandit.expected_rewards(X)[:, arm], means + rewards.mean())
        variances.append(deviations**2 - 1)
    noise = policy.posterior.variances(policy.inputs(X)) / np.transpose(variances)
    assert_allclose(noise, noise[0, 0])
    assert 0.7 < noise[0, 0] < 1.4


class Clicks(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float64)
    action_space = gymnasium.spaces.Discrete(4)
    slopes = np.random.default_rng(0).uniform(-0.1, 0.1, (4, 3))

    def __init__(self):
        self.regrets = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = self.np_random.uniform(-1, 1, 3)
        return self.context, {}

    def step(self, action):
        chances = 0.3 + self.slopes @ self.context
        self.regrets.append(chances.max() - chances[action])
        return self.context, float(self.np_random.random() < chances[action]), True, False, {}


@pytest.mark.parametrize("strategy", ["ucb", "thompson"])
def test_regret_falls(strategy):
    env = Clicks()
    ContextualBandit(strategy, random_state=0).fit(env, 6000)
    assert np.mean(env.regrets[-2000:]) < 0.25 * np.mean(env.regrets[:100])


@pytest.mark.parametrize("strategy", ["ucb", "thompson"])
def test_live_use_from_nothing_meets_new_categories(strategy):
    bandit, generator = (
        ContextualBandit(strategy, actions=["x", "y"], random_state=0),
        np.random.default_rng(0),
    )
    for _ in range(150):
        context = {
            "city": str(generator.choice(["Oslo", "Lima"])),
            "n": generator.normal(),
            "day": str(generator.choice(["a", "b"])),
        }
        action = bandit.explore(context)
        bandit.partial_fit([context], [action], [(action == "x") == (context["city"] == "Oslo")])
    contexts = pd.DataFrame({"n": [0, np.nan], "day": ["a", "new"], "city": ["Oslo", "Lima"]})
    assert bandit.predict(contexts) == ["x", "y"]


def test_a_log_in_parts_in_a_file_or_in_pandas_gives_the_same_bandit(tmp_path):
    log = log_of(500).sort("plan", "offer", descending=True)
    log.write_csv(tmp_path / "log.csv")
    whole, parts = ContextualBandit().partial_fit(log, **ROLES), ContextualBandit()
    for part in log.iter_slices(60):
        parts.partial_fit(part, **ROLES)
        tercet.save(parts, tmp_path / "bandit.tercet")
        parts = tercet.load(tmp_path / "bandit.tercet")
    others = (
        ContextualBandit().partial_fit(own, **ROLES)
        for own in (tmp_path / "log.csv", log.to_pandas())
    )
    for bandit in parts, *others:
        rewards = bandit.expected_rewards(log)[:, np.argsort(bandit.actions_)]
        assert_allclose(rewards, whole.expected_rewards(log), atol=1e-9)
    assert whole.act({"age": 69, "plan": "pro"}) == whole.act([69, "pro"]) == "call"


def test_intervals_cover_the_true_value():
    bandit = ContextualBandit().partial_fit(log_of(1000, 1000), **ROLES)
    truth, values = (
        true_value(bandit.predict),
        [bandit.evaluate_log(log_of(800, seed), **ROLES) for seed in range(60)],
    )
    for name in "doubly_robust", "inverse_propensity", "self_normalized":
        estimates = np.array([getattr(value, name) for value in values])
        assert np.mean((estimates[:, 1] < truth) & (truth < estimates[:, 2])) >= 0.88
        assert estimates[:, 0].mean() == pytest.approx(truth, abs=0.03)
    assert values[0].gain.low > 0


def test_another_policy_is_judged_without_the_logs_bias():
    log = log_of(20_000).with_columns(always=pl.lit("call"))
    value = ContextualBandit().evaluate_log(log, **ROLES, policy="always")
    truth = true_value(lambda log: ["call"] * len(log))
    assert value.doubly_robust.value == pytest.approx(truth, abs=0.04)
    assert log.filter(offer="call")["gain"].mean() > truth + 0.5


def test_a_log_that_was_learned_is_cross_validated():
    generator = np.random.default_rng(0)
    log = (
        generator.normal(size=(600, 60)),
        generator.integers(2, size=600),
        generator.normal(size=600),
    )
    bandit = ContextualBandit(prior_rows=1).partial_fit(*log)
    assert 2 * np.mean(log[2] * (bandit.predict(log[0]) == log[1])) > 0.15
    for judge in bandit, ContextualBandit():
        value = judge.evaluate_log(*(part[::-1] for part in log), propensity=0.5)
        assert value.doubly_robust.low < 0 < value.doubly_robust.high


def test_a_log_that_never_tried_the_policy_is_called_out():
    log = log_of(500).with_columns(chance=1.0)
    with pytest.warns(UserWarning, match="says little of this policy"):
        ContextualBandit().evaluate_log(log, **ROLES)


def test_faults_in_a_log_are_named_and_leave_no_trace():
    log = log_of(50)
    bandit = ContextualBandit().partial_fit(log, **ROLES)
    for changed, message in [
        (log.rename({"gain": "gains"}), "no column 'gain' for the reward. Did you mean 'gains'"),
        (log.with_columns(chance=0.0), "above 0"),
        (log.with_columns(gain=None), "reward is missing"),
        (log.with_columns(gain=pl.lit("much")), "must be numbers"),
        (log.with_columns(offer=None), "action is missing in row 1"),
        (log.with_columns(offer=pl.lit("new"), age=np.inf), "infinity"),
        (log.drop("age"), "lacks 1 column"),
    ]:
        with pytest.raises(DataError, match=message):
            bandit.partial_fit(changed, **ROLES)
    assert (bandit.actions_, bandit.n_steps_) == (OFFERS.tolist(), 50)
    with pytest.raises(DataError, match="took 'chance' for context"):
        ContextualBandit().partial_fit(log, "offer", "gain").evaluate_log(log, **ROLES)
    with pytest.raises(DataError, match="'id' alone makes 5,000"):
        ContextualBandit().partial_fit(
            log_of(5000).with_columns(id=pl.row_index().cast(str)), **ROLES
        )
