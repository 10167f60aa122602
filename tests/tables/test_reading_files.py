"""A file as people save it gives the same table as a clean one."""

import csv
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from tercet import DataError, ParameterError, read_table
from tercet.tables import limits
from tercet.tables.options import ReadOptions
from tercet.tables.reading import TableWarning, load_table

CLEAN = pl.DataFrame(
    {
        "town": ["Zürich", "Bath, Somerset", "NA", "Besançon", "Málaga", "Zürich"],
        "zip": ["08001", "01225", "10005", "25000", "29001", "08002"],
        "opened": [datetime.date(2024, month, 2 * month + 5) for month in range(1, 7)],
        "rent": [1234.5, None, 980.25, -3.5, 12000.75, 7.125],
        "rooms": [3, 2, 1, 4, 6, 2],
        "sold": ["yes", "no", "no", "yes", "no", "yes"],
    }
)
TEXT = CLEAN.write_csv()
HEADER, ROWS = TEXT.split("\n", 1)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_table(path, ReadOptions(**options))

    return load


def zipped(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                for column, cell in enumerate(row):
                    if cell == "#DIV/0!":
                        sheet.write_formula(at + 1, column + 1, "=1/0", None, cell)
                    else:
                        sheet.write(at + 1, column + 1, cell)
    return file.getvalue()


def parquet(frame):
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


SAVED = {
    "clean": (TEXT, None),
    "Windows line ends": (TEXT.replace("\n", "\r\n"), None),
    "old Mac line ends": (TEXT.replace("\n", "\r"), None),
    "doubled returns": (TEXT.replace("\n", "\r\r\n"), None),
    "byte order mark": (TEXT.encode("utf-8-sig"), None),
    "UTF-16": (CLEAN.write_csv(separator="\t").encode("utf-16"), "a guess"),
    "accents apart": (TEXT.replace("ü", "u\N{COMBINING DIAERESIS}"), None),
    "decimal commas": (CLEAN.write_csv(separator=";", decimal_comma=True), "decimal comma"),
    "pipes": (CLEAN.write_csv(separator="|"), None),
    "separator hint": ("sep=;\n" + CLEAN.write_csv(separator=";"), None),
    "all quoted": (CLEAN.write_csv(quote_style="always"), None),
    "spaces": (CLEAN.write_csv(separator="|", quote_style="always").replace("|", " , "), None),
    "trailing separators": (TEXT.replace("\n", ",\n"), None),
    "trailing separators in rows": (HEADER + "\n" + ROWS.replace("\n", ",\n"), None),
    "title": ("Rents, 2024\n\n" + TEXT, "1 row above"),
    "padded title": ("Rents,,,,,\n,,,,,\n" + TEXT, "1 row above"),
    "export details": ("Made by,Ann\nOn,2024-01-01\nRows,6\n" + TEXT, "3 rows above"),
    "long preamble": ("# a remark\n" * 70 + TEXT, "70 comment lines"),
    "blank lines first": ("\n" * 70 + TEXT, None),
    "group names": ("Place,Place,Deal,Deal,Deal,Deal\n" + TEXT, "1 row above"),
    "units": (HEADER + "\n,,,EUR,count,\n" + ROWS, "row of units"),
    "blank rows": (TEXT.replace("\nNA", "\n\n  \n,,,,,\nNA") + ",,,,,\n", "4 blank rows"),
    "joined files": (TEXT.replace("\nNA", f"\n{HEADER}\nNA"), "1 repeat"),
    "totals": (TEXT + "Total,,,14219.125,18,\n", "'Total'"),
    "totals with no label": (TEXT + ",,,14219.125,18,\n", "totals"),
    "totals and a source": (TEXT + "\nSum,,,,18,\n\nSource: our books\n", "2 rows of totals"),
    "code fence": (f"```csv\n{TEXT}```\n", "remarks"),
    "gzip": (gzip.compress(TEXT.encode()), None),
    "coloured": ("\x1b[01;31m" + TEXT.replace("\n", "\x1b[0m\n"), None),
    "xz": (lzma.compress(TEXT.encode()), None),
    "zip": (zipped(a=TEXT), None),
    "Parquet": (parquet(CLEAN), None),
    "JSON Lines": (CLEAN.write_ndjson(), None),
    "JSON Lines with NaN": ("// made today\n" + CLEAN.write_ndjson().replace("null", "NaN"), None),
    "JSON": (CLEAN.write_json(), None),
    "Excel": (workbook(a=[["Rents"], [], CLEAN.columns, *CLEAN.rows()]), "1 row above"),
    "Excel cover": (workbook(a=[["Read me"]], b=[CLEAN.columns, *CLEAN.rows()]), "sheet 'b'"),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_table_is_the_clean_one(load, name):
    content, note = SAVED[name]
    table = load(content)
    assert_frame_equal(table.frame, CLEAN, check_exact=True)
    assert table.original.shape == CLEAN.shape
    assert note is None or note in " ".join(table.notes)


@pytest.mark.parametrize(
    ("text", "columns", "height"),
    [
        ("1.5,2,a\n2.5,3,b\n", "0 1 2", 2),
        ("1,5;2,5\n2,25;3,5\n", "0 1", 2),
        ("ham\thello there\nspam\twin, now\nham\tok\n", "0 1", 3),
        (",,1\n2,3,4\n5,6,7\n", "0 1 2", 3),
        ("oops,9,2,7\n2,3,4,1\n5,6,7,1\n", "0 1 2 3", 3),
        ("1,2,3,\n4,5,6,\n", "0 1 2", 2),
        (" 1.5   2 a\n12.5  30 b\n", "0 1 2", 2),
        ("0,1,2\n5,3,1\n", "0 1 2", 1),
        ("country,2019,2020\nPeru,5,7\nChad,3,9\n", "country 2019 2020", 2),
        ("400.5,401,401.5,class\n7,3,5,1\n2,8,1,0\n", "400.5 401 401.5 class", 2),
        ("colour,size\nred,big\nblue,small\n", "colour size", 2),
        (",a\n0,5\n1,7\n", "column_1 a", 2),
        ("a,a,\n1,2,3\n", "a a_2 column_3", 1),
        ("^a.*$,*\n1,2\n", "^a.*$_1 *_2", 1),
        ("remark\nfine, thanks\nok\nso so\n", "remark", 3),
        ("x\n1,5\n2,25\n", "x", 2),
        ("firm,sales,land\nShell,5,NL\nBP,7,UK\nTotal,6,FR\n", "firm sales land", 3),
        ("score,grade\n9,good\n1,poor\n5,average\n", "score grade", 3),
        ("id,x,y\n1,2,3\n2,3,4\n3,4,5\nMade by Ann,,\n", "id x y", 3),
        ("x,y\n1,2\n2,3\n#N/A,\n", "x y", 3),
    ],
)
def test_headers_and_rows_are_told_apart(load, text, columns, height):
    frame = load(text).frame
    assert (frame.columns, frame.height) == (columns.split(), height)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Café crème à emporter, très sucré"),
        ("cp1251", "Доставка была быстрой, спасибо"),
        ("cp932", "配達がとても早かったです"),
    ],
)
def test_a_windows_encoding_is_guessed_and_named(load, encoding, text):
    table = load(f"n;text\n1;{text}\n".encode(encoding))
    assert table.frame.row(0) == (1, text)
    assert "--encoding" in table.notes[0]


