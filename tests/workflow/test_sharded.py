"""The workflow on shards in this process, against the rows in memory."""

import datetime
import os
import signal

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn import metrics

import tercet
from tercet.core.deadline import deadline, time_is_up
from tercet.core.errors import DataError, ParameterError
from tercet.report.page import Report
from tercet.tables.options import ReadOptions
from tercet.workflow.settings import Settings
from tercet.workflow.sharded import portfolio, sampling, summary
from tercet.workflow.sharded.run import run_on_shards


def write(frame, folder, n_files=3, suffix="parquet"):
    folder.mkdir()
    for at, part in enumerate(frame.iter_slices(-(-len(frame) // n_files))):
        getattr(part, f"write_{suffix}")(folder / f"part-{at}.{suffix}")
    return folder


@pytest.fixture
def train(tmp_path):
    def trained(frame, *targets, test=None, n_files=3, suffix="parquet", models="linear", **more):
        folder = write(frame, tmp_path / str(len(list(tmp_path.iterdir()))), n_files, suffix)
        done = run_on_shards(folder, targets, Settings(models=models, **more), ReadOptions(), test)
        done.model.report = Report(done, 0)
        return done.model

    return trained


def findings(model, kind):
    return [each["message"] for each in model.report.data["findings"] if each["kind"] == kind]


def rows_in_test(model, frame):
    return frame[model.report.test["row"] - 1]


def scores(model, at=0):
    return {score.metric: score.value for score in model.heads[at].scores}


def test_the_model_is_near_the_truth_and_its_scores_are_those_of_its_test_rows(train, customers):
    frame = customers(6000).drop("spend")
    model = train(frame, "churned", models=(), suffix="csv")
    rows = rows_in_test(model, frame)
    chances, truth = model.predict_proba(rows)[:, 1], rows["churned"] == "yes"
    signal = 1.5 * rows["usage"] + (rows["age"] - 49) / 15 + 1.5 * (rows["plan"] == "basic") - 2
    assert np.abs(chances - 1 / (1 + np.exp(-signal.to_numpy()))).mean() < 0.03
    assert 500 < len(rows) < 700
    assert scores(model)["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
    assert scores(model)["f1"] == pytest.approx(metrics.f1_score(truth, chances > 0.5))
    assert scores(model)["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(truth, chances), abs=1e-4
    )
    assert {trial.name for trial in model.heads[0].trials} > {"boosted trees", "baseline"}
    assert "3 shards" in model.report.html
    assert "ross-valid" not in model.report.html


def test_the_cut_into_files_does_not_matter(train, customers):
    frame = customers(2000).drop("churned")
    one, many = (train(frame, "spend", n_files=count) for count in (1, 7))
    assert one.report.test["row"].equals(many.report.test["row"])
    assert_allclose(one.predict(frame), many.predict(frame), rtol=1e-6)


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (["churned"], {"metric": "f1"}),
        (["churned"], {"costs": "0,1;5,0", "positive": "no"}),
        (["plan"], {"metric": "roc_auc"}),
        (["spend"], {"objective": "poisson"}),
        (["churned", "is_old"], {}),
    ],
)
def test_evaluating_a_folder_gives_the_scores_of_one_table(
    train, customers, tmp_path, targets, options
):
    frame = customers(1500).with_columns(
        is_old=pl.col("usage") + pl.col("noise") > 0, w=pl.col("age") % 4
    )
    model = train(frame, *targets, weight="w", **options)
    folder = write(frame.sort(targets[0]), tmp_path / "labelled", 5, "csv")
    (folder / "header.csv").write_text(",".join(frame.columns) + "\n")
    summed, whole = (tercet.evaluate(model, rows, weight="w") for rows in (folder, frame))
    assert summed.n_rows == whole.n_rows < len(frame)
    assert summed.multilabel == pytest.approx(whole.multilabel)
    for target in targets:
        for own, other in zip(summed.scores[target], whole.scores[target], strict=True):
            is_binned = own.metric in ("roc_auc", "average_precision")
            assert own.metric == other.metric
            assert own.value == pytest.approx(other.value, abs=3e-4 if is_binned else 1e-9)
            assert own.high - own.low == pytest.approx(other.high - other.low, rel=0.6, abs=1e-3)


def test_copies_groups_and_times_stay_on_one_side(train, customers):
    frame = customers(1000).drop("spend")
    twice = pl.concat([frame, frame])
    assert set(rows_in_test(train(twice, "churned"), twice).group_by(pl.all()).len()["len"]) == {2}
    frame = frame.with_columns(shop=pl.int_range(1000) % 50)
    held = rows_in_test(train(frame, "churned", group="shop"), frame)
    assert set(held["shop"].value_counts()["count"]) == {20}
    days = pl.lit(datetime.date(2024, 1, 1)) + pl.duration(days=pl.col("shop"))
    frame = frame.with_columns(day=days)
    held = rows_in_test(train(frame, "churned", time_column="day"), frame)
    assert sorted(set(held["shop"])) == list(range(45, 50))
    assert train(frame, "churned", time_column="row").report.test["row"].min() == 901


def test_inputs_with_few_values_are_on_every_side(train, customers):
    frame = customers(3000).select("plan", "churned", decade=pl.col("age") // 10)
    held = rows_in_test(train(frame, "churned"), frame)
    assert held.n_unique(["plan", "decade"]) >= 18


def test_a_split_column_or_a_test_table(train, customers, tmp_path):
    frame = (
        customers(1000)
        .drop("spend")
        .with_columns(part=pl.Series(["Train"] * 3 + ["test"]).gather(np.arange(1000) % 4))
    )
    model = train(frame, "churned", split_column="part")
    assert model.report.test["row"].to_list() == list(range(4, 1001, 4))
    other = write(customers(300, seed=1), tmp_path / "other")
    model = train(frame, "churned", test=other, ignore="part")
    assert model.report.test["row"].to_list() == list(range(1, 301))
    assert scores(model) == {
        s.metric: pytest.approx(s.value) for s in tercet.evaluate(model, other).scores["churned"]
    }
    assert not findings(model, "shared rows")
    assert findings(train(frame, "churned", test=frame[:200], ignore="part"), "shared rows")
    with pytest.raises(DataError, match="cannot name folds"):
        train(frame.with_columns(part=pl.col("age") % 5), "churned", split_column="part")


def test_checks_and_counts_hold_where_the_client_sees_a_sample(train, customers, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 2000)
    n = 40_000
    frame = (
        customers(n)
        .drop("spend")
        .with_columns(
            line=pl.int_range(n),
            same=pl.lit("x"),
            rare=pl.int_range(n) == 12_345,
            copy=pl.col("churned").str.to_uppercase(),
            churned=pl.when(pl.int_range(n) % 1000 > 0).then("churned").otherwise(pl.lit("?")),
            usage=pl.when(pl.int_range(n) % 10 > 0).then("usage"),
        )
    )
    model = train(frame, "churned", min_precision=0.8)
    assert model.schema.names == ["age", "usage", "plan", "noise", "rare"]
    assert findings(model, "rows left out") == ["Left out 40 rows with no value for the target."]
    assert model.profile.n_rows == n - 40
    assert model.profile.gap_shares[1] == (4000 - 40) / (n - 40)
    assert model.report.data["n_test_rows"] > 1.5 * len(model.report.test)
    assert 0.76 < scores(model)["precision"] < 0.87
    assert findings(model, "samples")


def test_groups_are_asked_about_though_a_sample_has_one_row_of_each(train, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 2000)
    generator, who = np.random.default_rng(0), np.arange(100_000) % 20_000
    traits = generator.normal(size=(20_000, 3))[who]
    frame = pl.DataFrame(traits, ["a", "b", "y"]).with_columns(
        patient_id=7 * who, c=generator.random(len(who))
    )
    assert "--group patient_id" in findings(train(frame, "y"), "groups")[0]


def test_a_class_too_rare_for_a_sample_is_learned_and_misleads_no_check(train, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 2000)
    generator, n = np.random.default_rng(0), 400_000
    frame = pl.DataFrame({"x": generator.normal(size=n), "flag": generator.random(n) < 0.5})
    frame = frame.with_columns(y=pl.col("x") + 0.3 * generator.logistic(size=n) > 4.2)
    model = train(frame.with_columns(copy=pl.col("y")), "y")
    assert frame["y"].mean() < 4e-4
    assert model.schema.names == ["x", "flag"]
    assert model.predict_proba(frame)[:, 1].mean() == pytest.approx(frame["y"].mean(), rel=0.5)
    assert scores(model)["roc_auc"] > 0.95


def test_many_levels_are_bounded_and_do_not_leak(train, monkeypatch):
    monkeypatch.setattr(summary, "MOST_LEVELS", 500)
    generator = np.random.default_rng(0)
    shops = [f"s{number}" for number in generator.integers(0, 900, 5000)]
    frame = pl.DataFrame({"shop": shops, "x": generator.random(5000), "y": np.arange(5000) // 2500})
    model = train(frame, "y", models=())
    assert max(len(column.levels) for column in model.schema.columns) == 500
    assert not model.report.data["targets"][0]["beats_baseline"]
    assert max(trial.score for trial in model.heads[0].trials) < 0.7


def test_a_class_that_only_late_rows_have(train, customers):
    frame = customers(1000).with_columns(
        plan=pl.when(pl.int_range(1000) < 990).then("plan").otherwise(pl.lit("new"))
    )
    model = train(frame, "plan", time_column="row", models=())
    assert model.predict_proba(frame).shape == (1000, 4)
    assert np.isfinite(scores(model)["log_loss"])


def test_intervals_cover_and_labels_keep_their_spelling(train, customers):
    frame = customers(5000).with_columns(
        churned=pl.col("churned").replace_strict({"yes": "TRUE", "no": "FALSE"})
    )
    model = train(frame, "spend", "churned", suffix="csv")
    assert model.report.data["targets"][0]["interval_coverage"] == pytest.approx(0.9, abs=0.05)
    assert set(tercet.predict(model, frame).frame["prediction_churned"]) == {"TRUE", "FALSE"}


def test_labels_from_parquet_keep_their_type(train, customers):
    frame = customers(300).with_columns(churned=(pl.col("churned") == "yes").cast(pl.Float64))
    model = train(frame, "churned")
    assert tercet.predict(model, frame).frame["prediction"].dtype == pl.Float64


def test_a_deadline_that_has_passed_still_gives_a_tested_model(train, customers):
    with deadline(0):
        model = train(customers(1000), "churned", models=())
    assert model.report.data["n_test_rows"] > 50
    assert "boosted trees" not in model.leaderboard["name"]


def test_ctrl_c_gives_the_best_model_so_far(train, customers, monkeypatch):
    make = portfolio.Portfolio._booster

    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGINT)
        while not time_is_up():
            pass
        return make(*arguments)

    monkeypatch.setattr(portfolio.Portfolio, "_booster", interrupted)
    model = train(customers(1000).drop("spend"), "churned", models=())
    assert findings(model, "interrupted")
    assert model.report.data["targets"][0]["beats_baseline"]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"folds": 3}, "--folds"),
        ({"interpretable": True}, "--interpretable"),
        ({"models": "linear,svm"}, "--models svm"),
        ({"group": "plan", "time_column": "age"}, "--group with --time-column"),
        ({"objective": "quantile:0.9"}, "--objective"),
    ],
)
def test_what_needs_all_rows_is_refused_by_name(train, customers, options, name):
    with pytest.raises(ParameterError, match=name):
        train(customers(200), "spend", **options)


