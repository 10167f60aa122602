"""Intervals against fresh data, and blends against a general optimizer."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax

from tercet.model.task import Decision, Task
from tercet.objectives import LogLoss, SquaredError
from tercet.tables.features import Target
from tercet.tables.splits import Splitter
from tercet.workflow.blending import Mixer
from tercet.workflow.goal import Goal
from tercet.workflow.scoring import METRICS, Predictions, blocks_of, score_of
from tercet.workflow.settings import Settings

BINARY, NUMBER = Task("y", "binary", np.arange(2)), Task("y", "regression", np.zeros(0))


def predictions(task, n_rows, generator, copies=1):
    signal = generator.normal(-1, 2, n_rows).repeat(copies)
    if task is NUMBER:
        y = signal + generator.laplace(size=n_rows).repeat(copies)
        return Predictions.of(task, Target(y), signal[:, None], Decision())
    chances = 1 / (1 + np.exp(-signal))
    y = generator.random(n_rows).repeat(copies) < chances
    return Predictions.of(task, Target(1.0 * y, 2), np.c_[1 - chances, chances], Decision())


@pytest.mark.parametrize(
    ("task", "name", "copies"),
    [
        (BINARY, "log_loss", 1),
        (BINARY, "accuracy", 1),
        (BINARY, "roc_auc", 1),
        (NUMBER, "rmse", 1),
        (NUMBER, "rmse", 5),
    ],
)
def test_the_interval_covers_the_score_on_fresh_data(task, name, copies):
    generator, metric = np.random.default_rng(0), METRICS[name]
    truth = metric(predictions(task, 400_000, generator))
    groups = np.arange(120).repeat(copies)
    blocks = blocks_of(len(groups), Splitter(np.zeros(len(groups)), 0, groups)) % 30
    scores = [
        score_of(predictions(task, 120, generator, copies), metric, blocks) for _ in range(300)
    ]
    assert 0.91 <= np.mean([score.low <= truth <= score.high for score in scores]) <= 0.985


def test_a_perfect_score_on_few_rows_is_not_taken_as_certain():
    y = np.arange(30) % 2
    perfect = Predictions.of(BINARY, Target(1.0 * y, 2), np.c_[1 - y, y], Decision())
    assert score_of(perfect, METRICS["accuracy"], blocks_of(30)).low == pytest.approx(
        30 / (30 + 1.96**2), abs=1e-4
    )


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_a_blend_has_the_least_loss_and_drops_what_adds_nothing(n_classes):
    generator, width = np.random.default_rng(0), n_classes if n_classes > 2 else 1
    first, second, noise = generator.normal(size=(3, 20_000, width))
    truth = 0.5 * first + 1.5 * second
    if n_classes:
        chances = softmax(np.c_[0 * truth, truth] if width == 1 else truth, axis=1)
        y = 1.0 * (generator.random((20_000, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    else:
        y = truth[:, 0] + generator.normal(size=20_000)
    goal = Goal(
        BINARY, LogLoss() if n_classes else SquaredError(), METRICS["rmse"], None, Settings()
    )
    target = Target(y, n_classes)
    mixer = Mixer(goal, target)
    mix = mixer.select([first, -second, noise / 1000, second], np.zeros(4), lambda kept: 0)
    best = minimize(lambda w: goal.mean_loss(target, w[0] * first + w[1] * second), [1, 1])
    assert mix.weights == pytest.approx([best.x[0], 0, 0, best.x[1]], abs=0.01)
    assert mix.scores == pytest.approx(mix.bias + mix.weights[0] * first + mix.weights[3] * second)
    limited = mixer.select([first, second], np.zeros(2), excess=len)
    assert limited.weights[0] == 0 < limited.weights[1]
    twins = mixer.select([truth, truth], np.array([3.0, 0.0]), lambda kept: 0)
    assert twins.weights[0] == 0 < twins.weights[1]
