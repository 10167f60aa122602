"""`tercet train` on a folder that is larger than its workers' memory, and on a small one.

python -m benchmarks.beyond_memory [--rows N] [--memory 1GB] [--format csv]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

N_NUMBERS, FILE_ROWS, ROW_GROUP = 100, 500_000, 50_000
COMMAND = [sys.executable, "-c", "from tercet.cli import main; main()", "train"]


def write_table(folder, n_rows, suffix):
    """Write numbers that do not compress. Return the log loss of the true probabilities."""
    folder.mkdir()
    shop_effects, losses = np.random.default_rng(0).normal(0, 0.5, 2000), 0.0
    for at, start in enumerate(range(0, n_rows, FILE_ROWS)):
        generator, size = np.random.default_rng([1, at]), min(FILE_ROWS, n_rows - start)
        x, shops = generator.normal(size=(N_NUMBERS, size)), generator.integers(0, 2000, size)
        log_odds = x[0] - x[1] * (x[2] > 0) + np.abs(x[3]) + shop_effects[shops] - 1
        y = generator.random(size) < 1 / (1 + np.exp(-log_odds))
        losses += np.logaddexp(0, np.where(y, -log_odds, log_odds)).sum()
        frame = pl.DataFrame({f"x{column}": cells for column, cells in enumerate(x)})
        frame = frame.with_columns(shop="shop " + pl.Series(shops).cast(pl.String), bought=y)
        if suffix == "csv":
            frame.write_csv(folder / f"part-{at}.csv")
        else:
            frame.write_parquet(folder / f"part-{at}.parquet", row_group_size=ROW_GROUP)
    return losses / n_rows


def watch(command):
    """Run a command. Return its seconds, its own peak bytes, and each other process's."""
    started, peaks = time.perf_counter(), {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as client:
        while client.poll() is None:
            try:
                for each in (client, *client.children(recursive=True)):
                    peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.05)
    if client.returncode:
        raise SystemExit("Training failed.")
    return time.perf_counter() - started, peaks.pop(client.pid), list(peaks.values())


def measure(n_rows, options):
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        data, out = Path(scratch) / "data", Path(scratch) / "out"
        best = write_table(data, n_rows, options.format)
        on_disk = sum(path.stat().st_size for path in data.iterdir())
        cluster = f"local:{options.workers}:{options.memory}"
        words = [data, "--target", "bought", "--out", out, "--cluster", cluster]
        seconds, client, others = watch([*COMMAND, *map(str, words)])
        loss = json.loads((out / "report.json").read_text())["targets"][0]["test"]["log_loss"]
    workers = [peak for peak in others if peak > 1e8]  # and not Python's own small helpers
    print(
        f"| {n_rows:,} | {on_disk / 1e6:,.0f} | {8 * n_rows * (N_NUMBERS + 2) / 1e6:,.0f} "
        f"| {client / 1e6:.0f} | {max(workers) / 1e6:.0f} | {len(workers) - options.workers} "
        f"| {seconds:.0f} | {loss['value']:.4f} | {best:.4f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[450_000, 2_700_000])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--format", choices=["parquet", "csv"], default="parquet")
    parser.add_argument("--scratch", help="where to write the tables, which are deleted")
    options = parser.parse_args()
    print(
        "| Rows | On disk, MB | In memory, MB | Client's peak, MB | A worker's peak, MB "
        "| Workers lost | Seconds | Test log loss | Least possible |\n" + "| --- " * 9 + "|"
    )
    for n_rows in options.rows:
        measure(n_rows, options)


if __name__ == "__main__":
    main()
