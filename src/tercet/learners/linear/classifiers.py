"""The named linear classifiers. Their parameters are scikit-learn's."""

import math
import warnings
from typing import Any

import numpy as np

from tercet.core.errors import ParameterError, suggestion
from tercet.core.parameters import check_number
from tercet.learners.linear import fitting
from tercet.learners.linear.editable import EditableClassifier
from tercet.learners.linear.examples import Examples, Intercept
from tercet.learners.linear.fitting import Fit
from tercet.learners.solvers import configured, optimizer_for
from tercet.objectives import (
    L1,
    L2,
    ElasticNetPenalty,
    Hinge,
    LogLoss,
    Loss,
    Objective,
    SquaredHinge,
)
from tercet.optimizers import CoordinateDescent, QuasiNewton
from tercet.optimizers.base import check_limits

_LOGISTIC_SOLVERS = "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"


def penalized(loss: Loss, C: float, l1_ratio: float, total_weight: float) -> Objective:
    """Write C * summed loss + penalty as a mean loss plus a penalty."""
    check_number("C", C, "(0, inf]")
    check_number("l1_ratio", l1_ratio, "[0, 1]")
    return Objective(loss, (ElasticNetPenalty(1 / (C * total_weight), l1_ratio),))


def choose(name: str, given: Any, choices: dict[Any, Any]) -> Any:
    if not (isinstance(given, str | None) and given in choices):
        known = map(str, choices)
        raise ParameterError(f"{name} cannot be {given!r}. {suggestion(str(given), known)}")
    return choices[given]


def _penalized_intercept(is_fitted: bool, scaling: float) -> Intercept:
    check_number("intercept_scaling", scaling, "(0, inf)")
    return Intercept(bool(is_fitted), float(scaling))


class LogisticBase(EditableClassifier):
    _assigned_link = "logit"
    solver: str
    max_iter: int
    tol: float
    intercept_scaling: float

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {
            "LogLoss + L2": ["QuasiNewton", "Newton"],
            "LogLoss + L1": ["CoordinateDescent"],
            "LogLoss + ElasticNetPenalty": ["CoordinateDescent"],
        }

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        limits = {"max_iter": self.max_iter, "tol": self.tol}
        named = optimizer_for(self.solver, _LOGISTIC_SOLVERS, **limits)
        if named and named.takes(objective):
            return named
        return configured(fitting.default_optimizer(objective, examples), **limits)

    def _intercept(self) -> Intercept:
        if self.solver == "liblinear" and len(self.classes_) == 2:
            return _penalized_intercept(self.fit_intercept, self.intercept_scaling)
        return super()._intercept()


class LogisticRegression(LogisticBase):
    """Minimizes C * summed `LogLoss` + `ElasticNetPenalty(1, l1_ratio)`.

    With C=inf this is maximum likelihood, and `summary()` gives standard errors.

    >>> model = LogisticRegression().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.predict_proba([[3]]).round(3).tolist()
    [[0.192, 0.808]]
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "lbfgs",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        l1_ratio = l1_ratio_of(self.penalty, self.l1_ratio)
        if self.penalty is None and self.C not in (1, math.inf):
            warnings.warn(f"With penalty=None, C={self.C} has no effect.", stacklevel=4)
        inverse_strength = math.inf if self.penalty is None else self.C
        return [penalized(LogLoss(), inverse_strength, l1_ratio, total_weight)]

    def _count(self, fit: Fit) -> Any:
        return np.array([super()._count(fit)], np.int32)


def l1_ratio_of(penalty: Any, l1_ratio: Any) -> Any:
    given = 0.0 if l1_ratio is None else l1_ratio
    ratios = {"l2": 0.0, "l1": 1.0, "elasticnet": given, "deprecated": given, None: 0.0}
    ratio = choose("penalty", penalty, ratios)
    if penalty == "elasticnet" and l1_ratio is None:
        raise ParameterError('penalty="elasticnet" needs an l1_ratio from 0 to 1.')
    if given not in (0, ratio):
        warnings.warn(f"With penalty={penalty!r}, l1_ratio={given} has no effect.", stacklevel=5)
    return ratio


class LinearSVC(EditableClassifier):
    """Minimizes C * summed `SquaredHinge` or `Hinge` + `L2(1)` or `L1(1)`, one class at a time.

    As in LIBLINEAR (Fan and others, 2008), the intercept is penalized as the coefficient of a
    column that holds `intercept_scaling`. `LinearClassifier` leaves it free.

    >>> LinearSVC().fit([[-2], [-1], [1], [2]], [0, 0, 1, 1]).coef_.round(3).tolist()
    [[0.8]]
    """

    _assigned_link = "margin"

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        every = fitting.pairings_of([SquaredHinge(), Hinge()])
        return {name: able[:1] for name, able in every.items() if name.endswith(("L1", "L2"))}

    def _has_probabilities(self) -> bool:
        return False

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        choose("multi_class", self.multi_class, {"ovr": None})
        check_number("C", self.C, "(0, inf)")
        loss = choose("loss", self.loss, {"squared_hinge": SquaredHinge(), "hinge": Hinge()})
        penalty = choose("penalty", self.penalty, {"l2": L2, "l1": L1})
        return [loss + penalty(1 / (self.C * total_weight))]

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        kind = fitting.default_optimizer(objective, examples)
        if kind in (QuasiNewton, CoordinateDescent):
            return kind(self.max_iter, self.tol)
        # A program counts steps of another size, and its tolerance is on the objective's value.
        check_limits(self.max_iter, self.tol)
        return configured(kind, tol=max(self.tol / 10, 1e-12))

    def _intercept(self) -> Intercept:
        return _penalized_intercept(self.fit_intercept, self.intercept_scaling)
