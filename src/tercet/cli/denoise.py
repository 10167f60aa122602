"""tercet denoise."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_table, say_wrapped
from tercet.core.errors import ParameterError, counted

_REASONS = ("gap", "unlikely", "misspelt", "doubtful")


@shared.reads_tables
def command(
    table: shared.File,
    out: Annotated[Path, option("Where to write the repaired table.", "FILE")],
    changes: Annotated[
        Path | None, option("Where to list the changes. Default: beside the table.", "FILE")
    ] = None,
    method: Annotated[
        str | None,
        option("trees, mixture or autoencoder. Default: the better of the first two.", "NAME"),
    ] = None,
    error_rate: Annotated[
        float | None,
        option("How many cells may be wrong. Default: 0.005; 0 only fills gaps.", "SHARE"),
    ] = None,
    missing: Annotated[
        list[str] | None, option("A word or number that means a gap. May be repeated.", "WORD")
    ] = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    seed: shared.Seed = None,
    n_jobs: shared.Jobs = None,
    types: shared.Types = None,
    **reading: Any,
) -> None:
    """Fill a table's gaps and repair its unlikely cells."""
    keywords = shared.keywords(locals())
    if str(out) == "-":
        raise ParameterError("--out must name a file: the summary goes to standard output.")
    with progress():
        from tercet.api.denoising import changes_path, denoise

        found = denoise(**keywords)
    _show(found)
    for note in found.notes:
        say_wrapped(note, "- ")
    say(f"\nTable:   {out}\nChanges: {changes or changes_path(out)}")


def _show(found: Any) -> None:
    counts = Counter(found.changes.select("column", "reason").iter_rows())
    n_doubtful = sum(count for (_, reason), count in counts.items() if reason == "doubtful")
    say(f"\nChanged {counted(counts.total() - n_doubtful, 'cell')}.\n")
    lines: list[tuple[str, ...]] = [("column", "filled by", *_REASONS, "error removed")]
    for name in found.frame.columns:
        if any(own := [counts[name, reason] for reason in _REASONS]):
            trial = found.trials.get(name)
            how, gain = (trial.method, f"{trial.error_removed:.0%}") if trial else ("", "")
            lines.append((name, how, *(f"{count:,}" if count else "" for count in own), gain))
    if counts:
        say_table(lines, n_left=2)
        say()
    if n_doubtful:
        say_wrapped("Doubtful cells contradict each other. They are listed, and not changed.", "- ")
