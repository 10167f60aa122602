"""Linear models against scikit-learn, scikit-learn-intelex and skglm: fit plus predict.

All get the same parameters and otherwise their defaults. Quality is the held-out loss: log loss,
squared error, or for the SVM the error rate. A peer that is more than 1% worse than Tercet does not
count as the fastest, unless all are. Each is also timed with BLAS held to one thread, which often
helps the peers, and its better time counts. A small case is the mean of ten fits in a row.
"""

import functools
import importlib
import warnings

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

import tercet
from benchmarks import harness
from benchmarks.harness import DATA, duration
from tercet.core.pool import single_threaded_blas
from tercet.objectives import LogLoss


def table(file, target, drop=(), scale=True, **options):
    frame = pd.read_csv(DATA / "tabular" / file, **options).drop(columns=list(drop))
    frame = frame.dropna(subset=[target])
    y = frame.pop(target)
    X = pd.get_dummies(frame, dtype=float)
    X = X.fillna(X.median()).to_numpy(float)
    if scale:
        X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    return X, y.to_numpy() if y.dtype.kind in "if" else y.factorize()[0]


def generated(n_rows, n_columns, n_classes=0, dtype=np.float64, per_row=None):
    """Correlated columns, or sparse ones with the frequencies of words. A tenth of them matter."""
    generator = np.random.default_rng(0)
    if per_row:
        columns = (n_columns ** generator.random(n_rows * per_row)).astype(np.int32) - 1
        starts = np.arange(n_rows + 1, dtype=np.int32) * per_row
        values = generator.random(len(columns)) * np.sqrt(3 / per_row)
        X = sparse.csr_matrix((values, columns, starts), (n_rows, n_columns))
        X.sum_duplicates()
    else:
        X = generator.standard_normal((n_rows, n_columns), dtype)
        X += 0.7 * generator.standard_normal((n_rows, 1), dtype)
    truth = generator.normal(size=(n_columns, max(n_classes, 1)))
    truth[3:] *= generator.random((n_columns - 3, 1)) < 0.1
    scores = X @ truth
    scores *= 2 / scores.std(axis=0)
    if n_classes:
        return X, (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)
    return X, (scores[:, 0] + generator.normal(size=n_rows)).astype(dtype)


def messages():
    frame = pd.read_csv(DATA / "tabular/sms_spam.tsv", sep="\t", header=None, quoting=3)
    return TfidfVectorizer().fit_transform(frame[1]), frame[0].factorize()[0]


def access():
    frame = pd.read_csv(DATA / "tabular/amazon_employee_access.csv.gz")
    y = frame.pop("ACTION").to_numpy()
    return OneHotEncoder().fit_transform(frame), y


def digits():
    data = np.load(DATA / "images/mnist_test.npz")
    return data["X"].reshape(-1, 784) / 255, data["y"]


SETS = {
    "2,000 x 20": lambda k: generated(2500, 20, k),
    "200,000 x 100": lambda k: generated(250_000, 100, k),
    "200,000 x 100 float32": lambda k: generated(250_000, 100, k, np.float32),
    "1,000,000 x 10": lambda k: generated(1_250_000, 10, k),
    "20,000 x 1,000": lambda k: generated(25_000, 1000, k),
    "500 x 5,000": lambda k: generated(625, 5000, k),
    "50,000 x 50, 5 classes": lambda k: generated(62_500, 50, 5),
    "sparse 100,000 x 20,000": lambda k: generated(125_000, 20_000, k, per_row=40),
    "sparse 20,000 x 20,000, 8 classes": lambda k: generated(25_000, 20_000, 8, per_row=40),
    "spambase": lambda k: table("spambase.csv", 57, header=None),
    "adult": lambda k: table("adult.csv.gz", "income", skipinitialspace=True),
    "letters": lambda k: table("letter_recognition.csv", "lettr"),
    "MNIST": lambda k: digits(),
    "sparse SMS": lambda k: messages(),
    "sparse Amazon": lambda k: access(),
    "wine": lambda k: table("winequality_white.csv", "quality", sep=";"),
    "Ames": lambda k: table("ames_housing.csv", "SalePrice", ["Order", "PID"]),
    "diamonds": lambda k: table("diamonds.csv.gz", "price"),
}
SHAPES = "2,000 x 20", "200,000 x 100", "1,000,000 x 10", "20,000 x 1,000", "500 x 5,000"
SPARSE = "sparse 100,000 x 20,000"
CASES = {
    "LogisticRegression": [
        *SHAPES,
        *("200,000 x 100 float32", "50,000 x 50, 5 classes", "spambase", "adult", "letters"),
        *("MNIST", SPARSE, "sparse 20,000 x 20,000, 8 classes", "sparse SMS", "sparse Amazon"),
    ],
    "Lasso": [*SHAPES[:3], "500 x 5,000", "wine", "Ames", "diamonds", SPARSE, "sparse SMS"],
    "LinearRegression": [*SHAPES[:4], "Ames", "diamonds"],
    "Ridge": [*SHAPES[:2], "500 x 5,000", "diamonds", SPARSE, "sparse Amazon"],
    "LinearSVC": ["2,000 x 20", "adult", "letters", SPARSE, "sparse SMS"],
    "L1 logistic": ["2,000 x 20", "500 x 5,000", "sparse Amazon"],
    "RidgeCV": ["wine", "diamonds"],
    "LassoCV": ["2,000 x 20", "200,000 x 100", "diamonds"],
    "LogisticRegressionCV": ["2,000 x 20", "adult"],
}


