import itertools
import random

import numpy as np
import pytest

from tercet.representations.clauses import Literal, Relation, is_safe
from tercet.representations.database import Database, Facts
from tercet.representations.logic import LogicProgram

CONSTANTS, TARGET = "abcd", Relation("t", 2)
RELATIONS = [Relation("p", 1), Relation("q", 2), Relation("r", 3)]


def random_facts(draw):
    rows = {r: list(itertools.product(CONSTANTS, repeat=r.arity)) for r in RELATIONS}
    return {r: draw.sample(every, max(2, len(every) // 4)) for r, every in rows.items()}


def random_literal(draw, relations):
    name, arity = draw.choice(relations)
    arguments = tuple(draw.choice([0, 0, 1, 1, 2, 2, 3, "a"]) for _ in range(arity))
    return Literal(name, arguments, name != "t" and draw.random() < 0.2)


def random_clause(draw, relations):
    while True:
        body = [random_literal(draw, relations) for _ in range(draw.randint(1, 4))]
        if is_safe(clause := (Literal("t", (0, 1)), *body)):
            return clause


def least_model(rows, clauses):
    """Try every value of every variable, until nothing new follows."""
    true = {(r.name, row) for r in rows for row in rows[r]} | {("=", (c, c)) for c in CONSTANTS}
    while True:
        before = len(true)
        for values in itertools.product(CONSTANTS, repeat=4):
            for clause in clauses:
                head, *body = (literal.renamed(dict(enumerate(values))) for literal in clause)
                if all((literal[:2] in true) != literal.is_negated for literal in body):
                    true.add(head[:2])
        if len(true) == before:
            return [("t", row) in true for row in itertools.product(CONSTANTS, repeat=2)]


@pytest.mark.parametrize("seed", range(60))
def test_a_program_holds_where_brute_force_says(seed):
    draw, relations = random.Random(seed), [*RELATIONS, Relation("=", 2)]
    rows = random_facts(draw)
    clauses = [
        random_clause(draw, relations + [TARGET] * calls) for calls in (0, seed % 3, seed % 3)
    ]
    examples = list(itertools.product(CONSTANTS, repeat=2))
    found = LogicProgram(TARGET, tuple(clauses)).holds(Facts.of(rows), examples)
    assert found.tolist() == least_model(rows, clauses)


@pytest.mark.parametrize("seed", range(10))
def test_additions_prove_what_the_longer_clauses_do(seed):
    draw = random.Random(seed)
    database = Database(Facts.of(random_facts(draw)), [TARGET], CONSTANTS, room=0)
    goals = database.goals(TARGET, np.array(list(itertools.product(range(4), repeat=2))))
    clause = random_clause(draw, RELATIONS)
    literals = [random_literal(draw, RELATIONS) for _ in range(40)]
    literals = [literal for literal in literals if is_safe((*clause, literal))]
    together = database.proves(clause, goals, database.encode(literals))
    assert together.T.tolist() == [
        database.proves((*clause, lit), goals).tolist() for lit in literals
    ]


@pytest.mark.parametrize(
    "body",
    [
        [Literal("q", (0, 10**6))],
        [Literal("q", (0, -5))],
        [Literal("q", (0, 2), True)],
        [Literal("q", (0, 1))] * 31,
        [Literal("q", (0,) * 33)],
        [Literal("t", (0, 0))],
    ],
)
def test_a_clause_that_cannot_be_run_is_refused(body):
    with pytest.raises(ValueError, match=r"variable|at most"):
        LogicProgram(TARGET, ((Literal("t", (0, 1)), *body),))


def test_facts_must_name_known_constants():
    with pytest.raises(ValueError, match="out of range"):
        Facts(("a",), {Relation("p", 1): np.array([[1]], np.int32)})
