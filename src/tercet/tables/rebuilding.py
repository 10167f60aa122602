"""`Values` back into the kind of table that they came from."""

import importlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.tables.frames import column_names, is_frame
from tercet.tables.schema import Column, Schema

_LIBRARIES = ("numpy", "pandas", "polars")
_TYPES = {
    "int": "integer",
    "uint": "integer",
    "bool": "boolean",
    "boolean": "boolean",
    "date": "day",
}


@dataclass(frozen=True)
class TableForm:
    """A table's library, and which columns hold an "integer", a "boolean" or a "day"."""

    library: str
    types: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.library not in _LIBRARIES:
            raise ValueError(f"{self.library!r} is not a library of tables.")

    @classmethod
    def of(cls, table: Any, schema: Schema) -> Self:
        if not is_frame(table):
            return cls("numpy", ("",) * len(schema.columns))
        names = [str(dtype).lower().rstrip("0123456789") for dtype in table.dtypes]
        types = dict(zip(column_names(table), names, strict=True))
        library = "pandas" if hasattr(table, "iloc") else "polars"
        return cls(library, tuple(_TYPES.get(types.get(name, ""), "") for name in schema.names))

    def table(self, schema: Schema, matrix: Matrix) -> Any:
        if self.library == "numpy" and schema.is_numeric:
            return matrix
        columns = {
            column.name: self._column(column, kind, cells)
            for column, kind, cells in zip(schema.columns, self.types, matrix.T, strict=True)
        }
        if self.library == "numpy":
            return np.column_stack([cells.astype(object) for cells in columns.values()])
        return importlib.import_module(self.library).DataFrame(columns)

    def _column(self, column: Column, kind: str, numbers: Vector) -> Any:
        cells = _cells(column, np.rint(numbers) if kind in ("integer", "boolean") else numbers)
        if self.library == "numpy":
            return cells
        library = importlib.import_module(self.library)
        if self.library == "pandas":
            whole = {"integer": ("int64", "Int64"), "boolean": ("bool", "boolean")}.get(kind)
            series = library.Series(cells)
            return series.astype(whole[int(series.hasnans)]) if whole else series
        if column.kind == "category":
            return library.Series(cells.tolist(), dtype=library.String)
        series = library.Series(cells, nan_to_null=True)
        dtype = {"integer": library.Int64, "boolean": library.Boolean, "day": library.Date}
        return series.cast(dtype.get(kind, series.dtype))


def _cells(column: Column, numbers: Vector) -> Array:
    if column.kind == "category":
        codes = np.nan_to_num(numbers, nan=-1).astype(np.int64)
        return np.asarray(np.array([*column.levels, None], object)[codes])
    if column.kind == "date":
        return np.asarray(np.rint(numbers * 1e6).astype("datetime64[us]"))
    return np.ascontiguousarray(numbers)
