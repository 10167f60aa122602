"""The likelihood of sequences under a hidden Markov model, as a problem for EM. Baum (1972)."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError
from tercet.learners.graphical.emissions import Dirichlet
from tercet.optimizers.expectation import ExpectationMaximization
from tercet.representations.sequences.chain import Chain, Lattice
from tercet.representations.sequences.models import HiddenChain, Symbols

_TRIAL_STEPS, _TRIAL_RUN = 20_000, 500
_TRIAL = ExpectationMaximization(max_iter=15, tol=1e-5)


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

    def best_start(self, generator: np.random.RandomState, n_trials: int) -> HiddenChain:
        """Climb a little from several starts, and return where the best has got to."""
        if n_trials == 1:
            return self.start(generator)
        trials = [_TRIAL.ascend(self, self.start(generator, at)) for at in range(n_trials)]
        return _softened(max(trials, key=lambda trial: trial.history[-1]).solution)

    def expect(self, model: HiddenChain) -> tuple[float, Expected]:
        lattice, emissions = self._lattice, model.emissions

        def scores(at: slice) -> Matrix:
            found: Matrix = self._learner.scores(emissions, at)
            if self._labels is not None:
                labels = self._labels[at, None]
                found[(labels >= 0) & (labels != np.arange(lattice.n_states))] = -np.inf
            return found

        def sums(at: slice, posteriors: Matrix) -> tuple[Vector, Any]:
            starts = posteriors[lattice.is_first[at].nonzero()[0]].sum(axis=0)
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


def trial_runs(lengths: Indices) -> tuple[Indices, Indices] | None:
    """If there are many steps, return those of short runs from all over, and the runs' lengths."""
    if (n_steps := lengths.sum()) <= _TRIAL_STEPS:
        return None
    firsts = np.linspace(0, n_steps - _TRIAL_RUN, _TRIAL_STEPS // _TRIAL_RUN).astype(int)
    picks = (firsts[:, None] + np.arange(_TRIAL_RUN)).ravel()
    is_first = np.isin(picks, np.r_[firsts, np.cumsum(lengths)])  # a run ends with its sequence
    return picks, np.diff(np.flatnonzero(is_first), append=len(picks))


def refuse_impossible(logs: Vector) -> None:
    if not np.isfinite(logs).all():
        raise DataError(
            f"Sequence {np.isfinite(logs).argmin():,} is impossible under the model: every path "
            "takes a start, a transition or an emission of probability 0."
        )


def _softened(model: HiddenChain) -> HiddenChain:
    """Give back some chance to what a trial on part of the steps all but ruled out."""

    def softened(logs: Array) -> Array:
        return kernel_array(np.log(0.99 * np.exp(logs) + 0.01 / logs.shape[-1]))

    chain, emissions = model.chain, model.emissions
    if isinstance(emissions, Symbols):
        emissions = Symbols(kernel_array(softened(emissions.log_chances.T).T))
    return HiddenChain(Chain(softened(chain.log_start), softened(chain.log_moves)), emissions)
