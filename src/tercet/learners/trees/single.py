"""One decision tree: grown, searched for or proved best, then pruned and printed."""

import copy
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import sklearn.tree
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch

from tercet.core.arrays import Matrix, Vector
from tercet.core.deadline import deadline, time_is_up
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number, has_validation
from tercet.core.pool import parallel_map
from tercet.learners.trees import pruning
from tercet.learners.trees.base import (
    TREE_PARAMETERS,
    TreeClassifier,
    TreeRegressor,
    is_known_to_kernels,
)
from tercet.learners.trees.grower import Grower, Growers, Grown
from tercet.learners.trees.optimal import best_plan
from tercet.learners.trees.packing import ensemble_of, pack, records_of, shorten_thresholds
from tercet.learners.trees.reading import ReadableTree
from tercet.learners.trees.search import GrowthProblem, built
from tercet.learners.trees.training import Targets, Training, safe_unit
from tercet.objectives import AbsoluteError, GainRatio, Poisson
from tercet.optimizers.discrete import (
    BeamSearch,
    BranchAndBound,
    DiscreteSearch,
    GreedySearch,
    SearchOutcome,
)
from tercet.tables.splits import Split, Splitter

_MOST_OPTIMAL_DEPTH = 8

_TREE = f"""A decision tree with exact splits. Breiman and others (1984); Quinlan (1993).

    Missing values, text categories, dates, sparse matrices and weights need no preparation.

    Parameters
    ----------
{TREE_PARAMETERS}
    splitter : "best", or "random" for the best of one random cut in each column.
    optimizer : `GreedySearch()`, the default; `BeamSearch(width)`; or `BranchAndBound()`, for the
        tree within `max_depth` of least impurity + `ccp_alpha` * leaves.
    ccp_alpha : The price of a leaf in cost-complexity pruning, or "cv" to cross-validate it.
    cv : For that, a number of folds, a splitter, or pairs of row numbers.
    reduced_error_pruning : Cut each subtree that does no better than a leaf on validation rows.
        These are `fit`'s `X_val`, which also turns this on, or `validation_fraction` of the rows.

    Attributes
    ----------
    tree_ : The nodes, under scikit-learn's names.
    ccp_alpha_ : The price of a leaf that was used.
    objective_value_ : The mean impurity of the leaves, plus `ccp_alpha_` for each.
    is_optimal_, objective_bound_ : Whether `BranchAndBound` proved that no tree has a lower
        value, and a value that it proved no tree is below.
    feature_importances_ : Each column's share of the impurity that the splits removed.
    """


def _kinds_for(criterion: Any) -> list[type]:
    """Return the optimizers that can grow a tree by this criterion."""
    if isinstance(criterion, AbsoluteError | Poisson):
        return [GreedySearch]
    # The bounds need a loss that is a sum over leaves.
    has_bounds = is_known_to_kernels(criterion) and not isinstance(criterion, GainRatio)
    return [GreedySearch, BeamSearch] + [BranchAndBound] * has_bounds


