"""tercet predict."""

from pathlib import Path
from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say_wrapped
from tercet.core.errors import counted


@shared.reads_tables
def command(
    model: shared.ModelFile,
    table: shared.File,
    out: Annotated[
        Path | None,
        option("A file, or for a folder a new folder. Default: CSV on standard output.", "PATH"),
    ] = None,
    explain: Annotated[bool, option("Add each row's main reasons.", None, "--explain")] = False,
    cluster: shared.Cluster = None,
    insecure: shared.Insecure = False,
    **reading: Any,
) -> None:
    """Write each row of a table with the model's prediction."""
    keywords = shared.keywords(locals() | {"out": out or "-"})
    from tercet.api.prediction import predict

    with progress(shows_steps=False):
        predicted = predict(**keywords)
    written = [] if out is None else [f"Wrote {counted(predicted.n_rows, 'row')} to {out}."]
    for note in predicted.notes + written:
        say_wrapped(note, to_stderr=True)
