"""Every command: its first run on a machine, later runs, and time and memory as the table grows."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.harness import DATA, chosen, duration, print_header, print_row

TERCET = str(Path(sys.executable).with_name("tercet"))
PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
MODEL, SIZES = "tercet-out/model.tercet", (10_000, 100_000)
# In an order in which each finds its files. TARGET stands for the table's.
COMMANDS = {
    "train": "old.csv --target TARGET --overwrite",
    "predict": f"{MODEL} old.csv --out scored.csv",
    "evaluate": f"{MODEL} old.csv",
    "check": "old.csv --target TARGET",
    "monitor": f"{MODEL} old.csv",
    "inspect": MODEL,
    "export": f"{MODEL} --onnx model.onnx",
    "update": f"{MODEL} new.csv --history old.csv --force",
    "rollback": MODEL,
    "stream": "old.csv --target TARGET --out streamed --overwrite",
    "explore": "old.csv --overwrite",
    "generate": "old.csv --out synthetic.csv --target TARGET",
    "denoise": "old.csv --out repaired.csv",
}
OTHERS = {
    "tercet query": [TERCET, "query", str(DATA / "bayesnets" / "alarm.bif"), "BP"],
    "tercet catalog": [TERCET, "catalog"],
    "tercet --help": [TERCET, "--help"],
    "import tercet": [sys.executable, "-c", "import tercet"],
    "from tercet import Ridge": [sys.executable, "-c", "from tercet import Ridge"],
    "from sklearn.linear_model import Ridge": [
        *(sys.executable, "-c", "from sklearn.linear_model import Ridge")
    ],
}


def run(words: list[str], folder: Path, cache: str | None) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in bytes."""
    environment = os.environ | ({"TERCET_CACHE_DIR": cache} if cache else {})
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        if status and "monitor" not in words:  # which may raise an alarm
            log.seek(0)
            raise SystemExit(log.read().decode())
    return seconds, 1024 * usage.ru_maxrss


def write_tables(root: Path) -> dict[Path, str]:
    """Make a folder for each table, with a tenth as many rows again to update with."""
    import polars as pl

    flights = pl.read_csv(DATA / "tabular" / "nyc_flights_2013.csv.gz", infer_schema=False)
    flights = flights.drop("arr_time", "air_time").sample(fraction=1, shuffle=True, seed=0)
    penguins = pl.read_csv(PENGUINS, infer_schema=False).sample(fraction=1, shuffle=True, seed=0)
    tables = [(penguins[:280], penguins[280:], "species")]
    tables += [(flights[:n], flights[n : n + n // 10], "arr_delay") for n in SIZES]
    targets = {}
    for old, new, target in tables:
        (folder := root / str(len(old))).mkdir()
        old.write_csv(folder / "old.csv")
        new.write_csv(folder / "new.csv")
        targets[folder] = target
    return targets


def main() -> None:
    """WARM=1 takes the usual cache, and so leaves compiling out of the first run."""
    with tempfile.TemporaryDirectory() as root:
        with ProcessPoolExecutor(1) as other:  # a command's peak memory starts at this process's
            targets = other.submit(write_tables, Path(root)).result()
        cache, small = None if os.environ.get("WARM") else f"{root}/kernels", next(iter(targets))
        print_header("Command", "First run", "280 rows", *(f"{size:,} rows" for size in SIZES))
        for name in dict.fromkeys(["train", *chosen(COMMANDS)]):
            cells = []
            for folder, target in targets.items():
                words = [TERCET, name, *COMMANDS[name].replace("TARGET", target).split()]
                if folder == small:
                    cells.append(duration(run(words, folder, cache)[0]))
                    if name == "update":  # or the second run would find the rows already learned
                        run([TERCET, "rollback", MODEL], folder, cache)
                    elif name == "rollback":
                        run([TERCET, "update", *COMMANDS["update"].split()], folder, cache)
                # A larger table may reach other kernels, which the usual cache holds.
                seconds, peak = run(words, folder, cache if folder == small else None)
                cells.append(f"{duration(seconds)}, {peak / 1e6:,.0f} MB")
            print_row(f"tercet {name}", *cells)
        for name in chosen(OTHERS):
            first, *later = (run(OTHERS[name], small, cache)[0] for _ in range(3))
            print_row(name, duration(first), duration(min(later)), "", "")


if __name__ == "__main__":
    main()
