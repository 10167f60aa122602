"""What a stream's first rows settle: the task, and the columns to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tercet.core.errors import DataError, ParameterError, listing
from tercet.learners.online.committee import FAMILIES
from tercet.model.task import Task
from tercet.tables.frames import schema_of, text_columns
from tercet.tables.levels import without_levels
from tercet.tables.reading import Table
from tercet.tables.schema import Schema
from tercet.tables.words import find_column
from tercet.workflow.findings import Finding
from tercet.workflow.row_checks import useless_columns
from tercet.workflow.settings import TASKS, Settings, as_names, expect_choice
from tercet.workflow.targets import as_written, task_of

# In a stream that begins with one class, this stands for the next to come.
AWAITED = "\0"


@dataclass(frozen=True)
class Choices:
    """Each field is the option of that name in docs/online.md."""

    task: str | None = None
    positive: object = None
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    models: str | Sequence[str] = ()
    adapt: bool | None = None

    def __post_init__(self) -> None:
        models = tuple(name.strip() for each in as_names(self.models) for name in each.split(","))
        object.__setattr__(self, "models", models)
        object.__setattr__(self, "ignore", as_names(self.ignore))
        object.__setattr__(self, "keep", as_names(self.keep))
        for name in models:
            expect_choice("--models", name, FAMILIES)
        if self.task is not None:
            expect_choice("--task", self.task, TASKS)


def task_in(table: Table, target: str, choices: Choices, findings: list[Finding]) -> Task:
    cells = table.frame[target]
    distinct = cells.drop_nulls().unique()
    if len(distinct) > 1 or cells.dtype.is_temporal():
        found, settings = (
            list[Finding](),
            Settings(choices.task, choices.positive, keep=choices.keep),
        )
        task, y = task_of(cells, settings, found)
        findings += [finding for finding in found if finding.kind != "rare classes"]
        return as_written(task, y, table.original[target])
    is_fraction = cells.dtype.is_float() and bool((distinct % 1 != 0).any())
    if choices.task == "regression" or (choices.task is None and is_fraction):
        return Task(target, "regression", np.zeros(0))
    if distinct.is_empty():
        raise DataError(f"The target {target!r} has no value in the first {len(cells):,} rows.")
    return Task(target, "binary", np.array([distinct[0], AWAITED], object))


def schema_in(
    frame: pl.DataFrame,
    target: str,
    choices: Choices,
    types: Mapping[str, str],
    findings: list[Finding],
) -> Schema:
    """Leave out identifiers. A column that is constant so far stays, as it may yet vary."""
    ignored, kept = (
        {find_column(n, frame.columns) for n in names} for names in (choices.ignore, choices.keep)
    )
    if target in ignored:
        raise ParameterError(f"{target!r} is a target, so it can have no other role.")
    names = [name for name in frame.columns if name not in {target, *ignored}]
    told = {find_column(name, frame.columns): kind for name, kind in types.items()}
    text = text_columns(frame[:, [name for name in names if name not in told]])
    text += [name for name in names if told.get(name) == "text"]
    found: list[Finding] = []
    if checked := [name for name in names if name not in {*text, *kept}]:
        useless_columns(frame[:, checked], found)
    for finding in (finding for finding in found if finding.kind == "identifier"):
        names = [name for name in names if name not in finding.columns]
        findings.append(finding)
    if not names:
        raise DataError(
            f"No column is left to learn from. {' '.join(f.message for f in found)}".strip()
        )
    if text:
        message = f"Read as free text: {listing(text, 12)}. --type COLUMN=category overrides."
        findings.append(Finding("text", "note", message))
    return without_levels(schema_of(frame[:, names], text=text))
