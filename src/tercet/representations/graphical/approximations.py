"""Posteriors where a junction tree is too large: from weighted draws, chains or loopy messages."""

from typing import NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Vector
from tercet.core.errors import DataError
from tercet.representations.graphical.factors import States
from tercet.representations.graphical.model import GraphicalModel
from tercet.representations.graphical.sampling import draw_forward, gibbs

WEIGHTING, GIBBS, LOOPY = "likelihood weighting", "Gibbs sampling", "loopy belief propagation"
_CELLS_IN_A_BLOCK = 2**22
_FEW_EFFECTIVE_DRAWS = 500


class Draws(NamedTuple):
    """Rows of the recorded variables with weights that sum to 1, and every state's posterior."""

    method: str
    note: str
    records: States
    weights: Vector
    marginals: Vector


def posterior_draws(
    model: GraphicalModel,
    evidence: States,
    recorded: Indices,
    n_samples: int | None,
    seed: int,
    method: str,
) -> Draws:
    """Weigh a network's draws. Unlikely evidence defeats that, and zeros defeat Gibbs sampling."""
    if not model.is_directed or method == "gibbs":
        return chain_draws(model, evidence, recorded, n_samples, seed)
    weighted, n_effective = _weighted_draws(model, evidence, recorded, n_samples or 100_000, seed)
    is_poor = n_effective < min(_FEW_EFFECTIVE_DRAWS, len(weighted.weights) / 20)
    if is_poor and np.isfinite(model.graph.logs).all():
        return chain_draws(model, evidence, recorded, n_samples, seed)
    if not n_effective:
        raise nothing_found(model, evidence)
    return weighted


def _weighted_draws(
    model: GraphicalModel, evidence: States, recorded: Indices, n_draws: int, seed: int
) -> tuple[Draws, float]:
    factors, size = model.graph.arrays, 1 + _CELLS_IN_A_BLOCK // len(evidence)
    records, log_weights = np.empty((n_draws, len(recorded)), np.int32), np.empty(n_draws)
    tallies, peak = np.zeros(factors.state_starts[-1]), -1e300
    seeds = np.random.default_rng(seed)
    for start in range(0, n_draws, size):
        rows, block = np.tile(evidence, (min(size, n_draws - start), 1)), slice(start, start + size)
        log_weights[block] = draw_forward(factors, model.order, rows, int(seeds.integers(2**63)))
        records[block], last_peak, peak = (
            rows[:, recorded],
            peak,
            max(peak, log_weights[block].max()),
        )
        weights = np.exp(log_weights[block] - peak).repeat(len(evidence))
        tallies *= np.exp(last_peak - peak)
        tallies += np.bincount((rows + factors.state_starts[:-1]).ravel(), weights, len(tallies))
    weights = np.exp(log_weights - peak)
    total = weights.sum() or 1.0
    n_effective = weights.sum() ** 2 / (weights @ weights or 1.0)
    note = (
        f"The {n_draws:,} draws weigh as much as {n_effective:,.0f} exact ones, so a probability's "
        f"standard error is up to {0.5 / max(n_effective, 1) ** 0.5:.2g}."
    )
    return Draws(WEIGHTING, note, records, weights / total, tallies / total), n_effective


def chain_draws(
    model: GraphicalModel,
    evidence: States,
    recorded: Indices,
    n_samples: int | None,
    seed: int,
    spacing: int = 1,
) -> Draws:
    graph = model.graph
    n_draws = n_samples or int(np.clip(2e8 / len(graph.scopes), 400, 40_000))
    n_settling = max(100, n_draws // 40)
    chains = gibbs(graph, evidence, recorded, n_draws, spacing, n_settling, seed)
    if np.isneginf(model.log_masses(np.array([chain.states for chain in chains]))).any():
        raise nothing_found(model, evidence)
    each = np.array([chain.tallies / (len(chain.records) * spacing) for chain in chains])
    note = (
        f"{len(chains)} chains made {n_draws:,} draws, and their probabilities differ by up to "
        f"{np.ptp(each, axis=0).max():.2g}."
    )
    records = np.concatenate([chain.records for chain in chains])
    return Draws(GIBBS, note, records, np.full(n_draws, 1 / n_draws), each.mean(axis=0))


def nothing_found(model: GraphicalModel, evidence: States) -> DataError:
    return DataError(
        f"The evidence is impossible, or too unlikely for an approximate method to find states "
        f"that agree with it: {evidence_text(model, evidence)}."
    )


def evidence_text(model: GraphicalModel, evidence: States, most: int = 12) -> str:
    pairs = [f"{name}={state}" for name, state in model.described(evidence).items()]
    more = f" and {len(pairs) - most:,} more" * (len(pairs) > most)
    return ", ".join(pairs[:most]) + more or "none is given, but the tables allow no states"
