"""Training, predicting and evaluating on a folder, with real workers."""

import os
import signal

import dask.dataframe as dd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tercet
from tercet.core.errors import DataError
from tercet.tables.options import ReadOptions
from tercet.workflow.settings import Settings
from tercet.workflow.sharded.portfolio import Portfolio
from tercet.workflow.sharded.run import run_on_shards

# So short a time for one row allows about 40 trees.
QUICK = {"max_latency": 0.055}


@pytest.fixture(scope="module")
def frame(customers):
    shops = pl.format("shop {}", pl.col("noise").mul(20).cast(pl.Int64))
    return customers(3000).drop("spend").with_columns(shop=shops)


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("customers")
    for at, part in enumerate(frame.iter_slices(700)):
        part.with_columns(pl.col("age").replace(30, None)).write_csv(
            folder / f"{at}.csv", null_value="NA"
        )
    return folder


@pytest.fixture(scope="module")
def here(folder):
    return run_on_shards(folder, ["churned"], Settings(**QUICK), ReadOptions())


def test_workers_give_the_model_of_one_process_though_one_dies(
    client, folder, frame, here, tmp_path, monkeypatch
):
    make = Portfolio._booster

    def after_a_death(*arguments):
        os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)
        return make(*arguments)

    monkeypatch.setattr(Portfolio, "_booster", after_a_death)
    model = tercet.train(folder, "churned", cluster=client, out=tmp_path, **QUICK)
    saved = tercet.load(tmp_path / "model.tercet")
    assert_array_equal(saved.predict_proba(frame), here.model.predict_proba(frame))
    assert model.heads[0].scores == here.model.heads[0].scores
    assert [t.score for t in model.heads[0].trials] == [t.score for t in here.model.heads[0].trials]
    messages = [finding["message"] for finding in model.report.data["findings"]]
    assert messages == [finding.message for finding in here.findings]
    assert f"Read 'NA' as missing in {(frame['age'] == 30).sum()} cells of 'age'." in messages


def test_a_dask_frame_is_trained_on_as_its_files_are(client, frame, tmp_path):
    frame.write_parquet(tmp_path / "all.parquet")
    partitioned, options = dd.from_pandas(frame.to_pandas(), npartitions=3), {"models": "linear"}
    model = tercet.train(partitioned, "churned", cluster=client, **options)
    expected = run_on_shards(tmp_path, ["churned"], Settings(**options), ReadOptions()).model
    assert_allclose(model.predict_proba(frame), expected.predict_proba(frame), atol=1e-4)


def test_workers_predict_and_evaluate_as_one_process_does(client, folder, here, tmp_path):
    found = tercet.predict(here.model, folder, out=tmp_path / "out", cluster=client)
    whole = tercet.predict(here.model, folder)
    assert (found.n_rows, found.notes) == (3000, whole.notes)
    written = pl.read_csv(tmp_path / "out" / "*.csv", infer_schema=False)
    assert written["prediction"].equals(whole.frame["prediction"])
    assert tercet.evaluate(here.model, folder, cluster=client) == tercet.evaluate(
        here.model, folder
    )


def test_a_fault_on_a_worker_names_its_file(client, tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n")
    (tmp_path / "b.csv").write_text("x\n1\n")
    with pytest.raises(DataError, match=r"b\.csv lacks 1 column"):
        tercet.train(tmp_path, "y", cluster=client)
