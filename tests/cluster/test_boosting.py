"""The sharded booster must give the very trees of the fused one."""

import dataclasses
import itertools
import os
import pickle
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tercet import BoostedTreesClassifier, BoostedTreesRegressor, DataError
from tercet.core.deadline import deadline
from tercet.core.pool import threads
from tercet.core.sharded import Held, Local, Sharded
from tercet.learners.blocks import Block, Blocks
from tercet.learners.boosting import binning, plan, portion, sharded, subsets
from tercet.objectives import L2, AbsoluteError, Huber, Poisson, Quantile, SquaredError
from tercet.tables.features import Target
from tercet.tables.schema import Schema, Values


class Apart(Sharded):
    """Shards here that act as if three workers had them in turn, and count their rounds."""

    _apply, _fetch, n_rounds = Local._apply, Local._fetch, 0

    def _like(self, stored, view):
        return Apart(stored, view)

    def hold(self, factory, *shared):
        parts = self.map(lambda part: part)
        return HeldApart([factory(parts[at::3], *shared) for at in range(min(3, len(parts)))])


class HeldApart(Held):
    def __init__(self, states):
        self.states = states

    def map(self, function, *shared):
        Apart.n_rounds += 1
        return [pickle.loads(pickle.dumps(function(state, *shared))) for state in self.states]

    def __exit__(self, *_):
        self.states = []


def apart(X, y, weights=None, cuts=(0.3, 0.31, 0.5, 0.9), n_classes=0):
    schema, target = Schema.of_numbers(X.shape[1]), Target(1.0 * y, n_classes, weights)
    ends = [0, *(int(cut * len(X)) for cut in cuts), len(X)]
    parts = [
        Block(Values(schema, X[start:stop]), target[start:stop], start)
        for start, stop in itertools.pairwise(ends)
    ]
    return Blocks(Apart(parts), schema, np.diff(ends).tolist(), n_classes)


def problem(n_rows, n_classes=0, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 11))
    X[:, 0], X[:, 3] = np.sort(X[:, 0]), X[:, 3].round()  # so the shards differ
    y = np.exp(X[:, 0] + X[:, 1] * X[:, 2] / 2 + generator.normal(size=n_rows) / 2)
    X[:, 1:][generator.random((n_rows, 10)) < 0.05] = np.nan
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
    weights = generator.exponential(size=n_rows) * (generator.random(n_rows) < 0.9)
    return X, y, weights


def assert_same_trees(found, expected):
    assert expected.representation_.n_splits.any()
    for field in dataclasses.fields(expected.representation_):
        ours, theirs = (getattr(model.representation_, field.name) for model in (found, expected))
        assert_array_equal(ours, theirs, field.name)
    assert_allclose(found.feature_importances_, expected.feature_importances_)
    assert_allclose(found.validation_curve_, expected.validation_curve_, rtol=1e-12)


OPTIONS = [
    (0, {}),
    (0, {"subsample": 0.6, "max_features": 0.4, "max_thresholds": 8}),
    (0, {"monotonic_cst": {0: 1, 1: -1}, "max_bins": 20}),
    (0, {"max_leaf_nodes": None, "max_depth": 4, "objective": SquaredError() + L2(0.01)}),
    (0, {"max_leaf_nodes": None, "min_samples_leaf": 3}),
    (0, {"objective": Poisson()}),
    (0, {"objective": AbsoluteError(), "subsample": 0.8}),
    (0, {"objective": Quantile(0.9)}),
    (0, {"objective": Huber(), "monotonic_cst": {0: 1}}),
    (2, {"min_samples_leaf": 300, "learning_rate": 0.8}),
    (4, {"subsample": 0.7, "max_leaf_nodes": 8}),
]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("n_classes", "options"), OPTIONS, ids=str)
def test_any_sharding_gives_the_same_trees(n_classes, options, is_weighted):
    X, y, weights = problem(3000, n_classes)
    weights = weights if is_weighted else None
    model = (BoostedTreesClassifier if n_classes else BoostedTreesRegressor)(6, **options)
    expected = clone(model).fit(X, y, weights)
    for cuts in ((), (0.3, 0.3004, 0.5, 0.9), np.arange(1, 20) / 20):
        assert_same_trees(model.fit(apart(X, y, weights, cuts, n_classes), None), expected)


@pytest.mark.parametrize("objective", [None, Quantile(0.2)])
def test_sampled_edges_random_rounding_and_teams_of_threads_do_too(objective):
    X, y, weights = problem(binning.SAMPLE_ROWS + 30_000)
    model = BoostedTreesRegressor(2, min_samples_leaf=500, subsample=0.9, objective=objective)
    expected = clone(model).fit(X, y, weights)
    with threads(3):
        assert_same_trees(model.fit(apart(X, y, weights), None), expected)


