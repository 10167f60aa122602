"""`update` and `rollback`."""

import math
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tercet.api.folders import expect_writable, writing_in
from tercet.core.deadline import deadline
from tercet.core.errors import ParameterError
from tercet.core.model_file import load_with_checksum
from tercet.core.pool import threads
from tercet.deploy.versions import promote, roll_back
from tercet.model.model import Model, as_trained_model

if TYPE_CHECKING:
    from tercet.workflow.challenge import Comparison


@dataclass(frozen=True, eq=False)
class Update:
    """`model` is the one to use now: the challenger if it was promoted, and else the old one."""

    model: Model
    is_promoted: bool
    verdict: str
    comparisons: list["Comparison"]
    kept: Path | None  # the copy of the model that was replaced
    notes: list[str]


@dataclass(frozen=True)
class Rollback:
    restored: Path  # the kept file that was put back
    kept: Path | None  # the copy of the model that it displaced


def update(
    model: Model | str | os.PathLike[str],
    table: Any,
    *,
    history: Any = None,
    force: bool = False,
    time: float | None = None,
    n_jobs: int | None = None,
    **reading: Any,
) -> Update:
    """Learn from new labelled rows too, and take the result only if it is surely better.

    `table` may be the server's log. `history` is the table, or a list of the tables, that the model
    has learned from; one from `tercet stream` needs none. A model file is replaced, and its old
    content kept for `rollback`. A `Model` is left as it is. `force` skips the verdict.
    """
    from tercet.deploy.sources import read_rows
    from tercet.deploy.updating import challenge_of, table_recipe, verdict_of
    from tercet.tables.options import ReadOptions
    from tercet.workflow.findings import Finding

    if time is not None and not time > 0:
        raise ParameterError(f"--time must be more than 0 seconds, got {time!r}.")
    path = None if isinstance(model, Model) else Path(model)
    loaded, checksum = (model, "") if path is None else load_with_checksum(path)
    current, options = as_trained_model(loaded, path), ReadOptions(**reading)
    earlier = [] if history is None else history if isinstance(history, list | tuple) else [history]
    recipe = table_recipe(current, bool(earlier))
    if path is not None:
        expect_writable(path.resolve().parent)
    with threads(n_jobs), deadline(time or math.inf):
        *old, new = every = [read_rows(each, current, options) for each in (*earlier, table)]
        findings = [Finding("reading", "note", f"{r.name}: {n}") for r in every for n in r.notes]
        challenge = challenge_of(current, recipe, old, new, findings)
    is_better, verdict = verdict_of(challenge.comparisons)
    notes = list(dict.fromkeys(finding.message for finding in findings))
    if not (is_better or force):
        return Update(current, False, verdict, challenge.comparisons, None, notes)
    words = ["tercet", "update", "MODEL" if path is None else str(path), new.name]
    words += [word for rows in old for word in ("--history", rows.name)] + ["--force"] * force
    promoted, kept = (
        replace(challenge.model, command=f"{current.command}\n{shlex.join(words)}"),
        None,
    )
    if path is not None:
        with writing_in(path.parent):
            promoted, kept = promote(promoted, path, checksum)
    return Update(promoted, True, verdict, challenge.comparisons, kept, notes)


def rollback(
    model: str | os.PathLike[str], *, to: str | os.PathLike[str] | None = None
) -> Rollback:
    """Put back the model that the last update replaced, or the file `to`. None is ever deleted."""
    with writing_in(Path(model).parent, makes=False):
        return Rollback(*roll_back(Path(model), None if to is None else Path(to)))
