"""Sequences as users hold them, laid end to end."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.errors import DataError
from tercet.tables.schema import level_name

GAP, UNSEEN = -1, -2


@dataclass(frozen=True, eq=False)
class Sequences:
    """`steps` has a symbol, a number or a row of numbers for each step."""

    steps: Array
    lengths: Indices
    is_nested: bool

    @classmethod
    def of(cls, X: Any, lengths: Any = None, name: str = "X") -> Self:
        """Read a list of sequences or a 3-D array, or one sequence that `lengths` may cut up.

        One sequence is a flat list, a string of characters, a series, a frame or an array.
        """
        X = X.to_list() if str(getattr(X, "dtype", "")).startswith("List") else X  # from Polars
        is_nested = getattr(X, "ndim", 0) == 3
        if isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.dtype(object):
            first = next(iter(X), None)
            is_nested = np.ndim(X[:1]) < 2 if hasattr(X, "dtype") else True
            is_nested &= hasattr(first, "__len__") and not isinstance(first, str | bytes)
        if is_nested and lengths is not None:
            raise DataError(f"{name} is a list of sequences already, so it takes no lengths.")
        try:
            steps = _joined(X) if is_nested else _steps(X)
            counts = np.asarray(list(map(len, X)) if is_nested else [len(steps)])
        except (TypeError, ValueError):
            steps = np.zeros(())
        if steps.ndim not in (1, 2) or not steps.size:
            raise DataError(
                f"{name} must be a sequence or a list of them, not all empty, whose steps are all "
                "single values or all rows of one length."
            )
        counts = counts if lengths is None else np.asarray(lengths)
        if counts.dtype.kind not in "iu" or counts.ndim != 1 or counts.sum() != len(steps):
            raise DataError(f"lengths must be whole numbers that sum to the {len(steps):,} steps.")
        if counts.min() < 0:
            raise DataError("lengths must not be negative.")
        return cls(steps, counts.astype(np.int64), is_nested)

    @property
    def full_lengths(self) -> Indices:
        """Return the lengths of the sequences that are not empty."""
        return self.lengths[self.lengths > 0]

    @property
    def symbols(self) -> Array:
        if self.steps.ndim == 2 and self.steps.shape[1] > 1:
            raise DataError(
                f"A step must be one symbol, but has {self.steps.shape[1]} columns. Give several "
                "sequences as a list, and not as the rows of an array."
            )
        return self.steps.reshape(-1)

    def shaped(self, by_step: Array) -> Any:
        """Cut something that has an entry for each step as the input was cut."""
        if not self.is_nested:
            return by_step
        ends = itertools.pairwise([0, *np.cumsum(self.lengths).tolist()])
        return [by_step[start:stop] for start, stop in ends]

    def by_sequence(self, of_full: Array) -> Array:
        """Put 0 for each empty sequence among the values for the others."""
        values = np.zeros(len(self.lengths))
        values[self.lengths > 0] = of_full
        return values


def _joined(sequences: Any) -> Array:
    if all(isinstance(sequence, list | tuple) for sequence in sequences):
        return _steps(list(itertools.chain.from_iterable(sequences)))
    return np.concatenate([_steps(sequence) for sequence in sequences if len(sequence)])


def _steps(sequence: Any) -> Array:
    if isinstance(sequence, str | list | tuple) and str in set(map(type, sequence)):
        return np.array(list(sequence), object)  # or NumPy would turn numbers and NaN into text
    return np.asarray(sequence)


def learn_symbols(cells: Array) -> Array:
    """Return the distinct values in order, without gaps."""
    if cells.dtype != object:
        distinct = np.unique(cells)
        return np.asarray(distinct[distinct == distinct])
    try:
        found = [cell for cell in set(cells.tolist()) if not _is_gap(cell)]
        return np.array(sorted(found), object if str in set(map(type, found)) else None)
    except TypeError:
        raise DataError("Symbols must be all text or all numbers.") from None


def codes_of(cells: Array, symbols: Sequence[Any] | Array) -> Indices:
    """Return each cell's position among the symbols, or GAP, or UNSEEN."""
    known = {symbol: at for at, symbol in enumerate(np.asarray(symbols).tolist())}

    def code(cell: Any) -> int:
        return known.get(cell, GAP if _is_gap(cell) else UNSEEN)

    if cells.dtype.kind in "iu" and 0 <= cells.min() <= cells.max() < len(cells):
        return np.array(list(map(code, range(int(cells.max()) + 1))), np.int64)[cells]
    items = cells.tolist()
    try:
        codes = {cell: code(cell) for cell in set(items)}
    except TypeError:
        raise DataError("Symbols must be text or numbers.") from None
    return np.fromiter(map(codes.__getitem__, items), np.int64, len(items))


def _is_gap(cell: Any) -> bool:
    return not isinstance(cell, str) and level_name(cell) in (None, "<NA>")
