"""Labelled rows, with the rules for splitting them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tercet.core.arrays import Indices
from tercet.model.task import Task
from tercet.tables.features import Target
from tercet.tables.schema import Values
from tercet.tables.splits import Splitter


@dataclass(frozen=True, eq=False)
class Examples:
    """`numbers` counts the table's data rows from 1. Every part keeps all the `unlabelled` rows."""

    task: Task
    values: Values
    target: Target
    splitter: Splitter
    numbers: Indices
    unlabelled: Values | None = None  # in random order

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Indices) -> Self:
        parts = self.values[rows], self.target[rows], self.splitter[rows], self.numbers[rows]
        return type(self)(self.task, *parts, self.unlabelled)

    @property
    def names(self) -> list[str]:
        return self.values.schema.names

    def without(self, names: list[str]) -> Self:
        if not names:
            return self
        kept = [at for at, name in enumerate(self.names) if name not in names]
        unlabelled = self.unlabelled and self.unlabelled.select(kept)
        return replace(self, values=self.values.select(kept), unlabelled=unlabelled)

    def sample(self, most_rows: int, groups: Indices | None = None) -> Indices:
        """Choose about `most_rows` rows, in order, with each class and with whole groups."""
        if len(self) <= most_rows:
            return np.arange(len(self))
        splitter = replace(self.splitter, groups=groups, times=None)
        return splitter.hold_out(1 - most_rows / len(self)).train
