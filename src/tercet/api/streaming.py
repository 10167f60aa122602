"""`stream`. It imports no scikit-learn."""

import itertools
import logging
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tercet.api.commands import command_line
from tercet.api.folders import expect_writable, writing_in
from tercet.api.prediction import trained_model
from tercet.core.errors import DataError, ParameterError, TercetError, counted, listing
from tercet.core.files import remove_leftovers
from tercet.core.model_file import MODEL_NAME, save
from tercet.core.parameters import check_number
from tercet.learners.online.committee import Drift
from tercet.model.model import Model
from tercet.tables.blocks import while_reading
from tercet.tables.notes import Tally, merged
from tercet.tables.options import ReadOptions
from tercet.tables.reading import Batch, Reader
from tercet.tables.words import find_column
from tercet.workflow.findings import Finding
from tercet.workflow.online.bookmarks import Bookmark, unlearned
from tercet.workflow.online.opening import Choices, schema_in, task_in
from tercet.workflow.online.progress import drift_line, history_of, progress_line
from tercet.workflow.online.session import Session

logger = logging.getLogger(__name__)

_OPENING_ROWS, _LEAST_OPENING_ROWS = 10_000, 30
_REPORT_SECONDS = 2.0


@dataclass(frozen=True, eq=False)
class Streamed:
    """`history` has the test-then-train scores for each stretch of rows, and last for all."""

    model: Model
    n_rows: int  # learned, over all runs
    history: pl.DataFrame
    drifts: list[Drift]  # the latest 100
    n_drifts: int
    notes: list[str]
    was_interrupted: bool


def stream(
    table: Any,
    target: str | int,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    skip: int | None = None,
    checkpoint: float = 30.0,
    models: str | Sequence[str] = (),
    adapt: bool | None = None,
    task: str | None = None,
    positive: object = None,
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    **reading: Any,
) -> Streamed:
    """Learn from a file, "-" or a frame in constant memory, testing on each row before learning it.

    With `out`, the model is written to that folder every `checkpoint` seconds, at the end, and on
    Ctrl-C or a fault in the input. `resume` goes on with the model there, past the rows that it has
    had from the same source, or past `skip` rows. `models` are some of linear, tree and bayes.
    Unless `adapt` is false, new learners start when the error rises. The rest is as in `train`.
    """
    check_number("--checkpoint", checkpoint, "[0, inf]")
    check_number("--skip", skip or 0, "[0, inf)", whole=True)
    choices, options = Choices(task, positive, ignore, keep, models, adapt), ReadOptions(**reading)
    path, reader = _model_path(out, resume, overwrite), Reader(table, options)
    if resume and path is not None and path.exists():
        session = _resumed(path, str(target), choices)
        batches = reader.batches(session.schema.names, session.spelling, needs_every_key=False)
    else:
        batches = reader.batches(least_rows=_LEAST_OPENING_ROWS, needs_every_key=False)
        first = [next(batches)]
        session = _opened(Reader(table, options), first[0], str(target), choices, options)
        batches = itertools.chain((first.pop() for _ in range(1)), batches)
    command = command_line("stream", table, [session.task.target], choices, options)
    run = _Run(session, path, checkpoint, command)
    was_interrupted = False
    try:
        while_reading(run.learn, unlearned(session, reader, batches, skip))
    except KeyboardInterrupt:
        if not session.is_whole or session.obstacle:
            raise
        was_interrupted = True
    except TercetError as error:
        if path is None or not (run.has_learned and session.is_whole) or session.obstacle:
            raise
        run.save()
        learned = counted(session.committee.n_rows, "row")
        raise type(error)(f"{error} The model of {learned} is saved: --resume goes on.") from None
    committee = session.committee
    notes = merged([*reader.notes, *session.notes])
    summary = history_of(committee), committee.drifts, committee.n_drifts, list(map(str, notes))
    return Streamed(run.save(), committee.n_rows, *summary, was_interrupted)


class _Run:
    """One source's pass through a session."""

    def __init__(self, session: Session, path: Path | None, seconds: float, command: str) -> None:
        self._session, self._path, self._seconds, self._command = session, path, seconds, command
        self._saved = self._reported = time.monotonic()
        self._earlier = session.committee.n_rows, session.committee.totals.copy()
        self.has_learned = False

    def learn(self, batch: tuple[pl.DataFrame, Bookmark]) -> None:
        session, committee = self._session, self._session.committee
        n_drifts = committee.n_drifts
        session.learn(batch[0])
        session.recipe.bookmark, self.has_learned, now = batch[1], True, time.monotonic()
        if committee.n_drifts > n_drifts:
            logger.info(drift_line(committee, committee.n_drifts - n_drifts), extra={"stays": True})
        if now - self._reported >= _REPORT_SECONDS and committee.n_rows > self._earlier[0] + 1:
            logger.info(progress_line(committee, self._earlier), extra={"stays": True})
            self._reported, self._earlier = now, (committee.n_rows, committee.totals.copy())
        if self._path is not None and now - self._saved >= self._seconds and not session.obstacle:
            self.save()

    def save(self) -> Model:
        model = self._session.model(self._command)
        if self._path is not None and self.has_learned:
            with writing_in(self._path.parent):
                remove_leftovers(self._path)
                save(model, self._path)
        self._saved = time.monotonic()
        return model


def _model_path(out: Any, resume: bool, overwrite: bool) -> Path | None:
    if resume and (overwrite or out is None):
        raise ParameterError("--resume needs the folder of --out, and excludes --overwrite.")
    if out is None:
        return None
    path = Path(out) / MODEL_NAME
    if path.exists() and not (resume or overwrite):
        raise ParameterError(
            f"There is already a model in {out}. Pass --resume to go on with it or --overwrite to "
            "replace it, or choose another folder with --out."
        )
    expect_writable(path.parent)
    return path


def _opened(
    reader: Reader, first: Batch, target: str, choices: Choices, options: ReadOptions
) -> Session:
    table = reader.typed(first._replace(original=first.original[:_OPENING_ROWS]))
    target, findings = find_column(target, table.frame.columns), list[Finding]()
    task = task_in(table, target, choices, findings)
    schema = schema_in(table.frame, target, choices, options.types, findings)
    session = Session.new(schema, table.spelling, task, choices)
    # The cells are counted when these rows are read again, with all the others.
    session.notes += [note for note in reader.notes if not isinstance(note, Tally)]
    session.notes += [finding.message for finding in findings]
    return session


def _resumed(path: Path, target: str, choices: Choices) -> Session:
    models, adapt = choices.models, choices.adapt
    session = Session.of(trained_model(path))
    try:
        find_column(target, [session.task.target])
    except DataError:
        raise ParameterError(f"{path} predicts {session.task.target!r}, not {target!r}.") from None
    if models and set(models) != set(session.committee.families):
        raise ParameterError(
            f"{path} has the models {listing(session.committee.families)}. Leave out --models."
        )
    session.committee.adapts = session.committee.adapts if adapt is None else adapt
    return session
