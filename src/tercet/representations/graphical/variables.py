"""Discrete variables: their names and states, and how a table's numbers become states."""

import contextlib
import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.errors import DataError, listing, suggestion
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width
from tercet.representations.graphical.factors import UNKNOWN, States, starts_of

Kind = Literal["category", "boolean", "number", "date"]
DAY = 86_400


class Names:
    """Finds a name as it is written, or else in another case if only one matches that way."""

    def __init__(self, names: Sequence[Any]) -> None:
        self._exact = {str(name): at for at, name in enumerate(names)}
        if len(self._exact) < len(names):
            raise ValueError("Names must be distinct.")

    @cached_property
    def _folded(self) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        for name, at in self._exact.items():
            found[name.casefold()] = None if name.casefold() in found else at
        return found

    def find(self, name: object) -> int | None:
        at = self._exact.get(str(name))
        return self._folded.get(str(name).strip().casefold()) if at is None else at


@dataclass(frozen=True, eq=False)
class Variable:
    """A binned number or date has `quantiles`: a row for each bin, from its least to its most.

    Dates count seconds from 1970. A state after the last bin stands for a gap.
    """

    name: str | int
    states: Sequence[Any]
    kind: Kind = "category"
    quantiles: Matrix | None = field(default=None, repr=False)
    decimals: int | None = field(default=None, repr=False)
    gap: int = UNKNOWN  # the state of a gap, if it has one

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind) or not UNKNOWN <= self.gap < len(self.states):
            raise ValueError(f"{self.name!r} is not a variable of a known kind.")
        if self.quantiles is not None:
            n_bins = len(self.states) - (self.gap != UNKNOWN)
            expect_array("quantiles", self.quantiles, np.float64, n_bins, None)

    @cached_property
    def _names(self) -> Names:
        return Names(self.states)

    @property
    def is_binned(self) -> bool:
        """Say whether some state stands for more than one number or date."""
        return self.quantiles is not None and bool(np.ptp(self.quantiles, axis=1).any())

    @property
    def cuts(self) -> Vector:
        """Return where each bin but the last ends: midway to the next."""
        assert self.quantiles is not None
        below, above = self.quantiles[:-1, -1], self.quantiles[1:, 0]
        middle = below / 2 + above / 2
        return np.where(middle < above, middle, below)

    def numbers(self, states: Array, shares: Vector) -> Vector:
        """Return the number at a share in [0, 1) of each state's bin, rounded as the table's were.

        A gap's state gives NaN.
        """
        assert self.quantiles is not None
        quantiles = np.vstack([self.quantiles, np.full(self.quantiles.shape[1], math.nan)])
        shares, steps = np.modf(shares * (quantiles.shape[1] - 1))
        low, high = (quantiles[states, steps.astype(np.int64) + above] for above in (0, 1))
        numbers: Vector = np.clip(low * (1 - shares) + high * shares, low, high)
        unit = DAY if self.kind == "date" else 1
        return numbers if self.decimals is None else (numbers / unit).round(self.decimals) * unit

    def find(self, value: object) -> int | None:
        """Return the state that a value names, or the bin that holds it."""
        at = self._names.find(value)
        if at is not None or self.quantiles is None:
            return at
        number = math.nan
        with contextlib.suppress(TypeError, ValueError):
            if self.kind == "date":
                moment = datetime.datetime.fromisoformat(str(value))
                number = moment.replace(tzinfo=datetime.UTC).timestamp()
            else:
                number = float(value)  # type: ignore[arg-type]
        is_known = math.isfinite(number) if self.is_binned else number in self.quantiles
        return int(np.searchsorted(self.cuts, number)) if is_known else None

    def position(self, value: object) -> int:
        if (at := self.find(value)) is None:
            choices = f"Its states are {listing(self.states, 12)}."
            raise DataError(f"Variable {self.name!r} has no state {value!r}. {choices}")
        return at


def no_variable(name: object, names: Sequence[Any]) -> DataError:
    if isinstance(names, range):
        return DataError(f"There is no node {name!r}. They are 0 to {len(names) - 1}.")
    return DataError(f"There is no variable {name!r}. {suggestion(str(name), map(str, names))}")


@dataclass(frozen=True, eq=False)
class Binning:
    """Maps a table's numbers to states. A number is in the bin whose position is #{cuts < it}.

    A column has one entry of `states` for each bin and one for a gap, and as many of `cuts`, of
    which the last two are unused. Categories are cut between their codes.
    """

    starts: Indices  # (columns + 1)
    cuts: Vector
    states: Indices

    def __post_init__(self) -> None:
        expect_array("starts", self.starts, np.int64, None)
        expect_array("cuts", self.cuts, np.float64, None)
        expect_array("states", self.states, np.int64, len(self.cuts))
        expect_within("starts", self.starts, 0, len(self.cuts) + 1)
        if np.any(np.diff(self.starts) < 2) or (self.starts[0], self.starts[-1]) != (
            0,
            len(self.cuts),
        ):
            raise ValueError("Each column needs a bin.")

    @classmethod
    def of(cls, cuts: Sequence[Vector], states: Sequence[Sequence[int]]) -> Self:
        padded = np.concatenate([np.append(own, [np.inf, np.inf]) for own in cuts])
        return cls(
            starts_of(list(map(len, states))), padded, np.concatenate(states, dtype=np.int64)
        )

    def expect_sizes(self, sizes: Indices) -> None:
        expect_array("starts", self.starts, np.int64, len(sizes) + 1)
        expect_within("states", self.states, UNKNOWN, sizes.repeat(np.diff(self.starts)))

    def __call__(self, matrix: Matrix) -> States:
        expect_width(matrix, len(self.starts) - 1)
        rows = np.empty(matrix.shape, np.int32)
        starts, states = kernel_array(self.starts, np.int64), kernel_array(self.states, np.int64)
        arrays = starts, kernel_array(self.cuts), states
        map_shards(
            lambda shard: _bin(kernel_array(matrix[shard]), *arrays, rows[shard]),
            len(matrix),
            4 * matrix.shape[1],
            1 + 2**16 // matrix.shape[1],
        )
        return rows


@kernel
def _bin(matrix: Matrix, starts: Indices, cuts: Vector, states: Indices, rows: States) -> None:
    for column in range(matrix.shape[1]):
        first, gap = starts[column], starts[column + 1] - 1
        for row in range(np.uint64(len(matrix))):
            value, low, count = matrix[row, column], first, gap - first
            while count > 1:  # a binary search with no branch on the data
                low += (count >> 1) * (cuts[np.uint64(low + (count >> 1) - 1)] < value)
                count -= count >> 1
            rows[row, column] = states[np.uint64(low if np.isfinite(value) else gap)]
