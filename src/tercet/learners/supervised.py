"""Classifiers and regressors: targets and weights in, and raw scores out as predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_class_weight

from tercet.core.arrays import Array, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.pool import threads
from tercet.learners.base import Estimator, as_data_errors, checked_weights, column_positions
from tercet.learners.blocks import blockwise, weighed_by_class
from tercet.learners.labels import distinct_labels
from tercet.objectives.links import invert_link
from tercet.representations.base import Representation
from tercet.tables.encoding import Encoding
from tercet.tables.features import Target


class Supervised(Estimator):
    """A fit sets `representation_` and `link_`, and `encoding_` if it has one."""

    representation_: Representation
    link_: str

    def _scores(self, X: Any) -> Matrix:
        rows = self._rows(X)
        encoding: Encoding | None = getattr(self, "encoding_", None)
        if rows.shape[0] == 1:  # the thread limit would cost as much as the row
            return self.representation_.scores(encoding(rows) if encoding else rows)
        with threads(getattr(self, "n_jobs", None)):
            return self.representation_.scores(encoding(rows) if encoding else rows)

    def _column(self, y: Any, n_rows: int) -> Array:
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None.")
        if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufOU"):
            with as_data_errors():
                y = column_or_1d(y, warn=True)
        if len(y) != n_rows:
            raise DataError(
                f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(y)}]"
            )
        return y  # type: ignore[no-any-return]

    def _monotone_signs(self, target: Target) -> Vector:
        given, columns = self.monotonic_cst, self.schema_.columns
        signs = np.zeros(len(columns))
        if isinstance(given, Mapping):
            signs[column_positions(list(given), self.schema_.names)] = list(given.values())
        elif given is not None and len(given) == len(columns):
            signs[:] = given
        elif given is not None:
            raise ParameterError(
                f"monotonic_cst has {len(given)} entries for {len(columns)} columns."
            )
        if not set(signs.tolist()) <= {-1, 0, 1}:
            raise ParameterError(f"monotonic_cst must hold only -1, 0 and 1, got {given!r}.")
        if signs.any() and target.n_outputs > 1:
            raise ParameterError("monotonic_cst has no meaning for three or more classes.")
        for at in np.flatnonzero(signs).tolist():
            if columns[at].kind != "number":
                raise ParameterError(
                    f"monotonic_cst names {columns[at].name!r}, which is no number."
                )
        return signs


class Classifier(ClassifierMixin, Supervised):  # type: ignore[misc]
    """Predicts the class of highest score. Two classes share one score, that of the second."""

    classes_: Array

    @blockwise
    def predict(self, X: Any) -> Array:
        """Return each row's most likely class, in the type that the labels were given in."""
        scores = self._scores(X)
        best = (scores[:, 0] > 0).view(np.uint8) if scores.shape[1] == 1 else scores.argmax(axis=1)
        return self.classes_.take(best)

    def _learn_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        """Record the classes, and fold `class_weight` into the weights."""
        labels, weights = self._column(y, n_rows), checked_weights(sample_weight, n_rows)
        classes, positions = distinct_labels(labels)
        factors = self._learn_classes(classes, np.bincount(positions, weights))
        target = Target(positions.astype(np.float64), len(classes), weights)
        return weighed_by_class(target, factors)

    def _learn_classes(self, classes: Array, counts: Array) -> Vector | None:
        """Record the classes, given their total weights. Return `class_weight` for each."""
        if np.count_nonzero(counts) < 2:
            raise DataError(
                f"A classifier needs at least 2 classes, but y has only one class: "
                f"{classes.tolist()[counts.argmax()]!r}."
            )
        self.classes_ = classes
        if (class_weight := getattr(self, "class_weight", None)) is None:
            return None
        with as_data_errors(), np.errstate(divide="ignore"):
            factors = compute_class_weight(
                class_weight, classes=classes, y=classes, sample_weight=counts.astype(np.float64)
            )
        return checked_weights(np.where(counts > 0, factors, 0), len(classes))

    def _known_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        """Read the labels of validation rows, whose classes must all have been learned."""
        labels, positions = distinct_labels(self._column(y, n_rows))
        known = {label: index for index, label in enumerate(self.classes_.tolist())}
        if new := [label for label in labels.tolist() if label not in known]:
            raise DataError(f"The validation rows have a class that y lacks: {new[0]!r}.")
        codes = np.array([known[label] for label in labels.tolist()], np.float64)
        return Target(codes[positions], len(known), checked_weights(sample_weight, n_rows))


class ScoringClassifier(Classifier):
    """A classifier whose raw scores are margins or logits."""

    @blockwise
    def decision_function(self, X: Any) -> Array:
        """Return the raw scores: one for each class, or for two classes only the second's."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores


class ProbabilisticClassifier(Classifier):
    """A classifier whose link is "logit" or "probability"."""

    @blockwise
    def predict_proba(self, X: Any) -> Matrix:
        """Return the probability of each class, in the order of `classes_`."""
        scores = self._scores(X)
        return invert_link(self.link_, scores)

    @blockwise
    def predict_log_proba(self, X: Any) -> Matrix:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class Regressor(RegressorMixin, Supervised):  # type: ignore[misc]
    @blockwise
    def predict(self, X: Any) -> Array:
        """Return each row's predicted value."""
        scores = self._scores(X)
        return invert_link(self.link_, scores)[:, 0]

    def _known_target(self, y: Any, sample_weight: Any, n_rows: int) -> Target:
        with as_data_errors():
            numbers = kernel_array(self._column(y, n_rows))
        if not np.isfinite(numbers).all():
            raise DataError("Input y contains NaN or infinity. Drop those rows first.")
        return Target(numbers, 0, checked_weights(sample_weight, n_rows))
