"""`tercet denoise` on real tables: as they are, and with cells hidden and spoilt on purpose."""

import time

import numpy as np
import polars as pl

import tercet
from benchmarks.harness import DATA, chosen, duration, print_header, print_row
from tercet.tables.reading import load_table

TABLES = ["penguins_raw.csv", "telco_churn.csv", "california_housing.csv.gz", "adult.csv.gz"]


def spoilt(clean, generator):
    """Hide 2% of the cells, multiply 0.2% of the numbers by 100, and swap 0.2% of the others."""
    columns, is_wrong = [], {}
    for cells in clean:
        draws = generator.random(len(cells))
        wrong = cells * 100 if cells.dtype.is_numeric() else cells.shuffle(0)
        is_wrong[cells.name] = pl.Series(draws < 0.002) & (wrong != cells).fill_null(False)
        columns.append(
            wrong.zip_with(is_wrong[cells.name], cells).set(pl.Series(draws > 0.98), None)
        )
    return pl.DataFrame(columns), is_wrong


def measure(name):
    clean = load_table(DATA / "tabular" / name).frame
    untouched = tercet.denoise(clean).changes.filter(
        pl.col("reason").is_in(["unlikely", "misspelt"])
    )
    dirty, is_wrong = spoilt(clean, np.random.default_rng(0))
    start = time.process_time()
    found = tercet.denoise(dirty)
    seconds = time.process_time() - start
    repaired = found.changes.filter(reason="unlikely").select("row", "column").rows()
    hits = [column for row, column in repaired if is_wrong[column][row - 1]]
    shares = []
    for wanted in (True, False):
        names = [each for each in found.trials if clean[each].dtype.is_numeric() == wanted]
        shares.append(f"{sum(map(hits.count, names))} of {sum(is_wrong[n].sum() for n in names)}")
    gain = np.mean([trial.error_removed for trial in found.trials.values()])
    changed = f"{len(untouched)} of {clean.height * clean.width:,}"
    print_row(name, changed, f"{gain:.0%}", *shares, len(repaired) - len(hits), duration(seconds))
    return untouched, found


if __name__ == "__main__":
    print_header(
        "Table",
        "Changed as it is",
        "Error removed in gaps",
        "Numbers caught",
        "Swaps caught",
        "Others changed",
        "Processor",
    )
    for name in chosen(TABLES):
        measure(name)
