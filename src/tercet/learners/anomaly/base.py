"""What outlier detectors share: a score for each row, and the score below which it is unusual."""

from typing import Any

import numpy as np
from sklearn.base import OutlierMixin

from tercet.core.arrays import Indices, Vector
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator


class OutlierDetector(OutlierMixin, Estimator):  # type: ignore[misc]
    """A fit sets `representation_`, whose one score is lower for odder rows, and `offset_`."""

    offset_: Any

    def score_samples(self, X: Any) -> Vector:
        """Return each row's score. The lower it is, the more unusual the row."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return np.asarray(self.representation_.scores(rows)[:, 0])

    def decision_function(self, X: Any) -> Vector:
        """Return the scores less `offset_`, which is negative for an outlier."""
        return np.asarray(self.score_samples(X) - self.offset_)

    def predict(self, X: Any) -> Indices:
        """Return -1 for each outlier, and 1 for any other row."""
        return verdicts(self.decision_function(X))


def verdicts(margins: Vector) -> Indices:
    return np.where(margins < 0, -1, 1)


def check_contamination(contamination: Any) -> None:
    if contamination != "auto":
        check_number("contamination, if not 'auto',", contamination, "(0, 0.5]")


def offset_for(scores: Vector, contamination: float, weights: Vector | None = None) -> float:
    """Return the score that this share of the rows, or of their weight, falls below."""
    if weights is None:
        return float(np.quantile(scores, contamination))
    return float(np.quantile(scores, contamination, weights=weights, method="inverted_cdf"))
