"""The two steps of EM for a mixture of Gaussians. The first is a sum over shards of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.errors import DataError
from tercet.core.pool import parallel_map
from tercet.core.shards import sum_of_shards
from tercet.learners.moments import Moments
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


@dataclass(frozen=True, eq=False)
class MixtureProblem:
    """The mean log likelihood of rows whose weights have a mean of 1."""

    rows: Array
    weights: Vector
    covariance_type: str
    reg_covar: float

    def expect(self, parameters: Components) -> tuple[float, Moments]:
        mixture = parameters.mixture

        def add(block: slice, moments: Moments) -> float:
            return self._add_block(mixture, self.rows[block], self.weights[block], moments)

        found = self._summed(add, mixture.gaussians.means, self._row_nanoseconds(mixture))
        return found.likelihood / len(self.rows), found.moments

    def maximize(self, statistics: Moments) -> Components:
        gaussians, covariances = gaussians_of(statistics, self.covariance_type, self.reg_covar)
        return Components(
            Mixture(statistics.counts / statistics.counts.sum(), gaussians), covariances
        )

    def start(self, shares_of: Callable[[slice], Matrix], centers: Matrix) -> Components:
        """Fit components near the centres to rows whose shares in them are given."""

        def add(block: slice, moments: Moments) -> float:
            moments.add(self.rows[block], shares_of(block) * self.weights[block, None])
            return 0.0

        nanoseconds = 5 * len(centers) + centers.shape[1] * (1 + centers.shape[1] / 50)
        return self.maximize(self._summed(add, centers, nanoseconds).moments)

    def _row_nanoseconds(self, mixture: Mixture) -> float:
        return 2 * mixture.row_nanoseconds

    def _add_block(self, mixture: Mixture, rows: Array, weights: Vector, moments: Moments) -> float:
        shares, log_densities = mixture.posterior(rows)
        shares *= weights[:, None]
        moments.add(rows, shares)
        return float(np.einsum("i,i", log_densities, weights))

    def _summed(
        self, add: Callable[[slice, Moments], float], centers: Matrix, row_nanoseconds: float
    ) -> Expected:
        is_diagonal = self.covariance_type in ("diag", "spherical")
        step = max(1024, 2**18 // sum(centers.shape))

        def sums_of(shard: slice) -> Expected:
            moments, starts = Moments(centers, is_diagonal), range(shard.start, shard.stop, step)
            blocks = (slice(at, min(at + step, shard.stop)) for at in starts)
            return Expected(sum(add(block, moments) for block in blocks), moments)

        # Each shard also pays for a few calls for each component.
        n_sums = centers.size * (2 if is_diagonal else centers.shape[1]) + 5000 * len(centers)
        return sum_of_shards(sums_of, len(self.rows), len(self.rows) * row_nanoseconds, n_sums)
