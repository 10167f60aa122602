"""A weighted sum of Gaussians."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array, kernel_array
from tercet.core.kernel import kernel
from tercet.core.lane_math import exp_of_negative, maximum
from tercet.core.pool import map_shards
from tercet.core.simd import load, select, splat, store
from tercet.representations.base import expect_width
from tercet.representations.gaps import amid
from tercet.representations.gaussians import Gaussians
from tercet.representations.hyperplane import Hyperplane

_ROWS = 32


@dataclass(frozen=True, eq=False)
class Mixture:
    """Scores a row by log p(x, component), for each component.

    >>> both = Mixture(np.full(2, 0.5), Gaussians.of(np.array([[0.0], [2.0]]), np.ones((2, 1))))
    >>> [part.round(3).tolist() for part in both.posterior(np.array([[1.0]]))]
    [[[0.5, 0.5]], [-1.419]]
    """

    weights: Vector
    gaussians: Gaussians

    def __post_init__(self) -> None:
        if not isinstance(self.gaussians, Gaussians):
            raise ValueError("A mixture is made of Gaussians.")
        expect_array("weights", self.weights, np.float64, self.gaussians.n_outputs)

    @property
    def n_features(self) -> int:
        return self.gaussians.n_features

    @property
    def n_outputs(self) -> int:
        return len(self.weights)

    @property
    def n_parameters(self) -> int:
        return self.gaussians.n_parameters + self.n_outputs - 1

    @property
    def row_nanoseconds(self) -> float:
        return 5 + 3 * self.n_outputs + self.n_features + self.gaussians.n_parameters / 20

    @cached_property
    def log_weights(self) -> Vector:
        return np.log(np.maximum(self.weights, np.finfo(np.float64).tiny))

    def scores(self, design: Matrix) -> Matrix:
        scores = self._likelihoods(design)
        scores += self.log_weights
        return scores

    def posterior(self, design: Matrix) -> tuple[Matrix, Vector]:
        """Return p(component | x), in column order, and log p(x)."""
        return self.weighed(self._likelihoods(design))

    def weighed(self, likelihoods: Matrix) -> tuple[Matrix, Vector]:
        """Return the posterior of rows whose log p(x | component) is known."""
        n_rows = len(likelihoods)
        shares = np.empty((self.n_outputs, n_rows))
        peaks, totals = np.empty((2, n_rows + _ROWS))
        work = np.empty((self.n_outputs, _ROWS))
        _normalize(kernel_array(likelihoods), self.log_weights, work, shares, peaks, totals)
        return shares.T, peaks[:n_rows] + np.log(totals[:n_rows])

    def log_density(self, design: Matrix) -> Vector:
        expect_width(design, self.n_features)
        return np.concatenate(
            map_shards(lambda at: self.posterior(design[at])[1], len(design), self.row_nanoseconds)
        )

    def draw(self, count: int, generator: np.random.RandomState) -> tuple[Matrix, Indices]:
        """Draw rows, and say which component each came from."""
        which = generator.choice(self.n_outputs, count, p=self.weights / self.weights.sum())
        return self.gaussians.draw(which, generator), which

    def _likelihoods(self, design: Matrix) -> Matrix:
        if self._tied is None:
            return self.gaussians.scores(design)
        whitening, spheres, log_volume = self._tied
        scores = spheres.scores(whitening.scores(design))
        scores += log_volume
        return scores

    @cached_property
    def _tied(self) -> tuple[Hyperplane, Gaussians, float] | None:
        """If the components share a covariance, whiten a row once for them all."""
        means, whiteners = self.gaussians.means, self.gaussians.whiteners
        is_worthwhile = whiteners.ndim == 3 and len(means) > 2 and self.n_features > 12
        if not (is_worthwhile and all(np.array_equal(one, whiteners[0]) for one in whiteners[1:])):
            return None
        whitening = Hyperplane.of(whiteners[0], np.zeros(self.n_features), amid(means))
        spheres = Gaussians.of(whitening.scores(means), np.ones_like(means))
        return whitening, spheres, float(np.log(whiteners[0].diagonal()).sum())


@kernel
def _normalize(
    likelihoods: Matrix, priors: Vector, work: Array, shares: Matrix, peaks: Vector, totals: Vector
) -> None:
    """Each lane holds a row. Its total is of exp(score - its highest score)."""
    n_rows, count = likelihoods.shape
    for first in range(0, n_rows, _ROWS):
        for index in range(_ROWS):
            row = np.uint64(min(first + index, n_rows - 1))
            for which in range(np.uint64(count)):
                work[which, index] = likelihoods[row, which] + priors[which]
        peak, total = load(work, 0, _ROWS), splat(0.0, _ROWS)
        for which in range(1, count):
            peak = maximum(load(work, which * _ROWS, _ROWS), peak)
        for which in range(count):
            excess = load(work, which * _ROWS, _ROWS) - peak
            # Subnormal numbers would slow down all that uses the shares.
            term = select(excess > -600.0, exp_of_negative(excess), 0.0)
            store(work, which * _ROWS, term)
            total += term
        store(peaks, first, peak)
        store(totals, first, total)
        inverse = 1.0 / total
        for which in range(count):
            share = load(work, which * _ROWS, _ROWS) * inverse
            if first + _ROWS <= n_rows:
                store(shares, which * n_rows + first, share)
                continue
            store(work, which * _ROWS, share)
            for index in range(n_rows - first):
                shares[which, first + index] = work[which, index]
