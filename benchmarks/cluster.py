"""A search on one worker and on two, each of one thread. The workers are started beforehand."""

import logging
import time

import numpy as np
from distributed import Client, LocalCluster

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row

TABLES = {
    "credit": ("credit_default.csv.gz", "default"),
    "phoneme": ("phoneme.csv", "5"),
    "diamonds": ("diamonds.csv.gz", "price"),
    "letters": ("letter_recognition.csv", "lettr"),
}


class Steps(logging.Handler):
    """Notes when a run's search starts and ends."""

    def emit(self, record: logging.LogRecord) -> None:
        self.times.setdefault(record.getMessage().split()[0], time.perf_counter())


def timed(table, target: str, client: Client, steps: Steps) -> tuple[float, float, np.ndarray]:
    steps.times, started = {}, time.perf_counter()
    model = tercet.train(table, target, cluster=client, n_jobs=1)
    whole = time.perf_counter() - started
    answers = model.predict_proba if model.heads[0].task.labels else model.predict
    return steps.times["Blending"] - steps.times["Trying"], whole, answers(table[:1000])


def main() -> None:
    steps, logger = Steps(), logging.getLogger("tercet")
    logger.addHandler(steps)
    logger.setLevel(logging.INFO)
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": logging.ERROR, **quiet}
    with (
        LocalCluster(n_workers=1, **options) as one,
        LocalCluster(n_workers=2, **options) as two,
        Client(one) as of_one,
        Client(two) as of_two,
    ):
        print_header("Table", "Search, 1 worker", "2 workers", "Ratio", "Whole run's ratio", "Same")
        for at, name in enumerate(chosen(TABLES)):
            file, target = TABLES[name]
            table = tercet.read_table(DATA / "tabular" / file)
            for client in (
                (of_one, of_two) if at == 0 else ()
            ):  # imports, and kernels from the cache
                timed(table.sample(300, seed=0), target, client, steps)
            slow, fast = (timed(table, target, client, steps) for client in (of_one, of_two))
            ratios = (f"{slow[part] / fast[part]:.2f}" for part in (0, 1))
            is_same = np.array_equal(slow[2], fast[2])
            print_row(
                name, duration(slow[0]), duration(fast[0]), *ratios, "yes" if is_same else "no"
            )


if __name__ == "__main__":
    main()
