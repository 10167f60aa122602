"""A mixture of Gaussians, fitted by expectation maximization."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import map_shards, single_threaded_blas, threads
from tercet.learners.base import Estimator
from tercet.learners.blocks import blockwise, known_blocks, learn_blocks
from tercet.learners.clustering.lloyd import Assignment
from tercet.learners.clustering.seeding import plus_plus
from tercet.learners.density.components import (
    COVARIANCE_TYPES,
    Components,
    MixtureProblem,
    gaussians_from,
)
from tercet.learners.moments import Moments
from tercet.learners.unsupervised import check_choice, expect_rows, generator_of, given_array
from tercet.learners.weighted_rows import Part, WeightedRows, sum_over_blocks
from tercet.optimizers.expectation import Ascent, ExpectationMaximization
from tercet.representations.centers import Centers
from tercet.representations.mixture import Mixture


def start_by_kmeans(
    problem: MixtureProblem, count: int, generator: np.random.RandomState
) -> Components:
    """Fit a component to each cluster that `KMeans` finds with its defaults."""
    seeds = plus_plus(problem.rows, count, generator)
    centers = Assignment(problem.rows, count).descend(seeds, 300, 1e-4).centers
    return problem.start(partial(_nearest_shares, centers), centers.points)


def _nearest_shares(centers: Centers, some: Part) -> Matrix:
    return np.asarray(centers.nearest(some.X) == np.arange(centers.n_outputs)[:, None]).T


def _random_shares(seed: int, count: int, some: Part) -> Matrix:
    """A row's shares depend only on its number, and so not on how the rows are sharded."""
    stream = np.random.PCG64(seed).advance(some.first_row * count)
    shares = np.random.Generator(stream).random((len(some.weights), count))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _likelihood_and_weight(part: Part, mixture: Mixture) -> tuple[float, float]:
    return float((part.weights * mixture.log_density(part.X)).sum()), float(part.weights.sum())


