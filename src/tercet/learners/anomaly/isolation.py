"""The isolation forest."""

import numbers
from dataclasses import replace
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Matrix, Vector, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.anomaly.base import OutlierDetector, check_contamination, offset_for
from tercet.learners.anomaly.random_trees import Planting
from tercet.learners.base import checked_weights
from tercet.learners.unsupervised import expect_rows
from tercet.representations.outliers import Isolation
from tercet.representations.trees import TreeEnsemble

_SAMPLE_SIZE = 256
_ROWS_PER_BATCH = 2**15


class IsolationForest(OutlierDetector):
    """An unusual row is cut off from the rest by few random cuts. Liu, Ting and Zhou (2008).

    A row's score is -2^-(its mean path length over the expected one): near -1 for an outlier, and
    -0.5 or above for an ordinary row. Values may be missing.

    >>> X = np.append(np.linspace(0, 1, 99), 9)[:, None]
    >>> IsolationForest(random_state=0).fit(X).predict([[0.5], [8]]).tolist()
    [1, -1]

    Parameters
    ----------
    n_estimators : The number of trees.
    max_samples : The rows that a tree is grown on: a count, a share, or "auto" for up to 256.
    contamination : The share of the training rows to call outliers, or "auto" for those below -0.5.
    max_features : The columns that a tree may cut: a count or a share.
    bootstrap : Draw a tree's rows with replacement.
    warm_start : Keep the trees of the last fit, and add to them.
    n_jobs : The number of threads, by default one for each core. It never changes the model.
    """

    _takes_missing = True

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: float | str = "auto",
        contamination: float | str = "auto",
        max_features: float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_samples = max_samples
        self.contamination = contamination
        self.max_features = max_features
        self.bootstrap = bootstrap
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the trees. Rows are drawn in proportion to their weights."""
        check_number("n_estimators", self.n_estimators, "[1, inf)", whole=True)
        check_contamination(self.contamination)
        is_warm = self.warm_start and hasattr(self, "representation_")
        design = kernel_array(self._rows(X) if is_warm else self._learn_columns(X).matrix)
        weights = checked_weights(sample_weight, len(design))
        planting = self._planting(design, weights)
        with threads(self.n_jobs):
            trees = self._forest(planting, self.representation_.trees if is_warm else None)
            self.representation_: Isolation = Isolation(trees)
            self.max_samples_, self.offset_ = planting.sample_size, -0.5
            if not isinstance(self.contamination, str):
                scores = self.representation_.scores(design)[:, 0]
                self.offset_ = offset_for(scores, self.contamination, weights)
        return self

    def _planting(self, design: Matrix, weights: Vector | None) -> Planting:
        n_units, weight_ends = len(design), None
        if weights is not None:
            weight_ends = weights.cumsum()
            are_counts = weight_ends[-1] < 2**31 and np.all(weights == weights.round())
            n_units = int(weight_ends[-1] if are_counts else np.count_nonzero(weights))
            weight_ends = weight_ends if are_counts else weight_ends / weight_ends[-1] * n_units
        expect_rows(n_units, 2, "an isolation forest")
        wanted = _SAMPLE_SIZE if self.max_samples == "auto" else self.max_samples
        sample_size = max(2, _count("max_samples", wanted, n_units))
        n_columns = _count("max_features", self.max_features, design.shape[1])
        return Planting(design, n_units, weight_ends, sample_size, n_columns, bool(self.bootstrap))

    def _forest(self, planting: Planting, old: TreeEnsemble | None) -> TreeEnsemble:
        n_old, seed = old.n_trees if old else 0, self._seed()
        if self.n_estimators < n_old:
            raise ParameterError(
                f"With warm_start, n_estimators must be at least the {n_old} trees already grown."
            )
        batch = max(1, _ROWS_PER_BATCH // planting.sample_size)

        def grow(first: int) -> TreeEnsemble | None:
            if first and time_is_up():
                return None
            n_trees = min(batch, self.n_estimators - first)
            return planting.trees(n_trees, np.random.default_rng([seed, first]))

        parts = [
            part for part in parallel_map(grow, range(n_old, self.n_estimators, batch)) if part
        ]
        if old:
            parts.insert(0, replace(old, values=old.values * n_old))
        whole = parts[0] if len(parts) == 1 else TreeEnsemble.sum_of(parts)
        return replace(whole, base=np.ones(1), values=whole.values / whole.n_trees)


def _count(name: str, wanted: Any, most: int) -> int:
    """Read a count, or a share of `most`."""
    is_count = isinstance(wanted, numbers.Integral)
    check_number(name, wanted, "[1, inf)" if is_count else "(0, 1]")
    return min(int(wanted), most) if is_count else max(1, int(wanted * most))