def test_options_override_what_would_be_guessed(load):
    assert load("a,b\nc,d\n", header=False).frame.height == 2
    assert load("7,3\n1,2\n", header=True).frame.columns == ["7", "3"]
    assert load("a:b\n1:2\n", separator=":").frame.row(0) == (1, 2)
    assert load("a\nж\n".encode("koi8-r"), encoding="koi8-r").frame.item() == "ж"
    book = workbook(first=[["a"], [1]], Second=[["b"], [2]])
    assert [load(book, sheet=sheet).frame.item() for sheet in (None, "second", 2)] == [1, 2, 2]
    with pytest.raises(DataError, match="Did you mean 'Second'"):
        load(book, sheet="Secnd")


@pytest.mark.parametrize(
    "options", [{"separator": "ab"}, {"decimal": ";"}, {"encoding": "x"}, {"types": {"a": "int"}}]
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ParameterError, match="--"):
        ReadOptions(**options)


def test_stray_quotes_swallow_no_rows(load):
    lines = ['"so he said', '5" nails', 'and left"', '"a" or "b"', '"never closed', "fine"]
    table = load("n\ttext\n" + "".join(f"{n}\t{line}\n" for n, line in enumerate(lines)))
    assert table.frame["text"].to_list() == lines
    assert "quote marks" in table.notes[0]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_comes_back(load, seed):
    random = np.random.default_rng(seed)
    pieces = ["a", "é", ",", ";", "\t", "|", '"', "\n", "\r\n", " ", "'"]
    rows = [[n, *(f"x{''.join(random.choice(pieces, 3))}y" for _ in "ab")] for n in range(90)]
    csv.writer(text := io.StringIO(), delimiter=",;\t|"[seed % 4]).writerows([list("nab"), *rows])
    assert load(text.getvalue()).frame.rows() == list(map(tuple, rows))


