"""tercet export."""

from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say_wrapped
from tercet.core.errors import counted, listing


@shared.reads_tables
def command(
    model: shared.ModelFile,
    onnx: Annotated[str, option("The ONNX file to write.", "FILE")],
    check: Annotated[
        str | None, option("Also check the file against the model on this table.", "FILE")
    ] = None,
    **reading: Any,
) -> None:
    """Write a whole model as an ONNX file, and check it."""
    keywords = shared.keywords(locals())
    from tercet.api.exporting import export

    with progress(shows_steps=False):
        done = export(**keywords)
    say_wrapped(f"Wrote {onnx} ({done.n_bytes / 1e6:.2g} MB).")
    say_wrapped(f"Inputs: {listing(done.inputs, 12)}.")
    say_wrapped(f"Outputs: {listing(done.outputs, 12)}.")
    say_wrapped(
        f"In onnxruntime it agrees with the model on {counted(done.n_checked_rows, 'row')}, to "
        f"within {done.largest_difference:.0e}."
    )
    if done.n_borderline_rows:
        rows = counted(done.n_borderline_rows, "row")
        say_wrapped(f"For {rows} at a threshold, that much changed the label or the interval.")
    if done.holds_training_rows:
        say_wrapped("Like the model, the file holds training rows.")
