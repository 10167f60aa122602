"""The local outlier factor."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.anomaly.base import OutlierDetector, check_contamination, offset_for, verdicts
from tercet.learners.neighbors.base import NeighborLearner
from tercet.learners.unsupervised import expect_rows
from tercet.representations.neighbors.search import NeighborSearch
from tercet.representations.outliers import LocalDensity, mean_reaches

# The radius of rows that are all alike, from which any difference stands out.
_LEAST_RADIUS = 1e-10


def _scores_new_rows(detector: "LocalOutlierFactor") -> bool:
    if not detector.novelty:
        raise AttributeError(
            "Scoring new rows needs novelty=True. For the training rows, use fit_predict and "
            "negative_outlier_factor_."
        )
    return True


def _scores_training_rows(detector: "LocalOutlierFactor") -> bool:
    if detector.novelty:
        raise AttributeError("fit_predict needs novelty=False.")
    return True


class LocalOutlierFactor(OutlierDetector, NeighborLearner):
    __doc__ = f"""How much sparser a row's surroundings are than its neighbours'. Breunig (2000).

    The score is minus that factor: about -1 for an ordinary row, and far lower for an outlier. A
    row with `n_neighbors` or more copies has its radius measured among distinct rows, so that it
    does not make outliers of the rows around it.

    >>> LocalOutlierFactor(2).fit_predict([[-1.1], [0.2], [101.1], [0.3]]).tolist()
    [1, 1, -1, 1]
    {NeighborLearner.__doc__}
    Other Parameters
    ----------------
    contamination : The share of the training rows to call outliers, or "auto" for those below -1.5.
    novelty : Score new rows, with `predict`, in place of the training rows, with `fit_predict`.
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.contamination = contamination
        self.novelty = novelty
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store the rows, and score each against the others in `negative_outlier_factor_`."""
        check_number("n_neighbors", self.n_neighbors, "[1, inf)", whole=True)
        check_contamination(self.contamination)
        rows = self._learn_columns(X).matrix
        expect_rows(rows.shape[0], 2, "a local outlier factor")
        search, count = self._learn_search(rows), min(int(self.n_neighbors), rows.shape[0] - 1)
        if self.n_neighbors > len(search):
            message = f"n_neighbors={self.n_neighbors} is more than the rows, so {count} are used."
            warnings.warn(message, UserWarning, stacklevel=2)
        with threads(self.n_jobs):
            distances, neighbors = search.nearest_others(rows, count)
            if len(lonely := np.flatnonzero(distances[:, -1] == np.inf)):
                raise DataError(f"Row {lonely[0]:,} has under {count} rows at a finite distance.")
            radii = _radii(search, rows, distances, neighbors)
        reaches = mean_reaches(distances, neighbors, radii)
        self.representation_ = LocalDensity(search, count, radii, reaches)
        self.negative_outlier_factor_ = self.representation_.compared(reaches, neighbors)
        self.n_neighbors_, self.n_samples_fit_, self.offset_ = count, len(search), -1.5
        if not isinstance(self.contamination, str):
            self.offset_ = offset_for(self.negative_outlier_factor_, self.contamination)
        return self

    @available_if(_scores_training_rows)  # type: ignore[untyped-decorator]
    def fit_predict(self, X: Any, y: Any = None) -> Indices:
        """Return -1 for each outlier among the rows, and 1 for the others."""
        return verdicts(self.fit(X).negative_outlier_factor_ - self.offset_)

    score_samples = available_if(_scores_new_rows)(OutlierDetector.score_samples)
    decision_function = available_if(_scores_new_rows)(OutlierDetector.decision_function)
    predict = available_if(_scores_new_rows)(OutlierDetector.predict)


def _radii(search: NeighborSearch, rows: Any, distances: Matrix, neighbors: Indices) -> Vector:
    """Return the distance to each row's farthest neighbour, or to its farthest distinct one."""
    radii, count = distances[:, -1].copy(), distances.shape[1]
    if not len(piled := np.flatnonzero(radii == 0)):
        return radii
    every = np.arange(len(radii))
    originals = np.where(distances[:, 0] == 0, np.minimum(neighbors[:, 0], every), every)
    distinct = np.flatnonzero(originals == every)
    piles, pile_of = np.unique(originals[piled], return_inverse=True)
    is_given, spans = search.metric.name == "precomputed", np.zeros(len(piles))
    if is_given and not isinstance(rows, np.ndarray):
        # A graph may list only copies for such a row, so go by the farthest row that lists it.
        np.maximum.at(spans, pile_of, rows.max(axis=0).toarray().ravel()[piled])
    else:
        queries = rows[np.ix_(piles, distinct)] if is_given else rows[piles]
        n_others = min(count, len(distinct) - 1)
        found, _ = NeighborSearch.of(rows[distinct], search.metric).nearest(queries, n_others + 1)
        # Where there are too few distinct rows, the radius shrinks in proportion.
        spans = found[:, -1] * n_others / count
    radii[piled] = np.where(spans > 0, spans, _LEAST_RADIUS)[pile_of]
    return radii