@functools.lru_cache(maxsize=1)
def split(name, n_classes):
    X, y = SETS[name](n_classes)
    order = np.random.default_rng(0).permutation(len(y))
    train, test = np.split(order, [len(y) * 4 // 5])
    return X[train], y[train], X[test], y[test]


def contenders(learner, X, y):
    """Return a function that builds each library's model."""
    name, settings = learner, {}
    if learner == "Lasso":  # a hundredth of the strength that leaves every coefficient at 0
        share = 0.05 if X.shape[1] > X.shape[0] else 0.01
        settings = {"alpha": share * np.abs(X.T @ (y - y.mean())).max() / len(y)}
    elif learner == "L1 logistic":
        name, settings = "LogisticRegression", {"C": 0.3, "l1_ratio": 1.0, "solver": "liblinear"}
    module = "svm" if name == "LinearSVC" else "linear_model"
    found = {"Tercet": functools.partial(getattr(tercet, name), **settings)}
    for peer in ("sklearn", "sklearnex"):
        if kind := getattr(importlib.import_module(f"{peer}.{module}"), name, None):
            found[peer] = functools.partial(kind, **settings)
    if learner == "Lasso":  # scikit-learn-intelex keeps its lasso in daal4py
        kind = importlib.import_module("daal4py.sklearn.linear_model").Lasso
        found["sklearnex"] = functools.partial(kind, **settings)
    skglm = importlib.import_module("skglm")
    if learner == "Lasso":
        found["skglm"] = functools.partial(skglm.Lasso, **settings)
    elif learner == "L1 logistic":
        alpha = 1 / (settings["C"] * len(y))
        found["skglm"] = functools.partial(skglm.SparseLogisticRegression, alpha)
    return found


def is_classifier(learner):
    return "ogistic" in learner or learner == "LinearSVC"


def measure(learner, name, only=None):
    """Return each library's best time and its held-out loss."""
    X, y, X_test, y_test = split(name, 2 * is_classifier(learner))
    builders, models = contenders(learner, X, y), {}

    repeats = 10 if X.size < 300_000 and "CV" not in learner else 1

    def run(library):
        for _ in range(repeats):
            models[library] = builders[library]().fit(X, y)
            models[library].predict(X_test)

    def loss(model):
        if "ogistic" in learner:
            scores = X_test @ model.coef_.T + model.intercept_
            scores = scores[:, 0] if scores.shape[1] == 1 else scores
            return LogLoss().value(np.searchsorted(model.classes_, y_test), scores).mean()
        errors = model.predict(X_test) - y_test
        return np.mean(errors != 0 if learner == "LinearSVC" else errors**2)

    runners = {key: functools.partial(run, key) for key in builders if not only or key in only}
    for library in runners.keys() & {"Tercet", "skglm"}:  # which compile
        builders[library]().fit(X, y).predict(X_test)
    times = harness.race(runners, most_turns=7, seconds=0.2)
    with single_threaded_blas():
        again = harness.race(runners, most_turns=7, seconds=0.2)
    times = {library: min(times[library], again[library]) / repeats for library in times}
    return times, {library: loss(model) for library, model in models.items()}


def one_row():
    X, y = generated(2000, 20, 2)
    harness.print_header("One row of 20 columns", "Tercet", "scikit-learn")
    for name, method in ("Ridge", "predict"), ("LogisticRegression", "predict_proba"):
        models = [build().fit(X, y) for build in list(contenders(name, X, y).values())[:2]]
        calls = [functools.partial(getattr(model, method), X[:1]) for model in models]
        calls[0]()  # which compiles
        times = map(harness.seconds_per_call, calls)
        harness.print_row(f"{name}.{method}", *map(duration, times))


def main():
    warnings.simplefilter("ignore")
    cases = {f"{learner} {name}": (learner, name) for learner in CASES for name in CASES[learner]}
    harness.print_header(
        "Case", "Tercet", "Fastest peer", "Ratio", "To scikit-learn", "Loss", "Peer's loss"
    )
    ratios = {}
    for case in harness.chosen(cases):
        times, losses = measure(*cases[case])
        own, own_loss = times.pop("Tercet"), losses["Tercet"]
        equals = [peer for peer in times if losses[peer] <= 1.01 * own_loss]
        peer = min(equals or times, key=times.get)
        ratios[case] = times[peer] / own, times["sklearn"] / own
        cells = (
            duration(own),
            f"{peer} {duration(times[peer])}",
            *(f"{r:.1f}" for r in ratios[case]),
        )
        harness.print_row(case, *cells, f"{own_loss:.4g}", f"{losses[peer]:.4g}")
    print()
    for group in "", "LogisticRegression ", "Lasso ":
        if chosen := [ratio for case, ratio in ratios.items() if case.startswith(group)]:
            for what, column in zip(
                ("fastest peer", "scikit-learn"), zip(*chosen, strict=True), strict=True
            ):
                print(harness.summary(f"{group or 'All '}against {what}", column))
    if harness.chosen(["one row"]):
        one_row()


if __name__ == "__main__":
    main()
