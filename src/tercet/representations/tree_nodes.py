"""One tree node by node, for reading it. The names are those of scikit-learn's `tree_`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.representations.trees import TreeEnsemble


@dataclass(frozen=True, eq=False)
class Nodes:
    """The splits come first, each before its children, and then the leaves.

    A leaf's children are -1 and its feature is -2. `rule` and `categories` are as in
    `TreeEnsemble`.
    """

    children_left: Indices
    children_right: Indices
    feature: Indices
    rule: Array
    threshold: Vector
    categories: Array
    weighted_n_node_samples: Vector
    value: Array  # (nodes, outputs, 1) a split has the weighted mean of its leaves

    @classmethod
    def of(cls, tree: TreeEnsemble) -> Self:
        """Describe an ensemble of one tree."""
        n_splits = len(tree.feature)

        def padded(at_splits: Array, at_leaves: int) -> Array:
            return np.append(at_splits, np.full(n_splits + 1, at_leaves, at_splits.dtype))

        children = np.where(tree.children >= 0, tree.children, n_splits + ~tree.children)
        left, right = (padded(side, -1) for side in children.astype(np.int64).T)
        feature, threshold = padded(tree.feature.astype(np.int64), -2), padded(tree.threshold, -2)
        rule, categories = padded(tree.rule, 0), padded(tree.categories, 0)
        shape = cls(left, right, feature, rule, threshold, categories, tree.cover, tree.values)
        sums = shape.sums(np.c_[tree.cover, tree.cover[:, None] * tree.values])
        values = tree.base + np.vstack([sums[:n_splits, 1:] / sums[:n_splits, :1], tree.values])
        return replace(shape, weighted_n_node_samples=sums[:, 0].copy(), value=values[:, :, None])

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return self.node_count // 2 + 1

    @property
    def max_depth(self) -> int:
        return len(self.splits_by_depth())

    def splits_by_depth(self) -> list[Indices]:
        levels, level = [], np.zeros(1, np.int64)
        while len(level := level[self.children_left[level] >= 0]):
            levels.append(level)
            level = np.append(self.children_left[level], self.children_right[level])
        return levels

    def sums(self, at_leaves: Matrix) -> Matrix:
        """Return, for each node, the sum of the rows of its leaves."""
        sums = np.vstack([at_leaves[1:], at_leaves])
        for level in reversed(self.splits_by_depth()):
            sums[level] = sums[self.children_left[level]] + sums[self.children_right[level]]
        return sums
