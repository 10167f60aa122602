"""The winner of a search: the baseline, one candidate, or a blend of several."""

from collections.abc import Collection, Iterable, Sized
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.model.results import Trial
from tercet.model.task import Decision
from tercet.workflow.blending import Mixer
from tercet.workflow.candidates import Candidate
from tercet.workflow.examples import Examples
from tercet.workflow.footprint import Footprint
from tercet.workflow.goal import Goal
from tercet.workflow.journal import Attempt
from tercet.workflow.scoring import Predictions

BASELINE, BLEND = "baseline", "blend"
# Candidates that learn from unlabelled rows must earn this many nats over all the others.
_LEAST_TAUGHT_NATS = 2.0


class Tried(Protocol):
    """Candidates with their scores of the same held-out rows: a search, or a contest on shards."""

    held_out: Examples
    candidates: dict[str, Candidate]
    attempts: dict[str, Attempt]

    @property
    def folds(self) -> Sized: ...
    @property
    def finished(self) -> list[Attempt]: ...
    def refit_excess(self, names: Iterable[str], limits: Footprint) -> float: ...


@dataclass(frozen=True, eq=False)
class Recipe:
    """The winner: its candidates' weights, and its answers for the rows that each fold held out.

    `score_untaught` is the best score without unlabelled rows, if the winner learns from any.
    """

    name: str
    weights: dict[str, float]
    bias: Vector
    out_of_fold: Predictions
    trials: tuple[Trial, ...]
    too_costly: frozenset[str]  # the candidates that would pass the limits by themselves
    score_untaught: float | None = None

    @property
    def decision(self) -> Decision:
        return self.out_of_fold.decision


class _Option(NamedTuple):
    name: str
    parts: dict[Attempt, float]
    bias: Vector
    answers: Predictions
    score: float
    loss: float

    @property
    def weights(self) -> dict[str, float]:
        return {part.name: weight for part, weight in self.parts.items() if weight > 0}


def choose(search: Tried, goal: Goal, limits: Footprint) -> Recipe:
    """Rank the baseline, each candidate and their blend by the metric, and take the best."""
    judge = _Judge(search, goal, limits)
    constant = goal.constant(search.held_out.target)
    options = [judge.option(BASELINE, {}, constant, np.tile(constant, (len(search.held_out), 1)))]
    options += map(judge.alone, search.attempts.values())
    ranked, winner = judge.ranking(options, search.finished)
    score_untaught = None
    students = {name for name, each in search.candidates.items() if each.teacher is not None}
    if students & winner.weights.keys():
        others = judge.ranking(options, [a for a in search.finished if a.name not in students])
        if (others[1].loss - winner.loss) * len(search.held_out) < _LEAST_TAUGHT_NATS:
            ranked, winner = others
        else:
            score_untaught = others[1].score
    trials = tuple(_trial(option, winner, len(search.folds)) for option in ranked)
    too_costly = frozenset(each.name for each in search.finished if judge.excess([each]) > 1)
    parts = winner.name, winner.weights, winner.bias, winner.answers
    return Recipe(*parts, trials, too_costly, score_untaught)


@dataclass(frozen=True, eq=False)
class _Judge:
    search: Tried
    goal: Goal
    limits: Footprint

    def option(
        self, name: str, parts: dict[Attempt, float], bias: Vector, scores: Matrix
    ) -> _Option:
        target = self.search.held_out.target[np.arange(len(scores))]
        answers, loss = self.goal.predictions(target, scores), self.goal.mean_loss(target, scores)
        return _Option(name, parts, bias, answers, self.goal.metric(answers), loss)

    def alone(self, attempt: Attempt) -> _Option:
        scores = attempt.scores
        if self.goal.settings.interpretable:  # its printed numbers must be the ones that it uses
            return self.option(attempt.name, {attempt: 1.0}, np.zeros(scores.shape[1]), scores)
        mix = Mixer(self.goal, self.search.held_out.target[np.arange(len(scores))]).mix([scores])
        return self.option(attempt.name, {attempt: float(mix.weights[0])}, mix.bias, mix.scores)

    def ranking(
        self, options: list[_Option], finished: list[Attempt]
    ) -> tuple[list[_Option], _Option]:
        """Rank the options with a blend of `finished`, and find the best within the limits.

        If no candidate is within them, the nearest is allowed.
        """
        excesses = [self.excess([each]) for each in finished]
        most = max(1, min(excesses, default=1))
        allowed = [each for each, own in zip(finished, excesses, strict=True) if own <= most]
        if len(allowed) > 1 and not self.goal.settings.interpretable:
            mix = Mixer(self.goal, self.search.held_out.target).select(
                [each.scores for each in allowed],
                np.array([self._optimism(each) for each in allowed]),
                lambda kept: self.excess([allowed[at] for at in kept]),
            )
            parts = {each: w for each, w in zip(allowed, mix.weights.tolist(), strict=True) if w}
            if len(parts) > 1:
                options = [*options, self.option(BLEND, parts, mix.bias, mix.scores)]
        ranked = sorted(options, key=self._rank)
        return ranked, next(each for each in ranked if set(each.parts) <= set(allowed))

    def _optimism(self, attempt: Attempt) -> float:
        """Each fold chose its rounds on the rows that score it, which gains half a nat (Wilks)."""
        return attempt.n_folds / 2 * bool(self.search.candidates[attempt.name].rounds)

    def _rank(self, option: _Option) -> tuple[bool, float, float]:
        is_partial = len(option.answers.y) < len(self.search.held_out)
        return is_partial, self.goal.metric.shortfall(option.score), option.loss

    def excess(self, attempts: Collection[Attempt]) -> float:
        return self.search.refit_excess([each.name for each in attempts], self.limits)


def _trial(option: _Option, winner: _Option, n_folds: int) -> Trial:
    share = winner.weights.get(option.name, 0) / (sum(winner.weights.values()) or 1)
    return Trial(
        name=option.name,
        score=option.score,
        weight=1.0 if option is winner else share,
        n_parameters=sum(each.members[0].representation.n_parameters for each in option.parts),
        fit_seconds=sum(each.fit_seconds for each in option.parts),
        row_microseconds=1e6 * sum(each.predict_seconds for each in option.parts),
        n_folds=min([n_folds, *(each.n_folds for each in option.parts)]),
    )
