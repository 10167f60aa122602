"""Ground facts, and the indexed form of them on which clauses are run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tercet.core.arrays import Array, Mask, expect_array, expect_within
from tercet.representations import logic_kernels as kernels
from tercet.representations.clauses import (
    EQUALITY,
    MOST_ARGUMENTS,
    MOST_BODY_LITERALS,
    Clause,
    Literal,
    Relation,
)

# A kernel returns to Python after this many steps, which is a few tenths of a second at most.
_STEPS_AT_A_TIME = 5_000_000
_MOST_VARIABLES = MOST_ARGUMENTS * (MOST_BODY_LITERALS + 1)


class GaveUpError(Exception):
    """A proof took more steps than it was allowed, or the derived facts did not fit."""


@dataclass(frozen=True, eq=False)
class Facts:
    """For each relation, a row of positions in `constants` for each of its facts."""

    constants: tuple[str, ...]
    tables: dict[Relation, Array]

    def __post_init__(self) -> None:
        tables = {Relation(*relation): rows for relation, rows in self.tables.items()}
        object.__setattr__(self, "tables", tables)
        for relation, rows in tables.items():
            expect_array(str(relation), rows, np.int32, None, relation.arity)
            expect_within(str(relation), rows, 0, len(self.constants))
            expect_within("arity", np.array(relation.arity), 0, MOST_ARGUMENTS + 1)

    @classmethod
    def of(cls, rows: Mapping[Relation, Iterable[Sequence[str]]]) -> Self:
        """Number the constants, and drop repeats. The order of the facts makes no difference."""
        distinct = {relation: set(map(tuple, rows[relation])) for relation in sorted(rows)}
        constants = sorted({name for table in distinct.values() for row in table for name in row})
        number = {name: at for at, name in enumerate(constants)}
        tables = {}
        for relation, table in distinct.items():
            cells = np.array([number[name] for row in table for name in row], np.int32)
            cells = cells.reshape(len(table), relation.arity)
            tables[relation] = cells[np.lexsort(cells.T[::-1])] if relation.arity else cells
        return cls(tuple(constants), tables)

    def rows(self, relation: Relation) -> list[tuple[str, ...]]:
        return [tuple(self.constants[at] for at in row) for row in self.tables[relation].tolist()]


class Database:
    """Facts, with `room` for as many more. It is scratch space, for one thread.

    Clauses may use the relations of `facts`, and the `others` with their `more_constants`.
    """

    def __init__(
        self, facts: Facts, others: Iterable[Relation], more_constants: Iterable[str], room: int
    ) -> None:
        self.constants = list(dict.fromkeys((*facts.constants, *more_constants)))
        self.numbers = {name: at for at, name in enumerate(self.constants)}
        self._relations: dict[Relation, int] = {}
        self._encoded: dict[Literal, list[int]] = {}
        same = np.arange(len(self.constants)).repeat(2).reshape(-1, 2)
        tables = {**facts.tables, EQUALITY: same}
        self._width = max(relation.arity for relation in (*tables, *others))
        size = 1 + sum(map(len, tables.values())) + room
        # Most of the room is seldom used, and a small table stays in the cache.
        n_buckets = 2 ** (2 * (size - room) + room // 8).bit_length()
        self._store = kernels.Store(
            np.zeros((size, 2 + self._width), np.int32),
            np.zeros((size, 2 + self._width), np.int32),
            np.zeros((2 + self._width, n_buckets, 2), np.int32),
            np.array([1, 0, 2**62], np.int64),
            np.zeros((MOST_BODY_LITERALS + 2, _MOST_VARIABLES), np.int32),
            np.zeros((MOST_BODY_LITERALS + 1, 3), np.int32),
            np.zeros(8 * size + 2**16, np.int32),
        )
        for relation, rows in tables.items():
            self.add(relation, rows)

    def __len__(self) -> int:
        return int(self._store.meters[kernels.N_FACTS])

    @property
    def n_steps(self) -> int:
        """Return the work done so far. Unlike a clock, it is the same on every run."""
        return int(self._store.meters[kernels.N_STEPS])

    def limit_proofs(self, n_steps: int) -> None:
        self._store.meters[kernels.MOST_PROOF_STEPS] = n_steps

    def add(self, relation: Relation, rows: Array) -> None:
        end = len(self) + len(rows)
        if end > len(self._store.facts):
            raise GaveUpError
        self._store.facts[len(self) : end] = self.goals(relation, rows)
        kernels.resize(self._store, end)

    def forget_after(self, length: int) -> None:
        kernels.resize(self._store, length)

    def rows(self, relation: Relation, start: int = 1) -> Array:
        facts = self._store.facts[start : len(self)]
        return facts[facts[:, 0] == self._number(relation), 2 : 2 + relation.arity]

    def numbered(self, rows: Sequence[Sequence[str]], arity: int) -> Array:
        cells = [self.numbers[name] for row in rows for name in row]
        return np.array(cells, np.int32).reshape(len(rows), arity)

    def goals(self, relation: Relation, rows: Array) -> Array:
        """Return rows of constants in the form that the kernels hold facts in."""
        goals = np.zeros((len(rows), 2 + self._width), np.int32)
        goals[:, :2], goals[:, 2 : 2 + relation.arity] = (
            (self._number(relation), relation.arity),
            rows,
        )
        return goals

    def encode(self, literals: Sequence[Literal]) -> Array:
        rows = [self._encoded.get(literal) or self._encode(literal) for literal in literals]
        return np.array(rows, np.int32).reshape(len(rows), 3 + self._width)

    def proves(self, clause: Clause, goals: Array, additions: Array | None = None) -> Mask:
        """Say which goals a clause proves: as it is, or with each encoded addition."""
        encoded = self.encode(clause)
        encoded[0, 2] = kernels.HEAD
        literals = encoded[:0] if additions is None else additions
        proved, done = np.zeros((len(goals), max(1, len(literals))), np.bool_), 0
        while done < len(goals):
            pause = self.n_steps + _STEPS_AT_A_TIME
            done = kernels.prove(self._store, encoded, literals, goals, done, pause, proved)
            if done == kernels.GAVE_UP:
                raise GaveUpError
        return proved[:, 0] if additions is None else proved

    def holds(self, relation: Relation, goals: Array) -> Mask:
        literal = Literal(relation.name, tuple(range(relation.arity)))
        return self.proves((literal, literal), goals)

    def saturate(
        self, clauses: Sequence[Clause], n_steps: int = _STEPS_AT_A_TIME
    ) -> Iterator[None]:
        """Add every fact that safe clauses imply, and yield whenever `n_steps` leave more to do."""
        derived = {clause[0].name for clause in clauses}
        encoded, at = self.encode([literal for clause in clauses for literal in clause]), 0
        for clause in clauses:
            plain = [index for index, literal in enumerate(clause) if not literal.is_negated][1:]
            encoded[at, 2] = kernels.HEAD
            for index in [index for index in plain if clause[index].name in derived] or plain[:1]:
                encoded[at + index, 2] = kernels.TRIGGER
            at += len(clause)
        done = 1
        while (done := kernels.saturate(self._store, encoded, done, self.n_steps + n_steps)) < len(
            self
        ):
            if done == kernels.GAVE_UP:
                raise GaveUpError
            yield
            n_steps = min(4 * n_steps, _STEPS_AT_A_TIME)

    def _number(self, relation: Relation) -> int:
        return self._relations.setdefault(relation, len(self._relations))

    def _encode(self, literal: Literal) -> list[int]:
        arguments = [~self.numbers[a] if isinstance(a, str) else a for a in literal.arguments]
        role = kernels.NEGATED if literal.is_negated else kernels.PLAIN
        padding = [0] * (self._width - len(arguments))
        row = [self._number(literal.relation), len(arguments), role, *arguments, *padding]
        return self._encoded.setdefault(literal, row)
