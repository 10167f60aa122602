"""The steps after the split: a contest for each target, one test of them all, and a diagnosis."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.deadline import deadline, seconds_left
from tercet.core.errors import counted
from tercet.model.blend import Blend
from tercet.model.model import Head
from tercet.tables.features import Target
from tercet.workflow import diagnosis
from tercet.workflow.choice import choose
from tercet.workflow.findings import Finding
from tercet.workflow.footprint import limits_for
from tercet.workflow.goal import bands_of
from tercet.workflow.sharded.contest import Contest, Entrants
from tercet.workflow.sharded.evaluation import EVEN_BLOCKS, Totals, scorer_of, totals_of
from tercet.workflow.sharded.parts import Parts
from tercet.workflow.sharded.preparation import Plan
from tercet.workflow.sharded.rows import TEST, VALIDATION, Rows
from tercet.workflow.sharded.source import with_shared
from tercet.workflow.sharded.sums import multilabel_scores_from
from tercet.workflow.study import Study, Verdict

logger = logging.getLogger(__name__)

_FITTING_SHARE = 0.85  # of the time that reading left
_INSPECTION_SECONDS = 2.0


class Studies:
    """After `run`, `each` has a study of each target, and `multilabel` their scores together."""

    def __init__(self, plan: Plan, parts: Parts, client: Any) -> None:
        self._parts, self._client, self._examples = parts, client, plan.labeller.examples
        self._goals, self._findings = plan.checked.goals, plan.checked.findings
        self._is_interrupted, self._hints = False, list[dict[str, float]]()
        self.each, self.multilabel = list[Study](), dict[str, float]()

    def run(self) -> None:
        with deadline(_FITTING_SHARE * seconds_left()):
            for at in range(len(self._goals)):
                share = seconds_left() / (len(self._goals) - at)
                with deadline(0 if self._is_interrupted else share):
                    self.each.append(self._study(at))
        self._test()
        for study, hints in zip(self.each, self._hints, strict=True):
            if not self._is_interrupted:
                _diagnose(study, hints)

    def _study(self, at: int) -> Study:
        goal, parts = self._goals[at], self._parts
        sample, judged, held_out = (
            self._examples(rows)[at] for rows in (parts.training, parts.judged, parts.validation)
        )
        limits = limits_for(goal.settings.max_latency, sample.values.schema, len(self._goals))
        entrants = Entrants(goal, at, parts.learned, sample, parts.training.order)
        (contest := Contest(entrants, judged, limits)).run()
        if contest.is_interrupted:
            self._is_interrupted = True
            message = "Interrupted while fitting. This is the best model so far."
            self._findings.append(Finding("interrupted", "warning", message))
        self._hints.append(contest.finished[-1].importances)
        recipe, attempts = choose(contest, goal, limits), contest.attempts
        members = [replace(attempts[n].members[0], weight=w) for n, w in recipe.weights.items()]
        blend = Blend(goal.link, recipe.bias, tuple(members))
        head = Head(goal.task, blend, recipe.decision, None, goal.metric.name, recipe.trials)
        if head.decision.threshold is not None and len(held_out) < parts.learned.n_rows(VALIDATION):
            sums = self._totals(VALIDATION, [(at, head)]).sums[0]
            head = replace(head, decision=goal.predictions(*scorer_of(head).binned(sums)).decision)
        answers = goal.predictions(held_out.target, blend.scores(held_out.values), head.decision)
        if goal.task.kind == "regression":
            head = replace(head, bands=bands_of(answers, goal.settings.coverage))
        winners = tuple(contest.candidates[name] for name in recipe.weights)
        return Study(goal, head, replace(recipe, out_of_fold=answers), held_out, winners=winners)

    def _baseline(self, at: int) -> Head:
        goal, classes = self._goals[at], self._parts.learned.census.classes[at]
        target = self._parts.training.target(at, goal.task)
        if len(seen := np.flatnonzero(classes)):
            target = Target(seen.astype(np.float64), len(classes), classes[seen])
        constant = goal.constant(target)
        rule = goal.predictions(target, np.tile(constant, (len(target.y), 1))).decision
        return Head(goal.task, Blend(goal.link, constant), rule, None, goal.metric.name, ())

    def _test(self) -> None:
        n_rows, baselines = (
            self._parts.tested.n_rows(TEST),
            list(map(self._baseline, range(len(self.each)))),
        )
        logger.info("Testing on %s", counted(n_rows, "row"))
        heads = [study.head for study in self.each]
        totals = self._totals(TEST, [*enumerate(heads), *enumerate(baselines)])
        self.multilabel, samples = (
            multilabel_scores_from(totals.labels),
            self._examples(self._parts.test),
        )
        for at, study in enumerate(self.each):
            head, own, usual = heads[at], totals.sums[at], totals.sums[len(heads) + at]
            scorer, rival, rows = scorer_of(head), scorer_of(baselines[at]), samples[at]
            study.head = replace(head, scores=scorer.scores(own))
            study.verdict = Verdict(
                rows,
                study.goal.predictions(rows.target, head.blend.scores(rows.values), head.decision),
                rival.score(usual, rival.metric),
                scorer.gain(own, rival, usual),
                coverage=float(totals.covered[at] / own.weights.sum()) if head.bands else None,
                is_plain_out_of_fold=False,
                n_rows=n_rows,
            )

    def _totals(self, part: int, heads: list[tuple[int, Head]]) -> Totals:
        """Sum over blocks that are whole groups, or else fewer stretches of time."""
        parts, is_timed = self._parts, self._goals[0].settings.time_column is not None
        table, rows = (parts.tested, parts.test) if part == TEST else (parts.learned, parts.judged)
        edges = np.quantile(rows.order, EVEN_BLOCKS[1::2] if is_timed else EVEN_BLOCKS)
        return with_shared(table.part(part)[0], heads, self._client).sum(_totals_of, edges)


def _totals_of(shard: tuple[Rows, list[tuple[int, Head]]], block_edges: Vector) -> Totals:
    return totals_of(*shard, block_edges)


def _diagnose(study: Study, hints: dict[str, float]) -> None:
    assert study.verdict is not None
    logger.info("Diagnosing")
    goal, blend = study.goal, study.head.blend
    study.slices = diagnosis.worst_slices(goal, study.held_out.values, study.recipe.out_of_fold)
    if blend.members and (work := min(_INSPECTION_SECONDS, seconds_left())) > 0:
        inspector = diagnosis.Inspector(goal, blend, study.verdict.rows, work)
        study.importances = inspector.importances(hints)
        study.dependences = inspector.dependences(study.importances)
