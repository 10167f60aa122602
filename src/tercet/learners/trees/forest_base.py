"""Growing a forest: each tree's rows, the threads, warm starts and out-of-bag scores."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.ensembles.parts import Listing
from tercet.learners.ensembles.sampling import OutOfBag, RowSampler, equal_shares, member_seeds
from tercet.learners.trees.base import TreeLearner, is_known_to_kernels
from tercet.learners.trees.grower import Growers
from tercet.learners.trees.packing import Packed, ensemble_of, pack, records_of
from tercet.learners.trees.pruning import prune
from tercet.learners.trees.single import DecisionTreeClassifier, DecisionTreeRegressor
from tercet.learners.trees.structure import NodeRecords, by_output
from tercet.learners.trees.training import Targets, Training
from tercet.representations.trees import TreeEnsemble

_SHARED = (
    *("schema_", "feature_names_in_", "n_features_in_", "encoding_"),
    *("link_", "classes_", "n_classes_", "n_outputs_"),
)


def _reshared(trees: TreeEnsemble, old: Vector, new: Vector) -> TreeEnsemble:
    old, new = (shares.repeat(trees.n_splits + 1)[:, None] for shares in (old, new))
    return replace(trees, values=trees.values / old * new)


class Forest(Listing, TreeLearner):
    _splitter: ClassVar[str] = "best"

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {type(criterion).__name__: ["GreedySearch"] for criterion in cls._criteria.values()}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. In a bootstrap, the weights set each row's chance of being drawn."""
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
    def estimator(self) -> Any:
        """An unfitted decision tree with the forest's limits."""
        kind = DecisionTreeClassifier if is_classifier(self) else DecisionTreeRegressor
        # The class weights are in each tree's sample.
        shared = kind().get_params().keys() & vars(self).keys() - {"class_weight"}
        return kind(splitter=self._splitter, **{name: vars(self)[name] for name in shared})

    @property
    def estimator_(self) -> Any:
        check_is_fitted(self)
        return self.estimator

    @property
    def estimators_(self) -> list[Any]:
        check_is_fitted(self)
        return list(self._remembered("trees", [self.representation_], self._trees))

    @property
    def estimators_samples_(self) -> list[Array]:
        check_is_fitted(self)
        return list(map(self.sampler_.rows, self.seeds_.tolist()))

    def _trees(self) -> list[Any]:
        template, trees = self.estimator, []
        vars(template).update({name: vars(self)[name] for name in vars(self).keys() & _SHARED})
        for index, seed in enumerate(self.seeds_.tolist()):
            tree = copy.copy(template)
            tree.random_state, tree.representation_ = seed, self._tree(index)
            tree.node_records_ = self.node_records_.of_tree(self.representation_, index)
            trees.append(tree)
        return trees

    def _tree(self, index: int) -> TreeEnsemble:
        tree = self.representation_.between(index, index + 1)
        return replace(tree, values=tree.values / equal_shares(len(self.seeds_))[index])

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
        """Record how rows are drawn, and return the function from a seed to their weights."""
        self.sampler_ = RowSampler.of(targets.weights, self.max_samples, bool(self.bootstrap))
        draw = self.sampler_.counts if self.bootstrap else lambda _: targets.weights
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
        shares, growers = equal_shares(len(seeds)), Growers(training)

        def grow_one(index: int) -> Packed | None:
            if index and time_is_up():
                return None
            weights = weights_for(int(seeds[index]))
            with growers.borrow() as grower:
                tree = grower.grow(weights, seeds[index])
                if index and not grower.is_whole:
                    return None
                if self.ccp_alpha:
                    prune(tree, self.ccp_alpha / training.loss_unit * weights.sum())
                return pack(tree, training, shares[index])[0]

        indices = range(n_kept, len(seeds))
        results = parallel_map(grow_one, indices, 100.0 * training.design.shape[0] * len(indices))
        grown = {index: tree for index, tree in zip(indices, results, strict=True) if tree}
        kept = [*range(n_kept), *grown]
        if not (new := list(grown.values())):
            return
        trees, records = ensemble_of(new, training), records_of(new, training)
        if n_kept:
            trees = TreeEnsemble.sum_of([self.representation_, trees])
            records = NodeRecords.joined([self.node_records_, records])
            shares[:n_kept] = equal_shares(n_kept)
        if n_kept or len(kept) < len(seeds):
            trees = _reshared(trees, shares[kept], equal_shares(len(kept)))
        self.representation_, self.node_records_, self.seeds_ = trees, records, seeds[kept]

    def _score_out_of_bag(
        self, training: Training, targets: Targets, y: Any, weights_for: Callable[[int], Vector]
    ) -> None:
        design = training.design
        out_of_bag = OutOfBag(design.shape[0], self.representation_.n_outputs)
        for index, seed in enumerate(self.seeds_.tolist()):
            out_of_bag.add(self._tree(index).scores(design), weights_for(seed) == 0)
        scores = out_of_bag.means()
        self.oob_score_ = out_of_bag.score(
            self, y, self._decide(np.nan_to_num(scores)), targets.weights
        )
        if is_classifier(self) and self.n_outputs_ > 1:
            self.oob_decision_function_ = by_output(scores, self.n_classes_).transpose(0, 2, 1)
        elif is_classifier(self):
            self.oob_decision_function_ = scores
        else:
            self.oob_prediction_ = self._decide(scores)
