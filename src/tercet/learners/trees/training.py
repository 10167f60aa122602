"""Training rows made ready for trees: ranked or sparse columns, targets, and a recipe."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, kernel_array
from tercet.core.errors import DataError
from tercet.learners.trees.ranks import ranked, unranked
from tercet.learners.trees.state import (
    COSTS,
    GAIN_RATIO,
    LOGS,
    MEDIANS,
    MOST_PACKED_RANKS,
    MOST_ROWS,
    SQUARES,
    Recipe,
    Table,
)
from tercet.objectives.criteria import ErrorRate, GainRatio, Gini, InformationGain
from tercet.objectives.regression import AbsoluteError, Poisson, SquaredError
from tercet.tables.features import Target

KERNEL_CRITERIA = {
    Gini: SQUARES,
    InformationGain: LOGS,
    GainRatio: GAIN_RATIO,
    ErrorRate: COSTS,
    SquaredError: SQUARES,
    Poisson: LOGS,
    AbsoluteError: MEDIANS,
}
# A sparse matrix is quicker dense if it is this small, or has an entry in one of so many cells.
_FEW_CELLS, _CELLS_FOR_AN_ENTRY = 2**18, 8
_MOST_DENSE_CELLS = 2**28


@dataclass(frozen=True, eq=False)
class Targets:
    """`y` is each row's class, or if `n_classes` is 0 a matrix with a row of numbers for each."""

    y: Array
    n_classes: int
    weights: Vector

    @property
    def first(self) -> Target:
        """Return the first output alone, which guides the encoding and the inner splits."""
        return Target(self.y if self.n_classes else self.y[:, 0], self.n_classes, self.weights)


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

    design: Any  # dense, or sparse in CSR form
    entries: tuple[Indices, Array, Vector] | None  # the first fields of `Sparse`
    by_target: Array | None  # the first field of `Medians`
    table: Table
    recipe: Recipe
    criterion: Any
    loss_unit: float
    gain_unit: float
    target_unit: float

    @classmethod
    def of(
        cls,
        design: Any,
        is_categorical: Mask,
        signs: Vector,
        outputs: Targets,
        n_outputs: int,
        criterion: Any,
        limits: Limits,
    ) -> Self:
        (n_rows, n_features), y, n_classes = design.shape, outputs.y, outputs.n_classes
        if n_rows >= MOST_ROWS:
            raise DataError(f"A tree takes fewer than {MOST_ROWS:,} rows, got {n_rows:,}.")
        code, entries = KERNEL_CRITERIA.get(type(criterion), SQUARES), None
        if isinstance(design, np.ndarray):
            design = dense = kernel_array(design)
        else:
            dense, entries = np.empty((0, n_features)), _entries(design)
        is_ranked = not (limits.is_random or entries)
        ranks = ranked(dense, is_categorical) if is_ranked else unranked(n_features)
        unit = 1.0 if n_classes else safe_unit(y)
        labels = kernel_array(y if n_classes else [], np.uint32)
        targets = np.empty((0, 0)) if n_classes else kernel_array(y.T / unit)
        costs = criterion.cost_matrix(n_classes) if code == COSTS else np.empty((0, 0))
        table = Table(dense, *ranks, is_categorical, signs, labels, targets, kernel_array(costs))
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
        by_target = kernel_array(targets.argsort(axis=1), np.uint32) if code == MEDIANS else None
        return cls(design, entries, by_target, table, recipe, criterion, loss_unit, gain_unit, unit)


def is_quicker_dense(matrix: Any) -> bool:
    return bool(math.prod(matrix.shape) <= max(_FEW_CELLS, _CELLS_FOR_AN_ENTRY * matrix.nnz))


def made_dense(matrix: Any, purpose: str) -> Matrix:
    if math.prod(matrix.shape) > _MOST_DENSE_CELLS and not is_quicker_dense(matrix):
        size = f"{math.prod(matrix.shape) / 2**27:.1f} GiB"
        raise DataError(
            f"{purpose} needs dense rows, and these would take {size}. Use fewer columns, or pass "
            "X.toarray() if there is room."
        )
    return kernel_array(matrix.toarray())


def _entries(matrix: Any) -> tuple[Indices, Array, Vector]:
    columns = matrix.tocsc().astype(np.float64)
    columns.sum_duplicates()
    columns.eliminate_zeros()
    if np.isnan(columns.data).any():
        raise DataError("A large sparse X may hold no NaN. Fill the gaps, or make it dense.")
    features = np.arange(matrix.shape[1]).repeat(np.diff(columns.indptr))
    order = np.lexsort((columns.data, features))
    rows = columns.indices[order].astype(np.uint32)
    return kernel_array(columns.indptr, np.int64), rows, columns.data[order]


def safe_unit(numbers: Array) -> float:
    """Return 1, or a power of two to divide by if the numbers' squares might leave float64."""
    exponent = math.frexp(max(numbers.max(), -numbers.min()))[1]
    return 1.0 if abs(exponent) < 100 else math.ldexp(1, exponent - 1)
