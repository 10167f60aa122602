"""A Bayesian network or a Markov random field: named variables, and a product of tables."""

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array
from tercet.core.errors import DataError
from tercet.core.pool import map_shards
from tercet.representations.graphical.factors import UNKNOWN, FactorGraph, States
from tercet.representations.graphical.junction_tree import (
    JOINT,
    NO_VARIABLES,
    Request,
    propagate,
)
from tercet.representations.graphical.variables import Binning, Names, Variable, no_variable

_GAPS = ("None", "nan", "NaT", "<NA>")


@dataclass(frozen=True, eq=False)
class GraphicalModel:
    """If it is directed, each factor is a variable's probability given its parents.

    With no `variables`, nodes and states go by their numbers.
    """

    graph: FactorGraph
    variables: tuple[Variable, ...]
    is_directed: bool

    def __post_init__(self) -> None:
        if not isinstance(self.graph, FactorGraph) or not all(
            isinstance(variable, Variable) for variable in self.variables
        ):
            raise ValueError("A graphical model needs a factor graph and variables.")
        sizes = [len(variable.states) for variable in self.variables]
        if (sizes or self.is_directed) and sizes != self.graph.sizes.tolist():
            raise ValueError("The variables' states do not match the tables.")
        if self.is_directed and not len(self.graph.offsets) == len(sizes) == len(self.order):
            raise ValueError("A network has one table for each variable.")

    @cached_property
    def names(self) -> Sequence[Any]:
        return [variable.name for variable in self.variables] or range(len(self.graph.sizes))

    @cached_property
    def parents(self) -> list[list[int]]:
        return [self.graph.scope(child)[:-1].tolist() for child in range(len(self.names))]

    @cached_property
    def order(self) -> Indices:
        """Return a network's variables with parents before children. A field has no order."""
        return parents_first(self.parents, self.names) if self.is_directed else NO_VARIABLES

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """Return each pair of a parent and its child, or of neighbours."""
        scopes = (self.graph.scope(factor).tolist() for factor in range(len(self.graph.offsets)))
        return [(self.names[at], self.names[last]) for *others, last in scopes for at in others]

    @cached_property
    def _names(self) -> Names:
        return Names(self.names)

    def position(self, name: object) -> int:
        if not self.variables and isinstance(name, int | np.integer) and name in self.names:
            return int(name)
        if (at := self._names.find(name)) is None:
            raise no_variable(name, self.names)
        return at

    def variable(self, position: int) -> Variable:
        if self.variables:
            return self.variables[position]
        return Variable(position, range(self.graph.sizes[position]))

    def evidence_of(self, evidence: Any) -> States:
        """Read a mapping from variables to states, or each one's code with -1 for unknown."""
        states = np.full(len(self.names), UNKNOWN, np.int32)
        if hasattr(evidence, "items"):
            for name, state in evidence.items():
                at = self.position(name)
                if states[at] != UNKNOWN:
                    raise DataError(f"The evidence names {self.names[at]!r} twice.")
                if isinstance(state, str) or str(state) not in _GAPS:
                    states[at] = self.variable(at).position(state)
        elif evidence is not None:
            codes = np.ravel(evidence)
            if codes.dtype.kind not in "biu" or len(codes) != len(states):
                raise DataError(
                    "evidence must be a dict of variables and their states, or a whole number for "
                    f"each of the {len(states):,} variables, with -1 for unknown."
                )
            if (wrong := np.flatnonzero((codes < UNKNOWN) | (codes >= self.graph.sizes))).size:
                name, code = self.names[wrong[0]], codes[wrong[0]]
                raise DataError(f"Variable {name!r} has no state number {code}.")
            states[:] = codes
        return states

    def described(self, evidence: States) -> Mapping[Any, Any]:
        known = np.flatnonzero(evidence >= 0).tolist()
        return {self.names[at]: self.variable(at).states[evidence[at]] for at in known}

    def log_masses(self, rows: States) -> Vector:
        """Return the log of each row's product of tables, summed over its unknown states."""
        expect_array("rows", rows, np.int32, None, len(self.names))
        if np.any(rows >= self.graph.sizes):
            raise ValueError("A state is out of range.")
        request = Request(JOINT, order=self.order)
        parts = map_shards(
            lambda shard: propagate(self.graph.arrays, rows[shard], request),
            len(rows),
            10 * len(self.graph.scopes),
        )
        return np.concatenate(parts)


