"""`tercet.monitor` on changes whose size is known."""

import datetime
import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import stats

import tercet
from tercet.core.model_file import load_with_checksum
from tercet.deploy.log import LogWriter, entries_of

QUICK = {"models": "linear", "folds": 3}
FIRST_DAY = datetime.date(2023, 1, 1)


@pytest.fixture(scope="module")
def churn(customers):
    return tercet.train(customers(3000).drop("spend"), "churned", **QUICK)


@pytest.fixture(scope="module")
def spend(customers):
    return tercet.train(customers(3000).drop("churned"), "spend", **QUICK)


@pytest.fixture(scope="module")
def fresh(customers):
    return customers(3000, seed=1)


@pytest.fixture(scope="module")
def unlabelled(fresh):
    return fresh.drop("churned", "spend")


def alarms(model, table, **options):
    found = tercet.monitor(model, table, **options).data["alarms"]
    return [(alarm["kind"], alarm["column"]) for alarm in found]


def column(found, name):
    return next(each for each in found.data["columns"] if each["name"] == name)


def dated(table, first, n_days):
    days = np.linspace(first, first + n_days, len(table), endpoint=False).astype(int).tolist()
    return table.with_columns(day=pl.Series([FIRST_DAY + datetime.timedelta(d) for d in days]))


@pytest.mark.parametrize(("n_trained", "n_new"), [(50, 50), (80, 20), (100, 2000), (600, 1)])
@pytest.mark.parametrize("target", ["churned", "spend"])
def test_it_is_quiet_on_more_of_the_same_rows(customers, n_trained, n_new, target):
    other, n_alarms = ({"churned", "spend"} - {target}).pop(), 0
    for seed in range(10):
        table = customers(n_trained + n_new, seed).drop(other)
        model = tercet.train(table[:n_trained], target, **QUICK)
        n_alarms += tercet.monitor(model, table[n_trained:]).needs_attention
    assert n_alarms == 0


def test_it_is_quiet_on_the_training_rows_of_a_model_that_remembers_them(customers):
    table = customers(2000).drop("spend")
    model = tercet.train(table, "churned", models="neighbors", folds=3)
    assert tercet.evaluate(model, table).scores["churned"][1].value == 1
    assert alarms(model, table) == []


def test_a_large_sample_does_not_make_a_small_change_an_alarm(churn, customers):
    table = customers(100_000, seed=2).with_columns(pl.col("usage", "noise") + 0.08)
    assert stats.ks_2samp(table["usage"], customers(3000)["usage"]).pvalue < 0.01
    assert alarms(churn, table, time_column="row") == []


def test_drift_counts_by_the_importance_of_its_column(churn, unlabelled):
    assert alarms(churn, unlabelled.with_columns(pl.col("noise") + 3)) == []
    found = tercet.monitor(churn, unlabelled.with_columns(pl.col("usage") + 0.6))
    assert found.alarms[0].endswith("Most of that is in 'usage'.")
    assert ("drift", None) in alarms(churn, unlabelled.filter(pl.col("plan") == "basic"))


def test_distances_are_those_of_the_textbook(spend, customers, unlabelled):
    trained = customers(3000)
    table = unlabelled.filter((pl.col("plan") != "pro") | (pl.col("noise") > 0))
    table = table.with_columns(pl.col("usage") * 1.5 + 0.5)
    found = tercet.monitor(spend, table)
    exact = stats.ks_2samp(table["usage"], trained["usage"]).statistic
    assert column(found, "usage")["distance"] == pytest.approx(exact, abs=0.01)
    change = (trained["plan"] == "pro").mean() - (table["plan"] == "pro").mean()
    assert column(found, "plan")["distance"] == pytest.approx(change)
    crossed = spend.report.out_of_fold
    moved = stats.wasserstein_distance(spend.predict(table), crossed["prediction"])
    deviation = (crossed["actual"] - crossed["actual"].mean()).abs().mean()
    assert found.data["targets"][0]["prediction_shift"] == pytest.approx(
        moved / deviation, rel=0.03
    )


