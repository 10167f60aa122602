"""What learners without a target share."""

from collections.abc import Collection
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from tercet.core.arrays import Array, Vector
from tercet.core.errors import DataError, ParameterError, suggestion
from tercet.learners.base import as_data_errors, checked_weights

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def generator_of(random_state: Any) -> np.random.RandomState:
    """Return the stream that scikit-learn would draw from, so that a seed gives the same start."""
    with as_data_errors():
        generator: np.random.RandomState = check_random_state(random_state)
    return generator


def is_plain(estimator: Any, X: Any) -> bool:
    """Say whether rows are fit for a kernel that itself notices any number that is not finite."""
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.dtype in _FLOATS
        and len(X) > 0
        and X.shape[1] == getattr(estimator, "n_features_in_", None)
        and "representation_" in vars(estimator)
    )


def row_weights(sample_weight: Any, n_rows: int) -> Vector:
    weights = checked_weights(sample_weight, n_rows)
    return np.ones(n_rows) if weights is None else weights


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ParameterError(f"There is no {name} {value!r}. {suggestion(str(value), choices)}")


def expect_rows(n_rows: int, least: int, need: str) -> None:
    if n_rows < least:
        raise DataError(f"n_samples={n_rows} is too few: {need} needs at least {least} rows.")


def given_array(name: str, values: Any, *shape: int) -> Array:
    """Copy a parameter that must hold finite numbers in a shape."""
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError):
        raise ParameterError(f"{name} must be an array of numbers, got {values!r}.") from None
    if array.shape != shape:
        raise ParameterError(f"{name} must have the shape {shape}, got {array.shape}.")
    if not np.isfinite(array).all():
        raise ParameterError(f"{name} must not hold NaN or infinity.")
    return array
