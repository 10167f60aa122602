"""Linear models with any objective and any optimizer."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from tercet import objectives
from tercet.core.errors import DataError, ParameterError
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.linear import fitting
from tercet.learners.linear.base import LinearModel
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.online.linear import OnlineClassifier, OnlineRegressor
from tercet.objectives import L2, KLDivergence, LogLoss, Loss, Objective, SquaredError
from tercet.objectives.base import link_of


class _AnyPairing(LinearModel):
    objective: Loss | Objective | None
    optimizer: Any

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        return super()._optimizer(objective, examples) if self.optimizer is None else self.optimizer


class LinearRegressor(_AnyPairing, OnlineRegressor):
    """The hyperplane that minimizes a loss's weighted mean over the rows, plus penalties.

    Parameters
    ----------
    objective : A loss from `tercet.objectives` or your own, with any penalties added to it. The
        default is `SquaredError()`.
    optimizer : One from `tercet.optimizers`. The default is the fastest for the objective.
    fit_intercept : Whether the scores have a constant term. It is never penalized.
    n_jobs : The number of threads, by default one for each core. It never changes the model.

    >>> from tercet.objectives import AbsoluteError
    >>> X, y = [[0], [1], [2], [3], [4]], [1, 3, 500, 7, 9]
    >>> LinearRegressor(AbsoluteError()).fit(X, y).predict([[5]]).round(6).tolist()
    [11.0]
    """

    def __init__(
        self,
        objective: Loss | Objective | None = None,
        optimizer: Any = None,
        *,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.fit_intercept = fit_intercept
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        names = "SquaredError Huber Poisson AbsoluteError Quantile EpsilonInsensitive".split()  # noqa: SIM905
        return fitting.pairings_of([getattr(objectives, name)() for name in names])

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        objective = SquaredError() if self.objective is None else self.objective
        return [Objective.of(objective, needs_gradient=False)]


class LinearClassifier(_AnyPairing, OnlineClassifier):
    """A hyperplane for each class, or one for two classes. `LinearRegressor` has the parameters.

    The default objective is `LogLoss() + L2(1e-4)`. There are probabilities if the loss's link is
    "logit". Under `KLDivergence`, y may be a probability for each row and class, or the second of
    two classes' probability. `ErrorRate`, `FScore` and `CostMatrix` are minimized as they are by
    `EvolutionStrategy` or `GeneticAlgorithm`, which need no gradient.

    >>> from tercet.objectives import L1, Hinge
    >>> from tercet.optimizers import LinearProgram
    >>> X, y = [[0, 5], [1, 4], [3, 5], [4, 4]], ["a", "a", "b", "b"]
    >>> LinearClassifier(Hinge() + L1(0.01), LinearProgram()).fit(X, y).coef_.round(3).tolist()
    [[1.0, 0.0]]
    """

    def __init__(
        self,
        objective: Loss | Objective | None = None,
        optimizer: Any = None,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        losses = [LogLoss(), KLDivergence(), objectives.Hinge(), objectives.SquaredHinge()]
        measures = objectives.CostMatrix(1 - np.eye(2)), objectives.ErrorRate(), objectives.FScore()
        return fitting.pairings_of([*losses, *measures])  # type: ignore[list-item]

    @property
    def _objective(self) -> Objective:
        objective = LogLoss() + L2(1e-4) if self.objective is None else self.objective
        return Objective.of(objective, needs_gradient=False)

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        loss = self._objective.loss
        if type(loss).__module__ == SquaredError.__module__:
            raise ParameterError(f"{loss!r} is a loss for numbers: use LinearRegressor.")
        return [self._objective]

    def _has_probabilities(self) -> bool:
        if self.objective is None:
            return True
        return link_of(getattr(self.objective, "loss", self.objective)) == "logit"  # type: ignore[arg-type]

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        shape: Any = np.shape(y) if isinstance(self._objective.loss, KLDivergence) else ()
        if (
            len(shape) == 1
            and (cells := np.asarray(y)).dtype.kind == "f"
            and np.modf(cells)[0].any()
        ):
            y, shape = np.column_stack([1 - cells, cells]), (len(cells), 2)
        if len(shape) != 2 or shape[1] < 2:
            return super()._training(X, y, sample_weight)
        if self.class_weight is not None:
            raise DataError("class_weight needs one class for each row. Use sample_weight.")
        rows = self._learn_columns(X).matrix
        with as_data_errors():
            shares = check_array(y, dtype=np.float64, input_name="y")
        n_rows, n_classes = len(self._column(shares[:, 0], rows.shape[0])), shares.shape[1]
        self.classes_ = np.array(list(getattr(y, "columns", range(n_classes))))
        weights = checked_weights(sample_weight, n_rows)
        return Training(rows, shares, weights, 1 if n_classes == 2 else n_classes)
