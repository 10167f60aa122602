"""tercet explore."""

from pathlib import Path
from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_wrapped

_SHOWN_ROWS = 5


@shared.reads_tables
def command(
    table: shared.File,
    out: Annotated[Path, option("Where to write. Default: tercet-explore.", "FOLDER")] = Path(
        "tercet-explore"
    ),
    overwrite: shared.Overwrite = False,
    clusters: Annotated[int | None, option("How many. Default: as the rows show.", "N")] = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    seed: shared.Seed = None,
    n_jobs: shared.Jobs = None,
    types: shared.Types = None,
    **reading: Any,
) -> None:
    """Find a table's clusters and unusual rows, with no target."""
    keywords = shared.keywords(locals())
    with progress():
        from tercet.api.exploration import explore

        model = explore(**keywords)
    _show(model.report.data, out)


def _show(data: dict[str, Any], out: Path) -> None:
    from tercet.api.exploration import ROWS_NAME
    from tercet.cli.results import say_findings
    from tercet.core.errors import counted
    from tercet.core.model_file import MODEL_NAME

    say()
    say_wrapped(f"{data['verdict']} {data['detail']}")
    for each in data["clusters"]:
        fit = f"fits {each['recall']:.0%} of them, precision {each['precision']:.0%}"
        say_wrapped(
            f"{counted(each['n_rows'], 'row')}: {each['rule']} ({fit})", f"  {each['cluster']}. "
        )
    say("\nThe most unusual rows")
    for each in data["unusual_rows"][:_SHOWN_ROWS]:
        say_wrapped(each["reason"], f"  Row {each['row']:,} ({each['anomaly_score']:.1f}): ")
    say_findings([(finding["level"], finding["message"]) for finding in data["findings"]])
    say(f"\nRows:   {out / ROWS_NAME}\nModel:  {out / MODEL_NAME}\nReport: {out / 'report.html'}")
