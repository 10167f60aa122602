"""Search among discrete things: trees, rules, clauses, subsets. The least cost is the best."""

import itertools
import math
import numbers
from collections import deque
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

from tercet.core.deadline import deadline, time_is_up
from tercet.core.errors import ParameterError
from tercet.optimizers.base import Stop

State = TypeVar("State")

_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False, slots=True)
class Candidate(Generic[State]):
    """A state, and what is known of it.

    `cost` is infinite if the state is not yet an answer. No state that can be reached from this
    one costs less than `bound`. Low `priority` is explored first, and by default it is the cost.
    Candidates with the same `key`, other than None, take one place in a beam. `move` names the
    step that led here, by a name that the step back shares.
    """

    state: State
    cost: float
    bound: float = -math.inf
    priority: float | None = None
    key: Hashable = None
    move: Hashable = None

    @property
    def rank(self) -> float:
        return self.cost if self.priority is None else self.priority


class SearchProblem(Protocol[State]):
    """A start, and the steps from each state. Every path must come to an end."""

    def start(self) -> Candidate[State]: ...

    def expand(self, state: State, ceiling: float, most: int | None) -> Iterable[Candidate[State]]:
        """Return the states one step on. The last two arguments only allow work to be saved.

        A state that cannot lead to a cost below `ceiling` may be left out, and so may all but the
        `most` first by priority. A long expansion may end early once `time_is_up()`.
        """
        ...


class Landscape(Protocol[State]):
    """A start, and steps that may go uphill and round in circles."""

    def start(self) -> Candidate[State]: ...

    def neighbors(
        self, state: State, barred: Collection[Hashable], record: float
    ) -> Iterable[Candidate[State]]:
        """Yield the states one step on, cheapest first. The last two arguments only save work.

        A barred move that costs `record` or more may be left out, and so may all after the first
        move that is not barred.
        """
        ...


@dataclass(frozen=True, eq=False)
class SearchOutcome(Generic[State]):
    """The best state found, why the search stopped, and a cost that no state is below.

    `stop` is "converged" if nothing was left to try, "deadline", or "iterations" at `max_steps`.
    """

    best: State
    cost: float
    bound: float
    stop: Stop
    n_expanded: int

    @property
    def is_proved(self) -> bool:
        return self.bound >= self.cost


@dataclass(frozen=True)
class GreedySearch:
    """Take the most promising step until none is left, and keep the best state on the way.

    `time_limit` is in seconds. An enclosing deadline also ends the search.
    """

    time_limit: float | None = None

    def __post_init__(self) -> None:
        _check_time_limit(self.time_limit)

    def search(self, problem: SearchProblem[State]) -> SearchOutcome[State]:
        return _beam_search(problem, 1, self.time_limit)


@dataclass(frozen=True)
class BeamSearch:
    """Follow the `width` most promising states at each step, and keep the best state seen."""

    width: int = 5
    time_limit: float | None = None

    def __post_init__(self) -> None:
        _check_count("width", self.width)
        _check_time_limit(self.time_limit)

    def search(self, problem: SearchProblem[State]) -> SearchOutcome[State]:
        return _beam_search(problem, int(self.width), self.time_limit)


