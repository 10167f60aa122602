"""Rows with gaps or noise, replaced by what a model of clean rows expects them to be."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Mask, Matrix, Vector, expect_array, kernel_array
from tercet.core.errors import DataError
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.representations.base import expect_width
from tercet.representations.completion import complete, factor_inverses
from tercet.representations.gaussians import Gaussians
from tercet.representations.mixture import Mixture
from tercet.representations.projection import Projection

_BLOCK_CELLS = 2**19
_MOST_PROJECTED_COLUMNS = 512


class Factors(NamedTuple):
    """The posterior of some rows' hidden coordinates."""

    means: Matrix
    covariances: Array  # one for each row that has gaps, and last one for all the others
    log_densities: Vector  # of the known cells
    deviations: Matrix  # 0 at a gap
    is_gap: Mask


@dataclass(frozen=True, eq=False)
class Subspace:
    """x = mean + loadings @ z + even noise, with z standard normal. Tipping and Bishop (1999)."""

    mean: Vector
    loadings: Matrix  # (features, factors)
    noise_variance: float

    def __post_init__(self) -> None:
        expect_array("mean", self.mean, np.float64, None)
        expect_array("loadings", self.loadings, np.float64, len(self.mean), None)
        if not self.noise_variance > 0:
            raise ValueError("noise_variance must be above 0.")

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def n_parameters(self) -> int:
        return self.mean.size + self.loadings.size + 1

    @property
    def row_cells(self) -> int:
        """Return the size of the work arrays for one row."""
        return int(self.loadings.shape[1] ** 2 + 4 * self.n_features)

    def factors(self, rows: Matrix) -> Factors:
        loadings, noise, is_gap = self.loadings, self.noise_variance, np.isnan(rows)
        deviations, gapped = (
            np.where(is_gap, 0, rows - self.mean),
            np.flatnonzero(is_gap.any(axis=1)),
        )
        whole, whole_inverse, whole_log_determinant = self._of_whole_rows
        inverses, log_determinants = factor_inverses(loadings, whole, is_gap[gapped])
        pulls = deviations @ loadings
        means, exponents = pulls @ whole_inverse[0], whole_log_determinant.repeat(len(rows))
        means[gapped] = np.einsum("nij,nj->ni", inverses, pulls[gapped])
        exponents[gapped], n_known = log_determinants, rows.shape[1] - is_gap.sum(axis=1)
        exponents += (np.vecdot(deviations, deviations) - np.vecdot(means, pulls)) / noise
        exponents += n_known * math.log(2 * math.pi * noise) - means.shape[1] * math.log(noise)
        covariances = noise * np.concatenate([inverses, whole_inverse])
        return Factors(means, covariances, -exponents / 2, deviations, is_gap)

    def expected(self, rows: Matrix) -> Matrix:
        return np.asarray(self.mean + self.factors(rows).means @ self.loadings.T)

    @property
    def gains(self) -> Matrix:
        """A row with no gaps is expected at mean + gains @ (row - mean)."""
        return np.asarray(self.loadings @ self._of_whole_rows[1][0] @ self.loadings.T)

    @cached_property
    def _of_whole_rows(self) -> tuple[Matrix, Array, Vector]:
        ridge = self.noise_variance * np.eye(self.loadings.shape[1])
        whole, no_gaps = (
            self.loadings.T @ self.loadings + ridge,
            np.zeros((1, len(self.mean)), bool),
        )
        return whole, *factor_inverses(self.loadings, whole, no_gaps)


