"""Programs without recursion: gather good clauses by covering, then choose the cheapest set."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from tercet.core.arrays import Array, Indices, Mask
from tercet.core.deadline import time_is_up
from tercet.learners.logic.judge import Judge, Program
from tercet.learners.logic.language import canonical
from tercet.learners.logic.paths import PathFinder
from tercet.optimizers.discrete import BeamSearch, Candidate, GreedySearch
from tercet.representations.clauses import Clause
from tercet.representations.database import GaveUpError

# While clauses are gathered, their costs are in positives covered.
_BITS_PER_POSITIVE, _POSITIVES_PER_NEGATIVE = 8.0, 2.0
_MOST_CHILDREN, _CHEAPEST_CHILDREN, _KEPT_OF_EACH_LENGTH = 12, 2, 8


class _Draft(NamedTuple):
    clause: Clause
    covered: Indices


class ClauseGrowth:
    """Adds literals to a clause, so as to cover the wanted positives and little else.

    Drafts are ranked by Quinlan's (1990) information gain.
    """

    def __init__(self, judge: Judge, is_wanted: Mask, chains: list[Clause], max_body: int) -> None:
        self._judge, self._chains, self._max_body = judge, chains, max_body
        self._weights = np.c_[judge.evidence.weights, judge.evidence.weights[:, 0] * is_wanted]
        self._is_wanted, self._totals = is_wanted, self._weights.sum(axis=0)
        self._seen: list[tuple[Candidate[_Draft], Array]] = []

    def start(self) -> Candidate[_Draft]:
        everything = np.arange(len(self._weights))
        return self._candidate((self._judge.language.head,), everything, self._totals)

    def expand(
        self, draft: _Draft, ceiling: float, most: int | None
    ) -> Iterator[Candidate[_Draft]]:
        judge, (clause, covered) = self._judge, draft
        for chain in self._chains if len(clause) == 1 else ():
            rows = np.flatnonzero(judge.covered(chain))
            yield self._candidate(chain, rows, self._weights[rows].sum(axis=0))
        additions = judge.language.additions(clause)
        if len(clause) > self._max_body or not additions.literals:
            return
        bits = judge.language.clause_bits(clause) + additions.bits
        wanted, others = covered[self._is_wanted[covered]], covered[~self._is_wanted[covered]]
        try:
            kept = judge.database.proves(clause, judge.evidence.goals[wanted], additions.encoded)
            gained = self._weights[wanted, 3] @ kept
            hopeful = np.flatnonzero((gained > 0) & (bits / _BITS_PER_POSITIVE - gained < ceiling))
            if not len(hopeful):
                return
            goals, literals = judge.evidence.goals[others], additions.encoded[hopeful]
            kept = np.vstack([kept[:, hopeful], judge.database.proves(clause, goals, literals)])
        except GaveUpError:
            return
        covered = np.append(wanted, others)
        counts = kept.T @ self._weights[covered]
        costs, priorities = self._scores(counts, bits[hopeful])
        cheapest = np.argsort(costs, kind="stable")[:_CHEAPEST_CHILDREN].tolist()
        n_left = _MOST_CHILDREN
        for at in dict.fromkeys(cheapest + np.argsort(priorities, kind="stable").tolist()):
            literal = additions.literals[hopeful[at]]
            if judge.language.admits(clause, literal):
                yield self._candidate((*clause, literal), covered[kept[:, at]], counts[at])
                if not (n_left := n_left - 1):
                    return

    def best_seen(self) -> list[Clause]:
        """Return the best few of each length, and the purest: either may suit the whole better."""
        kept: list[Clause] = []
        for aversion in (0, 20):
            by_length: dict[int, dict[bytes, Clause]] = defaultdict(dict)
            for candidate, counts in sorted(
                self._seen, key=lambda s: s[0].cost + aversion * s[1][1]
            ):
                distinct = by_length[len(candidate.state.clause)]
                if len(distinct) < _KEPT_OF_EACH_LENGTH:
                    distinct.setdefault(counts.round(6).tobytes(), candidate.state.clause)
            kept += [clause for distinct in by_length.values() for clause in distinct.values()]
        return kept

    def _candidate(self, clause: Clause, covered: Indices, counts: Array) -> Candidate[_Draft]:
        bits = self._judge.language.clause_bits(clause)
        cost, priority = map(float, self._scores(counts, bits))
        cost += (self._judge.clause_bits(clause) - bits) / _BITS_PER_POSITIVE
        bound = bits / _BITS_PER_POSITIVE - counts[3]
        if not counts[3]:
            cost = bound = math.inf
        candidate = Candidate(_Draft(clause, covered), cost, bound, priority, canonical(clause))
        self._seen.append((candidate, counts))
        return candidate

    def _scores(self, counts: Array, bits: Array | float) -> tuple[Array, Array]:
        evidence, totals = self._judge.evidence, self._totals
        positives, negatives, probes, wanted = counts.T + 1e-9
        share = evidence.drawn_share
        # 0 for a clause that claims only the positives, and 1 for one that claims everything.
        vagueness = np.log1p(probes / positives) / max(math.log1p(totals[2] / totals[0]), 1)
        costs = (
            _POSITIVES_PER_NEGATIVE * negatives - wanted * np.maximum(1 - share * vagueness, 0) ** 2
        )
        before = math.log2(1 + (totals[1] + share * totals[2]) / totals[3])
        gains = wanted * (before - np.log2(1 + (negatives + share * probes) / wanted))
        return costs + bits / _BITS_PER_POSITIVE, bits / _BITS_PER_POSITIVE - gains


def gather_clauses(
    judge: Judge, optimizer: GreedySearch | BeamSearch, max_body: int, max_clauses: int
) -> list[Clause]:
    """Search again and again for the positives not yet covered, and keep the best clauses seen."""
    is_wanted, finder = judge.evidence.is_positive.copy(), PathFinder(judge.language)
    gathered, n_poor = [], 0
    for _ in range(max_clauses):
        if not is_wanted.any() or n_poor == 2 or time_is_up():
            break
        chains = finder.clauses(judge.evidence.rows[is_wanted], max_body)
        gathered += chains
        growth = ClauseGrowth(judge, is_wanted, chains, max_body)
        found = optimizer.search(growth)
        gathered += growth.best_seen()
        n_poor += found.cost > judge.evidence.doubt_bits / _BITS_PER_POSITIVE
        is_wanted[found.best.covered] = False
    return gathered


class ClauseChoice:
    """Adds clauses from a pool to a program, by their positions."""

    def __init__(self, judge: Judge, pool: list[Clause], max_clauses: int) -> None:
        self._judge, self._max_clauses = judge, max_clauses
        shortest: dict[bytes, Clause] = {}
        for clause in sorted(pool, key=judge.clause_bits):
            shortest.setdefault(judge.covered(clause).tobytes(), clause)
        self._pool = list(shortest.values())
        covered = [judge.covered(clause) for clause in self._pool]
        self._covered = np.array(covered, np.bool_).reshape(-1, len(judge.evidence.goals))
        self._sparse = csr_array(self._covered, dtype=np.float64)
        self._bits = np.array([judge.clause_bits(clause) for clause in self._pool])

    def program(self, chosen: tuple[int, ...]) -> Program:
        return tuple(self._pool[at] for at in chosen)

    def start(self) -> Candidate[tuple[int, ...]]:
        return Candidate((), self._judge.cost(()))

    def expand(
        self, chosen: tuple[int, ...], ceiling: float, most: int | None
    ) -> Iterator[Candidate[tuple[int, ...]]]:
        if len(chosen) == self._max_clauses:
            return
        evidence, is_covered = self._judge.evidence, np.asarray(self._covered[list(chosen)].any(0))
        gained = self._sparse @ (evidence.weights * ~is_covered[:, None])
        counts = evidence.counts(is_covered) + gained
        useful = np.flatnonzero(gained[:, 0] > 0)
        counts, bits = counts[useful], self._bits[useful] + self._bits[list(chosen)].sum()
        data_bits = evidence.bits(counts)
        least_bits = evidence.bits(np.c_[np.full(len(useful), evidence.n_positives), counts[:, 1:]])
        # What the program would cost if more clauses like these covered the other positives.
        scale = evidence.n_positives / counts[:, 0]
        promise = np.minimum(
            bits + data_bits, bits * scale + evidence.bits(counts * scale[:, None])
        )
        best = (
            np.argsort(by, kind="stable")[:_MOST_CHILDREN] for by in (promise, bits + data_bits)
        )
        for at in dict.fromkeys(np.concatenate(list(best)).tolist()):
            larger = (*chosen, int(useful[at]))
            size = self._judge.program_bits(self.program(larger))
            cost, bound = size + data_bits[at], size + min(data_bits[at], least_bits[at])
            yield Candidate(larger, cost, bound, promise[at], frozenset(larger))
