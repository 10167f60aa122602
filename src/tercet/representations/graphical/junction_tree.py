"""Exact inference by passing messages on a junction tree. Lauritzen and Spiegelhalter (1988).

The pass toward the roots adds logs, so no amount of evidence underflows. It leaves in each clique
the probability of its first variable given the others, which the pass outward multiplies, draws
from or maximizes.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError
from tercet.core.kernel import inlined, kernel, subkernel
from tercet.core.random import random_fraction
from tercet.representations.graphical.cliques import (
    MOST_CELLS,
    MOST_UNKNOWNS,
    NONE,
    Tree,
    plan,
    tree_for,
)
from tercet.representations.graphical.factors import (
    Factors,
    States,
    best_of,
    cell_of,
    normalize,
    pick,
    scope_of,
)

# What a run leaves in its output, for each row of evidence:
JOINT = 0  # the joint posterior of the asked variables
MARGINALS = 1  # the posterior of each state of each unknown variable
COUNTS = 2  # added to one row for all: the weight times each table's posterior, laid out as `logs`
BEST = 3  # the most probable states
DRAWS = 4  # as many drawn rows of states as there is room for

DEFAULT_MEGABYTES = 1000.0
NO_VARIABLES: Indices = np.zeros(0, np.int64)
_NO_NUMBERS, _NO_STATES = np.zeros((0, 0)), np.zeros((0, 0), np.int32)
_FIRST_CELLS = 4096
_CELLS_IN_A_CALL = 10**7


class TooLargeError(DataError):
    """Exact inference would need more memory than it is allowed."""


def _too_large(n_cells: int, max_megabytes: float) -> TooLargeError:
    size = f"{n_cells * 8e-6:,.6g} MB, and max_megabytes is {max_megabytes:,g}"
    if n_cells == NONE:
        size = f"over {MOST_CELLS * 8e-12:.0f} TB, or over {MOST_UNKNOWNS:,} unknown variables"
    return TooLargeError(f"A junction tree would need {size}.")


class Request(NamedTuple):
    """`order` lets a network leave out what bears on nothing. Draws leave those states below 0."""

    task: int
    asked: Indices = NO_VARIABLES
    order: Indices = NO_VARIABLES
    numbers: Matrix = _NO_NUMBERS
    states: States = _NO_STATES
    weights: Vector = _NO_NUMBERS.reshape(0)
    seed: int = 0


def propagate(
    factors: Factors, rows: States, request: Request, max_megabytes: float = DEFAULT_MEGABYTES
) -> Vector:
    """Fill the request's output. Return the log of each row's sum, or under BEST its largest term.

    A row of probability 0 has minus infinity, and writes nothing.
    """
    log_masses, tree, done = np.empty(len(rows)), tree_for(factors), 0
    most_cells = int(min(max_megabytes * 1e6 / 8, MOST_CELLS))
    space = np.empty(min(_FIRST_CELLS, most_cells))
    while True:
        indices = space.view(np.int64)
        done, needed = _propagate(factors, rows, request, done, tree, space, indices, log_masses)
        if done == len(rows):
            return log_masses
        if needed == NONE or needed > most_cells:
            raise _too_large(needed, max_megabytes)
        if needed > len(space):
            space = np.empty(min(max(needed, 2 * len(space)), most_cells))


@kernel
def _propagate(
    factors: Factors,
    rows: States,
    request: Request,
    first_row: int,
    tree: Tree,
    space: Vector,
    indices: Indices,
    log_masses: Vector,
) -> tuple[int, int]:
    """Return the row reached and the space that it needs. `indices` is `space`, as integers."""
    effort = 0
    for row in range(first_row, len(rows)):
        for variable in range(np.uint64(rows.shape[1])):
            tree.states[variable] = rows[np.uint64(row), variable]
        count = plan(factors, request.asked, request.order, tree)
        if count == NONE:
            return row, NONE
        largest = 0
        for step in range(count):
            largest = max(largest, tree.cells[step])
        needed = tree.starts[count] + largest
        if needed > len(space) or effort > _CELLS_IN_A_CALL:
            return row, needed
        effort += needed + len(factors.scopes)
        log_masses[row] = _collect(factors, tree, count, request.task == BEST, space, indices)
        if log_masses[row] == -np.inf:
            continue
        if request.task >= BEST:
            _trace_back(factors, tree, count, request, row, len(request.states) // len(rows), space)
        else:
            _distribute(factors, tree, count, request, row, space, indices)
    return len(rows), 0


@subkernel
def _align(
    factors: Factors, tree: Tree, step: int, source: int, indices: Indices, start: int
) -> None:
    """For each cell of a clique, list from `start` on the cell of an input that agrees with it.

    A product reads through that list and a marginal adds through it: that is the whole algebra.
    """
    child = source - len(factors.offsets)
    if child < 0:
        indices[start] = cell_of(factors, source, tree.states)
        for entry in scope_of(factors, source):
            variable = np.uint64(factors.scopes[entry])
            tree.strides[variable] = factors.strides[entry] if tree.states[variable] < 0 else 0
    else:
        indices[start], stride = tree.starts[child] + tree.cells[child], 1
        for index in range(tree.widths[child] - 1, 0, -1):
            tree.strides[tree.members[child, index]] = stride
            stride *= factors.sizes[tree.members[child, index]]
    length = 1
    for index in range(tree.widths[step] - 1, -1, -1):
        member = tree.members[step, index]
        stride, tree.strides[member] = tree.strides[member], 0
        for state in range(1, factors.sizes[member]):
            for cell in range(length):
                shifted = indices[np.uint64(start + cell)] + state * stride
                indices[np.uint64(start + state * length + cell)] = shifted
        length *= factors.sizes[member]


@subkernel
def _collect(
    factors: Factors, tree: Tree, count: int, maximizes: bool, space: Vector, indices: Indices
) -> float:
    n_factors, listed = len(factors.offsets), tree.starts[count]
    for step in range(count):
        start, n_cells, source = tree.starts[step], tree.cells[step], tree.heads[step]
        for cell in range(n_cells):
            space[np.uint64(start + cell)] = 0.0
        while source != NONE:
            _align(factors, tree, step, source, indices, listed)
            logs = factors.logs if source < n_factors else space
            for cell in range(n_cells):
                space[np.uint64(start + cell)] += logs[np.uint64(indices[np.uint64(listed + cell)])]
            source = tree.tails[source]
        size = factors.sizes[tree.members[step, 0]]
        length = n_cells // size
        for at in range(start, start + length):
            if maximizes:
                message = space[at + length * best_of(space, at, size, length)]
            else:
                message = normalize(space, at, size, length)
            space[np.uint64(at + n_cells)] = message
    log_mass, source = 0.0, tree.heads[count]
    while source != NONE:
        if source < n_factors:
            log_mass += factors.logs[np.uint64(cell_of(factors, source, tree.states))]
        else:
            log_mass += space[tree.starts[source - n_factors + 1] - 1]
        source = tree.tails[np.uint64(source)]
    return log_mass


@subkernel
def _distribute(
    factors: Factors,
    tree: Tree,
    count: int,
    request: Request,
    row: int,
    space: Vector,
    indices: Indices,
) -> None:
    """Make each clique's table its posterior. A message becomes the posterior of its variables."""
    n_factors, listed, out = len(factors.offsets), tree.starts[count], request.numbers
    lowest = count - len(request.asked) if request.task == JOINT else 0
    weight = request.weights[row] if request.task == COUNTS else 0.0
    for step in range(count - 1, lowest - 1, -1):
        start, n_cells, variable = tree.starts[step], tree.cells[step], tree.members[step, 0]
        length = n_cells // factors.sizes[variable]
        for state in range(factors.sizes[variable]):
            total = 0.0
            for cell in range(length):
                at = np.uint64(start + state * length + cell)
                space[at] *= space[np.uint64(start + n_cells + cell)] if length > 1 else 1.0
                total += space[at]
            if request.task == MARGINALS:
                out[row, factors.state_starts[variable] + state] = total
        source = tree.heads[step]
        while source != NONE:
            child = source - n_factors
            if child >= lowest:
                _align(factors, tree, step, source, indices, listed)
                for cell in range(tree.starts[child] + tree.cells[child], tree.starts[child + 1]):
                    space[np.uint64(cell)] = 0.0
                for cell in range(n_cells):
                    target = np.uint64(indices[np.uint64(listed + cell)])
                    space[target] += space[np.uint64(start + cell)]
            elif child < 0 and weight:
                _align(factors, tree, step, source, indices, listed)
                for cell in range(n_cells):
                    target = np.uint64(indices[np.uint64(listed + cell)])
                    out[0, target] += weight * space[np.uint64(start + cell)]
            source = tree.tails[source]
    if request.task == JOINT and len(request.asked):
        for cell in range(tree.cells[lowest]):
            out[row, cell] = space[tree.starts[lowest] + cell]
    source = tree.heads[count] if weight else NONE
    while source != NONE:
        if source < n_factors:
            out[0, np.uint64(cell_of(factors, source, tree.states))] += weight
        source = tree.tails[np.uint64(source)]


@inlined
def _trace_back(
    factors: Factors, tree: Tree, count: int, request: Request, row: int, n_each: int, space: Vector
) -> None:
    out = request.states
    for target in range(row * n_each, (row + 1) * n_each):
        for variable in range(np.uint64(out.shape[1])):
            out[target, variable] = tree.states[variable]
        for step in range(count - 1, -1, -1):
            cell, length = 0, 1
            for index in range(tree.widths[step] - 1, 0, -1):
                cell += length * out[target, tree.members[step, index]]
                length *= factors.sizes[tree.members[step, index]]
            member, start = tree.members[step, 0], tree.starts[step] + cell
            if request.task == BEST:
                out[target, member] = best_of(space, start, factors.sizes[member], length)
            else:
                fraction = random_fraction(np.uint64(request.seed), target * out.shape[1] + step)
                out[target, member] = pick(space, start, factors.sizes[member], length, fraction)
