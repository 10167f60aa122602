"""Files and frames of each kind, as a grid of text or as a Polars frame."""

import contextlib
import importlib
import io
import json
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import polars as pl

from tercet.core.errors import DataError, counted, listing, suggestion
from tercet.tables import blocks
from tercet.tables.delimited import Grid, as_utf8, decoded, split_text
from tercet.tables.limits import BYTES_PER_CELL, check_size
from tercet.tables.options import ReadOptions
from tercet.tables.records import flattened
from tercet.tables.schema import level_name

_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY&SY", "lzma": rb"\xfd7zXZ\x00"}
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_COVER_SHEET_CELLS = 200  # a first sheet this small, before a much larger one, only introduces it
_REMARK = rb"(?:```|//|#).*"
_JSON_START = rb'(%b\n)*+\s*(?:\[\s*)?\{\s*["}]' % _REMARK
_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, RuntimeError
_MAGIC_BYTES = 10


def contents_of(
    path: str, options: ReadOptions, trained_encoding: str | None, notes: list[str]
) -> tuple[Grid | pl.DataFrame, str | None]:
    """Read a file, or standard input for "-". Its first bytes say what it is, not its name.

    Return its encoding too, if that is not a Unicode one.
    """
    with opened(path) as (stream, is_pipe):
        if is_pipe or _is_packed(stream.peek(_MAGIC_BYTES)):
            data = all_of(chunks_of(stream, is_pipe))
        else:
            check_size(os.fstat(stream.fileno()).st_size)
            data = stream.read()
    return contents_in(data, options, trained_encoding, notes)


def contents_in(
    data: bytes, options: ReadOptions, trained_encoding: str | None, notes: list[str]
) -> tuple[Grid | pl.DataFrame, str | None]:
    if data.startswith(_ZIP):
        with damage_reported("Excel or zip", *_ZIP_ERRORS):
            archive = zipfile.ZipFile(io.BytesIO(data))
            check_size(sum(member.file_size for member in archive.infolist()))
            data = archive.read(name) if (name := _only_member(archive)) else data
    if data.startswith((_ZIP, _OLD_EXCEL)):
        return _sheet(data, options.sheet, notes), None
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
    return data.startswith((_ZIP, _OLD_EXCEL, b"PAR1"))


def is_json(text: bytes) -> bool:
    return bool(re.match(_JSON_START, text))


def refuse_other_text(text: bytes) -> None:
    if re.match(rb"\s*<(?:!doctype|html|\?xml|table)", text, re.IGNORECASE):
        raise DataError("It is a web page or XML, not a table. Save it as CSV or Excel.")
    if text.startswith(b"version https://git-lfs"):
        raise DataError("It is a Git LFS pointer, not the table. Run `git lfs pull`.")


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[io.BufferedReader, bool]]:
    """Open a path, or standard input for "-", and tell whether it is a pipe.

    A pipe is left to close itself, since a thread may still be waiting on it.
    """
    file = Path(path).expanduser()
    try:
        if path == "-":  # Python could not exit while that thread held the lock of sys.stdin
            yield io.BufferedReader(_StandardInput()), True
        elif file.is_file():
            with file.open("rb") as stream:
                yield stream, False
        else:
            yield file.open("rb"), True
    except FileNotFoundError:
        hint = suggestion(file.name, [other.name for other in file.parent.glob("*")])
        raise DataError(f"There is no such file. {hint * hint.startswith('Did')}".strip()) from None
    except OSError as error:
        raise DataError(f"{error.strerror}.") from None


class _StandardInput(io.RawIOBase):
    def __init__(self) -> None:
        self._stream: Any = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> Any:
        return self._stream.readinto(buffer)


