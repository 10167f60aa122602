"""A network in training: its flat arrays, and the calls into the kernel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, aligned_zeros, kernel_array
from tercet.core.deadline import time_is_up
from tercet.core.pool import thread_count
from tercet.core.team import run_team
from tercet.learners.neural import backpropagation as kernels
from tercet.learners.neural.backpropagation import Curves, Examples, Steps, Work, take_steps
from tercet.learners.neural.initial import curve_basis
from tercet.learners.neural.task import Task
from tercet.objectives import LogLoss, SquaredError
from tercet.optimizers.updates import Rule, at_rest, padded
from tercet.representations.network import NO_NOISE, Network
from tercet.representations.network_kernels import (
    BLOCK_ROWS,
    EMBEDDING_WIDTH,
    SIZE,
    UNITS_AT,
    UNITS_STRIDE,
    Rows,
    score_rows,
)

_NO_RULE = Rule(False, False, 0.0, 0.0, 0.0, 0.0)
_ALONE = np.zeros((1, 16), np.int64)
_NOISE_STARTS = 8192
_CALL_NANOSECONDS = 100e6
# A team's member needs this much of each step, or the traffic between caches eats its gain.
_LEAST_SHARE_NANOSECONDS = 20_000


@dataclass(frozen=True)
class Regularization:
    """`alpha` is scikit-learn's: an L2 penalty on each batch's summed loss, not on the mean."""

    alpha: float = 0.0
    l1: float = 0.0
    l2: float = 0.0
    dropout: float = 0.0
    averages: bool = False
    embedding_rate: float = 1.0


class Trainer:
    """Changes a copy of a network by steps on batches of up to `n_slots` rows.

    A subclass with a loss of its own overrides `fused_loss` and `apply_loss`.
    """

    def __init__(
        self,
        network: Network,
        design: Any,
        task: Task,
        regularization: Regularization,
        n_slots: int,
        generator: np.random.RandomState,
    ) -> None:
        self.start, self.task, self.n_slots = network, task, n_slots
        self._generator = generator
        self.regularization = replace(
            regularization, alpha=regularization.alpha / task.weights.mean()
        )
        rows = network.rows(design)
        self.layout = network.layout(max(n_slots, BLOCK_ROWS), rows.width == 0)
        basis = (
            curve_basis(len(network.embedding.vectors)) if network.embedding else np.empty((0, 0))
        )
        n_coefficients = (basis.shape[1] + 1) * padded(network.n_embedded * EMBEDDING_WIDTH)
        self.descent = at_rest(np.zeros(self.layout.n_weights + n_coefficients), np.float32)
        self._net = network.packed(self.layout, self.descent.parameters)
        self._curves = Curves(
            self._net.table.flatten(),
            kernel_array(basis, np.float32).reshape(-1),
            basis.shape[1],
            self.layout.n_weights,
            np.zeros(self._net.table.size, np.float32),
            float(regularization.embedding_rate),
        )
        self._mode, targets = self.fused_loss()
        weights = kernel_array(task.weights / task.weights.mean(), np.float32)
        self._examples = Examples(rows, targets, weights)
        self._work = self._work_arrays()
        self._output_map = kernel_array(network.output_map)
        self._slope_unit = self._typical_slopes()
        self.loss_unit = float((self._output_map[1] * self._slope_unit).mean())
        n_read = len(rows.values) / len(weights) if rows.width == 0 else network.sizes[0]
        n_products = network.n_parameters - network.sizes[1] * (network.sizes[0] - n_read)
        self._step_nanoseconds = n_slots * (n_products / 35 + 30) + network.n_parameters / 3
        self.n_steps_done = 0
        self.refresh()

    def fused_loss(self) -> tuple[int, Array]:
        """Return the kernel's own form of the loss, if it has one, and the targets for that."""
        task, (offsets, scales) = self.task, self.start.output_map
        y = task.y.reshape(len(task.y), -1)
        if type(task.loss) is SquaredError:
            with np.errstate(over="ignore"):
                return kernels.SQUARED, kernel_array((y - offsets) / scales, np.float32)
        if type(task.loss) is LogLoss and not offsets.any():
            is_logistic = task.is_columnwise or task.n_outputs == 1
            return kernels.LOGISTIC if is_logistic else kernels.SOFTMAX, kernel_array(y, np.float32)
        return kernels.ONLY_FORWARD, np.empty((0, 0), np.float32)

    def _typical_slopes(self) -> Vector:
        """Return the unit of each score's derivative. With a standardized target it is not 1."""
        offsets, scales = self._output_map
        if np.all(scales == 1):
            return np.ones(len(scales))
        return self.task.spread(self.task.gradients(np.tile(offsets, (len(self.task.y), 1))))

    def _work_arrays(self) -> Work:
        plan, dropout = self.layout.plan, self.regularization.dropout
        transposed_sizes = plan[1:, SIZE] * plan[:-1, UNITS_STRIDE]
        transposed_sizes[0] *= self._net.n_embedded > 0
        noise = NO_NOISE[0]
        if dropout:
            # Each row and layer takes a stretch of one random mask, from a random place.
            length = _NOISE_STARTS + padded(plan[1:, SIZE].max())
            is_kept = self._generator.permutation(length) >= int(dropout * length)
            noise = kernel_array(is_kept / is_kept.mean(), np.float32)
        n_blocks = plan[:, SIZE].max() // kernels.WEIGHT_BLOCK_ROWS + 1
        units, errors = aligned_zeros((2, self.layout.n_units), np.float32)
        return Work(
            units,
            errors,
            aligned_zeros(int(transposed_sizes.sum()), np.float32),
            np.cumsum([0, 0, *transposed_sizes]),
            noise,
            np.zeros(self.n_slots),
            np.zeros((len(plan), n_blocks)),
            self.descent.parameters[: None if self.regularization.averages else 0].copy(),
            np.empty(0),
        )

    @property
    def result(self) -> Array:
        """Return the parameters that training has arrived at: the latest, or their average."""
        return self._work.average if self.regularization.averages else self.descent.parameters

    def take_examples(self, design: Any, targets: Array) -> None:
        """Learn from other rows from now on, of equal weight. `targets` are as `fused_loss` has."""
        weights = np.ones(design.shape[0], np.float32)
        self._examples = Examples(self.start.rows(design), targets, weights)

    def move_to(self, parameters: Array) -> None:
        self.descent.parameters[:] = parameters
        self.refresh()

    def refresh(self) -> None:
        """Bring what derives from the parameters up to date, after they were set from outside."""
        none = np.empty(0, np.int64)
        self._call(self._work, self._steps(none, none, np.empty(0), _NO_RULE), 1)

    def descend(self, order: Indices, bounds: Indices, rates: Vector, rule: Rule) -> float:
        """Take a step on each batch while there is time, and return the mean objective met."""
        steps = self._steps(order, bounds, rates, rule)
        n_taken = self._take(self._work, steps, may_stop=True)
        self.n_steps_done += n_taken
        total = self._work.losses.sum() + self._work.penalties.sum()
        self._work.penalties.fill(0)
        return float(total / bounds[n_taken])

    def mean_loss_and_gradient(self, rows: Indices) -> tuple[float, Vector]:
        """Return the loss over some rows, without penalties, and its gradient."""
        work = self._work._replace(gradient_sum=np.zeros(len(self.descent.parameters)))
        bounds = np.append(np.arange(0, len(rows), self.n_slots), len(rows))
        self._take(work, self._steps(rows, bounds, np.zeros(len(bounds) - 1), _NO_RULE), False)
        return float(work.losses.sum() / len(rows)), work.gradient_sum / len(rows)

    def scores(self, rows: Rows, n_rows: int) -> Matrix:
        """Score other rows with the parameters of `result`."""
        if self.regularization.averages:
            latest = self.descent.parameters.copy()
            self.move_to(self.result)
        scores = np.empty((n_rows, self.task.n_outputs))
        work = self._work.units, self._work.errors, *NO_NOISE
        score_rows(*self._net, *rows, np.arange(n_rows), *work, self._output_map, scores)
        if self.regularization.averages:
            self.move_to(latest)
        return scores

    def network(self) -> Network:
        """Return a copy of the present network."""
        layers = tuple(map(np.array, self.layout.matrices(self.descent.parameters)))
        if embedding := self.start.embedding:
            vectors = np.array(self._net.table[:, : embedding.vectors[0].size])
            embedding = replace(embedding, vectors=vectors.reshape(embedding.vectors.shape))
        return replace(self.start, layers=layers, embedding=embedding)

    def _steps(self, order: Indices, bounds: Indices, rates: Vector, rule: Rule) -> Steps:
        starts, given = NO_NOISE[1], self.regularization
        if given.dropout:
            shape = len(order), len(self.layout.plan) - 2
            starts = self._generator.randint(_NOISE_STARTS, size=shape, dtype=np.int32)
        penalties = float(given.alpha), float(given.l2), float(given.l1)
        arrays = kernel_array(order, np.int64), bounds, rates, starts
        return Steps(*arrays, self.n_steps_done, self._mode, rule, *penalties)

    def _take(self, work: Work, steps: Steps, may_stop: bool) -> int:
        """Take the steps in calls of a tenth of a second, and return how many were taken."""
        work.losses.fill(0)
        is_fused, n_steps = self._mode != kernels.ONLY_FORWARD, len(steps.rates)
        per_call = int(_CALL_NANOSECONDS / self._step_nanoseconds) + 1 if is_fused else 1
        worthwhile = int(self._step_nanoseconds / _LEAST_SHARE_NANOSECONDS)
        n_members = max(
            1, min(worthwhile, thread_count(min(per_call, n_steps) * self._step_nanoseconds / 2))
        )
        for first in range(0, n_steps, per_call):
            if first and may_stop and time_is_up():
                return first
            some = steps
            if per_call < n_steps:
                bounds, rates = steps.bounds[first:], steps.rates[first : first + per_call]
                some = steps._replace(bounds=bounds, rates=rates, n_done=steps.n_done + first)
            self._call(work, some, n_members)
            if not is_fused:
                self.apply_loss(work, steps.order[some.bounds[0] : some.bounds[1]])
                self._call(work, some._replace(mode=kernels.ONLY_BACKWARD), n_members)
        return n_steps

    def _call(self, work: Work, steps: Steps, n_members: int) -> None:
        arguments = self._net, self._examples, work, self.descent, self._curves, steps
        if n_members == 1:
            take_steps(_ALONE.copy(), 0, *arguments)
        else:
            run_team(lambda board, member: take_steps(board, member, *arguments), n_members)

    def apply_loss(self, work: Work, batch: Indices) -> None:
        """Between a step's two halves, turn the last layer's `units` into its `errors`."""
        start, stride = self.layout.plan[-1, [UNITS_AT, UNITS_STRIDE]].tolist()
        units, errors = (
            flat[start : start + len(batch) * stride].reshape(-1, stride)[:, : self.task.n_outputs]
            for flat in (work.units, work.errors)
        )
        (offsets, scales), weights = self._output_map, self._examples.weights[batch]
        scores = offsets + scales * units
        shares = weights if len(work.gradient_sum) else weights / len(batch)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller sees a divergence
            errors[:] = self.task.gradients(scores, batch) * shares[:, None] / self._slope_unit
            losses = self.task.values(scores, batch) / self.loss_unit
            work.losses[: len(batch)] += weights * losses


