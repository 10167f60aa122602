"""Files and frames of each kind, as a grid of text or as a Polars frame."""

import contextlib
import io
import json
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import polars as pl

from tercet.core.errors import DataError
from tercet.tables.delimited import Grid, as_utf8, decoded, split_text
from tercet.tables.limits import BYTES_PER_CELL, check_size
from tercet.tables.options import ReadOptions
from tercet.tables.records import flattened
from tercet.tables.schema import level_name
from tercet.tables.streams import ZIP, ZIP_ERRORS, damage_reported, only_member
from tercet.tables.workbooks import read_sheet

_WORKBOOKS = ZIP, b"\xd0\xcf\x11\xe0"  # the second is the old Excel format
_REMARK = rb"(?:```|//|#).*"
_JSON_START = rb'(%b\n)*+\s*(?:\[\s*)?\{\s*["}]' % _REMARK


def contents_in(
    data: bytes, options: ReadOptions, trained_encoding: str | None, notes: list[str]
) -> tuple[Grid | pl.DataFrame, str | None]:
    """The first bytes say what a file is. Return its encoding too, unless that is Unicode."""
    if data.startswith(ZIP):
        with damage_reported("Excel or zip", *ZIP_ERRORS):
            archive = zipfile.ZipFile(io.BytesIO(data))
            check_size(sum(member.file_size for member in archive.infolist()))
            data = archive.read(name) if (name := only_member(archive)) else data
    if data.startswith(_WORKBOOKS):
        return read_sheet(data, options.sheet, notes), None
    if options.sheet is not None:
        raise DataError("It is not a workbook, so --sheet does not apply.")
    if data.startswith(b"PAR1"):
        with damage_reported("Parquet"):
            scan = pl.scan_parquet(io.BytesIO(data))
            check_size(0, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
            return scan.collect(), None
    if not data:
        raise DataError("It is empty.")
    data, encoding = as_utf8(data, options.encoding, trained_encoding, notes)
    if start := re.match(_JSON_START, data):
        return json_records(re.sub(rb"(?m)^" + _REMARK, b"", data) if start[1] else data), encoding
    refuse_other_text(data)
    return split_text(data, options.separator, notes), encoding


def is_binary(data: bytes) -> bool:
    return data.startswith((*_WORKBOOKS, b"PAR1"))


def is_json(text: bytes) -> bool:
    return bool(re.match(_JSON_START, text))


def refuse_other_text(text: bytes) -> None:
    if re.match(rb"\s*<(?:!doctype|html|\?xml|table)", text, re.IGNORECASE):
        raise DataError("It is a web page or XML, not a table. Save it as CSV or Excel.")
    if text.startswith(b"version https://git-lfs"):
        raise DataError("It is a Git LFS pointer, not the table. Run `git lfs pull`.")


def json_records(data: bytes, lines_above: int = 0) -> pl.DataFrame:
    is_list = data.lstrip().startswith(b"[")
    with contextlib.suppress(pl.exceptions.PolarsError, ValueError, RecursionError):
        if not is_list:
            first = dict(flattened(json.loads(io.BytesIO(data).readline())))
            frame = pl.read_ndjson(data, infer_schema_length=None)
            found = dict(zip(*columns_of(frame), strict=True))
            # Polars shuffles the keys of a long record.
            order = dict.fromkeys([*first, *sorted(found)])
            return pl.DataFrame({name: found[name] for name in order if name in found})
    # Python's parser takes NaN and values of mixed types, and says where a fault is.
    text, records, at = decoded(data, lines_above=lines_above), [], 0
    decoder, between = json.JSONDecoder(), re.compile(r"[\s,]*")
    try:
        while (at := between.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            records += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        line = lines_above + error.lineno
        raise DataError(f"Line {line:,} is not JSON: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise DataError("Its JSON is nested too deeply, or has a number too long.") from None
    if not all(isinstance(record, dict) for record in records):
        raise DataError('Each JSON record must be an object, such as {"age": 31}.')
    rows = [dict(flattened(record)) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    check_size(0, len(rows), len(names))
    return pl.DataFrame({name: series_of([row.get(name) for row in rows]) for name in names})


def series_of(values: list[Any]) -> pl.Series:
    """Make a column of Python values: of numbers if all are, and otherwise of their text."""
    kinds = set(map(type, values)) - {type(None)}
    if float in kinds and kinds <= {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    return pl.Series(values if kinds <= {str} else map(level_name, values), dtype=pl.String)


def columns_of(frame: Any) -> tuple[list[str], list[pl.Series]]:
    """Return the names and columns of a Polars or pandas frame, with records spread out."""
    if isinstance(frame, pl.DataFrame):
        named = [pair for column in frame for pair in _spread(column.name, column)]
    else:
        named = [(str(name), _from_pandas(column)) for name, column in frame.items()]
    check_size(0, len(frame) * 8 // BYTES_PER_CELL, len(named))
    return [name for name, _ in named], [column for _, column in named]


def _spread(name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    if column.dtype == pl.Struct:
        for part in column.struct.unnest():
            yield from _spread(f"{name}.{part.name}", part)
    else:
        yield name, column


def _from_pandas(column: Any) -> pl.Series:
    """Convert without pyarrow, which pandas users need not have."""
    kind, is_numpy = column.dtype.kind, not hasattr(column.dtype, "na_value")
    if column.dtype.name == "category":
        levels = series_of([*column.cat.categories.tolist(), None])
        return levels.gather(column.cat.codes.to_numpy("int64")).cast(pl.Categorical)
    if kind == "f":
        return pl.Series(column.to_numpy("float64", na_value=float("nan")), nan_to_null=True)
    if kind in "biu":
        plain = column.dtype if is_numpy else column.dtype.numpy_dtype
        series = pl.Series(column.to_numpy(plain, na_value=plain.type(0)))
        return series if is_numpy else series.set(pl.Series(column.isna().to_numpy()), None)
    if kind == "m":
        return pl.Series(column.to_numpy("timedelta64[us]"))
    if kind == "M":
        naive = column.dt.tz_localize(None) if getattr(column.dt, "tz", None) else column
        return pl.Series(naive.to_numpy("datetime64[us]"))
    return series_of(column.to_numpy(object, na_value=None).tolist())
