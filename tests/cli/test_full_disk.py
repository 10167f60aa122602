"""A write that fails gives a clear message, loses no old file and leaves no half of a new one."""

import contextlib
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import tercet

resource = pytest.importorskip("resource")

QUICK = {"models": "linear", "folds": 2}
MODEL = "out/model.tercet"
WRITES = {
    "train": lambda rows: tercet.train(rows, "spend", out="out", overwrite=True, **QUICK),
    "stream": lambda rows: tercet.stream(rows, "spend", out="live", overwrite=True),
    "update": lambda rows: tercet.update(MODEL, moved(rows), history=rows, force=True),
    "monitor": lambda rows: tercet.monitor(MODEL, rows, out="watch"),
    "export": lambda _: tercet.export(MODEL, "model.onnx"),
    "denoise": lambda rows: tercet.denoise(rows, out="filled.csv", changes="changes.csv"),
    **{
        name: lambda rows, name=name: tercet.predict(MODEL, rows, out=name)
        for name in ("scored.csv", "scored.csv.gz", "scored.parquet", "scored.xlsx")
    },
}


def moved(rows):
    return rows.with_columns(pl.col("spend", "usage") * 2, pl.col("age").replace(30, None))


@pytest.fixture(autouse=True)
def rows(customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = customers().drop("churned")
    Path("out").mkdir()
    tercet.save(tercet.train(rows, "spend", **QUICK), MODEL)
    return rows


@contextlib.contextmanager
def no_file_over(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def files():
    paths = (path for path in Path().rglob("*") if path.is_file())
    kept = {".tercet-trials", "kept-models"}  # a finished trial, or a whole copy of the model
    return {path: path.read_bytes() for path in paths if kept.isdisjoint(path.parts)}


@pytest.mark.parametrize("name", WRITES)
def test_the_old_files_stay_as_they_were(name, rows):
    WRITES[name](rows)
    before = files()
    written = [data for path, data in before.items() if (path == Path(MODEL)) == (name == "update")]
    with (
        no_file_over(max(map(len, written)) // 2),
        pytest.raises(tercet.TercetError, match="too large"),
    ):
        WRITES[name](moved(rows))
    assert files() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_standard_output_that_is_full_gives_one_message(rows):
    rows[:3].write_csv("rows.csv")
    command = [sys.executable, "-c", "from tercet.cli import main; main()"]
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(
            [*command, "predict", MODEL, "rows.csv"], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 2
    assert done.stderr.endswith("No space left on device.\n")
    assert "Traceback" not in done.stderr
