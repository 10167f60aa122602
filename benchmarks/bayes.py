"""The generative classifiers against scikit-learn's: fit, then probabilities for new rows."""

import functools
import warnings

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import discriminant_analysis, naive_bayes
from sklearn.feature_extraction.text import CountVectorizer

import tercet
from benchmarks.harness import (
    DATA,
    chosen,
    duration,
    print_header,
    print_row,
    race,
    seconds_per_call,
    summary,
)


def table(file, target, **options):
    frame = pd.read_csv(DATA / "tabular" / file, **options)
    y = np.unique(frame.pop(target), return_inverse=True)[1]
    return np.ascontiguousarray(frame, np.float64), y


def mnist():
    images = np.load(DATA / "images" / "mnist_test.npz")
    return images["X"].reshape(-1, 784) / 255, images["y"]


def messages():
    frame = pd.read_csv(DATA / "tabular" / "sms_spam.tsv", sep="\t", header=None, quoting=3)
    counts = CountVectorizer(dtype=np.float64).fit_transform(frame[1])
    return counts, (frame[0] == "spam").to_numpy()


def blobs(n_rows, n_columns, n_classes):
    generator = np.random.default_rng(0)
    y = generator.integers(n_classes, size=n_rows)
    centers = generator.normal(size=(n_classes, n_columns)) * 1.5 / n_columns**0.5
    return centers[y] + generator.normal(size=(n_rows, n_columns)), y


def codes():
    X, y = blobs(300_000, 20, 3)
    return np.clip(X + 4, 0, 7).astype(np.int64), y


def documents(n_rows=100_000, n_words=50_000, length=60, n_classes=20):
    generator = np.random.default_rng(0)
    y = generator.integers(n_classes, size=n_rows)
    rows = np.arange(n_rows).repeat(length)
    words = (n_words ** generator.uniform(size=len(rows))).astype(np.int64)
    words = (words + y[rows] * (generator.uniform(size=len(rows)) < 0.2)) % n_words
    return scipy.sparse.csr_matrix((np.ones(len(rows)), (rows, words)), (n_rows, n_words)), y


DATASETS = {
    "2,000 x 20": lambda: blobs(2000, 20, 2),
    "300,000 x 50": lambda: blobs(300_000, 50, 5),
    "letter": lambda: table("letter_recognition.csv", "lettr"),
    "spambase": lambda: table("spambase.csv", 57, header=None),
    "mnist": mnist,
    "codes 300,000 x 20": codes,
    "sparse sms": messages,
    "sparse 100,000 x 50,000": documents,
}
DENSE = ["2,000 x 20", "letter", "mnist", "300,000 x 50"]
COUNTS = ["spambase", "mnist", "sparse sms", "sparse 100,000 x 50,000"]
LEARNERS = [
    ("GaussianNB", {}, DENSE),
    ("MultinomialNB", {}, COUNTS),
    ("BernoulliNB", {}, COUNTS),
    ("CategoricalNB", {"min_categories": 16}, ["letter", "codes 300,000 x 20"]),
    ("LinearDiscriminantAnalysis", {}, DENSE),
    ("LinearDiscriminantAnalysis", {"solver": "lsqr", "shrinkage": "auto"}, ["letter", "mnist"]),
    ("QuadraticDiscriminantAnalysis", {"solver": "eigen", "shrinkage": 0.1}, ["mnist"]),
    ("QuadraticDiscriminantAnalysis", {}, ["2,000 x 20", "letter", "300,000 x 50"]),
]
CASES = {
    f"{name}{' shrunk' * ('shrinkage' in settings)}, {data}": (name, settings, data)
    for name, settings, datasets in LEARNERS
    for data in datasets
}


@functools.cache
def split(load):
    X, y = load()
    order = np.random.default_rng(0).permutation(len(y))
    train, test = np.split(order, [len(y) * 7 // 10])
    return X[train], y[train], X[test], y[test]


def fit_and_predict(model, X, y, X_test):
    return model.fit(X, y).predict_proba(X_test)


def main():
    warnings.simplefilter("ignore")
    print_header("Case", "Tercet", "scikit-learn", "Ratio", "Largest gap in probability", "One row")
    ratios = []
    for case in chosen(CASES):
        name, settings, data = CASES[case]
        X, y, X_test, _ = split(DATASETS[data])
        peer = naive_bayes if name.endswith("NB") else discriminant_analysis
        ours, theirs = getattr(tercet, name)(**settings), getattr(peer, name)(**settings)
        runs = {
            label: functools.partial(fit_and_predict, model, X, y, X_test)
            for label, model in (("ours", ours), ("theirs", theirs))
        }
        runs["ours"]()
        times = race(runs, seconds=0.5)
        gap = np.abs(ours.predict_proba(X_test) - theirs.predict_proba(X_test)).max()
        one_row = seconds_per_call(functools.partial(ours.predict_proba, X_test[:1]), 20)
        ratios.append(times["theirs"] / times["ours"])
        cells = *map(duration, times.values()), f"{ratios[-1]:.1f}", f"{gap:.0e}", duration(one_row)
        print_row(case, *cells)
    print(summary("Against scikit-learn", ratios))


if __name__ == "__main__":
    main()
