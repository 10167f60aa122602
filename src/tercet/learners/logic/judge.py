"""What a program covers, and its cost: the bits to write it and to explain the examples with it."""

import contextlib
import math
from typing import TypeAlias

import numpy as np

from tercet.core.arrays import Array, Mask
from tercet.core.deadline import time_is_up
from tercet.learners.logic.evidence import Evidence
from tercet.learners.logic.language import Language, is_linked
from tercet.representations.clauses import Clause, is_safe
from tercet.representations.database import GaveUpError

# The clauses of the target. Those of invented relations are in the language.
Program: TypeAlias = tuple[Clause, ...]

_FIRST_CHECK_STEPS = 10_000
_MOST_PROGRAM_STEPS = 20_000_000
# A call from Python takes about as long as this many steps of a kernel.
_CALL_STEPS = 5000


def is_recursive(program: Program) -> bool:
    return any(
        literal.relation == clause[0].relation for clause in program for literal in clause[1:]
    )


class Judge:
    def __init__(self, language: Language, evidence: Evidence) -> None:
        self.language, self.evidence, self.database = language, evidence, language.database
        self.was_cut_short, self._n_calls = False, 0
        self._covered: dict[Clause, Mask] = {}
        self._clause_bits: dict[Clause, float] = {}

    @property
    def work(self) -> int:
        return self.database.n_steps + _CALL_STEPS * self._n_calls

    def clause_bits(self, clause: Clause) -> float:
        """A clause that leaves the head's arguments unrelated takes many examples to believe."""
        if clause not in self._clause_bits:
            looseness = 0 if is_linked(clause) else 4 + self.evidence.doubt_bits / 2
            self._clause_bits[clause] = self.language.clause_bits(clause) + looseness
        return self._clause_bits[clause]

    def program_bits(self, program: Program) -> float:
        return sum(map(self.clause_bits, program + self.language.helpers(program)))

    def covered(self, clause: Clause) -> Mask:
        """Return the goals that a clause proves from the background. One too slow proves none."""
        if clause in self._covered:
            return self._covered[clause]
        self._n_calls += 1
        try:
            covered = self.database.proves(clause, self.evidence.goals)
        except GaveUpError:
            covered = np.zeros(len(self.evidence.goals), np.bool_)
        return covered if is_recursive((clause,)) else self._covered.setdefault(clause, covered)

    def cost(self, program: Program, ceiling: float = math.inf) -> float:
        """Return a program's cost. One that is sure to pass `ceiling` may be given as infinite."""
        bits = self.program_bits(program)
        if not is_recursive(program):
            nothing = np.zeros(len(self.evidence.goals), np.bool_)
            counts = self.evidence.counts(np.any([nothing, *map(self.covered, program)], axis=0))
        elif (closed := self._closure_counts(program, ceiling - bits)) is None:
            return math.inf
        else:
            counts = closed
        return bits + float(self.evidence.bits(counts))

    def _closure_counts(self, program: Program, most_bits: float) -> Array | None:
        """Count the goals that follow from safe clauses, or give up once they cost too much."""
        database, evidence, target = self.database, self.evidence, self.language.target
        length, last_step = len(database), database.n_steps + _MOST_PROGRAM_STEPS
        self._n_calls += 2 + length // (3 * _CALL_STEPS)  # every fact is looked at
        try:
            for _ in database.saturate(program, _FIRST_CHECK_STEPS):
                self._n_calls += 1
                counts = evidence.counts(database.holds(target, evidence.goals))
                counts[0] = evidence.n_positives
                if (
                    evidence.bits(counts) > most_bits
                    or database.n_steps > last_step
                    or time_is_up()
                ):
                    return None
            return evidence.counts(database.holds(target, evidence.goals))
        except GaveUpError:
            return None
        finally:
            database.forget_after(length)

    def claims(self, program: Program) -> Array:
        """Return the rows that a program's safe clauses derive, as many as there is room for."""
        database, length = self.database, len(self.database)
        with contextlib.suppress(GaveUpError):
            for _ in database.saturate([clause for clause in program if is_safe(clause)]):
                if time_is_up():
                    break
        rows = database.rows(self.language.target, length)
        database.forget_after(length)
        return rows
