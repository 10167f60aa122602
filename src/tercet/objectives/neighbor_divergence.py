"""The objective of t-SNE: how far the neighbours in a map are from those among the rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, kernel_array
from tercet.core.errors import ParameterError
from tercet.core.pool import map_shards
from tercet.objectives import map_forces
from tercet.objectives.map_forces import CELL, FAN, GROUP, RUN

_PUSH_NANOSECONDS, _PULL_NANOSECONDS = 60.0, 0.4
# The value is wanted seldom, and so is measured more closely than the gradient.
_VALUE_ANGLE = 0.1
# So few points are quicker to measure pair by pair than to put in order.
_FEW_POINTS = 400
_SEARCH_STEPS, _ENTROPY_TOLERANCE = 100, 1e-5


class Affinities(NamedTuple):
    """Row i has `shares` for the `columns` from starts[i] to starts[i + 1]. They sum to about 1.

    Each row is padded to whole vectors, with shares of 0.
    """

    starts: Indices
    columns: Array  # uint32
    shares: Array  # float32

    @classmethod
    def of(cls, lengths: Indices, columns: Array, shares: Array) -> Self:
        """Pad rows of these lengths, which lie end to end."""
        gaps = -lengths % RUN
        is_entry = np.tile([True, False], len(lengths)).repeat(np.c_[lengths, gaps].ravel())
        starts = np.append(0, np.cumsum(lengths + gaps))
        padded = cls(starts, np.zeros(starts[-1], np.uint32), np.zeros(starts[-1], np.float32))
        padded.columns[is_entry], padded.shares[is_entry] = columns, shares
        return padded

    def reordered(self, order: Indices) -> Self:
        """Return the affinities of the same rows, taken in this order."""
        n_runs = np.diff(self.starts)[order] // RUN
        ends = n_runs.cumsum()
        runs = np.arange(ends[-1]) + (self.starts[order] // RUN - ends + n_runs).repeat(n_runs)
        columns, shares = (part.reshape(-1, RUN)[runs].ravel() for part in self[1:])
        return type(self)(
            np.append(0, ends) * RUN, order.argsort().astype(np.uint32)[columns], shares
        )

    def pull(self, points: Array, sources: Array) -> tuple[Array, Array]:
        """Return each point's sums of p w (point - source) and of p w over its neighbours."""
        pulls, stiffness = np.empty_like(points), np.empty(len(points), np.float32)
        map_shards(
            lambda rows: map_forces.pull(
                self, points, sources, rows.start, rows.stop, pulls, stiffness
            ),
            len(points),
            _PULL_NANOSECONDS * len(self.shares) / len(points),
        )
        return pulls, stiffness


def neighbor_shares(distances: Matrix, perplexity: float) -> Array:
    """Return exp(-precision * distance^2) over its sum by row, for distances in rising order.

    Each row's precision makes the exponential of its entropy the perplexity. It is found by
    Newton's method on its logarithm, within a bracket.
    """
    shares = np.empty(distances.shape, np.float32)

    def calibrate(rows: slice) -> None:
        unit = distances[rows, -1:]
        squares = np.square(distances[rows] / np.where(unit > 0, unit, 1))
        gaps = (squares - squares[:, :1]).astype(np.float32)
        typical = gaps[:, min(int(perplexity), gaps.shape[1] - 1)]
        logs = -np.log(np.clip(typical / 4, 1e-20, None))
        low, high = logs - 20, logs + 20
        unsettled, found = np.arange(len(gaps)), shares[rows]
        for _ in range(_SEARCH_STEPS):
            energies = np.minimum(gaps * np.exp(logs)[:, None], 50)
            weights = np.exp(-energies)
            sums, weighted = weights.sum(axis=1), weights * energies
            found[unsettled] = weights / sums[:, None]
            mean = weighted.sum(axis=1) / sums
            variance = (weighted * energies).sum(axis=1) / sums - mean**2
            excess = np.log(sums) + mean - math.log(perplexity)
            low, high = np.where(excess > 0, logs, low), np.where(excess > 0, high, logs)
            logs = logs + np.clip(excess / np.maximum(variance, 1e-12), -4, 4)
            logs = np.where((low < logs) & (logs < high), logs, (low + high) / 2)
            is_open = (np.abs(excess) > _ENTROPY_TOLERANCE) & (high - low > 1e-5)
            is_open &= (variance > 1e-9) | (excess < 0) | (mean > 0)  # ties allow no less entropy
            if not is_open.any():
                break
            unsettled, gaps, logs, low, high = (
                part[is_open] for part in (unsettled, gaps, logs, low, high)
            )

    map_shards(calibrate, len(distances), 2000 + 20 * distances.shape[1], 1024)
    return shares


