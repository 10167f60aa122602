"""The candidates that can learn from shards, sized for the table and the time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

import tercet
from tercet.core.crew import crew
from tercet.core.deadline import seconds_left
from tercet.core.errors import ParameterError
from tercet.objectives import L2, Huber, Poisson
from tercet.workflow.candidates import Candidate
from tercet.workflow.footprint import NODE_SECONDS, Footprint
from tercet.workflow.goal import Goal

FAMILIES = ("boosting", "linear")
_LINEAR_SHARE = 0.25  # of the time, if a booster follows
_MOST_ROUNDS, _LEAF_BYTES = 1000, 100
_USUAL_PATH = 30.0  # the learning rate times the rounds


@dataclass(frozen=True, eq=False)
class Portfolio:
    goal: Goal
    n_rows: int
    n_columns: int
    n_outputs: int
    limits: Footprint

    def candidates(self, last_seconds: Callable[[], float]) -> Iterator[tuple[Candidate, float]]:
        """Yield each one, with its share of the time that is left."""
        families = self.goal.settings.models or FAMILIES
        if "linear" in families and (linear := self._linear()):
            yield linear, _LINEAR_SHARE if "boosting" in families else 1.0
        elif "boosting" not in families:
            raise ParameterError("On shards, a linear model cannot take this --objective.")
        if "boosting" in families:
            leaves = 31 if self.n_rows < 200_000 else 63 if self.n_rows < 2_000_000 else 127
            yield self._booster("boosted trees", leaves, 0.05 if leaves == 31 else 0.1), 1.0
            if math.inf > seconds_left() > 3 * last_seconds():
                yield self._booster("boosted large trees", 2 * leaves + 1, 0.05), 1.0

    def _linear(self) -> Candidate | None:
        goal = self.goal
        if goal.task.kind != "regression":
            return Candidate("logistic regression", tercet.LogisticRegression(), "linear", 0)
        if goal.has_usual_loss:
            return Candidate("ridge", tercet.Ridge(), "linear", 0)
        if not isinstance(goal.loss, Poisson | Huber):
            return None
        estimator = tercet.LinearRegressor(objective=goal.loss + L2(1e-3 / self.n_rows))
        return Candidate("linear model", estimator, "linear", 0)

    def _booster(self, name: str, leaves: int, least_rate: float) -> Candidate:
        """Take as many rounds as the limits allow. If there is time for few, take longer steps."""
        goal, depth, (n_bytes, row_seconds) = self.goal, math.log2(2 * leaves), self.limits
        most_trees = min(0.8 * row_seconds / NODE_SECONDS / depth, n_bytes / _LEAF_BYTES / leaves)
        rounds = int(np.clip(most_trees / self.n_outputs, 10, _MOST_ROUNDS))
        work = 1e-9 * self.n_rows * (0.15 * self.n_columns * depth + 20)
        round_seconds = self.n_outputs * (0.01 + work / crew().size())
        affordable = min(rounds, max(seconds_left(), 1) / round_seconds)
        rate = float(np.clip(_USUAL_PATH / affordable, least_rate, 0.3))
        kind = tercet.BoostedTreesClassifier if goal.task.labels else tercet.BoostedTreesRegressor
        estimator = kind(
            rounds,
            learning_rate=rate,
            max_leaf_nodes=leaves,
            min_samples_leaf=min(20, 1 + self.n_rows // 40),
            subsample=0.8,
            max_features=0.5,
            n_iter_no_change=int(max(20, 2 / rate)),
            objective=goal.loss,
        )
        return Candidate(name, estimator, "trees", 0, ({},), "n_estimators", goal.target_scale)
