"""k-means from small random batches, for rows that are many or that come in parts."""

import math
import warnings
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Indices, Mask, Matrix, Vector, expect_array
from tercet.core.deadline import time_is_up
from tercet.core.parameters import check_number
from tercet.core.pool import threads
from tercet.learners.blocks import refuse_shards
from tercet.learners.clustering.batches import Batches
from tercet.learners.clustering.kmeans import CenterClusterer
from tercet.learners.clustering.lloyd import Assignment, finite_inertia, inertia_of
from tercet.learners.unsupervised import generator_of, row_weights
from tercet.learners.weighted_rows import (
    Part,
    WeightedRows,
    float_name,
    in_row_order,
    points_at,
    rows_reached,
)
from tercet.representations.base import expect_width
from tercet.representations.centers import Centers


class MiniBatchKMeans(CenterClusterer):
    """Keeps each centre at the mean of all the rows that batches have given it. Sculley (2010).

    `counts_` holds the weight of those rows. A fit ends when a running mean of the batches'
    inertia has not fallen for `max_no_improvement` batches.

    >>> model = MiniBatchKMeans(2, random_state=0)
    >>> for batch in [[0.0], [10.0]], [[1.0], [11.0]]:
    ...     model = model.partial_fit(batch)
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [0.5, 10.5]
    """

    _random_starts = 3

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        n_jobs: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from batches in which each row is as likely as its weight."""
        with threads(self.n_jobs):
            rows = self._given_rows(X, is_first=True)
            weights = row_weights(sample_weight, rows.shape[0])
            n_starts = self._checked_starts(len(weights))
            self._begin()
            judges = self._sample(weights)
            starts = [self._sampled_start(rows, weights) for _ in range(n_starts)]
            self.representation_ = starts[0]
            if n_starts > 1:
                judged = Part(rows[judges], weights[judges])
                self.representation_ = min(starts, key=lambda start: inertia_of(judged, start))
            self.inertia_ = self._learn_batches(rows, weights) * float(weights.sum())
            self._label(rows, weights)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from X as one batch. The first must have `n_clusters` rows or more."""
        is_first = "representation_" not in vars(self)
        with threads(self.n_jobs):
            rows = self._given_rows(X, is_first)
            weights = row_weights(sample_weight, rows.shape[0])
            if is_first:
                self._checked_starts(len(weights))
                self._begin()
                self.representation_ = self._sampled_start(rows, weights)
            centers = self.representation_
            expect_width(rows, centers.n_features)  # the centres may come from a file, or be set
            expect_array("counts_", self.counts_, np.float64, centers.n_outputs)
            self._step(Batches(rows, centers.n_outputs), np.arange(len(weights)), weights)
            self._label(rows, weights)
        return self

    def _given_rows(self, X: Any, is_first: bool) -> Any:
        refuse_shards(X, type(self).__name__, "Use KMeans, or give the parts one by one.")
        rows = self._learn_columns(X).matrix if is_first else self._rows(X)
        if is_first:
            self.centers_dtype_ = float_name(rows)
        return in_row_order(rows)

    def _begin(self) -> None:
        check_number("batch_size", self.batch_size, "[1, inf)", whole=True)
        check_number("reassignment_ratio", self.reassignment_ratio, "[0, inf)")
        for name, allowed in ("init_size", "[1, inf)"), ("max_no_improvement", "[0, inf)"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), allowed, whole=True)
        if self.init_size and self.init_size < self.n_clusters:
            message = f"init_size={self.init_size} is below n_clusters, so 3 * n_clusters is used."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self.generator_, self.counts_ = generator_of(self.random_state), np.zeros(self.n_clusters)
        self.n_steps_ = self.n_rows_since_reassignment_ = 0

    def _init_size(self, n_rows: int) -> int:
        size = self.init_size or 3 * self.batch_size
        return min(size if size >= self.n_clusters else 3 * self.n_clusters, n_rows)

    def _sample(self, weights: Vector) -> Indices:
        """Draw the rows that a start is made from or judged on, of those that have weight."""
        count = np.count_nonzero(weights)
        picks = self.generator_.randint(0, count, self._init_size(len(weights)))
        return picks if count == len(weights) else np.flatnonzero(weights)[picks]

    def _sampled_start(self, rows: Any, weights: Vector) -> Centers:
        if self._init_size(len(weights)) < len(weights):
            picks = self._sample(weights)
            rows, weights = rows[picks], weights[picks]
        return self._start(WeightedRows.of(rows, weights), self.generator_)

    def _learn_batches(self, rows: Any, weights: Vector) -> float:
        """Take steps until they stop helping, and return the running mean of a row's inertia."""
        n_rows, size = len(weights), min(self.batch_size, len(weights))
        cumulative = weights.cumsum() if np.ptp(weights) else None
        least_move = -math.inf
        if self.tol:
            whole = WeightedRows.of(rows, weights)
            assignment = Assignment(whole, 1)
            assignment.start(whole.origin[None])
            least_move = self.tol * assignment.mean_variance()
        share, patience = min(1, 2 * size / (n_rows + 1)), self.max_no_improvement
        running, lowest, n_idle = 0.0, math.inf, 0
        batches, ones = Batches(rows, len(self.counts_)), np.ones(size)
        for step in range(self.max_iter * n_rows // size):
            fractions, before = self.generator_.random_sample(size), self.representation_.points
            if cumulative is None:
                picks = (fractions * n_rows).astype(np.int64)
            else:
                picks = rows_reached(cumulative, fractions * cumulative[-1])
            inertia = self._step(batches, picks, ones) / size
            running += (inertia - running) * (share if step > 1 else 1)
            if step == 0:  # its inertia is that of the start
                continue
            lowest, n_idle = min(lowest, running), 0 if running < lowest else n_idle + 1
            after = self.representation_.points
            is_still = self.tol and np.square(after - before).sum() <= least_move
            if is_still or (patience is not None and n_idle >= patience) or time_is_up():
                break
        self.n_iter_ = math.ceil(self.n_steps_ * size / n_rows)
        return running

    def _step(self, batches: Batches, picks: Indices, weights: Vector) -> float:
        """Move the centres toward a batch, and return its inertia before the move."""
        self.n_rows_since_reassignment_ += len(picks)
        counts = self.counts_.copy()
        is_due = self.n_rows_since_reassignment_ >= 10 * len(counts) or not counts.all()
        points, inertia = batches.step(picks, weights, self.representation_, counts)
        self.counts_, self.n_steps_ = counts, self.n_steps_ + 1
        if is_due:
            self.n_rows_since_reassignment_ = 0
            least = min(self.reassignment_ratio, 1) * counts[counts.argmax()]
            if counts[counts.argmin()] < least:
                self._reassign(counts < least, batches.X, picks[weights > 0], points)
        self.representation_ = Centers(points)
        return finite_inertia(inertia)

    def _reassign(self, is_starved: Mask, X: Any, rows: Indices, points: Matrix) -> None:
        """Move the centres that have drawn very few rows onto random rows of the batch."""
        counts = self.counts_
        is_starved[np.argsort(counts)[len(rows) // 2 :]] = False
        if count := int(is_starved.sum()):
            points[is_starved] = points_at(X, self.generator_.choice(rows, count, replace=False))
            counts[is_starved] = counts[~is_starved].min()

    def _label(self, rows: Any, weights: Vector) -> None:
        self._forget_labels()
        if self.compute_labels:
            self.labels_, squares = self.representation_.nearest_squares(rows)
            self.inertia_ = float(np.einsum("i,i", squares, weights))
