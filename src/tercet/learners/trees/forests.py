"""Random forests and extremely randomized trees."""

import queue
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Indices, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.ensembles.sampling import Bootstrap, OutOfBag, member_seeds, sample_size
from tercet.learners.trees.base import (
    TREE_PARAMETERS,
    Targets,
    TreeClassifier,
    TreeLearner,
    TreeRegressor,
    is_known_to_kernels,
)
from tercet.learners.trees.grower import Grower, Packed, Training, ensemble_of, pack
from tercet.learners.trees.pruning import prune
from tercet.learners.trees.single import DecisionTreeClassifier, DecisionTreeRegressor
from tercet.representations.trees import TreeEnsemble

_FOREST = f"""
    Missing values, text categories, dates and weights need no preparation.

    Parameters
    ----------
    n_estimators : The number of trees. Under a deadline, those that were finished are kept.
{TREE_PARAMETERS}
    bootstrap : Give each tree rows drawn with replacement, with chances in line with their weights.
    max_samples : How many rows to draw: a count, or a share of the total weight.
    oob_score : Score each row by the trees that did not draw it: by accuracy or R^2, or by a
        function of the true and the predicted values.
    ccp_alpha : The price of a leaf in cost-complexity pruning.
    warm_start : Keep the trees of the last fit, and add trees up to `n_estimators`.
    n_jobs : The number of threads, by default one for each core. It never changes the model.
    verbose : Accepted for scikit-learn's sake. Nothing is printed.

    Attributes
    ----------
    estimators_ : The trees, as decision trees. They are built anew each time this is read.
    feature_importances_ : The mean, over the trees, of each column's share of their gain.
    oob_score_, and oob_decision_function_ or oob_prediction_ : With `oob_score`.
    """
_SHARED_ATTRIBUTES = (
    *("schema_", "feature_names_in_", "n_features_in_", "encoding_"),
    *("link_", "classes_", "n_classes_", "n_outputs_"),
)


def _shares(n_trees: int) -> Vector:
    """Return equal shares whose running sums are exact, so that no probability passes 1."""
    return np.diff(np.round(np.arange(n_trees + 1) / n_trees * 2**53)) / 2**53


def _reshared(trees: TreeEnsemble, old: Vector, new: Vector) -> TreeEnsemble:
    old, new = (shares.repeat(trees.n_splits + 1)[:, None] for shares in (old, new))
    return replace(trees, values=trees.values / old * new)


