"""The metrics by name, and how sure a score is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet import metrics
from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError
from tercet.model.results import Score
from tercet.model.task import Decision, Task
from tercet.tables.features import Target
from tercet.tables.splits import Splitter

# A metric's value on what a mask or a slice picks of the rows, or of the blocks that sum them up.
Statistic = Callable[[Any], float]

_Z = 1.959964
_CLASSES, _BINARY, _NUMBERS = ("binary", "multiclass"), ("binary",), ("regression",)


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's answers for labelled rows. `decided` is a class position or a number."""

    task: Task
    y: Vector
    weights: Vector
    expected: Matrix
    decided: Vector
    decision: Decision

    @classmethod
    def of(cls, task: Task, target: Target, expected: Matrix, decision: Decision) -> Self:
        weights = np.ones(len(expected)) if target.weights is None else target.weights
        if task.kind == "regression":
            return cls(task, target.y, weights, expected, expected[:, 0], decision)
        y, decided = target.y.astype(np.int64), decision(task, expected)
        return cls(task, y, weights, expected, decided, decision)  # type: ignore[arg-type]

    def __getitem__(self, rows: Any) -> Self:
        parts = self.y[rows], self.weights[rows], self.expected[rows], self.decided[rows]
        return type(self)(self.task, *parts, self.decision)

    @property
    def positive_chances(self) -> tuple[Any, Vector]:
        return self.y == self.task.positive, self.expected[:, self.task.positive]


@dataclass(frozen=True)
class Metric:
    """`best` is 1 where more is better and 0 where less is. A share lies between the two."""

    name: str
    title: str
    tasks: tuple[str, ...]
    measure: Callable[[Predictions], float]
    best: int = 0
    is_share: bool = False

    def __call__(self, predictions: Predictions) -> float:
        """Return the value, or NaN where it has none, as for the AUC of one class."""
        try:
            return float(self.measure(predictions))
        except DataError:
            return np.nan

    def shortfall(self, value: float) -> float:
        """Return how far a value is from perfect."""
        return np.inf if np.isnan(value) else abs(value - self.best)


def _of_answers(function: Any, **options: Any) -> Callable[[Predictions], float]:
    return lambda p: function(p.y, p.decided, sample_weight=p.weights, **options)


def _of_chances(function: Any) -> Callable[[Predictions], float]:
    return lambda p: function(
        p.y, p.expected, labels=np.arange(len(p.task.classes)), sample_weight=p.weights
    )


def _of_positives(function: Any) -> Callable[[Predictions], float]:
    """Measure the positive class if there are two, and else take the mean over the classes."""

    def measure(p: Predictions) -> float:
        average = "binary" if p.task.kind == "binary" else "macro"
        return _of_answers(function, average=average, pos_label=p.task.positive)(p)

    return measure


def _average_precision(p: Predictions) -> float:
    return metrics.average_precision_score(*p.positive_chances, sample_weight=p.weights)


def _cost(p: Predictions) -> float:
    if p.decision.costs is None:
        return np.nan
    cells: Any = p.y, p.decided
    return float(np.average(p.decision.costs.matrix[cells], weights=p.weights))


def _share(name: str, title: str, tasks: tuple[str, ...], measure: Any, best: int = 1) -> Metric:
    return Metric(name, title, tasks, measure, best, is_share=True)


_BALANCED = _of_answers(metrics.balanced_accuracy_score)
_POISSON = _of_answers(metrics.mean_poisson_deviance)
METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "log loss", _CLASSES, _of_chances(metrics.log_loss)),
        _share("accuracy", "accuracy", _CLASSES, _of_answers(metrics.accuracy_score)),
        _share("error_rate", "error rate", _CLASSES, _of_answers(metrics.error_rate), best=0),
        _share("balanced_accuracy", "balanced accuracy", _CLASSES, _BALANCED),
        _share("roc_auc", "ROC AUC", _CLASSES, _of_chances(metrics.roc_auc_score)),
        _share("average_precision", "average precision", _BINARY, _average_precision),
        _share("f1", "F1", _CLASSES, _of_positives(metrics.f1_score)),
        _share("precision", "precision", _CLASSES, _of_positives(metrics.precision_score)),
        _share("recall", "recall", _CLASSES, _of_positives(metrics.recall_score)),
        Metric("brier", "Brier score", _CLASSES, _of_chances(metrics.brier_score_loss)),
        Metric("cost", "mean cost", _CLASSES, _cost),
        Metric("rmse", "RMSE", _NUMBERS, _of_answers(metrics.root_mean_squared_error)),
        Metric("mse", "MSE", _NUMBERS, _of_answers(metrics.mean_squared_error)),
        Metric("mae", "MAE", _NUMBERS, _of_answers(metrics.mean_absolute_error)),
        Metric("r2", "R²", _NUMBERS, _of_answers(metrics.r2_score), best=1),
        Metric("poisson_deviance", "Poisson deviance", _NUMBERS, _POISSON),
    )
}
ALIASES = {"auc": "roc_auc", "logloss": "log_loss", "error": "error_rate", "r²": "r2"}
_USUAL = {
    "binary": "log_loss accuracy balanced_accuracy roc_auc average_precision precision recall f1",
    "multiclass": "log_loss accuracy balanced_accuracy f1 brier",
    "regression": "rmse mae r2",
}


def metric_named(name: str) -> Metric:
    """Look a metric up. "pinball:0.9" is the loss of that quantile."""
    if name in METRICS:
        return METRICS[name]
    measure = _of_answers(metrics.mean_pinball_loss, alpha=float(name.removeprefix("pinball:")))
    return Metric(name, "pinball loss", _NUMBERS, measure)


