"""The junction tree of one question, planned before any of its tables is made.

Variables are eliminated one by one, and each step's clique is the variable with its neighbours at
that moment. Observed variables take no part, nor in a network do those with nothing observed or
asked below them, so the tree is often far smaller than that of the whole model.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.kernel import inlined, int64, subkernel
from tercet.core.simd import count_ones, lowest_one
from tercet.representations.graphical.factors import UNKNOWN, Factors, States, scope_of

# Planning takes time and memory in the square of the unknown variables.
MOST_UNKNOWNS = 2**14
MOST_CELLS = 2**40
_WIDEST = 41
LEFT_OUT, NONE = -2, -1
_ONE = np.uint64(1)


class Tree(NamedTuple):
    """Work space. An unknown variable has a place, which ends as the step that eliminates it."""

    states: States  # by variable: its state, UNKNOWN or LEFT_OUT
    places: Indices  # by variable
    strides: Indices  # by variable: 0 between uses
    unknowns: Indices  # by first place
    costs: Vector  # by first place
    links: Array  # by first place, a set of neighbours as bits; then a set of stale costs
    members: Indices  # by step: the clique, in order of elimination
    widths: Indices  # by step
    cells: Indices  # by step
    starts: Indices  # by step: where its table begins. Its message follows that.
    heads: Indices  # by step, then for constants: the first input, a factor or factors + a child
    tails: Indices  # by input: the next one


def tree_for(factors: Factors) -> Tree:
    n_variables = len(factors.sizes)
    most = min(n_variables, MOST_UNKNOWNS) + 1
    by_variable, by_step = np.zeros((2, n_variables), np.int64), np.empty((5, most), np.int64)
    return Tree(
        np.empty(n_variables, np.int32),
        by_variable[0],
        by_variable[1],
        by_step[0],
        np.empty(most),
        np.empty(most * (most // 64 + 1), np.uint64),
        np.empty((most, _WIDEST), np.int64),
        by_step[1],
        by_step[2],
        by_step[3],
        by_step[4],
        np.empty(len(factors.offsets) + most, np.int64),
    )


@subkernel
def plan(factors: Factors, asked: Indices, order: Indices, tree: Tree) -> int:
    """Plan for the evidence in `tree.states`. Return the number of cliques, or NONE if too large.

    The `asked` variables go last, in their order. `order` is a network's, parents first, or is
    empty if nothing may be left out.
    """
    count = _number_unknowns(factors, asked, order, tree)
    if count > MOST_UNKNOWNS or len(asked) >= _WIDEST:
        return NONE
    n_words = count // 64 + 1
    _link_unknowns(factors, asked, tree, count, n_words)
    stale, n_chosen = count * n_words, count - len(asked)
    for place in range(count):
        tree.costs[place] = 0.0
        tree.links[stale + (place >> 6)] |= _ONE << np.uint64(place & 63)
    for variable in asked:
        tree.costs[tree.places[variable]] = np.inf
    tree.starts[0] = 0
    for step in range(count):
        if step < n_chosen:
            place = _cheapest(factors, tree, count, n_words)
        else:
            place = tree.places[asked[step - n_chosen]]
        if not _eliminate(factors, tree, place, step, stale, n_words):
            return NONE
    _join(factors, len(order) > 0, tree, count)
    return count


@inlined
def _number_unknowns(factors: Factors, asked: Indices, order: Indices, tree: Tree) -> int:
    states, count = tree.states, 0
    for variable in range(np.uint64(len(states))):
        if states[variable] < 0:
            is_sure = factors.sizes[variable] == 1
            states[variable] = 0 if is_sure else LEFT_OUT if len(order) else UNKNOWN
    for variable in asked:
        states[variable] = UNKNOWN
    for index in range(len(order) - 1, -1, -1):
        if states[np.uint64(order[np.uint64(index)])] != LEFT_OUT:
            for entry in scope_of(factors, order[np.uint64(index)]):
                parent = np.uint64(factors.scopes[entry])
                states[parent] = max(states[parent], UNKNOWN)
    for variable in range(np.uint64(len(states))):
        if states[variable] == UNKNOWN:
            tree.places[variable] = count
            tree.unknowns[min(count, len(tree.unknowns) - 1)] = variable
            count += 1
    return count


@inlined
def _link(tree: Tree, first: int, second: int, n_words: int) -> None:
    if first != second:
        row, column = tree.places[first], tree.places[second]
        tree.links[np.uint64(row * n_words + (column >> 6))] |= _ONE << np.uint64(column & 63)


@inlined
def _link_unknowns(factors: Factors, asked: Indices, tree: Tree, count: int, n_words: int) -> None:
    for word in range(np.uint64((count + 1) * n_words)):
        tree.links[word] = 0
    for factor in range(len(factors.offsets) if count > 1 else 0):
        if factor < len(tree.states) and tree.states[factor] == LEFT_OUT:
            continue
        for entry in scope_of(factors, factor):
            if tree.states[np.uint64(factors.scopes[entry])] == UNKNOWN:
                for other in scope_of(factors, factor):
                    if tree.states[np.uint64(factors.scopes[other])] == UNKNOWN:
                        _link(tree, factors.scopes[entry], factors.scopes[other], n_words)
    for first in asked:
        for second in asked:
            _link(tree, first, second, n_words)


@inlined
def _cost(factors: Factors, tree: Tree, place: int, n_words: int) -> float:
    """Weigh the links that eliminating a variable would add, and then the size of its clique."""
    own, degree = place * n_words, 0
    for word in range(n_words):
        degree += count_ones(tree.links[np.uint64(own + word)])
    if degree >= _WIDEST:
        return 1e200 * degree
    cost = 0.0
    for word in range(n_words):
        bits = tree.links[np.uint64(own + word)]
        while bits:
            other = word * 64 + int64(lowest_one(bits))
            bits &= bits - _ONE
            strangers = -1
            for at in range(n_words):
                theirs = tree.links[np.uint64(other * n_words + at)]
                strangers += count_ones(tree.links[np.uint64(own + at)] & ~theirs)
            size = factors.sizes[np.uint64(tree.unknowns[np.uint64(other)])]
            cost += (strangers + 1e-3) * size
    return cost


@inlined
def _cheapest(factors: Factors, tree: Tree, count: int, n_words: int) -> int:
    """Bring stale costs up to date, and choose by weighted least fill. Kjaerulff (1990)."""
    for word in range(n_words):
        bits = tree.links[count * n_words + word]
        tree.links[count * n_words + word] = 0
        while bits:
            place = word * 64 + int64(lowest_one(bits))
            bits &= bits - _ONE
            if tree.costs[place] < np.inf:
                tree.costs[place] = _cost(factors, tree, place, n_words)
    best, least = 0, np.inf
    for place in range(count):
        if tree.costs[np.uint64(place)] < least:
            best, least = place, tree.costs[np.uint64(place)]
    return best


@inlined
def _eliminate(
    factors: Factors, tree: Tree, place: int, step: int, stale: int, n_words: int
) -> bool:
    """Record a variable's clique and link its neighbours. Return False if it is too large."""
    links, own, variable = tree.links, place * n_words, tree.unknowns[place]
    tree.members[step, 0], tree.costs[place] = variable, np.inf
    width, message = 1, 1
    for word in range(n_words):
        bits = links[own + word]
        links[stale + word] |= bits
        while bits:
            other = word * 64 + int64(lowest_one(bits))
            bits &= bits - _ONE
            size = factors.sizes[tree.unknowns[other]]
            if width == _WIDEST or float(message) * size * factors.sizes[variable] > MOST_CELLS:
                return False
            tree.members[step, width] = tree.unknowns[other]
            width, message, n_new = width + 1, message * size, -1
            for at in range(n_words):
                theirs = np.uint64(other * n_words + at)
                n_new += count_ones(links[own + at] & ~links[theirs])
                links[theirs] |= links[own + at]
            links[other * n_words + (other >> 6)] &= ~(_ONE << np.uint64(other & 63))
            links[other * n_words + (place >> 6)] &= ~(_ONE << np.uint64(place & 63))
            for at in range(n_words if n_new else 0):
                links[stale + at] |= links[other * n_words + at]
    tree.widths[step], tree.cells[step] = width, message * factors.sizes[variable]
    tree.starts[step + 1] = tree.starts[step] + tree.cells[step] + message
    return True


@inlined
def _join(factors: Factors, is_pruned: bool, tree: Tree, count: int) -> None:
    """Give each factor, and each clique's message, to the first clique that eliminates from it."""
    members, places, n_factors = tree.members, tree.places, len(factors.offsets)
    for step in range(count):
        places[members[step, 0]], tree.heads[step] = step, NONE
    tree.heads[count] = NONE
    for step in range(count):
        for index in range(2, tree.widths[step]):
            moved, at = members[step, index], index
            while places[members[step, at - 1]] > places[moved]:
                members[step, at] = members[step, at - 1]
                at -= 1
            members[step, at] = moved
        parent = places[members[step, 1]] if tree.widths[step] > 1 else count
        tree.tails[n_factors + step], tree.heads[parent] = tree.heads[parent], n_factors + step
    for factor in range(n_factors):
        if not (is_pruned and tree.states[np.uint64(factor)] == LEFT_OUT):
            first = count
            for entry in scope_of(factors, factor):
                variable = np.uint64(factors.scopes[entry])
                if tree.states[variable] == UNKNOWN:
                    first = min(first, places[variable])
            tree.tails[np.uint64(factor)] = tree.heads[np.uint64(first)]
            tree.heads[np.uint64(first)] = factor
