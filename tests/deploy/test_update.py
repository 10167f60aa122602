"""`tercet.update` and `tercet.rollback`."""

import datetime
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import tercet
from tercet import cli, metrics
from tercet.deploy.log import LogWriter, entries_of
from tercet.workflow import refitting, search

QUICK = {"models": "linear", "folds": 3}


@pytest.fixture(scope="module")
def history(customers):
    return customers(600).drop("churned")


@pytest.fixture(scope="module")
def changed(customers):
    """Return a function that makes rows from after a rise in prices."""
    return lambda n_rows=900, seed=1: (
        customers(n_rows, seed).drop("churned").with_columns(pl.col("spend") + 30)
    )


@pytest.fixture(scope="module")
def model(history):
    return tercet.train(history, "spend", **QUICK)


@pytest.fixture
def path(model, tmp_path):
    tercet.save(model, tmp_path / "model.tercet")
    return tmp_path / "model.tercet"


@pytest.fixture
def jobs(monkeypatch):
    """The studies that updates ask for."""
    asked, study = [], refitting.study
    monkeypatch.setattr(refitting, "study", lambda job: asked.append(job) or study(job))
    return asked


def test_a_better_challenger_is_promoted_and_going_back_loses_nothing(path, history, changed):
    path.chmod(0o600)
    first = path.read_bytes()
    done = tercet.update(path, changed(), history=history)
    second = path.read_bytes()
    assert done.is_promoted
    assert (done.kept.read_bytes(), done.kept.stat().st_mode) == (first, path.stat().st_mode)
    assert_array_equal(tercet.load(path).predict(history), done.model.predict(history))
    assert done.model.profile.n_rows == 1500
    assert done.model.predict(history).mean() - history["spend"].mean() == pytest.approx(18, abs=1)
    assert tercet.update(path, changed(seed=2), history=[history, changed()]).notes == []
    third = path.read_bytes()
    assert third != second
    undone = tercet.rollback(path)
    assert path.read_bytes() == second
    tercet.rollback(path)
    assert path.read_bytes() == first
    with pytest.raises(tercet.ModelFileError, match="did not come from an update"):
        tercet.rollback(path)
    tercet.rollback(path, to=undone.kept)
    assert path.read_bytes() == third


def test_the_comparison_is_on_the_latest_rows_which_neither_learned(model, history, changed, jobs):
    new = changed()
    (found,) = tercet.update(model, new, history=history).comparisons
    assert jobs[0].tested.numbers.tolist() == list(range(1202, 1501))
    assert jobs[0].learned.numbers.tolist() == list(range(1, 1202))
    error = metrics.root_mean_squared_error(new["spend"][601:], model.predict(new[601:]))
    assert (found.n_rows, found.current) == (299, pytest.approx(error))
    assert found.challenger == pytest.approx(np.hypot(15, 5), rel=0.1)
    assert found.gain.low < found.current - found.challenger < found.gain.high


def test_an_update_refits_the_winners_and_searches_no_more(history, changed, monkeypatch):
    model = tercet.train(history.with_row_index("id"), "spend", models="linear,boosting", folds=2)
    monkeypatch.setattr(search, "portfolio", None)
    updated = tercet.update(model, changed(), history=history).model
    tried = set(updated.leaderboard["name"]) - {"baseline", "blend"}
    assert tried == set(model.heads[0].blend.weights)
    assert updated.schema.names == model.schema.names


def test_a_challenger_that_is_not_surely_better_changes_no_file(path, history, customers):
    before = path.read_bytes()
    done = tercet.update(path, customers(150, seed=2), history=history)
    assert done.comparisons[0].gain.low < 0 < done.comparisons[0].gain.high
    assert not done.is_promoted
    assert path.read_bytes() == before
    assert [each.name for each in path.parent.iterdir()] == ["model.tercet"]
    assert tercet.update(path, customers(150, seed=2), history=history, force=True).is_promoted


def test_a_bad_batch_before_good_rows_makes_a_worse_challenger(model, history, changed, customers):
    new = pl.concat([changed(600), customers(300, seed=2).drop("churned")])
    assert tercet.update(model, new, history=history).verdict == "The challenger is worse."


@pytest.mark.parametrize("target", ["churned", "spend"])
def test_shuffled_labels_are_not_learned_though_a_timid_model_scores_better(customers, target):
    old, new = (customers(600, seed)[:, ["age", "usage", "plan", target]] for seed in (0, 1))
    model = tercet.train(old, target, **QUICK)
    done = tercet.update(model, new.with_columns(pl.col(target).shuffle(0)), history=old)
    assert done.comparisons[0].gain.low > 0
    assert not done.is_promoted
    assert "bear no relation" in done.verdict
    assert tercet.update(model, new.with_columns(-pl.col("usage")), history=old).is_promoted


def test_labels_of_one_class_promote_nothing(customers):
    old, new = (customers(600, seed).drop("spend") for seed in (0, 1))
    model = tercet.train(old, "churned", **QUICK)
    done = tercet.update(model, new.filter(pl.col("churned") == "yes"), history=old)
    assert done.comparisons[0].gain.low > 0
    assert not done.is_promoted


