"""River gets its rows as ready-made dicts, in a bare loop with no pipeline or metric object."""

from dataclasses import dataclass, replace

import numpy as np
from river import drift, tree

import tercet
from benchmarks.survey.cases import Case, Data, error_rate, two_classes

MOST_FOR_RIVER = 30_000  # only Tercet runs on ten times the rows


@dataclass
class Rows:
    array: np.ndarray
    dicts: list

    @classmethod
    def of(cls, array):
        return cls(array, [dict(enumerate(row)) for row in array[:MOST_FOR_RIVER].tolist()])

    @property
    def shape(self):
        return self.array.shape

    def __getitem__(self, rows):
        return Rows(self.array[rows], self.dicts[rows])


def stream(*arguments):
    data = two_classes(*arguments)
    return replace(data, X=Rows.of(data.X), X_test=Rows.of(data.X_test))


class OurTree:
    def fit(self, X, y):
        self.tree = tercet.HoeffdingTreeClassifier().fit(X.array, y)
        return self

    def test_then_train(self, data):
        self.accuracy = tercet.prequential(
            tercet.HoeffdingTreeClassifier(), data.X.array, data.y
        ).score
        return self

    def predict(self, X):
        return self.tree.predict(X.array)


class RiverTree:
    def __init__(self):
        self.tree = tree.HoeffdingTreeClassifier()

    def fit(self, X, y):
        for row, label in zip(X.dicts, y.tolist(), strict=True):
            self.tree.learn_one(row, label)
        return self

    def test_then_train(self, data):
        n_right = 0
        for row, label in zip(data.X.dicts, data.y.tolist(), strict=True):
            n_right += self.tree.predict_one(row) == label
            self.tree.learn_one(row, label)
        self.accuracy = n_right / (len(data.y) - 1)
        return self

    def predict(self, X):
        return list(map(self.tree.predict_one, X.dicts))


def errors(n_rows, generator, is_real):
    """Return errors whose rate changes nine times, also as a list, and where it does."""
    length = n_rows // 10
    values = 1.0 * (generator.random(10 * length) < np.tile([0.1, 0.5], 5).repeat(length))
    return Data(values, values.tolist(), None, length * np.arange(1, 10))


def river_alarms(data):
    detector, alarms = drift.ADWIN(), []
    for at, value in enumerate(data.y):
        detector.update(value)
        if detector.drift_detected:
            alarms.append(at)
    return alarms


def mean_delay(alarms, data):
    alarms = np.append(alarms, len(data.X))
    return float(np.mean(alarms[np.searchsorted(alarms, data.y_test)] - data.y_test))


TREES = {"Tercet": OurTree, "river": RiverTree}
DETECTORS = {
    "Tercet": lambda: lambda data: tercet.ADWIN().update(data.X),
    "river": lambda: river_alarms,
}
CASES = [
    Case("HoeffdingTreeClassifier", TREES, stream, (3000, 20_000), error_rate),
    Case(
        "prequential",
        TREES,
        stream,
        (3000, 20_000),
        lambda model, data: 1 - model.accuracy,
        answer=None,
        fit=lambda model, data: model.test_then_train(data),
    ),
    Case(
        "ADWIN",
        DETECTORS,
        errors,
        (5000, 200_000),
        mean_delay,
        answer=None,
        fit=lambda watch, data: watch(data),
    ),
]
