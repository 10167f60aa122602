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

import tercet
from benchmarks.harness import SHARED, chosen, duration, print_header, print_row, seconds_per_call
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
    train, test = tercet.read_table(train), tercet.read_table(test)
    is_regression = task == "regression"
    model = tercet.BoostedTreesRegressor() if is_regression else tercet.BoostedTreesClassifier()
    seconds = seconds_per_call(lambda: model.fit(train.drop(target), train[target]), 1)
    if is_regression:
        return metrics.root_mean_squared_error(test[target], model.predict(test)), seconds, "   "
    return metrics.log_loss(test[target], model.predict_proba(test)), seconds, "   "


def main():
    with (SHARED / "accuracy" / "reference.csv").open(encoding="utf-8") as file:
        reference = {
            (row["peer"], row["table"]): float(row["loss"]) for row in csv.DictReader(file)
        }
    measure, ratios = booster_alone if "BOOSTER" in os.environ else whole_command, []
    with tempfile.TemporaryDirectory() as folder:
        tables = split_tables(folder)
        print_header(
            "Table", "Loss", *(f"To {peer}" for peer in PEERS), "Time", "Checks", "File", "One row"
        )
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
