import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import semi_supervised
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel

import tercet
from tercet import DataError, KNeighborsClassifier, LabelSpreading, NearestNeighbors
from tercet.learners.semi_supervised.graph import neighbor_graph


def hidden(y, per_class):
    given = np.full(len(y), -1)
    for label in np.unique(y):
        given[np.flatnonzero(y == label)[:per_class]] = label
    return given


@pytest.mark.parametrize(
    "settings",
    [
        {"gamma": 0.5},
        {"gamma": 2, "alpha": 0.7},
        {"kernel": "knn", "n_neighbors": 15},
        {"kernel": laplacian_kernel},
    ],
    ids=["rbf", "alpha", "knn", "function"],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_agrees_with_scikit_learn_on_its_graphs(settings, form):
    X, y = make_blobs(300, 3, cluster_std=3, random_state=0)
    X, new, given = form(X[:250]), form(X[250:]), hidden(y[:250], 30)
    ours = LabelSpreading(**settings).fit(X, given)
    theirs = semi_supervised.LabelSpreading(max_iter=1000, **settings).fit(X, given)
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=1e-9)
    assert_array_equal(ours.transduction_, theirs.transduction_)
    assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=1e-9)


def test_the_default_graph_gives_the_closed_form():
    X, y = make_blobs(300, 3, centers=11, cluster_std=5, random_state=0)
    given = hidden(y, 2)
    links = neighbor_graph(NearestNeighbors(n_neighbors=7).fit(X)).links.toarray()
    assert_allclose(links, links.T)
    assert np.linalg.eigvalsh(links)[-1] == pytest.approx(1)
    scores = np.linalg.solve(np.eye(300) - (1 - 22 / 300) * links, given[:, None] == np.arange(11))
    found = LabelSpreading(tol=1e-10).fit(X, given).label_distributions_
    assert_allclose(found, scores / scores.sum(axis=1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_one_label_runs_the_length_of_a_moon_in_any_unit(unit):
    X, y = make_moons(20_000, noise=0.04, random_state=0)
    model = LabelSpreading().fit(X * unit, hidden(y, 1))
    assert_array_equal(model.transduction_, y)
    assert_allclose(model.label_distributions_.sum(axis=1), 1)


@pytest.mark.parametrize("settings", [{}, {"gamma": 20}, {"kernel": "knn"}], ids=str)
def test_rows_that_no_label_reaches_follow_the_nearest(settings, tmp_path):
    X, y = make_blobs(90, centers=[[0, 0], [900, 0], [1300, 0]], cluster_std=30, random_state=0)
    given = hidden(y, 3)
    given[y == 2] = -1
    tercet.save(LabelSpreading(**settings).fit(X, given), tmp_path / "model.tercet")
    model = tercet.load(tmp_path / "model.tercet")
    assert_array_equal(model.transduction_, np.minimum(y, 1))
    assert model.predict([[-5000, 0], [5000, 0]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["a", None, None, "b"], ["a", "b"]),
        (np.array(["a", "", "-1", "b"]), ["a", "b"]),
        (np.array(["a", -1, np.nan, "b"], object), ["a", "b"]),
        (pd.Series(["a", None, None, "b"], dtype="string"), ["a", "b"]),
        (pd.Series(["a", None, None, "b"], dtype="category"), ["a", "b"]),
        (pl.Series(["a", None, None, "b"]), ["a", "b"]),
        (pl.Series([False, None, None, True]), [False, True]),
        (pd.Series([3, None, None, 5], dtype="Int64"), [3, 5]),
        ([3, None, -1, 5], [3, 5]),
        ([3.0, np.nan, -1, 5.0], [3, 5]),
    ],
)
def test_every_spelling_of_a_gap_is_unlabelled(y, classes):
    model = LabelSpreading(n_neighbors=1).fit([[0], [1], [8], [9]], y)
    assert model.classes_.tolist() == classes
    assert model.transduction_.tolist() == np.repeat(classes, 2).tolist()


@pytest.mark.parametrize(("y", "cause"), [([-1] * 3, "no labels"), ([1, -1, 1], "only one class")])
def test_too_few_classes_are_explained(y, cause):
    with pytest.raises(DataError, match=f"{cause}.*unlabelled if its y is -1"):
        LabelSpreading().fit(np.eye(3), y)


def test_limits_are_reported():
    X, y = make_moons(20_001, noise=0.1, random_state=0)
    with pytest.raises(DataError, match="Leave gamma as None"):
        LabelSpreading(gamma=1).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        LabelSpreading(max_iter=2).fit(X[:200], hidden(y[:200], 2))


def test_unlabelled_digits_help(real_data):
    images = np.load(real_data / "images" / "mnist_test.npz")
    X, y = images["X"].reshape(-1, 784)[:4000] / 255, images["y"][:4000].astype(int)
    given = hidden(y, 10)
    alone = KNeighborsClassifier(1).fit(X[given >= 0], y[given >= 0]).score(X, y)
    assert np.mean(LabelSpreading().fit(X, given).transduction_ == y) > alone + 0.08
