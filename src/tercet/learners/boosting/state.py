"""The records that the booster's kernels share."""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.learners.boosting.fixed_point import Fields

# Float sums are taken chunk by chunk and then added in order, whatever the number of threads.
CHUNK_ROWS = 512
# A leaf's rows are listed this many at a time, so that the list stays in the second-level cache.
LISTED_ROWS = 16_384
MOST_LEAVES = 2**16
LANE_NUMBERS = np.arange(8, dtype=np.uint64)

# Where the derivatives come from: the caller, or a loss that the kernels know.
GIVEN, SQUARED_ERROR, LOG_LOSS = 0, 1, 2


def _record(size: int | None = None, **names_by_type: str) -> np.dtype[np.void]:
    fields = [(name, kind) for kind, names in names_by_type.items() for name in names.split()]
    names, formats = zip(*fields, strict=True)
    layout = {"names": names, "formats": formats, "itemsize": size or 8 * len(fields)}
    return np.dtype(layout)  # type: ignore[call-overload, no-any-return]


# A way to split a leaf: bins up to `bin` go left, unless the rule is a set of `categories`.
CANDIDATE = _record(64, f8="gain", i8="column bin rule", u8="categories left_sums")
# `histogram` is a row of the pool, or -1; `parent` is 2 * split + side; `value` lies in the bounds.
LEAF = _record(128, f8="value lowest highest", i8="n_rows depth histogram parent", u8="sums seed")
SPLIT = _record(f8="gain", i8="column bin rule left right", u8="categories")
MAGNITUDE = _record(f8="gradient_total hessian_total largest_hessian")
# What one thread reports has two cache lines to itself.
TALLY = _record(128, i8="n_left n_right n_gathered", u8="sums")
# The step that the team is on. `built` is the leaf whose histogram comes from its rows, which are
# on `side` of the latest split; `derived` is its sibling, or -1.
JOB = _record(128, i8="step tree leaf new_leaf side built derived by_shards")
# A step that a cluster's worker is told to take, and how many of the new leaves need a histogram.
ORDER = _record(i8="step tree leaf new_leaf n_built column bin rule", u8="categories")


class BinnedTable(NamedTuple):
    """The training rows, padded to a whole number of 64-row words, in the two orders needed."""

    by_block: Array  # (blocks, rows) uint64, a byte for each column: histograms read this
    by_column: Array  # (columns, rows) uint8: splits read this
    blocks: Array  # (blocks,) BLOCK


class Settings(NamedTuple):
    loss: int
    learning_rate: float
    max_depth: int
    min_samples_leaf: int
    l2: float
    longest_step: float
    subsample: float
    columns_per_split: int
    is_monotone: bool
    draws_thresholds: bool
    adds_scores: bool  # False if the caller will choose the leaf values itself
    seed: np.uint64
    total_copies: float
    most_copies: float
    fields: Fields


class Rows(NamedTuple):
    """One entry for each row, padding included. A set of rows is a bit for each."""

    present: Array  # the set of rows that are not padding
    first_numbers: Indices  # (words,) the number of a word's first row in the whole table
    target: Vector
    weights: Vector  # empty if all are 1
    scores: Matrix  # (outputs, rows)
    gradients: Array  # (outputs, rows) float32, not weighted
    hessians: Array  # like gradients, or with no rows if all are 1
    packed: Array  # uint64, for the tree being grown
    in_bag: Array  # the set of rows that this round learns from
    leaf_of: Array  # uint16
    sides: Array  # (2, words) the sets of rows that the latest split sent left and right
    gathered_rows: Array  # (members, room) uint32: rows of one side
    gathered_packed: Array  # (members, room)


class Workspace(NamedTuple):
    """The tree being grown, and the team's scratch space. A member owns one shard of the rows."""

    job: Array  # (1,) JOB
    scales: Array  # (1,) SCALES
    shard_starts: Indices  # (members + 1,)
    tallies: Array  # (members,) TALLY
    magnitudes: Array  # (outputs, chunks) MAGNITUDE
    leaves: Array  # (most leaves,) LEAF
    leaf_values: Vector  # (most leaves,) after the learning rate
    best: Array  # (most leaves,) CANDIDATE
    found: Array  # (members, 2) CANDIDATE, for the built and the derived leaf
    searched: Array  # (2, blocks) uint64: a bit for each column that those two leaves may use
    rules: Matrix  # (2, columns + 8) the monotone sign, and the chance that a threshold is tried
    pool: Array  # (histograms, size) uint64
    pool_owner: Indices  # (histograms,) the leaf, or -1
    partials: Array  # (members - 1, size) the histograms of the shards after the first
    scratch: Array  # (members, 3 * 64 * 8) uint64, for sorting categories


class Grown(NamedTuple):
    """The trees of one call."""

    splits: Array  # (trees, most leaves - 1) SPLIT
    values: Matrix  # (trees, most leaves)
    cover: Matrix  # (trees, most leaves) the rows in each leaf
    n_splits: Indices  # (trees,)
