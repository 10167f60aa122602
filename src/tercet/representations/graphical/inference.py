"""Questions to a graphical model: answered exactly where memory allows, and otherwise not."""

import logging
import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.representations.graphical import junction_tree
from tercet.representations.graphical.answers import EXACT, Distribution, Explanation, Marginals
from tercet.representations.graphical.approximations import (
    LOOPY,
    chain_draws,
    evidence_text,
    nothing_found,
    posterior_draws,
)
from tercet.representations.graphical.belief_propagation import Beliefs, believe
from tercet.representations.graphical.factors import UNKNOWN, States
from tercet.representations.graphical.junction_tree import (
    DEFAULT_MEGABYTES,
    NO_VARIABLES,
    Request,
    TooLargeError,
    propagate,
)
from tercet.representations.graphical.model import GraphicalModel
from tercet.representations.graphical.sampling import climb, draw_forward

logger = logging.getLogger(__name__)

METHODS = ("auto", "exact", "sampling", "gibbs", "loopy")
_MOST_SIFTED = 200
_SWEEPS_BETWEEN_DRAWS = 10


@dataclass(frozen=True)
class Inference:
    """How to answer a question.

    Parameters
    ----------
    method : "auto" plans a junction tree and runs it if it fits in `max_megabytes`, and "exact"
        refuses if it does not. "sampling" is likelihood weighting in a network and "gibbs" in a
        field. "loopy" is belief propagation, which answers for one variable at a time.
    n_samples : The draws that a sampled answer rests on. The default depends on the model's size.
    max_sweeps : The most sweeps of loopy belief propagation.
    random_state : The seed of the draws.
    """

    method: str = "auto"
    max_megabytes: float = DEFAULT_MEGABYTES
    n_samples: int | None = None
    max_sweeps: int = 200
    random_state: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            hint = suggestion(str(self.method), METHODS)
            raise ParameterError(f"There is no method {self.method!r}. {hint}")
        if not (isinstance(self.max_megabytes, numbers.Real) and self.max_megabytes >= 0):
            raise ParameterError(f"max_megabytes must be 0 or more, got {self.max_megabytes!r}.")
        for name, least in ("n_samples", 1), ("max_sweeps", 1), ("random_state", 0):
            value = getattr(self, name)
            is_default = value is None and name == "n_samples"
            if not (is_default or (isinstance(value, numbers.Integral) and int(value) >= least)):
                raise ParameterError(f"{name} must be a whole number from {least}, got {value!r}.")

    def query(self, model: GraphicalModel, names: Any, given: Any) -> Distribution:
        """Return the posterior of one variable, or the joint posterior of several."""
        is_one = isinstance(names, str) or not isinstance(names, Iterable)
        positions = [model.position(name) for name in ([names] if is_one else names)]
        if not positions or len(set(positions)) < len(positions):
            raise ParameterError(f"Ask for one or more distinct variables, not {names!r}.")
        evidence, variables = model.evidence_of(given), tuple(map(model.variable, positions))
        shape = [len(variable.states) for variable in variables]
        if math.prod(shape) > max(self.max_megabytes, DEFAULT_MEGABYTES) * 1e6 / 8:
            raise ParameterError(
                f"Those variables have {math.prod(shape):,} states together. Ask for fewer, or for "
                "each one's marginal."
            )
        # An observed variable's answer is certain, so only the others are asked.
        cell = tuple(slice(None) if evidence[at] < 0 else evidence[at] for at in positions)
        asked = np.array([at for at in positions if evidence[at] < 0], np.int64)
        joint = np.zeros(shape)
        part = joint[(*cell, ...)]
        found: Array = np.ones((1, part.size))
        request = Request(junction_tree.JOINT, asked, model.order, found)
        method, (log_mass, note) = EXACT, self._try_exact(model, evidence, request)
        if log_mass is None and len(asked) <= 1 and self._prefers_loopy(model):
            method, more, marginals = self._approximate_marginals(model, evidence)
            if len(asked):
                found = marginals[model.graph.arrays.state_starts[asked[0]] :][: part.size]
            note += more
        elif log_mass is None:
            self._refuse_loopy("a joint posterior")
            draws = posterior_draws(model, evidence, asked, *self._sampling)
            cells = np.ravel_multi_index(tuple(draws.records.T), part.shape) if len(asked) else 0
            found = np.bincount(cells + np.zeros(len(draws.weights), int), draws.weights, part.size)
            method, note = draws.method, note + draws.note
        part[...] = found.reshape(part.shape)
        return Distribution(method, note, variables, joint)

    def marginals(self, model: GraphicalModel, given: Any) -> Marginals:
        """Return each variable's own posterior."""
        evidence, sizes = model.evidence_of(given), model.graph.sizes
        found: Array = np.ones((1, sizes.sum()))
        request = Request(junction_tree.MARGINALS, numbers=found)
        method, (log_mass, note) = EXACT, self._try_exact(model, evidence, request)
        if log_mass is None:
            method, more, found = self._approximate_marginals(model, evidence)
            note += more
        padded, known = _by_variable(model, found, 0.0), np.flatnonzero(evidence >= 0)
        padded[known] = 0.0
        padded[known, evidence[known]] = 1.0
        return Marginals(method, note, model, padded)

    def most_probable(self, model: GraphicalModel, given: Any) -> Explanation:
        """Return the most probable states of all the variables together."""
        evidence = model.evidence_of(given)
        best = evidence[None].copy()
        log_mass, note = self._try_exact(model, evidence, Request(junction_tree.BEST, states=best))
        if log_mass is not None:
            return Explanation(EXACT, note, model, best[0], log_mass)
        if self.method in ("sampling", "gibbs"):
            raise ParameterError("The most probable states take the method 'exact' or 'loopy'.")
        beliefs = believe(model.graph, evidence, True, self.max_sweeps)
        best[0] = _by_variable(model, beliefs.logs, -np.inf).argmax(axis=1)
        best[0] = np.where(evidence < 0, best[0], evidence)
        climb(model.graph, evidence, best[0])
        if (log_score := float(model.log_masses(best)[0])) == -math.inf:
            raise nothing_found(model, evidence)
        note += f"{_settling(beliefs)} No change of one variable makes these states more probable."
        return Explanation(LOOPY, note, model, best[0], log_score)

    def draw(self, model: GraphicalModel, given: Any, n_rows: int) -> States:
        """Draw rows of states that agree with the evidence. The method goes to the log."""
        evidence, generator = model.evidence_of(given), np.random.default_rng(self.random_state)
        rows, seeds = np.empty((n_rows, len(evidence)), np.int32), generator.integers(2**63, size=2)
        request = Request(junction_tree.DRAWS, order=model.order, states=rows, seed=int(seeds[0]))
        log_mass, note = self._try_exact(model, evidence, request)
        if log_mass is not None:
            if model.is_directed:
                draw_forward(model.graph.arrays, model.order, rows, int(seeds[1]))
            return rows
        self._refuse_loopy("draws")
        every = np.arange(len(evidence))
        if model.is_directed and self.method != "gibbs":
            n_samples = self.n_samples or max(10 * n_rows, 10_000)
            draws = posterior_draws(model, evidence, every, n_samples, int(seeds[0]), self.method)
            rows = draws.records[generator.choice(n_samples, n_rows, p=draws.weights)]
        else:
            draws = chain_draws(
                model, evidence, every, n_rows, int(seeds[0]), _SWEEPS_BETWEEN_DRAWS
            )
            rows = draws.records
        logger.info("Drew by %s. %s%s", draws.method, note, draws.note)
        return rows

    def log_partition(self, model: GraphicalModel) -> tuple[float, str]:
        """Return the log of the tables' sum over all states, and a note if it is an estimate."""
        evidence = model.evidence_of(None)
        log_mass, note = self._try_exact(model, evidence, Request(junction_tree.JOINT))
        if log_mass is not None:
            return log_mass, ""
        beliefs = believe(model.graph, evidence, False, self.max_sweeps)
        return float(beliefs.log_mass), f"{note}The normalizer is Bethe's. {_settling(beliefs)}"

    @property
    def _sampling(self) -> tuple[int | None, int, str]:
        return self.n_samples, self.random_state, self.method

    def _prefers_loopy(self, model: GraphicalModel) -> bool:
        return self.method == "loopy" or (self.method == "auto" and not model.is_directed)

    def _refuse_loopy(self, what: str) -> None:
        if self.method == "loopy":
            raise ParameterError(f"Loopy belief propagation cannot give {what}. Use 'sampling'.")

    def _try_exact(
        self, model: GraphicalModel, evidence: States, request: Request
    ) -> tuple[float | None, str]:
        """Return the evidence's log mass; or else None, and why the answer is not exact."""
        if self.method not in ("auto", "exact"):
            return None, ""
        try:
            log_mass = propagate(model.graph.arrays, evidence[None], request, self.max_megabytes)[0]
        except TooLargeError as error:
            if self.method == "exact":
                raise
            return None, f"{error} "
        if log_mass == -math.inf:
            raise _impossible(model, evidence)
        return float(log_mass), ""

    def _approximate_marginals(
        self, model: GraphicalModel, evidence: States
    ) -> tuple[str, str, Vector]:
        if self._prefers_loopy(model):
            beliefs = believe(model.graph, evidence, False, self.max_sweeps)
            if beliefs.log_mass == -math.inf:
                raise nothing_found(model, evidence)
            if beliefs.has_settled or self.method == "loopy":
                return LOOPY, _settling(beliefs), np.exp(beliefs.logs)
        draws = posterior_draws(model, evidence, NO_VARIABLES, *self._sampling)
        return draws.method, draws.note, draws.marginals


def _by_variable(model: GraphicalModel, by_state: Array, filler: float) -> Array:
    sizes = model.graph.sizes
    padded = np.full((len(sizes), sizes.max()), filler)
    padded[np.arange(padded.shape[1]) < sizes[:, None]] = by_state.ravel()
    return padded


def _settling(beliefs: Beliefs) -> str:
    verb = "settled in" if beliefs.has_settled else "had not settled after"
    return f"The messages {verb} {beliefs.n_sweeps} sweeps."


def _impossible(model: GraphicalModel, evidence: States) -> DataError:
    """Name a part of the evidence that is impossible, and of which no smaller part is."""
    core, known = evidence.copy(), np.flatnonzero(evidence >= 0)
    for at in known if len(known) <= _MOST_SIFTED else ():
        core[at] = UNKNOWN
        try:
            is_needed = model.log_masses(core[None])[0] > -math.inf
        except TooLargeError:
            is_needed = True
        core[at] = evidence[at] if is_needed else UNKNOWN
    return DataError(f"The evidence is impossible (probability 0): {evidence_text(model, core)}.")
