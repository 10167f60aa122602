"""The support vector classifier and regressor."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import parallel_map, threads
from tercet.learners.base import checked_weights
from tercet.learners.calibration.fitting import fit_calibrator
from tercet.learners.supervised import Classifier, ProbabilisticClassifier, Regressor
from tercet.learners.svm.base import SupportVectorMachine
from tercet.learners.svm.machines import Recipe
from tercet.objectives import EpsilonInsensitive, Hinge
from tercet.representations.calibration import Calibrated, Calibrator
from tercet.representations.kernel_expansion import OneVersusOne
from tercet.tables.features import Target
from tercet.tables.splits import Split, Splitter

_CALIBRATION_FOLDS = 5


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
            raise NotFittedError("This SVC was fitted with probability=False. Fit it again.")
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
