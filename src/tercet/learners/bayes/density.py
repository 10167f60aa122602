"""Bayes' rule over any density estimator."""

import copy
import inspect
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import has_fit_parameter

from tercet.core.arrays import Indices, Matrix
from tercet.core.errors import ParameterError
from tercet.learners.bayes.rule import GenerativeClassifier, priors_of
from tercet.learners.bayes.statistics import Labelled
from tercet.learners.blocks import refuse_shards
from tercet.representations.hyperplane import Hyperplane
from tercet.representations.posterior import Densities


class BayesClassifier(GenerativeClassifier):
    """Fits a copy of `density` to each class: any estimator whose `score_samples` is log p(x).

    With no density, the columns are no evidence and the posterior is the prior. That is the
    baseline that any other classifier must beat.

    >>> BayesClassifier().fit([[0], [1], [2], [3]], list("aaab")).predict_proba([[3]]).round(2)
    array([[0.75, 0.25]])
    """

    def __init__(self, density: Any = None, *, priors: Any = None, costs: Any = None) -> None:
        self.density = density
        self.priors = priors
        self.costs = costs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.density is None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from X and y. Weights need a density whose own `fit` takes them."""
        refuse_shards(X, "BayesClassifier")
        rows = self._learn_columns(X).matrix
        data = Labelled.of(rows, self._learn_target(y, sample_weight, len(rows)))
        self.class_prior_, self.densities_ = priors_of(self.priors, data.counts), []
        if self.density is None:
            flat = Hyperplane.of(
                np.zeros((data.n_classes, rows.shape[1])), np.zeros(data.n_classes)
            )
            self._apply_rule(self.class_prior_, flat)
            return self
        if not (hasattr(self.density, "fit") and hasattr(self.density, "score_samples")):
            raise ParameterError(f"density needs fit and score_samples methods: {self.density!r}.")
        if sample_weight is not None and not has_fit_parameter(self.density, "sample_weight"):
            raise ParameterError(f"{self.density!r} cannot use sample_weight.")
        for members in data.members():
            picks = members[data.weights[members] > 0]
            weights = {} if sample_weight is None else {"sample_weight": data.weights[picks]}
            density = clone(self.density, safe=False)
            self.densities_.append(density.fit(rows[picks], **weights) if len(picks) else None)
        self._apply_rule(self.class_prior_, Densities(tuple(self.densities_), rows.shape[1]))
        return self

    def _draw(self, which: Indices, generator: np.random.RandomState) -> Matrix:
        if not hasattr(self.density, "sample"):
            raise ParameterError(f"To sample, give a density that can; this is {self.density!r}.")
        rows = np.empty((len(which), self.n_features_in_))
        for label in np.unique(which):
            members = generator.permutation(np.flatnonzero(which == label))
            rows[members] = _drawn(self.densities_[label], len(members), generator)
        return rows


def _drawn(density: Any, count: int, generator: np.random.RandomState) -> Any:
    """A kernel density takes its seed in the call. A mixture holds it, and returns labels too."""
    if "random_state" in inspect.signature(density.sample).parameters:
        drawn = density.sample(count, random_state=generator)
    else:
        seeded = copy.copy(density)
        seeded.random_state = generator
        drawn = seeded.sample(count)
    return drawn[0] if isinstance(drawn, tuple) else drawn
