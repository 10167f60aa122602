"""The boosted-tree estimators."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from tercet.core.arrays import Array
from tercet.core.errors import ParameterError
from tercet.core.pool import threads
from tercet.learners.base import check_number
from tercet.learners.boosting.binning import MOST_BINS
from tercet.learners.boosting.booster import Booster, TreeRecipe
from tercet.learners.boosting.rounds import Validation, boost
from tercet.learners.boosting.state import MOST_LEAVES
from tercet.learners.supervised import (
    ProbabilisticClassifier,
    Regressor,
    ScoringClassifier,
    Supervised,
)
from tercet.objectives import (
    L2,
    AbsoluteError,
    Huber,
    LogLoss,
    Loss,
    Objective,
    Poisson,
    Quantile,
    SquaredError,
)
from tercet.objectives.base import link_of
from tercet.tables.features import Target, encode_for_trees
from tercet.tables.schema import Values
from tercet.tables.splits import Splitter


class _BoostedTrees(Supervised):
    """Gradient-boosted trees on binned columns. Friedman (2001); Ke and others (2017).

    Missing values, text categories, dates and weights need no preparation.

    Parameters
    ----------
    n_estimators : The number of rounds. A round adds a tree, or one for each class beyond two.
    learning_rate : The share of each tree's step that is taken.
    max_leaf_nodes, max_depth : Limits on a tree, which grows best leaf first. None is no limit.
    min_samples_leaf : The fewest rows in a leaf. A row of weight 2 or more counts as that many.
    max_bins : The most bins for a number column, up to 255.
    l2_regularization : The penalty on a leaf's squared value, in units of the summed loss.
    subsample : The share of the rows that each round learns from.
    max_features : The share of the columns that each split chooses from.
    early_stopping : Keep the rounds up to the least validation loss. The validation rows are
        `fit`'s `X_val`, which also turns this on, or else `validation_fraction` of the rows.
    n_iter_no_change : Stop after this many rounds without a new least validation loss.
    objective : A loss from `tercet.objectives`, or your own. The default is log loss or squared
        error. Adding `L2(s)` to it adds s times the total weight to `l2_regularization`.
    monotonic_cst : 1 where the score may only rise with a column and -1 where it may only fall,
        as a dict by column or a list with 0 for the others. Not for three or more classes.
    categorical_features : Number columns to take as categories, by name, position or mask.
    random_state : The seed of the sampling, the validation split and the category statistics.
    n_jobs : The number of threads, by default one for each core. It never changes the model.

    Attributes
    ----------
    n_iter_ : The number of rounds kept.
    stop_reason_ : "n_estimators", "validation" or "deadline".
    validation_curve_ : A row for each check, of the rounds done and the validation loss.
    feature_importances_ : Each column's share of the training loss that the splits removed.
    """

    _takes_missing = _takes_categories = True
    _known_losses: ClassVar[tuple[Loss, ...]]  # the default first

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        learning_rate: float = 0.1,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        max_bins: int = MOST_BINS,
        l2_regularization: float = 1.0,
        subsample: float = 1.0,
        max_features: float = 1.0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 20,
        objective: Loss | Objective | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        categorical_features: Sequence[int | str] | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_bins = max_bins
        self.l2_regularization = l2_regularization
        self.subsample = subsample
        self.max_features = max_features
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.objective = objective
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {type(loss).__name__: [] for loss in cls._known_losses}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from X and y. Validation rows, if given, only choose the number of rounds."""
        self._check_parameters()
        if (X_val is None) != (y_val is None):
            raise ParameterError("Give both X_val and y_val, or neither.")
        categorical = () if self.categorical_features is None else self.categorical_features
        values, seed = self._learn_columns(X, categorical), self._seed()
        target = self._learn_target(y, sample_weight, len(values))
        if target.weights is not None and not target.weights.all():
            values, target = values[target.weights > 0], target[target.weights > 0]
        held_out = None
        if X_val is not None:
            rows = self._rows(X_val)
            held_out = rows, self._known_target(y_val, sample_weight_val, len(rows))
        elif self.early_stopping:
            splitter = Splitter(target.y, seed, are_classes=target.n_classes > 0)
            train, held = splitter.hold_out(self.validation_fraction)
            held_out = (values.matrix[held], target[held]) if len(held) else None
            values, target = values[train], target[train]
        with threads(self.n_jobs):
            self._boost(values, target, held_out, seed)
        return self

    def _boost(
        self, values: Values, target: Target, held_out: tuple[Array, Target] | None, seed: int
    ) -> None:
        loss, l2 = self._loss_and_l2(target)
        n_columns = self.n_features_in_
        design, is_categorical = values.matrix, np.zeros(n_columns, np.bool_)
        self.encoding_, origins = None, np.arange(n_columns)
        if not values.schema.is_numeric:
            encoded = encode_for_trees(values, target, seed)
            self.encoding_, origins = encoded.encoding, encoded.encoding.origins
            design, is_categorical = encoded.design, encoded.is_categorical
        validation = None
        if held_out:
            rows = self.encoding_(held_out[0]) if self.encoding_ else held_out[0]
            validation = Validation(rows, held_out[1], loss, self.n_iter_no_change)
        recipe = TreeRecipe(
            self.learning_rate,
            self.max_leaf_nodes,
            self.max_depth,
            self.min_samples_leaf,
            self.max_bins,
            l2,
            self.subsample,
            self.max_features,
            is_categorical,
            self._monotone_signs(target)[origins],
            seed,
        )
        booster = Booster(design, target.y, target.weights, target.n_outputs, loss, recipe)
        boosted = boost(booster, self.n_estimators, validation)
        self.representation_, self.link_ = boosted.trees, link_of(loss)
        self.n_iter_ = boosted.trees.n_trees // target.n_outputs
        self.stop_reason_, self.validation_curve_ = boosted.stop_reason, boosted.validation_curve
        gains = np.bincount(origins, boosted.gain_by_feature, n_columns)
        self.feature_importances_ = gains / (gains.sum() or 1.0)

    def _check_parameters(self) -> None:
        for name in ("n_estimators", "min_samples_leaf", "n_iter_no_change"):
            check_number(name, getattr(self, name), "[1, 1e9]", whole=True)
        if self.max_leaf_nodes is not None:
            check_number("max_leaf_nodes", self.max_leaf_nodes, f"[2, {MOST_LEAVES}]", whole=True)
        if self.max_depth is not None:
            check_number("max_depth", self.max_depth, "[1, 1e9]", whole=True)
        check_number("max_bins", self.max_bins, f"[2, {MOST_BINS}]", whole=True)
        check_number("learning_rate", self.learning_rate, "(0, inf)")
        check_number("l2_regularization", self.l2_regularization, "[0, inf)")
        check_number("subsample", self.subsample, "(0, 1]")
        check_number("max_features", self.max_features, "(0, 1]")
        check_number("validation_fraction", self.validation_fraction, "(0, 1)")
        if not isinstance(self.early_stopping, bool | np.bool_):
            raise ParameterError(
                f"early_stopping must be True or False, got {self.early_stopping!r}."
            )

    def _loss_and_l2(self, target: Target) -> tuple[Loss, float]:
        objective = Objective.of(self.objective or self._known_losses[0])
        loss, strength = objective.loss, 0.0
        for penalty in objective.penalties:
            if not isinstance(penalty, L2):
                raise ParameterError(f"Boosted trees take only the L2 penalty, not {penalty!r}.")
            strength += penalty.strength
        if (link_of(loss) == "logit") != (target.n_classes > 0):
            raise ParameterError(
                f"{type(self).__name__} cannot use {loss!r}. A classifier's loss, and no other, "
                "has link = 'logit', as LogLoss does."
            )
        if link_of(loss) == "margin":
            raise ParameterError(f"Boosted trees cannot use {loss!r}, which is a loss on margins.")
        if target.n_outputs > 1 and not hasattr(loss, "hessian"):
            raise ParameterError(f"For three or more classes, {loss!r} needs a hessian method.")
        if check_target := getattr(loss, "check_target", None):
            check_target(target.y)
        total_weight = max(len(target.y), 0 if target.weights is None else target.weights.sum())
        return loss, self.l2_regularization + strength * total_weight


class BoostedTreesClassifier(_BoostedTrees, ProbabilisticClassifier, ScoringClassifier):
    __doc__ = _BoostedTrees.__doc__
    _known_losses = (LogLoss(),)


class BoostedTreesRegressor(_BoostedTrees, Regressor):
    __doc__ = _BoostedTrees.__doc__
    _known_losses = (SquaredError(), AbsoluteError(), Huber(), Quantile(), Poisson())
