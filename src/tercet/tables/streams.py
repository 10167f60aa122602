"""The bytes of a file or a pipe, unpacked."""

import contextlib
import importlib
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import polars as pl

from tercet.core.errors import DataError, listing, suggestion
from tercet.tables import blocks
from tercet.tables.limits import check_size

_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d1AY&SY", "lzma": rb"\xfd7zXZ\x00"}
ZIP = b"PK\x03\x04"
ZIP_ERRORS = zipfile.BadZipFile, zlib.error, RuntimeError, ValueError
_MAGIC_BYTES = 10


def all_bytes(path: str) -> bytes:
    """Read and unpack a file, or standard input for "-"."""
    with opened(path) as (stream, is_pipe):
        if is_pipe or _is_packed(stream.peek(_MAGIC_BYTES)):
            return all_of(chunks_of(stream, is_pipe))
        check_size(os.fstat(stream.fileno()).st_size)
        return stream.read()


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
        if head.startswith(ZIP) and not is_pipe:
            stack.enter_context(damage_reported("Excel or zip", *ZIP_ERRORS))
            archive = zipfile.ZipFile(stream)
            if name := only_member(archive):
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


def only_member(archive: zipfile.ZipFile) -> str | None:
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
    except DataError:
        raise
    except errors as error:
        reason = str(error).partition("\n")[0][:200].rstrip(".")
        raise DataError(f"It is a damaged or incomplete {kind} file ({reason}).") from None
