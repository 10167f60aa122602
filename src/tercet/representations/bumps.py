"""A density that is the weighted mean of a bump on each stored row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, kernel_array
from tercet.core.errors import DataError, ParameterError
from tercet.core.pool import map_shards
from tercet.representations.base import expect_width
from tercet.representations.bump_kernels import SHAPES, Recipe, Sums, add_measured, add_tree
from tercet.representations.neighbors.distance import Distance
from tercet.representations.neighbors.tree import LEAF, MOST_WAITING, Tree

# No sum is more exact than this, so a smaller tolerance would only cost time.
LEAST_RTOL = 1e-14
_CACHED_BYTES = 2**19


def log_radial_mass(shape: str, width: int) -> float:
    """Return the log of a bump's integral, over the volume of the ball of radius 1."""
    if shape == "gaussian":
        return width / 2 * math.log(2) + math.lgamma(width / 2 + 1)
    if shape == "exponential":
        return math.lgamma(width + 1)
    if shape == "cosine":  # sin(pi (1 - r) / 2) as a series, integrated term by term
        factors = np.cumprod(math.pi / 2 / (width + np.arange(1, 26)))
        return math.log(factors[::4].sum() - factors[2::4].sum())
    return -math.log({"tophat": 1, "linear": width + 1, "epanechnikov": width / 2 + 1}[shape])


