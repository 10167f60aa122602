"""A stream's labels as class positions, with new classes added as they come."""

from dataclasses import replace

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, listing
from tercet.model.task import Task
from tercet.tables.frames import distinct_cells
from tercet.tables.schema import level_name
from tercet.workflow.online.opening import AWAITED
from tercet.workflow.targets import MOST_CLASSES


def positions_of(cells: pl.Series, task: Task) -> tuple[Vector, Task, list[int]]:
    """Return each label's position, the task with all of them, and each added class's first row."""
    distinct, codes = distinct_cells(cells)
    first_rows = []
    if new := [at for at, label in enumerate(distinct[:-1]) if task.position_of(label) is None]:
        rows = np.unique(codes, return_index=True)[1]
        for row, at in sorted((int(rows[at]), at) for at in new):
            if task.position_of(distinct[at]) is None:
                first_rows += [row] * (task.labels[-1] != AWAITED)
                task = _with_class(task, str(level_name(distinct[at])))
    positions = [task.position_of(label) for label in distinct[:-1]]
    return np.array(positions, np.float64)[codes], task, first_rows


def _with_class(task: Task, label: str) -> Task:
    if len(task.classes) >= MOST_CLASSES:
        raise DataError(
            f"The target {task.target!r} has more than {MOST_CLASSES:,} classes, such as "
            f"{listing(task.labels[-3:])}. If it is an amount, start again with --task regression."
        )
    labels = [name for name in (*task.labels, label) if name != AWAITED]
    classes = _typed(labels, task.classes[0])
    grown = Task(task.target, "binary" if len(labels) == 2 else "multiclass", classes)
    return grown if grown.labels == labels else replace(grown, written=tuple(labels))


def _typed(labels: list[str], example: object) -> Array:
    """Keep the classes in the type of the first, for as long as all can have it."""
    if isinstance(example, bool | np.bool_):
        if sorted(label.lower() for label in labels) == ["false", "true"]:
            return np.array([label.lower() == "true" for label in labels])
    elif not isinstance(example, str):
        for dtype in (pl.Int64, pl.Float64)[isinstance(example, float) :]:
            numbers = pl.Series(labels).cast(dtype, strict=False)
            if numbers.drop_nulls().n_unique() == len(labels):
                return np.array(numbers)
    return np.array(labels, object)
