"""Transformers that fill gaps and remove noise, by what PCA or a mixture expects of a row."""

import math
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.parameters import check_number
from tercet.learners.density.components import Components, MixtureProblem
from tercet.learners.density.gapped import LEAST_NOISE, GappedMixtureProblem, SubspaceProblem
from tercet.learners.density.mixture import start_by_kmeans
from tercet.learners.density.restorer import JUDGED_ROWS, Restorer, filled_by, hidden_share
from tercet.learners.embedding import principal_axes
from tercet.learners.unsupervised import expect_rows, generator_of
from tercet.learners.weighted_rows import WeightedRows
from tercet.optimizers.base import Stop
from tercet.optimizers.expectation import ExpectationMaximization
from tercet.representations.restoration import MixtureFilter, Restoration, Subspace
from tercet.tables.splits import Splitter

_MOST_CHOSEN_FACTORS = 64
_CHOSEN_COMPONENTS = (1, 2, 4, 8, 16, 32)


class PCAImputer(Restorer):
    """Fills each gap with its conditional mean under probabilistic PCA, and keeps known cells.

    `n_components=None` takes the rank of the highest evidence. `standardize=False` suits columns
    in one unit, such as pixels.

    >>> rows = [[1.0, 10.0], [2.0, 20.0], [3.0, np.nan], [4.0, 40.0], [5.0, 50.0]]
    >>> PCAImputer().fit(rows).transform([[np.nan, 45.0]]).round(2).tolist()
    [[4.5, 45.0]]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        standardize: bool = True,
        max_iter: int = 100,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    def _restoration(
        self,
        rows: Matrix,
        center: Vector,
        scales: Vector,
        noise: float | None,
        optimizer: ExpectationMaximization,
    ) -> tuple[Restoration, Stop]:
        """Without gaps the likeliest subspace is that of PCA. With them, EM starts from there."""
        has_gaps, most = bool(np.isnan(rows).any()), min(len(rows) - 1, rows.shape[1])
        filled = np.nan_to_num(rows) if has_gaps else rows
        axes = principal_axes.exactly(WeightedRows.of(filled), most)
        n_varying = max(1, int(np.count_nonzero(scales)))
        if (count := self.n_components) is None:
            count = principal_axes.likeliest_rank(axes.variances[:n_varying], len(rows))
            count = min(count, _MOST_CHOSEN_FACTORS) if has_gaps else count
        check_number(f"n_components, for {rows.shape[1]} feature(s),", count, f"[1, {most}]", True)
        rest = max(axes.variances[count:].sum() / max(1, n_varying - count), LEAST_NOISE)
        lengths = np.sqrt(np.maximum(axes.variances[:count] - rest, 0))
        model = Subspace(axes.mean, kernel_array(axes.directions[:count].T * lengths), float(rest))
        stop: Stop = "converged"
        self.n_components_, self.n_iter_ = count, 1
        if has_gaps:
            ascent = optimizer.ascend(SubspaceProblem(rows), model)
            model, stop, self.n_iter_ = ascent.solution, ascent.stop, ascent.n_iterations
        return Restoration(center, scales, model, self._strength(model, scales, noise)), stop

    def _strength(self, model: Subspace, scales: Vector, noise: float | None) -> float:
        return 0.0


class PCADenoiser(PCAImputer):
    """Replaces a row by the conditional mean of its part in the subspace of probabilistic PCA.

    That fills gaps too. `noise` is the noise's standard deviation, for all columns or for each.
    If it is None, the variance outside the subspace gives it. `noise_` is the one that was used.

    >>> rows = [[0.0, 0.2], [1.2, 1.0], [2.0, 2.2], [3.2, 3.0], [4.0, 4.2], [5.2, 5.0]]
    >>> PCADenoiser(1).fit(rows).transform([[2.0, 3.0]]).round(1).tolist()
    [[2.5, 2.5]]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        noise: Any = None,
        standardize: bool = True,
        max_iter: int = 100,
        tol: float = 1e-3,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.standardize = standardize
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs

    def _strength(self, model: Subspace, scales: Vector, noise: float | None) -> float:
        """Return the share of the variance outside the subspace that is noise.

        One axis left over shows no even floor of noise, only a bound. Half of it is the best guess.
        """
        n_left = np.count_nonzero(scales) - self.n_components_
        strength = 0.5 if n_left == 1 and self.n_components is None else 1.0
        if noise is not None:
            strength = min(1.0, noise / model.noise_variance)
        self.noise_ = scales * math.sqrt(strength * model.noise_variance)
        return strength


