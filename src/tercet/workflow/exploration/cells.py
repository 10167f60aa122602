"""A cell's value in words."""

import numpy as np

from tercet.core.errors import listing
from tercet.tables.schema import Column


def cell_text(column: Column, number: float, n_digits: int = 7) -> str:
    """Write a value that is not missing.

    >>> cell_text(Column("due", "date"), 86_400.0), cell_text(Column("fee", "number"), 12_345.6, 3)
    ('1970-01-02', '12,300')
    """
    if column.kind == "category":
        return listing([column.levels[int(number)]])
    if column.kind == "date":
        return str(np.datetime64(int(number), "s")).replace("T", " ").removesuffix(" 00:00:00")
    return f"{float(f'{number:.{n_digits}g}'):,.15g}"
