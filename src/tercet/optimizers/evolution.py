"""The evolution strategy that adapts a covariance matrix, CMA-ES."""

import math
from collections import deque
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector
from tercet.core.errors import ParameterError
from tercet.optimizers.base import Stop
from tercet.optimizers.black_box import BlackBox, Run
from tercet.optimizers.genomes import Genome, Reals

_MOST_GENES = 4000
# Among more genes than this, random directions are at nearly right angles anyway.
_MOST_GENES_TO_SPREAD = 50
_PLATEAU_GROWTH, _RETREAT = 1.4, 0.7
_RUNAWAY = 1e100


@dataclass(frozen=True, kw_only=True)
class EvolutionStrategy(BlackBox):
    """Draws from a Gaussian whose mean, size and shape follow the best draws. Hansen (2016).

    The worst draws shrink the covariance too, and each of up to 9 restarts doubles the population.
    `BlackBox` describes the other parameters.

    Parameters
    ----------
    step_size : The first standard deviation of the genes: one number, or one for each. By default
        it is a quarter of a gene's range, or 1 where that has no end.
    tol : A run has also settled once its steps are this share of the first.

    >>> found = EvolutionStrategy().minimize(lambda x: (x[0] - 3) ** 2 + abs(x[1] + 1), [0, 0])
    >>> found.solution.round(4).tolist(), found.stop
    ([3.0, -1.0], 'converged')
    """

    step_size: float | tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None:
            steps = np.asarray(self.step_size)
            are_numbers = steps.dtype.kind in "iuf" and steps.ndim <= 1
            holds = are_numbers and bool(np.all((steps > 0) & (steps < _RUNAWAY)))
            self._require("step_size", holds, "positive: one number, or one for each gene")
            if steps.ndim:
                object.__setattr__(self, "step_size", tuple(steps.tolist()))

    @property
    def most_restarts(self) -> int:
        return 9 if self.restarts is None else self.restarts

    def new_run(
        self, genome: Genome, start: Array | None, number: int, generator: np.random.Generator
    ) -> Run:
        if not isinstance(genome, Reals) or genome.size > _MOST_GENES:
            raise ParameterError(
                f"EvolutionStrategy takes up to {_MOST_GENES:,} genes that are numbers, and "
                f"cannot search {genome!r}. GeneticAlgorithm() can."
            )
        steps = genome.scales if self.step_size is None else np.array(self.step_size, np.float64)
        if steps.shape not in ((), (genome.size,)):
            raise ParameterError(f"step_size has {len(steps)} entries for {genome.size} genes.")
        size = (self.population_size or 4 + int(3 * math.log(genome.size))) << number
        steps = np.broadcast_to(steps, genome.size)
        is_started = start is not None and number == 0
        mean = start
        if start is None or (number and genome.is_bounded.any()):
            mean = genome.sample(1, generator, start)[0]
        center = np.array(mean, np.float64)
        return _Gaussian(genome, center, is_started, steps, size, self.tol, generator)


