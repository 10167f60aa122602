"""What embeddings and averaging gain on the twelve accuracy tables, for one network on one core.

Each network learns from 7/8 of the training file, and stops by the other eighth. A figure is its
loss on the test file over that of AutoGluon's bagged ensemble.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from statistics import geometric_mean

import numpy as np
import pandas as pd
from sklearn import metrics

from benchmarks.harness import SHARED, duration, print_header, print_row
from tercet import MLPClassifier, MLPRegressor, TableEncoder
from tercet.optimizers import Adam

SETTINGS = {
    "Plain": {},
    "Averaged": {"average": True},
    "Averaged, embedded": {"average": True, "n_knots": 64},
}


def network(task, n_rows, **settings):
    optimizer = Adam(0.006, beta_2=0.99, weight_decay=0.08, schedule="constant", batch_size=128)
    epochs = min(25, round(256_000 / n_rows))
    settings |= {"optimizer": optimizer, "max_iter": epochs, "alpha": 0, "scoring": "loss"}
    settings |= {"hidden_layer_sizes": (128, 128), "random_state": 0, "n_jobs": 1}
    if task == "regression":
        return MLPRegressor(standardize_target=True, **settings)
    return MLPClassifier(**settings)


def losses_and_seconds(train_file, test_file, target, task):
    train, test = pd.read_csv(train_file), pd.read_csv(test_file)
    y, y_test = train.pop(target).to_numpy(), test.pop(target).to_numpy()
    cut = len(y) * 7 // 8
    encoder = TableEncoder()
    X = encoder.fit_transform(train[:cut], y[:cut] * 1.0 if task == "regression" else y[:cut])
    X_val, X_test = encoder.transform(train[cut:]), encoder.transform(test)
    for settings in SETTINGS.values():
        model, start = network(task, cut, **settings), time.perf_counter()
        model.fit(X, y[:cut], X_val=X_val, y_val=y[cut:])
        seconds = time.perf_counter() - start
        if task == "regression":
            yield metrics.root_mean_squared_error(y_test, model.predict(X_test)), seconds
        else:
            yield metrics.log_loss(y_test, model.predict_proba(X_test)), seconds


def main():
    warnings.simplefilter("ignore")
    network("binary", 10, n_knots=4).fit(np.arange(20.0)[:, None], np.arange(20) % 2).predict([[0]])
    reference = pd.read_csv(SHARED / "accuracy" / "reference.csv").set_index(["table", "peer"]).loss
    print_header("Table", *SETTINGS, "Its fit")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        script = [sys.executable, SHARED / "accuracy" / "splits.py", folder]
        for line in subprocess.check_output(script, text=True).splitlines():
            name = line.split()[0].removeprefix(folder)[1:].removesuffix("-train.csv")
            losses, seconds = zip(*losses_and_seconds(*line.split()), strict=True)
            ratios.append(np.array(losses) / reference[name, "autogluon-bagged"])
            print_row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]), duration(seconds[-1]))
    print_row("Geometric mean", *(f"{geometric_mean(r):.3f}" for r in np.transpose(ratios)), "")


if __name__ == "__main__":
    main()
