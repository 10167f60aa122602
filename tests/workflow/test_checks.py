"""Each check on a table with its fault planted, on a clean one, and on the real cases."""

import datetime

import numpy as np
import polars as pl
import pytest

import tercet
from tercet.workflow.settings import Settings
from tercet.workflow.targets import task_of


def found(table, target=None, **options):
    return {(each.kind, *each.columns): each for each in tercet.check(table, target, **options)}


def serious(table, target, **options):
    return {
        key for key, finding in found(table, target, **options).items() if finding.level != "note"
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_clean_table_raises_no_warning(customers, seed):
    kinds = {kind for kind, *_ in serious(customers(seed=seed).drop("spend"), "churned")}
    assert kinds <= {"suspicious"}


def test_identifiers_and_constants_are_left_out_but_not_measurements(customers):
    generator, n = np.random.default_rng(0), 600
    table = customers().with_columns(
        line=np.arange(n),
        ticket=pl.Series([f"T{number}" for number in range(n)]),
        accountID=generator.permutation(10**6)[:n],
        income=generator.permutation(10**6)[:n],
        country=pl.lit("NZ"),
    )
    assert set(found(table)) == {
        ("constant", "country"),
        ("identifier", "line", "ticket", "accountID"),
    }
    assert ("identifier", "ticket") in found(table, keep=["line", "accountID"])


@pytest.mark.parametrize(
    ("target", "leak"),
    [
        ("churned", pl.col("churned").replace({"yes": "closed", "no": "open"})),
        ("churned", (pl.col("churned") == "no").cast(pl.Int64)),
        ("churned", pl.when(pl.col("churned") == "yes").then(pl.col("noise"))),
        ("spend", (pl.col("spend") * 0.83).round(1)),
        ("spend", -pl.col("spend").log()),
    ],
)
def test_a_column_that_restates_the_target_is_left_out_unless_kept(customers, target, leak):
    table = customers().with_columns(leak=leak)
    assert "Left out" in found(table, target)["leak", "leak"].message
    assert "It is kept" in found(table, target, keep="leak")["leak", "leak"].message


def test_a_mostly_constant_column_in_a_table_sorted_by_class_is_no_leak(customers):
    table = (
        customers()
        .sort("churned")
        .with_columns(rare=pl.when(pl.int_range(600) > 560).then("age").otherwise(0))
    )
    assert ("leak", "rare") not in found(table, "churned")


def test_classes_cut_from_a_column_are_caught(customers):
    table = customers().with_columns(
        band=pl.when(pl.col("spend") > 90).then(pl.lit("high")).otherwise(pl.lit("low"))
    )
    assert ("leak", "spend") in found(table, "band")


def test_a_difference_of_two_close_columns_is_caught_despite_a_few_bad_rows(customers):
    table = customers().with_columns(start=1e6 * pl.col("noise"))
    table = table.with_columns(end=pl.col("start") + pl.col("spend") + 50 * (pl.int_range(600) < 3))
    assert (
        "The target is 'end' - 'start'"
        in found(table.drop("noise"), "spend")["leak", "end", "start"].message
    )


def test_a_noisy_hint_is_kept_and_asked_about_with_both_scores(customers):
    table = customers(2000).drop("spend")
    hint = (table["churned"] == "yes").to_numpy() + np.random.default_rng(1).normal(0, 0.3, 2000)
    finding = found(table.with_columns(hint=hint), "churned")["suspicious", "hint"]
    assert finding.scores["with"] < 0.6 * finding.scores["without"]
    assert "--ignore hint" in finding.message


def test_copied_rows_are_duplicates_but_rows_that_agree_by_chance_are_not(customers):
    table = customers()
    assert (
        "100 rows repeat"
        in found(pl.concat([table, table[:100]]), "churned")["duplicates",].message
    )
    assert ("duplicates",) not in found(table.select("age", "plan", "churned"), "churned")
    assert ("duplicates",) not in found(pl.concat([table, *[table[:1]] * 200]), "churned")


def test_rare_classes_and_label_spellings_are_reported(customers):
    table = customers().drop("spend")
    table[0, "churned"], table[1, "churned"], table[2, "churned"] = "YES", "No", "maybe"
    findings = found(table, "churned")
    assert "2 rows" in findings["label spellings", "churned"].message
    assert "'maybe'" in findings["rare classes", "churned"].message


def test_groups_are_found_without_a_telling_name():
    generator = np.random.default_rng(0)
    who = generator.permutation(np.arange(1500) // 10)
    height, weight, effect = generator.normal(size=(3, 150))
    table = pl.DataFrame(
        {"a": 7 * who, "b": height[who], "c": weight[who], "d": generator.normal(size=1500)}
    )
    table = table.with_columns(y=effect[who] + 0.3 * generator.normal(size=1500))
    finding = found(table, "y")["groups", "a"]
    assert finding.scores["seen"] < 0.6 * finding.scores["unseen"]
    assert not [key for key in found(table, "y", group="a") if key[0] == "groups"]


def test_time_order_is_found_by_a_date_or_by_drift_but_not_in_a_sorted_table(customers):
    table = customers(1000).drop("churned").with_columns(pl.col("spend") + 0.1 * pl.int_range(1000))
    days = pl.date_range(datetime.date(2020, 1, 1), datetime.date(2030, 1, 1), eager=True)[:1000]
    finding = found(table.with_columns(day=days), "spend")["time order", "day"]
    assert finding.scores["later"] > finding.scores["random"]
    assert "--time-column row" in found(table, "spend")["time order",].message
    assert ("time order",) not in found(customers().sort("churned"), "churned")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([0, 1] * 50, "binary"),
        ([1.5, 2.5] * 50, "binary"),
        (list(range(10)) * 20, "multiclass"),
        (np.random.default_rng(0).poisson(3, 2000), "regression"),
        (list(range(100)) * 10, "regression"),
        ([0.5, 1.5, 2.5] * 50, "regression"),
        (["a", "b", "c"] * 50, "multiclass"),
    ],
)
def test_the_task_follows_the_stated_rule(values, kind):
    assert task_of(pl.Series("y", values), Settings(), [])[0].kind == kind


@pytest.mark.parametrize(
    ("file", "target", "expected"),
    [
        (
            "bike_sharing_hour.csv.gz",
            "cnt",
            [("leak", "casual", "registered"), ("identifier", "instant"), ("time order", "dteday")],
        ),
        ("bank_marketing.csv.gz", "y", [("suspicious", "duration"), ("time order",)]),
        ("skin_segmentation.csv.gz", "skin", [("duplicates",)]),
        (
            "diabetes_readmission.csv.gz",
            "readmitted",
            [("groups", "patient_nbr"), ("identifier", "encounter_id")],
        ),
    ],
)
def test_the_known_faults_of_real_tables_are_caught(real_data, file, target, expected):
    assert serious(real_data / "tabular" / file, target) >= set(expected)


@pytest.mark.parametrize(
    ("file", "target"), [("iris.csv", 4), ("penguins_raw.csv", "Species"), ("spambase.csv", 57)]
)
def test_nothing_useful_is_left_out_of_easy_tables(real_data, file, target):
    assert not {kind for kind, *_ in serious(real_data / "tabular" / file, target)} & {
        "leak",
        "identifier",
    }


def test_a_lone_column_of_few_values_identifies_no_row(customers):
    findings = tercet.check(customers(3000).select("age", "churned"), "churned")
    assert "identifier" not in {finding.kind for finding in findings}
