import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from tercet import DataError, MixtureDenoiser, MixtureImputer, PCADenoiser, PCAImputer
from tercet.learners.density.components import Components
from tercet.learners.density.gapped import GappedMixtureProblem, SubspaceProblem
from tercet.learners.weighted_rows import WeightedRows
from tercet.metrics import corruption_removed
from tercet.optimizers.expectation import ExpectationMaximization
from tercet.representations.gaussians import Gaussians
from tercet.representations.mixture import Mixture
from tercet.representations.restoration import MixtureFilter, Subspace

ALL = [PCAImputer(), PCADenoiser(), MixtureImputer(random_state=0), MixtureDenoiser(random_state=0)]


def planes(n_planes=1, n_rows=1200, width=12):
    generator = np.random.default_rng(0)
    labels, hidden = generator.integers(n_planes, size=n_rows), generator.normal(size=(n_rows, 2))
    loadings, centers = (
        generator.normal(size=(n_planes, 2, width)),
        generator.normal(size=(4, width)),
    )
    return 3 * centers[labels] + np.einsum("ni,nij->nj", hidden, loadings[labels])


def corrupt(X, noise=0.0, gaps=0.0):
    generator = np.random.default_rng(1)
    noisy = X + noise * generator.normal(size=X.shape)
    return np.where(generator.random(X.shape) < gaps, np.nan, noisy)


def conditional(row, mean, covariance):
    known = ~np.isnan(row)
    if not known.any():
        return mean, 0.0
    part = covariance[np.ix_(known, known)]
    filled = mean + covariance[:, known] @ np.linalg.solve(part, (row - mean)[known])
    return filled, stats.multivariate_normal(mean[known], part).logpdf(row[known])


def gapped_rows(width=11):
    rows = corrupt(np.zeros((40, width)), 1, np.linspace(0, 1, 40)[:, None])
    assert np.isnan(rows[-1]).all()
    return rows


def test_a_mixtures_expectations_are_the_textbook_ones():
    rows, generator = gapped_rows(), np.random.default_rng(2)
    means, roots = generator.normal(size=(2, 11)) / 3, generator.normal(size=(2, 11, 30)) / 5
    model = MixtureFilter(Mixture(np.array([0.3, 0.7]), Gaussians.of(means, roots @ roots.mT)))
    for row, found, density in zip(
        rows, model.expected(rows), model.completions(rows)[2], strict=True
    ):
        filled, logs = zip(*map(conditional, [row] * 2, means, roots @ roots.mT), strict=True)
        joint = np.log([0.3, 0.7]) + logs
        assert_allclose(found, special.softmax(joint) @ filled)
        assert density == pytest.approx(special.logsumexp(joint))


def test_a_subspaces_expectations_are_the_textbook_ones():
    rows, loadings = gapped_rows(), np.random.default_rng(2).normal(size=(11, 3))
    model, covariance = (
        Subspace(np.ones(11), loadings, 0.4),
        loadings @ loadings.T + 0.4 * np.eye(11),
    )
    densities = model.factors(rows).log_densities
    for row, found, density in zip(rows, model.expected(rows), densities, strict=True):
        filled, expected = conditional(row, np.ones(11), covariance)
        assert_allclose(found[np.isnan(row)], filled[np.isnan(row)])
        assert density == pytest.approx(expected, abs=1e-9)


def test_both_kinds_of_em_climb_to_the_same_gaussian():
    rows, optimizer = corrupt(planes(width=3), 0.5, 0.3), ExpectationMaximization(500, 1e-11)
    sphere = Mixture(np.ones(1), Gaussians.of(np.zeros((1, 3)), np.eye(3)[None]))
    problem = GappedMixtureProblem(WeightedRows.of(rows), "full", 0)
    full = optimizer.ascend(problem, Components(sphere, np.eye(3)[None]))
    low = optimizer.ascend(SubspaceProblem(rows), Subspace(np.zeros(3), np.eye(3, 2), 1.0))
    assert min(np.diff(full.history).min(), np.diff(low.history).min()) > -1e-12
    loadings, noise = low.solution.loadings, low.solution.noise_variance
    assert_allclose(
        loadings @ loadings.T + noise * np.eye(3), full.solution.covariances[0], atol=1e-3
    )


def test_pca_finds_the_rank_and_the_noise():
    clean = planes()
    model = PCADenoiser(standardize=False).fit(noisy := corrupt(clean, 0.5))
    assert model.n_components_ == 2
    assert_allclose(model.noise_, 0.5, rtol=0.03)
    assert corruption_removed(clean, noisy, model.transform(noisy)) > 1 - 2 / 12 - 0.02


