"""What the kernel machines share: their kernel, their solver and their fitted attributes."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import as_csr
from tercet.learners.supervised import Supervised
from tercet.learners.svm.machines import Fit, Recipe
from tercet.objectives import Loss
from tercet.optimizers.quadratic_program import QuadraticProgram
from tercet.representations.calibration import Calibrated
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.kernel_expansion import KernelExpansion, KernelFunction, OneVersusOne
from tercet.representations.similarity import KINDS
from tercet.representations.sparse_rows import SparseRows
from tercet.tables.features import Target

# What an infinite C stands for. Rows that no margin can part would have no solution under it.
_HARD_MARGIN = 1e10


class SupportVectorMachine(Supervised):
    """
    Parameters
    ----------
    C : The cost of a row's loss, against |w|^2 / 2. A row's weight multiplies it. Infinity,
        for a hard margin, acts as 1e10.
    kernel : "rbf", "linear", "poly", "sigmoid", "precomputed", or a function of two matrices.
        With a function, X may also be a list of any objects, such as strings.
    gamma : The kernel's scale: a number, "scale" for 1 / (features * X.var()), or "auto" for
        1 / features.
    degree, coef0 : The power of "poly", and the constant of "poly" and "sigmoid".
    tol : How far a row may break the optimality conditions.
    max_iter : The most steps for one machine, or -1 for 50 million and 1,000 a row.
    shrinking : Set rows aside while they are far from moving. It changes only the time taken.
    cache_size : Megabytes of the kernel matrix to keep for a machine, if rows are wide or sparse.
    n_jobs : The number of threads, by default one for each core. It never changes the model.

    Attributes
    ----------
    support_ : The support vectors' positions in X.
    gamma_ : The number that `gamma` came to.
    """

    _takes_sparse = True
    _loss_kind: ClassVar[type]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = not tags.input_tags.pairwise
        return tags

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {cls._loss_kind.__name__: [QuadraticProgram.__name__]}

    def _fit(self, X: Any, target: Target, loss: Loss, gamma_weights: Vector | None) -> Recipe:
        """Learn from rows that `_training_rows` gave, and return how."""
        check_number("C", self.C, "(0, inf]")
        function, optimizer = self._kernel_and_optimizer(X, gamma_weights)
        cost = _HARD_MARGIN if math.isinf(self.C) else self.C
        recipe = Recipe(function, loss, cost, optimizer, self.cache_size * 2**20)
        self._keep(recipe.fit(X, target))
        return recipe

    def _kernel_and_optimizer(
        self, X: Any, gamma_weights: Vector | None
    ) -> tuple[KernelFunction, QuadraticProgram]:
        self._check_parameters()
        self.gamma_ = self._resolved_gamma(X, gamma_weights)
        kind = "precomputed" if callable(self.kernel) else self.kernel
        function = KernelFunction(kind, self.gamma_, float(self.coef0), int(self.degree))
        max_iter = None if self.max_iter == -1 else self.max_iter
        return function, QuadraticProgram(max_iter, self.tol, bool(self.shrinking))

    def _keep(self, fit: Fit) -> None:
        self.representation_, expansion, support, machines = fit
        # A linear model predicts with its hyperplanes. Only then is the expansion held apart.
        self.linear_expansion_ = expansion if self.kernel == "linear" else None
        self.support_ = support.astype(np.int32)
        self.n_iter_: Any = np.array([machine.n_iterations for machine in machines])
        stops = sorted({machine.stop for machine in machines})
        self.fit_status_ = int(stops != ["converged"])
        self._warn_unless_converged(stops[-1], "Scale the columns, or raise max_iter or tol.")

    def _training_rows(self, X: Any) -> Any:
        rows: Any
        if callable(self.kernel) and not _is_table(X):
            for name in ("schema_", "n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
            rows, self.shape_fit_ = list(X), (len(X),)
        else:
            rows = self._learn_columns(X).matrix
            self.shape_fit_ = rows.shape
        if callable(self.kernel):
            self.training_rows_ = rows.copy()
        rows = self._similarities(rows)
        if (callable(self.kernel) or self.kernel == "precomputed") and len(set(rows.shape)) > 1:
            raise DataError(f"Precomputed matrix must be a square matrix, got shape {rows.shape}.")
        return rows

    def _similarities(self, rows: Any) -> Any:
        """Apply the user's own kernel, if there is one."""
        if callable(self.kernel):
            found = self.kernel(rows, self.training_rows_)
            return self._checked(found.toarray() if hasattr(found, "toarray") else found)
        if self.kernel == "precomputed" and not isinstance(rows, np.ndarray):
            raise DataError("Sparse precomputed kernels are not supported.")
        return rows

    def _apply(self, function: Callable[[Any], Matrix], X: Any) -> Matrix:
        holds_objects = len(getattr(self, "shape_fit_", ())) == 1
        rows = self._similarities(list(X) if holds_objects else self._rows(X))
        if rows.shape[0] == 1:
            return function(rows)
        with threads(self.n_jobs):
            return function(rows)

    def _scores(self, X: Any) -> Matrix:
        return self._apply(lambda rows: self.representation_.scores(rows), X)

    def _check_parameters(self) -> None:
        if not callable(self.kernel) and self.kernel not in KINDS:
            raise ParameterError(
                f"There is no kernel {self.kernel!r}. {suggestion(str(self.kernel), KINDS)}"
            )
        for name in ("tol", "cache_size"):
            check_number(name, getattr(self, name), "(0, inf)")
        check_number("degree", self.degree, "[0, 1e9]", whole=True)
        check_number("coef0", self.coef0, "(-inf, inf)")
        if self.max_iter != -1:
            check_number("max_iter", self.max_iter, "[1, inf)", whole=True)
        if self.gamma not in ("scale", "auto"):
            check_number("gamma, if not 'scale' or 'auto',", self.gamma, "[0, inf)")

    def _resolved_gamma(self, X: Any, weights: Vector | None) -> float:
        if self.gamma != "scale":
            return float(1 / X.shape[1] if self.gamma == "auto" else self.gamma)
        if callable(self.kernel) or self.kernel in ("linear", "precomputed"):
            return 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            if isinstance(X, np.ndarray):
                deviations = X - np.average(X.mean(axis=1, dtype=np.float64), weights=weights)
                spread = np.average(np.einsum("ij,ij->i", deviations, deviations), weights=weights)
            else:
                ones = np.ones(X.shape[1])
                sums = np.average([X @ ones, X.power(2, float) @ ones], axis=1, weights=weights)
                spread = sums[1] - sums[0] ** 2 / X.shape[1]
        return float(1 / spread) if spread > 1e-300 else 1.0

    @property
    def _margins(self) -> Any:
        check_is_fitted(self, "representation_")
        found = self.representation_
        found = found.inner if isinstance(found, Calibrated) else found
        return found.margins if isinstance(found, OneVersusOne) else found

    @property
    def _expansion(self) -> KernelExpansion:
        margins = self._margins
        return self.linear_expansion_ or margins

    @property
    def support_vectors_(self) -> Any:
        """Return the training rows that the model rests on, by class."""
        vectors = self._expansion.vectors
        if isinstance(vectors, SparseRows):
            return vectors.to_scipy()
        return vectors if vectors.ndim == 2 else np.empty((0, 0))

    @property
    def n_support_(self) -> Array:
        """Return how many support vectors each class has."""
        return np.diff(self._expansion.bounds).astype(np.int32)

    @property
    def dual_coef_(self) -> Any:
        """Return each support vector's coefficient (across) against each other class (down)."""
        return self._shown(self._expansion.coefficients)

    @property
    def intercept_(self) -> Vector:
        """Return each machine's constant."""
        return self._expansion.intercepts

    @property
    def coef_(self) -> Any:
        """Return each machine's weight on each column. Only a linear kernel has them."""
        if not isinstance(margins := self._margins, Hyperplane):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._shown(margins.coefficients)

    def _shown(self, coefficients: Matrix) -> Any:
        """Return them read-only, or after a sparse fit as a sparse copy."""
        if isinstance(self._expansion.vectors, SparseRows):
            return as_csr(coefficients)
        return np.broadcast_to(coefficients, coefficients.shape)


def _is_table(X: Any) -> bool:
    if hasattr(X, "shape"):
        return len(X.shape) == 2
    try:
        return np.asarray(X, np.float64).ndim == 2
    except (TypeError, ValueError):
        return False
