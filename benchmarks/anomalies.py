"""The outlier detectors against scikit-learn and scikit-learn-intelex: time, and the AUC."""

from functools import partial

import joblib
import numpy as np
from sklearn import ensemble, neighbors, svm
from sklearn.metrics import roc_auc_score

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
from benchmarks.kernel_cases import installed, standardized

N_SEEDS = 20
# scikit-learn's one-class machine takes minutes beyond this.
MOST_KERNEL_ROWS = 10_000


def real(name):
    with np.load(DATA / "anomalies" / f"{name}.npz") as arrays:
        order = np.random.default_rng(0).permutation(len(arrays["y"]))
        return standardized(arrays["X"][order]), arrays["y"].ravel()[order]


def generated(n_rows, n_columns):
    generator = np.random.default_rng(0)
    y = generator.random(n_rows) < 0.02
    return generator.normal(size=(n_rows, n_columns)) * (1 + y[:, None]), y


TABLES = {name: partial(real, name) for name in ("cardio", "satimage-2", "pendigits", "shuttle")}
TABLES["generated, tiny"] = partial(generated, 500, 5)
TABLES["generated, large"] = partial(generated, 100_000, 20)


def cases(method):
    for case in chosen(f"{method}, {name}" for name in TABLES):
        name = case.removeprefix(f"{method}, ")
        X, y = TABLES[name]()
        yield f"{name}, {X.shape[0]:,} x {X.shape[1]}", X, y


def raced(runners):
    """Return Tercet's time, and how many times as long the fastest of the others takes."""
    runners["Tercet"]()
    times = race(runners, seconds=0.3)
    ours = times.pop("Tercet")
    return duration(ours), f"{min(times.values()) / ours:.1f}" if times else "-"


def threaded(function, *arguments):
    """scikit-learn's forest scores on several threads only inside this block."""
    with joblib.parallel_config("threading", n_jobs=-1):
        return function(*arguments)


def isolation_times():
    print_header("Isolation forest", "Fit", "Ratio", "Score", "Ratio", "One row", "Ratio")
    for case, X, _ in cases("isolation"):
        ours, theirs = tercet.IsolationForest(), ensemble.IsolationForest()
        fits = {
            "Tercet": partial(ours.fit, X),
            "plain": partial(theirs.fit, X),
            "threads": partial(ensemble.IsolationForest(n_jobs=-1).fit, X),
        }
        scorings = {
            "Tercet": partial(ours.score_samples, X),
            "plain": partial(theirs.score_samples, X),
            "threads": partial(threaded, theirs.score_samples, X),
        }
        cells = *raced(fits), *raced(scorings)
        own, other = (seconds_per_call(partial(m.score_samples, X[:1]), 20) for m in (ours, theirs))
        print_row(case, *cells, duration(own), f"{other / own:.0f}")


def isolation_quality():
    print_header(f"AUC over {N_SEEDS} seeds", "Tercet", "scikit-learn")
    for case, X, y in cases("seeds"):
        cells = []
        for library in tercet, ensemble:
            models = (library.IsolationForest(random_state=seed).fit(X) for seed in range(N_SEEDS))
            areas = [roc_auc_score(y, -model.score_samples(X)) for model in models]
            cells.append(f"{np.mean(areas):.4f} ± {np.std(areas, ddof=1) / N_SEEDS**0.5:.4f}")
        print_row(case, *cells)


def fit_and_score(title, method, scores_of, libraries_for):
    print_header(title, "Fit and score", "Ratio", "AUC", "scikit-learn's")
    for case, X, y in cases(method):
        found = {}

        def run(name, library, X=X, found=found):
            found[name] = scores_of(library, X)

        libraries = {"Tercet": tercet, **libraries_for(X)}
        cells = raced({name: partial(run, name, each) for name, each in libraries.items() if each})
        areas = {name: f"{roc_auc_score(y, -scores):.4f}" for name, scores in found.items()}
        print_row(case, *cells, areas["Tercet"], areas.get("scikit-learn", "-"))


def local_factors(library, X):
    return library.LocalOutlierFactor(n_jobs=-1).fit(X).negative_outlier_factor_


def main():
    isolation_times()
    peers = {"scikit-learn": neighbors, "intelex": installed("sklearnex.neighbors")}
    fit_and_score("Local outlier factor", "local", local_factors, lambda _: peers)
    fit_and_score(
        "One-class SVM",
        "one-class",
        lambda library, X: library.OneClassSVM().fit(X).score_samples(X),
        lambda X: {"scikit-learn": svm} if len(X) <= MOST_KERNEL_ROWS else {},
    )
    fit_and_score(
        "By density",
        "density",
        lambda library, X: library.DensityOutlierDetector(random_state=0).fit(X).score_samples(X),
        lambda _: {},
    )
    isolation_quality()


if __name__ == "__main__":
    main()