@pytest.mark.parametrize("noise", [None, 0.5, [0.5] * 12])
def test_a_mixture_removes_noise_from_several_planes_better_than_pca(noise):
    noisy = corrupt(clean := planes(4), 0.5)
    local = MixtureDenoiser(noise=noise, standardize=False, random_state=0).fit(noisy)
    assert local.n_components_ == 4
    assert_allclose(local.noise_, 0.5, rtol=0.06)
    assert corruption_removed(clean, noisy, local.transform(noisy)) > 0.78
    assert corruption_removed(clean, noisy, PCADenoiser().fit_transform(noisy)) < 0.5


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_gaps_in_every_training_row_are_filled(model):
    gapped = corrupt(clean := planes(), 0.05, 0.3)
    gapped[np.arange(len(gapped)), np.arange(len(gapped)) % 12] = np.nan
    restored, is_known = model.fit_transform(gapped), ~np.isnan(gapped)
    assert corruption_removed(clean, gapped, restored) > 0.97
    assert model.score(gapped) > 0.95
    if "Imputer" in repr(model):
        assert_array_equal(restored[is_known], gapped[is_known])


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_units_constants_and_batches_change_nothing(model):
    X = np.round(corrupt(np.c_[planes(2, 300, 5)], 0.3, 0.15) * 1024) / 1024
    X = np.c_[X, corrupt(np.full(300, 0.1), gaps=0.2)]
    expected, factors = model.fit_transform(X), np.array([1, 1e-8, 1e8, 1, 1, 1])
    assert_allclose(expected[:, -1], 0.1)
    assert_allclose(model.transform(X[7:8]), expected[7:8])
    offsets = np.eye(6)[0] * 1e9
    assert_allclose(
        (model.fit_transform(X * factors + offsets) - offsets) / factors, expected, atol=1e-4
    )


def test_frames_keep_their_names_and_hopeless_columns_are_named():
    frame = pd.DataFrame(corrupt(planes(width=3), 0.1, 0.1), columns=list("abc"))
    assert list(PCAImputer().set_output(transform="pandas").fit_transform(frame)) == list("abc")
    with pytest.raises(DataError, match="'b'"):
        PCAImputer().fit(frame.assign(b=np.nan))
    with pytest.raises(DataError, match="infinity"):
        MixtureImputer().fit(np.array([[1, np.inf], [2, 3]]))


@pytest.mark.parametrize("noise", [None, [0.5, 0.5, 1.0]])
def test_rows_of_full_rank_are_not_made_worse(noise):
    generator = np.random.default_rng(0)
    clean = generator.normal(size=(3000, 3)) @ [[1, 0.8, 0], [0, 0.9, 0], [0, 0.3, 2]]
    noisy = clean + generator.normal(size=clean.shape) * [0.5, 0.5, 1.0]
    model = PCADenoiser(noise=noise).fit(noisy)
    assert corruption_removed(clean, noisy, model.transform(noisy)) > 0.15
    if noise:  # Wiener's filter
        deviations = noisy - noisy.mean(axis=0)
        removed = np.linalg.solve(np.cov(noisy.T, bias=True), deviations.T).T * np.square(noise)
        assert_allclose(model.transform(noisy), noisy - removed, atol=1e-9)


def test_one_wild_cell_leads_to_no_wild_fills():
    generator = np.random.default_rng(0)
    clean = np.exp(generator.normal(size=(1500, 1)) + generator.normal(size=(1500, 3)) / 3)
    gapped = corrupt(clean, gaps=0.2)
    gapped[0] = 30, 30, 3000
    model = MixtureImputer(8, random_state=0).fit(gapped)
    assert corruption_removed(clean[1:], gapped[1:], model.transform(gapped[1:])) > 0.6
    filled = model.transform([[1e6, np.nan, np.nan]])[0]
    assert filled[0] == 1e6
    assert np.all((filled[1:] > 0) & (filled[1:] < 50))


@pytest.mark.parametrize("width", [5, 60])
def test_rows_with_and_without_gaps_are_denoised_alike(width):
    X = corrupt(planes(width=width), 0.5, 0.01) * np.arange(width)
    fitted = PCADenoiser().fit(X).representation_
    assert_allclose(fitted.scores(X), fitted._restored(X), atol=1e-9)


@pytest.mark.parametrize("model", ALL, ids=repr)
def test_float32_stays_float32(model):
    X = corrupt(planes(1, 100, 4), 0.1, 0.1).astype(np.float32)
    assert model.fit_transform(X).dtype == np.float32
