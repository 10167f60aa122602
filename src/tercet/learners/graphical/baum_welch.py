"""The likelihood of sequences under a hidden Markov model, as a problem for EM. Baum (1972)."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.errors import DataError
from tercet.learners.graphical.emissions import Dirichlet
from tercet.representations.sequences.chain import Chain, Lattice
from tercet.representations.sequences.models import HiddenChain


class Expected(NamedTuple):
    before: HiddenChain
    starts: Vector
    moves: Matrix
    emitted: Any


class BaumWelch:
    """`labels` holds each step's state where that is known, and is below 0 elsewhere."""

    def __init__(
        self,
        lengths: Indices,
        labels: Indices | None,
        n_states: int,
        learner: Any,
        prior: Dirichlet,
    ) -> None:
        self._lattice, self._labels = Lattice(lengths, n_states), labels
        self._learner, self._prior = learner, prior

    def start(self, generator: np.random.RandomState, attempt: int = 0) -> HiddenChain:
        """States start out inclined to last, as most do. A later attempt tries the opposite."""
        count = self._lattice.n_states
        moves = np.ones((count, count))
        if self._labels is None:
            moves = generator.gamma(4.0, 0.25, moves.shape)
            moves[np.diag_indices(count)] = (2 * count, 0.1, count, 6 * count)[attempt % 4]
        chain = Chain(np.full(count, -np.log(count)), np.log(moves / moves.sum(1, keepdims=True)))
        return HiddenChain(chain, self._learner.start(count, self._labels, generator))

    def expect(self, model: HiddenChain) -> tuple[float, Expected]:
        lattice, emissions = self._lattice, model.emissions

        def scores(at: slice) -> Matrix:
            found: Matrix = self._learner.scores(emissions, at)
            if self._labels is not None:
                labels = self._labels[at, None]
                found[(labels >= 0) & (labels != np.arange(lattice.n_states))] = -np.inf
            return found

        def sums(at: slice, posteriors: Matrix) -> tuple[Vector, Any]:
            starts = posteriors[np.flatnonzero(lattice.is_first[at])].sum(axis=0)
            return starts, self._learner.sums(emissions, at, posteriors)

        smoothed = lattice.smooth(model.chain, scores, sums)
        refuse_impossible(smoothed.log_normalizers)
        starts, emitted = (
            functools.reduce(operator.iadd, parts) for parts in zip(*smoothed.results, strict=True)
        )
        log_prior = sum(
            map(self._prior.log_density, (model.chain.log_start, model.chain.log_moves))
        )
        total = smoothed.log_normalizers.sum() + log_prior + self._learner.log_prior(emissions)
        return total / lattice.n_steps, Expected(model, starts, smoothed.moves, emitted)

    def maximize(self, expected: Expected) -> HiddenChain:
        before = expected.before
        chain = Chain(
            self._prior.maximize(expected.starts, before.chain.log_start),
            self._prior.maximize(expected.moves, before.chain.log_moves),
        )
        return HiddenChain(chain, self._learner.maximize(expected.emitted, before.emissions))


def refuse_impossible(logs: Vector) -> None:
    if not np.isfinite(logs).all():
        raise DataError(
            f"Sequence {np.isfinite(logs).argmin():,} is impossible under the model: every path "
            "takes a start, a transition or an emission of probability 0."
        )
