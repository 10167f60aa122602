"""The loss is the share of pairs of an anomaly and an ordinary row that are ranked wrongly."""

import numpy as np
from sklearn import neighbors, pipeline, preprocessing
from sklearn.metrics import roc_auc_score

import tercet
from benchmarks.harness import DATA
from benchmarks.survey.cases import Case, namesakes, numbers, split


def with_anomalies(n_rows, generator, is_real):
    if is_real:
        with np.load(DATA / "anomalies" / "satimage-2.npz") as table:
            X, is_odd = table["X"], table["y"].ravel() == 1
        rows = generator.permutation(len(X))[: n_rows + 2000]
        return split((X[rows] - X.mean(axis=0)) / X.std(axis=0), is_odd[rows], n_rows)
    data = numbers(n_rows, generator, False)
    X = np.vstack([data.X, data.X_test])
    is_odd = generator.random(len(X)) < 0.03
    X[is_odd] += generator.normal(size=X[is_odd].shape) / 2
    return split(X, is_odd, n_rows)


def scores(model, X):
    return model.score_samples(X)


def misranked(model, data):
    return float(roc_auc_score(data.y_test, model.score_samples(data.X_test)))


class ScaledDensity:
    """The same kernel density and threshold, from scikit-learn's parts."""

    def fit(self, X, y):
        density = neighbors.KernelDensity(bandwidth=0.3 * X.shape[1] ** 0.5)
        self.model = pipeline.make_pipeline(preprocessing.StandardScaler(), density).fit(X[:2000])
        self.offset = np.quantile(self.model.score_samples(X), 0.1)
        return self

    def score_samples(self, X):
        return self.model.score_samples(X)


DENSITIES = {
    "Tercet": lambda: tercet.DensityOutlierDetector(random_state=0),
    "scikit-learn": ScaledDensity,
}
CASES = [
    Case(name, makers, with_anomalies, rows, misranked, scores)
    for name, makers, rows in [
        ("LocalOutlierFactor", namesakes("LocalOutlierFactor", novelty=True), (1500, 6000)),
        ("OneClassSVM", namesakes("OneClassSVM"), (1000, 2500)),
        ("DensityOutlierDetector", DENSITIES, (500, 2000)),
    ]
]
