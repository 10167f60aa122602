"""Recursive programs: short base clauses, paired with short recursive ones, the likeliest first.

A program is judged by all that it derives. So a base clause need cover no example itself, and the
steps between the examples need not be among them.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tercet.core.deadline import time_is_up
from tercet.learners.logic.judge import Judge, Program
from tercet.learners.logic.language import Language, canonical, is_linked
from tercet.representations.clauses import EQUALITY, Clause, Literal, bound_variables, is_safe

# A recursive clause has up to 3 literals, or 4 where a clause can begin in this few ways.
_FEW_OPENINGS = 10
_MOST_STEMS = 3000
_MOST_BASES, _MOST_STEPS, _MOST_NAMED_CONSTANTS, _MOST_SPARES = 1500, 8000, 200, 60
# Parts are tried in the order of their bits. Each doubt about one puts it back by this many.
_DOUBT_BITS = 4.0


class Recursion:
    """Seeks a recursive program that costs less than `ceiling`, in about `work` steps a stage."""

    def __init__(self, judge: Judge, pool: list[Clause], ceiling: float, work: int) -> None:
        self._judge, self._pool, self._ceiling, self._work = judge, pool, ceiling, work
        self.spares: list[Clause] = []

    def programs(self, max_body: int, max_clauses: int) -> list[tuple[float, Program]]:
        """Return the programs tried, with their costs, and keep the likeliest parts as spares."""
        bases = self._ranked_bases(max_body)
        tried: list[tuple[float, Program]] = []
        groups: dict[Program, float] = {(clause,): rank for clause, rank in bases.items()}
        shortest = [clause for clause in bases if len(clause) == 2][:6]
        for size in range(2, min(max_clauses, 4)):
            for group in itertools.combinations(shortest, size):
                groups[group] = sum(bases[clause] for clause in group) / math.sqrt(size)
        least_base = min(map(self._judge.clause_bits, bases), default=math.inf)
        self.spares = list(bases)[:_MOST_SPARES]
        language = self._judge.language
        is_small = len(language.additions((language.head,)).literals) <= _FEW_OPENINGS
        for longest in range(2, min(max(max_body, 2), 4 if is_small else 3) + 1):
            most_bits = self._ceiling - self._judge.evidence.least_bits - least_base
            steps = self._ranked_steps(min(longest, max_body), most_bits)
            self.spares += list(steps)[:_MOST_SPARES]
            tried += self._paired(groups, steps)
        return tried

    def _paired(
        self, groups: dict[Program, float], steps: dict[Clause, float]
    ) -> Iterator[tuple[float, Program]]:
        judge, least_bits = self._judge, self._judge.evidence.least_bits
        last, bases, clauses = judge.work + self._work, list(groups), list(steps)
        ranks = np.add.outer(list(groups.values()), list(steps.values()))
        sizes = np.add.outer(
            [judge.program_bits(group) for group in bases], list(map(judge.clause_bits, clauses))
        )
        order = np.argsort(ranks, axis=None, kind="stable")
        for at in order[sizes.flat[order] + least_bits < self._ceiling].tolist():
            if judge.work > last or time_is_up():
                return
            if sizes.flat[at] + least_bits < self._ceiling:
                program = (*bases[at // len(clauses)], clauses[at % len(clauses)])
                yield (cost := judge.cost(program, self._ceiling)), program
                self._ceiling = min(self._ceiling, cost)

    def _ranked_bases(self, max_body: int) -> dict[Clause, float]:
        judge, ranks, seen = self._judge, {}, set()
        gathered = list(filter(is_safe, dict.fromkeys(self._pool)))
        gathered.sort(key=lambda clause: judge.cost((clause,)))
        del gathered[_MOST_SPARES:]
        most = _MOST_BASES if judge.language.target.arity > 2 else _MOST_BASES // 3
        short = itertools.islice(_base_clauses(judge.language, max_body), most)
        for clause in sorted([*short, *gathered], key=judge.clause_bits):
            if time_is_up():
                break
            covered = judge.covered(clause)
            positives, negatives, _ = judge.evidence.counts(covered)
            if negatives > max(positives, 1) or (key := covered.tobytes()) in seen:
                continue
            if covered.any() or not judge.evidence.is_sampled:
                seen.add(key)
            doubts = int(positives == 0) + int(negatives > positives / 4) + int(not covered.any())
            ranks[clause] = judge.language.clause_bits(clause) + _DOUBT_BITS * doubts
        return dict(sorted(ranks.items(), key=lambda item: item[1]))

    def _ranked_steps(self, longest: int, most_bits: float) -> dict[Clause, float]:
        """Rank recursive clauses by what each proves, in one step, from half of the positives."""
        judge, evidence, ranks = self._judge, self._judge.evidence, {}
        length, last = len(judge.database), judge.work + self._work
        seeds = np.flatnonzero(evidence.is_positive)[::2]
        weights = evidence.weights * [1, 1, 2 * evidence.n_positives / evidence.universe]
        weights[seeds] = 0
        clauses = _recursive_clauses(judge.language, longest, most_bits)
        judge.database.add(judge.language.target, evidence.rows[seeds])
        for clause in itertools.islice(clauses, _MOST_STEPS):
            if judge.work > last:
                break
            if len(clause) > longest or longest <= 2:
                right, *others = (judge.covered(clause) @ weights).tolist()
                doubts = 3 * (sum(others) - right) / (sum(others) + right + 1)
                ranks[clause] = judge.program_bits((clause,)) + _DOUBT_BITS * doubts
        judge.database.forget_after(length)
        return dict(sorted(ranks.items(), key=lambda item: item[1]))


def _base_clauses(language: Language, max_body: int) -> Iterator[Clause]:
    """Yield the safe clauses that test the head's own arguments, the shortest first."""
    head, seen = language.head, set()
    if len(head.arguments) == 1:
        for constant in language.domains[0][:_MOST_NAMED_CONSTANTS]:
            yield head, Literal(EQUALITY.name, (0, language.database.constants[constant]))
    waiting: list[Clause] = [(head,)]
    for clause in waiting:
        bound = bound_variables(clause[1:])
        if len(waiting) > _MOST_STEMS or time_is_up():
            return
        for literal in language.additions(clause).literals:
            own = [variable for variable in literal.variables if variable < len(head.arguments)]
            is_test = len(own) == len(literal.variables)
            binds = bound_variables((*clause[1:], literal)).difference(bound).intersection(own)
            joins = bound.intersection(literal.variables).difference(own)
            if joins or not (binds or is_test) or not language.admits(clause, literal):
                continue
            longer = (*clause, literal)
            if (key := canonical(longer)) not in seen:
                seen.add(key)
                if is_safe(longer):
                    yield longer
                if len(clause) < min(max_body, max(2, len(head.arguments))):
                    waiting.append(longer)