def network_of(
    variables: Sequence[Variable], families: Sequence[tuple[Sequence[int], Array]]
) -> GraphicalModel:
    """Build a network from each variable's parents and its table of probabilities."""
    scopes = [[*parents, child] for child, (parents, _) in enumerate(families)]
    with np.errstate(divide="ignore"):
        graph = FactorGraph.of(scopes, [np.log(table) for _, table in families])
    return GraphicalModel(graph, tuple(variables), is_directed=True)


def checked_chances(family: Sequence[Variable], table: Array) -> Array:
    """Refuse what is no table of the last variable given the others, and mend rounding.

    A row within 1e-6 of summing to 1 stays as it is written, as it does in other programs.
    """
    *parents, child = family
    if table.shape != (shape := tuple(len(variable.states) for variable in family)):
        raise DataError(f"The table of {child.name!r} must have shape {shape}, not {table.shape}.")
    if not np.all((table >= 0) & (table < np.inf)):
        raise DataError(f"The probabilities of {child.name!r} must lie between 0 and 1.")
    sums = table.sum(axis=-1, keepdims=True)
    errors = np.abs(sums - 1)
    if errors.max() > min(0.005 * shape[-1], 0.05) + 1e-9:
        cell = np.unravel_index(errors.argmax(), errors.shape)
        pairs = [f"{one.name}={one.states[at]}" for one, at in zip(parents, cell, strict=False)]
        given = f" given {', '.join(pairs)}" * bool(pairs)
        raise DataError(
            f"The probabilities of {child.name!r}{given} sum to {sums[cell]:.6g}, not to 1."
        )
    return np.where(errors > 1e-6, table / sums, table)


def parents_first(parents: Sequence[Sequence[int]], names: Sequence[Any]) -> Indices:
    try:
        order = graphlib.TopologicalSorter(dict(enumerate(parents))).static_order()
        return np.array(list(order), np.int64)
    except graphlib.CycleError as error:
        cycle = " -> ".join(str(names[at]) for at in error.args[1])
        raise DataError(f"The edges form a cycle, which a network cannot have: {cycle}.") from None


@dataclass(frozen=True, eq=False)
class ClassPosterior:
    """The log probability of each state of a network's last variable, given a row of the others.

    Gaps are summed out. Two classes give one score, the log odds.
    """

    network: GraphicalModel
    binning: Binning

    def __post_init__(self) -> None:
        if not (isinstance(self.network, GraphicalModel) and isinstance(self.binning, Binning)):
            raise ValueError("A class posterior needs a network and a binning.")
        self.binning.expect_sizes(self.network.graph.sizes[:-1])

    @property
    def n_features(self) -> int:
        return len(self.network.names) - 1

    @property
    def n_outputs(self) -> int:
        n_classes = int(self.network.graph.sizes[-1])
        return 1 if n_classes == 2 else n_classes

    @property
    def n_parameters(self) -> int:
        return len(self.network.graph.logs)

    def scores(self, design: Matrix) -> Matrix:
        graph, asked = self.network.graph, np.array([self.n_features], np.int64)
        chances = np.zeros((len(design), graph.sizes[-1]))

        def score(shard: slice) -> None:
            rows = np.full((shard.stop - shard.start, len(graph.sizes)), UNKNOWN, np.int32)
            rows[:, :-1] = self.binning(design[shard])
            propagate(graph.arrays, rows, Request(JOINT, asked, self.network.order, chances[shard]))

        map_shards(score, len(design), len(graph.sizes) * (40 + chances.shape[1]))
        logs = np.log(np.maximum(chances, 1e-300))
        return logs[:, 1:] - logs[:, :1] if self.n_outputs == 1 else logs
