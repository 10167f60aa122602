"""`python -m benchmarks.survey [FAMILY or CASE ...]`. A family is a module of `families/`."""

import argparse
import importlib
import json
import pkgutil
from pathlib import Path

from benchmarks.harness import duration
from benchmarks.survey import families
from benchmarks.survey.measuring import excess_loss, measure, ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seed", type=int, default=0, help="draws the shapes and the rows")
    parser.add_argument("--no-growth", action="store_true")
    parser.add_argument("--out", type=Path, help="a JSON file to add the measurements to")
    options = parser.parse_args()
    every = [module.name for module in pkgutil.iter_modules(families.__path__)]
    cases = set(options.names) - set(every)
    for family in [name for name in every if name in options.names] or every:
        for case in importlib.import_module(f"{families.__name__}.{family}").CASES:
            if not cases or case.name in cases:
                found = measure(case, options.seed, not options.no_growth)
                _print(case.name, found)
                if options.out:
                    kept = json.loads(options.out.read_text()) if options.out.exists() else {}
                    options.out.write_text(json.dumps(kept | {case.name: found}))


def _print(name: str, found: dict) -> None:
    for table in (found["small"], found["large"]):
        parts = [f"{name} {' x '.join(map(str, table['shape']))}:"]
        for what in ("fit", "batch", "row"):
            if what in table:
                against = ratio(table, what)
                gain = f" {against[0]:.1f}x {against[1]}" if against else ""
                parts.append(f"{what} {duration(table[what]['Tercet'])}{gain};")
        print(*parts, f"loss {excess_loss(table):+.1%}", flush=True)
    if growth := found.get("growth"):
        print(f"  10x the rows: time {growth['time']:.1f}x, memory {growth['memory']:.1f}x")


main()
