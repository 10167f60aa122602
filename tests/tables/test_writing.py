import csv
import io
import zipfile
from datetime import date, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tercet import DataError, ParameterError
from tercet.tables.reading import load_table
from tercet.tables.writing import check_destination, write_table

FRAME = pl.DataFrame(
    {
        "name": ['Zoë, "the first"', "two\nlines", None],
        "zip": ["007", "12", "3"],
        "x": [-1.5e-9, None, 0.123456789012345],
        "n": [-(2**60), 0, 7],
        "ok": [True, False, None],
        "day": [date(2024, 1, 31), None, date(1999, 2, 1)],
        "at": [datetime(2024, 1, 31, 13, 5, 9), None, None],
    }
)
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r1", "-A1"]
HARMLESS = ["-5", "-1.5e-3", "+7", "-1.234,5", "-12%", "-", "a=b"]


@pytest.mark.parametrize("suffix", ["csv", "TSV", "csv.gz", "jsonl", "parquet", "xlsx"])
def test_what_is_written_reads_back(tmp_path, suffix):
    write_table(FRAME, path := tmp_path / f"out.{suffix}")
    assert_frame_equal(load_table(path).frame, FRAME, check_exact=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_formulas_are_neutralised_in_text_output(capsys, dtype):
    write_table(pl.DataFrame({"=name": FORMULAS + HARMLESS}, {"=name": dtype}), None)
    cells = [row[0] for row in csv.reader(io.StringIO(capsys.readouterr().out, newline=""))]
    assert cells == [f"'{cell}" for cell in ["=name", *FORMULAS]] + HARMLESS


def test_a_workbook_holds_no_formula_or_link_and_parquet_is_untouched(tmp_path):
    frame = pl.DataFrame({"=name": [*FORMULAS, "{=1+1}", "mailto:someone", "<r><t>x</t></r>"]})
    write_table(frame, tmp_path / "out.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "out.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<f" not in sheet
    assert "hyperlink" not in sheet
    assert "<r>" not in sheet
    write_table(frame, tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(frame)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.xlsx").write_text("old")
    with pytest.raises(DataError, match="32,767 characters"):
        write_table(pl.DataFrame({"a": ["x" * 40_000]}), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("out.pdf", "must end in"),
        ("a.xlsx.gz", "must end in"),
        ("a/b.csv", "no folder"),
        ("", "a folder"),
    ],
)
def test_a_bad_destination_is_refused_beforehand(tmp_path, name, message):
    with pytest.raises(ParameterError, match=message):
        check_destination(tmp_path / name)
