"""Datalog on numbered constants: proving ground goals, and deriving all that a program implies.

A fact is a row [relation, arity, constants...]. A literal is a row [relation, arity, role,
arguments...], where an argument is a variable's number or ~constant. A clause is its head's row
followed by its body's. A binding holds each variable's constant, or -1.

Each fact is on several hash chains: one for its relation, one for the whole fact, and one for each
argument. A search walks the shortest chain that its bound arguments allow, and checks each fact on
it, so a collision costs only time.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Mask
from tercet.core.kernel import inlined, int64, kernel, subkernel
from tercet.core.random import GOLDEN

# A TRIGGER is a body literal whose new facts set off its clause in `saturate`.
HEAD, PLAIN, TRIGGER, NEGATED = 0, 1, 2, 3
FIRST_CONSTANT, FIRST_ARGUMENT = 2, 3
N_FACTS, N_STEPS, MOST_PROOF_STEPS = 0, 1, 2
BY_RELATION, BY_FACT, BY_ARGUMENT = 0, 1, 2
GAVE_UP = -1

_MOST_BINDINGS_TRIED = 512


class Store(NamedTuple):
    """Facts, their chains, and room to work in. All but `meters` are int32. Fact 0 ends a chain."""

    facts: Array  # (room, 2 + arity)
    following: Array  # (room, 2 + arity) the next fact on each of a fact's chains
    chains: Array  # (2 + arity, buckets, 2) the newest fact, and the length
    meters: Indices  # N_FACTS, N_STEPS, MOST_PROOF_STEPS
    bindings: Array  # (body + 2, variables) the binding at each depth of a search
    frames: Array  # (body + 1, 3) the literal, the chain and the next fact at each depth
    solutions: Array  # bindings, end to end


@inlined
def _mix(code: np.uint64, number: int) -> np.uint64:
    mixed = (code + np.uint64(number) + np.uint64(1)) * GOLDEN
    return mixed ^ (mixed >> np.uint64(32))


@inlined
def _bucket(store: Store, code: np.uint64) -> np.uint64:
    return code & np.uint64(store.chains.shape[1] - 1)


@inlined
def _value(store: Store, depth: int, argument: int) -> int:
    return int(store.bindings[depth, np.uint64(argument)]) if argument >= 0 else ~argument


@subkernel
def _relink(store: Store, fact: int, change: int) -> None:
    """Put the newest fact on its chains (change 1), or take it off them (change -1)."""
    of_relation = of_fact = _mix(np.uint64(0), store.facts[fact, 0])
    for way in range(BY_ARGUMENT + store.facts[fact, 1] - 1, -1, -1):
        code = of_fact if way == BY_FACT else of_relation
        if way >= BY_ARGUMENT:
            constant = store.facts[fact, way]
            code, of_fact = _mix(of_relation, constant), _mix(of_fact, constant)
        bucket = _bucket(store, code)
        if change > 0:
            store.following[fact, way] = store.chains[way, bucket, 0]
        store.chains[way, bucket, 0] = fact if change > 0 else store.following[fact, way]
        store.chains[way, bucket, 1] += change


@inlined
def _shortest_chain(store: Store, literals: Array, at: int, depth: int) -> tuple[int, int, int]:
    """Return the way, first fact and length of the best chain on which to seek a literal."""
    of_relation = of_fact = _mix(np.uint64(0), literals[at, 0])
    way, bucket, is_ground = BY_RELATION, _bucket(store, of_relation), True
    for place in range(literals[at, 1] - 1, -1, -1):
        constant = _value(store, depth, literals[at, FIRST_ARGUMENT + place])
        is_ground &= constant >= 0
        of_fact = _mix(of_fact, constant)
    if is_ground:
        return BY_FACT, int(store.chains[BY_FACT, _bucket(store, of_fact), 0]), 0
    for place in range(literals[at, 1]):
        constant = _value(store, depth, literals[at, FIRST_ARGUMENT + place])
        other = _bucket(store, _mix(of_relation, constant))
        if (
            constant >= 0
            and store.chains[BY_ARGUMENT + place, other, 1] < store.chains[way, bucket, 1]
        ):
            way, bucket = BY_ARGUMENT + place, other
    return way, int(store.chains[way, bucket, 0]), int(store.chains[way, bucket, 1])


@inlined
def _unifies(store: Store, literals: Array, at: int, facts: Array, fact: int, depth: int) -> bool:
    """Extend the binding at `depth` so that the literal is the fact, if it can be."""
    for place in range(literals[at, 1]):
        argument, constant = (
            literals[at, FIRST_ARGUMENT + place],
            facts[fact, FIRST_CONSTANT + place],
        )
        value = _value(store, depth, argument)
        if value < 0:
            store.bindings[depth, np.uint64(argument)] = constant
        elif value != constant:
            return False
    return True


@inlined
def _next_match(
    store: Store, literals: Array, at: int, way: int, fact: int, depth: int, n_variables: int
) -> int:
    """Walk a chain to a fact that fits a literal, and bind it one deeper. Return it, or 0."""
    while fact:
        store.meters[N_STEPS] += 1
        if store.facts[fact, 0] == literals[at, 0]:
            for variable in range(n_variables):
                store.bindings[depth + 1, variable] = store.bindings[depth, variable]
            if _unifies(store, literals, at, store.facts, fact, depth + 1):
                break
        fact = store.following[fact, way]
    return fact


@inlined
def _holds(store: Store, literals: Array, at: int, n_variables: int) -> bool:
    """Say whether one literal has a solution under the binding at depth 0."""
    store.meters[N_STEPS] += 1
    top = int64(0)
    way, fact, _ = _shortest_chain(store, literals, at, top)
    is_found = _next_match(store, literals, at, way, fact, top, n_variables) != 0
    return bool(is_found != (literals[at, 2] == NEGATED))


@subkernel
def _solve(store: Store, literals: Array, head: int, done: int, n_variables: int, most: int) -> int:
    """List up to `most` solutions of a clause's body that extend the binding at depth 0.

    `done` has a bit for each body literal that holds already. The literal with the fewest facts to
    try goes next. Return the number of solutions, or GAVE_UP.
    """
    n_body, frames = _body_length(literals, head), store.frames
    last_step = store.meters[N_STEPS] + store.meters[MOST_PROOF_STEPS]
    count, depth, is_deeper = 0, 0, True
    while depth >= 0 and count < most:
        if store.meters[N_STEPS] > last_step:
            return GAVE_UP
        if is_deeper:
            least, frames[depth, 0] = 2**62, -1
            for index in range(n_body):
                if not done >> index & 1:
                    store.meters[N_STEPS] += 1
                    way, fact, length = _shortest_chain(store, literals, head + 1 + index, depth)
                    is_ready = way == BY_FACT or literals[head + 1 + index, 2] != NEGATED
                    if is_ready and length < least:
                        least = length
                        frames[depth, 0], frames[depth, 1], frames[depth, 2] = index, way, fact
            if frames[depth, 0] < 0:
                for variable in range(n_variables):
                    store.solutions[count * n_variables + variable] = store.bindings[
                        depth, variable
                    ]
                count, depth, is_deeper = count + 1, depth - 1, False
                continue
        index, way, fact = int64(frames[depth, 0]), frames[depth, 1], frames[depth, 2]
        at = head + 1 + index
        fact = _next_match(store, literals, at, int64(way), int64(fact), depth, n_variables)
        frames[depth, 2] = store.following[fact, way]
        if literals[at, 2] == NEGATED:
            is_deeper = is_deeper and not fact
            for variable in range(n_variables):
                store.bindings[depth + 1, variable] = store.bindings[depth, variable]
        else:
            is_deeper = fact != 0
        done = done | 1 << index if is_deeper else done & ~(1 << index)
        depth += 1 if is_deeper else -1
    return count


@inlined
def _body_length(literals: Array, head: int) -> int:
    end = head + 1
    while end < len(literals) and literals[end, 2] != HEAD:
        end += 1
    return end - head - 1


@inlined
def _count_variables(literals: Array) -> int:
    count = 1
    for at in range(len(literals)):
        for place in range(literals[at, 1]):
            count = max(count, literals[at, FIRST_ARGUMENT + place] + 1)
    return count


@inlined
def _starts_from(
    store: Store, literals: Array, at: int, facts: Array, fact: int, n_variables: int
) -> bool:
    for variable in range(n_variables):
        store.bindings[0, variable] = -1
    return _unifies(store, literals, at, facts, fact, int64(0))


@inlined
def _take_solution(store: Store, index: int, stride: int, n_variables: int) -> None:
    for variable in range(n_variables):
        is_own = variable < stride
        store.bindings[0, variable] = store.solutions[index * stride + variable] if is_own else -1


@kernel
def resize(store: Store, n_facts: int) -> None:
    """Link the facts that were written past the end, or forget the newest ones."""
    for fact in range(store.meters[N_FACTS], n_facts):
        _relink(store, fact, int64(1))
    for fact in range(store.meters[N_FACTS] - 1, n_facts - 1, -1):
        _relink(store, fact, int64(-1))
    store.meters[N_FACTS] = n_facts


@kernel
def prove(
    store: Store,
    clause: Array,
    additions: Array,
    goals: Array,
    start: int,
    pause: int,
    proved: Mask,
) -> int:
    """Set proved[goal, k] where a clause proves a goal with the kth literal added to its body.

    With no additions, column 0 is for the clause as it is. Stop at `pause` steps, and return the
    next goal, or GAVE_UP. Additions are tried on only the first few hundred solutions of the body.
    """
    stride, head = _count_variables(clause), int64(0)
    n_variables = max(stride, _count_variables(additions))
    most = min(_MOST_BINDINGS_TRIED if len(additions) else 1, len(store.solutions) // stride)
    for goal in range(start, len(goals)):
        if store.meters[N_STEPS] > pause:
            return goal
        if not _starts_from(store, clause, head, goals, goal, stride):
            continue
        count = _solve(store, clause, head, int64(0), stride, most)
        if count == GAVE_UP:
            return GAVE_UP
        if count and not len(additions):
            proved[goal, 0] = True
        for index in range(count if len(additions) else 0):
            _take_solution(store, index, stride, n_variables)
            for at in range(len(additions)):
                if not proved[goal, at]:
                    proved[goal, at] = _holds(store, additions, at, n_variables)
    return len(goals)


@kernel
def saturate(store: Store, clauses: Array, start: int, pause: int) -> int:
    """Let each fact in turn, new ones too, set off the clauses, and add the heads that follow.

    Stop at `pause` steps. Return the next fact, or GAVE_UP if a proof or the room ran out.
    """
    n_variables, fact, head = _count_variables(clauses), start, int64(0)
    most = len(store.solutions) // n_variables
    while fact < store.meters[N_FACTS] and store.meters[N_STEPS] <= pause:
        for at in range(len(clauses)):
            head = at if clauses[at, 2] == HEAD else head
            if clauses[at, 2] != TRIGGER or clauses[at, 0] != store.facts[fact, 0]:
                continue
            if not _starts_from(store, clauses, at, store.facts, fact, n_variables):
                continue
            count = _solve(store, clauses, head, 1 << (at - head - 1), n_variables, most)
            if count in (GAVE_UP, most):
                return GAVE_UP
            for index in range(count):
                _take_solution(store, index, n_variables, n_variables)
                if _holds(store, clauses, head, n_variables):
                    continue
                new = store.meters[N_FACTS]
                if new == len(store.facts):
                    return GAVE_UP
                store.facts[new, 0], store.facts[new, 1] = clauses[head, 0], clauses[head, 1]
                for place in range(clauses[head, 1]):
                    argument = clauses[head, FIRST_ARGUMENT + place]
                    store.facts[new, FIRST_CONSTANT + place] = _value(store, 0, argument)
                _relink(store, new, int64(1))
                store.meters[N_FACTS] = new + 1
        fact += 1
    return fact