def test_short_rows_are_counted_and_long_ones_refused(load):
    text = "a,b,c\n" + '1,"x,y",\n4,z,6\n' * 100
    assert load(text).notes == load(text + "\n \n").notes == []
    table = load(text + "7,x")
    assert table.frame.row(-1) == (7, "x", None)
    assert "1 short row with missing values, first row 202" in table.notes[0]
    with pytest.raises(DataError, match="Row 202 of the file has 4 fields where 3"):
        load(text + "7,x,y,9\n")


def test_excel_keeps_every_digit_and_counts_its_errors(load):
    numbers = [0.1234567890123456, 1.5e-12, 123456789012.25]
    table = load(workbook(a=[["x", "y"], *([x, 1] for x in numbers), ["#DIV/0!", 1]]))
    assert table.frame["x"].to_list() == [*numbers, None]
    assert "1 cell with an error" in table.notes[0]


def test_a_stray_cell_in_a_sheets_far_corner_is_refused_before_it_takes_all_memory(load):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        sheet.write("XFD1048576", "oops")
    with pytest.raises(DataError, match="column XFD and row 1,048,576"):
        load(file.getvalue())


def test_json_keeps_its_order_and_spreads_its_records(load):
    wide = pl.DataFrame({f"c{n}": [n] for n in range(50, 0, -1)})
    assert load(wide.write_ndjson()).frame.columns == wide.columns
    frame = load('{"a": {"b": 1}, "c": "NA"}\n{"a": {"b": 2.5}, "c": 3, "d": true}\n').frame
    assert frame.to_dicts()[1] == {"a.b": 2.5, "c": 3, "d": True}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        (",,\n,,\n", "is empty"),
        ("a,b\n", "no rows"),
        (bytes(range(256)), "not CSV"),
        (gzip.compress(TEXT.encode())[:-30], "damaged"),
        (parquet(CLEAN)[:-30], "damaged"),
        (workbook(a=[[1]])[:-300], "damaged"),
        (zipped(a=TEXT)[:40] + zipped(a=TEXT)[50:], "damaged"),
        (zipped(a="1", b="2"), "several files"),
        ('{"a": 1}\n{"a": 2', "Line 2 is not JSON"),
        ('{"a": 1}\n7\n', "must be an object"),
        ("<!DOCTYPE html><p>Not found", "web page"),
        ("a," * 100_001 + "\n", "limit is 100,000"),
        ("a,b\n1," + "x" * 10_000_001, "limit is 10,000,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused_by_name(load, content, message):
    with pytest.raises(DataError, match=f"Cannot read .*table.*{message}"):
        load(content)


def test_a_wrong_path_is_refused(tmp_path):
    (tmp_path / "churn.csv").write_text(TEXT, "utf-8")
    with pytest.raises(DataError, match=r"no such file\. Did you mean 'churn\.csv'"):
        load_table(tmp_path / "chrun.csv")
    with pytest.raises(DataError, match="Cannot read"):
        load_table(tmp_path / "churn.csv" / "inside")
    with pytest.raises(DataError, match="not a list"):
        load_table([1, 2])


def test_what_would_not_fit_in_memory_is_refused(load, monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 100_000)
    for content in (TEXT * 500, gzip.compress(TEXT.encode() * 500), "a,b\n" + "1,2\n" * 5000):
        with pytest.raises(DataError, match="GB of memory"):
            load(content)


def test_frames_are_typed_like_their_files():
    as_text = pl.read_csv(TEXT.encode(), infer_schema=False)
    for frame in (CLEAN, CLEAN.lazy(), as_text, CLEAN.to_pandas(), as_text.to_pandas()):
        assert_frame_equal(load_table(frame).frame, CLEAN)


def test_each_pandas_type_is_converted():
    moment = datetime.datetime(2024, 1, 2, 3)
    frame = pd.DataFrame(
        {
            0: pd.array([2**60 + 1, None], "Int64"),
            "flag": pd.array([True, None], "boolean"),
            "arrow": pd.array([7, None], "int32[pyarrow]"),
            "small": np.array([1.5, np.inf], "float32"),
            "level": pd.Categorical([7, None]),
            "mixed": [1, "NA"],
            "zoned": pd.to_datetime([moment, None]).tz_localize("Asia/Tokyo"),
            "span": pd.to_timedelta(["90s", None]),
            "objects": pd.Series([moment, pd.NaT], dtype=object),
        }
    )
    first = (2**60 + 1, True, 7, 1.5, "7", 1, moment, 90.0, moment)
    assert load_table(frame).frame.rows() == [first, (None,) * 9]


def test_standard_input_needs_no_heavy_import_and_pandas_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
from tercet.tables.reading import load_table
print(load_table("-").frame.shape, {"sklearn", "scipy.sparse", "pandas"} & set(sys.modules))
import pandas
print(load_table(pandas.DataFrame({"a": ["x", None], "b": [1, 2]})).frame.rows())
"""
    done = subprocess.run([sys.executable, "-c", script], input=TEXT.encode(), capture_output=True)
    assert done.stdout.decode().splitlines() == ["(6, 6) set()", "[('x', 1), (None, 2)]"]


def test_read_table_tells_what_it_left_out(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n1,?\n\n2,3\n")
    with pytest.warns(TableWarning, match="1 blank row.*missing in 1 cell"):
        assert read_table(path, types={"A": "category"}).rows() == [("1", None), ("2", 3)]


def test_the_public_tables_read_as_they_are(real_data):
    heights = {"adult.csv.gz": 32_561, "sms_spam.tsv": 5574, "bike_sharing_hour.csv.gz": 17_379}
    types = {
        "ames_housing.csv": {"PID": pl.String, "Alley": pl.String, "Lot Frontage": pl.Int64},
        "telco_churn.csv": {"TotalCharges": pl.Float64, "Churn": pl.String},
        "diabetes_readmission.csv.gz": {"diag_1": pl.String, "weight": pl.String},
        "nyc_flights_2013.csv.gz": {"arr_delay": pl.Int64, "time_hour": pl.Datetime},
        "mammography.csv": {"6": pl.Int64},
    }
    for file, target, _, has_header, _ in pl.read_csv(real_data / "tabular/index.csv").rows():
        table = load_table(real_data / "tabular" / file)
        assert table.spelling.header == has_header
        assert table.frame[target].n_unique() > 1
        assert table.frame.height == heights.get(file, table.frame.height)
        assert all(table.frame[name].dtype == kind for name, kind in types.get(file, {}).items())
