"""A conditional random field's mean negative log likelihood, and its gradient."""

import numpy as np
from scipy import sparse

from tercet.core.arrays import Indices, Matrix, Vector
from tercet.core.kernel import kernel
from tercet.core.shards import sum_of_shards
from tercet.learners.linear.sparse_kernels import pull_sparse
from tercet.representations.graphical.factors import starts_of
from tercet.representations.hyperplane_kernels import Compressed
from tercet.representations.sequences.chain import Chain, Lattice, padded_zeros
from tercet.representations.sequences.models import FeatureChain, label_scores
from tercet.representations.sparse_rows import SparseRows


class ChainLoss:
    """The weights are those of pairs of a feature and a label, and then of pairs of labels.

    Most features are rare and have one or two labels. Their weights are added one by one, which
    leaves the dense rows of the others few enough to stay in the cache.
    """

    def __init__(
        self, tokens: SparseRows, labels: Indices, lengths: Indices, n_labels: int, all_pairs: bool
    ) -> None:
        self._n_labels, self._n_sequences = n_labels, len(lengths)
        self._lattice = Lattice(lengths, n_labels)
        self._posteriors = padded_zeros(len(labels), n_labels)
        owners = np.arange(len(labels)).repeat(np.diff(tokens.starts))
        cells = tokens.columns * n_labels + labels[owners]
        is_pair = np.full(tokens.n_columns * n_labels, all_pairs)
        is_pair[cells] = True
        self._features, self._labels = np.divmod(np.flatnonzero(is_pair), n_labels)
        pairs = (np.cumsum(is_pair) - 1)[cells]
        steps = np.flatnonzero(~self._lattice.is_first[:-1])
        moves = np.bincount(labels[steps - 1] * n_labels + labels[steps], None, n_labels**2)
        self._observed, squares = (
            np.append(np.bincount(pairs, entries, len(self._features)), moves)
            for entries in (tokens.entries, tokens.entries**2)
        )
        # A pair bends the loss by less than its count would say, since common ones grow certain.
        counts = np.append(np.bincount(pairs, None, len(self._features)), moves)
        sizes = np.where(squares > 0, squares, 1) / np.maximum(counts, 1)
        self.curvatures = 0.2 * sizes * np.sqrt(counts + 1) / len(lengths)
        self._split(tokens, owners)

    def _split(self, tokens: SparseRows, owners: Indices) -> None:
        width, n_pairs = (
            self._posteriors.shape[1],
            np.bincount(self._features, None, tokens.n_columns),
        )
        is_common = n_pairs > width // 8
        rows, chosen = np.cumsum(is_common) - 1, is_common[tokens.columns]
        starts = starts_of(chosen.astype(np.int64))[tokens.starts]
        columns, entries = rows[tokens.columns[chosen]], tokens.entries[chosen]
        self._common = SparseRows(int(is_common.sum()), starts, columns, entries)
        self._slopes = padded_zeros(self._common.n_columns, self._n_labels)
        self._common_pairs = np.flatnonzero(is_common[self._features])
        self._slope_cells = (rows[self._features] * width + self._labels)[self._common_pairs]
        # Each rare entry becomes a term for each of its feature's pairs.
        n_terms = np.where(chosen, 0, n_pairs[tokens.columns])
        firsts = starts_of(n_terms)
        pairs = (starts_of(n_pairs)[tokens.columns] - firsts[:-1]).repeat(n_terms)
        self._term_pairs, self._term_starts = pairs + np.arange(len(pairs)), firsts[tokens.starts]
        self._term_cells = owners.repeat(n_terms) * width + self._labels[self._term_pairs]
        self._term_values = tokens.entries.repeat(n_terms)

    def __call__(self, weights: Vector) -> tuple[float, Vector]:
        self._slopes.reshape(-1)[self._slope_cells] = weights[self._common_pairs]

        def scores(at: slice) -> Matrix:
            found = label_scores(self._common.arrays, at, self._slopes)
            pairs, cells, values = self._terms(at)
            _add_terms(weights, pairs, values, cells, at.start * found.shape[1], found.reshape(-1))
            return found

        def keep(at: slice, posteriors: Matrix) -> None:
            self._posteriors[at, : self._n_labels] = posteriors

        smoothed = self._lattice.smooth(self._chain(weights), scores, keep)
        nanoseconds = self._common.size * self._slopes.shape[1] / 8 + 2 * len(self._term_pairs)
        n_sums = (len(weights) + self._slopes.size) // 8
        slopes = sum_of_shards(self._expected, len(self._posteriors), nanoseconds, n_sums)
        slopes[len(self._features) :] = smoothed.moves.ravel()
        slopes -= self._observed
        value = smoothed.log_normalizers.sum() - weights @ self._observed
        return float(value) / self._n_sequences, slopes / self._n_sequences

    def _terms(self, at: slice) -> tuple[Indices, Indices, Vector]:
        own = slice(self._term_starts[at.start], self._term_starts[at.stop])
        return self._term_pairs[own], self._term_cells[own], self._term_values[own]

    def _expected(self, at: slice) -> Vector:
        starts, columns, entries = self._common.arrays
        common = Compressed(starts, columns.view(np.uint64), entries)
        sums = padded_zeros(len(self._slopes) + 1, self._n_labels)
        pull_sparse(common, at.start, at.stop, self._posteriors[at], sums)
        expected = np.zeros(len(self._observed))
        expected[self._common_pairs] = sums.reshape(-1)[self._slope_cells]
        pairs, cells, values = self._terms(at)
        _add_terms(self._posteriors.reshape(-1), cells, values, pairs, 0, expected)
        return expected

    def _chain(self, weights: Vector) -> Chain:
        moves = weights[len(self._features) :].reshape(self._n_labels, -1)
        return Chain(np.zeros(self._n_labels), moves.copy())

    def model(self, weights: Vector, features: tuple[str, ...]) -> FeatureChain:
        """Keep only the weights that are not 0, and the features that have any."""
        kept = np.flatnonzero(weights[: len(self._features)])
        used, rows = np.unique(self._features[kept], return_inverse=True)
        cells = weights[kept], (rows, self._labels[kept])
        matrix = SparseRows.of(sparse.csr_array(cells, (len(used), self._n_labels)))
        return FeatureChain(self._chain(weights), tuple(features[at] for at in used), matrix)


@kernel
def _add_terms(
    source: Vector, sources: Indices, values: Vector, targets: Indices, offset: int, out: Vector
) -> None:
    for term in range(np.uint64(len(values))):
        out[np.uint64(targets[term] - offset)] += source[np.uint64(sources[term])] * values[term]