@pytest.mark.parametrize("n_rows", [100, 3000])
@pytest.mark.parametrize(
    ("change", "alarm"),
    [
        (pl.col("age") * 12, ("unit", "age")),
        (pl.col("age") / 2.54, ("unit", "age")),
        (pl.col("noise") * 1000, ("unit", "noise")),
        (pl.col("usage") * 1.8 + 32, ("drift", None)),
        (pl.lit(None).alias("noise"), ("gaps", "noise")),
        (pl.lit("").alias("plan"), ("gaps", "plan")),
        (pl.col("plan") + " 2024", ("categories", "plan")),
        (pl.lit(0).alias("usage"), ("drift", None)),
    ],
    ids=str,
)
def test_a_broken_column_is_named(churn, unlabelled, change, alarm, n_rows, tmp_path):
    unlabelled[:n_rows].with_columns(change).write_csv(tmp_path / "new.csv")
    assert alarm in alarms(churn, tmp_path / "new.csv")


def test_a_new_unit_is_seen_in_a_column_of_mostly_zeros(customers):
    gain = (pl.col("noise") > 1.4) * pl.col("noise").exp()
    old, new = (customers(1000, seed).drop("spend").with_columns(gain=gain) for seed in (0, 1))
    model = tercet.train(old, "churned", **QUICK)
    assert tercet.monitor(model, new.with_columns(pl.col("gain") * 100)).alarms[0] == (
        "'gain' is about 100 times larger than in training, as if its unit had changed."
    )


def test_a_few_gaps_and_new_categories_are_told_but_raise_no_alarm(churn, unlabelled):
    table = unlabelled.clone()
    table[list(range(30)), "plan"], table[list(range(60)), "age"] = "family", None
    found = tercet.monitor(churn, table)
    assert not found.needs_attention
    assert column(found, "plan")["new_categories"] == ["family"]
    assert column(found, "age")["gap_share"] == pytest.approx(0.02)
    assert "'age' is empty in 60 rows, and never was in training." in found.data["notes"]


def test_predictions_show_a_change_that_no_column_does(churn, unlabelled):
    table = unlabelled.with_columns(pl.col("usage").sort(), pl.col("age").sort(descending=True))
    found = tercet.monitor(churn, table)
    assert found.data["drift"] == 0
    assert ("predictions", "churned") in alarms(churn, table)


@pytest.mark.parametrize("name", ["churn", "spend"])
def test_labels_show_a_change_that_the_inputs_do_not(name, request, fresh):
    model = request.getfixturevalue(name)
    target = model.heads[0].task.target
    table = fresh.with_columns(pl.when(pl.int_range(3000) < 300).then(pl.col(target).shuffle(0)))
    found = tercet.monitor(model, table)
    assert alarms(model, table) == [("performance", target)]
    assert found.data["targets"][0]["n_labelled"] == 300
    score = tercet.evaluate(model, table).scores[target][0]
    assert found.data["targets"][0]["measured"] == vars(score)


def test_labels_of_a_new_class_need_attention(churn, fresh):
    table = fresh.clone()
    table[list(range(300)), "churned"] = "paused"
    assert alarms(churn, table) == [("classes", "churned")]


@pytest.mark.parametrize("metric", ["log_loss", "accuracy", "roc_auc", "f1"])
def test_the_estimate_follows_the_true_score_to_harder_rows(customers, metric):
    model = tercet.train(customers(6000).drop("spend"), "churned", metric=metric, **QUICK)
    table = customers(30_000, seed=1).filter(pl.col("usage").is_between(0, 1), pl.col("age") > 50)
    (target,) = tercet.monitor(model, table).data["targets"]
    assert target["estimate"] == pytest.approx(target["measured"]["value"], abs=0.025)
    assert abs(target["estimate"] - target["estimate_in_training"]) > 0.05


