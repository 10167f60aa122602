"""Scores, leaderboards and findings as the commands print them."""

from collections.abc import Sequence

from tercet.cli.terminal import say, say_table, say_wrapped
from tercet.model.model import Head
from tercet.model.results import Score, figure

_MARKS = {"question": "? ", "warning": "! ", "note": "- "}


def say_leaderboard(head: Head, most: int | None = None) -> None:
    n_folds = max(trial.n_folds for trial in head.trials)
    how = {0: "Tested, then learned", 1: "Validation"}.get(n_folds, "Cross-validation")
    rows = [(how, head.metric, "share")]
    for at, trial in enumerate(head.trials):
        is_whole = trial.n_folds == n_folds
        if most is None or (at < most and is_whole) or trial.name == "baseline":
            name = trial.name if is_whole else f"{trial.name} ({trial.n_folds} of {n_folds} folds)"
            rows.append((name, figure(trial.score), f"{trial.weight:.0%}" if trial.weight else ""))
    say_table(rows)


def say_scores(scores: Sequence[Score]) -> None:
    rows = [
        (each.metric, figure(each.value), f"{figure(each.low)} to {figure(each.high)}")
        for each in scores
    ]
    say_table([("metric", "value", "95% interval"), *rows])


def say_multilabel(scores: dict[str, float]) -> None:
    if scores:
        say("\nAll labels together")
        say_table([(name, figure(value)) for name, value in scores.items()])


def say_findings(findings: Sequence[tuple[str, str]]) -> None:
    """Print levels and messages, the questions first."""
    if findings:
        say()
    for level, message in sorted(findings, key=lambda finding: list(_MARKS).index(finding[0])):
        say_wrapped(message, _MARKS[level])
