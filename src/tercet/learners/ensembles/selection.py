"""Choosing the columns that predict best."""

import math
import numbers
from typing import Any, Self

import numpy as np
from sklearn import linear_model
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, assert_all_finite, get_tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Mask, Matrix, Vector
from tercet.core.deadline import deadline
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.ensembles.members import Ensemble, Inputs
from tercet.learners.ensembles.subset_scores import (
    EstimatorCosts,
    HeldOutResidualCosts,
    ResidualCosts,
    SubsetCosts,
)
from tercet.learners.ensembles.subset_search import BestSubset, ForwardSelection, Goal, evolved
from tercet.learners.labels import distinct_labels
from tercet.learners.linear.design import Design
from tercet.learners.linear.regressors import LinearRegression
from tercet.learners.refitting import folds_of, given
from tercet.optimizers import EvolutionStrategy, GeneticAlgorithm
from tercet.optimizers.black_box import BlackBox
from tercet.optimizers.discrete import (
    BeamSearch,
    BranchAndBound,
    Candidate,
    DiscreteSearch,
    GreedySearch,
)

_MOST_EXACT_COLUMNS, _MOST_GRAM_CELLS = 500, 10_000**2
_SQUARED_ERROR_SCORINGS = (None, "r2", "neg_mean_squared_error")


