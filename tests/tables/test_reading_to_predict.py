"""A table to predict on is read as the training table was."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from tercet import DataError
from tercet.tables.frames import schema_of, values_of
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_matching, load_table

TRAINING = """id;code;day;sum;share;weight;member;plan;label
1;007;31/01/2024;1.234,5;0,25;5 kg;true;Basic;yes
2;12;01/02/2024;1.000;0,5;6 kg;false;NA;no
3;A1;03/04/2024;2,125;0,125;7 kg;true;Gold;no
"""


@pytest.fixture
def train(tmp_path):
    def train(text=TRAINING, target="label", ignored=("id",), **options):
        (tmp_path / "old").write_text(text)
        table = load_table(tmp_path / "old", ReadOptions(**options))
        schema = schema_of(table.frame.drop(target, *ignored))
        optional = schema_of(table.frame.select(target)).columns

        def match(new):
            if isinstance(new, str):
                (tmp_path / "new").write_text(new)
                new = tmp_path / "new"
            return load_matching(new, schema, table.spelling, optional=optional)

        return table.frame.drop(*ignored), schema, match

    return train


def test_each_row_alone_is_typed_as_in_training(train):
    frame, schema, match = train()
    header, *rows = TRAINING.splitlines()
    for at, row in enumerate(rows):
        for text in (f"{header}\n{row}\n", row, row.rpartition(";")[0]):
            found = values_of(match(text).frame, schema).matrix
            np.testing.assert_array_equal(found, values_of(frame[at], schema).matrix)


def test_the_file_may_be_written_another_way(train):
    table = train()[2](
        "New rows\nPLAN,Member,extra,Weight,share,sum,day,code,LABEL\n"
        "gold.,Yes,x,5,12.5%,1.234,2024-03-04,7,YES\nSilver,0,y,6,?,2,02/13/2024,?,no\n"
    )
    assert table.frame.rows() == [
        ("007", date(2024, 3, 4), 1.234, 0.125, 5, 1, "Gold", "yes"),
        (None, date(2024, 2, 13), 2, None, 6, 0, "Silver", "no"),
    ]
    assert table.original.row(0)[:3] == ("gold.", "Yes", "x")
    assert "In 'code', read 1 cell as missing ('?')." in table.notes


def test_a_frame_may_have_other_types(train):
    frame, _, match = train()
    new = frame[:2].with_columns(code=pl.Series([7.0, 12.0]), day=pl.Series([45322, 45323]))
    assert match(new.to_pandas()).frame.equals(frame[:2])


def test_a_few_rows_are_in_the_training_encoding(tmp_path):
    (path := tmp_path / "towns.csv").write_bytes("town\nZürich\nMálaga\n".encode("cp1252"))
    table = load_table(path, ReadOptions(encoding="cp1252"))
    for encoding in ("cp1252", "utf-8", "utf-16"):
        path.write_bytes("town\nMálaga\n".encode(encoding))
        assert load_matching(path, schema_of(table.frame), table.spelling).frame.item() == "Málaga"


def test_every_row_is_kept(train):
    match = train("a,b,y\n1,x,0\n2,z,1\n", "y", ())[2]
    assert match("a,b\n1,x\n,\nNA,\n2,z\n,\n").frame["a"].to_list() == [1, None, None, 2, None]
    assert match("a,b\n1,x\n\n2,z\n").frame.height == 2
    assert match("a,b\n1,x\n,\n,\n").frame.height == 1
    assert match("a,b\n").frame.shape == (0, 2)
    assert match("a,b\noops,x\n1,x\n2,z\n").frame["a"].to_list() == [None, 1, 2]
    assert match("a,b\n1,x\n2,x\n3,z\noops,\n").frame.height == 4
    assert train("a,y\n1,0\n2,1\n", "y", ())[2]("a\n1\n\n2\n").frame.height == 3


def test_a_model_of_a_file_with_no_header_goes_by_position(train):
    match = train("ham,5,1\nspam,7,3\nham,2,9\n", "0", ())[2]
    for text in ("spam,1,2\n", "1,2\n", "0,1,2\nspam,1,2\n", "size,age\n1,2\n"):
        assert match(text).frame.select("1", "2").rows() == [(1, 2)]
    assert match("1,2\n3,4\n").frame.height == 2
    assert match(pl.DataFrame({"2": [2], "1": [1]})).frame.rows() == [(1, 2)]
    with pytest.raises(DataError, match="4 columns and no header"):
        match("1,5,3,4\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (";sum;", ";summ;", "lacks 1 column that the model needs: 'sum'. Did you mean 'summ'"),
        ("1.234,5", "lots", "'sum' should hold numbers, but has 1 cell.*'lots'"),
        ("31/01/2024", "soon", "'day' should hold dates"),
        ("5 kg", "5 lb", "is in lb, but was in kg"),
    ],
)
def test_what_does_not_fit_is_refused(train, old, new, message):
    with pytest.raises(DataError, match=message):
        train()[2]("\n".join(TRAINING.splitlines()[:2]).replace(old, new))


def test_adult_reads_its_test_file(real_data):
    table = load_table(real_data / "tabular/adult.csv.gz")
    schema = schema_of(table.frame)
    test = load_matching(real_data / "tabular/adult_test.csv.gz", schema, table.spelling)
    assert test.frame.height == 16_281
    assert not (values_of(test.frame.drop_nulls(), schema).matrix < 0).any()
