"""The conditional random field on a chain."""

import itertools
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix
from tercet.core.errors import DataError
from tercet.core.pool import threads
from tercet.learners.graphical.chain_loss import ChainLoss
from tercet.learners.graphical.penalized import (
    checked_pairing,
    log_linear_pairings,
    minimize_penalized,
)
from tercet.learners.graphical.sequence_base import SequenceEstimator
from tercet.metrics.tagging import token_scores
from tercet.objectives import L2, LogLoss
from tercet.representations.sequences.chain import Chain, Lattice, Scorer
from tercet.representations.sequences.models import FeatureChain
from tercet.tables.sequences import Sequences, codes_of, learn_symbols
from tercet.tables.token_features import tokens_of

_PRIOR_VARIANCE = 5.0
_MOST_LABELS = 2000


class ConditionalRandomField(SequenceEstimator[FeatureChain]):
    """Tags whole sequences. Lafferty, McCallum and Pereira (2001).

    p(labels | tokens) is proportional to exp(the sum of each label's weights on its token's
    features, and of a weight for each pair of neighbouring labels).

    X is a list of sequences of tokens, and y a list of their lists of labels. A token is a list of
    features' names, a dict (text gives the feature key=text, and a number is its key's value), a
    row of numbers, or a plain word, which gets `tercet.word_features`.

    Parameters
    ----------
    objective : `LogLoss()`, the mean over the sequences of -log p(labels | tokens), plus penalties.
        The default adds `L2(0.2 / sequences)`: a Gaussian prior of variance 5 on each weight.
    optimizer : `QuasiNewton`, `ConjugateGradient`, or for L1 `ProximalGradient`.
    all_pairs : Give each feature a weight for every label, and not only for those it was seen with.

    >>> X, y = [["dogs", "bark"], ["the", "bark"]], [["NOUN", "VERB"], ["DET", "NOUN"]]
    >>> ConditionalRandomField().fit(X, y).predict([["the", "dogs", "bark"]])
    [['DET', 'NOUN', 'VERB']]
    """

    classes_: Array

    def __init__(
        self,
        objective: Any = None,
        optimizer: Any = None,
        *,
        all_pairs: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.objective = objective
        self.optimizer = optimizer
        self.all_pairs = all_pairs
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return log_linear_pairings()

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from sequences and their labels. `history_` has the objective at each iteration."""
        tokens = tokens_of(X)
        given = _labels_for(tokens.lengths, y)
        classes = learn_symbols(given)
        if (labels := codes_of(given, classes)).min() < 0:
            raise DataError(f"Token {labels.argmin():,} has no label.")
        if len(classes) > _MOST_LABELS:
            raise DataError(f"There are {len(classes):,} labels. The limit is {_MOST_LABELS:,}.")
        lengths = tokens.lengths[tokens.lengths > 0]
        default = LogLoss() + L2(1 / (_PRIOR_VARIANCE * len(lengths)))
        objective = default if self.objective is None else self.objective
        pairing = checked_pairing(objective, self.optimizer, tol=1e-3)
        features, matrix = tokens.learned_matrix()
        with threads(self.n_jobs):
            loss = ChainLoss(matrix, labels, lengths, len(classes), self.all_pairs)
            outcome = minimize_penalized(loss, loss.curvatures, *pairing)
        self._warn_unless_converged(outcome.stop, "Give the optimizer a higher max_iter.")
        self.classes_, self.representation_ = classes, loss.model(outcome.solution, features)
        self.history_, self.n_iter_ = outcome.history, outcome.n_iterations
        return self

    def predict(self, X: Any) -> list[list[Any]]:
        """Return each sequence's likeliest labels."""
        return [labels.tolist() for labels in self._by_sequence(X, self._best_labels)]

    def predict_proba(self, X: Any) -> list[Matrix]:
        """Return, for each sequence, each token's probability of each of `classes_`."""
        return self._by_sequence(X, lambda *parts: Lattice.posteriors(*parts)[1])

    def score(self, X: Any, y: Any) -> float:
        """Return the share of tokens that get the right label."""
        return token_scores(y, self.predict(X)).f1

    @property
    def transitions_(self) -> Matrix:
        """Return the weight of each label (down) being followed by each (across)."""
        return self._model.chain.log_moves

    @property
    def weights_(self) -> dict[tuple[str, Any], float]:
        """Return the weight of each pair of a feature and a label, if it is not 0."""
        model, classes = self._model, self.classes_.tolist()
        cells = model.weights.to_scipy().tocoo()
        entries = zip(cells.row.tolist(), cells.col.tolist(), cells.data.tolist(), strict=True)
        return {(model.features[row], classes[label]): weight for row, label, weight in entries}

    def _best_labels(self, lattice: Lattice, chain: Chain, scorer: Scorer) -> Array:
        return self.classes_.take(lattice.decode(chain, scorer)[1])

    def _by_sequence(self, X: Any, by_token: Any) -> list[Array]:
        model, tokens = self._model, tokens_of(X)
        if not len(tokens.counts):
            return [np.zeros((0, model.chain.n_states)) for _ in tokens.lengths]
        lattice = Lattice(tokens.lengths[tokens.lengths > 0], model.chain.n_states)
        scorer = model.scorer(tokens.names, tokens.values, tokens.counts)
        with threads(self.n_jobs):
            found = by_token(lattice, model.chain, scorer)
        ends = itertools.accumulate(tokens.lengths.tolist(), initial=0)
        return [found[start:stop] for start, stop in itertools.pairwise(ends)]


def _labels_for(lengths: Indices, y: Any) -> Array:
    given = None if y is None or not lengths.any() else Sequences.of(list(y), name="y")
    if given is None or not given.is_nested or len(given.lengths) != len(lengths):
        raise DataError(
            f"y must have a list of labels for each of the {len(lengths):,} sequences of X, which "
            "must not all be empty."
        )
    for at in np.flatnonzero(given.lengths != lengths):
        raise DataError(
            f"Sequence {at:,} has {lengths[at]} tokens, but {given.lengths[at]} labels."
        )
    return given.symbols
