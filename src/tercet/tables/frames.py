"""Typed pandas and Polars frames as `Values`. No library is imported: a frame brings its own."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices
from tercet.core.errors import DataError, counted, listing, suggestion
from tercet.tables.schema import Column, Kind, Schema, Values, level_name
from tercet.tables.text import NO_DOCUMENTS, documents_of, vocabulary_of

# For this few rows, Python converts the cells faster than a frame can hand over its columns.
_FEW_ROWS = 16
# Chinese, Japanese and Thai put no spaces between words, so two of their characters count as one.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{1,2}|\S+")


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


def schema_of(
    frame: Any, categorical: Sequence[str] = (), text: Sequence[str] = (), embedder: Any = None
) -> Schema:
    """Take each column's kind from its dtype, unless it is named. Strings are categories."""
    is_plain = _is_pandas(frame) and all(dtype.kind in "biuf" for dtype in frame.dtypes)
    if is_plain and not (len(categorical) or len(text)):  # taking pandas columns apart is slow
        return Schema(tuple(Column(name, "number") for name in column_names(frame)))
    columns = []
    for name, series in zip(column_names(frame), _series(frame), strict=True):
        kind = "category" if name in categorical or name in text else _kind_of(name, series)
        levels = _levels(series) if kind == "category" else []
        if name in text:
            columns.append(Column(name, "text", (), vocabulary_of(levels), embedder))
        else:
            columns.append(Column(name, kind, tuple(levels)))
    return Schema(tuple(columns))


def text_columns(frame: Any) -> list[str]:
    """Name the columns of strings that read as free text: varied, and of several words."""
    names = []
    for name, series in zip(column_names(frame), _series(frame), strict=True):
        if _kind_of(name, series) == "category":
            distinct, codes = distinct_cells(series)
            sample = [str(value) for value in distinct[: -1 : len(distinct) // 1000 + 1]]
            is_varied = len(distinct) - 1 > max(32, min(np.count_nonzero(codes >= 0) / 4, 2000))
            if is_varied and np.mean([len(_WORD.findall(value)) for value in sample]) >= 3:
                names.append(name)
    return names


def _levels(series: Any) -> list[str]:
    distinct = distinct_cells(series)[0] if _is_pandas(series) else series.unique().to_list()
    names = set(map(level_name, distinct))
    return sorted(name for name in names if name is not None)


def values_of(frame: Any, schema: Schema, by_name: bool = True) -> Values:
    """Convert the schema's columns, wherever they stand in the frame. Others are passed over."""
    positions = _positions(column_names(frame), schema.names) if by_name else None
    positions = positions or list(range(len(schema.columns)))
    is_whole = schema.is_numeric and positions == list(range(frame.shape[1]))
    if is_whole and (numbers := _all_numbers(frame)) is not None:
        return Values(schema, numbers)
    if (records := few_rows(frame)) is not None:
        return values_of_cells([[record[at] for at in positions] for record in records], schema)
    matrix, series = np.empty((len(frame), len(positions)), order="F"), _series(frame)
    texts = {}
    for index, (column, at) in enumerate(zip(schema.columns, positions, strict=True)):
        if column.kind == "text":
            texts[index] = distinct_cells(series[at])
        else:
            matrix[:, index] = _numbers(series[at], column)
    return _with_texts(schema, matrix, texts)


def _all_numbers(frame: Any) -> Array | None:
    """Return a frame of plain numbers in one call, with no copy if it is one block of floats."""
    if not (
        _is_pandas(frame) or all(dtype.is_float() or dtype.is_integer() for dtype in frame.dtypes)
    ):
        return None
    cells: Array = frame.to_numpy()
    return cells.astype(np.float64, copy=False) if cells.dtype.kind in "biuf" else None


def few_rows(frame: Any) -> Any:
    """Return a short frame's rows of Python values, or None for a longer one."""
    if len(frame) > _FEW_ROWS:
        return None
    if not _is_pandas(frame):
        return frame.rows()
    pandas, rows = sys.modules["pandas"], frame.to_numpy(object).tolist()
    return [
        [None if cell is pandas.NA or cell is pandas.NaT else cell for cell in row] for row in rows
    ]


def values_of_cells(rows: Sequence[Sequence[Any]], schema: Schema) -> Values:
    """Convert a few rows of typed Python values, which are in the schema's order."""
    columns = schema.columns
    numbers = [list(map(Column.number_for, columns, row)) for row in rows]
    texts = {
        index: ([row[index] for row in rows], np.arange(len(rows)))
        for index, column in enumerate(columns)
        if column.kind == "text"
    }
    return _with_texts(schema, np.array(numbers).reshape(len(rows), len(columns)), texts)


def _with_texts(
    schema: Schema, matrix: Array, texts: dict[int, tuple[list[Any], Indices]]
) -> Values:
    """Fill in each text column, given its cells and each row's position among them."""
    documents = NO_DOCUMENTS
    for index, (cells, codes) in texts.items():
        column, strings = schema.columns[index], [level_name(cell) or "" for cell in cells]
        positions = documents.n_documents + np.arange(len(strings))
        matrix[:, index] = np.where(list(map(bool, strings)), positions, np.nan)[codes]
        own = documents_of(strings, column.term_numbers, column.n_terms)
        documents += own._replace(vectors=column.embedder(strings)) if column.embedder else own
    return Values(schema, matrix, documents)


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


def distinct_cells(series: Any) -> tuple[list[Any], Indices]:
    """Return the distinct values, with None last, and each row's position among them."""
    if _is_pandas(series):
        codes, distinct = series.factorize()
        return [*distinct.tolist(), None], codes
    polars = sys.modules["polars"]
    if series.dtype in (polars.String, polars.Categorical, polars.Enum):
        distinct = series.drop_nulls().unique().cast(polars.String).sort()
        codes = series.cast(polars.String).cast(polars.Enum(distinct)).to_physical()
    else:
        distinct, codes = series.drop_nulls().unique().sort(), series.rank("dense") - 1
    return [*distinct.to_list(), None], codes.cast(polars.Int64).fill_null(-1).to_numpy()


def _numbers(series: Any, column: Column) -> Array:
    found: Array
    if _dtype_kind(series) != column.kind:
        distinct, codes = distinct_cells(series)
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
