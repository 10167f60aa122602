"""The booster against LightGBM, XGBoost and scikit-learn: 100 rounds of 31 leaves, on all cores."""

import multiprocessing
import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from xgboost import XGBClassifier, XGBRegressor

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
from tercet import metrics

LIGHTGBM = {"reg_lambda": 1.0, "verbose": -1}
XGBOOST = {
    "n_estimators": 100,
    "learning_rate": 0.1,
    "max_depth": 0,
    "max_leaves": 31,
    "grow_policy": "lossguide",
    "enable_categorical": True,
}


def generated(n_rows, n_columns, n_classes):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((n_rows + 20_000, n_columns))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3:12].sum(axis=1) / 3
    y += generator.standard_normal(len(y)) / 2
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def real(file, target, n_classes, left_out=()):
    """Split a table at random, as a pandas frame whose text columns are categories."""
    frame = tercet.read_table(DATA / "tabular" / file).drop(left_out).drop_nulls(target)
    frame = frame.sample(fraction=1, shuffle=True, seed=0).to_pandas()
    y = pd.factorize(frame.pop(target))[0] if n_classes else frame.pop(target).to_numpy(float)
    X = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    cut = len(y) * 3 // 4
    return X[:cut], y[:cut], X[cut:], y[cut:]


CASES = {
    "2,000 by 10, binary": partial(generated, 2000, 10, 2),
    "2,000 by 40, regression": partial(generated, 2000, 40, 0),
    "20,000 by 16, 5 classes": partial(generated, 20_000, 16, 5),
    "5,000 by 500, binary": partial(generated, 5000, 500, 2),
    "200,000 by 40, binary": partial(generated, 200_000, 40, 2),
    "1,000,000 by 10, regression": partial(generated, 1_000_000, 10, 0),
    "spambase": partial(real, "spambase.csv", "57", 2),
    "telco": partial(real, "telco_churn.csv", "Churn", 2, ["customerID"]),
    "adult": partial(real, "adult.csv.gz", "income", 2),
    "letters, 26 classes": partial(real, "letter_recognition.csv", "lettr", 26),
    "California": partial(real, "california_housing.csv.gz", "median_house_value", 0),
    "diamonds": partial(real, "diamonds.csv.gz", "price", 0),
    "flights": partial(real, "nyc_flights_2013.csv.gz", "arr_delay", 0, ["tailnum", "time_hour"]),
}


def makers(has_classes):
    ours, light, extreme, histogram = (
        (tercet.BoostedTreesRegressor, LGBMRegressor, XGBRegressor, HistGradientBoostingRegressor),
        (
            tercet.BoostedTreesClassifier,
            LGBMClassifier,
            XGBClassifier,
            HistGradientBoostingClassifier,
        ),
    )[has_classes]
    return {
        "Tercet": partial(ours, 100),
        "LightGBM": partial(light, **LIGHTGBM),
        "XGBoost": partial(extreme, **XGBOOST),
        "scikit-learn": partial(histogram, l2_regularization=1.0, early_stopping=False),
    }


def compare(case):
    X, y, X_test, y_test = CASES[case]()
    has_classes = y.dtype.kind == "i"
    models = {name: make() for name, make in makers(has_classes).items()}
    models["Tercet"].fit(X[:3000], y[:3000]).predict(X[:100])
    fits = race({name: partial(model.fit, X, y) for name, model in models.items()}, seconds=1.0)
    predict = {name: m.predict_proba if has_classes else m.predict for name, m in models.items()}
    loss = metrics.log_loss if has_classes else metrics.root_mean_squared_error
    losses = {name: loss(y_test, call(X_test)) for name, call in predict.items()}
    del predict["scikit-learn"]
    batches = race({name: partial(call, X_test) for name, call in predict.items()}, seconds=0.3)
    rows = {
        name: seconds_per_call(partial(predict[name], X_test[:1]), 30)
        for name in ("Tercet", "LightGBM")
    }
    fastest = min(list(fits)[1:], key=fits.get)
    ratios = (
        fits[fastest] / fits["Tercet"],
        batches["LightGBM"] / batches["Tercet"],
        batches["XGBoost"] / batches["Tercet"],
        rows["LightGBM"] / rows["Tercet"],
    )
    times = duration(fits["Tercet"]), f"{fastest}, {duration(fits[fastest])}"
    quality = f"{losses['Tercet'] / losses[fastest] - 1:+.1%}"
    print_row(case, *times, f"{ratios[0]:.1f}", quality, *(f"{r:.1f}" for r in ratios[1:]))
    return ratios


def peak_bytes(name, n_rows, n_columns):
    """Return what a fit adds to a new process's peak, once the library is loaded and warm."""
    X, y, _, _ = generated(n_rows, n_columns, 2)
    model = makers(True)[name]().set_params(n_estimators=10).fit(X[:500], y[:500])
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = peak_so_far()
    model.fit(X, y)
    return peak_so_far() - before


def peak_so_far():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main():
    warnings.simplefilter("ignore")
    if cases := [case for case in chosen(CASES) if DATA.is_dir() or CASES[case].func is generated]:
        titles = "Fit", "Batch, LightGBM", "Batch, XGBoost", "One row, LightGBM"
        print_header("Table", "Tercet's fit", "Fastest peer", titles[0], "Loss", *titles[1:])
        ratios = [compare(case) for case in cases]
        print("", *map(summary, titles, zip(*ratios, strict=True)), sep="\n")
    if chosen(["memory"]) and Path("/proc/self").exists():
        print_header("Peak memory of a fit", "Tercet", "LightGBM")
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            for shape in ((200_000, 40), (2_000_000, 10)):
                peaks = [pool.submit(peak_bytes, name, *shape) for name in ("Tercet", "LightGBM")]
                print_row(
                    "{:,} by {}".format(*shape), *(f"{p.result() / 1e6:.0f} MB" for p in peaks)
                )


if __name__ == "__main__":
    main()
