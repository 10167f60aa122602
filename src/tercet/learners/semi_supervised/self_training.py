"""Self-training."""

import itertools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError, counted
from tercet.core.parameters import check_number
from tercet.learners.base import checked_weights
from tercet.learners.ensembles.members import Ensemble, Inputs, fitted, probabilities
from tercet.learners.linear.classifiers import LogisticRegression
from tercet.learners.semi_supervised.labels import partial_labels
from tercet.learners.supervised import Classifier
from tercet.learners.unsupervised import check_choice


def _member_has(method: str) -> Callable[["SelfTrainingClassifier"], bool]:
    return lambda model: hasattr(getattr(model, "estimator_", model._templates()[0]), method)


class SelfTrainingClassifier(Ensemble, Classifier):
    """Labels the rows that it is surest of, and learns again with them. Yarowsky (1995).

    A row is unlabelled if its y is -1, missing or empty. The estimator's probabilities should be
    well calibrated.

    >>> X = np.r_[np.linspace(-9, -3, 20), np.linspace(3, 9, 20)][:, None]
    >>> y = ["low"] + [None] * 38 + ["high"]
    >>> SelfTrainingClassifier().fit(X, y).termination_condition_
    'all_labeled'

    Parameters
    ----------
    estimator : A classifier with `predict_proba`, by default `LogisticRegression`. With
        `warm_start`, a linear model begins each round where the last one ended.
    criterion : "threshold" labels the rows whose best probability is above `threshold`, and
        "k_best" the `k_best` surest.
    max_iter : The most rounds of labelling, or None to go on until one labels nothing.
    verbose : Print how many rows each round labels.

    Attributes
    ----------
    estimator_ : The classifier, fitted to every row that has a label in the end.
    transduction_, labeled_iter_ : Each row's label, and the round that gave it: 0 for those of y,
        and -1 for a row that got none and keeps its y.
    termination_condition_ : "all_labeled", "no_change", "max_iter" or "deadline".
    """

    def __init__(
        self,
        estimator: Any = None,
        threshold: float = 0.75,
        criterion: str = "threshold",
        k_best: int = 10,
        max_iter: int | None = 10,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.criterion = criterion
        self.k_best = k_best
        self.max_iter = max_iter
        self.verbose = verbose

    def _templates(self) -> list[Any]:
        return [LogisticRegression(warm_start=True) if self.estimator is None else self.estimator]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the labelled rows, and then from those that the estimator labels."""
        self._check_parameters()
        inputs = self._learn_inputs(X)
        given, weights = self._column(y, len(inputs)), checked_weights(sample_weight, len(inputs))
        self.classes_, codes = partial_labels(given)
        self.estimator_ = clone(self._templates()[0])
        self.labeled_iter_, self.n_iter_ = np.where(codes < 0, -1, 0), 0
        self.termination_condition_ = self._label(inputs, codes, weights)
        self.transduction_ = given.copy()
        self.transduction_[codes >= 0] = self.classes_[codes[codes >= 0]]
        return self

    def _label(self, inputs: Inputs, codes: Indices, weights: Vector | None) -> str:
        """Fill in the codes, leave the estimator fitted to them, and say why that ended."""
        member = self.estimator_
        for done in itertools.count():
            known, unknown = np.flatnonzero(codes >= 0), np.flatnonzero(codes < 0)
            own_weights = None if weights is None else weights[known]
            seen = inputs.rows(known).for_member(member)
            fitted(member, seen, self.classes_[codes[known]], own_weights)
            if not len(unknown) or done == self.max_iter or time_is_up():
                break
            self.n_iter_ += 1
            shares = probabilities(member, inputs.rows(unknown).for_member(member), self.classes_)
            if not len(sure := self._surest(shares.max(axis=1))):
                return "no_change"
            codes[unknown[sure]] = shares[sure].argmax(axis=1)
            self.labeled_iter_[unknown[sure]] = self.n_iter_
            if self.verbose:
                print(f"In iteration {self.n_iter_}, {counted(len(sure), 'row')} got a label.")
        if not len(unknown):
            return "all_labeled"
        return "max_iter" if done == self.max_iter else "deadline"

    def _surest(self, confidence: Vector) -> Indices:
        if self.criterion == "threshold":
            return np.flatnonzero(confidence > self.threshold)
        return np.argsort(-confidence, kind="stable")[: self.k_best]

    def _check_parameters(self) -> None:
        template = self._templates()[0]
        self._check_template(template)
        if not hasattr(template, "predict_proba"):
            raise ParameterError(f"Self-training needs predict_proba, which {template!r} lacks.")
        check_choice("criterion", self.criterion, ("threshold", "k_best"))
        check_number("threshold", self.threshold, "[0, 1)")
        check_number("k_best", self.k_best, "[1, inf)", whole=True)
        if self.max_iter is not None:
            check_number("max_iter", self.max_iter, "[0, inf)", whole=True)

    def _asked(self, method: str, X: Any) -> Array:
        inputs = self._inputs(X)
        return np.asarray(getattr(self.estimator_, method)(inputs.for_member(self.estimator_)))

    def predict(self, X: Any) -> Array:
        """Return the estimator's predictions."""
        return self._asked("predict", X)

    def predict_proba(self, X: Any) -> Matrix:
        """Return the probability of each class, in the order of `classes_`."""
        return self._asked("predict_proba", X)

    @available_if(_member_has("predict_log_proba"))  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Matrix:
        """Return the logs of the estimator's probabilities."""
        return self._asked("predict_log_proba", X)

    @available_if(_member_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Return the estimator's raw scores."""
        return self._asked("decision_function", X)
