"""A multilayer perceptron's parameters, and the objective, optimizer and batches that they mean."""

import functools
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.learners.neural.epochs import Regimen
from tercet.learners.neural.initial import hidden_sizes
from tercet.learners.solvers import optimizer_for
from tercet.learners.supervised import Supervised
from tercet.learners.unsupervised import check_choice
from tercet.objectives.base import Loss, Objective
from tercet.objectives.penalties import split_penalties
from tercet.optimizers.first_order import FirstOrder
from tercet.optimizers.schedules import SCHEDULES

_BATCH_ROWS = 200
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


class NetworkSettings(Supervised):
    """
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

    _losses: ClassVar[tuple[Loss, ...]]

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

    def _can_fit_in_parts(self) -> bool:
        if self.optimizer is None:
            return self.solver != "lbfgs"
        return isinstance(self.optimizer, FirstOrder)

    def _default_loss(self) -> Loss:
        return self._losses[0]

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

    def _objective(self) -> Objective:
        default = self._default_loss()
        return Objective.of(default if self.objective is None else self.objective)

    def _chosen_optimizer(self) -> Any:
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
        hidden_sizes(self.hidden_layer_sizes, self.activation)
        check_choice("learning_rate", self.learning_rate, SCHEDULES)
        if self.scoring is not None:
            check_choice("scoring", self.scoring, ("loss", "score"))
        if others := split_penalties(self._objective())[2]:
            raise ParameterError(f"A network takes only L1 and L2 penalties, not {others[0]!r}.")


def _optimizers_for(objective: Objective) -> list[str]:
    has_kinks = hasattr(objective.loss, "kinks") or split_penalties(objective)[0] > 0
    return list(_MINI_BATCH_OPTIMIZERS if has_kinks else _OPTIMIZERS)


def _by_rows_seen(n_seen: int, n_rows: int, power: float, epochs: Vector, _planned: int) -> Vector:
    """scikit-learn's "invscaling", which counts rows and moves once an epoch."""
    return np.asarray((n_seen + np.floor(epochs) * n_rows + 1) ** -power)