class FeatureSelector(SelectorMixin, Ensemble):  # type: ignore[misc]
    """Keeps the columns that predict best together, by forward, beam, evolutionary or exact search.

    >>> X = np.random.default_rng(0).normal(size=(100, 8))
    >>> selector = FeatureSelector(optimizer=BranchAndBound()).fit(X, X[:, 2] - 3 * X[:, 5])
    >>> selector.get_feature_names_out().tolist(), selector.is_proved_
    (['x2', 'x5'], True)

    Parameters
    ----------
    estimator : Subsets are judged by its cross-validated score. With None, they are judged by the
        training error of least squares on y, or on a flag for each class if y is text.
    n_features_to_select : A count, a share, or "auto": as many as raise the cross-validated score,
        or with no estimator, as many as lower an information criterion.
    optimizer : `GreedySearch()` (the default) is forward selection. `BeamSearch` follows several
        subsets. `BranchAndBound` finds the best one, and takes no estimator. `GeneticAlgorithm` and
        `EvolutionStrategy` start from forward selection's answer, and can also drop and swap.
    scoring, cv : As in scikit-learn's `cross_val_score`.
    n_jobs : The number of threads, by default one for each core.

    Attributes
    ----------
    support_ : A mask of the columns kept. `selected_` lists them in the order of any adding.
    score_ : Their mean cross-validated score, or with no estimator their training R^2. They were
        chosen for it, so it overstates how they will do on new rows.
    is_proved_ : Whether no other subset is better.
    score_bound_ : A score that no subset of this size passes. It is infinite if none is known.
    stop_reason_ : "converged", "deadline" or "iterations".
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_features_to_select: float | str = "auto",
        optimizer: DiscreteSearch | BlackBox | None = None,
        scoring: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.n_features_to_select = n_features_to_select
        self.optimizer = optimizer
        self.scoring = scoring
        self.cv = cv
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {
            name: [kind.__name__ for kind in _optimizers(has_estimator)]
            for name, has_estimator in (("SquaredError", False), ("cross-validated score", True))
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan &= self.estimator is not None
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the columns. `groups` goes to the splitter in `cv`."""
        optimizer = self._optimizer()
        inputs = self._learn_inputs(X)
        y, weights = self._column(y, len(inputs)), checked_weights(sample_weight, len(inputs))
        size = self._size()
        goal = Goal(self.n_features_in_, size or self.n_features_in_, is_fixed=size is not None)
        if isinstance(optimizer, BranchAndBound) and goal.n_columns > _MOST_EXACT_COLUMNS:
            raise DataError(
                f"BranchAndBound takes at most {_MOST_EXACT_COLUMNS} columns, not "
                f"{goal.n_columns:,}. Use BeamSearch()."
            )
        with threads(self.n_jobs), single_threaded_blas():
            if self.estimator is not None:
                self._search(self._held_out_costs(inputs, y, weights, groups), goal, optimizer)
                return self
            if weights is not None and not weights.all():
                kept = np.flatnonzero(weights)
                inputs, y, weights = inputs.rows(kept), y[kept], weights[kept]
            n_rows = len(y) if weights is None else max(len(y), weights.sum())
            goal = goal if goal.is_fixed else Goal.by_information(goal.n_columns, n_rows)
            self._search(ResidualCosts(self._design(inputs, weights), _targets(y)), goal, optimizer)
        return self

    def transform(self, X: Any) -> Any:
        """Return the columns kept, in their first order: as a frame if any is not a number."""
        inputs = self._inputs(X)
        matrix = inputs.values.matrix
        if not (math.isfinite(matrix.sum()) or get_tags(self).input_tags.allow_nan):
            with as_data_errors():
                assert_all_finite(matrix, input_name="X")
        if self.schema_.is_numeric:
            return matrix[:, np.flatnonzero(self.support_)]
        kept = inputs.columns(np.flatnonzero(self.support_))
        return kept.values.matrix if kept.values.schema.is_numeric else kept.given

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self, "support_")
        return self.support_

    def _search(self, costs: SubsetCosts, goal: Goal, optimizer: DiscreteSearch | BlackBox) -> None:
        forward = ForwardSelection(costs, goal)
        if isinstance(optimizer, BranchAndBound) and isinstance(costs, ResidualCosts):
            first = BeamSearch(time_limit=optimizer.time_limit).search(forward)
            found = optimizer.search(BestSubset(costs, goal), Candidate(first.best, first.cost))
        elif isinstance(optimizer, BlackBox):
            with deadline(optimizer.time_limit or math.inf):
                found = GreedySearch().search(forward)
                if found.best.chosen and found.stop == "converged":
                    found = evolved(optimizer, costs, goal, found.best.chosen)
        else:
            found = optimizer.search(forward)
        if not found.best.chosen and found.stop == "converged":
            raise DataError(
                "No subset has a finite score. Is a fold too small, or y constant in it?"
            )
        if not (found.best.chosen or forward.promising):
            list(forward.expand(forward.start().state, math.inf, 1))
        chosen = found.best.chosen or forward.promising
        self.selected_, self.n_features_to_select_ = np.array(chosen), len(chosen)
        self.support_: Mask = np.isin(np.arange(goal.n_columns), chosen)
        perfect, factor = float(self.estimator is None), goal.growth ** len(chosen)
        self.score_ = perfect - found.cost / factor if found.best.chosen else math.nan
        self.score_bound_ = perfect - found.bound / factor
        self.is_proved_, self.stop_reason_ = found.is_proved, found.stop

    def _held_out_costs(
        self, inputs: Inputs, y: Array, weights: Vector | None, groups: Any
    ) -> SubsetCosts:
        estimator = self.estimator
        folds = folds_of(self.cv, y, y, is_classifier(estimator), **given(groups=groups))
        is_least_squares = (
            type(estimator) in (LinearRegression, linear_model.LinearRegression)
            and estimator.fit_intercept
            and not estimator.positive
            and self.scoring in _SQUARED_ERROR_SCORINGS
            and 2 * len(folds) * self.n_features_in_**2 <= _MOST_GRAM_CELLS
            and y.dtype.kind in "biuf"
        )
        if is_least_squares:
            as_r2 = self.scoring != "neg_mean_squared_error"
            design = self._design(inputs, weights)
            return HeldOutResidualCosts(design, _targets(y)[:, 0], folds, as_r2)
        return EstimatorCosts(estimator, self.scoring, inputs, y, weights, folds)

    def _design(self, inputs: Inputs, weights: Vector | None) -> Design:
        if others := [column.name for column in self.schema_.columns if column.kind != "number"]:
            raise DataError(
                f"Least squares takes only numbers, but {listing(others)} holds text or dates. "
                "Give an estimator that takes them, such as DecisionTreeClassifier()."
            )
        if self.n_features_in_**2 > _MOST_GRAM_CELLS:
            raise DataError(
                f"Least squares takes at most {math.isqrt(_MOST_GRAM_CELLS):,} columns, not "
                f"{self.n_features_in_:,}. Use Lasso to choose among so many."
            )
        return Design.of(inputs.values.matrix, weights, may_shift=True).centered()

    def _templates(self) -> list[Any]:
        return [] if self.estimator is None else [self.estimator]

    def _optimizer(self) -> DiscreteSearch | BlackBox:
        estimator = self.estimator
        if estimator is None and self.scoring is not None:
            raise ParameterError("scoring needs an estimator to score.")
        if estimator is not None and (isinstance(estimator, type) or not hasattr(estimator, "fit")):
            raise ParameterError(f"estimator must be None or an estimator, got {estimator!r}.")
        optimizer = GreedySearch() if self.optimizer is None else self.optimizer
        if isinstance(optimizer, allowed := _optimizers(estimator is not None)):
            return optimizer
        reason = (
            " A cross-validated score can rise or fall with any column, so it has no sound bound; "
            "estimator=None finds the best subset for least squares."
        ) * isinstance(optimizer, BranchAndBound)
        names = " or ".join(f"{kind.__name__}()" for kind in allowed)
        raise ParameterError(f"FeatureSelector cannot use {optimizer!r} here. Use {names}.{reason}")

    def _size(self) -> int | None:
        wanted: Any = self.n_features_to_select
        if isinstance(wanted, numbers.Integral):
            check_number("n_features_to_select", wanted, f"[1, {self.n_features_in_}]", whole=True)
            return int(wanted)
        if wanted == "auto":
            return None
        check_number('n_features_to_select, unless "auto" or a count,', wanted, "(0, 1]")
        return max(1, int(wanted * self.n_features_in_))


def _optimizers(has_estimator: bool) -> tuple[type[DiscreteSearch | BlackBox], ...]:
    exact = () if has_estimator else (BranchAndBound,)
    return GreedySearch, BeamSearch, *exact, GeneticAlgorithm, EvolutionStrategy


def _targets(y: Array) -> Matrix:
    """Return y as a column of numbers, or text as a flag for each class."""
    if y.dtype.kind == "U" or (y.dtype.kind == "O" and any(isinstance(cell, str) for cell in y)):
        classes, positions = distinct_labels(y)
        targets = (positions[:, None] == np.arange(len(classes))).astype(np.float64)
    else:
        targets = y.astype(np.float64)[:, None]
    if not np.isfinite(targets).all():
        raise DataError("Input y contains NaN or infinity. Drop those rows first.")
    if np.all(targets == targets[0]):
        raise DataError("y has only one class or value (or 1 sample), so no column can predict it.")
    return np.asarray(targets)
