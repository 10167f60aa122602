"""tercet evaluate."""

from typing import Any

from tercet.cli import options as shared
from tercet.cli.terminal import progress, say
from tercet.core.errors import counted


@shared.reads_tables
def command(
    model: shared.ModelFile,
    table: shared.File,
    weight: shared.Weight = None,
    group: shared.Group = None,
    cluster: shared.Cluster = None,
    insecure: shared.Insecure = False,
    **reading: Any,
) -> None:
    """Score a model on a labelled table."""
    keywords = shared.keywords(locals())
    from tercet.api.prediction import evaluate
    from tercet.cli.results import say_findings, say_multilabel, say_scores

    with progress(shows_steps=False):
        found = evaluate(**keywords)
    for target, scores in found.scores.items():
        say(f"Target {target!r}, on {counted(found.n_rows, 'row')}")
        say_scores(scores)
    say_multilabel(found.multilabel)
    say_findings([("note", note) for note in found.notes])
