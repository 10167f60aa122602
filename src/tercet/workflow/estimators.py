"""The workflow's search and blend as scikit-learn estimators."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Matrix
from tercet.core.deadline import deadline
from tercet.core.pool import threads
from tercet.learners.labels import distinct_labels
from tercet.learners.supervised import ProbabilisticClassifier, Regressor, Supervised
from tercet.model.task import Task
from tercet.tables.splits import Splitter
from tercet.workflow.budget import work_for
from tercet.workflow.examples import Examples
from tercet.workflow.footprint import limits_for
from tercet.workflow.goal import goal_of
from tercet.workflow.journal import Journal
from tercet.workflow.row_checks import duplicate_groups
from tercet.workflow.settings import Settings
from tercet.workflow.study import Job, study


class _Auto(Supervised):
    """Cross-validates a portfolio of learners, and blends the best, as `tercet.train` does.

    It sets no test rows aside and leaves no column out. The parameters are the options of
    `tercet train`. `leaderboard_` holds the candidates, best first.
    """

    _takes_missing = _takes_categories = _takes_text = True

    def __init__(
        self,
        time: float | None = None,
        *,
        metric: str | None = None,
        objective: str | None = None,
        models: str | Sequence[str] | None = None,
        folds: int | None = None,
        max_latency: float = 1.0,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.time = time
        self.metric = metric
        self.objective = objective
        self.models = models
        self.folds = folds
        self.max_latency = max_latency
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn from X and y. The rows of a group stay on one side of every split."""
        options = {
            name: part for name, part in self.get_params().items() if hasattr(Settings, name)
        }
        settings = Settings(**options, seed=self._seed() % 2**32)
        values = self._learn_columns(X)
        values = replace(values, matrix=np.asarray(values.matrix, np.float64))
        target = self._learn_target(y, sample_weight, len(values))
        if groups is None:
            groups = duplicate_groups(values.matrix, [])
        else:
            groups = distinct_labels(self._column(groups, len(values)))[1]
        rows = np.arange(len(values))
        if target.weights is not None:
            rows = np.flatnonzero(target.weights)
            target = replace(target, weights=target.weights / target.weights[rows].mean())
        splitter = Splitter(target.y, settings.seed, groups, target.n_classes > 0)
        examples = Examples(self._task(target.y), values, target, splitter, np.arange(len(values)))[
            rows
        ]
        goal, limits = goal_of(examples, settings), limits_for(settings.max_latency, values.schema)
        with threads(self.n_jobs), deadline(self.time or math.inf):
            work = work_for(len(examples))
            self.head_ = study(
                Job(goal, examples, None, examples, None, work, limits, Journal(), [])
            ).head
        self.link_, self.leaderboard_ = self.head_.blend.link, list(self.head_.trials)
        return self

    def _task(self, y: Array) -> Task:
        return Task("y", "regression", np.zeros(0))

    def _scores(self, X: Any) -> Matrix:
        values = self._values(X)
        with threads(self.n_jobs):
            return self.head_.blend.scores(values)


class AutoClassifier(_Auto, ProbabilisticClassifier):
    __doc__ = _Auto.__doc__

    def predict(self, X: Any) -> Array:
        """Return the likeliest class, or the one that suits `metric` where it sets a threshold."""
        probabilities = self.predict_proba(X)
        return self.head_.answers(probabilities)

    def _task(self, y: Array) -> Task:
        if len(self.classes_) > 2:
            return Task("y", "multiclass", self.classes_)
        return Task("y", "binary", self.classes_, positive=int(y.mean() <= 0.5))


class AutoRegressor(_Auto, Regressor):
    __doc__ = _Auto.__doc__
