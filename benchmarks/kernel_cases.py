"""The tables that the SVM and neighbour benchmarks share, and the race over them."""

import importlib
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.harness import DATA, duration, print_row, race


def standardized(values):
    values = np.asarray(values, np.float64)
    return (values - values.mean(axis=0)) / np.where(values.std(axis=0), values.std(axis=0), 1)


def table(name, target, is_number=False, most_rows=None, **options):
    frame = pd.read_csv(DATA / "tabular" / name, skipinitialspace=True, **options).dropna()
    frame = frame.sample(min(len(frame), most_rows or len(frame)), random_state=0)
    y = frame.pop(target)
    flags = pd.get_dummies(frame.select_dtypes(exclude="number").assign(constant="1"))
    X = np.c_[standardized(frame.select_dtypes("number")), flags.to_numpy(np.float64)[:, :-1]]
    return X, standardized(y) if is_number else pd.factorize(y)[0]


def digits(n_classes=10):
    images = np.load(DATA / "images" / "mnist_test.npz")
    return images["X"].reshape(-1, 784) / 255, images["y"].astype(int) % n_classes


def messages():
    lines = (DATA / "tabular" / "sms_spam.tsv").read_text(encoding="utf-8").splitlines()
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    return TfidfVectorizer().fit_transform(texts), (np.array(labels) == "spam").astype(int)


def generated(n_rows, n_features):
    informative = max(3, n_features // 2)
    X, y = make_classification(
        n_rows, n_features, n_informative=informative, n_redundant=0, random_state=0
    )
    return standardized(X), y


def friedman(n_rows):
    return tuple(map(standardized, make_friedman1(n_rows, noise=1, random_state=0)))


def split(X, y):
    """Hold out a fifth of the rows."""
    order = np.random.default_rng(0).permutation(len(y))
    test, train = np.split(order, [len(y) // 5])
    return X[train], y[train], X[test], y[test]


def installed(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def compare(case: str, makers: Mapping[str, Callable], rows, columns) -> dict[str, float]:
    """Time fit plus predict, print a row, and return how many times faster than each peer."""
    X, y, X_test, y_test = rows
    predictions = {}

    def runner(name):
        return lambda: predictions.update({name: makers[name]().fit(X, y).predict(X_test)})

    def quality(name):
        if y.dtype.kind == "f":
            return 1 - np.mean((predictions[name] - y_test) ** 2) / y_test.var()
        return np.mean(predictions[name] == y_test)

    runner("Tercet")()
    times = race({name: runner(name) for name in makers}, seconds=0.5)
    ratios = {name: times[name] / times["Tercet"] for name in makers if name != "Tercet"}
    cells = [f"{ratios[name]:.1f}" if name in ratios else "-" for name in columns]
    best = max(map(quality, ratios), default=np.nan)
    shape = f"{X.shape[0]:,} x {X.shape[1]:,}"
    print_row(
        case, shape, duration(times["Tercet"]), *cells, f"{quality('Tercet'):.4f} / {best:.4f}"
    )
    return ratios
