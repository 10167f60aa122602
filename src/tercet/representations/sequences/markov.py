"""A Markov chain of any order, as counts of the runs of symbols that were seen."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.core.arrays import Indices, Matrix, Vector, expect_array, expect_within, kernel_array
from tercet.core.errors import DataError
from tercet.core.kernel import kernel

_MOST_CONTEXTS = 2**20
_KRYLOV_CELLS = 2**24


@dataclass(frozen=True, eq=False)
class Grams:
    """p(symbol | context) = (its count + alpha) / (the context's count + alpha * symbols).

    A gram is `order` symbols and the next, as digits in base n_symbols + 1. The digit n_symbols
    stands before a sequence's start. After a context never seen, all symbols are equally likely.
    """

    n_symbols: int
    order: int
    alpha: float
    grams: Indices  # ascending
    counts: Vector

    def __post_init__(self) -> None:
        expect_array("grams", self.grams, np.int64, None)
        expect_array("counts", self.counts, np.float64, len(self.grams))
        if not (fits(self.n_symbols, self.order) and 0 <= self.alpha < np.inf and len(self.grams)):
            raise ValueError("A chain needs symbols, an order of 0 or more, and some counts.")
        expect_within("grams", self.grams, np.append(0, self.grams[:-1] + 1), self._n_grams)
        expect_within("symbols", self.grams % self._base, 0, self.n_symbols)
        expect_within("counts", self.counts, 1e-320, np.inf)

    @property
    def _base(self) -> int:
        return self.n_symbols + 1

    @property
    def _n_grams(self) -> int:
        return int(self._base ** (self.order + 1))

    @cached_property
    def _contexts(self) -> tuple[Indices, Indices, Vector]:
        """Return those that were seen, where their grams start, and their counts."""
        contexts, starts = np.unique(self.grams // self._base, return_index=True)
        return contexts, np.append(starts, len(self.grams)), np.add.reduceat(self.counts, starts)

    def chances(self, grams: Indices) -> Vector:
        """Return the probability of each gram's last symbol, given the others."""
        contexts, _, totals = self._contexts
        counts = _looked_up(self.grams, self.counts, grams) + self.alpha
        wholes = _looked_up(contexts, totals, grams // self._base) + self.alpha * self.n_symbols
        evenly = np.full(grams.shape, 1 / self.n_symbols)
        return np.asarray(np.divide(counts, wholes, out=evenly, where=wholes > 0))

    def context_after(self, codes: Indices) -> int:
        context = self._n_grams // self._base - 1
        for code in codes[len(codes) - min(self.order, len(codes)) :].tolist():
            context = (context * self._base + code) % (self._n_grams // self._base)
        return context

    def next_chances(self, contexts: Indices) -> Matrix:
        return self.chances(contexts[:, None] * self._base + np.arange(self.n_symbols))

    def full_contexts(self) -> Indices:
        """Return every run of `order` symbols, in order."""
        if self.n_symbols**self.order > _MOST_CONTEXTS:
            raise DataError(
                f"There are {self.n_symbols**self.order:,} runs of {self.order} symbols, and this "
                f"takes up to {_MOST_CONTEXTS:,}. Lower the order."
            )
        contexts = np.zeros(1, np.int64)
        for _ in range(self.order):
            contexts = (contexts[:, None] * self._base + np.arange(self.n_symbols)).ravel()
        return contexts

    def stationary(self) -> Vector:
        """Return each symbol's long-run share, from contexts as common as they were seen."""
        contexts, (seen, _, totals) = self.full_contexts(), self._contexts
        if self.order == 0:
            return np.asarray(self.next_chances(contexts)[0])
        usage = _looked_up(seen, totals, contexts)
        wholes = np.where(usage > 0, usage + self.alpha * self.n_symbols, 1.0)
        evenly = np.where(usage > 0, self.alpha / wholes, 1 / self.n_symbols)
        sources = np.searchsorted(contexts, self.grams // self._base).clip(0, len(contexts) - 1)
        is_full = contexts[sources] == self.grams // self._base
        sources, grams = sources[is_full], self.grams[is_full]
        targets = (sources * self.n_symbols + grams % self._base) % len(contexts)
        chances = self.counts[is_full] / wholes[sources]

        def step(shares: Vector) -> Vector:
            spread = (shares * evenly).reshape(self.n_symbols, -1).sum(axis=0)
            moved = np.bincount(targets, chances * shares[sources], len(shares))
            return np.asarray(moved + spread.repeat(self.n_symbols))

        shares = long_run(step, usage if usage.any() else np.ones(len(usage)))
        return np.asarray(shares.reshape(-1, self.n_symbols).sum(axis=0))

    def draw(self, context: int, fractions: Vector) -> Indices:
        """Go on from a context, with a uniform number for each step."""
        contexts, starts, totals = self._contexts
        below = np.append(0.0, np.cumsum(self.counts))
        codes, n_contexts = np.empty(len(fractions), np.int64), int(self._n_grams // self._base)
        arrays = contexts, starts, totals, below, kernel_array(self.grams, np.int64)
        _walk(
            *arrays, int(self._base), n_contexts, float(self.alpha), int(context), fractions, codes
        )
        return codes


def fits(n_symbols: int, order: int) -> bool:
    """Say whether a gram fits in one integer."""
    are_whole = all(isinstance(count, int | np.integer) for count in (n_symbols, order))
    return (
        are_whole
        and n_symbols > 0 <= order < 63
        and (int(n_symbols) + 1) ** (int(order) + 1) < 2**63
    )


def grams_of(codes: Indices, lengths: Indices, n_symbols: int, order: int) -> Indices:
    """Return the gram that ends at each step."""
    ages = np.arange(len(codes)) - (np.cumsum(lengths) - lengths).repeat(lengths)
    grams = codes.copy()
    for back in range(1, order + 1):
        grams += np.where(ages >= back, np.roll(codes, back), n_symbols) * (n_symbols + 1) ** back
    return grams


def first_order(start: Vector, moves: Matrix) -> Grams:
    """Write probabilities as counts."""
    table = np.zeros((len(start) + 1, len(start) + 1))
    table[:-1, :-1], table[-1, :-1] = moves, start
    grams = np.flatnonzero(table > 1e-300)
    return Grams(len(start), 1, 0.0, grams, table.ravel()[grams])


def long_run(step: Callable[[Vector], Vector], start: Vector) -> Vector:
    """Return the mean distribution over endless steps from a start.

    It is the one fixed point that differs from the start by something in the range of 1 - step,
    which is where GMRES looks. So periodic chains, and those of several closed parts, work too.
    """
    from scipy.sparse.linalg import LinearOperator, gmres

    start, size = start / start.sum(), len(start)
    excess = LinearOperator((size, size), lambda shares: shares - step(shares), dtype=np.float64)
    restart = min(size, 1000, max(20, _KRYLOV_CELLS // size))
    change, _ = gmres(excess, step(start) - start, rtol=0, atol=1e-15, restart=restart, maxiter=50)
    shares = np.maximum(start + change, 0)
    if not np.abs(step(shares) - shares).sum() < 1e-8:
        raise DataError("The chain mixes too slowly for its stationary distribution to be found.")
    return np.asarray(shares / shares.sum())


def _looked_up(keys: Indices, values: Vector, wanted: Indices) -> Vector:
    if (size := max(keys[-1], wanted.max(initial=0)) + 1) < 20 * wanted.size:  # a table pays
        return np.asarray(np.bincount(keys, values, size)[wanted], np.float64)
    at = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], 0.0)


@kernel
def _walk(
    contexts: Indices,
    starts: Indices,
    totals: Vector,
    below: Vector,
    grams: Indices,
    base: int,
    n_contexts: int,
    alpha: float,
    context: int,
    fractions: Vector,
    codes: Indices,
) -> None:
    for step in range(len(codes)):
        low, high = 0, len(contexts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if contexts[middle] <= context else (low, middle)
        total = totals[low] if contexts[low] == context else 0.0
        weight = fractions[step] * (total + alpha * (base - 1))
        if weight < total:
            weight, low, high = weight + below[starts[low]], starts[low], starts[low + 1]
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if below[middle] <= weight else (low, middle)
            codes[step] = grams[low] % base
        else:
            evenly = (weight - total) / alpha if alpha else fractions[step] * (base - 1)
            codes[step] = min(int(evenly), base - 2)
        context = (context * base + codes[step]) % n_contexts
