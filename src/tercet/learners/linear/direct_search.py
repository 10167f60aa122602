"""A linear model's objective as a black box, which then needs no gradient."""

from typing import Any

import numpy as np

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards
from tercet.learners.linear.examples import Examples
from tercet.learners.linear.problem import LinearProblem
from tercet.objectives import CostMatrix, LogLoss, NonNegative, Objective, Poisson, SquaredError
from tercet.objectives.base import Loss, link_of
from tercet.optimizers import QuasiNewton
from tercet.optimizers.black_box import BlackBox, Found
from tercet.representations.hyperplane import Hyperplane

_MOST_SCORES = 2**22
_GUIDE = QuasiNewton(max_iter=30, tol=1e-5)
# Under a measure, the first steps change the coefficients by about this share of their length.
_FIRST_STEP = 0.6


def search_hyperplane(
    examples: Examples, objective: Objective, optimizer: BlackBox
) -> tuple[Hyperplane, Found]:
    """Search among standardized coefficients, with a whole generation scored in one product."""
    y = examples.whole(optimizer).y
    problem = LinearProblem(examples, Objective(_guide(objective.loss)))
    kind = _Decisions if hasattr(objective.loss, "of_confusion") else _Losses
    box = kind(problem, y, objective)
    found = box.settled(optimizer).minimize(box.values, np.zeros(len(box.start)), vectorized=True)
    return problem.hyperplane(box.parameters(found.solution[None])[0]), found


def _guide(loss: Any) -> Loss:
    """Return a loss with a gradient, which sets the units of the search and its start."""
    if hasattr(loss, "gradient"):
        return loss  # type: ignore[no-any-return]
    if isinstance(costs := getattr(loss, "costs", None), CostMatrix):
        return costs
    by_link: dict[str, Loss] = {"identity": SquaredError(), "log": Poisson()}
    is_measure = hasattr(loss, "of_confusion")
    return LogLoss() if is_measure else by_link.get(link_of(loss), LogLoss())


class _Losses:
    """A mean loss plus penalties. A candidate is a step from the best constant model."""

    def __init__(self, problem: LinearProblem, y: Array, objective: Objective) -> None:
        self._problem, self._y, self._objective = problem, y, objective
        self._design = problem.examples.whole("A direct search").design
        self._shares = self._design.shares[: problem.n_rows]
        self._offset = problem.hyperplane(np.zeros(len(problem.start))).intercepts
        self.start, self._step = problem.start, 0.5
        is_slope = np.arange(len(self.start)) % len(problem.multipliers) < self._design.n_columns
        self._is_held_up = is_slope & (NonNegative() in objective.penalties)

    def settled(self, optimizer: BlackBox) -> BlackBox:
        return optimizer.with_defaults(restarts=1)

    def parameters(self, candidates: Matrix) -> Matrix:
        parameters = self.start + self._step * candidates
        return np.where(self._is_held_up, np.abs(parameters), parameters)

    def values(self, candidates: Matrix) -> Vector:
        return self._of_parameters(self.parameters(candidates))

    def _of_parameters(self, parameters: Matrix) -> Vector:
        problem, n_outputs = self._problem, self._problem.n_outputs
        planes = parameters.reshape(len(parameters), n_outputs, -1) * problem.multipliers
        planes[:, :, -1] += self._offset
        values, count = np.empty(len(planes)), max(1, _MOST_SCORES // problem.n_rows // n_outputs)
        for first in range(0, len(planes), count):
            some = planes[first : first + count]
            scores = self._design.scores(some.reshape(-1, some.shape[-1]))
            values[first : first + count] = self._of_scores(scores.reshape(-1, *some.shape[:2]))
        slopes = planes[:, 0, :-1] if n_outputs == 1 else planes[:, :, :-1]
        for penalty in self._objective.penalties:
            values += list(map(penalty.value, slopes))
        return values

    def _of_scores(self, scores: Array) -> Array:
        """Map scores (rows, candidates, outputs) to each candidate's mean loss."""
        each = np.moveaxis(scores[:, :, 0] if scores.shape[2] == 1 else scores, 1, 0).copy()
        with np.errstate(all="ignore"):  # a wild candidate only loses
            return np.array([self._shares @ self._objective.loss.value(self._y, s) for s in each])


class _Decisions(_Losses):
    """A measure of the decisions. It is flat almost everywhere, so a smooth fit gives the start.

    Decisions do not depend on the length of the coefficients, which is held at that of the start.
    """

    def __init__(self, problem: LinearProblem, y: Array, objective: Objective) -> None:
        super().__init__(problem, y, objective)
        self._classes = kernel_array(y.argmax(axis=1) if y.ndim == 2 else y, np.int64)
        smooth = _GUIDE.minimize(problem, problem.start).solution
        smooth = np.where(self._is_held_up, np.maximum(smooth, 0), smooth)
        # A rare class may never be predicted, so try taking the classes' odds out of the intercept.
        starts = smooth - np.linspace(0, 1.5, 31)[:, None] * problem.start
        self.start = starts[np.fmin(self._of_parameters(starts), np.inf).argmin()]
        self._is_free = np.tile(problem.multipliers > 0, problem.n_outputs)
        self._length = float(np.linalg.norm(self.start)) or 1.0
        self._step = _FIRST_STEP * self._length / np.sqrt(len(self.start))

    def settled(self, optimizer: BlackBox) -> BlackBox:
        patience = 30 + len(self.start)
        return optimizer.with_defaults(restarts=2, patience=patience)

    def parameters(self, candidates: Matrix) -> Matrix:
        parameters = super().parameters(candidates) * self._is_free
        lengths = np.linalg.norm(parameters, axis=1, keepdims=True)
        return np.asarray(parameters * (self._length / np.where(lengths > 0, lengths, 1)))

    def _of_scores(self, scores: Array) -> Array:
        scores, n_classes = kernel_array(scores), max(2, scores.shape[2])

        def tally(shard: slice) -> Array:
            confusion = np.zeros((n_classes, n_classes, scores.shape[1]))
            _tally(scores[shard], self._classes[shard], self._shares[shard], confusion)
            return confusion

        confusion = np.sum(map_shards(tally, len(scores), 2 + scores[0].size / 2, 2**16), axis=0)
        measure: Any = self._objective.loss
        # Sums of different rows' shares differ in the last digit, which must not break a tie.
        return np.asarray(measure.of_confusion(np.moveaxis(confusion, 2, 0)), np.float32)


@kernel
def _tally(scores: Array, classes: Array, shares: Vector, confusion: Array) -> None:
    """Add each row's share to confusion[its class, a candidate's decision, the candidate]."""
    n_rows, n_candidates, n_outputs = scores.shape
    for row in range(n_rows):
        own, share = np.uint64(classes[row]), shares[row]
        if n_outputs == 1:
            for candidate in range(n_candidates):
                positive = share if scores[row, candidate, 0] > 0 else 0.0
                confusion[own, 0, candidate] += share - positive
                confusion[own, 1, candidate] += positive
            continue
        for candidate in range(n_candidates):
            decision, highest = 0, scores[row, candidate, 0]
            for output in range(1, n_outputs):
                score = scores[row, candidate, output]
                decision, highest = output if score > highest else decision, max(score, highest)
            confusion[own, np.uint64(decision), candidate] += share
