"""One case's times beside its peers', and its growth at ten times the size."""

import contextlib
import functools
import time
import tracemalloc
import warnings
import zlib
from typing import Any

import numpy as np

from benchmarks.harness import race
from benchmarks.survey.cases import Case, Data

# A faster peer is passed over if its loss is this much worse than Tercet's.
_EQUAL_QUALITY = 0.01


def table_of(case: Case, size: int, seed: int, growth: int = 1) -> Data:
    generator = np.random.default_rng([seed, size, zlib.crc32(case.name.encode())])
    n_rows = int(case.rows[size] * generator.uniform(0.7, 1.3))
    return case.source(growth * n_rows, generator, size == 0)


def measure(case: Case, seed: int, grows: bool = True) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        small, large = (table_of(case, size, seed) for size in (0, 1))
        # Compiling and importing are timed apart.
        for library, data in [*((each, small) for each in case.makers), ("Tercet", large)]:
            model = case.fit(case.makers[library](), data)
            for rows in (data.X_test[:1], data.X_test) if case.answer else ():
                case.answer(model, rows)
        found = {"small": _on_table(case, small), "large": _on_table(case, large)}
        if grows:
            found["growth"] = _growth(case, large, table_of(case, 1, seed, 10), found["large"])
    return found


def _on_table(case: Case, data: Data) -> dict[str, Any]:
    models = {}

    def fit(library: str) -> None:
        models[library] = case.fit(case.makers[library](), data)

    def each(run: Any) -> dict[str, Any]:
        return {library: functools.partial(run, library) for library in case.makers}

    found: dict[str, Any] = {"shape": getattr(data.X, "shape", None) or [len(data.X)]}
    found["fit"] = race(each(fit), 5, 0.25)
    found["loss"] = {library: case.loss(model, data) for library, model in models.items()}
    if answer := case.answer:
        found["batch"] = race(each(lambda library: answer(models[library], data.X_test)), 4, 0.1)
        row = data.X_test[:1]
        found["row"] = {name: _per_call(answer, model, row) for name, model in models.items()}
    return found


def _per_call(answer: Any, model: Any, row: Any) -> float:
    times, started = [], time.perf_counter()
    while len(times) < 3 or (len(times) < 200 and time.perf_counter() - started < 0.03):
        before = time.perf_counter()
        answer(model, row)
        times.append(time.perf_counter() - before)
    return float(np.median(times))


def _growth(case: Case, usual: Data, tenfold: Data, before: dict[str, Any]) -> dict[str, float]:
    """Kernels allocate nothing, so `tracemalloc` sees all the memory that a fit takes."""

    def fit(data: Data) -> None:
        case.fit(case.makers["Tercet"](), data)

    peaks = []
    for data in (usual, tenfold):
        with contextlib.ExitStack() as stack:
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            fit(data)
            peaks.append(tracemalloc.get_traced_memory()[1])
    seconds = race({"": lambda: fit(tenfold)}, 2, 0.3)[""]
    return {
        "time": seconds / before["fit"]["Tercet"],
        "memory": peaks[1] / peaks[0],
        "peak": peaks[1],
    }


def ratio(table: dict[str, Any], what: str, peer: str | None = None) -> tuple[float, str] | None:
    """Return a peer's time over Tercet's: the fastest of equal quality, perhaps of one library."""
    times, losses = table.get(what, {}), table["loss"]
    peers = [name for name in times if name != "Tercet" and name.startswith(peer or "")]
    if not peers:
        return None
    bound = losses["Tercet"] + _EQUAL_QUALITY * abs(losses["Tercet"])
    fastest = min([name for name in peers if losses[name] <= bound] or peers, key=times.get)
    return times[fastest] / times["Tercet"], fastest


def excess_loss(table: dict[str, Any]) -> float:
    """Return how much worse Tercet's loss is than that of the peer that its fit is set against."""
    found = ratio(table, "fit")
    theirs = table["loss"][found[1] if found else "Tercet"]
    return (table["loss"]["Tercet"] - theirs) / (abs(theirs) or 1)
