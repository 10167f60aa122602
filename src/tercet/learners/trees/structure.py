"""What a fit knew of each node, and a tree as scikit-learn's `tree_` shows one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.learners.base import as_csr
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_LEFT
from tercet.representations.tree_nodes import Nodes
from tercet.representations.trees import TreeEnsemble
from tercet.tables.tree_text import Question


@dataclass(frozen=True, eq=False)
class NodeRecords:
    """What no prediction needs, in the order of a `TreeEnsemble`'s splits and leaves.

    A node's loss times `loss_unit` is its impurity times its weight.
    """

    loss_unit: float
    split_losses: Vector
    leaf_losses: Vector
    leaf_sizes: Array  # int32
    split_values: Matrix  # with no rows, if each is the weighted mean of its leaves

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = [(p.split_losses, p.leaf_losses, p.leaf_sizes, p.split_values) for p in parts]
        return cls(parts[0].loss_unit, *map(np.concatenate, zip(*arrays, strict=True)))

    def of_tree(self, trees: TreeEnsemble, index: int) -> Self:
        start, stop = int(trees.n_splits[:index].sum()), int(trees.n_splits[: index + 1].sum())
        leaves = slice(start + index, stop + index + 1)
        is_kept = len(self.split_values) == len(self.split_losses)
        return type(self)(
            self.loss_unit,
            self.split_losses[start:stop],
            self.leaf_losses[leaves],
            self.leaf_sizes[leaves],
            self.split_values[start : stop if is_kept else start],
        )

    def gains(self, trees: TreeEnsemble) -> Vector:
        """Return the loss that each split removed."""
        owners = np.arange(trees.n_trees).repeat(trees.n_splits)
        firsts = (np.cumsum(trees.n_splits) - trees.n_splits)[owners, None]
        # The leaves are counted from the end, as `children` counts them.
        losses = np.append(self.split_losses, self.leaf_losses[::-1])
        below = trees.children + np.where(trees.children < 0, -firsts - owners[:, None], firsts)
        return np.asarray(np.maximum(self.split_losses - losses[below].sum(axis=1), 0))

    def gain_shares(self, trees: TreeEnsemble) -> Vector:
        """Return the sum, over the trees, of each feature's share of the tree's gain."""
        gains, owners = self.gains(trees), np.arange(trees.n_trees).repeat(trees.n_splits)
        totals = np.bincount(owners, gains)[owners]
        shares = gains / np.where(totals, totals, 1)
        return np.bincount(trees.feature, shares, trees.n_features).astype(np.float64)


class Structure:
    """A tree's nodes in depth-first order, under the names of scikit-learn's `tree_`.

    A leaf's children are -1, and its feature and threshold -2. A split by a set of levels has the
    threshold NaN, and `rule` and `categories` as in `TreeEnsemble`. `value` has the shape (nodes,
    outputs, most classes).
    """

    def __init__(self, tree: TreeEnsemble, records: NodeRecords, n_classes: Indices) -> None:
        self._tree, self._records, nodes = tree, records, Nodes.of(tree)
        self._leaf_numbers, split_numbers = _numbered(tree)
        numbers = np.append(split_numbers, self._leaf_numbers)
        order, numbers = numbers.argsort(), np.append(numbers, -1)
        self.children_left = numbers[nodes.children_left[order]]
        self.children_right = numbers[nodes.children_right[order]]
        self.feature, self.rule = nodes.feature[order], nodes.rule[order]
        self.threshold = np.where(self.rule == CATEGORY_SET, np.nan, nodes.threshold[order])
        self.categories = nodes.categories[order]
        goes_left = np.where(
            self.rule == CATEGORY_SET, ~self.categories & 1, self.rule == MISSING_LEFT
        )
        self.missing_go_to_left = (goes_left * (self.feature >= 0)).astype(np.uint8)
        self.weighted_n_node_samples = nodes.weighted_n_node_samples[order]
        self.n_node_samples = nodes.sums(records.leaf_sizes[:, None])[order, 0].astype(np.int64)
        losses = np.append(records.split_losses, records.leaf_losses)[order]
        with np.errstate(all="ignore"):
            self.impurity = losses / self.weighted_n_node_samples * records.loss_unit
        values = nodes.value[:, :, 0]
        values[: len(records.split_values)] = records.split_values
        self.value = by_output(values[order], n_classes)
        self.n_features, self.n_outputs, self.n_classes = tree.n_features, len(n_classes), n_classes
        self.node_count = self.capacity = nodes.node_count
        self.n_leaves, self.max_depth = nodes.n_leaves, nodes.max_depth
        self.max_n_classes = int(n_classes.max())

    def apply(self, design: Any) -> Indices:
        """Return the node that each row ends in."""
        rows = design if hasattr(design, "tocsr") else kernel_array(design)
        return np.asarray(self._leaf_numbers[self._tree.leaves(rows)[:, 0]])

    def predict(self, design: Any) -> Array:
        """Return the `value` of each row's leaf."""
        values = self.value[self.apply(design)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, design: Any) -> Any:
        """Return a sparse matrix with a 1 for each node that each row passes."""
        nodes = self.apply(design)
        shape, rows, passed = (len(nodes), self.node_count), np.arange(len(nodes)), []
        while len(rows):
            passed.append((rows, nodes))
            rows, nodes = rows[nodes > 0], self._parents[nodes[nodes > 0]]
        rows, nodes = np.concatenate(passed, axis=1)
        return as_csr((np.ones_like(rows), (rows, nodes)), shape)

    def compute_feature_importances(self, normalize: bool = True) -> Vector:
        """Return the fall in the tree's mean impurity that each feature brought, or its share."""
        if normalize:
            return self._records.gain_shares(self._tree)
        gains = np.bincount(self._tree.feature, self._records.gains(self._tree), self.n_features)
        return np.asarray(gains * self._records.loss_unit / self.weighted_n_node_samples[0])

    def partial_dependence(self, design: Matrix, is_known: Array) -> Vector:
        """Predict from some features. At the others, go both ways as the training rows did."""
        weights, means = self.weighted_n_node_samples, np.zeros(len(design))
        waiting = [(0, np.arange(len(design)), 1.0)]
        while waiting:
            node, rows, share = waiting.pop()
            feature, sides = (
                self.feature[node],
                (self.children_left[node], self.children_right[node]),
            )
            if feature < 0:
                means[rows] += share * self.value[node, 0, 0]
            elif not is_known[feature]:
                waiting += [(side, rows, share * weights[side] / weights[node]) for side in sides]
            elif len(rows):
                asked = Question(
                    feature, self.rule[node], self.threshold[node], self.categories[node]
                )
                goes_right = asked.goes_right(design[rows, feature])
                waiting += [
                    (sides[0], rows[~goes_right], share),
                    (sides[1], rows[goes_right], share),
                ]
        return means

    @cached_property
    def _parents(self) -> Indices:
        parents, splits = np.full(self.node_count, -1), np.flatnonzero(self.feature >= 0)
        parents[self.children_left[splits]] = parents[self.children_right[splits]] = splits
        return parents


