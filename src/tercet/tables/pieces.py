"""A file in pieces that can be read apart, each small enough for one worker's memory."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from tercet.core.errors import DataError
from tercet.tables.blocks import blocks_of, count_lines
from tercet.tables.folders import TableFile
from tercet.tables.limits import check_size
from tercet.tables.parts import end_of_records
from tercet.tables.sources import is_binary
from tercet.tables.streams import chunks_of, damage_reported, opened

PIECE_CELLS, PIECE_BYTES = 2**22, 2**24
_READ_BYTES, _MOST_READS = 2**26, 16
_HEAD_LINES = 200
# Each piece of a packed file unpacks all that is before it.
_MOST_PACKED_PIECES = 128


@dataclass(frozen=True)
class Piece:
    """Rows of Parquet or bytes of text, from `start` to `stop`. With no `stop`, the whole file.

    Text is read below the file's first `head` bytes, which show its header and its form.
    """

    file: TableFile
    start: int = 0
    stop: int | None = None
    is_parquet: bool = False
    is_packed: bool = False
    head: int = 0
    lines_above: int = 0

    def rows(self) -> pl.DataFrame:
        """Read a large file a few columns at a time, as a row group takes memory as a whole."""
        assert self.stop is not None
        with damage_reported("Parquet"):
            scan = _scan(self.file).slice(self.start, self.stop - self.start)
            n_reads = min(Path(self.file.path).stat().st_size // _READ_BYTES + 1, _MOST_READS)
            width = len(scan.collect_schema())
            step = -(-width // n_reads) or 1
            ranges = (range(at, min(at + step, width)) for at in range(0, width, step))
            return pl.DataFrame([c for own in ranges for c in scan.select(pl.nth(own)).collect()])

    def text(self, start: int, stop: int) -> bytes:
        """Return some of the file's unpacked bytes."""
        with opened(self.file.path) as (stream, _):
            if not self.is_packed:
                stream.seek(start)
                return stream.read(stop - start)
            at, found = 0, []
            for chunk in chunks_of(stream, False):
                found.append(chunk[max(start - at, 0) : stop - at])
                if (at := at + len(chunk)) >= stop:
                    break
            return b"".join(found)


def pieces_of(file: TableFile, separator: str | None, n_cells: int, n_bytes: int) -> list[Piece]:
    """Cut Parquet at about `n_cells`, and text at about `n_bytes`. Other files stay whole."""
    try:
        with opened(file.path) as (stream, is_pipe):
            if is_pipe:
                raise DataError("It is a pipe, which the workers cannot read.")
            if (magic := stream.peek(4)[:4]) == b"PAR1":
                return _parquet_pieces(file, n_cells)
            chunks = chunks_of(stream, False)
            first = next(chunks, b"")
            is_packed = not first.startswith(magic)
            is_small = not is_packed and Path(file.path).stat().st_size <= n_bytes
            if is_small or not _has_lines(first):
                return [Piece(file)]
            head = re.compile(rb"(?:.*\n){0,%d}" % _HEAD_LINES).match(first)
            assert head is not None
            whole = Piece(
                file, is_packed=is_packed, head=end_of_records(first, head.end(), separator)
            )
            return _text_pieces(whole, itertools.chain([first], chunks), separator, n_bytes)
    except DataError as error:
        raise DataError(f"Cannot read {file.name}. {error}") from None


def _scan(file: TableFile) -> pl.LazyFrame:
    return pl.scan_parquet(file.path, glob=False, hive_partitioning=False)


def _parquet_pieces(file: TableFile, n_cells: int) -> list[Piece]:
    with damage_reported("Parquet"):
        scan = _scan(file)
        width, height = len(scan.collect_schema()), scan.select(pl.len()).collect().item()
    check_size(0, 0, width)
    count = max(1, min(height, -(-height * width // n_cells)))
    ends = [height * at // count for at in range(count + 1)]
    return [Piece(file, ends[at], ends[at + 1], True, lines_above=ends[at]) for at in range(count)]


def _has_lines(start: bytes) -> bool:
    """Tell whether a newline's byte ends a record, as it does not in UTF-16 or a JSON list."""
    is_other = is_binary(start) or re.match(rb"\W*\[\s*\{|\W*\{\s*\n", start)
    return b"\n" in start and b"\0" not in start[:1000] and not is_other


def _text_pieces(
    whole: Piece, chunks: Iterator[bytes], separator: str | None, n_bytes: int
) -> list[Piece]:
    pieces, at, n_lines, rest = [whole], 0, 0, b""
    for data, is_last in blocks_of(chunks, False, 1):
        data = rest + data
        end = len(data) if is_last else end_of_records(data, len(data), separator)
        at, n_lines, rest = at + end, n_lines + count_lines(data[:end]), data[end:]
        pieces[-1] = replace(pieces[-1], stop=at)
        if at - pieces[-1].start >= max(n_bytes, whole.head) and not is_last:
            pieces.append(replace(whole, start=at, lines_above=n_lines))
        if whole.is_packed and len(pieces) > _MOST_PACKED_PIECES:
            raise DataError(
                f"It unpacks to over {_MOST_PACKED_PIECES * n_bytes / 1e9:.2g} GB, and a packed "
                "file cannot be read from its middle. Unpack it, or split it."
            )
    return [piece for piece in pieces if piece.stop != piece.start]
