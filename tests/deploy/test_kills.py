"""A command that is killed at any moment loses no model."""

import contextlib
import os
import signal
import subprocess
import sys

import polars as pl
import pytest

import tercet

QUICK = {"models": "linear", "folds": 2}
# The process kills itself when the new model is written, but does not yet have its name.
KILLED_AT_THE_RENAME = """
import os, signal, sys
from tercet.cli import main
def hook(event, details):
    if event == "os.rename" and os.path.basename(details[1]) == "model.tercet":
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
main()
"""


@pytest.fixture
def folder(customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old, new = (customers(300, seed).drop("churned") for seed in (0, 1))
    old.write_csv("old.csv")
    new.with_columns(pl.col("spend") + 30).write_csv("new.csv")
    (tmp_path / "out").mkdir()
    tercet.save(tercet.train("old.csv", "spend", **QUICK), "out/model.tercet")
    return tmp_path / "out"


def models_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.tercet")}


@contextlib.contextmanager
def moments(folder):
    """Collect the models that a kill would leave, before each step that touches a file."""
    found, watching = [], [folder]

    def hook(event, _):
        if watching and event in ("open", "os.rename", "os.remove", "os.chmod", "os.mkdir"):
            watching.clear()
            found.append(models_in(folder))
            watching.append(folder)

    sys.addaudithook(hook)
    try:
        yield found
    finally:
        watching.clear()


def test_at_every_step_the_model_is_whole_and_the_old_one_is_somewhere(folder):
    path = folder / "model.tercet"
    for step in (
        lambda: tercet.update(path, "new.csv", history="old.csv"),
        lambda: tercet.rollback(path),
    ):
        before = path.read_bytes()
        with moments(folder) as found:
            step()
        assert {models[path] for models in found} == {before, path.read_bytes()}
        assert all(before in models.values() for models in found)
    with moments(folder) as found:
        tercet.train("new.csv", "spend", out=folder, overwrite=True, n_jobs=1, **QUICK)
    assert len({models[path] for models in found}) == 2


def test_the_bytes_reach_the_disk_before_the_name_does(folder, monkeypatch):
    path, model, synced = folder / "model.tercet", tercet.load(folder / "model.tercet"), []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file), path.stat())))
    tercet.save(model, path)
    written, named = synced[0]
    assert written.st_ino == path.stat().st_ino != named.st_ino
    assert written.st_size == path.stat().st_size


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="there is no SIGKILL")
@pytest.mark.parametrize("command", ["train", "update"])
def test_after_a_kill_the_next_run_finishes_and_tidies_up(folder, command):
    path, words = folder / "model.tercet", "update out/model.tercet new.csv --history old.csv"
    if command == "train":
        words = "train new.csv --target spend --out out --overwrite --models linear --folds 2"
    before = path.read_bytes()
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_RENAME, *words.split()])
    assert killed.returncode == -signal.SIGKILL
    assert path.read_bytes() == before
    assert list(folder.glob(".*.partial"))
    if command == "train":
        tercet.train("new.csv", "spend", out=folder, overwrite=True, **QUICK)
    else:
        tercet.update(path, "new.csv", history="old.csv")
    assert path.read_bytes() != before
    assert not list(folder.rglob(".*"))
