"""`tercet train` on twelve tables, against the recorded losses of three peers.

TIME=18 in the environment passes `--time 18`. BOOSTER=1 scores the default booster alone.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import polars as pl

import tercet
from benchmarks.harness import (
    SHARED,
    chosen,
    duration,
    print_header,
    print_row,
    race,
    seconds_per_call,
)
from tercet import metrics

PEERS = ("lightgbm", "catboost", "autogluon-bagged")
TERCET = str(Path(sys.executable).with_name("tercet"))


def split_tables(folder):
    """Write the splits, and return each table's training file, test file, target and task."""
    script = [sys.executable, SHARED / "accuracy" / "splits.py", folder]
    lines = subprocess.run(script, check=True, capture_output=True, text=True).stdout.splitlines()
    return {Path(line.split()[0]).stem.removesuffix("-train"): line.split() for line in lines}


def whole_command(train, test, target, task, folder):
    """Return the test loss, the seconds, and notes on the model."""
    limit = ["--time", os.environ["TIME"]] if "TIME" in os.environ else []
    options = ["--target", target, "--task", task, "--out", folder, "--overwrite", *limit]
    start = time.perf_counter()
    subprocess.run([TERCET, "train", train, *options], check=True, capture_output=True)
    seconds = time.perf_counter() - start
    model = tercet.load(folder / "model.tercet")
    record = tercet.read_table(train).row(0, named=True)
    checks = json.loads((folder / "report.json").read_text(encoding="utf-8"))["check_seconds"]
    notes = (
        duration(checks),
        f"{(folder / 'model.tercet').stat().st_size / 1e6:.0f} MB",
        duration(seconds_per_call(lambda: model.predict(record), 50)),
    )
    return tercet.evaluate(model, test).scores[target][0].value, seconds, notes


def booster_alone(train, test, target, task, _):
    """Return the test loss, the seconds, and those of default CatBoost on the same columns."""
    import catboost

    train, test = tercet.read_table(train), tercet.read_table(test)
    X, y, stem = (
        train.drop(target),
        train[target],
        "Regressor" if task == "regression" else "Classifier",
    )
    model = getattr(tercet, f"BoostedTrees{stem}")()
    seconds = seconds_per_call(lambda: model.fit(X, y), 1)
    texts = [name for name, dtype in X.schema.items() if not dtype.is_numeric()]
    rows = X.with_columns(pl.col(texts).cast(pl.String).fill_null("")).to_pandas()
    peer = getattr(catboost, f"CatBoost{stem}")(
        cat_features=texts, silent=True, allow_writing_files=False
    )
    peer_seconds = race({"": lambda: peer.fit(rows, y.to_numpy())}, 1)[""]
    notes = duration(peer_seconds), f"{peer_seconds / seconds:.1f}"
    if task == "regression":
        return metrics.root_mean_squared_error(test[target], model.predict(test)), seconds, notes
    return metrics.log_loss(test[target], model.predict_proba(test)), seconds, notes


def reference_losses():
    with (SHARED / "accuracy" / "reference.csv").open(encoding="utf-8") as file:
        return {(row["peer"], row["table"]): float(row["loss"]) for row in csv.DictReader(file)}


def main():
    measure, titles = whole_command, ("Checks", "File", "One row")
    if "BOOSTER" in os.environ:
        measure, titles = booster_alone, ("CatBoost's time", "Ratio")
    reference, ratios = reference_losses(), []
    with tempfile.TemporaryDirectory() as folder:
        tables = split_tables(folder)
        print_header("Table", "Loss", *(f"To {peer}" for peer in PEERS), "Time", *titles)
        for name in chosen(tables):
            loss, seconds, notes = measure(*tables[name], Path(folder) / "out")
            ratios.append([loss / reference[peer, name] for peer in PEERS])
            print_row(
                name, f"{loss:.5g}", *(f"{r:.3f}" for r in ratios[-1]), duration(seconds), *notes
            )
    print_row(
        "Geometric mean", "", *(f"{geometric_mean(r):.3f}" for r in zip(*ratios, strict=True))
    )


if __name__ == "__main__":
    main()
