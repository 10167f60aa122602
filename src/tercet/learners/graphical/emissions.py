"""What the states of a hidden Markov model emit: where EM starts, its sums, and its M step."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import ParameterError
from tercet.core.kernel import kernel
from tercet.core.shards import sum_of_shards
from tercet.core.simd import lane, multiply_add, splat
from tercet.learners.clustering.kmeans import KMeans
from tercet.learners.density.components import gaussians_from
from tercet.learners.moments import Moments
from tercet.representations.gaussians import Gaussians
from tercet.representations.sequences.models import Mixtures, Symbols
from tercet.representations.tiles import load_some

_BLOCK_CELLS = 2**16
_NO_WEIGHT = 1e-200


@dataclass(frozen=True)
class Dirichlet:
    """`alpha` is added to each count. What had probability 0 keeps it."""

    alpha: float

    def log_density(self, logs: Array) -> float:
        return self.alpha * float(logs[logs > -np.inf].sum())

    def maximize(self, counts: Array, before: Array) -> Array:
        """Return logs that sum to 1 along the last axis. A row with no weight stays as it was."""
        logs, shape = np.array(before, order="C"), (-1, before.shape[-1])
        _share_out(kernel_array(counts).reshape(shape), float(self.alpha), logs.reshape(shape))
        return logs


@kernel
def _share_out(counts: Matrix, alpha: float, logs: Matrix) -> None:
    for row in range(len(logs)):
        total = 0.0
        for at in range(logs.shape[1]):
            total += counts[row, at] + alpha if logs[row, at] > -np.inf else 0.0
        for at in range(logs.shape[1] if total > 0 else 0):
            if logs[row, at] > -np.inf:
                logs[row, at] = np.log((counts[row, at] + alpha) / total)


class SymbolLearner:
    def __init__(self, codes: Indices, n_symbols: int, prior: Dirichlet) -> None:
        self._codes, self._n_symbols, self._prior = codes, n_symbols, prior

    def start(
        self, n_states: int, labels: Indices | None, generator: np.random.RandomState
    ) -> Symbols:
        counts = np.bincount(self._codes[self._codes >= 0], None, self._n_symbols) + 1.0
        shape = self._n_symbols, n_states
        counts = counts[:, None] * (
            generator.gamma(2.0, size=shape) if labels is None else np.ones(shape)
        )
        return Symbols(np.log(counts / counts.sum(axis=0)))

    def scores(self, emissions: Symbols, at: slice) -> Matrix:
        return emissions.scores(self._codes[at])

    def sums(self, emissions: Symbols, at: slice, posteriors: Matrix) -> Matrix:
        counts = np.zeros((self._n_symbols, posteriors.shape[1]))
        _add_by_code(self._codes[at], posteriors, counts)
        return counts

    def log_prior(self, emissions: Symbols) -> float:
        return self._prior.log_density(emissions.log_chances)

    def maximize(self, counts: Matrix, before: Symbols) -> Symbols:
        return Symbols(self._prior.maximize(counts.T, before.log_chances.T).T.copy())


@kernel
def _add_by_code(codes: Indices, posteriors: Matrix, counts: Matrix) -> None:
    for step in range(np.uint64(len(codes))):
        for state in range(np.uint64(counts.shape[1] if codes[step] >= 0 else 0)):
            counts[np.uint64(codes[step]), state] += posteriors[step, state]


class _NarrowMoments(Moments):
    """With few columns, a vector is better filled with groups than with columns."""

    def add(self, rows: Array, shares: Matrix, first_group: int = 0) -> None:
        _add_narrow(rows, shares, self.centers.T.copy(), self.is_diagonal, self.counts, self.sums)


@kernel
def _add_narrow(
    rows: Matrix, shares: Matrix, centers: Matrix, is_diagonal: bool, counts: Vector, sums: Array
) -> None:
    width, n_groups = centers.shape
    for group in range(0, n_groups, 8):
        left = n_groups - group
        for first in range(width):
            first_center = load_some(centers, first * n_groups + group, left)
            for second in range(first, first + 1 if is_diagonal else width):
                second_center = load_some(centers, second * n_groups + group, left)
                total = plain = products = splat(0.0, 8)
                for row in range(len(rows)):
                    share = load_some(shares, row * n_groups + group, left)
                    weighted = share * (rows[np.uint64(row), np.uint64(first)] - first_center)
                    deviations = rows[np.uint64(row), np.uint64(second)] - second_center
                    total, plain = total + share, plain + weighted
                    products = multiply_add(weighted, deviations, products)
                for index in range(min(left, 8)):
                    own = group + index
                    counts[own] += lane(total, index) if second == 0 else 0.0
                    sums[own, 1 if is_diagonal else first, second] += lane(products, index)
                    if first == second:
                        at = (own, 0, first) if is_diagonal else (own, first, width)
                        sums[at] += lane(plain, index)


class GaussianLearner:
    """No variance falls below a share of its column's. As a floor, that leaves EM exact."""

    def __init__(
        self,
        rows: Matrix,
        n_states: int,
        n_components: int,
        covariance_type: str,
        min_variance: float,
        prior: Dirichlet,
    ) -> None:
        self._rows, self._n_components, self._type = rows, n_components, covariance_type
        self._least, self._prior = min_variance, prior
        self._is_diagonal = covariance_type in ("diag", "spherical")
        sample = rows[:: 1 + len(rows) // 50_000]
        spreads = Moments.of(sample, np.ones((len(sample), 1)), sample[:1], True).covariances()[0]
        self._units: Vector = np.sqrt(np.where(spreads > 0, spreads, 1.0))
        self._within = np.empty((len(rows), n_states * n_components)) if n_components > 1 else None

    def start(
        self, n_states: int, labels: Indices | None, generator: np.random.RandomState
    ) -> Mixtures:
        """Put the means at k-means centres, each with the variance of all rows."""
        standard = (self._rows - self._rows[0]) / self._units
        if labels is None:
            centers, labels = _clusters(standard, n_states, generator)
        else:
            centers = np.zeros((n_states, standard.shape[1]))
        groups = [standard[labels == state] for state in range(n_states)]
        groups = [own if len(own) else centers[[at]] for at, own in enumerate(groups)]
        means = np.vstack([_clusters(own, self._n_components, generator)[0] for own in groups])
        variances = np.tile(self._units**2, (len(means), 1))
        covariances = (
            variances if self._is_diagonal else variances[:, None] * np.eye(means.shape[1])
        )
        logs = np.full((n_states, self._n_components), -np.log(self._n_components))
        return self._mixtures(
            logs, self._rows[0] + means * self._units, covariances, np.ones(len(means))
        )

    def scores(self, emissions: Mixtures, at: slice) -> Matrix:
        return emissions.scores(self._rows[at], None if self._within is None else self._within[at])

    def sums(self, emissions: Mixtures, at: slice, posteriors: Matrix) -> Moments:
        centers, rows = emissions.gaussians.means, self._rows[at]
        size = max(1024, _BLOCK_CELLS // sum(centers.shape))
        kind = _NarrowMoments if rows.shape[1] <= (16 if self._is_diagonal else 5) else Moments

        def sums_of(shard: slice) -> Moments:
            moments = kind(centers, self._is_diagonal)
            for start in range(shard.start, shard.stop, size):
                block = slice(start, min(start + size, shard.stop))
                shares = posteriors[block]
                if self._within is not None:
                    shares = shares.repeat(self._n_components, axis=1) * self._within[at][block]
                moments.add(rows[block], shares)
            return moments

        n_sums = emissions.gaussians.whiteners.size + 5000 * len(centers)
        return sum_of_shards(sums_of, len(rows), len(rows) * (2 + centers.size / 4), n_sums)

    def log_prior(self, emissions: Mixtures) -> float:
        return self._prior.log_density(emissions.log_weights)

    def maximize(self, moments: Moments, before: Mixtures) -> Mixtures:
        """A Gaussian that no step visited stays as it was."""
        means, covariances = moments.means(), moments.covariances()
        if (is_idle := moments.counts < _NO_WEIGHT).any():
            means[is_idle] = before.gaussians.means[is_idle]
            covariances[is_idle] = covariances_of(before)[is_idle]
        counts = moments.counts.reshape(before.log_weights.shape)
        logs = self._prior.maximize(counts, before.log_weights)
        return self._mixtures(logs, means, covariances, moments.counts)

    def _mixtures(
        self, logs: Matrix, means: Matrix, covariances: Array, counts: Vector
    ) -> Mixtures:
        if self._type == "spherical":
            floored = np.maximum(covariances.mean(axis=1), self._least * np.mean(self._units**2))
        elif self._type == "diag":
            floored = np.maximum(covariances, self._least * self._units**2)
        else:
            if self._type == "tied":
                covariances = np.tensordot(counts / counts.sum(), covariances, 1)
            scales = np.outer(self._units, self._units)
            values, vectors = np.linalg.eigh(covariances / scales)
            lifts = vectors * np.maximum(self._least - values, 0)[..., None, :]
            floored = covariances + lifts @ vectors.swapaxes(-1, -2) * scales
        return Mixtures(logs, gaussians_from(np.ascontiguousarray(means), floored, self._type))


def given_gaussians(count: int, means: Any, covariances: Any) -> Gaussians:
    """Read a user's means, and variances or matrices."""
    try:
        centers = np.array(means, np.float64).reshape(count, -1)
        spreads = np.array(covariances, np.float64).reshape(*centers.shape, -1)
        if not np.isfinite(centers).all() or spreads.shape[2] not in (1, centers.shape[1]):
            raise ValueError
        if spreads.shape[2] > 1:
            return gaussians_from(centers, spreads, "full")
        return gaussians_from(centers, spreads[:, :, 0], "diag")
    except ValueError:
        raise ParameterError(
            "Each Gaussian needs a row of means, and a row of positive variances or a positive "
            "definite matrix."
        ) from None


def covariances_of(emissions: Mixtures) -> Array:
    """Return each Gaussian's variances, or its matrix."""
    whiteners = emissions.gaussians.whiteners
    if emissions.gaussians.is_diagonal:
        return np.asarray(whiteners**-2.0)
    factors = np.linalg.inv(whiteners)
    return np.asarray(factors @ factors.swapaxes(1, 2))


def _clusters(rows: Matrix, count: int, generator: np.random.RandomState) -> tuple[Matrix, Indices]:
    if count == 1:
        return rows.mean(axis=0, keepdims=True), np.zeros(len(rows), np.int64)
    if len(rows) <= count:
        return rows[np.arange(count) % len(rows)], np.arange(len(rows))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = KMeans(count, max_iter=10, random_state=generator).fit(rows)
    return found.cluster_centers_, found.labels_
