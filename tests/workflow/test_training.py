"""`tercet.train` on tables whose truth is known."""

import datetime
import logging
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tercet
from tercet import metrics
from tercet.workflow import search, study

QUICK = {"models": "linear", "folds": 3}


@pytest.fixture(scope="module")
def churn(customers):
    return tercet.train(customers(1500).drop("spend"), "churned")


@pytest.fixture(scope="module")
def spend(customers):
    return tercet.train(customers(1500).drop("churned"), "spend")


@pytest.fixture(scope="module")
def fresh(customers):
    return customers(20_000, seed=1)


def facts(model):
    return model.report.data["targets"][0]


def test_probabilities_come_close_to_the_true_ones(churn, fresh):
    signal = 1.5 * fresh["usage"] + (fresh["age"] - 49) / 15 + 1.5 * (fresh["plan"] == "basic") - 2
    assert churn.classes_.tolist() == ["no", "yes"]
    assert facts(churn)["positive"] == "yes"
    # A fit that is told the true form of the model is off by 0.021 on these rows.
    errors = churn.predict_proba(fresh)[:, 1] - 1 / (1 + np.exp(-signal.to_numpy()))
    assert np.abs(errors).mean() < 2 * 0.021
    assert churn.leaderboard["name"][-1] == "baseline"
    assert facts(churn)["beats_baseline"]
    assert facts(churn)["importances"][0]["column"] == "usage"


def test_a_regression_reaches_the_noise_and_its_intervals_cover(spend, fresh):
    assert metrics.root_mean_squared_error(fresh["spend"], spend.predict(fresh)) < 5.15
    lower, upper = spend.predict_interval(fresh).T
    assert fresh["spend"].is_between(lower, upper).mean() == pytest.approx(0.9, abs=0.03)


def test_the_reported_score_is_that_of_the_written_predictions(churn, customers):
    tested, crossed = churn.report.test, churn.report.out_of_fold
    assert sorted([*tested["row"], *crossed["row"]]) == list(range(1, 1501))
    assert tested["actual"].equals(customers(1500)["churned"].gather(tested["row"] - 1))
    loss = metrics.log_loss(tested["actual"], tested["probability_yes"])
    assert facts(churn)["test"]["log_loss"]["value"] == pytest.approx(loss)


@pytest.mark.parametrize("name", ["churn", "spend"])
def test_every_form_of_a_model_and_of_a_row_gives_the_same_answer(name, request, fresh, tmp_path):
    model, rows = request.getfixturevalue(name), fresh[:40].with_columns(pl.col("usage").shift(1))
    method = "predict_proba" if name == "churn" else "predict"
    expected = getattr(model, method)(rows)
    tercet.save(model, tmp_path / "model.tercet")
    rows.write_csv(tmp_path / "rows.csv")
    for copy in tercet.load(tmp_path / "model.tercet"), pickle.loads(pickle.dumps(model)):
        answer = getattr(copy, method)
        for form in (rows, rows.to_pandas(), rows[:, ::-1], rows.to_dicts(), tmp_path / "rows.csv"):
            assert_allclose(answer(form), expected, rtol=1e-5)
        for one in (
            rows[3:4],
            rows.row(3, named=True),
            rows[3:4].cast(pl.String).row(0, named=True),
        ):
            assert_allclose(answer(one), expected[3:4], rtol=1e-5)


def test_contributions_add_up_to_the_score(churn, spend, fresh):
    parts, base = churn.explain(fresh[:30])
    chances = churn.predict_proba(fresh[:30])
    assert_allclose(parts.sum_horizontal() + base, np.log(chances[:, 1] / chances[:, 0]), atol=1e-5)
    parts, base = spend.explain(fresh[:30])
    assert_allclose(parts.sum_horizontal() + base, spend.predict(fresh[:30]), rtol=1e-6)
    assert np.polyfit(fresh["usage"][:30], parts["usage"], 1)[0] == pytest.approx(15, rel=0.1)


@pytest.mark.parametrize(
    "family", ["boosting", "forest", "neural", "svm", "neighbors", "bayes", "tree", "rules"]
)
def test_each_family_learns_three_classes_and_explains_them(family, penguins):
    model = tercet.train(penguins, "species", models=family, folds=2)
    assert facts(model)["test"]["accuracy"]["value"] > 0.88
    rows = pl.read_csv(penguins, null_values="NA").fill_null("NA")[::40]
    parts, base = model.explain(rows)
    head = model.heads[0]
    assert_allclose(
        parts.sum_horizontal() + base, head.blend.scores(model._values(rows)).max(axis=1), atol=1e-4
    )
    kinds = [finding["kind"] for finding in model.report.data["findings"]]
    assert ("holds rows" in kinds) == (family in ("svm", "neighbors"))


