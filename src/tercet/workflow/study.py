"""One target's steps in order: check, search, choose, test, diagnose and refit."""

import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np

from tercet.core.deadline import clock, deadline, seconds_left
from tercet.core.errors import DataError, counted, listing
from tercet.core.pool import single_threaded_blas
from tercet.model.blend import Blend, Member
from tercet.model.model import Head
from tercet.model.results import Score, figure
from tercet.tables.construction import Construction
from tercet.tables.splits import Split
from tercet.workflow import diagnosis
from tercet.workflow.assembly import assemble, refit, seats
from tercet.workflow.bench import Bench
from tercet.workflow.budget import Budget
from tercet.workflow.candidates import Candidate
from tercet.workflow.choice import Recipe, choose
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding
from tercet.workflow.footprint import Footprint
from tercet.workflow.goal import Goal, bands_of
from tercet.workflow.journal import Journal
from tercet.workflow.probe import Prober
from tercet.workflow.quiet import allowing_short_fits
from tercet.workflow.row_roles import NO_TARGET
from tercet.workflow.scoring import Predictions, blocks_of, gain_over, score_of, scores_of
from tercet.workflow.search import Search

logger = logging.getLogger(__name__)

_FOLDS = 6
# The shares of a run's work.
_PROBE_SHARE, _INSPECTION_SHARE = 0.004, 0.04
_LAST_FITS_SHARE = 0.75  # of what the search left


@dataclass(frozen=True, eq=False)
class Verdict:
    """How the winner did on the test rows, which it met once."""

    rows: Examples  # all of them, or of a table in shards a sample
    predictions: Predictions
    baseline: Score
    gain: Score
    coverage: float | None
    is_plain_out_of_fold: bool  # a gain there that is twice what its interval asks for
    n_rows: int

    @property
    def beats_baseline(self) -> bool:
        return self.gain.low > 0


@dataclass(eq=False)
class Study:
    goal: Goal
    head: Head
    recipe: Recipe
    held_out: Examples  # the rows of `recipe.out_of_fold`
    verdict: Verdict | None = None
    slices: list[diagnosis.Slice] = field(default_factory=list)
    importances: list[diagnosis.Importance] = field(default_factory=list)
    dependences: list[diagnosis.Dependence] = field(default_factory=list)
    curves: tuple[diagnosis.Curve, diagnosis.Curve] | None = None
    winners: tuple[Candidate, ...] = ()  # as the search settled them


@dataclass(eq=False)
class Job:
    """`everything` is `learned` with the test rows, where those may be learned from in the end."""

    goal: Goal
    learned: Examples
    tested: Examples | None
    everything: Examples
    folds: list[Split] | None
    work: float
    limits: Footprint
    journal: Journal
    findings: list[Finding]
    is_interrupted: bool = False
    diagnoses: bool = True
    diagnosis_seconds: float = 0.0
    candidates: tuple[Candidate, ...] = ()  # to fit again, in place of a search


def prober_for(goal: Goal, examples: Examples, work: float) -> Prober:
    return Prober(goal, examples, _PROBE_SHARE * work)


def study(job: Job) -> Study:
    # A candidate that stops short is judged by its score, like any other.
    with single_threaded_blas(), allowing_short_fits():
        return _study(job)


