"""Kernel density estimation."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import optimize
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator
from tercet.learners.blocks import blockwise, refuse_shards
from tercet.learners.moments import moments_of_all
from tercet.learners.unsupervised import (
    check_choice,
    generator_of,
    given_array,
    row_weights,
)
from tercet.learners.weighted_rows import WeightedRows
from tercet.representations.bump_kernels import SHAPES
from tercet.representations.bumps import Bumps, log_radial_mass
from tercet.representations.neighbors.distance import Distance

_MOST_JUDGES = 2000


class KernelDensity(Estimator):
    """p(x) = the weighted mean of a bump of width `bandwidth` on each row. Parzen (1962).

    `bandwidth` is a number, one for each column, or a multiple of each column's standard deviation:
    by the rule of "scott" or "silverman", or the one of the best leave-one-out likelihood ("cv").
    The density returned is at most `atol + rtol * p` too low, and never too high.

    >>> KernelDensity().fit([[0.0]]).score_samples([[0.0], [100.0]]).round(2).tolist()
    [-0.92, -5000.92]
    """

    def __init__(
        self,
        *,
        bandwidth: Any = 1.0,
        algorithm: str = "auto",
        kernel: str = "gaussian",
        metric: Any = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Store the rows. `bandwidths_` has each column's width, and `bandwidth_` their mean."""
        refuse_shards(X, type(self).__name__, "Fit a sample, or a GaussianMixture.")
        check_choice("kernel", self.kernel, SHAPES)
        check_number("atol", self.atol, "[0, inf)")
        check_number("rtol", self.rtol, "[0, inf)")
        if self.metric == "precomputed":
            raise ParameterError("A density needs the rows themselves, not precomputed distances.")
        options = dict(self.metric_params or {})
        metric = Distance(self.metric, options.pop("p", 2.0), options)
        with threads(self.n_jobs):
            given = self._learn_columns(X).matrix
            weights = row_weights(sample_weight, len(given))
            rows = np.asarray(given.compress(weights > 0, axis=0), np.float64, order="C")
            weights = weights[weights > 0]
            scales, bandwidth = self._widths(rows, weights, metric)
            bumps = Bumps(rows, weights / weights.sum(), scales, bandwidth, "gaussian", metric)
            if isinstance(self.bandwidth, str):
                if self.bandwidth == "cv":
                    bandwidth = _likeliest_bandwidth(replace(bumps, rtol=1e-4))
                bandwidth *= _spread("gaussian", len(scales)) / _spread(self.kernel, len(scales))
        self.representation_ = replace(
            bumps, bandwidth=bandwidth, shape=self.kernel, rtol=self.rtol, atol=self.atol
        )
        self.bandwidths_ = bandwidth * scales
        self.bandwidth_ = bandwidth * math.exp(np.log(scales).mean())
        return self

    def _widths(self, rows: Matrix, weights: Vector, metric: Distance) -> tuple[Vector, float]:
        """Return each column's scale, and the width in those units."""
        given, width = self.bandwidth, rows.shape[1]
        if not isinstance(given, str) and np.ndim(given) == 0:
            check_number("bandwidth", given, "[1e-150, 1e150]")
            return np.ones(width), float(given)
        if metric.power is None or metric.name in ("cosine", "haversine", "sqeuclidean"):
            raise ParameterError(f"Under the metric {metric.name!r}, bandwidth must be one number.")
        if not isinstance(given, str):
            if (scales := given_array("bandwidth", given, width)).min() <= 0:
                raise ParameterError(f"Each bandwidth must be above 0, got {given!r}.")
            return scales, 1.0
        check_choice("bandwidth", given, ("scott", "silverman", "cv"))
        variances = moments_of_all(rows, weights, is_diagonal=True).covariances()[0]
        size = WeightedRows.of(rows, weights).n_counted
        variances = np.where(variances > 0, variances, variances.mean() or 1.0)
        scales = np.sqrt(variances * (size / (size - 1) if size > 1 else 1))
        return scales, (size * ((width + 2) / 4 if given == "silverman" else 1)) ** (
            -1 / (width + 4)
        )

    @blockwise
    def score_samples(self, X: Any) -> Vector:
        """Return log p(x) for each row."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.log_density(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the sum of log p(x)."""
        return float(self.score_samples(X).sum())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Matrix:
        """Draw new rows from the density."""
        check_is_fitted(self, "representation_")
        check_number("n_samples", n_samples, "[1, inf)", whole=True)
        return self.representation_.draw(n_samples, generator_of(random_state))


def _spread(shape: str, width: int) -> float:
    """Return a bump's standard deviation along one axis. The rules are for a normal bump's."""
    return math.sqrt(
        math.exp(log_radial_mass(shape, width + 2) - log_radial_mass(shape, width)) / (width + 2)
    )


def _likeliest_bandwidth(bumps: Bumps) -> float:
    """Search around the rule's width. A row's copies are left out with it, or 0 would win."""
    judges, weights = bumps.rows, bumps.weights
    if len(judges) > _MOST_JUDGES:
        judges = judges[np.random.default_rng(0).choice(len(judges), _MOST_JUDGES, p=weights)]
        weights = np.full(_MOST_JUDGES, 1 / _MOST_JUDGES)
    if (bumps.rows == bumps.rows[0]).all():
        return bumps.bandwidth

    def loss(log_factor: float) -> float:
        trial = bumps.with_bandwidth(bumps.bandwidth * math.exp(log_factor))
        return -float((weights * trial.log_density(judges, leaves_out=True)).sum())

    found = optimize.minimize_scalar(loss, bounds=(-7, 2), options={"xatol": 0.01})
    return bumps.bandwidth * math.exp(found.x)
