"""Covariance matrices of classes: plain, shrunk, and whitened."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import Result, parallel_map
from tercet.learners.bayes.classes import Classes
from tercet.learners.bayes.statistics import Labelled
from tercet.representations.gaussians import whitener_of


@dataclass(frozen=True)
class CovarianceRecipe:
    """Maximum likelihood, shrunk toward a sphere by a share or "auto"; or another estimator's."""

    shrinkage: float | str | None = None
    estimator: Any = None

    def __post_init__(self) -> None:
        if self.shrinkage not in (None, "auto"):
            check_number('shrinkage, unless it is None or "auto",', self.shrinkage, "[0, 1]")
        if self.shrinkage and self.estimator is not None:
            raise ParameterError("Give either shrinkage or covariance_estimator, not both.")

    @property
    def is_plain(self) -> bool:
        return not self.shrinkage and self.estimator is None

    def by_class(self, data: Classes, means: Matrix) -> list[Matrix]:
        if self.estimator is not None:
            return self._estimated(data)
        scatters, sizes = (
            data.shards.sum(_scatters, means),
            np.where(data.counts > 0, data.counts, 1),
        )
        covariances = [
            finite(scatter / size) for scatter, size in zip(scatters, sizes, strict=True)
        ]
        if self.shrinkage != "auto":
            return list(map(self._toward_sphere, covariances))
        units = spreads_of(np.array([part.diagonal() for part in covariances])) ** 2
        fourth_moments = data.shards.sum(_fourth_powers, means, units) / sizes
        return list(map(_ledoit_wolf, covariances, units, fourth_moments, sizes))

    def pooled(self, data: Classes, means: Matrix, shares: Vector) -> Matrix:
        """Return the mean of the classes' covariances, in these shares."""
        if self.shrinkage == "auto" or self.estimator is not None:
            return np.asarray(np.tensordot(shares, self.by_class(data, means), 1))
        factors = shares / np.where(data.counts > 0, data.counts, 1)
        scatter = data.shards.sum(_pooled_scatter, means, factors)
        return self._toward_sphere(finite(scatter / (factors @ data.counts or 1.0)))

    def total(self, data: Classes) -> Matrix:
        """Return the covariance of all rows as one class."""
        here, counts = data.here and _as_one_class(data.here), data.counts.sum(keepdims=True)
        together = Classes(data.shards.view(_as_one_class), counts, data.n_rows, here)
        return self.by_class(together, together.moments().means)[0]

    def _toward_sphere(self, covariance: Matrix) -> Matrix:
        if not self.shrinkage:
            return covariance
        return shrunk(covariance, float(self.shrinkage), np.trace(covariance) / len(covariance))

    def _estimated(self, data: Classes) -> list[Matrix]:
        if (table := data.here) is None:
            raise ParameterError(
                "A covariance_estimator needs all the rows in one process, so it cannot fit "
                'shards. shrinkage="auto" can.'
            )

        def estimate(picks: Indices) -> Matrix:
            if not table.weights[picks].any():
                return np.zeros((table.rows.shape[1],) * 2)
            if np.ptp(table.weights[picks]) > 0:
                raise ParameterError("A covariance_estimator cannot use sample_weight.")
            fitted = clone(self.estimator, safe=False)
            fitted.fit(table.rows[picks])
            if not hasattr(fitted, "covariance_"):
                name = type(fitted).__name__
                raise ParameterError(f"{name} does not have a covariance_ attribute.")
            return np.array(fitted.covariance_, np.float64, ndmin=2)

        return _for_each_class(estimate, table)


def _for_each_class(function: Callable[[Indices], Result], shard: Labelled) -> list[Result]:
    return parallel_map(function, shard.members(), shard.rows.size * (1 + shard.rows.shape[1] / 60))


def _scatters(shard: Labelled, means: Matrix) -> tuple[Matrix, ...]:
    return tuple(_for_each_class(functools.partial(shard.scatter, means), shard))


def _pooled_scatter(shard: Labelled, means: Matrix, factors: Vector) -> Matrix:
    weighted = replace(shard, weights=shard.weights * factors[shard.labels])
    return weighted.scatter(means, np.arange(len(shard.labels)))


def _fourth_powers(shard: Labelled, means: Matrix, units: Matrix) -> Vector:
    """Sum by class each row's weight times the fourth power of its standardized length."""

    def add_up(picks: Indices) -> float:
        if not len(picks):
            return 0.0
        deviations, weights = shard.deviations(means, picks), shard.weights[picks]
        lengths = np.square(deviations, out=deviations) @ (1 / units[shard.labels[picks[0]]])
        return float((lengths**2 / np.where(weights > 0, weights, 1)).sum())

    return np.array(_for_each_class(add_up, shard))


def _as_one_class(shard: Labelled) -> Labelled:
    return replace(shard, labels=np.zeros_like(shard.labels), n_classes=1)


def finite(sums: Array) -> Array:
    if not np.isfinite(sums).all():
        raise DataError(
            "Input X contains NaN or infinity, or a column's variance is too large for float64. "
            "Fill in the gaps, or scale the column down."
        )
    return sums


def shrunk(covariance: Matrix, share: float, variances: Vector | float) -> Matrix:
    """Move a covariance, in place, a share of the way to a diagonal one."""
    if share:
        covariance *= 1 - share
        covariance[np.diag_indices(len(covariance))] += share * variances
    return covariance


def spreads_of(variances: Vector) -> Vector:
    """Return standard deviations to divide by: 1 for a constant column."""
    return np.where(variances > 0, np.sqrt(variances), 1.0)


def _ledoit_wolf(covariance: Matrix, units: Vector, fourth_moment: float, size: float) -> Matrix:
    """Shrink the correlations by the share of least expected error. Ledoit and Wolf (2004)."""
    level = float(np.mean(covariance.diagonal() / units))
    squared_norm = float(np.einsum("ij,ji->", *[covariance / units] * 2))
    distance = squared_norm - len(units) * level**2
    noise = (fourth_moment - squared_norm) / size
    share = min(1.0, max(0.0, noise / distance)) if distance > 0 else 0.0
    return shrunk(covariance, share, level * units)


def whitener_if_regular(correlation: Matrix, least_eigenvalue: float) -> Matrix | None:
    """Return the triangular whitener if that shows every eigenvalue to be above the given one."""
    try:
        whitener = whitener_of(correlation)
    except np.linalg.LinAlgError:
        return None
    # The sum of its squares is the sum of the eigenvalues' inverses.
    return whitener if np.square(whitener).sum() * least_eigenvalue < 1 else None
