"""The multilayer perceptrons against scikit-learn's: fit, then predictions for new rows.

Both start from the same weights and take the same batches. scikit-learn gets float32 input, on
which it is fastest.
"""

import functools
import warnings

import numpy as np
from sklearn import metrics, neural_network
from sklearn.base import is_classifier
from sklearn.preprocessing import scale

import tercet
from benchmarks import bayes
from benchmarks.harness import (
    chosen,
    duration,
    print_header,
    print_row,
    race,
    seconds_per_call,
    summary,
)


def scaled(file, target, **options):
    X, y = bayes.table(file, target, **options)
    return scale(X), y


def curve(n_rows, n_columns):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_columns))
    return X, X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.5 * generator.normal(size=n_rows)


iris = functools.partial(scaled, "iris.csv", 4, header=None)
spambase = functools.partial(scaled, "spambase.csv", 57, header=None)
letter = functools.partial(scaled, "letter_recognition.csv", "lettr")
CASES = {
    "iris, defaults": (iris, {}),
    "2,000 x 20 regression, defaults": (lambda: curve(2000, 20), {}),
    "spambase, SGD": (spambase, {"solver": "sgd", "max_iter": 100}),
    "spambase, L-BFGS": (spambase, {"solver": "lbfgs", "max_iter": 100, "alpha": 3.0}),
    "letter, 128 x 128, tanh": (
        letter,
        {"hidden_layer_sizes": (128, 128), "activation": "tanh", "max_iter": 20},
    ),
    "mnist, 100": (bayes.mnist, {"max_iter": 20}),
    "mnist, 512 x 512": (bayes.mnist, {"hidden_layer_sizes": (512, 512), "max_iter": 5}),
    "300,000 x 50 regression, 100": (lambda: curve(300_000, 50), {"max_iter": 4}),
    "sparse sms, 100": (bayes.messages, {"max_iter": 10}),
}


def fit_and_predict(model, X, y, X_test):
    return model.fit(X, y).predict(X_test)


def loss(model, X, y):
    if is_classifier(model):
        return metrics.log_loss(y, model.predict_proba(X))
    return metrics.root_mean_squared_error(y, model.predict(X))


def main():
    warnings.simplefilter("ignore")
    print_header("Case", "Tercet", "scikit-learn", "Ratio", "Held-out loss", "Theirs", "One row")
    ratios = []
    for case in chosen(CASES):
        load, settings = CASES[case]
        X, y, X_test, y_test = bayes.split(load)
        X, X_test = X.astype(np.float32), X_test.astype(np.float32)
        name = "MLPRegressor" if y.dtype == np.float64 else "MLPClassifier"
        y = y.astype(np.float32) if name == "MLPRegressor" else y
        models = [getattr(m, name)(random_state=0, **settings) for m in (tercet, neural_network)]
        runs = [functools.partial(fit_and_predict, model, X, y, X_test) for model in models]
        runs[0]()
        ours, theirs = race(dict(enumerate(runs)), seconds=0.7).values()
        ratios.append(theirs / ours)
        losses = (f"{loss(model, X_test, y_test):.4f}" for model in models)
        one_row = duration(seconds_per_call(functools.partial(models[0].predict, X_test[:1]), 50))
        print_row(case, duration(ours), duration(theirs), f"{ratios[-1]:.1f}", *losses, one_row)
    print(summary("Against scikit-learn", ratios))


if __name__ == "__main__":
    main()
