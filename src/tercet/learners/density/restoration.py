"""Transformers that fill gaps and remove noise, by what PCA or a mixture expects of a row."""

import math
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.base import Estimator, check_number
from tercet.learners.density.components import Components, MixtureProblem
from tercet.learners.density.gapped import LEAST_NOISE, GappedMixtureProblem, SubspaceProblem
from tercet.learners.density.mixture import start_by_kmeans
from tercet.learners.embedding import principal_axes
from tercet.learners.unsupervised import expect_rows, generator_of, given_array
from tercet.metrics.restoration import corruption_removed
from tercet.optimizers.base import Stop
from tercet.optimizers.expectation import Ascent, ExpectationMaximization
from tercet.representations.restoration import MixtureFilter, Restoration, Subspace, standardized

_MOST_CHOSEN_FACTORS = 64
_CHOSEN_COMPONENTS = (1, 2, 4, 8, 16, 32)
_HIDDEN_SHARE = 0.1


class _Restorer(OneToOneFeatureMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """A subclass fits a model to standardized rows, which may have NaN for gaps."""

    _takes_missing = True
    _keeps_known: ClassVar[bool]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from rows that may themselves have gaps and noise."""
        optimizer = ExpectationMaximization(self.max_iter, self.tol)
        with threads(self.n_jobs), single_threaded_blas():
            design = self._learn_columns(X).matrix
            expect_rows(len(design), 2, type(self).__name__)
            center, scales = self._units(design)
            model, stop = self._fit_model(standardized(design, center, scales), scales, optimizer)
        self.representation_ = Restoration(center, scales, model, self._keeps_known)
        self._warn_unless_converged(stop, "Raise max_iter or tol.")
        return self

    def _fit_model(
        self, rows: Matrix, scales: Vector, optimizer: ExpectationMaximization
    ) -> tuple[Subspace | MixtureFilter, Stop]:
        raise NotImplementedError

    def _units(self, design: Array) -> tuple[Vector, Vector]:
        if len(empty := np.flatnonzero(np.isnan(design).all(axis=0))):
            names = listing(self.schema_.names[at] for at in empty)
            raise DataError(f"No value of {names} is known, so none can be restored. Drop it.")
        origin = np.fmax.reduce(design).astype(np.float64)  # a constant column comes to exactly 0
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = standardized(design, origin, np.ones_like(origin))
            center, variances = origin + np.nanmean(shifted, axis=0), np.nanvar(shifted, axis=0)
        if not np.isfinite(variances).all():
            raise DataError("A column's variance is too large for float64. Scale it down.")
        return center, np.sqrt(
            variances if self.standardize else variances.mean() * (variances > 0)
        )

    def transform(self, X: Any) -> Matrix:
        """Return the restored rows."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.scores(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Hide a tenth of the known cells, and return the share of their error that is removed.

        The error is in standardized units, and filling in each column's mean removes none of it.
        """
        rows, fitted = np.array(self._rows(X), np.float64), self.representation_
        is_hidden = np.random.default_rng(0).random(rows.shape) < _HIDDEN_SHARE
        is_hidden &= ~np.isnan(rows)
        if not is_hidden.any():
            is_hidden = ~np.isnan(rows)
        with threads(self.n_jobs):
            restored = fitted.scores(np.where(is_hidden, np.nan, rows))
        truth, guess = (
            standardized(part, fitted.center, fitted.scales) for part in (rows, restored)
        )
        return corruption_removed(truth[is_hidden], np.zeros(is_hidden.sum()), guess[is_hidden])


class _SubspaceRestorer(_Restorer):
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

    def _fit_model(
        self, rows: Matrix, scales: Vector, optimizer: ExpectationMaximization
    ) -> tuple[Subspace, Stop]:
        """Without gaps the likeliest subspace is that of PCA. With them, EM starts from there."""
        has_gaps, most = bool(np.isnan(rows).any()), min(len(rows) - 1, rows.shape[1])
        axes = principal_axes.exactly(np.nan_to_num(rows), np.ones(len(rows)), most)
        n_varying = max(1, int(np.count_nonzero(scales)))
        if (count := self.n_components) is None:
            count = principal_axes.likeliest_rank(axes.variances[:n_varying], len(rows))
            count = min(count, _MOST_CHOSEN_FACTORS) if has_gaps else count
        check_number(f"n_components, for {rows.shape[1]} feature(s),", count, f"[1, {most}]", True)
        noise = max(axes.variances[count:].sum() / max(1, n_varying - count), LEAST_NOISE)
        lengths = np.sqrt(np.maximum(axes.variances[:count] - noise, 0))
        model = Subspace(axes.mean, kernel_array(axes.directions[:count].T * lengths), float(noise))
        stop: Stop = "converged"
        self.n_components_, self.n_iter_ = count, 1
        if has_gaps:
            ascent = optimizer.ascend(SubspaceProblem(rows), model)
            model, stop, self.n_iter_ = ascent.solution, ascent.stop, ascent.n_iterations
        self.noise_ = scales * math.sqrt(model.noise_variance)
        return model, stop


class PCAImputer(_SubspaceRestorer):
    """Fills each gap with its conditional mean under probabilistic PCA, and keeps known cells.

    `n_components=None` takes the rank of the highest evidence. `standardize=False` suits columns
    in one unit, such as pixels.

    >>> rows = [[1.0, 10.0], [2.0, 20.0], [3.0, np.nan], [4.0, 40.0], [5.0, 50.0]]
    >>> PCAImputer().fit(rows).transform([[np.nan, 45.0]]).round(2).tolist()
    [[4.5, 45.0]]
    """

    _keeps_known = True


class PCADenoiser(_SubspaceRestorer):
    """Replaces a row by the conditional mean of its part in the subspace of probabilistic PCA.

    That fills gaps too. `noise_` is each column's estimated standard deviation of noise.

    >>> rows = [[0.0, 0.2], [1.2, 1.0], [2.0, 2.2], [3.2, 3.0], [4.0, 4.2], [5.2, 5.0]]
    >>> PCADenoiser(1).fit(rows).transform([[2.0, 3.0]]).round(1).tolist()
    [[2.5, 2.5]]
    """

    _keeps_known = False


class MixtureImputer(_Restorer):
    """Fills each gap with its conditional mean under a Gaussian mixture, and keeps known cells.

    `n_components=None` doubles the components while that lowers BIC. `reg_covar` is a share of
    each column's variance.

    >>> rows = [[x, x] for x in range(10)] + [[x + 30, 9 - x] for x in range(10)]
    >>> imputer = MixtureImputer(2, standardize=False, reg_covar=1e-6, random_state=0).fit(rows)
    >>> imputer.transform([[2.0, np.nan], [32.0, np.nan]]).round(1).tolist()
    [[2.0, 2.0], [32.0, 7.0]]
    """

    _keeps_known = True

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

    def _fit_model(
        self, rows: Matrix, scales: Vector, optimizer: ExpectationMaximization
    ) -> tuple[MixtureFilter, Stop]:
        check_number("reg_covar", self.reg_covar, "(0, inf)")
        counts = [count for count in _CHOSEN_COMPONENTS if count == 1 or count * 4 <= len(rows)]
        if self.n_components is not None:
            check_number("n_components", self.n_components, "[1, inf)", whole=True)
            expect_rows(len(rows), self.n_components, f"n_components={self.n_components}")
            counts = [self.n_components]
        ascent = self._likeliest(rows, counts, optimizer)
        self.n_components_, self.n_iter_ = ascent.solution.mixture.n_outputs, ascent.n_iterations
        gains = self._gains(ascent.solution, len(rows), scales)
        return MixtureFilter(ascent.solution.mixture, gains), ascent.stop

    def _likeliest(
        self, rows: Matrix, counts: list[int], optimizer: ExpectationMaximization
    ) -> Ascent[Components]:
        """Fit each count from k-means on the rows as the last fit filled them, until BIC rises."""
        is_gap, generator = np.isnan(rows), generator_of(self.random_state)
        settings = np.ones(len(rows)), "full", self.reg_covar
        problem = (GappedMixtureProblem if is_gap.any() else MixtureProblem)(rows, *settings)
        # The tolerance is for one cell, and the likelihood is that of a row.
        optimizer = ExpectationMaximization(optimizer.max_iter, optimizer.tol * rows.shape[1])
        filled, lowest, best = np.nan_to_num(rows), math.inf, None
        for count in counts:
            start = start_by_kmeans(MixtureProblem(filled, *settings), count, generator)
            ascent = optimizer.ascend(problem, start)
            mixture = ascent.solution.mixture
            bic = mixture.n_parameters * math.log(len(rows)) - 2 * len(rows) * ascent.history[-1]
            if best is not None and (bic >= lowest or time_is_up()):
                break
            best, lowest = ascent, bic
            if is_gap.any() and count < counts[-1]:
                units = np.zeros(rows.shape[1]), np.ones(rows.shape[1])
                filled = Restoration(*units, MixtureFilter(mixture), True).scores(rows)
        assert best is not None
        return best

    def _gains(self, components: Components, n_rows: int, scales: Vector) -> Array | None:
        return None


class MixtureDenoiser(MixtureImputer):
    """Moves a row toward its components' means, along the directions in which they are only noise.

    That fills gaps too. `noise` is the noise's standard deviation, for all columns or for each.
    If it is None, the components' smallest variances give it. `noise_` is the one that was used.

    >>> rows = np.random.default_rng(0).normal(size=(400, 2)) + np.repeat([[0.0], [20.0]], 200, 0)
    >>> MixtureDenoiser(2, random_state=0).fit(rows).transform([[21.0, 19.0]]).round().tolist()
    [[20.0, 20.0]]
    """

    _keeps_known = False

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

    def _gains(self, components: Components, n_rows: int, scales: Vector) -> Array:
        """Shrink each axis by the share of least squared error. Gavish and Donoho (2017)."""
        sizes = np.maximum(components.mixture.weights * n_rows, 1)
        if self.noise is None:
            units = np.full(len(scales), _noise_level(components.covariances, sizes, scales > 0))
        else:
            given = [self.noise] * len(scales) if np.ndim(self.noise) == 0 else self.noise
            if (noise := given_array("noise", given, len(scales))).min() <= 0:
                raise ParameterError(f"noise must be above 0, got {self.noise!r}.")
            units = noise / np.where(scales > 0, scales, noise)
        self.noise_ = units * scales
        variances, axes = np.linalg.eigh(components.covariances / units / units[:, None])
        aspects = len(scales) / sizes[:, None]
        variances = np.maximum(variances, (1 + np.sqrt(aspects)) ** 2)  # noise alone reaches this
        kept = np.sqrt(np.maximum((variances - 1 - aspects) ** 2 - 4 * aspects, 0)) / variances
        return kernel_array((axes * kept[:, None]) @ axes.mT * units[:, None] / units)


def _noise_level(covariances: Array, sizes: Vector, varies: Array) -> float:
    """Return the median, over rows, of their component's spread outside its likeliest subspace."""
    if varies.sum() < 2:
        return math.sqrt(LEAST_NOISE)
    levels = []
    for covariance, size in zip(covariances, sizes, strict=True):
        variances = np.linalg.eigvalsh(covariance[np.ix_(varies, varies)])[::-1]
        levels.append(variances[principal_axes.likeliest_rank(variances, size) :].mean())
    return math.sqrt(np.quantile(levels, 0.5, weights=sizes, method="inverted_cdf"))
