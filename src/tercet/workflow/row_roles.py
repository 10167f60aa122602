"""The columns that say how rows count and split: weights, times and groups."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tercet.core.arrays import Indices, Mask, Vector
from tercet.core.errors import DataError, counted, listing
from tercet.tables.frames import distinct_cells
from tercet.workflow.findings import Finding

NO_TARGET = "no value for the target"
ROW_ORDER = "row"  # as --time-column, where the table has no such column


def usable_rows(reasons: Mapping[str, Mask], findings: list[Finding]) -> Mask:
    is_usable = np.ones(len(next(iter(reasons.values()))), np.bool_)
    for reason, is_lacking in reasons.items():
        if count := int(np.count_nonzero(is_lacking & is_usable)):
            message = f"Left out {counted(count, 'row')} with {reason}."
            findings.append(Finding("rows left out", "warning", message))
        is_usable &= ~is_lacking
    return is_usable


def weights_of(cells: pl.Series) -> Vector:
    weights = cells.cast(pl.Float64, strict=False).to_numpy().copy()
    if len(wrong := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise DataError(
            f"A weight must be a number of 0 or more, but {cells.name!r} has "
            f"{cells[int(wrong[0])]!r} in row {wrong[0] + 1}."
        )
    # Only their ratios count, so that a learner's limits on rows still mean rows.
    return weights / weights[weights > 0].mean() if weights.any() else weights


def times_of(frame: pl.DataFrame, name: str) -> Vector:
    if name not in frame.columns:
        return np.arange(len(frame), dtype=np.float64)
    if not (frame[name].dtype.is_numeric() or frame[name].dtype.is_temporal()):
        raise DataError(
            f"--time-column needs dates or numbers, but {name!r} holds {listing(frame[name][:3])}."
        )
    return frame[name].to_physical().cast(pl.Float64).to_numpy()


def groups_of(cells: pl.Series) -> Indices:
    """Number the groups. A row with none is a group of its own."""
    distinct, codes = distinct_cells(cells)
    return np.where(codes >= 0, codes, len(distinct) + np.arange(len(codes)))


def joined_groups(groups: Indices, copies: Indices | None) -> Indices:
    """Merge the groups that share a duplicate row, unless that runs most of them together."""
    if copies is None:
        return groups
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = int(groups.max() + copies.max()) + 2
    links = sparse.coo_array((np.ones(len(groups)), (groups, size - 1 - copies)), (size, size))
    joined = connected_components(links, directed=False)[1][groups].astype(np.int64)
    largest = max(2 * np.bincount(groups).max(), len(groups) / 20)
    return joined if np.bincount(joined).max() <= largest else groups
