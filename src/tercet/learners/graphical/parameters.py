"""A network's tables from rows of states: by counting, and where rows have gaps by EM."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tercet.core.arrays import Matrix, Vector
from tercet.core.errors import DataError, ParameterError
from tercet.core.kernel import kernel
from tercet.core.pool import map_shards
from tercet.core.shards import sum_of_shards
from tercet.learners.graphical.families import Parents
from tercet.representations.graphical.factors import (
    FactorGraph,
    Factors,
    States,
    cell_of,
    starts_of,
)
from tercet.representations.graphical.junction_tree import (
    COUNTS,
    DRAWS,
    Request,
    TooLargeError,
    propagate,
)
from tercet.representations.graphical.model import GraphicalModel, network_of
from tercet.representations.graphical.sampling import draw_forward
from tercet.representations.graphical.variables import Variable

_MOST_CELLS = 10**8


def uniform_network(variables: Sequence[Variable], structure: Sequence[Parents]) -> GraphicalModel:
    families = []
    for variable, parents in zip(variables, structure, strict=True):
        shape = [len(one.states) for one in (*(variables[at] for at in parents), variable)]
        if math.prod(shape) > _MOST_CELLS or len(shape) > 32:
            raise ParameterError(
                f"The table of {variable.name!r} would have {math.prod(shape):,} cells, and the "
                f"limit is {_MOST_CELLS:,}. Give it fewer parents."
            )
        families.append((parents, np.full(shape, 1 / shape[-1])))
    return network_of(variables, families)


def with_logs(model: GraphicalModel, logs: Vector) -> GraphicalModel:
    return replace(model, graph=replace(model.graph, logs=logs))


def expected_counts(
    model: GraphicalModel, logs: Vector, rows: States, weights: Vector
) -> tuple[float, Vector]:
    """Return the rows' weighted log mass under `logs`, and their weight in each table's cells."""
    factors = model.graph.arrays._replace(logs=logs)

    def count(shard: slice) -> Matrix:
        sums = np.zeros((1, len(logs) + 1))
        request = Request(COUNTS, order=model.order, numbers=sums, weights=weights[shard])
        sums[0, -1] = (propagate(factors, rows[shard], request) * weights[shard]).sum()
        return sums

    try:
        sums = sum_of_shards(count, len(rows), 15 * len(rows) * len(factors.scopes), len(logs))[0]
    except TooLargeError as error:
        raise DataError(
            f"A row has too many gaps to sum over. {error} Lower max_parents, or set "
            "missing='state'."
        ) from None
    return float(sums[-1]), sums[:-1]


def whole_counts(graph: FactorGraph, rows: States, weights: Vector) -> Vector:
    """Return the weight in each table's cells of the rows that have no gaps."""

    def count(shard: slice) -> Vector:
        counts = np.zeros(len(graph.logs))
        _count_whole(graph.arrays, rows[shard], weights[shard], counts)
        return counts

    return sum_of_shards(count, len(rows), len(rows) * len(graph.scopes), len(graph.logs))


@kernel
def _count_whole(factors: Factors, rows: States, weights: Vector, counts: Vector) -> None:
    for row in range(len(rows)):
        states, least = rows[row], 0
        for variable in range(np.uint64(len(states))):
            least = min(least, states[variable])
        for factor in range(len(factors.offsets) if least >= 0 else 0):
            counts[np.uint64(cell_of(factors, factor, states))] += weights[row]


def completed(model: GraphicalModel, rows: States, seed: int) -> States:
    """Return the rows with each gap drawn from its posterior."""
    has_gaps = (rows < 0).any(axis=1)
    factors, gappy, drawn = model.graph.arrays, rows[has_gaps], rows[has_gaps]

    def draw(shard: slice) -> None:
        own_seed = int(np.random.default_rng([seed, shard.start]).integers(2**63))
        request = Request(DRAWS, order=model.order, states=drawn[shard], seed=own_seed)
        propagate(factors, gappy[shard], request)

    map_shards(draw, len(gappy), 15 * len(factors.scopes))
    draw_forward(factors, model.order, drawn, seed)
    rows = rows.copy()
    rows[has_gaps] = drawn
    return rows


class TableProblem:
    """The logs of the tables, under a prior that spreads `alpha` rows evenly over each.

    A gap with nothing observed below it says nothing, so its table does not count that row.
    """

    def __init__(
        self, network: GraphicalModel, rows: States, weights: Vector, alpha: float
    ) -> None:
        graph, has_gaps = network.graph, (rows < 0).any(axis=1)
        cells = np.diff(graph.offsets, append=len(graph.logs))
        self._network, self._total = network, weights.sum()
        self._prior = np.repeat(alpha / cells, cells)
        self._widths = graph.sizes.repeat(cells // graph.sizes)
        self._gappy = rows[has_gaps], weights[has_gaps]
        self.fixed_counts = self._prior + whole_counts(graph, rows, weights)

    def expect(self, logs: Vector) -> tuple[float, Vector]:
        log_mass, counts = expected_counts(self._network, logs, *self._gappy)
        log_mass += (self.fixed_counts * np.where(self.fixed_counts > 0, logs, 0)).sum()
        return log_mass / self._total, counts + self.fixed_counts

    def maximize(self, counts: Vector) -> Vector:
        """Parents' states that have no weight at all give each state the same chance."""
        totals = np.add.reduceat(counts, starts_of(self._widths)[:-1]).repeat(self._widths)
        evenly = 1 / self._widths.repeat(self._widths)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.divide(counts, totals, out=evenly, where=totals > 0)))
