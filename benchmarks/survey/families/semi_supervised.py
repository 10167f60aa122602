"""One row in ten has a label."""

from dataclasses import replace

import numpy as np
from sklearn import linear_model, semi_supervised

import tercet
from benchmarks.survey.cases import Case, error_rate, namesakes, two_classes


def few_labels(n_rows, generator, is_real):
    data = two_classes(n_rows, generator, is_real)
    return replace(data, y=np.where(generator.random(n_rows) < 0.1, data.y, -1))


CASES = [
    # scikit-learn's default graph holds every pair of rows. This one is its fastest.
    Case(
        "LabelSpreading",
        namesakes("LabelSpreading", kernel="knn"),
        few_labels,
        (2000, 6000),
        error_rate,
    ),
    Case(
        "SelfTrainingClassifier",
        {
            "Tercet": tercet.SelfTrainingClassifier,
            "scikit-learn": lambda: semi_supervised.SelfTrainingClassifier(
                linear_model.LogisticRegression(warm_start=True)
            ),
        },
        few_labels,
        (2000, 50_000),
        error_rate,
    ),
]