def test_rows_that_repeat_the_history_count_once_and_are_not_compared(model, history, changed):
    plain = tercet.update(model, changed(), history=history)
    for repeated in (history, history[:50]):
        done = tercet.update(model, pl.concat([changed(), repeated]), history=history)
        assert done.comparisons == plain.comparisons
        assert done.model.profile.n_rows == 1500
    with pytest.raises(tercet.DataError, match="has 0 such rows"):
        tercet.update(model, history, history=history)


def test_rows_that_agree_by_chance_are_all_kept(customers):
    old, new = (customers(900, seed)[:, ["plan", "churned"]] for seed in (0, 1))
    model = tercet.train(old, "churned", **QUICK)
    for table in (new[:300], pl.concat([old, new[:300]])):
        assert tercet.update(model, table, history=old, force=True).model.profile.n_rows == 1200


def test_a_growing_file_is_compared_only_where_it_has_grown(model, history, changed, jobs):
    updated = tercet.update(model, changed(), history=history).model
    with pytest.raises(tercet.DataError, match="has 0 such rows"):
        tercet.update(updated, changed(), history=history)
    done = tercet.update(updated, pl.concat([changed(), changed(91, 2)]), history=history)
    assert (done.comparisons[0].n_rows, done.notes) == (30, [])
    assert (
        "are not just the 1,500" in tercet.update(updated, changed(90, 2), history=history).notes[0]
    )


