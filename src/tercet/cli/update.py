"""tercet update."""

import shlex
from typing import Annotated, Any

import typer

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_wrapped


@shared.reads_tables
def command(
    model: shared.ModelFile,
    table: Annotated[str, typer.Argument(metavar="FILE", help="A table, or the log of serve.")],
    history: Annotated[
        list[str] | None,
        option("The rows that the model has learned from. May be repeated.", "FILE"),
    ] = None,
    force: Annotated[
        bool, option("Replace the model even if the new one is no better.", None, "--force")
    ] = False,
    time: Annotated[float | None, option("A deadline for the fits.", "SECONDS")] = None,
    n_jobs: Annotated[int | None, option("Threads. Default: one for each core.", "N")] = None,
    **reading: Any,
) -> None:
    """Refit a model on new rows, and replace it if that is better."""
    keywords = shared.keywords(locals())
    with progress():
        from tercet.api.updating import update

        done = update(**keywords)
    from tercet.cli.results import say_findings
    from tercet.deploy.updating import comparison_text

    for comparison in done.comparisons:
        say_wrapped(comparison_text(comparison))
    say_findings([("note", note) for note in done.notes])
    say()
    if not done.is_promoted:
        say_wrapped(f"{done.verdict} Not promoted: {model} is unchanged.")
        return
    say_wrapped(f"{done.verdict} Promoted: {model} has now learned from all the rows.")
    say(f"The old model is kept as {done.kept}. To go back: tercet rollback {shlex.quote(model)}")