def test_the_model_does_not_depend_on_the_threads(churn, customers, fresh):
    other = tercet.train(customers(1500).drop("spend"), "churned", n_jobs=1)
    assert_array_equal(other.predict_proba(fresh[:500]), churn.predict_proba(fresh[:500]))


@pytest.mark.parametrize("target", ["churned", "spend"])
def test_shuffled_labels_are_no_better_than_the_baseline(customers, target):
    model = tercet.train(customers().with_columns(pl.col(target).shuffle(0)), target)
    assert facts(model)["verdict"] == "The model is no better than the baseline."


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_targets_unit_does_not_matter(customers, unit):
    table = customers().drop("churned").with_columns(pl.col("spend") * unit)
    assert (
        facts(tercet.train(table, "spend", models="boosting", folds=2))["test"]["r2"]["value"]
        > 0.85
    )


def test_a_gain_that_too_few_test_rows_cannot_prove_is_only_probable(customers, fresh):
    model = tercet.train(customers().drop("spend"), "churned", test=fresh[:2], **QUICK)
    assert facts(model)["verdict"] == "The model is probably better than the baseline."


def test_a_test_table_is_never_learned_from(customers, fresh):
    table, test = customers().drop("churned"), fresh[:300]
    first, second = (
        tercet.train(table, "spend", test=rows, **QUICK)
        for rows in (test, test.with_columns(pl.col("spend") * 9))
    )
    assert_array_equal(first.predict(test), second.predict(test))
    assert facts(first)["test"]["rmse"]["value"] == pytest.approx(
        metrics.root_mean_squared_error(test["spend"], first.predict(test))
    )
    again = tercet.train(table, "spend", test=table[:200], **QUICK)
    assert "shared rows" in [finding["kind"] for finding in again.report.data["findings"]]


def test_the_test_rows_labels_reach_only_the_last_fit(customers):
    table = (
        customers().drop("churned").with_columns(part=pl.Series(["train"] * 450 + ["Test"] * 150))
    )
    changed = table.with_columns(pl.col("spend") + 1000 * (pl.col("part") == "Test"))
    first, second = (
        tercet.train(rows, "spend", split_column="part", **QUICK) for rows in (table, changed)
    )
    assert first.report.test["row"].to_list() == list(range(451, 601))
    assert first.report.test["prediction"].equals(second.report.test["prediction"])
    assert second.predict(table).mean() - first.predict(table).mean() == pytest.approx(
        250, rel=0.05
    )


def test_groups_and_duplicates_cannot_flatter_the_score():
    generator = np.random.default_rng(0)
    who, (trait, effect) = np.arange(1200) // 6, generator.normal(size=(2, 200))
    table = pl.DataFrame(
        {"who": who, "trait": trait[who], "other": generator.normal(size=1200), "y": effect[who]}
    )
    options = {"models": "forest", "folds": 3}
    assert facts(tercet.train(table, "y", **options))["beats_baseline"]
    assert not facts(tercet.train(table, "y", group="who", **options))["beats_baseline"]
    assert not facts(tercet.train(table.drop("other"), "y", **options))["beats_baseline"]


def test_with_a_time_column_the_latest_rows_are_the_test(customers):
    days = np.random.default_rng(0).permutation(600)
    table = customers().with_columns(
        day=pl.Series([datetime.date(2020, 1, 1) + datetime.timedelta(int(d)) for d in days])
    )
    table = table.with_columns(
        pl.when(pl.Series(days > 450)).then(pl.lit("paused")).otherwise("churned").alias("churned")
    )
    model = tercet.train(table, "churned", time_column="day", models="linear,boosting")
    assert sorted(days[model.report.test["row"] - 1]) == list(range(480, 600))
    assert model.predict_proba(table).shape == (600, 3)


def test_weights_govern_the_fit_and_the_score(customers, fresh):
    table = customers(1000).drop("churned").with_columns(weight=pl.Series([1.0, 1e-6] * 500))
    table = table.with_columns(pl.col("spend") + 100 * (pl.col("weight") < 1))
    model = tercet.train(table, "spend", weight="weight", models="linear,boosting", folds=3)
    assert "weight" not in model.schema.names
    assert facts(model)["test"]["rmse"]["value"] < 7
    assert metrics.root_mean_squared_error(fresh["spend"], model.predict(fresh)) < 6


