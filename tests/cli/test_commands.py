"""The commands, as a user types them."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import tercet
from tercet import cli

QUICK = "--models linear,boosting --folds 2"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command line in a new folder, and return its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def run(line):
        monkeypatch.setattr(sys, "argv", shlex.split(line))
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def table(run, customers):
    customers().drop("spend").write_csv("churn.csv")
    return pl.read_csv("churn.csv")


@pytest.fixture(scope="module")
def model(customers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tercet.train(
        customers().drop("spend"), "churned", out=folder, models="linear,boosting", folds=2
    )
    return (folder / "model.tercet").as_posix()


def test_explore_writes_rows_that_predict_repeats(run, penguins):
    status, output, _ = run(f"tercet explore {penguins.as_posix()} --ignore species")
    assert status == 0
    assert "The most unusual rows" in output
    status, output, _ = run(f"tercet predict tercet-explore/model.tercet {penguins.as_posix()}")
    assert (status, output) == (0, Path("tercet-explore/rows.csv").read_text(encoding="utf-8"))
    assert "--ignore species" in run("tercet inspect tercet-explore/model.tercet")[1]


def test_train_writes_its_files_and_its_command_makes_the_same_model(run, table):
    status, output, _ = run(
        f"tercet train churn.csv --target Churned --ignore noise --type age=category {QUICK}"
    )
    assert status == 0
    assert "binary classification, positive class 'yes'" in output
    assert "better than the baseline" in output
    names = {
        "model.tercet",
        "report.html",
        "report.json",
        "test_predictions.csv",
        "out_of_fold_predictions.csv",
    }
    assert {path.name for path in Path("tercet-out").iterdir()} == names
    report = json.loads(Path("tercet-out/report.json").read_text(encoding="utf-8"))
    assert report["columns"] == {"age": "category", "usage": "number", "plan": "category"}
    assert run(f"{report['command']} --out again")[0] == 0
    first, second = (
        run(f"tercet predict {folder}/model.tercet churn.csv")[1]
        for folder in ("tercet-out", "again")
    )
    assert first == second


def test_a_model_is_replaced_only_when_asked_and_that_is_checked_first(run, table):
    Path("tercet-out").mkdir()
    Path("tercet-out/model.tercet").write_text("old")
    status, _, message = run("tercet train absent.csv --target churned")
    assert (status, "--overwrite" in message) == (2, True)
    assert run("tercet train churn.csv --target nothing --overwrite")[0] == 2
    assert Path("tercet-out/model.tercet").read_text() == "old"
    assert run(f"tercet train churn.csv --target churned --overwrite {QUICK}")[0] == 0
    assert tercet.load("tercet-out/model.tercet").classes_.tolist() == ["no", "yes"]


def test_predict_keeps_the_rows_and_counts_what_is_new(run, model):
    Path("new.csv").write_text(
        "id;PLAN;usage;age;noise;prediction\n007;gold;3,5;70;0;a\n=1+1;pro;;20;0;b\n"
    )
    status, output, message = run(f"tercet predict {model} new.csv")
    scored = pl.read_csv(io.StringIO(output), infer_schema=False)
    assert status == 0
    assert scored.columns[-4:] == [
        "input_prediction",
        "prediction",
        "probability_no",
        "probability_yes",
    ]
    assert scored.select("id", "prediction").rows() == [("007", "yes"), ("'=1+1", "no")]
    assert "'plan' has a category not seen in training in 1 row" in message
    assert "'usage' is empty in 1 row" in message


def test_predict_explains_each_row(run, model, table):
    assert run(f"tercet predict {model} churn.csv --explain --out scored.parquet")[0] == 0
    scored = pl.read_parquet("scored.parquet")
    total = scored.select(pl.sum_horizontal("^contribution_.*$", "base")).to_series()
    assert (1 / (1 + (-total).exp()) - scored["probability_yes"]).abs().max() < 1e-6
    assert scored.sort("contribution_usage")["reason_1"][-1].startswith("usage is ")


def test_evaluate_inspect_check_and_catalog_print_their_facts(run, model, table):
    accuracy = (tercet.load(model).predict(table) == table["churned"].to_numpy()).mean()
    assert f"{accuracy:.4g}" in run(f"tercet evaluate {model} churn.csv")[1]
    assert all(
        word in run(f"tercet inspect {model}")[1]
        for word in ("usage", "'basic'", "log_loss", "baseline")
    )
    table.with_row_index("row_id").write_csv("numbered.csv")
    assert "'row_id'" in run("tercet check numbered.csv")[1]
    assert all(
        word in run("tercet catalog")[1]
        for word in ("LinearClassifier", "Hinge", "LinearProgram", "BeamSearch")
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train absent.csv --target churned", "absent.csv"),
        ("train churn.csv --target churnd", "Did you mean 'churned'?"),
        ("train one.csv --target churned", "only one value"),
        ("train empty.csv --target churned", "empty"),
        ("train few.csv --target churned", "needs 10 or more"),
        ("train churn.csv --target churned --metric rmse", "log_loss"),
        ("train churn.csv --target churned --positive maybe", "'no', 'yes'"),
        ("train churn.csv --target churned --task regression", "numbers"),
        ("train churn.csv --target plan --task binary", "two classes"),
        ("train churn.csv --target churned --time 0", "--time"),
        ("train churn.csv --target churned --weight usage", "0 or more"),
        ("train churn.csv --target churned --group churned", "no other role"),
        (
            "train churn.csv --target churned --split-column age --time-column plan",
            "dates or numbers",
        ),
        ("train churn.csv --target usage --objective quantile:2", "between 0 and 1"),
        ("train churn.csv --target usage --models rules", "None of the models"),
        ("train churn.csv --target churned --out churn.csv", "Cannot write"),
        ("train churn.csv --target churned --test narrow.csv", "'usage'"),
        ("predict churn.csv churn.csv", "not a Tercet model"),
        ("predict absent.tercet churn.csv", "no model file"),
        ("predict MODEL narrow.csv --out scored.csv", "'usage'"),
        ("predict MODEL churn.csv --out churn.csv", "replace an input"),
        ("evaluate MODEL unlabelled.csv", "'churned'"),
    ],
)
def test_a_fault_gets_one_message_and_status_2_and_nothing_is_written(
    run, table, model, line, words
):
    Path("empty.csv").touch()
    others = {
        "one": table.filter(churned="no"),
        "few": table[:8],
        "narrow": table.drop("usage"),
        "unlabelled": table.drop("churned"),
    }
    for name, frame in others.items():
        frame.write_csv(f"{name}.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, output, message = run(f"tercet {line.replace('MODEL', model)}")
    assert (status, output) == (2, "")
    assert message.splitlines()[-1].startswith("Error: ")
    assert words in message.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_tables_text_cannot_steer_the_terminal(run, table):
    table.rename({"churned": "y"}).with_columns(pl.col("y") + "\x1b]0;x\x07").write_parquet(
        "odd.parquet"
    )
    status, output, message = run(f"tercet train odd.parquet --target y {QUICK}")
    assert status == 0
    assert "\x1b" not in output + message


@pytest.mark.parametrize(
    ("line", "absent"),
    [
        ("--help", {"numpy", "polars"}),
        ("predict MODEL churn.csv", {"sklearn", "pandas", "matplotlib"}),
        ("evaluate MODEL churn.csv", {"sklearn"}),
    ],
)
def test_a_command_imports_no_more_than_it_needs(table, model, line, absent):
    script = "import atexit, sys, tercet.cli; atexit.register(lambda: print(*sys.modules))"
    script += "; tercet.cli.main()"
    words = line.replace("MODEL", model).split()
    done = subprocess.run(
        [sys.executable, "-c", script, *words], check=True, capture_output=True, text=True
    )
    assert not absent & set(done.stdout.splitlines()[-1].split())
