"""Tercet's GridSearchCV on its estimators, against scikit-learn's on its own.

Both search the same grid on the same five folds, and refit. scikit-learn is timed in one process
and with a process for each core, started beforehand, and the better time counts. "Separate" is
Tercet's search with sharing turned off by a scorer that is a plain function.
"""

import functools
import warnings

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, model_selection, multioutput, neighbors, svm, tree
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tercet
from benchmarks import harness
from benchmarks.harness import duration
from benchmarks.linear import generated, table

SETS = {
    "wine": lambda: table("winequality_white.csv", "quality", sep=";"),
    "spambase": lambda: table("spambase.csv", 57, header=None),
    "credit": lambda: table("credit_default.csv.gz", "default"),
    "50,000 x 100": lambda: generated(50_000, 100),
    "500 x 3,000": lambda: generated(500, 3000),
    "2,000 x 20": lambda: generated(2000, 20, 2),
    "50,000 x 50": lambda: generated(50_000, 50, 2),
}
CS = {"C": np.logspace(-3, 2, 10)}
LEARNERS = {
    "ridge": (tercet.Ridge(), linear_model.Ridge(), {"alpha": np.logspace(-3, 3, 13)}),
    "lasso": (tercet.Lasso(), linear_model.Lasso(), {"alpha": np.logspace(-3, 0, 13)}),
    "logistic": (tercet.LogisticRegression(), linear_model.LogisticRegression(), CS),
    "scaled logistic": (
        make_pipeline(StandardScaler(), tercet.LogisticRegression()),
        make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
        {"logisticregression__C": CS["C"]},
    ),
    "neighbours": (
        tercet.KNeighborsClassifier(),
        neighbors.KNeighborsClassifier(),
        {"n_neighbors": [1, 3, 5, 9, 15, 25], "weights": ["uniform", "distance"]},
    ),
    "SVM": (tercet.SVC(), svm.SVC(), {"C": [0.1, 1, 10, 100], "gamma": [0.003, 0.03]}),
    "tree": (
        tercet.DecisionTreeClassifier(random_state=0),
        tree.DecisionTreeClassifier(random_state=0),
        {"max_depth": [3, 5, 8, 12, None], "min_samples_leaf": [1, 5, 20]},
    ),
    "forest": (
        tercet.RandomForestClassifier(random_state=0),
        ensemble.RandomForestClassifier(random_state=0),
        {"n_estimators": [25, 50, 100], "max_depth": [5, 10, None]},
    ),
    "booster": (
        tercet.BoostedTreesClassifier(),
        ensemble.HistGradientBoostingClassifier(early_stopping=False, l2_regularization=1.0),
        {"n_estimators": [50, 100, 150, 200], "learning_rate": [0.03, 0.1]},
    ),
}
ONE_THREAD = "SVM", "tree", "forest"  # long fits on one thread, for which processes always win
CASES = {
    f"{learner}, {data}": (learner, data)
    for learner, names in {
        "ridge": ["wine", "50,000 x 100", "500 x 3,000"],
        "lasso": ["wine", "50,000 x 100"],
        "logistic": ["2,000 x 20", "spambase", "50,000 x 50"],
        "scaled logistic": ["credit"],
        "neighbours": ["spambase"],
        "SVM": ["spambase"],
        "tree": ["spambase"],
        "forest": ["spambase"],
        "booster": ["spambase"],
    }.items()
    for data in names
}


def searches(learner, data):
    """Return a function that runs each contestant's search."""
    (ours, theirs, grid), (X, y) = LEARNERS[learner], SETS[data]()
    kind = model_selection.StratifiedKFold if is_classifier(ours) else model_selection.KFold
    cv = kind(5, shuffle=True, random_state=0)
    their_grid = dict(grid)
    if learner == "booster":
        their_grid["max_iter"] = their_grid.pop("n_estimators")

    def peer(n_jobs):
        return model_selection.GridSearchCV(theirs, their_grid, cv=cv, n_jobs=n_jobs).fit(X, y)

    def own_score(model, X, y):
        return model.score(X, y)

    return {
        "tercet": lambda: tercet.GridSearchCV(ours, grid, cv=cv).fit(X, y),
        "separate": lambda: tercet.GridSearchCV(ours, grid, cv=cv, scoring=own_score).fit(X, y),
        "processes": lambda: peer(-1),
        **({} if learner in ONE_THREAD else {"one process": lambda: peer(None)}),
    }


def chains():
    """Chain logistic regressions, and score each fifth of the rows by a fit to the rest."""
    harness.print_header("Table", "Model", "Time", "Subset accuracy", "Micro F1", "Hamming loss")
    link = linear_model.LogisticRegression(C=0.03)
    for file, columns in ("emotions.csv", slice(6)), ("yeast.csv.gz", slice(-14, None)):
        frame = pd.read_csv(harness.DATA / "multilabel" / file)
        Y = frame.iloc[:, columns].to_numpy().astype(int)
        X = StandardScaler().fit_transform(frame.drop(columns=frame.columns[columns]))
        models = {
            "Tercet's chain": tercet.ClassifierChain(tercet.LogisticRegression(C=link.C)),
            "scikit-learn's chain": multioutput.ClassifierChain(link),
            "scikit-learn's, no chain": multioutput.MultiOutputClassifier(link),
        }
        for name, model in models.items():
            cv = model_selection.KFold(5, shuffle=True, random_state=0)
            run = functools.partial(model_selection.cross_val_predict, model, X, Y, cv=cv)
            found = run()
            scores = (
                tercet.metrics.accuracy_score(Y, found),
                tercet.metrics.f1_score(Y, found, average="micro"),
                tercet.metrics.hamming_loss(Y, found),
            )
            seconds = harness.race({name: run}, 3, 0.3)[name]
            harness.print_row(file, name, duration(seconds), *(f"{each:.3f}" for each in scores))


def grids(cases):
    searches("ridge", "wine")["processes"]()
    names = "Case", "Tercet", "Separate", "scikit-learn", "Ratio", "Best score", "scikit-learn's"
    harness.print_header(*names, "Largest gap to separate fits")
    ratios = []
    for case in cases:
        runs, found = searches(*CASES[case]), {}
        runs["tercet"]()
        keeping = {
            name: lambda name=name, run=run, found=found: found.update({name: run()})
            for name, run in runs.items()
        }
        times = harness.race(keeping, most_turns=3, seconds=0.5)
        peer = min(times["processes"], times.get("one process", np.inf))
        ratios.append(peer / times["tercet"])
        shared, separate = (found[name].cv_results_ for name in ("tercet", "separate"))
        harness.print_row(
            case,
            *map(duration, (times["tercet"], times["separate"], peer)),
            f"{ratios[-1]:.1f}",
            *(f"{found[name].best_score_:.4f}" for name in ("tercet", "processes")),
            f"{np.abs(shared['mean_test_score'] - separate['mean_test_score']).max():.0e}",
        )
    print(harness.summary("\nAgainst scikit-learn", ratios))


def main():
    warnings.simplefilter("ignore")
    if cases := harness.chosen(CASES):
        grids(cases)
    if harness.chosen(["chains"]):
        chains()


if __name__ == "__main__":
    main()
