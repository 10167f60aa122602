"""Each measure against scikit-learn's, with ties, weights of 0 and labels of text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as peer

from tercet import DataError, metrics

generator = np.random.default_rng(0)
N = 300
NAMES = np.array(["ant", "bee", "cat", "dog"])
CLASSES, GUESSES = NAMES[generator.integers(3, size=N)], NAMES[generator.integers(1, 4, size=N)]
FLAGS, FLAG_GUESSES = generator.integers(2, size=(2, N))
GRID, GRID_GUESSES = generator.integers(2, size=(2, N, 4))
CHANCES = np.round(np.clip(0.3 * FLAGS + 0.7 * generator.random(N), 0, 1), 1)
SHARES = generator.dirichlet(np.ones(3), N)
NUMBERS, NUMBER_GUESSES = generator.gamma(2, size=(2, N))
AVERAGES = [{"average": average} for average in ("macro", "micro", "weighted", None)]

CASES = [
    *(
        (name, CLASSES, GUESSES, {})
        for name in ("accuracy_score", "balanced_accuracy_score", "confusion_matrix")
    ),
    ("confusion_matrix", CLASSES, GUESSES, {"labels": ["dog", "ant"]}),
    *((name, GRID, GRID_GUESSES, {}) for name in ("accuracy_score", "hamming_loss")),
    *(
        (name, *case)
        for name in ("precision_score", "recall_score", "f1_score")
        for case in [
            (FLAGS, FLAG_GUESSES, {}),
            (FLAGS == 1, FLAG_GUESSES == 1, {}),
            (NAMES[FLAGS], NAMES[FLAG_GUESSES], {"pos_label": "ant"}),
            *((CLASSES, GUESSES, average) for average in AVERAGES),
            *((GRID, GRID_GUESSES, average) for average in AVERAGES),
        ]
    ),
    *(
        (name, FLAGS, CHANCES, {})
        for name in (
            "log_loss",
            "brier_score_loss",
            "roc_curve",
            "roc_auc_score",
            "precision_recall_curve",
            "average_precision_score",
        )
    ),
    ("roc_curve", NAMES[FLAGS], CHANCES, {"pos_label": "ant", "drop_intermediate": False}),
    ("roc_auc_score", NAMES[FLAGS], 10 * CHANCES - 3, {}),
    ("roc_auc_score", CLASSES, SHARES, {"multi_class": "ovr"}),
    ("log_loss", CLASSES, SHARES, {}),
    ("log_loss", np.ones(N), CHANCES, {"labels": [0, 1]}),
    ("brier_score_loss", CLASSES, SHARES, {}),
    *(
        (name, *pair, {})
        for name in (
            "mean_squared_error",
            "root_mean_squared_error",
            "mean_absolute_error",
            "r2_score",
        )
        for pair in [
            (NUMBERS, NUMBER_GUESSES),
            (SHARES, SHARES[::-1]),
            (NUMBERS[:, None], NUMBER_GUESSES),
        ]
    ),
    ("mean_pinball_loss", NUMBERS, NUMBER_GUESSES, {"alpha": 0.9}),
    ("mean_poisson_deviance", NUMBERS.round(), NUMBER_GUESSES, {}),
    ("r2_score", np.full(N, 3.0), NUMBERS, {}),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "weights", [None, generator.integers(4, size=N) / 2], ids=["plain", "weighted"]
)
@pytest.mark.parametrize(
    ("name", "truth", "guess", "options"), CASES, ids=[case[0] for case in CASES]
)
def test_a_measure_agrees_with_scikit_learn(name, truth, guess, options, weights):
    found, expected = (
        getattr(m, name)(truth, guess, sample_weight=weights, **options) for m in (metrics, peer)
    )
    for part, wanted in (
        zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    ):
        assert_allclose(part, wanted, atol=1e-12)


def test_series_are_taken_as_they_are():
    assert metrics.error_rate(pd.Series(CLASSES), pl.Series(GUESSES)) == pytest.approx(
        np.mean(CLASSES != GUESSES)
    )


def test_small_integers_do_not_wrap_around():
    assert metrics.mean_squared_error(np.uint8([0]), np.uint8([200])) == 40_000


@pytest.mark.parametrize(
    ("name", "truth", "guess", "message"),
    [
        ("accuracy_score", [0, 1], [0], "must agree"),
        ("accuracy_score", [], [], "one or more rows"),
        ("accuracy_score", ["0", "1"], [0, 1], "text"),
        ("accuracy_score", [0, 1], [0.2, 0.9], "fractions"),
        ("accuracy_score", np.array(["a", None]), ["a", "b"], "gaps"),
        ("f1_score", [0, 1, 2], [0, 1, 2], "average"),
        ("f1_score", ["a", "b"], ["a", "b"], "pos_label"),
        ("roc_auc_score", [1, 1], [0.1, 0.2], "both"),
        ("roc_curve", ["a", "b"], [0.1, 0.2], "pos_label"),
        ("log_loss", [0, 1], [0.5, 1.5], "between 0 and 1"),
        ("log_loss", [0, 1, 2], [0.5, 0.5, 0.5], "labels"),
        ("r2_score", [1.0, np.nan], [1, 2], "NaN"),
    ],
)
def test_bad_input_is_refused(name, truth, guess, message):
    with pytest.raises(DataError, match=message):
        getattr(metrics, name)(truth, guess)
