"""Linear models on shards take the same steps as on one table, so they agree to rounding."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

import tercet
from tercet import LinearClassifier, LinearRegressor
from tercet.core.errors import DataError, ParameterError
from tercet.core.sharded import Local
from tercet.learners.blocks import Block, Blocks
from tercet.objectives import L1, L2, Hinge, Huber, LogLoss, Poisson, SquaredError
from tercet.optimizers import Adam, EvolutionStrategy, Newton, ProximalGradient
from tercet.tables.features import Target
from tercet.tables.schema import Schema, Values

CHUNKS = (300, 1, 5000, 99, 2600)


def rows(model, n_classes=2, offset=0.0):
    """Sort by the target, so that most shards lack a class. The first shard has no weight."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(sum(CHUNKS), 6)) + generator.normal(size=(sum(CHUNKS), 1))
    signal = X[:, :3] @ [0.5, -1.0, 0.25] + generator.normal(size=len(X))
    X, y = X[signal.argsort()] * [1, 2, 0.1, 30, 1, 1] + offset, np.sort(signal)
    weights = generator.integers(0, 4, len(y)) * (np.arange(len(y)) >= CHUNKS[0]) / 2
    if is_classifier(model):
        return X, np.array(list("abc"))[np.arange(len(y)) * n_classes // len(y)], weights
    return X, np.exp(y / 2), weights


def cut(array):
    return da.from_array(array, chunks=(CHUNKS, *array.shape[1:]))


def assert_same_fit(model, X, y, weights, rtol=1e-9):
    here = clone(model).fit(X, y, weights)
    there = clone(model).fit(cut(X), cut(y), None if weights is None else cut(weights))
    assert_allclose(there.coef_, here.coef_, rtol=rtol, atol=rtol / 100)
    answer = "decision_function" if is_classifier(model) else "predict"
    assert_allclose(getattr(there, answer)(X), getattr(here, answer)(X), atol=100 * rtol)
    return here, there


@pytest.mark.parametrize(
    "model",
    [tercet.Ridge(), tercet.Lasso(0.02), tercet.LogisticRegression(class_weight="balanced")],
    ids=repr,
)
def test_workers_give_the_fit_of_one_process(client, model):
    X, y, weights = rows(model, 3, offset=1e6)
    here, there = assert_same_fit(model, X, y, weights)
    assert_array_equal(there.n_iter_, here.n_iter_)
    lazy = there.predict(cut(X))
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), there.predict(X))


def test_a_frame_on_workers_keeps_its_names_and_gives_standard_errors(client):
    model = tercet.LogisticRegression(C=np.inf)
    X, y, _ = rows(model)
    frame = pd.DataFrame(X, columns=list("uvwxyz")).assign(label=y)
    parts = dd.from_pandas(frame, npartitions=3)
    there = clone(model).fit(parts[list("uvwxyz")], parts["label"]).summary()
    here = model.fit(frame[list("uvwxyz")], frame["label"]).summary()
    assert there.terms == here.terms
    assert_allclose(there.standard_errors, here.standard_errors, rtol=1e-9)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        tercet.LinearRegression(),
        tercet.LinearRegression(positive=True),
        tercet.Ridge(fit_intercept=False),
        tercet.Ridge(solver="lbfgs"),
        tercet.ElasticNet(0.01),
        tercet.PolynomialRegression(2),
        tercet.BayesianLinearRegression(),
        tercet.BayesianLogisticRegression(),
        tercet.LogisticRegression(),
        tercet.LogisticRegression(solver="liblinear"),
        tercet.LogisticRegression(C=0.01, l1_ratio=1.0),
        tercet.LinearSVC(),
        LinearRegressor(Poisson()),
        LinearRegressor(SquaredError() + L1(0.01), ProximalGradient()),
        LinearClassifier(LogLoss() + L2(0.01), Newton()),
    ],
    ids=repr,
)
def test_shards_give_the_fit_of_one_table(model, is_weighted):
    for n_classes in (2, 3) if is_classifier(model) else (0,):
        X, y, weights = rows(model, n_classes)
        assert_same_fit(model, X, y, weights if is_weighted else None)


def test_huber_starts_from_a_sketch_and_ends_at_the_same_optimum():
    model = LinearRegressor(Huber(0.3))
    X, y, weights = rows(model, offset=1e6)
    assert_same_fit(model, X, y + 1e6, weights, rtol=1e-6)


@pytest.mark.parametrize("model", [tercet.LinearRegression(), tercet.Lasso(0.01)], ids=repr)
def test_several_targets(model):
    X, y, weights = rows(model)
    assert_same_fit(model, X, np.c_[y, X[:, 0] ** 2 + 1e3], weights)


@pytest.mark.parametrize("gap", [0.0, 1e-4, 1e-6])
def test_columns_that_are_all_but_equal(gap):
    model = tercet.LinearRegression()
    X, y, weights = rows(model)
    X[:, 5] = X[:, 0] + gap * X[:, 5]
    here, there = assert_same_fit(model, X, y, 2 * weights, rtol=1e-5)
    assert there.rank_ == here.rank_ == (6 if gap else 5)
    assert there.summary().degrees_of_freedom == here.summary().degrees_of_freedom


@pytest.mark.parametrize("model", [tercet.Ridge(), tercet.LogisticRegression()], ids=repr)
def test_ready_blocks_of_sparse_rows(model):
    X, y, _ = rows(model)
    X[:, 0] += 1e6
    X[:, 1:][X[:, 1:] < -1] = 0
    X[:3000, 1] = 1.0  # a column with no zeros in only one block
    X, n_classes = sparse.csr_array(X), 2 * is_classifier(model)
    y, schema = (y == "b") * 1.0 if n_classes else y, Schema.of_numbers(6)
    parts = [
        Block(Values(schema, X[a:b]), Target(y[a:b], n_classes), a)
        for a, b in [(0, 3000), (3000, 8000)]
    ]
    there = clone(model).fit(Blocks(Local(parts), schema, [3000, 5000], n_classes), None)
    assert_allclose(there.coef_, model.fit(X, y).coef_, rtol=1e-8)


def test_a_logistic_fit_takes_few_rounds(monkeypatch):
    rounds, summed = [], Local.sum
    monkeypatch.setattr(Local, "sum", lambda *given: rounds.append(1) or summed(*given))
    limits = {"lbfgs": 12, "newton-cholesky": 8}
    logistic = [(tercet.LogisticRegression(solver=name), most) for name, most in limits.items()]
    for model, most in [(tercet.Ridge(), 2), *logistic]:
        rounds.clear()
        model.fit(*map(cut, rows(model)))
        assert 0 < len(rounds) <= most


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (tercet.LassoCV(), "LassoCV.*Lasso can"),
        (LinearClassifier(Hinge() + L2(0.1)), r"QuadraticProgram.*These can.*Adam\(\)"),
        (LinearRegressor(optimizer=EvolutionStrategy()), "EvolutionStrategy"),
        (LinearRegressor(optimizer=Adam(batch_size=32)), "mini-batch"),
    ],
)
def test_what_needs_all_the_rows_is_refused_by_name(model, named):
    with pytest.raises(ParameterError, match=named):
        model.fit(*map(cut, rows(model)))


@pytest.mark.parametrize("model", [tercet.Ridge(), tercet.LogisticRegression()], ids=repr)
def test_a_gap_in_one_shard_is_refused(model):
    X, y, _ = rows(model)
    X[-1, 2] = np.nan
    with pytest.raises(DataError, match="NaN"):
        model.fit(cut(X), cut(y))
