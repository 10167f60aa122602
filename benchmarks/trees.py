"""Trees, forests and ensembles against scikit-learn, scikit-learn-intelex and ydf.

Every learner gets the same float64 array, its own defaults, 100 unlimited trees for a forest, and
every core. Text columns are given as integer codes, which is all that scikit-learn takes.
"""

import gzip
import os
from functools import cache, partial

import numpy as np
import polars as pl
import sklearn.ensemble
import sklearn.tree
from sklearn.datasets import make_classification, make_friedman1
from sklearn.feature_extraction.text import TfidfVectorizer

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


def table(name, target, is_class=True, **options):
    path = DATA / "tabular" / name
    content = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    frame = pl.read_csv(content, infer_schema_length=None, **options)
    target = target or frame.columns[-1]
    frame = frame.drop_nulls(target).with_columns(pl.col(pl.String).rank("dense")).fill_null(0)
    y = frame[target].to_numpy()
    y = np.unique(y, return_inverse=True)[1] if is_class else y.astype(float)
    return frame.drop(target).to_numpy().astype(float), y


def digits():
    arrays = np.load(DATA / "images" / "mnist_test.npz")
    return arrays["X"].reshape(-1, 784).astype(float), arrays["y"].astype(int)


def generated(n_rows):
    return make_classification(n_rows, 40, n_informative=15, flip_y=0.05, random_state=0)


TABLES = {
    "generated-small": partial(generated, 2_500),
    "generated-large": partial(generated, 62_500),
    "friedman": partial(make_friedman1, 12_500, 20, noise=1, random_state=0),
    "spambase": partial(table, "spambase.csv", None, has_header=False),
    "phoneme": partial(table, "phoneme.csv", None, has_header=False),
    "letter": partial(table, "letter_recognition.csv", "lettr"),
    "credit": partial(table, "credit_default.csv.gz", "default"),
    "adult": partial(table, "adult.csv.gz", " income"),
    "electricity": partial(table, "electricity.csv.gz", "class"),
    "skin": partial(table, "skin_segmentation.csv.gz", "skin"),
    "mnist": digits,
    "california": partial(table, "california_housing.csv.gz", "median_house_value", False),
    "diamonds": partial(table, "diamonds.csv.gz", "price", False),
}


@cache
def split(name):
    X, y = TABLES[name]()
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) * 4 // 5])
    return np.ascontiguousarray(X[train]), y[train], np.ascontiguousarray(X[test]), y[test]


class Ydf:
    """ydf's forest, set to grow the same trees as the others, behind `fit` and `predict`."""

    def fit(self, X, y):
        import ydf

        self.is_class = y.dtype.kind == "i"
        self.model = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if self.is_class else ydf.Task.REGRESSION,
            num_trees=100,
            max_depth=-1,
            min_examples=1,
            num_candidate_attributes=int(X.shape[1] ** 0.5) if self.is_class else -1,
            compute_oob_performances=False,
            num_threads=os.cpu_count(),
        ).train({"x": X, "y": y}, verbose=0)
        return self

    def predict_proba(self, X):
        second = self.model.predict({"x": X})
        return np.c_[1 - second, second]

    def predict(self, X):
        found = self.model.predict({"x": X})
        if not self.is_class:
            return found
        best = found.argmax(axis=1) if found.ndim == 2 else (found > 0.5).astype(int)
        return np.array(self.model.label_classes()).astype(int)[best]


def learners(kind, is_class):
    """Return Tercet's learner and its peers, by name."""
    name = kind + ("Classifier" if is_class else "Regressor")
    home = sklearn.tree if kind == "DecisionTree" else sklearn.ensemble
    options = {"random_state": 0} | ({} if kind in ("DecisionTree", "AdaBoost") else {"n_jobs": -1})
    found = {
        "Tercet": getattr(tercet, name)(**options),
        "scikit-learn": getattr(home, name)(**options),
    }
    if kind in ("RandomForest", "ExtraTrees"):
        import sklearnex.ensemble

        found["intelex"] = getattr(sklearnex.ensemble, name)(**options)
    return found | ({"ydf": Ydf()} if kind == "RandomForest" else {})


