"""Chains whose steps are scored by what each state emits, or by weights on features."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tercet.core.arrays import Array, Indices, Matrix, Vector, expect_array
from tercet.core.kernel import kernel
from tercet.core.simd import load, multiply_add, splat, store
from tercet.representations.gaussians import Gaussians
from tercet.representations.graphical.factors import starts_of
from tercet.representations.sequences.chain import Chain, Scorer, padded_zeros
from tercet.representations.sequences.chain_kernels import LANES, exponentiate
from tercet.representations.sparse_rows import SparseRows


@dataclass(frozen=True, eq=False)
class Symbols:
    """Each state has a distribution over symbols. A code below 0 is no evidence."""

    log_chances: Matrix  # (symbols, states)

    def __post_init__(self) -> None:
        expect_array("log_chances", self.log_chances, np.float64, None, None)

    @property
    def n_outputs(self) -> int:
        return int(self.log_chances.shape[1])

    @cached_property
    def _with_gaps(self) -> Matrix:
        return np.vstack([self.log_chances, np.zeros((2, self.n_outputs))])

    def scores(self, codes: Indices) -> Matrix:
        return self._with_gaps.take(codes, axis=0)

    def draw(self, states: Indices, generator: np.random.RandomState) -> Indices:
        return _choices(np.exp(self.log_chances.T), states, generator)


@dataclass(frozen=True, eq=False)
class Mixtures:
    """Each state has its own Gaussians, one or more, which stand together in `gaussians`."""

    log_weights: Matrix  # (states, components)
    gaussians: Gaussians

    def __post_init__(self) -> None:
        expect_array("log_weights", self.log_weights, np.float64, None, None)
        if not (
            isinstance(self.gaussians, Gaussians)
            and self.gaussians.n_outputs == self.log_weights.size
        ):
            raise ValueError("Each component needs a Gaussian.")

    @property
    def n_outputs(self) -> int:
        return len(self.log_weights)

    def scores(self, rows: Matrix, within: Matrix | None = None) -> Matrix:
        """Return log p(row | state). `within` gets each component's share of its state's."""
        joint, n_components = self.gaussians.scores(rows), self.log_weights.shape[1]
        if n_components == 1:
            return joint
        joint += self.log_weights.ravel()
        shares = (joint if within is None else within).reshape(-1, n_components)
        peaks = np.empty(len(shares))
        exponentiate(joint.reshape(shares.shape), shares, peaks)
        totals = np.einsum("ij->i", shares)
        if within is not None:
            shares /= totals[:, None]
        return np.asarray(peaks + np.log(totals)).reshape(len(rows), -1)

    def draw(self, states: Indices, generator: np.random.RandomState) -> Matrix:
        components = _choices(np.exp(self.log_weights), states, generator)
        return self.gaussians.draw(states * self.log_weights.shape[1] + components, generator)


def _choices(chances: Matrix, rows: Indices, generator: np.random.RandomState) -> Indices:
    chosen = np.empty(len(rows), np.int64)
    for row, own in enumerate(chances):
        is_own = rows == row
        chosen[is_own] = generator.choice(len(own), is_own.sum(), p=own / own.sum())
    return chosen


@dataclass(frozen=True, eq=False)
class HiddenChain:
    chain: Chain
    emissions: Symbols | Mixtures

    def __post_init__(self) -> None:
        if not (
            isinstance(self.chain, Chain)
            and isinstance(self.emissions, Symbols | Mixtures)
            and self.emissions.n_outputs == self.chain.n_states
        ):
            raise ValueError("Each state of the chain needs a distribution to emit from.")

    def scorer(self, steps: Array) -> Scorer:
        return lambda at: self.emissions.scores(steps[at])


@dataclass(frozen=True, eq=False)
class FeatureChain:
    """A label's score at a step is the sum of its weights on the step's features."""

    chain: Chain
    features: tuple[str, ...]
    weights: SparseRows  # (features, labels)

    def __post_init__(self) -> None:
        if not (
            isinstance(self.chain, Chain)
            and isinstance(self.weights, SparseRows)
            and self.weights.shape == (len(self.columns), self.chain.n_states)
            and len(self.columns) == len(self.features)
        ):
            raise ValueError("The weights must have a row for each distinct feature.")

    @cached_property
    def columns(self) -> dict[str, int]:
        return {feature: at for at, feature in enumerate(self.features)}

    @cached_property
    def _slopes(self) -> Matrix:
        """The last row is for features that the model lacks."""
        slopes = padded_zeros(len(self.features) + 1, self.chain.n_states)
        slopes[:-1, : self.chain.n_states] = self.weights.to_scipy().toarray()
        return slopes

    def scorer(self, names: list[str], values: Vector, counts: Indices) -> Scorer:
        """Score tokens whose features lie end to end, `counts` of them for each."""
        unknown = itertools.repeat(len(self.features))
        columns = np.fromiter(map(self.columns.get, names, unknown), np.int64, len(names))
        if not (starts := starts_of(counts))[-1] == len(names) == len(values):
            raise ValueError("Each feature of each token needs a name and a value.")
        return lambda at: label_scores((starts, columns, values), at, self._slopes)


def label_scores(tokens: tuple[Indices, Indices, Vector], at: slice, slopes: Matrix) -> Matrix:
    """Multiply some rows by weights whose own rows are whole vectors."""
    scores = np.empty((at.stop - at.start, slopes.shape[1]))
    _multiply(tokens, at.start, slopes, scores)
    return scores


@kernel
def _multiply(
    rows: tuple[Indices, Indices, Vector], first: int, slopes: Matrix, scores: Matrix
) -> None:
    (starts, columns, entries), width = rows, slopes.shape[1]
    for row in range(len(scores)):
        for block in range(0, width, LANES):
            sums = splat(0.0, LANES)
            for entry in range(np.uint64(starts[first + row]), np.uint64(starts[first + row + 1])):
                weights = load(slopes, columns[entry] * width + block, LANES)
                sums = multiply_add(weights, entries[entry], sums)
            store(scores, row * width + block, sums)
