"""From a target column to a task."""

from dataclasses import replace

import numpy as np
import polars as pl

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError, counted, listing, suggestion
from tercet.model.task import Task, TaskKind, label_key
from tercet.tables.frames import distinct_cells
from tercet.tables.words import tidy
from tercet.workflow.findings import Finding, option
from tercet.workflow.settings import Settings

MOST_CLASSES = 1000
_MOST_INTEGER_CLASSES = 30
_RARE_CLASS_ROWS = 10
_GAP_LABELS = {"?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}


def task_of(
    column: pl.Series, settings: Settings, findings: list[Finding], repeats: Array | None = None
) -> tuple[Task, Vector]:
    """Return the task, and each row's number or class position, which is NaN if it has none.

    With `repeats`, each cell stands for that many rows.
    """
    name = column.name
    if column.dtype.is_temporal() and settings.task in (None, "regression"):
        raise DataError(f"The target {name!r} holds dates. Make it a number, such as days to go.")
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif column.dtype == pl.String and name not in settings.keep:
        words = set(column.drop_nulls().unique())
        # Beside codes such as EU and AS, NA is one more.
        is_code = all(word.isupper() and len(word) <= 4 for word in words) and len(words) > 3
        if (gaps := sorted(words & _GAP_LABELS)) and len(words) - len(gaps) > 1 and not is_code:
            message = (
                f"Read {listing(gaps)} in the target as no value. "
                f"{option('--keep', name)} makes it a class."
            )
            findings.append(Finding("missing labels", "warning", message, (name,)))
            column = column.replace(gaps, None)
    cells, codes = distinct_cells(column)
    labels, is_numeric = cells[:-1], column.dtype.is_numeric()
    if column.dtype == pl.String and name not in settings.keep:
        labels, codes = _merge_spellings(name, labels, codes, _counts(codes, repeats), findings)
    counts = _counts(codes, repeats)
    if len(labels) < 2:
        held = f"only one value, {labels[0]!r}" if labels else "no values"
        raise DataError(f"The target {name!r} has {held}, so there is nothing to learn.")
    kind = settings.task or _kind_of(np.array(labels, float) if is_numeric else None, counts)
    if kind == "regression":
        return Task(name, "regression", np.zeros(0)), _numbers(column, settings)
    if is_numeric and len(labels) > 2 and settings.task is None:
        message = (
            f"The target's {len(labels)} whole numbers are taken as classes. If they are amounts, "
            "pass --task regression."
        )
        findings.append(Finding("task", "note", message, (name,)))
    _expect_classes(name, kind, labels, counts, settings.task is not None)
    classes = np.array(labels, None if is_numeric or column.dtype == pl.Boolean else object)
    task = Task(name, "binary" if len(labels) == 2 else "multiclass", classes)
    if rare := [task.labels[at] for at in np.flatnonzero(counts < _RARE_CLASS_ROWS)]:
        message = (
            f"{counted(len(rare), 'class has', 'classes have')} under {_RARE_CLASS_ROWS} rows, "
            f"too few to learn or to score well: {listing(rare)}."
        )
        findings.append(Finding("rare classes", "warning", message, (name,)))
    positive = _positive(task, counts, settings.positive)
    return Task(name, task.kind, classes, positive), np.where(codes >= 0, codes, np.nan)


def _counts(codes: Array, repeats: Array | None) -> Array:
    return np.bincount(codes + 1, repeats)[1:].astype(np.int64)


def as_written(task: Task, y: Vector, cells: pl.Series) -> Task:
    """Note how a text file spelt the classes that were read as numbers or booleans."""
    if cells.dtype != pl.String or task.classes.dtype == object:
        return task
    first_rows = np.unique(y, return_index=True)[1][: len(task.classes)]
    written = tidy(cells.gather(first_rows)).to_list()
    return task if written == task.labels else replace(task, written=tuple(written))


def _kind_of(numbers: Vector | None, counts: Array) -> TaskKind:
    """Take a few whole numbers as classes, unless their counts rise and fall like a scale's."""
    if numbers is None or len(counts) == 2:
        return "multiclass"
    are_few = len(counts) <= min(_MOST_INTEGER_CLASSES, counts.sum() / 5)
    if not are_few or np.any(numbers != numbers.round()):
        return "regression"
    steps, peak = np.diff(np.sqrt(counts)), counts.argmax()  # a count's root varies by about 1/2
    has_one_peak = np.all(steps[:peak] > -1.5) and np.all(steps[peak:] < 1.5)
    is_scale = len(counts) > 5 and has_one_peak and counts.max() > 10 * counts.min()
    return "regression" if is_scale else "multiclass"


def _numbers(column: pl.Series, settings: Settings) -> Vector:
    if settings.positive is not None:
        raise ParameterError(f"--positive names a class, but {column.name!r} is a number.")
    numbers = column.cast(pl.Float64, strict=False)
    if len(strays := column.filter(column.is_not_null() & numbers.is_finite().ne_missing(True))):
        raise DataError(
            f"The target {column.name!r} must hold finite numbers for regression, but has "
            f"{listing(strays.unique(maintain_order=True).head(100), 3)}."
        )
    return numbers.to_numpy().copy()


def _merge_spellings(
    name: str, labels: list[str], codes: Array, counts: Array, findings: list[Finding]
) -> tuple[list[str], Array]:
    commonest: dict[str, str] = {}
    for at in np.argsort(-counts, kind="stable"):
        commonest.setdefault(label_key(labels[at]), labels[at])
    position = {label: at for at, label in enumerate(sorted(commonest.values()))}
    if others := [at for at, label in enumerate(labels) if label not in position]:
        example = labels[others[0]]
        message = (
            f"Labels that differ only in case or spaces were merged in "
            f"{counted(int(counts[others].sum()), 'row')}, such as {example!r} with "
            f"{commonest[label_key(example)]!r}. {option('--keep', name)} keeps them apart."
        )
        findings.append(Finding("label spellings", "warning", message, (name,)))
    moved = np.array([*(position[commonest[label_key(label)]] for label in labels), -1])
    return list(position), moved[codes]


def _expect_classes(name: str, kind: str, labels: list[object], counts: Array, told: bool) -> None:
    if kind == "binary" and len(labels) > 2:
        raise DataError(f"--task binary needs two classes, but {name!r} has {listing(labels)}.")
    if len(labels) > MOST_CLASSES or (not told and len(labels) > max(20, counts.sum() / 2)):
        raise DataError(
            f"The target {name!r} has {len(labels):,} different values in {counts.sum():,} rows, "
            f"such as {listing(labels, 3)}. Classes must repeat, and number {MOST_CLASSES:,} at "
            f"most. If it is an amount, pass {option('--type', f'{name}=number')}."
        )


def _positive(task: Task, counts: Array, label: object) -> int:
    if label is None:
        return int(task.kind != "binary" or counts[1] <= counts[0])
    if task.kind != "binary":
        raise ParameterError(f"--positive needs two classes, but there are {len(counts)}.")
    if (position := task.position_of(label)) is None:
        hint = suggestion(str(label), task.labels)
        raise ParameterError(f"--positive {label!r} is not a class of {task.target!r}. {hint}")
    return position
