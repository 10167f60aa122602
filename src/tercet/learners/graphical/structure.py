"""The search for a network's edges, as problems for the discrete optimizers."""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.errors import ParameterError
from tercet.core.kernel import inlined, kernel
from tercet.core.pool import parallel_map
from tercet.learners.graphical.families import Families, Parents
from tercet.optimizers.discrete import (
    BeamSearch,
    BranchAndBound,
    Candidate,
    GreedySearch,
    SearchOutcome,
    TabuSearch,
)

Structure: TypeAlias = tuple[Parents, ...]
OPTIMIZERS = (TabuSearch, GreedySearch, BeamSearch, BranchAndBound)

_MOST_EXACT_VARIABLES = 18
_MOST_EXACT_FAMILIES = 300_000
_LEAST_GAIN = 1e-6
_TIE = 1e-7  # of moves that differ by less, as by rounding, the first stays ahead
_N_PARENTS, _N_WAITING, _READY = range(3)
_PAIR = 3  # a move is its child, its parent, whether it reverses, and a number for the two


@dataclass(frozen=True, eq=False)
class Constraints:
    """Both matrices are (child, parent)."""

    is_required: Mask
    is_forbidden: Mask
    max_parents: int

    @property
    def least_structure(self) -> Structure:
        return tuple(tuple(np.flatnonzero(row).tolist()) for row in self.is_required)


def search_structure(
    families: Families, constraints: Constraints, optimizer: Any, hint: Structure
) -> SearchOutcome[Structure]:
    """Search from the required edges, and also from a hint. The cost is minus the score."""
    steps = _EdgeSteps(families, constraints, constraints.least_structure)
    if not isinstance(optimizer, BranchAndBound):
        outcomes: list[SearchOutcome[Structure]] = [optimizer.search(steps)]
        if hint != constraints.least_structure:
            outcomes.append(optimizer.search(_EdgeSteps(families, constraints, hint)))
        return min(outcomes, key=lambda outcome: outcome.cost)
    orders = _Orders(families, constraints)
    known = TabuSearch(time_limit=optimizer.time_limit).search(steps)
    found = optimizer.search(orders, Candidate(_Prefix(0, 0.0, known.best), known.cost))
    return SearchOutcome(found.best.parents, found.cost, found.bound, found.stop, found.n_expanded)


class _EdgeSteps:
    """A step adds, removes or reverses one edge."""

    def __init__(self, families: Families, constraints: Constraints, start: Structure) -> None:
        self._families, self._constraints, self._start = families, constraints, start
        # Consecutive states differ in few families, so these follow the last one asked about.
        self._held: list[Parents | None] = [None] * len(start)
        self._scores, self._gains = np.zeros(len(start)), np.zeros((len(start), len(start)))
        self._is_edge = np.zeros(self._gains.shape, bool)
        self._is_above = np.empty_like(self._is_edge)

    def start(self) -> Candidate[Structure]:
        return Candidate(self._start, self._move_to(self._start))

    def expand(
        self, state: Structure, ceiling: float, most: int | None
    ) -> Iterator[Candidate[Structure]]:
        return (self._step(state, *move) for move in self._moves(state, most or 1, False))

    def neighbors(
        self, state: Structure, barred: Collection[Hashable], record: float
    ) -> Iterator[Candidate[Structure]]:
        """Uphill there are only reversals: idle edges are so cheap that nothing else gets tried."""
        for cost, move in self._moves(state, 2 * len(barred) + 1, goes_uphill=True):
            if cost < record or move[_PAIR] not in barred:
                yield self._step(state, cost, move)

    def _move_to(self, state: Structure) -> float:
        changed = [child for child, held in enumerate(self._held) if held is not state[child]]
        if len(changed) > 2:
            nanoseconds = len(changed) * self._families.nanoseconds
            parallel_map(lambda at: self._families(at, state[at]), changed, nanoseconds)
        for child in changed:
            self._scores[child], self._gains[child] = self._families(child, state[child])
            for parent in self._held[child] or ():
                self._is_edge[child, parent] = False
            for parent in state[child]:
                self._is_edge[child, parent] = True
            self._held[child] = state[child]
        return -float(self._scores.sum())

    def _moves(
        self, state: Structure, count: int, goes_uphill: bool
    ) -> Iterator[tuple[float, list[int]]]:
        cost, limits = self._move_to(state), self._constraints
        gains, moves = np.full(count, -np.inf), np.zeros((count, 4), np.int64)
        _best_moves(
            self._gains,
            self._is_edge,
            self._is_above,
            np.empty((3, len(state)), np.int64),
            limits.is_required,
            limits.is_forbidden,
            limits.max_parents,
            goes_uphill,
            gains,
            moves,
        )
        for gain, move in zip(gains.tolist(), moves.tolist(), strict=True):
            if gain == -math.inf:
                return
            yield cost - gain, move

    def _step(self, state: Structure, cost: float, move: list[int]) -> Candidate[Structure]:
        (child, parent, reverses, pair), new = move, list(state)
        new[child] = tuple(sorted({parent} ^ set(state[child])))
        if reverses:
            new[parent] = tuple(sorted((*state[parent], child)))
        return Candidate(structure := tuple(new), cost, key=structure, move=pair)