@dataclass(frozen=True, eq=False)
class MixtureFilter:
    """Each component fills a row's gaps, and gives mean + gains @ (row - mean) if it has gains.

    The results are averaged by the components' posterior given the known cells. A component is a
    local fit, so it sees a row held within any `bounds`, and what it expects is held there too.
    """

    mixture: Mixture
    gains: Array | None = None  # (components, features, features)
    bounds: Matrix | None = None  # each feature's lowest, and its highest

    def __post_init__(self) -> None:
        if not isinstance(self.mixture, Mixture) or self.mixture.gaussians.is_diagonal:
            raise ValueError("A filter needs a mixture with full covariances.")
        if self.gains is not None:
            expect_array("gains", self.gains, np.float64, *self.mixture.gaussians.whiteners.shape)
        if self.bounds is not None:
            expect_array("bounds", self.bounds, np.float64, 2, self.n_features)

    @property
    def n_features(self) -> int:
        return self.mixture.n_features

    @property
    def n_parameters(self) -> int:
        return self.mixture.n_parameters + (0 if self.gains is None else self.gains.size)

    @property
    def row_cells(self) -> int:
        return 4 * self.mixture.gaussians.means.size

    @cached_property
    def components(self) -> list[tuple[Vector, Matrix, Gaussians]]:
        """Return each component's mean and precision matrix, and itself alone."""
        gaussians = self.mixture.gaussians
        pairs = zip(kernel_array(gaussians.means), gaussians.whiteners, strict=True)
        return [(mean, root.T @ root, Gaussians(mean[None], root[None])) for mean, root in pairs]

    def completions(self, rows: Matrix) -> tuple[list[Matrix], Matrix, Vector]:
        """Return the rows as each component fills them, its posterior, and log p(known cells)."""
        versions, likelihoods = [], np.empty((len(rows), self.mixture.n_outputs))
        for which, (mean, precision, gaussian) in enumerate(self.components):
            filled, volumes, _ = complete(rows, mean, precision)
            likelihoods[:, which] = gaussian.scores(filled)[:, 0] + volumes
            versions.append(filled)
        return versions, *self.mixture.weighed(likelihoods)

    def expected(self, rows: Matrix) -> Matrix:
        """What a known cell has beyond the bounds, it keeps."""
        if self.bounds is None:
            return self._averaged(rows)
        held = rows.clip(*self.bounds)
        return np.asarray(
            self._averaged(held).clip(*self.bounds) + np.where(np.isnan(rows), 0, rows - held)
        )

    def _averaged(self, rows: Matrix) -> Matrix:
        (versions, shares, _), average = self.completions(rows), np.zeros_like(rows)
        for which, (filled, (mean, _, _)) in enumerate(zip(versions, self.components, strict=True)):
            cleaned = filled if self.gains is None else mean + (filled - mean) @ self.gains[which].T
            average += shares[:, which, None] * cleaned
        return average


def block_rows(model: Subspace | MixtureFilter) -> int:
    return max(16, _BLOCK_CELLS // model.row_cells)


def standardized(design: Matrix, center: Vector, scales: Vector) -> Matrix:
    """Return (x - center) / scales, or 0 where the scale is. NaN stays."""
    rows, units = np.empty(design.shape), (kernel_array(center), kernel_array(scales))

    def fill(shard: slice) -> int:
        return _standardize(kernel_array(design[shard]), *units, rows[shard])

    if any(map_shards(fill, len(rows), 2 + design.shape[1])):
        raise DataError("X holds infinity. Put NaN in the place of a value that is not known.")
    return rows


@kernel
def _standardize(design: Matrix, center: Vector, scales: Vector, rows: Matrix) -> int:
    n_infinite = 0
    for row in range(np.uint64(len(rows))):
        for column in range(np.uint64(len(center))):
            value, scale = design[row, column], scales[column]
            rows[row, column] = (value - center[column]) / (scale if scale > 0 else np.inf)
            n_infinite += abs(value) == np.inf
    return n_infinite


@dataclass(frozen=True, eq=False)
class Restoration:
    """Scores a row, with NaN for its gaps, by the restored row. `model` sees it standardized.

    A gap takes the model's expectation, and a known cell moves the share `strength` toward it.
    """

    center: Vector
    scales: Vector
    model: Subspace | MixtureFilter
    strength: float

    def __post_init__(self) -> None:
        expect_array("center", self.center, np.float64, self.model.n_features)
        expect_array("scales", self.scales, np.float64, self.model.n_features)

    @property
    def n_features(self) -> int:
        return len(self.center)

    @property
    def n_outputs(self) -> int:
        return len(self.center)

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters

    def scores(self, design: Matrix) -> Matrix:
        expect_width(design, self.n_features)
        if self._projection is None:
            return self._restored(design)
        restored, has_no_gaps = self._projection.applied(np.asarray(design, np.float64))
        if not has_no_gaps:  # a gap has made its whole row NaN
            gapped = np.flatnonzero(~np.isfinite(restored[:, 0]))
            restored[gapped] = self._restored(design[gapped])
        return restored

    @cached_property
    def _projection(self) -> Projection | None:
        """A subspace moves rows with no gaps by one linear map."""
        model, scales, width = self.model, self.scales, self.n_features
        if not (isinstance(model, Subspace) and self.strength and width <= _MOST_PROJECTED_COLUMNS):
            return None
        ratios = scales[:, None] / np.where(scales > 0, scales, np.inf)
        slopes = np.eye(width) + self.strength * (model.gains - np.eye(width)) * ratios
        mean = self.center + model.mean * scales
        return Projection.of(slopes, mean, mean)

    def _restored(self, design: Matrix) -> Matrix:
        restored = np.array(design, np.float64, order="C")

        def restore(shard: slice) -> None:
            rows = standardized(restored[shard], self.center, self.scales)
            is_gap = np.isnan(rows)
            some = np.flatnonzero(is_gap.any(axis=1) | (self.strength > 0))
            expected = self.model.expected(rows[some])
            moved = restored[shard][some] + self.strength * (expected - rows[some]) * self.scales
            restored[shard][some] = np.where(
                is_gap[some], self.center + expected * self.scales, moved
            )

        with single_threaded_blas():
            map_shards(restore, len(design), 3 * self.model.row_cells, block_rows(self.model))
        return restored
