"""Some libraries build their index in `fit` and some at the first query, so a fit includes one."""

import numpy as np

from benchmarks.neighbors import FaissVote
from benchmarks.survey.cases import Case, error_rate, namesakes, numbers, rmse, two_classes


class FaissSearch(FaissVote):
    def kneighbors(self, X):
        squares, rows = self.index.search(self._rows(X), self.n_neighbors)
        return np.sqrt(squares), rows


class FaissMean(FaissVote):
    def predict(self, X):
        return self.y[self.index.search(self._rows(X), self.n_neighbors)[1]].mean(axis=1)


def nearest(model, X):
    return model.kneighbors(X)


def mean_distance(model, data):
    return float(model.kneighbors(data.X_test[:200])[0].mean())


def case(name, peer, source, loss, answer=lambda model, X: model.predict(X)):
    def fit(model, data):
        answer(model.fit(data.X, data.y), data.X_test[:1])
        return model

    return Case(name, namesakes(name) | {"faiss": peer}, source, (2000, 15_000), loss, answer, fit)


CASES = [
    case("NearestNeighbors", FaissSearch, numbers, mean_distance, nearest),
    case("KNeighborsClassifier", FaissVote, two_classes, error_rate),
    case("KNeighborsRegressor", FaissMean, numbers, rmse),
]
