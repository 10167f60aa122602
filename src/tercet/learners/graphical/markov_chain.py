"""The Markov chain."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Vector
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.parameters import check_number
from tercet.learners.graphical.sequence_base import SequenceEstimator, given_chances, given_names
from tercet.learners.unsupervised import generator_of
from tercet.representations.sequences.markov import Grams, first_order, fits, grams_of
from tercet.tables.sequences import GAP, Sequences, codes_of, learn_symbols

_MOST_CELLS = 10**8


class MarkovChain(SequenceEstimator[Grams]):
    """Each symbol depends on the `order` symbols before it. `alpha` is added to every count.

    X is one sequence (a string, a flat list, an array or a series), which `lengths` may cut into
    several, or it is a list of sequences.

    >>> chain = MarkovChain().fit("abaab")
    >>> chain.next_probabilities("a").round(3).tolist()
    [0.333, 0.667]
    >>> chain.stationary_distribution().round(3).tolist()
    [0.6, 0.4]
    """

    states_: Array

    def __init__(self, order: int = 1, *, alpha: float = 0.0) -> None:
        self.order = order
        self.alpha = alpha

    @classmethod
    def from_transitions(
        cls, transitions: Any, states: Sequence[Any] | None = None, start: Any = None
    ) -> Self:
        """Build a chain of order 1. transitions[i][j] is the probability that j follows i."""
        self, count = cls(), len(transitions)
        moves = given_chances("transitions", transitions, count, count)
        start = np.full(count, 1 / count) if start is None else given_chances("start", start, count)
        self.states_, self.representation_ = (
            given_names("states", states, count),
            first_order(start, moves),
        )
        return self

    def fit(self, X: Any, y: None = None, lengths: Any = None) -> Self:
        """Count what follows each run of symbols."""
        check_number("order", self.order, "[0, inf)", whole=True)
        check_number("alpha", self.alpha, "[0, inf)")
        if y is not None:
            raise DataError("A MarkovChain has no y. Pass lengths by name.")
        sequences, order = Sequences.of(X, lengths), int(self.order)
        states = learn_symbols(sequences.symbols)
        codes = _known_codes(sequences.symbols, states)
        if not fits(len(states), order):
            raise ParameterError(
                f"order={order} is too high for {len(states):,} symbols: (symbols + 1) to the "
                "power order + 1 must be below 2**63."
            )
        grams = grams_of(codes, sequences.lengths, len(states), order)
        grams, counts = np.unique(grams, return_counts=True)
        self.states_ = states
        self.representation_ = Grams(len(states), order, self.alpha, grams, counts.astype(float))
        return self

    @property
    def transitions_(self) -> Array:
        """Return the probabilities, with an axis for each earlier symbol, then the next one's."""
        model = self._model
        if model.n_symbols ** (model.order + 1) > _MOST_CELLS:
            raise AttributeError("transitions_ would be too large. Use next_probabilities.")
        shape = (model.n_symbols,) * (model.order + 1)
        return model.next_chances(model.full_contexts()).reshape(shape)

    def next_probabilities(self, history: Any = ()) -> Vector:
        """Return the probability of each of `states_` after a history, or at the start."""
        return np.asarray(self._model.next_chances(np.array([self._context(history)]))[0])

    def stationary_distribution(self) -> Vector:
        """Return the share of each of `states_` in the long run."""
        return self._model.stationary()

    def score_samples(self, X: Any, lengths: Any = None) -> Vector:
        """Return the log probability of each sequence."""
        model, sequences = self._model, Sequences.of(X, lengths)
        codes = _known_codes(sequences.symbols, self.states_)
        chances = model.chances(grams_of(codes, sequences.lengths, model.n_symbols, model.order))
        starts = np.cumsum(sequences.full_lengths) - sequences.full_lengths
        with np.errstate(divide="ignore"):
            return sequences.by_sequence(np.add.reduceat(np.log(chances), starts))

    def score(self, X: Any, y: None = None, lengths: Any = None) -> float:
        """Return the log probability of all the sequences."""
        return float(self.score_samples(X, lengths).sum())

    def sample(self, n_steps: int = 1, *, history: Any = (), random_state: Any = None) -> Array:
        """Draw a sequence from the start, or the steps that follow a history."""
        check_number("n_steps", n_steps, "[1, inf)", whole=True)
        fractions = generator_of(random_state).random_sample(n_steps)
        return self.states_[self._model.draw(self._context(history), fractions)]

    def _context(self, history: Any) -> int:
        model = self._model
        if np.isscalar(history) and history in self.states_.tolist():
            history = [history]
        if not len(history):
            return model.context_after(np.zeros(0, np.int64))
        return model.context_after(_known_codes(Sequences.of(history).symbols, self.states_))


def _known_codes(cells: Array, states: Array) -> Indices:
    codes = codes_of(cells, states)
    if codes[at := int(codes.argmin())] == GAP:
        raise DataError(f"Step {at:,} is a gap. Cut the sequence there, or give it a symbol.")
    if codes[at] < 0:
        raise DataError(
            f"Step {at:,} has the unknown state {cells[at : at + 1].tolist()[0]!r}. The states are "
            f"{listing(states.tolist(), 12)}."
        )
    return codes
