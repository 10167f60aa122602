"""Naive Bayes: within each class, the columns are independent."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import as_data_errors
from tercet.learners.bayes.rule import GenerativeClassifier, priors_of
from tercet.learners.bayes.statistics import Labelled
from tercet.learners.streaming import declare_classes
from tercet.representations.base import Representation
from tercet.representations.gaussians import Gaussians
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.posterior import Bernoullis, Categoricals

_DEFAULT_SMOOTHING = 1e-9
_TINY = np.finfo(np.float64).tiny
_MOST_COUNTS = 10**8


class _NaiveBayes(GenerativeClassifier):
    """A fit adds the rows' statistics to those so far, and estimates the model from the sum."""

    class_count_: Vector

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X and y."""
        rows = self._learn_columns(X).matrix
        target = self._learn_target(y, sample_weight, rows.shape[0])
        return self._add(Labelled.of(rows, target), is_first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from more rows, as one fit on all would. The first call lists all the `classes`."""
        is_first = not hasattr(self, "representation_")
        rows = self._learn_columns(X).matrix if is_first else self._rows(X)
        declare_classes(self, classes)
        target = self._known_target(y, sample_weight, rows.shape[0])
        return self._add(Labelled.of(rows, target), is_first)

    def predict_joint_log_proba(self, X: Any) -> Matrix:
        """Return log p(x, class) for each class."""
        rows = self._rows(X)
        return self.posterior_.joint_scores(rows)

    def _add(self, part: Labelled, is_first: bool) -> Self:
        counts = part.counts if is_first else self.class_count_ + part.counts
        priors = self._priors(counts)
        likelihood = self._likelihood(part, counts, is_first)
        self.class_count_, self.class_prior_ = counts, priors
        self._apply_rule(priors, likelihood)
        self.class_log_prior_ = self.posterior_.log_priors
        return self

    def _priors(self, counts: Vector) -> Vector:
        raise NotImplementedError

    def _likelihood(self, part: Labelled, counts: Vector, is_first: bool) -> Representation:
        """Add the part's statistics. `counts` already holds its rows; `class_count_` does not."""
        raise NotImplementedError


class GaussianNB(_NaiveBayes):
    """Each column is normal within each class.

    `var_smoothing` times the largest column variance is added to every variance. If the columns'
    variances differ by more than 1e9 times, that would drown the small ones, so each column then
    adds that share of its own.

    >>> model = GaussianNB().fit([[0.0], [2.0], [4.0], [6.0]], ["a", "a", "b", "b"])
    >>> model.predict_proba([[3.0]]).tolist(), model.theta_.tolist()
    ([[0.5, 0.5]], [[1.0], [5.0]])
    """

    def __init__(
        self, *, priors: Any = None, var_smoothing: float = _DEFAULT_SMOOTHING, costs: Any = None
    ) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing
        self.costs = costs

    def _priors(self, counts: Vector) -> Vector:
        return priors_of(self.priors, counts)

    def _likelihood(self, part: Labelled, counts: Vector, is_first: bool) -> Representation:
        check_number("var_smoothing", self.var_smoothing, "[0, inf)")
        means, sizes = part.means(), np.where(counts > 0, counts, 1)[:, None]
        squares = part.squared_deviations(means)
        if not is_first:  # Chan, Golub and LeVeque (1979)
            old, new = self.class_count_[:, None], part.counts[:, None]
            gaps = means - self.theta_
            squares += self.squared_deviations_ + gaps**2 * old * new / sizes
            means = np.where(old > 0, self.theta_ + gaps * new / sizes, means)
        shares, offsets = counts / counts.sum(), means - means[counts.argmax()]
        with np.errstate(over="ignore", invalid="ignore"):
            overall = shares @ (squares / sizes + (offsets - shares @ offsets) ** 2)
        if not np.isfinite(largest := overall.max()):
            raise DataError("A column's variance is too large for float64. Scale it down.")
        is_drowned = (overall > 0) & (overall < _DEFAULT_SMOOTHING * largest)
        units = np.where(is_drowned.any() & (overall > 0), overall, largest or 1.0)
        self.theta_: Matrix = means
        self.squared_deviations_: Matrix = squares
        self.epsilon_ = self.var_smoothing * largest
        self.var_ = np.maximum(squares / sizes + self.var_smoothing * units, 1e-32 * units + _TINY)
        return Gaussians.of(means, self.var_)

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


class _CountingNaiveBayes(_NaiveBayes):
    """Probabilities are counts plus `alpha`, normalized: their mean under a Dirichlet prior."""

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        costs: Any = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.costs = costs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        tags.input_tags.positive_only = not isinstance(self, BernoulliNB)
        return tags

    def _priors(self, counts: Vector) -> Vector:
        return priors_of(self.class_prior, counts if self.fit_prior else np.ones_like(counts))

    def _alpha(self) -> Array:
        with as_data_errors():
            alpha = np.asarray(self.alpha, np.float64)
        if (
            alpha.shape not in ((), (self.n_features_in_,))
            or not 0 <= alpha.min() <= alpha.max() < np.inf
        ):
            raise ParameterError(
                f"alpha must be 0 or more: one number, or one for each column; got {self.alpha!r}."
            )
        # With no smoothing at all, a value that no class has seen would make the posterior 0 / 0.
        return np.asarray(np.maximum(alpha, 1e-200 if self.force_alpha else 1e-10))

    def _refuse_negatives(self, values: Array) -> None:
        if not values.min() >= 0:
            raise DataError(f"Negative values in data passed to {type(self).__name__}.")