class _DecisionTree(ReadableTree):
    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {
            type(criterion).__name__: [kind.__name__ for kind in _kinds_for(criterion)]
            for criterion in cls._criteria.values()
        }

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
        """Learn from X and y. Validation rows, if given, only decide the pruning."""
        seed = self._seed()
        training, targets = self._prepare_tree(X, y, sample_weight, seed)
        weights, held_out = targets.weights, None
        if has_validation(X_val, y_val):
            design = self._design(X_val)
            held_out = design, self._known_targets(y_val, sample_weight_val, design.shape[0])
        elif self.reduced_error_pruning:
            rows = np.flatnonzero(weights)
            splitter = Splitter(targets.first.y[rows], seed, are_classes=targets.n_classes > 0)
            train, held = splitter.hold_out(self.validation_fraction)
            weights, held_out = _set_aside(training, targets, Split(rows[train], rows[held]))
        is_chosen = isinstance(self.ccp_alpha, str)
        alpha = 0.0 if is_chosen else self.ccp_alpha and self.ccp_alpha / training.loss_unit
        tree, outcome = self._grow(training, weights, seed, alpha)
        if is_chosen:
            alpha = self._choose_alpha(training, targets, tree, held_out, seed)
            if outcome:  # the best tree at this price need not be a part of the last one
                tree, outcome = self._grow(training, weights, seed, alpha)
        elif held_out:
            costs = pruning.held_out_costs(training, tree, *held_out, counts_mistakes=True)
            pruning.collapse(tree.nodes, costs)
        if alpha:
            pruning.prune(tree, alpha * weights.sum())
        self._keep(training, tree, alpha, outcome)
        return self

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Return the `ccp_alphas` at which the greedy tree shrinks, and its `impurities` there."""
        twin = clone(self).set_params(optimizer=None, ccp_alpha=0.0)
        seed = twin._seed()
        training, targets = twin._prepare_tree(X, y, sample_weight, seed)
        _, alphas, losses = pruning.weakest_links(twin._grow(training, targets.weights, seed)[0])
        return Bunch(ccp_alphas=alphas * training.loss_unit, impurities=losses * training.loss_unit)

    def _refitter(self, X: Any, y: Any) -> Callable[[Vector, int], Any] | None:
        """Prepare the rows once, and return a function from their weights and a seed to a fit.

        Return None if more than the growth depends on the weights, or if this is a subclass.
        """
        counts = self.min_samples_leaf, self.min_samples_split
        if not (
            type(self).__module__ == __name__
            and all(isinstance(count, numbers.Integral) for count in counts)
            and not (self.optimizer or self.ccp_alpha or self.reduced_error_pruning)
            and getattr(self, "class_weight", None) is None
            and is_known_to_kernels(self._criterion())
        ):
            return None
        first = clone(self)
        training = first._prepare_tree(X, y, None, 0)[0]
        growers = Growers(training)

        def fitted(weights: Vector, seed: int) -> Any:
            tree = copy.copy(first)
            tree.random_state = seed
            with growers.borrow() as grower:
                tree._keep(training, grower.grow(weights / safe_unit(weights), seed), 0.0, None)
            return tree

        return None if first.encoding_ else fitted

    def _prepare_tree(
        self, X: Any, y: Any, sample_weight: Any, seed: int
    ) -> tuple[Training, Targets]:
        if self.splitter not in ("best", "random"):
            raise ParameterError(f"splitter must be 'best' or 'random', got {self.splitter!r}.")
        if self.ccp_alpha != "cv":
            check_number("ccp_alpha", self.ccp_alpha, "[0, inf)")
        elif self.reduced_error_pruning:
            raise ParameterError("Choose one of ccp_alpha='cv' and reduced_error_pruning.")
        if getattr(self, "class_weight", None) == "balanced_subsample":
            raise ParameterError(
                "class_weight='balanced_subsample' is for forests; use 'balanced'."
            )
        check_number("validation_fraction", self.validation_fraction, "(0, 1)")
        training, targets = self._prepare(X, y, sample_weight, seed, self.splitter == "random")
        self._check_optimizer(training)
        return training, targets

    def _check_optimizer(self, training: Training) -> None:
        optimizer, kinds = self.optimizer or GreedySearch(), _kinds_for(training.criterion)
        if type(optimizer) not in kinds:
            raise ParameterError(
                f"{optimizer!r} cannot grow a tree by {training.criterion!r}. The optimizers that "
                f"can are {', '.join(kind.__name__ for kind in kinds)}."
            )
        if isinstance(optimizer, GreedySearch) and is_known_to_kernels(training.criterion):
            return
        recipe, is_exact = training.recipe, isinstance(optimizer, BranchAndBound)
        for name, is_used in {
            "splitter='random'": recipe.is_random,
            "monotonic_cst": recipe.is_monotone,
            "max_features": recipe.max_features < training.design.shape[1],
            "several columns of labels": hasattr(self, "classes_") and self.n_outputs_ > 1,
            "max_leaf_nodes": is_exact and recipe.max_leaves,
            "min_impurity_decrease": is_exact and recipe.least_gain,
        }.items():
            if is_used:
                raise ParameterError(
                    f"{optimizer!r} with {training.criterion!r} cannot take {name}. GreedySearch "
                    "can, with any of Tercet's criteria."
                )
        if is_exact and recipe.max_depth > _MOST_OPTIMAL_DEPTH:
            raise ParameterError(
                f"BranchAndBound needs a max_depth of at most {_MOST_OPTIMAL_DEPTH}, got "
                f"{self.max_depth}. A proof is quick at 2, and takes minutes at 3 on a large table."
            )

    def _grow(
        self, training: Training, weights: Vector, seed: int, alpha: float = 0.0
    ) -> tuple[Grown, SearchOutcome[Any] | None]:
        grower, optimizer = Grower(training), self.optimizer or GreedySearch()
        leaf_price = alpha * float(weights.sum())
        if isinstance(optimizer, BranchAndBound):
            outcome = best_plan(training, weights, leaf_price, seed, optimizer)
            return built(outcome.best, grower, weights), outcome
        if not is_known_to_kernels(training.criterion):
            plan = optimizer.search(GrowthProblem(training, weights, leaf_price)).best.plan
            return built(plan, grower, weights), None
        with deadline(optimizer.time_limit or np.inf):
            tree = grower.grow(weights, seed)
            if isinstance(optimizer, BeamSearch):  # a beam can lose sight of the greedy tree
                found = optimizer.search(GrowthProblem(training, weights, leaf_price))
                if found.cost < pruning.prune(Grown(tree.nodes.copy(), tree.values), leaf_price):
                    tree = built(found.best.plan, grower, weights)
        return tree, None

    def _folds(self, targets: Targets, seed: int) -> list[Split]:
        y, rows = targets.first.y, np.flatnonzero(targets.weights)
        if not isinstance(self.cv, numbers.Integral):
            folds = check_cv(self.cv).split(y, y)
            return [Split(np.asarray(train), np.asarray(held)) for train, held in folds]
        check_number("cv", self.cv, "[2, 1000]")
        folds = Splitter(y[rows], seed, are_classes=targets.n_classes > 0).folds(int(self.cv))
        return [Split(rows[train], rows[held]) for train, held in folds]

    def _choose_alpha(
        self,
        training: Training,
        targets: Targets,
        tree: Grown,
        held_out: tuple[Matrix, Targets] | None,
        seed: int,
    ) -> float:
        def trial(fold: Split) -> tuple[Grown, Vector]:
            weights, held_out = _set_aside(training, targets, fold)
            fold_tree = self._grow(training, weights, seed)[0]
            return fold_tree, pruning.held_out_costs(training, fold_tree, *held_out)

        if held_out:
            trials = [(tree, pruning.held_out_costs(training, tree, *held_out))]
        else:
            trials = parallel_map(trial, self._folds(targets, seed))
        return pruning.best_alpha(pruning.weakest_links(tree)[1], trials)

    def _keep(
        self, training: Training, tree: Grown, alpha: float, outcome: SearchOutcome[Any] | None
    ) -> None:
        if not training.recipe.is_random:
            shorten_thresholds(tree.nodes)
        packed, _ = pack(tree, training)
        self.representation_ = ensemble_of([packed], training)
        self.node_records_ = records_of([packed], training)
        self.max_features_ = training.recipe.max_features
        n_leaves, unit = len(packed.cover), training.loss_unit / float(tree.nodes["weight"][0])
        self.ccp_alpha_ = float(alpha and alpha * training.loss_unit)
        self.objective_value_ = float(packed.leaf_losses.sum()) * unit + self.ccp_alpha_ * n_leaves
        self.objective_bound_ = outcome.bound * unit if outcome else None
        # Pruning on other rows leaves a tree that the proof is not about.
        is_whole = outcome is not None and len(outcome.best) + 1 == n_leaves
        self.is_optimal_ = bool(outcome and outcome.is_proved and is_whole)
        if outcome and not outcome.is_proved and not time_is_up():
            warnings.warn(
                f"{type(self).__name__} found a tree of objective {self.objective_value_:.6g}, but "
                f"stopped before it had ruled out all down to {self.objective_bound_:.6g}. Raise "
                "the optimizer's time_limit, or lower max_depth.",
                ConvergenceWarning,
                stacklevel=3,
            )


def _set_aside(
    training: Training, targets: Targets, split: Split
) -> tuple[Vector, tuple[Matrix, Targets]]:
    """Return weights that are 0 outside the training rows, and the rows that are held out."""
    (train, held), weights = split, np.zeros(len(targets.weights))
    weights[train] = targets.weights[train]
    held_out = Targets(targets.y[held], targets.n_classes, targets.weights[held])
    return weights, (training.design[held], held_out)


# scikit-learn's `export_text` and `plot_tree` take only what passes for one of its own trees.
@sklearn.tree.DecisionTreeClassifier.register
class DecisionTreeClassifier(_DecisionTree, TreeClassifier):
    __doc__ = (
        _TREE
        + """
    >>> tree = DecisionTreeClassifier().fit([["red"], ["red"], ["blue"]], ["stop", "stop", "go"])
    >>> print(tree)
    x0 is 'blue': go (100%); 1 row
    x0 is not 'blue': stop (100%); 2 rows
    """
    )

    def __init__(
        self,
        *,
        criterion: Any = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        optimizer: DiscreteSearch | None = None,
        cv: Any = 5,
        reduced_error_pruning: bool = False,
        validation_fraction: float = 0.25,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


@sklearn.tree.DecisionTreeRegressor.register
class DecisionTreeRegressor(_DecisionTree, TreeRegressor):
    __doc__ = (
        _TREE
        + """
    >>> DecisionTreeRegressor(max_depth=1).fit([[0], [1], [5]], [1, 2, 9]).predict([[2], [4]])
    array([1.5, 9. ])
    """
    )

    def __init__(
        self,
        *,
        criterion: Any = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float | str = 0.0,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        optimizer: DiscreteSearch | None = None,
        cv: Any = 5,
        reduced_error_pruning: bool = False,
        validation_fraction: float = 0.25,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())
