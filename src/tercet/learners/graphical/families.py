"""Scoring families: a variable with a set of parents, and with each parent more or fewer."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tercet.core.arrays import Array, Indices, Mask, Matrix, Vector, aligned_zeros
from tercet.core.errors import ParameterError
from tercet.core.kernel import inlined, int64, kernel
from tercet.core.shards import sum_of_shards
from tercet.core.simd import count_ones, lane, load
from tercet.objectives.structure_scores import BIC
from tercet.representations.graphical.factors import States, starts_of

Parents: TypeAlias = tuple[int, ...]

_MOST_COUNTS = 2**25
_MOST_TABULATED = 2**14
_WORDS_IN_A_NANOSECOND = 8


class Family(NamedTuple):
    """`gains[v]` is what adding v as a parent would gain, or removing it if it is one."""

    score: float
    gains: Vector


class Families:
    """One pass over the rows counts a family against every variable at once.

    No family gets more configurations of its parents than there are rows.
    """

    def __init__(self, rows: States, sizes: Indices, weights: Vector, objective: Any) -> None:
        self.sizes, self._starts, self._objective = sizes, starts_of(sizes), objective
        self._rows, self._weights, self._n_rows = rows, weights, float(weights.sum())
        self._known: dict[tuple[int, Parents], Family] = {}
        self._n_states, self._smallest, self._largest = map(
            int, (sum(sizes), min(sizes), max(sizes))
        )
        self._bits, self._x_log_x = None, np.zeros(0)
        if are_whole := np.all(weights == 1):
            counts = np.arange(min(len(rows), _MOST_TABULATED) + 1.0)
            self._x_log_x = counts * np.log(np.maximum(counts, 1))
        # Only small tables are counted faster by bits, and they need a bit for each state.
        if are_whole and self._starts[-1] <= 16 * len(sizes):
            self._bits = aligned_zeros((self._starts[-1], -(-len(rows) // 512) * 8), np.uint64)
            _set_bits(rows, self._starts, self._bits)

    @property
    def nanoseconds(self) -> float:
        """Return about how long one family takes."""
        return self._rows.size / 8

    def __call__(self, child: int, parents: Parents) -> Family:
        if (found := self._known.get((child, parents))) is None:
            found = self._known[child, parents] = self.score(child, parents)
        return found

    def score(self, child: int, parents: Parents) -> Family:
        """As a call, but without remembering."""
        shape = [int(self.sizes[at]) for at in (*parents, child)]
        n_cells, n_configurations = math.prod(shape), math.prod(shape[:-1])
        if n_cells * self._n_states > 4 * _MOST_COUNTS:
            raise ParameterError(f"A table of {n_cells:,} cells is too large to search from.")
        family = np.array([*parents, child], np.int64)
        counts = self._counts(family, n_cells)
        if type(self._objective) is BIC:
            scores, price = np.empty(len(self.sizes)), self._objective.price(self._n_rows)
            tables = np.empty((2, n_cells))
            _bic_scores(counts, self._starts, family, price, self._x_log_x, tables, scores)
        else:
            scores = self._scores(counts, family, shape)
        own = float(scores[child])
        scores -= own
        most = min(self._n_rows / n_configurations, _MOST_COUNTS / (n_cells * self._n_states))
        if most < self._largest or self._smallest == 1:
            is_closed = (self.sizes > most) | (self.sizes == 1)
            is_closed[family] = False
            scores[is_closed] = -np.inf
        scores[child] = -np.inf
        return Family(own, scores)

    def _scores(self, counts: Matrix, family: Indices, shape: list[int]) -> Vector:
        """Score the family with each variable added or removed, and for the child as it is."""
        spread = math.prod(shape[:-1]) * self.sizes.repeat(self.sizes).astype(np.float64)
        by_child = counts.reshape(-1, shape[-1], counts.shape[1])
        by_state = self._objective.score(by_child, spread, self._n_rows)
        scores: Vector = np.add.reduceat(by_state, self._starts[:-1])
        table = counts[:, : self._starts[1]].sum(axis=1).reshape(shape)
        for axis, parent in enumerate(family[:-1]):
            scores[parent] = self._score_table(table.sum(axis=axis))
        scores[family[-1]] = self._score_table(table)
        return scores

    def _score_table(self, table: Array) -> float:
        counts = table.reshape(-1, table.shape[-1], 1)
        return float(self._objective.score(counts, np.array([len(counts)]), self._n_rows)[0])

    def _counts(self, family: Indices, n_cells: int) -> Matrix:
        """Return the weight of each cell of the family's table with each state of any variable."""
        n_states, bits = self._n_states, self._bits
        if bits is not None and n_cells * bits.size < _WORDS_IN_A_NANOSECOND * self._rows.size:
            counts = np.zeros((n_cells, n_states))
            _count_bits(bits, self._starts, family, np.empty(bits.shape[1], np.uint64), counts)
            return counts

        def count(shard: slice) -> Matrix:
            counts = np.zeros((n_cells, n_states))
            _count_rows(self._rows[shard], self._weights[shard], self._starts, family, counts)
            return counts

        return sum_of_shards(count, len(self._rows), self._rows.size / 2, n_cells * n_states)


