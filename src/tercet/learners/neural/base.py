"""What the two multilayer perceptrons share: their parameters, and the course of a fit."""

import functools
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.core.parameters import check_number, has_validation
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.base import as_data_errors
from tercet.learners.neural.epochs import Regimen, Validation, run_epochs
from tercet.learners.neural.initial import embedding_of, output_map, random_layers
from tercet.learners.neural.task import Task
from tercet.learners.neural.trainer import Regularization, Trainer, WholeBatch
from tercet.learners.solvers import optimizer_for
from tercet.learners.supervised import Supervised
from tercet.objectives.base import Loss, Objective, link_of
from tercet.objectives.penalties import split_penalties
from tercet.optimizers.base import Stop
from tercet.optimizers.first_order import FirstOrder
from tercet.optimizers.schedules import SCHEDULES
from tercet.representations.network import Network
from tercet.representations.network_kernels import ACTIVATIONS, EMBEDDING_WIDTH
from tercet.tables.splits import Splitter

_BATCH_ROWS = 200
_GAIN_AFTER_EMBEDDING = 1.5
_WHOLE_BATCH_ROWS = 384
_MINI_BATCH_OPTIMIZERS = ["Adam", "GradientDescent"]
_OPTIMIZERS = [*_MINI_BATCH_OPTIMIZERS, "QuasiNewton", "ConjugateGradient"]
_RANGES = {
    "alpha": "[0, inf)",
    "learning_rate_init": "(0, inf)",
    "power_t": "[0, inf)",
    "tol": "[0, inf)",
    "validation_fraction": "[0, 1)",
    "n_iter_no_change": "[1, inf]",
    "dropout": "[0, 1)",
    "embedding_rate": "[0, inf)",
}


