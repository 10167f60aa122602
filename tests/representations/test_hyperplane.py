import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tercet import DataError
from tercet.representations.hyperplane import Hyperplane


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 9, 3), (70, 16, 1), (9001, 37, 5), (0, 3, 2)])
@pytest.mark.parametrize("form", [np.asarray, np.float32, np.asfortranarray, sparse.csr_array])
def test_scores_are_a_matrix_product(shape, form):
    n_rows, n_features, n_outputs = shape
    normal = np.random.default_rng(0).normal
    X = np.round(normal(size=(n_rows, n_features)) * 8) / 8
    parts = normal(size=(n_outputs, n_features)), normal(size=n_outputs), normal(size=n_features)
    expected = (X - parts[2]) @ parts[0].T + parts[1]
    assert_allclose(Hyperplane(*parts).scores(form(X)), expected, atol=1e-12)


def test_a_huge_offset_costs_no_digits():
    plane = Hyperplane.of([0.1], 0.0, [1e15])
    assert_array_equal(plane.scores(np.array([[1e15 + 1]])), [[0.1]])


def test_wrong_shapes_are_refused():
    with pytest.raises(ValueError, match="center"):
        Hyperplane(np.ones((1, 3)), np.ones(1), np.ones(2))
    with pytest.raises(DataError, match="3 features"):
        Hyperplane.of(np.ones(3), 0.0).scores(np.ones((2, 4)))
