"""From a table to examples: each column's role, the rows that count, and the test rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tercet import deep
from tercet.core.errors import DataError, ParameterError, listing
from tercet.tables.frames import schema_of, text_columns, values_of
from tercet.tables.limits import TOO_LARGE, memory
from tercet.tables.reading import Table
from tercet.tables.splits import Split
from tercet.tables.words import find_column
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding
from tercet.workflow.row_checks import cell_codes, duplicate_groups, useless_columns
from tercet.workflow.row_roles import (
    ROW_ORDER,
    Usable,
    groups_of,
    joined_groups,
)
from tercet.workflow.settings import Settings
from tercet.workflow.targets import as_written, task_of

LEAST_ROWS = 10
_TEST_SHARE = 0.2
_COPIES_OF_COLUMNS, _COPIES_OF_SCORES = 6, 4
_MOST_TEST_ROWS = 50_000
_LEAST_UNLABELLED, _MOST_UNLABELLED = 50, 20_000


@dataclass(frozen=True, eq=False)
class Prepared:
    """The examples of each target, which differ in nothing else."""

    examples: list[Examples]
    split: Split  # into the rows to learn from and the test rows
    parts: list[str] | None  # each row's label in the split column


def with_real_names(settings: Settings, targets: Sequence[str], columns: list[str]) -> Settings:
    """Spell each column in the settings as the table does, and allow it one role."""
    roles = {
        role: name
        if (name, role) == (ROW_ORDER, "time_column")
        else find_column(str(name), columns)
        for role in ("group", "time_column", "weight", "split_column")
        if (name := getattr(settings, role)) is not None
    }
    ignore, keep = (
        [find_column(n, columns) for n in names] for names in (settings.ignore, settings.keep)
    )
    for name in targets:
        if name in (*roles.values(), *ignore) or targets.count(name) > 1:
            raise ParameterError(f"{name!r} is a target, so it can have no other role.")
    return replace(settings, ignore=ignore, keep=keep, **roles)  # type: ignore[arg-type]


def prepare(
    table: Table,
    targets: Sequence[str],
    settings: Settings,
    types: Mapping[str, str],
    sets_test_aside: bool,
    findings: list[Finding],
) -> Prepared:
    frame = table.frame
    tasks, ys = zip(*(task_of(frame[name], settings, findings) for name in targets), strict=True)
    if len(tasks) > 1 and settings.positive is None:  # a label is 1, true or yes, however common
        tasks = tuple(replace(task, positive=1) for task in tasks)
    usable = Usable.of(frame, ys, settings, findings)
    rows, spare = usable.rows, usable.unlabelled
    may_spread = len(tasks) == 1 and len(tasks[0].classes) and not settings.interpretable
    may_spread = may_spread and len(spare) >= max(_LEAST_UNLABELLED, (len(frame) - len(spare)) / 4)
    if len(rows) < LEAST_ROWS:
        raise DataError(
            f"There are {len(rows)} usable rows, and Tercet needs {LEAST_ROWS} or more."
        )
    frame = frame[rows] if len(rows) < len(frame) else frame
    inputs, text = inputs_of(frame, targets, settings, types, findings)
    _expect_room(*inputs.shape, max(len(task.classes) for task in tasks))
    embedder = _embedder(settings.text_model, text, findings)
    values = values_of(inputs, schema_of(inputs, text=text, embedder=embedder))
    unlabelled = None
    if may_spread:
        spare = np.random.default_rng(settings.seed).permutation(spare)[:_MOST_UNLABELLED]
        unlabelled = values_of(table.frame[spare, inputs.columns], values.schema)
    groups = duplicate_groups(cell_codes(inputs), findings, inputs.columns == text)
    if groups is None and inputs.width + len(targets) < frame.width:
        # Where inputs agree by chance, rows that also share an identifier are still copies.
        others = [name for name in frame.columns if name not in targets]
        groups = duplicate_groups(cell_codes(frame[:, others]), findings)
    if settings.group is not None:
        groups = joined_groups(groups_of(frame[settings.group]), groups)
    examples = []
    for task, y in zip(tasks, ys, strict=True):
        if np.ptp(y[rows]) == 0:
            raise DataError(f"The target {task.target!r} has one value in all the usable rows.")
        task = as_written(task, y, table.original[task.target])
        own = usable.examples(task, y, values, groups, settings.seed)
        examples.append(replace(own, unlabelled=unlabelled))
    parts = None if settings.split_column is None else _parts(frame[settings.split_column])
    return Prepared(examples, _test_split(examples[0], parts, sets_test_aside), parts)


def _embedder(name: str | None, text: list[str], findings: list[Finding]) -> object:
    if name is None:
        return None
    if not text:
        raise ParameterError(
            "--text-model needs a column of free text. --type COLUMN=text makes one so."
        )
    message = (
        f"Embedded the text with {name}. The model file holds its weights, so predicting needs the "
        "extra 'deep' and takes milliseconds a row, beyond --max-latency."
    )
    findings.append(Finding("text model", "note", message, tuple(text)))
    return deep.TextEmbedder.of(name)


def _expect_room(n_rows: int, n_columns: int, n_classes: int) -> None:
    needed = 8 * n_rows * (_COPIES_OF_COLUMNS * n_columns + _COPIES_OF_SCORES * n_classes)
    if needed > memory():
        raise DataError(
            f"Training on {n_rows:,} rows needs at least {needed / 1e9:.3g} GB of memory, and "
            f"there is {memory() / 1e9:.3g} GB. {TOO_LARGE}"
        )


def inputs_of(
    frame: pl.DataFrame,
    targets: Sequence[str],
    settings: Settings,
    types: Mapping[str, str],
    findings: list[Finding],
) -> tuple[pl.DataFrame, list[str]]:
    """Return the columns to learn from, and the names of those that are free text."""
    roles = {settings.group, settings.weight, settings.split_column} - set(settings.keep)
    left_out = {*targets, *settings.ignore, *roles}
    names = [name for name in frame.columns if name not in left_out]
    told = {find_column(name, frame.columns): kind for name, kind in types.items()}
    text = text_columns(frame[:, [name for name in names if name not in told]])
    text += [name for name in names if told.get(name) == "text"]
    exempt = {*text, *settings.keep, settings.time_column}
    if checked := [name for name in names if name not in exempt]:
        useless = set(useless_columns(frame[:, checked], findings))
        names = [name for name in names if name not in useless]
    if not names:
        causes = " ".join(finding.message for finding in findings if finding.columns)
        raise DataError(f"No column is left to learn from. {causes}".strip())
    if text:
        message = f"Read as free text: {listing(text, 12)}. --type COLUMN=category overrides."
        findings.append(Finding("text", "note", message, tuple(text)))
    return frame[:, names], text


def _parts(cells: pl.Series) -> list[str]:
    parts = cells.cast(pl.String).str.to_lowercase()
    if parts.has_nulls():
        raise DataError(f"--split-column {cells.name!r} is empty in {parts.null_count():,} rows.")
    found = set(parts.unique())
    if not (3 <= len(found) <= 101 or (len(found) == 2 and found & {"train", "test"})):
        raise DataError(
            f"--split-column {cells.name!r} must hold train and test, and validation if you wish, "
            f"or else the names of 3 to 100 folds. It has {listing(sorted(found))}."
        )
    return parts.to_list()


def _test_split(examples: Examples, parts: list[str] | None, sets_aside: bool) -> Split:
    everything = np.arange(len(examples))
    if parts is not None and "test" in parts:
        if not sets_aside:
            raise ParameterError("Give either --test or a split column with test rows, not both.")
        is_test = np.array(parts) == "test"
        return Split(everything[~is_test], everything[is_test])
    if not sets_aside:
        return Split(everything, everything[:0])
    split = examples.splitter.hold_out(min(_TEST_SHARE, _MOST_TEST_ROWS / len(examples)))
    if not (len(split.train) and len(split.held_out)):
        raise DataError(
            "No test rows can be set aside: there are too few groups, times or rows of each class."
        )
    return split


def given_folds(parts: Sequence[str]) -> list[Split] | None:
    """Return the folds that a split column names for the rows to learn from, if it names any."""
    labels = np.array(parts)
    held = sorted(set(parts) - {"train"}) if len(set(parts)) > 1 else []
    return [Split(np.flatnonzero(labels != n), np.flatnonzero(labels == n)) for n in held] or None
