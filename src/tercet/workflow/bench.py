"""One study's rows, and the fits on them. These are what a cluster's workers get and run."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.deadline import clock, deadline, time_is_up
from tercet.model.blend import Member
from tercet.tables.splits import Split
from tercet.workflow.candidates import Candidate, fit_candidate
from tercet.workflow.designs import Designs
from tercet.workflow.examples import Examples
from tercet.workflow.goal import Goal


class Fold:
    def __init__(self, examples: Examples, split: Split, seed: int) -> None:
        self._examples, self._train, self.seed = examples, split.train, seed
        self.held_out = examples[split.held_out]

    @cached_property
    def designs(self) -> Designs:
        return Designs(self._examples[self._train], self.seed)


class Bench:
    """`splits` divide `learned`, which is `everything` but the test rows. Designs never travel."""

    def __init__(
        self, goal: Goal, everything: Examples, learned: Examples, splits: list[Split]
    ) -> None:
        self.goal, self.everything, self.learned, self.splits = goal, everything, learned, splits
        seed = goal.settings.seed
        self.folds = [Fold(learned, split, seed + at) for at, split in enumerate(splits)]
        self._lock, self._whole = threading.Lock(), dict[bool, Designs]()

    def __reduce__(self) -> tuple[Any, ...]:
        rows = None
        if self.learned is not self.everything:
            rows = np.searchsorted(self.everything.numbers, self.learned.numbers)
        return _unpacked, (self.goal, self.everything, rows, self.splits)

    def whole(self, with_test_rows: bool) -> Designs:
        """Return the designs of a last fit. Only the latest are kept."""
        with self._lock:
            if with_test_rows not in self._whole:
                rows = self.everything if with_test_rows else self.learned
                self._whole = {with_test_rows: Designs(rows, self.goal.settings.seed, True)}
            return self._whole[with_test_rows]


def _unpacked(goal: Goal, everything: Examples, rows: Indices | None, splits: list[Split]) -> Bench:
    return Bench(goal, everything, everything if rows is None else everything[rows], splits)


@dataclass(frozen=True, eq=False)
class FoldFit:
    member: Member
    scores: Matrix
    fit_seconds: float
    predict_seconds: float
    n_rounds: int
    work: float
    importances: Vector  # of the table's columns, for a booster


def fit_fold(
    bench: Bench, at: int, candidate: Candidate, variant: Mapping[str, Any], seconds: float
) -> FoldFit:
    fold, started = bench.folds[at], clock.now()
    with deadline(seconds):
        fit = fit_candidate(candidate, variant, fold.designs, fold.seed, fold.held_out)
    fitted = clock.now()
    scores = fit.member.scores(bench.goal.link, fold.held_out.values)
    n_rounds, work, gains = 1, candidate.seconds, np.zeros(0)
    if candidate.rounds:
        n_rounds = getattr(fit.estimator, "best_epoch_", fit.estimator.n_iter_)
        most = getattr(fit.estimator, candidate.rounds)
        work *= min(1.0, (n_rounds + fit.estimator.n_iter_no_change) / most)
    if candidate.rounds == "n_estimators":
        gains = fit.member.encoding.by_input(fit.estimator.feature_importances_)
    times = fitted - started, clock.now() - fitted
    return FoldFit(fit.member, scores, *times, n_rounds, work, gains)


def fit_whole(
    bench: Bench, with_test_rows: bool, candidate: Candidate, chosen: Mapping[str, Any], seed: int
) -> Member | None:
    """Return None if time is up before the fit is nearly done."""
    if time_is_up():
        return None
    done = fit_candidate(candidate, chosen, bench.whole(with_test_rows), seed)
    is_nearly = candidate.rounds and done.estimator.n_iter_ > 0.7 * chosen[candidate.rounds]
    return done.member if is_nearly or not time_is_up() else None
