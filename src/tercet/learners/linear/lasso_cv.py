"""The lasso that chooses its strength."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map
from tercet.learners.linear import fitting
from tercet.learners.linear.cross_validated import CrossValidated, first_best, grid_of
from tercet.learners.linear.design import Design, expect_finite
from tercet.learners.linear.editable import EditableRegressor
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.fitting import Fit
from tercet.learners.linear.products import ProductProblem, Products
from tercet.learners.linear.regressors import squared_error
from tercet.learners.linear.row_losses import RowLoss
from tercet.objectives import L1, Objective, SquaredError
from tercet.optimizers import CoordinateDescent
from tercet.tables.splits import Split


class LassoCV(CrossValidated, EditableRegressor):
    """`Lasso` with the alpha of least cross-validated squared error.

    `alphas` is a list, or a count from the least alpha that leaves all coefficients at 0 down to
    `eps` times that.

    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> LassoCV().fit(X, 2 * X[:, 0]).coef_.round(2).tolist()
    [2.0, 0.0, 0.0]
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,  # noqa: N803
        cv: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"SquaredError + L1": ["CoordinateDescent"]}

    def _has_columns(self, y: Any) -> bool:
        return False

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        return [squared_error(L1(self.alpha_), self.positive)]

    def _optimizer(
        self, objective: Objective | None = None, examples: Examples | None = None
    ) -> CoordinateDescent:
        return CoordinateDescent(self.max_iter, self.tol)

    def _choose(self, training: Training, splits: Callable[[], list[Split]]) -> None:
        design, folds = Design.of(training.rows, training.weights, self.fit_intercept), splits()
        if fitting.is_narrow(design, 300) and design.n_columns <= 2 * design.n_rows:
            errors, whole = self._errors_from_products(design, training.y, folds)
        else:
            covariances, whole = _covariances(design, training.y, self.fit_intercept), None
            self.alphas_ = self._alphas(covariances)
            is_long = np.inf if design.sweep_nanoseconds(1) > 100_000 else 0
            errors = parallel_map(lambda split: self._errors(training, split), folds, is_long)
        self.mse_path_ = np.transpose(errors)
        self.alpha_ = float(self.alphas_[first_best(-self.mse_path_.mean(axis=1))])
        if whole is None:
            self._fit(Examples.of(training, self._intercept()))
        else:
            fit = fitting.fit_products(whole, self._objectives(1.0, 1)[0], self._optimizer(), None)
            self._record(fit, self._optimizer(), "identity")

    def _record(self, fit: Fit, optimizer: Any, link: str) -> None:
        super()._record(fit, optimizer, link)
        (self.dual_gap_,) = fit.dual_gaps

    def _alphas(self, covariances: Vector) -> Vector:
        if not isinstance(self.alphas, numbers.Integral):
            return np.sort(grid_of("alphas", self.alphas, "[0, inf)"))[::-1].copy()
        check_number("alphas", self.alphas, "[1, 1e6]", whole=True)
        check_number("eps", self.eps, "(0, 1]")
        highest = (covariances if self.positive else np.abs(covariances)).max()
        if highest <= 0:  # every strength gives the same fit
            return np.full(int(self.alphas), np.finfo(np.float64).resolution)
        return np.asarray(highest * self.eps ** np.linspace(0, 1, int(self.alphas)))

    def _errors(self, training: Training, split: Split) -> Vector:
        objectives = [squared_error(L1(alpha), self.positive) for alpha in self.alphas_]
        fits = self._path(training.part(split.train), objectives)
        held = training.part(split.held_out)
        self._warn_unless_converged(fitting.worst_stop(fits), "Raise max_iter.")
        squares = [np.square(fit.plane.scores(held.rows) - held.y)[:, 0] for fit in fits]
        return np.asarray(np.average(squares, axis=1, weights=held.weights))

    def _errors_from_products(
        self, design: Design, Y: Matrix, folds: list[Split]
    ) -> tuple[list[Vector], Products]:
        """Where the folds part the rows, each row's products are taken once for all of them."""

        def products_of(picks: Indices | None) -> Products:
            return Products.of(design, Y, self.fit_intercept, picks)

        def covers(parts: Sequence[Indices]) -> bool:
            return bool(np.all(np.bincount(np.concatenate(parts), minlength=len(Y)) == 1))

        held = [products_of(split.held_out) for split in folds]
        if covers([split.held_out for split in folds]) and all(map(covers, folds)):
            whole = replace(held[0], gram=np.sum([part.gram for part in held], axis=0))
            train = [replace(whole, gram=whole.gram - part.gram) for part in held]
        else:
            whole, train = products_of(None), [products_of(split.train) for split in folds]
        width = design.n_columns
        self.alphas_ = self._alphas(whole.covariance[-1, :width])

        def errors(fold: int) -> Vector:
            problem = ProductProblem(train[fold], 0.0)
            means, gram = train[fold].means, held[fold].gram
            slopes, stop = problem.lasso_path(self._optimizer(), self.alphas_, self.positive)
            self._warn_unless_converged(stop, "Raise tol.")
            residual = np.column_stack(
                [slopes, means[-1] - slopes @ means[:width], -np.ones(len(slopes))]
            )
            squares = np.einsum("ij,ij->i", residual @ gram, residual) / gram[width, width]
            return np.asarray(np.maximum(squares, 0))

        return parallel_map(errors, range(len(folds)), np.inf if width > 100 else 0), whole


def _covariances(design: Design, Y: Matrix, has_intercept: bool) -> Vector:
    y = Y[:, 0] - has_intercept * design.shares[: len(Y)] @ Y
    loss = RowLoss(SquaredError(), y, design.shares, 1)
    expect_finite(design.spread.squares)
    return -design.sweep(np.zeros((1, design.n_columns + 1)), loss)[1][0, :-1]
