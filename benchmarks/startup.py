"""Whole commands on a small table: the first run on a machine, and the runs after it."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import duration, print_header, print_row, race

TERCET = str(Path(sys.executable).with_name("tercet"))
PENGUINS = str(Path(__file__).parents[1] / "examples" / "penguins.csv")


def main():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"TERCET_CACHE_DIR": f"{folder}/kernels"}
        model = "tercet-out/model.tercet"
        commands = {
            "train": ["train", PENGUINS, "--target", "species", "--overwrite"],
            "predict": ["predict", model, PENGUINS, "--out", "scored.csv"],
            "evaluate": ["evaluate", model, PENGUINS],
            "inspect": ["inspect", model],
            "--help": ["--help"],
        }
        print_header("Command", "First run", "Later runs")
        for name, words in commands.items():
            options = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
            run = {name: partial(subprocess.run, [TERCET, *words], **options)}
            print_row(f"tercet {name}", duration(race(run, 1)[name]), duration(race(run)[name]))


if __name__ == "__main__":
    main()
