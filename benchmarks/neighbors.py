"""Neighbours against scikit-learn, scikit-learn-intelex and faiss: fit, then predict."""

from functools import partial

import numpy as np
from sklearn import neighbors

import tercet
from benchmarks.harness import chosen, duration, print_header, race, seconds_per_call, summary
from benchmarks.kernel_cases import compare, digits, generated, installed, messages, split, table

letters = partial(table, "letter_recognition.csv", "lettr")
phoneme = partial(table, "phoneme.csv", 5, header=None)
CASES = {
    "generated, tiny": (partial(generated, 500, 10), {}),
    "generated, small": (partial(generated, 2500, 20), {}),
    "generated, narrow": (partial(generated, 125_000, 3), {}),
    "generated, 10 columns": (partial(generated, 25_000, 10), {}),
    "generated, large": (partial(generated, 50_000, 40), {}),
    "generated, k=100": (partial(generated, 25_000, 40), {"n_neighbors": 100}),
    "phoneme": (phoneme, {}),
    "electricity": (partial(table, "electricity.csv.gz", "class"), {}),
    "skin, many copies": (partial(table, "skin_segmentation.csv.gz", "skin"), {}),
    "spambase": (partial(table, "spambase.csv", 57, header=None), {}),
    "letters": (letters, {}),
    "letters, Manhattan": (letters, {"metric": "manhattan"}),
    "adult": (partial(table, "adult.csv.gz", "income"), {}),
    "digits": (digits, {}),
    "digits, cosine": (digits, {"metric": "cosine"}),
    "messages, sparse cosine": (messages, {"metric": "cosine"}),
}
faiss = installed("faiss")
# faiss has no exact tree, and scans for many seconds beyond this many rows.
MOST_ROWS_FOR_FAISS = 50_000


class FaissVote:
    """A flat index in float32, and a vote."""

    def __init__(self, n_neighbors=5, metric="euclidean"):
        self.n_neighbors, self.metric = n_neighbors, metric

    def _rows(self, X):
        rows = X.astype(np.float32)
        if self.metric == "cosine":
            faiss.normalize_L2(rows)
        return rows

    def fit(self, X, y):
        metrics = {"cosine": faiss.METRIC_INNER_PRODUCT, "manhattan": faiss.METRIC_L1}
        self.index, self.y = (
            faiss.IndexFlat(X.shape[1], metrics.get(self.metric, faiss.METRIC_L2)),
            y,
        )
        self.index.add(self._rows(X))
        return self

    def predict(self, X):
        labels = self.y[self.index.search(self._rows(X), self.n_neighbors)[1]]
        n_classes = self.y.max() + 1
        cells = labels + n_classes * np.arange(len(X))[:, None]
        return np.bincount(cells.ravel(), None, len(X) * n_classes).reshape(len(X), -1).argmax(1)


def other_queries():
    for name, load, radius in (("phoneme", phoneme, 0.7), ("letters", letters, 2.0)):
        X, y, X_test, _ = split(*load())
        models = [each.KNeighborsClassifier().fit(X, y) for each in (tercet, neighbors)]
        times = [duration(seconds_per_call(partial(each.predict, X_test[:1]))) for each in models]
        print(f"one row of {name}: Tercet {times[0]}, scikit-learn {times[1]}")

        def within(library, X=X, X_test=X_test, radius=radius):
            return library.NearestNeighbors(n_jobs=-1).fit(X).radius_neighbors(X_test, radius)

        times = race({each.__name__: partial(within, each) for each in (tercet, neighbors)})
        print(f"radius in {name}:", {key: duration(seconds) for key, seconds in times.items()})


def main():
    peers, intelex = ("scikit-learn", "intelex", "faiss"), installed("sklearnex.neighbors")
    print_header("Case", "Training rows", "Tercet", *peers, "Accuracy, ours / best peer's")
    results = []
    for case in chosen(CASES):
        load, settings = CASES[case]
        rows = split(*load())
        libraries = {"Tercet": tercet, "scikit-learn": neighbors, "intelex": intelex}
        makers = {
            name: partial(library.KNeighborsClassifier, n_jobs=-1, **settings)
            for name, library in libraries.items()
            if library
        }
        if faiss and isinstance(rows[0], np.ndarray) and len(rows[0]) <= MOST_ROWS_FOR_FAISS:
            makers["faiss"] = partial(FaissVote, **settings)
        results.append(compare(case, makers, rows, peers))
    for peer in peers:
        if ratios := [each[peer] for each in results if peer in each]:
            print(summary(peer, ratios))
    if chosen(["one row, radius"]):
        other_queries()


if __name__ == "__main__":
    main()
