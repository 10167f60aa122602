"""`explore`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.api.commands import command_line
from tercet.api.folders import expect_no_model, write_results
from tercet.core.deadline import clock
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.model.exploration import Exploration
from tercet.report.exploration import ExplorationReport
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.workflow.exploration.survey import survey
from tercet.workflow.settings import Settings

ROWS_NAME = "rows.csv"


def explore(
    table: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    clusters: int | None = None,
    ignore: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    seed: int = 0,
    overwrite: bool = False,
    n_jobs: int | None = None,
    **reading: Any,
) -> Exploration:
    """Find the clusters and the unusual rows of a file or a frame, and map it.

    The result's `report` has them, and `tercet.predict` applies it to new rows. With `out`, the
    rows, the model and the report are also written to that folder. `clusters` sets their number.
    `reading` takes the options of `read_table`.
    """
    started, folder = clock.now(), None if out is None else Path(out)
    settings, options = Settings(ignore=ignore, keep=keep, seed=seed), ReadOptions(**reading)
    if clusters is not None:
        check_number("--clusters", clusters, "[2, 100]", whole=True)
    if folder is not None:
        expect_no_model(folder, overwrite)
        is_path = isinstance(table, str | os.PathLike)
        if is_path and (folder / ROWS_NAME).resolve() == Path(table).expanduser().resolve():
            raise ParameterError(f"--out {folder} would replace the input. Choose another folder.")
    with threads(n_jobs):
        found = survey(load_table(table, options), settings, options, clusters)
    model = found.model
    model.command = command_line("explore", table, (), settings, options)
    model.command += "" if clusters is None else f" --clusters {clusters}"
    model.report = ExplorationReport(found, clusters is not None, clock.now() - started)
    if folder is not None:
        write_results(folder, model, {ROWS_NAME: model.report.rows})
    return model
