"""What the learners minimize, what they are judged by, and how their outputs become answers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.metrics.probabilities import counts_above
from tercet.model.task import Bands, Decision, Task
from tercet.objectives import (
    AbsoluteError,
    CostMatrix,
    Huber,
    LogLoss,
    Loss,
    Poisson,
    Quantile,
    SquaredError,
)
from tercet.objectives.base import link_of
from tercet.objectives.links import invert_link
from tercet.optimizers.line_search import best_constant
from tercet.tables.features import Target
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.workflow.examples import Examples
from tercet.workflow.scoring import ALIASES, METRICS, Metric, Predictions, metric_named
from tercet.workflow.settings import Settings, expect_choice

_OBJECTIVES = ("squared", "absolute", "huber", "poisson", "quantile")
_LEAST_BAND_ROWS = 400
_MOST_BANDS = 10


@dataclass(frozen=True, eq=False)
class Goal:
    task: Task
    loss: Loss
    metric: Metric
    costs: CostMatrix | None
    settings: Settings

    @property
    def link(self) -> str:
        return link_of(self.loss)

    @property
    def has_usual_loss(self) -> bool:
        return isinstance(self.loss, LogLoss | SquaredError)

    @property
    def target_scale(self) -> Literal["own", "standard"]:
        """Under squared error a target may be standardized, so that its unit cannot matter."""
        return "standard" if isinstance(self.loss, SquaredError) else "own"

    def constant(self, target: Target) -> Vector:
        """Return the scores of least loss that are the same for every row: the baseline's."""
        y, weights = target.y, target.weights
        # A class with one row is never held out, but is not impossible: it gets half a row.
        if target.n_classes and len(absent := np.setdiff1d(np.arange(target.n_classes), y)):
            weights = np.ones(len(y)) if weights is None else weights
            y, weights = np.append(y, absent), np.append(weights, np.full(len(absent), 0.5))
        return best_constant(self.loss, y, weights, target.n_outputs)

    def losses(self, target: Target, scores: Matrix) -> Vector:
        return self.loss.value(target.y, scores[:, 0] if scores.shape[1] == 1 else scores)

    def mean_loss(self, target: Target, scores: Matrix) -> float:
        return float(np.average(self.losses(target, scores), weights=target.weights))

    def predictions(
        self, target: Target, scores: Matrix, rule: Decision | None = None
    ) -> Predictions:
        """Decide on held-out scores, by the given rule or by the one that suits them."""
        expected = invert_link(self.link, scores)
        return Predictions.of(self.task, target, expected, rule or self._decision(target, expected))

    def _decision(self, target: Target, expected: Matrix) -> Decision:
        task, settings = self.task, self.settings
        if self.costs is not None or task.kind == "regression":
            return Decision(costs=self.costs)
        has_floor = settings.min_precision or settings.min_recall
        if self.metric.name == "balanced_accuracy" and not has_floor:
            counts = np.bincount(target.y.astype(np.int64), target.weights, len(task.classes))
            shares = (counts + 1) / (counts + 1).sum()
            if task.kind == "binary":
                return Decision(float(shares[task.positive]))
            return Decision(costs=CostMatrix((1 - np.eye(len(shares))) / shares[:, None]))
        is_positive = target.y == task.positive
        if (
            task.kind != "binary"
            or not (has_floor or self.metric.name == "f1")
            or not is_positive.any()
        ):
            return Decision()
        counts_by_threshold = counts_above(
            is_positive, expected[:, task.positive], True, target.weights
        )
        return Decision(_threshold(*counts_by_threshold, settings))


def _threshold(thresholds: Vector, right: Vector, wrong: Vector, settings: Settings) -> float:
    if not (least := settings.min_precision or settings.min_recall):
        # For calibrated probabilities the best threshold is half the best F1 (Lipton and others).
        return float(np.max(right / (right + wrong + right[-1])))
    chances = right + wrong if settings.min_precision else np.full(len(right), right[-1])
    shares = right / chances
    # A floor that is only just met here would be missed half the time on new rows.
    for margin in (1.0, 0.0):
        meets = np.flatnonzero(shares >= least + margin * np.sqrt(least * (1 - least) / chances))
        if len(meets):
            return float(thresholds[meets[-1] if settings.min_precision else meets[0]])
    return float(thresholds[np.argmax((right + 1) / (chances + 2))])


