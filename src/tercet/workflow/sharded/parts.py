"""The table's rows on the workers, dealt into their parts, and a sample of each part here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.errors import DataError
from tercet.tables.options import ReadOptions
from tercet.workflow.findings import Finding
from tercet.workflow.run import note_shared_rows
from tercet.workflow.sharded.census import Counted, hashes_of
from tercet.workflow.sharded.evaluation import Matcher
from tercet.workflow.sharded.preparation import Plan
from tercet.workflow.sharded.rows import TEST, TRAIN, VALIDATION, Labeller, Rows
from tercet.workflow.sharded.sampling import rows_for_all_classes, sample_of, sample_share
from tercet.workflow.sharded.source import open_source, reader_of


@dataclass(frozen=True, eq=False)
class Parts:
    """`tested` is `learned`, unless a test table was given.

    `judged` is the sample `validation`, with more rows of any class that is rare in that.
    """

    learned: Counted
    tested: Counted
    training: Rows
    validation: Rows
    judged: Rows
    test: Rows


def parts_of(plan: Plan, test: Any, options: ReadOptions, client: Any) -> Parts:
    tasks, seed, findings = plan.labeller.tasks, plan.labeller.seed, plan.checked.findings
    learned = Counted.of(plan.shards.derive(plan.labeller), tasks)
    findings += [Finding("rows left out", "warning", n) for n in learned.census.notes.texts()]
    tested = learned if test is None else _test_table(test, plan, options, client)
    sizes = [learned.n_rows(TRAIN), learned.n_rows(VALIDATION), tested.n_rows(TEST)]
    if 0 in sizes:
        name = ("training", "validation", "the test")[sizes.index(0)]
        raise DataError(f"No usable row is left for {name}.")
    for task, weights in zip(tasks, learned.census.classes, strict=True):
        if task.labels and np.count_nonzero(weights) < 2:
            raise DataError(f"The target {task.target!r} has one value in all the training rows.")
    width = len(plan.sample.values.schema.columns) + sum(len(task.classes) for task in tasks)
    held, share = learned.part(VALIDATION)[0], sample_share(sizes[VALIDATION], width)
    validation = sample_of(held, share, seed)
    counts = [each * sizes[VALIDATION] / learned.census.sizes.sum() for each in plan.class_counts]
    judged = rows_for_all_classes(held, validation, share, seed, counts)
    test_sample = sample_of(tested.part(TEST)[0], sample_share(sizes[TEST], width), seed)
    parts = Parts(learned, tested, plan.sample.part(TRAIN), validation, judged, test_sample)
    if test is not None:
        _count_shared_rows(parts, findings)
    return parts


def _test_table(test: Any, plan: Plan, options: ReadOptions, client: Any) -> Counted:
    options, schema = ReadOptions(day_first=options.day_first), plan.sample.values.schema
    source, tasks = open_source(test, options, client), plan.labeller.tasks
    sizes = source.shards.map(_n_rows, options, schema.names, plan.spelling)
    labeller = Labeller(schema, tasks, plan.labeller.weight, plan.labeller.group)
    numbered = source.with_each(np.cumsum([0, *sizes[:-1]]).tolist())
    tested = Counted.of(numbered.derive(Matcher(labeller, plan.spelling, options)), tasks)
    notes = source.notes + tested.census.notes.texts()
    if not tested.n_rows(TEST):
        raise DataError(f"{source.name} has no rows to score. {' '.join(notes)}".strip())
    plan.checked.findings.extend(Finding("reading", "note", f"{source.name}: {n}") for n in notes)
    return tested


def _n_rows(shard: Any, options: ReadOptions, *trained: Any) -> int:
    return reader_of(shard, options).whole(*trained).original.height


def _count_shared_rows(parts: Parts, findings: list[Finding]) -> None:
    new, own = hashes_of(parts.test), hashes_of(parts.training)
    counts = parts.learned.n_copies(every := np.union1d(new, own))
    n_new, n_own = (counts[np.searchsorted(every, hashes)] for hashes in (new, own))
    note_shared_rows(float(np.mean(n_new > 0)), float(np.mean(1 - 1 / n_own.clip(1))), findings)
