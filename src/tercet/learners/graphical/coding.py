"""Every cell of a table as one of a few codes, and codes back into cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tercet.core.arrays import Indices, Matrix
from tercet.learners.graphical.discretization import Discretization
from tercet.representations.graphical.variables import Binning, Variable
from tercet.tables.schema import Schema, Values

_MOST_BINS = 32


@dataclass(frozen=True, eq=False)
class Coding:
    """A code is a level, a number's bin, or a gap. One that training never saw is negative."""

    schema: Schema
    variables: tuple[Variable, ...]
    binning: Binning

    def __post_init__(self) -> None:
        self.binning.expect_sizes(self.sizes)

    @classmethod
    def of(cls, values: Values, most_bins: int | None = None) -> Self:
        """By default there are more bins for more rows."""
        most = most_bins or int(np.clip(1.5 * len(values) ** (1 / 3), 4, _MOST_BINS))
        found = Discretization(most, len(values) + 2, "state").of(values, np.ones(len(values)), [])
        return cls(values.schema, found.variables, found.binning)

    @cached_property
    def sizes(self) -> Indices:
        return np.array([len(variable.states) for variable in self.variables], np.int64)

    def codes(self, matrix: Matrix) -> Indices:
        return self.binning(matrix).astype(np.int64)

    def cells(self, codes: Indices, shares: Matrix) -> Matrix:
        """Return cells as `Values` holds them. `shares` places each number within its bin."""
        matrix = np.empty(codes.shape, order="F")
        for at, (column, own) in enumerate(zip(self.schema.columns, self.variables, strict=True)):
            if own.quantiles is not None:
                matrix[:, at] = own.numbers(codes[:, at], shares[:, at])
            else:
                levels = [None if code == own.gap else name for code, name in enumerate(own.states)]
                matrix[:, at] = np.array(list(map(column.number_for, levels)))[codes[:, at]]
        return matrix