class MultinomialNB(_CountingNaiveBayes):
    """A row is counts, such as of words, drawn from its class's distribution over the columns.

    `sample` draws rows whose totals are Poisson about their class's mean.

    >>> model = MultinomialNB().fit([[3, 0], [0, 1]], ["a", "b"])
    >>> np.exp(model.feature_log_prob_[0]).round(2).tolist()
    [0.8, 0.2]
    """

    _takes_sparse = True

    def _likelihood(self, part: Labelled, counts: Vector, is_first: bool) -> Representation:
        alpha, totals = self._alpha(), part.totals()
        self._refuse_negatives(totals)
        self.feature_count_: Matrix = totals if is_first else self.feature_count_ + totals
        self.feature_log_prob_ = _log_shares(self.feature_count_ + alpha)
        return Hyperplane.of(self.feature_log_prob_, np.zeros(len(counts)))

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        lengths = self.feature_count_.sum(axis=1) / np.maximum(self.class_count_, _TINY)
        rates: Matrix = lengths[:, None] * np.exp(self.feature_log_prob_)
        return np.asarray(generator.poisson(rates[which]), np.float64)


class BernoulliNB(_CountingNaiveBayes):
    """Each column is a flag: whether it exceeds `binarize`, or with None the column as it is.

    `sample` draws 0 for a flag that is off, and for one that is on the least whole number that
    exceeds `binarize`.

    >>> BernoulliNB().fit([[1, 0], [0, 1]], ["a", "b"]).predict_proba([[5, 0]]).round(2).tolist()
    [[0.8, 0.2]]
    """

    _takes_sparse = True

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
        costs: Any = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            costs=costs,
        )
        self.binarize = binarize

    def _likelihood(self, part: Labelled, counts: Vector, is_first: bool) -> Representation:
        if self.binarize is not None:
            check_number("binarize", self.binarize, "[0, inf)")
        elif part.rows.min() < 0 or part.rows.max() > 1:
            raise DataError("With binarize=None, BernoulliNB takes only values from 0 to 1.")
        alpha, totals = self._alpha(), part.totals(self.binarize)
        self.feature_count_: Matrix = totals if is_first else self.feature_count_ + totals
        sizes = counts[:, None] + 2 * alpha
        self.feature_log_prob_ = np.log((self.feature_count_ + alpha) / sizes)
        log_off = np.log((np.maximum(counts[:, None] - self.feature_count_, 0) + alpha) / sizes)
        linear = Hyperplane.of(self.feature_log_prob_ - log_off, log_off.sum(axis=1))
        return linear if self.binarize is None else Bernoullis(float(self.binarize), linear)

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        chances = np.exp(self.feature_log_prob_)[which]
        is_on = generator.uniform(size=chances.shape) < chances
        return np.asarray(is_on * (np.floor(self.binarize or 0.0) + 1))


class CategoricalNB(_CountingNaiveBayes):
    """Each column holds codes 0, 1, 2 and so on, with a distribution over them for each class.

    A code above those of training and `min_categories` counts as no evidence.

    >>> model = CategoricalNB().fit([[0], [0], [1]], ["a", "a", "b"])
    >>> model.predict_proba([[1], [7]]).round(2).tolist()
    [[0.43, 0.57], [0.67, 0.33]]
    """

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
        costs: Any = None,
    ) -> None:
        super().__init__(
            alpha=alpha,
            force_alpha=force_alpha,
            fit_prior=fit_prior,
            class_prior=class_prior,
            costs=costs,
        )
        self.min_categories = min_categories

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _likelihood(self, part: Labelled, counts: Vector, is_first: bool) -> Representation:
        self._refuse_negatives(part.rows)
        sizes = self._sizes(part) if is_first else np.maximum(self._sizes(part), self.n_categories_)
        starts = np.append(0, np.cumsum(sizes))
        alpha = np.repeat(np.broadcast_to(self._alpha(), sizes.shape), sizes)
        totals = part.code_counts(starts)
        for start, earlier in zip(starts, [] if is_first else self.category_count_, strict=False):
            totals[start : start + earlier.shape[1]] += earlier.T
        smoothed = totals + alpha[:, None]
        logs = np.log(smoothed / np.repeat(np.add.reduceat(smoothed, starts[:-1]), sizes, axis=0))
        spans = list(map(slice, starts[:-1].tolist(), starts[1:].tolist()))
        self.n_categories_: Indices = sizes
        self.category_count_: list[Matrix] = [totals[span].T for span in spans]
        self.feature_log_prob_ = [logs[span].T for span in spans]
        return Categoricals(kernel_array(logs), starts)

    def _sizes(self, part: Labelled) -> Indices:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), (self.n_features_in_,)):
            raise ParameterError(
                "min_categories must be a whole number, or one for each column; "
                f"got {self.min_categories!r}."
            )
        sizes = np.maximum(np.floor(part.highest()) + 1, least)
        if sizes.sum() * part.n_classes > _MOST_COUNTS:
            name = self.schema_.names[sizes.argmax()]
            raise DataError(
                f"Column {name!r} would need {sizes.max():,.0f} categories. Number its values "
                "0, 1, 2 and so on, as OrdinalEncoder does."
            )
        return np.asarray(sizes, np.int64)

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        rows = generator.uniform(size=(len(which), self.n_features_in_))
        for label in np.unique(which):
            members = np.flatnonzero(which == label)
            for column, logs in enumerate(self.feature_log_prob_):
                edges = np.cumsum(np.exp(logs[label, :-1]))
                rows[members, column] = np.searchsorted(edges, rows[members, column])
        return rows


def _log_shares(counts: Matrix) -> Matrix:
    counts /= counts.sum(axis=1, keepdims=True)
    return np.log(counts, out=counts)
