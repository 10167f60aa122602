"""From a source to labelled shards: each column's role, the checks, and the split."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.errors import DataError, ParameterError, counted, listing
from tercet.core.sharded import Sharded
from tercet.model.task import Task
from tercet.tables.frames import text_columns
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.schema import Column, Schema
from tercet.tables.splits import Split
from tercet.tables.words import find_column
from tercet.workflow.findings import Finding
from tercet.workflow.preparation import LEAST_ROWS, Prepared, inputs_of, with_real_names
from tercet.workflow.row_roles import times_of
from tercet.workflow.run import Checked, check_examples
from tercet.workflow.settings import Settings
from tercet.workflow.sharded.form import Form, form_of
from tercet.workflow.sharded.group_check import ask_about_groups
from tercet.workflow.sharded.rows import TEST, Labeller, Rows
from tercet.workflow.sharded.sampling import rows_for_all_classes, sample_share, stacked
from tercet.workflow.sharded.source import Shard, Source
from tercet.workflow.sharded.splitting import common_inputs, given_parts, with_cuts
from tercet.workflow.sharded.summary import MOST_LEVELS, Summary, summarize
from tercet.workflow.targets import as_written, task_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Plan:
    """`sample` is of all the parts. `n_lone_levels` counts each column's levels of one row."""

    shards: Sharded[Shard]
    labeller: Labeller
    spelling: Spelling
    sample: Rows
    checked: Checked
    class_counts: Sequence[Array]  # of each target
    n_lone_levels: Vector


@dataclass(frozen=True, eq=False)
class _Survey:
    """The typed table. `frame` is a sample of a `share` of its rows, which have these `numbers`."""

    numbered: Sharded[tuple[Any, int]]
    form: Form
    summary: Summary
    n_rows: int
    share: float
    frame: pl.DataFrame
    numbers: Indices

    def shards(self, names: Collection[str | None]) -> Sharded[Shard]:
        return self.numbered.view(_typed, self.form.only(names))


def plan_for(
    source: Source, targets: Sequence[str], settings: Settings, options: ReadOptions, has_test: bool
) -> Plan:
    if not targets:
        raise ParameterError("Name the column to predict, with --target.")
    logger.info("Reading %s", counted(len(source.shards), "shard"))
    if settings.task == "regression":
        options = replace(options, types={**dict.fromkeys(targets, "number"), **options.types})
    form, sizes, notes = form_of(source, options)
    targets = [find_column(name, form.dtypes) for name in targets]
    settings = with_real_names(settings, targets, list(form.dtypes))
    survey = _survey(source, form, sizes, targets, settings)
    notes = [*source.notes, *notes, *survey.summary.notes.texts()]
    findings = [Finding("reading", "note", note) for note in dict.fromkeys(notes)]
    logger.info("Checking")
    summary, seed = survey.summary, settings.seed
    tasks, counts = zip(
        *(_task(n, targets, summary, settings, findings) for n in targets), strict=True
    )
    names = _inputs(survey, targets, settings, options.types, findings)
    labeller = Labeller(
        Schema(tuple(_column(name, form, summary, findings) for name in names)),
        tasks,
        *_roles(settings),
        mean_weight=summary.weight / summary.n_weighted if summary.n_weighted else 1.0,
        seed=seed,
        cuts=(np.inf, np.inf),
        knows_labels=True,
    )
    labeller, shards = (
        _with_split(labeller, survey, has_test),
        survey.shards({*names, *targets, *_roles(settings)}),
    )
    sample = labeller.rows(survey.frame, survey.numbers)
    rows = rows_for_all_classes(shards.view(labeller), sample, survey.share, seed, counts)
    split = Split(np.flatnonzero(rows.parts != TEST), np.flatnonzero(rows.parts == TEST))
    checked = check_examples(Prepared(labeller.examples(rows), split, None), settings, findings)
    if survey.share < 1 and settings.group is None and settings.split_column is None:
        ask_about_groups(survey.shards(form.dtypes), survey.frame, labeller, checked, survey.share)
    labeller = replace(labeller, kept=list(map(names.index, checked.prepared.examples[0].names)))
    sample = labeller.rows(survey.frame, survey.numbers)
    levels = map(summary.levels_of, sample.values.schema.names)
    n_lone = np.array([0.0 if own is None else (own["count"] == 1).sum() for own in levels])
    return Plan(shards, labeller, form.spelling, sample, checked, counts, n_lone)


def _roles(settings: Settings) -> tuple[str | None, str | None, str | None, str | None]:
    return settings.weight, settings.group, settings.time_column, settings.split_column


