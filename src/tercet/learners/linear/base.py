"""What the linear estimators share. A named one only says which objective and optimizer it is."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.base import as_data_errors, checked_weights
from tercet.learners.blocks import Block, blockwise, is_sharded, learn_blocks
from tercet.learners.late_checks import CheckedLate
from tercet.learners.linear import fitting, inference, least_squares
from tercet.learners.linear.examples import Examples, Intercept, Training
from tercet.learners.linear.fitting import Fit
from tercet.learners.linear.inference import Information, Summary
from tercet.learners.supervised import (
    ProbabilisticClassifier,
    Regressor,
    ScoringClassifier,
)
from tercet.objectives import LogLoss, Objective, Poisson, SquaredError
from tercet.objectives.base import link_of
from tercet.objectives.links import invert_link
from tercet.objectives.penalties import split_penalties
from tercet.representations.hyperplane import Hyperplane
from tercet.tables.features import Target


class LinearModel(CheckedLate):
    """A fit also sets `optimizer_`, and `history_`: the objective's value after each iteration."""

    _takes_sparse = True
    fit_intercept: bool
    information_: Information | str

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X and y, which may be Dask collections."""
        with self._fitting():
            self._fit(self._examples(X, y, sample_weight))
        return self

    @property
    def coef_(self) -> Array:
        return _read_only(self._plane.coefficients)

    @property
    def intercept_(self) -> Any:
        return _read_only(self._plane.origin_intercepts)

    def summary(self, level: float = 0.95) -> Summary:
        """Return each coefficient's standard error, p-value and interval, or why it has none.

        Beyond two classes, a class's coefficients are given less those of the first class.
        """
        plane = self._plane
        check_number("level", level, "(0, 1)")
        estimates = np.column_stack([plane.origin_intercepts, plane.coefficients])
        first, names = int(not self.fit_intercept), ["intercept", *self._term_names()]
        outputs = getattr(self, "classes_", np.arange(len(estimates))).tolist()
        if len(estimates) > 1 and self.link_ == "logit":
            estimates, outputs = estimates[1:] - estimates[0], outputs[1:]
        labels = [f"{output}: " for output in outputs] if len(estimates) > 1 else [""]
        terms = [label + name for label in labels for name in names[first:]]
        transform = None
        if isinstance(information := self.information_, Information):
            transform = self._to_terms(information.center)[first:, : len(names) - first]
        return inference.summarize(information, estimates[:, first:], transform, terms, level)

    def _objectives(self, total_weight: float, n_outputs: int) -> list[Objective]:
        """Return the objective, or one for each target."""
        raise NotImplementedError

    def _optimizer(self, objective: Objective, examples: Examples) -> Any:
        return fitting.default_optimizer(objective, examples)()

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        if not is_sharded(X):
            return Examples.of(self._training(X, y, sample_weight), self._intercept())
        blocks = learn_blocks(self, X, y, sample_weight)
        return Examples.of(blocks.shards.view(_training_of), self._intercept())

    def _training(self, X: Any, y: Any, sample_weight: Any) -> Training:
        values = self._learn_columns(X)
        target = self._learn_target(y, sample_weight, values.matrix.shape[0])
        return _training_of(Block(values, target))

    def _search(
        self,
        examples: Examples,
        objectives: list[Objective],
        optimizer: Any,
        start: Hyperplane | None,
    ) -> Fit:
        raise NotImplementedError

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[None]:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ParameterError(
                f"fit_intercept must be True or False, got {self.fit_intercept!r}."
            )
        with threads(getattr(self, "n_jobs", None)), single_threaded_blas():
            yield

    def _fit(self, examples: Examples, start: Hyperplane | None = None) -> Fit:
        objectives = self._objectives(examples.total_weight, examples.n_outputs)
        optimizer, loss = self._optimizer(objectives[0], examples), objectives[0].loss
        for objective in objectives:
            fitting.check_pairing(objective, optimizer, examples)
        if check_target := getattr(loss, "check_target", None):
            check_target(examples.targets()[0])
        if getattr(self, "warm_start", False) and hasattr(self, "representation_"):
            shape = examples.n_outputs, examples.n_columns
            start = self._plane if self._plane.coefficients.shape == shape else None
        fit = self._search(examples, objectives, optimizer, start)
        if not (np.isfinite(fit.history[-1]) and np.isfinite(fit.plane.coefficients).all()):
            raise DataError(f"{objectives[0]!r} is NaN or infinite on this data.")
        self._record(fit, optimizer, link_of(loss))
        if not any(any(split_penalties(objective)) for objective in objectives):
            self._infer(examples, objectives[0], fit)
        return fit

    def _adopt(self, representation: Any, link: str) -> None:
        self.representation_, self.link_ = representation, link
        self.information_ = inference.PENALIZED

    def _record(self, fit: Fit, optimizer: Any, link: str) -> None:
        self._adopt(fit.plane, link)
        self.optimizer_, self.history_, self.n_iter_ = optimizer, fit.history, self._count(fit)
        limit = "max_evaluations" if hasattr(optimizer, "max_evaluations") else "max_iter"
        self._warn_unless_converged(fit.stop, f"Raise {limit}, or add a penalty.")

    def _infer(self, examples: Examples, objective: Objective, fit: Fit) -> None:
        if (kind := type(objective.loss)) is SquaredError:
            solution = fit.solution
            if solution is None and examples.n_columns <= inference.MOST_PARAMETERS:
                solution = least_squares.solve(examples, 0.0)
            self.information_ = inference.TOO_WIDE
            if solution:
                self.information_ = inference.of_least_squares(solution, examples)
        elif kind in (LogLoss, Poisson) and examples.first_y.size == 1:
            self.information_ = "the fit did not converge"
            if fit.stop == "converged":
                one = examples.output(0) if examples.first_y.ndim else examples
                self.information_, self.representation_ = inference.of_likelihood(
                    one, objective, fit.plane
                )
            if self.information_ == inference.SEPARABLE:
                message = f"{type(self).__name__} has no optimum, because {inference.SEPARABLE}."
                warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _intercept(self) -> Intercept:
        return Intercept(bool(self.fit_intercept))

    def _count(self, fit: Fit) -> Any:
        return max(1, *fit.n_iterations)

    @property
    def _plane(self) -> Hyperplane:
        representation: Any = getattr(self, "representation_", None)
        if representation is None:
            check_is_fitted(self, "representation_")
        plane: Hyperplane = getattr(representation, "mean", representation)
        return plane

    def _term_names(self) -> list[str]:
        return self.schema_.names

    def _to_terms(self, center: Vector) -> Matrix:
        """Map the slopes, then the score at the centre, to the intercept, then the coefficients."""
        transform = np.roll(np.eye(len(center) + 1), 1, axis=0)
        transform[0, :-1] = -center
        return transform


class LinearRegressorBase(LinearModel, Regressor):
    """Several targets are fitted each by itself. `coef_` then has a row for each."""

    # scikit-learn's LinearRegression answers a y of one column in kind, and the others flatten it.
    _keeps_one_column: ClassVar[bool] = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return each row's predicted value, or one for each target."""
        scores = self._scores(X)
        return invert_link(self.link_, scores[:, 0] if self._is_flat(scores.T) else scores)

    @property
    def coef_(self) -> Array:
        coefficients = super().coef_
        return coefficients[0] if self._is_flat(coefficients) else coefficients

    @property
    def intercept_(self) -> Any:
        intercepts = super().intercept_
        return intercepts if self.has_target_columns_ else intercepts[0]

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        self.has_target_columns_ = self._has_columns(y)
        return super()._examples(X, y, sample_weight)

    def _is_flat(self, by_target: Array) -> bool:
        return len(by_target) == 1 and not (self._keeps_one_column and self.has_target_columns_)

    def _known_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        if not self._has_columns(y):
            return super()._known_target(y, sample_weight, n_rows)
        with as_data_errors():
            Y = kernel_array(check_array(y, dtype=np.float64, input_name="y"))
        self._column(Y[:, 0], n_rows)
        return Target(Y, 0, checked_weights(sample_weight, n_rows))

    def _has_columns(self, y: Any) -> bool:
        if hasattr(y, "shape"):
            return len(y.shape) == 2
        with as_data_errors():
            return np.asarray(y).ndim == 2

    def _search(
        self,
        examples: Examples,
        objectives: list[Objective],
        optimizer: Any,
        start: Hyperplane | None,
    ) -> Fit:
        if link_of(loss := objectives[0].loss) in ("logit", "margin"):
            raise ParameterError(f"{loss!r} is a loss for classes: use LinearClassifier.")
        return fitting.fit_targets(examples, objectives, optimizer, start)


class LinearClassifierBase(LinearModel, ScoringClassifier):
    def _has_probabilities(self) -> bool:
        return True

    predict_proba = available_if(lambda self: self._has_probabilities())(
        ProbabilisticClassifier.predict_proba
    )
    predict_log_proba = available_if(lambda self: self._has_probabilities())(
        ProbabilisticClassifier.predict_log_proba
    )

    def _search(
        self,
        examples: Examples,
        objectives: list[Objective],
        optimizer: Any,
        start: Hyperplane | None,
    ) -> Fit:
        return fitting.fit_classes(examples, objectives[0], optimizer, start)


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _training_of(block: Block) -> Training:
    target = block.target
    y = target.y if target.n_classes else target.y.reshape(len(target.y), -1)
    n_outputs = target.n_outputs if target.n_classes else y.shape[1]
    return Training(block.values.matrix, y, target.weights, n_outputs, None, block.first_row)
