"""The generative classifiers on shards, some of which lack a class or any weight."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.covariance import OAS

import tercet
from tercet import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from tercet.core.errors import DataError, ParameterError

CHUNKS = (30, 1, 500, 9, 360)
MODELS = [
    tercet.GaussianNB(),
    tercet.MultinomialNB(),
    tercet.BernoulliNB(binarize=3.0),
    tercet.CategoricalNB(),
    LinearDiscriminantAnalysis(),
    LinearDiscriminantAnalysis(solver="eigen", shrinkage="auto"),
    LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1, priors=[0.2, 0.3, 0.5]),
    QuadraticDiscriminantAnalysis(costs=1 - np.eye(3)),
    QuadraticDiscriminantAnalysis(shrinkage="auto"),
]


def rows(model):
    generator, codes = np.random.default_rng(0), np.arange(sum(CHUNKS)) // 300
    X = generator.poisson(2 + codes[:, None] * np.arange(4)) + generator.poisson(1, (900, 1))
    weights = generator.integers(0, 4, len(X)) * (np.arange(len(X)) >= CHUNKS[0]) / 2
    offset = 0.0 if hasattr(model, "alpha") else 1e6
    return X + offset, np.array(list("abc"))[codes], weights


def cut(array):
    return da.from_array(array, chunks=(CHUNKS, *array.shape[1:]))


def assert_same_fit(model, X, y, weights):
    here = clone(model).fit(X, y, weights)
    there = clone(model).fit(cut(X), cut(y), None if weights is None else cut(weights))
    assert_allclose(there.predict_log_proba(X), here.predict_log_proba(X), atol=1e-8)
    return here, there


@pytest.mark.parametrize("model", [MODELS[0], MODELS[3], MODELS[5]], ids=repr)
def test_workers_give_the_fit_of_one_process(client, model):
    assert_same_fit(model, *rows(model))


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_shards_give_the_fit_of_one_table_and_lazy_answers(model):
    X, y, weights = rows(model)
    assert_same_fit(model, X, y, None)
    here, there = assert_same_fit(model, X, y, weights)
    assert_array_equal(there.predict(cut(X)).compute(), here.predict(X))
    for name in ("predict_log_proba", "predict_joint_log_proba", "decision_function", "transform"):
        if method := getattr(there, name, None):
            assert_allclose(method(cut(X)).compute(), method(X), rtol=1e-12)


@pytest.mark.parametrize("model", [tercet.MultinomialNB(), tercet.CategoricalNB()], ids=repr)
def test_a_negative_count_in_one_shard_is_refused(model):
    X, y, _ = rows(model)
    X[-1, 0] = -1
    with pytest.raises(DataError, match="Negative"):
        model.fit(cut(X), cut(y))


@pytest.mark.parametrize(
    ("learn", "named"),
    [
        (tercet.BayesClassifier().fit, "BayesClassifier"),
        (tercet.GaussianNB().partial_fit, "partial_fit"),
        (LinearDiscriminantAnalysis(covariance_estimator=OAS()).fit, "covariance_estimator"),
    ],
)
def test_what_needs_all_the_rows_is_refused_by_name(learn, named):
    with pytest.raises(ParameterError, match=named):
        learn(*map(cut, rows(None)[:2]))
