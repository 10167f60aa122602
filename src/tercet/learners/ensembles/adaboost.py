"""AdaBoost: a weighted vote of members, each fitted with more weight on the last one's mistakes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.learners.ensembles.members import Ensemble, are_plain_trees, fitted, seeded_clone
from tercet.learners.ensembles.parts import Listing, Remembering
from tercet.learners.ensembles.sampling import member_seeds
from tercet.learners.supervised import ScoringClassifier
from tercet.learners.trees.single import DecisionTreeClassifier
from tercet.objectives.links import invert_link
from tercet.representations.trees import TreeEnsemble


class AdaBoostClassifier(Listing, Remembering, Ensemble, ScoringClassifier):
    """Freund and Schapire (1997), for K classes as SAMME (Zhu and others, 2009).

    A member with weighted error e votes with weight `learning_rate` * log((K - 1) (1 - e) / e),
    and the rows that it gets wrong have their weights multiplied by the exponential of that.

    Parameters
    ----------
    estimator : Any classifier that takes `sample_weight`. The default is a tree of one split.
    n_estimators : The most members. A perfect one, or one no better than chance, ends the fit.
    learning_rate : Scales each member's vote.
    random_state : The seed of the members.

    >>> AdaBoostClassifier().fit([[0], [1], [2], [3]], [0, 1, 1, 0]).predict([[0], [1], [3]])
    array([0, 1, 0])
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Boost the members. The weights are those of the first round."""
        (template,) = self._templates()
        self._check_template(template)
        if not is_classifier(template):
            raise ParameterError(f"AdaBoostClassifier needs a classifier, but got {template!r}.")
        check_number("n_estimators", self.n_estimators, "[1, 1e7]", whole=True)
        check_number("learning_rate", self.learning_rate, "(0, inf)")
        inputs = self._learn_inputs(X)
        target = self._learn_target(y, sample_weight, len(inputs))
        labels, X = self.classes_[target.y.astype(np.int64)], inputs.for_member(template)
        refit = inputs.refitter(template, labels)
        weights = np.ones(len(labels)) if target.weights is None else target.weights
        n_classes = np.count_nonzero(np.bincount(target.y.astype(np.int64), weights))
        total, members = float(weights.sum()), list[Any]()
        votes, errors = np.zeros(self.n_estimators), np.ones(self.n_estimators)
        for index, seed in enumerate(member_seeds(self._seed(), self.n_estimators).tolist()):
            # The weights keep their total, so that a member's penalty keeps its strength.
            if refit:
                member = refit(weights, seed)
            else:
                member = fitted(seeded_clone(template, seed), X, labels, weights)
            is_wrong = member.predict(X) != labels
            error = float(weights[is_wrong].sum()) / total
            if members and error >= (1 - 1 / n_classes) * (1 - 1e-12):
                break
            if error > (1 - 1 / n_classes) * (1 + 1e-12):
                raise DataError(f"{template!r} does worse than chance, so it cannot be boosted.")
            members.append(member)
            odds = (n_classes - 1) * (1 - error) / error if error else math.inf
            errors[index], votes[index] = error, self.learning_rate * math.log(odds)
            if not 1e-12 < votes[index] < math.inf:  # it is perfect, or nothing can be learned
                votes[index] = 1 + votes[:index].sum()
                break
            if time_is_up():
                break
            weights = np.where(is_wrong, weights, weights * math.exp(-votes[index]))
            weights *= total / weights.sum()
        self.estimators_, self.n_classes_ = members, target.n_classes
        self.estimator_weights_, self.estimator_errors_ = votes, errors
        self._forest()
        return self

    def predict_proba(self, X: Any) -> Matrix:
        """Return the softmax of the scaled votes. These are ranks more than frequencies."""
        return self._probabilities(self._scores(X))

    def predict_log_proba(self, X: Any) -> Matrix:
        """Return the logarithms of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        """Yield `decision_function` as it stood after each member."""
        return (scores[:, 0] if scores.shape[1] == 1 else scores for scores in self._stages(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Matrix]:
        """Yield `predict_proba` as it stood after each member."""
        return map(self._probabilities, self._stages(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield `predict` as it stood after each member."""
        return (self.classes_[each.argmax(axis=1)] for each in self.staged_predict_proba(X))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """Yield the accuracy as it stood after each member."""
        for predicted in self.staged_predict(X):
            yield float(np.average(predicted == np.ravel(y), weights=sample_weight))

    @property
    def estimator_(self) -> Any:
        check_is_fitted(self)
        return self._templates()[0]

    @property
    def feature_importances_(self) -> Vector:
        """The members' importances, weighted by their votes."""
        check_is_fitted(self)
        importances = [member.feature_importances_ for member in self.estimators_]
        votes = self.estimator_weights_[: len(importances)]
        return np.asarray(np.average(importances, axis=0, weights=votes))

    def _templates(self) -> list[Any]:
        return [DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator]

    def _tallies(self, X: Any) -> Iterator[tuple[Matrix, float]]:
        """Yield each class's votes so far, in one array that is updated, and their total."""
        inputs = self._inputs(X)
        tally, total = np.zeros((len(self.classes_), len(inputs))), 0.0
        for member, vote in zip(self.estimators_, self.estimator_weights_, strict=False):
            tally += (member.predict(inputs.for_member(member)) == self.classes_[:, None]) * vote
            total += vote
            yield tally.T, total

    def _margins(self, tally: Matrix, total: float) -> Matrix:
        """A vote counts 1 for its class and -1 / (K - 1) for each other class."""
        margins = (tally * (self.n_classes_ / total) - 1) / (self.n_classes_ - 1)
        return margins[:, 1:] - margins[:, :1] if self.n_classes_ == 2 else margins

    def _stages(self, X: Any) -> Iterator[Matrix]:
        return (self._margins(*stage) for stage in self._tallies(X))

    def _forest(self) -> TreeEnsemble | None:
        """Return the members as one ensemble of votes, if they are trees that can be joined."""

        def join() -> TreeEnsemble | None:
            if not are_plain_trees(self, self.estimators_):
                return None
            forest = TreeEnsemble.sum_of([member.representation_ for member in self.estimators_])
            votes = self.estimator_weights_[: forest.n_trees].repeat(forest.n_splits + 1)
            is_chosen = self.estimators_[0]._decide(forest.values)[:, None] == self.classes_
            return replace(forest, values=is_chosen * votes[:, None])

        return self._remembered("forest", list(getattr(self, "estimators_", ())), join)

    def _scores(self, X: Any) -> Matrix:
        if (forest := self._forest()) is None:
            *_, last = self._tallies(X)
            return self._margins(*last)
        total = sum(self.estimator_weights_[: forest.n_trees].tolist())
        return self._margins(forest.scores(self._rows(X)), total)

    def _probabilities(self, scores: Matrix) -> Matrix:
        return invert_link("logit", scores / (self.n_classes_ - 1))
