"""From grown trees to a `TreeEnsemble`, and the records of their nodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.pool import parallel_map
from tercet.learners.trees.grower import Grown
from tercet.learners.trees.state import LEAF, MEDIANS
from tercet.learners.trees.structure import NodeRecords
from tercet.learners.trees.training import Training
from tercet.representations.tree_kernels import CATEGORY_SET
from tercet.representations.trees import TreeEnsemble
from tercet.tables.tree_text import shortest_within

# A threshold may rise by this share of the gap between its neighbours, to print in fewer digits.
_SLACK = 2e-4
_CUT_OFF = 2**62


class Packed(NamedTuple):
    """One tree in the arrays of `TreeEnsemble`, and then in those of `NodeRecords`."""

    feature: Array
    rule: Array
    threshold: Vector
    categories: Array
    children: Array
    values: Matrix
    cover: Vector
    split_losses: Vector
    leaf_losses: Vector
    leaf_sizes: Array
    split_values: Matrix


_N_ENSEMBLE_ARRAYS = Packed._fields.index("split_losses")


def pack(tree: Grown, training: Training, share: float = 1.0) -> tuple[Packed, Indices]:
    """Return the tree with its leaves' values times `share`, and its splits' and leaves' nodes."""
    numbers, width = np.empty(len(tree.nodes), np.int64), tree.values.shape[1]
    n_splits = _number_nodes(tree.nodes, numbers)
    are_means = training.recipe.criterion != MEDIANS and not training.recipe.is_monotone
    packed = Packed(
        np.empty(n_splits, np.int32),
        np.empty(n_splits, np.uint8),
        np.empty(n_splits),
        np.empty(n_splits, np.uint64),
        np.empty((n_splits, 2), np.int32),
        np.empty((n_splits + 1, width)),
        np.empty(n_splits + 1),
        np.empty(n_splits),
        np.empty(n_splits + 1),
        np.empty(n_splits + 1, np.int32),
        np.empty((0 if are_means else n_splits, width)),
    )
    order = np.empty(2 * n_splits + 1, np.int64)
    _pack(tree.nodes, tree.values, numbers, share * training.target_unit, packed, order)
    if not are_means:
        packed.split_values[:] = tree.values[order[:n_splits]] * training.target_unit
    return packed, order


def ensemble_of(trees: Sequence[Packed], training: Training) -> TreeEnsemble:
    n_splits = np.array([len(tree.feature) for tree in trees], np.int64)
    arrays = map(_joined, list(zip(*trees, strict=True))[:_N_ENSEMBLE_ARRAYS])
    base = np.zeros(trees[0].values.shape[1])
    return TreeEnsemble(training.design.shape[1], base, n_splits, np.zeros_like(n_splits), *arrays)


def records_of(trees: Sequence[Packed], training: Training) -> NodeRecords:
    arrays = map(_joined, list(zip(*trees, strict=True))[_N_ENSEMBLE_ARRAYS:])
    return NodeRecords(training.loss_unit, *arrays)


def shorten_thresholds(nodes: Array) -> None:
    splits = np.flatnonzero((nodes["left"] != LEAF) & (nodes["rule"] != CATEGORY_SET))
    low, thresholds, high = (nodes[name][splits] for name in ("below", "threshold", "above"))
    with np.errstate(all="ignore"):
        middle = np.nextafter(low / 2 + high / 2, -np.inf)
        shorter = shortest_within(middle, middle + (high * _SLACK - low * _SLACK))
    nodes["threshold"][splits] = np.where((low <= shorter) & (shorter < high), shorter, thresholds)


def _joined(parts: Sequence[Array]) -> Array:
    """Concatenate on several threads, since first touching the new memory is slow."""
    if len(parts) == 1:
        return parts[0]
    ends = np.cumsum([0, *map(len, parts)]).tolist()
    joined = np.empty((ends[-1], *parts[0].shape[1:]), parts[0].dtype)

    def copy(first: int) -> None:
        stop = min(first + 16, len(parts))
        np.concatenate(parts[first:stop], out=joined[ends[first] : ends[stop]])

    parallel_map(copy, range(0, len(parts), 16), joined.nbytes / 4)
    return joined


@kernel
def _number_nodes(nodes: Array, numbers: Indices) -> int:
    """Number the splits from 0 and the leaves from ~0, and return the count of splits."""
    for index in range(1, len(nodes)):
        numbers[index] = _CUT_OFF
    numbers[0] = n_splits = n_leaves = 0
    for index in range(len(nodes)):
        node = nodes[index]
        if numbers[index] == _CUT_OFF:
            continue
        if node.left == LEAF:
            numbers[index], n_leaves = ~n_leaves, n_leaves + 1
        else:
            numbers[index], n_splits = n_splits, n_splits + 1
            numbers[node.left] = numbers[node.right] = 0
    return n_splits


@kernel
def _pack(
    nodes: Array, values: Matrix, numbers: Indices, scale: float, packed: Packed, order: Indices
) -> None:
    for index in range(len(nodes)):
        node, at = nodes[index], numbers[index]
        if at < 0:
            packed.cover[~at], order[len(packed.feature) + ~at] = node.weight, index
            packed.leaf_losses[~at], packed.leaf_sizes[~at] = node.loss, node.stop - node.start
            for output in range(values.shape[1]):
                packed.values[np.uint64(~at), output] = values[index, output] * scale
        elif at != _CUT_OFF:
            packed.feature[at], packed.rule[at], order[at] = node.feature, node.rule, index
            packed.threshold[at], packed.categories[at] = node.threshold, node.categories
            packed.children[at, 0], packed.children[at, 1] = numbers[node.left], numbers[node.right]
            packed.split_losses[at] = node.loss
