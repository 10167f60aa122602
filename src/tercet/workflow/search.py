"""Cross-validate the portfolio in order, and drop early the candidates that add nothing."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import Matrix
from tercet.core.deadline import clock, deadline, seconds_left
from tercet.core.pool import parallel_map
from tercet.model.blend import Member
from tercet.tables.splits import Split
from tercet.workflow.blending import Mix, Mixer
from tercet.workflow.budget import Budget
from tercet.workflow.candidates import Candidate, fit_candidate
from tercet.workflow.designs import Designs
from tercet.workflow.examples import Examples
from tercet.workflow.goal import Goal
from tercet.workflow.journal import Attempt, Journal
from tercet.workflow.portfolio import portfolio
from tercet.workflow.shape import Shape

logger = logging.getLogger(__name__)

# A candidate is first fitted on this many folds, and must gain there to be fitted on the rest.
_FIRST_FOLDS = 2
_LEAST_RACED_ROWS = 600
_LEAST_GAIN_NATS = 0.3


class Fold:
    def __init__(self, examples: Examples, split: Split, seed: int) -> None:
        self._examples, self._train, self.seed = examples, split.train, seed
        self.held_out = examples[split.held_out]

    @cached_property
    def designs(self) -> Designs:
        return Designs(self._examples[self._train], self.seed)


@dataclass(frozen=True, eq=False)
class _FoldFit:
    member: Member
    scores: Matrix
    fit_seconds: float
    predict_seconds: float
    n_rounds: int
    work: float
    importances: Any


class Search:
    """After `run`, `attempts` holds each candidate that was tried, by name, in order."""

    def __init__(
        self, examples: Examples, splits: list[Split], goal: Goal, budget: Budget, journal: Journal
    ) -> None:
        self._goal, self._budget, self._journal = goal, budget, journal
        seed = goal.settings.seed
        self.folds = [Fold(examples, split, seed + at) for at, split in enumerate(splits)]
        self.held_out = examples[np.concatenate([split.held_out for split in splits])]
        self._n_first = sum(len(fold.held_out) for fold in self.folds[:_FIRST_FOLDS])
        self._growth = len(examples) / np.mean([len(split.train) for split in splits])
        self._shape = Shape.of(examples, goal, self.folds[0].designs)
        self.candidates: dict[str, Candidate] = {}
        self.attempts: dict[str, Attempt] = {}
        self._mix: Mix | None = None
        self._mixer = Mixer(goal, self.held_out.target)

    @property
    def finished(self) -> list[Attempt]:
        return [each for each in self.attempts.values() if each.n_folds == len(self.folds)]

    def run(self, n_refits: int) -> None:
        """Try candidates while there is work left for them, and for `n_refits` fits of the best."""
        entries = portfolio(self._goal.settings, self._budget.is_timed)
        fits = len(self.folds) + n_refits * self._growth
        for entry, share in entries:
            left = self._budget.left() - n_refits * self._refit_work()
            if self.attempts and left < 0.02:
                break
            candidate = entry(self._shape, max(left, 0) * share / fits)
            if candidate is None or (self.attempts and candidate.seconds * fits > left):
                continue
            started = clock.now()
            if attempt := self._journal.read(candidate.name):
                logger.info("Resumed %s", candidate.name)
            else:
                logger.info("Trying %s", candidate.name)
                seconds = max(left, 0) * self._budget.seconds_per_work * len(self.folds) / fits
                with deadline(seconds if self._budget.is_timed else math.inf):
                    attempt = self._attempt(candidate)
                self._journal.write(attempt)
            self._record(candidate, attempt)
            if attempt.fit_seconds < clock.now() - started or not self._budget.is_timed:
                self._budget.spend(attempt.work, clock.now() - started)

    def _record(self, candidate: Candidate, attempt: Attempt) -> None:
        self.candidates[candidate.name], self.attempts[candidate.name] = candidate, attempt
        if attempt.importances and not self._shape.importances:
            self._shape = replace(self._shape, importances=attempt.importances)
            if candidate.rounds:
                path = attempt.parameters[candidate.rounds] * candidate.estimator.learning_rate
                self._shape = replace(self._shape, boosting_path=path)
        if attempt.n_folds == len(self.folds):
            start = None if self._mix is None else np.append(self._mix.weights, 0)
            self._mix = self._mixer.mix([each.scores for each in self.finished], start)

    def _refit_work(self) -> float:
        weights = [] if self._mix is None else self._mix.weights
        chosen = [
            each for each, weight in zip(self.finished, weights, strict=True) if weight > 0.02
        ]
        return float(self._growth * sum(each.fit_work for each in chosen))

    def _attempt(self, candidate: Candidate) -> Attempt:
        first, rest = self.folds[:_FIRST_FOLDS], self.folds[_FIRST_FOLDS:]
        mixer = Mixer(self._goal, self.held_out.target[np.arange(self._n_first)])
        best, work = (math.inf, dict[str, Any](), list[_FoldFit]()), 0.0
        for variant in candidate.variants:
            fits = self._fit(candidate, variant, first, len(first) / len(self.folds))
            work += sum(fit.work for fit in fits)
            nats = mixer.mix([np.concatenate([fit.scores for fit in fits])]).nats
            size = fits[0].member.representation.n_parameters
            if (nats > best[0] or size > candidate.most_parameters) and best[2]:
                break
            best = nats, dict(variant), fits
        _, parameters, fits = best
        if self._adds_to_blend(mixer, np.concatenate([fit.scores for fit in fits])):
            fits = fits + self._fit(candidate, parameters, rest, 1.0)
            work += sum(fit.work for fit in fits[len(first) :])
        if candidate.rounds:  # more rows take more rounds to fit
            rounds = np.mean([fit.n_rounds for fit in fits]) * self._growth**0.5
            parameters[candidate.rounds] = max(1, round(rounds))
        gains = np.mean([fit.importances for fit in fits], axis=0)
        return Attempt(
            name=candidate.name,
            parameters=parameters,
            members=tuple(fit.member for fit in (fits if candidate.rounds else fits[:1])),
            scores=np.concatenate([fit.scores for fit in fits]),
            n_folds=len(fits),
            fit_seconds=float(np.mean([fit.fit_seconds for fit in fits])),
            predict_seconds=float(np.mean([fit.predict_seconds / len(fit.scores) for fit in fits])),
            fit_work=float(np.mean([fit.work for fit in fits])),
            work=work,
            importances=dict(zip(self.held_out.names, gains.tolist(), strict=False)),
        )

    def _adds_to_blend(self, mixer: Mixer, scores: Matrix) -> bool:
        settings = self._goal.settings
        if self._mix is None or self._n_first < _LEAST_RACED_ROWS or settings.interpretable:
            return True
        so_far = self._mix.scores[: self._n_first]
        both = mixer.mix([so_far, scores])
        return both.nats < mixer.mix([so_far]).nats - _LEAST_GAIN_NATS

    def _fit(
        self, candidate: Candidate, variant: Mapping[str, Any], folds: Sequence[Fold], share: float
    ) -> list[_FoldFit]:
        """Fit on some folds within a share of the time, of which each fit gets its fair part."""
        seconds = seconds_left() * share / self._budget.turns(len(folds))

        def fit_fold(fold: Fold) -> _FoldFit:
            started = clock.now()
            with deadline(seconds):
                fit = fit_candidate(candidate, variant, fold.designs, fold.seed, fold.held_out)
            fitted = clock.now()
            scores = fit.member.scores(self._goal.link, fold.held_out.values)
            done = getattr(fit.estimator, candidate.rounds) if candidate.rounds else 1
            n_rounds = fit.estimator.n_iter_ if candidate.rounds else 1
            patience = getattr(fit.estimator, "n_iter_no_change", 0)
            work = candidate.seconds * min(1.0, (n_rounds + patience) / done)
            gains = np.zeros(0)
            if not self._shape.importances and hasattr(fit.estimator, "feature_importances_"):
                design = fold.designs.get(candidate.view, candidate.operands)
                gains = fit.estimator.feature_importances_ @ design.encoding.shares
            times = fitted - started, clock.now() - fitted
            return _FoldFit(fit.member, scores, *times, n_rounds, work, gains)

        return parallel_map(fit_fold, folds)
