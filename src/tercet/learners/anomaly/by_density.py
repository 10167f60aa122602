"""Outliers as the rows of lowest density."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.anomaly.base import OutlierDetector, offset_for
from tercet.learners.density.kernel_density import KernelDensity
from tercet.learners.ensembles.members import seeded_clone
from tercet.learners.unsupervised import expect_rows
from tercet.representations.log_density import LEAST_LOG, LogDensity

_MOST_BUMPS = 2000
# A bump's width, as a share of a typical row's distance from the mean. The widths that estimate a
# density best are narrower, and let a small group of outliers vouch for each other.
_WIDTH = 0.3


class DensityOutlierDetector(OutlierDetector):
    """A row is an outlier if few of the training rows are as unlikely. Bishop (1994).

    >>> X = np.random.default_rng(0).normal(size=(500, 2)) * [1, 1000]
    >>> DensityOutlierDetector().fit(X).predict([[0, 9], [9, 0]]).tolist()
    [1, -1]

    Parameters
    ----------
    estimator : Any estimator whose `score_samples` is a log density, such as `GaussianMixture`.
        The default is a `KernelDensity` of up to 2,000 of the rows, whose bandwidth in each column
        is 0.3 sqrt(columns) standard deviations.
    contamination : The share of the training rows to call outliers.
    random_state : The seed of the default's rows. If it is given, it seeds the estimator too.
    n_jobs : The number of threads, by default one for each core. It never changes the model.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        contamination: float = 0.1,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.contamination = contamination
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the density, and find the log density that `contamination` of the rows fall below."""
        check_number("contamination", self.contamination, "(0, 0.5]")
        rows = self._learn_columns(X).matrix
        expect_rows(len(rows), 2, "a density")
        with threads(self.n_jobs):
            self.estimator_ = self._fitted_density(rows)
        density = getattr(self.estimator_, "representation_", None)
        self.representation_ = LogDensity(density) if hasattr(density, "log_density") else None
        # A row of density 0 is an outlier, however many such there are.
        self.offset_ = max(offset_for(self.score_samples(rows), self.contamination), LEAST_LOG / 2)
        return self

    def _fitted_density(self, rows: Matrix) -> Any:
        if self.estimator is None:
            spreads = np.subtract(rows, rows[0], dtype=np.float64).std(axis=0)
            widths = _WIDTH * math.sqrt(rows.shape[1]) * np.where(spreads > 0, spreads, 1)
            chosen = np.random.default_rng(self._seed()).permutation(len(rows))[:_MOST_BUMPS]
            return KernelDensity(bandwidth=widths).fit(rows[np.sort(chosen)])
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "score_samples"):
            raise ParameterError(f"estimator must have score_samples, but got {self.estimator!r}.")
        if self.random_state is None:
            return clone(self.estimator).fit(rows)
        return seeded_clone(self.estimator, self._seed()).fit(rows)

    def score_samples(self, X: Any) -> Vector:
        """Return each row's log density."""
        if getattr(self, "representation_", True) is not None:
            return super().score_samples(X)
        return np.asarray(np.maximum(self.estimator_.score_samples(self._rows(X)), LEAST_LOG))