def bands_of(predictions: Predictions, coverage: float) -> Bands:
    """Find conformal intervals from out-of-fold errors, apart for each range of predictions."""
    guesses, errors = predictions.decided, predictions.y - predictions.decided
    n_bands = int(np.clip(len(guesses) * (1 - coverage) * 10 // _LEAST_BAND_ROWS, 1, _MOST_BANDS))
    edges = np.unique(np.quantile(guesses, np.arange(1, n_bands) / n_bands))
    band_of, reaches = np.searchsorted(edges, guesses), np.empty((len(edges) + 1, 2))
    for band in range(len(reaches)):
        rows = band_of == band if np.sum(band_of == band) >= 20 else np.ones(len(errors), np.bool_)
        level = min(1.0, (1 + coverage) / 2 * (1 + 1 / np.count_nonzero(rows)))
        for end, sign in enumerate((-1, 1)):
            own, weights = sign * errors[rows], predictions.weights[rows]
            reach = np.quantile(own, level, method="inverted_cdf", weights=weights)
            reaches[band, end] = sign * max(reach, 0)
    return Bands(coverage, edges, reaches, 0.0 if predictions.y.min() >= 0 else -np.inf)


def goal_of(examples: Examples, settings: Settings) -> Goal:
    task = examples.task
    if task.kind != "binary" and (settings.min_precision or settings.min_recall):
        raise ParameterError(f"--min-precision and --min-recall need two classes; this is {task}.")
    name = (settings.metric or "").lower().replace("-", "_")
    name = ALIASES.get(name, name)
    if name:
        suited = [known for known, metric in METRICS.items() if task.kind in metric.tasks]
        expect_choice(f"For {task.kind}, --metric", name, suited)
    if name == "cost" and settings.costs is None:
        raise ParameterError("--metric cost needs --costs.")
    costs = None if settings.costs is None else _costs(settings.costs, task)
    if task.kind == "regression":
        implied = {"mae": "absolute", "poisson_deviance": "poisson"}.get(name, "squared")
        loss, usual = _regression_loss(settings.objective or implied, examples.target.y)
    elif settings.objective not in (None, "log_loss"):
        raise ParameterError(f"--objective is for regression, and this is {task}.")
    else:
        loss, usual = LogLoss(), "log_loss" if costs is None else "cost"
    return Goal(task, loss, metric_named(name or usual), costs, settings)


def _regression_loss(objective: str, y: Vector) -> tuple[Loss, str]:
    """Return the loss that is written as in "quantile:0.9", and the metric that goes with it."""
    name, _, text = objective.lower().partition(":")
    name = name.removesuffix("_error")
    expect_choice("--objective", name, _OBJECTIVES)
    try:
        number = float(text) if text else None
    except ValueError:
        raise ParameterError(f"--objective {objective} must end in a number.") from None
    if name == "quantile":
        loss = Quantile(0.5 if number is None else number)
        return loss, f"pinball:{loss.quantile}"
    if name == "huber":
        deviations = np.abs(y - np.median(y))
        usual = float(np.median(deviations) or deviations.mean())
        return Huber(usual if number is None else number), "mae"
    if name == "poisson":
        Poisson().check_target(y)
        return Poisson(), "poisson_deviance"
    return (AbsoluteError(), "mae") if name == "absolute" else (SquaredError(), "rmse")


def _costs(given: Any, task: Task) -> CostMatrix:
    """Read a matrix, rows of numbers as in "0,1;5,0", or a table with the labels on its edges."""
    if task.kind == "regression":
        raise ParameterError("--costs is for classes, and this is regression.")
    if isinstance(given, os.PathLike) or (isinstance(given, str) and Path(given).is_file()):
        frame = load_table(given, ReadOptions(header=True)).frame
        rows, columns = (
            [task.position_of(n) for n in ns] for ns in (frame[:, 0], frame.columns[1:])
        )
        if any(
            sorted(found, key=str) != sorted(range(len(task.classes)), key=str)
            for found in (rows, columns)
        ):
            raise DataError(
                f"{given} must have a row for each true class and a column for each predicted "
                f"one, labelled {listing(task.labels)}."
            )
        given = frame[:, 1:].to_numpy()[np.argsort(np.array(rows))][
            :, np.argsort(np.array(columns))
        ]
    elif isinstance(given, str):
        try:
            given = [[float(cell) for cell in row.split(",")] for row in given.split(";")]
        except ValueError:
            raise ParameterError(
                f"--costs takes a file, or rows of numbers such as '0,1;5,0', not {given!r}."
            ) from None
    costs = given if isinstance(given, CostMatrix) else CostMatrix(given)
    costs.expect_classes(len(task.classes))
    return costs
