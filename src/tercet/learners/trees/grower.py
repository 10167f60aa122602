"""Training rows made ready for trees, and the workspace that grows trees from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError
from tercet.core.kernel import kernel
from tercet.core.pool import parallel_map
from tercet.learners.trees.growth import grow
from tercet.learners.trees.ranks import Ranks, ranked, unranked
from tercet.learners.trees.state import (
    CANDIDATE,
    COSTS,
    GAIN_RATIO,
    LANES,
    LEAF,
    LOGS,
    MOST_DIGIT_BITS,
    MOST_PACKED_RANKS,
    MOST_ROWS,
    NODE,
    PROGRESS,
    SQUARES,
    Growth,
    Recipe,
    Scratch,
    Table,
)
from tercet.objectives.criteria import ErrorRate, GainRatio, Gini, InformationGain
from tercet.objectives.regression import Poisson, SquaredError
from tercet.representations.trees import TreeEnsemble

KERNEL_CRITERIA = {
    Gini: SQUARES,
    InformationGain: LOGS,
    GainRatio: GAIN_RATIO,
    ErrorRate: COSTS,
    SquaredError: SQUARES,
    Poisson: LOGS,
}
_WORK_BETWEEN_CHECKS = 20_000_000
_MOST_CELLS = 2**17


@dataclass(frozen=True)
class Limits:
    """What a tree may do, in the units of scikit-learn's parameters."""

    max_features: int
    max_depth: int | None = None
    max_leaves: int | None = None
    least_rows_to_split: int = 2
    least_rows: int = 1
    least_weight_share: float = 0.0
    least_decrease: float = 0.0
    is_random: bool = False


@dataclass(frozen=True, eq=False)
class Training:
    """Ranked rows and a recipe. Any number of trees, on any threads, may grow from one of these.

    A node's loss times `loss_unit` is its impurity times its weight.
    """

    table: Table
    recipe: Recipe
    criterion: Any
    loss_unit: float
    gain_unit: float
    target_unit: float

    @classmethod
    def of(
        cls,
        design: Matrix,
        is_categorical: Mask,
        signs: Vector,
        y: Array,
        n_classes: int,
        n_outputs: int,
        criterion: Any,
        limits: Limits,
        ranks: Ranks | None = None,
    ) -> Self:
        """`y` is each row's class, or if `n_classes` is 0 a matrix of its targets."""
        if len(design) >= MOST_ROWS:
            raise DataError(f"A tree takes fewer than {MOST_ROWS:,} rows, got {len(design):,}.")
        design, code = kernel_array(design), KERNEL_CRITERIA.get(type(criterion), SQUARES)
        ranks = (
            unranked(design.shape[1])
            if limits.is_random
            else ranks or ranked(design, is_categorical)
        )
        unit = 1.0 if n_classes else safe_unit(y)
        labels = kernel_array(y if n_classes else [], np.uint32)
        targets = np.empty((0, 0)) if n_classes else kernel_array(y.T / unit)
        costs = criterion.cost_matrix(n_classes) if code == COSTS else np.empty((0, 0))
        table = Table(design, *ranks, is_categorical, signs, labels, targets, kernel_array(costs))
        is_poisson, is_monotone = isinstance(criterion, Poisson), bool(signs.any())
        loss_unit = (unit * unit if code == SQUARES else unit) / n_outputs
        if code in (LOGS, GAIN_RATIO) and not is_poisson:
            loss_unit /= math.log(2)
        is_plain = code == SQUARES and len(targets) <= 1 and not is_monotone
        gain_unit = 1.0 if code == GAIN_RATIO else loss_unit
        recipe = Recipe(
            code,
            n_classes,
            limits.is_random,
            is_monotone,
            is_plain,
            is_plain and int(table.n_ranks.max()) <= MOST_PACKED_RANKS,
            is_poisson,
            limits.max_features,
            MOST_ROWS if limits.max_depth is None else limits.max_depth,
            limits.max_leaves or 0,
            max(limits.least_rows_to_split, 2 * limits.least_rows),
            limits.least_rows,
            limits.least_weight_share,
            limits.least_decrease and limits.least_decrease / gain_unit,
        )
        return cls(table, recipe, criterion, loss_unit, gain_unit, unit)


def safe_unit(numbers: Array) -> float:
    """Return 1, or a power of two to divide by if the numbers' squares might leave float64."""
    exponent = math.frexp(max(numbers.max(), -numbers.min()))[1]
    return 1.0 if abs(exponent) < 100 else math.ldexp(1, exponent - 1)


class Grown(NamedTuple):
    """A tree as NODE records. Nodes below a LEAF have been pruned away."""

    nodes: Array
    values: Matrix


class Packed(NamedTuple):
    """One tree in the arrays of `TreeEnsemble`, and the loss that each feature removed."""

    feature: Array
    rule: Array
    threshold: Vector
    categories: Array
    children: Array
    values: Matrix
    cover: Vector
    gains: Vector