def blocks_of(n_rows: int, splitter: Splitter | None = None) -> Indices:
    """Deal rows into blocks that vary independently: whole groups, or stretches of time."""
    if splitter is not None and splitter.times is not None:
        return np.argsort(np.argsort(splitter.times, kind="stable")) * min(20, n_rows) // n_rows
    units = np.arange(n_rows) if splitter is None or splitter.groups is None else splitter.groups
    units = np.unique(units, return_inverse=True)[1]
    turns = np.random.default_rng(0).permutation(units.max() + 1)
    return np.asarray(turns[units] % (100 if n_rows <= 3000 else 40))


def usual_metrics(task: Task, first: Metric) -> list[Metric]:
    return [first, *(METRICS[name] for name in _USUAL[task.kind].split() if name != first.name)]


def scores_of(predictions: Predictions, metric: Metric, blocks: Indices) -> tuple[Score, ...]:
    """Score by `metric`, and then by each usual one that has a value."""
    every = usual_metrics(predictions.task, metric)
    first, *others = (score_of(predictions, each, blocks) for each in every)
    return first, *(score for score in others if not np.isnan(score.value))


def multilabel_scores(each: list[Predictions]) -> dict[str, float]:
    """Score several binary targets together."""
    if len(each) < 2 or any(predictions.task.kind != "binary" for predictions in each):
        return {}
    truth = np.column_stack([p.y == p.task.positive for p in each])
    guess = np.column_stack([p.decided == p.task.positive for p in each])
    weighted: dict[str, Any] = {"sample_weight": each[0].weights}
    return {
        "hamming_loss": metrics.hamming_loss(truth, guess, **weighted),
        "subset_accuracy": metrics.accuracy_score(truth, guess, **weighted),
        "micro_f1": metrics.f1_score(truth, guess, average="micro", **weighted),
        "macro_f1": metrics.f1_score(truth, guess, average="macro", **weighted),
    }


def score_of(predictions: Predictions, metric: Metric, blocks: Indices) -> Score:
    counts = np.unique(predictions.y, return_counts=True)[1] if metric.is_share else blocks[:0]
    return score_by(metric, lambda rows: metric(predictions[rows]), blocks, counts)


def score_by(metric: Metric, statistic: Statistic, blocks: Indices, class_counts: Indices) -> Score:
    value, pseudo_values = _jackknife(statistic, blocks)
    if metric.is_share:
        # The sample that a share rests on is at most the rows of the classes that it is about.
        is_of_all = metric.name in ("accuracy", "error_rate")
        n_rows = int(class_counts.sum() if is_of_all else class_counts.min())
        return Score(metric.name, value, *_wilson(value, pseudo_values, n_rows))
    low, high = _bootstrap_t(value, pseudo_values)
    limits = (
        (-np.inf, 1.0) if metric.best else (min(0.0, low) if metric.name == "cost" else 0.0, np.inf)
    )
    return Score(metric.name, value, max(low, limits[0]), min(high, limits[1]))


def gain_over(
    rival: Predictions, predictions: Predictions, metric: Metric, blocks: Indices
) -> Score:
    """Return how much better the predictions are than a rival's for the same rows."""
    return gain_by(metric, lambda r: metric(rival[r]), lambda r: metric(predictions[r]), blocks)


def gain_by(metric: Metric, rival: Statistic, own: Statistic, blocks: Indices) -> Score:
    sign = 1 if metric.best else -1
    value, pseudo_values = _jackknife(lambda kept: sign * (own(kept) - rival(kept)), blocks)
    return Score(metric.name, value, *_bootstrap_t(value, pseudo_values))


def _jackknife(statistic: Statistic, blocks: Indices) -> tuple[float, Vector]:
    """Return the statistic, and each block's pseudo-value: it varies as their mean does."""
    value, names = statistic(slice(None)), np.unique(blocks)
    without = np.array([statistic(blocks != name) for name in names] if len(names) > 1 else [])
    pseudo_values = value + (len(names) - 1) * (value - without)
    return value, pseudo_values[np.isfinite(pseudo_values)]


def _wilson(share: float, pseudo_values: Vector, n_rows: int) -> tuple[float, float]:
    """Wilson's interval, at the sample size that the variance implies. Korn and Graubard (1998)."""
    variance = pseudo_values.var(ddof=1) / len(pseudo_values) if len(pseudo_values) > 1 else 0.0
    size = share * (1 - share) / variance if variance > 1e-20 and 0 < share < 1 else n_rows
    pull = _Z**2 / size
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return tuple(
        float(np.clip((share + pull / 2 + end) / (1 + pull), 0, 1)) for end in (-reach, reach)
    )  # type: ignore[return-value]


def _bootstrap_t(value: float, pseudo_values: Vector) -> tuple[float, float]:
    """An interval that leans toward the long tail, where a few bad rows make most of a loss."""
    count = len(pseudo_values)
    if count < 3:
        return -np.inf, np.inf
    spread = pseudo_values.std()
    draws = np.random.default_rng(0).choice(pseudo_values - pseudo_values.mean(), (2000, count))
    # A resample of ties has no spread, and would stretch the interval without end.
    ratios = draws.mean(axis=1) / np.maximum(draws.std(axis=1), spread / 10 or 1.0)
    low, high = value - np.quantile(ratios, [0.975, 0.025]) * spread
    return float(min(low, value)), float(max(high, value))
