"""A table read in batches is the table read whole."""

import bz2
import gzip
import io
import os
import sys
import threading
import zipfile

import numpy as np
import polars as pl
import pytest

from tercet import DataError
from tercet.tables import blocks
from tercet.tables.frames import schema_of
from tercet.tables.reading import Reader, load_matching, load_table
from tercet.tables.writing import table_writer

HEADER = "size,town,day,cost"
N_ROWS = 600


def lines(separator=","):
    generator = np.random.default_rng(0)
    return [
        separator.join(
            [f"{size}", town, f"{13 + at % 15}/0{1 + at % 9}/2024", f"{10 + size / 8 + at}"]
        )
        for at, (size, town) in enumerate(
            zip(
                generator.integers(5, 50, N_ROWS),
                generator.choice(["Lyon", "Graz", "Bath"], N_ROWS),
                strict=True,
            )
        )
    ]


def text(changes=None, before="", after="", separator=",", newline="\n"):
    rows = dict(enumerate(lines(separator))) | (changes or {})
    whole = before + "\n".join([HEADER.replace(",", separator), *rows.values()]) + "\n" + after
    return whole.replace("\n", newline)


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", data)
    return packed.getvalue()


SIZES, COSTS = (sum(float(line.split(",")[at]) for line in lines()) for at in (0, 3))
EVERY_TENTH = range(3, N_ROWS, 10)
FILES = {
    "plain": text(),
    "no last newline": text().rstrip(),
    "windows": text(newline="\r\n"),
    "old mac": text(newline="\r"),
    "semicolons": text(separator=";").replace(".", ","),
    "no header": text().partition("\n")[2],
    "title and footnote": text(before="Rents\n\n", after="\nSource: the town halls\n"),
    "totals": text(after=f"{SIZES},Total,,{COSTS}\n"),
    "bare totals": text(after=f"{SIZES},,,{COSTS}\n"),
    "remarks that do not end it": text(dict.fromkeys(EVERY_TENTH, "# later,,,")),
    "blank lines": text(dict.fromkeys(EVERY_TENTH, "")),
    "empty rows": text(dict.fromkeys(EVERY_TENTH, ",,,"), after=",,,\n" * 700),
    "repeated header": text(dict.fromkeys(EVERY_TENTH, HEADER)),
    "short rows": text(dict.fromkeys(EVERY_TENTH, "7,Lyon")),
    "gaps and strays": text(dict.fromkeys(EVERY_TENTH, "NA,LYON,soon,?")),
    "cells of many lines": text(dict.fromkeys(range(3, N_ROWS, 2), '7,"a\n""b"",\n\nc",,1')),
    "stray quotes": text(
        dict.fromkeys(EVERY_TENTH, '7,5" disk,,1')
        | dict.fromkeys(range(5, N_ROWS, 7), '7,"a\nb",,1')
    ),
    "late accents": text({500: "7,Zürich,,1"}),
    "utf-16": text({500: "7,Zürich,,1"}).encode("utf-16"),
    "gzip": gzip.compress(text().encode()),
    "bzip2": bz2.compress(text().encode()),
    "zip": zipped(text()),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Return a function that reads a file whole and in batches, as a model would."""
    (path := tmp_path / "table").write_text(text())
    trained = load_table(path)
    schema = schema_of(trained.frame)

    def in_batches(source):
        reader = Reader(source)
        for batch in reader.batches(schema.names, trained.spelling, needs_every_key=False):
            yield reader.matched(batch, schema, trained.spelling)
        yield reader.notes

    def read(data, block_bytes=500):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        *tables, notes = in_batches(path)
        return tables, notes

    read.whole, read.in_batches = lambda: load_matching(path, schema, trained.spelling), in_batches
    return read


def joined(frames):
    return pl.concat(frames, how="vertical_relaxed")


@pytest.mark.parametrize("block_bytes", [517, 4000])
@pytest.mark.parametrize("name", FILES)
def test_batches_hold_the_rows_and_notes_of_the_whole(read, name, block_bytes):
    tables, notes = read(FILES[name], block_bytes)
    whole = read.whole()
    assert len(tables) > 2
    assert joined(table.original for table in tables).equals(whole.original)
    assert joined(table.frame for table in tables).equals(whole.frame)
    assert sorted(notes) == sorted(whole.notes)


def test_json_lines_and_parquet(read):
    frame = pl.concat([pl.read_csv(text().encode())] * 20)
    frame.write_parquet(parquet := io.BytesIO(), row_group_size=3000)
    for data in parquet.getvalue(), frame[:300].write_ndjson():
        tables = read(data)[0]
        assert len(tables) > 2
        assert joined(table.frame for table in tables).equals(read.whole().frame)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (text({450: "1,2,3,4,5"}), "table. Row 452 of the file has 5 fields"),
        (text(dict.fromkeys(range(100, 600), "x,Lyon,,1")), "'size' should hold numbers"),
        (text({5: "7,Zürich,,1"}).encode() + b"7,Z\xfcrich,,1\n", "Line 602 is not utf-8"),
        (text({5: "7,Lyon,01/02/2024,1"}, after="7,Lyon,02/13/2024,1\n" * 99), "--month-first"),
        (text({5: "7 kg,Lyon,,1", 500: "7 lb,Lyon,,1"}), "'size' is in lb and not kg"),
        (gzip.compress(text().encode())[:-200], "damaged or incomplete"),
    ],
    ids=range(6),
)
def test_a_late_fault_is_named(read, data, message):
    with pytest.raises(DataError, match=message):
        read(data)


def test_a_slow_pipe_gives_each_row_as_it_comes(read, monkeypatch):
    monkeypatch.setattr(blocks, "FIRST_WAIT_SECONDS", 0.01)
    source, sink = os.pipe()
    with os.fdopen(source) as stdin, os.fdopen(sink, "w", buffering=1) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        watchdog = threading.Timer(60, pipe.close)
        watchdog.start()
        tables = read.in_batches("-")
        pipe.write(f"{HEADER}\n")
        for line, size in (("7,Lyon,,1", 7), ("8,Graz,,2", 8), ("oops,Graz,,2", None)):
            pipe.write(f"{line}\n")
            assert next(tables).frame["size"].to_list() == [size]
        watchdog.cancel()
        pipe.close()
        assert "first in row 3" in next(tables)[0]


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet", "xlsx"])
def test_batches_are_written_whole_or_not_at_all(suffix, tmp_path):
    frame, path = pl.read_csv(text().encode()).drop("day"), tmp_path / f"out.{suffix}"
    with table_writer(path) as write:
        for part in frame.iter_slices(250):
            write(part)

    def fail():
        with table_writer(path) as write:
            write(frame[:5]), write(frame[:5])
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert load_table(path).frame.equals(frame)
    assert list(tmp_path.iterdir()) == [path]
