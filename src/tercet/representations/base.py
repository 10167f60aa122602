"""What every representation offers."""

from typing import Protocol

from tercet.core.arrays import Matrix
from tercet.core.errors import DataError


class Representation(Protocol):
    """A frozen record of arrays, and the pure function that scores rows with it.

    It checks its own shapes and indices when it is built, so a loaded one is safe to run.
    """

    @property
    def n_features(self) -> int: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def n_parameters(self) -> int: ...

    def scores(self, design: Matrix) -> Matrix:
        """Map a design matrix (rows, n_features) to raw scores (rows, n_outputs)."""
        ...


def expect_width(design: Matrix, n_features: int) -> None:
    if design.ndim != 2 or design.shape[1] != n_features:
        raise DataError(f"Expected rows of {n_features} features, got shape {design.shape}.")
