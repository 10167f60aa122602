"""What the training rows were like, without holding any of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.core.arrays import Mask, Matrix, expect_array
from tercet.core.errors import counted
from tercet.tables.schema import UNSEEN, Values

_TYPICAL_ROWS = 16


@dataclass(frozen=True, eq=False)
class Profile:
    """`typical` has made-up rows: each column's quantiles, shuffled apart from the others'."""

    has_gaps: Mask
    typical: Matrix

    def __post_init__(self) -> None:
        expect_array("has_gaps", self.has_gaps, np.bool_, None)
        expect_array("typical", self.typical, np.float64, None, len(self.has_gaps))

    @classmethod
    def of(cls, values: Values) -> Self:
        ordered = np.sort(values.matrix[:: len(values) // 20_000 + 1], axis=0)
        places = (np.arange(_TYPICAL_ROWS) + 0.5) * len(ordered) / _TYPICAL_ROWS
        typical = np.random.default_rng(0).permuted(ordered[places.astype(np.int64)], axis=0)
        typical[:, [column.kind == "text" for column in values.schema.columns]] = np.nan
        return cls(np.asarray(np.isnan(values.matrix).any(axis=0)), np.ascontiguousarray(typical))

    def novelties(self, values: Values) -> list[str]:
        """Count the new categories, and the gaps in columns that had none."""
        notes = []
        for at, column in enumerate(values.schema.columns):
            cells = values.matrix[:, at]
            if column.kind == "category" and (count := np.count_nonzero(cells == UNSEEN)):
                rows = counted(int(count), "row")
                notes.append(f"{column.name!r} has a category not seen in training in {rows}.")
            if not self.has_gaps[at] and (count := np.count_nonzero(np.isnan(cells))):
                rows = counted(int(count), "row")
                notes.append(f"{column.name!r} is empty in {rows}, and never was in training.")
        return notes
