"""What the two multilayer perceptrons share: the course of a fit, and the weights it leaves."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import has_validation
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.neural.epochs import Regimen, Validation, run_epochs
from tercet.learners.neural.initial import embedding_of, hidden_sizes, output_map, random_layers
from tercet.learners.neural.settings import NetworkSettings
from tercet.learners.neural.task import Task
from tercet.learners.neural.trainer import Regularization, Trainer, WholeBatch
from tercet.learners.unsupervised import generator_of, given_array
from tercet.objectives.base import Loss, link_of
from tercet.objectives.penalties import split_penalties
from tercet.optimizers.base import Stop
from tercet.optimizers.first_order import FirstOrder
from tercet.representations.network import Network
from tercet.representations.network_kernels import EMBEDDING_WIDTH
from tercet.tables.splits import Splitter

_GAIN_AFTER_EMBEDDING = 1.5
_WHOLE_BATCH_ROWS = 384
_WEIGHTS, _BIASES = slice(-1), -1  # rows of a layer


class _Parts(list[Array]):
    """A network's weights or biases, as a list in which setting an item changes the network."""

    def __init__(self, owner: "MultilayerPerceptron", name: str, rows: int | slice) -> None:
        parts = (layer[rows] for layer in owner.representation_.layers)
        super().__init__(np.broadcast_to(part, part.shape) for part in parts)  # read-only views
        self._owner, self._name = owner, name

    def __setitem__(self, at: Any, part: Any) -> None:
        parts = list(getattr(self._owner, self._name))
        parts[at] = part
        setattr(self._owner, self._name, parts)
        super().__setitem__(slice(None), getattr(self._owner, self._name))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # a copy belongs to no network


