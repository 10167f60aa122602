"""The dual problem of a support vector machine, and the matrix of similarities that it reads."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tercet.core.arrays import Array, Indices, Vector


class Dual(NamedTuple):
    """Minimize b'Kb / 2 - targets'b + epsilon |b|_1, with lower <= b <= upper and sum(b) fixed.

    The model is score(x) = sum_i b_i K(x_i, x) + intercept. A classifier has targets of 1 and -1,
    with bounds (0, C) and (-C, 0). A regressor has bounds (-C, C). A one-class machine has targets
    of 0 and bounds (0, 1), and starts from coefficients that sum to nu times the number of rows.
    """

    targets: Vector
    lower: Vector
    upper: Vector
    epsilon: float = 0.0


class Gram(Protocol):
    """The symmetric matrix K, computed or remembered as suits it."""

    dtype: np.dtype[Any]
    # The most rows that `block` can give at once.
    most_members: int

    def block(self, members: Indices) -> Array:
        """Return K[members][:, members], with finite padding to whole wide loads on the right."""
        ...

    def multiply(self, rows: Indices, columns: Indices, coefficients: Vector) -> Vector:
        """Return K[rows][:, columns] @ coefficients."""
        ...
