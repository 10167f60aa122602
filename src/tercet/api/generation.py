"""`generate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.tables.limits import check_size
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.tables.words import find_column
from tercet.tables.writing import check_out, write_table
from tercet.workflow.particulars import IDENTIFIER, particular_columns
from tercet.workflow.settings import as_names, expect_choice
from tercet.workflow.synthesis.run import METHODS, Generated, synthesize


def generate(
    table: Any,
    *,
    rows: int | None = None,
    out: str | os.PathLike[str] | None = None,
    method: str = "auto",
    target: str | None = None,
    hide: Sequence[str] = (),
    keep: Sequence[str] = (),
    seed: int = 0,
    n_jobs: int | None = None,
    **reading: Any,
) -> Generated:
    """Draw synthetic rows with a table's columns and types, and report how good they are.

    `method` is "network", "mixture", "vae", "gan", or "auto" for the better of the first two.
    Usefulness is measured by predicting `target`, by default the last column. Identifiers and free
    text are never learned: `hide` adds columns to those, and `keep` takes columns off. There is no
    privacy guarantee. `reading` takes the options of `read_table`.
    """
    expect_choice("--method", method, METHODS)
    check_number("--rows", 1 if rows is None else rows, "[1, inf)", whole=True)
    check_number("--seed", seed, "[0, 2147483647]", whole=True)
    check_out(out, table)
    options = ReadOptions(**reading)
    with threads(n_jobs):
        loaded = load_table(table, options)
        frame = loaded.frame
        check_size(0, rows or 0, frame.width)
        hide, keep, targets = (
            [find_column(name, frame.columns) for name in as_names(names)]
            for names in (hide, keep, target)
        )
        withheld = dict.fromkeys(hide, IDENTIFIER) | particular_columns(frame, options.types, keep)
        target = next(iter(targets), None)
        found = synthesize(frame, rows or len(frame), method, withheld, target, seed)
    if out is not None:
        write_table(found.frame, os.fspath(out))
    return replace(found, notes=[*map(str, loaded.notes), *found.notes])
