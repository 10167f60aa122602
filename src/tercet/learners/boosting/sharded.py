"""The booster whose rows are on workers. It asks for a batch of leaves' histograms in each round.

A tree grows best leaf first, so one split is certain at a time. But a node's best split does not
depend on when it is found. Each round therefore splits every node that the tree would take if the
nodes not yet searched gained nothing. When no such node is left, the tree is exactly the best-first
one, and the splits that it did not take are dropped.
"""

import heapq
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.kernel import kernel
from tercet.core.sharded import Held, Sharded, added
from tercet.learners.boosting import state
from tercet.learners.boosting.booster import Booster
from tercet.learners.boosting.follower import Answer, Follower, Order
from tercet.learners.boosting.histograms import span
from tercet.learners.boosting.leaves import (
    choose_columns,
    choose_scales,
    divide_leaf,
    may_split,
    plant_root,
    record_split,
)
from tercet.learners.boosting.plan import Plan
from tercet.learners.boosting.portion import BinnedBlock, workspace
from tercet.learners.boosting.split_search import search_block
from tercet.learners.boosting.state import Settings, Workspace
from tercet.learners.boosting.steps import SPLIT

_LABELS_PER_LEAF = 4
# A split that gains less than this share of the last tree's least gain waits for the others.
_LIKELY_SHARE = 0.8


@dataclass(slots=True)
class _Node:
    """`index` is its place in the workspace, and `label` what its rows carry on the workers."""

    index: int
    label: int
    depth: int
    gain: float = 0.0
    histogram: Array | None = None
    children: "list[_Node]" = field(default_factory=list)


# A split's node, the leaf that it was in the tree, and 2 * split + side of its parent.
_Taken = tuple[_Node, int, int]


