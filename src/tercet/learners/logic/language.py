"""Which literals a clause may be given, and how many bits it takes to write.

No modes or types are declared. Argument places that share a constant have the same type, and a
place that holds a few often repeated constants holds values, which a clause may name.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from tercet.core.arrays import Array, Vector
from tercet.representations.clauses import EQUALITY, Argument, Clause, Literal, Relation
from tercet.representations.database import Database

_MOST_VALUES = 32
_CLAUSE_BITS = 2.0

Place: TypeAlias = tuple[Relation, int]


class Additions(NamedTuple):
    literals: list[Literal]
    encoded: Array
    bits: Vector


class Language:
    """Clauses for `target` over `relations`. `examples` are rows of the target's constants."""

    def __init__(
        self,
        database: Database,
        relations: list[Relation],
        target: Relation,
        examples: Array,
        negation: bool,
    ) -> None:
        self.database, self.relations, self.target = database, list(relations), target
        self.head = Literal(target.name, tuple(range(target.arity)))
        self.unions: dict[str, tuple[Clause, Clause]] = {}
        self._negation, self._name_bits = negation, math.log2(len(relations) + 1)
        self._argument_bits = math.log2(max(target.arity, 2) + 1)
        self._additions: dict[tuple[tuple[int, ...], bool], Additions] = {}
        self._literal_bits: dict[Literal, float] = {}
        tables = {relation: database.rows(relation) for relation in relations} | {target: examples}
        self._types, self._members = _infer_types(tables, len(database.constants))
        self._values: dict[Place, list[str]] = {}
        self._keys: set[Place] = set()
        self._type_tests: set[Relation] = set()
        for relation in relations:
            self._study(relation, tables[relation])

    @property
    def domains(self) -> list[Array]:
        """Return the constants that each argument of the target can take."""
        return [self._members[kind] for kind in self.signature(self.target)]

    def signature(self, relation: Relation) -> list[int]:
        return [self._types[relation, place] for place in range(relation.arity)]

    def add_union(self, first: Relation, second: Relation) -> None:
        """Invent the relation that holds where either of two does."""
        name = f"{first.name}_or_{second.name}"
        if "'" in name:
            name = f"either_{len(self.unions) + 1}"
        while any(name == relation.name for relation in (self.target, *self.relations)):
            name += "_"
        union, arguments = Relation(name, first.arity), tuple(range(first.arity))
        rows = np.unique(np.vstack([self.database.rows(part) for part in (first, second)]), axis=0)
        self.database.add(union, rows)
        head = Literal(name, arguments)
        self.unions[name] = (
            (head, Literal(first.name, arguments)),
            (head, Literal(second.name, arguments)),
        )
        self._types |= {(union, place): kind for place, kind in enumerate(self.signature(first))}
        self._study(union, rows)
        self.relations.append(union)
        self._additions.clear()

    def additions(self, clause: Clause, recursive: bool = False) -> Additions:
        """Return the literals that share a variable with the clause. `admits` must pass each."""
        types: dict[int, int] = {}
        for literal in clause:
            for place, argument in enumerate(literal.arguments):
                if isinstance(argument, int) and literal.name != "=":
                    types.setdefault(argument, self._types[literal.relation, place])
        key = tuple(types[variable] for variable in range(len(types))), recursive
        if key not in self._additions:
            literals = list(self._literals(*key))
            bits = np.array([self.literal_bits(literal) for literal in literals])
            self._additions[key] = Additions(literals, self.database.encode(literals), bits)
        return self._additions[key]

    def admits(self, clause: Clause, literal: Literal) -> bool:
        """Say whether a literal could tell the clause anything new."""
        relation = literal.relation
        for other in clause:
            if other.name == literal.name and len(other.arguments) == relation.arity:
                places = [p for p, own in enumerate(literal.arguments) if own == other.arguments[p]]
                if len(places) == relation.arity or any(
                    (relation, p) in self._keys for p in places
                ):
                    return False
        if relation not in self._type_tests:
            return True
        typed = (other for other in clause[1:] if other.name != "=" and not other.is_negated)
        return all(literal.arguments[0] not in other.arguments for other in typed)

    def literal_bits(self, literal: Literal) -> float:
        if literal not in self._literal_bits:
            bits = self._name_bits + self._argument_bits * min(len(literal.arguments), 3)
            for place, argument in enumerate(literal.arguments):
                if isinstance(argument, str):
                    choices = len(self._values.get((literal.relation, place), ())) or _MOST_VALUES
                    bits += math.log2(choices)
            if literal.relation == self.target:  # ties go to few calls, and not to left recursion
                bits += 0.2 if literal.arguments[0] == 0 else 0.1
            self._literal_bits[literal] = bits + literal.is_negated
        return self._literal_bits[literal]

    def clause_bits(self, clause: Clause) -> float:
        variables = {variable for literal in clause for variable in literal.variables}
        n_own = min(len(variables) - len(clause[0].arguments), len(clause) - 1)
        return _CLAUSE_BITS + n_own + sum(map(self.literal_bits, clause[1:]))

    def helpers(self, clauses: tuple[Clause, ...]) -> tuple[Clause, ...]:
        """Return the definitions of the invented relations that the clauses use."""
        used = {literal.name for clause in clauses for literal in clause}
        return tuple(c for name, union in self.unions.items() if name in used for c in union)

    def _study(self, relation: Relation, rows: Array) -> None:
        for place, kind in enumerate(self.signature(relation)):
            constants, counts = np.unique(rows[:, place], return_counts=True)
            n_members, repeated = len(self._members[kind]), constants[counts > 1]
            if len(constants) == len(rows):
                self._keys.add((relation, place))
            if relation.arity == 1 and len(rows) == n_members:
                self._type_tests.add(relation)
            # Things of the target's own type are not values, unless ids and values share numbers.
            is_own = kind in self.signature(self.target) and 10 * len(repeated) > n_members
            if (
                not is_own
                and len(repeated) <= _MOST_VALUES
                and 2 * counts[counts > 1].sum() > len(rows)
            ):
                self._values[relation, place] = [self.database.constants[at] for at in repeated]

    def _literals(self, types: tuple[int, ...], recursive: bool) -> Iterator[Literal]:
        for relation in (self.target,) if recursive else self.relations:
            for arguments in self._argument_lists(relation, types):
                literal = Literal(relation.name, arguments)
                is_old = [variable < len(types) for variable in literal.variables]
                if any(is_old) or recursive:
                    yield literal
                if self._negation and is_old and all(is_old) and not recursive:
                    yield literal._replace(is_negated=True)
        if recursive:
            return
        # A wide relation's literal fixes few arguments, so the others are fixed afterwards.
        is_wide = any(relation.arity > 3 for relation in self.relations)
        for pair in itertools.combinations(range(len(types)), 2):
            if types[pair[0]] == types[pair[1]]:
                yield Literal(EQUALITY.name, pair, is_negated=True)
                if pair[1] < self.target.arity or is_wide:
                    yield Literal(EQUALITY.name, pair)
        for variable, kind in enumerate(types if is_wide else ()):
            lists = (values for place, values in self._values.items() if self._types[place] == kind)
            for value in dict.fromkeys(itertools.chain(*lists)):
                yield Literal(EQUALITY.name, (variable, value))

    def _argument_lists(
        self, relation: Relation, types: tuple[int, ...]
    ) -> Iterator[tuple[Argument, ...]]:
        """Fix some places with old variables or with values, and give the rest new variables."""
        choices: list[list[Argument]] = [
            [at for at, own in enumerate(types) if own == kind] for kind in self.signature(relation)
        ]
        for place in range(relation.arity):
            choices[place] += self._values.get((relation, place), [])
        for n_fixed in range(relation.arity + 1 if relation.arity <= 3 else 3):
            for places in itertools.combinations(range(relation.arity), n_fixed):
                for picked in itertools.product(*(choices[place] for place in places)):
                    fixed, new = dict(zip(places, picked, strict=True)), itertools.count(len(types))
                    yield tuple(
                        fixed[p] if p in fixed else next(new) for p in range(relation.arity)
                    )


