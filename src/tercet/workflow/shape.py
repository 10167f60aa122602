"""The facts about a table that size the candidates, and what the search adds to them."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tercet.learners.boosting.binning import MOST_BINS
from tercet.tables.construction import MOST_GROUPINGS
from tercet.workflow.designs import Designs
from tercet.workflow.examples import Examples
from tercet.workflow.goal import Goal

_MOST_OPERANDS = 6


@dataclass(frozen=True)
class Shape:
    goal: Goal
    n_rows: int  # that one fold learns from
    growth: float  # the last fit has this many times as many
    n_outputs: int
    n_tree_columns: int
    n_bins: int  # over all those columns; sorting a category's levels costs as much as 60
    n_scaled_columns: int
    continuous: tuple[str, ...]
    is_weighted: bool
    is_skewed: bool  # the target is a positive amount with a long tail
    is_all_text: bool
    has_one_unit: bool  # all columns are numbers of a like range, as pixels are
    n_categories: int
    n_unlabelled: int
    importances: dict[str, float] = field(default_factory=dict)
    network_share: float = 0.0  # of the blend so far
    boosting_path: float = 30.0  # the learning rate times the rounds that fit best

    @classmethod
    def of(cls, examples: Examples, goal: Goal, designs: Designs, growth: float) -> Self:
        design, y = designs.get("trees").values, examples.target.y
        n_distinct = _n_distinct(design.matrix)
        is_flags = np.array([column.kind == "category" for column in design.schema.columns])
        columns = zip(
            examples.values.schema.columns, _n_distinct(examples.values.matrix), strict=True
        )
        is_amount = goal.task.kind == "regression" and goal.has_usual_loss and y.min() > 0
        return cls(
            goal=goal,
            n_rows=len(design),
            growth=growth,
            n_outputs=examples.target.n_outputs,
            n_tree_columns=len(n_distinct),
            n_bins=int(np.where(is_flags, 60, np.minimum(n_distinct, MOST_BINS)).sum()),
            n_scaled_columns=int(np.where(is_flags, n_distinct, 1).sum()),
            continuous=tuple(
                column.name for column, n in columns if column.kind == "number" and n > 10
            ),
            is_weighted=examples.target.weights is not None,
            is_skewed=bool(is_amount and y.mean() - np.median(y) > 0.15 * y.std()),
            is_all_text=all(column.kind == "text" for column in examples.values.schema.columns),
            has_one_unit=examples.values.schema.is_numeric and _are_alike(examples.values.matrix),
            n_categories=sum(len(column.levels) > 2 for column in examples.values.schema.columns),
            n_unlabelled=len(examples.unlabelled or ()),
        )

    @property
    def operands(self) -> tuple[str, ...]:
        """Name the continuous columns that matter most, which arithmetic may combine."""
        ranked = sorted(self.continuous, key=lambda name: -self.importances.get(name, 0))
        return tuple(name for name in ranked[:_MOST_OPERANDS] if self.importances.get(name, 0) > 0)

    @property
    def n_arithmetic_columns(self) -> int:
        n_grouped = min(self.n_categories, MOST_GROUPINGS) * min(len(self.operands), MOST_GROUPINGS)
        return 4 * math.comb(len(self.operands), 2) + n_grouped

    @property
    def leeway(self) -> float:
        """Return how far a slow learner may overrun: far, if no booster has done the job."""
        return 1 if self.importances else 10

    @property
    def pair_seconds(self) -> float:
        """Estimate one distance in a search for neighbours."""
        return 1e-9 * (0.3 + 0.02 * self.n_scaled_columns)

    def round_seconds(self, n_leaves: int, subsample: float, more_columns: int = 0) -> float:
        """Estimate a round of boosting, with its share of the validation."""
        n_leaves = min(n_leaves, self.n_rows // 10 + 2)
        columns, bins = self.n_tree_columns + more_columns, self.n_bins + MOST_BINS * more_columns
        row = columns * subsample * 0.17 * math.log2(n_leaves) + 5 + n_leaves / 6
        return 1e-9 * self.n_outputs * (self.n_rows * row + n_leaves * (1.6 * bins + 1000)) + 3e-5


def _are_alike(matrix: np.ndarray) -> bool:
    ranges = np.ptp(matrix, axis=0)  # a gap makes its range NaN, and the answer no
    return bool(np.quantile(ranges, 0.25) > ranges.max() / 2)


def _n_distinct(matrix: np.ndarray) -> np.ndarray:
    ordered = np.sort(matrix[:: len(matrix) // 4000 + 1], axis=0)
    return np.asarray(1 + np.count_nonzero(ordered[1:] > ordered[:-1], axis=0))
