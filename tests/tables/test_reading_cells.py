"""Numbers, dates, booleans and codes, however they are spelt."""

import csv
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from tercet import DataError
from tercet.tables.options import ReadOptions
from tercet.tables.reading import load_table
from tercet.tables.words import tidy, tidy_cell


@pytest.fixture(params=[1, 300], ids=["short", "long"])
def read(request, tmp_path):
    """Read cells as a column. A long one takes other paths, and must give the same result."""

    def read(cells, separator=",", beside="x", name="value", **options):
        path = tmp_path / "cells.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            rows = [(cell, beside) for cell in cells] * request.param
            csv.writer(file, delimiter=separator).writerows([(name, "other"), *rows])
        table = load_table(path, ReadOptions(header=True, **options))
        return table.frame[name].head(len(cells)).to_list()

    return read


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 2 ", "+3", "'4'"], [1, 2, 3, 4]),
        (["1,234.5", "12", "1,000"], [1234.5, 12.0, 1000.0]),
        (["1.234,5", "12", "1.000"], [1234.5, 12.0, 1000.0]),
        (["1\N{NO-BREAK SPACE}234,5", "0,125"], [1234.5, 0.125]),
        (["1'234'567", "12,34,567"], [1234567, 1234567]),
        (["1,234", "5,678"], [1234, 5678]),
        (["1.5", "2,5"], [1.5, 2.5]),
        (["$1,200.50", "-$3", "($4.25)", "$ (1)", "0"], [1200.5, -3.0, -4.25, -1.0, 0.0]),
        (["12,50 €", "1.200,00 €"], [12.5, 1200.0]),
        (["12.5%", "7 %"], [12.5, 7.0]),
        (["5 kg", "6.5kg"], [5.0, 6.5]),
        (["\N{MINUS SIGN}5", "7-", "\N{FULLWIDTH DIGIT ONE}"], [-5, -7, 1]),
        (["1e3", "2.5E-1", ".5"], [1000.0, 0.25, 0.5]),
        (["1,5E+03", "0,5"], [1500.0, 0.5]),
        (["1", "NA", "?", "-", " ", "#N/A", "NaN", "inf"], [1, *[None] * 7]),
        (["NA"] * 40 + ["2.5"], [None] * 40 + [2.5]),
        (["1"] * 40 + ["2.5"], [1.0] * 40 + [2.5]),
        (["9007199254740993", "NA"], [9007199254740993, None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["Yes", "Yes", "Y", "yes", "No"], ["Yes", "Yes", "Yes", "Yes", "No"]),
        (['="007"', '="012"'], ["007", "012"]),
        (["NA", "NA"], [None, None]),
    ],
)
def test_values(read, cells, expected):
    found = read(cells)
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


