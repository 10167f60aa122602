"""A whole run on a table: its checks, and a study of each target."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tercet.core.deadline import clock, deadline, seconds_left
from tercet.core.errors import ParameterError
from tercet.core.pool import single_threaded_blas
from tercet.model.model import Model
from tercet.tables.options import ReadOptions
from tercet.tables.reading import Table
from tercet.tables.words import find_column
from tercet.workflow.budget import work_for
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding
from tercet.workflow.footprint import answer_seconds, limits_for
from tercet.workflow.goal import Goal, goal_of
from tercet.workflow.journal import Journal
from tercet.workflow.labelled import read_labelled
from tercet.workflow.leak_checks import restating_columns, suspicious_columns
from tercet.workflow.preparation import Prepared, given_folds, inputs_of, prepare, with_real_names
from tercet.workflow.recipe import model_of
from tercet.workflow.repeats import example_hashes
from tercet.workflow.row_checks import cell_codes, duplicate_groups
from tercet.workflow.scoring import multilabel_scores
from tercet.workflow.settings import Settings
from tercet.workflow.split_checks import grouped_rows, ordered_rows
from tercet.workflow.study import Job, Study, prober_for, readable_study, study

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    model: Model
    studies: list[Study]
    findings: list[Finding]
    n_rows: int  # that the final model learned from
    check_seconds: float  # with the diagnosis
    journal: Journal
    multilabel: dict[str, float]  # the test's scores of several binary targets together


@dataclass(frozen=True, eq=False)
class Checked:
    prepared: Prepared
    goals: list[Goal]
    findings: list[Finding]
    work: float


def check_inputs(table: Table, settings: Settings, options: ReadOptions) -> list[Finding]:
    """Run the checks that need no target."""
    findings = [Finding("reading", "note", note) for note in table.notes]
    settings = with_real_names(settings, (), table.frame.columns)
    inputs, text = inputs_of(table.frame, (), settings, options.types, findings)
    duplicate_groups(cell_codes(inputs), findings, inputs.columns == text)
    return findings


def check_table(
    table: Table,
    targets: Sequence[str],
    settings: Settings,
    options: ReadOptions,
    sets_test_aside: bool = True,
) -> Checked:
    """Prepare the examples, leave out what gives the target away, and find what to ask the user."""
    targets = [find_column(name, table.frame.columns) for name in targets]
    if not targets:
        raise ParameterError("Name the column to predict, with --target.")
    settings = with_real_names(settings, targets, table.frame.columns)
    findings = [Finding("reading", "note", note) for note in table.notes]
    logger.info("Checking")
    prepared = prepare(table, targets, settings, options.types, sets_test_aside, findings)
    return check_examples(prepared, settings, findings)


def check_examples(prepared: Prepared, settings: Settings, findings: list[Finding]) -> Checked:
    goals = [goal_of(examples, settings) for examples in prepared.examples]
    train = prepared.split.train
    work = work_for(len(train), len(goals))
    with single_threaded_blas():
        leaks = [
            name
            for examples in prepared.examples
            for name in restating_columns(examples[train], settings.keep, findings)
        ]
        prepared = replace(prepared, examples=[each.without(leaks) for each in prepared.examples])
        first = prepared.examples[0][train]
        prober = prober_for(goals[0], first, work)
        suspicious_columns(first, prober, findings)
        if settings.group is None and settings.split_column is None:
            grouped_rows(first, prober, findings)
        if settings.time_column is None and settings.split_column is None:
            ordered_rows(first, prober, findings)
    return Checked(prepared, goals, findings, work)


def run(
    table: Table,
    targets: Sequence[str],
    settings: Settings,
    options: ReadOptions,
    test: Any = None,
    journal_folder: Path | None = None,
) -> Run:
    """Train on a table. `test` is another table to test on."""
    started = clock.now()
    checked = check_table(table, targets, settings, options, sets_test_aside=test is None)
    check_seconds, findings = clock.now() - started, checked.findings
    every, (train, held), parts = (
        checked.prepared.examples,
        checked.prepared.split,
        checked.prepared.parts,
    )
    settings, values = checked.goals[0].settings, every[0].values
    tested: Sequence[Examples | None] = [each[held] if len(held) else None for each in every]
    if test is not None:
        tasks, roles = [goal.task for goal in checked.goals], (settings.weight, settings.group)
        own_options = ReadOptions(day_first=options.day_first)
        tested = read_labelled(
            test, tasks, values.schema, table.spelling, own_options, *roles, findings
        )
        _count_shared_rows(every[0], tested[0], findings)
    for goal in checked.goals:
        logger.info("Task: %r is %s", goal.task.target, goal.task, extra={"stays": True})
    limits = limits_for(settings.max_latency, values.schema, len(every))
    journal = Journal(journal_folder, _fingerprint(every, settings, len(held)))
    folds = given_folds([parts[row] for row in train]) if parts else None
    studies, is_interrupted = [], False
    for at, (goal, examples) in enumerate(zip(checked.goals, every, strict=True)):
        learned = examples[train] if len(held) else examples
        work, own = checked.work / len(every), journal.within(goal.task.target)
        job = Job(goal, learned, tested[at], examples, folds, work, limits, own, findings)
        with deadline(0 if is_interrupted else seconds_left() / (len(every) - at)):
            studies.append(readable_study(job) if settings.interpretable else study(job))
        is_interrupted |= job.is_interrupted
        check_seconds += job.diagnosis_seconds
    model = model_of(studies, every, table.spelling)
    if any(head.blend.holds_training_rows for head in model.heads):
        message = (
            "The model file holds training rows, for its support vectors or neighbours. To keep "
            "them out, pass --models boosting,forest,linear,neural."
        )
        findings.append(Finding("holds rows", "warning", message))
    note_slow_row(model, settings, findings)
    distinct = list({finding.message: finding for finding in findings}.values())
    together = multilabel_scores([each.verdict.predictions for each in studies if each.verdict])
    return Run(
        table.name, model, studies, distinct, len(every[0]), check_seconds, journal, together
    )


def note_slow_row(model: Model, settings: Settings, findings: list[Finding]) -> None:
    members = [member for head in model.heads for member in head.blend.members]
    if (milliseconds := 1000 * answer_seconds(members, model.schema)) > settings.max_latency:
        message = (
            f"One row may take about {milliseconds:.2g} ms. With these columns and targets, no "
            f"useful model keeps within {settings.max_latency:g} ms."
        )
        findings.append(Finding("slow row", "warning", message))


def _fingerprint(every: list[Examples], settings: Settings, n_tested: int) -> str:
    values, splitter = every[0].values, every[0].splitter
    digest = hashlib.sha256(repr((settings, values.schema, n_tested)).encode())
    targets = [part for each in every for part in (each.target.y, each.target.weights)]
    tables = [table for table in (values, every[0].unlabelled) if table is not None]
    cells = [part for table in tables for part in (table.matrix.T, *table.documents)]
    for array in (*cells, splitter.groups, splitter.times, *targets):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _count_shared_rows(learned: Examples, tested: Examples | None, findings: list[Finding]) -> None:
    assert tested is not None
    own, new = (example_hashes(each.values, [each.target.y]) for each in (learned, tested))
    note_shared_rows(float(np.isin(new, own).mean()), 1 - len(np.unique(own)) / len(own), findings)


def note_shared_rows(share: float, usual: float, findings: list[Finding]) -> None:
    """Say if far more test rows repeat a training row, target and all, than training rows do."""
    if share > 0.01 + 2 * usual:
        message = f"{share:.0%} of the test rows are also training rows, so the score is too good."
        findings.append(Finding("shared rows", "warning", message))
