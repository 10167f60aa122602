"""`train` and `check`."""

import math
import os
import shlex
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from tercet.api.clusters import on_cluster
from tercet.api.commands import command_line
from tercet.api.folders import expect_no_model, write_results
from tercet.core.deadline import clock, deadline
from tercet.core.errors import ParameterError, suggestion
from tercet.core.pool import threads
from tercet.core.sharded import is_dask
from tercet.model.model import Model
from tercet.report.page import Report
from tercet.tables.folders import is_folder
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.workflow.findings import Finding
from tercet.workflow.run import check_inputs, check_table, run
from tercet.workflow.settings import Settings, as_names

_JOURNAL_NAME = ".tercet-trials"
# What the figures and the files take, after the model is made.
_WRITING_SECONDS = 0.9


def train(
    table: Any,
    target: str | int | Sequence[str],
    *,
    out: str | os.PathLike[str] | None = None,
    test: Any = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
    cluster: Any = None,
    insecure: bool = False,
    **options: Any,
) -> Model:
    """Take a file, a folder of files or a frame to a tested model. Its `report` says how it did.

    With `out`, the model and the report are also written to that folder. `test` is a table to test
    on and never learn from. `cluster` is a Dask client, a scheduler's address or "local:N"; a
    remote one must use TLS unless `insecure` is set. On it, a folder or a Dask frame stays in
    shards. The other options are those of `tercet train`, spelt with underscores:

    - the problem: `task`, `positive`, `metric`, `objective`, `ignore`, `keep`, `weight`;
    - the splits: `group`, `time_column`, `split_column`, `folds`, `seed`;
    - the search: `time` in seconds, `models`, `interpretable`, `max_latency` in milliseconds;
    - free text: `text_model`, a pretrained model's name or folder (with the extra `deep`);
    - decisions: `min_precision`, `min_recall`, `costs`, `coverage`;
    - reading: `sheet`, `encoding`, `separator`, `header`, `decimal`, `day_first`, `types`.
    """
    started, (settings, reading) = clock.now(), split_options(options)
    folder, targets = None if out is None else Path(out), as_names(target)
    if folder is not None:
        expect_no_model(folder, overwrite)
    with (
        threads(n_jobs),
        deadline(settings.time or math.inf) as whole,
        on_cluster(cluster, insecure) as client,
    ):
        left = whole.seconds_left()
        with deadline(left - min(_WRITING_SECONDS, left / 3) * (folder is not None)):
            if is_dask(table) or (client is not None and is_folder(table)):
                from tercet.workflow.sharded.run import run_on_shards

                done, kept = run_on_shards(table, targets, settings, reading, test, client), cluster
            else:
                journal, kept = None if folder is None else folder / _JOURNAL_NAME, None
                done = run(load_table(table, reading), targets, settings, reading, test, journal)
        model = done.model
        model.command = command_line("train", table, targets, settings, reading, test=test)
        if kept is not None:  # on shards, the model is another than without a cluster
            model.command += (
                f" --cluster {shlex.quote(kept) if isinstance(kept, str) else 'ADDRESS'}"
            )
        model.report = Report(done, clock.now() - started)
        if folder is not None:
            report = model.report
            tables = {
                "out_of_fold_predictions.csv": report.out_of_fold,
                "test_predictions.csv": report.test,
            }
            write_results(folder, model, tables)
            done.journal.discard()
    return model


def check(
    table: Any, target: str | int | Sequence[str] | None = None, **options: Any
) -> list[Finding]:
    """Look for leaks, identifiers, duplicates, groups and time order, as `train` does first.

    Each finding has a `level` and a `message`. With no target, only constants, identifiers and
    duplicates are looked for. The options are those of `tercet check`, spelt with underscores.
    """
    settings, reading = split_options(options)
    loaded = load_table(table, reading)
    if not as_names(target):
        return check_inputs(loaded, settings, reading)
    return check_table(loaded, as_names(target), settings, reading).findings


def split_options(options: dict[str, Any]) -> tuple[Settings, ReadOptions]:
    for_reading, known = (
        {field.name for field in fields(kind)} for kind in (ReadOptions, Settings)
    )
    for name in options.keys() - for_reading - known:
        raise ParameterError(
            f"There is no option {name!r}. {suggestion(name, sorted(known | for_reading), 40)}"
        )
    given = {name: value for name, value in options.items() if value is not None}
    reading = ReadOptions(**{name: given.pop(name) for name in for_reading & given.keys()})
    return Settings(**given), reading