def test_an_update_knows_the_rows_that_the_shards_had(train, customers):
    frame = customers(1000).drop("spend")
    found = tercet.update(train(frame, "churned", models=()), customers(400, seed=1), history=frame)
    assert not any("history" in note for note in found.notes)


def test_a_folder_is_predicted_file_by_file_and_nothing_is_replaced(train, customers, tmp_path):
    frame = customers(600).drop("spend")
    model, folder, out = train(frame, "churned"), tmp_path / "new", tmp_path / "out"
    for (plan,), rows in frame.partition_by("plan", as_dict=True).items():
        (folder / f"plan={plan}").mkdir(parents=True)
        rows.drop("plan").write_parquet(folder / f"plan={plan}" / "0.pq")
    assert tercet.predict(model, folder, out=out).n_rows == 600
    own = pl.read_parquet(out / "plan=pro" / "0.pq.parquet", hive_partitioning=False)
    assert_frame_equal(own, tercet.predict(model, frame.filter(plan="pro")).frame.drop("plan"))
    assert tercet.predict(model, folder, out=tmp_path / "one.csv").n_rows == 600
    for place, message in ((out, "not empty"), (folder / "scored", "part of that table")):
        with pytest.raises(ParameterError, match=message):
            tercet.predict(model, folder, out=place)
    (folder / "z.csv").write_text("age\n1\n")
    with pytest.raises(DataError, match=r"z\.csv"):
        tercet.predict(model, folder, out=tmp_path / "failed")
    assert not (tmp_path / "failed").exists()
