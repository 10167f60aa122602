"""What the checks found, as plain data and as a page."""

import datetime
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import numpy as np

from tercet.deploy.drift import ColumnDrift
from tercet.deploy.monitoring import DRIFT_LIMIT, Check, Checks
from tercet.deploy.performance import SHIFT_LIMIT
from tercet.model.model import Model
from tercet.model.results import figure
from tercet.report.rendering import Document, render
from tercet.workflow.scoring import metric_named

_MOST_RANGES = 6


class Monitoring(Document):
    """What `monitor` found. `data` is the content of monitor.json. A notebook shows the page."""

    def __init__(self, model: Model, checks: Checks) -> None:
        self._checks = checks
        super().__init__(_summary(model, checks))

    @property
    def needs_attention(self) -> bool:
        return bool(self.alarms)

    @property
    def alarms(self) -> list[str]:
        return [alarm["message"] for alarm in self.data["alarms"]]

    def _page(self) -> str:
        pictures = []
        if self._checks.periods:
            from tercet.deploy.monitoring_figures import pictures_of

            pictures = pictures_of(self.data, [each.times[1] for each in self._checks.periods])
        return render("monitor.html", self.data | {"pictures": pictures}, "tercet.deploy")

    def __repr__(self) -> str:
        return f"<tercet monitoring: {' '.join(self.alarms) or 'All is well.'}>"


def _summary(model: Model, checks: Checks) -> dict[str, Any]:
    whole, periods = _facts(checks.whole), list(map(_facts, checks.periods))
    # A past period that has mended needs no attention now, so only the latest adds its alarms.
    said = [(alarm["kind"], alarm["column"]) for alarm in whole["alarms"]]
    alarms = whole["alarms"] + [
        alarm | {"message": f"Since {latest['first']}: {alarm['message']}"}
        for latest in periods[-1:]
        for alarm in latest["alarms"]
        if (alarm["kind"], alarm["column"]) not in said
    ]
    columns = [_column(model, checks, at) for at in range(len(model.schema.columns))]
    columns.sort(
        key=lambda c: (not c["fault"], -c["importance"] * c["shift"] ** 2, -c["importance"])
    )
    targets = [
        {
            "target": head.task.target,
            "task": head.task.kind,
            "positive": head.task.labels[head.task.positive]
            if head.task.kind == "binary"
            else None,
            "metric": head.metric,
            "title": metric_named(head.metric).title,
            "tested": asdict(head.scores[0]) if head.scores else None,
            "estimate_in_training": head.reference and head.reference.estimate,
            "interval_coverage": head.bands and head.bands.coverage,
            **facts,
        }
        for head, facts in zip(model.heads, whole["targets"], strict=True)
    ]
    return {
        "table": checks.name,
        "needs_attention": bool(alarms),
        **whole,
        "alarms": alarms,
        "targets": targets,
        "n_training_rows": model.profile.n_rows,
        "limits": {"drift": DRIFT_LIMIT, "prediction_shift": SHIFT_LIMIT},
        "columns": columns,
        "time_column": checks.clock,
        "periods": periods,
        "notes": checks.notes,
    }


def _facts(check: Check) -> dict[str, Any]:
    times: list[str | None] = [*map(_moment, check.times)] or [None]
    targets = [
        {
            "n_labelled": measurement.n_labelled,
            "measured": measurement.score and asdict(measurement.score),
            "estimate": outlook.estimate,
            "prediction_shift": outlook.shift,
            "mean_prediction": outlook.mean,
            "mean_truth": measurement.mean,
            "coverage": measurement.coverage,
        }
        for outlook, measurement in zip(check.outlooks, check.measurements, strict=True)
    ]
    return {
        "n_rows": check.n_rows,
        "first": times[0],
        "last": times[-1],
        "drift": check.drift,
        "alarms": [alarm._asdict() for alarm in check.alarms],
        "targets": targets,
    }


def _moment(time: datetime.datetime | float) -> str:
    if isinstance(time, datetime.datetime):
        return time.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    return f"{time:.15g}"


def _column(model: Model, checks: Checks, at: int) -> dict[str, Any]:
    found, profile = checks.whole.columns[at], model.profile
    return {
        "name": found.name,
        "kind": model.schema.columns[at].kind,
        "importance": checks.importances[at],
        "distance": found.distance,
        "shift": found.shift,
        "fault": found.fault and found.fault[0],
        "gap_share": found.gap_share,
        "gap_share_in_training": profile.gap_shares[at],
        "new_share": found.new_share,
        "new_categories": checks.new_levels.get(found.name, []),
        "ranges": _ranges(model, found, at),
    }


def _ranges(model: Model, found: ColumnDrift, at: int) -> list[dict[str, Any]]:
    """Return the shares of the rows in a few ranges or levels, in training and now."""
    column, profile = model.schema.columns[at], model.profile
    edges = profile.edges[at][np.isfinite(profile.edges[at])]
    gaps = np.array([profile.gap_shares[at], found.gap_share])
    counts = np.column_stack([profile.counts[at], found.counts])
    shares = counts / np.maximum(counts.sum(axis=0), 1) * (1 - gaps)
    if column.kind == "category":
        changes = np.abs(np.diff(shares[: len(edges)]))[:, 0]
        kept = np.sort(np.argsort(-changes, kind="stable")[:_MOST_RANGES])
        new = np.array([0, found.new_share])
        ranges = [(column.levels[int(edges[place])], shares[place]) for place in kept]
        ranges += [("(others)", 1 - gaps - new - shares[kept].sum(axis=0)), ("(new)", new)]
    else:
        step = len(edges) // _MOST_RANGES + 1
        stops = list(range(step, len(edges) + 1, step))
        ends = [_edge(column.kind, edges[stop - 1]) for stop in stops]
        names = [f"{low} to {high}" for low, high in pairwise(ends)]
        names = [f"under {ends[0]}", *names, f"over {ends[-1]}"] if ends else ["(any value)"]
        ranges = list(zip(names, np.add.reduceat(shares, [0, *stops]), strict=True))
    return [
        {"range": name, "training": both[0], "now": both[1]}
        for name, both in (*ranges, ("(empty)", gaps))
        if both.max() > 1e-9
    ]


def _edge(kind: str, edge: float) -> str:
    if kind == "date":
        return str(np.datetime64(int(edge), "s").astype("datetime64[D]"))
    return figure(edge) + " terms" * (kind == "text")
