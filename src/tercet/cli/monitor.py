"""tercet monitor."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_table, say_wrapped
from tercet.core.errors import counted

_MOST_NOTES = 8


@shared.reads_tables
def command(
    model: shared.ModelFile,
    table: Annotated[str, typer.Argument(metavar="FILE", help="A table, or the log of serve.")],
    time_column: Annotated[
        str | None, option("Also check period by period. 'row' is the file's order.", "COLUMN")
    ] = None,
    since: Annotated[str | None, option("Leave out the rows before this.", "TIME")] = None,
    ignore: Annotated[
        list[str] | None, option("Accept this column's drift. May be repeated.", "COLUMN")
    ] = None,
    out: Annotated[Path, option("Where to write. Default: tercet-monitor.", "FOLDER")] = Path(
        "tercet-monitor"
    ),
    **reading: Any,
) -> None:
    """Check new rows for drift, and exit with 1 on an alarm."""
    keywords = shared.keywords(locals())
    from tercet.api.monitoring import PAGE_NAME, monitor

    with progress(shows_steps=False):
        found = monitor(**keywords)
    _show(found.data)
    say(f"\nReport: {out / PAGE_NAME}")
    raise typer.Exit(int(found.needs_attention))


def _show(data: dict[str, Any]) -> None:
    from tercet.model.results import figure

    say(f"Checked {counted(data['n_rows'], 'row')} of {data['table']}")
    lines = [
        ("", "now", "reference"),
        ("input drift", f"{data['drift']:.2f}", f"limit {data['limits']['drift']}"),
    ]
    for target in data["targets"]:
        of = f" of {target['target']!r}" * (len(data["targets"]) > 1)
        if (shift := target["prediction_shift"]) is not None:
            limit = data["limits"]["prediction_shift"]
            lines.append((f"prediction drift{of}", f"{shift:.2f}", f"limit {limit}"))
        tested, measured = ((target[name] or {}).get("value") for name in ("tested", "measured"))
        for how, now, before in (
            ("estimated", target["estimate"], target["estimate_in_training"]),
            ("measured", measured, tested),
        ):
            if now is not None:
                was = "" if before is None else figure(before)
                lines.append((f"{how} {target['title']}{of}", figure(now), was))
    say_table(lines)
    say("\nThe model needs attention." if data["alarms"] else "\nAll is well.")
    for alarm in data["alarms"]:
        say_wrapped(alarm["message"], "! ")
    for note in data["notes"][:_MOST_NOTES]:
        say_wrapped(note, "- ")
    if more := data["notes"][_MOST_NOTES:]:
        say(f"- The report has {counted(len(more), 'more note')}.")
