"""A labelled table that a trained or a planned model is to be scored on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tercet.core.arrays import Vector
from tercet.core.errors import DataError, listing
from tercet.model.task import Task
from tercet.tables.features import Target
from tercet.tables.frames import distinct_cells, values_of
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.reading import load_matching
from tercet.tables.schema import Column, Schema
from tercet.tables.splits import Splitter
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding
from tercet.workflow.row_roles import groups_of, usable_rows, weights_of


def read_labelled(
    source: Any,
    tasks: Sequence[Task],
    schema: Schema,
    spelling: Spelling,
    options: ReadOptions,
    weight: str | None,
    group: str | None,
    findings: list[Finding],
) -> list[Examples]:
    """Return the examples of each task. Rows with no known label are counted and left out."""
    wanted = [task.column for task in tasks]
    wanted += [Column(weight, "number")] if weight else []
    extra = [Column(group, "category")] if group else []
    table = load_matching(source, schema, spelling, options, [*wanted, *extra])
    frame, own = table.frame, [Finding("reading", "note", note) for note in table.notes]
    if missing := [column.name for column in wanted if column.name not in frame.columns]:
        raise DataError(f"{table.name} lacks {listing(missing)}, which scoring needs.")
    ys = [targets_of(frame[task.target], task) for task in tasks]
    weights = weights_of(frame[weight]) if weight else None
    reasons = {"no value for the target": np.asarray(np.isnan(ys).any(axis=0))}
    for task, y in zip(tasks, ys, strict=True):
        if task.labels and (is_new := y < 0).any():
            labels = listing(frame[task.target].filter(is_new).unique(maintain_order=True), 3)
            reasons[f"a class that the model does not know ({labels})"] = is_new
    reasons |= {} if weights is None else {"a weight of 0": weights == 0}
    rows = np.flatnonzero(usable_rows(reasons, own))
    if not len(rows):
        causes = " ".join(finding.message for finding in own if finding.level != "note")
        raise DataError(f"{table.name} has no rows to score. {causes}".strip())
    findings += [Finding(each.kind, each.level, f"{table.name}: {each.message}") for each in own]
    values = values_of(frame, schema)[rows]
    groups = groups_of(frame[group])[rows] if group in frame.columns else None
    targets = [
        Target(y, len(task.classes), weights)[rows] for task, y in zip(tasks, ys, strict=True)
    ]
    return [
        Examples(task, values, target, Splitter(target.y, 0, groups), rows + 1)
        for task, target in zip(tasks, targets, strict=True)
    ]


def targets_of(cells: pl.Series, task: Task) -> Vector:
    """Return numbers, or class positions with -1 for a class that is not known."""
    if task.kind == "regression":
        return cells.cast(pl.Float64).to_numpy()
    distinct, codes = distinct_cells(cells)
    positions = [task.position_of(label) for label in distinct[:-1]]
    return np.array([*(-1 if at is None else at for at in positions), np.nan])[codes]
