"""tercet check."""

from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say


@shared.reads_tables
def command(
    table: shared.File,
    target: Annotated[list[str] | None, option("The column to predict.", "COLUMN")] = None,
    task: shared.Task = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    group: shared.Group = None,
    time_column: shared.TimeColumn = None,
    weight: shared.Weight = None,
    types: shared.Types = None,
    **reading: Any,
) -> None:
    """Look for what would make a score too good, without training."""
    keywords = shared.keywords(locals())
    from tercet.api.training import check
    from tercet.cli.results import say_findings

    with progress(shows_steps=False):
        findings = check(**keywords)
    say(f"Checked {table}: {len(findings) or 'nothing'} to report.")
    say_findings([(finding.level, finding.message) for finding in findings])
    if not target:
        say("\nWith --target, the checks also look for leaks, groups and time order.")
