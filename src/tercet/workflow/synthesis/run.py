"""From a table to synthetic rows, with the report on them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from tercet.core.errors import DataError, ParameterError, counted, listing
from tercet.workflow.particulars import FREE_TEXT, IDENTIFIER
from tercet.workflow.synthesis.appraisal import Appraiser, Closeness, Fidelity, Usefulness
from tercet.workflow.synthesis.generators import GENERATORS

logger = logging.getLogger(__name__)

METHODS = ("auto", *GENERATORS)
NO_GUARANTEE = (
    "These rows come with no privacy guarantee: a generator can reproduce what it learned from, "
    "such as a column's extreme values."
)
_LEAST_ROWS, _MOST_LEARNED_ROWS, _MOST_HELD_ROWS, _MOST_COLUMNS = 20, 100_000, 10_000, 500
_HELD_SHARE = 0.2
_LEAST_LEVEL_ROWS = 5


@dataclass(frozen=True, eq=False)
class Generated:
    frame: pl.DataFrame
    method: str
    fidelity: Fidelity
    usefulness: Usefulness | None
    closeness: Closeness
    withheld: dict[str, str]  # the columns whose values were not learned, and why
    notes: list[str]


def synthesize(
    frame: pl.DataFrame,
    n_rows: int,
    method: str,
    withheld: Mapping[str, str],
    target: str | None,
    seed: int,
) -> Generated:
    """The generator never sees the rows that it is judged by, nor any withheld column."""
    names = [name for name in frame.columns if name not in withheld and frame[name].count()]
    _expect_learnable(len(frame), names, target)
    notes = _notes_on(withheld)
    order = np.random.default_rng(seed).permutation(len(frame))
    n_held = min(round(_HELD_SHARE * len(frame)), _MOST_HELD_ROWS)
    real = _without_rare_levels(frame[order[: n_held + _MOST_LEARNED_ROWS], names], notes)
    held_out, learned = real[:n_held], real[n_held:]
    appraiser, tried = Appraiser(learned, held_out, seed), []
    for name in ("network", "mixture") if method == "auto" else (method,):
        logger.info("Fitting the %s to %s", name, counted(len(learned), "row"))
        draw = GENERATORS[name](learned, seed)
        sample = draw(len(learned), seed + 1).cast(learned.schema)
        tried.append((appraiser.detection_auc(sample), name, draw, sample))
    detection_auc, method, draw, sample = min(tried, key=lambda each: each[0])
    logger.info("Drawing and judging the rows")
    drawn = draw(n_rows, seed + 2).cast(learned.schema)
    columns = [
        drawn[cells.name] if cells.name in names else _stand_in(cells, n_rows, withheld)
        for cells in frame
    ]
    return Generated(
        pl.DataFrame({cells.name: cells for cells in columns}),
        method,
        appraiser.fidelity(sample, detection_auc),
        appraiser.usefulness(sample, target or names[-1]),
        appraiser.closeness(drawn),
        dict(withheld),
        [*notes, NO_GUARANTEE],
    )


def _expect_learnable(n_rows: int, names: list[str], target: str | None) -> None:
    if n_rows < _LEAST_ROWS:
        raise DataError(f"There are {n_rows} rows, and a generator needs {_LEAST_ROWS} or more.")
    if not names:
        raise DataError(
            "Each column is empty, an identifier or free text, so none is left to learn from. "
            "--keep COLUMN learns from one."
        )
    if len(names) > _MOST_COLUMNS:
        raise DataError(f"There are {len(names):,} columns, and the limit is {_MOST_COLUMNS}.")
    if target is not None and target not in names:
        raise ParameterError(f"--target {target!r} is empty or withheld. --keep learns from it.")


def _notes_on(withheld: Mapping[str, str]) -> list[str]:
    deeds = {IDENTIFIER: "Wrote new identifiers in", FREE_TEXT: "Left empty the free text of"}
    return [
        f"{deed} {listing(names, 12)}. --keep COLUMN learns from one."
        for kind, deed in deeds.items()
        if (names := [name for name in withheld if withheld[name] == kind])
    ]


def _without_rare_levels(frame: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A value that only a few rows have could point to them, so it is never learned."""
    pooled = []
    for cells in frame:
        if cells.dtype == pl.String:
            counts = cells.drop_nulls().rename("level").value_counts()
            if len(rare := counts.filter(pl.col("count") < _LEAST_LEVEL_ROWS)["level"]):
                pooled.append(cells.set(cells.is_in(rare.implode()).fill_null(False), "other"))
    if pooled:
        notes.append(
            f"Wrote 'other' for the values that fewer than {_LEAST_LEVEL_ROWS} rows have, in "
            f"{listing([cells.name for cells in pooled], 12)}."
        )
    return frame.with_columns(pooled)


def _stand_in(cells: pl.Series, n_rows: int, withheld: Mapping[str, str]) -> pl.Series:
    """Return gaps, or for an identifier a count that has none of the input's values."""
    is_countable = cells.dtype.is_numeric() or cells.dtype == pl.String
    if withheld.get(cells.name) != IDENTIFIER or not is_countable:
        return cells.clear(n_rows)
    taken = cells.cast(pl.String).str.strip_prefix("synthetic-").cast(pl.Float64, strict=False)
    count, first = pl.Series(cells.name, np.arange(n_rows)), 1
    while taken.is_between(first, first + n_rows - 1).any():
        first = 10 * first
    if cells.dtype == pl.String:
        return ("synthetic-" + (count + first).cast(pl.String)).rename(cells.name)
    return (count + first).cast(cells.dtype)
