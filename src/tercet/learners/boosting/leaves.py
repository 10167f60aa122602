"""What a leader decides from sums alone: scales, the leaves' values, and the columns to search."""

import math
from typing import Any

import numpy as np

from tercet.core.arrays import Array
from tercet.core.kernel import inlined, subkernel
from tercet.core.random import random_bits, random_fraction
from tercet.learners.boosting.fixed_point import set_scales
from tercet.learners.boosting.gradients import tree_seed
from tercet.learners.boosting.split_search import sums_of
from tercet.learners.boosting.state import Settings


@inlined
def choose_scales(scales: Any, magnitudes: Array, settings: Settings) -> bool:
    """Fit the scales to the rows' derivatives. Return False if those are not finite."""
    gradient = hessian = largest = 0.0
    for part in magnitudes:
        gradient, hessian = gradient + part.gradient_total, hessian + part.hessian_total
        largest = max(largest, part.largest_hessian)
    fields = settings.fields
    set_scales(scales, fields, gradient, hessian, largest, settings.min_samples_leaf, settings.l2)
    return math.isfinite(gradient + hessian)


@subkernel
def _set_value(leaf: Any, scales: Any, settings: Settings) -> None:
    gradient, hessian = sums_of(settings.fields, leaf.sums)
    step = -gradient / max(hessian + scales.l2, 1.0) * scales.hessian / scales.gradient
    leaf.value = min(max(step, leaf.lowest), leaf.highest)


@subkernel
def plant_root(root: Any, tallies: Array, tree: int, scales: Any, settings: Settings) -> None:
    root.n_rows, root.sums, root.depth, root.histogram, root.parent = 0, 0, 0, -1, -1
    root.seed = tree_seed(settings, tree)
    root.lowest, root.highest = -settings.longest_step, settings.longest_step
    for tally in tallies:
        root.n_rows += tally.n_left
        root.sums += tally.sums
    scales.row_hessian = sums_of(settings.fields, root.sums)[1] / settings.total_copies
    _set_value(root, scales, settings)


@subkernel
def may_split(leaf: Any, scales: Any, settings: Settings) -> bool:
    return bool(
        leaf.depth < settings.max_depth
        and leaf.n_rows > 1
        and leaf.n_rows * settings.most_copies >= 2 * settings.min_samples_leaf
        and sums_of(settings.fields, leaf.sums)[1] >= 2 * scales.least_hessian
    )


@subkernel
def choose_columns(leaf: Any, wanted: int, blocks: Array, searched: Array) -> None:
    """Set a bit in `searched` for `wanted` of the blocks' columns: Knuth's selection sampling."""
    seed = random_bits(leaf.seed, np.uint64(2**62))
    unseen = blocks[-1].first_column + blocks[-1].n_columns
    for index in range(len(blocks)):
        chosen = 0
        for place in range(blocks[index].n_columns):
            if wanted == unseen or (wanted and random_fraction(seed, unseen) * unseen < wanted):
                chosen, wanted = chosen | 1 << place, wanted - 1
            unseen -= 1
        if searched[index] != chosen:  # a write would evict the helpers' copy
            searched[index] = chosen


@subkernel
def record_split(splits: Array, index: int, best: Any, leaf: int, parent: int, scales: Any) -> None:
    split = splits[index]
    split.column, split.bin, split.rule = best.column, best.bin, best.rule
    split.categories, split.left, split.right = best.categories, ~leaf, ~(index + 1)
    split.gain = best.gain / scales.gradient * scales.hessian / scales.gradient / 2
    if parent >= 0 and parent % 2:
        splits[parent // 2].right = index
    elif parent >= 0:
        splits[parent // 2].left = index


@subkernel
def divide_leaf(
    left: Any, right: Any, best: Any, sign: float, tallies: Array, scales: Any, settings: Settings
) -> None:
    """Turn two copies of a leaf into its children. `sign` is the split column's monotone sign."""
    left.sums, right.sums = best.left_sums, right.sums - best.left_sums
    left.depth = right.depth = left.depth + 1
    left.seed, right.seed = (
        random_bits(left.seed, np.uint64(1)),
        random_bits(~left.seed, np.uint64(1)),
    )
    left.n_rows = right.n_rows = 0
    for tally in tallies:
        left.n_rows += tally.n_left
        right.n_rows += tally.n_right
    _set_value(left, scales, settings)
    _set_value(right, scales, settings)
    # Under a monotone split, no descendant of one child may cross over to the other's values.
    middle = (left.value + right.value) / 2
    if sign > 0:
        left.highest = right.lowest = middle
    elif sign < 0:
        left.lowest = right.highest = middle
