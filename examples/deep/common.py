"""What the examples share: their options, the public data sets, and a stopwatch."""

import argparse
import contextlib
import gzip
import time
from pathlib import Path

import numpy as np

_parser = argparse.ArgumentParser()
_parser.add_argument("parts", nargs="*", help="Run only these parts. Default: all.")
_parser.add_argument("--data", type=Path, default=Path(__file__).parents[3] / "shared" / "data")
OPTIONS = _parser.parse_args()
DATA = OPTIONS.data


def run(*parts):
    for part in parts:
        if not OPTIONS.parts or part.__name__ in OPTIONS.parts:
            with stopwatch(part.__name__):
                part()


@contextlib.contextmanager
def stopwatch(name):
    start = time.process_time()
    yield
    print(f"[{name}: {time.process_time() - start:.0f} processor seconds]", flush=True)


def images(name):
    with np.load(DATA / "images" / f"{name}.npz") as arrays:
        return arrays["X"], arrays["y"]


def lines(path):
    content = (DATA / path).read_bytes()
    return (gzip.decompress(content) if path.endswith(".gz") else content).decode().splitlines()


def few(labels, per_class, seed):
    """Choose the same number of examples of each class."""
    generator = np.random.default_rng(seed)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return np.concatenate([generator.choice(rows, per_class, replace=False) for rows in classes])
