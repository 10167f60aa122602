"""A repair, written into the table in the table's own spelling, and the list of its changes."""

import numpy as np
import polars as pl

from tercet.core.arrays import Indices, Vector
from tercet.tables.schema import Values
from tercet.workflow.repair.run import DOUBTFUL, REASONS, UNCHANGED, Repair

_COLUMNS = {
    "row": pl.Int64,
    "column": pl.String,
    "old": pl.String,
    "new": pl.String,
    "reason": pl.String,
}


def applied(
    original: pl.DataFrame, values: Values, done: Repair
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A new cell is a copy of the column's nearest trusted one, so it has that one's format."""
    changes, columns = [pl.DataFrame(schema=_COLUMNS)], []
    for at in np.flatnonzero(done.reasons.any(axis=0)).tolist():
        reasons, old = done.reasons[:, at], original[values.schema.names[at]]
        sources, rows = np.arange(len(old)), np.flatnonzero(reasons)
        trusted = np.flatnonzero((reasons == UNCHANGED) & ~np.isnan(values.matrix[:, at]))
        changed = rows[reasons[rows] != DOUBTFUL]
        sources[changed] = trusted[_nearest(values.matrix[trusted, at], done.matrix[changed, at])]
        columns.append(old.gather(sources))
        spelt = (each.gather(rows).cast(pl.String) for each in (old, columns[-1]))
        parts = rows + 1, [old.name] * len(rows), *spelt, np.array(REASONS)[reasons[rows]]
        changes.append(pl.DataFrame(dict(zip(_COLUMNS, parts, strict=True)), _COLUMNS))
    return original.with_columns(columns), pl.concat(changes).sort("row", maintain_order=True)


def _nearest(known: Vector, wanted: Vector) -> Indices:
    distinct, first = np.unique(known, return_index=True)
    return first[np.searchsorted(distinct[:-1] / 2 + distinct[1:] / 2, wanted)]
