"""Score how unusual each row is."""

from dataclasses import replace

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.learners.anomaly.isolation import IsolationForest
from tercet.learners.density.mixture import GaussianMixture
from tercet.model.exploration import Oddity

_MOST_COMPONENTS, _ROWS_PER_COORDINATE = 6, 40
_LEAST_VARIANCE = 0.01
_TRIMMED_SHARE = 0.02


def fit_oddity(points: Matrix, seed: int) -> Oddity:
    isolation = IsolationForest(n_estimators=200, random_state=seed).fit(points).representation_
    n_rows, width = points.shape
    mixture = GaussianMixture(
        reg_covar=_LEAST_VARIANCE + (width / n_rows) ** 2, max_iter=20, tol=0.01, random_state=seed
    )
    # The oddest rows are left out, or the mixture would stretch to hold them, or give them a bell.
    normality = np.minimum(
        _ranks(isolation.scores(points)[:, 0]), _ranks(mixture.fit(points).score_samples(points))
    )
    mixture.n_components = int(np.clip(n_rows / width / _ROWS_PER_COORDINATE, 1, _MOST_COMPONENTS))
    mixture.fit(points[normality >= int(_TRIMMED_SHARE * n_rows)])
    oddity = Oddity(isolation, mixture.representation_, np.zeros(2), np.ones(2))
    medians, highs = np.quantile(oddity.opinions(points), [0.5, 0.99], axis=0)
    return replace(oddity, medians=medians, spreads=np.maximum(highs - medians, [0.01, 1.0]))


def _ranks(scores: Vector) -> Indices:
    return np.searchsorted(np.sort(scores), scores, "right") - 1
