import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import cdist
from sklearn import neighbors

from tercet import KernelDensity, ParameterError

KERNELS = ["gaussian", "exponential", "tophat", "epanechnikov", "linear", "cosine"]


def rows(n_rows, width, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, width))


def by_brute_force(queries, X, bandwidth):
    exponents = -cdist(queries, X, "sqeuclidean") / bandwidth**2 / 2
    volume = X.shape[1] * np.log(bandwidth * np.sqrt(2 * np.pi))
    return special.logsumexp(exponents, axis=1) - np.log(len(X)) - volume


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("width", [1, 3])
def test_densities_are_scikit_learns(kernel, width):
    X, queries, weights = rows(700, width), rows(100, width, 1), np.arange(700) % 5 + 0.5
    ours = KernelDensity(kernel=kernel, bandwidth=0.7).fit(X, sample_weight=weights)
    theirs = neighbors.KernelDensity(kernel=kernel, bandwidth=0.7).fit(X, sample_weight=weights)
    assert_allclose(*(np.exp(of.score_samples(queries)) for of in (ours, theirs)), 1e-7, 1e-12)


@pytest.mark.parametrize(
    ("shape", "bandwidth"), [((5000, 2), 0.02), ((3000, 40), 1.0), ((1, 3), 2)]
)
def test_far_tails_keep_their_digits(shape, bandwidth):
    X, queries = rows(*shape), rows(80, shape[1], 1) * np.geomspace(0.1, 1000, 80)[:, None]
    found = KernelDensity(bandwidth=bandwidth).fit(X).score_samples(queries)
    assert_allclose(found, by_brute_force(queries, X, bandwidth), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(("rtol", "atol"), [(1e-2, 0), (1e-6, 0), (0, 1e-4), (0.5, 1e-3)])
def test_the_error_is_within_the_tolerance(rtol, atol):
    X, queries = rows(8000, 2), rows(300, 2, 1) * 1.5
    found = KernelDensity(bandwidth=0.1, rtol=rtol, atol=atol).fit(X).score_samples(queries)
    exact = np.exp(by_brute_force(queries, X, 0.1))
    errors = exact - np.exp(found)
    assert np.all((errors > -1e-12 * exact) & (errors <= atol + rtol * exact))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_a_bump_integrates_to_one_and_samples_follow_it(kernel, metric):
    model = KernelDensity(kernel=kernel, metric=metric, bandwidth=[0.5, 2]).fit([[0.0, 0.0]])
    reach = 16 if kernel in KERNELS[:2] else 1.05
    side = np.linspace(-reach, reach, 300)
    grid = np.dstack(np.meshgrid(side * 0.5, side * 2)).reshape(-1, 2)
    masses = np.exp(model.score_samples(grid)) * (side[1] - side[0]) ** 2
    assert masses.sum() == pytest.approx(1, abs=0.01)
    assert_allclose(model.sample(40_000, 0).var(axis=0), masses @ grid**2, rtol=0.05)


def test_metrics_without_a_tree():
    X, settings = rows(200, 2) / 3, {"metric": "haversine", "bandwidth": 0.2}
    ours, theirs = KernelDensity(**settings).fit(X), neighbors.KernelDensity(**settings).fit(X)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=1e-7)
    cubic = KernelDensity(metric="minkowski", metric_params={"p": 3}).fit(X[:, :1])
    assert_allclose(cubic.score_samples(X[:, 1:]), by_brute_force(X[:, 1:], X[:, :1], 1))


@pytest.mark.parametrize("rule", ["scott", "silverman"])
def test_rules_are_scipys_in_one_column(rule):
    X = rows(300, 1) * 1000
    found = KernelDensity(bandwidth=rule).fit(X).score_samples(X)
    assert_allclose(found, stats.gaussian_kde(X.T, rule).logpdf(X.T))


@pytest.mark.parametrize("rule", ["scott", "cv"])
def test_rules_follow_each_columns_units(rule):
    X = np.round(rows(300, 2) * 1024) / 1024
    plain, moved = (
        KernelDensity(bandwidth=rule).fit(part) for part in (X, X * [1, 1e-8] + [1e9, 0])
    )
    found = moved.score_samples(X * [1, 1e-8] + [1e9, 0])
    assert_allclose(found, plain.score_samples(X) + np.log(1e8), rtol=1e-6)


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov"])
def test_cross_validation_sees_narrow_peaks_and_is_not_fooled_by_copies(kernel):
    X, new = (rows(600, 1, seed) + 30 * (np.arange(600) % 3)[:, None] for seed in (0, 1))
    rule, chosen, copied = (
        KernelDensity(bandwidth=name, kernel=kernel).fit(part)
        for name, part in (("scott", X), ("cv", X), ("cv", X.repeat(3, axis=0)))
    )
    assert np.median(chosen.score_samples(new)) > np.median(rule.score_samples(new)) + 1
    assert copied.bandwidth_ == pytest.approx(chosen.bandwidth_, rel=0.03)


def test_leaving_out_drops_a_rows_own_bump():
    X = rows(100, 2)
    found = KernelDensity().fit(X).representation_.log_density(X[:1], leaves_out=True)
    assert_allclose(found, by_brute_force(X[:1], X[1:], 1) + np.log(0.99))


@pytest.mark.parametrize("bandwidth", [0, "scot", [1, -1], [1, 2, 3]])
def test_bad_bandwidths_are_refused(bandwidth):
    with pytest.raises(ParameterError, match="bandwidth"):
        KernelDensity(bandwidth=bandwidth).fit(rows(9, 2))
