"""Covariance matrices of classes: plain, shrunk, and whitened."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map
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

    def by_class(self, data: Labelled, means: Matrix) -> list[Matrix]:
        nanoseconds = data.rows.size * (1 + data.rows.shape[1] / 60)
        return parallel_map(lambda picks: self._of(data, means, picks), data.members(), nanoseconds)

    def pooled(self, data: Labelled, means: Matrix, shares: Vector) -> Matrix:
        """Return the mean of the classes' covariances, in these shares."""
        if self.shrinkage == "auto" or self.estimator is not None:
            return np.asarray(np.tensordot(shares, self.by_class(data, means), 1))
        factors = shares / np.where(data.counts > 0, data.counts, 1)
        weighted = replace(data, weights=data.weights * factors[data.labels])
        return self._of(weighted, means, np.arange(len(data.labels)))

    def total(self, data: Labelled) -> Matrix:
        """Return the covariance of all rows as one class."""
        together = replace(data, labels=np.zeros_like(data.labels), n_classes=1)
        return self._of(together, together.means(), np.arange(len(data.labels)))

    def _of(self, data: Labelled, means: Matrix, picks: Indices) -> Matrix:
        width, weights = data.rows.shape[1], data.weights[picks]
        if not weights.any():
            return np.zeros((width, width))
        if self.estimator is not None:
            return self._estimated(data.rows[picks], weights)
        with np.errstate(over="ignore", invalid="ignore"):
            covariance: Matrix = data.scatter(means, picks) / weights.sum()
        if not np.isfinite(covariance).all():
            raise DataError("A column's variance is too large for float64. Scale it down.")
        if self.shrinkage == "auto":
            return _ledoit_wolf(covariance, data.deviations(means, picks), weights)
        if self.shrinkage:
            return shrunk(covariance, float(self.shrinkage), np.trace(covariance) / width)
        return covariance

    def _estimated(self, rows: Matrix, weights: Vector) -> Matrix:
        if np.ptp(weights) > 0:
            raise ParameterError("A covariance_estimator cannot use sample_weight.")
        fitted = clone(self.estimator, safe=False)
        fitted.fit(rows)
        if not hasattr(fitted, "covariance_"):
            raise ParameterError(f"{type(fitted).__name__} does not have a covariance_ attribute.")
        return np.array(fitted.covariance_, np.float64, ndmin=2)


def shrunk(covariance: Matrix, share: float, variances: Vector | float) -> Matrix:
    """Move a covariance, in place, a share of the way to a diagonal one."""
    if share:
        covariance *= 1 - share
        covariance[np.diag_indices(len(covariance))] += share * variances
    return covariance


def spreads_of(variances: Vector) -> Vector:
    """Return standard deviations to divide by: 1 for a constant column."""
    return np.where(variances > 0, np.sqrt(variances), 1.0)


def _ledoit_wolf(covariance: Matrix, deviations: Matrix, weights: Vector) -> Matrix:
    """Shrink the correlations by the share of least expected error. Ledoit and Wolf (2004)."""
    units, size = spreads_of(covariance.diagonal()) ** 2, weights.sum()
    level = float(np.mean(covariance.diagonal() / units))
    squared_norm = float(np.einsum("ij,ji->", *[covariance / units] * 2))
    distance = squared_norm - len(units) * level**2
    lengths = np.square(deviations, out=deviations) @ (1 / units)
    fourth_moment = (lengths**2 / np.where(weights > 0, weights, 1)).sum() / size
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