def _recursive_clauses(language: Language, max_body: int, most_bits: float) -> Iterator[Clause]:
    """Yield the clauses that call the target and leave no variable dangling, the shortest first."""
    head, seen = language.head, set()
    calls = language.additions((head,), recursive=True).literals
    waiting: list[Clause] = [(head, call) for call in calls[:_MOST_STEMS] if call != head]
    yield from (clause for clause in waiting if not _dangling(clause))
    for clause in waiting:
        if len(clause) > max_body or time_is_up():
            return
        dangling, is_last = _dangling(clause), len(clause) == max_body
        if not is_last and len(waiting) > _MOST_STEMS:
            continue
        additions = [language.additions(clause)]
        if max_body == 2:  # a second call, as in transitivity
            additions.append(language.additions(clause, recursive=True))
        # All but the last literal must leave room for another.
        spare_bits = (most_bits - language.clause_bits(clause)) / (1 if is_last else 2)
        literals = [a.literals[at] for a in additions for at in np.flatnonzero(a.bits < spare_bits)]
        for literal in literals:
            if (is_last and not dangling.issubset(literal.arguments)) or literal.name == "=":
                continue
            if literal.is_negated or not language.admits(clause, literal):
                continue
            longer = (*clause, literal)
            is_whole = not _dangling(longer)
            if (is_whole or not is_last) and (key := canonical(longer)) not in seen:
                seen.add(key)
                if is_whole and is_linked(longer):
                    yield longer
                if not is_last:
                    waiting.append(longer)


def _dangling(clause: Clause) -> set[int]:
    """Return the variables that occur once, except in the spare places of a wide relation."""
    uses = Counter(variable for literal in clause for variable in literal.variables)
    narrow = (lit for lit in clause if len(lit.arguments) <= 2 or lit.name == clause[0].name)
    return {variable for literal in narrow for variable in literal.variables if uses[variable] == 1}