def _study(job: Job) -> Study:
    goal, learned, budget = job.goal, job.learned, Budget(math.inf if job.candidates else job.work)
    has_more_rows = len(job.everything) > len(learned)
    search = Search(
        Bench(goal, job.everything, learned, job.folds or _folds(job)), budget, job.journal
    )
    with _Interruptible(job, search), deadline(seconds_left() * (0.92 if job.tested else 0.95)):
        search.run(1.3 if has_more_rows else 1, job.candidates)
    if not search.attempts:
        raise DataError(
            f"None of the models asked for suits this table, objective and {goal.task}."
        )
    _note_codes(learned, job)
    logger.info("Blending")
    recipe = choose(search, goal, job.limits)
    _note_unlabelled(search, recipe, job)
    _note_passed_over(recipe, job)
    bands = None
    if goal.task.kind == "regression":
        bands = bands_of(recipe.out_of_fold, goal.settings.coverage)

    def refitted(names: list[str], examples: Examples, share: float) -> dict[str, list[Member]]:
        logger.info("Fitting on %s", counted(len(examples), "row"))
        with (
            _Interruptible(job, search),
            deadline(0 if job.is_interrupted else seconds_left() * share),
        ):
            return refit(names, search, examples is not learned)
        return {}

    def last_fits() -> list[str]:
        work = job.work / 5 if job.candidates else _LAST_FITS_SHARE * budget.left()
        return seats(recipe, search, job.limits, work)

    # Where a last fit is still to come, a candidate's fits on the folds can take the test together.
    names = [name for name in recipe.weights if not search.is_bagged(name)]
    refits = refitted(names, learned, 0.3) if has_more_rows else refitted(last_fits(), learned, 0.9)
    blend = assemble(recipe, search, refits, goal, job.limits)
    head = Head(goal.task, blend, recipe.decision, bands, goal.metric.name, recipe.trials)
    found = Study(goal, head, recipe, search.held_out)
    found.winners = tuple(map(search.settled, recipe.weights))
    if job.tested is not None:
        _test(found, job.tested, learned)
    last = refits
    if has_more_rows:
        last = refitted(last_fits(), job.everything, 0.9)
        final = assemble(recipe, search, refits | last, goal, job.limits)
        found.head = replace(found.head, blend=final)
    if late := [name for name in recipe.weights if name not in last]:
        message = f"There was no time to fit {listing(late)} again on all the rows."
        job.findings.append(Finding("no refit", "warning", message))
    if job.tested is not None and job.diagnoses and not job.is_interrupted:
        started = clock.now()
        with _Interruptible(job, search):
            _diagnose(found, job, blend, next(iter(search.attempts.values())).importances)
        job.diagnosis_seconds = clock.now() - started
    return found


class _Interruptible:
    """Ctrl-C ends the block, and the study goes on to the best model so far, if there is one."""

    def __init__(self, job: Job, search: Search) -> None:
        self._job, self._search = job, search

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> bool:
        n_finished = len(self._search.finished)
        if kind is not KeyboardInterrupt or not n_finished:
            return False
        self._job.is_interrupted = True
        message = f"Interrupted after {counted(n_finished, 'candidate')}. This is the best so far."
        self._job.findings.append(Finding("interrupted", "warning", message))
        return True


def readable_study(job: Job) -> Study:
    """Study the models that a person can read, and say what the best of any kind would gain."""
    with deadline(seconds_left() / 2):
        found = study(job)
    if job.tested is None or job.is_interrupted:
        return found
    goal = replace(job.goal, settings=replace(job.goal.settings, interpretable=False, models=()))
    free = replace(job, goal=goal, everything=job.learned, work=job.work / 2, findings=[])
    own, best = found.head.scores[0], study(replace(free, diagnoses=False)).head.scores[0]
    message = (
        f"The readable model's {goal.metric.title} on the test rows is {figure(own.value)}. "
        f"That of the best unrestricted model is {figure(best.value)}."
    )
    scores = {"interpretable": own.value, "unrestricted": best.value}
    job.findings.append(Finding("interpretable", "warning", message, scores=scores))
    return found


