"""A tree with a naive Bayes model in each leaf."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Matrix,
    Vector,
    aligned_zeros,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.kernel import inlined, int64, kernel
from tercet.core.lane_math import minimum, total
from tercet.core.pool import map_shards
from tercet.core.simd import Lanes, absolute, gather, lane, load, select, splat, store
from tercet.representations.tree_kernels import MOST_CATEGORIES, category_bit
from tercet.representations.trees import TreeEnsemble

LANES = 8
SLOTS = MOST_CATEGORIES + 1  # for each column of codes, as in a split's set of categories
WEIGHT, MEAN, SQUARES, VARIANCE, ORIGIN = range(5)
# A class's variance and levels in a leaf are drawn toward the whole stream's, as if by these rows.
_VARIANCE_ROWS, _LEVEL_ROWS = 0.1, 1.0


class LeafArrays(NamedTuple):
    numeric: Indices
    coded: Indices
    priors: Matrix
    seen: Matrix
    moments: Array
    levels: Array
    leads: Vector
    overall: Matrix
    overall_levels: Vector
    places: Indices  # `numeric`, padded with repeats. The padding has no origin, and so no value.


@dataclass(frozen=True, eq=False)
class LeafStatistics:
    """What each leaf knows of each class. Numbers count from their column's first value."""

    numeric: Indices  # the features that are numbers
    coded: Indices  # and those that are codes
    priors: Matrix  # (leaves, classes) the weight seen, and that inherited from the parent
    seen: Matrix  # (leaves, classes)
    moments: Array  # (leaves, classes, WEIGHT to SQUARES, numbers padded to whole LANES)
    levels: Array  # (leaves, SLOTS for each code, classes)
    leads: Vector  # (leaves,) naive Bayes answers unless this is negative, and else the priors
    overall: Matrix  # (WEIGHT to ORIGIN, padded numbers) of the whole stream
    overall_levels: Vector  # the weight in each slot, and last that of the whole stream

    def __post_init__(self) -> None:
        expect_array("numeric", self.numeric, np.int64, None)
        expect_array("coded", self.coded, np.int64, None)
        expect_within("features", np.append(self.numeric, self.coded), 0, self.n_features)
        expect_array("priors", self.priors, np.float64, None, None)
        (leaves, classes), slots = self.priors.shape, SLOTS * len(self.coded)
        width = -(-len(self.numeric) // LANES) * LANES
        expect_array("seen", self.seen, np.float64, leaves, classes)
        expect_array("moments", self.moments, np.float64, leaves, classes, 3, width)
        expect_array("levels", self.levels, np.float64, leaves, slots, classes)
        expect_array("leads", self.leads, np.float64, leaves)
        expect_array("overall", self.overall, np.float64, 5, width)
        expect_array("overall_levels", self.overall_levels, np.float64, slots + 1)

    @property
    def n_features(self) -> int:
        return len(self.numeric) + len(self.coded)

    def arrays(self) -> LeafArrays:
        parts = (getattr(self, field.name) for field in fields(self))
        places = np.resize(self.numeric, self.overall.shape[1])
        return LeafArrays(*(kernel_array(part, part.dtype) for part in (*parts, places)))


@dataclass(frozen=True, eq=False)
class BayesTree:
    """Scores a row by each class's probability in its leaf, where numbers are Gaussian."""

    tree: TreeEnsemble
    leaves: LeafStatistics

    def __post_init__(self) -> None:
        if not (
            isinstance(self.tree, TreeEnsemble)
            and isinstance(self.leaves, LeafStatistics)
            and (self.tree.n_trees, self.tree.n_features) == (1, self.leaves.n_features)
            and self.tree.values.shape == self.leaves.priors.shape
        ):
            raise ValueError("The leaves do not fit the tree.")

    @property
    def n_features(self) -> int:
        return self.tree.n_features

    @property
    def n_outputs(self) -> int:
        return int(self.leaves.priors.shape[1])

    @property
    def n_parameters(self) -> int:
        n_moments = 2 * self.leaves.priors.size * len(self.leaves.numeric)
        return self.tree.n_parameters + n_moments + int(np.count_nonzero(self.leaves.levels))

    @cached_property
    def _arrays(self) -> LeafArrays:
        return self.leaves.arrays()

    def scores(self, design: Matrix) -> Matrix:
        reached, scores = self.tree.leaves(design)[:, 0], np.empty((len(design), self.n_outputs))

        def score(shard: slice) -> None:
            rows, work = kernel_array(design[shard]), work_for(self._arrays)
            _score(self._arrays, rows, kernel_array(reached[shard], np.int64), work, scores[shard])

        if len(design) == 1:
            score(slice(None))
        else:
            map_shards(score, len(design), self.n_outputs * (10 + self.n_features))
        return scores


def work_for(leaves: LeafArrays) -> Vector:
    """Return room for a row's numbers, and then for a factor for each class."""
    return aligned_zeros(leaves.overall.shape[1] + leaves.priors.shape[1], np.float64)


@inlined
def numbers_at(rows: Matrix, row: int, places: Indices, at: int) -> Lanes:
    """Read eight of a row's cells. A number that is too large to square counts as a gap."""
    values = gather(rows, load(places, at, LANES) + np.int64(row) * rows.shape[1])
    return select(absolute(values) < 1e140, values, np.nan)


@inlined
def read_numbers(leaves: LeafArrays, rows: Matrix, row: int, work: Vector) -> None:
    width = leaves.overall.shape[1]
    for at in range(0, width, LANES):
        values = numbers_at(rows, row, leaves.places, at)
        store(work, at, values - load(leaves.overall, ORIGIN * width + at, LANES))


@inlined
def slot_of(leaves: LeafArrays, rows: Matrix, row: int, at: int) -> np.uint64:
    return np.uint64(at * SLOTS) + category_bit(rows[row, np.uint64(leaves.coded[np.uint64(at)])])


@inlined
def _product(values: Lanes) -> float:
    low = (lane(values, 0) * lane(values, 4)) * (lane(values, 2) * lane(values, 6))
    return float(low * ((lane(values, 1) * lane(values, 5)) * (lane(values, 3) * lane(values, 7))))


@inlined
def _in_range(product: float, exponent: float) -> tuple[float, float]:
    """Move a product into the exponent before it can overflow. Most rows then need no log."""
    if 1e-100 < product < 1e100:
        return product, exponent
    return 1.0, exponent + math.log(min(max(product, 1e-300), 1e300))


@inlined
def _joint(
    leaves: LeafArrays, leaf: np.uint64, label: int, rows: Matrix, row: int, work: Vector
) -> tuple[float, float]:
    """Return the joint density of the row and a class, as sqrt(product * e^exponent)."""
    width, own = leaves.overall.shape[1], np.uint64(label)
    prior = leaves.priors[leaf, own]
    start = (np.int64(leaf) * leaves.priors.shape[1] + label) * 3 * width
    (product, exponent), squares = _in_range(prior * prior + 1e-99, 0.0), splat(0.0, LANES)
    for at in range(0, width, LANES):
        deviation = load(work, at, LANES) - load(leaves.moments, start + width + at, LANES)
        variance = load(leaves.overall, VARIANCE * width + at, LANES)
        spread = load(leaves.moments, start + SQUARES * width + at, LANES)
        weight = load(leaves.moments, start + at, LANES)
        precision = (weight + _VARIANCE_ROWS) / (spread + variance * _VARIANCE_ROWS)
        counts = (deviation == deviation) & (variance > 0.0)
        squares += select(counts, minimum(deviation * deviation * precision, 1e290), 0.0)
        product *= _product(select(counts, precision * variance, 1.0))
        product, exponent = _in_range(product, exponent)
    for at in range(len(leaves.coded)):
        slot, levels = slot_of(leaves, rows, row, at), leaves.overall_levels
        if levels[slot] > 0:
            usual = _LEVEL_ROWS * levels[slot] / levels[np.uint64(len(levels) - 1)]
            share = (leaves.levels[leaf, slot, own] + usual) / (
                leaves.seen[leaf, own] + _LEVEL_ROWS
            )
            product, exponent = _in_range(product * share * share, exponent)
    return product, exponent - total(squares) if prior > 0 else -1e300


@inlined
def naive_bayes(
    leaves: LeafArrays, leaf: np.uint64, rows: Matrix, row: int, work: Vector, chances: Matrix
) -> None:
    """Write the row's probabilities."""
    n_classes, width, highest = np.uint64(chances.shape[1]), np.uint64(len(leaves.places)), -np.inf
    if n_classes == 2:  # one root and one exponential will do
        first, low = _joint(leaves, leaf, int64(0), rows, row, work)
        second, high = _joint(leaves, leaf, int64(1), rows, row, work)
        factor = math.exp(max(-abs(high - low) / 2, -400.0))
        odds = math.sqrt(second / first)
        first, second = (factor, odds) if high > low else (1.0, odds * factor)
        chances[row, 0], chances[row, 1] = first / (first + second), second / (first + second)
        return
    for label in range(n_classes):
        work[width + label], chances[row, label] = _joint(
            leaves, leaf, int64(label), rows, row, work
        )
        highest = max(highest, chances[row, label])
    for label in range(n_classes):
        factor = math.exp((chances[row, label] - highest) / 2)
        chances[row, label] = math.sqrt(work[width + label]) * factor
    _normalize(chances, row)


@inlined
def majority(leaves: LeafArrays, leaf: np.uint64, row: int, chances: Matrix) -> None:
    for label in range(np.uint64(chances.shape[1])):
        chances[row, label] = leaves.priors[leaf, label]
    _normalize(chances, row)


@inlined
def _normalize(chances: Matrix, row: int) -> None:
    n_classes, whole = np.uint64(chances.shape[1]), 0.0
    for label in range(n_classes):
        whole += chances[row, label]
    for label in range(n_classes):
        chances[row, label] = chances[row, label] / whole if whole > 0 else 1 / n_classes


@kernel
def _score(
    leaves: LeafArrays, rows: Matrix, reached: Indices, work: Vector, scores: Matrix
) -> None:
    for row in range(np.uint64(len(rows))):
        leaf = np.uint64(reached[row])
        if leaves.leads[leaf] < 0:
            majority(leaves, leaf, row, scores)
        else:
            read_numbers(leaves, rows, row, work)
            naive_bayes(leaves, leaf, rows, row, work, scores)
