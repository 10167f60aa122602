"""A challenger from a model's recipe, fitted on its history and on new rows."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices
from tercet.core.deadline import deadline, seconds_left
from tercet.core.errors import DataError, counted, listing
from tercet.model.model import Model
from tercet.model.task import Task
from tercet.tables.frames import schema_of, values_of
from tercet.tables.splits import Split, Splitter
from tercet.workflow.budget import work_for
from tercet.workflow.challenge import LEAST_NEW_ROWS, Challenge, compare, recent_split
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding
from tercet.workflow.footprint import limits_for
from tercet.workflow.goal import goal_of
from tercet.workflow.journal import Journal
from tercet.workflow.labelled import targets_of
from tercet.workflow.recipe import TableRecipe, model_of
from tercet.workflow.repeats import example_hashes, repeated_rows
from tercet.workflow.row_checks import cell_codes, duplicate_groups
from tercet.workflow.row_roles import (
    Usable,
    groups_of,
    joined_groups,
)
from tercet.workflow.scoring import blocks_of
from tercet.workflow.study import Job, study

# Fewer rows of an unknown label are more likely slips than a class.
_LEAST_CLASS_ROWS = 10


def refitted(
    model: Model, recipe: TableRecipe, frame: pl.DataFrame, n_old: int, findings: list[Finding]
) -> Challenge:
    """`frame` has typed rows, with the targets and roles: `n_old` of history, then the new ones."""
    tasks = [
        _with_new_classes(head.task, frame[head.task.target], findings) for head in model.heads
    ]
    every, copies = _examples(model, tasks, frame, recipe, findings)
    old_values = values_of(frame, model.schema)[every[0].numbers - 1]
    ys, n_old = [each.target.y for each in every], int(np.sum(every[0].numbers <= n_old))
    hashes = example_hashes(every[0].values, ys)
    is_repeat = repeated_rows(hashes[:n_old], hashes[n_old:])
    if n_repeats := int(is_repeat.sum()):
        message = f"Used once: {counted(n_repeats, 'new row')} that the history has too."
        findings.append(Finding("repeats", "note", message))
        kept = np.append(np.arange(n_old), n_old + np.flatnonzero(~is_repeat))
        every, old_values, ys = [e[kept] for e in every], old_values[kept], [y[kept] for y in ys]
        copies = None if copies is None else copies[kept]
    n_seen = _n_seen(model, recipe, example_hashes(old_values, ys), n_old, findings)
    learned, held = _split(every[0].splitter, copies, n_seen, findings)
    work = work_for(len(learned), len(every)) / len(every)
    limits = limits_for(recipe.settings.max_latency, every[0].values.schema, len(every))
    studies, comparisons = [], []
    for at, (head, examples) in enumerate(zip(model.heads, every, strict=True)):
        goal, tested = goal_of(examples, recipe.settings), examples[held]
        job = Job(
            goal, examples[learned], tested, examples, None, work, limits, Journal(), findings
        )
        job.diagnoses = False
        job.candidates = tuple(
            candidate
            for candidate in recipe.winners[at]
            if candidate.target_scale != "log" or examples.target.y.min() > 0
        )
        with deadline(seconds_left() / (len(every) - at)):
            studies.append(found := study(job))
        if job.is_interrupted:
            raise KeyboardInterrupt
        assert found.verdict is not None
        found.winners = job.candidates or found.winners  # one that lost now may win the next time
        expected, blocks = (
            head.blend.expected(old_values[held]),
            blocks_of(len(held), tested.splitter),
        )
        comparisons.append(compare(head, expected, found.verdict.predictions, blocks))
    importances = [head.reference.importances if head.reference else () for head in model.heads]
    return Challenge(model_of(studies, every, model.spelling, importances), comparisons)


def _with_new_classes(task: Task, cells: pl.Series, findings: list[Finding]) -> Task:
    """Add the new classes after the known ones, which keep their positions."""
    if not task.labels:
        return task
    counts = (
        cells.drop_nulls().alias("label").value_counts().sort("count", "label", descending=True)
    )
    for label, count in counts.iter_rows():
        value = _as_class(label, task) if count >= _LEAST_CLASS_ROWS else None
        if value is not None and task.position_of(label) is None:
            written = (*task.written, label) if task.written else ()
            task = Task(task.target, "multiclass", np.append(task.classes, value), written=written)
            message = f"{task.target!r} has a new class, {label!r}, in {counted(count, 'row')}."
            findings.append(Finding("new class", "warning", message, (task.target,)))
    return task


def _as_class(label: str, task: Task) -> Array | None:
    """Return a label in the type of the task's classes, if it can be one."""
    with contextlib.suppress(ValueError):
        if task.classes.dtype != np.bool_:
            return np.array([label]).astype(task.classes.dtype)
    return None


