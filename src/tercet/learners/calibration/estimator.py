"""Calibrating any classifier on rows that it did not learn from."""

import numbers
import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

import tercet
from tercet.core.arrays import Array, Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.pool import threads
from tercet.learners.base import as_data_errors
from tercet.learners.calibration.fitting import check_method, fit_calibrator
from tercet.learners.refitting import (
    Fold,
    Params,
    Routed,
    Routes,
    cut_to,
    folds_of,
    given,
    is_routing,
    paced,
    take,
)
from tercet.learners.supervised import ProbabilisticClassifier
from tercet.representations.calibration import Calibrator
from tercet.tables.features import Target


class CalibratedClassifier(NamedTuple):
    estimator: Any
    calibrator: Calibrator

    def predict_proba(self, X: Any) -> Matrix:
        return self.calibrator(_raw_scores(self.estimator, X))


class CalibratedClassifierCV(MetaEstimatorMixin, ProbabilisticClassifier):  # type: ignore[misc]
    """Probabilities for any classifier, from a calibrator fitted to its out-of-fold scores.

    Parameters
    ----------
    estimator : The classifier, by default `LinearSVC`. Its `decision_function` is calibrated, or
        else its `predict_proba`. Wrap a fitted one in scikit-learn's `FrozenEstimator`.
    method : "sigmoid", "isotonic" (for a thousand rows or more) or "temperature".
    cv : A number of stratified folds (5 by default), a splitter, or pairs of row numbers.
    n_jobs : The number of threads, by default one for each core.
    ensemble : True averages each fold's model and calibrator. False fits one model to all rows,
        and one calibrator to all out-of-fold scores. "auto" is True unless the model is frozen.

    Attributes
    ----------
    estimators_, calibrators_ : The fitted classifiers, and the calibrator of each.
    calibrated_classifiers_ : The same, as pairs of `estimator` and `calibrator`.

    >>> from tercet import BoostedTreesClassifier
    >>> X, y = np.arange(200.0)[:, None] % 10, np.arange(200) % 10 > 4
    >>> model = CalibratedClassifierCV(BoostedTreesClassifier(), method="isotonic").fit(X, y)
    >>> model.predict_proba([[8.0]]).tolist()
    [[0.0, 1.0]]
    """

    link_ = "probability"
    __metadata_request__fit: ClassVar = {"groups": UNUSED}

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = "sigmoid",
        cv: Any = None,
        n_jobs: int | None = None,
        ensemble: bool | str = "auto",
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv
        self.n_jobs = n_jobs
        self.ensemble = ensemble

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._template()).input_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.sparse, inner.allow_nan
        tags.input_tags.pairwise = inner.pairwise
        return tags

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **fit_params: Any
    ) -> Self:
        """Learn from X and y. `groups` goes to the splitter, and the rest to the classifier."""
        check_method(self.method)
        if self.ensemble not in ("auto", True, False):
            raise ParameterError(f"ensemble must be 'auto', True or False, got {self.ensemble!r}.")
        template = self._template()
        with as_data_errors():
            X = indexable(X)[0]
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        if n_rows == 0:
            raise DataError("X has no rows.")
        target = self._learn_target(y, sample_weight, n_rows)
        labels = self.classes_[target.y.astype(np.int64)]
        metadata = self._metadata(fit_params, target.weights, groups)
        fit_params, is_pairwise = metadata.fits["estimator"], get_tags(template).input_tags.pairwise
        link = "logit" if hasattr(template, "decision_function") else "probability"

        def fit_fold(split: Fold) -> tuple[Any, Matrix]:
            train, model = split[0], clone(template)
            seen, unseen = (take(X, rows) for rows in split)
            if is_pairwise:
                seen, unseen = (_safe_indexing(part, train, axis=1) for part in (seen, unseen))
            model.fit(seen, labels[train], **cut_to(fit_params, train, n_rows))
            return model, _raw_scores(model, unseen, self.classes_)

        with threads(self.n_jobs), as_data_errors():
            if isinstance(template, FrozenEstimator):
                self.estimators_ = [template]
                evidence = [(_raw_scores(template, X, self.classes_), target)]
            else:
                splits = self._splits(X, labels, target, metadata.split)
                models, scores = zip(*paced(fit_fold, splits, n_rows), strict=True)
                held_out = [rows for _, rows in splits]
                if self.ensemble:
                    self.estimators_ = list(models)
                    evidence = list(zip(scores, (target[rows] for rows in held_out), strict=True))
                else:
                    self.estimators_ = [clone(template).fit(X, labels, **fit_params)]
                    evidence = [(np.vstack(scores), target[np.concatenate(held_out)])]
        self.calibrators_ = [fit_calibrator(self.method, *pair, link) for pair in evidence]
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
            if hasattr(self.estimators_[0], name):
                setattr(self, name, getattr(self.estimators_[0], name))
        return self

    def get_metadata_routing(self) -> Any:
        """Say that the calibrators, the classifier and the splitter may each ask for metadata."""
        return self._routes().router().add_self_request(self)

    @property
    def calibrated_classifiers_(self) -> list[CalibratedClassifier]:
        return list(map(CalibratedClassifier, self.estimators_, self.calibrators_))

    def _template(self) -> Any:
        return tercet.LinearSVC() if self.estimator is None else self.estimator

    def _routes(self) -> Routes:
        return Routes(type(self).__name__, {"estimator": self._template()}, self.cv)

    def _metadata(self, params: Params, weights: Vector | None, groups: Any) -> Routed:
        if is_routing():
            params = params | given(sample_weight=weights, groups=groups)
            return self._routes().follow(params, router=self.get_metadata_routing())
        template = self._template()
        if weights is not None and has_fit_parameter(template, "sample_weight"):
            params = params | {"sample_weight": weights}
        elif weights is not None and not isinstance(template, FrozenEstimator):
            message = (
                f"{type(template).__name__} takes no sample_weight, so only the calibrators use it."
            )
            warnings.warn(message, stacklevel=3)
        return Routed({"estimator": params}, given(groups=groups), {})

    def _splits(self, X: Any, labels: Array, target: Target, params: Params) -> list[Fold]:
        n_folds = 5 if self.cv is None else getattr(self.cv, "n_splits", self.cv)
        counts = np.bincount(target.y.astype(np.int64))
        if isinstance(n_folds, numbers.Integral) and counts.min() < n_folds:
            raise DataError(
                f"{n_folds} folds need {n_folds} rows of each class, but the class "
                f"{self.classes_.tolist()[counts.argmin()]!r} has {counts.min()}."
            )
        folds = folds_of(self.cv, X, labels, True, **params)
        if self.ensemble and min(len(held_out) for _, held_out in folds) < 2:
            raise ParameterError(
                "One row cannot fit a calibrator. Use ensemble=False, or fewer folds."
            )
        return folds

    def _scores(self, X: Any) -> Matrix:
        if "calibrators_" not in vars(self):
            check_is_fitted(self, "calibrators_")
        with threads(self.n_jobs):
            parts = [each.predict_proba(X) for each in self.calibrated_classifiers_]
        return np.asarray(sum(parts[1:], parts[0]) / len(parts))


def _raw_scores(model: Any, X: Any, classes: Array | None = None) -> Matrix:
    if classes is not None and not np.array_equal(model.classes_, classes):
        raise DataError(
            f"The classifier learned the classes {model.classes_.tolist()}, but y has "
            f"{classes.tolist()}. Every fold must hold rows of each class."
        )
    method = getattr(model, "decision_function", None) or model.predict_proba
    scores = np.asarray(method(X), np.float64)
    scores = scores.reshape(len(scores), -1)
    return scores[:, -1:] if len(model.classes_) == 2 else scores
