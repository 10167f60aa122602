"""`learning_curve` against scikit-learn's, serial and on its worker processes, with one learner."""

import numpy as np
from sklearn import model_selection

from benchmarks.harness import chosen, duration, print_header, print_row, race
from tercet import BoostedTreesClassifier, LogisticRegression, learning_curve

CASES = {
    "logistic, 2,000 rows": (LogisticRegression(), 2000),
    "boosting, 10,000 rows": (BoostedTreesClassifier(100), 10_000),
}


def time_case(model, n_rows):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 20))
    y = X[:, 0] + X[:, 1] * X[:, 2] > random.normal(size=n_rows)
    runners = {
        "tercet": lambda: learning_curve(model, X, y),
        "serial": lambda: model_selection.learning_curve(model, X, y),
        "processes": lambda: model_selection.learning_curve(model, X, y, n_jobs=-1),
    }
    held_out = [run()[2] for run in runners.values()]  # this starts the processes too
    return race(runners, 3, 1.0), np.ptp(held_out, axis=0).max()


def main():
    print_header("Learner", "Tercet", "scikit-learn", "with n_jobs=-1", "Largest difference")
    for name in chosen(CASES):
        times, difference = time_case(*CASES[name])
        print_row(name, *map(duration, times.values()), f"{difference:g}")


if __name__ == "__main__":
    main()
