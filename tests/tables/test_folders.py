"""A folder read whole, and in shards, against one file with the same rows."""

import gzip

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tercet.core.errors import DataError
from tercet.tables import blocks, pieces
from tercet.tables.folders import files_in
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.workflow.sharded import form
from tercet.workflow.sharded.source import open_source


def whole(folder, **options):
    return load_table(folder, ReadOptions(**options)).frame


def in_shards(folder, **options):
    source = open_source(folder, own := ReadOptions(**options), None)
    found, sizes, _ = form.form_of(source, own)
    tables = source.shards.select(np.flatnonzero(sizes)).map(found.read)
    return pl.concat([table.frame for table in tables], how="vertical_relaxed")


either_way = pytest.mark.parametrize("read", [whole, in_shards])


def folder_of(tmp_path, files):
    for name, text in files.items():
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
    return tmp_path / "data"


def lines(cells):
    return "n,x\n" + "".join(f"{at},{cell}\n" for at, cell in enumerate(cells))


@either_way
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(100, 140), ["NA", "?", "NA"]),
        (range(100, 140), ["007", "12"]),
        (range(100, 140), [1.5, 2]),
        (range(100, 140), [1, 2, "oops"]),
        (range(100, 140), ["V57", "V58", "V59", 1]),
        (range(100, 140), list("abcdefgh")),
        ([""] * 5, ["a", "b"]),
        (["true", "false"], ["", ""]),
        (["31/01/2024", "01/02/2024"], ["03/04/2024", "05/06/2024"]),
        (["03/04/2024", "05/06/2024"], ["01/31/2024", "01/02/2024"]),
        (["2024-01-31", "2024-02-01"], ["2024-03-01 10:30", "2024-03-02 11:00"]),
        (["5 kg", "6 kg"], ["7 kg", "8 kg"]),
        (["5 kg", "6 kg"], ["7 lb", "8 lb"]),
    ],
)
def test_a_type_is_decided_as_for_one_file(tmp_path, read, first, second):
    folder = folder_of(tmp_path, {"a.csv": lines(first), "b.csv": lines(second)})
    (tmp_path / "one.csv").write_text(lines([*first, *second]))
    assert_frame_equal(read(folder).select("x"), whole(tmp_path / "one.csv").select("x"))


def test_one_code_among_very_many_numbers_is_not_missed(tmp_path, monkeypatch):
    monkeypatch.setattr(form, "_JUDGED_CELLS", 20)
    files = {"a.csv": lines(range(1000, 2000)), "b.csv": lines([*range(1, 10), "007"])}
    assert in_shards(folder_of(tmp_path, files))["x"][-2:].to_list() == ["9", "007"]


@either_way
def test_files_as_programs_leave_them(tmp_path, read):
    files = {
        "year=2023/part-10.csv": "b,A\nz,3\n",
        "year=2023/part-9.csv": "a,b\n1,x\n2,y\n",
        "year=2024/part-0.csv.gz": gzip.compress("a\tb\n4\té\n".encode()),
        "year=2024/empty.csv": "",
        "year=2024/blank.csv": "\n\n",
        "year=2024/header.csv": "a,b\n",
        "year=__HIVE_DEFAULT_PARTITION__/nameless.csv": "5,x\n6,y\n",
        "_SUCCESS": "",
        "year=2023/.part-9.csv.crc": b"\0\1",
        "_temporary/0/part.csv": "a,b\n9,9\n",
        "README.md": "# About",
        "tercet-out/model.tercet": "",
        "tercet-out/test_predictions.csv": "row\n1\n",
    }
    assert read(folder_of(tmp_path, files)).to_dict(as_series=False) == {
        "a": [1, 2, 3, 4, 5, 6],
        "b": ["x", "y", "z", "é", "x", "y"],
        "year": [2023, 2023, 2023, 2024, None, None],
    }


