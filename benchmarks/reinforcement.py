"""Tercet's agents against Stable-Baselines3, and the tabular agents against the optimum.

    python -m benchmarks.reinforcement [words of the cases]

Each side runs on one thread and is timed in processor seconds. Its clock stands still while its
greedy policy is tested, after about every 1,000 steps, and it stops when the mean reward of 100
episodes passes Gymnasium's threshold. Stable-Baselines3 has the settings and step limits of RL
Baselines3 Zoo. Tercet has its defaults, for every environment. The "clock" case uses wall time.
"""

import time
from collections.abc import Callable
from statistics import mean, median
from typing import NamedTuple

import gymnasium
import numpy as np

from benchmarks.harness import chosen, print_header, print_row
from tercet import reinforcement
from tercet.core.pool import threads

SEEDS = range(5)
TEST_INTERVAL = 1000


def falling(start):
    return lambda share_left: start * share_left


class Case(NamedTuple):
    method: str
    env: str
    steps: int
    n_envs: int
    zoo: dict
    normalizes: bool = False
    clock: Callable[[], float] = time.process_time


CARTPOLE = Case(
    "PPO",
    "CartPole-v1",
    100_000,
    8,
    {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    | {"learning_rate": falling(1e-3), "clip_range": falling(0.2)},
)
CASES = {
    "PPO CartPole": CARTPOLE,
    "PPO Acrobot": Case(
        "PPO",
        "Acrobot-v1",
        1_000_000,
        16,
        {"n_steps": 256, "gae_lambda": 0.94, "gamma": 0.99, "n_epochs": 4},
        normalizes=True,
    ),
    "DQN CartPole": Case(
        "DQN",
        "CartPole-v1",
        50_000,
        1,
        {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "gamma": 0.99}
        | {"learning_starts": 1000, "target_update_interval": 10, "train_freq": 256}
        | {"gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04}
        | {"policy_kwargs": {"net_arch": [256, 256]}},
    ),
    "PPO Pendulum": Case(
        "PPO",
        "Pendulum-v1",
        100_000,
        4,
        {"n_steps": 1024, "gae_lambda": 0.95, "gamma": 0.9, "n_epochs": 10, "learning_rate": 1e-3}
        | {"use_sde": True, "sde_sample_freq": 4},
    ),
    "clock": CARTPOLE._replace(clock=time.perf_counter),
}


class Result(NamedTuple):
    seconds: float
    steps: int
    reward: float


class Judge:
    """Keeps one run's clock, and tests its policy while that stands still."""

    def __init__(self, case):
        self.case, self.threshold = case, gymnasium.spec(case.env).reward_threshold
        self.envs = [gymnasium.make(case.env) for _ in range(100)]
        self.seconds, self.steps, self.reward, self.began = 0.0, 0, -np.inf, case.clock()

    def has_passed(self, policy, steps, is_last=False):
        if not is_last and (self.threshold is None or steps < self.steps + TEST_INTERVAL):
            return False
        self.seconds += self.case.clock() - self.began
        self.steps, self.reward = steps, self.play(policy, range(100, 104))
        # Four other episodes turn most policies away, at a small part of the cost.
        if is_last or self.reward >= self.threshold - 0.3 * abs(self.threshold):
            self.reward = self.play(policy, range(100))
        self.began = self.case.clock()
        return self.threshold is not None and self.reward >= self.threshold

    def result(self, policy, steps):
        if self.threshold is None or self.reward < self.threshold:
            self.has_passed(policy, steps, is_last=True)
        return Result(self.seconds, self.steps, self.reward)

    def play(self, policy, seeds):
        playing = {
            env: env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=False)
        }
        total = 0.0
        while playing:
            for env, action in zip(
                list(playing), policy(np.array([*playing.values()])), strict=True
            ):
                playing[env], reward, is_terminal, is_cut, _ = env.step(action)
                total += float(reward)
                if is_terminal or is_cut:
                    del playing[env]
        return total / len(seeds)


def ours(case, seed, **settings):
    kinds = {"PPO": reinforcement.ProximalPolicyOptimization, "DQN": reinforcement.DeepQNetwork}
    agent = kinds[case.method](random_state=seed, **settings)
    with threads(1):
        agent.fit(case.env, 10)  # compilation is left out, as is the import of PyTorch
        judge = Judge(case)
        agent.fit(case.env, case.steps, callback=lambda a: judge.has_passed(a.predict, a.n_steps_))
        return judge.result(agent.predict, agent.n_steps_)


def theirs(case, seed):
    import stable_baselines3
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    kind = getattr(stable_baselines3, case.method)
    kind("MlpPolicy", case.env, device="cpu")  # the first model imports much more

    def policy(observations):
        observations = env.normalize_obs(observations) if case.normalizes else observations
        return model.predict(observations, deterministic=True)[0]

    class Stopper(BaseCallback):
        has_passed = False

        def _on_rollout_start(self):
            self.has_passed = judge.has_passed(policy, model.num_timesteps)

        def _on_step(self):
            return not self.has_passed

    judge = Judge(case)
    env = make_vec_env(case.env, case.n_envs, seed=1000 * (seed + 1))
    env = VecNormalize(env, gamma=case.zoo["gamma"]) if case.normalizes else env
    model = kind("MlpPolicy", env, seed=1000 * (seed + 1), device="cpu", **case.zoo)
    model.learn(case.steps, Stopper())
    return judge.result(policy, model.num_timesteps)


def described(results, threshold):
    passed = "" if threshold is None else f", {sum(r.reward >= threshold for r in results)} pass"
    seconds, steps, rewards = zip(*results, strict=True)
    return (
        f"{mean(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})",
        f"{median(steps):,.0f}",
        f"{mean(rewards):.0f} ({min(rewards):.0f} to {max(rewards):.0f}){passed}",
    )


def networks(names, peer=theirs):
    print_header("Case", "Time", "Steps", "Reward", "SB3's time", "Steps", "Reward", "Ratio")
    for name in names:
        case = CASES[name]
        sides = [[run(case, seed) for seed in SEEDS] for run in (ours, peer)]
        threshold = gymnasium.spec(case.env).reward_threshold
        own, other = (sum(result.seconds for result in side) for side in sides)
        cells = [cell for side in sides for cell in described(side, threshold)]
        print_row(name, *cells, f"{other / own:.1f}")


TABLES = {"FrozenLake-v1": 300_000, "CliffWalking-v1": 10_000, "Taxi-v4": 150_000}


def tables(names):
    """Each learned policy's value is exact: it is solved for on the environment's own table."""
    print_header("Environment", "Agent", "Steps", "Optimum", "Worst seed", "Seeds at it", "Time")
    for name in names:
        process = reinforcement.DecisionProcess.of_environment(name)
        optimum = process.expected_return(reinforcement.ValueIteration().fit(process), 0.99)
        for kind in reinforcement.QLearning, reinforcement.Sarsa:
            began = time.process_time()
            agents = [kind(random_state=seed).fit(name, TABLES[name]) for seed in SEEDS]
            seconds = (time.process_time() - began) / len(SEEDS)
            values = [process.expected_return(agent, 0.99) for agent in agents]
            n_optimal = sum(value > optimum - 1e-9 for value in values)
            cells = f"{optimum:.4f}", f"{min(values):.4f}", n_optimal, f"{seconds:.1f} s"
            print_row(name, kind.__name__, f"{TABLES[name]:,}", *cells)


if __name__ == "__main__":
    if names := chosen(TABLES):
        tables(names)
    if names := chosen(CASES):
        networks(names)
