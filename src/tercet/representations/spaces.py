"""What an agent observes and does, as data. Any value of a space flattens to a row of cells."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, expect_array
from tercet.core.errors import DataError


class Space:
    """Each cell lies from `low` to `high`. It is a choice among `levels`, or at 0 a size."""

    low: Vector
    high: Vector
    levels: Indices
    is_whole: Mask

    def cells(self, value: Any) -> Array:
        """Return a flat copy of a value, unchecked."""
        raise NotImplementedError

    def values(self, rows: Matrix) -> list[Any]:
        """Turn rows of cells back into values."""
        raise NotImplementedError

    def checked(self, values: Any) -> Matrix:
        """Return a row of cells for each value, or refuse what is not of this space."""
        try:
            rows = np.array([self.cells(value) for value in values], np.float64)
        except (TypeError, ValueError, LookupError, OverflowError):
            rows = np.empty(0)
        if rows.shape[1:] != self.low.shape:
            raise DataError(f"Expected observations of {self}, got {values!r:.200}.")
        self.expect_sound(rows)
        return rows

    def expect_sound(self, rows: Array) -> None:
        if not np.isfinite(rows).all():
            raise DataError("An observation holds NaN or infinity.")
        if len(at := self.choices):
            choices = rows[:, at]
            if np.any((choices < self.low[at]) | (choices > self.high[at]) | (choices % 1 != 0)):
                raise DataError(f"An observation lies outside {self}.")

    @cached_property
    def choices(self) -> Indices:
        """Return the positions of the cells that are choices."""
        return np.flatnonzero(self.levels)

    @cached_property
    def n_values(self) -> float:
        """Count the space's values, which may be infinitely many."""
        counts = np.where(self.is_whole, self.high - self.low + 1, np.inf)
        return float(math.prod(counts.tolist()))

    @cached_property
    def strides(self) -> Vector:
        """Return the place values that number a finite space's rows: (row - low) @ strides."""
        return np.cumprod(np.append(self.high - self.low + 1, 1)[:0:-1])[::-1]


@dataclass(frozen=True, eq=False)
class ArraySpace(Space):
    """Arrays of one shape and dtype. A single choice is a Python int."""

    low: Vector
    high: Vector
    shape: tuple[int, ...]
    dtype: str
    are_choices: bool

    def __post_init__(self) -> None:
        for bounds in (self.low, self.high):
            expect_array("bounds", bounds, np.float64, math.prod(self.shape))
        is_countable = not self.are_choices or np.all(self.high - self.low < 2**53)
        if not (np.all(self.low <= self.high) and is_countable and len(self.low)):
            raise ValueError("A space needs cells, each with a low bound and a high one.")
        if np.dtype(self.dtype).kind not in "biuf":
            raise ValueError(f"A space cannot hold {self.dtype}.")

    def __str__(self) -> str:
        kind = "whole numbers" if self.are_choices else "numbers"
        return f"{kind} from {self.low.min():g} to {self.high.max():g} in the shape {self.shape}"

    @cached_property
    def levels(self) -> Indices:  # type: ignore[override]
        counts = self.high - self.low + 1 if self.are_choices else np.zeros(len(self.low))
        return counts.astype(np.int64)

    @cached_property
    def is_whole(self) -> Mask:  # type: ignore[override]
        return np.full(len(self.low), np.dtype(self.dtype).kind != "f")

    def cells(self, value: Any) -> Array:
        return np.array(value).ravel()

    def values(self, rows: Matrix) -> list[Any]:
        if self.are_choices and not self.shape:
            return list(map(int, rows.ravel().tolist()))
        arrays = (np.rint(rows) if self.is_whole[0] else rows).astype(self.dtype)
        return [row.reshape(self.shape) for row in arrays]


@dataclass(frozen=True, eq=False)
class JointSpace(Space):
    """Tuples of values from several spaces, or dicts if there are `keys`."""

    parts: tuple[Space, ...]
    keys: tuple[Any, ...] | None

    def __post_init__(self) -> None:
        are_named = self.keys is None or len(self.keys) == len(self.parts)
        if not (self.parts and are_named and all(isinstance(part, Space) for part in self.parts)):
            raise ValueError("A joint space needs parts, and a key for each or for none.")
        for name in ("low", "high", "levels", "is_whole"):
            vars(self)[name] = np.concatenate([getattr(part, name) for part in self.parts])

    def __str__(self) -> str:
        names = [f"{key}: " for key in self.keys] if self.keys else [""] * len(self.parts)
        return f"({'; '.join(map('{}{}'.format, names, self.parts))})"

    def cells(self, value: Any) -> Array:
        if self.keys is not None and not isinstance(value, Mapping):
            raise TypeError("Expected a dict.")
        items = value if self.keys is None else [value[key] for key in self.keys]
        pairs = zip(self.parts, items, strict=True)
        return np.concatenate([part.cells(item) for part, item in pairs], dtype=np.float64)

    def values(self, rows: Matrix) -> list[Any]:
        blocks = np.split(rows, np.cumsum([len(part.low) for part in self.parts[:-1]]), axis=1)
        columns = [part.values(block) for part, block in zip(self.parts, blocks, strict=True)]
        tuples = list(zip(*columns, strict=True))
        return [dict(zip(self.keys, own, strict=True)) for own in tuples] if self.keys else tuples


def one_choice(count: int) -> Space:
    """Return the space of the whole numbers from 0 to count - 1."""
    return ArraySpace(np.zeros(1), np.array([count - 1.0]), (), "int64", True)