def curve_order(points: Array) -> Indices:
    """List the points so that those near in the list are near in the map."""
    n_points, n_bits = len(points), 32 // points.shape[1]
    axes = points.T.copy()
    axes -= axes.min(axis=1, keepdims=True)
    grid = np.zeros((len(axes), n_points + -n_points % GROUP), np.uint32)
    grid[:, :n_points] = axes * ((2**n_bits - 1) / max(float(axes.max()), 1e-30))
    keys = np.arange(grid.shape[1], dtype=np.uint64)
    map_forces.hilbert_keys(grid, n_bits, keys)
    keys[:n_points].sort()
    return keys[:n_points].view(np.int64) & (2**32 - 1)


class Field:
    """The push of a map's points, of which far ones act in bulk. Barnes and Hut (1986)."""

    def __init__(self, sources: Array, angle: float) -> None:
        angle = angle if len(sources) > _FEW_POINTS else 0.0
        self.order = curve_order(sources) if angle else np.arange(len(sources))
        sizes = [len(sources) + -len(sources) % FAN]
        while sizes[-1] > FAN:
            sizes.append(-(-sizes[-1] // FAN**2) * FAN)
        self._cells = np.zeros(sum(sizes), CELL)
        map_forces.fill_cells(sources, self.order, np.cumsum([0, *sizes]), angle, self._cells)
        self._nanoseconds = min(_PUSH_NANOSECONDS / (4 * angle**2 + 1e-9), 0.1 * len(sources))

    def push(self, points: Array, order: Indices, is_each_alone: bool) -> tuple[Array, Array]:
        """Return each point's sums of q w (point - source) and of q over all the sources.

        The `order` should keep near points together. Unless each is alone, it moves the sums a
        little, as a point shares the closer look that any of its group needs.
        """
        pushes, similarities = np.empty_like(points), np.empty(len(points), np.float32)

        def push_shard(rows: slice) -> None:
            queue = np.empty(len(self._cells) // FAN + GROUP, np.uint64)
            map_forces.push(
                self._cells, points, order[rows], is_each_alone, queue, pushes, similarities
            )

        map_shards(push_shard, len(points), self._nanoseconds)
        return pushes, similarities


@dataclass(frozen=True)
class NeighborDivergence:
    """sum_ij p_ij log(p_ij / q_ij), the KL divergence of van der Maaten and Hinton (2008).

    p is the affinities over the number of points, and q is Student's t density of each distance in
    the map, over its sum. Points are float32, in two or three dimensions. Those that span less than
    `angle` as seen from another push it as one, and an angle of 0 is exact.

    >>> pair = Affinities.of(np.array([1, 1]), np.array([1, 0]), np.ones(2))
    >>> round(NeighborDivergence().value(pair, np.eye(2, dtype=np.float32)), 6) == 0
    True
    """

    angle: float = 0.5

    def __post_init__(self) -> None:
        if not 0 <= self.angle <= 1:
            raise ParameterError(f"angle must lie between 0 and 1, got {self.angle!r}.")

    def value(self, affinities: Affinities, points: Array) -> float:
        points, sums = _checked(affinities, points), np.empty(len(points))
        map_shards(
            lambda rows: map_forces.log_ratios(affinities, points, rows.start, rows.stop, sums),
            len(points),
            5 * len(affinities.shares) / len(points),
        )
        _, normalizer = _repulsion(points, min(self.angle, _VALUE_ANGLE))
        return float(sums.mean() + math.log(normalizer / len(points)))

    def gradient(self, affinities: Affinities, points: Array, exaggeration: float = 1.0) -> Array:
        """Return the gradient, with the neighbours' pull multiplied by `exaggeration`."""
        points = _checked(affinities, points)
        pushes, normalizer = _repulsion(points, self.angle)
        pulls, _ = affinities.pull(points, points)
        factor = 2 * points.shape[1] / (points.shape[1] - 1)
        pulls *= factor * exaggeration / len(points)
        pushes *= factor / normalizer
        return np.subtract(pulls, pushes, out=pulls)


def _checked(affinities: Affinities, points: Array) -> Array:
    if points.shape not in [(len(affinities.starts) - 1, width) for width in (2, 3)]:
        raise ParameterError(f"Each row needs a point of 2 or 3 numbers, got {points.shape}.")
    return kernel_array(points, np.float32)


def _repulsion(points: Array, angle: float) -> tuple[Array, float]:
    """Return the pushes, and the sum of q over pairs of different points."""
    field = Field(points, float(angle))
    pushes, similarities = field.push(points, field.order, is_each_alone=False)
    # Each point's similarity to itself is 1, and what is below its rounding is lost.
    normalizer = float(similarities.sum(dtype=np.float64)) - len(points)
    return pushes, max(normalizer, 1e-7 * len(points))
