"""The whole search for a program: clauses, invented unions, recursion, and last repairs."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tercet.core.arrays import Array
from tercet.core.deadline import deadline, seconds_left, time_is_up
from tercet.learners.logic.clause_search import ClauseChoice, gather_clauses
from tercet.learners.logic.evidence import Evidence
from tercet.learners.logic.judge import Judge, Program, is_recursive
from tercet.learners.logic.language import Language, renumbered
from tercet.learners.logic.recursion import Recursion
from tercet.optimizers.discrete import BeamSearch, Candidate, GreedySearch
from tercet.representations.clauses import Clause, is_safe

_Found: TypeAlias = tuple[float, Program]

_MOST_ROUNDS, _MOST_UNIONS, _REPAIRED_PROGRAMS = 4, 3, 3
# The whole search is run again if closer probes raise the cost of its program by this much.
_SURPRISE_BITS = 10.0
# The steps allowed to each stage of the search for recursion, for each place in the beam.
_WORK_PER_WIDTH, _LEAST_WIDTH = 600_000, 8


@dataclass(frozen=True)
class Settings:
    optimizer: GreedySearch | BeamSearch
    max_body: int
    max_clauses: int
    recursion: bool
    closed_world: bool

    @property
    def work(self) -> int:
        return _WORK_PER_WIDTH * max(getattr(self.optimizer, "width", 1), _LEAST_WIDTH)


def induce(
    language: Language, positives: Array, negatives: Array, settings: Settings
) -> tuple[Program, bool]:
    """Return the cheapest program found, and whether any stage ran out of time.

    Where the probes are a sample, they miss most near misses. So what a program claims is sampled
    closely for the next round, until a round keeps the program that it began with.
    """
    strata: list[Array] = []
    pool: list[Clause] = []
    program: Program = ()
    cost, was_cut_short = -math.inf, False
    for _ in range(_MOST_ROUNDS):
        evidence = Evidence(language, positives, negatives, settings.closed_world, strata)
        judge, last, expected = Judge(language, evidence), program, cost
        cost, program = _repaired(judge, last, [], settings)
        if cost > expected + _SURPRISE_BITS:
            cost, program = _best_program(judge, pool, (cost, program), settings)
        was_cut_short |= judge.was_cut_short or time_is_up()
        if program == last or not evidence.is_sampled or time_is_up():
            break
        strata.insert(0, judge.claims(program))
    return program, was_cut_short


def _best_program(judge: Judge, pool: list[Clause], known: _Found, settings: Settings) -> _Found:
    found = [known]
    with deadline(seconds_left() * (0.6 if settings.recursion else 0.9)):
        found.append(_plain_program(judge, pool, settings))
        if not judge.language.unions and _invent_unions(judge.language, found[-1][1]):
            found.append(_plain_program(judge, pool, settings))
    if settings.recursion and settings.max_clauses > 1:
        recursion = Recursion(judge, pool, min(map(_cost, found)), settings.work)
        tried = sorted(recursion.programs(settings.max_body, settings.max_clauses), key=_cost)
        for cost, program in tried[:_REPAIRED_PROGRAMS]:
            if cost < math.inf:
                found.append(_repaired(judge, program, recursion.spares, settings))
    return min(found, key=_cost)


def _plain_program(judge: Judge, pool: list[Clause], settings: Settings) -> _Found:
    with deadline(seconds_left() * 0.8):
        pool += gather_clauses(judge, settings.optimizer, settings.max_body, settings.max_clauses)
        judge.was_cut_short |= time_is_up()
    choice = ClauseChoice(judge, pool, settings.max_clauses)
    found = _repaired(judge, choice.program(settings.optimizer.search(choice).best), [], settings)
    judge.was_cut_short |= time_is_up()
    return found


def _invent_unions(language: Language, program: Program) -> bool:
    """Join relations of one signature that different clauses use, as a mother or a father."""
    used = [{literal.relation for literal in clause[1:]} for clause in program]
    pairs = [
        (first, second)
        for first, second in itertools.combinations(language.relations, 2)
        if language.signature(first) == language.signature(second)
        and any(first in one and second in other for one, other in itertools.permutations(used, 2))
    ]
    for pair in sorted(pairs, key=lambda pair: -pair[0].arity)[:_MOST_UNIONS]:
        language.add_union(*pair)
    return bool(pairs)


def _repaired(judge: Judge, program: Program, spares: list[Clause], settings: Settings) -> _Found:
    found = GreedySearch().search(_Repair(judge, program, spares, settings))
    return found.cost, found.best


class _Repair:
    """Drops a clause or a literal, or adds a spare clause or a test, while that lowers the cost."""

    def __init__(
        self, judge: Judge, program: Program, spares: list[Clause], settings: Settings
    ) -> None:
        self._judge, self._program, self._spares, self._settings = judge, program, spares, settings
        self._last_work = judge.work + settings.work // 2

    def start(self) -> Candidate[Program]:
        return Candidate(self._program, self._judge.cost(self._program))

    def expand(
        self, program: Program, ceiling: float, most: int | None
    ) -> Iterator[Candidate[Program]]:
        judge, least_bits = self._judge, self._judge.evidence.least_bits
        for changed in self._neighbours(program):
            if judge.work > self._last_work or time_is_up():
                return
            may_win = judge.program_bits(changed) + least_bits < ceiling
            if may_win and _can_run(changed) and (cost := judge.cost(changed, ceiling)) < ceiling:
                ceiling = cost
                yield Candidate(changed, cost)

    def _neighbours(self, program: Program) -> Iterator[Program]:
        language = self._judge.language
        for at, clause in enumerate(program):
            yield (*program[:at], *program[at + 1 :])
            for place in range(1, len(clause)):
                shorter = renumbered((*clause[:place], *clause[place + 1 :]))
                yield (*program[:at], shorter, *program[at + 1 :])
        for at, clause in enumerate(program):
            known = {variable for literal in clause for variable in literal.variables}
            tests = (
                language.additions(clause).literals
                if len(clause) <= self._settings.max_body
                else []
            )
            for literal in tests:
                if known.issuperset(literal.variables) and language.admits(clause, literal):
                    yield (*program[:at], (*clause, literal), *program[at + 1 :])
        if len(program) < self._settings.max_clauses:
            for spare in sorted(self._spares, key=self._judge.clause_bits):
                yield (*program, spare)


def _can_run(program: Program) -> bool:
    recursive = is_recursive(program)
    return all(is_safe(clause, () if recursive else clause[0].variables) for clause in program)


def _cost(found: _Found) -> float:
    return found[0]