class _Forest(TreeLearner):
    _splitter: ClassVar[str] = "best"
    tree_importances_: Vector

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {type(criterion).__name__: ["GreedySearch"] for criterion in cls._criteria.values()}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_parameters()
        seed, earlier = self._seed(), dict(vars(self)) if self.warm_start else {}
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        with threads(self.n_jobs):
            training, targets = self._prepare(X, y, sample_weight, seed, self._splitter == "random")
            n_kept = self._count_kept(earlier)
            weights_for = self._sampler(targets)
            seeds = member_seeds(seed, self.n_estimators)
            if n_kept:
                seeds[:n_kept] = earlier["seeds_"]
            self._grow(training, weights_for, seeds, n_kept)
            if self.oob_score:
                self._score_out_of_bag(training, targets, y, weights_for)
        return self

    def apply(self, X: Any) -> Indices:
        """Return the node of each tree's `tree_` that each row ends in."""
        return self._leaves(X)

    def decision_path(self, X: Any) -> tuple[Any, Indices]:
        """Return the trees' decision paths side by side, and the column where each starts."""
        paths = [tree.decision_path(X) for tree in self.estimators_]
        starts = np.cumsum([0] + [path.shape[1] for path in paths])
        return scipy.sparse.hstack(paths).tocsr(), starts

    @property
    def feature_importances_(self) -> Vector:
        check_is_fitted(self)
        sums = self.tree_importances_.sum(axis=0)
        return np.asarray(sums / (sums.sum() or 1.0))

    @property
    def estimators_(self) -> list[Any]:
        check_is_fitted(self)
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        shared = {*kind().get_params(), *_SHARED_ATTRIBUTES} & vars(self).keys()
        trees = []
        for index, seed in enumerate(self.seeds_.tolist()):
            tree = kind(splitter=self._splitter)
            tree.__dict__.update({name: vars(self)[name] for name in shared}, random_state=seed)
            tree.representation_ = self._tree(index)
            tree.feature_importances_ = self.tree_importances_[index]
            trees.append(tree)
        return trees

    def _tree(self, index: int) -> TreeEnsemble:
        tree = self.representation_.between(index, index + 1)
        return replace(tree, values=tree.values / _shares(len(self.seeds_))[index])

    def _check_parameters(self) -> None:
        check_number("n_estimators", self.n_estimators, "[1, 1e7]", whole=True)
        check_number("ccp_alpha", self.ccp_alpha, "[0, inf)")
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ParameterError("oob_score and max_samples need bootstrap=True.")
        if not is_known_to_kernels(criterion := self._criterion()):
            raise ParameterError(f"A forest cannot use {criterion!r}, though a decision tree can.")

    def _count_kept(self, earlier: dict[str, Any]) -> int:
        """Return the number of trees that a warm start keeps."""
        if "representation_" not in earlier:
            return 0

        def meaning(state: dict[str, Any]) -> tuple[Any, ...]:
            codes = state["encoding_"] and state["encoding_"].parameters.tobytes()
            labels = [np.asarray(each).tolist() for each in state.get("classes_", ())]
            return state["schema_"], state["n_outputs_"], codes, labels

        n_kept = len(earlier["seeds_"])
        if n_kept > self.n_estimators or meaning(earlier) != meaning(self.__dict__):
            self.__dict__.update(earlier)
            raise ParameterError(
                f"warm_start needs an n_estimators of at least {n_kept}, and the same columns, "
                "levels and classes as the last fit."
            )
        if n_kept == self.n_estimators:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators adds no trees.", stacklevel=3
            )
        return n_kept

    def _sampler(self, targets: Targets) -> Callable[[int], Vector]:
        """Return the function from a tree's seed to its rows' weights."""
        draw: Callable[[int], Vector] = lambda _: targets.weights  # noqa: E731
        if self.bootstrap:
            draw = Bootstrap(targets.weights, sample_size(self.max_samples, targets.weights)).counts
        if getattr(self, "class_weight", None) != "balanced_subsample" or not targets.n_classes:
            return draw
        labels = targets.y.astype(np.int64)

        def balanced(seed: int) -> Vector:
            weights = draw(seed)
            totals = np.bincount(labels, weights)
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
            return np.asarray(weights * factors[labels])

        return balanced

    def _grow(
        self, training: Training, weights_for: Callable[[int], Vector], seeds: Indices, n_kept: int
    ) -> None:
        n_rows, n_features = training.table.design.shape
        shares = _shares(len(seeds))
        idle: queue.SimpleQueue[Grower] = queue.SimpleQueue()

        def grow_one(index: int) -> Packed | None:
            if index and time_is_up():
                return None
            try:
                grower = idle.get_nowait()
            except queue.Empty:
                grower = Grower(training)
            weights = weights_for(int(seeds[index]))
            tree = grower.grow(weights, seeds[index])
            if index and not grower.is_whole:
                return None
            if self.ccp_alpha:
                prune(tree, self.ccp_alpha / training.loss_unit * weights.sum())
            packed, _ = pack(tree, n_features, shares[index] * training.target_unit)
            idle.put(grower)
            return packed

        indices = range(n_kept, len(seeds))
        results = parallel_map(grow_one, indices, 100.0 * n_rows * len(indices))
        grown = {index: tree for index, tree in zip(indices, results, strict=True) if tree}
        kept = [*range(n_kept), *grown]
        parts = [ensemble_of(list(grown.values()))] if grown else []
        importances = [self._importances(tree.gains) for tree in grown.values()]
        if n_kept:
            parts, shares[:n_kept] = [self.representation_, *parts], _shares(n_kept)
            importances = [*self.tree_importances_, *importances]
        trees = TreeEnsemble.sum_of(parts) if n_kept else parts[0]
        if n_kept or len(kept) < len(seeds):
            trees = _reshared(trees, shares[kept], _shares(len(kept)))
        self.representation_, self.seeds_ = trees, seeds[kept]
        self.tree_importances_ = np.array(importances)

    def _score_out_of_bag(
        self, training: Training, targets: Targets, y: Any, weights_for: Callable[[int], Vector]
    ) -> None:
        design = training.table.design
        out_of_bag = OutOfBag(len(design), self.representation_.n_outputs)
        for index, seed in enumerate(self.seeds_.tolist()):
            out_of_bag.add(self._tree(index).scores(design), weights_for(seed) == 0)
        scores = out_of_bag.means()
        self.oob_score_ = out_of_bag.score(
            self, y, self._decide(np.nan_to_num(scores)), targets.weights
        )
        if is_classifier(self):
            self.oob_decision_function_ = scores
        else:
            self.oob_prediction_ = self._decide(scores)


class RandomForestClassifier(_Forest, TreeClassifier):
    __doc__ = f"""Trees on bootstrap samples, each split the best of a few columns. Breiman (2001).

    >>> RandomForestClassifier(random_state=0).fit([[0], [8], [9]], [0, 1, 1]).predict([[9]])
    array([1])
{_FOREST}"""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


class RandomForestRegressor(_Forest, TreeRegressor):
    __doc__ = f"""Trees on bootstrap samples, each split the best of a few columns. Breiman (2001).

    >>> forest = RandomForestRegressor(random_state=0).fit([[x] for x in range(99)], range(99))
    >>> forest.predict([[50]]).round()
    array([50.])
{_FOREST}"""

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


class ExtraTreesClassifier(_Forest, TreeClassifier):
    __doc__ = f"""Trees that choose among random cuts. Geurts, Ernst and Wehenkel (2006).

    >>> ExtraTreesClassifier(random_state=0).fit([[0], [1], [8], [9]], list("aabb")).predict([[9]])
    array(['b'], dtype='<U1')
{_FOREST}"""
    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())


class ExtraTreesRegressor(_Forest, TreeRegressor):
    __doc__ = f"""Trees that choose among random cuts. Geurts, Ernst and Wehenkel (2006).

    >>> forest = ExtraTreesRegressor(random_state=0).fit([[x] for x in range(99)], range(99))
    >>> forest.predict([[50]]).round()
    array([50.])
{_FOREST}"""
    _splitter = "random"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: Any = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = False,
        oob_score: bool | Callable[[Any, Any], float] = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Mapping[Any, int] | Sequence[int] | None = None,
        objective: Any = None,
        categorical_features: Sequence[int | str] | None = None,
    ) -> None:
        self._store_parameters(locals())
