"""tercet generate."""

from pathlib import Path
from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_table, say_wrapped
from tercet.core.errors import ParameterError, counted


@shared.reads_tables
def command(
    table: shared.File,
    out: Annotated[Path, option("Where to write the rows.", "FILE")],
    rows: Annotated[int | None, option("How many. Default: as many as FILE has.", "N")] = None,
    method: Annotated[
        str | None,
        option("network, mixture, vae or gan. Default: the better of the first two.", "NAME"),
    ] = None,
    target: Annotated[
        str | None, option("Measure usefulness by predicting this. Default: the last.", "COLUMN")
    ] = None,
    hide: Annotated[
        list[str] | None, option("Treat a column as an identifier. May be repeated.", "COLUMN")
    ] = None,
    keep: shared.Keep = None,
    seed: shared.Seed = None,
    n_jobs: shared.Jobs = None,
    types: shared.Types = None,
    **reading: Any,
) -> None:
    """Write synthetic rows with the columns and types of a table."""
    keywords = shared.keywords(locals())
    if str(out) == "-":
        raise ParameterError("--out must name a file: the report goes to standard output.")
    with progress():
        from tercet.api.generation import generate

        found = generate(**keywords)
    say(f"\nWrote {counted(len(found.frame), 'row')} to {out}, drawn from the {found.method}.\n")
    _show(found)
    for note in found.notes:
        say_wrapped(note, "- ")


def _show(found: Any) -> None:
    def line(name: str, figures: Any, form: str = ".3f") -> list[tuple[str, str, str]]:
        if figures is None:
            return []
        return [(f"  {name}", format(figures.synthetic, form), format(figures.real, form))]

    fidelity, usefulness, closeness = found.fidelity, found.usefulness, found.closeness
    lines = [("Fidelity (lower is better)", "synthetic", "real")]
    lines += line(f"Distance of a column (worst: {fidelity.worst_column})", fidelity.columns)
    lines += line("Distance of a pair of columns", fidelity.pairs)
    lines.append(("  AUC of telling them from real rows", f"{fidelity.detection_auc:.3f}", "0.500"))
    if usefulness:
        lines.append(("Usefulness (train on these, test on real rows)", "", ""))
        lines += line(f"{usefulness.metric} for {usefulness.target!r}", usefulness.scores)
    lines.append(("Closeness to the rows learned from", "", ""))
    lines += line("Median distance to the nearest", closeness.median_distance)
    lines += line("5th percentile", closeness.fifth_percentile)
    lines += line("Exact copies", closeness.copied_share, ".2%")
    say_table(lines)
    say()