def by_output(values: Matrix, n_classes: Indices) -> Array:
    """Turn rows of each output's values, end to end, into (rows, outputs, most classes)."""
    padded = np.zeros((len(values), len(n_classes), n_classes.max()))
    padded[:, np.arange(n_classes.max()) < n_classes[:, None]] = values
    return padded


def leaf_numbers(trees: TreeEnsemble) -> Indices:
    """Return each leaf's place in its tree's depth-first order."""
    return _numbered(trees)[0]


def _numbered(trees: TreeEnsemble) -> tuple[Indices, Indices]:
    leaves, splits = np.zeros(len(trees.cover), np.int64), np.zeros(len(trees.feature), np.int64)
    shape = kernel_array(trees.n_splits, np.int64), kernel_array(trees.children, np.int32)
    _number_depth_first(*shape, np.empty_like(splits), splits, leaves)
    return leaves, splits


@kernel
def _number_depth_first(
    n_splits: Indices, children: Array, sizes: Indices, splits: Indices, leaves: Indices
) -> None:
    start = 0
    for tree in range(len(n_splits)):
        for split in range(start + n_splits[tree] - 1, start - 1, -1):
            sizes[split] = 1
            for side in range(2):
                child = children[split, side]
                sizes[split] += sizes[start + child] if child >= 0 else 1
        for split in range(start, start + n_splits[tree]):
            number = splits[split] + 1
            for side in range(2):
                child = children[split, side]
                if child >= 0:
                    splits[start + child], number = number, number + sizes[start + child]
                else:
                    leaves[start + tree + ~child], number = number, number + 1
        start += n_splits[tree]
