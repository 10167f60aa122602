"""A linear model while it learns from one row at a time."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, expect_within, kernel_array
from tercet.learners.online import plane_steps as steps
from tercet.learners.online.plane_steps import (
    CONSTANT,
    GRADIENTS,
    INVERSE_SCALE,
    IS_READ,
    MEAN,
    SQUARES,
    UNEXPLAINED,
    WEIGHT,
    PlaneArrays,
    StepRules,
    step_through,
)
from tercet.objectives.base import Objective, link_of
from tercet.objectives.classification import Hinge, LogLoss, SquaredHinge
from tercet.objectives.penalties import split_penalties
from tercet.objectives.regression import SquaredError
from tercet.optimizers.updates import Descent, Rule, padded
from tercet.representations.bayes_tree import LANES
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.hyperplane_kernels import Compressed

# AdaGrad's first step. The log loss bends least, and so takes the longest.
_RATE, _LOGIT_RATE = 0.15, 0.6
_FUSED = {
    SquaredError: steps.SQUARED_ERROR,
    LogLoss: steps.LOG_LOSS,
    Hinge: steps.HINGE,
    SquaredHinge: steps.SQUARED_HINGE,
}
_NO_RULE = Rule(False, False, 0.0, 0.0, 0.0, 0.0)
_NEW_CLASS_LOGIT = -3.0
_CELLS_PER_CALL = 2**25


@dataclass(eq=False)
class MovingPlane:
    """It reads the `numeric` columns of dense rows of `n_features`, and all of sparse rows."""

    n_features: int
    numeric: Indices
    has_intercept: bool
    follows_target: bool
    columns: Matrix  # (WEIGHT to IS_READ, the dense columns and the intercept in whole LANES)
    outputs: Matrix  # (WEIGHT to UNEXPLAINED, outputs)
    sizes: Vector  # of the sparse columns
    descent: Matrix
    reach: float = math.inf
    head_start: float = 0.0
    n_steps: Indices = field(default_factory=lambda: np.zeros(1, np.int64))

    def __post_init__(self) -> None:
        expect_array("numeric", self.numeric, np.int64, None)
        expect_within("numeric", self.numeric, 0, self.n_features)
        expect_array("columns", self.columns, np.float64, 6, _width(len(self.numeric)))
        expect_array("outputs", self.outputs, np.float64, 5, None)
        expect_array("sizes", self.sizes, np.float64, None)
        size = (self.columns.shape[1] + len(self.sizes)) * self.n_outputs
        expect_array("descent", self.descent, np.float64, 4, padded(size))
        expect_array("n_steps", self.n_steps, np.int64, 1)

    @classmethod
    def new(
        cls,
        n_features: int,
        numeric: Indices,
        n_sparse: int,
        n_outputs: int,
        link: str,
        has_intercept: bool = True,
        reach: float = math.inf,
    ) -> Self:
        columns = np.zeros((6, _width(len(numeric))))
        columns[CONSTANT, len(numeric)], columns[IS_READ, : len(numeric)] = has_intercept, 1.0
        descent = np.zeros((4, padded((columns.shape[1] + n_sparse) * n_outputs)))
        outputs = np.zeros((5, n_outputs))
        outputs[UNEXPLAINED] = 1.0
        arrays = columns, outputs, np.zeros(n_sparse), descent
        return cls(n_features, numeric, has_intercept, link == "identity", *arrays, reach)

    @property
    def n_outputs(self) -> int:
        return int(self.outputs.shape[1])

    def learn(
        self,
        objective: Objective,
        optimizer: Any,
        rows: Matrix,
        sparse: Compressed | None,
        y: Matrix,
        weights: Vector,
    ) -> Matrix:
        """Return each row's scores from the rows before it, and learn from all of them.

        `y` has a column for each output, or one of class positions. `optimizer` may be None.
        """
        n_wanted = (
            self.n_outputs if self.follows_target or type(objective.loss) is SquaredError else 1
        )
        if rows.shape[1] != self.n_features or y.shape[1] < n_wanted:
            raise ValueError("The rows or the targets do not fit the model.")
        sparse = no_entries(len(y)) if sparse is None else sparse
        scores, kind = np.empty((len(y), self.n_outputs)), _FUSED.get(type(objective.loss))
        work = np.full((4, max(self.columns.shape[1], self.n_outputs)), np.nan)
        usual_rate = _LOGIT_RATE if link_of(objective.loss) == "logit" else _RATE
        rules = StepRules(
            steps.ONLY_SCORE if kind is None else kind,
            bool(self.has_intercept),
            bool(self.follows_target),
            optimizer is None,
            float(getattr(optimizer, "learning_rate", usual_rate)),
            *split_penalties(objective)[:2],
            float(self.reach),
            float(self.head_start),
        )
        rule = _NO_RULE if optimizer is None else optimizer.rule
        arguments = rule, self._arrays(), rows, sparse, y, weights
        if kind is not None:
            n_read = len(sparse.values) // max(len(y), 1) if optimizer is None else len(self.sizes)
            size = _CELLS_PER_CALL // ((self.columns.shape[1] + 4 * n_read) * self.n_outputs) + 1
            for start in range(0, len(y), size):
                step_through(rules, *arguments, start, min(start + size, len(y)), work, scores)
            return scores
        stepping, own = rules._replace(loss=steps.ONLY_STEP), work[GRADIENTS, : self.n_outputs]
        is_by_output = self.n_outputs == 1 or link_of(objective.loss) in ("identity", "log")
        for row in range(len(y)):
            step_through(rules, *arguments, row, row + 1, work, scores)
            if weights[row] > 0:
                own[:] = objective.loss.gradient(y[row], own if is_by_output else own[None])
                step_through(stepping, *arguments, row, row + 1, work, scores)
        return scores

    def hyperplane(self) -> Hyperplane:
        """Return the model as it is now, over the dense columns and then the sparse ones."""
        dense, sparse = self._parts(self.descent[0])
        count = len(self.numeric)
        slopes = np.hstack([dense[:, :count] * self.columns[INVERSE_SCALE, :count], sparse.T])
        center = np.append(self.columns[MEAN, :count] * self.has_intercept, np.zeros(len(sparse)))
        return Hyperplane.of(slopes, dense[:, count] + self._offsets(), center)

    def start_from(
        self, plane: Hyperplane, weight: float, columns: Matrix, targets: Matrix
    ) -> None:
        """Go on from a batch fit, given the means and variances of its columns and targets."""
        (dense, sparse), count = self._parts(self.descent[0]), len(self.numeric)
        self.head_start, self.outputs[WEIGHT] = weight, weight
        self.outputs[MEAN], self.outputs[SQUARES] = targets[0], weight * targets[1]
        self._parts(self.descent[2])[1][:] = weight
        center = np.zeros(plane.n_features)
        if count:
            means, variances = columns[0], np.where(columns[1] > 0, columns[1], 1.0)
            scales = np.sqrt(variances + (not self.has_intercept) * means**2)
            self.columns[:CONSTANT, :count] = [
                np.full(count, weight),
                means,
                weight * variances,
                1 / scales,
            ]
            dense[:, :count], center = plane.coefficients * scales, means * self.has_intercept
        else:
            sparse[:] = plane.coefficients.T
        dense[:, count] = plane.scores(center[None])[0] - self._offsets()

    def add_columns(self, n_sparse: int) -> None:
        """Make room for so many sparse columns in all. The new ones hold values up to 1."""
        if (more := n_sparse - len(self.sizes)) > 0:
            self.sizes = np.append(self.sizes, np.ones(more))
            size = padded((self.columns.shape[1] + n_sparse) * self.n_outputs)
            self.descent = np.pad(self.descent, ((0, 0), (0, size - self.descent.shape[1])))

    def add_class(self) -> None:
        """Add a rare class to a softmax. The log odds of two classes become a score for each."""
        sources = [0, 0] if self.n_outputs == 1 else list(range(self.n_outputs))
        old = [self._parts(values) for values in self.descent]
        self.outputs = np.ascontiguousarray(self.outputs[:, [*sources, 0]])
        self.descent = np.zeros(
            (4, padded((self.columns.shape[1] + len(self.sizes)) * self.n_outputs))
        )
        for values, (dense, sparse) in zip(self.descent, old, strict=True):
            self._parts(values)[0][:-1] = dense[sources]
            self._parts(values)[1][:, :-1] = sparse[:, sources]
        dense, sparse = self._parts(self.descent[0])
        if self.n_outputs == 3:
            dense *= [[-0.5], [0.5], [0.0]]
            sparse *= [-0.5, 0.5, 0.0]
        dense[-1, len(self.numeric)] = _NEW_CLASS_LOGIT

    def _offsets(self) -> Vector:
        return np.asarray(self.outputs[MEAN] * (self.follows_target and self.has_intercept))

    def _parts(self, values: Vector) -> tuple[Matrix, Matrix]:
        """Return views of the dense part (outputs, width) and the sparse (columns, outputs)."""
        end, count = self.columns.shape[1] * self.n_outputs, self.n_outputs
        sparse = values[end : end + len(self.sizes) * count]
        return values[:end].reshape(count, -1), sparse.reshape(-1, count)

    def _arrays(self) -> PlaneArrays:
        # The kernel writes in place, so the arrays that it gets must be the ones that are kept.
        for name in ("columns", "outputs", "sizes", "descent", "n_steps"):
            setattr(self, name, kernel_array(array := getattr(self, name), array.dtype))
        places, descent = np.resize(self.numeric, self.columns.shape[1]), Descent(*self.descent)
        return PlaneArrays(places, self.columns, self.outputs, self.sizes, descent, self.n_steps)


def no_entries(n_rows: int) -> Compressed:
    return Compressed(np.zeros(n_rows + 1, np.int64), np.zeros(0, np.uint32), np.zeros(0))


def _width(n_numbers: int) -> int:
    return n_numbers // LANES * LANES + LANES
