"""`monitor`. It imports no scikit-learn."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tercet.api.folders import expect_writable, write_files
from tercet.api.prediction import ModelSource
from tercet.core.errors import counted
from tercet.core.model_file import load_with_checksum
from tercet.deploy.monitoring import run_checks
from tercet.deploy.monitoring_report import Monitoring
from tercet.deploy.sources import Rows, read_rows
from tercet.model.model import Model, as_trained_model
from tercet.tables.options import ReadOptions
from tercet.workflow.settings import as_names

PAGE_NAME, DATA_NAME = "monitor.html", "monitor.json"


def monitor(
    model: ModelSource,
    table: Any,
    *,
    time_column: str | None = None,
    since: object = None,
    ignore: str | Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    **reading: Any,
) -> Monitoring:
    """Compare a table, or the server's log, with what the model met in training.

    The result says if the model `needs_attention`, and its `alarms` say why. `time_column` orders
    the rows into periods, and `since` leaves out the earlier ones. Drift in the columns of `ignore`
    is accepted. With `out`, a page and its JSON are written to that folder.
    """
    if out is not None:
        expect_writable(Path(out))
    loaded, checksum = (model, None) if isinstance(model, Model) else load_with_checksum(model)
    loaded = as_trained_model(loaded, model)
    rows = read_rows(table, loaded, ReadOptions(**reading))
    if rows.requests is not None and checksum is not None:
        rows = _answered_by(checksum, rows)
    found = Monitoring(loaded, run_checks(loaded, rows, time_column, since, as_names(ignore)))
    if out is not None:
        write_files(Path(out), {PAGE_NAME: found.html, DATA_NAME: found.json})
    return found


def _answered_by(checksum: str, rows: Rows) -> Rows:
    """Keep a log's requests to this model, which may since have learned from those to another."""
    assert rows.requests is not None
    is_own = rows.requests["model"] == checksum
    if not is_own.any():
        rows.notes.append(
            "This model answered none of the log's requests. If it has learned from their labels, "
            "its measured score is too good."
        )
        return rows
    if n_others := int((~is_own).sum()):
        rows.notes.append(f"Left out {counted(n_others, 'request')} that another model answered.")
    return rows[is_own]
