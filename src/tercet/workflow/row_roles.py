"""The columns that say how rows count and split: weights, times and groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from tercet.core.arrays import Indices, Mask, Vector
from tercet.core.errors import DataError, counted, listing
from tercet.model.model import Roles
from tercet.model.task import Task
from tercet.tables.features import Target
from tercet.tables.frames import distinct_cells
from tercet.tables.schema import Values
from tercet.tables.splits import Splitter
from tercet.workflow.examples import Examples
from tercet.workflow.findings import Finding
from tercet.workflow.settings import Settings

NO_TARGET = "no value for the target"
ROW_ORDER = "row"  # as --time-column, where the table has no such column


@dataclass(frozen=True, eq=False)
class Usable:
    """The table's rows that can be learned from, and those that lack only a target."""

    rows: Indices
    unlabelled: Indices
    weights: Vector | None  # of all rows, as are the times
    times: Vector | None

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame,
        ys: Sequence[Vector],
        roles: Roles | Settings,
        findings: list[Finding],
        more_reasons: Mapping[str, Mask] = {},
    ) -> Self:
        weights = None if roles.weight is None else weights_of(frame[roles.weight])
        times = None if roles.time_column is None else times_of(frame, roles.time_column)
        is_unlabelled = np.asarray(np.isnan(ys).any(axis=0))
        reasons = {NO_TARGET: is_unlabelled, **more_reasons}
        reasons |= {} if weights is None else {"a weight of 0": weights == 0}
        reasons |= {} if times is None else {"no time": np.isnan(times)}
        spare = np.flatnonzero(is_unlabelled if weights is None else is_unlabelled & (weights > 0))
        return cls(np.flatnonzero(usable_rows(reasons, findings)), spare, weights, times)

    def examples(
        self, task: Task, y: Vector, values: Values, groups: Indices | None, seed: int
    ) -> Examples:
        """`y` is of all rows, and `values` and `groups` are of the usable ones."""
        target = Target(y, len(task.classes), self.weights)[self.rows]
        times = None if self.times is None else self.times[self.rows]
        splitter = Splitter(target.y, seed, groups, len(task.classes) > 0, times)
        return Examples(task, values, target, splitter, self.rows + 1)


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
