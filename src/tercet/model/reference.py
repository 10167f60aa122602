"""What a model's answers were like on rows that it had not learned from."""

from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Matrix, Vector, expect_array
from tercet.model.task import Task


@dataclass(frozen=True, eq=False)
class Reference:
    """An output is the predicted number, the positive class's probability, or each class's."""

    importances: Vector  # each column's share of all that the model gains from its columns
    n_rows: int
    levels: Matrix  # (slices, outputs): each output's mean in equal slices of its sorted values
    spreads: Vector  # the standard deviation of each output's truth
    deviation: float  # the mean absolute deviations of those truths, summed
    errors: Vector  # equally likely errors of a regression, in widths of the row's interval
    estimate: float  # of the metric, as it is made without labels
    baseline: float  # the metric of a model that gives every row the same answer
    n_scored: int  # the rows of the head's scores
    learned_levels: Matrix | None = None  # of the surer answers for rows that it has learned from

    def __post_init__(self) -> None:
        for name in ("importances", "spreads", "errors"):
            expect_array(name, getattr(self, name), np.float64, None)
        expect_array("levels", self.levels, np.float64, None, len(self.spreads))
        if self.learned_levels is not None:
            expect_array("learned_levels", self.learned_levels, np.float64, *self.levels.shape)


def outputs_of(task: Task, expected: Matrix) -> Matrix:
    return expected[:, [task.positive]] if task.kind == "binary" else expected


def slice_means(ordered: Matrix, n_slices: int) -> Matrix:
    """Average each column over equal slices of its rows. A slice may take part of a row.

    >>> slice_means(np.array([[0.0], [3.0], [6.0]]), 2).ravel().tolist()
    [1.0, 5.0]
    """
    ends = np.linspace(0, len(ordered), n_slices + 1)
    rows = np.minimum(ends.astype(np.int64), len(ordered) - 1)
    sums = np.cumsum(ordered, axis=0)[rows] - (rows + 1 - ends)[:, None] * ordered[rows]
    return np.ascontiguousarray(np.diff(sums, axis=0) * n_slices / len(ordered))
