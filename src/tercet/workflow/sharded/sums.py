"""Every metric and its interval, from sums over blocks of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from tercet import metrics
from tercet.core.arrays import Array, Indices, Vector
from tercet.core.sharded import added
from tercet.model.results import Score
from tercet.model.task import Decision, Task
from tercet.tables.features import Spread, Target
from tercet.workflow.scoring import (
    Metric,
    Predictions,
    gain_by,
    metric_named,
    score_by,
    usual_metrics,
)
from tercet.workflow.sharded.rows import N_BLOCKS

# Chances are counted in bins of their log odds, 1/512 wide.
_REACH, _N_BINS = 16, 2**14
_RANKINGS = {"roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
_OF_LABELS = ("accuracy", "error_rate", "balanced_accuracy", "f1", "precision", "recall", "cost")
_FROM_MEAN = {"rmse": "mse", "r2": "mse"}


class Sums(NamedTuple):
    """The last five have a row or an item for each block."""

    n_rows: Indices  # of each class; numbers are one class
    weights: Vector
    losses: Array  # weighted, with a column for each metric that is a mean over the rows
    answers: Any  # sparse: the weight of each true class with each predicted one
    chances: Any  # sparse: for each ranked class, the weight of its own and other rows in each bin
    targets: tuple[Spread, ...]


@dataclass(frozen=True, eq=False)
class Scorer:
    task: Task
    metric_name: str
    decision: Decision

    @property
    def metric(self) -> Metric:
        return metric_named(self.metric_name)

    @cached_property
    def _means(self) -> list[str]:
        names = [each.name for each in usual_metrics(self.task, self.metric)]
        kept = (name for name in names if name not in (*_RANKINGS, *_OF_LABELS))
        return list(dict.fromkeys(_FROM_MEAN.get(name, name) for name in kept))

    @property
    def _ranked(self) -> Sequence[int]:
        if self.task.kind == "binary":
            return [self.task.positive]
        return range(len(self.task.classes) * (self.metric_name == "roc_auc"))

    def sums(self, found: Predictions, blocks: Indices) -> Sums:
        n_classes, means = len(self.task.classes), list(map(metric_named, self._means))
        weights = np.bincount(blocks, found.weights, N_BLOCKS).astype(np.float64)
        losses, targets = np.zeros((N_BLOCKS, len(means))), [Spread()] * N_BLOCKS
        order = np.argsort(blocks, kind="stable")
        for block, rows in enumerate(np.split(order, np.bincount(blocks, None, N_BLOCKS).cumsum())):
            if len(rows):
                own = found[rows]
                losses[block] = [weights[block] * metric(own) for metric in means]
                targets[block] = Spread() if n_classes else Spread.of(own.y, own.weights)
        if not n_classes:
            return Sums(np.array([len(blocks)]), weights, losses, None, None, tuple(targets))

        def counts(cells: list[Array], size: int) -> Any:
            places = np.tile(blocks, len(cells)), np.concatenate([np.zeros(0, np.int64), *cells])
            return sparse.csr_array((np.tile(found.weights, len(cells)), places), (N_BLOCKS, size))

        bins = [
            (2 * at + (found.y == label)) * _N_BINS + _bins(found.expected[:, label])
            for at, label in enumerate(self._ranked)
        ]
        answers = counts([found.y * n_classes + found.decided], n_classes**2)
        chances = counts(bins, 2 * _N_BINS * max(len(bins), 1))
        n_rows = np.bincount(found.y.astype(np.int64), minlength=n_classes)
        return Sums(n_rows, weights, losses, answers, chances, tuple(targets))

    def scores(self, sums: Sums) -> tuple[Score, ...]:
        """Score by the metric, and then by each usual one that has a value."""
        first, *others = (self.score(sums, each) for each in usual_metrics(self.task, self.metric))
        return first, *(score for score in others if not np.isnan(score.value))

    def score(self, sums: Sums, metric: Metric) -> Score:
        counts = sums.n_rows[sums.n_rows > 0]
        return score_by(metric, self._statistic(sums, metric), _filled(sums), counts)

    def gain(self, sums: Sums, rival: "Scorer", rival_sums: Sums) -> Score:
        own, other = self._statistic(sums, self.metric), rival._statistic(rival_sums, self.metric)
        return gain_by(self.metric, other, own, _filled(sums))

    def binned(self, sums: Sums) -> tuple[Target, Array]:
        """Return weighted rows of two classes, and their scores, that stand for all the rows."""
        weights = np.asarray(sums.chances.sum(axis=0))
        is_positive, bins = np.divmod(np.flatnonzero(weights), _N_BINS)
        log_odds, positive = (bins + 0.5) / _N_BINS * 2 * _REACH - _REACH, self.task.positive
        y = np.where(is_positive, positive, 1 - positive).astype(np.float64)
        return Target(y, 2, weights[weights > 0]), (log_odds if positive else -log_odds)[:, None]

    def _statistic(self, sums: Sums, metric: Metric) -> Callable[[Any], float]:
        return lambda kept: self._value(sums, metric, _filled(sums)[kept])

    def _value(self, sums: Sums, metric: Metric, blocks: Indices) -> float:
        if metric.name in _RANKINGS:
            return _ranking(metric.name, sums.chances[blocks].sum(axis=0).reshape(-1, 2, _N_BINS))
        if metric.name in _OF_LABELS:
            weights = sums.answers[blocks].sum(axis=0)
            y, decided = np.divmod(cells := np.flatnonzero(weights), len(self.task.classes))
            nothing = np.zeros((len(y), 0))
            return metric(
                Predictions(self.task, y, weights[cells], nothing, decided, self.decision)
            )
        at = self._means.index(_FROM_MEAN.get(metric.name, metric.name))
        mean = float(sums.losses[blocks, at].sum() / sums.weights[blocks].sum())
        if metric.name == "r2":
            variance = added(*(sums.targets[block] for block in blocks)).deviation ** 2
            return float(1 - mean / variance if variance else mean == 0)
        return float(np.sqrt(mean)) if metric.name == "rmse" else mean


def _filled(sums: Sums) -> Indices:
    return np.flatnonzero(sums.weights)


def _bins(chances: Vector) -> Indices:
    places = (special.logit(chances) + _REACH) / (2 * _REACH) * _N_BINS
    return np.asarray(np.clip(places, 0, _N_BINS - 1).astype(np.int64))


def _ranking(name: str, counts: Array) -> float:
    """Average over the classes that have rows. `counts` is by class, by truth and by bin."""
    values = []
    for own in counts:
        if own[1].any() and (own[0].any() or name != "roc_auc"):
            is_own, bins = np.nonzero(own)
            values.append(_RANKINGS[name](is_own, bins, sample_weight=own[is_own, bins]))  # type: ignore[operator]
    return float(np.mean(values)) if values else np.nan


def label_sums(each: Sequence[Predictions]) -> Array | None:
    """Sum up several binary targets: weights of all rows, of all right, and each one's 2 by 2."""
    if len(each) < 2 or any(found.task.kind != "binary" for found in each):
        return None
    weights, cells = each[0].weights, []
    for found in each:
        places = 2 * (found.y == found.task.positive) + (found.decided == found.task.positive)
        cells.append(np.bincount(places, weights, 4))
    is_right = np.all([found.y == found.decided for found in each], axis=0)
    return np.array([[weights.sum(), weights @ is_right, 0, 0], *cells])


def multilabel_scores_from(sums: Array | None) -> dict[str, float]:
    if sums is None:
        return {}
    (total, all_right, _, _), wrong, found = sums[0], sums[1:, 1] + sums[1:, 2], 2 * sums[1:, 3]
    return {
        "hamming_loss": float(wrong.mean() / total),
        "subset_accuracy": float(all_right / total),
        "micro_f1": float(found.sum() / ((found + wrong).sum() or 1)),
        "macro_f1": float(np.mean(found / np.where(found > 0, found + wrong, 1))),
    }
