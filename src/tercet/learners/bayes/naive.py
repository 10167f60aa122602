"""Naive Bayes: within each class, the columns are independent."""

from typing import Any, Self

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError
from tercet.core.parameters import check_number
from tercet.learners.bayes.classes import Classes, ClassMoments
from tercet.learners.bayes.rule import Assignable, GenerativeClassifier, priors_of
from tercet.learners.bayes.statistics import Labelled
from tercet.learners.blocks import blockwise, refuse_shards
from tercet.learners.streaming import declare_classes
from tercet.representations.base import Representation
from tercet.representations.gaussians import Gaussians

_DEFAULT_SMOOTHING = 1e-9
_TINY = np.finfo(np.float64).tiny


class NaiveBayes(GenerativeClassifier):
    """A fit adds the rows' statistics to those so far, and estimates the model from the sum."""

    class_count_: Vector
    class_prior_, class_log_prior_ = Assignable(), Assignable()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X and y, which may be Dask collections."""
        return self._add(self._learn_rows(X, y, sample_weight), is_first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, as one fit on all would. The first call lists all the `classes`."""
        refuse_shards(X, "partial_fit", "fit can.")
        is_first = not hasattr(self, "representation_")
        rows = self._learn_columns(X).matrix if is_first else self._rows(X)
        declare_classes(self, classes)
        target = self._known_target(y, sample_weight, rows.shape[0])
        return self._add(Classes.of(Labelled.of(rows, target)), is_first)

    @blockwise
    def predict_joint_log_proba(self, X: Any) -> Matrix:
        """Return log p(x, class) for each class."""
        rows = self._rows(X)
        return self.posterior_.joint_scores(rows)

    def _add(self, part: Classes, is_first: bool) -> Self:
        counts = part.counts if is_first else self.class_count_ + part.counts
        priors = self._priors(counts)
        self._estimate(part, counts, is_first)
        self.class_count_ = counts
        self._set_rule(priors)
        return self

    def _take(self, name: str) -> None:
        priors = np.exp(self.class_log_prior_) if name == "class_log_prior_" else self.class_prior_
        self._set_rule(priors_of(priors, self.class_count_))

    def _set_rule(self, priors: Vector) -> None:
        self._apply_rule(priors, self._likelihood())
        self.__dict__.update(
            class_prior_=priors, class_log_prior_=self.posterior_.log_priors.copy()
        )

    def _priors(self, counts: Vector) -> Vector:
        raise NotImplementedError

    def _estimate(self, part: Classes, counts: Vector, is_first: bool) -> None:
        """Add the part's statistics. `counts` already holds its rows; `class_count_` does not."""
        raise NotImplementedError

    def _likelihood(self) -> Representation:
        """Return what the fitted attributes describe."""
        raise NotImplementedError


class GaussianNB(NaiveBayes):
    """Each column is normal within each class.

    `var_smoothing` times the largest column variance is added to every variance. If the columns'
    variances differ by more than 1e9 times, that would drown the small ones, so each column then
    adds that share of its own.

    >>> model = GaussianNB().fit([[0.0], [2.0], [4.0], [6.0]], ["a", "a", "b", "b"])
    >>> model.predict_proba([[3.0]]).tolist(), model.theta_.tolist()
    ([[0.5, 0.5]], [[1.0], [5.0]])
    """

    theta_, var_ = Assignable(), Assignable()

    def __init__(
        self, *, priors: Any = None, var_smoothing: float = _DEFAULT_SMOOTHING, costs: Any = None
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.costs = costs

    def _priors(self, counts: Vector) -> Vector:
        return priors_of(self.priors, counts)

    def _estimate(self, part: Classes, counts: Vector, is_first: bool) -> None:
        check_number("var_smoothing", self.var_smoothing, "[0, inf)")
        moments = part.moments(with_squares=True)
        if not is_first:
            earlier = self.class_count_, self.theta_, 0 * self.theta_, self.squared_deviations_
            moments = ClassMoments(*earlier) + moments
        means, squares, sizes = (
            moments.means,
            moments.squares,
            np.where(counts > 0, counts, 1)[:, None],
        )
        shares, offsets = counts / counts.sum(), means - means[counts.argmax()]
        with np.errstate(over="ignore", invalid="ignore"):
            overall = shares @ (squares / sizes + (offsets - shares @ offsets) ** 2)
        if not np.isfinite(largest := overall.max()):
            raise DataError("A column's variance is too large for float64. Scale it down.")
        is_drowned = (overall > 0) & (overall < _DEFAULT_SMOOTHING * largest)
        units = np.where(is_drowned.any() & (overall > 0), overall, largest or 1.0)
        self.squared_deviations_: Matrix = squares
        self.epsilon_ = self.var_smoothing * largest
        variances = np.maximum(squares / sizes + self.var_smoothing * units, 1e-32 * units + _TINY)
        self.__dict__.update(theta_=means, var_=variances)

    def _likelihood(self) -> Representation:
        return Gaussians.of(self.theta_, self.var_)

    def _test_then_train(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> Matrix | None:
        from tercet.learners.online.gaussian_steps import chances_in_turn

        if self.priors is not None or self.costs is not None:
            return None
        earlier = None
        if hasattr(self, "representation_"):
            earlier = self.class_count_, self.theta_, self.squared_deviations_
        self.partial_fit(X, y, classes, sample_weight)
        rows = self._rows(X)
        target = self._known_target(y, sample_weight, len(rows))
        return chances_in_turn(rows, target, earlier, self.var_smoothing, _DEFAULT_SMOOTHING)

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        return Gaussians.of(self.theta_, self.var_).draw(which, generator)
