"""A chain of states with a score for each start and move, and exact inference along it.

A hidden Markov model and a conditional random field differ only in where the steps' scores come
from, so inference takes those as a function. Rabiner (1989).
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, aligned_zeros, expect_array, kernel_array
from tercet.core.pool import map_shards, parallel_map
from tercet.representations.sequences import chain_kernels as kernels
from tercet.representations.sequences.chain_kernels import LANES, Trellis

Result = TypeVar("Result")
# The log score of each state, for a range of steps. Columns past the last state are passed over.
Scorer: TypeAlias = Callable[[slice], Matrix]

_BLOCK_CELLS = 2**15
_MOVES_IN_A_CALL = 2 * 10**7
_MOST_BATCHES = 32


@dataclass(frozen=True, eq=False)
class Chain:
    """A path's log score is its start's, its moves' and its steps'. Minus infinity forbids."""

    log_start: Vector
    log_moves: Matrix  # (from, to)

    def __post_init__(self) -> None:
        expect_array("log_start", self.log_start, np.float64, None)
        expect_array("log_moves", self.log_moves, np.float64, self.n_states, self.n_states)
        if not (math.isfinite(self.log_start.max()) and math.isfinite(self.log_moves.max())):
            raise ValueError("A chain needs a possible start and move, and no NaN or infinity.")

    @property
    def n_states(self) -> int:
        return len(self.log_start)

    @cached_property
    def linear(self) -> "_Form":
        """Return probabilities, scaled so that a message's sum cannot grow."""
        start_shift, peak = self.log_start.max(), self.log_moves.max()
        moves = np.exp(self.log_moves - peak)
        moves /= (most := moves.sum(axis=1).max())
        start = np.exp(self.log_start - start_shift)
        return _Form.of(start, moves, start_shift, peak + math.log(most))

    @cached_property
    def in_logs(self) -> "_Form":
        return _Form.of(self.log_start, self.log_moves, 0.0, 0.0)


class _Form(NamedTuple):
    """A chain as kernels take it, and what its starts and moves were lowered by, in logs."""

    start: Vector
    moves: Matrix
    arrivals: Matrix
    start_shift: float
    move_shift: float

    @classmethod
    def of(cls, start: Vector, moves: Matrix, start_shift: float, move_shift: float) -> "_Form":
        count = len(start)
        rows = padded_zeros(2 * count + 1, count)
        rows[:, :count] = np.concatenate([moves, moves.T, start[None]])
        return cls(rows[-1], rows[:count], rows[count:-1], start_shift, move_shift)


