"""The support vector machines."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.base import checked_weights
from tercet.learners.calibration.fitting import fit_calibrator
from tercet.learners.supervised import (
    Classifier,
    ProbabilisticClassifier,
    Regressor,
    Supervised,
)
from tercet.learners.svm.machines import Fit, Recipe
from tercet.objectives import EpsilonInsensitive, Hinge, Loss
from tercet.optimizers.quadratic_program import QuadraticProgram
from tercet.representations.calibration import Calibrated, Calibrator
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.kernel_expansion import KernelExpansion, KernelFunction, OneVersusOne
from tercet.representations.similarity import KINDS
from tercet.representations.sparse_rows import SparseRows
from tercet.tables.features import Target
from tercet.tables.splits import Split, Splitter

_CALIBRATION_FOLDS = 5


class SupportVectorMachine(Supervised):
    """
    Parameters
    ----------
    C : The cost of a row's loss, against |w|^2 / 2. A row's weight multiplies it.
    kernel : "rbf", "linear", "poly", "sigmoid", "precomputed", or a function of two matrices.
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
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_ : As in scikit-learn.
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
        check_number("C", self.C, "(0, inf)")
        function, optimizer = self._kernel_and_optimizer(X, gamma_weights)
        recipe = Recipe(function, loss, self.C, optimizer, self.cache_size * 2**20)
        self._keep(recipe.fit(X, target))
        return recipe

    def _kernel_and_optimizer(
        self, X: Any, gamma_weights: Vector | None
    ) -> tuple[KernelFunction, QuadraticProgram]:
        self._check_parameters()
        self.gamma_ = self._gamma(X, gamma_weights)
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
        rows = self._similarities(self._rows(X))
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

    def _gamma(self, X: Any, weights: Vector | None) -> float:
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
        vectors = self._expansion.vectors
        if isinstance(vectors, SparseRows):
            return vectors.to_scipy()
        return vectors if vectors.ndim == 2 else np.empty((0, 0))

    @property
    def n_support_(self) -> Array:
        return np.diff(self._expansion.bounds).astype(np.int32)

    @property
    def dual_coef_(self) -> Matrix:
        return self._expansion.coefficients

    @property
    def intercept_(self) -> Vector:
        return self._expansion.intercepts

    @property
    def coef_(self) -> Matrix:
        if not isinstance(margins := self._margins, Hyperplane):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return margins.coefficients


class SVC(SupportVectorMachine, Classifier):
    __doc__ = f"""The classifier of widest margin under a kernel. Cortes and Vapnik (1995).

    Three or more classes get a machine for each pair, and vote.

    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["same", "same", "other", "other"]
    >>> SVC().fit(X, y).predict([[0.9, 0.8]]).tolist()
    ['same']
    {SupportVectorMachine.__doc__}
    Other Parameters
    ----------------
    probability : Fit a calibrator to scores from five folds, which `random_state` draws.
    class_weight : A factor on C for each class, as a dict, or "balanced".
    decision_function_shape : "ovr" for a score for each class, or "ovo" for each pair.
    break_ties : Give a tied vote to the class of highest summed margin, not to the first.
    """

    _loss_kind = Hinge

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X, or from the training rows' similarities if the kernel is "precomputed"."""
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise ParameterError(
                "decision_function_shape must be 'ovr' or 'ovo', got "
                f"{self.decision_function_shape!r}."
            )
        rows = self._training_rows(X)
        target = self._learn_target(y, sample_weight, rows.shape[0])
        weights = checked_weights(sample_weight, rows.shape[0])
        labels = target.y.astype(np.int64)
        given, final = (np.bincount(labels, each) for each in (weights, target.weights))
        self.class_weight_ = np.divide(final, given, out=np.ones(len(given)), where=given > 0)
        with threads(self.n_jobs):
            recipe = self._fit(rows, target, Hinge(), weights)
            self.link_ = "margin"
            if self.probability:
                calibrator = self._calibrator(recipe, rows, target, weights)
                self.representation_ = Calibrated(self.representation_, calibrator)
                self.link_ = "probability"
        return self

    def _calibrator(
        self, recipe: Recipe, X: Any, target: Target, weights: Vector | None
    ) -> Calibrator:
        """Fit it without the class weights, so that probabilities are those of the data."""

        def held_out_scores(split: Split) -> Matrix:
            seen, unseen = X[split.train], X[split.held_out]
            if recipe.function.kind == "precomputed":
                seen, unseen = seen[:, split.train], unseen[:, split.train]
            return recipe.fit(seen, target[split.train]).representation.scores(unseen)

        counted = np.arange(len(target.y)) if weights is None else weights.nonzero()[0]
        folds = Splitter(target.y[counted], self._seed(), are_classes=True).folds(
            _CALIBRATION_FOLDS
        )
        splits = [Split(counted[train], counted[held_out]) for train, held_out in folds]
        splits = splits or [Split(counted, counted)]  # one row of each class
        scores = np.vstack(parallel_map(held_out_scores, splits))
        held_out: Indices = np.concatenate([split.held_out for split in splits])
        return fit_calibrator("sigmoid", scores, replace(target, weights=weights)[held_out])

    def decision_function(self, X: Any) -> Array:
        """Return the margin of the second of two classes.

        With more classes, return each pair's margin ("ovo"), or each class's wins plus its summed
        margins squeezed to within a third ("ovr").
        """
        margins = self._margins
        if len(self.classes_) == 2:
            return self._apply(margins.scores, X)[:, 0]
        if self.decision_function_shape == "ovo":
            return self._apply(margins.scores, X)
        return self._votes(X, break_ties=True)

    def _votes(self, X: Any, break_ties: bool) -> Matrix:
        contests = OneVersusOne(self._margins, len(self.classes_))
        return self._apply(lambda rows: contests.votes(rows, break_ties), X)

    def predict(self, X: Any) -> Array:
        """Return the class that wins most votes, or with `probability` the likeliest."""
        if not isinstance(getattr(self, "representation_", None), OneVersusOne):
            return np.asarray(super().predict(X))
        return np.asarray(self.classes_.take(self._votes(X, self.break_ties).argmax(axis=1)))

    def _has_probabilities(self) -> bool:
        if not self.probability:
            raise AttributeError("predict_proba is not available when probability=False")
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Matrix:
        """Return the probability of each class, in the order of `classes_`."""
        scores = self._scores(X)
        if self.link_ != "probability":
            raise ParameterError("This SVC was fitted with probability=False. Fit it again.")
        return scores

    predict_log_proba = available_if(_has_probabilities)(ProbabilisticClassifier.predict_log_proba)


class SVR(SupportVectorMachine, Regressor):
    __doc__ = f"""Regression under a kernel, at no cost within `epsilon` of the target.

    Drucker and others (1997). Neither C nor `epsilon` follows the target's scale: standardize it.

    >>> X = np.linspace(0, 6, 50)[:, None]
    >>> SVR(C=10, epsilon=0.01).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    {SupportVectorMachine.__doc__}"""

    _loss_kind = EpsilonInsensitive

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X, or from the training rows' similarities if the kernel is "precomputed"."""
        check_number("epsilon", self.epsilon, "[0, inf)")
        rows = self._training_rows(X)
        target = self._learn_target(y, sample_weight, rows.shape[0])
        with threads(self.n_jobs):
            self._fit(rows, target, EpsilonInsensitive(self.epsilon), target.weights)
        self.link_, self.n_iter_ = "identity", int(self.n_iter_[0])
        return self