@pytest.mark.parametrize("labels", [(False, True), (7, -1), (0.0, 1.0), ("Nein", "Ja")], ids=str)
def test_labels_come_back_in_their_own_type(customers, labels, tmp_path):
    table = customers().select(
        "usage", y=pl.col("churned").replace_strict(dict(zip(("no", "yes"), labels, strict=True)))
    )
    tercet.save(tercet.train(table, "y", **QUICK), tmp_path / "model.tercet")
    answers = (
        tercet.load(tmp_path / "model.tercet").predict([{"usage": -9.0}, {"usage": 9.0}]).tolist()
    )
    assert [(answer, type(answer)) for answer in answers] == [
        (label, type(label)) for label in labels
    ]
    assert tercet.evaluate(tmp_path / "model.tercet", table).n_rows == 600


def test_labels_are_written_as_the_file_had_them_and_a_question_mark_is_none(customers, tmp_path):
    table = customers().select("usage", y=pl.col("churned").replace({"yes": "TRUE", "no": "FALSE"}))
    table.write_csv(tmp_path / "table.csv")
    model = tercet.train(tmp_path / "table.csv", "y", **QUICK)
    scored = tercet.predict(model, tmp_path / "table.csv").frame
    assert set(scored["prediction"]) == {"TRUE", "FALSE"}
    assert scored.columns[-1] == "probability_TRUE"
    assert tercet.evaluate(model, tmp_path / "table.csv").n_rows == 600
    table = customers().drop("spend")
    table[list(range(30)), "churned"] = "?"
    assert tercet.train(table, "churned", **QUICK).report.data["n_rows"] == 570


def test_decisions_meet_their_floors_and_costs_on_new_rows(customers, fresh):
    def trained(**options):
        model = tercet.train(customers(3000).drop("spend"), "churned", **options, **QUICK)
        return model, (fresh["churned"] == "yes", model.predict(fresh) == "yes")

    assert 0.9 < metrics.precision_score(*trained(min_precision=0.9)[1]) < 0.97
    assert 0.95 < metrics.recall_score(*trained(min_recall=0.95)[1]) < 0.98
    assert metrics.f1_score(*trained(metric="f1")[1]) > metrics.f1_score(*trained()[1])
    model, (_, decided) = trained(costs="0,1;9,0")
    assert_array_equal(decided, model.predict_proba(fresh)[:, 1] > 0.1)


def test_a_costs_file_is_matched_by_label(customers, tmp_path):
    (tmp_path / "costs.csv").write_text("true,yes,no\nyes,0,9\nno,1,0\n")
    model = tercet.train(customers(), "churned", costs=tmp_path / "costs.csv", **QUICK)
    assert model.heads[0].decision.costs.costs == ((0, 1), (9, 0))


def test_objectives_aim_at_their_own_center(customers, fresh):
    table, options = customers(1500).drop("churned"), {"models": "linear,boosting", "folds": 3}
    above = tercet.train(table, "spend", objective="quantile:0.9", **options).predict(fresh)
    assert np.mean(fresh["spend"].to_numpy() < above) == pytest.approx(0.9, abs=0.03)
    counts = table.with_columns(spend=np.random.default_rng(0).poisson(np.exp(table["usage"])))
    model = tercet.train(counts, "spend", objective="poisson", task="regression", **options)
    assert np.median(model.predict(fresh) / np.exp(fresh["usage"].to_numpy())) == pytest.approx(
        1, abs=0.1
    )
    wild = table.with_columns(pl.col("spend") + 1e4 * (pl.int_range(1500) % 50 == 0))
    robust = tercet.train(wild, "spend", objective="huber", **options)
    assert metrics.mean_absolute_error(fresh["spend"], robust.predict(fresh)) < 5


def test_several_targets_are_learned_and_scored_together(customers, fresh):
    table = customers().with_columns(large=pl.col("spend") > 70).drop("spend")
    model = tercet.train(table, ["churned", "large"], **QUICK)
    assert model.predict(fresh[:5]).shape == model.predict_proba(fresh[:5]).shape == (5, 2)
    assert model.predict_proba(fresh)[:, 1].mean() > 0.6
    tested = model.report.test
    wrong = [
        (tested[f"actual_{name}"] != tested[f"prediction_{name}"]).mean()
        for name in ("churned", "large")
    ]
    assert model.report.data["multilabel"]["hamming_loss"] == pytest.approx(np.mean(wrong))