def padded_zeros(n_rows: int, n_columns: int) -> Matrix:
    """Return zeros whose rows are whole vectors."""
    return aligned_zeros((n_rows, -(-n_columns // LANES) * LANES), np.float64)


class Smoothed(NamedTuple, Generic[Result]):
    log_normalizers: Vector  # for each sequence: minus infinity if no path is possible
    moves: Matrix  # (from, to): the expected number of each move in all
    results: list[Result]


class Lattice:
    """Sequences, none empty, laid end to end, with work space that lasts from pass to pass.

    Threads take batches of whole sequences, which do not depend on how many threads there are.
    """

    def __init__(self, lengths: Indices, n_states: int) -> None:
        self.ends, self.n_states = lengths.cumsum(), n_states
        self.starts, self.n_steps = self.ends - lengths, int(self.ends[-1])
        self.is_first = np.zeros(self.n_steps + 1, bool)
        self.is_first[self.starts] = self.is_first[-1] = True
        self._nanoseconds = self.n_steps * (20 + 2 * n_states + n_states**2 / 8)
        count = int(min(_MOST_BATCHES, 1 + self._nanoseconds // 500_000))
        self._batches = [slice(0, len(lengths))]
        if count > 1:
            cuts = np.searchsorted(self.starts, np.arange(count + 1) * self.n_steps // count)
            self._batches = list(itertools.starmap(slice, itertools.pairwise(np.unique(cuts))))
        self._trellises: dict[int, Trellis] = {}

    def smooth(
        self, chain: Chain, scorer: Scorer, use: Callable[[slice, Matrix], Result]
    ) -> Smoothed[Result]:
        """Run forward-backward, and hand each batch's steps and posteriors to `use`.

        Those are only valid until the next pass.
        """

        def smooth_batch(batch: slice) -> tuple[Vector, Matrix, Result]:
            pairs = padded_zeros(self.n_states, self.n_states)
            log_normalizers, moves = self._passes(chain, scorer, batch, pairs, True)
            return log_normalizers, moves, use(self._steps(batch), self._trellis(batch).posteriors)

        normalizers, moves, results = zip(*self._map(smooth_batch), strict=True)
        return Smoothed(np.concatenate(normalizers), sum(moves[1:], moves[0]), list(results))

    def posteriors(self, chain: Chain, scorer: Scorer) -> tuple[Vector, Matrix]:
        """Return the log normalizers, and each step's probability of each state."""
        no_pairs = np.zeros((0, LANES))
        logs = self._map(lambda batch: self._passes(chain, scorer, batch, no_pairs, True)[0])
        parts = [self._trellis(batch).posteriors for batch in self._batches]
        return np.concatenate(logs), parts[0] if len(parts) == 1 else np.concatenate(parts)

    def log_normalizers(self, chain: Chain, scorer: Scorer) -> Vector:
        """Return the log of the sum over each sequence's paths."""
        # Where any state can follow any other, a state that underflows is made good at once.
        may_starve = max(np.ptp(chain.log_start), np.ptp(chain.log_moves)) > 200
        arguments = np.zeros((0, LANES)), bool(may_starve)
        return np.concatenate(self._map(lambda at: self._passes(chain, scorer, at, *arguments)[0]))

    def decode(self, chain: Chain, scorer: Scorer) -> tuple[Vector, Indices]:
        """Return the log score of each sequence's best path, and the state of each step on it."""
        self._expect_states(chain)
        path, form = np.empty(self.n_steps, np.int64), chain.in_logs

        def decode_batch(batch: slice) -> Vector:
            steps = self._steps(batch)
            is_first = self.is_first[steps.start : steps.stop + 1]
            bests, carried = np.empty((len(is_first) - 1, self.n_states)), form.moves[0].copy()
            self._score_blocks(scorer, steps, lambda at, scores: self._copy(scores, bests[at]))
            for piece in itertools.starmap(slice, self._pieces(len(bests))):
                kernels.best_forward(form.start, form.moves, is_first[piece], bests[piece], carried)
            kernels.best_backward(form.arrivals, is_first, bests, path[steps])
            return np.asarray(bests[self.ends[batch] - 1 - steps.start].max(axis=1))

        return np.concatenate(self._map(decode_batch)), path

    def _expect_states(self, chain: Chain) -> None:
        expect_array("log_start", chain.log_start, np.float64, self.n_states)

    def _map(self, function: Callable[[slice], Result]) -> list[Result]:
        return parallel_map(function, self._batches, self._nanoseconds)

    def _steps(self, batch: slice) -> slice:
        return slice(int(self.starts[batch.start]), int(self.ends[batch.stop - 1]))

    def _trellis(self, batch: slice) -> Trellis:
        if batch.start not in self._trellises:
            steps = self._steps(batch)
            n_steps = steps.stop - steps.start
            n_cells = n_steps * self.n_states
            forward, shares = np.zeros((2, n_cells + LANES))
            self._trellises[batch.start] = Trellis(
                self.is_first[steps.start : steps.stop + 1],
                forward[:n_cells].reshape(n_steps, -1),
                shares[:n_cells].reshape(n_steps, -1),
                shares[LANES:].reshape(n_steps, -1),
                np.empty(n_steps),
                np.empty(n_steps),
                padded_zeros(3, self.n_states),
            )
        return self._trellises[batch.start]

    def _pieces(self, n_steps: int) -> Iterator[tuple[int, int]]:
        size = 1 + _MOVES_IN_A_CALL // self.n_states**2
        return ((first, min(first + size, n_steps)) for first in range(0, n_steps, size))

    def _score_blocks(
        self, scorer: Scorer, steps: slice, take: Callable[[slice, Matrix], None]
    ) -> None:
        def score(at: slice) -> None:
            take(at, scorer(slice(steps.start + at.start, steps.start + at.stop)))

        if (n_steps := steps.stop - steps.start) * self.n_states <= _BLOCK_CELLS:
            score(slice(0, n_steps))
        else:
            map_shards(score, n_steps, 4 * self.n_states, _BLOCK_CELLS // self.n_states)

    def _copy(self, scores: Matrix, out: Matrix) -> None:
        out[:] = scores[:, : self.n_states]

    def _passes(
        self, chain: Chain, scorer: Scorer, batch: slice, pairs: Matrix, goes_back: bool
    ) -> tuple[Vector, Matrix]:
        """Multiply probabilities, and only if that loses something start again with logs."""
        self._expect_states(chain)
        steps, trellis, form = self._steps(batch), self._trellis(batch), chain.linear
        shares, pieces = trellis.shares, list(self._pieces(len(trellis.shares)))

        def exponentiate(at: slice, scores: Matrix) -> None:
            if scores.shape[0] != at.stop - at.start or scores.shape[1] < self.n_states:
                raise ValueError("Each step needs a score for each state.")
            kernels.exponentiate(kernel_array(scores), shares[at], trellis.logs[at])

        def run(forward: Callable[..., bool], backward: Callable[..., bool]) -> bool:
            returning = reversed(pieces) if goes_back else ()
            return all(
                forward(form.start, form.moves, trellis, *piece) for piece in pieces
            ) and all(backward(form.arrivals, trellis, *piece, pairs) for piece in returning)

        self._score_blocks(scorer, steps, exponentiate)
        if run(kernels.forward, kernels.backward):
            pairs *= form.arrivals if len(pairs) else 1
        else:
            form, pairs[:] = chain.in_logs, 0
            self._score_blocks(scorer, steps, lambda at, scores: self._copy(scores, shares[at]))
            run(kernels.forward_in_logs, kernels.backward_in_logs)
        sums = np.add.reduceat(trellis.logs, self.starts[batch] - steps.start)
        n_moves = self.ends[batch] - self.starts[batch] - 1
        return sums + form.start_shift + n_moves * form.move_shift, pairs[:, : self.n_states].T
