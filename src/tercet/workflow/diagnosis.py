"""Where a model fails, what drives it, and what would help."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.pool import parallel_map
from tercet.model.blend import Blend
from tercet.model.results import figure
from tercet.tables.schema import Column, Values, moment_of
from tercet.workflow.designs import Designs
from tercet.workflow.examples import Examples
from tercet.workflow.footprint import batch_row_seconds
from tercet.workflow.goal import Goal
from tercet.workflow.probe import Probe, Prober
from tercet.workflow.scoring import METRICS, Metric, Predictions

_MOST_SLICES = 6
_MOST_SHUFFLED_COLUMNS = 40
_MOST_DEPENDENCES = 4
_MOST_LEVELS = 8


@dataclass(frozen=True)
class Slice:
    column: str
    condition: str
    n_rows: int
    score: float


@dataclass(frozen=True)
class Importance:
    column: str
    rise: float  # of the loss, when the column is shuffled
    error: float


@dataclass(frozen=True)
class Dependence:
    """The mean prediction with the column set to each value: a line for each of `labels`."""

    column: str
    kind: str
    measure: str
    values: list[float] | list[str]
    labels: list[str]
    means: list[list[float]]


@dataclass(frozen=True)
class Curve:
    sizes: list[int]
    train: list[float]
    held_out: list[float]


def row_metric(goal: Goal) -> Metric:
    """Return the metric, unless it is one that says little of a few rows."""
    if goal.task.kind == "regression":
        return METRICS["rmse"] if goal.metric.name == "r2" else goal.metric
    return METRICS["log_loss"]


def _row_losses(goal: Goal, predictions: Predictions) -> Vector:
    if goal.task.kind == "regression":
        errors = np.abs(predictions.y - predictions.decided)
        return errors**2 if goal.has_usual_loss else errors
    own = predictions.expected[np.arange(len(predictions.y)), predictions.y.astype(np.int64)]
    return -np.log(np.maximum(own, 1e-15))


def worst_slices(goal: Goal, values: Values, predictions: Predictions) -> list[Slice]:
    """Find each column's range or level of highest loss, where chance does not explain it."""
    step = len(values) // 30_000 + 1
    values, predictions = values[::step], predictions[::step]
    losses, weights = _row_losses(goal, predictions), predictions.weights
    mean, least_rows = np.average(losses, weights=weights), max(10, len(losses) // 100)
    found = []
    for column, cells in zip(values.schema.columns, values.matrix.T, strict=True):
        codes, conditions = _ranges(column, cells)
        counts = np.bincount(codes)
        means = np.bincount(codes, losses * weights) / np.maximum(
            np.bincount(codes, weights), 1e-300
        )
        is_sure = (means - mean) * np.sqrt(counts) > 3 * losses.std()
        means[~is_sure | (counts < least_rows)] = 0
        if means.max() > 1.2 * mean:
            found.append(
                (means.max(), column.name, conditions[means.argmax()], codes == means.argmax())
            )
    worst = sorted(found, key=lambda entry: -entry[0])[:_MOST_SLICES]
    metric = row_metric(goal)
    return [
        Slice(name, text, int(rows.sum()) * step, metric(predictions[rows]))
        for _, name, text, rows in worst
    ]


def _ranges(column: Column, cells: Vector) -> tuple[Indices, list[str]]:
    """Put each row in a level or a fifth of the range, and say what each of those is."""
    is_gap = np.isnan(cells)
    if column.kind == "text" or is_gap.all():
        return (~is_gap).astype(np.int64), ["is empty", "is not empty"]
    if column.kind == "category":
        names = [f"is {level}" for level in column.levels]
        return np.where(is_gap, 0, cells + 2).astype(np.int64), ["is empty", "is new", *names]
    known = np.sort(cells[~is_gap])
    lows = np.unique(known[(np.arange(5) * len(known)) // 5])
    lows = distinct if len(distinct := np.unique(known)) <= _MOST_LEVELS else lows
    highs = np.append(known[np.searchsorted(known, lows[1:]) - 1], known[-1])
    show = partial(_shown, column)
    names = [
        f"is {show(low)}" if low == high else f"is from {show(low)} to {show(high)}"
        for low, high in zip(lows, highs, strict=True)
    ]
    return np.where(is_gap, 0, np.searchsorted(lows, cells, "right")), ["is empty", *names]


def _shown(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(moment_of(value).date())
    return f"{value:.0f}" if value == round(value) and abs(value) < 1e4 else figure(value)


class Inspector:
    """Asks a model about changed copies of held-out rows, within `work` seconds of one core."""

    def __init__(self, goal: Goal, blend: Blend, examples: Examples, work: float) -> None:
        self._goal, self._blend, self._examples = goal, blend.lean(), examples
        row_seconds = 1e-7 + sum(
            batch_row_seconds(member) + 4e-9 * len(member.encoding.steps)
            for member in self._blend.members
        )
        self._n_predictions = work / row_seconds

    def importances(self, hints: dict[str, float]) -> list[Importance]:
        """Shuffle each column in turn; of very many, those that `hints` ranks highest."""
        names = sorted(self._examples.names, key=lambda name: -hints.get(name, 0))[
            :_MOST_SHUFFLED_COLUMNS
        ]
        n_rows = int(np.clip(0.7 * self._n_predictions / (len(names) + 1), 100, 3000))
        generator, metric = np.random.default_rng(0), row_metric(self._goal)
        sample = self._examples[
            np.resize(
                generator.permutation(len(self._examples)), min(n_rows, 5 * len(self._examples))
            )
        ]
        order = generator.permutation(len(sample))

        def predictions(name: str | None) -> Predictions:
            matrix = sample.values.matrix.copy()
            if name is not None:
                matrix[:, sample.names.index(name)] = matrix[order, sample.names.index(name)]
            scores = self._blend.scores(replace(sample.values, matrix=matrix))
            return self._goal.predictions(sample.target, scores)

        unchanged, *shuffled = parallel_map(predictions, [None, *names])
        found, n_distinct = [], min(len(sample), len(self._examples))
        for name, changed in zip(names, shuffled, strict=True):
            rise = metric(changed) - metric(unchanged)
            changes = _row_losses(self._goal, changed) - _row_losses(self._goal, unchanged)
            relative_error = changes.std() / np.sqrt(n_distinct) / (abs(changes.mean()) or 1.0)
            found.append(Importance(name, rise, float(abs(rise) * relative_error)))
        return sorted(found, key=lambda importance: -importance.rise)

    def dependences(self, importances: Sequence[Importance]) -> list[Dependence]:
        columns = {column.name: column for column in self._examples.values.schema.columns}
        names = [
            each.column
            for each in importances
            if each.rise > 0 and columns[each.column].kind != "text"
        ]
        found = parallel_map(
            lambda name: self._dependence(columns[name]), names[:_MOST_DEPENDENCES]
        )
        return [dependence for dependence in found if len(dependence.values) > 1]

    def _dependence(self, column: Column) -> Dependence:
        values, task = self._examples.values, self._goal.task
        at = values.schema.names.index(column.name)
        known = values.matrix[:, at][
            values.matrix[:, at] >= (0 if column.kind == "category" else -np.inf)
        ]
        grid, counts = np.unique(known, return_counts=True)
        if column.kind == "category":
            grid = grid[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]
        elif len(grid) > 24:
            grid = np.unique(np.quantile(known, np.linspace(0.02, 0.98, 16), method="nearest"))
        n_rows = int(np.clip(0.3 * self._n_predictions / (16 * _MOST_DEPENDENCES), 30, 400))
        rows = np.random.default_rng(0).permutation(len(values))[:n_rows]
        matrix = np.tile(values.matrix[rows], (len(grid), 1))
        matrix[:, at] = grid.repeat(len(rows))
        expected: Matrix = self._blend.expected(replace(values, matrix=matrix))
        weights = (
            None if self._examples.target.weights is None else self._examples.target.weights[rows]
        )
        means = np.average(expected.reshape(len(grid), len(rows), expected.shape[1]), 1, weights).T
        shown = [task.positive] if task.kind == "binary" else [0]
        if task.kind == "multiclass" and len(grid):
            shown = sorted(np.argsort(-np.ptp(means, axis=1))[:4].tolist())
        labels = [task.labels[line] for line in shown] if task.labels else [task.target]
        points = (
            [column.levels[int(code)] for code in grid]
            if column.kind == "category"
            else grid.tolist()
        )
        measure = "Mean probability" if task.labels else "Mean prediction"
        return Dependence(column.name, column.kind, measure, points, labels, means[shown].tolist())


def curves(examples: Examples, prober: Prober) -> tuple[Curve, Curve] | None:
    """Score a quick model as its rows grow, and as its trees do."""
    sample = examples[examples.sample(prober.most_rows, examples.splitter.groups)]
    train, held_out = (sample[rows] for rows in sample.splitter.hold_out(0.25))
    if min(len(train), len(held_out)) < 20:
        return None
    goal, metric = prober.goal, row_metric(prober.goal)
    whole = Designs(train, goal.settings.seed)
    whole.get("trees")

    def scores(point: tuple[float, int | None]) -> tuple[int, float, float] | None:
        share, n_leaves = point
        if time_is_up():
            return None
        part = train[train.sample(int(share * len(train)))]
        designs = whole if share == 1 else Designs(part, goal.settings.seed)
        fixed: dict[str, Any] = {
            "stops": False,
            "max_leaf_nodes": n_leaves,
            "n_estimators": 40,
            "min_samples_leaf": 2,
        }
        probe: Probe = prober(designs, held_out, **(fixed if n_leaves else {}))
        own, new = (
            metric(goal.predictions(rows.target, probe.member.scores(goal.link, rows.values)))
            for rows in (part[part.sample(2000)], held_out)
        )
        return n_leaves or len(part), own, new

    most_leaves = [leaves for leaves in (2, 4, 16, 64) if leaves <= len(train) / 4]
    points = [(share, None) for share in (0.125, 0.25, 0.5, 1)] + [(1, n) for n in most_leaves]
    found = parallel_map(scores, points)
    if None in found:
        return None
    learning, capacity = (
        Curve(*map(list, zip(*part, strict=True))) for part in (found[:4], found[4:])
    )
    return learning, capacity
