"""Horn clauses as plain values. Names and constants are held as Prolog writes them."""

import string
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

MOST_ARGUMENTS = 32
MOST_BODY_LITERALS = 30

# An argument is a variable's number, or a constant.
Argument: TypeAlias = int | str


class Relation(NamedTuple):
    name: str
    arity: int

    def __str__(self) -> str:
        return f"{self.name}/{self.arity}"


EQUALITY = Relation("=", 2)


class Literal(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    is_negated: bool = False

    @property
    def relation(self) -> Relation:
        return Relation(self.name, len(self.arguments))

    @property
    def variables(self) -> list[int]:
        return [argument for argument in self.arguments if isinstance(argument, int)]

    def renamed(self, names: Mapping[Argument, Argument]) -> "Literal":
        arguments = tuple(names.get(argument, argument) for argument in self.arguments)
        return Literal(self.name, arguments, self.is_negated)


# The head, and then the body.
Clause: TypeAlias = tuple[Literal, ...]


def bound_variables(body: Iterable[Literal], given: Iterable[int] = ()) -> set[int]:
    """Return the variables that have a value once the body is proved."""
    bound, equalities = set(given), []
    for literal in body:
        if literal.is_negated:
            continue
        if literal.name == "=":
            equalities.append(literal.arguments)
        else:
            bound.update(literal.variables)
    for sides in equalities * len(equalities):
        if any(isinstance(side, str) or side in bound for side in sides):
            bound.update(side for side in sides if isinstance(side, int))
    return bound


def is_safe(clause: Clause, given: Iterable[int] = ()) -> bool:
    """Say whether the body gives every variable a value, so that the clause can derive facts."""
    variables = {variable for literal in clause for variable in literal.variables}
    return variables <= bound_variables(clause[1:], given)


def clause_text(clause: Clause) -> str:
    r"""Write a clause, with each literal placed where Prolog has the values that it needs.

    >>> parents = Literal("parent", (2, 0)), Literal("parent", (2, 1))
    >>> print(clause_text((Literal("sibling", (0, 1)), Literal("=", (0, 1), True), *parents)))
    sibling(A, B) :- parent(C, A), parent(C, B), A \= B.
    """
    head, *body = _without_equalities(clause)
    ordered, known = [], set(head.variables[:1])

    def urgency(literal: Literal) -> tuple[bool, bool, bool, bool]:
        is_linked = not known.isdisjoint(literal.variables)
        is_test = known.issuperset(literal.variables)
        return literal.is_negated, not is_linked, literal.name == head.name, not is_test

    while body:
        ordered.append(body.pop(body.index(min(body, key=urgency))))
        known.update(ordered[-1].variables)
    uses = Counter(variable for literal in (head, *ordered) for variable in literal.variables)
    names: dict[Argument, Argument] = dict.fromkeys(uses, "_")
    for index, variable in enumerate(variable for variable in uses if uses[variable] > 1):
        names[variable] = f"{string.ascii_uppercase[index % 26]}{index // 26 or ''}"
    first, *rest = (literal_text(literal.renamed(names)) for literal in (head, *ordered))
    return f"{first} :- {', '.join(rest)}." if rest else f"{first}."


def literal_text(literal: Literal) -> str:
    name, arguments, is_negated = literal
    if literal.relation == EQUALITY:
        return (" \\= " if is_negated else " = ").join(map(str, arguments))
    text = f"{name}({', '.join(map(str, arguments))})" if arguments else name
    return f"\\+ {text}" if is_negated else text


def _without_equalities(clause: Clause) -> Clause:
    for at, literal in enumerate(clause):
        if at and literal.relation == EQUALITY and not literal.is_negated and literal.variables:
            old = max(literal.variables)
            new = literal.arguments[literal.arguments[0] == old]
            rest = (*clause[:at], *clause[at + 1 :])
            return _without_equalities(tuple(other.renamed({old: new}) for other in rest))
    return clause
