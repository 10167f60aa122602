"""Tree ensembles, as the operator TreeEnsemble in float64, and rule lists."""

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.deploy.export.graph import ML, Tensor, in_blocks, joined
from tercet.deploy.export.scores import scores_of
from tercet.representations.rules import Comparison, RuleList
from tercet.representations.tree_kernels import CATEGORY_SET, MISSING_LEFT, MOST_CATEGORIES
from tercet.representations.trees import TreeEnsemble

_AT_MOST, _BELOW, _MEMBER = 0, 1, 6  # the operator's kinds of test


@scores_of.register
def _ensemble(trees: TreeEnsemble, design: Tensor) -> Tensor:
    """The operator gives a leaf one value. Wider leaves are found by number, and looked up."""
    width, n_outputs = trees.values.shape[1], trees.n_outputs
    tree_of_leaf = np.repeat(np.arange(trees.n_trees), trees.n_splits + 1)
    if not trees.n_trees:
        return design.for_each_row(trees.base)
    if width == 1:
        outputs = trees.first_output[tree_of_leaf]
        return _sums(trees, design, outputs, trees.values[:, 0], n_outputs) + trees.base
    values = np.zeros((len(tree_of_leaf), n_outputs))
    columns = trees.first_output[tree_of_leaf, None] + np.arange(width)
    np.put_along_axis(values, columns, trees.values, axis=1)
    distinct, numbers = _distinct_rows(values)  # most of a forest's leaves are of one class

    def add_leaves(rows: Tensor) -> Tensor:
        leaves = _sums(trees, rows, tree_of_leaf, numbers.astype(np.float64), trees.n_trees)
        return leaves.look_up(distinct).sum(axis=1)

    return in_blocks(design, n_outputs, trees.n_trees * n_outputs, add_leaves) + trees.base


def _distinct_rows(values: Matrix) -> tuple[Matrix, Indices]:
    as_bytes = values.view(f"V{values.strides[0]}")[:, 0]
    _, firsts, numbers = np.unique(as_bytes, return_index=True, return_inverse=True)
    return values[firsts], numbers


def _sums(
    trees: TreeEnsemble, design: Tensor, outputs: Indices, values: Vector, n_outputs: int
) -> Tensor:
    """Add, for each row and tree, the value of the leaf that it reaches to that leaf's output."""
    first_splits = np.cumsum(trees.n_splits) - trees.n_splits
    first_leaves = first_splits + np.arange(trees.n_trees)
    is_leaf = trees.children < 0
    children = np.where(
        is_leaf,
        first_leaves.repeat(trees.n_splits)[:, None] + ~trees.children,
        first_splits.repeat(trees.n_splits)[:, None] + trees.children,
    )
    # A set lists the codes that part from the missing ones, and they take the "true" branch.
    is_set = trees.rule == CATEGORY_SET
    bits = trees.categories[is_set, None] >> np.arange(MOST_CATEGORIES + 1, dtype=np.uint64) & 1
    is_member = bits[:, 1:] != bits[:, :1]
    is_turned, modes = np.zeros_like(is_set), np.full(len(is_set), _AT_MOST, np.uint8)
    is_turned[is_set], modes[is_set] = bits[:, 0] == 0, np.where(is_member.any(1), _MEMBER, _BELOW)
    children[is_turned], is_leaf[is_turned] = children[is_turned, ::-1], is_leaf[is_turned, ::-1]
    ends = np.column_stack([is_member, is_member.any(axis=1)])
    members = np.append(np.arange(MOST_CATEGORIES), np.nan)[ends.nonzero()[1]]
    # A tree of one leaf gets a split that leads to that leaf on both sides.
    is_bare, roots = trees.n_splits == 0, first_splits.copy()
    n_bare, n_splits = int(is_bare.sum()), len(is_set)
    roots[is_bare] = n_splits + np.arange(n_bare)
    children = np.vstack([children, first_leaves[is_bare, None].repeat(2, axis=1)])
    is_leaf = np.vstack([is_leaf, np.ones((n_bare, 2), bool)])

    def padded(at_splits: Array) -> Array:
        return np.pad(at_splits, (0, n_bare))

    return design.graph.node(
        "TreeEnsemble",
        [design],
        np.float64,
        domain=ML,
        n_targets=n_outputs,
        tree_roots=roots,
        nodes_featureids=padded(trees.feature).astype(np.int64),
        nodes_modes=padded(modes),
        nodes_splits=padded(np.where(is_set, -np.inf, trees.threshold)),
        nodes_missing_value_tracks_true=padded(trees.rule == MISSING_LEFT).astype(np.int64),
        nodes_truenodeids=children[:, 0],
        nodes_falsenodeids=children[:, 1],
        nodes_trueleafs=is_leaf[:, 0].astype(np.int64),
        nodes_falseleafs=is_leaf[:, 1].astype(np.int64),
        leaf_targetids=outputs,
        leaf_weights=values,
        **({"membership_values": members} if len(members) else {}),
    )


@scores_of.register
def _rule_list(rules: RuleList, design: Tensor) -> Tensor:
    """Count each rule's unmet conditions. The last, which has none, fits every row."""
    if not len(rules.feature):
        return design.for_each_row(rules.probabilities[0])
    cells = design.columns(rules.feature)
    is_equal, is_missing = cells.equals(rules.operand), cells.is_nan()
    tests = {
        Comparison.AT_MOST: cells <= rules.operand,
        Comparison.ABOVE: cells > rules.operand,
        Comparison.EQUALS: is_equal,
        Comparison.DIFFERS: is_equal.op("Not"),
        Comparison.IS_MISSING: is_missing,
        Comparison.IS_KNOWN: is_missing.op("Not"),
    }
    count = len(rules.feature)
    every = joined([tests[comparison] for comparison in Comparison])
    is_unmet = every.columns(rules.comparison * count + np.arange(count)).op("Not").to(np.int64)
    before = joined([design.for_each_row(0), is_unmet.op("CumSum", 1)])
    bounds = np.concatenate([[0], rules.ends, rules.ends[-1:]])
    n_unmet = before.columns(bounds[1:]) - before.columns(bounds[:-1])
    return n_unmet.best(is_least=True).look_up(rules.probabilities)
