"""The boosted-tree estimators."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number, has_validation
from tercet.core.pool import threads
from tercet.learners.blocks import Blocks, known_blocks, learn_blocks
from tercet.learners.boosting.automatic import MOST_ROUNDS, best_rounds, tuned_parameters
from tercet.learners.boosting.binning import MOST_BINS
from tercet.learners.boosting.designs import encoded, learn_design
from tercet.learners.boosting.plan import Plan, TreeRecipe
from tercet.learners.boosting.rounds import boost
from tercet.learners.boosting.state import MOST_LEAVES
from tercet.learners.boosting.subsets import hold_out, with_weight
from tercet.learners.boosting.totals import Totals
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

Auto = Literal["auto"]

_RANGES = {
    "n_estimators": "[1, 1e9]",
    "learning_rate": "(0, inf)",
    "max_leaf_nodes": f"[2, {MOST_LEAVES}]",
    "max_depth": "[1, 1e9]",
    "min_samples_leaf": "[1, 1e9]",
    "max_bins": f"[2, {MOST_BINS}]",
    "l2_regularization": "[0, inf)",
    "subsample": "(0, 1]",
    "max_features": "(0, 1]",
    "max_thresholds": "[1, 1e9]",
    "n_iter_no_change": "[1, 1e9]",
    "validation_fraction": "(0, 1)",
}
_RECIPE_PARAMETERS = list(_RANGES)[1:-1]
_LIMITS = ("max_leaf_nodes", "max_depth", "max_thresholds")
_PLAIN: dict[str, Any] = {
    "learning_rate": 0.1,
    "min_samples_leaf": 20,
    "max_features": 1.0,
    "max_thresholds": None,
    "n_iter_no_change": 20,
}


class _BoostedTrees(Supervised):
    """Gradient-boosted trees on binned columns. Friedman (2001); Ke and others (2017).

    Missing values, text categories, dates and weights need no preparation. Dask arrays and frames
    stay on their workers, and give the same trees.

    By default it tunes itself: it sets the "auto" parameters by the table's size, pairs up large
    categories, finds the number of rounds on held-out rows, and then fits all the rows. With a
    whole `n_estimators` it is a plain booster, and "auto" means a learning rate of 0.1, leaves of
    20 rows, all columns and thresholds, and a patience of 20 rounds.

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
    max_thresholds : Try only about this many of a column's thresholds at each split, at random,
        which smooths the model. None tries all.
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
    n_iter_, learning_rate_ : The number of rounds kept, and the rate that they used.
    stop_reason_ : "n_estimators", "validation" or "deadline".
    validation_curve_ : A row for each check, of the rounds done and the validation loss.
    feature_importances_ : Each column's share of the training loss that the splits removed.
    """

    _takes_missing = _takes_categories = True
    _known_losses: ClassVar[tuple[Loss, ...]]  # the default first

    def __init__(
        self,
        n_estimators: int | Auto = "auto",
        *,
        learning_rate: float | Auto = "auto",
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int | Auto = "auto",
        max_bins: int = MOST_BINS,
        l2_regularization: float = 1.0,
        subsample: float = 1.0,
        max_features: float | Auto = "auto",
        max_thresholds: int | Auto | None = "auto",
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | Auto = "auto",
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
        self.max_thresholds = max_thresholds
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
        categorical = () if self.categorical_features is None else self.categorical_features
        blocks, seed = learn_blocks(self, X, y, sample_weight, categorical), self._seed()
        with threads(self.n_jobs):
            totals, held_out = Totals.of(blocks), None
            if totals.n_rows < blocks.n_rows:
                blocks = with_weight(blocks)
            if isinstance(X_val, Blocks) or has_validation(X_val, y_val):
                held_out = known_blocks(self, X_val, y_val, sample_weight_val)
            elif self.early_stopping and self.n_estimators != "auto":
                blocks, held = hold_out(blocks, self.validation_fraction, seed)
                totals, held_out = Totals.of(blocks), held if held.n_rows else None
            self._boost(blocks, totals, held_out, seed)
        return self

    def _boost(self, blocks: Blocks, totals: Totals, held_out: Blocks | None, seed: int) -> None:
        loss, l2 = self._loss_and_l2(totals)
        is_auto, signs = self.n_estimators == "auto", self._monotone_signs(totals.summary)
        self.encoding_, is_categorical = None, np.zeros(len(signs), np.bool_)
        if not blocks.schema.is_numeric:
            self.encoding_, blocks, is_categorical = learn_design(blocks, is_auto, seed)
            signs = signs[self.encoding_.origins]
            held_out = encoded(held_out, self.encoding_) if held_out else None
        usual = tuned_parameters(blocks, totals) if is_auto else _PLAIN
        chosen = {name: getattr(self, name) for name in _RECIPE_PARAMETERS}
        chosen |= {name: usual[name] for name in usual if getattr(self, name) == "auto"}
        patience = chosen.pop("n_iter_no_change")
        chosen["l2_regularization"] = l2
        recipe = TreeRecipe(
            **chosen, is_categorical=is_categorical, monotone_signs=signs, seed=seed
        )
        n_rounds = MOST_ROUNDS if is_auto else int(self.n_estimators)
        if is_auto and not held_out:
            n_rounds = best_rounds(blocks, loss, recipe, patience)
        boosted = boost(blocks, Plan.of(blocks, totals, loss, recipe), n_rounds, held_out, patience)
        self.representation_, self.link_ = boosted.trees, link_of(loss)
        self.n_iter_ = boosted.trees.n_trees // blocks.n_outputs
        self.learning_rate_ = recipe.learning_rate
        self.stop_reason_, self.validation_curve_ = boosted.stop_reason, boosted.validation_curve
        gains = boosted.gain_by_feature
        gains = self.encoding_.by_input(gains) if self.encoding_ else gains
        self.feature_importances_ = gains / (gains.sum() or 1.0)

    def _check_parameters(self) -> None:
        for name, allowed in _RANGES.items():
            value = getattr(self, name)
            is_auto = (
                isinstance(value, str) and value == "auto" and name in (*_PLAIN, "n_estimators")
            )
            if not (is_auto or (value is None and name in _LIMITS)):
                check_number(name, value, allowed, whole=allowed.startswith(("[1,", "[2,")))
        if not isinstance(self.early_stopping, bool | np.bool_):
            raise ParameterError(
                f"early_stopping must be True or False, got {self.early_stopping!r}."
            )

    def _loss_and_l2(self, totals: Totals) -> tuple[Loss, float]:
        objective = Objective.of(self.objective or self._known_losses[0])
        loss, strength, target = objective.loss, 0.0, totals.summary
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
            check_target(target.y if target.n_classes else totals.y_range)
        return loss, self.l2_regularization + strength * max(totals.n_rows, totals.weight)


class BoostedTreesClassifier(_BoostedTrees, ProbabilisticClassifier, ScoringClassifier):
    __doc__ = _BoostedTrees.__doc__
    _known_losses = (LogLoss(),)


class BoostedTreesRegressor(_BoostedTrees, Regressor):
    __doc__ = _BoostedTrees.__doc__
    _known_losses = (SquaredError(), AbsoluteError(), Huber(), Quantile(), Poisson())
