"""tercet train."""

import math
from pathlib import Path
from typing import Annotated, Any

from tercet.cli import options as shared
from tercet.cli.options import option
from tercet.cli.terminal import progress, say, say_wrapped
from tercet.core.deadline import deadline

# Python's own start, before any of this runs, and its exit.
_UNCLOCKED_SECONDS = 0.35


@shared.reads_tables
def command(
    table: shared.File,
    target: Annotated[list[str], option("The column to predict. May be repeated.", "COLUMN")],
    out: Annotated[Path, option("Where to write. Default: tercet-out.", "FOLDER")] = Path(
        "tercet-out"
    ),
    overwrite: shared.Overwrite = False,
    time: Annotated[float | None, option("A deadline for the whole command.", "SECONDS")] = None,
    metric: Annotated[
        str | None, option("What to judge by. Default: log_loss or rmse.", "NAME")
    ] = None,
    task: shared.Task = None,
    positive: Annotated[
        str | None, option("The class of interest. Default: the rarer.", "LABEL")
    ] = None,
    test: Annotated[
        str | None, option("Test on this table, and never learn from it.", "FILE")
    ] = None,
    ignore: shared.Ignore = None,
    keep: shared.Keep = None,
    group: shared.Group = None,
    time_column: shared.TimeColumn = None,
    weight: shared.Weight = None,
    split_column: Annotated[
        str | None, option("Split by this column's train and test, or by its folds.", "COLUMN")
    ] = None,
    folds: Annotated[int | None, option("Cross-validation folds. Default: 6.", "N")] = None,
    seed: shared.Seed = None,
    models: Annotated[
        list[str] | None,
        option(
            "Try only these, joined by commas: boosting, forest, linear, neural, svm, neighbors, "
            "bayes, tree, rules.",
            "NAMES",
        ),
    ] = None,
    interpretable: Annotated[
        bool,
        option(
            "Keep to a small tree, a rule set or a sparse linear model.", None, "--interpretable"
        ),
    ] = False,
    objective: Annotated[
        str | None, option("A regression's loss: absolute, huber, poisson or quantile:0.9.", "LOSS")
    ] = None,
    min_precision: Annotated[
        float | None, option("Set the threshold to reach this precision.", "SHARE")
    ] = None,
    min_recall: Annotated[
        float | None, option("Set the threshold to reach this recall.", "SHARE")
    ] = None,
    costs: Annotated[
        str | None,
        option(
            "What each mistake costs, with a row for each true class: '0,1;5,0', or a file.",
            "MATRIX",
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        option("How many values a regression's intervals hold. Default: 0.9.", "SHARE"),
    ] = None,
    text_model: Annotated[
        str | None, option("Embed free text with this pretrained model or folder.", "NAME")
    ] = None,
    max_latency: Annotated[
        float | None,
        option("The most that predicting one row may take. Default: 1.", "MILLISECONDS"),
    ] = None,
    n_jobs: shared.Jobs = None,
    cluster: shared.Cluster = None,
    insecure: shared.Insecure = False,
    types: shared.Types = None,
    **reading: Any,
) -> None:
    """Take a table to a tested model and its report."""
    keywords = shared.keywords(locals())
    with deadline((time or math.inf) - _UNCLOCKED_SECONDS), progress():
        from tercet.workflow.first_run import compiling_ahead

        with compiling_ahead(is_needed=not (models or cluster)):
            from tercet.api.training import train

            model = train(**keywords)
    _show(model, out)


def _show(model: Any, out: Path) -> None:
    from tercet.cli.results import say_findings, say_leaderboard, say_multilabel
    from tercet.core.model_file import MODEL_NAME

    data = model.report.data
    for head, target in zip(model.heads, data["targets"], strict=True):
        say(f"\nTarget {head.task.target!r}: {head.task}")
        if len(model.heads) == 1:
            say_leaderboard(head, most=6)
            say()
        if target["description"]:
            say(f"{target['description']}\n")
        say_wrapped(f"{target['verdict']} {target['comparison']}")
        if head.decision.threshold is not None or head.decision.costs is not None:
            say_wrapped(target["decision"])
    say_multilabel(data["multilabel"])
    say_findings([(finding["level"], finding["message"]) for finding in data["findings"]])
    say(f"\nModel:  {out / MODEL_NAME}\nReport: {out / 'report.html'}")