class _Rates:
    """The weights of the ranks, and how fast each part of the Gaussian learns from them."""

    def __init__(self, n_genes: int, size: int) -> None:
        raw = math.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
        good, bad = raw[: size // 2], raw[size // 2 :]
        self.parent_weights = good / good.sum()
        mass = float(good.sum() ** 2 / (good @ good))  # the effective number of parents
        self.mass = mass
        self.step_path = (mass + 2) / (n_genes + mass + 3)
        self.damping = 1 + self.step_path + 2 * max(0, math.sqrt((mass - 1) / (n_genes + 1)) - 1)
        self.shape_path = (4 + mass / n_genes) / (n_genes + 4 + 2 * mass / n_genes)
        self.rank_one = min(1, size / 6) * 2 / ((n_genes + 1.3) ** 2 + mass)
        self.rank_many = min(
            1 - self.rank_one, 2 * (mass + 1 / mass - 1.75) / ((n_genes + 2) ** 2 + mass)
        )
        # The last of these limits keeps the covariance positive definite.
        total = min(
            1 + self.rank_one / self.rank_many,
            1 + 2 * bad.sum() ** 2 / (bad @ bad) / (mass + 2),
            (1 - self.rank_one - self.rank_many) / (n_genes * self.rank_many),
        )
        self.weights = self.rank_many * np.append(self.parent_weights, -total * bad / bad.sum())
        self.kept = 1 - self.rank_one - float(self.weights.sum())
        self.expected_length = math.sqrt(n_genes) * (1 - 1 / (4 * n_genes) + 1 / (21 * n_genes**2))
        self.factor_interval = max(1, int(0.1 / n_genes / (self.rank_one + self.rank_many)))


class _Fold:
    """Maps all of space onto a box: as it is inside, and by a parabola that turns at each bound.

    An optimum on a bound then looks like any other smooth optimum.
    """

    def __init__(self, genome: Reals, steps: Vector) -> None:
        self._genome, whole = genome, genome.whole
        ranges = np.where(genome.is_bounded, genome.scales, np.inf)
        margins = np.minimum(steps, ranges) / 5
        self._bends = np.where(whole, 0.0, 1 / (4 * margins))
        margins = np.where(whole, 0.5, margins)
        self._inner = genome.low + margins, genome.high - margins
        self._turns = genome.low - margins, genome.high + margins
        # A whole gene must keep a fair chance to change, or it freezes before the others settle.
        least = -0.5 / NormalDist().inv_cdf(0.25 / (genome.size + 2))
        self.deviations = whole * least, np.maximum(4 / 3 * ranges, least * whole)
        self.means = genome.low - margins * ~whole, genome.high + margins * ~whole

    def candidates(self, points: Matrix) -> Array:
        (low, high), (inner_low, inner_high) = self._turns, self._inner
        points = np.minimum(np.maximum(points, 2 * low - points), 2 * high - points)
        below, above = np.maximum(inner_low - points, 0), np.maximum(points - inner_high, 0)
        return self._genome.nearest(points + (below * below - above * above) * self._bends)

    def point(self, genes: Vector) -> Vector:
        """Return the point that is mapped to a candidate."""
        point, genome, is_bent = genes.copy(), self._genome, self._bends > 0
        at = is_bent & (genes < self._inner[0])
        point[at] = self._turns[0][at] + np.sqrt((genes - genome.low)[at] / self._bends[at])
        at = is_bent & (genes > self._inner[1])
        point[at] = self._turns[1][at] - np.sqrt((genome.high - genes)[at] / self._bends[at])
        return point


def _spread_out(normals: Matrix) -> None:
    """Turn draws to right angles. Each is still a standard normal one, but none is redundant."""
    directions, triangle = np.linalg.qr(normals.T)
    lengths = np.sqrt((normals * normals).sum(axis=1))
    normals[:] = (directions * np.copysign(lengths, triangle.diagonal())).T


class _Gaussian:
    """One run. A draw is mean + sigma * steps * (factor @ z), for a standard normal z.

    The factor is Cholesky's, which is several times cheaper than the symmetric root and serves as
    well (Krause, Arbonès and Igel, 2016).
    """

    def __init__(
        self,
        genome: Reals,
        center: Vector,
        proposes_center: bool,
        steps: Vector,
        size: int,
        tol: float,
        generator: np.random.Generator,
    ) -> None:
        n_genes = genome.size
        self.patience = int(100 + 100 * n_genes**1.5 / size)
        self._shape, self._steps, self._tol = (size, n_genes), steps, tol
        self._rates, self._generator = _Rates(n_genes, size), generator
        self._quantiles = np.array([0, size // 4 - 1, size // 2, size - 1])
        has_bounds = np.isfinite(genome.low).any() or np.isfinite(genome.high).any()
        self._fold = _Fold(genome, steps) if has_bounds else None
        self._first = center if proposes_center else None
        self._mean = self._fold.point(center) if self._fold else center
        self._sigma, self._covariance = 1.0, np.eye(n_genes)
        self._factor: Array = np.eye(n_genes)
        self._step_path, self._shape_path, self._n_updates = np.zeros(n_genes), np.zeros(n_genes), 0
        self._recent: deque[float] = deque(maxlen=10 + math.ceil(30 * n_genes / size))
        self._best_cost, self._best_point = math.inf, self._mean

    def propose(self) -> Array:
        self._normals = self._generator.standard_normal(self._shape)
        if self._shape[1] <= _MOST_GENES_TO_SPREAD:
            _spread_out(self._normals[: self._shape[1]])
        if self._first is not None:
            self._normals[0] = 0
        self._moves = self._normals @ self._factor.T
        self._stretch = self._sigma * self._steps
        if self._fold:
            spreads, (least, most) = np.sqrt(self._covariance.diagonal()), self._fold.deviations
            self._stretch = np.minimum(np.maximum(self._stretch, least / spreads), most / spreads)
        self._points = self._mean + self._moves * self._stretch
        candidates = self._fold.candidates(self._points) if self._fold else self._points
        if self._first is not None:
            candidates[0], self._first = self._first, None
        return candidates

    def select(self, costs: Vector, order: Indices, slack: float) -> Stop | None:
        least, quartile, median, most = costs[order[self._quantiles]].tolist()
        if least < self._best_cost:
            self._best_cost, self._best_point = least, self._points[order[0]]
        if quartile == math.inf and self._best_cost < math.inf:
            # Too few draws have a value to learn from, so go back to where one had.
            self._mean, self._sigma = self._best_point, self._sigma * _RETREAT
        elif least == most:
            self._sigma *= _PLATEAU_GROWTH
        else:
            try:
                self._learn(order)
            except np.linalg.LinAlgError:  # the Gaussian is flat, to the last digit
                return "converged"
        largest = self._sigma * math.sqrt(self._covariance.diagonal().max())
        if largest > _RUNAWAY:
            return "converged" if least == most else "stalled"
        is_still = quartile < math.inf and self._is_still(least, median, slack)
        return "converged" if is_still or largest <= max(self._tol, 1 / _RUNAWAY) else None

    def is_alike(self, first: Array, second: Array) -> bool:
        return bool(np.all(np.abs(first * 1.0 - second) <= 1e-3 * self._steps))

    def _is_still(self, least: float, median: float, slack: float) -> bool:
        """Say whether the recent generations' values have all but ceased to differ."""
        self._recent.append(least)
        is_full = len(self._recent) == self._recent.maxlen
        return is_full and median - least <= slack >= max(self._recent) - min(self._recent)

    def _learn(self, order: Indices) -> None:
        rates, n_genes = self._rates, self._shape[1]
        normals, moves = self._normals[order], self._moves[order]
        n_parents, self._n_updates = len(rates.parent_weights), self._n_updates + 1
        move = rates.parent_weights @ moves[:n_parents]
        self._mean = self._mean + self._stretch * move
        if self._fold:
            low, high = self._fold.means
            self._mean = np.minimum(np.maximum(self._mean, low), high)

        pace = rates.step_path
        self._step_path *= 1 - pace
        self._step_path += math.sqrt(pace * (2 - pace) * rates.mass) * (
            rates.parent_weights @ normals[:n_parents]
        )
        length = math.sqrt(self._step_path @ self._step_path)
        self._sigma *= math.exp(min(1, pace / rates.damping * (length / rates.expected_length - 1)))
        # While sigma is far too small, the path would stretch the covariance in its place.
        is_hurried = length**2 / (1 - (1 - pace) ** (2 * self._n_updates)) > n_genes * (
            2 + 4 / (n_genes + 1)
        )

        pace = rates.shape_path
        self._shape_path *= 1 - pace
        if not is_hurried:
            self._shape_path += math.sqrt(pace * (2 - pace) * rates.mass) * move
        weights, worst = rates.weights.copy(), normals[n_parents:]
        weights[n_parents:] *= n_genes / ((worst * worst).sum(axis=1) + 1e-12)
        moves = np.concatenate([moves, self._shape_path[None]])
        self._covariance *= rates.kept + is_hurried * rates.rank_one * pace * (2 - pace)
        self._covariance += moves.T * np.append(weights, rates.rank_one) @ moves
        if self._n_updates % rates.factor_interval == 0:
            # A trace of ridge keeps a needle of a Gaussian from having no width at all.
            self._covariance.ravel()[:: n_genes + 1] *= 1 + 1e-14
            self._factor = np.linalg.cholesky(self._covariance)
