"""A file of any size, or a pipe, in parts: grids of text, or frames."""

import codecs
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tercet.core.errors import DataError, listing
from tercet.tables import blocks
from tercet.tables.blocks import Block
from tercet.tables.delimited import (
    Grid,
    decoded,
    encoding_of,
    has_bare_returns,
    split_more,
    split_text,
    with_newlines,
)
from tercet.tables.limits import LONGEST_CELL, check_size
from tercet.tables.options import ReadOptions
from tercet.tables.sources import contents_in, is_binary, is_json, json_records, refuse_other_text
from tercet.tables.streams import all_of, chunks_of, damage_reported, opened

_BYTES_PER_PARQUET_CELL = 4
_BEFORE_A_FIELD = b"\t;|, \n"


class Part(NamedTuple):
    contents: Grid | pl.DataFrame
    encoding: str | None  # unless it is a Unicode one
    is_last: bool


def parts_of(
    path: str,
    options: ReadOptions,
    trained_encoding: str | None,
    notes: list[str],
    least_lines: int,
    needs_every_key: bool,
) -> Iterator[Part]:
    """Read a path, or "-". Workbooks and JSON lists come whole, as does a file of one block.

    With `needs_every_key` so does a file of JSON Lines, any of whose records may add a column.
    """
    with opened(path) as (stream, is_pipe):
        if not is_pipe and options.sheet is None and stream.peek(4).startswith(b"PAR1"):
            yield from _parquet(path)
            return
        every = blocks.blocks_of(chunks_of(stream, is_pipe), is_pipe, least_lines)
        first = next(every)
        every = itertools.chain([first], every)
        is_whole = first.is_last or options.sheet is not None or is_binary(first.data)
        if not is_whole:
            transcoder = _Transcoder(options.encoding, trained_encoding, notes)
            head = _Transcoder(options.encoding, trained_encoding, [])(first, 0)
            refuse_other_text(head)
            has_records = is_json(head)
            is_whole = has_records and not (
                re.match(rb"\s*\{.*\}\s*\n", head) and (is_pipe or not needs_every_key)
            )
        if is_whole:
            data = all_of(block.data for block in every)
            yield Part(*contents_in(data, options, trained_encoding, notes), True)
            return
        del first, head
        texts = _texts(every, transcoder, options.separator, has_records)
        split = _frames(texts, notes) if has_records else _grids(texts, options.separator, notes)
        for contents, is_last in split:
            yield Part(contents, transcoder.legacy_name, is_last)


def _parquet(path: str) -> Iterator[Part]:
    with damage_reported("Parquet"):
        scan = pl.scan_parquet(Path(path).expanduser(), glob=False, hive_partitioning=False)
        width, height = len(scan.collect_schema()), scan.select(pl.len()).collect().item()
        check_size(0, 0, width)
        size = max(blocks.BLOCK_BYTES // (_BYTES_PER_PARQUET_CELL * max(width, 1)), 4096)
        for start in range(0, max(height, 1), size):
            yield Part(scan.slice(start, size).collect(), None, start + size >= height)


class _Transcoder:
    """Turns blocks into UTF-8. The first block that is more than ASCII shows the encoding."""

    def __init__(self, given: str | None, trained: str | None, notes: list[str]) -> None:
        self._given, self._trained, self._notes = given, trained, notes
        self._name: str | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self.legacy_name: str | None = None

    def __call__(self, block: Block, lines_above: int) -> bytes:
        data, is_first = block.data, self._name is None
        if is_first or (self._name == "ascii" and not data.isascii()):
            self._name = name = encoding_of(data, self._given, self._trained, self._notes)
            if name not in ("ascii", "utf-8"):
                self._decoder = codecs.getincrementaldecoder(name)()
                self.legacy_name = None if codecs.lookup(name).name.startswith("utf") else name
        if self._decoder is not None:
            data = decoded(
                data, str(self._name), lines_above, self._decoder, block.is_last
            ).encode()
        return data.removeprefix(codecs.BOM_UTF8) if is_first else data


class _Text(NamedTuple):
    data: bytes
    lines_above: int
    is_last: bool


def _texts(
    every: Iterator[Block], transcoder: _Transcoder, separator: str | None, is_json: bool
) -> Iterator[_Text]:
    """Yield UTF-8 text that ends where a record does, and not in blank lines."""
    rest, n_lines, has_returns = b"", 0, None
    for block in every:
        data = transcoder(block, n_lines + rest.count(b"\n"))
        has_returns = has_bare_returns(data) if has_returns is None else has_returns
        data = rest + (with_newlines(data) if has_returns else data)
        end = len(data)
        if not block.is_last:
            end = data.rfind(b"\n") + 1
            end = end if is_json else end_of_records(data, end, separator)
            filled = end
            while filled and data[filled - 1] in b" \r\n":
                filled -= 1
            end = filled and data.index(b"\n", filled) + 1
        data, rest = data[:end], data[end:]
        if data or block.is_last:
            yield _Text(data, n_lines, block.is_last)
            n_lines += blocks.count_lines(data)


def end_of_records(data: bytes, end: int, separator: str | None) -> int:
    """Move the end of a line back to where its record begins, if it is inside a quoted cell."""
    if b'"' not in data:
        return end
    before = _BEFORE_A_FIELD + (separator or "").encode()
    characters = np.frombuffer(data, np.uint8, end)
    quotes = np.flatnonzero(characters == ord('"'))
    openings = quotes[::2]
    if len(quotes) % 2 == 0 and np.isin(characters[openings - 1], [*before, ord('"')]).all():
        return end
    # Some marks, as in 5" disk, open nothing: only one at the start of a field does.
    records = rb'(?:(?:[^"\n]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+\n)*+' % re.escape(before)
    whole = re.compile(records).match(data, 0, end).end()  # type: ignore[union-attr]
    return end if end - whole > LONGEST_CELL else whole


def _grids(
    texts: Iterator[_Text], separator: str | None, notes: list[str]
) -> Iterator[tuple[Grid, bool]]:
    text = next(texts)
    grid = split_text(text.data, separator, notes)
    yield grid, text.is_last
    for text in texts:
        rows_above = grid.lines_above + grid.cells.height
        grid = replace(split_more(text.data, grid, notes, text.lines_above), lines_above=rows_above)
        yield grid, text.is_last


def _frames(texts: Iterator[_Text], notes: list[str]) -> Iterator[tuple[pl.DataFrame, bool]]:
    """Read JSON Lines. The first block's keys are the columns."""
    names: list[str] = []
    for text in texts:
        if not text.data.strip():
            continue
        frame = json_records(text.data, text.lines_above)
        names = names or frame.columns
        if not names:
            raise DataError("It is empty.")
        for name in sorted(set(frame.columns) - set(names)):
            notes.append(f"Left out the key {listing([name])}, which the first records lack.")
        absent = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        columns = {name: frame.get_column(name, default=absent) for name in names}
        yield pl.DataFrame(columns), text.is_last