def quality(model, X, y):
    """Return the accuracy, or R^2."""
    found = model.predict(X)
    return np.mean(found == y) if y.dtype.kind == "i" else 1 - np.mean((found - y) ** 2) / y.var()


def compare(kind, name):
    """Print a row, and return how many times faster Tercet is at each thing."""
    X, y, X_test, y_test = split(name)
    models = learners(kind, y.dtype.kind == "i")
    models["Tercet"].fit(X[:300], y[:300]).predict(X[:300])
    fits = race({who: partial(model.fit, X, y) for who, model in models.items()}, 3, 0.7)
    scores = " / ".join(f"{quality(model, X_test, y_test):.3f}" for model in models.values())
    batches = race({who: partial(model.predict, X_test) for who, model in models.items()}, 3, 0.2)
    one_row = seconds_per_call(partial(models["Tercet"].predict, X_test[:1]), 50)
    ratios = {f"fit, {who}": fits[who] / fits["Tercet"] for who in list(models)[1:]}
    ours = batches.pop("Tercet")
    ratios["batch, fastest peer"] = min(batches.values()) / ours
    print_row(
        f"{name} {len(X):,} x {X.shape[1]}",
        duration(fits["Tercet"]),
        " / ".join(f"{ratio:.1f}" for ratio in list(ratios.values())[:-1]),
        scores,
        duration(ours),
        f"{ratios['batch, fastest peer']:.1f}",
        duration(one_row),
    )
    return ratios


def special_cases():
    """Forests of 20 trees on words and pairs of words, and by the absolute error."""
    lines = (DATA / "tabular" / "sms_spam.tsv").read_text().splitlines()
    labels, messages = zip(*(line.split("\t", 1) for line in lines), strict=True)
    words = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(messages)
    spam = (np.array(labels) == "spam").astype(int)
    text = words[:4000], spam[:4000], words[4000:], spam[4000:]
    houses = [part[:4000] for part in split("california")]
    print_header("Forest", "Table", "Fit", "Times scikit-learn", "Batch", "Times", "Scores")
    for name, (X, y, X_test, y_test), options in [
        ("RandomForestClassifier", text, {}),
        ("ExtraTreesClassifier", text, {}),
        ("RandomForestRegressor", houses, {"criterion": "absolute_error"}),
    ]:
        models = [
            getattr(home, name)(20, n_jobs=-1, random_state=0, **options)
            for home in (tercet, sklearn.ensemble)
        ]
        models[0].fit(X, y).predict(X_test)
        fits = race({at: partial(model.fit, X, y) for at, model in enumerate(models)}, 3, 0.5)
        batches = race({at: partial(each.predict, X_test) for at, each in enumerate(models)}, 3)
        times = [
            cell for own in (fits, batches) for cell in (duration(own[0]), f"{own[1] / own[0]:.1f}")
        ]
        scores = " / ".join(f"{quality(model, X_test, y_test):.3f}" for model in models)
        print_row(name, "{:,} x {:,}".format(*X.shape), *times, scores)


def main():
    if chosen(["special"]):
        special_cases()
    for kind in ("RandomForest", "ExtraTrees", "DecisionTree", "Bagging", "AdaBoost"):
        names = [case.partition("/")[2] for case in chosen(f"{kind}/{name}" for name in TABLES)]
        names = [name for name in names if kind != "AdaBoost" or split(name)[1].dtype.kind == "i"]
        if not names:
            continue
        peers = " / ".join(list(learners(kind, True))[1:])
        print_header(
            kind, "Fit", f"Times {peers}", "Score, ours first", "Batch", "Times fastest", "One row"
        )
        rows = [compare(kind, name) for name in names]
        for what in rows[0]:
            print(summary(what, [row[what] for row in rows]))


if __name__ == "__main__":
    main()
