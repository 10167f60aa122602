"""A record's cells are read as a file's are."""

import datetime
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import tercet
from tercet import DataError
from tercet.tables.frames import values_of
from tercet.tables.options import ReadOptions, Spelling
from tercet.tables.reading import load_matching
from tercet.tables.records import RecordError, RecordReader
from tercet.tables.schema import Column, Schema

COLUMNS = {
    "number": Column("x", "number"),
    "date": Column("x", "date"),
    "category": Column("x", "category", ("020", "7", "Basic", "NA", "Yes", "é")),
    "truth": Column("x", "category", ("no", "yes")),
}
GAPS = [None, "", " ", "NA", "n/a", "?", "null", "#N/A", "-", "inf", "NaN"]
CELLS = {
    "number": """12|-3|+4|12.5|12,5|1.234|1,234|1,234.5|1.234,5|0.125|1e3|1.5E-2|.5|5.|007|'12'
        |$1,200|(45)|12%|5 kg|5 lb|1 234|\N{MINUS SIGN}7|true|No|abc|3A|1.2.3|1e999""",
    "date": """2024-01-31|2024-01-31 17:30|2024-01-31T17:30:05.25Z|2024-01-31T17:30:00+02:00
        |31/01/2024|01/31/2024|01/02/2024|02/02/2024|1.2.2024|Mar 4th, 2024|4 March 2024|2024-03
        |20240131|45322|1706722200|2024|17:30|2024-02-30|soon|7""",
    "category": "Basic| basic |BASIC.|Gold|20|7.0|07|YES|na|e\N{COMBINING ACUTE ACCENT}|'Yes'|1",
    "truth": "yes|Y|true|1|0|FALSE|maybe",
}
SPELLINGS = [
    Spelling(),
    Spelling(separator=",", decimal=".", day_first=False, fractions=("x",)),
    Spelling(separator=",", booleans=("x",)),
    Spelling(separator=";", decimal=",", day_first=True, units=(("x", "kg"),)),
    Spelling(separator=";"),
]


def outcome(read):
    try:
        return read().matrix[:, 0].tolist()
    except DataError:
        return "refused"


def from_a_file(cells, column, spelling, path):
    schema, frame = Schema((column,)), pl.DataFrame({"x": cells, "y": "y"}, {"x": str, "y": str})
    if spelling.separator:
        frame.write_csv(path, separator=spelling.separator)
    options = ReadOptions(separator=spelling.separator, header=True)
    table = load_matching(path if spelling.separator else frame, schema, spelling, options)
    return values_of(table.frame, schema)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_cell_is_read_as_in_a_file_of_one_row(kind, spelling, tmp_path):
    reader = RecordReader(Schema((COLUMNS[kind],)), spelling)
    for cell in [*GAPS, *(cell.rstrip("\n ") for cell in CELLS[kind].split("|"))]:
        np.testing.assert_equal(
            outcome(lambda cell=cell: reader.values([{"x": cell}])),
            outcome(lambda cell=cell: from_a_file([cell], COLUMNS[kind], spelling, tmp_path / "f")),
            err_msg=repr(cell),
        )


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("date", ["01/02/2024", "01/31/2024"]),
        ("date", ["01/02/2024", "31/01/2024", None]),
        ("date", ["01/02/2024", "31/01/2024", "01/31/2024"]),
        ("number", ["1.234", "0,5"]),
        ("number", ["1,234", "0.5", "NA"]),
    ],
)
def test_a_batch_that_shows_another_convention_is_read_by_it(kind, cells, spelling, tmp_path):
    reader = RecordReader(Schema((COLUMNS[kind],)), spelling)
    np.testing.assert_equal(
        outcome(lambda: reader.values([{"x": cell} for cell in cells])),
        outcome(lambda: from_a_file(cells, COLUMNS[kind], spelling, tmp_path / "f")),
    )


def test_typed_cells_keep_their_meaning_whatever_the_training_file():
    columns = Column("n", "number"), Column("d", "date"), Column("c", "category", ("7", "true"))
    rows = [
        [1.234, datetime.date(1970, 1, 2), 7],
        [True, datetime.datetime(1970, 1, 1, 1, tzinfo=datetime.UTC), 7.0],
        [np.float32(2), 1e9, True],
        [float("inf"), float("nan"), float("nan")],
        ["0.5", None, 8],
    ]
    wanted = [[1.234, 86400, 0], [1, 3600, 0], [2, 1e9, 1], [np.nan] * 3, [0.5, np.nan, -1]]
    found = RecordReader(Schema(columns), SPELLINGS[3]).values_of_rows(rows)
    np.testing.assert_array_equal(found.matrix, wanted)


def test_fields_are_found_as_columns_are():
    reader = RecordReader(
        Schema((Column("Lot Area", "number"), Column("a.b", "number"))), Spelling()
    )
    records = [{"a": {"b": 2}, "lot_area": 1, "other": []}, {"a.b": 4, "Lot Area": 3}]
    assert reader.values(records).matrix.tolist() == [[1, 2], [3, 4]]
    assert reader.values([]).matrix.shape == (0, 2)


@pytest.mark.parametrize(
    ("record", "field", "message"),
    [
        ({"agee": 1, "day": None}, "age", "lacks the field 'age'. Did you mean 'agee'"),
        ({"age": "old", "day": None}, "age", "'age' should hold a number, but has 'old'"),
        ({"age": [1], "day": None}, "age", "'age' should hold one number"),
        ({"age": 10**400, "day": None}, "age", "'age' should hold a number"),
        ({"age": 1, "day": "2024-02-30"}, "day", "'day' should hold a date"),
        ({"age": 1, "day": "01/02/2024"}, "day", "'day' .* month first. Write a date as"),
        (3, None, "Record 1 is not an object"),
    ],
)
def test_a_fault_names_its_record_and_field(record, field, message):
    reader = RecordReader(Schema((Column("age", "number"), Column("day", "date"))), Spelling())
    with pytest.raises(RecordError, match=message) as fault:
        reader.values([{"age": 1, "day": None}, record])
    assert (fault.value.record, fault.value.field) == (1, field)


def test_a_model_answers_records_as_it_does_their_file(customers, tmp_path):
    table = customers(300).drop("spend").with_row_index("day")
    table = table.with_columns(
        pl.col("day").mod(50).cast(pl.Date),
        note=pl.format("call {} about the {} plan, {}", "age", "plan", "churned"),
    )
    model = tercet.train(table, "churned", models="linear", folds=2, keep=["note", "day"])
    assert [column.kind for column in model.schema.columns].count("text") == 1
    written = table.head(40).cast(str).with_columns(pl.col("plan").replace("pro", "new"))
    written.write_csv(tmp_path / "new.csv")
    wanted = tercet.predict(model, tmp_path / "new.csv").frame["probability_yes"]
    np.testing.assert_array_equal(model.predict_proba(written.to_dicts())[:, 1], wanted)
    again = pickle.loads(pickle.dumps(model))
    assert again.predict_proba(written.row(3, named=True))[0, 1] == pytest.approx(wanted[3])


def test_typed_records_need_no_polars():
    script = """
import sys
from tercet.tables.records import *
columns = Column("n", "number"), Column("c", "category", ("a",))
RecordReader(Schema(columns), Spelling()).values([{"n": 1, "c": "a"}, {"n": None, "c": None}])
sys.exit("polars" in sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)
