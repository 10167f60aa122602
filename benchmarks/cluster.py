"""A search on one worker and on two, each of one thread. The workers are started beforehand."""

import logging
import time

import numpy as np
from distributed import Client

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row
from tercet.cluster.connection import connected
from tercet.core.pool import threads

TABLES = {
    "credit": ("credit_default.csv.gz", "default"),
    "phoneme": ("phoneme.csv", "5"),
}


class Steps(logging.Handler):
    """Notes when a run's search starts and ends."""

    def __init__(self) -> None:
        super().__init__()
        self.times: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.times.setdefault(record.getMessage().split()[0], time.perf_counter())


def timed(table, target: str, client: Client, steps: Steps) -> tuple[float, float, np.ndarray]:
    steps.times, started = {}, time.perf_counter()
    model = tercet.train(table, target, cluster=client, n_jobs=1)
    whole = time.perf_counter() - started
    answers = model.predict_proba if model.heads[0].task.labels else model.predict
    return steps.times["Blending"] - steps.times["Trying"], whole, answers(table[:1000])


def on_workers(n_workers: int, steps: Steps) -> dict[str, tuple[float, float, np.ndarray]]:
    found = {}
    with threads(n_workers), connected(f"local:{n_workers}") as client:
        for name in chosen(TABLES):
            file, target = TABLES[name]
            table = tercet.read_table(DATA / "tabular" / file)
            if not found:  # imports, and kernels from the cache
                timed(table.sample(300, seed=0), target, client, steps)
            found[name] = timed(table, target, client, steps)
    return found


def main() -> None:
    steps, logger = Steps(), logging.getLogger("tercet")
    logger.addHandler(steps)
    logger.setLevel(logging.INFO)
    one, two = (on_workers(count, steps) for count in (1, 2))
    print_header(
        "Table", "Search, 1 worker", "2 workers", "Ratio", "Whole run's ratio", "Same model"
    )
    for name in one:
        slow, fast = one[name], two[name]
        ratios = (f"{slow[part] / fast[part]:.2f}" for part in (0, 1))
        same = "yes" if np.array_equal(slow[2], fast[2]) else "no"
        print_row(name, duration(slow[0]), duration(fast[0]), *ratios, same)


if __name__ == "__main__":
    main()