@inlined
def _find_ancestors(is_edge: Mask, is_above: Mask, work: Indices) -> None:
    """Visit parents before children. Kahn (1962)."""
    n_variables, n_ready = np.uint64(len(is_edge)), 0
    for child in range(n_variables):
        count = 0
        for parent in range(n_variables):
            count += is_edge[child, parent]
            is_above[child, parent] = is_edge[child, parent]
        work[_N_PARENTS, child] = work[_N_WAITING, child] = count
        work[_READY, n_ready] = child
        n_ready += count == 0
    for index in range(n_variables):
        visited = np.uint64(work[_READY, index])
        for child in range(n_variables):
            if is_edge[child, visited]:
                for other in range(n_variables):
                    is_above[child, other] |= is_above[visited, other]
                work[_N_WAITING, child] -= 1
                if work[_N_WAITING, child] == 0:
                    work[_READY, n_ready] = child
                    n_ready += 1


@inlined
def _offer(gain: float, move: tuple[int, int, int], gains: Vector, moves: Indices) -> None:
    at = len(gains) - 1
    if gain > gains[at] + _TIE:
        while at and gain > gains[at - 1] + _TIE:
            gains[at] = gains[at - 1]
            for part in range(4):
                moves[at, part] = moves[at - 1, part]
            at -= 1
        gains[at], moves[at, 0], moves[at, 1], moves[at, 2] = gain, move[0], move[1], move[2]
        moves[at, _PAIR] = min(move[0], move[1]) << 32 | max(move[0], move[1])


@kernel
def _best_moves(
    toggles: Matrix,
    is_edge: Mask,
    is_above: Mask,
    work: Indices,
    is_required: Mask,
    is_forbidden: Mask,
    max_parents: int,
    goes_uphill: bool,
    gains: Vector,
    moves: Indices,
) -> None:
    """List the best moves that keep the rules and make no cycle."""
    _find_ancestors(is_edge, is_above, work)
    for child in range(len(is_edge) - 1, -1, -1):  # so a tie points to the later column
        for parent in range(len(is_edge)):
            at = np.uint64(child), np.uint64(parent)
            gain = toggles[at]
            if not is_edge[at]:
                is_open = gain > _LEAST_GAIN and work[_N_PARENTS, child] < max_parents
                if is_open and not (is_forbidden[at] or is_above[parent, child]):
                    _offer(gain, (child, parent, 0), gains, moves)
            elif not is_required[at]:
                if gain > _LEAST_GAIN:
                    _offer(gain, (child, parent, 0), gains, moves)
                is_barred = is_forbidden[parent, child] or work[_N_PARENTS, parent] >= max_parents
                for other in range(len(is_edge)):
                    is_barred |= is_edge[child, other] and is_above[other, parent]
                gain += toggles[parent, child]
                if not is_barred and (goes_uphill or gain > _LEAST_GAIN):
                    _offer(gain, (child, parent, 1), gains, moves)


