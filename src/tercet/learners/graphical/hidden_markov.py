"""The hidden Markov model."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, kernel_array
from tercet.core.errors import DataError, ParameterError, listing
from tercet.core.parameters import check_number
from tercet.core.pool import single_threaded_blas, threads
from tercet.learners.base import as_data_errors
from tercet.learners.density.components import COVARIANCE_TYPES
from tercet.learners.graphical.baum_welch import BaumWelch, refuse_impossible, trial_runs
from tercet.learners.graphical.emissions import (
    Dirichlet,
    GaussianLearner,
    SymbolLearner,
    covariances_of,
    given_gaussians,
)
from tercet.learners.graphical.sequence_base import SequenceEstimator, given_chances, given_names
from tercet.learners.unsupervised import check_choice, generator_of
from tercet.optimizers.expectation import ExpectationMaximization
from tercet.representations.sequences.chain import Chain, Lattice, Scorer
from tercet.representations.sequences.markov import first_order, long_run
from tercet.representations.sequences.models import HiddenChain, Mixtures, Symbols
from tercet.tables.frames import column_names, is_frame, values_of
from tercet.tables.schema import Column, Schema
from tercet.tables.sequences import UNSEEN, Sequences, codes_of, learn_symbols

_EMISSIONS = ("auto", "categorical", "gaussian", "mixture")


class HiddenMarkovModel(SequenceEstimator[HiddenChain]):
    """A Markov chain of hidden states, each of which emits a symbol or a row. Rabiner (1989).

    X is one sequence (a string, a flat list, an array, a series or a frame), which `lengths` may
    cut into several, or it is a list of sequences. Results for each step come in the same form.

    Parameters
    ----------
    n_states : How many states Baum-Welch learns. With labels, there is one for each label.
    emissions : "categorical", "gaussian", or "mixture" of `n_components` Gaussians for each state.
        "auto" is categorical for text and for one column of integers, and otherwise Gaussian.
    covariance_type : "diag", "full", "spherical" or "tied".
    min_variance : The least variance in any direction, as a share of the columns' own.
    alpha : Added to every count. The default is 0.1 with labels, and 1e-8 without.
    n_init : Baum-Welch tries this many starts briefly on up to 20,000 steps, and takes the best.
    max_iter, tol : It ends when an iteration adds less than `tol` to a step's mean log likelihood.
    warm_start : Start from the present parameters. Probabilities of 0 then stay 0.

    >>> steps = [0.1, -0.2, 0.0, 5.1, 4.8, 5.0, 0.2]
    >>> model = HiddenMarkovModel().fit(steps, ["low"] * 3 + ["high"] * 3 + ["low"])
    >>> model.predict([4.9, 5.2, -0.1]).tolist()
    ['high', 'high', 'low']
    """

    states_: Array
    symbols_: Array

    def __init__(
        self,
        n_states: int = 2,
        emissions: str = "auto",
        *,
        n_components: int = 2,
        covariance_type: str = "diag",
        min_variance: float = 1e-6,
        alpha: float | None = None,
        n_init: int = 4,
        max_iter: int = 500,
        tol: float = 1e-6,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_states = n_states
        self.emissions = emissions
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.min_variance = min_variance
        self.alpha = alpha
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def pairings(cls) -> dict[str, list[str]]:
        return {"Likelihood": ["ExpectationMaximization"]}

    @classmethod
    def from_parameters(
        cls,
        start: Any,
        transitions: Any,
        *,
        emission_probabilities: Any = None,
        symbols: Sequence[Any] | None = None,
        means: Any = None,
        covariances: Any = None,
        weights: Any = None,
        states: Sequence[Any] | None = None,
        **settings: Any,
    ) -> Self:
        """Build a model from arrays shaped as the fitted attributes are. `fit` goes on from it."""
        count = len(transitions)
        chances = (
            given_chances("start", start, count),
            given_chances("transitions", transitions, count, count),
        )
        self = cls(count, **{"warm_start": True, **settings})
        emissions: Symbols | Mixtures
        with np.errstate(divide="ignore"):
            if (emission_probabilities is None) == (means is None or covariances is None):
                raise ParameterError("Give emission_probabilities, or else means and covariances.")
            if emission_probabilities is not None:
                table = given_chances("emission_probabilities", emission_probabilities, count, -1)
                self.symbols_ = given_names("symbols", symbols, table.shape[1])
                self.emissions, emissions = "categorical", Symbols(kernel_array(np.log(table.T)))
            else:
                emissions = self._given_gaussians(count, means, covariances, weights)
            self.representation_ = HiddenChain(Chain(*map(np.log, chances)), emissions)
        self.states_ = given_names("states", states, count)
        return self

    def _given_gaussians(self, count: int, means: Any, covariances: Any, weights: Any) -> Mixtures:
        shares = (
            np.ones((count, 1)) if weights is None else given_chances("weights", weights, count, -1)
        )
        gaussians = given_gaussians(shares.size, means, covariances)
        is_full = not gaussians.is_diagonal
        self.emissions = "gaussian" if weights is None else "mixture"
        self.n_components = self.n_components if weights is None else shares.shape[1]
        if is_full != (self.covariance_type in ("full", "tied")):
            self.covariance_type = "full" if is_full else "diag"
        return Mixtures(np.log(shares), gaussians)

    def fit(self, X: Any, y: Any = None, lengths: Any = None) -> Self:
        """Count from the states in y, or learn by Baum-Welch those that are None or not given.

        `history_` has a step's mean log likelihood, with the log prior, at each iteration.
        """
        self._check_parameters()
        is_warm = self.warm_start and "representation_" in vars(self)
        sequences = self._sequences(X, lengths, is_new=not is_warm)
        if not is_warm:
            self.__dict__.pop("representation_", None)
            self.__dict__.pop("symbols_", None)
            if self._is_categorical(sequences):
                self.symbols_ = learn_symbols(sequences.symbols)
        steps, labels = self._steps(sequences, is_strict=True), self._labels(y, sequences, is_warm)
        loop = ExpectationMaximization(self.max_iter, self.tol)
        with threads(self.n_jobs), single_threaded_blas():
            problem = self._problem(steps, sequences.full_lengths, labels, is_warm)
            start = (
                self.representation_ if is_warm else self._start(problem, steps, sequences, labels)
            )
            is_counting = labels is not None and labels.min() >= 0 and self.emissions != "mixture"
            ascent = (ExpectationMaximization(1) if is_counting else loop).ascend(problem, start)
        if not is_counting:
            self._warn_unless_converged(ascent.stop, "Raise max_iter or tol.")
        self.representation_ = ascent.solution
        self.history_, self.n_iter_ = ascent.history, ascent.n_iterations
        return self

    def score_samples(self, X: Any, lengths: Any = None) -> Vector:
        """Return the log likelihood of each sequence."""
        sequences, lattice, scorer = self._prepared(X, lengths)
        with threads(self.n_jobs):
            return sequences.by_sequence(lattice.log_normalizers(self._model.chain, scorer))

    def score(self, X: Any, y: None = None, lengths: Any = None) -> float:
        """Return the log likelihood of all the sequences."""
        return float(self.score_samples(X, lengths).sum())

    def decode(self, X: Any, lengths: Any = None) -> tuple[float, Any]:
        """Return the log probability of the likeliest paths together with X, and their states."""
        sequences, lattice, scorer = self._prepared(X, lengths)
        with threads(self.n_jobs):
            logs, path = lattice.decode(self._model.chain, scorer)
        refuse_impossible(sequences.by_sequence(logs))
        return float(logs.sum()), sequences.shaped(self.states_.take(path))

    def predict(self, X: Any, lengths: Any = None) -> Any:
        """Return the states of the likeliest path, by Viterbi's algorithm."""
        return self.decode(X, lengths)[1]

    def predict_proba(self, X: Any, lengths: Any = None) -> Any:
        """Return each step's probability of each of `states_`, given its whole sequence."""
        sequences, lattice, scorer = self._prepared(X, lengths)
        with threads(self.n_jobs):
            logs, posteriors = lattice.posteriors(self._model.chain, scorer)
        refuse_impossible(sequences.by_sequence(logs))
        return sequences.shaped(posteriors)

    def sample(self, n_steps: int = 1, *, random_state: Any = None) -> tuple[Array, Array]:
        """Draw one sequence, and its states."""
        check_number("n_steps", n_steps, "[1, inf)", whole=True)
        chain, generator = first_order(self.start_, self.transitions_), generator_of(random_state)
        states = chain.draw(len(self.states_), generator.random_sample(n_steps))
        emitted: Array = self._model.emissions.draw(states, generator)
        return self.symbols_[emitted] if "symbols_" in vars(self) else emitted, self.states_[states]

    def stationary_distribution(self) -> Vector:
        """Return the share of each of `states_` in the long run."""
        moves = self.transitions_
        return long_run(lambda shares: shares @ moves, self.start_)

    @property
    def start_(self) -> Vector:
        """Return the probability of starting in each of `states_`."""
        return np.exp(self._model.chain.log_start)

    @property
    def transitions_(self) -> Matrix:
        """Return the probability of each state (down) being followed by each (across)."""
        return np.exp(self._model.chain.log_moves)

    @property
    def emission_probabilities_(self) -> Matrix:
        """Return (states, symbols)."""
        return np.asarray(np.exp(self._emitting(Symbols).log_chances.T))

    @property
    def weights_(self) -> Matrix:
        """Return (states, components)."""
        return np.asarray(np.exp(self._emitting(Mixtures).log_weights))

    @property
    def means_(self) -> Array:
        """Return (states, columns), or for mixtures (states, components, columns)."""
        return self._by_state(self._emitting(Mixtures).gaussians.means)

    @property
    def covariances_(self) -> Array:
        """Return variances shaped as `means_`, or for "full" and "tied" a matrix for each mean."""
        return self._by_state(covariances_of(self._emitting(Mixtures)))

    def _emitting(self, kind: type) -> Any:
        if not isinstance(self._model.emissions, kind):
            raise AttributeError("This model's kind of emissions has no such parameters.")
        return self._model.emissions

    def _by_state(self, array: Array) -> Array:
        shape = self.weights_.shape
        return array if shape[1] == 1 else array.reshape(*shape, *array.shape[1:])

    def _check_parameters(self) -> None:
        check_choice("emissions", self.emissions, _EMISSIONS)
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        for name in ("n_states", "n_components", "n_init"):
            check_number(name, getattr(self, name), "[1, inf)", whole=True)
        check_number("min_variance", self.min_variance, "[1e-14, inf)")
        check_number("alpha", self.alpha or 0, "[0, inf)")

    def _sequences(self, X: Any, lengths: Any, is_new: bool = False) -> Sequences:
        """Match the columns of frames of numbers by name."""
        is_nested = isinstance(X, list | tuple) and len(X) > 0
        first = X[0] if is_nested else X
        if is_new:
            self.__dict__.pop("feature_names_in_", None)
            if is_frame(first) and first.shape[1] > 1:
                self.feature_names_in_ = np.array(column_names(first), object)
        if is_nested and _are_even_lists_of_numbers(X):
            X = np.array(X) if self._are_rows(first, lengths, is_new) else X
        elif is_frame(first) and "feature_names_in_" in vars(self):
            schema = Schema(tuple(Column(name, "number") for name in self.feature_names_in_))
            X = (
                [values_of(x, schema).matrix for x in X]
                if is_nested
                else values_of(X, schema).matrix
            )
        return Sequences.of(X, lengths)

    def _are_rows(self, first: Sequence[Any], lengths: Any, is_new: bool) -> bool:
        """Tell whether lists of equal length are the steps of one sequence, or sequences."""
        if lengths is not None or len(first) == 1:
            return True
        if not is_new:
            emissions = self._model.emissions
            return isinstance(emissions, Mixtures) and emissions.gaussians.n_features > 1
        if self.emissions == "categorical" or (self.emissions == "auto" and type(first[0]) is int):
            return False
        raise DataError(
            "These lists could be the rows of one sequence, or several sequences. Give the first "
            "as one 2-D array, and the second as a list of arrays."
        )

    def _is_categorical(self, sequences: Sequences) -> bool:
        steps = sequences.steps
        if self.emissions != "auto" or steps.size > len(steps):
            return self.emissions == "categorical"
        return (learn_symbols(steps.ravel()) if steps.dtype == object else steps).dtype.kind != "f"

    def _steps(self, sequences: Sequences, is_strict: bool = False) -> Array:
        if "symbols_" in vars(self):
            codes = codes_of(sequences.symbols, self.symbols_)
            if is_strict and (codes.max() < 0 or codes.min() == UNSEEN):
                new = listing(dict.fromkeys(sequences.symbols[codes < 0].tolist()))
                raise DataError(f"The model has no symbol for {new}.")
            return codes
        with as_data_errors():
            rows = kernel_array(sequences.steps).reshape(len(sequences.steps), -1)
        if not np.isfinite(rows).all():
            step = np.isfinite(rows).all(axis=1).argmin()
            raise DataError(f"Step {step:,} has a gap or infinity. Fill it, or cut the sequence.")
        return rows

    def _labels(self, y: Any, sequences: Sequences, is_warm: bool) -> Indices | None:
        if y is None:
            self.states_ = self.states_ if is_warm else np.arange(self.n_states)
            return None
        given = Sequences.of(y, name="y")
        if len(given.steps) != len(sequences.steps) or (
            given.is_nested and not np.array_equal(given.lengths, sequences.lengths)
        ):
            raise DataError("y must have a state, or None, for each step. Pass lengths by name.")
        self.states_ = self.states_ if is_warm else learn_symbols(given.symbols)
        labels = codes_of(given.symbols, self.states_)
        if labels.max() < 0 or labels.min() == UNSEEN:
            raise DataError(f"y must name the states {listing(self.states_.tolist())}, or none.")
        return labels

    def _problem(
        self, steps: Array, lengths: Indices, labels: Indices | None, is_warm: bool = False
    ) -> BaumWelch:
        n_states = len(self.states_)
        prior = Dirichlet((1e-8 if labels is None else 0.1) if self.alpha is None else self.alpha)
        learner: SymbolLearner | GaussianLearner
        if "symbols_" in vars(self):
            learner = SymbolLearner(steps, len(self.symbols_), prior)
        else:
            count = self.n_components if self.emissions == "mixture" else 1
            count = self.weights_.shape[1] if is_warm else count
            settings = self.covariance_type, self.min_variance, prior
            learner = GaussianLearner(steps, n_states, count, *settings)
        return BaumWelch(lengths, labels, n_states, learner, prior)

    def _start(
        self, problem: BaumWelch, steps: Array, sequences: Sequences, labels: Indices | None
    ) -> HiddenChain:
        generator = generator_of(self.random_state)
        if labels is not None:
            return problem.start(generator)
        if runs := trial_runs(sequences.lengths):
            problem = self._problem(steps[runs[0]], runs[1], None)
        return problem.best_start(generator, self.n_init)

    def _prepared(self, X: Any, lengths: Any) -> tuple[Sequences, Lattice, Scorer]:
        model, sequences = self._model, self._sequences(X, lengths)
        lattice = Lattice(sequences.full_lengths, model.chain.n_states)
        return sequences, lattice, model.scorer(self._steps(sequences))


def _are_even_lists_of_numbers(X: Sequence[Any]) -> bool:
    return all(isinstance(part, list | tuple) and len(part) == len(X[0]) > 0 for part in X) and (
        isinstance(X[0][0], int | float | np.number)
    )
