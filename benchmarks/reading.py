"""`load_table` against `polars.read_csv`, which checks and mends nothing."""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import DATA, chosen, duration, print_header, print_row, race
from tercet.tables.reading import load_table

SIZE = 100_000_000


def real(name, size=0):
    data = (DATA / "tabular" / name).read_bytes()
    header, _, rows = (gzip.decompress(data) if name.endswith(".gz") else data).partition(b"\n")
    return header + b"\n" + rows * max(1, round(size / len(rows)))


def repeated(frame, **options):
    rows = frame.write_csv(include_header=False, **options).encode()
    return frame.clear().write_csv(**options).encode() + rows * round(SIZE / len(rows))


def numbers(n_columns):
    return pl.DataFrame(np.random.default_rng(0).normal(size=(2_000_000 // n_columns, n_columns)))


def orders():
    random, n = np.random.default_rng(0), 200_000
    return pl.DataFrame(
        {
            "order": np.arange(n),
            "placed": (1.6e12 + 1000 * random.integers(10**8, size=n)).astype("datetime64[ms]"),
            "city": random.choice(["Zürich", "São Paulo", "Lyon", "Washington, D.C."], n),
            "customer": [f"C{number}" for number in random.integers(10**6, size=n)],
            "items": random.integers(1, 20, n),
            "price": random.lognormal(4, 1, n).round(2),
            "weight": random.lognormal(0, 1, n).round(3),
            "paid": random.random(n) < 0.8,
        }
    )


GERMAN = {"separator": ";", "decimal_comma": True}
# The file's bytes, and what Polars must be told in order to type the same columns.
CASES = {
    "large: 40 floats": (lambda: repeated(numbers(40), float_precision=6), {}),
    "large: 2,000 floats": (lambda: repeated(numbers(2000), float_precision=6), {}),
    "large: orders, UTF-8": (lambda: repeated(orders()), {"try_parse_dates": True}),
    "large: orders, dates left as text by Polars": (lambda: repeated(orders()), {}),
    "large: flights": (
        lambda: real("nyc_flights_2013.csv.gz", SIZE),
        {"null_values": "NA", "try_parse_dates": True},
    ),
    "large: diamonds": (lambda: real("diamonds.csv.gz", SIZE), {"infer_schema_length": 1000}),
    "large: readmission": (
        lambda: real("diabetes_readmission.csv.gz", SIZE),
        {"infer_schema_length": 1000},
    ),
    "large: decimal commas": (lambda: repeated(numbers(40), float_precision=6, **GERMAN), GERMAN),
    "small: penguins": (lambda: real("penguins_raw.csv"), {"null_values": "NA"}),
    "small: Ames": (lambda: real("ames_housing.csv"), {}),
}


def main():
    print_header("File", "MB", "Tercet", "Polars", "Times Polars")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name in chosen(CASES):
            make, options = CASES[name]
            size = path.write_bytes(make())
            runners = {
                "tercet": lambda: load_table(path),
                "polars": lambda options=options: pl.read_csv(path, **options),
            }
            ours, theirs = race(runners, 6, 2.0).values()
            cells = (f"{size / 1e6:.3g}", duration(ours), duration(theirs), f"{ours / theirs:.1f}")
            print_row(name.partition(": ")[2], *cells)


if __name__ == "__main__":
    main()
