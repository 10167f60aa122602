"""Checking rows against a model's profile: all together, and period by period."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from tercet.core.arrays import Indices, Vector
from tercet.core.errors import DataError, ParameterError, counted, listing
from tercet.core.pool import parallel_map
from tercet.deploy.drift import ColumnDrift, column_drift
from tercet.deploy.performance import Alarm, Measurement, Outlook, measurement_of, outlook_of
from tercet.deploy.sources import Rows
from tercet.model.model import Head, Model
from tercet.tables.features import Target
from tercet.tables.frames import values_of
from tercet.tables.schema import Values
from tercet.tables.splits import Splitter
from tercet.tables.words import find_column, folded
from tercet.workflow.labelled import targets_of
from tercet.workflow.row_roles import ROW_ORDER, groups_of, times_of, weights_of

DRIFT_LIMIT = 0.1
# How often each kind of check may go off by chance, over all its columns, targets and periods.
_CHANCE = 0.005
_MOST_PERIODS, _LEAST_PERIOD_ROWS = 12, 100
_MOST_RETIMED_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Check:
    """What was found in some rows. `times` has their first, middle and last, if they have any."""

    n_rows: int
    times: tuple[datetime.datetime | float, ...]
    columns: list[ColumnDrift]
    drift: float
    outlooks: list[Outlook]
    measurements: list[Measurement]
    alarms: list[Alarm]


@dataclass(frozen=True, eq=False)
class Checks:
    name: str
    clock: str | None  # what ordered the periods
    whole: Check
    periods: list[Check]
    importances: Vector
    new_levels: dict[str, list[str]]  # the commonest of each column
    notes: list[str]


def run_checks(
    model: Model,
    rows: Rows,
    time_column: str | None = None,
    since: object = None,
    ignore: Sequence[str] = (),
) -> Checks:
    notes, frame = list(rows.notes), rows.frame
    ignored = [find_column(name, model.schema.names) for name in ignore]
    times = _times(model, rows, time_column)
    if since is not None:
        is_kept = _is_since(times, since)
        frame, times = frame.filter(is_kept), None if times is None else times.filter(is_kept)
    weights = np.ones(len(frame))
    if (name := model.roles.weight) in frame.columns and not frame[name].has_nulls():
        weights = weights_of(frame[name])
    elif name in frame.columns:
        notes.append(f"Every row counts the same, since the weight {name!r} has gaps.")
    order, n_timed = np.flatnonzero(weights), 0
    if not len(order):
        raise DataError(f"{rows.name} has no rows to check.")
    if times is not None:
        order = order[np.argsort(times_of(times.to_frame(), times.name)[order], kind="stable")]
        times = times[order].drop_nulls()  # which are sorted last
        if (n_timed := len(times)) < len(order):
            notes.append(
                f"In no period, for having no time: {counted(len(order) - n_timed, 'row')}."
            )
    if not np.array_equal(order, np.arange(len(frame))):
        frame, weights = frame[order], weights[order]
    periods = [] if times is None else _periods(times.to_physical().to_numpy())
    checker = _Checker(model, frame, weights, times, ignored, 1 + len(periods))
    whole, *parts = parallel_map(checker.check, [slice(0, len(frame)), *periods])
    notes += model.profile.novelties(checker.values)
    new_levels = {
        each.name: _new_levels(frame[each.name], column.levels)
        for each, column in zip(whole.columns, model.schema.columns, strict=True)
        if each.new_share
    }
    clock = None if times is None else times.name
    return Checks(rows.name, clock, whole, parts, checker.importances, new_levels, notes)


class _Checker:
    def __init__(
        self,
        model: Model,
        frame: pl.DataFrame,
        weights: Vector,
        times: pl.Series | None,
        ignored: list[str],
        n_checks: int,
    ) -> None:
        self._model, self._weights, self._times = model, weights, times
        self._chance, self._ignored = _CHANCE / n_checks, ignored
        self.values = values_of(frame, model.schema)
        self.importances = _importances(model)
        # A date has its own rule in the profile, which expects later ones.
        named = {
            folded(name)
            for name in (model.roles.time_column, times is not None and times.name)
            if name
        }
        self._clocks = [
            column.name
            for column in model.schema.columns
            if column.kind == "number" and folded(column.name) in named
        ]
        self._answers = [head.blend.expected(self.values) for head in model.heads]
        self._ys = [
            targets_of(frame[head.task.target], head.task)
            if head.task.target in frame.columns
            else np.full(len(frame), np.nan)
            for head in model.heads
        ]
        groups = groups_of(frame[name]) if (name := model.roles.group) in frame.columns else None
        turns = None if times is None or groups is not None else np.arange(float(len(frame)))
        self._splitter = Splitter(weights, 0, groups, times=turns)

    def check(self, rows: slice) -> Check:
        model, values, weights = self._model, self.values[rows], self._weights[rows]
        chance, columns = self._chance / len(model.schema.columns), []
        for at, name in enumerate(model.schema.names):
            found = column_drift(model.profile, values, at, chance, name in self._clocks)
            columns.append(replace(found, shift=0, fault=None) if name in self._ignored else found)
        parts = self.importances * np.array([each.shift for each in columns]) ** 2
        drift, alarms = math.sqrt(parts.sum()), _column_alarms(columns, parts)
        outlooks, measurements, chance = [], [], self._chance / len(model.heads)
        splitter = self._splitter[np.arange(rows.start, rows.stop)]
        for head, answers, y in zip(model.heads, self._answers, self._ys, strict=True):
            target = Target(y[rows], len(head.task.classes), weights)
            measurements.append(measurement_of(head, answers[rows], target, splitter, chance))
            outlooks.append(outlook_of(head, answers[rows], weights, chance))
            doubts = outlooks[-1].alarms
            if measurements[-1].score and 2 * measurements[-1].n_labelled > len(values):
                doubts = [alarm for alarm in doubts if alarm.kind != "estimate"]
            alarms += measurements[-1].alarms + self._not_from_time(doubts, head, values, weights)
        times = () if self._times is None else self._times[rows]
        ends = tuple(times[at] for at in (0, len(times) // 2, -1)) if len(times) else ()
        return Check(len(values), ends, columns, drift, outlooks, measurements, alarms)

    def _not_from_time(
        self, alarms: list[Alarm], head: Head, values: Values, weights: Vector
    ) -> list[Alarm]:
        """Keep the alarms that stay on when the clocks and ignored columns are as in training."""
        excused = [
            at
            for at, column in enumerate(values.schema.columns)
            if column.kind == "date" or column.name in (*self._clocks, *self._ignored)
        ]
        if not (alarms and excused):
            return alarms
        generator, typical = np.random.default_rng(0), self._model.profile.typical
        sample = generator.permutation(len(values))[:_MOST_RETIMED_ROWS]
        retimed = values[sample]
        retimed.matrix[:, excused] = np.resize(typical[:, excused], (len(sample), len(excused)))
        chance = self._chance / len(self._model.heads)
        again = outlook_of(head, head.blend.expected(retimed), weights[sample], chance)
        return [alarm for alarm in alarms if alarm.kind in [each.kind for each in again.alarms]]


def _column_alarms(columns: list[ColumnDrift], parts: Vector) -> list[Alarm]:
    """Name each broken column, and then the drift that the others add up to."""
    alarms = [
        Alarm(each.fault[0], each.name, f"{each.name!r} {each.fault[1]}.")
        for each in columns
        if each.fault
    ]
    sound = parts * [each.fault is None for each in columns]
    if math.sqrt(sound.sum()) > DRIFT_LIMIT:
        ranked = np.argsort(-sound, kind="stable")[:3]
        names = [columns[at].name for at in ranked if sound[at] >= sound.max() / 10]
        message = (
            f"The inputs have drifted: by {math.sqrt(parts.sum()):.2f} when weighted by "
            f"importance, where the limit is {DRIFT_LIMIT}. Most of that is in {listing(names)}."
        )
        alarms.append(Alarm("drift", None, message))
    return alarms


def _importances(model: Model) -> Vector:
    """Return each column's mean share over the targets. Where none was measured, all are alike."""
    alike = np.full(len(model.schema.columns), 1 / len(model.schema.columns))
    shares = [
        head.reference.importances if head.reference and len(head.reference.importances) else alike
        for head in model.heads
    ]
    return np.asarray(np.mean(shares, axis=0))