@dataclass(frozen=True, eq=False)
class Bumps:
    """Scores a row by log p(x), p(x) = sum_i weights[i] K(distance(x, rows[i]) / bandwidth) / C.

    Distances are between rows divided by `scales`. C makes p integrate to 1 under a Minkowski
    metric. The p returned is at most `atol + rtol * p` too low, and never too high.

    >>> rows = np.array([[0.0], [1.0]])
    >>> bumps = Bumps(rows, np.full(2, 0.5), np.ones(1), 2.0, "tophat", Distance())
    >>> np.exp(bumps.log_density(np.array([[0.5], [2.5]]))).round(3).tolist()
    [0.25, 0.125]
    """

    rows: Matrix
    weights: Vector  # they add up to 1
    scales: Vector
    bandwidth: float
    shape: str
    metric: Distance
    rtol: float = 0.0
    atol: float = 0.0

    holds_training_rows: ClassVar[bool] = True
    n_outputs: ClassVar[int] = 1

    def __post_init__(self) -> None:
        expect_array("rows", self.rows, np.float64, None, None)
        expect_array("weights", self.weights, np.float64, len(self.rows))
        expect_array("scales", self.scales, np.float64, self.n_features)
        is_sound = self.rows.size and np.isfinite(self.rows).all() and self.scales.min() > 0
        if not (is_sound and self.shape in SHAPES and self.bandwidth > 0):
            raise ValueError("Bumps need finite rows, a known shape and a positive width.")
        self.metric.check_rows(self.rows)

    @property
    def n_features(self) -> int:
        return int(self.rows.shape[1])

    @property
    def n_parameters(self) -> int:
        return self.rows.size + self.weights.size

    def __getstate__(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if not name.startswith("_")}

    def with_bandwidth(self, bandwidth: float) -> Self:
        """Return the same bumps at another width, which share the tree of these."""
        wider = replace(self, bandwidth=bandwidth)
        vars(wider)["_index"] = self._index
        return wider

    def scores(self, design: Matrix) -> Matrix:
        return self.log_density(design)[:, None]

    def log_density(self, design: Matrix, leaves_out: bool = False) -> Vector:
        """Return log p(x). With `leaves_out`, the bumps of rows that equal x are not added."""
        expect_width(design, self.n_features)
        tree, weights, log_mass = *self._index, self._log_mass
        atol = math.exp(min(math.log(self.atol) + log_mass, 0)) if self.atol else 0.0
        power, rtol = self._tree_power or 1.0, max(float(self.rtol), LEAST_RTOL)
        shape, least_key = SHAPES.index(self.shape), 0.0 if leaves_out else -1.0
        recipe = Recipe(shape, float(self.bandwidth), power, least_key, rtol, atol)

        def log_sums(shard: slice) -> Vector:
            queries = self._scaled(design[shard])
            first_peak = -np.finfo(np.float64).max if self.shape in SHAPES[:2] else 0.0
            sums = Sums(np.full(len(queries), first_peak), np.zeros((len(queries), LEAF)))
            if tree is None:
                add_measured(recipe, self._measured(queries, len(weights)), weights, sums)
            else:
                index = self._roots, tree.leaves, tree.children, tree.boxes, weights
                stack = np.empty(MOST_WAITING), np.empty(MOST_WAITING, np.int64)
                add_tree(recipe, queries, *index, *stack, sums)
            with np.errstate(divide="ignore"):
                return np.asarray(sums.peaks + np.log(sums.totals.sum(axis=1)) - log_mass)

        if len(design) <= 64:
            return log_sums(slice(None))
        nanoseconds = 200 + len(self.rows) * (0.3 + self.n_features / 20)
        most_rows = 2**21 // len(self.rows) if tree is None else 1024
        return np.concatenate(map_shards(log_sums, len(design), nanoseconds, most_rows))

    def draw(self, count: int, generator: np.random.RandomState) -> Matrix:
        """Draw a stored row for each new one, and move it by a draw from its bump."""
        power, size = self._tree_power, (count, self.n_features)
        if power is None:
            raise ParameterError("Only a Euclidean, Manhattan or Chebyshev density can be sampled.")
        cumulative = self.weights.cumsum()
        picks = cumulative.searchsorted(generator.uniform(size=count) * cumulative[-1])
        if power == math.inf:
            moves = generator.uniform(-1, 1, size)
        else:
            moves = generator.normal(size=size) if power == 2 else generator.laplace(size=size)
        if (power, self.shape) != (2, "gaussian"):
            lengths = np.linalg.norm(moves, power, axis=1)
            moves *= (_radii(self.shape, *size, generator) / lengths)[:, None]
        return np.asarray(self.rows[picks] + moves * self.scales * self.bandwidth)

    @property
    def _tree_power(self) -> float | None:
        is_plain = self.metric.name not in ("cosine", "haversine", "sqeuclidean")
        return self.metric.power if is_plain and self.metric.power in (1, 2, math.inf) else None

    @cached_property
    def _log_mass(self) -> float:
        width, power = self.n_features, self.metric.power or 2.0
        ball = width * (math.log(2) + math.lgamma(1 + 1 / power)) - math.lgamma(1 + width / power)
        stretch = width * math.log(self.bandwidth) + float(np.log(self.scales).sum())
        return ball + log_radial_mass(self.shape, width) + stretch

    @cached_property
    def _is_scaled(self) -> bool:
        return bool(np.any(self.scales != 1))

    def _scaled(self, rows: Matrix) -> Matrix:
        """Rows far from 0 would lose digits if they were only divided."""
        return kernel_array((rows - self.rows[0]) / self.scales if self._is_scaled else rows)

    @cached_property
    def _index(self) -> tuple[Tree | None, Vector]:
        """Return the tree, if the metric has one, and the weights in whole leaves."""
        power, padding = self._tree_power, np.zeros(-len(self.rows) % LEAF)
        if power is None:
            return None, np.append(self.weights, padding)
        tree = Tree(self._scaled(self.rows), power)
        return tree, np.append(self.weights[tree.order], padding)

    @cached_property
    def _roots(self) -> Indices:
        """Return the root. Few boxes of wide rows can be passed over, so those go by branches."""
        tree = self._index[0]
        assert tree is not None
        starts = tree.level_starts
        sizes = tree.leaves.nbytes / np.diff(starts)
        level = max(0, int(sizes.searchsorted(_CACHED_BYTES)) - 1) if self.n_features > 12 else -2
        return np.arange(starts[level], starts[level + 1])

    def _measured(self, queries: Matrix, n_columns: int) -> Matrix:
        metric, rows = self.metric, self._scaled(self.rows)
        distances = np.zeros((len(queries), n_columns))
        if metric.power == 2:
            points = metric.prepared(queries, is_query=True), metric.prepared(rows, is_query=False)
            found = metric.distance_of(Distance("sqeuclidean").distances(*points))
        else:
            found = metric.distances(queries, rows)
        if np.isnan(found).any():
            raise DataError("Some distances are not numbers under this metric.")
        distances[:, : len(rows)] = found
        return distances


def _radii(shape: str, count: int, width: int, generator: np.random.RandomState) -> Vector:
    """Draw r in proportion to K(r) r^(width - 1)."""
    if shape == "gaussian":
        return np.sqrt(generator.chisquare(width, count))
    if shape == "exponential":
        return generator.gamma(width, size=count)
    if shape == "epanechnikov":
        return np.sqrt(generator.beta(width / 2, 2, count))
    radii = generator.beta(width, 1 if shape == "tophat" else 2, count)
    if shape == "cosine":  # it lies under the linear bump times pi / 2
        is_refused = generator.uniform(size=count) > np.sinc((1 - radii) / 2)
        if is_refused.any():
            radii[is_refused] = _radii(shape, int(is_refused.sum()), width, generator)
    return radii
