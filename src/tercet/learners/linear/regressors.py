"""The named linear regressors. Their parameters are scikit-learn's."""

import math
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Vector
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import as_csr
from tercet.learners.linear import fitting
from tercet.learners.linear.editable import EditableRegressor
from tercet.learners.linear.examples import Examples
from tercet.learners.linear.fitting import Fit
from tercet.learners.linear.inference import MOST_PARAMETERS
from tercet.learners.solvers import configured, optimizer_for
from tercet.objectives import L2, ElasticNetPenalty, Objective, Penalty, SquaredError
from tercet.objectives.penalties import NonNegative
from tercet.optimizers import CoordinateDescent
from tercet.representations.hyperplane import Hyperplane

_RIDGE_SOLVERS = "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"


def squared_error(penalty: Penalty, is_positive: bool = False) -> Objective:
    return Objective(SquaredError(), (penalty, NonNegative()) if is_positive else (penalty,))


class LinearRegression(EditableRegressor):
    """Ordinary least squares. Where columns are collinear, the shortest coefficients that fit.

    >>> model = LinearRegression().fit([[0], [1], [2], [3]], [1.0, 3.5, 4.5, 7.0])
    >>> model.summary()
    term       estimate  standard error       t   p-value      2.5%   97.5%
    intercept      1.15         0.39686  2.8977   0.10132  -0.55756  2.8576
    x0              1.9         0.21213  8.9567  0.012237   0.98727  2.8127
    """

    _keeps_one_column = True

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,  # noqa: N803
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError": ["Newton"]}

    @property
    def singular_(self) -> Vector:
        """Return the singular values of the centred rows."""
        if self.root_ is None:
            raise AttributeError("singular_ is kept for up to 1,000 columns, if fewer than rows.")
        values = np.linalg.svd(self.root_, compute_uv=False)
        return np.append(values, np.zeros(self.n_features_in_ - len(values)))

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        return [squared_error(L2(0.0), self.positive)]

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        return configured(fitting.default_optimizer(objective, examples), tol=self.tol)

    def _fit(self, examples: Examples, start: Hyperplane | None = None) -> Fit:
        fit = super()._fit(examples, start)
        solution, root = fit.solution, None
        self.rank_ = solution.rank if solution else None
        if solution and solution.root is not None and self.n_features_in_ <= MOST_PARAMETERS:
            root = solution.root * math.sqrt(examples.total_weight)
        self.root_ = root
        return fit


class Ridge(EditableRegressor):
    """Minimizes ||y - X w||^2 + alpha ||w||^2. Hoerl and Kennard (1970).

    >>> Ridge(alpha=2.0).fit([[-1], [1]], [0, 4]).coef_.round(6).tolist()
    [1.0]
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,  # noqa: N803
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + L2": ["Newton", "QuasiNewton"]}

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        alphas = np.ravel(self.alpha).tolist()
        if len(alphas) not in (1, n_outputs):
            raise ParameterError(f"alpha has {len(alphas)} values for {n_outputs} targets.")
        for alpha in alphas:
            check_number("alpha", alpha, "[0, inf)")
        return [squared_error(L2(alpha / total_weight), self.positive) for alpha in alphas]

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        limits = {"max_iter": self.max_iter, "tol": self.tol}
        named = optimizer_for(self.solver, _RIDGE_SOLVERS, **limits)
        automatic = "lbfgs" if self.positive else "cholesky" if examples.is_dense else "sparse_cg"
        self.solver_ = automatic if self.solver == "auto" else self.solver
        if named and not self.positive:
            return named
        return configured(fitting.default_optimizer(objective, examples), **limits)


class ElasticNet(EditableRegressor):
    """Minimizes mean((y - X w)^2) / 2 + `ElasticNetPenalty(alpha, l1_ratio)`.

    >>> ElasticNet(alpha=1.0).fit([[-1], [1]], [0, 4]).coef_.round(6).tolist()
    [1.0]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,  # noqa: N803
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Learn from X and y, which may be Dask collections. The input is always checked."""
        return super().fit(X, y, sample_weight)

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + ElasticNetPenalty": ["CoordinateDescent"]}

    @property
    def sparse_coef_(self) -> Any:
        """Return `coef_` as a sparse matrix."""
        return as_csr(self.coef_)

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        check_number("alpha", self.alpha, "[0, inf)")
        check_number("l1_ratio", self.l1_ratio, "[0, 1]")
        return [squared_error(ElasticNetPenalty(self.alpha, self.l1_ratio), self.positive)]

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        return CoordinateDescent(self.max_iter, self.tol)

    def _record(self, fit: Fit, optimizer: Any, link: str) -> None:
        super()._record(fit, optimizer, link)
        self.dual_gap_ = fit.dual_gaps[0] if len(fit.dual_gaps) == 1 else np.array(fit.dual_gaps)

    def _count(self, fit: Fit) -> Any:
        return fit.n_iterations if len(fit.n_iterations) > 1 else fit.n_iterations[0]


class Lasso(ElasticNet):
    """Minimizes mean((y - X w)^2) / 2 + alpha ||w||_1. Tibshirani (1996).

    >>> Lasso(alpha=0.5).fit([[-1, 0.1], [1, 0.2]], [0, 4]).coef_.round(6).tolist()
    [1.5, 0.0]
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,  # noqa: N803
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        super().__init__(
            alpha,
            l1_ratio=1.0,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            copy_X=copy_X,
            tol=tol,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
        )

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + L1": ["CoordinateDescent"]}
