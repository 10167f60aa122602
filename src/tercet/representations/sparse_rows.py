"""Sparse rows as plain arrays, which a model file can hold and a kernel can trust."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tercet.core.arrays import (
    Array,
    Indices,
    Vector,
    expect_array,
    expect_within,
    kernel_array,
)
from tercet.core.kernel import kernel


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed rows: row i has the `entries` and `columns` from starts[i] to starts[i + 1]."""

    n_columns: int
    starts: Indices
    columns: Indices
    entries: Vector

    def __post_init__(self) -> None:
        expect_array("entries", self.entries, np.float64, None)
        expect_array("columns", self.columns, np.int64, len(self.entries))
        expect_array("starts", self.starts, np.int64, None)
        expect_within("columns", self.columns, 0, self.n_columns)
        expect_within("starts", self.starts, np.append(0, self.starts[:-1]), len(self.entries) + 1)

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Copy a dense or a SciPy matrix. Each row's columns come out in order, and distinct."""
        from scipy import sparse

        if not (getattr(matrix, "format", None) == "csr" and matrix.has_canonical_format):
            matrix = sparse.csr_array(matrix, copy=True)
            matrix.sum_duplicates()
        starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        return cls(matrix.shape[1], starts, columns, matrix.data.astype(np.float64))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def size(self) -> int:
        return len(self.entries)

    @cached_property
    def arrays(self) -> tuple[Indices, Indices, Vector]:
        """Return what a kernel takes."""
        starts, columns = kernel_array(self.starts, np.int64), kernel_array(self.columns, np.int64)
        return starts, columns, kernel_array(self.entries)

    @cached_property
    def transposed(self) -> "SparseRows":
        """Return the inverted index: for each column, the rows that have it."""
        return self.of(self.to_scipy().T)

    def to_scipy(self) -> Any:
        from scipy import sparse

        return sparse.csr_array((self.entries, self.columns, self.starts), self.shape)

    def row_sums(self, entries: Vector) -> Vector:
        """Sum, for each row, numbers that stand in the place of its entries."""
        rows = np.repeat(np.arange(len(self)), np.diff(self.starts))
        return np.asarray(np.bincount(rows, entries, len(self)), np.float64)

    def typical_products(self) -> float:
        """Return how many multiplications it takes to find one row's products with all rows."""
        return float(np.square(np.diff(self.transposed.starts), dtype=float).sum() / len(self))


@kernel
def sparse_products(
    rows: tuple[Indices, Indices, Vector],
    chosen: Indices,
    inverted: tuple[Indices, Indices, Vector],
    products: Array,
    places: Indices,
) -> None:
    """Write the chosen rows' products with the inverted index's rows to products[places]."""
    (starts, columns, entries), (other_starts, other_rows, other_entries) = rows, inverted
    for at in range(len(chosen)):
        place = np.uint64(places[at])
        for other in range(np.uint64(products.shape[1])):
            products[place, other] = 0.0
        for own in range(starts[chosen[at]], starts[chosen[at] + 1]):
            column, entry = columns[own], entries[own]
            for other in range(
                np.uint64(other_starts[column]), np.uint64(other_starts[column + 1])
            ):
                products[place, np.uint64(other_rows[other])] += entry * other_entries[other]