def _times(model: Model, rows: Rows, name: str | None) -> pl.Series | None:
    """Take the column that was asked for, or else the log's clock, or else that of training."""
    if name is None and rows.requests is not None:
        return rows.requests["time"].alias("the time of the request")
    usual = model.roles.time_column
    name = name or (usual if usual and (usual == ROW_ORDER or rows.has(usual)) else None)
    return None if name is None else rows.times(name)


def _is_since(times: pl.Series | None, since: object) -> pl.Series:
    if times is None:
        raise ParameterError("--since needs a log, or a table with --time-column.")
    is_date = times.dtype.is_temporal()
    try:
        first = datetime.datetime.fromisoformat(str(since)) if is_date else float(str(since))
    except ValueError:
        example = "a date such as 2024-01-31 or 2024-01-31T12:00" if is_date else "a number"
        raise ParameterError(f"--since takes {example} here, not {since!r}.") from None
    if isinstance(first, datetime.datetime) and first.tzinfo:
        first = first.astimezone(datetime.UTC).replace(tzinfo=None)
    return times >= first


def _periods(times: Indices | Vector) -> list[slice]:
    """Cut sorted times into periods of about as many rows each, with no time in two of them."""
    n_periods = min(_MOST_PERIODS, len(times) // _LEAST_PERIOD_ROWS)
    cuts = [0]
    for rank in np.arange(1, n_periods) * len(times) // max(n_periods, 1):
        ends = [int(np.searchsorted(times, times[rank], side)) for side in ("left", "right")]
        cut = min(ends, key=lambda end: abs(end - rank))
        if min(cut - cuts[-1], len(times) - cut) >= _LEAST_PERIOD_ROWS / 2:
            cuts.append(cut)
    return [slice(*ends) for ends in pairwise([*cuts, len(times)])] if len(cuts) > 1 else []


def _new_levels(cells: pl.Series, levels: Sequence[str]) -> list[str]:
    new = cells.filter(~cells.is_in(list(levels))).alias("level")
    return (
        new.value_counts().sort("count", "level", descending=[True, False])["level"][:5].to_list()
    )
