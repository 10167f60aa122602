"""Models of a whole row, which fill all its gaps at once."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tercet import deep
from tercet.core.arrays import Matrix
from tercet.learners.density.restoration import MixtureImputer
from tercet.tables.schema import Values
from tercet.workflow.quiet import allowing_short_fits

# From rows with gaps to rows with guesses, and NaN in the columns that it knows nothing of.
Filler: TypeAlias = Callable[[Matrix], Matrix]

_MOST_MIXTURE_ROWS, _MOST_MIXTURE_COLUMNS = 5000, 60


def fit_mixture(values: Values, seed: int) -> Filler:
    """A mixture of Gaussians over the numbers, which follows sums and slopes better than trees."""
    rows = values.matrix[np.random.default_rng(seed).permutation(len(values))[:_MOST_MIXTURE_ROWS]]
    is_known = np.asarray(~np.isnan(rows).all(axis=0))
    numeric = np.flatnonzero(
        is_known & [column.kind != "category" for column in values.schema.columns]
    )
    model = MixtureImputer(random_state=seed, max_iter=30)
    if is_usable := 2 <= len(numeric) <= _MOST_MIXTURE_COLUMNS:
        with allowing_short_fits():
            model.fit(rows[:, numeric])

    def fill(matrix: Matrix) -> Matrix:
        filled = np.full(matrix.shape, np.nan)
        if is_usable:
            filled[:, numeric] = model.transform(matrix[:, numeric])
        return filled

    return fill


def fit_autoencoder(values: Values, seed: int) -> Filler:
    model = deep.DenoisingAutoencoder(noise=0.05, early_stopping="auto", random_state=seed)
    return model.fit(values).restored_cells


FILLERS = {"mixture": fit_mixture, "autoencoder": fit_autoencoder}