def chunks_of(stream: io.BufferedReader, is_pipe: bool) -> Iterator[bytes]:
    """Yield the unpacked bytes. Those of a pipe come as they arrive."""
    head, source = stream.peek(_MAGIC_BYTES), cast(Any, stream)
    with contextlib.ExitStack() as stack:
        for module, magic in _COMPRESSIONS.items():
            if re.match(magic, head):
                library = importlib.import_module(module)
                error = getattr(library, "LZMAError", zlib.error)
                stack.enter_context(damage_reported("compressed", error))
                source = library.open(stream)
        if head.startswith(_ZIP) and not is_pipe:
            stack.enter_context(damage_reported("Excel or zip", *_ZIP_ERRORS))
            archive = zipfile.ZipFile(stream)
            if name := _only_member(archive):
                source = archive.open(name)
            else:
                stream.seek(0)
        read = source.read1 if is_pipe else source.read
        yield from iter(lambda: read(blocks.BLOCK_BYTES // 4), b"")


def all_of(chunks: Iterable[bytes]) -> bytes:
    """Join chunks, and stop as soon as they are too long."""
    data = io.BytesIO()
    for chunk in chunks:
        data.write(chunk)
        check_size(data.tell())
    return data.getvalue()


def _is_packed(head: bytes) -> bool:
    return any(re.match(magic, head) for magic in _COMPRESSIONS.values())


def _only_member(archive: zipfile.ZipFile) -> str | None:
    """Name the table in an archive, or return None for a workbook."""
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
    if len(names) == 1:
        return names[0]
    if not {"[Content_Types].xml", "mimetype"}.intersection(names):
        raise DataError(f"It holds several files ({listing(names)}). Unpack one of them.")
    return None


@contextlib.contextmanager
def damage_reported(kind: str, *errors: type[BaseException]) -> Iterator[None]:
    errors += (OSError, EOFError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
    try:
        yield
    except errors as error:
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise DataError(f"It is a damaged or incomplete {kind} file ({reason}).") from None


def _sheet(data: bytes, wanted: str | int | None, notes: list[str]) -> Grid:
    import fastexcel

    with damage_reported("Excel", fastexcel.FastExcelError):
        book = fastexcel.read_excel(data)
        names = book.sheet_names
        if wanted is None:
            sheets = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
            shown = (sheet for sheet in sheets if sheet.visible == "visible" and sheet.height)
            if (sheet := next(shown, None)) is None:
                raise DataError("It is empty.")
            if (size := _area(sheet)) < _COVER_SHEET_CELLS:
                sheet = next((other for other in shown if _area(other) > 5 * size), sheet)
            if len(names) > 1:
                notes.append(f"Read the sheet {sheet.name!r} of {listing(names)} (--sheet).")
        else:
            known = {str(at): name for at, name in enumerate(names, 1)}
            known |= {name.casefold(): name for name in names}
            if (name := known.get(str(wanted).casefold())) is None:
                raise DataError(f"There is no sheet {wanted!r}. {suggestion(str(wanted), names)}")
            sheet = book.load_sheet(name, header_row=None, dtypes="string")
        check_size(0, sheet.height, sheet.width)
        text = sheet.to_polars()
        numbers = book.load_sheet(sheet.name, header_row=None, dtypes="float").to_polars()
        if any(column.has_nulls() for column in text) and (n_errors := _error_cells(data)):
            count = counted(n_errors, "cell")
            notes.append(f"The workbook has {count} with an error such as #N/A, read as missing.")
    # As text, a number comes rounded. Where that changed it, it is written out again in full.
    columns = {}
    for at, (cells, exact) in enumerate(zip(text, numbers, strict=True)):
        rounded = (cells.cast(pl.Float64, strict=False) != exact).fill_null(False)
        columns[str(at)] = exact.cast(pl.String).zip_with(rounded, cells)
    return Grid(pl.DataFrame(columns), has_blank_lines=len(columns) > 1)


def _area(sheet: Any) -> int:
    return int(sheet.height * sheet.width)


def _error_cells(data: bytes) -> int:
    """Count the cells such as #DIV/0!, which fastexcel gives as empty."""
    if not data.startswith(_ZIP):
        return 0
    archive = zipfile.ZipFile(io.BytesIO(data))
    sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
    return sum(archive.read(name).count(b' t="e"') for name in sheets)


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
    return pl.DataFrame({name: _of_objects([row.get(name) for row in rows]) for name in names})


def _of_objects(values: list[Any]) -> pl.Series:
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
        levels = _of_objects([*column.cat.categories.tolist(), None])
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
    return _of_objects(column.to_numpy(object, na_value=None).tolist())
