"""Search that needs only a function's values: the protocol, and the one loop that drives it."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.deadline import clock, time_is_up
from tercet.core.errors import ParameterError
from tercet.optimizers.base import Outcome, Stop
from tercet.optimizers.genomes import Genome, genome_and_start

_EVALUATIONS_PER_GENE = 50_000
# A later run that is worse than the best gives up once it moves by this share of the difference.
_HOPELESS = 1e-6


@dataclass(frozen=True, eq=False)
class Found(Outcome):
    """An `Outcome` whose `history` is the least value so far after each generation.

    `value` is that of `solution`, and inf if the function never gave a finite one.
    """

    value: float
    n_evaluations: int
    n_restarts: int


class Run(Protocol):
    """A population, from a start or restart until it has settled."""

    @property
    def patience(self) -> int: ...

    def propose(self) -> Array: ...

    def select(self, costs: Vector, order: Indices, slack: float) -> Stop | None:
        """Learn what the proposals cost. Changes in cost below `slack` count as no progress."""

    def is_alike(self, first: Array, second: Array) -> bool:
        """Say whether two candidates of about equal value are the same optimum."""


@dataclass(frozen=True, kw_only=True)
class BlackBox(ABC):
    """What `EvolutionStrategy` and `GeneticAlgorithm` share. None leaves a choice to the learner.

    Parameters
    ----------
    population_size : The candidates in a generation.
    max_evaluations : The most calls of the function. By default, 50,000 for each gene.
    target : Stop at a value this low.
    time_limit : Stop after so many seconds. An enclosing deadline also ends the search.
    patience : A run has settled once neither its best nor its median value has fallen for so many
        generations.
    tol : A fall by less than this share of the value does not count.
    restarts : How often to begin a new run. With no target, the search also ends when a new run
        finds the same optimum again.
    random_state : The seed, or None for a new one each time.
    """

    population_size: int | None = None
    max_evaluations: int | None = None
    target: float | None = None
    time_limit: float | None = None
    patience: int | None = None
    tol: float = 1e-11
    restarts: int | None = None
    random_state: int | None = 0

    def __post_init__(self) -> None:
        least = {"population_size": 4, "max_evaluations": 1, "patience": 1}
        for name, low in (least | {"restarts": 0, "random_state": 0}).items():
            value = getattr(self, name)
            holds = value is None or (isinstance(value, numbers.Integral) and int(value) >= low)
            self._require(name, holds, f"None or a whole number of {low} or more")
        self._require("tol", self.tol is not None, "a number")
        self._require_between("tol", 0, 1)
        self._require_between("target", -math.inf, math.inf)
        self._require_between("time_limit", 0, math.inf)

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ParameterError(f"{name} must be {wanted}, got {getattr(self, name)!r}.")

    def _require_between(self, name: str, low: float, high: float) -> None:
        value = getattr(self, name)
        holds = value is None or (isinstance(value, numbers.Real) and low <= float(value) <= high)
        self._require(name, holds, f"a number from {low} to {high}")

    def with_defaults(self, **settings: Any) -> Self:
        """Return a copy that has these settings wherever its own are None."""
        unset = {name: value for name, value in settings.items() if getattr(self, name) is None}
        return replace(self, **unset)

    def start(self, space: Genome | ArrayLike, start: ArrayLike | None = None) -> "Search":
        """Begin a search that the caller drives by `ask` and `tell`.

        `space` is a genome, or a vector from which to search with no bounds.
        """
        return Search(self, *genome_and_start(space, start))

    def minimize(
        self,
        function: Callable[[Any], Any],
        space: Genome | ArrayLike,
        start: ArrayLike | None = None,
        *,
        vectorized: bool = False,
    ) -> Found:
        """Find the candidate of least value. A value of NaN counts as the worst.

        A `vectorized` function takes a generation, one candidate to a row, and returns its values.
        """
        search = self.start(space, start)
        while not search.stop:
            candidates = search.ask()
            search.tell(function(candidates) if vectorized else list(map(function, candidates)))
        return search.outcome()

    @abstractmethod
    def new_run(
        self, genome: Genome, start: Array | None, number: int, generator: np.random.Generator
    ) -> Run:
        """Begin a run. That of `number` 0 must propose any `start` first."""

    @property
    @abstractmethod
    def most_restarts(self) -> int: ...


class Search:
    """A search under way: `ask` for a generation, and `tell` its values, until `stop` is set.

    `stop` is "converged" at the target or, with none, once a run has settled and the restarts or
    the evaluations are spent. It is "iterations" if the evaluations ran out before that,
    "deadline", or "stalled" if the runs missed the target, found no finite value or ran away.
    """

    _run_value: float
    _run_best: Array | None

    def __init__(self, optimizer: BlackBox, genome: Genome, start: Array | None) -> None:
        self.stop: Stop | None = None
        self.best: Array | None = None
        self.value, self.n_evaluations, self.n_restarts = math.inf, 0, 0
        self._optimizer, self._genome, self._start = optimizer, genome, start
        self._generator = np.random.default_rng(optimizer.random_state)
        self._budget = optimizer.max_evaluations or _EVALUATIONS_PER_GENE * genome.size
        self._target = -math.inf if optimizer.target is None else optimizer.target
        limit = optimizer.time_limit
        self._end = math.inf if limit is None else clock.now() + limit
        self._asked: Array | None = None
        self._history: list[float] = []
        self._height = math.inf  # the first finite median
        self._begin_run()

    def ask(self) -> Array:
        """Return the next candidates, one to a row. They stay the same until `tell`."""
        if self.stop:
            raise ParameterError(f"The search has stopped ({self.stop}). See its outcome().")
        if self._asked is None:
            self._asked = self._run.propose()[: self._budget - self.n_evaluations]
        return self._asked.copy()

    def tell(self, values: ArrayLike) -> None:
        """Give the value of each candidate of the last `ask`, in order."""
        candidates = self._asked
        if candidates is None:
            raise ParameterError("tell needs the candidates of an ask. Call that first.")
        costs = _costs(values, len(candidates))
        order = costs.argsort(kind="stable")
        least, median = costs.item(order[0]), costs.item(order[len(order) // 2])
        self._asked, self.n_evaluations = None, self.n_evaluations + len(costs)
        if least < self.value or self.best is None:
            self.value, self.best = least, candidates[order[0]]
        self._history.append(self.value)
        if least < self._run_value:
            self._run_value, self._run_best = least, candidates[order[0]]
        if self.value <= self._target:
            self.stop = "converged"
        elif self.n_evaluations == self._budget:
            self.stop = "converged" if self.n_restarts and self._is_content() else "iterations"
        elif time_is_up() or clock.now() >= self._end:
            self.stop = "deadline"
        else:
            self._advance(costs, order, least, median)

    def outcome(self) -> Found:
        """Return the best so far, and why the search stopped."""
        if self.best is None:
            raise ParameterError("The search has no outcome before its first tell.")
        history = np.array(self._history)
        stop = self.stop or "iterations"
        counts = self.n_evaluations, self.n_restarts
        return Found(self.best.copy(), stop, len(history), history, self.value, *counts)

    def _begin_run(self) -> None:
        optimizer = self._optimizer
        self._run = optimizer.new_run(self._genome, self._start, self.n_restarts, self._generator)
        self._patience = optimizer.patience or self._run.patience
        self._earlier_value, self._earlier_best = self.value, self.best
        self._run_best = None
        self._run_value, self._records, self._idle = math.inf, (math.inf, math.inf), 0

    def _advance(self, costs: Vector, order: Indices, least: float, median: float) -> None:
        slack = 0.0
        if self._run_value < math.inf:
            self._height = self._height if self._height < math.inf else median
            # The fall so far caps it, so that a large constant does not pass for convergence.
            size = min(abs(self._run_value), abs(self._height - self.value))
            slack = max(self._optimizer.tol * size, _HOPELESS * (self._run_value - self.value))
        self._idle += 1
        if least + slack < self._records[0] or median + slack < self._records[1]:
            self._idle, self._records = 0, (self._run_value, min(median, self._records[1]))
        ending = self._run.select(costs, order, slack)
        if ending == "stalled":
            self.stop = ending
        elif ending or self._idle >= self._patience:
            is_content = self._is_content()
            if self.n_restarts == self._optimizer.most_restarts or (is_content and self._repeats()):
                self.stop = "converged" if is_content else "stalled"
            else:
                self.n_restarts += 1
                self._begin_run()

    def _is_content(self) -> bool:
        return self._optimizer.target is None and self.value < math.inf

    def _repeats(self) -> bool:
        if self._earlier_best is None or self._run_best is None:
            return False
        # Values near 0 agree in no digit, so they are also measured against the whole descent.
        fall = self._height - self.value if self._height < math.inf else 0.0
        tolerances = {"rel_tol": max(1e-9, self._optimizer.tol), "abs_tol": 1e-15 * abs(fall)}
        is_level = math.isclose(self._run_value, self._earlier_value, **tolerances)
        return is_level and self._run.is_alike(self._run_best, self._earlier_best)


def _costs(values: ArrayLike, count: int) -> Vector:
    try:
        costs = np.asarray(values)
    except ValueError:
        costs = np.empty(0)
    if costs.size != count or costs.dtype.kind not in "biuf":
        raise ParameterError(
            f"Expected one number for each of the {count} candidates, got {values!r:.200}."
        )
    return np.asarray(np.fmin(costs.reshape(-1), np.inf, dtype=np.float64))
