"""A whole run on a table in shards."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tercet.core.deadline import clock
from tercet.core.errors import ParameterError, counted
from tercet.core.model_file import Sealed
from tercet.core.pool import single_threaded_blas
from tercet.model.model import Model
from tercet.tables.options import ReadOptions
from tercet.workflow.findings import Finding
from tercet.workflow.journal import Journal
from tercet.workflow.recipe import model_of
from tercet.workflow.run import Run, note_slow_row
from tercet.workflow.settings import Settings
from tercet.workflow.sharded.parts import Parts, parts_of
from tercet.workflow.sharded.portfolio import FAMILIES
from tercet.workflow.sharded.preparation import Plan, plan_for
from tercet.workflow.sharded.rows import TEST, TRAIN, VALIDATION
from tercet.workflow.sharded.source import open_source
from tercet.workflow.sharded.study import Studies
from tercet.workflow.study import Study

logger = logging.getLogger(__name__)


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
    studies = Studies(plan, parts := parts_of(plan, test, options, client), client)
    with single_threaded_blas():
        studies.run()
    model, n_rows = _model(studies.each, plan, parts), parts.learned.n_rows(TRAIN)
    note_slow_row(model, settings, findings)
    findings += _account(plan, parts)
    distinct = list({finding.message: finding for finding in findings}.values())
    facts = distinct, n_rows, check_seconds, Journal(), studies.multilabel
    return Run(source.name, model, studies.each, *facts)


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


def _model(studies: list[Study], plan: Plan, parts: Parts) -> Model:
    """Make the model of the sample, and put in what was counted over all the rows."""
    model = model_of(studies, plan.labeller.examples(parts.training), plan.spelling)
    census, n_rows = parts.learned.census, int(parts.learned.census.sizes.sum())
    gaps, new = census.n_gaps / n_rows, plan.n_lone_levels / n_rows
    profile = replace(model.profile, n_rows=n_rows, gap_shares=gaps, new_shares=new)
    assert model.recipe is not None
    recipe = Sealed.of(replace(model.recipe.opened(), digest=census.digest % 2**64))
    return replace(model, profile=profile, recipe=recipe)


def _account(plan: Plan, parts: Parts) -> list[Finding]:
    """Say what was done otherwise than for a table in memory."""
    learned, n_validation = parts.learned, parts.learned.n_rows(VALIDATION)
    kin = "" if plan.labeller.common is None else " Rows with the same inputs stayed on one side."
    message = (
        f"The table stayed in {counted(len(learned.shards), 'shard')}. The model learned from "
        f"{counted(learned.n_rows(TRAIN), 'row')}, was chosen on {n_validation:,} more, and was "
        f"not fitted again.{kin} Only linear models and boosters learn from shards, with no "
        "constructed columns."
    )
    samples = [
        (plan.sample, learned.census.sizes.sum(), "rows for the checks and the monitor's bins"),
        (parts.validation, n_validation, "validation rows for the leaderboard and what follows it"),
        (parts.test, parts.tested.n_rows(TEST), "test rows for the figures and their file"),
    ]
    findings = [Finding("shards", "note", message)]
    if uses := [f"{len(rows):,} {use}" for rows, whole, use in samples if len(rows) < whole]:
        message = f"The test scores are of all test rows. Samples gave {'; '.join(uses)}."
        findings.append(Finding("samples", "note", message))
    return findings