def spanning_tree(gains: Matrix) -> list[Parents]:
    """Direct the forest of most gain away from the first of each tree. Chow and Liu (1968)."""
    gains = np.maximum(gains, gains.T)
    parents: list[Parents] = [()] * len(gains)
    best, nearest = np.zeros(len(gains)), np.full(len(gains), -1)
    is_waiting: Mask = np.ones(len(gains), bool)
    for _ in range(len(gains)):  # Prim (1957)
        joined = int(np.where(is_waiting, best, -1).argmax())
        parents[joined], is_waiting[joined] = (
            (int(nearest[joined]),) * int(nearest[joined] >= 0),
            False,
        )
        is_better = gains[joined] > best + 1e-9
        best[is_better], nearest[is_better] = gains[joined, is_better], joined
    return parents


@inlined
def _x_log_x(count: float, known: Vector) -> float:
    """`known` has the first answers if all counts are whole, and is empty otherwise."""
    if count < len(known):
        return float(known[np.uint64(count)])
    return count * math.log(count) if count > 0 else 0.0


@inlined
def _log_likelihood(
    counts: Matrix, first: int, step: int, n_cells: int, size: int, known: Vector
) -> float:
    """Take some evenly spaced counts, in which the child's state changes fastest."""
    found = 0.0
    for row in range(0, n_cells, size):
        total = 0.0
        for cell in range(row, row + size):
            count = lane(load(counts, first + cell * step, 1), 0)
            found, total = found + _x_log_x(count, known), total + count
        found -= _x_log_x(total, known)
    return found


@kernel
def _bic_scores(
    counts: Matrix,
    starts: Indices,
    family: Indices,
    price: float,
    known: Vector,
    tables: Matrix,
    scores: Vector,
) -> None:
    """Do what `Families._scores` does, without NumPy's cost for each of many small arrays."""
    (n_cells, n_states), child = counts.shape, family[len(family) - 1]
    size = starts[child + 1] - starts[child]
    cost = price * (n_cells - n_cells // size)
    for variable in range(len(scores)):
        scores[variable] = 0.0
        for state in range(starts[variable], starts[variable + 1]):
            scores[variable] += (
                _log_likelihood(counts, state, n_states, n_cells, size, known) - cost
            )
    for cell in range(n_cells):
        tables[0, cell] = counts[cell, starts[child] + cell % size]
    stride = size
    for index in range(len(family) - 2, -1, -1):
        parent = family[index]
        width = starts[parent + 1] - starts[parent]
        for cell in range(n_cells):
            tables[1, cell] = 0.0
        for cell in range(n_cells):
            tables[1, cell // (stride * width) * stride + cell % stride] += tables[0, cell]
        fit = _log_likelihood(tables, n_cells, int64(1), n_cells // width, size, known)
        scores[parent], stride = fit - cost / width, stride * width
    scores[child] = _log_likelihood(tables, int64(0), int64(1), n_cells, size, known) - cost


@kernel
def _set_bits(rows: States, starts: Indices, bits: Array) -> None:
    for row in range(len(rows)):
        word, bit = np.uint64(row >> 6), np.uint64(1) << np.uint64(row & 63)
        for column in range(np.uint64(rows.shape[1])):
            bits[np.uint64(starts[column] + rows[row, column]), word] |= bit


@kernel
def _count_bits(bits: Array, starts: Indices, family: Indices, mask: Array, counts: Matrix) -> None:
    n_words = np.uint64(len(mask))
    for cell in range(len(counts)):
        rest, n_rows = cell, 0
        for index in range(len(family) - 1, -1, -1):
            size = starts[family[index] + 1] - starts[family[index]]
            state, rest = np.uint64(starts[family[index]] + rest % size), rest // size
            everything = np.uint64(0) - np.uint64(index == len(family) - 1)
            for word in range(n_words):
                mask[word] = (mask[word] | everything) & bits[state, word]
        for word in range(n_words):
            n_rows += count_ones(mask[word])
        for column in range(len(starts) - 1 if n_rows else 0):
            n_left = n_rows
            for other in range(np.uint64(starts[column]), np.uint64(starts[column + 1] - 1)):
                count = 0
                for word in range(n_words):
                    count += count_ones(mask[word] & bits[other, word])
                counts[cell, other] = count
                n_left -= count
            counts[cell, starts[column + 1] - 1] = n_left


@kernel
def _count_rows(
    rows: States, weights: Vector, starts: Indices, family: Indices, counts: Matrix
) -> None:
    for row in range(np.uint64(len(rows))):
        cell, weight = 0, weights[row]
        for member in family:
            at = np.uint64(member)
            cell = cell * (starts[at + np.uint64(1)] - starts[at]) + rows[row, at]
        for column in range(np.uint64(rows.shape[1])):
            counts[np.uint64(cell), np.uint64(starts[column] + rows[row, column])] += weight