def _folds(job: Job) -> list[Split]:
    """Make the folds. Where work is short for the table's size, use fewer, with fewer rows."""
    examples, asked = job.learned, job.goal.settings.folds
    folds = examples.splitter.folds(asked or _FOLDS)
    if not folds:
        rows = counted(len(examples), "sample")
        raise DataError(f"{rows} cannot be split into folds: too few rows, groups or times differ.")
    # One fit of a modest booster should take no more than a fifth of the work, over all folds.
    row_work = 2e-7 * (len(examples.names) + 10) * examples.target.n_outputs
    n_rows = job.work / 5 / row_work
    if asked or n_rows >= len(examples) * len(folds):
        return folds
    most = max(2000, int(n_rows))
    return [
        Split(train[examples[train].sample(most)], held_out[examples[held_out].sample(most // 2)])
        for train, held_out in folds[:2]
    ]


def _note_codes(examples: Examples, job: Job) -> None:
    sample = examples[examples.sample(40_000)]
    codes = Construction(sample.values, sample.target, 0).add_integer_levels()
    if names := [examples.names[at] for at in codes if not job.goal.settings.interpretable]:
        message = f"Used both as numbers and as categories: {listing(names, 12)}."
        job.findings.append(Finding("integer categories", "note", message, tuple(names)))


def _note_passed_over(recipe: Recipe, job: Job) -> None:
    best, winner = (
        recipe.trials[0],
        next(each for each in recipe.trials if each.name == recipe.name),
    )
    if best.name in recipe.too_costly and best.score != winner.score:
        message = (
            f"{best.name!r} has a better cross-validated {job.goal.metric.title}, "
            f"{figure(best.score)} against {figure(winner.score)}, but would pass 50 MB or the "
            "bound on one row's time. --max-latency raises that."
        )
        job.findings.append(Finding("too costly", "warning", message))


def _note_unlabelled(search: Search, recipe: Recipe, job: Job) -> None:
    """Say what became of the rows with no target, if any candidate learned from them."""
    students = [name for name, each in search.candidates.items() if each.teacher is not None]
    if not students:
        return
    message = "Learning from the rows with no target gained nothing in cross-validation."
    if recipe.score_untaught is not None:
        used = [name for name in students if name in recipe.weights]
        n_rows = max(search.candidates[name].n_unlabelled for name in used)
        without, best = recipe.score_untaught, job.goal.metric(recipe.out_of_fold)
        message = (
            f"The model also learned from {counted(n_rows, 'row')} with no target, as "
            f"{listing(used)}. Its cross-validated {job.goal.metric.title} is {figure(best)}, "
            f"against {figure(without)} without them. They count in no score."
        )
        job.findings[:] = [each for each in job.findings if NO_TARGET not in each.message]
    job.findings.append(Finding("unlabelled rows", "note", message))


def _test(found: Study, tested: Examples, learned: Examples) -> None:
    logger.info("Testing on %s", counted(len(tested), "row"))
    goal, head, target = found.goal, found.head, learned.target
    predictions = goal.predictions(tested.target, head.blend.scores(tested.values), head.decision)
    constant = goal.constant(target)
    rule = goal.predictions(target, np.tile(constant, (len(learned), 1))).decision
    trivial = goal.predictions(tested.target, np.tile(constant, (len(tested), 1)), rule)
    blocks, coverage = blocks_of(len(tested), tested.splitter), None
    if head.bands is not None:
        lower, upper = head.bands(predictions.decided).T
        is_covered = (lower <= predictions.y) & (predictions.y <= upper)
        coverage = float(np.average(is_covered, weights=predictions.weights))
    found.head = replace(head, scores=scores_of(predictions, goal.metric, blocks))
    baseline = score_of(trivial, goal.metric, blocks)
    gain = gain_over(trivial, predictions, goal.metric, blocks)
    crossed, rows = found.recipe.out_of_fold, found.held_out
    is_plain = False
    if gain.low <= 0 < gain.value:
        usual = goal.predictions(rows.target, np.tile(constant, (len(rows), 1)), rule)
        earlier = gain_over(usual, crossed, goal.metric, blocks_of(len(rows), rows.splitter))
        is_plain = earlier.low > earlier.value / 2 > 0
    found.verdict = Verdict(tested, predictions, baseline, gain, coverage, is_plain, len(tested))


def _diagnose(found: Study, job: Job, tested_blend: Blend, hints: dict[str, float]) -> None:
    assert job.tested is not None
    logger.info("Diagnosing")
    found.slices = diagnosis.worst_slices(job.goal, found.held_out.values, found.recipe.out_of_fold)
    work = min(_INSPECTION_SHARE * job.work, seconds_left())
    if tested_blend.members and work > 0:
        inspector = diagnosis.Inspector(job.goal, tested_blend, job.tested, work)
        found.importances = inspector.importances(hints)
        found.dependences = inspector.dependences(found.importances)
    found.curves = diagnosis.curves(job.learned, prober_for(job.goal, job.learned, job.work))
