"""PCA against scikit-learn and scikit-learn-intelex: `fit_transform` at the defaults."""

from functools import partial

import numpy as np
from sklearn import decomposition

import tercet
from benchmarks.kernel_cases import installed
from benchmarks.unlabelled import rows_named, run

LIBRARIES = {
    "Tercet": tercet,
    "scikit-learn": decomposition,
    "intelex": installed("sklearnex.decomposition"),
}
CASES = [
    ("2,000 x 20", None),
    ("letters", 2),
    ("spambase", 0.95),
    ("digits", 50),
    ("digits", None),
    ("digits 3,000", 50),
    ("digits 300", None),
    ("messages", 20),
    ("1,000,000 x 10", 2),
    ("200,000 x 100", 10),
    ("200,000 x 100 float32", 10),
    ("5,000 x 3,000", 20),
    ("500 x 20,000", 10),
]


def case(data, count):
    X = rows_named(data)

    def fit(library):
        return library.PCA(count, random_state=0).fit_transform(X)

    def judge(results):
        kept = [found.var(axis=0, dtype=np.float64).sum() for found in results.values()]
        return f"{kept[0] / max(kept[1:]):.4f}", ()

    return {who: partial(fit, of) for who, of in LIBRARIES.items() if of}, judge


if __name__ == "__main__":
    cases = {f"{data}, {count or 'all'}": partial(case, data, count) for data, count in CASES}
    run("PCA", ["scikit-learn", "intelex"], "Variance kept, ours / theirs", cases)
