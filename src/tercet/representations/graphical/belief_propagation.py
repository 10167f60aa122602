"""Loopy belief propagation: messages that are exact on a tree, and often close on other graphs.

Murphy, Weiss and Jordan (1999); Yedidia, Freeman and Weiss (2005) for the normalizer.
"""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.deadline import time_is_up
from tercet.core.kernel import inlined, kernel
from tercet.representations.graphical.factors import (
    LOG_OF_NOTHING,
    FactorGraph,
    Factors,
    States,
    scope_of,
    starts_of,
)

_TOLERANCE = 1e-8
_UNDAMPED_SWEEPS = 30


class Beliefs(NamedTuple):
    """`logs` has each state of each variable in turn. `log_mass` is Bethe's estimate of log Z."""

    logs: Vector
    log_mass: float
    n_sweeps: int
    has_settled: bool


class _Messages(NamedTuple):
    starts: Indices  # by entry of the scopes
    logs: Vector  # from each factor to each of its variables
    beliefs: Vector  # by state: the evidence plus all messages to it
    drifts: Vector  # by variable: how far its belief has moved in all
    seen: Vector  # by entry of the scopes: that drift, when the factor last sent
    log_sums: Vector  # by factor: the log of the sum of its belief
    slots: Matrix  # for each state of one factor's variables: what comes in, a peak and a sum
    totals: Vector  # by cell of one factor


def believe(graph: FactorGraph, evidence: States, maximizes: bool, max_sweeps: int) -> Beliefs:
    """Sweep to and fro until no message moves. Messages that swing for long are damped."""
    factors, sizes = graph.arrays, graph.sizes
    starts, firsts = starts_of(sizes[graph.scopes]), graph.scope_starts[:-1]
    known = evidence.repeat(sizes)
    own = np.arange(len(known)) - factors.state_starts[:-1].repeat(sizes)
    messages = _Messages(
        starts,
        np.zeros(starts[-1]),
        np.where((known < 0) | (known == own), 0.0, LOG_OF_NOTHING),
        np.zeros(len(sizes)),
        np.full(len(graph.scopes), -1.0),
        np.zeros(len(graph.offsets)),
        np.empty((3, np.diff(starts[graph.scope_starts]).max())),
        np.empty((factors.strides[firsts] * sizes[graph.scopes[firsts]]).max()),
    )
    n_sweeps, has_settled = 0, False
    while not has_settled and n_sweeps < max_sweeps and not (n_sweeps and time_is_up()):
        damping = 0.0 if n_sweeps < _UNDAMPED_SWEEPS else 0.5
        has_settled = not _sweep(factors, messages, n_sweeps % 2 == 1, maximizes, damping)
        n_sweeps += 1
    log_sums = np.logaddexp.reduceat(messages.beliefs, factors.state_starts[:-1])
    log_mass = messages.log_sums.sum() - (np.bincount(graph.scopes) - 1) @ log_sums
    if min(log_sums.min(), messages.log_sums.min()) < LOG_OF_NOTHING / 2:
        log_mass = -np.inf
    return Beliefs(messages.beliefs - log_sums.repeat(sizes), log_mass, n_sweeps, has_settled)


@kernel
def _sweep(
    factors: Factors, messages: _Messages, is_backward: bool, maximizes: bool, damping: float
) -> bool:
    """Send from each factor whose variables' beliefs have moved. Say whether any had."""
    has_sent, n_factors = False, len(factors.offsets)
    for index in range(n_factors):
        factor, is_stale = n_factors - 1 - index if is_backward else index, False
        for entry in scope_of(factors, factor):
            drift = messages.drifts[np.uint64(factors.scopes[entry])]
            is_stale |= drift - messages.seen[entry] > _TOLERANCE
        if is_stale:
            _combine(factors, messages, factor, maximizes)
            _send(factors, messages, factor, damping)
            has_sent = True
    return has_sent


@inlined
def _combine(factors: Factors, messages: _Messages, factor: int, maximizes: bool) -> None:
    """Multiply a factor by what its variables hear from others, and sum for each of their states.

    The peaks are left as those logs. A peak stands for its sum where that would underflow.
    """
    first, slots, totals = factors.scope_starts[factor], messages.slots, messages.totals
    n_cells = factors.strides[first] * factors.sizes[factors.scopes[first]]
    for cell in range(n_cells):
        totals[cell] = max(factors.logs[np.uint64(factors.offsets[factor] + cell)], LOG_OF_NOTHING)
    for stage in range(2 if maximizes else 3):
        if stage == 2:
            peak, whole = -np.inf, 0.0
            for cell in range(np.uint64(n_cells)):
                peak = max(peak, totals[cell])
            for cell in range(np.uint64(n_cells)):
                totals[cell] = 1.0 if totals[cell] == peak else np.exp(totals[cell] - peak)
                whole += totals[cell]
            messages.log_sums[factor] = peak + np.log(whole)
        for entry in scope_of(factors, factor):
            variable, stride = factors.scopes[entry], factors.strides[entry]
            size, start = factors.sizes[variable], messages.starts[entry]
            for state in range(size):
                slot, found = start - messages.starts[first] + state, 0.0 if stage == 2 else -np.inf
                if stage == 0:
                    belief = messages.beliefs[factors.state_starts[variable] + state]
                    slots[0, slot] = belief - messages.logs[start + state]
                block = state * stride
                while block < n_cells:
                    for cell in range(np.uint64(block), np.uint64(block + stride)):
                        if stage == 0:
                            totals[cell] += slots[0, slot]
                        else:
                            found = max(found, totals[cell]) if stage == 1 else found + totals[cell]
                    block += size * stride
                if stage == 1:
                    slots[1, slot] = found
                elif stage == 2 and found > 1e-280:
                    slots[1, slot] = peak + np.log(found)


@inlined
def _send(factors: Factors, messages: _Messages, factor: int, damping: float) -> None:
    slots, base = messages.slots, messages.starts[factors.scope_starts[factor]]
    for entry in scope_of(factors, factor):
        variable, start = factors.scopes[entry], messages.starts[entry]
        size, peak, change = factors.sizes[variable], -np.inf, 0.0
        for slot in range(start - base, start - base + size):
            slots[1, slot] -= slots[0, slot]
            if slots[0, slot] > LOG_OF_NOTHING / 2:
                peak = max(peak, slots[1, slot])
        for state in range(size if peak > -np.inf else 0):
            old = messages.logs[start + state]
            new = max(slots[1, start - base + state] - peak, LOG_OF_NOTHING)
            is_open = min(new, slots[0, start - base + state]) > LOG_OF_NOTHING / 2
            # A state that is ruled out has lost its digits, and would never seem to settle.
            if is_open or (new < LOG_OF_NOTHING / 2 < old):
                new += damping * (old - new) if is_open else 0.0
                change = max(change, min(abs(new - old), 1.0))
                messages.beliefs[factors.state_starts[variable] + state] += new - old
                messages.logs[start + state] = new
        messages.drifts[variable] += change
        messages.seen[entry] = messages.drifts[variable] - (change if damping else 0.0)