class MultilayerPerceptron(Supervised):
    """A feed-forward network, trained by backpropagation. Rumelhart, Hinton and Williams (1986).

    The parameters and attributes of scikit-learn's class mean the same here, and the same
    `random_state` draws the same first weights and batches. It computes in float32.

    Parameters
    ----------
    activation : "relu", "tanh", "logistic", "identity", or "silu" (x times its logistic).
    objective : A loss from `tercet.objectives` or your own, with any L1 and L2 penalties on the
        weights. They add to `alpha`.
    optimizer : `Adam`, `GradientDescent`, `QuasiNewton` or `ConjugateGradient`, in place of
        `solver` and its settings. Its `batch_size` and `max_iter`, unless None, replace these here.
    dropout : The share of the hidden units that each training row goes without.
    average : Keep a running average of the weights over the latest steps, and predict with that.
    n_knots : Give each column that is not a flag a learned piecewise-linear embedding, with this
        many knots at its quantiles. Such columns need no scaling. Dense input only.
    embedding_rate : The embeddings' learning rate, as a multiple of the weights'. Less is smoother.
    scoring : What early stopping watches: "loss", or "score" for accuracy or R squared. The
        default is "score", or "loss" if there is an `objective`.
    n_jobs : The number of threads, by default one for each core. It never changes the model.

    Attributes
    ----------
    best_epoch_ : The epoch whose weights were kept. `n_iter_` counts all that were run.
    """

    _takes_sparse = True
    _losses: ClassVar[tuple[Loss, ...]]
    representation_: Network

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        objective: Loss | Objective | None = None,
        optimizer: Any = None,
        dropout: float = 0.0,
        average: bool = False,
        n_knots: int | None = None,
        embedding_rate: float = 1.0,
        scoring: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.solver = solver
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.n_iter_no_change = n_iter_no_change
        self.max_fun = max_fun
        self.objective = objective
        self.optimizer = optimizer
        self.dropout = dropout
        self.average = average
        self.n_knots = n_knots
        self.embedding_rate = embedding_rate
        self.scoring = scoring
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {type(loss).__name__: _optimizers_for(Objective(loss)) for loss in cls._losses}

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights (inputs, units), as read-only views of `representation_`."""
        return [_read_only(layer[:-1]) for layer in self.representation_.layers]

    @property
    def intercepts_(self) -> list[Array]:
        return [_read_only(layer[-1]) for layer in self.representation_.layers]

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
        optimizer, generator = self._optimizer(), self._generator()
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
            self.optimizer_state_: tuple[Any, ...] = self._generator(), 0, 0.0, 0.0
        generator, n_steps_done, velocity, mean_square = self.optimizer_state_
        seen = 0 if is_new else self.t_
        regimen = self._regimen(self._optimizer(), len(task.y), seen)
        with threads(self.n_jobs):
            network = self._start(design, task, generator) if is_new else self.representation_
            trainer = self._trainer(network, design, task, regimen.bounds[1], generator)
            trainer.descent.velocity[:], trainer.descent.mean_square[:] = velocity, mean_square
            trainer.n_steps_done = n_steps_done
            self._descend(trainer, replace(regimen, n_epochs=1), None, generator, is_new)
        return self

    def _can_fit_in_parts(self) -> bool:
        if self.optimizer is None:
            return self.solver != "lbfgs"
        return isinstance(self.optimizer, FirstOrder)

    def _task(self, y: Any, sample_weight: Any, n_rows: int, loss: Loss, is_new: bool) -> Task:
        raise NotImplementedError

    def _default_loss(self) -> Loss:
        return self._losses[0]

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
        sizes = [n_inputs, *self._hidden_sizes(), task.n_outputs]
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

    def _regimen(self, optimizer: FirstOrder, n_rows: int, n_seen: int = 0) -> Regimen:
        asked = optimizer.batch_size or self.batch_size
        size = min(n_rows, _BATCH_ROWS if asked == "auto" else int(asked))
        bounds = np.append(np.arange(0, n_rows, size), n_rows)
        if self.optimizer is not None:  # even batches, since a last one of a few rows is all noise
            bounds = -(-np.arange(len(bounds)) * n_rows // (len(bounds) - 1))
        elif optimizer.schedule == "invscaling":
            schedule = functools.partial(_by_rows_seen, n_seen, n_rows, self.power_t)
            optimizer = replace(optimizer, schedule=schedule)
        n_epochs = optimizer.max_iter or self.max_iter
        stopping = self.tol, self.n_iter_no_change
        return Regimen(optimizer, bounds, n_epochs, self.shuffle, *stopping, bool(self.verbose))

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

    def _generator(self) -> np.random.RandomState:
        with as_data_errors():
            return check_random_state(self.random_state)  # type: ignore[no-any-return]

    def _hidden_sizes(self) -> list[int]:
        given = self.hidden_layer_sizes
        sizes = list(given) if hasattr(given, "__iter__") else [given]
        for size in sizes:
            check_number("Each of hidden_layer_sizes", size, "[1, 1e6]", whole=True)
        return list(map(int, sizes))

    def _objective(self) -> Objective:
        default = self._default_loss()
        return Objective.of(default if self.objective is None else self.objective)

    def _optimizer(self) -> Any:
        optimizer, objective = self.optimizer, self._objective()
        if optimizer is None:
            optimizer = optimizer_for(
                self.solver,
                ("adam", "sgd", "lbfgs"),
                learning_rate=self.learning_rate_init,
                schedule=self.learning_rate if self.solver == "sgd" else "constant",
                max_iter=min(self.max_iter, self.max_fun) if self.solver == "lbfgs" else None,
                nesterov=self.nesterovs_momentum,
                **{
                    name: getattr(self, name)
                    for name in ("tol", "momentum", "beta_1", "beta_2", "epsilon")
                },
            )
        allowed = _MINI_BATCH_OPTIMIZERS if self.dropout else _optimizers_for(objective)
        if not any(kind.__name__ in allowed for kind in type(optimizer).__mro__):
            obstacle = "dropout" if self.dropout else objective
            raise ParameterError(
                f"{optimizer!r} cannot fit a network with {obstacle}. "
                f"These optimizers can: {', '.join(allowed)}."
            )
        return optimizer

    def _check_parameters(self) -> None:
        for name, allowed in _RANGES.items():
            check_number(name, getattr(self, name), allowed)
        for name in ("max_iter", "max_fun"):
            check_number(name, getattr(self, name), "[1, inf)", whole=True)
        if self.batch_size != "auto":
            check_number("batch_size", self.batch_size, "[1, inf)", whole=True)
        if self.n_knots is not None:
            check_number("n_knots", self.n_knots, "[2, 1024]", whole=True)
        choices = {
            "activation": ACTIVATIONS,
            "learning_rate": SCHEDULES,
            "scoring": ("loss", "score"),
        }
        for name, known in choices.items():
            value = getattr(self, name)
            if value not in tuple(known) and (name, value) != ("scoring", None):
                raise ParameterError(
                    f"There is no {name} {value!r}. {suggestion(str(value), known)}"
                )
        if others := split_penalties(self._objective())[2]:
            raise ParameterError(f"A network takes only L1 and L2 penalties, not {others[0]!r}.")


def _optimizers_for(objective: Objective) -> list[str]:
    has_kinks = hasattr(objective.loss, "kinks") or split_penalties(objective)[0] > 0
    return list(_MINI_BATCH_OPTIMIZERS if has_kinks else _OPTIMIZERS)


def _by_rows_seen(n_seen: int, n_rows: int, power: float, epochs: Vector, _planned: int) -> Vector:
    """scikit-learn's "invscaling", which counts rows and moves once an epoch."""
    return np.asarray((n_seen + np.floor(epochs) * n_rows + 1) ** -power)


def _read_only(view: Array) -> Array:
    view.flags.writeable = False
    return view
