"""The rows that the clustering, density and PCA benchmarks share, and the race over them."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np

from benchmarks.harness import chosen, duration, print_header, print_row, race, summary
from benchmarks.kernel_cases import digits, messages, table


def blobs(n_rows, width, count=30):
    """Return groups of unequal size and shape, which overlap."""
    generator = np.random.default_rng(0)
    labels = generator.choice(count, n_rows, p=generator.dirichlet(np.full(count, 5)))
    rows = generator.normal(size=(n_rows, width))
    rows *= generator.uniform(0.5, 1.5, (count, width))[labels]
    rows += generator.normal(size=(count, width))[labels] * 6 / width**0.5
    return rows


_REAL = {
    "letters": lambda: table("letter_recognition.csv", "lettr"),
    "phoneme": lambda: table("phoneme.csv", 5, header=None),
    "spambase": lambda: table("spambase.csv", 57, header=None),
    "electricity": lambda: table("electricity.csv.gz", "class"),
    "skin": lambda: table("skin_segmentation.csv.gz", "skin"),
    "digits": digits,
    "messages": messages,
}


def rows_named(name):
    """Load a real table, its first rows ("digits 3,000"), or generated rows ("2,000 x 20")."""
    first, *rest = name.replace(",", "").split()
    if first not in _REAL:
        return blobs(int(first), int(rest[1])).astype(rest[2] if rest[2:] else np.float64)
    rows = _REAL[first]()[0][: int(rest[0]) if rest else None]
    return np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows


def run(title: str, peers: list[str], quality: str, cases: Mapping[str, Callable]) -> None:
    """Print a table. A case returns its runners, and a function from their results to a quality.

    The ratio is to the fastest peer that the quality function does not rule out.
    """
    warnings.simplefilter("ignore")
    picked, ratios = chosen(f"{title}: {case}" for case in cases), []
    if not picked:
        return
    print_header(title, "Tercet", *peers, "Ratio", quality)
    for case in (name.partition(": ")[2] for name in picked):
        (runners, judge), results = cases[case](), {}

        def keeping(name, runners=runners, results=results):
            return lambda: results.update({name: runners[name]()})

        runners["Tercet"]()
        times = race({name: keeping(name) for name in runners}, seconds=0.4)
        note, worse = judge(results)
        fastest = min(times[name] for name in times if name not in ("Tercet", *worse))
        ratios.append(fastest / times["Tercet"])
        cells = [
            duration(times[name]) + " (worse)" * (name in worse) if name in times else ""
            for name in ("Tercet", *peers)
        ]
        print_row(case, *cells, f"{ratios[-1]:.1f}", note)
    print(summary(title, ratios))


def largest_gap(results):
    """Compare Tercet's numbers with the first peer's, as a share of their size."""
    ours, theirs = (np.asarray(found) for found in list(results.values())[:2])
    return f"{np.abs(ours - theirs).max() / np.abs(theirs).max():.0e}", ()
