"""Cross-validate the portfolio in order, and drop early the candidates that add nothing."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from tercet.core.arrays import Matrix
from tercet.core.crew import crew
from tercet.core.deadline import clock, deadline
from tercet.core.pool import parallel_map, thread_count, threads
from tercet.workflow.batches import Fits
from tercet.workflow.bench import Bench
from tercet.workflow.blending import Mix, Mixer
from tercet.workflow.budget import Budget
from tercet.workflow.candidates import Candidate
from tercet.workflow.footprint import Footprint, footprint_of
from tercet.workflow.journal import Attempt, Journal
from tercet.workflow.portfolio import Proposer, portfolio
from tercet.workflow.shape import Shape

logger = logging.getLogger(__name__)

# A candidate is first fitted on this many folds, and must gain there to be fitted on the rest.
_FIRST_FOLDS = 2
_LEAST_RACED_ROWS = 600
_LEAST_GAIN_NATS = 0.3
_UNRACED_SHARE = 0.05  # of the work that is left
_MORE_REFITS_SHARE = 0.1  # of all the work, for fits of the winners with other seeds


def _always(candidate: Candidate) -> Proposer:
    return lambda _shape, _seconds: candidate


class Search:
    """After `run`, `attempts` holds each candidate that was tried, by name, in order."""

    def __init__(self, bench: Bench, budget: Budget, journal: Journal) -> None:
        goal, examples, splits = bench.goal, bench.learned, bench.splits
        self.bench, self.folds, n_final_rows = bench, bench.folds, len(bench.everything)
        self._goal, self._budget, self._journal = goal, budget, journal
        self.held_out = examples[np.concatenate([split.held_out for split in splits])]
        self._n_first = sum(len(fold.held_out) for fold in self.folds[:_FIRST_FOLDS])
        self.growth = n_final_rows / float(np.mean([len(split.train) for split in splits]))
        started, self._n_tested = clock.now(), n_final_rows / 5
        self._shape = Shape.of(examples, goal, self.folds[0].designs, self.growth)
        self._design_seconds = clock.now() - started
        self._covers_rows = len(self.held_out) > 0.9 * len(examples)
        self.candidates: dict[str, Candidate] = {}
        self.attempts: dict[str, Attempt] = {}
        self._refit_footprints: dict[str, Footprint] = {}
        self._mix: Mix | None = None
        self._weights: dict[Attempt, float] = {}
        self._mixer = Mixer(goal, self.held_out.target)

    @property
    def finished(self) -> list[Attempt]:
        return [each for each in self.attempts.values() if each.n_folds == len(self.folds)]

    def is_bagged(self, name: str) -> bool:
        """Say if a candidate's fits on the folds together know the rows as one fit on all would."""
        return bool(self.candidates[name].rounds) and self._covers_rows

    def settled(self, name: str) -> Candidate:
        """Return a candidate with only its best variant. Its rounds are chosen anew at each fit."""
        candidate, parameters = self.candidates[name], dict(self.attempts[name].parameters)
        parameters.pop(candidate.rounds or "", None)
        return replace(candidate, variants=(parameters,))

    def refit_work(self, name: str) -> float:
        """Foresee a candidate's fit on all rows, which takes more rounds as well."""
        if not self._budget.is_timed:
            return self.growth * self.attempts[name].fit_work
        seconds = self.growth**1.5 * self.attempts[name].fit_seconds
        return float(seconds / self._budget.n_busy / self._budget.seconds_per_work)

    def refit_excess(self, names: Iterable[str], limits: Footprint) -> float:
        """Foresee the share of the limits that these candidates' fits on all rows would take."""
        sizes = [self._refit_footprints[name] for name in names]
        return Footprint(*np.sum(sizes, axis=0)).excess(limits)

    def run(self, n_refits: float, given: Sequence[Candidate] = ()) -> None:
        """Try candidates while there is work left for them, and for `n_refits` fits of the best."""
        entries: Iterable[tuple[Proposer, float]] = [(_always(each), 1.0) for each in given]
        entries = iter(entries or portfolio(lambda: self._shape, self._budget.is_timed))
        fits = len(self.folds) + n_refits * self.growth ** (1.5 if self._budget.is_timed else 1)
        most_kept_back = _MORE_REFITS_SHARE * self._budget.left()
        while True:
            last_work = self._last_work()
            left = self._budget.left() - n_refits * last_work - min(2 * last_work, most_kept_back)
            if self.attempts and left < 0.02:
                break
            proposed = (entry(self._shape, max(left, 0) * share / fits) for entry, share in entries)
            most = left if self.attempts else math.inf
            affordable = (each for each in proposed if each and each.seconds * fits <= most)
            n_abreast = self._budget.n_abreast(len(self.folds)) if self.attempts else 1
            if not (wave := list(islice(affordable, n_abreast))):
                break
            seconds = max(left, 0) * self._budget.seconds_per_work * len(self.folds) / fits
            with deadline(seconds if self._budget.is_timed else math.inf):
                self._try_abreast(wave, _UNRACED_SHARE * left)

    def _try_abreast(self, wave: list[Candidate], trifling_work: float) -> None:
        def attempt_at(lane: int) -> tuple[Attempt, float]:
            candidate, started = wave[lane], clock.now()
            if attempt := self._journal.read(candidate.name):
                logger.info("Resumed %s", candidate.name)
                return attempt, attempt.work * self._budget.seconds_per_work
            logger.info("Trying %s", candidate.name)
            attempt = self._attempt(candidate, trifling_work, lane)
            self._journal.write(attempt)
            return attempt, clock.now() - started

        with threads(crew().size() if len(wave) > 1 else None):
            done = parallel_map(attempt_at, range(len(wave)))
        for candidate, (attempt, seconds) in zip(wave, done, strict=True):
            self._budget.spend(attempt.work, seconds)
            self._record(candidate, attempt)

    def _record(self, candidate: Candidate, attempt: Attempt) -> None:
        self._refit_footprints[candidate.name] = self._refit_footprint(candidate, attempt)
        self.candidates[candidate.name], self.attempts[candidate.name] = candidate, attempt
        if attempt.importances and not self._shape.importances:
            path = attempt.parameters["n_estimators"] * attempt.parameters["learning_rate"]
            self._shape = replace(self._shape, importances=attempt.importances, boosting_path=path)
        if attempt.n_folds == len(self.folds):
            mixed = [*self._weights, attempt]
            start = np.array([*self._weights.values(), 0.0 if self._weights else 1.0])
            self._mix = self._mixer.mix([each.scores for each in mixed], start)
            pairs = zip(mixed, self._mix.weights.tolist(), strict=True)
            self._weights = {each: weight for each, weight in pairs if weight > 0}
            networks = sum(
                weight
                for each, weight in self._weights.items()
                if self.candidates[each.name].is_network
            )
            share = networks / (sum(self._weights.values()) or 1)
            self._shape = replace(self._shape, network_share=share)

    def _refit_footprint(self, candidate: Candidate, attempt: Attempt) -> Footprint:
        """A fit on all rows is larger than one on a fold, unless it is a network."""
        growth = 1 if candidate.is_network else self.growth ** (0.5 if candidate.rounds else 1)
        return Footprint(*(growth * part for part in footprint_of(attempt.members[:1])))

    def _last_work(self) -> float:
        """Foresee the test of the blend so far, and one fit of it on all rows."""
        chosen = [each for each, weight in self._weights.items() if weight > 0.01]
        fits = [self.refit_work(each.name) for each in chosen]
        if not self._budget.is_timed:
            return sum(fits)
        testing = sum(each.predict_seconds * len(each.members) for each in chosen) * self._n_tested
        seconds = 2.2 * self.growth * self._design_seconds + testing / thread_count()
        longest = self._budget.n_busy * max(fits, default=0)
        return 1.1 * max(sum(fits), longest) + seconds / self._budget.seconds_per_work

    def _attempt(self, candidate: Candidate, trifling_work: float, lane: int) -> Attempt:
        folds = range(len(self.folds))
        first, rest = folds[:_FIRST_FOLDS], folds[_FIRST_FOLDS:]
        mixer = Mixer(self._goal, self.held_out.target[np.arange(self._n_first)])
        fitted, n_variants = (
            Fits(self.bench, self._budget, candidate, lane),
            len(candidate.variants),
        )
        if n_variants > 1:
            are_sure = candidate.seconds * len(first) * (n_variants - 1) < trifling_work / 10
        else:
            are_sure = candidate.seconds * len(rest) < trifling_work or not self._races()
        fitted.start(first, rest, are_sure)
        best, least_nats, work = 0, math.inf, 0.0
        for variant in range(n_variants):
            fits = fitted.of(variant, first)
            work += sum(fit.work for fit in fits)
            if variant and fits[0].member.representation.n_parameters > candidate.most_parameters:
                break
            nats = mixer.mix([np.concatenate([fit.scores for fit in fits])]).nats
            if nats <= least_nats or not variant:
                best, least_nats = variant, nats
            elif work > trifling_work / 10:
                break
        parameters, fits = dict(candidate.variants[best]), fitted.of(best, first)
        is_cheap = fits[0].work * len(rest) < trifling_work
        if is_cheap or self._adds_to_blend(mixer, np.concatenate([fit.scores for fit in fits])):
            fits = fitted.of(best, folds)
            work += sum(fit.work for fit in fits[len(first) :])
        rounds = np.mean([fit.n_rounds for fit in fits])
        if candidate.rounds == "n_estimators":  # more rows take more rounds, but no more epochs
            rounds *= self.growth**0.5
            parameters["learning_rate"] = candidate.estimator.learning_rate
        if candidate.rounds:
            parameters[candidate.rounds] = math.ceil(rounds)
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

    def _races(self) -> bool:
        has_rivals = self._mix is not None and not self._goal.settings.interpretable
        return has_rivals and self._n_first >= _LEAST_RACED_ROWS

    def _adds_to_blend(self, mixer: Mixer, scores: Matrix) -> bool:
        if self._mix is None or not self._races():
            return True
        so_far = self._mix.scores[: self._n_first]
        both = mixer.mix([so_far, scores])
        return both.nats < mixer.mix([so_far]).nats - _LEAST_GAIN_NATS
