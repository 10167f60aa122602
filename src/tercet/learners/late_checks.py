"""Models that multiply every cell, so that a NaN needs no pass of its own to be found."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from tercet.core.arrays import Array, Matrix
from tercet.learners.supervised import Supervised


class CheckedLate(Supervised):
    """A NaN shows in a row's scores. A subclass must look for one in the sums of its fit."""

    def _checked(self, X: Any) -> Array:
        if type(X) is np.ndarray:
            if X.ndim == 2 and X.size and X.dtype.char in "df" and X.dtype.isnative:
                return X
        elif self._takes_sparse and isinstance(X, sparse.csr_array | sparse.csr_matrix):
            rows: Any = X
            if rows.ndim == 2 and all(rows.shape) and rows.dtype.char in "df":
                return rows  # type: ignore[no-any-return]
        return super()._checked(X)

    def _scores(self, X: Any) -> Matrix:
        return self._unless_gapped(super()._scores(X), X)

    def _unless_gapped(self, scores: Matrix, X: Any) -> Matrix:
        first = scores[:, :1]
        if not (math.isfinite(first.item(0)) if first.size == 1 else np.isfinite(first).all()):
            self._finite_rows(X)
        return scores

    def _finite_rows(self, X: Any) -> Array:
        return super()._checked(self._rows(X))
