"""The isolation forest."""

import math
import numbers
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Vector, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.anomaly.base import OutlierDetector, check_contamination, offset_for
from tercet.learners.anomaly.random_trees import Planting, expected_depths
from tercet.learners.base import checked_weights
from tercet.learners.ensembles.parts import Listing, Remembering
from tercet.learners.trees.single import DecisionTreeRegressor
from tercet.learners.trees.structure import NodeRecords
from tercet.learners.trees.training import is_quicker_dense
from tercet.learners.unsupervised import expect_rows
from tercet.representations.outliers import Isolation
from tercet.representations.trees import TreeEnsemble
from tercet.tables.schema import Schema

_SAMPLE_SIZE = 256
_ROWS_PER_BATCH = 2**15


class IsolationForest(Listing, Remembering, OutlierDetector):
    """An unusual row is cut off from the rest by few random cuts. Liu, Ting and Zhou (2008).

    A row's score is -2^-(its mean path length over the expected one): near -1 for an outlier, and
    -0.5 or above for an ordinary row. Values may be missing, and X may be sparse.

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

    Attributes
    ----------
    estimators_ : The trees, as regression trees that predict a row's path length.
    estimators_samples_, estimators_features_ : The rows that each drew, and the columns it reads.
    offset_ : The score below which a row is an outlier.
    """

    _takes_missing = _takes_sparse = True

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
        design: Any = self._rows(X) if is_warm else self._learn_columns(X).matrix
        if isinstance(design, np.ndarray) or is_quicker_dense(design):
            design = kernel_array(design if isinstance(design, np.ndarray) else design.toarray())
        weights = checked_weights(sample_weight, design.shape[0])
        planting = self._planting(design, weights)
        with threads(self.n_jobs):
            trees = self._forest(planting, self.representation_.trees if is_warm else None)
            self.representation_: Isolation = Isolation(trees)
            self.max_samples_, self.offset_ = planting.sample_size, -0.5
            if not isinstance(self.contamination, str):
                scores = self.representation_.scores(design)[:, 0]
                self.offset_ = offset_for(scores, self.contamination, weights)
        return self

    @property
    def estimators_(self) -> list[DecisionTreeRegressor]:
        check_is_fitted(self)
        return list(self._remembered("trees", [self.representation_], self._members))

    @property
    def estimators_samples_(self) -> list[Array]:
        check_is_fitted(self)
        return [rows for batch, _ in self.draws_ for rows in batch]

    @property
    def estimators_features_(self) -> list[Indices]:
        check_is_fitted(self)
        every = np.arange(self.n_features_in_)
        return [own if len(own) else every for _, batch in self.draws_ for own in batch]

    def _members(self) -> list[DecisionTreeRegressor]:
        forest, members = self.representation_.trees, []
        draws = zip(self.estimators_samples_, self.estimators_features_, strict=True)
        for at, (rows, columns) in enumerate(draws):
            tree, depth = forest.between(at, at + 1), math.ceil(math.log2(len(rows)))
            member = DecisionTreeRegressor(max_features=1, splitter="random", max_depth=depth)
            member.representation_ = replace(
                tree,
                n_features=len(columns),
                base=np.zeros(1),
                feature=columns.searchsorted(tree.feature).astype(np.int32),
                values=(tree.values * forest.n_trees + 1) * expected_depths(len(rows))[-1],
            )
            losses = np.zeros(len(tree.feature)), np.zeros(len(tree.cover))
            member.node_records_ = NodeRecords(1.0, *losses, tree.cover, np.empty((0, 1)))
            member.schema_, member.n_features_in_ = Schema.of_numbers(len(columns)), len(columns)
            member.encoding_, member.link_, member.n_outputs_ = None, "identity", 1
            members.append(member)
        return members

    def _planting(self, design: Any, weights: Vector | None) -> Planting:
        n_units, weight_ends = design.shape[0], None
        if weights is not None:
            weight_ends = weights.cumsum()
            are_counts = weight_ends[-1] < 2**31 and np.all(weights == weights.round())
            n_units = int(weight_ends[-1] if are_counts else np.count_nonzero(weights))
            weight_ends = weight_ends if are_counts else weight_ends / weight_ends[-1] * n_units
        expect_rows(n_units, 2, "an isolation forest")
        wanted = _SAMPLE_SIZE if self.max_samples == "auto" else self.max_samples
        sample_size = max(2, _count("max_samples", wanted, n_units))
        if self.max_samples != "auto" and wanted > n_units:
            message = f"max_samples is {wanted}, but there are only {n_units} rows to draw."
            warnings.warn(message, stacklevel=3)
        n_columns = _count("max_features", self.max_features, design.shape[1])
        return Planting(design, n_units, weight_ends, sample_size, n_columns, bool(self.bootstrap))

    def _forest(self, planting: Planting, old: TreeEnsemble | None) -> TreeEnsemble:
        n_old, seed = old.n_trees if old else 0, self._seed()
        if self.n_estimators < n_old:
            raise ParameterError(
                f"With warm_start, n_estimators must be at least the {n_old} trees already grown."
            )
        batch = max(1, _ROWS_PER_BATCH // planting.sample_size)

        def grow(first: int) -> tuple[TreeEnsemble, tuple[Array, Indices]] | None:
            if first and time_is_up():
                return None
            n_trees = min(batch, self.n_estimators - first)
            draws = planting.draws(n_trees, np.random.default_rng([seed, first]))
            is_subset = planting.n_columns < self.n_features_in_
            columns = np.sort(draws.columns if is_subset else draws.columns[:, :0])
            return planting.trees(draws), (draws.rows.astype(np.uint32), columns)

        grown = list(filter(None, parallel_map(grow, range(n_old, self.n_estimators, batch))))
        parts = [trees for trees, _ in grown]
        self.draws_: list[Any] = (self.draws_ if old else []) + [draws for _, draws in grown]
        if old:
            parts.insert(0, replace(old, values=old.values * n_old))
        whole = parts[0] if len(parts) == 1 else TreeEnsemble.sum_of(parts)
        return replace(whole, base=np.ones(1), values=whole.values / whole.n_trees)


def _count(name: str, wanted: Any, most: int) -> int:
    """Read a count, or a share of `most`."""
    is_count = isinstance(wanted, numbers.Integral)
    check_number(name, wanted, "[1, inf)" if is_count else "(0, 1]")
    return min(int(wanted), most) if is_count else max(1, int(wanted * most))