class _Prefix(NamedTuple):
    """The first variables of an order, as bits, each with its best parents among those before."""

    placed: int
    cost: float
    parents: Structure


class _Orders:
    """The best network is the best order's. Silander and Myllymäki (2006).

    Dynamic programming over subsets gives the exact cost of the rest as the bound, so the search
    goes straight down. If time runs out before that is ready, it takes no step.
    """

    def __init__(self, families: Families, constraints: Constraints) -> None:
        self._families, self._constraints = families, constraints
        self._n_variables = count = len(families.sizes)
        n_free = (~constraints.is_forbidden).sum(axis=1).clip(0, count - 1).tolist()
        sizes = range(min(constraints.max_parents, count))
        n_families = sum(math.comb(free, size) for free in n_free for size in sizes)
        if count > _MOST_EXACT_VARIABLES or n_families > _MOST_EXACT_FAMILIES:
            raise ParameterError(
                f"An exact search takes up to {_MOST_EXACT_VARIABLES} variables and "
                f"{_MOST_EXACT_FAMILIES:,} sets of parents, but there are {count} and "
                f"{n_families:.3g}. Lower max_parents, or use TabuSearch()."
            )
        self._costs: Array = np.zeros(0)  # (child, set of parents)
        self._least = self._rest = self._costs

    def start(self) -> Candidate[_Prefix]:
        count, empty = self._n_variables, _Prefix(0, 0.0, ((),) * self._n_variables)
        self._costs = np.array(parallel_map(self._family_costs, range(count)))
        if time_is_up():
            return Candidate(empty, math.inf)
        self._least = self._costs.copy()  # with the parents from within each set
        for bit in range(count):
            halves = self._least.reshape(count, -1, 2, 1 << bit)
            np.minimum(halves[:, :, 1], halves[:, :, 0], out=halves[:, :, 1])
        sets, self._rest = np.arange(1 << count), np.append(np.full(2**count - 1, np.inf), 0.0)
        sizes = np.bitwise_count(sets)
        for size, child in itertools.product(reversed(range(count)), range(count)):
            before = sets[(sizes == size) & (sets >> child & 1 == 0)]
            through = self._least[child, before] + self._rest[before | 1 << child]
            self._rest[before] = np.minimum(self._rest[before], through)
        return Candidate(empty, math.inf, self._rest[0] + _LEAST_GAIN)

    def expand(
        self, state: _Prefix, ceiling: float, most: int | None
    ) -> Iterator[Candidate[_Prefix]]:
        for child in range(self._n_variables):
            least = self._least[child, state.placed]
            if state.placed >> child & 1 or least == math.inf:
                continue
            sets = np.flatnonzero(self._costs[child] == least)
            chosen = int(sets[sets & ~state.placed == 0][0])
            parents = list(state.parents)
            parents[child] = tuple(at for at in range(self._n_variables) if chosen >> at & 1)
            new = _Prefix(state.placed | 1 << child, state.cost + least, tuple(parents))
            # Many orders tie with the best, and rounding must not make each seem worth a visit.
            bound = new.cost + self._rest[new.placed] + _LEAST_GAIN
            cost = new.cost if new.placed == len(self._rest) - 1 else math.inf
            yield Candidate(new, cost, bound, priority=bound)

    def _family_costs(self, child: int) -> Vector:
        limits, costs = self._constraints, np.full(1 << self._n_variables, np.inf)
        waiting = [(limits.least_structure[child], 0)]
        while waiting and not time_is_up():
            parents, first = waiting.pop()
            family, bits = self._families.score(child, parents), sum(1 << at for at in parents)
            costs[bits] = -family.score
            for at in range(first, self._n_variables if len(parents) < limits.max_parents else 0):
                if family.gains[at] > -math.inf and not (
                    bits >> at & 1 or limits.is_forbidden[child, at]
                ):
                    costs[bits | 1 << at] = -family.score - family.gains[at]
                    if len(parents) + 1 < limits.max_parents and at + 1 < self._n_variables:
                        waiting.append((tuple(sorted((*parents, at))), at + 1))
        return costs