def test_the_estimate_of_a_regression_follows_the_width_of_its_bands(customers):
    def table(n_rows, seed):
        noisy = 3.0 * pl.col("age") + pl.col("age") ** 2 / 200 * pl.col("noise")
        return customers(n_rows, seed).select("age", "usage", y=noisy)

    model = tercet.train(table(6000, 0), "y", **QUICK)
    old = table(20_000, 1).filter(pl.col("age") > 65)
    (target,) = tercet.monitor(model, old).data["targets"]
    assert target["estimate"] == pytest.approx(target["measured"]["value"], rel=0.1)
    assert target["coverage"] == pytest.approx(0.9, abs=0.03)
    assert ("estimate", "y") in alarms(model, old.drop("y"))


def test_a_date_that_moves_on_is_no_alarm_even_with_a_trend(customers):
    def table(first, seed):
        rows = dated(customers(1000, seed).drop("churned"), first, 1461)
        return rows.with_columns(pl.col("spend") + (pl.col("day") - FIRST_DAY).dt.total_days() / 40)

    model, later = tercet.train(table(0, 0), "spend", **QUICK), table(1461, 1)
    found = tercet.monitor(model, later, time_column="day")
    assert found.data["targets"][0]["prediction_shift"] > 1
    assert found.alarms == []
    assert ("drift", None) in alarms(model, later.with_columns(pl.col("usage") + 1))
    assert ("gaps", "day") in alarms(model, later.with_columns(day=None))
    assert ("drift", None) in alarms(model, later.with_columns(day=datetime.date(1970, 1, 1)))


