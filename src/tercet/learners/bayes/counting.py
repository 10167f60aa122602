"""Naive Bayes for counts, flags and codes."""

import functools
from typing import Any

import numpy as np
from sklearn.utils import Tags

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.learners.base import as_data_errors
from tercet.learners.bayes.classes import Classes
from tercet.learners.bayes.naive import NaiveBayes
from tercet.learners.bayes.rule import Assignable, priors_of
from tercet.learners.bayes.statistics import Labelled
from tercet.representations.base import Representation
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.posterior import Bernoullis, Categoricals

_TINY = np.finfo(np.float64).tiny
_MOST_COUNTS = 10**8


class _CountingNaiveBayes(NaiveBayes):
    """Probabilities are counts plus `alpha`, normalized: their mean under a Dirichlet prior."""

    feature_log_prob_ = Assignable()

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

    def _refuse_negatives(self, least: float) -> None:
        if not least >= 0:
            raise DataError(f"Negative values in data passed to {type(self).__name__}.")


class MultinomialNB(_CountingNaiveBayes):
    """A row is counts, such as of words, drawn from its class's distribution over the columns.

    `sample` draws rows whose totals are Poisson about their class's mean.

    >>> model = MultinomialNB().fit([[3, 0], [0, 1]], ["a", "b"])
    >>> np.exp(model.feature_log_prob_[0]).round(2).tolist()
    [0.8, 0.2]
    """

    _takes_sparse = True

    def _estimate(self, part: Classes, counts: Vector, is_first: bool) -> None:
        alpha, totals = self._alpha(), part.shards.sum(Labelled.totals)
        self._refuse_negatives(totals.min())
        self.feature_count_: Matrix = totals if is_first else self.feature_count_ + totals
        self.__dict__["feature_log_prob_"] = _log_shares(self.feature_count_ + alpha)

    def _likelihood(self) -> Representation:
        return Hyperplane.of(self.feature_log_prob_, np.zeros(len(self.classes_)))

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

    def _estimate(self, part: Classes, counts: Vector, is_first: bool) -> None:
        if self.binarize is not None:
            check_number("binarize", self.binarize, "[0, inf)")
        elif part.shards.sum(_is_beyond_flags):
            raise DataError("With binarize=None, BernoulliNB takes only values from 0 to 1.")
        alpha, totals = self._alpha(), part.shards.sum(Labelled.totals, self.binarize)
        self.feature_count_: Matrix = totals if is_first else self.feature_count_ + totals
        sizes = counts[:, None] + 2 * alpha
        self.__dict__["feature_log_prob_"] = np.log((self.feature_count_ + alpha) / sizes)
        off_counts = np.maximum(counts[:, None] - self.feature_count_, 0)
        self.absence_log_prob_ = np.log((off_counts + alpha) / sizes)

    def _take(self, name: str) -> None:
        if name == "feature_log_prob_":
            self.absence_log_prob_ = np.log(np.maximum(-np.expm1(self.feature_log_prob_), _TINY))
        super()._take(name)

    def _likelihood(self) -> Representation:
        log_off = self.absence_log_prob_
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

    def _estimate(self, part: Classes, counts: Vector, is_first: bool) -> None:
        lowest, highest = zip(*part.shards.map(_extremes), strict=True)
        self._refuse_negatives(min(lowest))
        sizes = self._sizes(functools.reduce(np.maximum, highest))
        if not is_first:
            sizes = np.maximum(sizes, [earlier.shape[1] for earlier in self.category_count_])
        starts = np.append(0, np.cumsum(sizes))
        alpha = np.repeat(np.broadcast_to(self._alpha(), sizes.shape), sizes)
        totals = part.shards.sum(Labelled.code_counts, starts).copy()
        for start, earlier in zip(starts, [] if is_first else self.category_count_, strict=False):
            totals[start : start + earlier.shape[1]] += earlier.T
        smoothed = totals + alpha[:, None]
        logs = np.log(smoothed / np.repeat(np.add.reduceat(smoothed, starts[:-1]), sizes, axis=0))
        spans = list(map(slice, starts[:-1].tolist(), starts[1:].tolist()))
        self.n_categories_: Indices = sizes
        self.category_count_: list[Matrix] = [totals[span].T for span in spans]
        self.__dict__["feature_log_prob_"] = [logs[span].T for span in spans]

    def _likelihood(self) -> Representation:
        logs = kernel_array(np.concatenate(self.feature_log_prob_, axis=1).T)
        return Categoricals(logs, np.append(0, np.cumsum(self.n_categories_)))

    def _sizes(self, highest: Vector) -> Indices:
        least = np.asarray(1 if self.min_categories is None else self.min_categories)
        if least.dtype.kind not in "iu" or least.shape not in ((), (self.n_features_in_,)):
            raise ParameterError(
                "min_categories must be a whole number, or one for each column; "
                f"got {self.min_categories!r}."
            )
        sizes = np.maximum(np.floor(highest) + 1, least)
        if sizes.sum() * len(self.classes_) > _MOST_COUNTS:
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


def _is_beyond_flags(shard: Labelled) -> int:
    return int(shard.rows.min() < 0 or shard.rows.max() > 1)


def _extremes(shard: Labelled) -> tuple[float, Vector]:
    return shard.rows.min(), shard.highest()


def _log_shares(counts: Matrix) -> Matrix:
    counts /= counts.sum(axis=1, keepdims=True)
    return np.log(counts, out=counts)
