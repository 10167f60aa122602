"""A mean of stored values, weighted by a kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tercet.core.arrays import Matrix, expect_array
from tercet.core.pool import map_shards, single_threaded_blas
from tercet.representations.neighbors.instances import StoredInstances

# Below this, the weights have lost their digits.
_LEAST_WEIGHT = 1e-280


@dataclass(frozen=True, eq=False)
class KernelAverage:
    """score(x) = sum_r K(r, x) values[r] / sum_r K(r, x), over the rows r that `nearest` holds.

    K is exp(-kernel |r - x|^2), or a function of two matrices. Where it is 0 for every row,
    `nearest` gives the score.
    """

    nearest: StoredInstances
    kernel: float | Callable[[Any, Any], Any]

    holds_training_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        expect_array("values", self.nearest.values, np.float64, None, self.n_outputs)

    @property
    def n_features(self) -> int:
        return self.nearest.n_features

    @property
    def n_outputs(self) -> int:
        return self.nearest.n_outputs

    @property
    def n_parameters(self) -> int:
        return self.nearest.n_parameters

    def scores(self, design: Any) -> Matrix:
        """Score rows that are dense, or sparse in CSR form."""
        n_stored = len(self.nearest.search)
        with single_threaded_blas():
            parts = map_shards(
                lambda rows: self._averages(design[rows]), design.shape[0], 10 * n_stored, 256
            )
        return np.vstack(parts)

    def _averages(self, design: Any) -> Matrix:
        weights = kernel_weights(self.kernel, self.nearest.search.stored, design).T
        sums = np.asarray(weights.sum(axis=1)).reshape(-1, 1)
        scores = np.asarray(weights @ self.nearest.values) / np.maximum(sums, _LEAST_WEIGHT)
        if len(alone := np.flatnonzero(sums < _LEAST_WEIGHT)):
            scores[alone] = self.nearest.scores(design[alone])
        return np.asarray(scores)


def kernel_weights(kernel: float | Callable[[Any, Any], Any], rows: Any, others: Any) -> Any:
    """Return K for each of the rows and each of the others. Either may be sparse."""
    if callable(kernel):
        return kernel(_narrowed(rows), _narrowed(others))
    if isinstance(rows, np.ndarray):  # products about a stored row keep their digits
        others = others if isinstance(others, np.ndarray) else others.toarray()
        rows, others = (np.subtract(each, rows[0], dtype=np.float64) for each in (rows, others))
    products = rows @ others.T
    exponents = np.asarray(products.toarray() if hasattr(products, "toarray") else products, float)
    exponents *= 2
    exponents -= _squared_lengths(rows)[:, None]
    exponents -= _squared_lengths(others)
    exponents *= kernel
    return np.exp(np.minimum(exponents, 0, out=exponents), out=exponents)


def _narrowed(rows: Any) -> Any:
    """Give sparse rows 32-bit indices, as some of scikit-learn's kernel functions need."""
    from scipy import sparse

    if isinstance(rows, np.ndarray):
        return rows
    return sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape)


def _squared_lengths(rows: Any) -> Any:
    return np.ravel((rows**2 if isinstance(rows, np.ndarray) else rows.power(2)).sum(axis=1))
