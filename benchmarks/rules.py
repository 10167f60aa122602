"""Rule sets against wittgenstein's RIPPER, logic programs, and feature selection."""

import math
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

import tercet
from benchmarks.harness import (
    DATA,
    chosen,
    duration,
    print_header,
    print_row,
    race,
    seconds_per_call,
)
from benchmarks.relational import WORLDS, examples, mistakes
from tercet import FeatureSelector, LogicProgramLearner, RuleSetClassifier
from tercet.optimizers import BeamSearch, BranchAndBound

# File, target, columns to drop, and how to read it.
TABLES = {
    "spambase": ("spambase.csv", "57", [], {"header": None}),
    "phoneme": ("phoneme.csv", "5", [], {"header": None}),
    "telco": ("telco_churn.csv", "Churn", ["customerID"], {"na_values": " "}),
    "mammography": ("mammography.csv", "6", [], {"header": None}),
    "credit": ("credit_default.csv.gz", "default", [], {}),
    "adult": ("adult.csv.gz", "income", [], {"skipinitialspace": True}),
    "amazon": ("amazon_employee_access.csv.gz", "ACTION", [], {"dtype": str}),
    "bank": ("bank_marketing.csv.gz", "y", [], {"sep": ";"}),
    "electricity": ("electricity.csv.gz", "class", [], {}),
    "skin": ("skin_segmentation.csv.gz", "skin", [], {}),
}


def split_table(name, seed=0):
    """Return three quarters to learn from and one to test on. The rarer class is True."""
    file, target, dropped, options = TABLES[name]
    X = pd.read_csv(DATA / "tabular" / file, **options).rename(columns=str).drop(columns=dropped)
    labels = X.pop(target)
    y = (labels == labels.value_counts().idxmin()).to_numpy()
    return train_test_split(X, y, random_state=seed, stratify=y)


def rule_sets(names):
    import wittgenstein

    print_header("Table", "Rows", "Tercet", "RIPPER", "Ratio", "Accuracy", "F1", "Conditions")
    for name in names:
        X, X_test, y, y_test = split_table(name)
        # wittgenstein takes only object columns for text.
        text = dict.fromkeys(X.select_dtypes(exclude="number"), object)
        ours, theirs = RuleSetClassifier().fit(X, y), wittgenstein.RIPPER(random_state=0)
        runners = {"ours": partial(ours.fit, X, y)}
        runners["theirs"] = partial(theirs.fit, X.astype(text), y, pos_class=True)
        times = race(runners, seconds=1.0)
        found = ours.predict(X_test), theirs.predict(X_test.astype(text))
        print_row(
            name,
            f"{len(X):,}",
            *map(duration, times.values()),
            f"{times['theirs'] / times['ours']:.0f}",
            " / ".join(f"{accuracy_score(y_test, labels):.3f}" for labels in found),
            " / ".join(f"{f1_score(y_test, labels):.2f}" for labels in found),
            f"{len(ours.representation_.feature)} / {theirs.ruleset_.count_conds()}",
        )


def rule_prediction():
    X, X_test, y, _ = split_table("electricity")
    model, rows = RuleSetClassifier().fit(X.to_numpy(), y), X_test.to_numpy().repeat(10, axis=0)
    batch = race({"": partial(model.predict, rows)})[""]
    one = seconds_per_call(partial(model.predict, rows[:1]))
    print_header("Rules", f"Predict {len(rows):,} rows", "One row")
    print_row(model.representation_.n_rules, duration(batch), duration(one))


def public_programs():
    print_header("Problem", "Time", "Program")
    for folder in sorted((DATA / "relational").iterdir()):
        files = [folder / f"{name}.pl" for name in ("bk", "exs", "pos", "neg")]
        fit = partial(LogicProgramLearner().fit, *filter(Path.exists, files))
        text = fit().to_text().replace("\n", " ")
        print_row(folder.name, duration(race({"": fit}, 1)[""]), f"`{text}`")


def made_up_programs():
    """Learn in one world, and count the mistakes in another."""
    LogicProgramLearner().fit({"next": [(1, 2), (2, 3), (3, 4)]}, [(1, 2), (1, 4), (2, 4)])
    print_header("Problem", "60 of each", "60 positives", "Closed world", "150 of each, 8% wrong")
    for name, make in WORLDS.items():
        world, cells = make(0), []
        clean, noisy = examples(world, 60), examples(world, 150, noise=0.08)
        for given in clean, clean[:1], (world[1],), noisy:
            # The default beam with no time limit, so that a busy machine changes no program.
            learner = LogicProgramLearner(
                closed_world=given[0] is world[1], optimizer=BeamSearch(32)
            )
            start = time.process_time()  # a fit uses one thread
            learner.fit(world[0], *given)
            seconds = time.process_time() - start
            wrong = mistakes(learner, make(1))
            cells.append(f"{seconds:.1f} s" + f", {wrong} wrong" * bool(wrong))
        print_row(name, *cells)


def correlated_columns(n_rows, n_columns):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_columns))
    for column in range(1, n_columns):
        X[:, column] += 0.7 * X[:, column - 1]
    slopes = generator.normal(size=n_columns) * (generator.random(n_columns) < 0.4)
    return X, X @ slopes + generator.normal(size=n_rows) * 5


def selection():
    print_header("Estimator", "Table", "Kept", "Tercet", "scikit-learn", "Ratio", "Same columns")
    for estimator, shape, size in (
        (LinearRegression(), (2000, 40), 10),
        (LinearRegression(), (100_000, 20), 5),
        (GaussianNB(), (2000, 20), 5),
        (tercet.GaussianNB(), (2000, 20), 5),
    ):
        X, y = correlated_columns(*shape)
        y = y > 0 if is_classifier(estimator) else y
        ours = FeatureSelector(estimator, n_features_to_select=size).fit(X, y)
        theirs = SequentialFeatureSelector(estimator, n_features_to_select=size)
        times = race({"ours": partial(ours.fit, X, y), "theirs": partial(theirs.fit, X, y)})
        print_row(
            f"{type(estimator).__module__.partition('.')[0]}.{type(estimator).__name__}",
            "{:,} x {}".format(*shape),
            size,
            *map(duration, times.values()),
            f"{times['theirs'] / times['ours']:.1f}",
            np.array_equal(ours.support_, theirs.support_),
        )
    print_header("Columns", "Kept", "Subsets", "Branch-and-bound", "Proved")
    for n_columns, size in (20, 10), (40, 10), (60, 15), (100, 5), (100, 10):
        exact = FeatureSelector(n_features_to_select=size, optimizer=BranchAndBound(5))
        seconds = race({"": partial(exact.fit, *correlated_columns(2000, n_columns))}, 2)[""]
        count = f"{math.comb(n_columns, size):.1e}"
        print_row(n_columns, size, count, duration(seconds), exact.is_proved_)


if __name__ == "__main__":
    if tables := chosen(TABLES):
        rule_sets(tables)
    parts = rule_prediction, public_programs, made_up_programs, selection
    for part in parts:
        if chosen([part.__name__]):
            part()
