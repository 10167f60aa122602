"""Made-up rows that reach all parts of a model, to warm a server and to check an export."""

import numpy as np

from tercet.core.arrays import Matrix
from tercet.tables.schema import UNSEEN, Schema

_DAY = 86_400
_ODD_SHARE = 0.1


def made_up_rows(schema: Schema, typical: Matrix, n_rows: int) -> Matrix:
    """Mix typical cells with rare levels, new levels, gaps, and values between and far beyond.

    The first row is all gaps, the second has every category new, and a quarter are only typical.
    """
    generator = np.random.default_rng(0)

    def picks() -> Matrix:
        rows = generator.integers(len(typical), size=(n_rows, typical.shape[1]))
        return np.take_along_axis(typical, rows, axis=0)

    rows, others = picks(), picks()
    oddness = generator.random(n_rows)[:, None] * (np.arange(n_rows) % 4 > 0)[:, None]
    is_changed, is_odd, is_gap = (
        generator.random(rows.shape) < share * oddness for share in (1, _ODD_SHARE, _ODD_SHARE)
    )
    for at, column in enumerate(schema.columns):
        cells = rows[:, at]
        if column.kind == "category":
            changed = generator.integers(max(1, len(column.levels)), size=n_rows).astype(float)
            odd = np.full(n_rows, UNSEEN)
        else:
            starts, ends = np.nan_to_num(cells), np.nan_to_num(others[:, at])
            changed = starts + generator.normal(size=n_rows) * (ends - starts)
            unit = 400 * _DAY if column.kind == "date" else np.abs(starts) + 1
            odd = (starts + unit * generator.normal(0, 20, n_rows)).round()
        cells[:] = np.where(is_odd[:, at], odd, np.where(is_changed[:, at], changed, cells))
        if column.kind == "category":
            cells[1 : 2 if column.levels else None] = UNSEEN
    rows[is_gap] = rows[:1] = np.nan
    return rows
