"""Rows that two tables share."""

from collections.abc import Sequence

import numpy as np

from tercet.core.arrays import Array, Mask, Vector
from tercet.tables.schema import Values
from tercet.workflow.row_checks import row_hashes


def example_hashes(values: Values, ys: Sequence[Vector] = ()) -> Array:
    """Hash each row's inputs, a text by its terms, together with its targets."""
    columns = list(values.matrix.T)
    if texts := [at for at, column in enumerate(values.schema.columns) if column.kind == "text"]:
        starts, terms, _ = values.documents
        sums = np.append(np.uint64(0), np.cumsum((terms.astype(np.uint64) + 1) ** 3))
        contents = np.append(np.diff(sums[starts]) % 2**52, np.nan)
        for at in texts:
            columns[at] = contents[np.nan_to_num(columns[at], nan=-1).astype(np.int64)]
    return row_hashes(np.array([*columns, *ys], np.float64).T)


def repeated_rows(old: Array, new: Array) -> Mask:
    """Mark the new hashes that are old rows given again, each old row once at most.

    None is marked if they are no more than chance gives, in a table whose rows often agree.

    >>> repeated_rows(np.array([1, 2, 3]), np.array([3, 4, 3])).tolist()
    [True, False, False]
    """
    old, order = np.sort(old), np.argsort(new, kind="stable")
    ordered, is_repeat = new[order], np.zeros(len(new), np.bool_)
    n_before = np.arange(len(new)) - np.searchsorted(ordered, ordered)
    is_repeat[order] = n_before < np.searchsorted(old, ordered, "right") - np.searchsorted(
        old, ordered
    )
    n_repeats, n_alike = np.count_nonzero(is_repeat), np.count_nonzero(old[1:] == old[:-1])
    is_chance = n_repeats < len(old) and n_repeats * len(old) <= 2 * n_alike * len(new)
    return is_repeat & (not is_chance)
