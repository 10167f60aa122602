"""A quick booster on a sample of the rows, for the questions of the checks and the diagnosis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Matrix
from tercet.learners.boosting.estimators import BoostedTreesClassifier, BoostedTreesRegressor
from tercet.model.blend import Member
from tercet.workflow.candidates import Candidate, fit_candidate
from tercet.workflow.designs import Designs
from tercet.workflow.examples import Examples
from tercet.workflow.goal import Goal


@dataclass(frozen=True, eq=False)
class Probe:
    """`gain` is the share of the baseline's held-out loss that it removed."""

    member: Member
    score: float
    gain: float
    importances: dict[str, float]


class Prober:
    """`work` is about the seconds of one core that a probe may take."""

    def __init__(self, goal: Goal, examples: Examples, work: float) -> None:
        self.goal = goal
        n_texts = sum(column.kind == "text" for column in examples.values.schema.columns)
        width = len(examples.names) + 10
        row_seconds = 1e-9 * (
            60 * width * examples.target.n_outputs + 200 * width + 40_000 * n_texts
        )
        self.most_rows = int(np.clip(work / row_seconds, 1000, 30_000))

    def __call__(
        self, designs: Designs, held_out: Examples, stops: bool = True, **parameters: Any
    ) -> Probe:
        goal, n_rows = self.goal, len(designs.examples)
        kind = BoostedTreesRegressor if goal.task.kind == "regression" else BoostedTreesClassifier
        estimator = kind(
            60,
            learning_rate=0.2,
            max_leaf_nodes=16,
            min_samples_leaf=min(10, 1 + n_rows // 40),
            max_bins=63,
            n_iter_no_change=8,
            objective=goal.loss,
        )
        rounds, scale = "n_estimators" if stops else None, goal.target_scale
        candidate = Candidate("probe", estimator, "trees", 0, rounds=rounds, target_scale=scale)
        fit = fit_candidate(candidate, parameters, designs, goal.settings.seed, held_out)
        scores, target = fit.member.scores(goal.link, held_out.values), held_out.target
        constant = goal.constant(target)
        loss, usual = (self._excess_loss(held_out, s) for s in (scores, 0 * scores + constant))
        importances = fit.member.encoding.by_input(fit.estimator.feature_importances_)
        return Probe(
            fit.member,
            goal.metric(goal.predictions(target, scores)),
            1 - loss / usual if usual > 0 else 0.0,
            dict(zip(held_out.names, importances.tolist(), strict=True)),
        )

    def between(self, train: Examples, held_out: Examples, **parameters: Any) -> Probe:
        return self(Designs(train, self.goal.settings.seed), held_out, **parameters)

    def _excess_loss(self, examples: Examples, scores: Matrix) -> float:
        """Return the loss above that of perfect answers, which only Poisson's does not put at 0."""
        loss = self.goal.mean_loss(examples.target, scores)
        if self.goal.link != "log":
            return loss
        perfect = np.log(np.maximum(examples.target.y, 1e-12))[:, None]
        return loss - self.goal.mean_loss(examples.target, perfect)