def test_a_number_that_is_the_clock_or_is_ignored_is_no_alarm(customers, churn, unlabelled):
    table = customers(2000).drop("churned").with_columns(week=pl.int_range(2000) // 20)
    table = table.with_columns(pl.col("spend") + pl.col("week") / 2)
    model = tercet.train(table[:1000], "spend", time_column="week", **QUICK)
    found = tercet.monitor(model, table[1000:])
    assert (found.alarms, found.data["time_column"]) == ([], "week")
    assert alarms(churn, unlabelled.with_columns(pl.col("age") * 12), ignore="Age") == []


def test_the_latest_period_counts_and_a_mended_one_does_not(churn, unlabelled):
    def broken(rows):
        usage = pl.when(~pl.int_range(3000).is_in(list(rows))).then("usage")
        return (
            dated(unlabelled, 0, 120).with_columns(usage).sample(fraction=1, shuffle=True, seed=0)
        )

    past = tercet.monitor(churn, broken(range(250)), time_column="day")
    assert not past.needs_attention
    assert [bool(period["alarms"]) for period in past.data["periods"]] == [True] + [False] * 11
    assert not tercet.monitor(churn, broken(range(2750, 3000))).needs_attention
    now = tercet.monitor(churn, broken(range(2750, 3000)), time_column="day")
    assert now.alarms[0].startswith("Since 2023-04-21: 'usage' is empty in 100% of rows")
    recent = tercet.monitor(churn, broken(()), time_column="day", since="2023-04-01")
    assert (recent.data["n_rows"], recent.data["first"]) == (750, "2023-04-01")


def test_it_reads_the_requests_that_this_model_answered_from_a_log(churn, fresh, tmp_path):
    path, log = tmp_path / "model.tercet", LogWriter(tmp_path / "log.sqlite")
    tercet.save(churn, path)
    with pytest.raises(tercet.DataError, match="no requests yet"):
        tercet.monitor(path, log.path)
    records, answers = fresh[:400, :4].to_dicts(), [{"prediction": "no"}] * 400
    entries = entries_of(load_with_checksum(path)[1], records, answers)
    entries = [entry._replace(time=1.7e9 + 60 * at) for at, entry in enumerate(entries)]
    log.add_predictions(entries_of("other", [{**records[0], "age": None}] * 400, answers) + entries)
    labels = zip(entries[:150], fresh["churned"], strict=False)
    log.add_feedback([(entry.id, "churned", label) for entry, label in labels])
    log.close()
    found = tercet.monitor(path, log.path).data
    assert (found["n_rows"], len(found["periods"]), found["alarms"]) == (400, 4, [])
    score = tercet.evaluate(churn, fresh[:150]).scores["churned"][0]
    assert found["targets"][0]["measured"]["value"] == pytest.approx(score.value)
    assert found["notes"] == ["Left out 400 requests that another model answered."]


def test_texts_classes_weights_and_several_targets_are_monitored(customers, tmp_path):
    def table(seed, words):
        generator, rows = np.random.default_rng(seed), customers(600, seed)
        notes = [" ".join(generator.choice(words, 6)) + f" {label}" for label in rows["churned"]]
        return rows.with_columns(note=pl.Series(notes), w=pl.col("age") % 3).drop("churned")

    words = ["late", "parcel", "broken", "thanks", "quick", "refund"]
    model = tercet.train(table(0, words), ["plan", "spend"], weight="w", **QUICK)
    assert tercet.monitor(model, table(1, words), time_column="row", out=tmp_path).alarms == []
    assert ("drift", None) in alarms(model, table(1, ["zu", "spät", "kaputt"]))


def test_the_page_keeps_a_tables_text_as_text(customers, tmp_path):
    names = {"plan": "<script>plan</script>", "churned": "$\\frac{ <b>"}
    old, new = (customers(600, seed).drop("spend").rename(names) for seed in (0, 1))
    new = new.with_columns(pl.lit("<img src=x>").alias(names["plan"]))
    model = tercet.train(old, names["churned"], **QUICK)
    found = tercet.monitor(model, new, time_column="row", out=tmp_path)
    page = (tmp_path / "monitor.html").read_text(encoding="utf-8")
    assert "The model needs attention." in page
    assert "&lt;img src=x&gt;" in page
    assert "<script" not in page
    assert "<img src=x" not in page
    assert json.loads((tmp_path / "monitor.json").read_text(encoding="utf-8")) == found.data


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_column": "plan"}, "needs dates or numbers"),
        ({"time_column": "agee"}, "Did you mean 'age'"),
        ({"ignore": "churned"}, "no column 'churned'"),
        ({"since": "2024-01-01"}, "needs a log"),
        ({"since": "May", "time_column": "age"}, "takes a number"),
        ({"since": 200, "time_column": "age"}, "no rows to check"),
    ],
)
def test_a_wrong_option_is_refused(churn, unlabelled, options, message):
    with pytest.raises(tercet.TercetError, match=message):
        tercet.monitor(churn, unlabelled, **options)


def test_the_command_exits_by_its_verdict_and_imports_no_scikit_learn(churn, fresh, tmp_path):
    tercet.save(churn, tmp_path / "model.tercet")
    script = "import sys; sys.modules['sklearn'] = None; from tercet.cli import main; main()"
    for table, status, words in (
        (fresh, 0, "All is well."),
        (fresh.with_columns(age=None), 1, "! 'age' is empty in 100% of rows"),
        (fresh.drop("age"), 2, "lacks 1 column"),
    ):
        table.write_csv(tmp_path / "new.csv")
        command = [sys.executable, "-c", script, "monitor", "model.tercet", "new.csv"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, words in done.stdout + done.stderr) == (status, True), done.stderr
    assert (tmp_path / "tercet-monitor" / "monitor.html").is_file()


def test_it_fires_on_bank_marketing_in_time_order_and_not_when_shuffled(real_data):
    table = tercet.read_table(real_data / "tabular" / "bank_marketing.csv.gz")[::4].drop("duration")
    for rows, is_drifting in (
        (table, True),
        (table.sample(fraction=1, shuffle=True, seed=0), False),
    ):
        model = tercet.train(rows[:7000], "y", **QUICK)
        assert tercet.monitor(model, rows[7000:].drop("y")).needs_attention == is_drifting