class ShardedBooster(Booster):
    """Use it in a `with` block, at the end of which the workers drop their state."""

    def __init__(self, shards: Sharded[BinnedBlock], plan: Plan) -> None:
        super().__init__(plan)
        self._n_labels = min(_LABELS_PER_LEAF * plan.n_leaves, state.MOST_LEAVES)
        self._batch = max(1, min(plan.n_leaves, plan.most_histograms // 8))
        self._held: Held = shards.hold(Follower, plan, self._n_labels, self._batch)
        self._work = workspace(plan, 0, 1, 2 * self._n_labels, 0)
        self._last_values: Vector | None = None
        self._last_scales = [(1.0, 1.0)] * len(plan.base)
        self._least_gains = [0.0] * len(plan.base)

    def __enter__(self) -> "ShardedBooster":
        return self

    def __exit__(self, *error: object) -> None:
        self._held.__exit__(*error)

    def _fill(self, grown: state.Grown, first_tree: int) -> bool:
        for at in range(len(grown.n_splits)):
            if (root := self._root(first_tree + at)) is None:
                return False
            taken = self._branch_out(root, at % len(self.plan.base))
            self._finish(root, taken, grown, at)
        return True

    def _root(self, tree: int) -> _Node | None:
        """Begin a tree with the last one's scales, which are powers of two and seldom change."""
        work, settings, output = self._work, self.plan.settings, tree % len(self.plan.base)
        guess = self._last_scales[output]
        found = self._held.map(Follower.begin, tree, self._last_values, guess)
        magnitudes = np.concatenate([each for each, _ in found]).view(state.MAGNITUDE)
        if not _choose_scales(work, settings, magnitudes):
            return None
        scales = self._last_scales[output] = work.scales[0].item()[:2]
        if scales != guess:
            found = self._held.map(Follower.begin, tree, None, scales)
        answer: Answer = added(*(each for _, each in found))
        _plant(work, settings, tree, answer.tallies[0])
        return self._searched(_Node(0, 0, 0), answer.histograms[0])

    def _branch_out(self, root: _Node, output: int) -> list[_Taken]:
        """Split nodes in batches until the best-first tree is known, and return its splits."""
        n_labels, most_splits = 1, self.plan.n_leaves - 1
        in_units = self._work.scales[0]["gradient"] ** 2 / self._work.scales[0]["hessian"]
        likely = _LIKELY_SHARE * self._least_gains[output] * in_units
        while True:
            taken = _best_first(root, most_splits)
            waiting = [(at, node) for at, (node, _, _) in enumerate(taken) if not node.children]
            if not waiting:
                break
            # The first is certain, and labels are kept back for all the splits from there on.
            n_spare = self._n_labels - n_labels - (most_splits - waiting[0][0])
            least = likely if any(node.gain >= likely for _, node in waiting) else 0.0
            batch = [waiting[0], *((at, node) for at, node in waiting[1:] if node.gain >= least)]
            batch = batch[: min(self._batch, 1 + n_spare)]
            self._split([(node, at < most_splits - 1) for at, node in batch], n_labels)
            n_labels += len(batch)
        is_full = len(taken) == most_splits > 0
        self._least_gains[output] = min(each[0].gain for each in taken) / in_units if is_full else 0
        return taken

    def _split(self, batch: list[tuple[_Node, bool]], first_label: int) -> None:
        """Have the nodes split in one round, and search the children of those that may go on."""
        work, settings = self._work, self.plan.settings
        orders: list[Order] = []
        for label, (node, goes_on) in enumerate(batch, first_label):
            is_searched = goes_on and node.depth + 1 < settings.max_depth
            n_built = is_searched * (1 if node.label < self.plan.most_histograms else 2)
            split = work.best[node.index].item()[1:5]
            orders.append((SPLIT, 0, node.label, label, n_built, *split))
        answer = self._held.sum(Follower.split, orders)
        built = iter(answer.histograms)
        for (node, _), order, tally in zip(batch, orders, answer.tallies, strict=True):
            label, n_built = order[3:5]
            left = _Node(2 * label - 1, node.label, node.depth + 1)
            node.children = [left, _Node(2 * label, label, node.depth + 1)]
            _divide(work, settings, node.index, left.index, tally)
            if n_built:
                histogram = next(built)
                parent = node.histogram
                other = (
                    next(built) if parent is None else np.subtract(parent, histogram, out=parent)
                )
                self._searched(left, histogram)
                self._searched(node.children[1], other)
            node.histogram = None

    def _searched(self, node: _Node, histogram: Array) -> _Node:
        blocks, settings = self.plan.bins.blocks, self.plan.settings
        node.gain = _search(self._work, settings, blocks, node.index, histogram)
        if node.gain > 0 and node.label < self.plan.most_histograms:
            node.histogram = histogram
        return node

    def _finish(self, root: _Node, taken: list[_Taken], grown: state.Grown, at: int) -> None:
        """Write the tree down, and keep the value of each label for the next message."""
        work, settings, leaves = self._work, self.plan.settings, [root]
        for node, leaf, _ in taken:
            leaves[leaf] = node.children[0]
            leaves.append(node.children[1])
        splits = np.array([(node.index, leaf, parent) for node, leaf, parent in taken], np.int64)
        _record(work, splits.reshape(-1, 3), grown.splits[at])
        records = work.leaves[[leaf.index for leaf in leaves]]
        values = grown.values[at, : len(leaves)]
        values[:] = settings.learning_rate * records["value"]
        grown.n_splits[at], grown.cover[at, : len(leaves)] = len(taken), records["n_rows"]
        leaf_by_label = _leaf_by_label(leaves)
        if not settings.adds_scores:
            self._held.map(Follower.aim_lines, leaf_by_label, values)
            self._search_leaf_values(values, self._on_lines)
        self._last_values = values[leaf_by_label]

    def _on_lines(self, *call: Any) -> Any:
        return self._held.sum(Follower.on_lines, *call)


def _best_first(root: _Node, most_splits: int) -> list[_Taken]:
    """Take the known splits in the order of `grow_rounds`: most gain first, then lowest leaf."""
    taken: list[_Taken] = []
    heap = [(-root.gain, 0, -1, root)]
    for split in range(most_splits):
        if not heap or heap[0][0] >= 0:
            break
        _, leaf, parent, node = heapq.heappop(heap)
        if node.children:
            left, right = node.children
            heapq.heappush(heap, (-left.gain, leaf, 2 * split, left))
            heapq.heappush(heap, (-right.gain, split + 1, 2 * split + 1, right))
        taken.append((node, leaf, parent))
    return taken


def _leaf_by_label(leaves: list[_Node]) -> Indices:
    """Find the tree's leaf for each label, also for those below a split that it did not take."""
    found, below = {}, list(enumerate(leaves))
    while below:
        leaf, node = below.pop()
        found[node.label] = leaf
        below += [(leaf, child) for child in node.children]
    return np.array([found[label] for label in range(len(found))])


@kernel
def _choose_scales(work: Workspace, settings: Settings, magnitudes: Array) -> bool:
    return choose_scales(work.scales[0], magnitudes, settings)


@kernel
def _plant(work: Workspace, settings: Settings, tree: int, tally: Array) -> None:
    work.tallies[0].n_left, work.tallies[0].sums = tally[0], tally[2]
    plant_root(work.leaves[0], work.tallies, tree, work.scales[0], settings)


@kernel
def _divide(work: Workspace, settings: Settings, node: int, child: int, tally: Array) -> None:
    work.tallies[0].n_left, work.tallies[0].n_right = tally[0], tally[1]
    work.leaves[child] = work.leaves[node]
    work.leaves[child + 1] = work.leaves[node]
    left, right, best = work.leaves[child], work.leaves[child + 1], work.best[node]
    sign = work.rules[0, best.column]
    divide_leaf(left, right, best, sign, work.tallies, work.scales[0], settings)


@kernel
def _search(work: Workspace, settings: Settings, blocks: Array, node: int, histogram: Array) -> Any:
    """Find a node's best split, and return its gain."""
    leaf, best, scales = work.leaves[node], work.best[node], work.scales[0]
    wanted, scratch = (
        settings.columns_per_split * may_split(leaf, scales, settings),
        work.scratch[0],
    )
    choose_columns(leaf, wanted, blocks, work.searched[0])
    best.gain = 0.0
    for index, block in enumerate(blocks):
        part, searched = histogram[span(block)], work.searched[0, index]
        if searched:
            search_block(part, block, searched, leaf, work.rules, scales, settings, scratch, best)
    return best.gain


@kernel
def _record(work: Workspace, taken: Indices, splits: Array) -> None:
    for index in range(len(taken)):
        node, leaf, parent = taken[index, 0], taken[index, 1], taken[index, 2]
        record_split(splits, index, work.best[node], leaf, parent, work.scales[0])