@either_way
def test_parquet_files_of_different_types_beside_text(tmp_path, read):
    folder = folder_of(tmp_path, {"c.csv": "x,y\n4,w\n"})
    pl.DataFrame({"x": pl.Series([1, 2], dtype=pl.Int8), "y": [None, None]}).write_parquet(
        folder / "a.parquet"
    )
    pl.DataFrame({"y": pl.Series(["v"], dtype=pl.Categorical), "x": [2.5]}).write_parquet(
        folder / "b.parquet"
    )
    assert read(folder).rows() == [(1, None), (2, None), (2.5, "v"), (4, "w")]


@either_way
@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.csv": "x,y\n1,2\n", "b.csv": "x,z\n1,2\n"},
            r"b\.csv lacks 1 column that .*a\.csv has: 'y'",
        ),
        ({"a.csv": "x,y\n1,2\n", "b.csv": "x,y,z\n1,2,3\n"}, r"a\.csv lacks 1 column .*'z'"),
        ({"a.csv": "x,y\n1,2\n", "b.parquet": b"PAR1 cut short"}, r"b\.parquet. It is a damaged"),
        ({"a.csv": lines(["01/02/2024"]), "b.csv": lines(["03/04/2024"])}, "--day-first"),
        ({"a.csv": "x,y\n"}, "no rows"),
        ({"_SUCCESS": ""}, "no table in the folder"),
        ({"a.parquet": "", "_delta_log/0.json": "{}"}, "Delta Lake"),
    ],
)
def test_faults_are_named(tmp_path, read, files, message):
    with pytest.raises(DataError, match=message):
        read(folder_of(tmp_path, files))


@either_way
def test_a_decimal_comma_in_one_file_settles_the_others(tmp_path, read):
    files = {"a.csv": "x;y\n1.234;a\n2.345;b\n", "b.csv": "x;y\n1.234,5;c\n7,25;d\n"}
    assert read(folder_of(tmp_path, files))["x"].to_list() == [1234, 2345, 1234.5, 7.25]


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz", "big.parquet", "big.jsonl"])
def test_a_large_file_is_cut_between_its_records(tmp_path, monkeypatch, name):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 15_000)
    monkeypatch.setattr(pieces, "PIECE_CELLS", 1000)
    monkeypatch.setattr(pieces, "_READ_BYTES", 1000)
    frame = pl.DataFrame({"n": range(4000), "said": ['a,\n"b"\nc', "é", "d\ne", "f"] * 1000})
    folder = folder_of(tmp_path, {name: ""})
    if name.endswith(".parquet"):
        frame.write_parquet(folder / name, row_group_size=300)
    else:
        text = frame.write_ndjson() if name.endswith("l") else f"A title\n\n{frame.write_csv()}"
        (folder / name).write_bytes((gzip.compress if name.endswith("z") else bytes)(text.encode()))
    assert len(open_source(folder, ReadOptions(), None).shards) >= 3
    assert_frame_equal(in_shards(folder), frame)


def test_a_fault_far_down_a_file_has_its_own_row_number(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 8000)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 15_000)
    folder = folder_of(tmp_path, {"big.csv": lines([*range(5000), "1,2", 3, 4])})
    with pytest.raises(DataError, match="Row 5,002 of the file has 3 fields"):
        in_shards(folder)


def test_files_that_are_passed_over_are_counted(tmp_path):
    notes = []
    folder = folder_of(tmp_path, {"a.csv": "x\n1\n", "b.csv": "", "notes.txt": "hello"})
    assert [file.inside.name for file in files_in(folder, notes)] == ["a.csv"]
    assert "'notes.txt'" in notes[0]
    assert "'b.csv'" in notes[1]


def test_files_with_different_decimal_marks_are_read_each_by_its_own_or_refused(tmp_path):
    folder = folder_of(tmp_path, {"a.csv": "x;y\n1.234;a\n2,5;b\n"})
    pl.DataFrame({"x": [1.234], "y": ["c"]}).write_parquet(folder / "b.parquet")
    assert in_shards(folder)["x"].to_list() == [1234, 2.5, 1.234]
    with pytest.raises(DataError, match="decimal commas"):
        whole(folder)