def renumbered(clause: Clause) -> Clause:
    """Number the variables in the order in which they first occur."""
    order = dict.fromkeys(variable for literal in clause for variable in literal.variables)
    names: dict[Argument, Argument] = {old: new for new, old in enumerate(order)}
    return tuple(literal.renamed(names) for literal in clause)


def canonical(clause: Clause) -> Hashable:
    """Return a key that is the same for most reorderings and renamings of one clause."""
    arity, key = len(clause[0].arguments), []
    names: dict[Argument, int] = {variable: variable for variable in range(arity)}
    for name, arguments, is_negated in sorted(clause[1:], key=lambda lit: _outline(lit, arity)):
        own = [a if type(a) is str else names.setdefault(a, len(names)) for a in arguments]
        key.append((name, is_negated, *own))
    return frozenset(key)


@functools.lru_cache(maxsize=2**14)
def _outline(literal: Literal, arity: int) -> list[str]:
    shown = [str(a) if isinstance(a, str) or a < arity else "" for a in literal.arguments]
    return [literal.name, *shown]


def is_linked(clause: Clause) -> bool:
    """Say whether the body mentions every argument of the head, and joins them all together."""
    groups = [set(literal.variables) for literal in clause[1:] if not literal.is_negated]
    reached = next((set(group) for group in groups if 0 in group), set())
    for group in groups * len(groups):
        if not reached.isdisjoint(group):
            reached |= group
    return reached.issuperset(clause[0].variables)


def _infer_types(
    tables: dict[Relation, Array], n_constants: int
) -> tuple[dict[Place, int], dict[int, Array]]:
    """Return each place's type, and each type's constants."""
    places = [(relation, place) for relation in tables for place in range(relation.arity)]
    held = [np.unique(tables[relation][:, place]) for relation, place in places]
    holders = n_constants + np.arange(len(places)).repeat([len(constants) for constants in held])
    size = n_constants + len(places)
    links = coo_array((np.ones(len(holders)), (holders, np.concatenate(held))), (size, size))
    kinds = connected_components(links, directed=False)[1]
    types = dict(zip(places, kinds[n_constants:].tolist(), strict=True))
    return types, {kind: np.flatnonzero(kinds[:n_constants] == kind) for kind in types.values()}
