"""The two steps of EM for a mixture of Gaussians. The first is a sum over shards of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Matrix, kernel_array
from tercet.core.errors import DataError
from tercet.core.pool import parallel_map, single_threaded_blas
from tercet.core.shards import sum_of_shards
from tercet.learners.moments import Moments
from tercet.learners.weighted_rows import Part, WeightedRows
from tercet.representations.gaussians import Gaussians, whitener_of
from tercet.representations.mixture import Mixture

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
# A variance is raised by at least this share of itself, since rounding would swallow less.
_LEAST_RIDGE = 1e-12


class Components(NamedTuple):
    mixture: Mixture
    covariances: Array  # in scikit-learn's shape for the covariance type


@dataclass
class Expected:
    """The rows' summed log likelihood, and their moments by component."""

    likelihood: float
    moments: Moments

    def __iadd__(self, other: "Expected") -> "Expected":
        self.likelihood += other.likelihood
        self.moments += other.moments
        return self

    def __add__(self, other: "Expected") -> "Expected":
        return Expected(self.likelihood + other.likelihood, self.moments + other.moments)


def gaussians_of(
    moments: Moments, covariance_type: str, reg_covar: float
) -> tuple[Gaussians, Array]:
    """Return the likeliest Gaussians, and their covariances with `reg_covar` on the diagonal."""
    means, covariances = moments.means(), moments.covariances()
    if covariance_type == "tied":
        covariances = np.tensordot(moments.counts / moments.counts.sum(), covariances, 1)
    elif covariance_type == "spherical":
        covariances = covariances.mean(axis=1)
    variances = covariances if moments.is_diagonal else np.einsum("...ii->...i", covariances)
    # A mean that moved far from its centre leaves that move's rounding in the covariance.
    moves = 0 if variances.shape != means.shape else np.square(means - moments.centers)
    variances += np.maximum(reg_covar, _LEAST_RIDGE * (variances + moves))
    try:
        return gaussians_from(means, covariances, covariance_type), covariances
    except np.linalg.LinAlgError:
        raise DataError(
            "A component has no spread in some direction, as when its rows are all alike. "
            "Raise reg_covar, or use fewer components."
        ) from None


def gaussians_from(means: Matrix, covariances: Array, covariance_type: str) -> Gaussians:
    """Take covariances in scikit-learn's shape. Raise LinAlgError unless they are positive."""
    count, width = means.shape
    if covariance_type == "tied":
        return Gaussians(means, kernel_array([whitener_of(covariances)] * count))
    if covariance_type == "full":
        whiteners = parallel_map(whitener_of, list(covariances), count * width**3 / 40)
        return Gaussians(means, kernel_array(whiteners))
    if not np.all(covariances > 0):
        raise np.linalg.LinAlgError("A variance is not positive.")
    return Gaussians.of(means, np.broadcast_to(covariances.reshape(count, -1), means.shape))


# Adds some rows to the moments, and returns their summed log likelihood.
Adder = Callable[[Part, Moments], float]


@dataclass(frozen=True, eq=False)
class MixtureProblem:
    """The weighted mean log likelihood of dense rows. Each sum is one round of messages."""

    rows: WeightedRows
    covariance_type: str
    reg_covar: float

    @property
    def is_diagonal(self) -> bool:
        return self.covariance_type in ("diag", "spherical")

    def expect(self, parameters: Components) -> tuple[float, Moments]:
        mixture = parameters.mixture
        add, nanoseconds = self._adder(mixture)
        found = self._summed(add, mixture.gaussians.means, nanoseconds)
        return found.likelihood / self.rows.n_rows, found.moments

    def maximize(self, statistics: Moments) -> Components:
        gaussians, covariances = gaussians_of(statistics, self.covariance_type, self.reg_covar)
        return Components(
            Mixture(statistics.counts / statistics.counts.sum(), gaussians), covariances
        )

    def start(self, shares_of: Callable[[Part], Matrix], centers: Matrix) -> Components:
        """Fit components near the centres to rows whose shares in them a function gives."""
        nanoseconds = 5 * len(centers) + centers.shape[1] * (1 + centers.shape[1] / 50)
        add = partial(_add_in_shares, shares_of)
        return self.maximize(self._summed(add, centers, nanoseconds).moments)

    def _adder(self, mixture: Mixture) -> tuple[Adder, float]:
        """Return the first step for some rows, and the nanoseconds that it takes for one."""
        return partial(_add_expected, mixture), 2 * mixture.row_nanoseconds

    def _summed(self, add: Adder, centers: Matrix, row_nanoseconds: float) -> Expected:
        unit = self.rows.total / self.rows.n_rows
        return self.rows.parts.sum(_sums, add, centers, self.is_diagonal, unit, row_nanoseconds)


def _add_expected(mixture: Mixture, some: Part, moments: Moments) -> float:
    shares, log_densities = mixture.posterior(some.X)
    shares *= some.weights[:, None]
    moments.add(some.X, shares)
    return float(np.einsum("i,i", log_densities, some.weights))


def _add_in_shares(shares_of: Callable[[Part], Matrix], some: Part, moments: Moments) -> float:
    moments.add(some.X, shares_of(some) * some.weights[:, None])
    return 0.0


def _sums(
    part: Part, add: Adder, centers: Matrix, is_diagonal: bool, unit: float, row_nanoseconds: float
) -> Expected:
    """Sum a part's rows a block at a time, with weights in units of their mean."""
    step, n_rows = max(1024, 2**18 // sum(centers.shape)), len(part.weights)

    def sums_of(shard: slice) -> Expected:
        moments, likelihood = Moments(centers, is_diagonal), 0.0
        for start in range(shard.start, shard.stop, step):
            block = slice(start, min(start + step, shard.stop))
            some = Part(part.X[block], part.weights[block] / unit, part.first_row + start)
            likelihood += add(some, moments)
        return Expected(likelihood, moments)

    # Each shard also pays for a few calls for each component.
    n_sums = centers.size * (2 if is_diagonal else centers.shape[1]) + 5000 * len(centers)
    with single_threaded_blas():
        return sum_of_shards(sums_of, n_rows, n_rows * row_nanoseconds, n_sums)
