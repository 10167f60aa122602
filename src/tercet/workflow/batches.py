"""A candidate's fits on the folds, in as few batches as its plan allows."""

from itertools import product

from tercet.core.crew import crew
from tercet.core.deadline import seconds_left
from tercet.workflow.bench import Bench, FoldFit, fit_fold
from tercet.workflow.budget import Budget
from tercet.workflow.candidates import Candidate


class Fits:
    """A candidate's fits, by variant and fold. Each batch waits for its slowest, so few are best.

    The first batch therefore takes those that are sure to follow, and others while cores are idle.
    """

    def __init__(self, bench: Bench, budget: Budget, candidate: Candidate, lane: int) -> None:
        self._bench, self._budget, self._candidate, self._lane = bench, budget, candidate, lane
        self._done: dict[tuple[int, int], FoldFit] = {}

    def start(self, first: range, rest: range, are_sure: bool) -> None:
        n_variants = len(self._candidate.variants)
        wanted = list(product(range(n_variants), first if n_variants > 1 else [*first, *rest]))
        n_cores = self._budget.cores_for_each(len(self._bench.folds))
        self._fit(wanted if are_sure else wanted[: max(len(first), n_cores)])

    def of(self, variant: int, folds: range) -> list[FoldFit]:
        self._fit([(variant, at) for at in folds if (variant, at) not in self._done])
        return [self._done[variant, at] for at in folds]

    def _fit(self, wanted: list[tuple[int, int]]) -> None:
        """Give each fit its fair part of the time that is left for this fold and the later ones."""
        if not wanted:
            return
        candidate, n_folds = self._candidate, len(self._bench.folds)
        share = min(1, len(wanted) / (n_folds - wanted[0][1]))
        seconds = seconds_left() * share / self._budget.turns(len(wanted))
        jobs = [(at, candidate, candidate.variants[variant], seconds) for variant, at in wanted]
        fits = crew().map(fit_fold, self._bench, jobs, self._lane * n_folds + wanted[0][1])
        self._done.update(zip(wanted, fits, strict=True))
