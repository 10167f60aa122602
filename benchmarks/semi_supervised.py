"""Learning from 100 labels and many unlabelled rows: against the labels alone, and scikit-learn."""

import warnings
from functools import partial

import numpy as np
from sklearn import linear_model, semi_supervised

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race
from benchmarks.kernel_cases import digits, split, table

N_LABELS, N_DRAWS = 100, 5
# scikit-learn's default graph has a number for each pair of rows.
MOST_DENSE_ROWS = 10_000
# Its self-training takes minutes beyond this.
MOST_SELF_TRAINED_CELLS = 1_000_000


def clothes():
    images = np.load(DATA / "images" / "fashion_mnist_test.npz")
    return images["X"].reshape(-1, 784) / 255, images["y"].astype(int)


CASES = {
    "phoneme": partial(table, "phoneme.csv", 5, header=None),
    "MNIST": digits,
    "Fashion-MNIST": clothes,
    "letters": partial(table, "letter_recognition.csv", "lettr"),
}
ALONE = [tercet.KNeighborsClassifier(1), tercet.LogisticRegression(), tercet.SVC(C=10)]
METHODS = {
    "LabelSpreading": tercet.LabelSpreading(),
    "scikit-learn's": semi_supervised.LabelSpreading(n_jobs=-1),
    "scikit-learn's, tuned": semi_supervised.LabelSpreading(
        "knn", alpha=0.99, max_iter=1000, n_jobs=-1
    ),
    "SelfTrainingClassifier": tercet.SelfTrainingClassifier(),
    "scikit-learn's self-training": semi_supervised.SelfTrainingClassifier(
        linear_model.LogisticRegression()
    ),
}


def few_labels(y, draw):
    """Keep the labels of a run of rows. The rows are in random order."""
    return np.where(np.arange(len(y)) // N_LABELS == draw, y, -1)


def compare(case, X, y, X_test, y_test):
    targets = [few_labels(y, draw) for draw in range(N_DRAWS)]
    alone = max(
        np.mean([model.fit(X[t >= 0], t[t >= 0]).score(X_test, y_test) for t in targets])
        for model in ALONE
    )
    print_row(
        case, f"{X.shape[0]:,} x {X.shape[1]}", "Best of the labels alone", "", f"{alone:.3f}"
    )
    for name, model in METHODS.items():
        if name == "scikit-learn's" and len(X) > MOST_DENSE_ROWS:
            continue
        if name == "scikit-learn's self-training" and X.size > MOST_SELF_TRAINED_CELLS:
            continue
        times, accuracies = [], []
        for target in targets:
            times += race({name: partial(model.fit, X, target)}, most_turns=1).values()
            accuracies.append(model.score(X_test, y_test))
        print_row("", "", name, duration(np.median(times)), f"{np.mean(accuracies):.3f}")


def main():
    warnings.filterwarnings("ignore", module="sklearn")
    print_header("Case", "Rows", "Method", "Fit", "Accuracy on new rows")
    for case in chosen(CASES):
        compare(case, *split(*CASES[case]()))


if __name__ == "__main__":
    main()
