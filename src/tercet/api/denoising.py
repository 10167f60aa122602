"""`denoise`."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tercet.core.errors import DataError, listing
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.tables.frames import schema_of, values_of
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.tables.words import find_column
from tercet.tables.writing import check_out, table_writer
from tercet.workflow.particulars import particular_columns
from tercet.workflow.repair.changes import applied
from tercet.workflow.repair.experts import LEAST_KNOWN_ROWS
from tercet.workflow.repair.run import METHODS, Trial, repair
from tercet.workflow.settings import as_names, expect_choice

_MOST_COLUMNS = 500


@dataclass(frozen=True, eq=False)
class Denoised:
    """`frame` is the table as it was written, but for the cells that `changes` lists."""

    frame: pl.DataFrame
    changes: pl.DataFrame  # row (from 1), column, old, new, reason
    trials: dict[str, Trial]  # by column
    notes: list[str]


def denoise(
    table: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    changes: str | os.PathLike[str] | None = None,
    method: str = "auto",
    error_rate: float = 0.005,
    missing: Sequence[str] = (),
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
    seed: int = 0,
    n_jobs: int | None = None,
    **reading: Any,
) -> Denoised:
    """Fill a table's gaps and repair its unlikely cells, and list every change.

    `method` is what fills: "trees", "mixture", "autoencoder", or "auto" for the better of the first
    two in each column. `error_rate` is the share of cells thought wrong: more repairs more, and 0
    only fills. `missing` names words that mean a gap among categories, as "?" does. With `out`, the
    list goes to `changes`, by default beside it. `reading` takes the options of `read_table`.
    """
    expect_choice("--method", method, METHODS)
    check_number("--error-rate", error_rate, "[0, 0.2]")
    check_number("--seed", seed, "[0, 2147483647]", whole=True)
    check_out(out, table)
    changes = changes_path(out) if changes is None and out is not None else changes
    check_out(changes, table, out)
    options = ReadOptions(**reading)
    with threads(n_jobs):
        loaded = load_table(table, options)
        notes, gap_words = list(map(str, loaded.notes)), ["?", *as_names(missing)]
        frame = _usable(loaded.frame, options, as_names(ignore), as_names(keep), notes)
        frame = frame.with_columns(_with_gaps(cells, gap_words) for cells in frame)
        values = values_of(frame, schema_of(frame))
        n_known = np.count_nonzero(~np.isnan(values.matrix), axis=0)
        fillable = n_known >= max(len(frame) / 2, LEAST_KNOWN_ROWS)
        if sparse := [name for name, can in zip(frame.columns, fillable, strict=True) if not can]:
            notes.append(f"Left the gaps of {listing(sparse, 12)}: most cells are empty.")
        done = repair(values, fillable, method, error_rate, seed)
    found = Denoised(*applied(loaded.original, values, done), done.trials, notes)
    with contextlib.ExitStack() as stack:  # so that an old table keeps its own list of changes
        for written, path in ((found.changes, changes), (found.frame, out)):
            if path is not None:
                stack.enter_context(table_writer(os.fspath(path)))(written)
    return found


def changes_path(out: str | os.PathLike[str]) -> Path:
    return Path(os.fspath(out).removesuffix(".gz")).with_suffix(".changes.csv")


def _usable(
    frame: pl.DataFrame,
    options: ReadOptions,
    ignore: Sequence[str],
    keep: Sequence[str],
    notes: list[str],
) -> pl.DataFrame:
    if len(frame) < 2 * LEAST_KNOWN_ROWS:
        raise DataError(
            f"There are {len(frame)} rows, and this needs {2 * LEAST_KNOWN_ROWS} or more."
        )
    ignore, keep = ([find_column(name, frame.columns) for name in each] for each in (ignore, keep))
    particular = [n for n in particular_columns(frame, options.types, keep) if n not in ignore]
    if particular:
        notes.append(
            f"Left as they are, for being identifiers or free text: {listing(particular, 12)}. "
            "--keep COLUMN takes one in."
        )
    names = [name for name in frame.columns if name not in {*ignore, *particular}]
    if not 0 < len(names) <= _MOST_COLUMNS:
        raise DataError(
            f"There are {len(names):,} columns to repair, and this takes 1 to {_MOST_COLUMNS}. "
            "Choose them with --ignore and --keep."
        )
    return frame[:, names]


def _with_gaps(cells: pl.Series, words: list[str]) -> pl.Series:
    """Make gaps of the words, and among numbers of those that are numbers, such as -999."""
    if cells.dtype.is_numeric():
        numbers = pl.Series(words).cast(pl.Float64, strict=False).drop_nulls().to_list()
        return cells.set(cells.cast(pl.Float64).is_in(numbers).fill_null(False), None)
    return (
        cells.set(cells.is_in(words).fill_null(False), None) if cells.dtype == pl.String else cells
    )