class WholeBatch:
    """A network's objective as a `SmoothProblem`, over its parameters without their padding."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self.n_rows = trainer, len(trainer.task.y)
        places = np.arange(len(trainer.descent.parameters))
        layers = trainer.layout.matrices(places)
        weights = [layer[:-1].ravel() for layer in layers]
        rest = [*(layer[-1] for layer in layers), places[trainer.layout.n_weights :]]
        self._places, self._n_penalized = np.concatenate(weights + rest), sum(map(len, weights))
        self.start = trainer.descent.parameters[self._places].astype(np.float64)

    def move_to(self, parameters: Vector) -> None:
        with np.errstate(over="ignore"):
            self._trainer.descent.parameters[self._places] = parameters
        self._trainer.refresh()

    def value_and_gradient(
        self, parameters: Vector, rows: Indices | None = None
    ) -> tuple[float, Vector]:
        self.move_to(parameters)
        rows = np.arange(self.n_rows) if rows is None else rows
        loss, gradient = self._trainer.mean_loss_and_gradient(rows)
        given, weights = self._trainer.regularization, parameters[: self._n_penalized]
        l2, gradient = given.l2 + given.alpha / self.n_rows, gradient[self._places]
        gradient[: self._n_penalized] += l2 * weights
        return loss + l2 * float(weights @ weights) / 2, gradient
