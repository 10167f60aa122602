"""Drawing states: from parents to children in a network, and by Gibbs sampling in any model."""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.kernel import inlined, kernel
from tercet.core.pool import map_shards, parallel_map
from tercet.core.random import random_fraction
from tercet.representations.graphical.factors import (
    LOG_OF_NOTHING,
    FactorGraph,
    Factors,
    States,
    best_of,
    cell_of,
    normalize,
    pick,
    starts_of,
)

_N_CHAINS = 4
_VISITS_IN_A_CALL = 5_000_000


def draw_forward(factors: Factors, order: Indices, rows: States, seed: int) -> Vector:
    """Draw each state that is below 0 given its parents. Return the log chance of the others.

    As weights, those chances make the rows a sample of the posterior. Fung and Chang (1989).
    """
    log_weights, chances = np.empty(len(rows)), np.exp(factors.logs)

    def draw(shard: slice) -> None:
        states = np.empty(rows.shape[1], np.int32)
        arguments = rows, shard.start, shard.stop, np.uint64(seed), states, log_weights
        _draw_forward(factors, chances, order, *arguments)

    map_shards(draw, len(rows), 12 * len(order))
    return log_weights


@kernel
def _draw_forward(
    factors: Factors,
    chances: Vector,
    order: Indices,
    rows: States,
    start: int,
    stop: int,
    seed: np.uint64,
    states: States,
    log_weights: Vector,
) -> None:
    for row in range(start, stop):
        log_weight = 0.0
        for variable in order:
            at = np.uint64(variable)
            states[at] = rows[row, at]
            cell = cell_of(factors, variable, states)
            if states[at] >= 0:
                log_weight += factors.logs[np.uint64(cell)]
            else:
                fraction = random_fraction(seed, row * len(order) + variable)
                states[at] = rows[row, at] = pick(chances, cell, factors.sizes[at], 1, fraction)
        log_weights[row] = log_weight


class Incidence(NamedTuple):
    """For each variable in turn, the factors that hold it and its stride in each."""

    starts: Indices
    factors: Indices
    strides: Indices

    @classmethod
    def of(cls, graph: FactorGraph) -> "Incidence":
        entries = np.argsort(graph.scopes, kind="stable")
        starts = starts_of(np.bincount(graph.scopes))
        return cls(starts, graph.owners[entries], graph.arrays.strides[entries])


@inlined
def local_logs(
    factors: Factors, incidence: Incidence, variable: int, states: States, logs: Vector
) -> None:
    """Set `logs` to those of a variable's states given all the others, up to a constant."""
    size, now = factors.sizes[variable], states[variable]
    for state in range(np.uint64(size)):
        logs[state] = 0.0
    for entry in range(incidence.starts[variable], incidence.starts[variable + 1]):
        stride = incidence.strides[np.uint64(entry)]
        first = cell_of(factors, incidence.factors[np.uint64(entry)], states) - now * stride
        for state in range(size):
            log = factors.logs[np.uint64(first + state * stride)]
            logs[np.uint64(state)] += max(log, LOG_OF_NOTHING)


class Chain(NamedTuple):
    """One run of Gibbs sampling: its last states, and what it recorded after settling."""

    states: States
    records: States  # (draws, recorded variables)
    tallies: Vector  # by state of each variable: the sum over sweeps of its conditional chance


def gibbs(
    graph: FactorGraph,
    evidence: States,
    recorded: Indices,
    n_draws: int,
    spacing: int,
    n_settling: int,
    seed: int,
) -> list[Chain]:
    """Redraw each unknown given all the others, sweep after sweep. Geman and Geman (1984).

    A few chains start from random states and share the draws, which are `spacing` sweeps apart.
    """
    factors, incidence, unknowns = graph.arrays, Incidence.of(graph), np.flatnonzero(evidence < 0)
    n_chains, n_at_once = min(_N_CHAINS, n_draws), 1 + _VISITS_IN_A_CALL // len(graph.scopes)

    def run(index: int) -> Chain:
        generator = np.random.default_rng([seed, index])
        states = np.where(evidence < 0, generator.integers(graph.sizes), evidence).astype(np.int32)
        records = np.empty((len(range(index, n_draws, n_chains)), len(recorded)), np.int32)
        chain = Chain(states, records, np.zeros(factors.state_starts[-1]))
        logs, own_seed = np.empty(graph.sizes.max()), np.uint64(generator.integers(2**63))
        for first in range(-n_settling, len(records) * spacing, n_at_once):
            sweeps = first, min(first + n_at_once, len(records) * spacing), spacing
            _sweep(factors, incidence, unknowns, recorded, chain, *sweeps, own_seed, logs)
        return chain

    return parallel_map(run, range(n_chains), 5 * (n_settling + n_draws) * len(graph.scopes))


@kernel
def _sweep(
    factors: Factors,
    incidence: Incidence,
    unknowns: Indices,
    recorded: Indices,
    chain: Chain,
    first: int,
    stop: int,
    spacing: int,
    seed: np.uint64,
    logs: Vector,
) -> None:
    for sweep in range(first, stop):
        for variable in unknowns:
            size = factors.sizes[variable]
            local_logs(factors, incidence, variable, chain.states, logs)
            normalize(logs, 0, size, 1)
            fraction = random_fraction(seed, sweep * len(chain.states) + variable)
            chain.states[variable] = pick(logs, 0, size, 1, fraction)
            for state in range(size if sweep >= 0 else 0):
                chain.tallies[np.uint64(factors.state_starts[variable] + state)] += logs[state]
        if sweep >= 0 and (sweep + 1) % spacing == 0:
            for index in range(len(recorded)):
                chain.records[sweep // spacing, index] = chain.states[recorded[index]]


def climb(graph: FactorGraph, evidence: States, states: States) -> None:
    """Move each unknown to its best state given the others, until none moves. Besag (1986)."""
    arguments = graph.arrays, Incidence.of(graph), np.flatnonzero(evidence < 0), states
    logs = np.empty(graph.sizes.max())
    while _climb(*arguments, logs):
        pass


@kernel
def _climb(
    factors: Factors, incidence: Incidence, unknowns: Indices, states: States, logs: Vector
) -> bool:
    has_moved = False
    for variable in unknowns:
        local_logs(factors, incidence, variable, states, logs)
        best = best_of(logs, 0, factors.sizes[variable], 1)
        if logs[best] - logs[states[variable]] > 1e-12 * abs(logs[best]):
            states[variable], has_moved = best, True
    return has_moved
