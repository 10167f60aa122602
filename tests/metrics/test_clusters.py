import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics as peer

from tercet import DataError, metrics

GENERATOR = np.random.default_rng(0)
LABELS = np.append(GENERATOR.integers(5, size=402), 9)
X = np.round(np.maximum(GENERATOR.normal(size=(403, 6)) + LABELS[:, None] / 3, 0) * 64) / 64


@pytest.mark.parametrize(
    ("rows", "metric"),
    [
        (X, "euclidean"),
        (X, "manhattan"),
        (np.tile(X, 40), "euclidean"),
        (X, "cosine"),
        (cdist(X, X), "precomputed"),
        (sparse.csr_array(X), "euclidean"),
        (sparse.csr_matrix(X), "cosine"),
    ],
)
def test_silhouettes_are_scikit_learns(rows, metric):
    found = metrics.silhouette_samples(rows, LABELS.astype(str), metric=metric)
    assert_allclose(found, peer.silhouette_samples(rows, LABELS, metric=metric), atol=1e-7)
    sample = {"metric": metric, "sample_size": 99, "random_state": 3}
    expected = peer.silhouette_score(rows, LABELS, **sample)
    assert metrics.silhouette_score(rows, LABELS, **sample) == pytest.approx(expected)


def test_an_offset_changes_no_silhouette():
    assert_allclose(
        metrics.silhouette_samples(X + 1e9, LABELS), metrics.silhouette_samples(X, LABELS)
    )


def test_weights_are_copies():
    copies, other = np.arange(403) % 4, LABELS // 2
    rows, labels = X.repeat(copies, axis=0), LABELS.repeat(copies)
    found = metrics.silhouette_score(X, LABELS, sample_weight=copies)
    assert found == pytest.approx(peer.silhouette_score(rows, labels))
    found = metrics.adjusted_rand_score(LABELS, other, sample_weight=copies)
    assert found == pytest.approx(peer.adjusted_rand_score(labels, other.repeat(copies)))


@pytest.mark.parametrize(
    "pair",
    [
        (LABELS, LABELS[::-1]),
        ([0, 0], [1, 1]),
        ([0, 1, 2], [2, 0, 1]),
        ([0, 0, 0], [0, 1, 2]),
        ([1], [2]),
    ],
)
def test_adjusted_rand_is_scikit_learns(pair):
    assert metrics.adjusted_rand_score(*pair) == pytest.approx(peer.adjusted_rand_score(*pair))


@pytest.mark.parametrize(
    ("rows", "labels"),
    [(X, LABELS * 0), (X, np.arange(403)), (X[1:], LABELS), (X * np.nan, LABELS)],
)
def test_impossible_silhouettes_are_refused(rows, labels):
    with pytest.raises(DataError):
        metrics.silhouette_score(rows, labels)


def test_corruption_removed_counts_a_gap_as_the_mean_and_skips_unknown_truth():
    clean = [[0, 1], [2, np.nan], [4, 1]]
    corrupted, restored = [[np.nan, 2], [2, 50], [4, 1]], [[1, 1], [2, 9], [4, 2]]
    assert metrics.corruption_removed(clean, corrupted, restored) == pytest.approx(1 - 2 / 10)
