"""Reading one fitted tree: its nodes, its paths and its text."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Vector
from tercet.learners.trees.base import TreeLearner
from tercet.learners.trees.structure import Structure
from tercet.tables.tree_text import tree_text


class ReadableTree(TreeLearner):
    """A learner whose `representation_` is one tree."""

    @property
    def tree_(self) -> Structure:
        """The nodes, as scikit-learn's `export_text`, `plot_tree` and other readers know them."""
        check_is_fitted(self)
        tree, n_classes = self.representation_, getattr(self, "n_classes_", [1] * self.n_outputs_)
        return self._remembered(
            "tree",
            [tree],
            lambda: Structure(tree, self.node_records_, np.array(n_classes, ndmin=1)),
        )

    def apply(self, X: Any) -> Indices:
        """Return the node of `tree_` that each row ends in."""
        return self._leaves(X)[:, 0]

    def decision_path(self, X: Any) -> Any:
        """Return a sparse matrix with a 1 for each node of `tree_` that each row passes."""
        return self.tree_.decision_path(self._design(X))

    def get_depth(self) -> int:
        """Return the most splits on the way to a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        check_is_fitted(self)
        return len(self.representation_.cover)

    def to_text(self, max_depth: int | None = None) -> str:
        """Write the tree in the names of the columns and levels. Each threshold is exact."""
        check_is_fitted(self)
        names = self.classes_ if self.n_outputs_ == 1 and hasattr(self, "classes_") else None
        text = tree_text(self.representation_, self.schema_, self.encoding_, names, max_depth)
        if getattr(self, "objective_bound_", None) is None:
            return text
        value = f"Its objective is {self.objective_value_:.6g}"
        if self.is_optimal_:
            return f"{text}\n{value}, proved the least of any tree of depth {self.max_depth}."
        bound = f"no tree is below {self.objective_bound_:.6g}"
        return f"{text}\n{value}. It is not proved the least, but {bound}."

    def __str__(self) -> str:
        return self.to_text() if hasattr(self, "representation_") else repr(self)

    def _compute_partial_dependence_recursion(self, grid: Array, columns: Indices) -> Vector:
        """scikit-learn's `partial_dependence` calls this on whatever passes for its own tree."""
        rows = np.full((len(grid), self.n_features_in_), np.nan)
        for at, cells in zip(np.asarray(columns).tolist(), grid.T, strict=True):
            rows[:, at] = list(map(self.schema_.columns[at].number_for, cells))
        design = self.encoding_(rows) if self.encoding_ else rows
        return self.tree_.partial_dependence(design, np.isin(self._origins(), columns))