class MultilayerPerceptron(NetworkSettings):
    """A feed-forward network, trained by backpropagation. Rumelhart, Hinton and Williams (1986)."""

    _takes_sparse = True
    representation_: Network

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights (inputs, units). Set the list or an item: the arrays are frozen."""
        return _Parts(self, "coefs_", _WEIGHTS)

    @coefs_.setter
    def coefs_(self, parts: Any) -> None:
        self._assign("coefs_", _WEIGHTS, parts)

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases, which can be set as `coefs_` can."""
        return _Parts(self, "intercepts_", _BIASES)

    @intercepts_.setter
    def intercepts_(self, parts: Any) -> None:
        self._assign("intercepts_", _BIASES, parts)

    def _assign(self, name: str, rows: int | slice, parts: Any) -> None:
        check_is_fitted(self, "representation_")
        layers = tuple(layer.copy() for layer in self.representation_.layers)
        if len(parts) != len(layers):
            raise ParameterError(f"{name} must have an array for each of {len(layers)} layers.")
        for at, (layer, part) in enumerate(zip(layers, parts, strict=True)):
            layer[rows] = given_array(f"{name}[{at}]", part, *layer[rows].shape)
        self.representation_ = replace(self.representation_, layers=layers)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from X and y. Validation rows turn early stopping on, and choose the epoch kept."""
        is_new = not (self.warm_start and hasattr(self, "representation_"))
        design, task = self._examples(X, y, sample_weight, is_new)
        optimizer, generator = self._chosen_optimizer(), generator_of(self.random_state)
        is_stochastic, held_out = isinstance(optimizer, FirstOrder), None
        if has_validation(X_val, y_val):
            if not is_stochastic:
                raise ParameterError("Validation rows need the optimizer Adam or GradientDescent.")
            held_out = self._examples(X_val, y_val, sample_weight_val, is_new=False)
        elif self.early_stopping and is_stochastic:
            train, held = self._hold_out(task)
            held_out, design, task = (design[held], task[held]), design[train], task[train]
        with threads(self.n_jobs), single_threaded_blas():
            network = self._start(design, task, generator) if is_new else self.representation_
            if is_stochastic:
                regimen = self._regimen(optimizer, len(task.y))
                trainer = self._trainer(network, design, task, regimen.bounds[1], generator)
                stop = self._descend(trainer, regimen, held_out, generator, is_new)
            else:
                n_slots = min(_WHOLE_BATCH_ROWS, len(task.y))
                stop = self._minimize(
                    self._trainer(network, design, task, n_slots, generator), optimizer
                )
        self._warn_unless_converged(stop, "Raise max_iter, or scale the columns.")
        return self

    def _partial_fit(self, design: Any, task: Task) -> Self:
        """Take one epoch, and go on from where the last call left the optimizer."""
        if self.early_stopping:
            raise ParameterError("partial_fit does not support early_stopping=True")
        is_new = not hasattr(self, "representation_")
        if is_new or not hasattr(self, "optimizer_state_"):
            self.optimizer_state_: tuple[Any, ...] = generator_of(self.random_state), 0, 0.0, 0.0
        generator, n_steps_done, velocity, mean_square = self.optimizer_state_
        seen = 0 if is_new else self.t_
        regimen = self._regimen(self._chosen_optimizer(), len(task.y), seen)
        with threads(self.n_jobs):
            network = self._start(design, task, generator) if is_new else self.representation_
            trainer = self._trainer(network, design, task, regimen.bounds[1], generator)
            trainer.descent.velocity[:], trainer.descent.mean_square[:] = velocity, mean_square
            trainer.n_steps_done = n_steps_done
            self._descend(trainer, replace(regimen, n_epochs=1), None, generator, is_new)
        return self

    def _task(self, y: Any, sample_weight: Any, n_rows: int, loss: Loss, is_new: bool) -> Task:
        raise NotImplementedError

    def _examples(self, X: Any, y: Any, sample_weight: Any, is_new: bool) -> tuple[Any, Task]:
        self._check_parameters()
        if is_new:
            self.__dict__.pop("representation_", None)
        design = self._learn_columns(X).matrix if is_new else self._rows(X)
        task = self._task(y, sample_weight, design.shape[0], self._objective().loss, is_new)
        if is_new:
            self.n_outputs_ = task.n_outputs
        elif task.n_outputs != self.n_outputs_:
            raise DataError(
                f"y has {task.n_outputs} outputs, but the network has {self.n_outputs_}."
            )
        if is_new and (check_target := getattr(task.loss, "check_target", None)):
            check_target(task.y)
        if task.weights.all():
            return design, task
        counted = np.flatnonzero(task.weights)
        return design[counted], task[counted]

    def _hold_out(self, task: Task) -> tuple[Array, Array]:
        are_classes = task.are_classes and task.y.ndim == 1
        strata = task.y if task.y.ndim == 1 else task.y[:, 0]
        split = Splitter(strata, self._seed(), are_classes=are_classes).hold_out(
            self.validation_fraction
        )
        if len(split.held_out) < 2:
            raise DataError(
                "The validation set is too small. Raise validation_fraction, or give more rows."
            )
        return split

    def _start(self, design: Any, task: Task, generator: np.random.RandomState) -> Network:
        embedding, n_inputs = None, design.shape[1]
        if self.n_knots is not None:
            if not isinstance(design, np.ndarray):
                raise ParameterError(
                    "n_knots needs dense input. Leave it None for a sparse matrix."
                )
            embedding = embedding_of(design, self.n_knots, generator)
            n_inputs += (EMBEDDING_WIDTH - 1) * len(embedding.columns) if embedding else 0
        sizes = [n_inputs, *hidden_sizes(self.hidden_layer_sizes, self.activation), task.n_outputs]
        gain = _GAIN_AFTER_EMBEDDING if embedding else 1.0
        layers = random_layers(sizes, self.activation, generator, gain)
        is_constant = not task.are_classes and len(task.y) > 1 and not np.ptp(task.y, axis=0).any()
        if is_standardized := is_constant or getattr(self, "standardize_target", False):
            layers[-1].fill(0)  # so the network starts as the best constant
        return Network(layers, self.activation, output_map(task, is_standardized), embedding)

    def _trainer(
        self,
        network: Network,
        design: Any,
        task: Task,
        n_slots: int,
        generator: np.random.RandomState,
    ) -> Trainer:
        l1, l2, _ = split_penalties(self._objective())
        regularization = Regularization(
            self.alpha, l1, l2, self.dropout, bool(self.average), self.embedding_rate
        )
        return Trainer(network, design, task, regularization, int(n_slots), generator)

    def _descend(
        self,
        trainer: Trainer,
        regimen: Regimen,
        held_out: tuple[Any, Task] | None,
        generator: np.random.RandomState,
        is_new: bool,
    ) -> Stop:
        validation = None
        if held_out:
            design, task = held_out
            by_loss = self.scoring == "loss" or (
                self.scoring is None and self.objective is not None
            )

            def score(scores: Matrix) -> float:
                with np.errstate(all="ignore"):
                    if by_loss:
                        return -task.mean_loss(scores) / trainer.loss_unit
                    return task.usual_score(scores)

            validation = Validation(trainer.start.rows(design), len(task.y), score)
        history = run_epochs(trainer, regimen, validation, generator)
        self._keep(trainer, history.has_diverged)
        descent = trainer.descent
        self.optimizer_state_ = (
            generator,
            trainer.n_steps_done,
            descent.velocity.copy(),
            descent.mean_square.copy(),
        )
        self.n_iter_, self.loss_ = len(history.losses), history.losses[-1]
        self.t_: int = (0 if is_new else self.t_) + self.n_iter_ * len(trainer.task.y)
        self.loss_curve_: list[float] = ([] if is_new else self.loss_curve_) + history.losses
        self.best_loss_ = None if validation else min(self.loss_curve_)
        self.best_epoch_ = history.best_epoch if validation else self.n_iter_
        self.validation_scores_ = history.validation_scores or None
        self.best_validation_score_ = max(history.validation_scores, default=None)
        return history.stop

    def _minimize(self, trainer: Trainer, optimizer: Any) -> Stop:
        problem = WholeBatch(trainer)
        outcome = optimizer.minimize(problem, problem.start)
        self.loss_ = problem.value_and_gradient(outcome.solution)[0]
        self._keep(trainer, not np.isfinite(self.loss_))
        self.__dict__.pop("optimizer_state_", None)
        self.n_iter_, self.t_ = outcome.n_iterations, 0
        self.loss_curve_ = outcome.history.tolist()
        # A search that finds no lower point has met a unit's kink, or the last digit of float32.
        has_settled = outcome.stop == "stalled" and outcome.n_iterations > 1
        return "converged" if has_settled else outcome.stop

    def _keep(self, trainer: Trainer, has_diverged: bool) -> None:
        if has_diverged or not np.isfinite(trainer.descent.parameters).all():
            raise DataError(
                f"{type(self).__name__} diverged: its weights are no longer finite. Scale the "
                "columns and the target, or lower the learning rate."
            )
        self.representation_, self.link_ = trainer.network(), link_of(trainer.task.loss)
        self.n_layers_ = len(self.representation_.sizes)
        self.out_activation_ = "exp" if self.link_ == "log" else "identity"
        if self.link_ == "logit":
            is_logistic = trainer.task.is_columnwise or self.n_outputs_ == 1
            self.out_activation_ = "logistic" if is_logistic else "softmax"
