"""A whole run on shards: the checks, a contest for each target, and one test."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.deadline import clock, deadline, seconds_left
from tercet.core.errors import DataError, ParameterError, counted
from tercet.core.model_file import Sealed
from tercet.core.pool import single_threaded_blas
from tercet.model.blend import Blend
from tercet.model.model import Head, Model
from tercet.tables.features import Target
from tercet.tables.options import ReadOptions
from tercet.workflow import diagnosis
from tercet.workflow.choice import choose
from tercet.workflow.findings import Finding
from tercet.workflow.footprint import limits_for
from tercet.workflow.goal import bands_of
from tercet.workflow.journal import Journal
from tercet.workflow.recipe import model_of
from tercet.workflow.run import Run, note_shared_rows, note_slow_row
from tercet.workflow.settings import Settings
from tercet.workflow.sharded.census import Counted, hashes_of
from tercet.workflow.sharded.contest import FAMILIES, Contest, Entrants
from tercet.workflow.sharded.evaluation import EVEN_BLOCKS, Matcher, Totals, scorer_of, totals_of
from tercet.workflow.sharded.preparation import Plan, plan_for
from tercet.workflow.sharded.rows import TEST, TRAIN, VALIDATION, Labeller, Rows
from tercet.workflow.sharded.source import open_source, reader_of, with_shared
from tercet.workflow.sharded.sums import multilabel_scores_from
from tercet.workflow.study import Study, Verdict

logger = logging.getLogger(__name__)

_INSPECTION_SECONDS = 2.0


def run_on_shards(
    table: Any,
    targets: Sequence[str],
    settings: Settings,
    options: ReadOptions,
    test: Any = None,
    client: Any = None,
) -> Run:
    """Train on a folder or a Dask frame. With no Dask client, the shards are kept here."""
    _refuse_what_needs_rows(settings, options)
    started, source = clock.now(), open_source(table, options, client)
    plan = plan_for(source, targets, settings, options, test is not None)
    check_seconds, findings = clock.now() - started, plan.checked.findings
    for goal in plan.checked.goals:
        logger.info("Task: %r is %s", goal.task.target, goal.task, extra={"stays": True})
    logger.info("Splitting")
    learned = Counted.of(plan.shards.derive(plan.labeller), plan.labeller.tasks)
    findings += [Finding("rows left out", "warning", n) for n in learned.census.notes.texts()]
    tested = learned if test is None else _test_table(test, plan, options, client)
    _expect_parts(learned, tested, plan)
    session = _Session(plan, learned, tested, client)
    model = session.model()
    note_slow_row(model, settings, findings)
    findings += session.account()
    distinct = list({finding.message: finding for finding in findings}.values())
    parts = distinct, learned.n_rows(TRAIN), check_seconds, Journal()
    return Run(source.name, model, session.studies, *parts, session.multilabel)


def _refuse_what_needs_rows(settings: Settings, options: ReadOptions) -> None:
    others = [family for family in settings.models if family not in FAMILIES]
    refused = {
        "--folds": settings.folds is not None,
        "--interpretable": settings.interpretable,
        "--text-model": settings.text_model is not None,
        "--type COLUMN=text": "text" in options.types.values(),
        f"--models {','.join(others)}": bool(others),
        "--group with --time-column": None not in (settings.group, settings.time_column),
    }
    if names := [name for name, is_given in refused.items() if is_given]:
        raise ParameterError(
            f"A table in shards cannot take {' or '.join(names)}. Without --cluster, a folder is "
            "read whole, and takes every option."
        )


def _test_table(test: Any, plan: Plan, options: ReadOptions, client: Any) -> Counted:
    own, schema, labeller = (
        ReadOptions(day_first=options.day_first),
        plan.sample.values.schema,
        plan.labeller,
    )
    source = open_source(test, own, client)
    sizes = source.shards.map(_n_rows, own, schema.names, plan.spelling)
    labeller = Labeller(schema, labeller.tasks, labeller.weight, labeller.group)
    numbered = source.with_each(np.cumsum([0, *sizes[:-1]]).tolist())
    tested = Counted.of(numbered.derive(Matcher(labeller, plan.spelling, own)), labeller.tasks)
    notes = source.notes + tested.census.notes.texts()
    if not tested.n_rows(TEST):
        raise DataError(f"{source.name} has no rows to score. {' '.join(notes)}".strip())
    plan.checked.findings.extend(Finding("reading", "note", f"{source.name}: {n}") for n in notes)
    return tested


def _n_rows(shard: Any, options: ReadOptions, *trained: Any) -> int:
    return reader_of(shard, options).whole(*trained).original.height


def _expect_parts(learned: Counted, tested: Counted, plan: Plan) -> None:
    sizes = {"training": learned.n_rows(TRAIN), "validation": learned.n_rows(VALIDATION)}
    for name, size in (sizes | {"test": tested.n_rows(TEST)}).items():
        if not size:
            raise DataError(f"No usable row is left for {name}.")
    for task, weights in zip(plan.labeller.tasks, learned.census.classes, strict=True):
        if task.labels and np.count_nonzero(weights) < 2:
            raise DataError(f"The target {task.target!r} has one value in all the training rows.")


@dataclass(eq=False)
class _Session:
    """The steps after the split, which share its samples."""

    plan: Plan
    learned: Counted
    tested: Counted
    client: Any

    def __post_init__(self) -> None:
        plan, self.studies, self.multilabel = self.plan, list[Study](), dict[str, float]()
        self._settings, self._findings = plan.checked.goals[0].settings, plan.checked.findings
        self._schema, self._is_interrupted = plan.sample.values.schema, False
        width = len(self._schema.columns) + sum(len(task.classes) for task in plan.labeller.tasks)
        self._training = plan.sample.part(TRAIN)
        self._validation = self.learned.sample(VALIDATION, width, self._settings.seed)
        self._test = self.tested.sample(TEST, width, self._settings.seed)
        self._baselines, self._gains = list[Head](), dict[str, float]()

    def model(self) -> Model:
        n_targets = len(self.plan.checked.goals)
        with single_threaded_blas():
            for at in range(n_targets):
                seconds = 0 if self._is_interrupted else 0.85 * seconds_left() / (n_targets - at)
                with deadline(seconds):
                    self.studies.append(self._study(at))
            self._test_all()
            if self.tested is not self.learned:
                self._count_shared_rows()
            for study in () if self._is_interrupted else self.studies:
                _diagnose(study, self._gains)
        model = model_of(
            self.studies, self.plan.labeller.examples(self._training), self.plan.spelling
        )
        census, n_rows = self.learned.census, int(self.learned.census.sizes.sum())
        shares = {
            "gap_shares": census.n_gaps / n_rows,
            "new_shares": self.plan.n_lone_levels / n_rows,
        }
        assert model.recipe is not None
        recipe = Sealed.of(replace(model.recipe.opened(), digest=census.digest % 2**64))
        return replace(
            model, profile=replace(model.profile, n_rows=n_rows, **shares), recipe=recipe
        )

    def _study(self, at: int) -> Study:
        goal, labeller = self.plan.checked.goals[at], self.plan.labeller
        sample, held_out = (labeller.examples(r)[at] for r in (self._training, self._validation))
        limits = limits_for(self._settings.max_latency, self._schema, len(labeller.tasks))
        contest = Contest(
            Entrants(goal, at, self.learned, sample, self._training.order), held_out, limits
        )
        contest.run()
        if contest.is_interrupted:
            self._is_interrupted = True
            message = "Interrupted while fitting. This is the best model so far."
            self._findings.append(Finding("interrupted", "warning", message))
        recipe = choose(contest, goal, limits)
        self._gains = self._gains or contest.finished[-1].importances
        members = [
            replace(contest.attempts[n].members[0], weight=w) for n, w in recipe.weights.items()
        ]
        blend, bands = Blend(goal.link, recipe.bias, tuple(members)), None
        if goal.task.kind == "regression":
            bands = bands_of(recipe.out_of_fold, self._settings.coverage)
        head = Head(goal.task, blend, recipe.decision, bands, goal.metric.name, recipe.trials)
        if head.decision.threshold is not None and len(held_out) < self.learned.n_rows(VALIDATION):
            sums = self._totals(self.learned, VALIDATION, [(at, head)]).sums[0]
            head = replace(head, decision=goal.predictions(*scorer_of(head).binned(sums)).decision)
        target, classes = sample.target, self.learned.census.classes[at]
        if len(seen := np.flatnonzero(classes)):
            target = Target(seen.astype(np.float64), len(classes), classes[seen])
        constant = goal.constant(target)
        rule = goal.predictions(target, np.tile(constant, (len(target.y), 1))).decision
        self._baselines.append(
            Head(goal.task, Blend(goal.link, constant), rule, None, head.metric, ())
        )
        winners = tuple(contest.candidates[name] for name in recipe.weights)
        return Study(goal, head, recipe, held_out, winners=winners)

    def _totals(self, table: Counted, part: int, heads: list[tuple[int, Head]]) -> Totals:
        order, edges = (self._test if part == TEST else self._validation).order, EVEN_BLOCKS
        edges = np.quantile(order, edges[1::2] if self._settings.time_column else edges)
        return with_shared(table.part(part)[0], heads, self.client).sum(_totals_of, edges)

    def _test_all(self) -> None:
        n_rows, n_targets = self.tested.n_rows(TEST), len(self.studies)
        logger.info("Testing on %s", counted(n_rows, "row"))
        heads = [*enumerate(study.head for study in self.studies), *enumerate(self._baselines)]
        totals = self._totals(self.tested, TEST, heads)
        self.multilabel = multilabel_scores_from(totals.labels)
        for at, (study, rows) in enumerate(
            zip(self.studies, self.plan.labeller.examples(self._test), strict=True)
        ):
            head, own, usual = study.head, totals.sums[at], totals.sums[n_targets + at]
            scorer, rival = scorer_of(head), scorer_of(self._baselines[at])
            study.head = replace(head, scores=scorer.scores(own))
            study.verdict = Verdict(
                rows,
                study.goal.predictions(rows.target, head.blend.scores(rows.values), head.decision),
                rival.score(usual, rival.metric),
                scorer.gain(own, rival, usual),
                coverage=head.bands and float(totals.covered[at] / own.weights.sum()),
                is_plain_out_of_fold=False,
                n_rows=n_rows,
            )

    def _count_shared_rows(self) -> None:
        new, own = hashes_of(self._test), hashes_of(self._training)
        counts = self.learned.n_copies(every := np.union1d(new, own))
        n_new, n_own = (counts[np.searchsorted(every, hashes)] for hashes in (new, own))
        note_shared_rows(float(np.mean(n_new > 0)), float(np.mean(1 - 1 / n_own)), self._findings)

    def account(self) -> list[Finding]:
        """Say what was done otherwise than for a table in memory."""
        learned, labeller = self.learned, self.plan.labeller
        n_training, n_validation = learned.n_rows(TRAIN), learned.n_rows(VALIDATION)
        split = "Rows with the same inputs stayed on one side."
        if labeller.group or labeller.time_column or labeller.common is None:
            split = ""
        message = (
            f"The table stayed in {counted(len(learned.shards), 'shard')}. The model learned from "
            f"{counted(n_training, 'row')}, was chosen on {n_validation:,} more, and was not "
            f"fitted again. {split} Only linear models and boosters learn from shards, with no "
            "constructed columns."
        )
        findings = [Finding("shards", "note", " ".join(message.split()))]
        samples = {
            "the checks and the monitor's bins": (
                len(self.plan.sample),
                learned.census.sizes.sum(),
            ),
            "the blend, the leaderboard and the intervals": (len(self._validation), n_validation),
            "the figures and test_predictions.csv": (len(self._test), self.tested.n_rows(TEST)),
        }
        if uses := [
            f"{size:,} for {use}" for use, (size, whole) in samples.items() if size < whole
        ]:
            message = f"Test scores are of all the test rows. Rows were sampled: {'; '.join(uses)}."
            findings.append(Finding("samples", "note", message))
        return findings


def _totals_of(shard: tuple[Rows, list[tuple[int, Head]]], block_edges: Vector) -> Totals:
    return totals_of(*shard, block_edges)


def _diagnose(study: Study, hints: dict[str, float]) -> None:
    assert study.verdict is not None
    logger.info("Diagnosing")
    study.slices = diagnosis.worst_slices(
        study.goal, study.held_out.values, study.recipe.out_of_fold
    )
    if study.head.blend.members and (work := min(_INSPECTION_SECONDS, seconds_left())) > 0:
        inspector = diagnosis.Inspector(study.goal, study.head.blend, study.verdict.rows, work)
        study.importances = inspector.importances(hints)
        study.dependences = inspector.dependences(study.importances)