class MixtureImputer(Restorer):
    """Fills each gap with its conditional mean under a Gaussian mixture, and keeps known cells.

    `n_components=None` doubles the components while that fills held-out rows better.
    `reg_covar` is a share of each column's variance. No fill lies outside its column's range.

    >>> rows = [[x, x] for x in range(10)] + [[x + 30, 9 - x] for x in range(10)]
    >>> imputer = MixtureImputer(2, standardize=False, reg_covar=1e-6, random_state=0).fit(rows)
    >>> imputer.transform([[2.0, np.nan], [32.0, np.nan]]).round(1).tolist()
    [[2.0, 2.0], [32.0, 7.0]]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        standardize: bool = True,
        reg_covar: float = 1e-3,
        max_iter: int = 100,
        tol: float = 1e-3,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _tamed(self, design: Array) -> Array:
        """Pull in the few cells that lie far beyond the rest. One would tilt a small component."""
        n_known, ordered = np.isfinite(design).sum(axis=0), np.sort(design, axis=0)
        rank, columns = n_known // 500 + (n_known >= 50), np.arange(design.shape[1])
        low, high = ordered[rank, columns], ordered[n_known - 1 - rank, columns]
        with np.errstate(all="ignore"):
            reach = np.where(high > low, (high - low) / 2, np.inf)
            return np.where(np.isinf(design), design, design.clip(low - reach, high + reach))

    def _restoration(
        self,
        rows: Matrix,
        center: Vector,
        scales: Vector,
        noise: float | None,
        optimizer: ExpectationMaximization,
    ) -> tuple[Restoration, Stop]:
        check_number("reg_covar", self.reg_covar, "(0, inf)")
        # The tolerance is for one cell, and the likelihood is that of a row.
        optimizer = ExpectationMaximization(optimizer.max_iter, optimizer.tol * rows.shape[1])
        if self.n_components is None:
            start = self._chosen(rows, optimizer)
        else:
            check_number("n_components", self.n_components, "[1, inf)", whole=True)
            expect_rows(len(rows), self.n_components, f"n_components={self.n_components}")
            start = self._start(rows, 1, None)
            if self.n_components > 1:
                whole = optimizer.ascend(self._problem(rows), start).solution
                start = self._start(rows, self.n_components, whole)
        ascent = optimizer.ascend(self._problem(rows), start)
        self.n_components_, self.n_iter_ = ascent.solution.mixture.n_outputs, ascent.n_iterations
        gains = self._gains(ascent.solution, len(rows), scales, noise)
        model = MixtureFilter(ascent.solution.mixture, gains, _bounds_of(rows))
        return Restoration(center, scales, model, float(gains is not None)), ascent.stop

    def _problem(self, rows: Matrix) -> MixtureProblem:
        kind = GappedMixtureProblem if np.isnan(rows).any() else MixtureProblem
        return kind(WeightedRows.of(rows), "full", self.reg_covar)

    def _start(self, rows: Matrix, count: int, last: Components | None) -> Components:
        """Start from k-means on the rows as the last fit fills them."""
        filled = (
            np.nan_to_num(rows) if last is None else filled_by(MixtureFilter(last.mixture), rows)
        )
        return start_by_kmeans(self._problem(filled), count, generator_of(self.random_state))

    def _chosen(self, rows: Matrix, optimizer: ExpectationMaximization) -> Components:
        share = min(0.2, JUDGED_ROWS / len(rows))
        split = Splitter(np.zeros(len(rows)), self._seed()).hold_out(share)
        train, held_out, best, highest = rows[split.train], rows[split.held_out], None, -math.inf
        for count in _CHOSEN_COMPONENTS:
            found = optimizer.ascend(self._problem(train), self._start(train, count, best)).solution
            merit = self._merit(MixtureFilter(found.mixture, bounds=_bounds_of(train)), held_out)
            if best is not None and not merit > highest + 0.002:
                break
            best, highest = found, merit
            if 8 * count > len(train) or time_is_up():
                break
        assert best is not None
        return best

    def _merit(self, model: MixtureFilter, rows: Matrix) -> float:
        """Likelihood would favour components that collapse on a common value, such as 0."""
        return hidden_share(model, rows)

    def _gains(
        self, components: Components, n_rows: int, scales: Vector, noise: float | None
    ) -> Array | None:
        return None


class MixtureDenoiser(MixtureImputer):
    """Moves a row toward its components' means, along the directions in which they are only noise.

    That fills gaps too. `noise` is the noise's standard deviation, for all columns or for each.
    If it is None, the components' smallest variances give it. `noise_` is the one that was used.

    >>> rows = np.random.default_rng(0).normal(size=(400, 2)) + np.repeat([[0.0], [20.0]], 200, 0)
    >>> MixtureDenoiser(2, random_state=0).fit(rows).transform([[21.0, 19.0]]).round().tolist()
    [[20.0, 20.0]]
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        noise: Any = None,
        standardize: bool = True,
        reg_covar: float = 1e-4,
        max_iter: int = 100,
        tol: float = 1e-3,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.standardize = standardize
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _merit(self, model: MixtureFilter, rows: Matrix) -> float:
        return float(model.completions(rows)[2].sum() / rows.size)

    def _gains(
        self, components: Components, n_rows: int, scales: Vector, noise: float | None
    ) -> Array:
        """Shrink each axis by the share of least squared error. Gavish and Donoho (2017)."""
        sizes = np.maximum(components.mixture.weights * n_rows, 1)
        noise = noise or _noise_variance(components.covariances, sizes, scales > 0)
        self.noise_ = scales * math.sqrt(noise)
        variances, axes = np.linalg.eigh(components.covariances / noise)
        aspects = len(scales) / sizes[:, None]
        variances = np.maximum(variances, (1 + np.sqrt(aspects)) ** 2)  # noise alone reaches this
        kept = np.sqrt(np.maximum((variances - 1 - aspects) ** 2 - 4 * aspects, 0)) / variances
        return kernel_array((axes * kept[:, None]) @ axes.mT)


def _bounds_of(rows: Matrix) -> Matrix:
    return np.nan_to_num([np.fmin.reduce(rows), np.fmax.reduce(rows)])


def _noise_variance(covariances: Array, sizes: Vector, varies: Array) -> float:
    """Return the median, over rows, of their component's variance outside its subspace."""
    if varies.sum() < 2:
        return LEAST_NOISE
    levels = []
    for covariance, size in zip(covariances, sizes, strict=True):
        variances = np.linalg.eigvalsh(covariance[np.ix_(varies, varies)])[::-1]
        levels.append(variances[principal_axes.likeliest_rank(variances, size) :].mean())
    return float(np.quantile(levels, 0.5, weights=sizes, method="inverted_cdf"))
