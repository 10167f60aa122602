"""A Hoeffding tree while it learns: arrays with room to grow."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Mask,
    Matrix,
    Vector,
    aligned_zeros,
    expect_array,
    kernel_array,
)
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError
from tercet.learners.online.tree_splits import (
    DEPTH,
    HIGHEST,
    LOWEST,
    Branches,
    GrowthRules,
    split_work_for,
)
from tercet.learners.online.tree_steps import ROWS_AHEAD, learn_rows
from tercet.representations.bayes_tree import (
    LANES,
    ORIGIN,
    SLOTS,
    BayesTree,
    LeafStatistics,
    work_for,
)
from tercet.representations.trees import TreeEnsemble
from tercet.tables.limits import memory

FIRST_LEADS = {"majority": -math.inf, "naive_bayes": math.inf, "adaptive": 0.0}
_CELLS_PER_CALL = 2**24
_SPLIT_TYPES = {
    "feature": np.int32,
    "rule": np.uint8,
    "threshold": np.float64,
    "categories": np.uint64,
    "children": np.int32,
}
_BY_LEAF = ("priors", "seen", "moments", "levels", "leads")


@dataclass(frozen=True)
class TreeSettings:
    """As `HoeffdingTreeClassifier` describes them."""

    is_gini: bool = False
    grace_period: float = 200
    delta: float = 1e-7
    tau: float = 0.05
    leaf_prediction: str = "adaptive"
    max_depth: int | None = None
    max_size: float = 100.0

    def __post_init__(self) -> None:
        if not (self.delta > 0 and self.max_size >= 0 and self.leaf_prediction in FIRST_LEADS):
            raise ValueError("These are not a tree's settings.")


@dataclass(eq=False)
class GrowingTree:
    """Each array but `n_splits` has a row for each leaf that there is room for."""

    settings: TreeSettings
    leaves: LeafStatistics
    splits: dict[str, Array]
    marks: Matrix
    ranges: Array
    n_splits: Indices = field(default_factory=lambda: np.zeros(1, np.int64))

    def __post_init__(self) -> None:
        room, n_classes, _, width = self.leaves.moments.shape
        for name, dtype in _SPLIT_TYPES.items():
            expect_array(name, self.splits[name], dtype, room, *[2] * (name == "children"))
        expect_array("marks", self.marks, np.float64, room, 2)
        expect_array("ranges", self.ranges, np.float64, room, n_classes, 2, width)
        expect_array("n_splits", self.n_splits, np.int64, 1)
        if not 0 < self.n_leaves <= room:
            raise ValueError("The tree has more leaves than room.")
        if self.n_leaves > 1:
            self._tree()  # which checks the features and the children
        self._forget_forms()

    @classmethod
    def new(cls, settings: TreeSettings, is_coded: Mask, n_classes: int) -> Self:
        numeric, coded = np.flatnonzero(~is_coded), np.flatnonzero(is_coded)
        width, slots = -(-len(numeric) // LANES) * LANES, SLOTS * len(coded)
        if 8 * n_classes * (5 * width + slots) > memory() / 8:
            raise DataError("There is not enough memory for so many columns and classes.")
        overall = aligned_zeros((5, width), np.float64)
        overall[ORIGIN] = np.nan
        leaves = LeafStatistics(
            numeric,
            coded,
            np.zeros((1, n_classes)),
            np.zeros((1, n_classes)),
            np.zeros((1, n_classes, 3, width)),
            np.zeros((1, slots, n_classes)),
            np.full(1, FIRST_LEADS[settings.leaf_prediction]),
            overall,
            np.zeros(slots + 1),
        )
        splits = {
            name: np.zeros((1, 2) if name == "children" else 1, dtype)
            for name, dtype in _SPLIT_TYPES.items()
        }
        return cls(settings, leaves, splits, np.zeros((1, 2)), _empty_ranges(1, n_classes, width))

    @property
    def n_leaves(self) -> int:
        return int(self.n_splits[0]) + 1

    @property
    def depth(self) -> int:
        return int(self.marks[: self.n_leaves, DEPTH].max())

    def learn(self, rows: Matrix, y: Vector, weights: Vector, may_stop: bool = False) -> Matrix:
        """Return each row's probabilities from the rows before it, and learn from all of them."""
        n_classes, start = self.leaves.priors.shape[1], 0
        if rows.shape[1] != self.leaves.n_features or y.max(initial=0) >= n_classes:
            raise DataError("The rows or the classes do not fit the tree.")
        chances = np.empty((len(rows), n_classes))
        size = max(1, _CELLS_PER_CALL // (n_classes * (rows.shape[1] + LANES)))
        self._representation: TreeEnsemble | BayesTree | None = None
        while start < len(rows) and not (may_stop and start and time_is_up()):
            if self.n_leaves == len(self.marks) < self._most_leaves():
                self._make_room(min(max(64, 2 * self.n_leaves), self._most_leaves()))
            model, work = self._kernel_form or self._make_kernel_form()
            span = start, min(len(rows), start + size)
            start = learn_rows(*model, rows, y, weights, *span, *work, chances)  # type: ignore[call-arg]
        return chances

    def settle_for(self, settings: TreeSettings) -> None:
        """Learn by other settings from here on."""
        if settings != self.settings:
            if settings.leaf_prediction != self.settings.leaf_prediction:
                leads = np.full_like(self.leaves.leads, FIRST_LEADS[settings.leaf_prediction])
                self.leaves = replace(self.leaves, leads=leads)
            self.settings = settings
            self._forget_forms()

    def add_class(self) -> None:
        leaves, (room, _, _, width) = self.leaves, self.ranges.shape

        def wider(array: Array, axis: int) -> Array:
            return np.insert(array, array.shape[axis], 0.0, axis).copy()

        self.leaves = replace(
            leaves,
            priors=wider(leaves.priors, 1),
            seen=wider(leaves.seen, 1),
            moments=wider(leaves.moments, 1),
            levels=wider(leaves.levels, 2),
        )
        self.ranges = np.concatenate([self.ranges, _empty_ranges(room, 1, width)], axis=1)
        self._forget_forms()

    def representation(self) -> TreeEnsemble | BayesTree:
        """Return a copy of the tree as it is now. Its scores are probabilities."""
        if self._representation is None:
            self._representation = tree = self._tree()
            if self.settings.leaf_prediction != "majority":
                by_leaf = {name: getattr(self.leaves, name)[: self.n_leaves] for name in _BY_LEAF}
                parts = {name: part.copy() for name, part in (vars(self.leaves) | by_leaf).items()}
                self._representation = BayesTree(tree, LeafStatistics(**parts))
        return self._representation

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_representation": None, "_kernel_form": None}

    def _tree(self) -> TreeEnsemble:
        priors = self.leaves.priors[: self.n_leaves]
        cover, n_classes = priors.sum(axis=1), priors.shape[1]
        shares = np.full_like(priors, 1 / n_classes)
        np.divide(priors, cover[:, None], out=shares, where=cover[:, None] > 0)
        splits = {name: self.splits[name][: self.n_leaves - 1].copy() for name in _SPLIT_TYPES}
        return TreeEnsemble(
            self.leaves.n_features,
            np.zeros(n_classes),
            self.n_splits.copy(),
            np.zeros(1, np.int64),
            **splits,
            values=shares,
            cover=cover,
        )

    def _forget_forms(self) -> None:
        self._representation = None
        self._kernel_form: tuple[Any, ...] | None = None

    def _most_leaves(self) -> int:
        parts = [getattr(self.leaves, name) for name in _BY_LEAF]
        leaf_bytes = sum(p.nbytes for p in (*parts, *self.splits.values(), self.marks, self.ranges))
        most = self.settings.max_size * 2**20 * len(self.marks) / leaf_bytes
        return int(min(max(most, 1), 2**30))

    def _make_kernel_form(self) -> tuple[Any, ...]:
        # The kernel writes in place, so the arrays that it gets must be the ones that are kept.
        leaves, settings = self.leaves.arrays(), self.settings
        self.leaves = LeafStatistics(*leaves[:-1])
        self.splits = {name: kernel_array(self.splits[name], t) for name, t in _SPLIT_TYPES.items()}
        self.marks, self.ranges = kernel_array(self.marks), kernel_array(self.ranges)
        self.n_splits = kernel_array(self.n_splits, np.int64)
        rules = GrowthRules(
            bool(settings.is_gini),
            float(settings.grace_period),
            -math.log(settings.delta),
            float(settings.tau),
            2**30 if settings.max_depth is None else int(min(settings.max_depth, 2**30)),
            self._most_leaves(),
            FIRST_LEADS[settings.leaf_prediction],
        )
        branches = Branches(*self.splits.values(), self.marks, self.ranges, self.n_splits)  # type: ignore[call-arg]
        split_work, ahead = (
            split_work_for(leaves.priors.shape[1]),
            np.empty((3, ROWS_AHEAD), np.int64),
        )
        self._kernel_form = (rules, branches, leaves), (work_for(leaves), split_work, ahead)
        return self._kernel_form

    def _make_room(self, room: int) -> None:
        def longer(array: Array) -> Array:
            grown = aligned_zeros((room, *array.shape[1:]), array.dtype)
            grown[: len(array)] = array
            return grown

        self.leaves = replace(self.leaves, **{n: longer(getattr(self.leaves, n)) for n in _BY_LEAF})
        self.splits = {name: longer(part) for name, part in self.splits.items()}
        self.marks, self.ranges = longer(self.marks), longer(self.ranges)
        self._forget_forms()


def _empty_ranges(room: int, n_classes: int, width: int) -> Array:
    ranges = np.empty((room, n_classes, 2, width))
    ranges[:, :, LOWEST], ranges[:, :, HIGHEST] = np.inf, -np.inf
    return ranges