def test_dask_arrays_with_no_cluster_give_the_same_trees():
    X, y, weights = problem(1000)
    model = BoostedTreesRegressor(4, subsample=0.5)
    expected = clone(model).fit(X, y, weights)
    assert_same_trees(model.fit(da.from_array(X, chunks=(300, 5)), y, weights), expected)


@pytest.mark.parametrize("limit", [(plan, "_MOST_POOL_BYTES"), (sharded, "_LABELS_PER_LEAF")])
def test_a_lack_of_room_costs_only_rounds(monkeypatch, limit):
    X, y, _ = problem(3000)
    expected = BoostedTreesRegressor(4).fit(X, y)
    monkeypatch.setattr(*limit, 1)
    assert_same_trees(BoostedTreesRegressor(4).fit(apart(X, y), None), expected)


@pytest.mark.parametrize("options", [{}, {"n_estimators": 300, "early_stopping": True}])
def test_the_number_of_rounds_is_chosen_alike(monkeypatch, options):
    monkeypatch.setattr(subsets, "_FEW_ROWS", 100)
    X, y, weights = problem(1500, 3)
    model = BoostedTreesClassifier(learning_rate=0.4, n_iter_no_change=5, **options)
    expected = clone(model).fit(X, y, weights)
    assert 1 < expected.n_iter_ < 100
    assert_same_trees(model.fit(apart(X, y, weights, n_classes=3), None), expected)


def test_each_class_gives_its_share_of_the_held_out_rows():
    y = np.repeat([0, 1, 0, 2], [5000, 50, 5000, 1])
    train, held_out = subsets.dealt(apart(y[:, None], y, n_classes=3), 0.2, seed=0)
    counts = held_out.shards.sum(lambda block: np.bincount(block.values.matrix[:, 0], minlength=3))
    assert_allclose(counts, [2000, 10, 0], atol=3)
    assert (counts[2], train.n_rows) == (0, len(y) - counts.sum())


def test_a_tree_takes_about_a_round_for_each_level(monkeypatch):
    monkeypatch.setattr(Apart, "n_rounds", 0)
    X, y, _ = problem(20_000, 2)
    model = BoostedTreesClassifier(10, max_leaf_nodes=100).fit(apart(X, y, n_classes=2), None)
    assert model.representation_.n_splits.min() == 99
    assert Apart.n_rounds < 10 * 20


def test_rows_are_drawn_by_numbers_past_32_bits(monkeypatch):
    X, y, _ = problem(1000)
    model, first_rows = BoostedTreesRegressor(3, subsample=0.5), portion.first_rows
    near = clone(model).fit(X, y)
    monkeypatch.setattr(portion, "first_rows", lambda sizes: np.add(first_rows(sizes), 2**32))
    far = clone(model).fit(X, y)
    assert_same_trees(model.fit(apart(X, y), None), far)
    assert not np.array_equal(near.predict(X), far.predict(X))


def test_a_deadline_and_an_overflow_end_a_sharded_fit():
    X, y, _ = problem(500)
    with deadline(0):
        model = BoostedTreesRegressor(10**8).fit(apart(X, y), None)
    assert (model.stop_reason_, model.n_iter_) == ("deadline", 1)
    with pytest.raises(DataError, match="Rescale"):
        BoostedTreesRegressor(2).fit(apart(X, 1e45 * y), None)


def test_dask_frames_with_categories_and_validation_rows_give_the_same_trees(client):
    def table(seed):
        X, y, weights = problem(2000, 3, seed)
        frame = pd.DataFrame(X[:, :3], columns=list("abc"))
        frame["kind"] = np.array(["p", "q", "r", "s", None])[
            np.nan_to_num(X[:, 3] + y).astype(int) % 5
        ]
        frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(2000) + y, "D")
        return frame, pd.Series(np.array(["low", "mid", "top"])[y]), pd.Series(weights)

    def fit(X, y, weights, X_val, y_val, weights_val):
        model = BoostedTreesClassifier(100, learning_rate=0.5, n_iter_no_change=3)
        return model.fit(X, y, weights, X_val=X_val, y_val=y_val, sample_weight_val=weights_val)

    tables = *table(0), *table(1)
    found = fit(*(dd.from_pandas(each, npartitions=3) for each in tables))
    assert found.stop_reason_ == "validation"
    assert_same_trees(found, fit(*tables))


def test_a_worker_that_dies_in_the_middle_costs_only_time(client, monkeypatch):
    X, y, _ = problem(5000)
    split, calls = sharded.ShardedBooster._split, itertools.count()

    def split_with_a_death(*arguments):
        if next(calls) == 30:
            os.kill(max(client.run(os.getpid).values()), signal.SIGKILL)
        split(*arguments)

    monkeypatch.setattr(sharded.ShardedBooster, "_split", split_with_a_death)
    model = BoostedTreesRegressor(10, subsample=0.8)
    expected = clone(model).fit(X, y)
    assert_same_trees(model.fit(da.from_array(X, chunks=(900, -1)), y), expected)
    assert next(calls) > 40