@pytest.mark.parametrize(
    "cells",
    [
        ["NA", "EU", "None", "?"],
        ["007", "12", "0"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["yes", "no"],
        ["t", "f", "n"],
        ["1", "2", "3", "4"] * 10 + ["5+", "5+"],
        [*map(str, range(100, 200)), "V57", "V58", "E909"],
        ["5 kg", "3 lb"],
        ["5 k", "300"],
        ["$5", "€5"],
        ["3A", "4A"],
        ["1.2.10", "1.3.11"],
        ["10-20", "20-30"],
        ["192.168.100.200", "10.0.0.1"],
        ["1,2,3", "4,5"],
        ["(555) 123 4567", "555 123 4567"],
        ["May", "June"],
    ],
)
def test_text_that_must_survive(read, cells):
    assert read(cells) == cells


def test_a_slip_among_numbers_is_missing_and_counted():
    table = load_table(pl.DataFrame({"x": [*map(str, range(50)), "about 7", "?"]}))
    assert table.frame["x"].to_list() == [*range(50), None, None]
    assert table.notes == [
        "In 'x', read as missing 1 cell that is not a number ('about 7'; first in row 51).",
        "Read '?' as missing in 1 cell of 'x'.",
    ]


def test_the_decimal_mark_comes_from_the_file_or_the_user(read):
    assert read(["1.234", "5.678"], ";", beside="0,5") == [1234, 5678]
    assert read(["1,234", "5,678"], ";", beside="0,5") == [1.234, 5.678]
    assert read(["1.234", "5.678"], ";", beside="0.5") == [1.234, 5.678]
    assert read(["1.200", "950"], ";") == read(["1.200", "950"], "\t") == [1200, 950]
    assert read(["1.200", "9.5"], "\t") == [1.2, 9.5]
    assert read(["157 550,845", "415 648,226"]) == [157550.845, 415648.226]
    assert read(["1.234", "5.678"], ";", decimal=",") == [1234, 5678]
    assert read(["1,234", "5,678"], decimal=",") == [1.234, 5.678]
    for cells in (["1,234", "5,678"], ["1.234", "5.678"]):
        with pytest.raises(DataError, match=r"'value'.*row 1.*--decimal"):
            read(cells, ";")


MOMENTS = [datetime(2024, 1, 31, 13, 5), datetime(2023, 2, 1, 0, 30), datetime(1999, 12, 3, 12)]


@pytest.mark.parametrize(
    "clock", ["", " %H:%M", "T%H:%M:%S.%fZ", " %I:%M:%S %p", " %H:%M:%S+02:00"]
)
@pytest.mark.parametrize(
    "calendar", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%Y", "%a, %B %d, %Y"]
)
def test_dates(read, calendar, clock):
    cells = [moment.strftime(calendar + clock) for moment in MOMENTS]
    assert read([*cells, "n/a"]) == [*(m if clock else m.date() for m in MOMENTS), None]


def test_dates_of_mixed_and_rarer_forms(read):
    cells = ["2024-03-01", "1. März 2024", "Mar 2024", "2024年3月1日", "1st March 2024", "2024-03"]
    assert read(cells) == [date(2024, 3, 1)] * 6
    assert read(["14:30"]) == [datetime(1970, 1, 1, 14, 30)]
    assert read(["45292", "45293"], name="Order date") == [date(2024, 1, 1), date(2024, 1, 2)]
    assert read(["45292"], name="update") == [45292]
    as_dates = read(["20240131", "1706659200", "45322"], types={"value": "date"})
    assert as_dates == [date(2024, 1, 31)] * 3


def test_many_distinct_moments():
    moments = [datetime(2020, 1, 1) + timedelta(minutes=4999 * step) for step in range(900)]
    cells = [f"{m.month}/{m.day}/{m.year} {m.hour}:{m.minute:02}" for m in moments]
    assert load_table(pl.DataFrame({"at": cells})).frame["at"].to_list() == moments


def test_the_day_order_comes_from_the_file_or_the_user(read):
    cells = ["01/02/2024", "03/04/2024"]
    assert read(cells, day_first=True)[0] == date(2024, 2, 1)
    assert read(cells, day_first=False)[0] == date(2024, 1, 2)
    assert read(cells, beside="12/31/2024")[0] == date(2024, 1, 2)
    with pytest.raises(DataError, match=r"no day past 12.*--day-first or --month-first"):
        read(cells)
    with pytest.raises(DataError, match="both orders"):
        read([*cells, "13/01/2024", "01/13/2024"])


def test_types_override(read):
    assert read(["007", "12"], types={"value": "number"}) == [7, 12]
    assert read(["1.50", "NA"], types={"value": "category"}) == ["1.50", "NA"]
    assert read(["yes", "no"], types={"value": "number"}) == [1, 0]
    with pytest.raises(DataError, match="should hold dates"):
        read(["red"], types={"value": "date"})
    with pytest.raises(DataError, match="Did you mean 'value'"):
        read(["1"], types={"valeu": "text"})


def test_a_long_column_is_tidied_as_its_cells_are():
    forms = [" {} ", "'{}'", '" {}"', "'{}", "{}\0", "e\u0301\xa0{}", "'a'{}'", '="{}"', " ", "''"]
    for repeats in (1, 20):
        cells = [form.format(n) for n in range(90) for form in forms for _ in range(repeats)]
        assert tidy(pl.Series(cells)).to_list() == [tidy_cell(cell) or None for cell in cells]