def _survey(
    source: Source, form: Form, sizes: list[int], targets: Sequence[str], settings: Settings
) -> _Survey:
    form = form.only({*form.dtypes} - ({*settings.ignore} - {*_roles(settings)}))
    numbered = source.with_each(np.cumsum([0, *sizes[:-1]]).tolist())
    numbered = numbered.select(np.flatnonzero(sizes).tolist())
    share, shards = sample_share(sum(sizes), len(form.dtypes)), numbered.view(_typed, form)
    summary = shards.sum(summarize, targets, settings.weight, share, settings.seed)
    sample = stacked(summary.sample)
    return _Survey(numbered, form, summary._replace(sample=[]), sum(sizes), share, *sample)


def _typed(numbered: tuple[Any, int], form: Form) -> Shard:
    return Shard(form.read(numbered[0]), numbered[1])


def _task(
    name: str, targets: Sequence[str], summary: Summary, settings: Settings, findings: list[Finding]
) -> tuple[Task, Array]:
    """Return a target's task, and the number of rows of each class."""
    levels = summary.levels_of(name)
    repeats = levels["count"].to_numpy()
    task, y = task_of(levels["level"].alias(name), settings, findings, repeats)
    if not task.labels:
        return task, np.zeros(0)
    if len(targets) > 1 and settings.positive is None:
        task = replace(task, positive=1)
    is_known = ~np.isnan(y)
    counts = np.bincount(y[is_known].astype(np.int64), repeats[is_known])
    if "written" in levels.columns and not levels["written"].has_nulls():
        task = as_written(task, y, levels["written"])
    return task, counts


def _inputs(
    survey: _Survey,
    targets: Sequence[str],
    settings: Settings,
    types: Mapping[str, str],
    findings: list[Finding],
) -> list[str]:
    """Choose the columns as for a table in memory, but not by what only seems so in a sample."""
    sample, summary, n_rows = survey.frame, survey.summary, survey.n_rows
    free = [name for name in sample.columns if name not in (*targets, *_roles(settings))]
    told = {find_column(name, [*sample.columns, *settings.ignore]) for name in types}
    texts = text_columns(sample[:, [name for name in free if name not in told]])
    if texts:
        message = (
            f"Left out as free text, which is not learned from on shards: {listing(texts, 12)}. "
            "--type COLUMN=category keeps one."
        )
        findings.append(Finding("text", "warning", message, tuple(texts)))
    varied, counters = [], []
    for name in free if len(sample) < n_rows else ():
        least, most = summary.extremes.frame[name]
        n_distinct, n_gaps = sample[name].n_unique(), summary.n_gaps[summary.columns.index(name)]
        if n_distinct == 1 and (least != most or 0 < n_gaps < n_rows):
            varied.append(name)
        is_unique = n_distinct == len(sample) and name not in settings.keep
        if is_unique and sample[name].dtype.is_integer() and 0.9 < (most - least) / n_rows < 1.1:
            counters.append(name)
    if counters:
        message = f"Left out for only counting the rows: {listing(counters, 12)}."
        findings.append(Finding("row count", "warning", message, tuple(counters)))
    ignore, keep = [*settings.ignore, *texts, *counters], [*settings.keep, *varied]
    own, kinds = (
        replace(settings, ignore=ignore, keep=keep),
        dict.fromkeys(told & {*free}, "category"),
    )
    return inputs_of(sample, targets, own, kinds, findings)[0].columns


def _column(name: str, form: Form, summary: Summary, findings: list[Finding]) -> Column:
    if (levels := summary.levels_of(name)) is None:
        return Column(name, form.kind(name))
    if len(levels) == MOST_LEVELS:
        message = f"{name!r} keeps its {MOST_LEVELS:,} commonest levels. The others count as one."
        findings.append(Finding("levels", "note", message, (name,)))
    return Column(name, "category", tuple(sorted(levels["level"])))


def _with_split(labeller: Labeller, survey: _Survey, has_test: bool) -> Labeller:
    frame, numbers, summary, n_rows = survey.frame, survey.numbers, survey.summary, survey.n_rows
    given = {"test"} if has_test else set()
    if (name := labeller.split_column) is not None:
        n_gaps = int(summary.n_gaps[summary.columns.index(name)])
        given |= given_parts(name, summary.levels_of(name), n_gaps, has_test)
    if labeller.time_column is not None:
        times_of(frame, labeller.time_column)  # which refuses a column that cannot be times
    sample = labeller.rows(frame, numbers)
    if len(sample) < LEAST_ROWS:
        among = f" among {len(frame):,} drawn at random" if len(frame) < n_rows else ""
        raise DataError(
            f"There are {len(sample)} usable rows{among}, and Tercet needs {LEAST_ROWS} or more."
        )
    n_usable = n_rows * len(sample) // len(frame)
    if labeller.group is None and labeller.time_column is None:
        labeller = replace(labeller, common=common_inputs(sample, n_usable))
        sample = labeller.rows(frame, numbers)
    return with_cuts(labeller, sample, given, n_usable)
