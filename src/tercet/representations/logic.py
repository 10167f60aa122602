"""A logic program: Horn clauses that define one relation from background facts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.core.arrays import Mask
from tercet.core.errors import DataError
from tercet.representations.clauses import (
    EQUALITY,
    MOST_ARGUMENTS,
    MOST_BODY_LITERALS,
    Clause,
    Literal,
    Relation,
    clause_text,
    is_safe,
)
from tercet.representations.database import Database, Facts, GaveUpError

MOST_DERIVED_FACTS = 2**24


@dataclass(frozen=True, eq=False)
class LogicProgram:
    """The clauses of the target, and of any helper relation that they use."""

    target: Relation
    clauses: tuple[Clause, ...]

    def __post_init__(self) -> None:
        clauses = tuple(tuple(Literal(*literal) for literal in clause) for clause in self.clauses)
        object.__setattr__(self, "target", Relation(*self.target))
        object.__setattr__(self, "clauses", clauses)
        if self.target.arity not in range(1, MOST_ARGUMENTS + 1):
            raise ValueError(f"{self.target} has too many arguments, or none.")
        for clause in clauses:
            check_clause(clause, is_called=clause[0].relation in self._called)

    @property
    def is_recursive(self) -> bool:
        return self.target in self._called

    @property
    def inputs(self) -> set[Relation]:
        """Return the background relations that the clauses read."""
        return self._called - {EQUALITY, *(clause[0].relation for clause in self.clauses)}

    def holds(self, facts: Facts, examples: Sequence[Sequence[str]]) -> Mask:
        """Say for each row of constants whether the target follows from the facts."""
        read = {relation: facts.tables[relation] for relation in self.inputs & set(facts.tables)}
        called = [clause for clause in self.clauses if clause[0].relation in self._called]
        names = [name for row in examples for name in row] + constants_of(self.clauses)
        database = saturated(
            Facts(facts.constants, read), called, [self.target, *self._called], names
        )
        goals = database.goals(self.target, database.numbered(examples, self.target.arity))
        if self.is_recursive:
            return database.holds(self.target, goals)
        proved = np.zeros(len(goals), np.bool_)
        for clause in self.clauses:
            if clause[0].relation == self.target:
                proved[~proved] = database.proves(clause, goals[~proved])
        return proved

    def to_text(self) -> str:
        """Write the program as Prolog. Tabling makes a recursive one end on any facts."""
        lines = list(map(clause_text, self.clauses))
        if self.is_recursive or not lines:
            lines.insert(0, f":- {'table' if lines else 'dynamic'} {self.target}.")
        return "\n".join(lines)

    @property
    def _called(self) -> set[Relation]:
        return {literal.relation for clause in self.clauses for literal in clause[1:]}


def check_clause(clause: Clause, is_called: bool) -> None:
    """Refuse a clause that the kernels cannot run. One that is called must derive its heads."""
    if not 0 <= len(clause) - 1 <= MOST_BODY_LITERALS:
        raise ValueError(f"a clause can have at most {MOST_BODY_LITERALS} literals in its body")
    if any(len(literal.arguments) > MOST_ARGUMENTS for literal in clause):
        raise ValueError(f"a relation can have at most {MOST_ARGUMENTS} arguments")
    for argument in (argument for literal in clause for argument in literal.arguments):
        if not (isinstance(argument, str) or argument in range(MOST_ARGUMENTS * len(clause))):
            raise ValueError(f"{argument!r} is neither a variable nor a constant")
    if not is_safe(clause, () if is_called else clause[0].variables) or (
        is_called and all(literal.is_negated for literal in clause[1:])
    ):
        raise ValueError("each variable of a rule must occur in a relation in its body")


def constants_of(clauses: Iterable[Clause]) -> list[str]:
    arguments = (a for clause in clauses for literal in clause for a in literal.arguments)
    return [argument for argument in arguments if isinstance(argument, str)]


def saturated(
    facts: Facts, clauses: Sequence[Clause], others: Sequence[Relation], constants: Sequence[str]
) -> Database:
    """Return a database of the facts and of all that the clauses derive from them."""
    room = 2**12 if clauses else 0
    while room <= MOST_DERIVED_FACTS:
        database = Database(facts, others, constants, room)
        try:
            for _ in database.saturate(clauses):
                pass
        except GaveUpError:
            room *= 8
        else:
            return database
    raise DataError(
        f"The rules derive over {MOST_DERIVED_FACTS:,} facts. Use fewer facts at a time."
    )
