"""`tercet stream`, and `tercet predict` in batches."""

import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tercet
from tercet.tables import blocks
from tercet.tables.reading import load_matching
from tercet.workflow.online import continued
from tercet.workflow.online.session import Session

COMMAND = [sys.executable, "-c", "from tercet.cli import main; main()"]


def shop(n_rows, seed=0, flips_at=np.inf, newcomers_at=np.inf):
    """Orders whose rule flips at one row, and which bring a new town and class from another."""
    generator, row = np.random.default_rng(seed), np.arange(n_rows)
    size, noise = generator.normal(size=(2, n_rows)).round(3)
    town = generator.choice(["Lyon", "Graz", "Bath"], n_rows).astype(object)
    town[(row >= newcomers_at) & (generator.random(n_rows) < 0.3)] = "Oslo"
    signal = (size + (town == "Lyon")) * np.where(row < flips_at, 1, -1)
    return pl.DataFrame(
        {
            "size": size,
            "town": town.astype(str),
            "rating": pl.Series(np.where(noise > 1, np.nan, noise), nan_to_null=True),
            "day": np.datetime64("2024-01-01") + generator.integers(0, 300, n_rows),
            "code": [f"c{code}" for code in generator.integers(0, 90, n_rows)],
            "note": [
                f"{'very good' if up else 'so bad'} item {at}" for at, up in enumerate(noise > 0)
            ],
            "kind": np.where(town == "Oslo", "abroad", np.where(signal > 0.3, "yes", "no")),
            "spend": (1000 + 10 * signal + 3 * (noise > 0) + generator.normal(size=n_rows)).round(
                2
            ),
        }
    )


@pytest.mark.filterwarnings("ignore::tercet.tables.reading.TableWarning")
def test_a_category_in_another_case_is_the_same_category():
    rows = shop(300)[:, ["size", "town", "kind"]]
    town = pl.col("town")
    is_shouted = (pl.int_range(300) > 50) & (pl.col("size") > 0)
    mixed = rows.with_columns(pl.when(is_shouted).then(town.str.to_uppercase()).otherwise(town))
    found, clean = (tercet.stream(each, "kind") for each in (mixed, rows))
    assert_array_equal(found.model.predict_proba(mixed), clean.model.predict_proba(rows))
    assert any("'BATH' as 'Bath'" in note for note in found.notes)


def whole(streamed):
    return streamed.history.row(-1, named=True)


@pytest.mark.parametrize("models", ["linear", "tree", "bayes", "linear,tree,bayes"])
@pytest.mark.parametrize("newcomers_at", [np.inf, 100])
def test_the_saved_model_answers_as_the_stream_would(models, newcomers_at, tmp_path):
    rows = shop(3001, newcomers_at=newcomers_at).drop("spend")
    tercet.stream(rows[:-1], "kind", models=models, out=tmp_path)
    model = tercet.load(tmp_path / "model.tercet")
    latest = continued(model, rows[-1]).recipe.opened().latest_expected
    assert_allclose(model.predict_proba(rows[-1])[0], latest[-1], atol=1e-9)
    assert (
        tercet.evaluate(model, shop(500, 1, newcomers_at=newcomers_at)).scores["kind"][1].value
        > 0.85
    )
    assert "reason_1" in tercet.predict(model, rows[:5], explain=True).frame.columns


def test_numbers_are_learned_from_every_kind_of_column_and_get_intervals():
    rows = shop(8001).drop("kind")
    streamed = tercet.stream(rows[:-1], "spend")
    new, model = shop(2000, 1), streamed.model
    assert np.std(model.predict(new) - new["spend"].to_numpy()) < 1.2
    low, high = model.predict_interval(new).T
    assert 0.86 < new["spend"].is_between(low, high).mean() < 0.95
    spend = rows["spend"].to_numpy()[:-1]
    assert_allclose(whole(streamed)["previous_row"], np.sqrt(np.mean(np.diff(spend) ** 2)))
    means = np.cumsum(spend) / np.arange(1, 8001)
    assert_allclose(whole(streamed)["baseline"], np.sqrt(np.mean((spend[1:] - means[:-1]) ** 2)))
    latest = continued(model, rows[-1]).recipe.opened().latest_expected
    assert_allclose(model.predict(rows[-1]), latest[-1])


def test_its_tree_is_the_librarys():
    rows = shop(5000).select("size", "town", "rating", "kind")
    own = tercet.prequential(tercet.HoeffdingTreeClassifier(), rows.drop("kind"), rows["kind"])
    streamed = whole(tercet.stream(rows, "kind", models="tree", adapt=False))
    assert_allclose([streamed["accuracy"], streamed["previous_row"]], [own.score, own.persistence])


@pytest.mark.parametrize(("target", "other"), [("kind", "spend"), ("spend", "kind")])
def test_a_drift_is_reported_and_recovered_from(target, other):
    rows = shop(21_000, flips_at=20_000).drop(other, "note")
    adapting, fixed = (tercet.stream(rows, target, adapt=adapt) for adapt in (True, False))
    assert 20_000 < adapting.drifts[0].row < 20_100
    new = shop(1000, 1, flips_at=0)
    ours, theirs = (
        tercet.evaluate(s.model, new).scores[target][0].value for s in (adapting, fixed)
    )
    assert ours < 0.7 * theirs


