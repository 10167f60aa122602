"""What the transformers that fill gaps and remove noise share."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.base import Estimator
from tercet.learners.blocks import blockwise, refuse_shards
from tercet.learners.moments import moments_of_all
from tercet.learners.unsupervised import expect_rows, given_array
from tercet.metrics.restoration import corruption_removed
from tercet.optimizers.base import Stop
from tercet.optimizers.expectation import ExpectationMaximization
from tercet.representations.restoration import MixtureFilter, Restoration, Subspace, standardized

JUDGED_ROWS = 2000


class Restorer(OneToOneFeatureMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """A subclass fits a model to standardized rows, which may have NaN for gaps."""

    _takes_missing = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from rows that may themselves have gaps and noise."""
        optimizer = ExpectationMaximization(self.max_iter, self.tol)
        with threads(self.n_jobs), single_threaded_blas():
            refuse_shards(X, type(self).__name__, "Fit a sample, and then transform them.")
            design = self._learn_columns(X).matrix
            expect_rows(len(design), 2, type(self).__name__)
            design = self._tamed(design)
            center, scales, noise = self._units(design)
            rows = standardized(design, center, scales)
            self.representation_, stop = self._restoration(rows, center, scales, noise, optimizer)
        self._warn_unless_converged(stop, "Raise max_iter or tol.")
        return self

    def _tamed(self, design: Array) -> Array:
        return design

    def _restoration(
        self,
        rows: Matrix,
        center: Vector,
        scales: Vector,
        noise: float | None,
        optimizer: ExpectationMaximization,
    ) -> tuple[Restoration, Stop]:
        raise NotImplementedError

    def _units(self, design: Array) -> tuple[Vector, Vector, float | None]:
        """Return the centre, scales in which any given noise is even, and its variance in those."""
        center, variances = self._means_and_variances(design)
        if (given := getattr(self, "noise", None)) is None:
            spreads = variances if self.standardize else variances.mean() * (variances > 0)
            return center, np.sqrt(spreads), None
        noise = given_array(
            "noise", given if np.ndim(given) else [given] * len(center), len(center)
        )
        if noise.min() <= 0:
            raise ParameterError(f"noise must be above 0, got {given!r}.")
        ratio = float(np.mean(variances / noise**2)) or 1.0
        return center, noise * math.sqrt(ratio) * (variances > 0), 1 / ratio

    def _means_and_variances(self, design: Array) -> tuple[Vector, Vector]:
        if np.isfinite(design).all():
            moments = moments_of_all(design, np.ones(len(design)), is_diagonal=True)
            return moments.means()[0], moments.covariances()[0]
        if len(empty := np.flatnonzero(np.isnan(design).all(axis=0))):
            names = listing(self.schema_.names[at] for at in empty)
            raise DataError(f"No value of {names} is known, so none can be restored. Drop it.")
        origin = np.fmax.reduce(design).astype(np.float64)  # a constant column comes to exactly 0
        with np.errstate(over="ignore", invalid="ignore"):
            shifted = standardized(design, origin, np.ones_like(origin))
            center, variances = origin + np.nanmean(shifted, axis=0), np.nanvar(shifted, axis=0)
        if not np.isfinite(variances).all():
            raise DataError("A column's variance is too large for float64. Scale it down.")
        return center, variances

    @blockwise
    def transform(self, X: Any) -> Array:
        """Return the restored rows."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.scores(rows).astype(rows.dtype, copy=False)

    def score(self, X: Any, y: Any = None) -> float:
        """Hide a tenth of the known cells, and return the share of their error that is removed.

        The error is in standardized units, and filling in each column's mean removes none of it.
        """
        rows, fitted = self._rows(X), self.representation_
        with threads(self.n_jobs):
            return hidden_share(fitted.model, standardized(rows, fitted.center, fitted.scales))


def filled_by(model: Subspace | MixtureFilter, rows: Matrix) -> Matrix:
    return Restoration(np.zeros(rows.shape[1]), np.ones(rows.shape[1]), model, 0.0).scores(rows)


def hidden_share(model: Subspace | MixtureFilter, rows: Matrix) -> float:
    rows = np.tile(rows, (max(1, JUDGED_ROWS // len(rows)), 1))  # each copy has other cells hidden
    is_hidden = (np.random.default_rng(0).random(rows.shape) < 0.1) & ~np.isnan(rows)
    guesses = filled_by(model, np.where(is_hidden, np.nan, rows))[is_hidden]
    return corruption_removed(rows[is_hidden], 0 * guesses, guesses) if len(guesses) else 0.0
