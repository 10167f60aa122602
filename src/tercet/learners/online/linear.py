"""`partial_fit` for the linear estimators that take any objective."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from tercet.core.arrays import Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.learners.base import Estimator
from tercet.learners.linear.base import LinearClassifierBase, LinearModel, LinearRegressorBase
from tercet.learners.linear.examples import Examples, Training
from tercet.learners.linear.fitting import Fit
from tercet.learners.online.moving_plane import MovingPlane
from tercet.learners.streaming import declare_classes, weights_with_classes
from tercet.objectives.base import Objective, link_of
from tercet.objectives.links import invert_link
from tercet.objectives.penalties import split_penalties
from tercet.optimizers.first_order import FirstOrder
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.hyperplane_kernels import Compressed
from tercet.representations.posterior import without_repeats

_MEASURED_ROWS = 200


class _Online(LinearModel):
    optimizer: Any

    def _fit(self, examples: Examples, start: Hyperplane | None = None) -> Fit:
        """Keep the rows' rough scale too, from which `partial_fit` can go on."""
        fit, step = super()._fit(examples, start), examples.n_rows // _MEASURED_ROWS + 1
        self.__dict__.pop("progress_", None)
        center, level = examples.center if examples.is_dense else None, examples.first_y
        columns, targets = examples.tables.sum(_power_sums, step, center, level)
        columns = None if center is None else _moments(columns, center)
        self.scales_ = examples.total_weight, columns, _moments(targets, level)
        return fit

    def _step(self, rows: Any, y: Matrix, weights: Vector, n_outputs: int) -> Matrix:
        """Learn from each row in turn, and return its scores from before that."""
        objective = self._online_objective(y, n_outputs)
        if "progress_" not in vars(self):
            self.progress_: MovingPlane = self._started(rows, n_outputs, link_of(objective.loss))
        progress, entries = self.progress_, None
        if progress.n_outputs != n_outputs:
            raise DataError(f"y has {n_outputs} outputs, but the model has {progress.n_outputs}.")
        if len(progress.sizes):
            entries = Compressed.of(without_repeats(sparse.csr_array(rows)))
            entries = entries._replace(indices=kernel_array(entries.indices, np.uint32))
            rows = np.empty((len(y), 0))
        dense = kernel_array(rows if isinstance(rows, np.ndarray) else rows.toarray())
        scores = progress.learn(objective, self.optimizer, dense, entries, kernel_array(y), weights)
        plane = progress.hyperplane()
        if not (np.isfinite(plane.coefficients).all() and np.isfinite(plane.intercepts).all()):
            raise DataError(f"{type(self).__name__} diverged. Lower the learning rate, and refit.")
        self._adopt(plane, link_of(objective.loss))
        self.information_ = "the model was learned by partial_fit"
        return scores

    def _online_rows(self, X: Any) -> Any:
        is_first = "representation_" not in vars(self)
        return Estimator._checked(
            self, self._learn_columns(X).matrix if is_first else self._rows(X)
        )

    def _online_objective(self, y: Matrix, n_outputs: int) -> Objective:
        objective, optimizer = self._objectives(len(y), n_outputs)[0], self.optimizer
        if not hasattr(objective.loss, "gradient") or split_penalties(objective)[2]:
            raise ParameterError(
                f"partial_fit needs a gradient, and L1 or L2 penalties: not {objective!r}."
            )
        if optimizer is not None and not (
            isinstance(optimizer, FirstOrder)
            and optimizer.schedule in ("adaptive", "constant")
            and optimizer.batch_size in (None, 1)
        ):
            raise ParameterError(
                f"partial_fit takes a step for each row, which {optimizer!r} cannot. These can: "
                "None, which is AdaGrad, or GradientDescent() or Adam() at a constant rate."
            )
        if check_target := getattr(objective.loss, "check_target", None):
            check_target(y[:, 0])
        return objective

    def _started(self, rows: Any, n_outputs: int, link: str) -> MovingPlane:
        scales, width = getattr(self, "scales_", None), rows.shape[1]
        is_dense = isinstance(rows, np.ndarray) if scales is None else scales[1] is not None
        n_dense, n_outputs = width * is_dense, self._plane.n_outputs if scales else n_outputs
        progress = MovingPlane.new(
            n_dense, np.arange(n_dense), width - n_dense, n_outputs, link, bool(self.fit_intercept)
        )
        if scales is not None:
            progress.start_from(self._plane, *scales)
        return progress


class OnlineRegressor(_Online, LinearRegressorBase):
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take a step for each row in turn. How the rows are cut into calls changes nothing."""
        self._test_then_train(X, y, None, sample_weight)
        return self

    def _test_then_train(self, X: Any, y: Any, classes: None, sample_weight: Any) -> Matrix:
        rows = self._online_rows(X)
        targets = list(np.asarray(y).T) if self._has_columns(y) else [y]
        read = [self._learn_target(each, sample_weight, rows.shape[0]) for each in targets]
        weights = np.ones(rows.shape[0]) if read[0].weights is None else read[0].weights
        Y = np.column_stack([target.y for target in read])
        if link_of(loss := self._objectives(len(Y), 1)[0].loss) in ("logit", "margin"):
            raise ParameterError(f"{loss!r} is a loss for classes: use LinearClassifier.")
        scores = self._step(rows, Y, weights, len(read))
        self.has_target_columns_ = len(read) > 1
        return invert_link(self.link_, scores)


class OnlineClassifier(_Online, LinearClassifierBase):
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take a step for each row in turn. The first call lists all the `classes`."""
        self._scores_in_turn(X, y, classes, sample_weight)
        return self

    def _test_then_train(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Matrix:
        """Return probabilities, or if the loss gives none, each class's margin."""
        scores = self._scores_in_turn(X, y, classes, sample_weight)
        if self.link_ == "logit":
            return invert_link(self.link_, scores)
        return scores if scores.shape[1] > 1 else np.hstack([-scores, scores])

    def _scores_in_turn(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Matrix:
        rows = self._online_rows(X)
        declare_classes(self, classes)
        target = self._known_target(y, sample_weight, rows.shape[0])
        weights = weights_with_classes(self, target)
        return self._step(rows, target.y[:, None], weights, target.n_outputs)


def _power_sums(table: Training, step: int, center: Vector | None, level: Any) -> tuple[Any, Any]:
    """Count and sum every so many rows and targets, less these origins, and their squares."""

    def sums(values: Any, origin: Any) -> tuple[int, Vector, Vector]:
        gaps = values.reshape(len(values), -1) - origin
        return len(gaps), gaps.sum(axis=0), np.einsum("ij,ij->j", gaps, gaps)

    columns = None if center is None else sums(table.rows[::step], center)
    return columns, sums(table.y[::step], level)


def _moments(sums: tuple[int, Vector, Vector], origin: Any) -> Matrix:
    """Return the means and the variances of the columns."""
    offsets, squares = sums[1] / sums[0], sums[2] / sums[0]
    return np.array([origin + offsets, np.maximum(squares - offsets**2, 0)])
