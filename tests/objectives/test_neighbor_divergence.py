import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import cdist
from scipy.special import rel_entr

from tercet.objectives import NeighborDivergence
from tercet.objectives.neighbor_divergence import Affinities, Field, curve_order, neighbor_shares


def problem(n_points, n_axes):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(n_points, n_axes)) + 2 * generator.integers(
        3, size=(n_points, 1)
    )
    joint = np.exp(-cdist(points, points)) * (generator.random((n_points, n_points)) < 0.3) + 0.0
    joint = joint + joint.T + np.eye(n_points, k=1) + np.eye(n_points, k=-1)
    np.fill_diagonal(joint, 0)
    joint /= joint.sum()
    rows = sparse.csr_array(joint * n_points)
    affinities = Affinities.of(np.diff(rows.indptr), rows.indices, rows.data)
    return joint, affinities, (3 * points).astype(np.float32)


def divergence(joint, points):
    freedom = points.shape[1] - 1
    similarities = stats.t.pdf(cdist(points, points), freedom)
    np.fill_diagonal(similarities, 0)
    return rel_entr(joint, similarities / similarities.sum()).sum()


@pytest.mark.parametrize("n_axes", [2, 3])
@pytest.mark.parametrize("n_points", [3, 4, 17, 70])
def test_the_value_and_gradient_are_those_of_the_definition(n_points, n_axes):
    joint, affinities, points = problem(n_points, n_axes)
    exact = NeighborDivergence(angle=0)
    assert exact.value(affinities, points) == pytest.approx(divergence(joint, points), abs=1e-4)
    nudges = 1e-5 * np.eye(points.size).reshape(-1, *points.shape)
    slopes = [divergence(joint, points + by) - divergence(joint, points - by) for by in nudges]
    assert_allclose(exact.gradient(affinities, points).ravel(), np.array(slopes) / 2e-5, atol=1e-5)


@pytest.mark.parametrize("n_axes", [2, 3])
@pytest.mark.parametrize("is_each_alone", [False, True])
@pytest.mark.parametrize(("angle", "error"), [(0.2, 0.004), (0.5, 0.04)])
def test_cells_push_nearly_as_their_points_do(n_axes, is_each_alone, angle, error):
    points = (np.random.default_rng(0).standard_t(5, (5001, n_axes)) * 10).astype(np.float32)
    order = curve_order(points)
    exact = Field(points, 0.0).push(points, order, False)
    rough = Field(points, angle).push(points, order, is_each_alone)
    for found, expected in zip(rough, exact, strict=True):
        assert np.linalg.norm(found - expected) < error * np.linalg.norm(expected)


def test_a_point_that_is_alone_is_pushed_the_same_in_any_group():
    points = np.random.default_rng(0).normal(0, 20, (900, 2)).astype(np.float32)
    field = Field(points, 0.5)
    assert_array_equal(
        field.push(points, field.order, True)[0], field.push(points, np.arange(900), True)[0]
    )


@pytest.mark.parametrize("n_axes", [2, 3])
def test_the_curve_passes_through_a_grid_by_single_steps(n_axes):
    grid = np.indices([8] * n_axes).reshape(n_axes, -1).T.astype(np.float32)
    assert_array_equal(np.abs(np.diff(grid[curve_order(grid)], axis=0)).sum(axis=1), 1)


@pytest.mark.parametrize("perplexity", [1.5, 10, 55])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_shares_have_the_perplexity(perplexity, unit):
    distances = np.sort(np.random.default_rng(0).lognormal(0, 2, (500, 60)), axis=1) * unit
    shares = neighbor_shares(distances, perplexity)
    assert_allclose(shares.sum(axis=1), 1, rtol=1e-5)
    assert_allclose(np.exp(stats.entropy(shares, axis=1)), perplexity, rtol=1e-3)


def test_more_ties_than_the_perplexity_share_alike():
    shares = neighbor_shares(np.array([[0.0] * 6, [2.0] * 6, [0, 0, 0, 0, 1, 2]]), 2)
    assert_allclose(shares, [[1 / 6] * 6, [1 / 6] * 6, [0.25] * 4 + [0, 0]], atol=1e-6)
