"""SVC and SVR against scikit-learn and scikit-learn-intelex: fit, then predict a fifth more."""

from functools import partial

from sklearn import svm

import tercet
from benchmarks.harness import chosen, duration, print_header, seconds_per_call, summary
from benchmarks.kernel_cases import (
    compare,
    digits,
    friedman,
    generated,
    installed,
    messages,
    split,
    table,
)

# scikit-learn takes minutes beyond this many rows times columns.
MOST_CELLS_FOR_SCIKIT_LEARN = 300_000

phoneme = partial(table, "phoneme.csv", 5, header=None)
spambase = partial(table, "spambase.csv", 57, header=None)
housing = partial(table, "california_housing.csv.gz", "median_house_value", True)
wine = partial(table, "winequality_white.csv", "quality", True, sep=";")
CASES = {
    "generated, tiny": (partial(generated, 500, 10), {}),
    "generated, small": (partial(generated, 2500, 20), {}),
    "generated, large": (partial(generated, 50_000, 30), {}),
    "phoneme": (phoneme, {}),
    "phoneme, C=100": (phoneme, {"C": 100}),
    "spambase": (spambase, {}),
    "spambase, linear": (spambase, {"kernel": "linear"}),
    "spambase, poly": (spambase, {"kernel": "poly", "coef0": 1}),
    "letters, 26 classes": (partial(table, "letter_recognition.csv", "lettr"), {"C": 10}),
    "adult": (partial(table, "adult.csv.gz", "income", most_rows=20_000), {}),
    "digits, 10 classes": (digits, {}),
    "digits, odd or even": (partial(digits, 2), {}),
    "messages, sparse": (messages, {}),
    "SVR friedman": (partial(friedman, 2500), {}),
    "SVR wine": (wine, {}),
    "SVR wine, C=30": (wine, {"C": 30}),
    "SVR housing": (housing, {}),
}


def main():
    peers, intelex = ("scikit-learn", "intelex"), installed("sklearnex.svm")
    print_header("Case", "Training rows", "Tercet", *peers, "Accuracy or R², ours / best peer's")
    results = []
    for case in chosen(CASES):
        load, settings = CASES[case]
        rows, name = split(*load()), "SVR" if case.startswith("SVR") else "SVC"
        libraries = {"Tercet": tercet, "intelex": intelex}
        if rows[0].size <= MOST_CELLS_FOR_SCIKIT_LEARN:
            libraries["scikit-learn"] = svm
        makers = {
            key: partial(getattr(each, name), **settings) for key, each in libraries.items() if each
        }
        results.append(compare(case, makers, rows, peers))
    for peer in peers:
        if ratios := [each[peer] for each in results if peer in each]:
            print(summary(peer, ratios))
    if chosen(["one row"]):
        X, y, X_test, _ = split(*phoneme())
        for library in tercet, svm:
            seconds = seconds_per_call(partial(library.SVC().fit(X, y).predict, X_test[:1]))
            print(f"one row of phoneme, {library.__name__}: {duration(seconds)}")


if __name__ == "__main__":
    main()
