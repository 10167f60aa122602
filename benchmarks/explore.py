"""`tercet explore`: its time and memory, the clusters that it finds, and its anomaly scores."""

import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import make_blobs
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import tercet
from benchmarks.accuracy import TERCET
from benchmarks.harness import DATA, chosen, duration, print_header, print_row

TABLES = {
    "Penguins": lambda: tercet.read_table(DATA / "tabular/penguins_raw.csv"),
    "Diamonds": lambda: tercet.read_table(DATA / "tabular/diamonds.csv.gz"),
    "Readmissions": lambda: tercet.read_table(DATA / "tabular/diabetes_readmission.csv.gz"),
    "Flights": lambda: tercet.read_table(DATA / "tabular/nyc_flights_2013.csv.gz"),
    "7 generated blobs": lambda: pl.DataFrame(
        make_blobs(100_000, 20, centers=7, random_state=0)[0]
    ),
    "One generated bell": lambda: pl.DataFrame(np.random.default_rng(0).normal(size=(100_000, 50))),
}


def time_command(name, folder):
    table = TABLES[name]()
    table.write_csv(folder / "table.csv")
    command = [TERCET, "explore", folder / "table.csv", "--out", folder, "--overwrite"]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, count = time.perf_counter() - start, tercet.load(folder / "model.tercet").n_clusters
    size, memory = "{:,} x {}".format(*table.shape), f"{usage.ru_maxrss / 1e6:.2f} GB"
    print_row(name, size, count, duration(seconds), memory)


def main():
    warnings.simplefilter("ignore")
    print_header("Table", "Size", "Clusters", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        for name in chosen(TABLES):
            time_command(name, Path(folder))
    print_header("Table", "AUC of `anomaly_score`", "AUC of scikit-learn's isolation forest")
    for name in chosen(["cardio", "satimage-2", "pendigits", "shuttle"]):
        with np.load(DATA / "anomalies" / f"{name}.npz") as data:
            own = tercet.explore(pl.DataFrame(data["X"], orient="row")).report.rows["anomaly_score"]
            peer = -IsolationForest(random_state=0).fit(data["X"]).score_samples(data["X"])
            print_row(name, *(f"{roc_auc_score(data['y'], each):.3f}" for each in (own, peer)))


if __name__ == "__main__":
    main()
