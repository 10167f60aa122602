"""CSV and its kin: bytes to a grid of text cells."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from tercet.core.errors import DataError, counted
from tercet.tables.limits import LONGEST_CELL, check_size
from tercet.tables.notes import tally
from tercet.tables.numbers import number_in

# In order of preference: a file of 1,5;2,5 splits evenly at its commas too.
_SEPARATORS = "\t;|,"
_NO_SEPARATOR = "\x1f"
_DOUBTFUL_RECORD_LINES = 20
_HEAD_BYTES, _HEAD_RECORDS = 1 << 16, 60
# Excel's hint, blank lines, and a run of comments. One line such as "# rooms,rent" is a header.
_PREAMBLE = re.compile(
    rb'(?:"?sep=."?\r?\n)?(?: *\r?\n)*+(?:(?:#(?:[# ].*)?\r?\n){2,}+(?: *\r?\n)*+)?'
)


@dataclass(frozen=True)
class Grid:
    """Every row of a file or sheet as text, with its title, header and totals still in place."""

    cells: pl.DataFrame
    separator: str | None = None
    usual_width: int | None = None
    odd_widths: dict[int, int] = field(default_factory=dict)  # the fields in each other row
    has_blank_lines: bool = False
    lines_above: int = 0


class _Record(NamedTuple):
    line: int
    fields: list[str]


def as_utf8(
    data: bytes, encoding: str | None, trained: str | None, notes: list[str]
) -> tuple[bytes, str | None]:
    """Return the text in UTF-8, and the encoding that it had if that was not a Unicode one."""
    name = encoding_of(data, encoding, trained, notes)
    if name in ("ascii", "utf-8"):
        return data.removeprefix(codecs.BOM_UTF8), None
    is_unicode = codecs.lookup(name).name.startswith("utf")
    return decoded(data, name).removeprefix("\ufeff").encode(), None if is_unicode else name


def encoding_of(data: bytes, given: str | None, trained: str | None, notes: list[str]) -> str:
    """Return "ascii", "utf-8" or the name of an encoding that needs converting.

    A few rows are too little to guess from, so text that is not Unicode is taken to be in the
    training file's encoding, `trained`.
    """
    name = given
    if name is None:
        import chardet

        name = chardet.detect(
            data,
            max_bytes=_HEAD_BYTES if data.isascii() else len(data),  # more ASCII tells no more
            encoding_era=chardet.EncodingEra.MODERN_WEB,
        )["encoding"]
        if name is None:
            raise DataError(
                "It is not CSV, TSV, Excel, Parquet or JSON Lines. If it is text, give --encoding."
            )
    codec = codecs.lookup(name).name
    if codec in ("ascii", "utf-8", "utf-8-sig"):
        return codec.removesuffix("-sig")
    if given is None:
        name = trained if trained and not codec.startswith("utf") else name
        notes.append(f"Read the text as {name}, a guess that --encoding overrides.")
    return name


def decoded(
    data: bytes,
    encoding: str = "utf-8",
    lines_above: int = 0,
    decoder: codecs.IncrementalDecoder | None = None,
    is_last: bool = True,
) -> str:
    try:
        return decoder.decode(data, is_last) if decoder else data.decode(encoding)
    except UnicodeDecodeError as error:
        line = lines_above + data.count(b"\n", 0, error.start) + 1
        raise DataError(f"Line {line:,} is not {encoding} text. Give its --encoding.") from None
    except (LookupError, UnicodeError):
        raise DataError(f"It is not {encoding} text. Give its --encoding.") from None


def has_bare_returns(data: bytes) -> bool:
    return bool(re.search(rb"\r[^\n]", data[:_HEAD_BYTES]))


def with_newlines(data: bytes) -> bytes:
    return re.sub(rb"\r(?<!\r\r)\r*+\n", b"\n", data).replace(b"\r", b"\n")


def without_colours(data: bytes) -> bytes:
    """Drop the colour codes of text that was captured from a terminal."""
    return re.sub(rb"\x1b\[[0-9;]*[mK]", b"", data) if b"\x1b" in data else data


def split_text(data: bytes, separator: str | None, notes: list[str]) -> Grid:
    """Split UTF-8 text into cells: by Polars if it is regular, and record by record if not."""
    data = without_colours(data)
    if has_bare_returns(data):
        data = with_newlines(data)
    if hint := re.match(rb'"?sep=([ -~\t])"?\r?\n', data):
        separator = separator or hint[1].decode()
    preamble = _PREAMBLE.match(data)
    assert preamble is not None
    if n_remarks := len(re.findall(rb"(?m)^#", preamble[0])):
        notes.append(f"Left out {counted(n_remarks, 'comment line')} above the table.")
    data, lines_above = data[preamble.end() :], preamble[0].count(b"\n")
    grid = _split(data, separator or _separator_of(_head(data)), notes, lines_above)
    return replace(grid, lines_above=lines_above)


def split_more(data: bytes, earlier: Grid, notes: list[str], lines_above: int) -> Grid:
    """Split a later block of a text as an earlier one was split."""
    # Below a full row, the block's first rows are read like any others, even if they are blank.
    full_row = (earlier.separator or "").join("\x01" * (earlier.usual_width or 1)).encode() + b"\n"
    data = full_row + without_colours(data)
    grid = _split(data, earlier.separator, notes, lines_above - 1, earlier.usual_width)
    odd_widths = {row - 1: width for row, width in grid.odd_widths.items()}
    return replace(grid, cells=grid.cells[1:], odd_widths=odd_widths)


def _split(
    data: bytes, separator: str | None, notes: list[str], lines_above: int, width: int | None = None
) -> Grid:
    head = _head(data)
    records = list(islice(_records(head, separator), _HEAD_RECORDS))
    if not any(record.fields for record in records) and not data.strip():
        raise DataError("It is empty.")
    width = width or _usual_width(records)
    n_lines = len(data) * (head.count("\n") + 1) // (len(head.encode()) + 1)
    check_size(len(data), n_lines, width)
    is_regular = separator != " " and f'{separator} "' not in head
    if is_regular and (grid := _split_regular(data, separator, width, records)):
        return grid
    widest = max((len(record.fields) for record in records), default=1)
    faults: list[int] = []
    text = decoded(data, lines_above=lines_above)
    rows = [record.fields for record in _records(text, separator, faults)]
    if faults:
        rows = [record.fields for record in _records(text, separator, width_of_lines=width)]
        form = "Kept unmatched quote marks as text in {count}, first in line {line:,}."
        notes.append(tally(len(faults), "line", form, line=lines_above + faults[0] + 1))
    while rows and not rows[-1]:
        rows.pop()
    has_blank_lines = width > 1 and not all(rows)
    return Grid(_padded(rows, widest), separator, width, _odd_widths(rows, width), has_blank_lines)


def _head(data: bytes) -> str:
    """Return the first whole lines: some 64 kB, or a few lines if they are longer than that."""
    end = 0
    for _ in range(5):
        end = data.find(b"\n", end) + 1 or len(data)
    end = data.find(b"\n", max(end - 1, _HEAD_BYTES)) + 1 or len(data)
    return data[:end].decode(errors="replace")


def _separator_of(head: str) -> str | None:
    """Choose the separator that gives most rows one width. Return None for a single column."""
    scores = {}
    for separator in filter(head.__contains__, _SEPARATORS):
        records = [r for r in islice(_records(head, separator), _HEAD_RECORDS) if r.fields]
        widths, usual = [len(record.fields) for record in records], _usual_width(records)
        if usual > 1:
            below = widths[widths.index(usual) :]
            if 2 * sum(width > 1 for width in below) > len(below) and not _is_one_column(records):
                scores[separator] = widths.count(usual)
    if scores:
        return max(scores, key=scores.__getitem__)
    rows = [line.split() for line in head.splitlines()[:_HEAD_RECORDS] if line.strip()]
    even = len(rows) > 1 and len({len(row) for row in rows}) == 1
    return " " if even and sum(bool(number_in(cell)) for cell in rows[-1]) > 1 else None


def _is_one_column(records: list[_Record]) -> bool:
    """Tell whether the rows are numbers with decimal commas under a one-word header."""
    first, *rest = (record.fields for record in records)
    return (
        len(first) == 1 == len(first[0].split())
        and [record.line for record in records[:2]] == [0, 1]
        and all(len(fields) <= 2 and "".join(fields).lstrip("-").isdigit() for fields in rest)
    )


def _usual_width(records: list[_Record]) -> int:
    counts = Counter(len(record.fields) for record in records if record.fields)
    return max(counts, key=lambda width: (counts[width] * (width - 1), width), default=1)


def _records(
    text: str, separator: str | None, faults: list[int] | None = None, width_of_lines: int = 0
) -> Iterator[_Record]:
    """Yield the records, and list in `faults` the lines whose quote marks do not pair up.

    Stray quotes can pair up by chance across lines. So once a file is known to have some, a record
    whose lines each hold `width_of_lines` fields is taken as that many rows.
    """
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    lines, at = io.StringIO(text, newline="").readlines(), 0
    delimiter = separator or _NO_SEPARATOR
    if separator == " ":
        lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
    doubtful_until = 0
    while at < len(lines):
        # In lines that an open quote has already run through, look only a little way ahead.
        is_doubtful = at < doubtful_until
        start, stop = (
            at,
            min(at + _DOUBTFUL_RECORD_LINES, len(lines)) if is_doubtful else len(lines),
        )
        rest = map(lines.__getitem__, range(start, stop))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for fields in islice(reader, 1 if is_doubtful else None):
                end = start + reader.line_num
                if end > at + 1 and all(
                    len(_loose_fields(line, delimiter)) == width_of_lines for line in lines[at:end]
                ):
                    break
                yield _Record(at, fields if len(fields) != 1 or fields[0].strip() else [])
                at = end
            else:
                continue
        except csv.Error:
            pass
        doubtful_until = max(doubtful_until, start + reader.line_num)
        fields = _loose_fields(lines[at], delimiter)
        if faults is not None and any('"' in cell for cell in fields):
            faults.append(at)
        yield _Record(at, fields)
        at += 1


def _loose_fields(line: str, separator: str) -> list[str]:
    """Split a line in which a quote mark counts only if its partner ends the field."""
    mark = re.escape(separator)
    found = re.findall(
        rf' *"((?:[^"]|"")*+)" *{mark}|([^{mark}]*){mark}', line.rstrip("\r\n") + separator
    )
    return [quoted.replace('""', '"') or bare for quoted, bare in found]


def _split_regular(
    data: bytes, separator: str | None, width: int, head: list[_Record]
) -> Grid | None:
    """Have Polars split the text from its first row of the usual width. None if it cannot."""
    start = next((at for at, record in enumerate(head) if len(record.fields) == width), 0)
    try:
        body = pl.read_csv(
            data,
            has_header=False,
            separator=separator or _NO_SEPARATOR,
            skip_lines=head[start].line,
            infer_schema=False,
        )
    except pl.exceptions.PolarsError:
        return None
    if body.width != width:
        return None
    ending = data[-1000:]
    body = body[: body.height - ending[len(ending.rstrip(b" \r\n")) : -1].count(b"\n")]
    above = [record.fields for record in head[:start]]
    absent = 0
    # Polars fills a short row in silence, so count the separators.
    if separator and body[:, -1].has_nulls():
        found = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(separator))
        found -= sum(separator.join(fields).count(separator) for fields in above)
        if b'"' in data:
            inside = pl.all().str.count_matches(separator, literal=True).sum()
            found -= sum(body.select(inside).row(0))
        absent = body.height * (width - 1) - int(found)
        unfilled = body.filter(body[:, -1].is_null())
        n_blank = unfilled.select(pl.all_horizontal(pl.all().is_null()).sum()).item()
        if absent not in (0, n_blank * (width - 1)):
            return None
    body.columns = [str(at) for at in range(width)]
    cells = (
        pl.concat([_padded(above, max(map(len, above))), body], how="diagonal") if above else body
    )
    return Grid(cells, separator, width, _odd_widths(above, width), absent > 0)


def _padded(rows: list[list[str]], widest: int) -> pl.DataFrame:
    """Make a frame of the rows. Fields past `widest`, which no header names, share one cell."""
    rows = [row if len(row) <= widest else [*row[:widest], "".join(row[widest:])] for row in rows]
    width = max(map(len, rows), default=0)
    check_size(0, len(rows), width)
    columns = {
        str(at): [row[at] or None if at < len(row) else None for row in rows] for at in range(width)
    }
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def _odd_widths(rows: list[list[str]], width: int) -> dict[int, int]:
    return {at: len(row) for at, row in enumerate(rows) if len(row) not in (0, width)}
