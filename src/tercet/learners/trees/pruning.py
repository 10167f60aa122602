"""Cutting a grown tree back: by cost and complexity, or by its errors on other rows."""

import heapq
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.learners.trees.grower import Grown
from tercet.learners.trees.packing import ensemble_of, pack
from tercet.learners.trees.state import COSTS, LEAF, TIE
from tercet.learners.trees.training import Targets, Training
from tercet.representations.tree_nodes import Nodes

# Given each node's values, and the weight and the weighted targets of the held-out rows that reach
# it, return what those rows would cost if it were a leaf, up to a sum that no pruning changes.
Judge: TypeAlias = Callable[[Matrix, Vector, Matrix], Vector]


def squared_errors(values: Matrix, weights: Vector, sums: Matrix) -> Vector:
    """The squared error of numbers, or of probabilities (the Brier score)."""
    return np.asarray((values * (weights[:, None] * values - 2 * sums)).sum(axis=1))


def mistakes(costs: Matrix) -> Judge:
    return lambda values, _, sums: (sums * costs.T[(values @ costs).argmin(axis=1)]).sum(axis=1)


def prune(tree: Grown, leaf_price: float) -> float:
    """Keep the smallest subtree of least loss plus `leaf_price` for each leaf. Return that sum."""
    costs = tree.nodes["loss"] + leaf_price
    collapse(tree.nodes, costs)
    return float(costs[0])


@kernel
def collapse(nodes: Array, costs: Vector) -> None:
    """Make a leaf of each node that costs no more as one than its best subtree does."""
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        if node.left != LEAF:
            below = costs[node.left] + costs[node.right]
            if below < costs[index] - TIE * abs(costs[index]):
                costs[index] = below
            else:
                node.left = node.right = LEAF


def weakest_links(tree: Grown) -> tuple[Vector, Vector, Vector]:
    """Return the alpha at which each node stops being a split, and the path's alphas and losses.

    A split falls together with those below it that would outlast it, at their mean gain. So each
    subtree keeps a heap of such groups, and the whole path takes O(n log^2 n).
    """
    nodes = tree.nodes
    losses, splits = nodes["loss"] / nodes["weight"][0], np.flatnonzero(nodes["left"] != LEAF)
    lefts, rights = nodes["left"][splits], nodes["right"][splits]
    gains = np.maximum(losses[splits] - losses[lefts] - losses[rights], 0)
    steps = list(zip(splits.tolist(), lefts.tolist(), rights.tolist(), gains.tolist(), strict=True))
    alphas = [0.0] * len(nodes)
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    for index, left, right, gain in reversed(steps):
        lesser, heap = sorted((heaps.pop(left, []), heaps.pop(right, [])), key=len)
        for group in lesser:
            heapq.heappush(heap, group)
        count = 1
        while heap and -heap[0][0] >= gain / count:
            _, more_gain, more = heapq.heappop(heap)
            gain, count = gain + more_gain, count + more
        alphas[index], heaps[index] = gain / count, heap
        heapq.heappush(heap, (-alphas[index], gain, count))
    for index, left, right, _ in steps:
        for child in (left, right):
            alphas[child] = min(alphas[child], alphas[index])
    groups = np.array([(0, 0, 0), *sorted(heaps.get(0, []), reverse=True)], np.float64)
    path_losses = losses[nodes["left"] == LEAF].sum() + groups[:, 1].cumsum()
    return np.array(alphas), np.abs(groups[:, 0]), path_losses


def held_out_costs(
    training: Training, tree: Grown, design: Matrix, targets: Targets, counts_mistakes: bool = False
) -> Vector:
    """Return each node's cost as a leaf, on rows that it did not learn from."""
    judge: Judge = squared_errors
    if training.recipe.criterion == COSTS:
        judge = mistakes(training.table.costs)
    elif counts_mistakes and targets.n_classes:
        judge = mistakes(1 - np.eye(targets.n_classes))
    y, weights = targets.y / training.target_unit, targets.weights
    packed, order = pack(tree, training)
    trees, values = ensemble_of([packed], training), tree.values[order]
    leaves, sums = trees.leaves(design)[:, 0], np.zeros((len(packed.cover), values.shape[1] + 1))
    np.add.at(sums[:, 0], leaves, weights)
    if y.ndim == 1:
        np.add.at(sums, (leaves, y.astype(np.int64) + 1), weights)
    else:  # centred, so that a large mean does not drown the differences
        np.add.at(sums[:, 1:], leaves, weights[:, None] * (y - values[0]))
        values = values - values[0]
    sums, costs = Nodes.of(trees).sums(sums), np.zeros(len(tree.nodes))
    costs[order] = judge(values, sums[:, 0], sums[:, 1:])
    return costs


def best_alpha(path: Vector, trials: Iterable[tuple[Grown, Vector]]) -> float:
    """Return the largest alpha of least held-out cost, summed over trees and their nodes' costs.

    Each step of the path is tried at its geometric middle (Breiman and others, 1984).
    """
    path = np.unique(path)
    tried = np.append(np.sqrt(path[:-1]) * np.sqrt(path[1:]), np.inf)
    changes = np.zeros(len(tried) + 1)
    for tree, costs in trials:
        splits = np.flatnonzero(tree.nodes["left"] != LEAF)
        below = costs[tree.nodes["left"][splits]] + costs[tree.nodes["right"][splits]]
        first_without = np.searchsorted(tried, weakest_links(tree)[0][splits])
        np.add.at(changes, first_without, costs[splits] - below)
    totals = changes[:-1].cumsum()
    best = np.flatnonzero(totals <= totals.min() + TIE * np.abs(totals).max())[-1]
    return float(tried[best] if best < len(path) - 1 else path[-1])
