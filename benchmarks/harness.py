"""What the benchmarks share: the data folder, timing in turns, and the table of results."""

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"


def chosen(cases: Iterable[str]) -> list[str]:
    """Return the cases whose names contain a word of the command line, or all of them."""
    return [case for case in cases if not sys.argv[1:] or any(w in case for w in sys.argv[1:])]


def race(
    runners: Mapping[str, Callable[[], object]], most_turns: int = 5, seconds: float = 2.0
) -> dict[str, float]:
    """Run each in turn, and return its best time. Each gets turns until it has used `seconds`.

    Run Tercet once beforehand, so that compilation is left out.
    """
    times = {name: [] for name in runners}
    for _ in range(most_turns):
        for name, run in runners.items():
            if sum(times[name]) < seconds:
                time.sleep(0.02)  # the last runner's idle threads spin for a moment
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    return {name: min(taken) for name, taken in times.items()}


def seconds_per_call(call: Callable[[], object], calls: int = 200) -> float:
    """Time something too short for the clock, such as one row's prediction."""
    return race({"": lambda: [call() for _ in range(calls)]}, 3, 0.3)[""] / calls


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}".replace("1e+03", "1000")
    raise AssertionError


def print_header(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|{' --- |' * len(names)}", flush=True)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def summary(what: str, ratios: Sequence[float]) -> str:
    return f"{what}: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}"
