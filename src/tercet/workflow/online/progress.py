"""A stream's test-then-train scores, beside those of answers that need no model."""

import numpy as np
import polars as pl

from tercet.core.arrays import Matrix
from tercet.core.errors import counted
from tercet.learners.online.committee import Committee, Drift
from tercet.learners.online.judging import BASELINE, BLEND, FIRST_FAMILY, PERSISTENCE
from tercet.model.results import figure


def scores_between(
    committee: Committee, start: tuple[int, Matrix], stop: tuple[int, Matrix]
) -> dict[str, float]:
    """Score the rows between two marks, each a count of rows and the totals up to there."""
    means = (stop[1] - start[1]) / (stop[0] - max(start[0], 1))
    if len(committee.counts):
        names, main, other = ("accuracy", "log_loss"), means[:, 1], means[BLEND, 0]
    else:
        names, main, other = ("rmse", "mae"), np.sqrt(means[:, 0].clip(0)), means[BLEND, 1]
    scores = {names[0]: main[BLEND], "baseline": main[BASELINE], "previous_row": main[PERSISTENCE]}
    if len(committee.families) > 1:
        scores |= zip(committee.families, main[FIRST_FAMILY:], strict=True)
    return {name: float(score) for name, score in (scores | {names[1]: other}).items()}


def history_of(committee: Committee) -> pl.DataFrame:
    """Return the scores of each stretch of rows, and last those of all rows."""
    every = [np.zeros_like(committee.totals), *committee.history]
    marks = [(at * committee.stretch, totals) for at, totals in enumerate(every)]
    if marks[-1][0] < committee.n_rows:
        marks.append((committee.n_rows, committee.totals))
    spans = [*zip(marks, marks[1:], strict=False), (marks[0], marks[-1])]  # noqa: RUF007
    return pl.DataFrame(
        [
            {
                "first_row": start[0] + 1,
                "last_row": stop[0],
                **scores_between(committee, start, stop),
            }
            for start, stop in spans
        ]
    )


def progress_line(committee: Committee, since: tuple[int, Matrix]) -> str:
    now = committee.n_rows, committee.totals
    (name, whole), *_ = scores_between(committee, (0, np.zeros_like(now[1])), now).items()
    lately = scores_between(committee, since, now)
    return (
        f"{counted(now[0], 'row')}: {name} {figure(whole)}. On the last {now[0] - since[0]:,}: "
        f"{figure(lately[name])} (baseline {figure(lately['baseline'])}, "
        f"previous row {figure(lately['previous_row'])})."
    )


def drift_line(committee: Committee, count: int) -> str:
    """Tell of the latest drifts."""
    drift = committee.drifts[-1]
    when = "Drift at" if count == 1 else f"{count:,} drifts, the last at"
    action = " New learners started beside the old." * committee.adapts
    return f"{when} row {drift.row:,}: {_rise(drift, len(committee.counts) > 0)}.{action}"


def _rise(drift: Drift, has_classes: bool) -> str:
    if has_classes:
        return f"the error rate rose from {drift.before:.1%} to {drift.after:.1%}"
    before, after = (level / max(1 - level, 1e-3) for level in (drift.before, drift.after))
    return f"the usual error rose from {before:.2f} to {after:.2f} times the baseline's"
