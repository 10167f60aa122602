import contextlib
import operator
import os
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from dask.sizeof import sizeof

import tercet
from tercet.cluster.shards import OnWorkers
from tercet.core.sharded import Local
from tercet.learners.blocks import Block, learn_blocks
from tercet.tables.features import Target
from tercet.tables.schema import Schema, Values

PARTS = [np.random.default_rng(seed).normal(size=(50, 3)) for seed in range(40)]


def kill_a_worker(client):
    with contextlib.suppress(ProcessLookupError):
        os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)


def test_a_sum_rounds_alike_here_and_on_workers(client):
    here, there = (
        each.view(np.square).sum(np.sum, 0) for each in (Local(PARTS), OnWorkers(client, PARTS))
    )
    np.testing.assert_array_equal(here, there)
    np.testing.assert_allclose(here, np.square(np.concatenate(PARTS)).sum(axis=0))


def test_dask_knows_the_size_of_a_block():
    block = Block(Values(Schema.of_numbers(9), np.ones((10_000, 9))), Target(np.ones(10_000)))
    assert sizeof(block) == pytest.approx(800_000, rel=0.01)
    assert sizeof(pl.DataFrame({"x": np.ones(10_000)})) == 80_000


def test_lost_shards_are_made_again(client):
    shards = OnWorkers(client, range(8)).derive(operator.mul, each=[10] * 8)
    assert shards.map(abs) == list(range(0, 80, 10))
    kill_a_worker(client)
    assert shards.sum(abs) == 280


def test_a_lost_state_is_made_again_from_the_calls_so_far(client):
    with OnWorkers(client, range(8)).derive(abs).hold(np.array) as held:
        held.map(operator.imul, 3)
        assert held.sum(np.sum) == 3 * 28
        kill_a_worker(client)
        held.map(operator.iadd, 1)
        assert held.sum(np.sum) == 3 * 28 + 8
        with pytest.raises(IndexError):
            held.map(operator.getitem, 99)


def test_blocks_of_a_frame_have_the_levels_classes_and_weights_of_the_whole(client):
    frame = pd.DataFrame(
        {"size": np.arange(9.0), "plan": list("aaabbbccc"), "y": list("ppppppqqr")}
    )
    parts = dd.from_pandas(frame, npartitions=3)
    parts = parts[parts["size"] // 3 != 1]  # the middle part is now empty
    frame = frame[frame["size"] // 3 != 1]
    here, there = (tercet.RandomForestClassifier(class_weight="balanced") for _ in range(2))
    (whole,) = learn_blocks(here, frame[["size", "plan"]], frame["y"], None).shards.map(vars)
    blocks = learn_blocks(there, parts[["size", "plan"]], parts["y"], None)
    found = blocks.shards.map(vars)
    assert (there.schema_, list(there.classes_)) == (here.schema_, ["p", "q", "r"])
    assert [each["first_row"] for each in found] == [0, 3]
    for name, part in (("values", "matrix"), ("target", "y"), ("target", "weights")):
        joined = np.concatenate([getattr(each[name], part) for each in found])
        np.testing.assert_array_equal(joined, getattr(whole[name], part))


@pytest.mark.parametrize("name", ["RandomForestClassifier", "SVC", "KNeighborsClassifier"])
def test_a_learner_that_is_no_sum_gathers_no_rows(name):
    with pytest.raises(tercet.DataError, match="cannot fit a Dask collection"):
        getattr(tercet, name)().fit(da.ones((10, 2)), np.arange(10) % 2)


def test_a_dask_array_is_predicted_lazily(client):
    X = np.concatenate(PARTS[:4])
    model = tercet.LogisticRegression().fit(X, np.where(X[:, 0] > 0, "up", "down"))
    for method in (model.predict, model.predict_proba):
        lazy = method(da.from_array(X, chunks=(70, 2)))
        assert lazy.chunks[0] == (70, 70, 60)
        np.testing.assert_array_equal(lazy.compute(), method(X))
