"""t-SNE: a map in which rows lie near their neighbours."""

from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from tercet.core.arrays import Array, Indices, Matrix
from tercet.core.errors import DataError, ParameterError
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.base import Estimator
from tercet.learners.blocks import blockwise, refuse_shards
from tercet.learners.embedding.near_rows import near_rows
from tercet.learners.embedding.pca import PCA
from tercet.learners.neighbors.estimators import NearestNeighbors
from tercet.learners.unsupervised import check_choice, expect_rows, given_array
from tercet.objectives.neighbor_divergence import (
    Affinities,
    NeighborDivergence,
    curve_order,
    neighbor_shares,
)
from tercet.optimizers.gains import DeltaBarDelta
from tercet.representations.neighbor_map import NeighborMap, as_points

_EXAGGERATED_ITERATIONS = 250
_START_SIZE = 1e-4
_MOST_AXIS_ROWS = 4096
# A new row is placed by its closest neighbours: the map already has the larger structure.
_PLACING_PERPLEXITY = 10.0
_MOST_AFFINITIES = 2**29


class TSNE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):  # type: ignore[misc]
    """Minimizes `NeighborDivergence` by `DeltaBarDelta`. Van der Maaten and Hinton (2008).

    Unlike scikit-learn's, it has `transform`, which places new rows in the map.

    >>> X = np.random.default_rng(0).normal(size=(100, 9)) + np.repeat([[0], [9]], 50, axis=0)
    >>> model = TSNE(perplexity=10, random_state=0).fit(X)
    >>> int(np.linalg.norm(model.embedding_ - model.transform([[9] * 9]), axis=1).argmin()) >= 50
    True

    Parameters
    ----------
    n_components : The map's dimensions: 1, 2 or 3.
    perplexity : About how many neighbours each row should stay near.
    early_exaggeration : The factor on the neighbours' pull in the first 250 iterations.
    learning_rate : A number, or "auto" for rows / (4 * exaggeration) in each of the two phases.
    max_iter : The most iterations, those first 250 included.
    n_iter_without_progress, min_grad_norm : Stop if the divergence has not fallen in so many
        iterations, or the gradient is so short.
    metric, metric_params : The distance between rows, as in `NearestNeighbors`.
    init : "pca", "random", or the places to start from.
    method, angle : "barnes_hut" pulls each row to its 3 * perplexity nearest, and lets points that
        span less than `angle` push as one. "exact" measures every pair.
    n_jobs : The number of threads, by default one for each core. It never changes the map.

    Attributes
    ----------
    embedding_, kl_divergence_, n_iter_ : The training rows' places, their divergence, and the
        iterations that it took.
    learning_rate_ : The rate of the first phase.
    """

    _takes_sparse = True

    def __init__(
        self,
        n_components: int = 2,
        *,
        perplexity: float = 30.0,
        early_exaggeration: float = 12.0,
        learning_rate: float | str = "auto",
        max_iter: int = 1000,
        n_iter_without_progress: int = 300,
        min_grad_norm: float = 1e-7,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        init: Any = "pca",
        verbose: int = 0,
        random_state: Any = None,
        method: str = "barnes_hut",
        angle: float = 0.5,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.early_exaggeration = early_exaggeration
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_without_progress = n_iter_without_progress
        self.min_grad_norm = min_grad_norm
        self.metric = metric
        self.metric_params = metric_params
        self.init = init
        self.verbose = verbose
        self.random_state = random_state
        self.method = method
        self.angle = angle
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {NeighborDivergence.__name__: [DeltaBarDelta.__name__]}

    def fit(self, X: Any, y: Any = None) -> Self:
        """Map the rows of X, or rows with these distances if the metric is "precomputed"."""
        refuse_shards(X, type(self).__name__, "Fit a sample, and then transform them.")
        self._check_parameters()
        rows = self._learn_columns(X).matrix
        count = self._n_neighbors(rows.shape[0])
        finder = NearestNeighbors(metric=self.metric, metric_params=self.metric_params)
        with threads(self.n_jobs):
            search, start = finder.fit(rows).search_, self._start(rows)
            affinities = joint_affinities(*near_rows(search, rows, count), self.perplexity)
            places = self._descend(affinities, as_points(start))[:, : self.n_components]
        perplexity = min(float(self.perplexity), _PLACING_PERPLEXITY)
        self.representation_ = NeighborMap(search, places.copy(), perplexity)
        self.embedding_ = places.copy()
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Map the rows, and return their places."""
        return self.fit(X).embedding_

    @blockwise
    def transform(self, X: Any) -> Array:
        """Place rows in the map. Each is placed alone, and a training row gets its own place."""
        rows = self._rows(X)
        with threads(self.n_jobs):
            return self.representation_.scores(rows).astype(np.float32)

    @property
    def _n_features_out(self) -> int:
        return self.representation_.n_outputs

    def _check_parameters(self) -> None:
        check_number("n_components", self.n_components, "[1, 3]", whole=True)
        check_number("perplexity", self.perplexity, "(0, inf)")
        check_number("early_exaggeration", self.early_exaggeration, "[1, inf)")
        check_number("max_iter", self.max_iter, f"[{_EXAGGERATED_ITERATIONS}, inf)", whole=True)
        check_number("n_iter_without_progress", self.n_iter_without_progress, "[-1, inf)", True)
        check_number("min_grad_norm", self.min_grad_norm, "[0, inf)")
        check_number("angle", self.angle, "[0, 1]")
        if self.learning_rate != "auto":
            check_number("learning_rate, if not 'auto',", self.learning_rate, "(0, 1e30)")
        check_choice("method", self.method, ("barnes_hut", "exact"))

    def _n_neighbors(self, n_rows: int) -> int:
        expect_rows(n_rows, max(2, int(self.perplexity) + 1), f"perplexity={self.perplexity}")
        count = min(n_rows - 1, n_rows if self.method == "exact" else int(3 * self.perplexity + 1))
        if n_rows * count > _MOST_AFFINITIES:
            raise ParameterError(
                f"{count:,} neighbours for each of {n_rows:,} rows are too many. Use "
                "method='barnes_hut', lower the perplexity, or fit a sample and transform the rest."
            )
        return count

    def _start(self, rows: Any) -> Array:
        shape, seed = (rows.shape[0], self.n_components), self._seed()
        if not isinstance(self.init, str):
            return given_array("init", self.init, *shape)
        check_choice("init", self.init, ("pca", "random"))
        if self.init == "pca" and self.metric == "precomputed":
            raise ParameterError("With metric='precomputed', init must be 'random' or an array.")
        places = np.random.default_rng(seed).normal(size=shape)
        if self.init == "pca":
            places *= 0.01  # points that start in one place, or on one line, could never leave it
            axes = _principal_places(rows, self.n_components, seed)
            places[:, : axes.shape[1]] += axes / (axes[:, 0].std() or 1)
        return places * _START_SIZE

    def _descend(self, affinities: Affinities, points: Array) -> Array:
        objective = NeighborDivergence(self.angle if self.method == "barnes_hut" else 0.0)

        def rate(exaggeration: float) -> float:
            """Belkina and others (2019). Their gradient is a quarter of this one."""
            is_auto = self.learning_rate == "auto"
            return len(points) / (4 * exaggeration) if is_auto else float(self.learning_rate)

        self.learning_rate_ = rate(self.early_exaggeration)
        early = DeltaBarDelta(self.learning_rate_, max_iter=_EXAGGERATED_ITERATIONS, tol=0)
        points, n_early = _phase(objective, early, affinities, points, self.early_exaggeration)
        # Rows with no clusters are pulled almost to a point, where the gradient is all but 0.
        points *= max(1.0, 100 * _START_SIZE / (float(points.std()) or 1))
        late = DeltaBarDelta(
            rate(1),
            max_iter=self.max_iter - n_early,
            tol=self.min_grad_norm,
            patience=max(50, self.n_iter_without_progress),
        )
        points, n_late = _phase(objective, late, affinities, points, 1.0)
        self.kl_divergence_, self.n_iter_ = objective.value(affinities, points), n_early + n_late
        return points


def _phase(
    objective: NeighborDivergence,
    optimizer: DeltaBarDelta,
    affinities: Affinities,
    points: Array,
    exaggeration: float,
) -> tuple[Array, int]:
    """Descend with neighbours close in memory. Return the points, and the iterations taken."""
    order = curve_order(points)
    affinities = affinities.reordered(order)
    gradient_at = partial(objective.gradient, affinities, exaggeration=exaggeration)
    found = optimizer.minimize(gradient_at, points[order], partial(objective.value, affinities))
    return found.solution[order.argsort()], found.n_iterations


def joint_affinities(distances: Matrix, neighbors: Indices, perplexity: float) -> Affinities:
    """Average each row's shares for its neighbours with their shares for it."""
    if distances.min() < 0:
        raise DataError("The metric gave a negative distance.")
    n_rows, count = neighbors.shape
    halves = neighbor_shares(distances, perplexity).ravel() / 2
    starts = np.arange(n_rows + 1, dtype=np.int32) * count
    own = sparse.csr_array((halves, neighbors.astype(np.int32).ravel(), starts), (n_rows, n_rows))
    joint = own + own.T
    return Affinities.of(np.diff(joint.indptr).astype(np.int64), joint.indices, joint.data)


def _principal_places(rows: Any, n_components: int, seed: int) -> Matrix:
    """Project the rows on the principal axes of an even sample of them."""
    if isinstance(rows, np.ndarray):  # a map would magnify any rounding that an offset causes
        rows = np.subtract(rows, rows[0], dtype=np.float64)
    sample = rows[:: 1 + rows.shape[0] // _MOST_AXIS_ROWS]
    pca = PCA(min(n_components, *sample.shape), random_state=seed % 2**31).fit(sample)
    return np.asarray(pca.representation_.scores(rows))
