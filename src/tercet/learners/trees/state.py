"""The records that the kernels share while they grow a tree.

A node's candidate splits are judged `LANES` columns at a time, one in each lane of a vector. What
a row adds to a side of a split is spread over *channels*: one for each class, or for numbers one
for the weight and one for each weighted target.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.simd import element_address, instruction

# One record of an array, as a kernel sees it.
Record: TypeAlias = Any
# An unsigned index needs no test for wrapping round. Mixing the two types gives a float.
signed: Any = np.int64
unsigned: Any = np.uint64

LANES = 8
# The criteria that the kernels know. SQUARES is Gini or squared error, which is the same sum;
# LOGS is likewise entropy or Poisson deviance. MEDIANS is the absolute error.
SQUARES, LOGS, GAIN_RATIO, COSTS, MEDIANS = range(5)
LEAF = -1
# Gains within this share of the node's scale are ties, and a lighter side is rounding error.
TIE = 1e-11

# A sort key is a rank above a payload, read as a positive float64. Where it fits, the payload is
# the row's target in fixed point above its whole weight. Otherwise it is the row's position.
KEY_MARK = np.uint64(1 << 61)
WEIGHT_BITS, TARGET_BITS, POSITION_BITS = 8, 30, 32
MOST_PACKED_RANKS = 1 << (61 - WEIGHT_BITS - TARGET_BITS)
MOST_DIGIT_BITS = 11
MOST_ROWS = 1 << (61 - POSITION_BITS)

# `loss` is the impurity times the weight. Until a node is split, its `left` is LEAF, and the split
# fields describe its best candidate: ranks up to `cut` in `column` go left. The threshold will lie
# between `below` and `above`, the values of the two nearest rows.
NODE = np.dtype(
    [(name, "f8") for name in ("weight", "loss", "gain", "lowest", "highest")]
    + [(name, "f8") for name in ("below", "threshold", "above")]
    + [("categories", "u8"), ("seed", "u8")]
    + [(name, "i4") for name in ("left", "right", "feature", "rule", "column", "cut")]
    + [(name, "i4") for name in ("depth", "start", "stop")]
    + [("nearest_left", "u4"), ("nearest_right", "u4")],
    align=True,
)
PROGRESS = np.dtype([(name, "i8") for name in ("n_nodes", "n_waiting", "has_whole_weights")])
# A column to try. A category's levels are put in order of their share of `channel`.
CANDIDATE = np.dtype([(name, "i8") for name in ("feature", "column", "channel", "turn")])


class Recipe(NamedTuple):
    criterion: int
    n_classes: int  # 0 if the targets are numbers
    is_random: bool  # one random cut for each column, in place of the best
    is_monotone: bool
    is_plain: bool  # SQUARES of one output with no constraints, which has quicker scans
    may_pack: bool  # plain, and the ranks fit in a key; the weights must be whole too
    needs_positive_sums: bool  # the Poisson deviance has no leaf whose mean is 0
    max_features: int
    max_depth: int
    max_leaves: int  # 0 is no limit
    least_rows_to_split: int
    least_rows: int
    least_weight_share: float
    least_gain: float  # for each unit of the root's weight


class Table(NamedTuple):
    """The training rows. A feature with gaps has two columns of ranks: gaps last, then first."""

    design: Matrix  # with no rows, if the columns are `Sparse`
    # A rank is the 32-bit word at byte row * row_stride + offset, under its column's mask.
    ranks: Array  # uint8
    row_stride: int
    offsets: Array  # (columns,) uint64
    masks: Array  # (columns,) uint32
    first_column: Indices  # (features + 1,)
    n_ranks: Indices  # (columns,) a category's rank is its bit in a set
    is_categorical: Mask  # (features,)
    signs: Vector  # (features,) the monotone constraints
    labels: Array  # (rows,) uint32, for classes
    targets: Matrix  # (outputs, rows), for numbers
    costs: Matrix  # (classes, classes), for COSTS

    def ranks_of(self, rows: Indices, column: int) -> Array:
        start = int(self.offsets[column])
        words = np.ndarray(len(self.design), np.uint32, self.ranks, start, (self.row_stride,))
        return np.asarray(words[rows] & self.masks[column])


class Growth(NamedTuple):
    """The tree so far."""

    progress: Array  # (1,) PROGRESS
    nodes: Array  # NODE; children come after their parent
    values: Matrix  # (nodes, classes or outputs)
    waiting: Indices  # the leaves that have a split, with the next one last
    weights: Vector  # (rows,)
    items: Array  # (rows,) uint32: a class above a weight, if all weights are small and whole
    rows: Array  # uint32: each node's rows lie together
    spare_rows: Array


class Scratch(NamedTuple):
    """The node being searched. Its row i adds `amounts[k, i]` to channel `channels[i] + k`."""

    channels: Array  # (rows,) uint32
    amounts: Matrix
    payloads: Array  # (rows,) uint64
    totals: Vector  # (channels,)
    channel_of_class: Array  # uint32: only the classes that are in the node get a channel
    features: Indices  # a permutation, whose front is the features drawn
    swaps: Indices
    candidates: Array  # (2, most) CANDIDATE: those to sum by rank, and those to sort
    columns: Array  # (LANES,) uint64: each lane's offset in `ranks`, or its feature
    masks: Array  # (LANES,) uint32, 0 for a lane that is not in use
    lane_numbers: Array  # (LANES,) uint32
    picked: Array  # (rows, LANES) uint32
    words: Array  # (LANES + 1, rows + 8) uint64, for radix sorts
    tallies: Indices  # of digits or of classes
    keys: Vector  # (rows + 2 * LANES, LANES)
    cells: Vector  # (places, channels, LANES): what crosses to the left at each place. Kept at 0.
    counts: Array  # (places, LANES) int32: likewise, for the number of rows
    allowed: Array  # (places,) uint8: a bit for each lane that may be cut after this place
    left: Vector  # (channels, LANES)
    best: Vector  # (2, LANES) each lane's best gain, and its place
    lane_signs: Vector  # (LANES,)
    thresholds: Vector  # (LANES,) the random cuts
    levels: Array  # (LANES, 64) uint8: a category's levels, in the order that they are scanned
    level_sums: Matrix  # (64, channels + 2)


class Sparse(NamedTuple):
    """The columns' entries, each column's in order of value, and room to work on them."""

    starts: Indices  # (features + 1,)
    rows: Array  # (entries,) uint32
    values: Vector  # (entries,) none is 0
    positions: Array  # (rows,) int32: where each row is in `Growth.rows`
    column: Vector  # (rows,) kept at 0
    place_values: Matrix  # (places, LANES) the value that each cell stands for


class Medians(NamedTuple):
    """The rows in order of each target, and room to find the medians on both sides of each cut."""

    by_target: Array  # (outputs, rows) uint32
    order: Array  # (outputs, rows + 1) uint32: likewise within each node's part of `Growth.rows`
    positions: Array  # (rows,) int32: where each row is among its node's
    slots: Array  # (rows,) int32: by position, where a row is in the list; or by row, its side
    links: Array  # (rows + 2, 2) int32: the slots before and after
    targets: Vector  # (rows + 2,) by slot
    weights: Vector
    losses: Vector  # (rows, LANES) by cut
    middles: Matrix  # (2, rows * LANES) by side and cut


class Search(NamedTuple):
    """What is the same for all the candidates of a node."""

    start: int
    n_rows: int
    n_channels: int
    most_places: int  # that fit in the cells
    chunk: int  # the sorted rows whose cells fit in the first cache
    is_packed: bool  # the payloads hold targets and weights
    weight: float
    least_weight: float
    gain_unit: float  # what a gain in the channels' units is worth in loss
    tolerance: float  # gains closer than this are equal, so rounding never decides a tie
    lowest: float  # the bounds on the children's values, in the channels' units
    highest: float


@instruction
def word_at(_: Any, array: Any, index: Any) -> Any:
    """Read a little-endian uint32 at any position of an array of bytes."""

    def emit(context: Any, builder: Any, values: Any, position: Any) -> Any:
        address = element_address(context, builder, array, values, position)
        return builder.load(builder.bitcast(address, ir.IntType(32).as_pointer()), align=1)

    return types.uint32, emit
