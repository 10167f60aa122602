"""Every depth, pruning and number of trees, by cutting back the largest tree or forest.

A node's draws depend only on its place, so a limit on growth leaves the nodes above it unchanged.
"""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from tercet.core.errors import ParameterError
from tercet.core.pool import parallel_map, threads
from tercet.learners.ensembles.sampling import averaged, member_seeds
from tercet.learners.trees.base import is_known_to_kernels
from tercet.learners.trees.grower import Growers, Grown
from tercet.learners.trees.packing import Packed, ensemble_of, pack, shorten_thresholds
from tercet.learners.trees.pruning import prune
from tercet.learners.trees.state import LEAF, MOST_ROWS
from tercet.learners.trees.training import Training
from tercet.learners.tuning.sharing.base import Fitted, Sharing, grouped, is_count, stand_in


class _Cut(NamedTuple):
    max_depth: int
    min_samples_split: int
    ccp_alpha: float

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(model.max_depth or MOST_ROWS, model.min_samples_split, model.ccp_alpha)

    def apply(self, tree: Grown, training: Training, weight: float) -> Packed:
        """Pack what is left of the tree, and then put its branches back."""
        nodes = tree.nodes
        left, right = nodes["left"].copy(), nodes["right"].copy()
        is_small = nodes["stop"] - nodes["start"] < self.min_samples_split
        nodes["left"][(nodes["depth"] >= self.max_depth) | is_small] = LEAF
        if self.ccp_alpha:
            prune(tree, self.ccp_alpha / training.loss_unit * weight)
        packed, _ = pack(tree, training)
        nodes["left"], nodes["right"] = left, right
        return packed


def _largest(models: Sequence[Any]) -> Any:
    depths = [model.max_depth for model in models]
    return stand_in(
        clone(models[0]),
        max_depth=None if None in depths else max(depths),
        min_samples_split=min(model.min_samples_split for model in models),
    )


def _fit_trees(models: Sequence[Any], X: Any, y: Any, sample_weight: Any) -> Fitted:
    largest = _largest(models)
    seed = largest._seed()
    training, targets = largest._prepare_tree(X, y, sample_weight, seed)
    if not is_known_to_kernels(training.criterion):
        raise ParameterError("A tree by the user's own criterion may not be cut back.")
    tree, _ = largest._grow(training, targets.weights, seed)
    if not training.recipe.is_random:
        shorten_thresholds(tree.nodes)
    for at, model in enumerate(models):
        packed = _Cut.of(model).apply(tree, training, targets.weights.sum())
        yield at, stand_in(largest, representation_=ensemble_of([packed], training))


def _fit_forests(models: Sequence[Any], X: Any, y: Any, sample_weight: Any) -> Fitted:
    largest = _largest(models)
    largest._check_parameters()
    seed, is_random = largest._seed(), largest._splitter == "random"
    groups = grouped(range(len(models)), lambda at: _Cut.of(models[at]))
    counts = {_Cut.of(models[ats[0]]): max(models[at].n_estimators for at in ats) for ats in groups}
    seeds = member_seeds(seed, max(counts.values())).tolist()
    trees: dict[tuple[_Cut, int], Packed] = {}

    def grow_one(index: int) -> None:
        weights = weights_for(seeds[index])
        with growers.borrow() as grower:
            tree, weight = grower.grow(weights, seeds[index]), weights.sum()
            for cut in (cut for cut, count in counts.items() if index < count):
                trees[cut, index] = cut.apply(tree, training, weight)

    with threads(largest.n_jobs):
        training, targets = largest._prepare(X, y, sample_weight, seed, is_random)
        weights_for, growers = largest._sampler(targets), Growers(training)
        parallel_map(grow_one, range(len(seeds)))
    for (cut, most), group in zip(counts.items(), groups, strict=True):
        whole = ensemble_of([trees.pop((cut, index)) for index in range(most)], training)
        for at in group:
            forest = averaged(whole.first(models[at].n_estimators))
            yield at, stand_in(largest, representation_=forest)


def _can_be_cut(model: Any) -> bool:
    return (
        (model.max_depth is None or is_count(model.max_depth))
        and is_count(model.min_samples_split, least=2)
        and isinstance(model.ccp_alpha, numbers.Real)
        and 0 <= float(model.ccp_alpha) < np.inf
        and model.max_leaf_nodes is None
    )


def _is_greedy_tree(model: Any) -> bool:
    is_greedy = model.optimizer is None and not model.reduced_error_pruning
    return is_greedy and _can_be_cut(model)


TREE = Sharing(_Cut._fields, _fit_trees, _is_greedy_tree)
FOREST = Sharing(
    (*_Cut._fields, "n_estimators"),
    _fit_forests,
    lambda model: _can_be_cut(model) and is_count(model.n_estimators),
)
