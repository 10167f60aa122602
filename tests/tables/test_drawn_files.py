"""Files drawn at random: a sound one reads back, and a damaged one reads or is refused.

FUZZ_SEEDS=5000 makes a long run of it.
"""

import bz2
import contextlib
import csv
import datetime
import gzip
import io
import json
import lzma
import os
import random
import re
import zipfile
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tercet import DataError, TercetError, read_conll
from tercet.tables import blocks
from tercet.tables.bif import read_bif, write_bif
from tercet.tables.frames import schema_of, values_of
from tercet.tables.options import ReadOptions
from tercet.tables.prolog import constant_for, ground_text, read_terms
from tercet.tables.reading import Reader, load_table
from tercet.tables.writing import write_table

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "40")))

NAMES = ["size", "town", "Größe", "cost (€)", "a,b", "x;y", 'the "best"', "n/m", "id2", "due on"]
WORDS = ["Lyon", "Graz", "Zürich", "São Paulo", "l'île", "a, b", "c; d", 'a 5" disk', "e|f", "g\th"]
WORDS += ["two\nlines", "New York", "#tag", "x\\y"]
CALENDARS = {"%Y-%m-%d": None, "%d.%m.%Y": None, "%d %b %Y": None}
CALENDARS |= {"%d/%m/%Y": True, "%m/%d/%Y": False}
ENCODINGS = ["utf-8", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", data)
    return packed.getvalue()


class Dialect(NamedTuple):
    separator: str
    decimal: str
    thousands: str
    calendar: str
    gap: str

    @classmethod
    def drawn(cls, draw):
        decimal = draw.choice("..,")
        thousands = draw.choice(["", "", " ", "'", {".": ",", ",": "."}[decimal]])
        gap = draw.choice(["", "", "NA", "?", "null", "#N/A"])
        return cls(draw.choice(",;\t|"), decimal, thousands, draw.choice([*CALENDARS]), gap)

    def number(self, value, form):
        marks = str.maketrans({",": self.thousands, ".": self.decimal})
        return format(value, form).translate(marks)


def drawn_column(draw, kind, n_rows, dialect):
    """Return the values, and the cells that spell them."""
    size, start = 10 ** draw.randrange(1, 9), datetime.datetime(1990, 1, 1)
    decimals = draw.randrange(1, 6)

    def cell():
        number = draw.uniform(-size / 4, size)
        moment = start + datetime.timedelta(seconds=draw.randrange(10**9))
        match kind:
            case "whole":
                return round(number), dialect.number(round(number), ",d")
            case "fraction":
                return round(number, decimals), dialect.number(number, f",.{decimals}f")
            case "code":
                return (code := f"0{draw.randrange(10**4):04}"), code
            case "truth":
                return number > size / 3, str(number > size / 3).upper()
            case "day":
                return moment.date(), moment.strftime(dialect.calendar)
            case "moment":
                return moment, moment.strftime(f"{dialect.calendar} %H:%M:%S")
        return (word := draw.choice(WORDS)), word

    gap, share = (None, "" if kind in ("word", "code") else dialect.gap), draw.choice([0, 0.2])
    pairs = [gap if row and draw.random() < share else cell() for row in range(n_rows)]
    return tuple(zip(*pairs, strict=True))


def drawn_table(draw):
    """Return a table's columns, its text, and the options that say how it is written."""
    dialect, n_rows = Dialect.drawn(draw), draw.choice([1, 2, 3, 8, 30, 30, 600])
    kinds = ["whole", "fraction", "code", "truth", "day", "moment", "word"]
    names = draw.sample(NAMES, draw.randrange(2, 7))
    values, cells = zip(
        *(drawn_column(draw, draw.choice(kinds), n_rows, dialect) for _ in names), strict=True
    )
    filled = [at for at, row in enumerate(zip(*cells, strict=True)) if any(row)]
    csv.writer(
        text := io.StringIO(),
        delimiter=dialect.separator,
        quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=draw.choice(["\n", "\r\n"]),
    ).writerows([names, *([column[at] for column in cells] for at in filled)])
    columns = {name: [own[at] for at in filled] for name, own in zip(names, values, strict=True)}
    options = {"decimal": dialect.decimal, "day_first": CALENDARS[dialect.calendar]}
    return columns, text.getvalue(), options


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_in_any_dialect_reads_back_or_names_the_option_that_it_needs(seed, tmp_path):
    draw, path = random.Random(seed), tmp_path / "table"
    columns, text, options = drawn_table(draw)
    encoding, pack = draw.choice(ENCODINGS), draw.choice([bytes] * 8 + [gzip.compress, zipped])
    path.write_bytes(pack(text.encode(encoding)))
    given = {"encoding": encoding} if encoding == "cp1252" else {}  # a few accents prove nothing
    if options["decimal"] == "," and ";" not in text.partition("\n")[0].replace("x;y", ""):
        given |= options  # or 1.234 alone would be taken for a fraction
    try:
        table = load_table(path, ReadOptions(**given))
    except DataError as error:
        if not re.search("--decimal|--day-first", str(error)):
            raise
        table = load_table(path, ReadOptions(**given | options))
    assert table.frame.to_dict(as_series=False) == columns


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_that_tercet_wrote_reads_back(seed, tmp_path):
    draw = random.Random(seed)
    frame = pl.DataFrame(drawn_table(draw)[0]).filter(pl.any_horizontal(pl.all().is_not_null()))
    suffix = draw.choice(["csv", "tsv", "csv.gz", "jsonl", "parquet", "xlsx"])
    write_table(frame, path := tmp_path / f"table.{suffix}")
    assert load_table(path).frame.to_dict(as_series=False) == frame.to_dict(as_series=False)


PIECES = [
    *"\"',;|\t\n\r #%-.0eE{}[]()\\/*:_=\0é\ufeff\u2028٣²",
    "\r\n",
    "\n\n",
    '""',
    "sep=",
    "1e999",
]
PIECES += ["NA", "Total", "9" * 30, "0x" + "f" * 4000, "31/12/9999", "0000-00-00", "24:00", "$"]
PIECES += [r"\ud800", "null", "{}", "[]", ":-", "0'", "default", "table", "-DOCSTART-", "\x1b[1m"]


def damaged(draw, data):
    """Cut, repeat, move and overwrite stretches, and put in pieces that mean something."""
    data = bytearray(data)
    for _ in range(draw.choice([1, 1, 2, 4, 12])):
        start = draw.randrange(min(len(data), draw.choice([40, len(data)])) + 1)
        stop, other = start + draw.choice([0, 1, 1, 4, 30]), draw.randrange(len(data) + 1)
        match draw.randrange(8):
            case 0:
                del data[start : draw.choice([stop, stop, None])]
            case 1:
                data[start:stop] *= draw.choice([2, 3, 200])
            case 2:
                data[start:start] = data[other : other + draw.choice([3, 30])]
            case 3:
                data[other : other + 1] = draw.randbytes(1)
            case _:
                data[start:stop] = draw.choice(PIECES).encode() * draw.choice([1, 1, 1, 2, 70])
    return bytes(data)


def damaged_workbook(draw, path):
    """Damage a part inside the archive, whose own checksums would stop most changes."""
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(packed := io.BytesIO(), "w") as copy:
        chosen = draw.choice(book.namelist() + ["xl/worksheets/sheet1.xml"] * 20)
        for name in book.namelist():
            part = book.read(name)
            if name == chosen and (places := list(re.finditer(rb'(?<=[">])[^<>"=]+', part))):
                start, stop = draw.choice(places).span()
                new = draw.choice([damaged(draw, part[start:stop]), b"XFD1048576", b"ZZ99"])
                part = part[:start] + new + part[stop:]
            copy.writestr(name, part)
    return packed.getvalue()


def damaged_table(draw, folder):
    columns, text, _ = drawn_table(draw)
    frame = pl.DataFrame(columns)[:40]
    match draw.randrange(12):
        case 0:
            write_table(frame, path := folder / "sound.xlsx")
            return damaged_workbook(draw, path)
        case 1:
            frame.write_parquet(data := io.BytesIO(), compression="uncompressed")
            return data.getvalue()[: -draw.randrange(1, 400)]  # a changed page can abort Polars
        case 2:
            pack = draw.choice([gzip.compress, bz2.compress, lzma.compress, zipped])
            return damaged(draw, pack(text[:2000].encode()))
        case 3 | 4:
            rows = [{"in": {"list": [at], **row}} for at, row in enumerate(frame.to_dicts())]
            forms = frame.write_ndjson(), frame.write_json(), json.dumps(rows[0], default=str)
            return damaged(draw, draw.choice(forms).encode())
    return damaged(draw, text[: draw.choice([300, 3000, None])].encode(draw.choice(ENCODINGS)))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_table_is_read_or_refused(seed, tmp_path, monkeypatch):
    draw, path = random.Random(seed), tmp_path / "table"
    path.write_bytes(damaged_table(draw, tmp_path))
    monkeypatch.setattr(blocks, "BLOCK_BYTES", max(400, path.stat().st_size // 3))
    with contextlib.suppress(TercetError):
        table, reader = load_table(path), Reader(path)
        assert table.frame.shape == table.original.shape
        schema = schema_of(table.frame)
        assert len(values_of(table.frame, schema)) == table.frame.height
        for batch in reader.batches(schema.names, table.spelling, needs_every_key=False):
            values_of(reader.matched(batch, schema, table.spelling).frame, schema)


NETWORK = """network "lawn" { property author "a; b"; }
variable rain { type discrete [ 2 ] { yes, no }; } // a remark
variable "the hose" { type discrete [ 3 ] { off, <5, "full on" }; }
variable wet { type discrete [ 2 ] { yes, no }; }
probability ( rain ) { table 0.25, 0.75; }
probability ( "the hose" | rain ) { table 0.8 0.2 0.1 0.3 0.1 0.5; } /* another */
probability ( wet | rain, "the hose" ) { (no, off) 0, 1; (yes, <5) 1e-1, .9; default 0.5, 0.5; }
"""
PROGRAM = r""":- dynamic p/1.  % a directive
p(ann, 'Ann''s', "x\ty", '\x41\'). /* a remark */ p(007, 0x1F, 0'a, -3, 1.5e3, [a, [1] | b]).
q(f(g(x)), a-b*c, zoë). r(X, Y) :- p(X, _), \+ q(Y), X \= Y.
"""
CORPORA = [
    "-DOCSTART- -X- O\n\nMüller NNP B-PER\n# SYM O\n\n, , O\n",
    "# text = a\n1-2\tcan't" + "\t_" * 8 + "\n" + "1\tca\t_\tAUX\t_\t_\t0\t_\t_\t_\n\n" * 3,
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_network_is_refused_or_is_a_distribution(seed, tmp_path):
    (path := tmp_path / "net.bif").write_bytes(damaged(random.Random(seed), NETWORK.encode()))
    try:
        network = read_bif(path)
    except DataError:
        return
    write_bif(network, path)
    again = read_bif(path, "utf-8")
    assert (again.names, again.parents) == (network.names, network.parents)
    for at in range(len(network.names)):
        assert_allclose(np.exp(network.graph.table(at)).sum(axis=-1), 1)
        assert_allclose(again.graph.table(at), network.graph.table(at), atol=1e-12)


def facts_in(text):
    return list(filter(None, (ground_text(term) for _, term in read_terms(text, "facts.pl"))))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_value_is_one_prolog_constant(seed):
    draw = random.Random(seed)

    def value(depth):
        text = "".join(draw.choices([*PIECES[:30], "a", "B", "is", "dynamic"], k=draw.randrange(4)))
        number = draw.uniform(-1, 1) * 10.0 ** draw.randrange(-30, 30)
        inner = [value(depth - 1) for _ in range(draw.randrange(3))] if depth else True
        return draw.choice([text, text, number, round(number), inner])

    facts = [f"p({constant_for(value(2))})" for _ in range(20)]
    assert facts_in(".\n".join(facts) + ".") == facts


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_program_is_refused_or_has_one_spelling(seed):
    try:
        facts = facts_in(damaged(random.Random(seed), PROGRAM.encode()).decode(errors="replace"))
    except DataError:
        return
    assert facts_in("".join(f"{fact} .\n" for fact in facts)) == facts


@pytest.mark.parametrize("seed", SEEDS)
def test_a_damaged_corpus_is_refused_or_has_a_tag_for_each_word(seed, tmp_path):
    draw = random.Random(seed)
    (path := tmp_path / "a.conll").write_bytes(damaged(draw, draw.choice(CORPORA).encode()))
    try:
        sentences, tags = read_conll(path)
    except DataError:
        return
    assert sentences
    assert all(words and all(words) for words in sentences)
    assert tags is None or list(map(len, tags)) == list(map(len, sentences))