class Grower:
    """One thread's workspace. A tree that it returns is overwritten by the next."""

    def __init__(self, training: Training) -> None:
        self.training, self.is_whole = training, False
        table, recipe = training.table, training.recipe
        n_rows, n_features = table.design.shape
        width = recipe.n_classes or len(table.targets)
        n_channels = recipe.n_classes or width + 1
        n_leaves = min(n_rows, recipe.max_leaves or n_rows, 2 ** min(recipe.max_depth, 30))
        self.growth = Growth(
            np.zeros(1, PROGRESS),
            np.empty(2 * n_leaves, NODE),
            np.empty((2 * n_leaves, width)),
            np.empty(n_leaves + 1, np.int64),
            np.empty(n_rows),
            *np.empty((3, n_rows + 1), np.uint32),
        )
        by_rank = min(int(table.n_ranks.max()) * n_channels * LANES, _MOST_CELLS)
        n_cells = max(by_rank, 64 * n_channels * LANES, 2**14)
        n_candidates = 2 * n_features + n_channels * int(table.is_categorical.sum())
        self._scratch = Scratch(
            channels=np.zeros(n_rows, np.uint32),
            amounts=np.empty((1 if recipe.n_classes else n_channels, n_rows)),
            payloads=np.empty(n_rows, np.uint64),
            totals=np.zeros(n_channels),
            channel_of_class=np.zeros(n_channels, np.uint32),
            features=np.arange(n_features),
            swaps=np.zeros(n_features, np.int64),
            candidates=np.zeros((2, n_candidates), CANDIDATE),
            columns=np.zeros(LANES, np.uint64),
            masks=np.zeros(LANES, np.uint32),
            lane_numbers=np.arange(LANES, dtype=np.uint32),
            picked=aligned_zeros(n_rows * LANES, np.uint32),
            words=np.empty((LANES + 1) * (n_rows + 8), np.uint64),
            tallies=np.zeros(max(n_channels, 2**MOST_DIGIT_BITS), np.int64),
            keys=aligned_zeros((n_rows + 2 * LANES) * LANES, np.float64),
            cells=aligned_zeros(n_cells, np.float64),
            counts=aligned_zeros(n_cells // 2, np.int32),
            allowed=np.zeros(n_cells // (2 * LANES), np.uint8),
            left=aligned_zeros(n_channels * LANES, np.float64),
            best=aligned_zeros(2 * LANES, np.float64),
            lane_signs=np.zeros(LANES),
            thresholds=np.zeros(LANES),
            levels=np.zeros((LANES, 64), np.uint8),
            level_sums=np.zeros((64, n_channels + 2)),
        )

    def grow(self, weights: Vector, seed: int, recipe: Recipe | None = None) -> Grown:
        """Grow a tree greedily on the rows of weight above 0, until it is whole or time is up."""
        self.growth.weights[:] = weights
        self.growth.progress.fill(0)
        while True:
            self.is_whole = self._run(recipe, seed, _WORK_BETWEEN_CHECKS)
            if self.is_whole or time_is_up():
                return self.tree()

    def split(self, index: int, **fields: Any) -> tuple[int, int]:
        """Split a leaf of the last tree as told, and return its children."""
        node = self.growth.nodes[index]
        for name, value in fields.items():
            node[name] = value
        self.growth.waiting[0], self.growth.progress["n_waiting"] = index, 1
        self._run(self.training.recipe._replace(max_depth=0), 0, _WORK_BETWEEN_CHECKS)
        return node["left"], node["right"]

    def tree(self) -> Grown:
        count = self.growth.progress[0]["n_nodes"]
        return Grown(self.growth.nodes[:count], self.growth.values[:count])

    def _run(self, recipe: Recipe | None, seed: int, work: int) -> bool:
        parts = recipe or self.training.recipe, self.training.table, self.growth, self._scratch
        return grow(*parts, np.uint64(seed), work)


def pack(tree: Grown, n_features: int, scale: float = 1.0) -> tuple[Packed, Indices]:
    """Return the tree with its values times `scale`, and the nodes of its splits and leaves."""
    numbers = np.empty(len(tree.nodes), np.int64)
    n_splits = _number_nodes(tree.nodes, numbers)
    packed = Packed(
        np.empty(n_splits, np.int32),
        np.empty(n_splits, np.uint8),
        np.empty(n_splits),
        np.empty(n_splits, np.uint64),
        np.empty((n_splits, 2), np.int32),
        np.empty((n_splits + 1, tree.values.shape[1])),
        np.empty(n_splits + 1),
        np.zeros(n_features),
    )
    order = np.empty(2 * n_splits + 1, np.int64)
    _pack(tree.nodes, tree.values, numbers, scale, packed, order)
    return packed, order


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


def ensemble_of(trees: Sequence[Packed]) -> TreeEnsemble:
    n_splits = np.array([len(tree.feature) for tree in trees], np.int64)
    arrays = [_joined(parts) for parts in list(zip(*trees, strict=True))[:-1]]
    base = np.zeros(trees[0].values.shape[1])
    return TreeEnsemble(len(trees[0].gains), base, n_splits, np.zeros_like(n_splits), *arrays)


_CUT_OFF = 2**62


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
            for output in range(values.shape[1]):
                packed.values[np.uint64(~at), output] = values[index, output] * scale
        elif at != _CUT_OFF:
            packed.feature[at], packed.rule[at], order[at] = node.feature, node.rule, index
            packed.threshold[at], packed.categories[at] = node.threshold, node.categories
            packed.children[at, 0], packed.children[at, 1] = numbers[node.left], numbers[node.right]
            gain = node.loss - nodes[node.left].loss - nodes[node.right].loss
            packed.gains[node.feature] += max(gain, 0.0)