class GaussianMixture(DensityMixin, Estimator):  # type: ignore[misc]
    """p(x) = sum_k weights_[k] N(x; means_[k], covariances_[k]), of the highest likelihood.

    Each component has its own covariance ("full"), variances ("diag") or single variance
    ("spherical"), or all share one covariance ("tied"). Rows may be a Dask collection.

    >>> rows = [[0.0], [2.0], [100.0], [104.0]]
    >>> model = GaussianMixture(2, random_state=0).fit(rows)
    >>> model.means_.ravel().tolist(), model.covariances_.ravel().round(3).tolist()
    ([102.0, 1.0], [4.0, 1.0])
    """

    representation_: Mixture
    lower_bound_: float

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the components. Of several starts, the likeliest is kept."""
        self._check_parameters()
        is_warm = self.warm_start and "representation_" in vars(self)
        with threads(self.n_jobs), single_threaded_blas():
            blocks_of = known_blocks if is_warm else learn_blocks
            rows = WeightedRows.of_blocks(blocks_of(self, X, None, sample_weight))
            expect_rows(rows.n_rows, max(2, self.n_components), f"n_components={self.n_components}")
            problem = MixtureProblem(rows, self.covariance_type, self.reg_covar)
            generator, ascents = generator_of(self.random_state), []
            for _ in range(1 if is_warm else self.n_init):
                start = self._last_components() if is_warm else self._start(problem, generator)
                ascents.append(self._ascend(problem, start))
                ascents = [max(ascents, key=lambda ascent: ascent.history[-1:].tolist())]
                if time_is_up():
                    break
        best, before = ascents[0], self.lower_bound_ if is_warm else -math.inf
        self.representation_, self.covariances_ = best.solution
        self.n_iter_, self.lower_bounds_ = best.n_iterations, best.history.tolist()
        self.lower_bound_ = self.lower_bounds_[-1] if self.n_iter_ else -math.inf
        self.converged_ = best.stop == "converged" or abs(self.lower_bound_ - before) < self.tol
        if self.max_iter and not self.converged_:
            self._warn_unless_converged(best.stop, "Raise max_iter or tol.")
        return self

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, "[1, inf)", whole=True)
        check_number("n_init", self.n_init, "[1, inf)", whole=True)
        check_number("max_iter", self.max_iter, "[0, inf)", whole=True)
        check_number("reg_covar", self.reg_covar, "[0, inf)")
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        starts = "kmeans", "k-means++", "random", "random_from_data"
        check_choice("init_params", self.init_params, starts)

    def _ascend(self, problem: MixtureProblem, start: Components) -> Ascent[Components]:
        if self.max_iter == 0:
            return Ascent(start, "iterations", np.empty(0))
        return ExpectationMaximization(self.max_iter, self.tol).ascend(problem, start)

    def _last_components(self) -> Components:
        if self.representation_.n_outputs != self.n_components:
            raise ParameterError("A warm start cannot change n_components.")
        return Components(self.representation_, self.covariances_)

    def _start(self, problem: MixtureProblem, generator: np.random.RandomState) -> Components:
        """Take the parts that are given, and the rest from `init_params`."""
        count, width = self.n_components, self.n_features_in_
        if any(part is None for part in (self.weights_init, self.means_init, self.precisions_init)):
            mixture, covariances = self._drawn_start(problem, generator)
            weights, means = mixture.weights, mixture.gaussians.means
        if self.weights_init is not None:
            weights = given_array("weights_init", self.weights_init, count)
            if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
                raise ParameterError("weights_init must be shares that add up to 1.")
        if self.means_init is not None:
            means = given_array("means_init", self.means_init, count, width)
        elif self.weights_init is None and self.precisions_init is None:
            return Components(mixture, covariances)
        try:
            if self.precisions_init is not None:
                covariances = self._given_covariances(count, width)
            gaussians = gaussians_from(means, covariances, self.covariance_type)
        except np.linalg.LinAlgError:
            raise ParameterError(
                "precisions_init must be symmetric and positive definite."
            ) from None
        return Components(Mixture(weights, gaussians), covariances)

    def _given_covariances(self, count: int, width: int) -> Array:
        shapes = (count, width, width), (width, width), (count, width), (count,)
        shape = shapes[COVARIANCE_TYPES.index(self.covariance_type)]
        precisions = given_array("precisions_init", self.precisions_init, *shape)
        if self.covariance_type in ("diag", "spherical"):
            return np.divide(1, precisions, out=np.zeros(shape), where=precisions > 0)
        if not np.allclose(precisions, precisions.mT):
            raise np.linalg.LinAlgError
        return np.linalg.inv(precisions)

    def _drawn_start(self, problem: MixtureProblem, generator: np.random.RandomState) -> Components:
        rows, count = problem.rows, int(self.n_components)
        if self.init_params == "kmeans":
            return start_by_kmeans(problem, count, generator)
        if self.init_params == "random":
            shares_of = partial(_random_shares, int(generator.randint(2**31)), count)
            return problem.start(shares_of, np.tile(rows.origin, (count, 1)))
        if self.init_params == "k-means++":
            points = plus_plus(rows, count, generator).points
        else:
            points = rows.distinct_points(count, generator)
        return problem.maximize(Moments.of(points, np.eye(count), points, problem.is_diagonal))

    @property
    def weights_(self) -> Vector:
        """Each component's share of the rows."""
        return self.representation_.weights

    @property
    def means_(self) -> Matrix:
        """Each component's mean."""
        return self.representation_.gaussians.means

    @property
    def precisions_cholesky_(self) -> Array:
        """Upper triangles U, with U @ U.T a precision. Shaped as `covariances_`."""
        whiteners = self.representation_.gaussians.whiteners
        if whiteners.ndim == 2:
            return whiteners if self.covariances_.ndim == 2 else whiteners[:, 0]
        return whiteners.mT if self.covariances_.ndim == 3 else whiteners[0].T

    @property
    def precisions_(self) -> Array:
        """The inverses of `covariances_`."""
        roots = self.precisions_cholesky_
        return roots**2 if self.representation_.gaussians.is_diagonal else roots @ roots.mT

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's likeliest component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _by_shard(self, function: Any, X: Any) -> Array:
        rows = self._rows(X)
        if len(rows) <= 64:
            return np.ascontiguousarray(function(rows))
        with threads(self.n_jobs):
            nanoseconds = self.representation_.row_nanoseconds
            return np.concatenate(map_shards(lambda at: function(rows[at]), len(rows), nanoseconds))

    @blockwise
    def predict(self, X: Any) -> Indices:
        """Return each row's likeliest component."""
        return self._by_shard(lambda rows: self.representation_.scores(rows).argmax(axis=1), X)

    @blockwise
    def predict_proba(self, X: Any) -> Matrix:
        """Return the probability that each component made each row."""
        return self._by_shard(lambda rows: self.representation_.posterior(rows)[0], X)

    @blockwise
    def score_samples(self, X: Any) -> Vector:
        """Return log p(x) for each row."""
        return self._by_shard(lambda rows: self.representation_.posterior(rows)[1], X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean of log p(x)."""
        likelihood, n_rows = self._likelihood(X, sample_weight)
        return likelihood / n_rows

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Schwarz's criterion, -2 log likelihood + parameters * log(rows)."""
        likelihood, n_rows = self._likelihood(X, sample_weight)
        return -2 * likelihood + self._n_parameters() * math.log(n_rows)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Return Akaike's criterion, -2 log likelihood + 2 * parameters."""
        return -2 * self._likelihood(X, sample_weight)[0] + 2 * self._n_parameters()

    def _likelihood(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        with threads(self.n_jobs):
            blocks = known_blocks(self, X, None, sample_weight)
            return sum_over_blocks(blocks, _likelihood_and_weight, self.representation_)

    def _n_parameters(self) -> int:
        (count, width), spreads = self.means_.shape, self.covariances_.size
        if not self.representation_.gaussians.is_diagonal:
            spreads = spreads // width * (width + 1) // 2
        return int(count * width + spreads + count - 1)

    def sample(self, n_samples: int = 1) -> tuple[Matrix, Indices]:
        """Draw rows by `random_state`, in the order of their components, and return both."""
        check_is_fitted(self, "representation_")
        check_number("n_samples", n_samples, "[1, inf)", whole=True)
        rows, which = self.representation_.draw(n_samples, generator_of(self.random_state))
        order = np.argsort(which, kind="stable")
        return rows[order], which[order]
