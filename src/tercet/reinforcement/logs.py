"""A table of logged decisions, taken apart into contexts, actions, rewards and propensities."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, suggestion
from tercet.representations.spaces import ArraySpace, JointSpace, Space, one_choice
from tercet.tables.frames import column_names, is_frame, schema_of
from tercet.tables.schema import Schema, level_name


class Log:
    """A path, a frame or an array of contexts. Each other part is a column's name, or values."""

    def __init__(self, table: Any) -> None:
        if isinstance(table, str | os.PathLike):
            from tercet.tables.reading import read_table

            table = read_table(table)
        self._table, self._taken = table, set[str]()

    def labels(self, role: str, given: Any) -> list[Any]:
        labels: list[Any] = self._cells(role, given, object).tolist()
        for row, label in enumerate(labels):
            if level_name(label) in (None, "<NA>"):
                raise DataError(f"The {role} is missing in row {row + 1}. Drop such rows first.")
        return labels

    def numbers(self, role: str, given: Any) -> Vector:
        numbers = self._cells(role, given, np.float64)
        if len(bad := np.flatnonzero(~np.isfinite(numbers))):
            raise DataError(f"The {role} is missing or infinite in row {bad[0] + 1}.")
        return numbers  # type: ignore[no-any-return]

    def propensities(self, given: Any) -> Vector:
        chances = self.numbers("propensity", given)
        if len(bad := np.flatnonzero((chances <= 0) | (chances > 1))):
            raise DataError(
                "A propensity is the chance with which the logged action was taken, above 0 and "
                f"at most 1. Row {bad[0] + 1} has {chances[bad[0]]:g}."
            )
        return chances

    def contexts(self, names: Sequence[str] | None = None) -> Any:
        """Return the named columns, or all that have not been read in another role."""
        table = self._table
        if not is_frame(table):
            return table
        own = column_names(table)
        for name in names or ():
            self._position("context", name)
        kept = [name for name in own if name not in self._taken and (not names or name in names)]
        if not kept:
            raise DataError(
                "The log has no column of context. Add a constant one if there is none."
            )
        return table[[table.columns[own.index(name)] for name in kept]]

    def _cells(self, role: str, given: Any, dtype: Any) -> Any:
        if isinstance(given, str):
            position = self._position(role, given)
            column = self._table[self._table.columns[position]]
            self._taken.add(given)
            given = column.to_list()
        try:
            cells = np.array(given.to_list() if hasattr(given, "to_list") else given, dtype)
        except (TypeError, ValueError):
            raise DataError(f"The {role} must be numbers, with none missing.") from None
        if cells.shape not in ((), (len(self._table),)):
            raise DataError(f"The log has {len(self._table)} rows, but {role} has {cells.shape}.")
        return np.broadcast_to(cells, len(self._table))

    def _position(self, role: str, name: str) -> int:
        names = column_names(self._table) if is_frame(self._table) else []
        if name not in names:
            advice = suggestion(name, names) if names else "Give its values, or a table."
            raise DataError(f"The log has no column {name!r} for the {role}. {advice}")
        return names.index(name)


def are_dicts(contexts: Any) -> bool:
    return isinstance(contexts, list) and bool(contexts) and isinstance(contexts[0], Mapping)


def with_new_levels(schema: Schema, frame: Any) -> tuple[Schema, list[int]]:
    """Add a frame's new categories to a schema, and say before which inputs their flags go."""
    names = [column.name for column in schema.columns if column.kind == "category"]
    offered = schema_of(Log(frame).contexts(names), names).columns if names else ()
    levels = {column.name: column.levels for column in offered}
    columns, places, end = [], list[int](), len(schema.columns) - len(names)
    for column in schema.columns:
        every = tuple(dict.fromkeys((*column.levels, *levels.get(column.name, ()))))
        columns.append(replace(column, levels=every))
        n_flags = max(len(column.levels), column.kind == "category")
        end += n_flags
        places += [end] * (len(every) - n_flags)
    return Schema(tuple(columns)), places


def space_of_rows(schema: Schema) -> Space:
    """Describe a table's rows: a category is a choice among its levels, and all else a size."""
    size = ArraySpace(np.array([-np.inf]), np.array([np.inf]), (), "float64", False)
    parts = [
        one_choice(max(1, len(column.levels))) if column.kind == "category" else size
        for column in schema.columns
    ]
    return JointSpace(tuple(parts), None)


def without_infinity(cells: Array) -> Matrix:
    if np.isinf(cells).any():
        raise DataError("A context holds infinity.")
    return cells.astype(np.float64, copy=False)


def digest(cells: Matrix, arms: Indices, rewards: Vector) -> str:
    """Name a log by its rows, whatever their order."""
    columns = np.column_stack([np.nan_to_num(cells), arms, rewards])
    return hashlib.sha256(np.sort(columns, axis=0).tobytes()).hexdigest()[:16]
