"""EM for rows with gaps, which are hidden variables too. Each first step is a sum over shards."""

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Array, Matrix, kernel_array
from tercet.core.shards import sum_of_shards
from tercet.learners.density.components import Adder, MixtureProblem
from tercet.learners.moments import NEGLIGIBLE, Moments
from tercet.learners.weighted_rows import Part
from tercet.representations.completion import complete
from tercet.representations.mixture import Mixture
from tercet.representations.restoration import MixtureFilter, Subspace, block_rows

# In units of the columns' variance. With less noise, exact relations would let EM run for ever.
LEAST_NOISE = 1e-6


class GappedMixtureProblem(MixtureProblem):
    """Each component sees the rows as it would fill them. Ghahramani and Jordan (1994)."""

    def _adder(self, mixture: Mixture) -> tuple[Adder, float]:
        return functools.partial(_add_filled, MixtureFilter(mixture)), 10 * mixture.row_nanoseconds


def _add_filled(model: MixtureFilter, part: Part, moments: Moments) -> float:
    versions, shares, log_densities = model.completions(part.X)
    for which, (mean, precision, _) in enumerate(model.components):
        own = shares[:, which] * part.weights
        moments.add(versions[which], own[:, None], which)
        some = np.flatnonzero(own > NEGLIGIBLE)
        moments.add_products(which, complete(part.X[some], mean, precision, own[some])[2])
    return float(log_densities @ part.weights)


@dataclass
class _FactorSums:
    """Sums over rows, where u is a row's hidden coordinates followed by 1, and d its deviations."""

    likelihood: float
    squares: float  # of d
    crossed: Matrix  # d u'
    products: Matrix  # u u'
    missed: Array  # u u' over the rows in which each column is a gap

    def __iadd__(self, other: "_FactorSums") -> "_FactorSums":
        for name, part in vars(other).items():
            vars(self)[name] += part
        return self


@dataclass(frozen=True, eq=False)
class SubspaceProblem:
    """Probabilistic PCA of the known cells. The likelihood is the mean for one such cell."""

    rows: Matrix

    @functools.cached_property
    def _n_known(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.rows)))

    def expect(self, parameters: Subspace) -> tuple[float, tuple[Subspace, _FactorSums]]:
        step, size = max(512, block_rows(parameters)), parameters.loadings.shape[1] + 1

        def sums_of(shard: slice) -> _FactorSums:
            rows = self.rows[shard]
            blocks = (_sums(parameters, rows[at : at + step]) for at in range(0, len(rows), step))
            return functools.reduce(operator.iadd, blocks)

        n_sums = self.rows.shape[1] * size**2
        sums = sum_of_shards(sums_of, len(self.rows), len(self.rows) * (300 + n_sums / 8), n_sums)
        return sums.likelihood / self._n_known, (parameters, sums)

    def maximize(self, statistics: tuple[Subspace, _FactorSums]) -> Subspace:
        """Regress each column on the coordinates, and then make those standard normal again.

        That expansion (Liu, Rubin and Wu, 1998) saves most iterations when the noise is small.
        """
        last, sums = statistics
        fits = np.linalg.solve(sums.products - sums.missed, sums.crossed[..., None])[..., 0]
        noise = (sums.squares - float((fits * sums.crossed).sum())) / self._n_known
        moments = sums.products / len(self.rows)
        root = np.linalg.cholesky(moments[:-1, :-1] - np.outer(moments[-1, :-1], moments[-1, :-1]))
        mean = last.mean + fits @ moments[-1]
        return Subspace(mean, kernel_array(fits[:, :-1] @ root), max(noise, LEAST_NOISE))


def _sums(subspace: Subspace, rows: Matrix) -> _FactorSums:
    means, covariances, log_densities, deviations, is_gap = subspace.factors(rows)
    extended, gapped = np.column_stack([means, np.ones(len(rows))]), is_gap.any(axis=1)
    each = extended[gapped, :, None] * extended[gapped, None]
    each[:, :-1, :-1] += covariances[:-1]
    products = extended.T @ extended
    products[:-1, :-1] += covariances[:-1].sum(axis=0) + (~gapped).sum() * covariances[-1]
    missed = np.tensordot(is_gap[gapped].T.astype(np.float64), each, 1)
    squares = float(np.vdot(deviations, deviations))
    return _FactorSums(math.fsum(log_densities), squares, deviations.T @ extended, products, missed)
