"""tercet stream."""

import contextlib
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_table, say_wrapped
from tercet.core.errors import counted

_INTERRUPTED = 130


@shared.reads_tables
def command(
    table: shared.File,
    target: Annotated[str, option("The column to predict.", "COLUMN")],
    out: Annotated[Path, option("Where to write. Default: tercet-out.", "FOLDER")] = Path(
        "tercet-out"
    ),
    resume: Annotated[bool, option("Go on with the model in FOLDER.", None, "--resume")] = False,
    overwrite: Annotated[bool, option("Replace the model in FOLDER.", None, "--overwrite")] = False,
    skip: Annotated[
        int | None, option("Rows to pass over. Default: those already learned.", "N")
    ] = None,
    checkpoint: Annotated[
        float | None, option("How often to save. Default: 30.", "SECONDS")
    ] = None,
    models: Annotated[
        list[str] | None, option("Some of linear,tree,bayes. Default: linear,tree.", "NAMES")
    ] = None,
    adapt: Annotated[
        bool | None,
        option("Start new learners at a drift (the default).", None, "--adapt/--no-adapt"),
    ] = None,
    task: shared.Task = None,
    positive: Annotated[
        str | None, option("The class of interest. Default: the rarer.", "LABEL")
    ] = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    types: shared.Types = None,
    **reading: Any,
) -> None:
    """Learn from a file or a pipe, one row at a time."""
    keywords = shared.keywords(locals())
    from tercet.api.streaming import stream
    from tercet.core.model_file import MODEL_NAME

    with contextlib.ExitStack() as stack:
        # A service manager's request to stop is taken as Ctrl-C is.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, before)
        stack.enter_context(progress(shows_steps=False))
        streamed = stream(**keywords)
    _show(streamed)
    say(f"\nModel: {out / MODEL_NAME}")
    if streamed.was_interrupted:
        say(f"Stopped after {counted(streamed.n_rows, 'row')}. --resume goes on from there.")
        raise typer.Exit(_INTERRUPTED)


def _show(streamed: Any) -> None:
    from tercet.cli.results import say_findings
    from tercet.model.results import figure

    task, history = streamed.model.heads[0].task, streamed.history
    say(f"\nTarget {task.target!r}: {task}")
    *stretches, whole = history.rows()
    rows = [(f"{first:,} to {last:,}", *map(figure, scores)) for first, last, *scores in stretches]
    names = [name.replace("_row", " row") for name in history.columns[2:]]
    rows = rows * (len(rows) > 1) + [(f"all {whole[1]:,}", *map(figure, whole[2:]))]
    say_table([("Tested, then learned", *names), *rows])
    if streamed.n_drifts:
        latest = ", ".join(f"{drift.row:,}" for drift in streamed.drifts[-3:])
        where = (
            "the last at rows"
            if streamed.n_drifts > 3
            else "at row" + "s" * (streamed.n_drifts > 1)
        )
        say()
        say_wrapped(f"The error rose {counted(streamed.n_drifts, 'time')}, {where} {latest}.")
    say_findings([("note", note) for note in streamed.notes])
