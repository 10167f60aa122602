"""Mixtures, kernel densities and restoration against scikit-learn: fit, then score or restore."""

from functools import partial

import numpy as np
from sklearn import impute, mixture, neighbors
from sklearn.experimental import enable_iterative_imputer  # noqa: F401

import tercet
from benchmarks.harness import chosen, duration, print_header, print_row, race
from benchmarks.unlabelled import largest_gap, rows_named, run
from tercet.metrics import corruption_removed

MIXTURES = [
    ("2,000 x 20", 5, "full"),
    ("phoneme", 8, "full"),
    *(("letters", 26, kind) for kind in ("full", "tied", "diag", "spherical")),
    ("spambase", 10, "full"),
    ("digits", 10, "diag"),
    ("digits 3,000", 5, "full"),
    ("200,000 x 2", 10, "full"),
    ("50,000 x 50", 10, "full"),
    ("50,000 x 50", 10, "tied"),
    ("200,000 x 50", 10, "diag"),
]
DENSITIES = [
    ("1,000 x 1", {"bandwidth": 0.3}),
    ("phoneme", {"bandwidth": 0.3}),
    ("letters", {"bandwidth": 0.5}),
    ("digits 3,000", {"bandwidth": 1.0}),
    ("50,000 x 2", {"bandwidth": 0.2}),
    ("200,000 x 2", {"bandwidth": 0.1, "rtol": 1e-4}),
    ("200,000 x 2", {"bandwidth": 0.3, "kernel": "epanechnikov"}),
    ("skin", {"bandwidth": 0.1, "kernel": "tophat"}),
]
MOST_QUERIES = 2000


def mixture_case(data, count, kind):
    X = rows_named(data)

    def fit(library):
        return library.GaussianMixture(count, covariance_type=kind, random_state=0).fit(X).score(X)

    return {"Tercet": partial(fit, tercet), "scikit-learn": partial(fit, mixture)}, largest_gap


def density_case(data, settings):
    X = rows_named(data)
    queries, X = np.split(X, [min(MOST_QUERIES, len(X) // 5)])

    def fit(library):
        return np.exp(library.KernelDensity(**settings).fit(X).score_samples(queries) / X.shape[1])

    return {"Tercet": partial(fit, tercet), "scikit-learn": partial(fit, neighbors)}, largest_gap


def restorers(task, data):
    settings = {"standardize": not data.startswith("digits")}
    models = {f"PCA{task}": getattr(tercet, f"PCA{task}")(**settings)}
    if settings["standardize"]:
        models[f"Mixture{task}"] = getattr(tercet, f"Mixture{task}")(random_state=0)
    if task == "Imputer":
        models["KNNImputer"] = impute.KNNImputer()
        if settings["standardize"]:
            models["IterativeImputer"] = impute.IterativeImputer(random_state=0)
    return models


def restoration():
    """Hide a fifth of the cells, or add noise of half their spread. Fit on the corrupted rows."""
    tables = "phoneme", "letters 5,000", "electricity 5,000", "digits 3,000"
    cases = chosen(
        f"Restoration: {task}: {data}" for task in ("Imputer", "Denoiser") for data in tables
    )
    if cases:
        print_header("Rows", "Method", "Time", "Corruption removed")
    for _, task, data in (case.split(": ") for case in cases):
        clean, generator = rows_named(data), np.random.default_rng(0)
        if task == "Imputer":
            corrupted = np.where(generator.random(clean.shape) < 0.2, np.nan, clean)
        else:
            corrupted = clean + clean.std() / 2 * generator.normal(size=clean.shape)
        for name, model in restorers(task, data).items():
            removed = corruption_removed(clean, corrupted, model.fit_transform(corrupted))
            seconds = race({name: partial(model.fit_transform, corrupted)}, seconds=0.2)[name]
            print_row(data, name, duration(seconds), f"{removed:.1%}")


def main():
    cases = {f"{case[0]}, {case[1]} {case[2]}": partial(mixture_case, *case) for case in MIXTURES}
    run("Mixture", ["scikit-learn"], "Gap in likelihood", cases)
    cases = {
        ", ".join([data, *(f"{key}={value}" for key, value in settings.items())]): partial(
            density_case, data, settings
        )
        for data, settings in DENSITIES
    }
    run("KernelDensity", ["scikit-learn"], "Gap", cases)
    restoration()


if __name__ == "__main__":
    main()