def test_late_classes_and_categories_whatever_the_batches_and_the_stops(tmp_path, monkeypatch):
    rows = shop(14_000, flips_at=12_500, newcomers_at=11_000).drop("spend", "note")
    rows.write_csv(path := tmp_path / "rows.csv")
    at_once = tercet.stream(path, "kind")
    assert at_once.model.classes_.tolist() == ["no", "yes", "abroad"]
    assert at_once.model.predict(rows.filter(town="Oslo")[-1]).tolist() == ["abroad"]
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    for stop in (700, 11_500, 14_000, 14_000):
        rows[:stop].write_csv(path)
        resumed = tercet.stream(path, "kind", out=tmp_path, resume=True)
    assert resumed.n_rows == 14_000
    assert resumed.history.equals(at_once.history)
    assert resumed.drifts == at_once.drifts != []
    assert_allclose(
        resumed.model.predict_proba(rows), at_once.model.predict_proba(rows), atol=1e-12
    )


def test_another_source_is_learned_from_its_start_and_a_changed_one_is_refused(tmp_path):
    rows = shop(600).drop("spend")
    tercet.stream(rows[:200], "kind", out=tmp_path)
    with pytest.raises(tercet.ParameterError, match="--resume"):
        tercet.stream(rows, "kind", out=tmp_path)
    with pytest.raises(tercet.DataError, match=r"differs in row 200.*--skip 0"):
        tercet.stream(pl.concat([rows[:50], rows[60:]]), "kind", out=tmp_path, resume=True)
    assert tercet.stream(rows[200:400], "kind", out=tmp_path, resume=True).n_rows == 400
    assert tercet.stream(rows, "kind", out=tmp_path, resume=True, skip=400).n_rows == 600


@pytest.mark.parametrize("labels", [[1, 2], [True, False], ["b", "a"]])
def test_a_stream_may_begin_with_one_class(labels, tmp_path):
    x = np.r_[np.zeros(12_000), np.ones(500)] + np.random.default_rng(0).random(12_500) / 2
    rows = pl.DataFrame({"x": x, "y": np.repeat(labels, [12_000, 500])})
    found = tercet.stream(rows, "y").model.predict(rows[[0, -1]])
    assert [(type(label), label) for label in found.tolist()] == [(type(y), y) for y in labels]
    with pytest.raises(tercet.DataError, match="only one value"):
        tercet.stream(rows[:100], "y", out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_fault_in_the_input_loses_nothing_learned(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    text = shop(3000).drop("spend").write_csv()
    (path := tmp_path / "rows.csv").write_text(text + "1,2,3,4,5,6,7,8,9\n")
    with pytest.raises(tercet.DataError, match=r"Row 3,002 .* is saved"):
        tercet.stream(path, "kind", out=tmp_path)
    path.write_text(text)
    assert tercet.stream(path, "kind", out=tmp_path, resume=True).n_rows == 3000


def test_continuing_leaves_the_model_as_it_was():
    model, rows = tercet.stream(shop(500).drop("spend"), "kind").model, shop(900, 1, 0, 0)
    before = model.predict_proba(rows)
    typed = load_matching(rows, model.schema, model.spelling, optional=[model.heads[0].task.column])
    assert len(continued(model, typed.frame).classes_) == 3
    assert_array_equal(model.predict_proba(rows), before)
    assert Session.of(model).committee.n_rows == 500


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_pipe_is_checkpointed_and_can_be_stopped_without_scikit_learn(stop, tmp_path):
    rows, model = shop(300).select("size", "town", "kind"), tmp_path / "model.tercet"
    tercet.stream(rows, "kind")  # compiles
    line = [*COMMAND, "stream", "-", "--target", "kind", "--out", tmp_path, "--checkpoint", "0"]
    # A shell's background job starts with Ctrl-C ignored.
    hears = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    line[2] = f"{hears}; import sys; sys.modules['sklearn'] = None; {line[2]}"
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        process.stdin.write(rows.write_csv())
        process.stdin.flush()
        while not model.exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop)
        process.wait(60)
        assert "Stopped after 300 rows" in process.stdout.read()
    assert process.returncode == 130
    assert tercet.load(model).classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predict_writes_the_same_in_batches(suffix, tmp_path, monkeypatch):
    model = tercet.stream(shop(500).drop("spend"), "kind").model
    shop(3000, 1, newcomers_at=0).write_csv(path := tmp_path / "new.csv")
    first = tercet.predict(model, path, out=tmp_path / f"whole.{suffix}")
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)
    second = tercet.predict(model, path, out=tmp_path / f"parts.{suffix}")
    assert (second.n_rows, second.notes) == (3000, first.notes)
    read = getattr(pl, f"read_{suffix}")
    assert read(tmp_path / f"whole.{suffix}").equals(read(tmp_path / f"parts.{suffix}"))
    assert tercet.predict(model, path).frame["prediction"].to_list() == model.predict(path).tolist()
