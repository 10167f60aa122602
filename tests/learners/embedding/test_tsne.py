import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import rel_entr
from sklearn import manifold
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold._t_sne import _joint_probabilities
from sklearn.neighbors import kneighbors_graph

from tercet import TSNE, DataError, KNeighborsClassifier, ParameterError
from tercet.core.deadline import deadline

DIGITS, LABELS = load_digits(return_X_y=True)


def accuracy(places, labels):
    return np.mean(KNeighborsClassifier(3).fit(places, labels).predict(None) == labels)


@pytest.fixture(scope="module")
def model():
    return TSNE(random_state=0).fit(DIGITS[:1400])


def test_the_divergence_is_the_true_one_and_as_low_as_scikit_learns():
    X = DIGITS[:150]
    ours = TSNE(method="exact", perplexity=15, random_state=0).fit(X)
    joint = _joint_probabilities(cdist(X, X, "sqeuclidean"), 15, 0)
    similarities = 1 / (1 + pdist(ours.embedding_, "sqeuclidean"))
    true = 2 * rel_entr(joint, similarities / (2 * similarities.sum())).sum()
    assert ours.kl_divergence_ == pytest.approx(true, rel=1e-3)
    assert true < 1.03 * manifold.TSNE(method="exact", perplexity=15).fit(X).kl_divergence_


def test_digits_keep_their_neighbors(model):
    assert manifold.trustworthiness(DIGITS[:1400], model.embedding_) > 0.99
    assert accuracy(model.embedding_, LABELS[:1400]) > 0.98


def test_new_rows_land_among_their_kind(model):
    voters = KNeighborsClassifier(5).fit(model.embedding_, LABELS[:1400])
    assert voters.score(model.transform(DIGITS[1400:]), LABELS[1400:]) > 0.95


def test_a_new_rows_place_depends_on_no_other(model):
    new = DIGITS[1400:]
    together = model.transform(new)
    assert_array_equal(model.transform(new[::-1]), together[::-1])
    assert_array_equal(np.vstack([model.transform(row[None]) for row in new[:20]]), together[:20])


def test_a_training_row_gets_its_own_place_and_a_far_one_stays_in_the_map(model):
    assert_array_equal(model.transform(DIGITS[:1400]), model.embedding_)
    assert np.abs(model.transform(DIGITS[:50] * 1e6)).max() < 1.5 * np.abs(model.embedding_).max()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 1},
        {"n_components": 3},
        {"init": "random"},
        {"metric": "cosine"},
        {"learning_rate": 100},
        {"early_exaggeration": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_clusters_stay_apart(settings, form):
    X, y = make_blobs(400, 10, centers=5, random_state=0)
    model = TSNE(max_iter=400, random_state=0, **settings).fit(form(X[:300]))
    assert model.embedding_.shape == (300, model.n_components)
    assert accuracy(np.r_[model.embedding_, model.transform(form(X[300:]))], y) > 0.98


def test_precomputed_distances_give_the_same_map():
    X, start = DIGITS[:200], np.random.default_rng(0).normal(0, 1e-4, (200, 2))
    given = TSNE(metric="precomputed", init=start, max_iter=300).fit(squareform(pdist(X)))
    plain = TSNE(init=start, max_iter=300).fit(X)
    assert_allclose(given.embedding_, plain.embedding_)
    assert_allclose(given.transform(cdist(DIGITS[-9:], X)), plain.transform(DIGITS[-9:]))


@pytest.mark.parametrize("shape", [(40, 3), (200, 5), (200, 1)], ids=str)
def test_rows_with_no_clusters_do_not_collapse(shape):
    X = np.random.default_rng(0).normal(size=shape)
    assert manifold.trustworthiness(X, TSNE(random_state=0).fit_transform(X)) > 0.9


def test_many_copies_of_a_row_lie_together():
    X, y = DIGITS[:5].repeat(150, axis=0), np.arange(5).repeat(150)
    assert accuracy(TSNE(max_iter=400, random_state=0).fit_transform(X), y) == 1


def test_it_stops_early_when_told_to():
    assert TSNE(min_grad_norm=1.0).fit(DIGITS[:100]).n_iter_ == 251
    with deadline(0):
        model = TSNE().fit(DIGITS[:100])
    assert model.n_iter_ < 5
    assert np.isfinite(model.embedding_).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 4},
        {"init": "spectral"},
        {"init": np.zeros((3, 2))},
        {"method": "fft"},
        {"metric": "precomputed"},
        {"angle": 2},
    ],
    ids=str,
)
def test_bad_parameters_are_named(settings):
    with pytest.raises(ParameterError, match=next(iter(settings))):
        TSNE(**settings).fit(DIGITS[:64])


def test_limits_are_refused():
    with pytest.raises(DataError, match="perplexity"):
        TSNE().fit(DIGITS[:30])
    with pytest.raises(ParameterError, match="too many"):
        TSNE(method="exact").fit(np.zeros((30_000, 1)))


def test_a_graph_of_neighbours_gives_the_map_of_all_distances():
    X = np.random.default_rng(0).normal(size=(80, 3))
    model = TSNE(perplexity=5, metric="precomputed", init="random", max_iter=300, random_state=0)
    graph = kneighbors_graph(X, 17, mode="distance", include_self=True)
    dense = np.where(graph.toarray() > 0, graph.toarray(), cdist(X, X))
    assert_array_equal(model.fit_transform(graph), model.fit_transform(dense))


def test_a_negative_distance_is_refused():
    with pytest.raises(DataError, match="negative"):
        TSNE(perplexity=2, metric=lambda one, other: one[0] - other[0]).fit(np.eye(9))
