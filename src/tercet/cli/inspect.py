"""tercet inspect."""

from typing import Any

from tercet.cli import options as shared
from tercet.cli.terminal import say, say_table
from tercet.core.errors import counted, listing


def command(model: shared.ModelFile) -> None:
    """Show a model's columns, recipe and scores."""
    from tercet.api.prediction import any_model
    from tercet.model.model import Model

    loaded = any_model(model)
    say(f"Made by: {loaded.command}\n\nColumns")
    say_table([(c.name, c.kind, listing(c.levels, 4)) for c in loaded.schema.columns], n_left=3)
    if not isinstance(loaded, Model):
        say(f"\n{counted(loaded.n_clusters, 'cluster')}. It holds training rows.")
        return
    for head in loaded.heads:
        _show(head, loaded.schema)


def _show(head: Any, schema: Any) -> None:
    from tercet.cli.results import say_leaderboard, say_scores
    from tercet.model.description import description
    from tercet.model.results import figure

    say(f"\nTarget {head.task.target!r}: {head.task}")
    if head.task.labels:
        say(f"Classes: {listing(head.task.labels, 30)}")
    if head.decision.threshold is not None:
        say(f"Threshold: {figure(head.decision.threshold)}")
    if head.decision.costs is not None:
        say(f"Costs: {head.decision.costs.costs}")
    rows = " It holds training rows." * head.blend.holds_training_rows
    say(f"\nRecipe: {counted(head.blend.n_parameters, 'parameter')}.{rows}")
    names = [member.name for member in head.blend.members]
    say_table(
        [
            (name, counted(names.count(name), "fit"), f"weight {figure(weight)}")
            for name, weight in head.blend.weights.items()
        ]
    )
    if text := description(head, schema):
        say(f"\n{text}")
    if head.scores:
        is_streamed = not any(trial.n_folds for trial in head.trials)
        say(
            "\nOn the latest rows, each tested before it was learned"
            if is_streamed
            else "\nOn the test rows"
        )
        say_scores(head.scores)
    say()
    say_leaderboard(head)