def test_groups_and_time_order_hold_in_the_comparison(history, changed, jobs):
    days = np.append(np.arange(600), 600 + np.random.default_rng(0).permutation(900))
    table = pl.concat([history, changed()]).with_columns(
        day=pl.Series([datetime.date(2020, 1, 1) + datetime.timedelta(int(day)) for day in days]),
        who=np.where(days % 2, days // 40, days % 15),
    )
    model = tercet.train(
        table[:600], "spend", time_column="day", group="who", ignore="day", **QUICK
    )
    done = tercet.update(model, table[600:], history=table[:600])
    learned, tested = (table[each.numbers - 1] for each in (jobs[0].learned, jobs[0].tested))
    assert learned["day"].max() < tested["day"].min()
    assert not set(learned["who"]) & set(tested["who"])
    assert len(learned) > 1100
    assert done.model.profile.n_rows == 1500
    known = tercet.update(model, table[600:].with_columns(pl.col("who") % 15), history=table[:600])
    assert "groups that both know" in known.notes[0]


def test_a_file_sorted_by_its_target_is_compared_on_a_fair_sample(customers, jobs):
    old, new = (customers(600, seed).drop("spend") for seed in (0, 1))
    tercet.update(tercet.train(old, "churned", **QUICK), new.sort("churned"), history=old)
    assert jobs[0].tested.target.y.mean() == pytest.approx(
        (new["churned"] == "yes").mean(), abs=0.01
    )


def test_thresholds_bands_and_the_profile_are_made_anew(customers, model, history):
    noisier = pl.col("spend") + 10 * pl.col("noise").reverse()
    new, later = (customers(9000, seed).with_columns(noisier) for seed in (1, 2))
    updated = tercet.update(model, new, history=history, force=True).model
    lower, upper = updated.predict_interval(later).T
    assert later["spend"].is_between(lower, upper).mean() == pytest.approx(0.9, abs=0.02)
    old, new, later = (customers(n, seed).drop("spend") for seed, n in enumerate((300, 6000, 9000)))
    new, later = (rows.with_columns(pl.col("usage") - 1.5) for rows in (new, later))
    model = tercet.train(old, "churned", min_recall=0.9, **QUICK)
    updated = tercet.update(model, new, history=old).model
    recalls = [
        metrics.recall_score(later["churned"] == "yes", each.predict(later) == "yes")
        for each in (model, updated)
    ]
    assert recalls[0] < 0.8 < 0.9 < recalls[1] < 0.94
    assert [tercet.monitor(each, later).needs_attention for each in (model, updated)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("labels", [("no", "yes", "paused"), (0, 1, -1)], ids=str)
def test_new_levels_and_classes_are_learned(customers, labels, tmp_path):
    coded = pl.col("churned").replace_strict({"no": labels[0], "yes": labels[1]})
    old, new = (customers(600, seed).drop("spend").with_columns(coded) for seed in (0, 1))
    new[list(range(0, 600, 4)), "plan"], new[list(range(0, 600, 4)), "churned"] = "trial", labels[2]
    new.write_csv(tmp_path / "new.csv")
    model = tercet.train(old, "churned", **QUICK)
    updated = tercet.update(model, tmp_path / "new.csv", history=old).model
    assert updated.classes_.tolist() == list(labels)
    assert updated.predict(new[::4]).tolist() == [labels[2]] * 150


def test_texts_weights_costs_and_several_targets_are_updated(customers, tmp_path):
    def table(seed, word):
        rows, generator = customers(600, seed), np.random.default_rng(seed)
        notes = [" ".join(generator.choice(list("abcdefgh"), 5)) for _ in range(600)]
        note = pl.Series(notes) + pl.when(pl.col("churned") == "yes").then(pl.lit(word)).otherwise(
            pl.lit("")
        )
        return rows.with_columns(note=note, w=pl.col("age") % 3, large=pl.col("spend") > 90).drop(
            "spend"
        )

    old, new, costs = table(0, " leaving"), table(1, " goodbye"), tmp_path / "costs.csv"
    model = tercet.train(old, ["churned", "large"], weight="w", **QUICK)
    done = tercet.update(model, new, history=old)
    assert done.is_promoted
    assert tercet.evaluate(done.model, table(2, " goodbye")).scores["churned"][1].value > 0.97
    costs.write_text("true,yes,no\nyes,0,9\nno,1,0\n")
    model = tercet.train(old, "churned", costs=costs, **QUICK)
    costs.unlink()
    updated = tercet.update(model, new, history=old, force=True).model
    assert updated.heads[0].decision.costs.costs == ((0, 1), (9, 0))


def test_it_learns_from_the_feedback_in_a_log(model, history, changed, tmp_path):
    new, log = changed(), LogWriter(tmp_path / "log.sqlite")
    entries = entries_of("", new.drop("spend").to_dicts(), [{"prediction": 0.0}] * 900)
    log.add_predictions(entries)
    with pytest.raises(tercet.DataError, match="POST /feedback"):
        tercet.update(model, log.path, history=history)
    log.add_feedback([(e.id, "spend", y) for e, y in zip(entries, new["spend"], strict=True)][::2])
    log.close()
    done = tercet.update(model, log.path, history=history)
    assert done.comparisons == tercet.update(model, new[::2], history=history).comparisons


@pytest.mark.parametrize("target", ["churned", "spend"])
def test_an_incremental_model_needs_no_history(customers, target, tmp_path):
    old, new, later = (customers(3000, n)[:, ["age", "usage", "plan", target]] for n in range(3))
    new, later = (rows.with_columns(-pl.col("usage")) for rows in (new, later))
    model, path = tercet.stream(old, target, out=tmp_path).model, tmp_path / "model.tercet"
    assert not tercet.monitor(path, old).needs_attention
    assert tercet.monitor(path, later).needs_attention
    assert not tercet.update(path, pl.concat([new[:200], old[:100]])).is_promoted
    done = tercet.update(path, new)
    assert done.is_promoted
    assert not tercet.monitor(path, later).needs_attention
    again = tercet.update(model, pl.concat([old, new]), history=old)
    assert again.comparisons == done.comparisons
    tercet.rollback(path)
    assert_array_equal(tercet.load(path).predict(later), model.predict(later))


def test_a_model_replaced_meanwhile_is_left_alone(path, history, changed, monkeypatch):
    other, study = tercet.train(changed(), "spend", **QUICK), refitting.study
    monkeypatch.setattr(refitting, "study", lambda job: tercet.save(other, path) or study(job))
    with pytest.raises(tercet.ModelFileError, match="replaced during this update"):
        tercet.update(path, changed(), history=history)
    assert tercet.load(path).profile.n_rows == 900


def test_a_damaged_model_is_kept_and_a_damaged_copy_is_not_put_back(path, history, changed):
    kept = tercet.update(path, changed(), history=history).kept
    good = kept.read_bytes()
    kept.write_bytes(good[:-9])
    with pytest.raises(tercet.ModelFileError, match="damaged"):
        tercet.rollback(path)
    kept.write_bytes(good)
    path.write_bytes(b"half a model")
    with pytest.raises(tercet.ModelFileError, match=f"--to .*{kept.name}"):
        tercet.rollback(path)
    assert tercet.rollback(path, to=kept).kept.read_bytes() == b"half a model"
    assert path.read_bytes() == good


def test_going_back_survives_a_new_name_and_offers_no_other_models_copy(path, history, changed):
    before = path.read_bytes()
    tercet.update(path, changed(), history=history)
    renamed = path.rename(path.with_name("live.tercet"))
    tercet.rollback(renamed)
    assert renamed.read_bytes() == before
    with pytest.raises(tercet.ModelFileError, match=r"from an update\.$"):
        tercet.rollback(renamed.rename(path.with_name("other.tercet")))


def test_the_commands(path, history, changed, monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(path.parent)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    before = path.read_bytes()
    history.write_csv("old.csv")
    changed().write_csv("new.csv", separator=";", decimal_comma=True)
    changed().drop("spend").write_csv("unlabelled.csv")
    for line, status, words in (
        ("update model.tercet new.csv", 2, "Pass those with --history FILE"),
        ("update model.tercet unlabelled.csv --history old.csv", 2, "lacks 'spend'"),
        ("update model.tercet new.csv --history old.csv", 0, "tercet rollback model.tercet"),
        ("inspect model.tercet", 0, "tercet update model.tercet new.csv --history old.csv"),
        ("rollback model.tercet", 0, "To undo this"),
        ("rollback nowhere/model.tercet", 2, "There is no model file"),
    ):
        code, output = run(f"tercet {line}")
        assert (code, words in output) == (status, True), output
    assert path.read_bytes() == before
    assert not Path("nowhere").exists()
