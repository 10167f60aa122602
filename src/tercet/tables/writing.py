"""Writing a table, whole or not at all, with no text that a spreadsheet would run."""

import contextlib
import gzip
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from tercet.core.errors import DataError, ParameterError
from tercet.core.files import replacing
from tercet.tables.layout import distinct_names

Writer = Callable[[pl.DataFrame], None]

_TEXT_ROWS = 100_000
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")

_FORMULA = r"^(?:[\t\r]|\s*[-=+@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
# A signed number, however it is written, and a lone dash for a gap can run nothing.
_HARMLESS = r"^ *(?:[-+] ?[$€£¥]?[.,]?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)? ?[%$€£¥]?|-+|\+) *$"


def check_destination(path: str | Path | None) -> None:
    """Refuse a path that `write_table` could not write, so that no work is done in vain."""
    if path is None or str(path) == "-":
        return
    path = Path(path).expanduser()
    if path.is_dir():
        raise ParameterError(f"Cannot write {path}: it is a folder. Name a file, such as out.csv.")
    _format_of(path)
    if not path.parent.is_dir():
        raise ParameterError(f"Cannot write {path}: there is no folder {path.parent}.")
    is_device = path.exists() and not path.is_file()
    places = [path] * path.exists() + [path.parent] * (not is_device)
    if not all(os.access(place, os.W_OK) for place in places):
        raise ParameterError(f"Cannot write {path}: permission denied.")


def check_out(out: str | os.PathLike[str] | None, *inputs: object) -> None:
    """Refuse also a path that is one of the inputs."""
    check_destination(None if out is None else os.fspath(out))
    paths = [Path(given).expanduser() for given in inputs if isinstance(given, str | os.PathLike)]
    if out not in (None, "-") and Path(str(out)).expanduser().resolve() in map(Path.resolve, paths):
        raise ParameterError(f"--out {out} would replace an input. Choose another name.")


def write_table(frame: pl.DataFrame, path: str | Path | None = None) -> None:
    """Write in the format that the suffix names, or as CSV to standard output for None or "-"."""
    with table_writer(path) as write:
        write(frame)


@contextlib.contextmanager
def table_writer(path: str | Path | None) -> Iterator[Writer]:
    """Yield a function that adds rows to a table. A file appears only if the block succeeds."""
    if path is None or str(path) == "-":
        yield _text_writer(".csv", _to_standard_output)
        return
    check_destination(path)
    path = Path(path).expanduser()
    suffix, is_compressed = _format_of(path)
    try:
        with replacing(path) as partial, contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(partial.open("wb"))
            flush = file.flush
            if is_compressed:
                file = stack.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0))
            if suffix == ".parquet":
                yield stack.enter_context(_parquet_writer(file, partial))
            elif suffix == ".xlsx":
                from tercet.tables.sheet_writing import sheet_writer

                write = stack.enter_context(sheet_writer(file))
                yield lambda frame: write(_flat(frame))
            else:
                yield _text_writer(suffix, lambda text: (file.write(text), flush()))
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from None
    except pl.exceptions.ComputeError as error:
        if not (cause := re.search(r"([^:]*) \(os error \d+\)", str(error))):
            raise
        raise DataError(f"Cannot write {path}: {cause[1].strip()}.") from None


def _format_of(path: Path) -> tuple[str, bool]:
    name = path.name.lower()
    suffix, is_compressed = Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")
    if suffix in (*_SEPARATORS, *_JSON_LINES):
        return suffix, is_compressed
    if suffix in (".parquet", ".xlsx") and not is_compressed:
        return suffix, False
    if path.exists() and not path.is_file():
        return ".csv", False
    raise ParameterError(
        f"Cannot write {path}: its name must end in .csv, .tsv or .jsonl (each may add .gz), "
        f".parquet or .xlsx."
    )


def _to_standard_output(text: bytes) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):  # UTF-8, whatever the locale
        sys.stdout.buffer.write(text)
    else:
        sys.stdout.write(text.decode())
    sys.stdout.flush()


def _text_writer(suffix: str, put: Callable[[bytes], object]) -> Writer:
    needs_header = True

    def write(frame: pl.DataFrame) -> None:
        nonlocal needs_header
        for start in range(0, max(frame.height, 1), _TEXT_ROWS):
            rows, text = frame[start : start + _TEXT_ROWS], io.BytesIO()
            if suffix in _JSON_LINES:
                rows.write_ndjson(text)
            else:
                separator = _SEPARATORS[suffix]
                _neutralised(rows).write_csv(text, include_header=needs_header, separator=separator)
            put(text.getvalue())
            needs_header = False

    return write


@contextlib.contextmanager
def _parquet_writer(file: IO[bytes], path: Path) -> Iterator[Writer]:
    """Polars cannot append, so several batches wait on disk and are then copied into one file."""
    latest: list[pl.DataFrame] = []
    stored: list[Path] = []
    # The usual temporary folder may be kept in memory.
    with tempfile.TemporaryDirectory(
        ".partial", ".", path.parent if path.is_file() else None
    ) as at:

        def store() -> None:
            stored.append(Path(at) / str(len(stored)))
            latest.pop().write_parquet(stored[-1], compression="lz4", statistics=False)

        def write(frame: pl.DataFrame) -> None:
            if latest:
                store()
            latest.append(frame)

        yield write
        if stored:
            store()
            scans = [pl.scan_parquet(part, glob=False, hive_partitioning=False) for part in stored]
            pl.concat(scans, how="vertical_relaxed", parallel=False).sink_parquet(file)
        else:
            latest[0].write_parquet(file)


def _flat(frame: pl.DataFrame) -> pl.DataFrame:
    """Spell as text the columns that a cell cannot hold as they are."""
    columns = []
    for column in frame:
        if column.dtype in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        elif column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
            cells = [None if value is None else str(value) for value in column.to_list()]
            column = pl.Series(column.name, cells, pl.String)
        columns.append(column)
    return pl.DataFrame({column.name: column for column in columns})


def _neutralised(frame: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before each text cell and name that a spreadsheet would run."""
    frame = _flat(frame)
    names = distinct_names(_as_plain_text(pl.Series(frame.columns, dtype=pl.String)).to_list(), [])
    columns = [_as_plain_text(column) if column.dtype == pl.String else column for column in frame]
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def _as_plain_text(cells: pl.Series) -> pl.Series:
    risky = cells.str.contains(_FORMULA)
    if risky.any() and (risky := risky & ~cells.str.contains(_HARMLESS)).any():
        return ("'" + cells).zip_with(risky.fill_null(False), cells)
    return cells
