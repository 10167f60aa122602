import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

from tercet import NearestNeighbors
from tercet.learners.embedding.near_rows import by_cells


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_cells_find_nearly_all_the_nearest(metric):
    finder = NearestNeighbors(n_neighbors=10, metric=metric).fit(load_digits().data)
    distances, neighbors = by_cells(finder.search_, 10, cell_rows=10)
    exact, _ = finder.kneighbors()
    assert (neighbors != np.arange(len(neighbors))[:, None]).all()
    assert (distances >= exact).all()
    assert np.mean(distances <= exact[:, -1:]) > 0.99


def test_a_cell_with_few_rows_near_it_looks_among_all():
    X = np.random.default_rng(0).standard_cauchy((600, 3)).round()
    distances, neighbors = by_cells(NearestNeighbors().fit(X).search_, 150, cell_rows=5)
    assert all(len(set(row)) == 150 for row in neighbors.tolist())
    assert_allclose(distances, np.linalg.norm(X[neighbors] - X[:, None], axis=2))
