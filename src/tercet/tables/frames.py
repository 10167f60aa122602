"""Typed pandas and Polars frames as `Values`. Neither library is imported: a frame brings its own."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.errors import DataError, counted, listing, suggestion
from tercet.tables.schema import Column, Kind, Schema, Values, level_name

# For this few rows, Python converts the cells faster than a frame can hand over its columns.
_FEW_ROWS = 16


def is_frame(data: object) -> bool:
    libraries = filter(None, map(sys.modules.get, ("pandas", "polars")))
    return any(isinstance(data, library.DataFrame) for library in libraries)


def _is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")


def column_names(frame: Any) -> list[str]:
    names = list(map(str, frame.columns.tolist())) if _is_pandas(frame) else frame.columns
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise DataError(f"Column names must be distinct, but {listing(repeated)} is repeated.")
    return names


def schema_of(frame: Any, categorical: Sequence[str] = ()) -> Schema:
    """Take each column's kind from its dtype. Text is a category, as are the columns named."""
    columns = []
    for name, series in zip(column_names(frame), _series(frame), strict=True):
        kind = "category" if name in categorical else _kind_of(name, series)
        levels = set(map(level_name, _distinct(series)[0])) if kind == "category" else set()
        columns.append(Column(name, kind, tuple(sorted(levels - {None}))))  # type: ignore[type-var, arg-type]
    return Schema(tuple(columns))


def values_of(frame: Any, schema: Schema, by_name: bool = True) -> Values:
    """Convert the schema's columns, wherever they stand in the frame. Others are passed over."""
    positions = _positions(column_names(frame), schema.names) if by_name else None
    positions = positions or list(range(len(schema.columns)))
    if len(frame) <= _FEW_ROWS:
        records = frame.to_numpy(object, na_value=None) if _is_pandas(frame) else frame.rows()
        pairs = list(zip(schema.columns, positions, strict=True))
        cells = [[column.number_for(record[at]) for column, at in pairs] for record in records]
        return Values(schema, np.array(cells).reshape(len(frame), len(pairs)))
    matrix, series = np.empty((len(frame), len(positions)), order="F"), _series(frame)
    for index, (column, at) in enumerate(zip(schema.columns, positions, strict=True)):
        matrix[:, index] = _numbers(series[at], column)
    return Values(schema, matrix)


def _positions(found: list[str], wanted: list[str]) -> list[int] | None:
    if found == wanted:
        return None
    position = {name: index for index, name in enumerate(found)}
    if missing := [name for name in wanted if name not in position]:
        spare = set(found) - set(wanted)
        hint = suggestion(missing[0], spare) if spare else ""
        raise DataError(
            f"The table lacks {counted(len(missing), 'column')} that the model needs: "
            f"{listing(missing)}. {hint if hint.startswith('Did') else ''}".strip()
        )
    return [position[name] for name in wanted]


def _series(frame: Any) -> list[Any]:
    return [series for _, series in frame.items()] if _is_pandas(frame) else frame.get_columns()


def _dtype_kind(series: Any) -> str:
    """Return "number", "date", "nested" or "other"."""
    if _is_pandas(series):
        letter = series.dtype.kind
        return "number" if letter in "biuf" else {"M": "date", "c": "nested"}.get(letter, "other")
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype.is_numeric() or dtype in (polars.Boolean, polars.Null):
        return "number"
    if dtype in (polars.Date, polars.Datetime):
        return "date"
    return "nested" if dtype.is_nested() or dtype == polars.Binary else "other"


def _kind_of(name: str, series: Any) -> Kind:
    kind = _dtype_kind(series)
    if kind == "other" and _is_pandas(series) and series.dtype == object:
        held = sys.modules["pandas"].api.types.infer_dtype(series)
        if held in ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"):
            kind = "number"
        elif held in ("date", "datetime"):
            kind = "date"
    is_span = series.dtype.kind == "m" if _is_pandas(series) else "Duration" in str(series.dtype)
    if kind == "nested" or is_span:
        raise DataError(
            f"Column {name!r} has type {series.dtype}. Make it numbers, text or dates, or drop it."
        )
    return "number" if kind == "number" else "date" if kind == "date" else "category"


def _distinct(series: Any) -> tuple[list[Any], Indices]:
    """Return the distinct values, with None last, and each row's position among them."""
    if _is_pandas(series):
        codes, distinct = series.factorize()
        return [*distinct.tolist(), None], codes
    polars = sys.modules["polars"]
    if series.dtype in (polars.String, polars.Categorical, polars.Enum):
        distinct = series.drop_nulls().unique().cast(polars.String)
        codes = series.cast(polars.String).cast(polars.Enum(distinct)).to_physical()
    else:
        distinct, codes = series.drop_nulls().unique().sort(), series.rank("dense") - 1
    return [*distinct.to_list(), None], codes.cast(polars.Int64).fill_null(-1).to_numpy()


def _numbers(series: Any, column: Column) -> Array:
    found: Array
    if _dtype_kind(series) != column.kind:
        distinct, codes = _distinct(series)
        found = np.array([column.number_for(value) for value in distinct])[codes]
    elif column.kind == "date":
        if _is_pandas(series):
            series = series.dt.tz_localize(None)
        elif getattr(series.dtype, "time_zone", None):
            series = series.dt.replace_time_zone(None)
        found = (series.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif _is_pandas(series):
        found = series.to_numpy(np.float64, na_value=np.nan)
    else:
        found = series.cast(sys.modules["polars"].Float64).to_numpy()
    return found