def _examples(
    model: Model,
    tasks: Sequence[Task],
    frame: pl.DataFrame,
    recipe: TableRecipe,
    findings: list[Finding],
) -> tuple[list[Examples], Indices | None]:
    """Return each task's examples under a new schema, and the groups of rows with equal inputs."""
    roles, ys = model.roles, [targets_of(frame[task.target], task) for task in tasks]
    reasons = {}
    for task, y in zip(tasks, ys, strict=True):
        if task.labels and (is_rare := y < 0).any():
            labels = listing(frame[task.target].filter(is_rare).unique(maintain_order=True), 3)
            reasons[f"a label too rare to be a new class ({labels})"] = is_rare
    usable = Usable.of(frame, ys, roles, findings, reasons)
    if not len(rows := usable.rows):
        raise DataError("No row has a label to learn from.")
    inputs = frame[rows, model.schema.names]
    text = [column.name for column in model.schema.columns if column.kind == "text"]
    embedder = next((column.embedder for column in model.schema.columns if column.embedder), None)
    values, unlabelled = values_of(inputs, schema_of(inputs, text=text, embedder=embedder)), None
    if any(candidate.teacher is not None for candidate in recipe.winners[0]):
        spare = np.random.default_rng(0).permutation(usable.unlabelled)
        unlabelled = values_of(frame[spare, inputs.columns], values.schema) if len(spare) else None
    groups = copies = duplicate_groups(cell_codes(inputs), [], inputs.columns == text)
    if roles.group:
        groups = joined_groups(groups_of(frame[roles.group][rows]), copies)
    every = (
        usable.examples(task, y, values, groups, recipe.settings.seed)
        for task, y in zip(tasks, ys, strict=True)
    )
    return [replace(each, unlabelled=unlabelled) for each in every], copies


def _n_seen(
    model: Model, recipe: TableRecipe, hashes: Array, n_old: int, findings: list[Finding]
) -> int:
    """Count the first rows that the model may know: its history, and more of a growing file."""
    n_learned = model.profile.n_rows
    if int(hashes[:n_learned].sum()) == recipe.digest:
        return max(n_old, n_learned)
    message = (
        f"The history's {counted(n_old, 'row')} are not just the {n_learned:,} that the model "
        "learned from. The challenger knows only the rows that are given here."
    )
    findings.append(Finding("history", "warning", message))
    return n_old


def _split(
    splitter: Splitter, copies: Indices | None, n_seen: int, findings: list[Finding]
) -> Split:
    """Hold out recent rows whose groups are new to both models, and learn from those before."""

    def strangers(groups: Indices | None) -> Indices:
        new = np.arange(n_seen, len(splitter.strata))
        return new if groups is None else new[~np.isin(groups[new], groups[:n_seen])]

    fresh = strangers(splitter.groups)
    if len(fresh) < LEAST_NEW_ROWS <= len(strangers(copies)):
        message = "Too few rows are of new groups, so the comparison is on groups that both know."
        findings.append(Finding("known groups", "warning", message))
        fresh, splitter = strangers(copies), replace(splitter, groups=copies)
    train, held = (fresh[rows] for rows in recent_split(splitter[fresh]))
    everything = np.arange(len(splitter.strata))
    given = splitter.times
    times: Array = given if given is not None and np.ptp(given[fresh]) > 0 else everything
    # New rows of known groups are learned as well, up to the time of the last other row that is.
    is_learned = (everything < n_seen) | (times <= times[train].max())
    is_learned[fresh] = False
    is_learned[train] = True
    return Split(np.flatnonzero(is_learned), held)
