"""Both sides get float32 rows, on which scikit-learn is fastest, and take the same 20 epochs."""

from dataclasses import replace

import numpy as np

from benchmarks.survey.cases import Case, cross_entropy, namesakes, numbers, rmse, two_classes


def in_float32(source):
    def rounded(*arguments):
        data = source(*arguments)
        return replace(data, X=data.X.astype(np.float32), X_test=data.X_test.astype(np.float32))

    return rounded


def case(name, source, loss):
    makers = namesakes(name, max_iter=20, random_state=0)
    return Case(name, makers, in_float32(source), (2000, 25_000), loss)


CASES = [case("MLPClassifier", two_classes, cross_entropy), case("MLPRegressor", numbers, rmse)]