def test_a_readable_model_prints_the_numbers_that_it_uses(customers):
    model = tercet.train(customers(1500).drop("churned"), "spend", interpretable=True)
    formula = facts(model)["description"].split("=", 1)[1].rsplit("\n", 1)[0].replace("\n", " ")
    for level in ("basic", "plus", "pro"):
        formula = formula.replace(f"[plan is {level}]", str(level == "basic"))
    row = {"age": 30, "usage": 1.0, "noise": 0.0, "plan": "basic"}
    assert eval(formula, dict(row)) == pytest.approx(model.predict(row)[0], rel=1e-3)
    (cost,) = (f["scores"] for f in model.report.data["findings"] if f["kind"] == "interpretable")
    assert cost["interpretable"] == pytest.approx(cost["unrestricted"], rel=0.03)


def test_a_tight_latency_bound_keeps_the_model_small(customers, churn):
    model = tercet.train(customers(1500).drop("spend"), "churned", max_latency=0.1)
    assert 1 <= len(model.heads[0].blend.members) <= 2
    assert facts(model)["beats_baseline"]


def fail_at(monkeypatch, name, error):
    attempt = search.Search._attempt

    def failing(self, candidate, *more):
        if candidate.name == name:
            raise error
        return attempt(self, candidate, *more)

    monkeypatch.setattr(search.Search, "_attempt", failing)


def test_an_interrupt_keeps_the_best_model_so_far(customers, monkeypatch, tmp_path):
    fail_at(monkeypatch, "extra trees", KeyboardInterrupt)
    model = tercet.train(customers().drop("spend"), "churned", out=tmp_path)
    assert facts(model)["beats_baseline"]
    assert "random forest" not in model.leaderboard["name"]
    assert tercet.load(tmp_path / "model.tercet").classes_.tolist() == ["no", "yes"]


def test_a_killed_run_resumes_to_the_same_model(
    churn, customers, fresh, monkeypatch, tmp_path, caplog
):
    table = customers(1500).drop("spend")
    with monkeypatch.context() as patch:
        fail_at(patch, "extra trees", SystemExit)
        with pytest.raises(SystemExit):
            tercet.train(table, "churned", out=tmp_path)
    fail_at(monkeypatch, "boosted trees", AssertionError)
    with caplog.at_level(logging.INFO, "tercet"):
        resumed = tercet.train(table, "churned", out=tmp_path)
    assert "Resumed boosted trees" in caplog.messages
    assert_allclose(
        resumed.predict_proba(fresh[:500]), churn.predict_proba(fresh[:500]), rtol=1e-12
    )
    assert not list(tmp_path.glob(".*"))


def test_a_deadline_that_has_passed_still_gives_a_model(customers):
    assert facts(tercet.train(customers(1500).drop("spend"), "churned", time=1e-3))[
        "beats_baseline"
    ]


def test_a_large_table_is_searched_on_a_sample_and_refitted_on_all(customers, monkeypatch):
    monkeypatch.setattr("tercet.workflow.run.work_for", lambda *_: 0.05)
    model = tercet.train(customers(20_000).drop("spend"), "churned", models="boosting")
    assert len(model.report.out_of_fold) < 8000
    trees = model.heads[0].blend.members[0].representation
    assert trees.cover.sum() / trees.n_trees == pytest.approx(0.8 * 20_000, rel=0.02)
    assert model.leaderboard["n_folds"].max() < study._FOLDS


def test_a_class_with_one_row_stays_possible(customers, fresh):
    labels = pl.Series(["yes"] + ["no"] * 49)
    model = tercet.train(customers(50).drop("spend").with_columns(churned=labels), "churned")
    assert 0.002 < model.predict_proba(fresh)[:, 1].mean() < 0.05  # about 1 in 50


def test_text_alone_has_no_readable_model():
    notes = [f"order {n} was {'late' if n % 2 else 'fine'} again" for n in range(200)]
    table = pl.DataFrame({"note": notes, "y": ["a", "b"] * 100})
    with pytest.raises(tercet.DataError, match="None of the models"):
        tercet.train(table, "y", interpretable=True)


def test_a_row_too_wide_for_the_latency_bound_still_gets_a_model():
    X = np.random.default_rng(0).normal(size=(400, 600))
    table = pl.DataFrame(X, orient="row").with_columns(y=pl.Series(X[:, 0] + X[:, 1] > 0))
    model = tercet.train(table, "y", models="boosting", folds=2)
    assert facts(model)["test"]["accuracy"]["value"] > 0.8
    assert "slow row" in [finding["kind"] for finding in model.report.data["findings"]]