@dataclass(frozen=True)
class TabuSearch:
    """Take the best step, even uphill, but repeat or undo none of the last `tenure`. Glover (1986).

    A barred step is still taken if it leads to the best state yet. After `patience` steps without
    one, the search starts again from the best, with the tenure halved or doubled. It ends when two
    such walks in a row gain nothing.
    """

    tenure: int = 20
    patience: int = 100
    time_limit: float | None = None

    def __post_init__(self) -> None:
        _check_count("tenure", self.tenure)
        _check_count("patience", self.patience)
        _check_time_limit(self.time_limit)

    def search(self, problem: Landscape[State]) -> SearchOutcome[State]:
        with deadline(self.time_limit or math.inf):
            start = problem.start()
            progress, n_fruitless = _Progress(start), 0
            tenures = itertools.cycle((self.tenure, (self.tenure + 1) // 2, 2 * self.tenure))
            while n_fruitless < 2:
                origin = progress.best
                self._walk(problem, progress, int(next(tenures)))
                if time_is_up():
                    return progress.outcome(start.bound, "deadline")
                n_fruitless = n_fruitless + 1 if progress.best is origin else 0
        return progress.outcome(start.bound, "converged")

    def _walk(self, problem: Landscape[State], progress: "_Progress[State]", tenure: int) -> None:
        current, barred, n_idle = progress.best, deque[Hashable](maxlen=tenure), 0
        while n_idle < self.patience and not time_is_up():
            record = progress.best.cost - _ROUNDING * abs(progress.best.cost)
            steps = problem.neighbors(current.state, barred, record)
            step = next((s for s in steps if s.cost < record or s.move not in barred), None)
            if step is None:
                return
            current, n_idle = step, 0 if step.cost < record else n_idle + 1
            progress.best = progress.best if n_idle else step
            progress.n_expanded += 1
            barred.append(step.move)


@dataclass(frozen=True)
class BranchAndBound:
    """Visit every state whose bound is below the best cost so far. Land and Doig (1960).

    The search is depth first, so it holds only the siblings along one path. Run to its end, it
    proves its answer the best. After `time_limit` seconds or `max_steps` expansions, it gives the
    best found and the least bound of what was left.
    """

    time_limit: float | None = 60.0
    max_steps: int | None = None

    def __post_init__(self) -> None:
        _check_time_limit(self.time_limit)
        if self.max_steps is not None:
            _check_count("max_steps", self.max_steps)

    def search(
        self, problem: SearchProblem[State], incumbent: Candidate[State] | None = None
    ) -> SearchOutcome[State]:
        """Search the problem. `incumbent` is a known answer, which is kept unless it is beaten."""
        with deadline(self.time_limit or math.inf):
            start = problem.start()
            progress = _Progress(incumbent if incumbent and incumbent.cost <= start.cost else start)
            waiting = [(start, start.bound)]
            stop: Stop = "converged"
            while waiting:
                parent, bound = waiting[-1]
                if bound >= progress.best.cost:
                    waiting.pop()
                    continue
                if progress.n_expanded == self.max_steps:
                    stop = "iterations"
                    break
                children = progress.expand(problem, parent, None)
                if children is None:
                    stop = "deadline"
                    break
                children.sort(key=_rank)
                waiting[-1:] = [(child, max(bound, child.bound)) for child in reversed(children)]
        return progress.outcome(min((bound for _, bound in waiting), default=math.inf), stop)


DiscreteSearch: TypeAlias = GreedySearch | BeamSearch | BranchAndBound


class _Progress(Generic[State]):
    """The best candidate so far. Of equal costs, the first found stays."""

    def __init__(self, best: Candidate[State]) -> None:
        self.best, self.n_expanded = best, 0

    def expand(
        self, problem: SearchProblem[State], parent: Candidate[State], most: int | None
    ) -> list[Candidate[State]] | None:
        """Return the children that may lead to a better state, or None if time ran out."""
        if time_is_up():
            return None
        self.n_expanded += 1
        children = []
        for child in problem.expand(parent.state, self.best.cost, most):
            if child.cost < self.best.cost:
                self.best = child
            if child.bound < self.best.cost:
                children.append(child)
            if time_is_up():
                break
        return None if time_is_up() else children

    def outcome(self, bound: float, stop: Stop) -> SearchOutcome[State]:
        best = self.best
        return SearchOutcome(best.state, best.cost, min(bound, best.cost), stop, self.n_expanded)


def _beam_search(
    problem: SearchProblem[State], width: int, time_limit: float | None
) -> SearchOutcome[State]:
    with deadline(time_limit or math.inf):
        start = problem.start()
        progress, beam = _Progress(start), [start]
        while beam and start.bound < progress.best.cost:
            parents, beam = beam, []
            for parent in parents:
                children = progress.expand(problem, parent, width)
                if children is None:
                    return progress.outcome(start.bound, "deadline")
                beam = _first_distinct(beam + children, width, progress.best.cost)
    return progress.outcome(start.bound, "converged")


def _first_distinct(
    candidates: list[Candidate[State]], count: int, ceiling: float
) -> list[Candidate[State]]:
    kept: dict[Hashable, Candidate[State]] = {}
    for candidate in sorted(candidates, key=_rank):
        if candidate.bound < ceiling and len(kept) < count:
            kept.setdefault(candidate if candidate.key is None else candidate.key, candidate)
    return list(kept.values())


def _rank(candidate: Candidate[State]) -> float:
    return candidate.rank


def _check_count(name: str, count: object) -> None:
    if not (isinstance(count, numbers.Integral) and int(count) >= 1):
        raise ParameterError(f"{name} must be a whole number of 1 or more, got {count!r}.")


def _check_time_limit(seconds: object) -> None:
    if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) > 0):
        raise ParameterError(f"time_limit must be None or seconds above 0, got {seconds!r}.")
